"""Forecasting each row from the rows before it, one at a time and in constant memory."""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled
from bayesad.inference.distances import condition, find_hidden
from bayesad.io.records import saved_as

# The planes of what `forecast_rows` returns.
FORECAST, DEVIATION, ERROR, WHITE_ERROR, WHITE_LEVEL, CENTRE, LEVEL_DEVIATION, RECENT = range(8)


@saved_as("autoregression")
class Forecaster(NamedTuple):
    """A vector autoregression about centres that may drift, for d adjusted sensors.

    Attributes
    ----------
    centre : (d,)
    weights : (lags, d, d) from each earlier cell to each forecast
    variances : (2, d) of the forecast errors, and of the levels about their centres
    whiteners, precisions : (2, d, d) symmetric inverse roots and inverses of their correlations
    drift_rates : (d,) the newest row's weight in a centre, or 0 for one that is fixed
    gates : (d,) a centre stands still while the recent levels are this many deviations from it
    scale_rates : (2, d) likewise in those variances
    gross : (d,) a lone error of this many deviations is a bad cell, which forecasts do not use
    bridged : a gap of more steps than this is forecast across. `max_gap` of them leave nothing to forecast from.
    max_doubt : a cell whose forecast is this many times less sure than usual, for want of history, is not held to it
    learnt_rows : how many rows a new level is learnt from
    """

    centre: np.ndarray
    weights: np.ndarray
    variances: np.ndarray
    whiteners: np.ndarray
    precisions: np.ndarray
    drift_rates: np.ndarray
    gates: np.ndarray
    scale_rates: np.ndarray
    gross: np.ndarray
    bridged: float
    max_gap: int = 30
    max_doubt: float = 4.0
    learnt_rows: float = 300.0


@saved_as("forecast_state")
class History(NamedTuple):
    """What a forecaster remembers.

    Attributes
    ----------
    rows, doubts : (lags, d) the last rows, NaN at the start, and the variance of cells that were guessed
    drift, counts : (d,) of the centres, and how many rows that rests on. A count of infinity holds a fixed one still.
    factors : (2, d) on the variances
    spike : (d,) the last row's bad cells, or NaN
    recent : (d,) a running mean of the levels, in deviations
    anchor : (4, d) the drift and the factors before a step, to which a second step may return, and the rows since
    """

    rows: np.ndarray
    doubts: np.ndarray
    drift: np.ndarray
    counts: np.ndarray
    factors: np.ndarray
    spike: np.ndarray
    recent: np.ndarray
    anchor: np.ndarray

    @classmethod
    def empty(cls, model: Forecaster) -> Self:
        """A sensor that drifts may start anywhere."""
        lags, d, _ = model.weights.shape
        unknown, counts = np.full((lags, d), np.nan), np.where(model.drift_rates > 0, 0, np.inf)
        return cls(
            unknown,
            np.zeros((lags, d)),
            np.zeros(d),
            counts,
            np.ones((2, d)),
            unknown[0].copy(),
            np.zeros(d),
            np.full((4, d), np.inf),
        )


@compiled
def _predict(
    model: Forecaster, history: History, centre: np.ndarray, forecast: np.ndarray, variance: np.ndarray
) -> None:
    """`variance` is relative to that of the errors."""
    lags, d, _ = model.weights.shape
    for j in range(d):
        forecast[j], variance[j] = centre[j], model.variances[0, j]
    for lag in range(lags):
        for i in range(d):
            value, doubt, weights = history.rows[lag, i] - centre[i], history.doubts[lag, i], model.weights[lag, i]
            if math.isnan(value):
                value, doubt = 0.0, model.variances[1, i]
            for j in range(d):
                forecast[j] += weights[j] * value
                variance[j] += weights[j] * weights[j] * doubt
    for j in range(d):
        variance[j] = max(min(variance[j], 2 * model.variances[1, j]) / model.variances[0, j], 1.0)


@compiled
def _remember(model: Forecaster, history: History, row: np.ndarray, forecast: np.ndarray, variance: np.ndarray) -> None:
    """Forecasts stand in for the row's empty cells."""
    lags, d, _ = model.weights.shape
    for j in range(d):
        for lag in range(lags - 1, 0, -1):
            history.rows[lag, j], history.doubts[lag, j] = history.rows[lag - 1, j], history.doubts[lag - 1, j]
        is_empty = math.isnan(row[j])
        history.rows[0, j] = min(max(forecast[j], -1e4), 1e4) if is_empty else row[j]
        history.doubts[0, j] = min(variance[j] * model.variances[0, j], model.variances[1, j]) if is_empty else 0.0


