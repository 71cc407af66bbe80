"""The reasons and the cells of an assessment of a wide table."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from bayesad.display.formatting import cell_words, format_seen
from bayesad.explain.cell_words import MAX_NAMED, CellWords
from bayesad.explain.images import image_reasons
from bayesad.explain.reasons import NO_CELLS, Reasons
from bayesad.explain.slip_causes import SlipCauses
from bayesad.explain.totals import Tally
from bayesad.pipeline.cellwise import JudgedCells, entries_of
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.rows import ScoredRows
from bayesad.posterior.amortised.axes import Rows
from bayesad.tables.kinds.oddness import Oddness
from bayesad.tables.panel.entries import Occasions
from bayesad.workers import in_chunks

# The probability of a row above this is shared among the cells that its reason names.
BLAMED = 0.2
CHUNK_ROWS = 4096


@dataclass(frozen=True)
class WideExplanations:
    fitted: FittedDetector
    rows: ScoredRows

    @cached_property
    def _reasons(self) -> Reasons:
        fitted = self.fitted
        rows = self.rows
        return Reasons(fitted.layout, fitted.explainer, rows.table, rows.cells, rows.values, fitted.row_odds)

    @cached_property
    def labels(self) -> list[str]:
        """Of the series."""
        layout = self.fitted.layout
        judged = self.fitted.layout.judged
        return [layout.label(own) for own in (*judged.coordinates, *judged.names[len(judged.continuous) :])]

    @property
    def needs_words(self) -> np.ndarray:
        """The rows that get a reason whatever their probability."""
        return self.rows.cells.has_unseen_level() | self._reasons.far_contexts.any(axis=1)

    def tally(self) -> Tally:
        rows = self.rows
        named = ". Their reasons name it."
        return Counter(
            {
                ("Rows with a level that was unseen in fitting: ", "", named): (
                    rows.cells.has_unseen_level() & ~rows.were_fitted
                ).sum(),
                ("Rows with a context far outside the fitted range: ", "", named): self._reasons.far_contexts.any(
                    axis=1
                ).sum(),
            }
        )

    def unscored(self, positions: np.ndarray) -> list[str]:
        is_photograph = [own.kind.role for own in self.fitted.layout.judged.columns] == ["image"]
        return ["no probability: the photograph could not be read" if is_photograph else NO_CELLS] * len(positions)

    def judged(self, positions: np.ndarray, is_adapted: bool = False) -> tuple[JudgedCells | None, np.ndarray]:
        """Cells that include those of these rows, and the rows' numbers there. A batch can have its own error rates."""
        fitted = self.fitted
        rows = self.rows
        model = self.fitted.cell_model
        if model is None or not len(positions):
            return None, positions
        is_adapted &= rows.is_batch
        if rows.judged:
            return rows.judged.by(model.adapted(rows.judged.entries)) if is_adapted else rows.judged, positions
        own = rows.cells[positions], rows.values[positions], Occasions.unrelated(len(positions))
        entries = model.rescaled(entries_of(fitted.layout, fitted.explainer, *own))
        return JudgedCells.of(model.adapted(entries) if is_adapted else model, entries, -1), np.arange(len(positions))

    def words(self, judged: JudgedCells, row: int, position: int, causes: SlipCauses | None = None) -> CellWords:
        layout = self.fitted.layout
        places = judged.in_row(row)
        entries = judged.entries[places]
        entities = layout.structure.entities

        def seen(cell: int) -> str:
            if np.isnan(value := entries.value[cell]):
                name = layout.judged.names[
                    entries.series[cell] - len(layout.judged.coordinates) + len(layout.judged.continuous)
                ]
                return cell_words(self.rows.table[name].iloc[position])
            return format_seen(value)

        never_negative = np.r_[self.fitted.explainer.never_negative, np.zeros(len(self.rows.cells.n_levels), bool)]
        return CellWords(
            entries,
            judged.verdicts[places],
            self.labels,
            seen,
            entities.noun if entities else "",
            never_negative,
            causes and SlipCauses(*(own[places] for own in causes)),
        )

    def sentences(self, positions: np.ndarray) -> list[str]:
        fitted = self.fitted
        rows = self.rows
        if fitted.layout.image_shape:
            return image_reasons(fitted, rows, positions)
        if len(positions) > CHUNK_ROWS and not rows.judged:
            return [
                line
                for own in np.array_split(positions, 1 + len(positions) // CHUNK_ROWS)
                for line in self.sentences(own)
            ]
        lines = self._reasons.sentences(positions)
        judged, places = self.judged(positions)
        if judged is None:
            return lines
        # A slip is one of a number as it was written, and not of a coordinate such as an angle's sine.
        derived = [
            j
            for j, own in enumerate(fitted.layout.judged.owners)
            if len(own.kind.parts) > 1 or isinstance(own.kind, Oddness)
        ]
        causes = SlipCauses.of(judged.entries, judged.verdicts, MAX_NAMED)
        is_derived = np.isin(judged.entries.series, derived)
        causes.factors[is_derived] = 1
        causes.partners[is_derived | np.isin(causes.partners, derived)] = -1
        is_suspect = judged.entries.sum_by_row((causes.factors != 1) | (causes.partners >= 0)) > 0
        for place, (row, position) in enumerate(zip(places, positions, strict=True)):
            if rows.is_by_history is not None and rows.is_by_history[position]:
                lines[place] = self.words(judged, row, position, causes).by_history()
                continue
            slips = self.words(judged, row, position, causes).slips() if is_suspect[row] else []
            lines[place] = "against the population: " * bool(rows.judged) + "; ".join([lines[place], *slips])
        return lines

    def by_column(self, position: int) -> pd.DataFrame:
        fitted = self.fitted
        table = self._reasons.by_column(position)
        moments = fitted.t2_test.moments
        numbers = pd.Index(fitted.layout.judged.coordinates, tupleize_cols=False)
        drops = np.nan if moments is None else moments.contributions(self.rows.values[[position]])[0]
        table = table.assign(t2_contribution=pd.Series(drops, numbers, float))
        if not self.rows.judged:
            return table
        words = self.words(self.rows.judged, position, position)
        own = words.verdicts
        is_known = ~np.isnan(words.entries.value) & (words.verdicts.n_others > 0)
        low, _, high = words.ends(own.usual_centre, own.usual_deviation)[:, is_known]
        names = numbers[words.entries.series[is_known]]
        return table.assign(usual_low=pd.Series(low, names), usual_high=pd.Series(high, names))

    @cached_property
    def _owners(self) -> np.ndarray:
        """The place among the judged columns of each coordinate, and then of each category."""
        encoding = self.fitted.layout.judged
        place_of = {name: place for place, name in enumerate(encoding.names)}
        of_coordinates = [place_of[column.name] for column in encoding.owners]
        return np.array([*of_coordinates, *range(len(encoding.continuous), len(encoding.names))], int)

    def _named_cells(self, positions: np.ndarray, is_named: np.ndarray, blame: np.ndarray) -> np.ndarray:
        """`blame`, with the shares that their reasons give in place of those of some rows."""
        names = self.fitted.layout.judged.names
        named = np.flatnonzero(is_named)
        for row, shares in zip(named, self._reasons.blame(positions[named]), strict=True):
            blame[row] = [shares.get(name, 0) for name in names] if shares else blame[row]
        return blame

    def _by_network(self, positions: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """A row's probability, times that of each cell being wrong if the row is an anomaly."""
        fitted = self.fitted
        chosen = self.rows.cells[positions]
        row_odds = fitted.row_odds
        assert row_odds
        rows = Rows(chosen, fitted.explainer.adjusted(chosen)[0], self.rows.values[positions])
        by_coordinate = in_chunks(lambda part: row_odds.cell_probabilities(rows.at(part)).T, len(positions), -1)
        blame = np.zeros((len(positions), len(fitted.layout.judged.names)))
        np.maximum.at(blame.T, self._owners[: chosen.n_numbers], by_coordinate)
        # The network sees numbers alone, so a row with no wrong number is left to its reason, which may name a level.
        is_named = (probabilities >= BLAMED) & (blame.sum(axis=1) < BLAMED)
        # An anomalous row has one cell at least to answer for it.
        blame /= np.clip(blame.sum(axis=1, keepdims=True), BLAMED, 1)
        return probabilities[:, None] * self._named_cells(positions, is_named, blame)

    def _by_cell_model(self, positions: np.ndarray, probabilities: np.ndarray, is_adapted: bool) -> np.ndarray:
        rows = self.rows
        judged, places = self.judged(positions, is_adapted)
        odds = np.full((len(positions), len(self.fitted.layout.judged.names)), -30.0)
        if judged:
            rank = np.full(judged.entries.n_rows, -1)
            rank[places] = np.arange(len(places))
            wanted = rank[judged.entries.row] >= 0
            cells = rank[judged.entries.row[wanted]], self._owners[judged.entries.series[wanted]]
            np.maximum.at(odds, cells, judged.verdicts.log_odds[wanted])
        by_history = np.zeros(len(positions), bool) if rows.is_by_history is None else rows.is_by_history[positions]
        blame = self._named_cells(positions, (probabilities >= BLAMED) & ~by_history, softmax(odds, axis=1))
        return np.maximum(expit(odds), probabilities[:, None] * blame)

    def cells(self, positions: np.ndarray, probabilities: np.ndarray, is_adapted: bool) -> np.ndarray:
        """The (rows, columns) probabilities of a wrong cell, for the rows at `positions`."""
        fitted = self.fitted
        rows = self.rows
        chosen = self.rows.cells[positions]
        place_of = {name: place for place, name in enumerate(fitted.layout.judged.names)}
        probabilities = np.where(rows.is_broken[positions], 0, np.nan_to_num(probabilities[positions]))
        # The network knows nothing of histories or of rules, and was trained on tables that hold their own anomalies.
        if fitted.row_odds and fitted.row_odds.cell_curves and not rows.judged and not rows.is_broken.any():
            out = self._by_network(positions, probabilities)
        else:
            out = self._by_cell_model(positions, probabilities, is_adapted)
        for rule, is_broken in zip(fitted.layout.structure.declared.rules, rows.breaches[positions].T, strict=True):
            if involved := [place_of[name] for name in set(rule.columns.values()) if name in place_of]:
                cells = np.ix_(is_broken, involved)
                out[cells] = np.maximum(
                    out[cells], (out[cells] + 1e-4) / (out[cells] + 1e-4).sum(axis=1, keepdims=True)
                )
        is_filled = np.zeros(out.shape, bool)
        is_filled[:, self._owners] = np.c_[~np.isnan(chosen.values), chosen.codes >= 0]
        return np.where(is_filled, out, np.nan)
