"""Reasons in the user's columns and units: what was seen, and what was expected."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad.explain.clauses import RANGE_Z, expected_range, seen_and_expected
from bayesad.explain.relations import Crossed, CrossingWords
from bayesad.pipeline.expectations import CHUNK_ROWS, Expectation, Explainer
from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.amortised.row_odds import RowOdds
from bayesad.scorers.context import InContext
from bayesad.stats.cells import Cells
from bayesad.tables.encoding import Column
from bayesad.tables.kinds.base import Explained
from bayesad.tables.kinds.oddness import Oddness
from bayesad.tables.layout import Layout

NOTABLE_HAZARD = 0.15
# A further cell with this squared departure is as probably wrong as not.
SURE_STRENGTH = 16.0
NO_CELLS = "no probability: every judged cell is empty"


@dataclass(frozen=True)
class Reasons:
    """Explanations for some rows. `table` is aligned to the layout, and `values` are its coordinates in their units."""

    layout: Layout
    explainer: Explainer
    table: pd.DataFrame
    cells: Cells
    values: np.ndarray
    row_odds: RowOdds | None = None

    @cached_property
    def _raw(self) -> dict[Hashable, Any]:
        return {name: self.table[name].array for name in self.layout.needed}

    @cached_property
    def _of_oddness(self) -> dict[int, Callable[[int], str]]:
        owners = enumerate(self.layout.judged.owners)
        return {j: own.kind.reasons(own.place, self.table) for j, own in owners if isinstance(own.kind, Oddness)}

    @cached_property
    def _discrete(self) -> list[Column]:
        return [column for column in self.layout.judged.columns if column.code is not None]

    def _expected(self, rows: np.ndarray) -> Iterator[tuple[Expectation, Callable[[Column], Explained]]]:
        """For each row, what was expected, and the function that gives that in a column's own units."""
        for start in range(0, len(rows), CHUNK_ROWS):
            expected = list(self.explainer.expectations(chosen := self.cells[own := rows[start : start + CHUNK_ROWS]]))
            centres, deviations = np.array([[each.centres, each.deviations] for each in expected]).swapaxes(0, 1)
            ends = self.layout.judged.scaling.backward(expected_range(centres, deviations).swapaxes(0, 1))
            ends = np.maximum(ends, np.where(self.explainer.never_negative, 0, -np.inf))
            departures = (chosen.values - centres) / deviations
            departures[chosen.censoring * departures < 0] = 0
            yield from zip(expected, map(self._explaining, own.tolist(), expected, ends, departures), strict=True)

    def _explaining(
        self, row: int, expected: Expectation, ends: np.ndarray, departures: np.ndarray
    ) -> Callable[[Column], Explained]:
        def explained(column: Column) -> Explained:
            own = column.coordinates
            code = -1
            probabilities = np.empty(0)
            if column.code is not None:
                code = self.cells.codes[row, column.code]
                probabilities = expected.level_probabilities[column.code]
            low, centre, high = ends[:, own]
            seen = self._raw[column.name][row], self.values[row, own], self.cells.censoring[row, own]
            return Explained(column.place, *seen, low, centre, high, departures[own], code, probabilities)

        return explained

    def _clauses(
        self, row: int, expected: Expectation, explained: Callable[[Column], Explained]
    ) -> dict[Hashable, tuple[float, str]]:
        """By column, each odd cell's strength as a squared number of deviations, and its words. The oddest is first."""
        owners = self.layout.judged.owners

        def clause(column: Column, given: Column | None = None) -> str:
            seen, usual = column.kind.words(explained(column))
            condition = ""
            if given is not None and given is not column:
                condition = f"{self.layout.label(given.name)} {given.kind.words(explained(given))[0]}"
            return seen_and_expected(f"{self.layout.label(column.name)} {seen}", usual, condition)

        clauses: dict[Hashable, tuple[float, str]] = {}
        is_one_sided = self.layout.judged.one_sided
        for j, strength, partner in zip(expected.named, expected.strengths, expected.partners, strict=True):
            if not is_one_sided[j]:
                given = owners[partner] if partner >= 0 and not is_one_sided[partner] else None
                clauses.setdefault(owners[j].name, (strength, clause(owners[j], given)))
        for j in np.flatnonzero(is_one_sided).tolist():
            name = owners[j].name
            # Where a row has nothing else, its text or photograph gets words however ordinary it is.
            least = -np.inf if len(self.layout.judged.names) == 1 else RANGE_Z
            if (size := self.cells.values[row, j]) > least:
                clauses[name] = max(size, 2) ** 2, f"{self.layout.label(name)} {self._of_oddness[j](row)}"
        for column, code, chances in zip(
            self._discrete, self.cells.codes[row], expected.level_probabilities, strict=True
        ):
            if 0 <= code < len(chances) - 1 and chances[code] < self.explainer.rare_level * chances.max():
                clauses[column.name] = -2 * math.log(chances[code]), clause(column)
        return dict(sorted(clauses.items(), key=lambda item: item[1], reverse=True))

    def _unseen_levels(self, row: int) -> list[str]:
        return [
            f"{self.layout.label(column.name)} {column.kind.unseen(column.place, self._raw[column.name][row])}"
            for encoding, cells in [(self.layout.judged, self.cells), (self.layout.context, self.cells.context)]
            if encoding and cells and cells.n_levels
            for column in encoding.columns
            if column.code is not None and cells.codes[row, column.code] == cells.n_levels[column.code] - 1
        ]

    @cached_property
    def far_contexts(self) -> np.ndarray:
        """Which of the (n, k) numeric contexts are far outside the fitted range, and so were taken as unknown."""
        surrogate = self.explainer.surrogate
        context = self.cells.context
        if isinstance(surrogate, InContext) and context is not None:
            return surrogate.basis.is_far(context)
        return np.empty((len(self.cells), 0), bool)

    def _far_values(self, row: int) -> list[str]:
        owners = self.layout.context.owners if self.layout.context else []
        names = dict.fromkeys(owners[k].name for k in np.flatnonzero(self.far_contexts[row]))
        return [
            f"{self.layout.label(name)} {str(self._raw[name][row]).strip().removesuffix('.0')}, far outside the "
            "fitted range"
            for name in names
        ]

    def _with_crossed(self, clauses: dict[Hashable, str], crossed: list[Crossed], scaled: np.ndarray) -> list[str]:
        """A broken relation stands for its columns, unless one of them is far out by itself."""
        far = {self.layout.judged.owners[j].name for j in np.flatnonzero(np.abs(scaled) > self.explainer.far_beyond)}
        broken = [own for own in crossed if own.is_relation and not own.columns & far & clauses.keys()][:1]
        accounted = set().union(*(own.columns for own in broken))
        apart = [own.text for own in crossed if not own.is_relation and not own.columns & (accounted | clauses.keys())]
        return [own.text for own in broken] + apart + [text for name, text in clauses.items() if name not in accounted]

    def sentences(self, rows: np.ndarray) -> list[str]:
        """One line for each of the rows, which are given by position."""
        lines = []
        chosen = self.cells[rows]
        most = self.explainer.max_named
        adjusted = self.explainer.adjusted(chosen)[0]
        crossed = {}
        is_blank = chosen.is_blank()
        if self.row_odds and len(rows):
            crossed = CrossingWords(self.layout, self.row_odds).of(
                Rows(chosen, adjusted, self.values[rows]), NOTABLE_HAZARD
            )
        for place, (row, expected) in enumerate(zip(rows, self._expected(rows), strict=True)):
            unseen = self._unseen_levels(row) + self._far_values(row)
            least = 9 if unseen else RANGE_Z**2
            clauses = {
                name: text for name, (strength, text) in self._clauses(row, *expected).items() if strength > least
            }
            telling = self._with_crossed(clauses, crossed.get(place, []), adjusted.values[place])
            lines.append(
                NO_CELLS if is_blank[place] else "; ".join(telling[:most] + unseen[:most]) or "no one cell stands out"
            )
        return lines

    def blame(self, rows: np.ndarray) -> Iterator[dict[Hashable, float]]:
        """For each row, by column that its reason names, the share of the row's probability that falls on that cell."""
        owners = self.layout.judged.owners
        chosen = self.cells[rows]
        discrete = zip(self._discrete, chosen.codes.T, chosen.n_levels, strict=True)
        unseen = {column.name: codes == size - 1 for column, codes, size in discrete}
        for place, (row, (expected, explained)) in enumerate(zip(rows, self._expected(rows), strict=True)):
            strengths = {name: strength for name, (strength, _) in self._clauses(row, expected, explained).items()}
            # Of two cells that disagree with each other, either may be the wrong one.
            pairs = {
                owners[j].name: owners[k].name for j, k in zip(expected.named, expected.partners, strict=True) if k >= 0
            }
            shares = {name: 1.0 for name, is_unseen in unseen.items() if is_unseen[place]}
            for name, strength in strengths.items():
                share = float(expit((strength - SURE_STRENGTH) / 3)) if shares else 1.0
                for own in [name, pairs[name]] if name in pairs else [name]:
                    shares.setdefault(own, share / (1 + (name in pairs)))
            yield shares

    def by_column(self, row: int) -> pd.DataFrame:
        """Seen and expected values of every judged column, the most telling first."""
        judged = self.layout.judged
        explained = next(self._expected(np.array([row])))[1]
        lines = pd.DataFrame(
            [column.kind.summary(explained(column)) for column in judged.columns],
            pd.Index(judged.names, name="column", tupleize_cols=False),
            ["seen", "expected", "low", "high", "deviations"],
        )
        return lines.iloc[np.argsort(-np.abs(lines["deviations"].to_numpy(float)), kind="stable")]
