"""Reasons in the user's columns and units: what was seen, and what was expected."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesad.detection.explainer import Expectation, Explainer
from bayesad.tables.cells import Cells
from bayesad.tables.encoding import Encoding
from bayesad.tables.layout import Layout

# Expected ranges hold 95% of normal rows.
RANGE_Z = 1.96
RARE_LEVEL = 0.02
MOST_PARTS = 3
NO_CELLS = "no probability: every judged cell is empty"


def format_seen(value: float, side: int = 0) -> str:
    return ("", ">", "<")[side] + (f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}")


def format_range(low: float, high: float) -> str:
    """Both ends to about a twentieth of the width, or of the lower end if that is much smaller."""
    if high <= low:
        return f"{low:.10g}"
    decimals = 1 - math.floor(math.log10(min(high - low, 10 * low if low > (high - low) / 1000 else math.inf)))
    if decimals > 7 or max(-low, high) >= 1e15:
        digits = max(math.ceil(math.log10(max(-low, high))) + decimals, 2)
        return f"{low:.{digits}g} to {high:.{digits}g}"
    ends = [f"{round(end, decimals) + 0.0:.{max(decimals, 0)}f}" for end in (low, high)]
    return ("-" if low >= 0 else " to ").join(ends)


@dataclass(frozen=True)
class Reasons:
    """Explanations for some rows. `table` is aligned to the layout, and `values` are its numbers in their units."""

    layout: Layout
    explainer: Explainer
    table: pd.DataFrame
    cells: Cells
    values: np.ndarray

    def _range(self, expected: Expectation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ends = expected.centres + np.array([[-RANGE_Z], [0], [RANGE_Z]]) * expected.deviations
        low, centre, high = np.maximum(
            self.layout.judged.scaling.backward(ends), np.where(self.explainer.never_negative, 0, -np.inf)
        )
        return low, centre, high

    def _unseen(self, encoding: Encoding, codes: np.ndarray, row: int) -> list[str]:
        return [
            f"{self.layout.label(name)} {str(self.table[name].iat[row]).strip()[:40]}, an unseen level"
            + (" or one seen only once" if levels.n_single else "")
            for name, levels, code in zip(encoding.categories, encoding.levels, codes, strict=True)
            if code == len(levels.names)
        ]

    def _parts(self, row: int, expected: Expectation) -> list[tuple[float, str]]:
        """Each odd cell in words, with its strength as a squared number of deviations."""
        judged, (low, _, high) = self.layout.judged, self._range(expected)

        def cell(j: int) -> str:
            return (
                f"{self.layout.label(judged.numbers[j])} {format_seen(self.values[row, j], self.cells.sides[row, j])}"
            )

        parts = [
            (
                strength,
                f"{cell(j)}, expected {format_range(low[j], high[j])}" + (f" given {cell(partner)}" * (partner >= 0)),
            )
            for j, strength, partner in zip(expected.named, expected.strengths, expected.partners, strict=True)
        ]
        for name, levels, code, chances in zip(
            judged.categories, judged.levels, self.cells.codes[row], expected.level_chances, strict=True
        ):
            if 0 <= code < len(levels.names) and chances[code] < RARE_LEVEL * chances.max():
                text = (
                    f"{self.layout.label(name)} {levels.names[code]}, expected in {100 * chances[code]:.2g}% of such "
                    "rows"
                )
                parts.append((-2 * math.log(chances[code]), text))
        return sorted(parts, reverse=True)

    def new_levels(self, row: int) -> list[str]:
        unseen = self._unseen(self.layout.judged, self.cells.codes[row], row)
        if self.layout.context and self.cells.context is not None:
            unseen += self._unseen(self.layout.context, self.cells.context.codes[row], row)
        return unseen

    def sentences(self, rows: np.ndarray) -> list[str]:
        """One line for each of the rows, which are given by position."""
        lines = []
        chosen = self.cells[rows]
        for row, is_blank, expected in zip(rows, chosen.is_blank(), self.explainer.expectations(chosen), strict=True):
            parts, unseen = self._parts(row, expected), self.new_levels(row)
            telling = [text for strength, text in parts[:MOST_PARTS] if strength > (9 if unseen else RANGE_Z**2)]
            line = "; ".join(telling + unseen[:MOST_PARTS])
            lines.append(NO_CELLS if is_blank else line or "no one cell stands out")
        return lines

    def by_column(self, row: int) -> pd.DataFrame:
        """Seen and expected values of every judged column, the most telling first."""
        judged, one = self.layout.judged, self.cells[row : row + 1]
        expected = next(self.explainer.expectations(one))
        low, centre, high = self._range(expected)
        departures = (one.values[0] - expected.centres) / expected.deviations
        departures[one.sides[0] * departures < 0] = 0
        numbers = pd.DataFrame(
            {
                "seen": [
                    format_seen(value, side) if side else value
                    for value, side in zip(self.values[row], one.sides[0], strict=True)
                ],
                "expected": centre,
                "low": low,
                "high": high,
                "deviations": departures,
            },
            pd.Index(judged.numbers, tupleize_cols=False),
        )
        if judged.categories:
            numbers = (
                pd.concat([numbers, self._levels(row, expected)]) if judged.numbers else self._levels(row, expected)
            )
        order = np.argsort(-np.abs(numbers["deviations"].to_numpy(float)), kind="stable")
        return numbers.iloc[order].rename_axis("column")

    def _levels(self, row: int, expected: Expectation) -> pd.DataFrame:
        judged, lines = self.layout.judged, []
        for name, levels, code, chances in zip(
            judged.categories, judged.levels, self.cells.codes[row], expected.level_chances, strict=True
        ):
            usual = levels.names[chances[:-1].argmax()] if levels.names else None
            # The deviations at which a Gaussian's density falls as far below its peak.
            deviations = np.nan if code < 0 else math.sqrt(2 * math.log(chances.max() / chances[code]))
            lines.append((self.table[name].iat[row], usual, np.nan, np.nan, deviations))
        columns = ["seen", "expected", "low", "high", "deviations"]
        return pd.DataFrame(lines, pd.Index(judged.categories, tupleize_cols=False), columns)