@compiled
def _whiten(standard: np.ndarray, whitener: np.ndarray, precision: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Decorrelate a row into `out`, and return it with its empty cells at their conditional means."""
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
    return filled


@compiled
def _step_to(model: Forecaster, history: History, j: int, level: float) -> None:
    """A sensor that steps back to where it was forgets what it learnt meanwhile, or the repair would be a fault too."""
    anchor = history.anchor[:, j]
    if anchor[3] > 3 * model.learnt_rows:
        anchor[0], anchor[1], anchor[2], anchor[3] = history.drift[j], history.factors[0, j], history.factors[1, j], 0.0
    elif abs(level - anchor[0]) < abs(level - history.drift[j]):
        history.drift[j], history.factors[0, j], history.factors[1, j], anchor[3] = (
            anchor[0],
            anchor[1],
            anchor[2],
            math.inf,
        )


@compiled
def _beyond(offset: float, slack: float) -> float:
    return offset if math.isnan(offset) else math.copysign(max(abs(offset) - slack, 0.0), offset)


@compiled
def forecast_rows(
    model: Forecaster,
    history: History,
    rows: np.ndarray,
    gaps: np.ndarray,
    baselines: np.ndarray,
    widening: np.ndarray,
    slack: np.ndarray,
) -> np.ndarray:
    """Advance `history` through (n, d) rows, each `gaps` steps after the last, and return the (8, n, d) planes.

    `baselines` add to the centres, and (n,) `widening` multiplies the levels' variances while those are in doubt. A
    cell may be off by its `slack` from rounding. One that is empty or could not be forecast has NaN errors.
    """
    n, d = rows.shape
    out, kept, variance, errors, levels = np.empty((8, n, d)), np.empty(d), np.empty(d), np.empty(d), np.empty(d)
    for t in range(n):
        centre, forecast = out[CENTRE, t], out[FORECAST, t]
        for j in range(d):
            if model.drift_rates[j] * gaps[t] > 1:
                history.counts[j] = 0
            if history.counts[j] == 0 and not math.isnan(rows[t, j]):
                history.drift[j] = rows[t, j] - model.centre[j] - baselines[t, j]
            centre[j], kept[j] = model.centre[j] + baselines[t, j] + history.drift[j], math.nan
        for _ in range(int(min(gaps[t] - 0.5, model.max_gap)) if gaps[t] > model.bridged else 0):
            _predict(model, history, centre, forecast, variance)
            _remember(model, history, kept, forecast, variance)
        _predict(model, history, centre, forecast, variance)

        for j in range(d):
            value, count = rows[t, j], history.counts[j]
            history.anchor[3, j] += 1
            unsure = widening[t] * (1 + 4 / max(count, 0.25) * (count < model.learnt_rows))
            out[DEVIATION, t, j] = math.sqrt(model.variances[0, j] * history.factors[0, j] * max(variance[j], unsure))
            out[LEVEL_DEVIATION, t, j] = math.sqrt(model.variances[1, j] * history.factors[1, j] * unsure)
            error = _beyond(value - forecast[j], slack[t, j]) / out[DEVIATION, t, j]
            level = _beyond(value - centre[j], slack[t, j]) / out[LEVEL_DEVIATION, t, j]
            # A second gross value near the first is a step, and forecasts then follow it.
            is_step = abs(value - history.spike[j]) < abs(value - forecast[j]) / 2
            is_gross = abs(error) > model.gross[j]
            history.spike[j], kept[j] = (value, math.nan) if is_gross and not is_step else (math.nan, value)
            out[ERROR, t, j] = error if is_gross or variance[j] <= model.max_doubt else math.nan
            errors[j], levels[j] = (math.nan, math.nan) if is_gross else (out[ERROR, t, j], level)
            if abs(level) > 2 * model.gross[j]:
                levels[j] = math.nan
            out[WHITE_LEVEL, t, j] = level
            if is_step and is_gross:
                history.rows[:, j], history.doubts[:, j] = value, 0.0
                _step_to(model, history, j, value - centre[j] + history.drift[j])
        guesses = _whiten(errors, model.whiteners[0], model.precisions[0], out[WHITE_ERROR, t])
        for j in range(d):
            # The other sensors' errors tell of a cell that is empty or bad.
            if math.isnan(guesses[j]):
                guesses[j] = 0.0
            elif math.isnan(errors[j]):
                variance[j] -= 1 - 1 / model.precisions[0, j, j]
            guesses[j] = forecast[j] + guesses[j] * math.sqrt(model.variances[0, j])
        _whiten(levels, model.whiteners[1], model.precisions[1], errors)
        _remember(model, history, kept, guesses, variance)

        for j in range(d):
            error, level = out[ERROR, t, j], out[WHITE_LEVEL, t, j]
            # A gross cell speaks for itself alone, and must not implicate the sensors that go with it.
            out[WHITE_LEVEL, t, j] = level if math.isnan(errors[j]) else errors[j]
            out[WHITE_ERROR, t, j] = error if math.isnan(out[WHITE_ERROR, t, j]) else out[WHITE_ERROR, t, j]
            out[RECENT, t, j] = history.recent[j]
            if math.isnan(kept[j]):
                continue
            history.counts[j] += 1
            is_learning = history.counts[j] < (
                model.learnt_rows if math.isinf(model.gates[j]) or not model.drift_rates[j] else 100
            )
            history.recent[j] += 0.15 * (min(max(level, -6.0), 6.0) - history.recent[j])
            is_held = abs(history.recent[j]) > model.gates[j]
            rate = max(model.drift_rates[j] * (not is_held), is_learning / history.counts[j])
            history.drift[j] += rate * min(max(level, -3.0), 3.0) * out[LEVEL_DEVIATION, t, j]
            for plane, own in enumerate((error, level)):
                if not (is_held or math.isnan(own)):
                    factor = history.factors[plane, j] * (1 + model.scale_rates[plane, j] * (min(own * own, 16.0) - 1))
                    history.factors[plane, j] = max(factor, 0.1 if plane == 0 else 0.5)
    return out
