"""Fitting the forecaster, and finding its errors on rows that it was not fitted on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesad.stats.robust.scale import column_quantiles
from bayesad.streams.forecasting.forecast import N_PLANES, Forecaster, History, UsualLevel, forecast_rows
from bayesad.streams.forecasting.seasons import FOLDS
from bayesad.tables.panel.entries import run_starts

LAGS = 3
# The prior precisions of a weight at lag 1, in rows: on a sensor's own past, and the choices for other sensors' past.
OWN_PRECISION = 0.3
CROSS_PRECISIONS = (3.0, 30.0, 300.0, 1e4)
# Rows per sensor that vouch for zero correlations.
SHRINKAGE = 0.1
MIN_VARIANCE = 1e-6
# An error is gross at twice the size that one in 500 reaches, within these bounds.
GROSS = 6.0, 30.0
# A fold's forecasts start this many rows before it.
LEAD = 300


def filled(values: np.ndarray) -> np.ndarray:
    """Empty cells carried forward, and wild values drawn in. What one row in fifty reaches is not wild."""
    complete = pd.DataFrame(values).ffill().bfill().fillna(0).to_numpy()
    reach = np.maximum(10, 2 * np.quantile(np.abs(complete), 0.98, axis=0))
    return np.clip(complete, -reach, reach)


def lag_one_correlations(centred: np.ndarray) -> np.ndarray:
    """Of each complete column with its own last row."""
    return (centred[1:] * centred[:-1]).sum(axis=0) / ((centred**2).sum(axis=0) + 1e-9)


def _lagged(levels: np.ndarray) -> np.ndarray:
    padded = np.r_[np.repeat(levels[:1], LAGS, axis=0), levels]
    return np.hstack([padded[LAGS - lag : -lag] for lag in range(1, LAGS + 1)])


def _posterior_means(gram: np.ndarray, moment: np.ndarray, cross: float, noise: np.ndarray) -> np.ndarray:
    """The (lags × d, d) weights under a Minnesota-style prior, which trusts near lags and a sensor's own past most."""
    d = moment.shape[1]
    lags = np.arange(1.0, LAGS + 1)
    inverse = np.linalg.inv(gram + np.diag(np.repeat(cross * lags, d)))
    weights = inverse @ moment
    for j in range(d):
        # Woodbury's identity eases the prior on the sensor's own lags.
        own = np.arange(LAGS) * d + j
        easing = (cross - OWN_PRECISION * noise[j]) * lags
        weights[:, j] += inverse[:, own] @ np.linalg.solve(
            np.diag(1 / easing) - inverse[np.ix_(own, own)], weights[own, j]
        )
    return weights


