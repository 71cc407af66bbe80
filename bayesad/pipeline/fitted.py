"""Everything that a Detector learns: columns, the model of normal, and the way from scores to probabilities."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesad.classical.t2 import T2Test
from bayesad.errors import counted
from bayesad.pipeline.cellwise import JudgedCells, entries_of, with_history
from bayesad.pipeline.expectations import Explainer
from bayesad.pipeline.lines import LongResults
from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.amortised.row_odds import RowOdds
from bayesad.posterior.blend import Blend
from bayesad.posterior.cells.model import CellModel
from bayesad.posterior.contaminated import ContaminatedCalibration
from bayesad.posterior.labels.correction import LabelCorrection, LabelPrior
from bayesad.posterior.reference import ReferenceCalibration
from bayesad.posterior.two_groups import RatePrior, TwoGroupsPosterior, count_on_grid
from bayesad.records import saved_as
from bayesad.scorers.context import innermost
from bayesad.scorers.crossfit import CrossFittedScorer
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.model_odds import ContaminationModel
from bayesad.tables.disclosure import sealed
from bayesad.tables.layout import Layout

# Added to the score of a row that breaks a rule, so that it ranks above those that do not.
BREACH = 1e6
# Samples are hardly ever mixed up more often than this.
MAX_SWAP_RATE = 0.05

_BY_ROW = (
    "table",
    "cells",
    "values",
    "scores",
    "errors",
    "were_fitted",
    "labels",
    "is_doubtful",
    "breaches",
    "is_by_history",
)

type Calibration = ContaminatedCalibration | ReferenceCalibration


@dataclass(frozen=True)
class ScoredRows:
    """Rows with their scores, which are NaN for a row that has no cell.

    Attributes
    ----------
    table : the rows, aligned to the layout
    values : (n, d) the numbers in their own units
    errors : (n,) how much each score would vary with other training rows
    were_fitted : (n,) which rows the model of normal and T² rest on
    labels : (n,) 1, 0 or NaN
    is_batch : whether these are new rows, and not the fitted table
    is_doubtful : (n,) which rows of a reference are probably anomalies
    breaches : (n, rules) which rules each row breaks
    judged : the cells, if the scores rest on them, as with entities and in a long table
    is_by_history : (n,) with entities, whether a row's history counts for more than the population
    """

    table: pd.DataFrame
    cells: Cells
    values: np.ndarray
    scores: np.ndarray
    errors: np.ndarray
    were_fitted: np.ndarray
    labels: np.ndarray
    is_batch: bool
    is_doubtful: np.ndarray
    breaches: np.ndarray
    judged: JudgedCells | None = None
    is_by_history: np.ndarray | None = None

    @classmethod
    def of_batch(
        cls, table: pd.DataFrame, cells: Cells, values: np.ndarray, *scored: np.ndarray, **others: Any
    ) -> Self:
        """From the scores and their errors. Each array may go on past the table, with its history."""
        n = len(table)
        none = np.zeros(len(table), bool)
        scores, errors, breaches = (own[:n] for own in scored)
        return cls(
            table, cells[:n], values[:n], scores, errors, none, np.full(n, np.nan), True, none, breaches, **others
        )

    @cached_property
    def is_broken(self) -> np.ndarray:
        return self.breaches.any(axis=1)

    def raised(self, scores: np.ndarray) -> np.ndarray:
        return (
            np.where(self.is_broken, np.fmax(scores, 0) % BREACH + BREACH, scores) if self.is_broken.any() else scores
        )

    def only(self, is_kept: np.ndarray) -> Self:
        """Some of the rows, for what is true of them together. The others are left as their history."""
        if is_kept.all():
            return self
        kept: dict[str, Any] = {name: own[is_kept] for name in _BY_ROW if (own := getattr(self, name)) is not None}
        if self.judged:
            places = np.r_[np.where(is_kept, np.cumsum(is_kept) - 1, len(is_kept)), len(is_kept)]
            kept["judged"] = replace(self.judged, line=places[np.minimum(self.judged.line, len(is_kept))])
        return replace(self, **kept)

    @cached_property
    def known(self) -> np.ndarray:
        """1 or 0 where a label or a broken rule settles a row, and else NaN."""
        return np.where(self.is_broken & np.isnan(self.labels), 1, self.labels)

    @cached_property
    def entity(self) -> np.ndarray | None:
        """By row, a number that it shares with those on which it depends, or None if rows are independent."""
        if self.judged is None:
            return None
        out = np.full(len(self.table), -1)
        is_own = self.judged.line < len(self.table)
        out[self.judged.line[is_own]] = self.judged.entries.entity[is_own]
        return out


@saved_as("training_summary")
@dataclass(frozen=True)
class TrainingSummary:
    """What diagnostics need to know about the fitted table.

    Attributes
    ----------
    n_rows, n_suspects, n_set_aside : the rows that were fitted, a reference's doubtful ones, and those of them left out
    suspects : the positions of the doubtful ones
    typical : (3, d) the count, mean and variance of each column's scaled and trimmed cells, over the normal rows
    anomaly_scores : up to 50 quantiles of the flagged rows' scores
    plain : the probability that the normal rows are plain Gaussian clusters
    """

    n_rows: int
    n_suspects: int
    n_set_aside: int
    suspects: np.ndarray
    typical: np.ndarray
    anomaly_scores: np.ndarray
    rate_prior: RatePrior
    plain: float

    @property
    def doubts(self) -> str:
        kept = self.n_suspects - self.n_set_aside
        fates = [f"{self.n_set_aside:,} that stand alone were left out of the model of normal"] * bool(self.n_set_aside)
        fates += [f"{kept:,} were kept as normal, so new rows like them will pass"] * bool(kept)
        return (
            f"The reference is not clean: {counted(self.n_suspects, 'row')} would be flagged in an unlabelled table. "
            f"Of those, {' and '.join(fates)}. To settle one, label it 1 for an anomaly or 0 for normal."
        )


@saved_as("fitted_detector")
@dataclass(frozen=True)
class FittedDetector:
    """A fitted detector. It holds no training row unless `keeps_rows`. `seed` makes every later batch reproducible.

    With entities it has a `blend`. For a long table it has `results`, and its cell model takes the scorer's place.
    """

    method: str
    keeps_rows: bool
    layout: Layout
    scorer: CrossFittedScorer | None
    row_odds: RowOdds | None
    correction: LabelCorrection | None
    calibration: Calibration
    t2_test: T2Test
    explainer: Explainer
    summary: TrainingSummary
    seed: int
    label_prior: LabelPrior
    cell_model: CellModel | None = None
    blend: Blend | None = None
    results: LongResults | None = None
    model: ContaminationModel | None = None

    @property
    def is_reference(self) -> bool:
        return isinstance(self.calibration, ReferenceCalibration)

    @property
    def sampled_model(self) -> Any:
        """The scorer, if it is a Bayesian model that the user chose. Its `normal` is F0's posterior predictive."""
        scorer = self.scorer and innermost(self.scorer.folds.scorers[0])
        return scorer if hasattr(scorer, "normal") else None

    @property
    def has_own_posterior(self) -> bool:
        """Whether the first scores are the log odds of a contamination mixture that the user gave."""
        return bool(self.scorer and hasattr(innermost(self.scorer.folds.scorers[0]), "by_draw"))

    @property
    def refutes_entity(self) -> bool:
        """Whether an entity was guessed, and so many rows seem to be another's that the guess must be wrong."""
        is_guessed = (entities := self.layout.structure.entities) and not entities.is_given and not self.results
        return bool(is_guessed and self.cell_model and self.cell_model.swap_rate > MAX_SWAP_RATE)

    def sealed(self) -> Self:
        """As it is saved without consent."""
        results = self.results and replace(self.results, catalogue=self.results.catalogue.sealed())
        return replace(self, layout=sealed(self.layout), results=results)

    def named_by(self, aligned: pd.DataFrame) -> Self:
        """With the names of the levels and tests that a table shows, where the model has only their fingerprints."""
        results = self.results
        form = self.layout.structure.long
        if results and form:
            results = replace(results, catalogue=results.catalogue.named_by(aligned, form))
        layout = self.layout.with_levels(lambda name, levels: levels.named_by(aligned[name]))
        return replace(self, layout=layout, results=results)

    def _in_population(
        self, cells: Cells, values: np.ndarray, n_jobs: int | None
    ) -> tuple[np.ndarray, np.ndarray, Cells]:
        assert self.scorer
        scores, errors = self.scorer.score(cells, n_jobs)
        adjusted = cells if cells.context is None else self.explainer.adjusted(cells)[0]
        if self.row_odds:
            scores = self.row_odds.score(Rows(cells, adjusted, values), scores, n_jobs)
        # Without a reference, the posterior's own draws hold the doubt about F0.
        return scores, errors * self.is_reference, adjusted

    def score(self, cells: Cells, values: np.ndarray, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """For unrelated rows of a wide table."""
        scores, errors, adjusted = self._in_population(cells, values, n_jobs)
        return self.correction.apply(scores, adjusted) if self.correction else (scores, errors)

    def plain_scores(self, rows: np.ndarray) -> np.ndarray:
        """The scores alone, of some `Layout.plain_rows`."""
        assert self.scorer
        cells, values = self.layout.encode_plain(rows)
        scores = self.scorer.score(cells, 1)[0]
        if self.row_odds:
            scores = self.row_odds.score(Rows(cells, cells, values), scores, 1)
        return self.correction.apply(scores, cells)[0] if self.correction else scores

    def _score_lines(self, table: pd.DataFrame, both: pd.DataFrame, n_jobs: int | None) -> ScoredRows:
        assert self.results and self.cell_model
        breaches = self.layout.structure.breaches(both := self.layout.structure.masked(both))
        entries, line = self.results.entries(self.layout, both, ~breaches.any(axis=1))
        judged = JudgedCells.of(self.cell_model, entries, n_jobs, line)
        scores, cells, values = self.results.scored(self.layout, both, self.cell_model, judged)
        scored = (
            self.correction.apply(scores, cells)
            if self.correction
            else (scores, np.full(len(both), self.results.error))
        )
        return ScoredRows.of_batch(table, cells, values, *scored, breaches, judged=judged)

    def _score_rows(self, table: pd.DataFrame, both: pd.DataFrame, n_jobs: int | None) -> ScoredRows:
        structure = self.layout.structure
        cells, values = self.layout.encode(both)
        n = len(table)
        breaches = structure.breaches(structure.masked(both))
        if not (structure.entities and self.cell_model and self.blend):
            return ScoredRows.of_batch(table, cells, values, *self.score(cells, values, n_jobs), breaches)
        occasions = structure.entities.occasions(both)._replace(is_trusted=~breaches.any(axis=1))
        judged = JudgedCells.of(
            self.cell_model, entries_of(self.layout, self.explainer, cells, values, occasions), n_jobs
        )
        scores, errors, adjusted = self._in_population(cells[:n], values[:n], n_jobs)
        is_by_history = np.less(*self.blend.parts(scores, *(history := judged.history(n))))
        scores, errors = self.blend.apply(scores, errors, *history)
        scored = self.correction.apply(scores, adjusted) if self.correction else (scores, errors)
        return ScoredRows.of_batch(table, cells, values, *scored, breaches, judged=judged, is_by_history=is_by_history)

    def score_table(self, table: pd.DataFrame, n_jobs: int | None, history: pd.DataFrame | None = None) -> ScoredRows:
        table, history = (None if own is None else self.layout.align(own, "Detector") for own in (table, history))
        score = self._score_lines if self.results else self._score_rows
        rows = score(table, with_history(self.layout, table, history), n_jobs)
        return replace(rows, scores=rows.raised(rows.scores))

    def corrected(self, rows: ScoredRows, correction: LabelCorrection | None) -> tuple[np.ndarray, np.ndarray]:
        """The scores and their errors, after any correction by the labels of a batch."""
        if correction is None:
            return rows.scores, rows.errors
        scores, errors = correction.apply(rows.scores, self.explainer.adjusted(rows.cells)[0])
        return rows.raised(scores), errors

    def counts_of(self, rows: ScoredRows) -> np.ndarray:
        """How many scores are nearest to each point of the posterior's grid, and then how many rows break a rule."""
        scores = rows.scores[~np.isnan(rows.scores) & ~rows.is_broken]
        return np.r_[count_on_grid(self.calibration.posterior.scores, scores), rows.is_broken.sum()]

    def given_counts(self, counts: np.ndarray) -> TwoGroupsPosterior:
        """The posterior after a batch, from its `counts_of`."""
        posterior = self.calibration.given_batch(counts[:-1], np.random.default_rng([self.seed, 0]))
        return posterior.with_known(counts[-1] / max(counts.sum(), 1))
