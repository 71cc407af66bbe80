"""Words for a row that breaks a relation, is out of step with a related column, or lies apart in a column."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.display.formatting import format_seen
from bayesad.explain.clauses import seen_and_expected
from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.amortised.row_odds import RowOdds
from bayesad.randomness import sample_rows
from bayesad.tables.kinds.base import Categories
from bayesad.tables.layout import Layout
from bayesad.tables.relations import AGREEING, MAX_ROWS, NEAR_EXACT, CategoryRelation, LinearRelation, Relation


class AxisClause(NamedTuple):
    """A clause about an axis along which a row is far out, and the columns that it accounts for."""

    text: str
    columns: set[Hashable]
    is_relation: bool


def _factor(weight: float) -> str:
    size = f"{abs(weight):.3g}"
    return "" if size == "1" else size


def _product_term(weight: float, name: str) -> str:
    operator = "/" if weight < 0 else "×"
    power = _factor(weight)
    return f" {operator} {name}^{power}" if power else f" {operator} {name}"


def _sum_term(weight: float, name: str) -> str:
    sign = "-" if weight < 0 else "+"
    factor = _factor(weight)
    return f"{sign} {factor} {name}" if factor else f"{sign} {name}"


def formula(relation: LinearRelation, names: list[str], negligible: float) -> str:
    """Write the right-hand side of a relation, such as "a + b - 2 c" or "0.5 × a × b^2"."""
    weighted = zip(relation.weights, (names[j] for j in relation.terms), strict=True)
    positive_first = sorted(weighted, key=lambda term: term[0] < 0)
    if relation.of_logs:
        powers = "".join(_product_term(weight, name) for weight, name in positive_first)
        return f"{np.exp(relation.intercept):.3g}{powers}".removeprefix("1 × ")
    terms = [_sum_term(weight, name) for weight, name in positive_first]
    if abs(relation.intercept) > negligible:
        sign = "-" if relation.intercept < 0 else "+"
        terms.append(f"{sign} {abs(relation.intercept):.3g}")
    return " ".join(terms).removeprefix("+ ")


def repeated_columns(layout: Layout, relations: Sequence[Relation], values: np.ndarray) -> list[str]:
    """Return a sentence for each column that follows from one other, as a weight in pounds does from that in kg."""
    names = [layout.label(name) for name in layout.judged.coordinates]
    values = values[sample_rows(len(values), MAX_ROWS)]
    return [
        f"{names[relation.target]} repeats {names[relation.terms[0]]}: in nearly every row it is "
        f"{formula(relation, names, negligible=relation.unit / 20)}. The two count as one measurement."
        for relation in relations
        if isinstance(relation, LinearRelation)
        and len(relation.terms) == 1
        and np.mean(np.abs(relation.departures(values, values[:, :0])) > 5 * NEAR_EXACT) < 1 - AGREEING
    ]


def _told_apart(seen: float, expected: float) -> tuple[str, str]:
    """Format both numbers, with enough digits to show how they differ."""
    digits = int(np.clip(2 + np.log10(max(abs(seen), abs(expected)) / max(abs(seen - expected), 1e-300)), 4, 12))
    return f"{seen:.{digits}g}", f"{expected:.{digits}g}"


@dataclass(frozen=True)
class AxisClauses:
    """Words the axes of `row_odds` that add most to the odds of a row: columns, pairs of columns and relations."""

    layout: Layout
    row_odds: RowOdds

    def _linear(self, relation: LinearRelation, values: np.ndarray) -> AxisClause:
        judged = self.layout.judged
        names = [self.layout.label(name) for name in judged.coordinates]
        value = values[relation.target]
        predicted = relation.expected(values[None])[0]
        seen, expected = _told_apart(value, predicted)
        terms = formula(relation, names, negligible=abs(value - predicted) / 10)
        target = names[relation.target]
        columns = {judged.owners[j].name for j in [relation.target, *relation.terms]}
        text = seen_and_expected(f"{target} {seen}", f"{expected} as {target} = {terms}")
        return AxisClause(text, columns, is_relation=True)

    def _categorical(self, relation: CategoryRelation, codes: np.ndarray) -> AxisClause:
        discrete = [column for column in self.layout.judged.columns if column.code is not None]

        def level(position: int, code: int) -> str:
            column = discrete[position]
            assert isinstance(column.kind, Categories)
            return [*column.kind.levels[column.place].names, "of an unseen level"][code]

        target = discrete[relation.target].name
        source = discrete[relation.source].name
        seen = level(relation.target, codes[relation.target])
        given = level(relation.source, codes[relation.source])
        expected = level(relation.target, relation.follows[codes[relation.source]])
        text = seen_and_expected(
            f"{self.layout.label(target)} {seen}", expected, f"{self.layout.label(source)} {given}"
        )
        return AxisClause(text, {target, source}, is_relation=True)

    def _cell(self, j: int, values: np.ndarray) -> tuple[Hashable, str]:
        name = self.layout.judged.owners[j].name
        return name, f"{self.layout.label(name)} {format_seen(values[j], 0)}"

    def _of_axis(self, axis: int, values: np.ndarray, codes: np.ndarray) -> AxisClause | None:
        """Word one axis. The first axes are d columns, d residuals, d pairs, and then the relations.

        Return None for a residual or a mixture's log odds, which the expected values of the cells account for.
        """
        axes = self.row_odds.axes
        d = len(values)
        if axis < d:
            name, cell = self._cell(axis, values)
            return AxisClause(f"{cell}, apart from the rest of its column", {name}, is_relation=False)
        if 2 * d <= axis < 3 * d:
            j = axis - 2 * d
            name, cell = self._cell(j, values)
            partner, other = self._cell(axes.partners[j], values)
            return AxisClause(f"{cell}, out of step with {other}", {name, partner}, is_relation=False)
        if not 0 <= axis - 3 * d < len(axes.relations):
            return None
        relation = axes.relations[axis - 3 * d]
        if isinstance(relation, LinearRelation):
            return self._linear(relation, values)
        return self._categorical(relation, codes)

    def by_row(self, rows: Rows, min_hazard: float) -> dict[int, list[AxisClause]]:
        """Return up to three clauses, the strongest first, by the position of each row that has any."""
        curves = self.row_odds.curves
        positions, tails, hazards = self.row_odds.attributions(curves, rows)
        n_axes = curves.axes.max(initial=0) + 1
        keys, inverse = np.unique(positions * n_axes + curves.axes[tails], return_inverse=True)
        pairs = np.column_stack(np.divmod(keys, n_axes))
        hazards = np.bincount(inverse, hazards)
        order = np.argsort(-hazards, kind="stable")[: np.count_nonzero(hazards > min_hazard)]
        clauses_by_row: dict[int, list[AxisClause]] = {}
        for row, axis in pairs[order].tolist():
            clauses = clauses_by_row.setdefault(row, [])
            if len(clauses) >= 3:
                continue
            clause = self._of_axis(axis, rows.values[row], rows.cells.codes[row])
            if clause and (clause.is_relation or all(clause.columns != earlier.columns for earlier in clauses)):
                clauses.append(clause)
        return clauses_by_row
