"""Fitting a detector: model the normal rows, calibrate, name a reference's doubtful rows, and learn from any labels."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logit, ndtri

from bayesad.classical.t2 import T2Test
from bayesad.errors import DataWarning, InputError, listing, warn
from bayesad.files.frames import row_names
from bayesad.pipeline.cellwise import MAX_COLUMNS, JudgedCells, entries_of
from bayesad.pipeline.expectations import Explainer
from bayesad.pipeline.fitted import Calibration, FittedDetector, ScoredRows, TrainingSummary
from bayesad.pipeline.learning import Learning
from bayesad.pipeline.lines import LongResults
from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.amortised.network import trained_weights
from bayesad.posterior.amortised.row_odds import RowOdds
from bayesad.posterior.amortised.unlabelled import Judgement, Unlabelled
from bayesad.posterior.blend import Blend
from bayesad.posterior.cells.model import CellModel
from bayesad.posterior.contaminated import ContaminatedCalibration
from bayesad.posterior.labels.correction import LabelPrior
from bayesad.posterior.p_values import NullDistribution
from bayesad.posterior.reference import ReferenceCalibration
from bayesad.posterior.two_groups import (
    ODDS_GRID,
    RatePrior,
    TwoGroupsPosterior,
    count_on_grid,
    posterior_of_draws,
    posterior_of_factor,
)
from bayesad.scorers.context import InContext
from bayesad.scorers.crossfit import CrossFittedScorer, Folds
from bayesad.scorers.mixtures import fit_mixture_ensemble
from bayesad.scorers.registry import Method
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.model_odds import ContaminationModel
from bayesad.stats.prior_rate import PRIOR_RATE
from bayesad.stats.robust.scale import trimmed_moments
from bayesad.stats.serial import wandering_columns
from bayesad.tables.layout import Layout
from bayesad.tables.panel.entries import Occasions

MIN_ROWS = 5
# A row of a reference is named if it would be this probably an anomaly in an unlabelled table.
DOUBTFUL = 0.9
# It is also left out if its score alone gives it this probability, no row is near it, and even the model of all the
# rows finds it odder than nearly all that are not named.
ALONE = 0.5
MAX_SCREENING_ROWS = 5000
MAX_CELL_ROWS = 4000
MIN_WITH_HISTORY = 10
# The probabilities of all the lines of a long table may be off together by about this many probits.
LONG_LOADING = 0.3
# A reference has no errors to learn their kinds from, so a wrong sample gets about the odds of all wrong
# cells together.
REFERENCE_SWAP_RATE = 0.01


def _require_rows(count: int) -> None:
    if count < MIN_ROWS:
        raise InputError(
            f"At least {MIN_ROWS} rows with a value that may be normal are needed, and there are {count}. If the "
            "filled columns are named like identifiers, give those to be judged the role number or category."
        )


class Scoring(NamedTuple):
    """The model of normal, and each row's first score by folds that did not see it, with its error."""

    scorer: CrossFittedScorer
    explainer: Explainer
    adjusted: Cells
    scores: np.ndarray
    errors: np.ndarray


class Calibrated(NamedTuple):
    scoring: Scoring
    row_odds: RowOdds | None
    model: ContaminationModel | None
    calibration: Calibration
    plain: float
    is_fitted: np.ndarray
    is_doubtful: np.ndarray


