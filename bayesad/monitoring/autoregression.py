"""Fitting the forecaster: which sensors drift, its weights, and its errors on rows that it was not fitted on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from bayesad.monitoring.evidence import Tails
from bayesad.monitoring.forecast import RECENT, WHITE_ERROR, Forecaster, History, forecast_rows
from bayesad.monitoring.seasons import FOLDS
from bayesad.preprocessing.entries import run_starts

LAGS = 3
# The prior precisions of a weight at lag 1, in rows: on a sensor's own past, and the choices for other sensors' past.
OWN_PRECISION, CROSS_PRECISIONS = 0.3, (3.0, 30.0, 300.0, 1e4)
# Rows per sensor that vouch for zero correlations.
SHRINKAGE = 0.1
MIN_VARIANCE = 1e-6
DRIFT_RATES, SCALE_RATES = np.array([0, 1 / 1000, 1 / 300, 1 / 100, 1 / 30]), np.array([0, 1 / 300, 1 / 60, 1 / 15])
# A sensor drifts if this share of its variance lies between eighths of the reference, which then cannot show its range.
WANDERING, PLANT_SHARE = 0.5, 0.22
MIN_DRIFTING_ROWS = 300
# One whose drift is small beside its noise only creeps, so a level that leaves it this far behind is a fault.
CREEP_RATE, CREEP_GATE, NOISY = 1 / 200, 1.2, 0.2
# A lone error is gross from this normal score.
GROSS = 6.0


def filled(values: np.ndarray) -> np.ndarray:
    """Empty cells carried forward, and wild values drawn in."""
    return np.clip(pd.DataFrame(values).ffill().bfill().fillna(0).to_numpy(), -10, 10)


def _lagged(levels: np.ndarray) -> np.ndarray:
    padded = np.r_[np.repeat(levels[:1], LAGS, axis=0), levels]
    return np.hstack([padded[LAGS - lag : -lag] for lag in range(1, LAGS + 1)])


def _posterior_means(gram: np.ndarray, moment: np.ndarray, cross: float, noise: np.ndarray) -> np.ndarray:
    """The (lags × d, d) weights under a Minnesota-style prior, which trusts near lags and a sensor's own past most."""
    d, lags = moment.shape[1], np.arange(1.0, LAGS + 1)
    inverse = np.linalg.inv(gram + np.diag(np.repeat(cross * lags, d)))
    weights = inverse @ moment
    for j in range(d):
        # Woodbury's identity eases the prior on the sensor's own lags.
        own, easing = np.arange(LAGS) * d + j, (cross - OWN_PRECISION * noise[j]) * lags
        weights[:, j] += inverse[:, own] @ np.linalg.solve(
            np.diag(1 / easing) - inverse[np.ix_(own, own)], weights[own, j]
        )
    return weights


