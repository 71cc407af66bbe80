"""The routes from a table's cells to a posterior: for rows that may hold anomalies, and for a clean reference."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from bayesad.pipeline.expectations import Explainer
from bayesad.pipeline.fitted import Calibration
from bayesad.pipeline.settings import FitSettings
from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.amortised.network import trained_weights
from bayesad.posterior.amortised.row_odds import RowOdds
from bayesad.posterior.amortised.unlabelled import Judgement, Unlabelled
from bayesad.posterior.contaminated import ContaminatedCalibration
from bayesad.posterior.p_values import NullDistribution
from bayesad.posterior.probabilities import (
    ODDS_GRID,
    TwoGroupsPosterior,
    count_on_grid,
    posterior_of_draws,
    posterior_of_factor,
)
from bayesad.posterior.reference import ReferenceCalibration
from bayesad.scorers.context import InContext
from bayesad.scorers.crossfit import CrossFittedScorer, Folds
from bayesad.scorers.mixtures import fit_mixture_ensemble
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.model_odds import ContaminationModel
from bayesad.stats.two_groups import PRIOR_RATE, RatePrior

MIN_ROWS = 5
# A row of a reference is doubtful if it would have this probability in an unlabelled table.
DOUBTFUL = 0.9
MAX_SCREENING_ROWS = 5000


class TrainingRows(NamedTuple):
    """The table to fit: its scaled cells, its (n, d) numbers in their own units, and (n,) labels of 1, 0 or NaN."""

    cells: Cells
    values: np.ndarray
    labels: np.ndarray
    entity: np.ndarray | None

    @property
    def may_be_normal(self) -> np.ndarray:
        """Which rows have a cell and are not confirmed anomalies."""
        return ~self.cells.is_blank() & (self.labels != 1)


class NormalModel(NamedTuple):
    """The model of the normal rows, and each row's first score by folds that did not see it, with its error."""

    scorer: CrossFittedScorer
    explainer: Explainer
    rows: Rows
    scores: np.ndarray
    errors: np.ndarray


class Calibrated(NamedTuple):
    """What a route gives. `scores` are the final ones, and `plain` is the probability that F0 is Gaussian clusters."""

    normal: NormalModel
    scores: np.ndarray
    row_odds: RowOdds | None
    mixture: ContaminationModel | None
    calibration: Calibration
    plain: float
    is_fitted: np.ndarray
    is_doubtful: np.ndarray


def calibrate_contaminated(settings: FitSettings, training: TrainingRows, rng: np.random.Generator) -> Calibrated:
    """Find the posterior of a table that holds its own anomalies."""
    is_judged = ~training.cells.is_blank()
    is_fitted = training.may_be_normal
    if settings.method.posterior_for:
        normal, given_posterior = _sample_given_model(settings, training, rng)
    else:
        normal = _fit_normal_model(settings, training, is_fitted, rng)
    unlabelled = _gather_evidence(settings, normal.rows.where(is_judged), rng)

    first_scores = normal.scores[is_judged]
    if settings.method.posterior_for:
        # A user who gives a contamination mixture takes its F0 to be right.
        judgement = Judgement(first_scores, given_posterior, plain=1.0, row_odds=None)
    elif settings.uses_every_axis:
        judgement = unlabelled.by_every_axis(first_scores, settings.rate_prior, settings.n_jobs, rng)
    else:
        judgement = unlabelled.by_score_alone(first_scores, settings.rate_prior, rng)
    scores = normal.scores.copy()
    scores[is_judged] = judgement.scores

    evidence = unlabelled.evidence
    return Calibrated(
        normal=normal,
        scores=scores,
        row_odds=judgement.row_odds,
        mixture=evidence.mixtures and ContaminationModel.of_table(evidence.mixtures.best, evidence.axes.modelled),
        calibration=ContaminatedCalibration.given(judgement.posterior, judgement.scores, rng),
        plain=judgement.plain,
        is_fitted=is_fitted,
        is_doubtful=np.zeros(len(scores), bool),
    )