@dataclass(frozen=True)
class Fitting:
    """The settings of one fit, and with entities the `occasions` of its rows."""

    layout: Layout
    method: Method
    clean: bool
    rate_prior: RatePrior
    n_jobs: int | None
    occasions: Occasions | None = None

    def score(self, cells: Cells, values: np.ndarray, is_fitted: np.ndarray, rng: np.random.Generator) -> Scoring:
        training = cells.where(is_fitted)
        scorer_rng, explainer_rng = rng.spawn(2)
        scores, errors = np.empty((2, len(cells)))
        scorer, scores[is_fitted], errors[is_fitted] = CrossFittedScorer.fit(
            self.method,
            self.layout.judged,
            training,
            self.clean,
            scorer_rng,
            self.n_jobs,
            self.occasions and self.occasions.entity[is_fitted],
        )
        scores[~is_fitted], errors[~is_fitted] = scorer.score(cells[~is_fitted], self.n_jobs)
        explainer = Explainer.fit(training, values if is_fitted.all() else values[is_fitted], self.clean, explainer_rng)
        return Scoring(scorer, explainer, explainer.adjusted(cells)[0], scores, errors)

    def _unlabelled(self, rows: Rows, rng: np.random.Generator) -> Unlabelled:
        if self.layout.image_shape:
            # A pixel is no measurement, so an image is judged by its score alone.
            rows = rows.without_numbers()
        return Unlabelled.of(rows, self.layout.judged.one_sided[: rows.cells.n_numbers], rng)

    @property
    def _uses_every_axis(self) -> bool:
        return self.method.uses_every_axis and not self.layout.image_shape

    def _by_own_posterior(
        self, cells: Cells, values: np.ndarray, is_fitted: np.ndarray, rng: np.random.Generator
    ) -> tuple[Scoring, TwoGroupsPosterior]:
        """For a contamination mixture that the user gave, whose scores are its log odds."""
        assert self.method.posterior_for
        explainer = Explainer.fit(cells[is_fitted], values[is_fitted], False, rng)
        adjusted = explainer.adjusted(cells)[0]
        sampled = self.method.posterior_for(self.layout.judged, adjusted[is_fitted], rng)
        odds = sampled.scorer
        odds = replace(explainer.surrogate, inner=odds) if isinstance(explainer.surrogate, InContext) else odds
        scorer = CrossFittedScorer(Folds((odds,)), None)
        scoring = Scoring(scorer, explainer, adjusted, *scorer.score(cells, self.n_jobs))
        return scoring, posterior_of_draws(sampled.chances, sampled.rates, sampled.ess)

    def _of_contaminated(
        self, cells: Cells, values: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> Calibrated:
        is_judged = ~cells.is_blank()
        is_fitted = is_judged & (labels != 1)
        if self.method.posterior_for:
            scoring, posterior = self._by_own_posterior(cells, values, is_fitted, rng)
        else:
            scoring = self.score(cells, values, is_fitted, rng)
        unlabelled = self._unlabelled(Rows(cells, scoring.adjusted, values).where(is_judged), rng)
        scores = scoring.scores[is_judged]
        if self.method.posterior_for:
            # The user has said that the model's F0 is right.
            judgement = Judgement(scores, posterior, 1.0, None)
        elif self._uses_every_axis:
            judgement = unlabelled.by_every_axis(scores, self.rate_prior, self.n_jobs, rng)
        else:
            judgement = unlabelled.by_score_alone(scores, self.rate_prior, rng)
        scoring.scores[is_judged] = judgement.scores
        calibration = ContaminatedCalibration.given(judgement.posterior, judgement.scores, rng)
        mixtures = unlabelled.evidence.mixtures
        model = mixtures and ContaminationModel.of_table(mixtures.best, unlabelled.evidence.axes.modelled)
        is_doubtful = np.zeros(len(cells), bool)
        return Calibrated(scoring, judgement.row_odds, model, calibration, judgement.plain, is_fitted, is_doubtful)

    def _screen(
        self, unlabelled: Unlabelled, scoring: Scoring, is_fitted: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Which rows of a reference are doubtful, which of those stand alone, and the probability that it is plain.

        A model of all the rows would fit the doubtful ones too, so they are scored as in an unlabelled table.
        """
        adjusted = unlabelled.rows.adjusted
        sample = adjusted[rng.permutation(len(adjusted))[:MAX_SCREENING_ROWS]]
        scores = Folds((fit_mixture_ensemble(sample, False, rng),)).score(adjusted, self.n_jobs)[0]
        judgement = unlabelled.by_every_axis(scores, self.rate_prior, self.n_jobs, rng)
        is_named = judgement.scores > logit(DOUBTFUL)
        is_doubtful, is_alone = np.zeros((2, len(is_fitted)), bool)
        if is_named.any():
            held_out = scoring.scores[is_fitted]
            is_odd = unlabelled.by_score_alone(scores, self.rate_prior, rng).posterior.probability(scores) > ALONE
            is_odd &= held_out > np.quantile(np.r_[held_out[~is_named], held_out.min()], 0.99)
            is_doubtful[is_fitted] = is_named
            is_alone[is_fitted] = is_named & is_odd & ~scoring.explainer.has_company(adjusted, is_named)
        return is_doubtful, is_alone, judgement.plain

    def _with_ends(
        self, unlabelled: Unlabelled, scoring: Scoring, rows: Rows, is_fitted: np.ndarray, rng: np.random.Generator
    ) -> RowOdds:
        """What raises a new row past the ends of a reference. Its own scores are raised in place to match."""
        null = NullDistribution.fit(scoring.scores[is_fitted], rng)
        of_new, of_outermost = (
            RowOdds.of_reference(unlabelled.evidence, null, trained_weights(), n_beyond) for n_beyond in (0, 1)
        )
        is_sampled = np.zeros(len(is_fitted), bool)
        is_sampled[np.flatnonzero(is_fitted)[unlabelled.sample]] = True
        for row_odds, is_raised in (of_outermost, is_sampled), (of_new, ~is_sampled):
            scoring.scores[is_raised] = row_odds.score(rows.where(is_raised), scoring.scores[is_raised], self.n_jobs)
        return of_new

    def _of_reference(
        self, cells: Cells, values: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> Calibrated:
        is_fitted = ~cells.is_blank() & (labels != 1)
        scoring = self.score(cells, values, is_fitted, rng)
        is_doubtful = np.zeros(len(cells), bool)
        plain = 0.0
        row_odds = None
        model = None
        if not self.layout.image_shape:
            unlabelled = self._unlabelled(Rows(cells, scoring.adjusted, values).where(is_fitted), rng)
            is_doubtful, is_alone, plain = self._screen(unlabelled, scoring, is_fitted, rng)
            is_doubtful &= labels != 0
            is_alone &= labels != 0
            if is_alone.any() and (is_fitted & ~is_alone).sum() >= MIN_ROWS:
                is_fitted &= ~is_alone
                scoring = self.score(cells, values, is_fitted, rng)
                unlabelled = self._unlabelled(Rows(cells, scoring.adjusted, values).where(is_fitted), rng)
            if self._uses_every_axis:
                row_odds = self._with_ends(unlabelled, scoring, Rows(cells, scoring.adjusted, values), is_fitted, rng)
            if mixtures := unlabelled.evidence.mixtures:
                modelled = unlabelled.evidence.axes.modelled
                model = ContaminationModel.of_reference(mixtures.best, modelled, self.rate_prior.mean)
        calibration = ReferenceCalibration.fit(scoring.scores[is_fitted], self.rate_prior, plain, rng)
        return Calibrated(scoring, row_odds, model, calibration, plain, is_fitted, is_doubtful)

    def _point_to_monitor(self, values: np.ndarray) -> None:
        if not (self.layout.image_shape or self.occasions) and len(
            wandering := np.setdiff1d(wandering_columns(values), np.flatnonzero(self.layout.judged.one_sided))
        ):
            warn(
                "Neighbouring rows are strongly correlated in "
                f"{listing(self.layout.judged.coordinates[j] for j in wandering)}. "
                "Detector takes rows as independent, so on new rows it may alarm more often than it says. For a "
                "running process use Monitor (bayesad monitor)."
            )

    def _learn(
        self, first: FittedDetector, rows: ScoredRows, rng: np.random.Generator
    ) -> tuple[FittedDetector, ScoredRows]:
        """Correct the scores by the labels, and calibrate again."""
        labels = np.where(rows.were_fitted, 0, rows.labels) if self.clean else rows.labels
        usable = ~np.isnan(rows.scores)
        learning = Learning.of(first, rows, first.calibration.posterior, rng)
        correction, odds, errors = learning.correction(labels, is_reference=self.clean)
        calibration = (
            ReferenceCalibration.fit(odds[rows.were_fitted], self.rate_prior, first.summary.plain, rng)
            if self.clean
            else ContaminatedCalibration.given(
                learning.posterior_after(correction, labels), odds[usable], rng, labels[usable]
            )
        )
        rows = replace(rows, scores=odds, errors=errors)
        summary = self._summary(rows, learning.findings.adjusted, calibration, first.summary.plain)
        return replace(first, correction=correction, calibration=calibration, summary=summary), rows

    def _summary(self, rows: ScoredRows, adjusted: Cells, calibration: Calibration, plain: float) -> TrainingSummary:
        scores = rows.scores
        is_fitted = rows.were_fitted
        flagged = ~is_fitted & ~np.isnan(scores) if self.clean else calibration.posterior.probability(scores) >= 0.5
        shares = np.linspace(0, 1, min(flagged.sum(), 50))
        return TrainingSummary(
            n_rows=int(is_fitted.sum()),
            n_suspects=int(rows.is_doubtful.sum()),
            n_set_aside=int(np.sum(rows.is_doubtful & ~is_fitted)),
            suspects=np.flatnonzero(rows.is_doubtful),
            typical=trimmed_moments(adjusted.values, is_fitted & ~flagged, rows.entity),
            anomaly_scores=np.quantile(scores[flagged], shares) if flagged.any() else np.empty(0),
            rate_prior=self.rate_prior,
            plain=plain,
        )

    def _calibration_of(
        self, scores: np.ndarray, is_fitted: np.ndarray, plain: float, loading: float, rng: np.random.Generator
    ) -> Calibration:
        """From scores that are log odds, or in a reference any that are held out."""
        if self.clean:
            return ReferenceCalibration.fit(scores[is_fitted], self.rate_prior, plain, rng)
        scores = scores[~np.isnan(scores)]
        # An entity that is merely odd has many odd rows, so the p-values' null leaves out only the sure anomalies.
        is_normal = np.where(scores < logit(DOUBTFUL), 0, np.nan)
        counts = count_on_grid(ODDS_GRID, scores)
        # The prior of p is in these log odds already.
        posterior = posterior_of_factor(ODDS_GRID, ODDS_GRID, loading, counts, RatePrior.of_mean(PRIOR_RATE), rng)
        return ContaminatedCalibration.given(posterior, scores, rng, is_normal)

    def _with_cells(
        self, fitted: FittedDetector, rows: ScoredRows, rng: np.random.Generator
    ) -> tuple[FittedDetector, ScoredRows]:
        """Add the model of cells. With entities, each row is then also judged against its history."""
        layout = self.layout
        cells = rows.cells
        is_fitted = rows.were_fitted
        if self.occasions is None:
            if layout.image_shape or len(layout.judged.names) > MAX_COLUMNS:
                return fitted, rows
            some = np.sort(rng.permutation(np.flatnonzero(is_fitted))[:MAX_CELL_ROWS])
            entries = entries_of(
                layout, fitted.explainer, cells[some], rows.values[some], Occasions.unrelated(len(some))
            )
            return replace(fitted, cell_model=CellModel.fit(entries, rng)), rows
        entries = entries_of(
            layout, fitted.explainer, cells, rows.values, self.occasions._replace(is_trusted=rows.labels != 1)
        )
        model = CellModel.fit(entries[is_fitted[entries.row]], rng)
        model = replace(model, swap_rate=max(model.swap_rate, REFERENCE_SWAP_RATE)) if self.clean else model
        judged = JudgedCells.of(model, entries, self.n_jobs)
        scores = rows.scores[is_fitted]
        posterior = fitted.calibration.posterior
        by_history, n_others = judged.history(len(cells))
        if np.isfinite(history := by_history[is_fitted]).sum() < MIN_WITH_HISTORY:
            return replace(fitted, cell_model=model), rows
        if self.clean:
            blend = Blend.of_reference(
                scores, history, len(np.unique(self.occasions.entity)), model.population_share, rng
            )
            blend = blend.with_pairs(judged.in_pairs(model), float(np.median(n_others[n_others > 0])))
        else:
            blend = Blend.of_table(scores, posterior, history, model.population_share)
        is_by_history = np.less(*blend.parts(rows.scores, by_history, n_others))
        scores, errors = blend.apply(rows.scores, rows.errors, by_history, n_others)
        rows = replace(rows, scores=scores, errors=errors, judged=judged, is_by_history=is_by_history)
        calibration = self._calibration_of(
            scores, is_fitted, fitted.summary.plain, float(ndtri(posterior.rates).std()), rng
        )
        summary = self._summary(rows, fitted.explainer.adjusted(cells)[0], calibration, fitted.summary.plain)
        return replace(fitted, cell_model=model, blend=blend, calibration=calibration, summary=summary), rows

    def _detector(
        self,
        rows: ScoredRows,
        adjusted: Cells,
        calibration: Calibration,
        plain: float,
        rng: np.random.Generator,
        **parts: Any,
    ) -> FittedDetector:
        return FittedDetector(
            method=self.method.name,
            keeps_rows=self.method.keeps_rows or bool(self.layout.judged.one_sided.any()),
            layout=self.layout,
            correction=None,
            calibration=calibration,
            t2_test=T2Test.fit(rows.values if rows.were_fitted.all() else rows.values[rows.were_fitted]),
            summary=self._summary(rows, adjusted, calibration, plain),
            seed=int(rng.integers(2**53)),
            label_prior=LabelPrior(),
            **parts,
        )

    def _of_wide(
        self, table: pd.DataFrame, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[FittedDetector, ScoredRows]:
        cells, values = self.layout.encode(table)
        self._point_to_monitor(values)
        _require_rows(np.sum(~cells.is_blank() & (labels != 1)))
        calibrate = self._of_reference if self.clean else self._of_contaminated
        scoring, row_odds, model, calibration, plain, is_fitted, is_doubtful = calibrate(cells, values, labels, rng)
        rows = ScoredRows(
            table,
            cells,
            values,
            scoring.scores,
            scoring.errors * self.clean,
            is_fitted,
            labels,
            False,
            is_doubtful,
            self._none_broken(table),
        )
        parts = {"scorer": scoring.scorer, "row_odds": row_odds, "model": model, "explainer": scoring.explainer}
        fitted = self._detector(rows, scoring.adjusted, calibration, plain, rng, **parts)
        return self._with_cells(fitted, rows, np.random.default_rng(fitted.seed))

    def _of_long(
        self, table: pd.DataFrame, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[FittedDetector, ScoredRows]:
        masked = self.layout.structure.masked(table)
        results = LongResults.fit(self.layout, masked[labels != 1], rng)
        entries, line = results.entries(self.layout, masked)
        model = CellModel.fit(entries[labels[line] != 1], rng)
        judged = JudgedCells.of(model, entries, self.n_jobs, line)
        scores, cells, values = results.scored(self.layout, masked, model, judged)
        is_doubtful = (scores > logit(DOUBTFUL)) & np.isnan(labels) & self.clean
        is_fitted = ~np.isnan(scores) & (labels != 1) & ~is_doubtful
        errors = np.full(len(table), results.error)
        _require_rows(np.sum(is_fitted & ~cells.is_blank()))
        rows = ScoredRows(
            table,
            cells,
            values,
            scores,
            errors,
            is_fitted,
            labels,
            False,
            is_doubtful,
            self._none_broken(table),
            judged,
        )
        numbers = is_fitted & ~cells.is_blank()
        explainer = Explainer.fit(cells[numbers], values[numbers], self.clean, rng)
        calibration = self._calibration_of(scores, is_fitted, 0.0, LONG_LOADING, rng)
        parts = {"scorer": None, "row_odds": None, "explainer": explainer, "cell_model": model, "results": results}
        return self._detector(rows, cells, calibration, 0.0, rng, **parts), rows

    def _none_broken(self, table: pd.DataFrame) -> np.ndarray:
        return np.zeros((len(table), len(self.layout.structure.declared.rules)), bool)

    def _of_valid(
        self, table: pd.DataFrame, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[FittedDetector, ScoredRows]:
        entities = self.layout.structure.entities
        own = (
            replace(self, occasions=entities.occasions(table)) if entities and not self.layout.structure.long else self
        )
        fitted, rows = (own._of_long if self.layout.structure.long else own._of_wide)(table, labels, rng)
        return (
            self._learn(fitted, rows, rng) if (labels[~np.isnan(rows.scores)] >= self.clean).any() else (fitted, rows)
        )

    def run(
        self, table: pd.DataFrame, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[FittedDetector, ScoredRows]:
        """Fit to the rows that break no rule, and score each of those by folds that did not see it."""
        is_valid = ~self.layout.structure.breaches(self.layout.structure.masked(table)).any(axis=1)
        if is_valid.all():
            fitted, rows = self._of_valid(table, labels, rng)
        else:
            fitted, own = self._of_valid(table[is_valid], labels[is_valid], rng)
            with warnings.catch_warnings(action="ignore", category=DataWarning):
                rows = replace(fitted.score_table(table, self.n_jobs), labels=labels, is_batch=False)
            for name in ("scores", "errors", "were_fitted", "is_doubtful"):
                merged = getattr(rows, name).copy()
                merged[is_valid] = getattr(own, name)
                rows = replace(rows, **{name: merged})
            fitted = replace(fitted, summary=replace(fitted.summary, suspects=np.flatnonzero(rows.is_doubtful)))
        if rows.is_doubtful.any():
            warn(f"{fitted.summary.doubts} They are {listing(row_names(table.index, fitted.summary.suspects))}.")
        return fitted, rows