def _covariance(errors: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances, and the inverse of the shrunk correlation. NaN is an empty cell."""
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
    sizes, directions = np.linalg.eigh(correlation)
    return variances, (directions / np.maximum(sizes, 1e-4)) @ directions.T


@dataclass(frozen=True)
class Reference:
    """(n, d) adjusted rows, entity after entity, with the arguments of `forecast_rows` and the rounding steps."""

    rows: np.ndarray
    gaps: np.ndarray
    baselines: np.ndarray
    widening: np.ndarray
    entity: np.ndarray
    steps: np.ndarray

    @cached_property
    def stretches(self) -> list[slice]:
        starts = run_starts(self.entity)
        return list(map(slice, starts[:-1], starts[1:]))

    @cached_property
    def levels(self) -> np.ndarray:
        return self.rows - self.baselines

    @cached_property
    def folds(self) -> np.ndarray:
        """Whole entities if there are enough, and otherwise blocks of each one's time."""
        if len(self.stretches) >= FOLDS:
            return self.entity % FOLDS
        return np.concatenate([np.arange(size) * FOLDS // size for size in np.bincount(self.entity)])

    @cached_property
    def follows_on(self) -> np.ndarray:
        is_inner = np.concatenate([np.arange(size) >= LAGS for size in np.bincount(self.entity)])
        is_near = is_inner & (pd.Series(self.gaps).rolling(LAGS).sum() < 2.5 * LAGS).to_numpy()
        return is_near if is_near.mean() > 0.3 * is_inner.mean() else is_inner

    def running_means(self, rate: float) -> np.ndarray:
        """Of the rows before each, nearly as the forecaster follows them."""
        table = pd.DataFrame(filled(self.rows))
        means = table.groupby(self.entity).ewm(alpha=rate).mean().reset_index(drop=True)
        return means.groupby(self.entity).shift().fillna(table).to_numpy()

    def forecasts(self, model: Forecaster, rows: slice) -> np.ndarray:
        parts = self.rows, self.gaps, self.baselines, self.widening
        values, gaps, baselines, widening = (np.ascontiguousarray(part[rows]) for part in parts)
        history = History.empty(model)
        level = UsualLevel.of(model)
        return forecast_rows(model, history, level, values, gaps, baselines, widening, np.zeros(values.shape))


def _weights(past: np.ndarray, target: np.ndarray) -> np.ndarray:
    """For each of the cross precisions."""
    d = target.shape[1]
    gram = past.T @ past
    guess = np.where(np.isnan(target), past[:, :d], target)
    # The prior is in units of the noise, for which the change from row to row is a first guess.
    noise = np.clip(((guess - past[:, :d]) ** 2).sum(axis=0) / max(2 * len(past), 1), 1e-3, 1)
    for _ in range(4 if np.isnan(target).any() else 0):
        guess = np.where(
            np.isnan(target), past @ _posterior_means(gram, past.T @ guess, CROSS_PRECISIONS[1], noise), target
        )
    moment = past.T @ guess
    return np.array([_posterior_means(gram, moment, cross, noise) for cross in CROSS_PRECISIONS])


def _held_out_weights(reference: Reference, means: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The (lags, d, d) weights without each fold and then with all, and each row's error by those without its fold."""
    n, d = reference.rows.shape
    complete = filled(reference.rows)
    past = _lagged(complete) - np.tile(means, LAGS)
    targets = np.where(np.isnan(reference.rows), np.nan, complete) - means
    misses = np.empty((len(CROSS_PRECISIONS), n, d))
    choices = []
    for fold in range(FOLDS + 1):
        is_held = reference.folds == fold
        is_used = reference.follows_on & ~is_held
        choices.append(_weights(past[is_used], targets[is_used]))
        misses[:, is_held] = (reference.rows - means)[is_held] - past[is_held] @ choices[-1]
    # An error after a gap or an empty cell is larger than usual, which the forecast allows for by itself.
    is_empty = np.isnan(reference.rows)
    misses[:, ~reference.follows_on[:, None] | np.roll(is_empty, 1, axis=0) & (is_empty.mean(axis=0) < 0.4)] = np.nan
    best = np.nansum(misses**2, axis=1).argmin(axis=0)
    weights = [np.ascontiguousarray(choice[best, :, np.arange(d)].T).reshape(LAGS, d, d) for choice in choices]
    return weights, misses[best, :, np.arange(d)].T


def fit_forecaster(reference: Reference, max_levels: np.ndarray, is_adaptive: bool) -> tuple[Forecaster, np.ndarray]:
    """The forecaster for all the rows, and `forecast_rows` of each fold by one that was fitted to the others."""
    n, d = reference.rows.shape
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
    steps = reference.steps
    floor = np.maximum(MIN_VARIANCE + steps**2 / 12 * (np.ptp(complete, axis=0) == 0), steps**2 / 48)
    sizes = np.abs(errors) / np.sqrt(_covariance(errors, floor)[0])
    gross = np.clip(2 * np.nan_to_num(column_quantiles(sizes, [0.998])[0]), *GROSS)
    # One missed step is ordinary jitter in many logs, and the forecast is then fitted across such steps.
    bridged = 1.5 if np.mean((reference.gaps > 1.5) & (reference.gaps < 2.5)) < 0.02 else 2.5
    follows = np.full(d, is_adaptive)
    models = []
    for fold in range(FOLDS + 1):
        covariances = (_covariance(part[folds != fold], floor) for part in (errors, levels))
        variances, precisions = map(np.array, zip(*covariances, strict=True))
        fitted = centres[fold], weights[fold], variances, precisions
        models.append(Forecaster(*fitted, worths, gross, max_levels, bridged, follows))
    held_out = np.empty((N_PLANES, n, d + (d > 1)), np.float32)
    for stretch in reference.stretches:
        for fold in np.unique(folds[stretch]):
            rows = stretch.start + np.flatnonzero(folds[stretch] == fold)
            with_lead = slice(max(rows[0] - LEAD, stretch.start), rows[-1] + 1)
            held_out[:, rows] = reference.forecasts(models[fold], with_lead)[:, -len(rows) :]
    return models[FOLDS], held_out
