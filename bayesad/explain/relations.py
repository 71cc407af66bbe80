"""Words for a row that breaks a relation, is out of step with a related column, or lies apart in a column."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.display.formatting import format_seen
from bayesad.explain.clauses import seen_and_expected
from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.amortised.row_odds import RowOdds
from bayesad.tables.kinds.base import Categories
from bayesad.tables.layout import Layout
from bayesad.tables.relations import CategoryRelation, LinearRelation


class Crossed(NamedTuple):
    """A clause, and the columns that it accounts for."""

    text: str
    columns: set[Hashable]
    is_relation: bool


def _factor(weight: float) -> str:
    return "" if (size := f"{abs(weight):.3g}") == "1" else size


def formula(relation: LinearRelation, names: list[str], negligible: float) -> str:
    """Its right-hand side, such as "a + b - 2 c" or "0.5 × a × b^2"."""
    pairs = sorted(zip(relation.weights, (names[j] for j in relation.terms), strict=True), key=lambda own: own[0] < 0)
    if relation.of_logs:
        powers = [f" {'×/'[int(w < 0)]} {name}{'^' * bool(_factor(w))}{_factor(w)}" for w, name in pairs]
        return f"{np.exp(relation.intercept):.3g}{''.join(powers)}".removeprefix("1 × ")
    terms = [f"{'+-'[int(w < 0)]} {_factor(w)}{' ' * bool(_factor(w))}{name}" for w, name in pairs]
    if abs(relation.intercept) > negligible:
        terms.append(f"{'+-'[int(relation.intercept < 0)]} {abs(relation.intercept):.3g}")
    return " ".join(terms).removeprefix("+ ")


def _told_apart(seen: float, expected: float) -> tuple[str, str]:
    """Both, with enough digits to show how they differ."""
    digits = int(np.clip(2 + np.log10(max(abs(seen), abs(expected)) / max(abs(seen - expected), 1e-300)), 4, 12))
    return f"{seen:.{digits}g}", f"{expected:.{digits}g}"


@dataclass(frozen=True)
class CrossingWords:
    layout: Layout
    row_odds: RowOdds

    def _linear(self, relation: LinearRelation, values: np.ndarray) -> Crossed:
        judged = self.layout.judged
        names = [self.layout.label(name) for name in judged.coordinates]
        pair = values[relation.target], relation.expected(values[None])[0]
        seen, expected = _told_apart(*pair)
        terms = formula(relation, names, np.ptp(pair) / 10)
        target = names[relation.target]
        columns = {judged.owners[j].name for j in [relation.target, *relation.terms]}
        return Crossed(seen_and_expected(f"{target} {seen}", f"{expected} as {target} = {terms}"), columns, True)

    def _categorical(self, relation: CategoryRelation, codes: np.ndarray) -> Crossed:
        discrete = [column for column in self.layout.judged.columns if column.code is not None]

        def level(position: int, code: int) -> str:
            column = discrete[position]
            assert isinstance(column.kind, Categories)
            return [*column.kind.levels[column.place].names, "of an unseen level"][code]

        target, source = (discrete[position].name for position in (relation.target, relation.source))
        seen, given = (level(position, codes[position]) for position in (relation.target, relation.source))
        expected = level(relation.target, relation.follows[codes[relation.source]])
        text = seen_and_expected(
            f"{self.layout.label(target)} {seen}", expected, f"{self.layout.label(source)} {given}"
        )
        return Crossed(text, {target, source}, True)

    def _cell(self, j: int, values: np.ndarray) -> tuple[Hashable, str]:
        name = self.layout.judged.owners[j].name
        return name, f"{self.layout.label(name)} {format_seen(values[j], 0)}"

    def _of_axis(self, axis: int, values: np.ndarray, codes: np.ndarray) -> Crossed | None:
        """None for a residual or a mixture's log odds, which the expected values of the cells account for."""
        axes = self.row_odds.axes
        d = len(values)
        if axis < d:
            name, cell = self._cell(axis, values)
            return Crossed(f"{cell}, apart from the rest of its column", {name}, False)
        if 2 * d <= axis < 3 * d:
            (name, cell), (partner, other) = (
                self._cell(j, values) for j in (axis - 2 * d, axes.partners[axis - 2 * d])
            )
            return Crossed(f"{cell}, out of step with {other}", {name, partner}, False)
        if not 0 <= axis - 3 * d < len(axes.relations):
            return None
        relation = axes.relations[axis - 3 * d]
        return (
            self._linear(relation, values)
            if isinstance(relation, LinearRelation)
            else self._categorical(relation, codes)
        )

    def of(self, rows: Rows, min_hazard: float) -> dict[int, list[Crossed]]:
        """By the position of each row that has any, the strongest first."""
        curves = self.row_odds.curves
        visitors, tails, hazards = self.row_odds.attributions(curves, rows)
        pairs, places = np.unique(np.c_[visitors, curves.axes[tails]], axis=0, return_inverse=True)
        hazards = np.bincount(places, hazards)
        order = np.argsort(-hazards, kind="stable")[: np.count_nonzero(hazards > min_hazard)]
        found: dict[int, list[Crossed]] = {}
        for row, axis in pairs[order].tolist():
            clauses = found.setdefault(row, [])
            if len(clauses) < 3 and (crossed := self._of_axis(axis, rows.values[row], rows.cells.codes[row])):
                is_said = any(crossed.columns == clause.columns and not crossed.is_relation for clause in clauses)
                clauses += [] if is_said else [crossed]
        return found
