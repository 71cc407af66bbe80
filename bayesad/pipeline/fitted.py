"""Everything that a Detector learns: columns, the model of normal, and the way from scores to probabilities."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.classical.t2 import T2Test
from bayesad.pipeline.cellwise import JudgedCells, entries_of, with_history
from bayesad.pipeline.expectations import Explainer
from bayesad.pipeline.lines import LongResults
from bayesad.pipeline.proofreading import Proofreader
from bayesad.pipeline.rows import FinalScores, ScoredRows
from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.amortised.row_odds import RowOdds
from bayesad.posterior.blend import Blend
from bayesad.posterior.cells.model import CellModel
from bayesad.posterior.contaminated import ContaminatedCalibration
from bayesad.posterior.labels.correction import LabelCorrection, LabelPrior
from bayesad.posterior.probabilities import TwoGroupsPosterior, count_on_grid
from bayesad.posterior.reference import ReferenceCalibration
from bayesad.scorers.context import innermost
from bayesad.scorers.crossfit import CrossFittedScorer
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.model_odds import ContaminationModel
from bayesad.stats.robust.scale import trimmed_moments
from bayesad.stats.two_groups import RatePrior
from bayesad.tables.disclosure import sealed
from bayesad.tables.layout import Layout

# Samples are hardly ever mixed up more often than this.
MAX_SWAP_RATE = 0.05

type Calibration = ContaminatedCalibration | ReferenceCalibration


class CorrectedScores(NamedTuple):
    """The (n,) scores after any labels of a batch, and their errors."""

    scores: np.ndarray
    errors: np.ndarray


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

    @classmethod
    def of(
        cls, rows: ScoredRows, adjusted: Cells, calibration: Calibration, rate_prior: RatePrior, plain: float
    ) -> Self:
        """Summarise the fitted rows. `adjusted` are their cells with any context taken out."""
        if isinstance(calibration, ReferenceCalibration):
            is_flagged = ~rows.were_fitted & ~np.isnan(rows.scores)
        else:
            is_flagged = calibration.posterior.probability(rows.scores) >= 0.5
        shares = np.linspace(0, 1, min(is_flagged.sum(), 50))
        return cls(
            n_rows=int(rows.were_fitted.sum()),
            n_suspects=int(rows.is_doubtful.sum()),
            n_set_aside=int(np.sum(rows.is_doubtful & ~rows.were_fitted)),
            suspects=np.flatnonzero(rows.is_doubtful),
            typical=trimmed_moments(adjusted.values, rows.were_fitted & ~is_flagged, rows.entity),
            anomaly_scores=np.quantile(rows.scores[is_flagged], shares) if is_flagged.any() else np.empty(0),
            rate_prior=rate_prior,
            plain=plain,
        )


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
    proofreader: Proofreader | None = None

    @property
    def is_reference(self) -> bool:
        return isinstance(self.calibration, ReferenceCalibration)

    @property
    def sampled_model(self) -> Any:
        """The scorer, if it is a Bayesian model that the user chose. Its `normal` is F0's posterior predictive."""
        scorer = self.scorer and innermost(self.scorer.folds.scorers[0])
        return scorer if hasattr(scorer, "normal") else None

    @property
    def has_given_posterior(self) -> bool:
        """Whether the first scores are the log odds of a contamination mixture that the user gave."""
        return bool(self.scorer and hasattr(innermost(self.scorer.folds.scorers[0]), "by_draw"))

    @property
    def refutes_entity(self) -> bool:
        """Whether an entity was guessed, and so many rows seem to be another's that the guess must be wrong."""
        entities = self.layout.structure.entities
        is_guessed = entities and not entities.is_given and not self.results
        return bool(is_guessed and self.cell_model and self.cell_model.swap_rate > MAX_SWAP_RATE)

    def sealed(self) -> Self:
        """Return a copy with fingerprints in place of levels, tests and units, as it is saved without consent."""
        results = self.results and replace(self.results, catalogue=self.results.catalogue.sealed())
        return replace(self, layout=sealed(self.layout), results=results)

    def named_by(self, aligned: pd.DataFrame) -> Self:
        """Return a copy that has the names of the levels and tests in a table, where this one has fingerprints."""
        results = self.results
        form = self.layout.structure.long
        if results and form:
            results = replace(results, catalogue=results.catalogue.named_by(aligned, form))
        layout = self.layout.with_levels(lambda name, levels: levels.named_by(aligned[name]))
        return replace(self, layout=layout, results=results)

    def score(
        self, cells: Cells, values: np.ndarray, n_jobs: int | None, judged: JudgedCells | None = None
    ) -> FinalScores:
        """Score rows of a wide table. Every step from the method's score to the final one is here, in its order.

        With entities, `judged` has the verdicts on these rows' cells.
        """
        assert self.scorer
        scores, errors = self.scorer.score(cells, n_jobs)
        # Without a reference, the posterior's own draws hold the doubt about F0.
        errors *= self.is_reference
        adjusted = cells if cells.context is None else self.explainer.adjusted(cells)[0]
        is_by_history = None
        if self.row_odds:
            scores = self.row_odds.score(Rows(cells, adjusted, values), scores, n_jobs)
        if self.blend and judged:
            scores, errors, is_by_history = self.blend.apply(scores, errors, *judged.history(len(cells)))
        if self.correction:
            scores, errors = self.correction.apply(scores, adjusted)
        return FinalScores(scores, errors, is_by_history)

    def plain_scores(self, rows: np.ndarray) -> np.ndarray:
        """Score rows that `Layout.plain_rows` accepted, without the cost of a DataFrame."""
        return self.score(*self.layout.encode_plain(rows), n_jobs=1).scores

    def _score_long(self, table: pd.DataFrame, extended: pd.DataFrame, n_jobs: int | None) -> ScoredRows:
        assert self.results and self.cell_model
        masked = self.layout.structure.masked(extended)
        breaches = self.layout.structure.breaches(masked)
        entries, line = self.results.entries(self.layout, masked, ~breaches.any(axis=1))
        judged = JudgedCells.of(self.cell_model, entries, n_jobs, line)
        scores, cells, values = self.results.scored(self.layout, masked, self.cell_model, judged)
        errors = np.full(len(scores), self.results.error)
        if self.correction:
            scores, errors = self.correction.apply(scores, cells)
        return ScoredRows.of_batch(table, cells, values, FinalScores(scores, errors, None), breaches, judged)

    def _score_wide(self, table: pd.DataFrame, extended: pd.DataFrame, n_jobs: int | None) -> ScoredRows:
        structure = self.layout.structure
        cells, values = self.layout.encode(extended)
        breaches = structure.breaches(structure.masked(extended))
        judged = None
        if structure.entities and self.cell_model and self.blend:
            occasions = structure.entities.occasions(extended)._replace(is_trusted=~breaches.any(axis=1))
            entries = entries_of(self.layout, self.explainer, cells, values, occasions)
            judged = JudgedCells.of(self.cell_model, entries, n_jobs)
        final = self.score(cells[: len(table)], values[: len(table)], n_jobs, judged)
        return ScoredRows.of_batch(table, cells, values, final, breaches, judged)

    def score_table(self, table: pd.DataFrame, n_jobs: int | None, history: pd.DataFrame | None = None) -> ScoredRows:
        """Score a batch. `history` holds other rows of its entities, which inform the scores and get none."""
        written = self.layout.align(table, "Detector")
        misentries = self.proofreader.misentries(self.layout, written) if self.proofreader else None
        table = extended = misentries.corrected(written) if misentries else written
        if history is not None:
            extended = with_history(self.layout, table, self.layout.align(history, "Detector"))
        score = self._score_long if self.results else self._score_wide
        rows = score(table, extended, n_jobs).as_written(written, misentries, self.calibration.posterior)
        return replace(rows, scores=rows.raised(rows.scores))

    def corrected(self, rows: ScoredRows, correction: LabelCorrection | None) -> CorrectedScores:
        """Return the scores and their errors, after any correction by the labels of a batch."""
        if correction is None:
            return CorrectedScores(rows.scores, rows.errors)
        scores, errors = correction.apply(rows.scores, self.explainer.adjusted(rows.cells)[0])
        return CorrectedScores(rows.raised(scores), errors)

    def counts_of(self, rows: ScoredRows) -> np.ndarray:
        """Count the scores nearest to each point of the posterior's grid, and last the rows that break a rule."""
        scores = rows.scores[~np.isnan(rows.scores) & ~rows.is_broken]
        return np.r_[count_on_grid(self.calibration.posterior.scores, scores), rows.is_broken.sum()]

    def given_counts(self, counts: np.ndarray) -> TwoGroupsPosterior:
        """Return the posterior after a batch, from its `counts_of`."""
        posterior = self.calibration.given_batch(counts[:-1], np.random.default_rng([self.seed, 0]))
        return posterior.with_known(counts[-1] / max(counts.sum(), 1))
