"""Forecasting each row from the rows before it, one at a time and in constant memory."""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.stats.distances import condition, find_hidden

# The planes, or slices along the first axis, of what `forecast_rows` returns. The first four are in the rows' units.
# ERROR is the forecast error and RESIDUAL the level, each given the other sensors; these, LEVEL and STEP are in
# deviations. IS_LONE marks a lone bad cell, and IS_RESTART a row after a long gap.
FORECAST, DEVIATION, CENTRE, LEVEL_DEVIATION, ERROR, LEVEL, RESIDUAL, STEP, IS_LONE, IS_RESTART = range(10)
N_PLANES = IS_RESTART + 1


class Forecaster(NamedTuple):
    """A vector autoregression about each sensor's running mean, and the usual levels, for d adjusted sensors.

    Attributes
    ----------
    centre : (d,) the usual levels
    weights : (lags, d, d) from each earlier cell to each forecast
    variances : (2, d) of the forecast errors, and of the levels about their centres
    precisions : (2, d, d) the inverses of their correlations
    worths : (d,) how many rows the usual level is worth as a guess at the running mean
    gross : (d,) an error of this many deviations is a bad cell, which forecasts do not use unless the next confirms it
    max_levels : (d,) a level of this many deviations is a bad cell too, however long it lasts
    bridged : a gap of more steps than this is forecast across. `max_gap` of them leave nothing to forecast from.
    follows : (d,) whether a sensor's usual level follows the stream
    max_doubt : a forecast whose variance is this many times the usual, for want of history, gives only gross errors
    learnt_rows : how many rows a new level is learnt from
    rate : the newest row's weight in a running mean, and in a level that is followed
    lone_rows : a bad cell is lone if there was no other in this many rows before it
    """

    centre: np.ndarray
    weights: np.ndarray
    variances: np.ndarray
    precisions: np.ndarray
    worths: np.ndarray
    gross: np.ndarray
    max_levels: np.ndarray
    bridged: float
    follows: np.ndarray
    max_gap: int = 30
    max_doubt: float = 4.0
    learnt_rows: float = 300.0
    rate: float = 0.01
    lone_rows: float = 5.0


class History(NamedTuple):
    """What a forecaster remembers.

    Attributes
    ----------
    rows, doubts : (lags, d) the last rows, NaN at the start, and the variance of cells that were guessed
    means : (2, d) each sensor's running mean, and how many rows that rests on
    bad : (2, d) the last row's bad cells or NaN, and the rows since each sensor had one
    """

    rows: np.ndarray
    doubts: np.ndarray
    means: np.ndarray
    bad: np.ndarray

    @classmethod
    def empty(cls, model: Forecaster) -> Self:
        lags, d, _ = model.weights.shape
        bad = np.tile([[np.nan], [np.inf]], d)
        return cls(np.full((lags, d), np.nan), np.zeros((lags, d)), np.zeros((2, d)), bad)


class UsualLevel(NamedTuple):
    """How far each sensor's usual level has been moved from the reference's. The arrays are (d,).

    Attributes
    ----------
    offsets, slopes : what is added to the centre, and its change from row to row
    factors : on the variances
    counts : how many rows the offset rests on, or infinity if it is not being learnt
    follows : whether the offset, slope and factor keep following the stream, by Holt's method
    """

    offsets: np.ndarray
    slopes: np.ndarray
    factors: np.ndarray
    counts: np.ndarray
    follows: np.ndarray

    @classmethod
    def of(cls, model: Forecaster) -> Self:
        d = len(model.centre)
        return cls(np.zeros(d), np.zeros(d), np.ones(d), np.where(model.follows, 0.0, np.inf), model.follows.copy())


@innermost
def _predict(model: Forecaster, history: History, forecast: np.ndarray, variance: np.ndarray) -> None:
    """Write the next row's `forecast`, and its `variance` relative to that of the usual errors."""
    lags, d, _ = model.weights.shape
    for j in range(d):
        forecast[j] = history.means[0, j]
        variance[j] = model.variances[0, j]
    for lag in range(lags):
        for i in range(d):
            value = history.rows[lag, i] - history.means[0, i]
            doubt = history.doubts[lag, i]
            if math.isnan(value):
                value = 0.0
                doubt = model.variances[1, i]
            for j in range(d):
                forecast[j] += model.weights[lag, i, j] * value
            for j in range(d if doubt else 0):
                variance[j] += model.weights[lag, i, j] ** 2 * doubt
    for j in range(d):
        variance[j] = max(min(variance[j], 2 * model.variances[1, j]) / model.variances[0, j], 1.0)
        variance[j] += 1 / max(history.means[1, j], 1.0)


