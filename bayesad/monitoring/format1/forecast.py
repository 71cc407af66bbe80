"""Forecasting each row from the rows before it, one at a time and in constant memory."""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled
from bayesad.inference.distances import condition, find_hidden
from bayesad.io.records import saved_as


@saved_as("forecaster")
class Forecaster(NamedTuple):
    """A cycle plus a vector autoregression, for d scaled sensors.

    Attributes
    ----------
    template, period : the (phases, d) shape of the cycle, and its length in ticks; 0 if there is none
    tracks_phase : whether the phase is followed in the data, for want of a calendar to read it from
    centre, spread : (d,) mean and variance of what the cycle leaves
    weights : (lags, d, d) from each earlier cell to each forecast
    noise : (d,) variance of the forecast errors
    whitener, precision : (d, d) symmetric inverse root and inverse of the errors' correlation
    level_whitener, level_precision : likewise for the levels
    follow_rate : how fast the centre follows slow drift; 0 if it does not
    max_gap : a longer gap, in steps, leaves nothing to forecast from
    max_doubt : a cell whose forecast is this many times less sure than usual, for want of history, is not held to it
    phase_stride : the phases that are tried lie this far apart in `template`
    """

    template: np.ndarray
    period: float
    tracks_phase: bool
    centre: np.ndarray
    spread: np.ndarray
    weights: np.ndarray
    noise: np.ndarray
    whitener: np.ndarray
    precision: np.ndarray
    level_whitener: np.ndarray
    level_precision: np.ndarray
    follow_rate: float
    max_gap: int = 30
    max_doubt: float = 4.0
    phase_stride: int = 4


@saved_as("history")
class History(NamedTuple):
    """The last rows and the variance of those that were guessed; the last tick; each phase's misfit; the drift."""

    rows: np.ndarray
    doubts: np.ndarray
    tick: np.ndarray
    phase_misfits: np.ndarray
    drift: np.ndarray


def no_history(model: Forecaster, next_tick: float) -> History:
    """A stream may not follow on from the reference, so only its phase is presumed to, and only weakly."""
    lags, d, _ = model.weights.shape
    misfits = np.full(len(model.template) // model.phase_stride if model.tracks_phase else 1, 8.0)
    misfits[0] = 0
    return History(
        np.zeros((lags, d)), np.tile(model.spread, (lags, 1)), np.array([next_tick - 1.0]), misfits, np.zeros(d)
    )


@compiled
def _step(model: Forecaster, history: History, levels: np.ndarray, forecast: np.ndarray, variance: np.ndarray) -> None:
    """Forecast one row, then add it to the history, with forecasts standing in for its empty cells."""
    lags, d, _ = model.weights.shape
    for j in range(d):
        forecast[j], variance[j] = 0.0, model.noise[j]
    for lag in range(lags):
        for i in range(d):
            value, doubt, weights = history.rows[lag, i], history.doubts[lag, i], model.weights[lag, i]
            for j in range(d):
                forecast[j] += weights[j] * value
                variance[j] += weights[j] * weights[j] * doubt
    for j in range(d):
        for lag in range(lags - 1, 0, -1):
            history.rows[lag, j], history.doubts[lag, j] = history.rows[lag - 1, j], history.doubts[lag - 1, j]
        is_empty = math.isnan(levels[j])
        history.rows[0, j] = min(max(forecast[j], -100.0), 100.0) if is_empty else levels[j]
        history.doubts[0, j] = min(variance[j], model.spread[j]) if is_empty else 0.0


@compiled
def _whiten(standard: np.ndarray, whitener: np.ndarray, precision: np.ndarray, out: np.ndarray) -> None:
    """Decorrelate a row whose empty cells are put at their conditional means. They stay NaN in `out`."""
    d = len(standard)
    hidden, exact, filled = np.empty(d, np.int64), np.zeros(d, np.int8), standard.copy()
    size = find_hidden(standard, exact, hidden)
    if 0 < size < d:
        shift = np.empty(d)
        condition(standard, exact, np.zeros(d), precision, hidden[:size], shift, np.empty((d + 1, d)))
        for a in range(size):
            filled[hidden[a]] = shift[a]
    for j in range(d):
        total = 0.0
        for i in range(d):
            total += whitener[j, i] * filled[i]
        out[j] = math.nan if math.isnan(standard[j]) else total


@compiled
def _in_cycle(model: Forecaster, history: History, row: np.ndarray, out: np.ndarray) -> None:
    """The cycle's value now, at the phase that fitted earlier rows best. The row then counts towards the phases."""
    phases, misfits = len(model.template), history.phase_misfits
    now, best = history.tick[0] / model.period % 1 * phases, 0
    for k in range(len(misfits)):
        if misfits[k] < misfits[best]:
            best = k
    below, share = int(now), now % 1
    for k in range(len(misfits)):
        first, second = (
            model.template[(below + k * model.phase_stride) % phases],
            model.template[(below + 1 + k * model.phase_stride) % phases],
        )
        misfits[k] *= 1 - 1 / max(2 * model.period, 100)
        for j in range(len(row)):
            value = first[j] + share * (second[j] - first[j])
            if k == best:
                out[j] = value
            if not math.isnan(row[j]):
                misfits[k] += min((row[j] - value - model.centre[j] - history.drift[j]) ** 2 / model.spread[j], 25.0)


@compiled
def forecast_rows(model: Forecaster, history: History, rows: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Advance `history` through the rows.

    Returns a (5, n, d) array: the forecasts; their deviations; the errors in deviations; those errors decorrelated;
    and the decorrelated levels. A cell that is empty or could not be forecast has NaN errors.
    """
    n, d = rows.shape
    out = np.empty((5, n, d))
    cycle, levels, standard, variance = np.zeros(d), np.empty(d), np.empty(d), np.empty(d)
    for t in range(n):
        tick = history.tick[0] + 1 if math.isnan(ticks[t]) else ticks[t]
        skipped = tick - history.tick[0] - 1
        history.tick[0] = tick
        for j in range(d):
            levels[j] = math.nan
        # One missed step is ordinary jitter in many logs, and the forecast was fitted across such steps.
        for _ in range(int(min(skipped + 0.5, model.max_gap)) if skipped > 1.5 else 0):
            _step(model, history, levels, out[0, t], variance)
        if model.period:
            _in_cycle(model, history, rows[t], cycle)
        for j in range(d):
            levels[j] = rows[t, j] - cycle[j] - model.centre[j] - history.drift[j]
            standard[j] = levels[j] / math.sqrt(model.spread[j])
        _step(model, history, levels, out[0, t], variance)
        for j in range(d):
            out[1, t, j] = math.sqrt(variance[j])
            is_unsure = variance[j] > model.max_doubt * model.noise[j]
            out[2, t, j] = math.nan if is_unsure else (levels[j] - out[0, t, j]) / out[1, t, j]
            out[0, t, j] += cycle[j] + model.centre[j] + history.drift[j]
            if not math.isnan(levels[j]):
                history.drift[j] += model.follow_rate * min(max(standard[j], -2.0), 2.0) * math.sqrt(model.spread[j])
        _whiten(out[2, t], model.whitener, model.precision, out[3, t])
        _whiten(standard, model.level_whitener, model.level_precision, out[4, t])
    return out
