"""The reasons and the cells of an assessment of a long table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad.display.formatting import cell_words, format_seen
from bayesad.errors import InputError
from bayesad.explain.causes import worded_causes
from bayesad.explain.cell_words import CellWords
from bayesad.explain.reasons import NO_CELLS
from bayesad.pipeline.cellwise import JudgedCells
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.rows import ScoredRows
from bayesad.posterior.cells.model import CellModel
from bayesad.tables.panel.results import Catalogue, Lines

WRONG_UNIT = "the unit may be wrong, since the value is ordinary"


@dataclass(frozen=True)
class LongExplanations:
    """Explains the lines of a long table, from the verdicts on their cells."""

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
        """The columns of tests, values and any units, as the user gave them."""
        assert self.fitted.layout.structure.long
        return tuple(self.rows.table[name].array for name in self.fitted.layout.structure.long.columns)

    @cached_property
    def _entry_of(self) -> np.ndarray:
        """Each line's position among the entries, or -1 if it has none."""
        line = self._judged.line
        entry = np.full(len(self.rows.table), -1)
        entry[line[line < len(entry)]] = np.flatnonzero(line < len(entry))
        return entry

    @cached_property
    def _lines(self) -> Lines:
        structure = self.fitted.layout.structure
        assert structure.long
        return Lines.of(structure.masked(self.rows.table), structure.long)

    @cached_property
    def labels(self) -> list[str]:
        return [series.test for series in self._catalogue.series]

    @cached_property
    def _never_negative(self) -> np.ndarray:
        entries = self._judged.entries
        return entries.sum_by_series(entries.value < 0) <= 0.01 * entries.sum_by_series(entries.value >= 0)

    @cached_property
    def needs_words(self) -> np.ndarray:
        """The lines that get a reason whatever their probability, since their unit is strange for their test."""
        return self._catalogue.locate(self._lines)[1]

    def notes(self) -> list[str]:
        return self._catalogue.doubtful_units()

    def unscored(self, positions: np.ndarray) -> list[str]:
        tests = self._columns[0]
        has_result = self._lines.text.to_numpy() != ""
        return [
            f"no probability: {cell_words(tests[line])} had too few results in fitting"
            if has_result[line]
            else NO_CELLS
            for line in positions
        ]

    def words(self, position: int) -> tuple[CellWords, int]:
        """Return the words for the line's specimen, and the line's place in that."""
        judged = self._judged
        entry = self._entry_of[position]
        entities = self.fitted.layout.structure.entities
        places = judged.in_row(judged.entries.row[entry])

        def seen(cell: int) -> str:
            line = judged.line[places[cell]]
            if line >= len(self.rows.table):
                return format_seen(judged.entries.value[places[cell]])
            texts = [cell_words(column[line]) for column in self._columns[1:]]
            return " ".join(text for text in texts if text.lower() not in ("empty", "no units"))

        words = CellWords(
            entries=judged.entries[places],
            verdicts=judged.verdicts[places],
            labels=self.labels,
            seen=seen,
            noun=entities.noun if entities else "",
            never_negative=self._never_negative,
        )
        return words, int(np.argmax(places == entry))

    def _other_unit(self, words: CellWords, cell: int) -> str:
        """Return another unit of the test in which an odd number would be ordinary, or ""."""
        assert self.fitted.cell_model
        others = self._catalogue.siblings(words.entries.series[cell])
        centre, deviation = self.fitted.cell_model.moments[:, others]
        scaling = self._judged.entries.scaling.of_columns(others)
        standard = scaling.forward(np.full(len(others), words.entries.value[cell]))
        fitting = others[np.abs(standard - centre) < 3 * deviation]
        return self._catalogue.series[fitting[0]].unit if len(fitting) and abs(words.departures[cell]) > 3 else ""

    def _sentence(self, position: int, slip: str) -> str:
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
        cause = f"{WRONG_UNIT} in {unit}" if unit else slip
        return "; ".join(filter(None, [words.clause(cell), cause]))

    def sentences(self, positions: np.ndarray) -> list[str]:
        causes = self.causes(positions)
        slips = dict(zip(causes["row"], causes["clause"], strict=True))
        return [self._sentence(position, slips.get(position, "")) for position in positions]

    def causes(self, positions: np.ndarray) -> pd.DataFrame:
        """Return the likely slips in these lines, each with the line's position as `row`, and its `column`."""
        form = self.fitted.layout.structure.long
        assert self.fitted.cell_model and form
        entries = self._entry_of[positions]
        specimens = self._judged.entries.row[entries[entries >= 0]]
        causes = worded_causes(self.fitted.cell_model, self._judged, specimens, self.labels)
        causes = causes[causes.index.isin(entries)]
        return causes.assign(row=self._judged.line[causes.index], column=form.value)

    def by_column(self, position: int) -> pd.DataFrame:
        """Tabulate the seen and expected values of every test of the line's specimen."""
        if self._entry_of[position] < 0:
            raise InputError(f"That row has {self.unscored(np.array([position]))[0]}. Choose another.")
        words, _ = self.words(position)
        verdicts = words.verdicts
        cells = range(len(words.entries))
        low, centre, high = words.ends(verdicts.centre, verdicts.deviation)
        table = {
            "seen": [words.seen(cell) for cell in cells],
            "expected": centre,
            "low": low,
            "high": high,
            "deviations": words.departures,
            "probability": expit(verdicts.log_odds),
        }
        index = pd.Index(map(words.label, cells), name="test")
        return pd.DataFrame(table, index).iloc[np.argsort(-np.nan_to_num(np.abs(words.departures)), kind="stable")]

    def cells(self, positions: np.ndarray, probabilities: np.ndarray, adapted: CellModel | None) -> np.ndarray:
        return probabilities[positions, None]
