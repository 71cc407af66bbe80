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
from bayesad.explain.relations import AxisClause, AxisClauses
from bayesad.pipeline.expectations import CHUNK_ROWS, Expectation, Explainer
from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.amortised.row_odds import RowOdds
from bayesad.scorers.context import InContext
from bayesad.stats.cells import Cells
from bayesad.tables.encoding import Column
from bayesad.tables.kinds.base import Explained
from bayesad.tables.kinds.oddness import Oddness
from bayesad.tables.layout import Layout

# An axis is worded if it adds more than this to the hazard of a row.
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
    def _oddness_reasons(self) -> dict[int, Callable[[int], str]]:
        """For each coordinate of a text, event or photograph, the function that words it for a row."""
        owners = enumerate(self.layout.judged.owners)
        return {
            j: column.kind.reasons(column.place, self.table) for j, column in owners if isinstance(column.kind, Oddness)
        }

    @cached_property
    def _discrete(self) -> list[Column]:
        return [column for column in self.layout.judged.columns if column.code is not None]

    def _expected(self, rows: np.ndarray) -> Iterator[tuple[Expectation, Callable[[Column], Explained]]]:
        """Yield, for each row, what was expected, and the function that gives that in a column's own units."""
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = rows[start : start + CHUNK_ROWS]
            chosen = self.cells[chunk]
            expectations = list(self.explainer.expectations(chosen))
            centres = np.array([expected.centres for expected in expectations])
            deviations = np.array([expected.deviations for expected in expectations])
            ends = self.layout.judged.scaling.backward(expected_range(centres, deviations).swapaxes(0, 1))
            ends = np.maximum(ends, np.where(self.explainer.never_negative, 0, -np.inf))
            departures = (chosen.values - centres) / deviations
            departures[chosen.censoring * departures < 0] = 0
            for place, (row, expected) in enumerate(zip(chunk.tolist(), expectations, strict=True)):
                yield expected, self._explaining(row, expected, ends[place], departures[place])

    def _explaining(
        self, row: int, expected: Expectation, ends: np.ndarray, departures: np.ndarray
    ) -> Callable[[Column], Explained]:
        def explained(column: Column) -> Explained:
            coordinates = column.coordinates
            code = -1
            probabilities = np.empty(0)
            if column.code is not None:
                code = self.cells.codes[row, column.code]
                probabilities = expected.level_probabilities[column.code]
            low, centre, high = ends[:, coordinates]
            return Explained(
                place=column.place,
                cell=self._raw[column.name][row],
                values=self.values[row, coordinates],
                censoring=self.cells.censoring[row, coordinates],
                low=low,
                centre=centre,
                high=high,
                deviations=departures[coordinates],
                code=code,
                probabilities=probabilities,
            )

        return explained

    def _clauses(
        self, row: int, expected: Expectation, explained: Callable[[Column], Explained]
    ) -> dict[Hashable, tuple[float, str]]:
        """Return each odd cell's strength, as squared deviations, and its words, by column with the oddest first."""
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
            size = self.cells.values[row, j]
            if size > least:
                clauses[name] = max(size, 2) ** 2, f"{self.layout.label(name)} {self._oddness_reasons[j](row)}"
        for column, code, chances in zip(
            self._discrete, self.cells.codes[row], expected.level_probabilities, strict=True
        ):
            if 0 <= code < len(chances) - 1 and chances[code] < self.explainer.rare_level * chances.max():
                clauses[column.name] = -2 * math.log(chances[code]), clause(column)
        return dict(sorted(clauses.items(), key=lambda item: item[1], reverse=True))

    def _unseen_levels(self, row: int) -> list[str]:
        clauses = []
        for encoding, cells in (self.layout.judged, self.cells), (self.layout.context, self.cells.context):
            if not (encoding and cells and cells.n_levels):
                continue
            for column in encoding.columns:
                # The last code of a category stands for any level that was unseen in fitting.
                if column.code is not None and cells.codes[row, column.code] == cells.n_levels[column.code] - 1:
                    words = column.kind.unseen(column.place, self._raw[column.name][row])
                    clauses.append(f"{self.layout.label(column.name)} {words}")
        return clauses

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

    def _merge_clauses(
        self, by_column: dict[Hashable, str], by_axis: list[AxisClause], scaled: np.ndarray
    ) -> list[str]:
        """Merge the clauses on a row's cells with those on its axes.

        A broken relation stands for its columns, unless one of them is far out by itself.
        """
        if not by_axis:
            return list(by_column.values())
        far = {self.layout.judged.owners[j].name for j in np.flatnonzero(np.abs(scaled) > self.explainer.far_beyond)}
        far_and_named = far & by_column.keys()
        broken = [clause for clause in by_axis if clause.is_relation and not clause.columns & far_and_named][:1]
        accounted = broken[0].columns if broken else set()
        named = accounted | by_column.keys()
        apart = [clause for clause in by_axis if not clause.is_relation and not clause.columns & named]
        remaining = [text for name, text in by_column.items() if name not in accounted]
        return [clause.text for clause in broken + apart] + remaining

    def sentences(self, rows: np.ndarray) -> list[str]:
        """Return a reason for each of the rows, which are given by position."""
        lines = []
        chosen = self.cells[rows]
        most = self.explainer.max_named
        adjusted = self.explainer.adjusted(chosen)[0]
        is_blank = chosen.is_blank()
        axis_clauses = {}
        if self.row_odds and len(rows):
            placed = Rows(chosen, adjusted, self.values[rows])
            axis_clauses = AxisClauses(self.layout, self.row_odds).by_row(placed, NOTABLE_HAZARD)
        for place, (row, (expected, explained)) in enumerate(zip(rows, self._expected(rows), strict=True)):
            unseen = self._unseen_levels(row) + self._far_values(row)
            min_strength = 9 if unseen else RANGE_Z**2
            clauses = self._clauses(row, expected, explained)
            by_column = {name: text for name, (strength, text) in clauses.items() if strength > min_strength}
            telling = self._merge_clauses(by_column, axis_clauses.get(place, []), adjusted.values[place])
            sentence = "; ".join(telling[:most] + unseen[:most]) or "no one cell stands out"
            lines.append(NO_CELLS if is_blank[place] else sentence)
        return lines

    def blame(self, rows: np.ndarray) -> Iterator[dict[Hashable, float]]:
        """Yield, for each row, the share of its probability that falls on each column that its reason names."""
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
                suspects = [name, pairs[name]] if name in pairs else [name]
                for suspect in suspects:
                    shares.setdefault(suspect, share / len(suspects))
            yield shares

    def by_column(self, row: int) -> pd.DataFrame:
        """Tabulate the seen and expected values of every judged column, the most telling first."""
        judged = self.layout.judged
        explained = next(self._expected(np.array([row])))[1]
        lines = pd.DataFrame(
            [column.kind.summary(explained(column)) for column in judged.columns],
            pd.Index(judged.names, name="column", tupleize_cols=False),
            ["seen", "expected", "low", "high", "deviations"],
        )
        return lines.iloc[np.argsort(-np.abs(lines["deviations"].to_numpy(float)), kind="stable")]