def calibrate_reference(settings: FitSettings, training: TrainingRows, rng: np.random.Generator) -> Calibrated:
    """Find the p-values of new rows from a clean reference, and which rows of the reference are doubtful."""
    is_fitted = training.may_be_normal
    normal = _fit_normal_model(settings, training, is_fitted, rng)
    if settings.layout.image_shape:
        calibration = ReferenceCalibration.fit(normal.scores[is_fitted], settings.rate_prior, 0.0, rng)
        return Calibrated(normal, normal.scores, None, None, calibration, 0.0, is_fitted, np.zeros_like(is_fitted))

    unlabelled = _gather_evidence(settings, normal.rows.where(is_fitted), rng)
    is_doubtful, is_isolated, plain = _screen_reference(settings, unlabelled, normal, is_fitted, rng)
    is_doubtful &= training.labels != 0
    is_isolated &= training.labels != 0
    if is_isolated.any() and (is_fitted & ~is_isolated).sum() >= MIN_ROWS:
        is_fitted &= ~is_isolated
        normal = _fit_normal_model(settings, training, is_fitted, rng)
        unlabelled = _gather_evidence(settings, normal.rows.where(is_fitted), rng)

    row_odds = None
    scores = normal.scores
    if settings.uses_every_axis:
        row_odds, scores = _raise_past_ends(settings, unlabelled, normal, is_fitted, rng)
    mixture = None
    if mixtures := unlabelled.evidence.mixtures:
        columns = unlabelled.evidence.axes.modelled
        mixture = ContaminationModel.of_reference(mixtures.best, columns, settings.rate_prior.mean)
    calibration = ReferenceCalibration.fit(scores[is_fitted], settings.rate_prior, plain, rng)
    return Calibrated(normal, scores, row_odds, mixture, calibration, plain, is_fitted, is_doubtful)


def calibrate_log_odds(
    settings: FitSettings,
    scores: np.ndarray,
    is_fitted: np.ndarray,
    plain: float,
    loading: float,
    rng: np.random.Generator,
) -> Calibration:
    """Calibrate scores that are log odds already, as those of entities and of long tables are.

    `loading` is how far, in probits, the probabilities of all rows may be off together.
    """
    if settings.clean:
        return ReferenceCalibration.fit(scores[is_fitted], settings.rate_prior, plain, rng)
    scores = scores[~np.isnan(scores)]
    # An entity that is merely odd has many odd rows, so the null distribution leaves out only the sure anomalies.
    assumed_labels = np.where(scores < logit(DOUBTFUL), 0, np.nan)
    # These log odds include the user's prior of p, so it must not be applied a second time.
    unchanged_prior = RatePrior.of_mean(PRIOR_RATE)
    counts = count_on_grid(ODDS_GRID, scores)
    posterior = posterior_of_factor(ODDS_GRID, ODDS_GRID, loading, counts, unchanged_prior, rng)
    return ContaminatedCalibration.given(posterior, scores, rng, assumed_labels)


def _fit_normal_model(
    settings: FitSettings, training: TrainingRows, is_fitted: np.ndarray, rng: np.random.Generator
) -> NormalModel:
    """Cross-fit the method to the rows that `is_fitted` marks, and score the others as new rows."""
    cells, values, _, entity = training
    scorer_rng, explainer_rng = rng.spawn(2)
    fitted_cells = cells.where(is_fitted)
    fitted_entity = None if entity is None else entity[is_fitted]
    scores, errors = np.empty((2, len(cells)))
    scorer, scores[is_fitted], errors[is_fitted] = CrossFittedScorer.fit(
        settings.method,
        settings.layout.judged,
        fitted_cells,
        settings.clean,
        scorer_rng,
        settings.n_jobs,
        fitted_entity,
    )
    scores[~is_fitted], errors[~is_fitted] = scorer.score(cells[~is_fitted], settings.n_jobs)
    fitted_values = values if is_fitted.all() else values[is_fitted]
    explainer = Explainer.fit(fitted_cells, fitted_values, settings.clean, explainer_rng)
    return NormalModel(scorer, explainer, Rows(cells, explainer.adjusted(cells)[0], values), scores, errors)