@innermost
def _remember(model: Forecaster, history: History, row: np.ndarray, forecast: np.ndarray, variance: np.ndarray) -> None:
    """Add a row to the history, with forecasts in place of its empty cells."""
    lags, d, _ = model.weights.shape
    for lag in range(lags - 1, 0, -1):
        for j in range(d):
            history.rows[lag, j] = history.rows[lag - 1, j]
            history.doubts[lag, j] = history.doubts[lag - 1, j]
    for j in range(d):
        if math.isnan(row[j]):
            history.rows[0, j] = min(max(forecast[j], history.means[0, j] - 1e4), history.means[0, j] + 1e4)
            history.doubts[0, j] = min(variance[j] * model.variances[0, j], model.variances[1, j])
            continue
        history.rows[0, j] = row[j]
        history.doubts[0, j] = 0.0
        history.means[1, j] += 1
        history.means[0, j] += max(model.rate, 1 / history.means[1, j]) * (row[j] - history.means[0, j])


class _Workspace(NamedTuple):
    """Working arrays for `_given_others`, which would be slow to allocate for each row."""

    filled: np.ndarray
    hidden: np.ndarray
    exact: np.ndarray
    zeros: np.ndarray
    shift: np.ndarray
    covariance: np.ndarray


@innermost
def _given_others(standard: np.ndarray, precision: np.ndarray, workspace: _Workspace, residuals: np.ndarray) -> float:
    """Write each cell's residual given the row's other cells, and return the normal score of the row's T².

    Empty cells are put at their conditional means in `workspace.filled`. The score is Wilson and Hilferty's.
    """
    d = len(standard)
    filled = workspace.filled
    n_hidden = find_hidden(standard, workspace.exact, workspace.hidden)
    if 0 < n_hidden < d:
        condition(
            standard,
            workspace.exact,
            workspace.zeros,
            precision,
            workspace.hidden[:n_hidden],
            workspace.shift,
            workspace.covariance,
        )
    for j in range(d):
        filled[j] = standard[j]
        residuals[j] = 0.0
    for a in range(n_hidden):
        filled[workspace.hidden[a]] = workspace.shift[a] if n_hidden < d else 0.0
    for i in range(d):
        for j in range(d):
            residuals[j] += precision[i, j] * filled[i]
    t2 = 0.0
    for j in range(d):
        t2 += residuals[j] * filled[j]
        residuals[j] = math.nan if math.isnan(standard[j]) else residuals[j] / math.sqrt(precision[j, j])
    if n_hidden == d or d == 1:
        return math.nan
    variance = 2 / (9 * (d - n_hidden))
    return ((max(t2, 0.0) / (d - n_hidden)) ** (1 / 3) - 1 + variance) / math.sqrt(variance)


@innermost
def _beyond(offset: float, slack: float) -> float:
    """Return the part of an offset that rounding by up to `slack` cannot explain."""
    return math.copysign(max(abs(offset) - slack, 0.0), offset) if slack else offset


@innermost
def _follow(model: Forecaster, usual: UsualLevel, j: int, level: float, deviation: float, error: float) -> None:
    """Update one sensor's usual level: by a running mean while it is learnt, or by Holt's method if it is followed."""
    usual.counts[j] += 1
    count = usual.counts[j]
    is_followed = usual.follows[j]
    miss = min(max(level, -3.0), 3.0) * deviation
    if not is_followed:
        usual.offsets[j] += miss / count
        return
    # In the first rows these gains fit a straight line by least squares.
    rate = max(model.rate, 4 / (count + 4))
    usual.offsets[j] += rate * miss + usual.slopes[j]
    usual.slopes[j] += 3 / 8 * rate**2 * miss
    if not math.isnan(error):
        rate = max(model.rate, 1 / (count + 1))
        usual.factors[j] = max(usual.factors[j] * (1 + rate * (min(error * error, 16.0) - 1)), 1.0)


