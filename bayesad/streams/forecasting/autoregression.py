"""Fitting the forecaster, and finding its errors on rows that it was not fitted on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesad.stats.robust.scale import column_quantiles
from bayesad.streams.forecasting.forecast import N_PLANES, Forecaster, History, UsualLevel, forecast_rows
from bayesad.streams.forecasting.seasons import FOLDS

LAGS = 3
# The prior precisions of a weight at lag 1, in rows: on a sensor's own past, and the choices for other sensors' past.
OWN_PRECISION = 0.3
CROSS_PRECISIONS = (3.0, 30.0, 300.0, 1e4)
# Correlations are shrunk as if this many uncorrelated rows had been seen for each sensor.
SHRINKAGE = 0.1
MIN_VARIANCE = 1e-6
# An error is gross at twice the size that one in 500 reaches, within these bounds.
GROSS = 6.0, 30.0
# A fold's forecasts start this many rows before it.
LEAD = 300


def filled(values: np.ndarray) -> np.ndarray:
    """Return the values with empty cells carried forward and wild ones clipped. What 2% of rows reach is not wild."""
    complete = pd.DataFrame(values).ffill().bfill().fillna(0).to_numpy()
    reach = np.maximum(10, 2 * np.quantile(np.abs(complete), 0.98, axis=0))
    return np.clip(complete, -reach, reach)


def lag_one_correlations(centred: np.ndarray) -> np.ndarray:
    """Return the lag-1 autocorrelation of each column, which must be centred and complete."""
    return (centred[1:] * centred[:-1]).sum(axis=0) / ((centred**2).sum(axis=0) + 1e-9)


def _lagged(levels: np.ndarray) -> np.ndarray:
    padded = np.r_[np.repeat(levels[:1], LAGS, axis=0), levels]
    return np.hstack([padded[LAGS - lag : -lag] for lag in range(1, LAGS + 1)])


def _posterior_means(gram: np.ndarray, moment: np.ndarray, cross_precision: float, noise: np.ndarray) -> np.ndarray:
    """Return the (lags × d, d) weights under a Minnesota prior, which shrinks near lags and own lags least."""
    d = moment.shape[1]
    lags = np.arange(1.0, LAGS + 1)
    inverse = np.linalg.inv(gram + np.diag(np.repeat(cross_precision * lags, d)))
    weights = inverse @ moment
    for j in range(d):
        # Woodbury's identity eases the prior on the sensor's own lags.
        own_lags = np.arange(LAGS) * d + j
        easing = (cross_precision - OWN_PRECISION * noise[j]) * lags
        weights[:, j] += inverse[:, own_lags] @ np.linalg.solve(
            np.diag(1 / easing) - inverse[np.ix_(own_lags, own_lags)], weights[own_lags, j]
        )
    return weights


def _covariance(errors: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the winsorised variances, and the inverse of the shrunk correlation matrix. NaN is an empty cell."""
    present = ~np.isnan(errors)
    errors = np.nan_to_num(errors)
    counts = np.maximum(present.sum(axis=0), 1)
    for _ in range(6):
        reach = 6 * np.sqrt((errors**2).sum(axis=0) / counts + 4 * floor)
        errors = np.clip(errors, -reach, reach)
    variances = np.where(present.any(axis=0), (errors**2).sum(axis=0) / counts, 1) + floor
    standard = errors / np.sqrt(variances * counts)
    correlation = standard.T @ standard * len(errors) / (len(errors) + SHRINKAGE * len(floor))
    np.fill_diagonal(correlation, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation)
    return variances, (eigenvectors / np.maximum(eigenvalues, 1e-4)) @ eigenvectors.T