def _sample_given_model(
    settings: FitSettings, training: TrainingRows, rng: np.random.Generator
) -> tuple[NormalModel, TwoGroupsPosterior]:
    """Sample a contamination mixture that the user gave. Its log odds are the scores, and its draws the posterior."""
    assert settings.method.posterior_for
    cells, values, *_ = training
    is_fitted = training.may_be_normal
    explainer = Explainer.fit(cells[is_fitted], values[is_fitted], False, rng)
    adjusted = explainer.adjusted(cells)[0]
    sampled = settings.method.posterior_for(settings.layout.judged, adjusted[is_fitted], rng)
    odds_scorer = sampled.scorer
    if isinstance(explainer.surrogate, InContext):
        odds_scorer = replace(explainer.surrogate, inner=odds_scorer)
    scorer = CrossFittedScorer(Folds((odds_scorer,)), None)
    scores, errors = scorer.score(cells, settings.n_jobs)
    normal = NormalModel(scorer, explainer, Rows(cells, adjusted, values), scores, errors)
    return normal, posterior_of_draws(sampled.chances, sampled.rates, sampled.ess)


def _gather_evidence(settings: FitSettings, rows: Rows, rng: np.random.Generator) -> Unlabelled:
    if settings.layout.image_shape:
        # A pixel is no measurement, so an image is judged by its score alone.
        rows = rows.without_numbers()
    return Unlabelled.of(rows, settings.layout.judged.one_sided[: rows.cells.n_numbers], rng)


def _screen_reference(
    settings: FitSettings, unlabelled: Unlabelled, normal: NormalModel, is_fitted: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return which rows of a reference are doubtful, which of those are isolated, and the probability that it is plain.

    A model of all the rows would fit the doubtful ones too, so they are scored as in an unlabelled table. A doubtful
    row is isolated if its score alone would flag it, no other is near it, and even the model of all the rows finds it
    odder than 99% of the rows that are not doubtful.
    """
    adjusted = unlabelled.rows.adjusted
    sample = adjusted[rng.permutation(len(adjusted))[:MAX_SCREENING_ROWS]]
    scores = Folds((fit_mixture_ensemble(sample, False, rng),)).score(adjusted, settings.n_jobs)[0]
    judgement = unlabelled.by_every_axis(scores, settings.rate_prior, settings.n_jobs, rng)
    is_suspect = judgement.scores > logit(DOUBTFUL)
    is_doubtful, is_isolated = np.zeros((2, len(is_fitted)), bool)
    if is_suspect.any():
        held_out = normal.scores[is_fitted]
        is_odd = unlabelled.by_score_alone(scores, settings.rate_prior, rng).posterior.probability(scores) > 0.5
        is_odd &= held_out > np.quantile(np.r_[held_out[~is_suspect], held_out.min()], 0.99)
        is_doubtful[is_fitted] = is_suspect
        is_isolated[is_fitted] = is_suspect & is_odd & ~normal.explainer.has_company(adjusted, is_suspect)
    return is_doubtful, is_isolated, judgement.plain


def _raise_past_ends(
    settings: FitSettings, unlabelled: Unlabelled, normal: NormalModel, is_fitted: np.ndarray, rng: np.random.Generator
) -> tuple[RowOdds, np.ndarray]:
    """Fit the curves that raise the score of a row beyond the range of a reference, and apply them to its own rows.

    The outermost row of the reference would have been beyond that range had it been left out, so it is raised too.
    """
    null = NullDistribution.fit(normal.scores[is_fitted], rng)
    for_new_rows = RowOdds.of_reference(unlabelled.evidence, null, trained_weights(), n_beyond=0)
    for_fitted_rows = RowOdds.of_reference(unlabelled.evidence, null, trained_weights(), n_beyond=1)
    is_sampled = np.zeros(len(is_fitted), bool)
    is_sampled[np.flatnonzero(is_fitted)[unlabelled.sample]] = True
    scores = normal.scores.copy()
    for row_odds, which in (for_fitted_rows, is_sampled), (for_new_rows, ~is_sampled):
        scores[which] = row_odds.score(normal.rows.where(which), scores[which], settings.n_jobs)
    return for_new_rows, scores