@compiled
def forecast_rows(
    model: Forecaster,
    history: History,
    usual: UsualLevel,
    rows: np.ndarray,
    gaps: np.ndarray,
    baselines: np.ndarray,
    widening: np.ndarray,
    slack: np.ndarray,
) -> np.ndarray:
    """Advance the state through (n, d) rows, each `gaps` steps after the last, and return the (planes, n, channels).

    There is a channel for each sensor and, if there are several, a last one for their T². `baselines` add to the
    centres, and (n,) `widening` multiplies the levels' variances while those are in doubt. A cell may be off by its
    `slack` from rounding. One that is empty or could not be forecast has a NaN error.
    """
    n, d = rows.shape
    out = np.zeros((N_PLANES, n, d + (d > 1)), np.float32)
    forecast, variance, kept, errors, levels, residuals = np.empty((6, d))
    workspace = _Workspace(
        filled=np.empty(d),
        hidden=np.empty(d, np.int64),
        exact=np.zeros(d, np.int8),
        zeros=np.zeros(d),
        shift=np.empty(d),
        covariance=np.empty((d + 1, d)),
    )
    for t in range(n):
        # Start the running means if need be, forecast across any gap, and then forecast this row.
        if gaps[t] > model.max_gap:
            out[IS_RESTART, t] = True
        for j in range(d):
            kept[j] = math.nan
            if usual.counts[j] == 0 and not math.isnan(rows[t, j]):
                usual.offsets[j] = rows[t, j] - model.centre[j] - baselines[t, j]
            if math.isnan(history.rows[0, j]):
                history.means[0, j] = model.centre[j] + baselines[t, j] + usual.offsets[j]
            if math.isnan(history.rows[0, j]) or gaps[t] > model.max_gap:
                history.means[1, j] = model.worths[j] * math.isinf(usual.counts[j])
        for _ in range(int(min(gaps[t] - 0.5, model.max_gap)) if gaps[t] > model.bridged else 0):
            _predict(model, history, forecast, variance)
            _remember(model, history, kept, forecast, variance)
        _predict(model, history, forecast, variance)

        # Standardise each cell by its forecast and by its usual level.
        for j in range(d):
            count = usual.counts[j]
            doubt = widening[t] * (1 + 4 / max(count, 0.25) * (count < model.learnt_rows))
            centre = model.centre[j] + baselines[t, j] + usual.offsets[j]
            deviation = math.sqrt(model.variances[0, j] * usual.factors[j] * variance[j])
            level_deviation = math.sqrt(model.variances[1, j] * usual.factors[j] * doubt)
            errors[j] = _beyond(rows[t, j] - forecast[j], slack[t, j]) / deviation
            levels[j] = _beyond(rows[t, j] - centre, slack[t, j]) / level_deviation
            if variance[j] > model.max_doubt and (abs(errors[j]) < model.gross[j] or history.means[1, j] < 1):
                errors[j] = math.nan
            out[FORECAST, t, j] = forecast[j]
            out[DEVIATION, t, j] = deviation
            out[CENTRE, t, j] = centre
            out[LEVEL_DEVIATION, t, j] = level_deviation
            out[LEVEL, t, j] = levels[j]
            kept[j] = rows[t, j]

        # A bad cell speaks for itself alone, so it is hidden before the sensors are compared with each other.
        for j in range(d):
            if abs(errors[j]) > model.gross[j] or abs(levels[j]) > model.max_levels[j]:
                out[ERROR, t, j] = errors[j]
                kept[j] = errors[j] = math.nan
        while True:
            t2_score = _given_others(errors, model.precisions[0], workspace, residuals)
            worst = 0
            worst_ratio = 1.0
            for j in range(d):
                if abs(residuals[j]) > worst_ratio * model.gross[j]:
                    worst = j
                    worst_ratio = abs(residuals[j]) / model.gross[j]
            if worst_ratio == 1:
                break
            out[ERROR, t, worst] = residuals[worst]
            kept[worst] = errors[worst] = math.nan
        if d > 1:
            out[ERROR, t, d] = t2_score

        # Tell steps from lone bad cells, and choose what the history keeps of this row.
        for j in range(d):
            value = rows[t, j]
            is_bad = math.isnan(kept[j]) and not math.isnan(value)
            history.bad[1, j] += 1
            if not is_bad:
                out[ERROR, t, j] = residuals[j]
            elif abs(levels[j]) > model.max_levels[j]:
                out[IS_LONE, t, j] = True
                levels[j] = math.nan
            elif abs(value - history.bad[0, j]) < abs(value - forecast[j]) / 2:
                # A second bad value near the first is a step, and forecasts then follow it.
                out[STEP, t, j] = out[ERROR, t, j] * (history.means[1, j] >= 1)
                history.means[0, j] += value - forecast[j]
                for lag in range(len(history.rows)):
                    history.rows[lag, j] = value
                    history.doubts[lag, j] = 0.0
                kept[j] = value
            else:
                out[IS_LONE, t, j] = history.bad[1, j] > model.lone_rows
                history.bad[1, j] = 0
                levels[j] = math.nan
            history.bad[0, j] = value if math.isnan(kept[j]) else math.nan
            if math.isnan(kept[j]) and not math.isnan(t2_score):
                # The other sensors' errors tell of a cell that is empty or bad.
                forecast[j] += workspace.filled[j] * math.sqrt(model.variances[0, j])
                variance[j] -= 1 - 1 / model.precisions[0, j, j]
        _remember(model, history, kept, forecast, variance)

        # Compare the levels with each other, and update the usual levels that are still moving.
        t2_score = _given_others(levels, model.precisions[1], workspace, residuals)
        if d > 1:
            out[LEVEL, t, d] = out[RESIDUAL, t, d] = t2_score
        for j in range(d):
            level = out[LEVEL, t, j]
            out[RESIDUAL, t, j] = level if math.isnan(levels[j]) else residuals[j]
            if (usual.follows[j] or usual.counts[j] < model.learnt_rows) and not math.isnan(level):
                _follow(model, usual, j, level, out[LEVEL_DEVIATION, t, j], out[ERROR, t, j])
    return out