def _whitening(errors: np.ndarray, floor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Variances, and the symmetric inverse root and the inverse of the shrunk correlation. NaN is an empty cell."""
    present = ~np.isnan(errors)
    errors, counts = np.nan_to_num(errors), np.maximum(present.sum(axis=0), 1)
    for _ in range(6):
        reach = 6 * np.sqrt((errors**2).sum(axis=0) / counts + 4 * floor)
        errors = np.clip(errors, -reach, reach)
    variances = np.where(present.any(axis=0), (errors**2).sum(axis=0) / counts, 1) + floor
    standard = errors / np.sqrt(variances * counts)
    correlation = standard.T @ standard * len(errors) / (len(errors) + SHRINKAGE * len(floor))
    np.fill_diagonal(correlation, 1)
    sizes, directions = np.linalg.eigh(correlation)
    sizes = np.maximum(sizes, 1e-4)
    return variances, (directions / np.sqrt(sizes)) @ directions.T, (directions / sizes) @ directions.T


def _running_mean(values: np.ndarray, rate: float, start: np.ndarray | float) -> np.ndarray:
    """Of the rows before each."""
    return start + lfilter([0, rate], [1, rate - 1], values - start, axis=0)


def _block_variance(values: np.ndarray, size: int) -> np.ndarray:
    means = values[: len(values) // size * size].reshape(-1, size, values.shape[1]).mean(axis=1)
    return (means**2).mean(axis=0)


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

    def drift(self, rates: np.ndarray) -> np.ndarray:
        """Nearly as the forecaster follows it."""
        levels, out = filled(self.levels), np.zeros(self.rows.shape)
        for rate in np.unique(rates[rates > 0]):
            for own in self.stretches:
                part = levels[own][:, rates == rate]
                means = pd.DataFrame(part).ewm(alpha=rate).mean().to_numpy()
                out[own, rates == rate] = np.r_[part[:1], means[:-1]]
        return out

    def drift_rates(self, is_adaptive: bool) -> tuple[np.ndarray, np.ndarray]:
        """For each sensor, the slowest rate that leaves its forecast errors without long runs to one side."""
        (n, d), length = self.rows.shape, max(own.stop - own.start for own in self.stretches)
        if length < MIN_DRIFTING_ROWS and not is_adaptive:
            return np.zeros(d), np.zeros(d, bool)
        kept: list[np.ndarray] = []
        levels, runs = filled(self.levels) - filled(self.levels).mean(axis=0), []
        for rate in DRIFT_RATES:
            rest = levels - (self.drift(np.full(d, rate)) - filled(self.levels).mean(axis=0)) * (rate > 0)
            past = _lagged(rest).reshape(n, LAGS, d)
            gram, moment = np.einsum("nad,nbd->dab", past, past), np.einsum("nad,nd->da", past, rest)
            weights = np.linalg.solve(gram + 1e-6 * np.eye(LAGS), moment[..., None])[..., 0]
            errors = rest - np.einsum("nad,da->nd", past, weights)
            size = min(100, n // 10)
            kept.append(errors.var(axis=0) / (rest.var(axis=0) + 1e-12))
            runs.append(size * _block_variance(errors, size) / (errors.var(axis=0) + 1e-12))
        allowance = 1 + 3 * np.sqrt(2 * size / n)
        wanders = _block_variance(levels, length // 8) > WANDERING * levels.var(axis=0)
        drifts = (wanders | (runs[0] > allowance * 1.3) | is_adaptive) & (np.ptp(levels, axis=0) > 0)
        suits = (np.array(runs) <= np.maximum(allowance, 1.2 * np.min(runs, axis=0))) & (
            DRIFT_RATES[:, None] >= min(6 / length, 1 / 30)
        )
        suits[-1], suits[1] = True, suits[1] & (not is_adaptive)
        # Where a good part of a plant drifts, the rest will too, given longer than the reference.
        drifts |= drifts.sum() >= PLANT_SHARE * np.count_nonzero(np.ptp(levels, axis=0))
        wanders = drifts & (kept[0] < NOISY)
        rates = DRIFT_RATES[suits.argmax(axis=0)] * drifts * (np.ptp(levels, axis=0) > 0)
        return np.where(wanders | is_adaptive, rates, np.minimum(rates, CREEP_RATE)), wanders | is_adaptive

    def forecasts(self, model: Forecaster, rows: slice) -> np.ndarray:
        values, gaps, baselines, widening = (
            np.ascontiguousarray(own[rows]) for own in (self.rows, self.gaps, self.baselines, self.widening)
        )
        return forecast_rows(
            model, History.empty(model), values, gaps, baselines, widening, np.zeros(self.rows[rows].shape)
        )


def _scale_rates(errors: np.ndarray) -> np.ndarray:
    """For each sensor, the rate at which to follow its variance, if that clearly predicts the errors' sizes."""
    squares, fits = (
        np.minimum(errors**2 / np.nanmean(np.r_[errors**2, np.full((1, errors.shape[1]), 1e-9)], axis=0), 16),
        [],
    )
    for rate in SCALE_RATES:
        variances = np.maximum(_running_mean(np.nan_to_num(squares, nan=1.0), rate, 1.0), 0.1)
        fits.append(-np.nansum(np.log(variances) + 6 * np.log1p(squares / variances / 3), axis=0) / 2)
    gains = np.array(fits) - fits[0] - (10 + 0.02 * len(errors)) * (SCALE_RATES[:, None] > 0)
    return SCALE_RATES[gains.argmax(axis=0)]


def _weights(past: np.ndarray, target: np.ndarray) -> np.ndarray:
    """For each of the cross precisions."""
    d = target.shape[1]
    gram, guess = past.T @ past, np.where(np.isnan(target), past[:, :d], target)
    # The prior is in units of the noise, for which the change from row to row is a first guess.
    noise = np.clip(((guess - past[:, :d]) ** 2).sum(axis=0) / max(2 * len(past), 1), 1e-3, 1)
    for _ in range(4 if np.isnan(target).any() else 0):
        guess = np.where(
            np.isnan(target), past @ _posterior_means(gram, past.T @ guess, CROSS_PRECISIONS[1], noise), target
        )
    moment = past.T @ guess
    return np.array([_posterior_means(gram, moment, cross, noise) for cross in CROSS_PRECISIONS])


def fit_forecaster(reference: Reference, is_adaptive: bool) -> tuple[Forecaster, np.ndarray]:
    """The forecaster for all the rows, and `forecast_rows` of each fold by one that was fitted to the others."""
    (n, d), folds, follows_on = reference.rows.shape, reference.folds, reference.follows_on
    (rates, wanders), complete = reference.drift_rates(is_adaptive), filled(reference.levels)
    drift, past = reference.drift(rates), _lagged(filled(reference.rows)) - np.tile(reference.baselines, LAGS)
    centres = [complete[folds != fold].mean(axis=0) * (rates == 0) for fold in range(FOLDS + 1)]
    misses, levels, choices = np.empty((len(CROSS_PRECISIONS), n, d)), np.empty((n, d)), []
    for fold, centre in enumerate(centres):
        before, own, held = past - np.tile(drift + centre, LAGS), reference.levels - drift - centre, folds == fold
        choices.append(_weights(before[~held & follows_on], np.clip(own[~held & follows_on], -10, 10)))
        levels[held], misses[:, held] = (
            own[held] / np.sqrt(reference.widening[held, None]),
            own[held] - before[held] @ choices[-1],
        )
    # An error after a gap or an empty cell is larger than usual, which the forecast allows for by itself.
    is_empty = np.isnan(reference.rows)
    misses[:, ~follows_on[:, None] | np.roll(is_empty, 1, axis=0) & (is_empty.mean(axis=0) < 0.4)] = np.nan
    best = np.nansum(misses**2, axis=1).argmin(axis=0)
    errors, steps = misses[best, :, np.arange(d)].T / np.sqrt(reference.widening[:, None]), reference.steps
    floor = np.maximum(MIN_VARIANCE + steps**2 / 12 * (np.ptp(complete, axis=0) == 0), steps**2 / 48)
    scale_rates = np.array([np.maximum(_scale_rates(errors), is_adaptive / 300), np.minimum(rates, 1 / 300)])
    # One missed step is ordinary jitter in many logs, and the forecast is then fitted across such steps.
    bridged = 1.5 if np.mean((reference.gaps > 1.5) & (reference.gaps < 2.5)) < 0.02 else 2.5

    def forecaster(fold: int, gross: np.ndarray, gates: np.ndarray) -> Forecaster:
        weights = np.ascontiguousarray(choices[fold][best, :, np.arange(d)].T).reshape(LAGS, d, d)
        parts = zip(*(_whitening(own[folds != fold], floor) for own in (errors, levels)), strict=True)
        variances, whiteners, precisions = map(np.array, parts)
        return Forecaster(
            centres[fold],
            weights,
            variances,
            whiteners,
            precisions,
            rates,
            gates,
            scale_rates,
            gross,
            bridged,
        )

    first = forecaster(FOLDS, np.full(d, np.inf), np.full(d, np.inf))
    planes = np.hstack([reference.forecasts(first, own)[[WHITE_ERROR, RECENT]] for own in reference.stretches[:200]])
    tails = Tails.fit(planes[0])
    # A gate that the reference's own drift would shut never opens again.
    reach = np.quantile(np.abs(planes[1]), 0.99, axis=0)
    gates = np.where(wanders | (rates == 0), np.inf, np.maximum(reach, CREEP_GATE))
    gross = np.clip(tails.scales * np.sqrt(tails.dofs * np.expm1(GROSS**2 / (tails.dofs - 0.5))), GROSS, 30)
    held_out, models = np.empty((8, n, d)), [forecaster(fold, gross, gates) for fold in range(FOLDS + 1)]
    for own in reference.stretches:
        for fold in np.unique(folds[own]):
            rows = own.start + np.flatnonzero(folds[own] == fold)
            lead = int(3 / rates[rates > 0].min()) if rates.any() else 300
            held_out[:, rows] = reference.forecasts(models[fold], slice(max(rows[0] - lead, own.start), rows[-1] + 1))[
                :, -len(rows) :
            ]
    return models[FOLDS], held_out