@dataclass(frozen=True)
class AdjustedReference:
    """The (n, d) adjusted rows of a reference, entity after entity. `forecast_rows` describes the first four fields."""

    rows: np.ndarray
    gaps: np.ndarray
    baselines: np.ndarray
    widening: np.ndarray
    entity: np.ndarray
    entity_rows: list[slice]
    rounding_steps: np.ndarray

    @cached_property
    def levels(self) -> np.ndarray:
        return self.rows - self.baselines

    @cached_property
    def folds(self) -> np.ndarray:
        """Each row's fold: whole entities if there are enough, and otherwise blocks of each entity's time."""
        if len(self.entity_rows) >= FOLDS:
            return self.entity % FOLDS
        return np.concatenate([np.arange(size) * FOLDS // size for size in np.bincount(self.entity)])

    @cached_property
    def follows_on(self) -> np.ndarray:
        """Whether each row has all its lags in its entity, with no long gap among them unless gaps are the rule."""
        is_inner = np.concatenate([np.arange(size) >= LAGS for size in np.bincount(self.entity)])
        is_near = is_inner & (pd.Series(self.gaps).rolling(LAGS).sum() < 2.5 * LAGS).to_numpy()
        return is_near if is_near.mean() > 0.3 * is_inner.mean() else is_inner

    def running_means(self, rate: float) -> np.ndarray:
        """Return the exponentially weighted mean of the rows before each row, nearly as the forecaster follows it."""
        table = pd.DataFrame(filled(self.rows))
        means = table.groupby(self.entity).ewm(alpha=rate).mean().reset_index(drop=True)
        return means.groupby(self.entity).shift().fillna(table).to_numpy()

    def forecasts(self, model: Forecaster, rows: slice) -> np.ndarray:
        values = np.ascontiguousarray(self.rows[rows])
        return forecast_rows(
            model,
            History.empty(model),
            UsualLevel.of(model),
            rows=values,
            gaps=np.ascontiguousarray(self.gaps[rows]),
            baselines=np.ascontiguousarray(self.baselines[rows]),
            widening=np.ascontiguousarray(self.widening[rows]),
            slack=np.zeros(values.shape),
        )


def _candidate_weights(past: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the weights under each of the `CROSS_PRECISIONS`. Empty targets are imputed by a few EM-like steps."""
    d = target.shape[1]
    gram = past.T @ past
    imputed = np.where(np.isnan(target), past[:, :d], target)
    # The prior is in units of the noise, for which the change from row to row is a first guess.
    noise = np.clip(((imputed - past[:, :d]) ** 2).sum(axis=0) / max(2 * len(past), 1), 1e-3, 1)
    for _ in range(4 if np.isnan(target).any() else 0):
        imputed = np.where(
            np.isnan(target), past @ _posterior_means(gram, past.T @ imputed, CROSS_PRECISIONS[1], noise), target
        )
    moment = past.T @ imputed
    return np.array([_posterior_means(gram, moment, cross, noise) for cross in CROSS_PRECISIONS])


def _held_out_weights(reference: AdjustedReference, means: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the (lags, d, d) weights without each fold and then with all, and each row's held-out error.

    Each sensor takes the cross precision with the least held-out squared error.
    """
    n, d = reference.rows.shape
    complete = filled(reference.rows)
    past = _lagged(complete) - np.tile(means, LAGS)
    targets = np.where(np.isnan(reference.rows), np.nan, complete) - means
    errors = np.empty((len(CROSS_PRECISIONS), n, d))
    choices = []
    for fold in range(FOLDS + 1):
        is_held = reference.folds == fold
        is_used = reference.follows_on & ~is_held
        choices.append(_candidate_weights(past[is_used], targets[is_used]))
        errors[:, is_held] = (reference.rows - means)[is_held] - past[is_held] @ choices[-1]
    # An error after a gap or an empty cell is larger than usual, which the forecast allows for by itself.
    is_empty = np.isnan(reference.rows)
    follows_empty = np.roll(is_empty, 1, axis=0) & (is_empty.mean(axis=0) < 0.4)
    errors[:, ~reference.follows_on[:, None] | follows_empty] = np.nan
    best = np.nansum(errors**2, axis=1).argmin(axis=0)
    weights = [np.ascontiguousarray(choice[best, :, np.arange(d)].T).reshape(LAGS, d, d) for choice in choices]
    return weights, errors[best, :, np.arange(d)].T


def _held_out_forecasts(reference: AdjustedReference, by_fold: list[Forecaster]) -> np.ndarray:
    """Return the planes of `forecast_rows`, each fold's from the forecaster that was fitted without it."""
    n, d = reference.rows.shape
    planes = np.empty((N_PLANES, n, d + (d > 1)), np.float32)
    for entity_rows in reference.entity_rows:
        folds = reference.folds[entity_rows]
        for fold in np.unique(folds):
            rows = entity_rows.start + np.flatnonzero(folds == fold)
            with_lead = slice(max(rows[0] - LEAD, entity_rows.start), rows[-1] + 1)
            planes[:, rows] = reference.forecasts(by_fold[fold], with_lead)[:, -len(rows) :]
    return planes


def fit_forecaster(
    reference: AdjustedReference, max_levels: np.ndarray, is_adaptive: bool
) -> tuple[Forecaster, np.ndarray]:
    """Return the forecaster that is fitted to all the rows, and the planes of the rows' held-out forecasts."""
    d = reference.rows.shape[1]
    folds = reference.folds
    means = reference.running_means(Forecaster._field_defaults["rate"])
    weights, errors = _held_out_weights(reference, means)
    complete = filled(reference.levels)
    centres = np.array([complete[folds != fold].mean(axis=0) for fold in range(FOLDS + 1)])
    levels = (reference.levels - centres[folds]) / np.sqrt(reference.widening[:, None])
    if is_adaptive:
        levels = reference.rows - means
    # A reference may understate how far a sensor wanders, so the usual level is trusted for half.
    worths = (filled(reference.rows) - means).var(axis=0) / (2 * means.var(axis=0) + 1e-9)
    steps = reference.rounding_steps
    floor = np.maximum(MIN_VARIANCE + steps**2 / 12 * (np.ptp(complete, axis=0) == 0), steps**2 / 48)
    sizes = np.abs(errors) / np.sqrt(_covariance(errors, floor)[0])
    gross = np.clip(2 * np.nan_to_num(column_quantiles(sizes, [0.998])[0]), *GROSS)
    # One missed step is ordinary jitter in many logs, and the forecast is then fitted across such steps.
    bridged = 1.5 if np.mean((reference.gaps > 1.5) & (reference.gaps < 2.5)) < 0.02 else 2.5
    follows = np.full(d, is_adaptive)
    models = []
    for fold in range(FOLDS + 1):
        error_variances, error_precision = _covariance(errors[folds != fold], floor)
        level_variances, level_precision = _covariance(levels[folds != fold], floor)
        model = Forecaster(
            centre=centres[fold],
            weights=weights[fold],
            variances=np.array([error_variances, level_variances]),
            precisions=np.array([error_precision, level_precision]),
            worths=worths,
            gross=gross,
            max_levels=max_levels,
            bridged=bridged,
            follows=follows,
        )
        models.append(model)
    # No row is in the last fold, so that model is fitted to them all.
    return models[FOLDS], _held_out_forecasts(reference, models)
