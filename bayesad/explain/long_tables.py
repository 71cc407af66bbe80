"""The reasons and the cells of an assessment of a long table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad.display.formatting import cell_words, format_seen
from bayesad.errors import InputError
from bayesad.explain.cell_words import CellWords
from bayesad.explain.reasons import NO_CELLS
from bayesad.pipeline.cellwise import JudgedCells
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.rows import ScoredRows
from bayesad.tables.panel.results import Catalogue, Lines

WRONG_UNIT = "the unit may be wrong, since the value is ordinary"


@dataclass(frozen=True)
class LongExplanations:
    fitted: FittedDetector
    rows: ScoredRows

    @property
    def _judged(self) -> JudgedCells:
        assert self.rows.judged
        return self.rows.judged

    @property
    def _catalogue(self) -> Catalogue:
        assert self.fitted.results
        return self.fitted.results.catalogue

    @cached_property
    def _columns(self) -> tuple:
        assert self.fitted.layout.structure.long
        return tuple(self.rows.table[name].array for name in self.fitted.layout.structure.long.columns)

    @cached_property
    def _entry_of(self) -> np.ndarray:
        """By line, or -1."""
        line = self._judged.line
        out = np.full(len(self.rows.table), -1)
        out[line[line < len(out)]] = np.flatnonzero(line < len(out))
        return out

    @cached_property
    def _lines(self) -> Lines:
        structure = self.fitted.layout.structure
        assert structure.long
        return Lines.of(structure.masked(self.rows.table), structure.long)

    @cached_property
    def labels(self) -> list[str]:
        return [own.test for own in self._catalogue.series]

    @cached_property
    def _never_negative(self) -> np.ndarray:
        entries = self._judged.entries
        return entries.sum_by_series(entries.value < 0) <= 0.01 * entries.sum_by_series(entries.value >= 0)

    @cached_property
    def needs_words(self) -> np.ndarray:
        return self._catalogue.locate(self._lines)[1]

    def _is_unknown(self, positions: np.ndarray) -> np.ndarray:
        return (self._lines.text.to_numpy() != "")[positions]

    def notes(self) -> list[str]:
        return self._catalogue.doubtful_units()

    def unscored(self, positions: np.ndarray) -> list[str]:
        return [
            f"no probability: {cell_words(self._columns[0][line])} had too few results in fitting"
            if is_unknown
            else NO_CELLS
            for line, is_unknown in zip(positions, self._is_unknown(positions), strict=True)
        ]

    def words(self, position: int) -> tuple[CellWords, int]:
        """Of the line's specimen, and the line's place in that."""
        judged = self._judged
        entry = self._entry_of[position]
        entities = self.fitted.layout.structure.entities
        places = judged.in_row(judged.entries.row[entry])

        def seen(cell: int) -> str:
            if (line := judged.line[places[cell]]) >= len(self.rows.table):
                return format_seen(judged.entries.value[places[cell]])
            return " ".join(
                text
                for own in self._columns[1:]
                if (text := cell_words(own[line])).lower() not in ("empty", "no units")
            )

        own = judged.entries[places], judged.verdicts[places], self.labels, seen, entities.noun if entities else ""
        return CellWords(*own, self._never_negative), int(np.argmax(places == entry))

    def _other_unit(self, words: CellWords, cell: int) -> str:
        """The unit in which the test's number would be ordinary."""
        assert self.fitted.cell_model
        others = self._catalogue.siblings(words.entries.series[cell])
        centre, deviation = self.fitted.cell_model.moments[:, others]
        standard = self._judged.entries.scaling.of_columns(others).forward(
            np.full(len(others), words.entries.value[cell])
        )
        fitting = others[np.abs(standard - centre) < 3 * deviation]
        return self._catalogue.series[fitting[0]].unit if len(fitting) and abs(words.departures[cell]) > 3 else ""

    def _sentence(self, position: int) -> str:
        if self._entry_of[position] < 0:
            return ""
        words, cell = self.words(position)
        if self.needs_words[position]:
            start = f"{words.label(cell)} {words.seen(cell)}"
            usual = self._catalogue.series[words.entries.series[cell]].unit
            if abs(words.departures[cell]) > 4:
                return f"{start}, in a unit that is too rare for this test to be checked"
            return f"{start}: {WRONG_UNIT} {f'in {usual}' if usual else 'without it'}"
        if words.verdicts.by_swap[cell] > min(words.verdicts.by_itself[cell], 0):
            return words.as_swapped(cell)
        unit = self._other_unit(words, cell)
        cause = f"{WRONG_UNIT} in {unit}" if unit else words.slip(cell)
        return "; ".join(filter(None, [words.clause(cell), cause]))

    def sentences(self, positions: np.ndarray) -> list[str]:
        return [self._sentence(position) for position in positions]

    def by_column(self, position: int) -> pd.DataFrame:
        """Every test of the line's specimen."""
        if self._entry_of[position] < 0:
            raise InputError(f"That row has {self.unscored(np.array([position]))[0]}. Choose another.")
        words, _ = self.words(position)
        own = words.verdicts
        cells = range(len(words.entries))
        low, centre, high = words.ends(own.centre, own.deviation)
        table = {
            "seen": map(words.seen, cells),
            "expected": centre,
            "low": low,
            "high": high,
            "deviations": words.departures,
        }
        table["seen"] = list(table["seen"])
        table["probability"] = expit(own.log_odds)
        index = pd.Index(map(words.label, cells), name="test")
        return pd.DataFrame(table, index).iloc[np.argsort(-np.nan_to_num(np.abs(words.departures)), kind="stable")]

    def cells(self, positions: np.ndarray, probabilities: np.ndarray, is_adapted: bool) -> np.ndarray:
        return probabilities[positions, None]
