"""The reasons and the cells of an assessment of a wide table."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from bayesad.display.formatting import cell_words, format_seen
from bayesad.explain.causes import worded_causes
from bayesad.explain.cell_words import MAX_NAMED, CellWords
from bayesad.explain.images import image_reasons
from bayesad.explain.reasons import NO_CELLS, Reasons
from bayesad.explain.totals import Tally
from bayesad.pipeline.cellwise import JudgedCells, entries_of
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.rows import ScoredRows
from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.cells.model import CellModel
from bayesad.posterior.cells.trust import share_of_model
from bayesad.posterior.constants import fitted_constants
from bayesad.tables.kinds.oddness import Oddness
from bayesad.tables.panel.entries import Entries, Occasions
from bayesad.workers import in_chunks, run_tasks

# The probability of a row above this is shared among the cells that its reason names.
BLAMED = 0.2
CHUNK_ROWS = 1000


@dataclass(frozen=True)
class WideExplanations:
    """Explains the rows of a wide table, from the expected values of their cells and any model of cells."""

    fitted: FittedDetector
    rows: ScoredRows

    @cached_property
    def _reasons(self) -> Reasons:
        fitted = self.fitted
        rows = self.rows
        return Reasons(fitted.layout, fitted.explainer, rows.table, rows.cells, rows.values, fitted.row_odds)

    @cached_property
    def labels(self) -> list[str]:
        """The label of each series: the numeric coordinates, and then the categories."""
        layout = self.fitted.layout
        judged = layout.judged
        return [layout.label(name) for name in (*judged.coordinates, *judged.names[len(judged.continuous) :])]

    @property
    def needs_words(self) -> np.ndarray:
        """The rows that get a reason whatever their probability."""
        return self.rows.cells.has_unseen_level() | self._reasons.far_contexts.any(axis=1)

    def tally(self) -> Tally:
        rows = self.rows
        named = ". Their reasons name it."
        n_unseen = (rows.cells.has_unseen_level() & ~rows.were_fitted).sum()
        n_far = self._reasons.far_contexts.any(axis=1).sum()
        return Counter(
            {
                ("Rows with a level that was unseen in fitting: ", "", named): n_unseen,
                ("Rows with a context far outside the fitted range: ", "", named): n_far,
            }
        )

    def unscored(self, positions: np.ndarray) -> list[str]:
        is_photograph = [column.kind.role for column in self.fitted.layout.judged.columns] == ["image"]
        return ["no probability: the photograph could not be read" if is_photograph else NO_CELLS] * len(positions)

    def _unrelated_entries(self, positions: np.ndarray) -> Entries:
        fitted = self.fitted
        rows = self.rows
        occasions = Occasions.unrelated(len(positions))
        return entries_of(fitted.layout, fitted.explainer, rows.cells[positions], rows.values[positions], occasions)

    def adapted_model(self) -> CellModel | None:
        """Return the model of cells, with its rates of error fitted again to these rows and their histories."""
        model = self.fitted.cell_model
        judged = self.rows.judged
        n = len(self.rows.table)
        if model is None or not n:
            return None
        if judged is None:
            return model.adapted(model.rescaled(self._unrelated_entries(np.arange(n))))
        entity = judged.entries.entity
        entries = judged.entries[np.isin(entity, entity[judged.line < n])].compact()[0]
        # Numbered afresh, a sample's entities are the same whether it was taken in memory or from partitions.
        occasions = entries.occasions._replace(entity=pd.factorize(entries.occasions.entity)[0])
        return model.adapted(replace(entries, occasions=occasions))

    def judged(self, positions: np.ndarray, adapted: CellModel | None = None) -> tuple[JudgedCells | None, np.ndarray]:
        """Return judged cells that include those of these rows, and the rows' numbers among them.

        An `adapted` model takes the place of the fitted one.
        """
        model = adapted or self.fitted.cell_model
        judged = self.rows.judged
        if model is None or not len(positions):
            return None, positions
        if judged:
            return (judged.rejudged_by(adapted) if adapted else judged), positions
        return JudgedCells.of(model, self._unrelated_entries(positions), -1), np.arange(len(positions))

    def words(self, judged: JudgedCells, row: int, position: int) -> CellWords:
        layout = self.fitted.layout
        places = judged.in_row(row)
        entries = judged.entries[places]
        entities = layout.structure.entities

        def seen(cell: int) -> str:
            if not np.isnan(entries.value[cell]):
                return format_seen(entries.value[cell])
            category = entries.series[cell] - len(layout.judged.coordinates)
            name = layout.judged.names[len(layout.judged.continuous) + category]
            return cell_words(self.rows.table[name].iloc[position])

        never_negative = np.r_[self.fitted.explainer.never_negative, np.zeros(len(self.rows.cells.n_levels), bool)]
        return CellWords(
            entries=entries,
            verdicts=judged.verdicts[places],
            labels=self.labels,
            seen=seen,
            noun=entities.noun if entities else "",
            never_negative=never_negative,
        )

    def _causes(self, judged: JudgedCells, rows: np.ndarray) -> pd.DataFrame:
        """Find slips in numbers as they were written, and not in derived coordinates such as an angle's sine."""
        assert self.fitted.cell_model
        owners = enumerate(self.fitted.layout.judged.owners)
        derived = [j for j, column in owners if len(column.kind.parts) > 1 or isinstance(column.kind, Oddness)]
        causes = worded_causes(self.fitted.cell_model, judged, rows, self.labels)
        return causes[~causes[["series", "other"]].isin(derived).any(axis=1)]

    def sentences(self, positions: np.ndarray) -> list[str]:
        fitted = self.fitted
        rows = self.rows
        if fitted.layout.image_shape:
            return image_reasons(fitted, rows, positions)
        if len(positions) > CHUNK_ROWS and not rows.judged:
            chunks = np.array_split(positions, 1 + len(positions) // CHUNK_ROWS)
            return [line for lines in run_tasks(self.sentences, chunks, -1, "Finding reasons") for line in lines]
        lines = self._reasons.sentences(positions)
        judged, places = self.judged(positions)
        if judged is None:
            return lines
        slips: dict[int, dict[str, None]] = defaultdict(dict)
        for row, clause in self._causes(judged, places)[["row", "clause"]].itertuples(index=False):
            slips[row][clause] = None
        prefix = "against the population: " if rows.judged else ""
        for place, (row, position) in enumerate(zip(places, positions, strict=True)):
            causes = list(slips.get(row, ()))[:MAX_NAMED]
            if rows.is_by_history is not None and rows.is_by_history[position]:
                lines[place] = self.words(judged, row, position).by_history(causes)
            else:
                lines[place] = prefix + "; ".join([lines[place], *causes])
        return lines

    def causes(self, positions: np.ndarray) -> pd.DataFrame:
        """Return the likely slips in these rows, each with the `row`'s position and its `column`."""
        judged, places = self.judged(positions)
        if judged is None:
            return pd.DataFrame()
        causes = self._causes(judged, places)
        owners = self.fitted.layout.judged.owners
        columns = pd.Series([owners[series].name for series in causes["series"]], causes.index, object)
        return causes.assign(row=positions[pd.Index(places).get_indexer(causes["row"])], column=columns)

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
        verdicts = words.verdicts
        is_known = ~np.isnan(words.entries.value) & (verdicts.n_others > 0)
        low, _, high = words.ends(verdicts.usual_centre, verdicts.usual_deviation)[:, is_known]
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
        """Return `blame`, with the rows that `is_named` marks overwritten by the shares that their reasons give."""
        names = self.fitted.layout.judged.names
        named = np.flatnonzero(is_named)
        for row, shares in zip(named, self._reasons.blame(positions[named]), strict=True):
            if shares:
                blame[row] = [shares.get(name, 0) for name in names]
        return blame

    def _by_network(self, positions: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Return each row's probability, times that of each cell being wrong if the row is an anomaly."""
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

    def _by_cell_model(self, positions: np.ndarray, probabilities: np.ndarray, adapted: CellModel | None) -> np.ndarray:
        """Return each cell's probability by the model of cells, or its share of its row's if that is higher."""
        rows = self.rows
        judged, places = self.judged(positions, adapted)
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

    @property
    def _share_of_cell_model(self) -> float:
        """The weight of the model of cells in a cell's probability. The network has the rest."""
        fitted = self.fitted
        # The network knows nothing of histories, and was trained on tables that hold their own anomalies.
        if not (fitted.row_odds and fitted.row_odds.cell_curves) or self.rows.judged:
            return 1.0
        trust = fitted.cell_model.population.trust if fitted.cell_model else None
        return 0.0 if trust is None else float(share_of_model(trust.mean(), fitted_constants("cells/share")))

    def cells(self, positions: np.ndarray, probabilities: np.ndarray, adapted: CellModel | None) -> np.ndarray:
        """Return the (rows, columns) probabilities of a wrong cell, for the rows at `positions`."""
        fitted = self.fitted
        rows = self.rows
        chosen = self.rows.cells[positions]
        place_of = {name: place for place, name in enumerate(fitted.layout.judged.names)}
        probabilities = np.where(rows.is_broken[positions], 0, np.nan_to_num(probabilities[positions]))
        # The network knows nothing of rules either.
        shares = np.where(rows.is_broken[positions], 1, self._share_of_cell_model)
        by_cell = np.zeros((len(positions), len(place_of)))
        if (which := shares < 1).any():
            by_cell[which] = (1 - shares[which, None]) * self._by_network(positions[which], probabilities[which])
        if (which := shares > 0).any():
            # Where the network has a say, it has shared out the row's probability already.
            unshared = (probabilities * (shares == 1))[which]
            by_cell[which] += shares[which, None] * self._by_cell_model(positions[which], unshared, adapted)
        for rule, is_broken in zip(fitted.layout.structure.declared.rules, rows.breaches[positions].T, strict=True):
            if involved := [place_of[name] for name in set(rule.columns.values()) if name in place_of]:
                cells = np.ix_(is_broken, involved)
                # One of the cells in a broken rule is wrong, so they share a probability of 1.
                weights = by_cell[cells] + 1e-4
                by_cell[cells] = np.maximum(by_cell[cells], weights / weights.sum(axis=1, keepdims=True))
        is_filled = np.zeros(by_cell.shape, bool)
        is_filled[:, self._owners] = np.c_[~np.isnan(chosen.values), chosen.codes >= 0]
        return np.where(is_filled, by_cell, np.nan)
