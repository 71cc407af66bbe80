"""The causal statistics of each channel: its level, steps, errors, roughness and shape, over a few lengths of time."""

import math

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.streams.forecasting.forecast import ERROR, IS_LONE, IS_RESTART, LEVEL, RESIDUAL, STEP

# Each statistic, with its standard deviation in white noise. A number in a name is the rows of a running mean.
SIGNED = {
    "level": 1.0,
    "level 4": 0.38,
    "level 16": 0.18,
    "level 64": 0.089,
    "level 256": 0.044,
    "level - level 4": 1.07,
    "level - level 16": 1.02,
    "level 4 - level 64": 0.35,
    "level 16 - level 256": 0.17,
    "error": 1.0,
    "error 4": 0.38,
    "error 16": 0.18,
    "steps": 2.0,
    "residual 4": 0.38,
    "residual 32": 0.126,
    "reading": 1.0,
    "reading 16": 0.18,
}
SPREADS = {
    "roughness 4": 0.132,
    "roughness 16": 0.063,
    "roughness 64": 0.031,
    "roughness 16 - roughness 256": 0.06,
    "swing 16": 0.063,
    "variance 24": 0.2,
}
OTHERS = {"still": 1.0, "shape 16": 0.1, "shape 64": 0.05, "shape 256": 0.025}
NAMES = list(SIGNED | SPREADS | OTHERS)
WHITE_DEVIATIONS = np.array(list((SIGNED | SPREADS | OTHERS).values()), np.float32)
N_SIGNED = len(SIGNED)
N_SPREADS = len(SPREADS)
N_STATISTICS = len(NAMES)
STILL = NAMES.index("still")
# The rows of each statistic's shortest running mean.
LENGTHS = np.array([min([int(word) for word in name.split() if word.isdigit()], default=1) for name in NAMES])

# The entries of a channel's state: counts and last values, and then the first index of each set of running means.
_ROWS, _ERRORS, _STEPS, _LAST, _STILL_ROWS = range(5)
_LEVEL = 5
_ERROR = 9
_RESIDUAL = 11
_READING = 13
_ROUGHNESS = 14
_SWING = 18
_VARIANCE = 19
_SIZE = 20


def initial_state(n_channels: int) -> np.ndarray:
    return np.zeros((n_channels, _SIZE))


@innermost
def _average(state: np.ndarray, index: int, value: float, length: float, count: float) -> None:
    """Update an exponential moving average that starts as the plain mean. A long one is damped against far values."""
    change = value - state[index]
    if length > 4 and count > 1 and abs(change) > 4:
        change = math.copysign(2 * math.sqrt(abs(change)), change)
    state[index] += change / min(length, count)


@innermost
def _settled(mean: float, length: float, count: float) -> float:
    """Return the mean, or NaN while it has so few rows that it would vary more than the reference's did."""
    return mean if count >= 1.5 * length else math.nan


@innermost
def _shrunk(mean: float, length: float, count: float) -> float:
    """Shrink an early mean towards 0, to the variance that it will have later, so that it can be used at once."""
    return mean * math.sqrt(count / (2 * length)) if count < 2 * length else mean


@innermost
def _take_level(state: np.ndarray, level: float, residual: float, reading: float) -> None:
    state[_ROWS] += 1
    count = state[_ROWS]
    for k in range(4):
        _average(state, _LEVEL + k, level, 4 << 2 * k, count)
    for k in range(2):
        _average(state, _RESIDUAL + k, residual, 4 << 3 * k, count)
    _average(state, _SWING, math.sqrt(abs(level - state[_LEVEL + 1])), 16, count)
    if not math.isnan(reading):
        _average(state, _READING, reading, 16, count)


@innermost
def _take_error(state: np.ndarray, error: float) -> None:
    state[_ERRORS] += 1
    for k in range(2):
        _average(state, _ERROR + k, min(max(error, -6.0), 6.0), 4 << 2 * k, state[_ERRORS])
    root = math.sqrt(min(abs(error), 36.0))
    for k in range(4):
        _average(state, _ROUGHNESS + k, root, 4 << 2 * k, state[_ERRORS])
    state[_VARIANCE] += (min(error * error, 16.0) - state[_VARIANCE]) / min(24, state[_ERRORS])


@innermost
def _take_step(state: np.ndarray, step: float) -> None:
    """Add a step to the sum of steps, which fades over a few hundred rows, or clear the sum if this step undoes it."""
    before = state[_STEPS] * 0.997
    state[_STEPS] = 0.0 if step * before < 0 and 0.3 < abs(before / step) < 3 else before + step


@compiled
def running_statistics(
    states: np.ndarray,
    planes: np.ndarray,
    readings: np.ndarray,
    scaled: np.ndarray,
    still: np.ndarray,
    shapes: np.ndarray,
) -> np.ndarray:
    """Advance each channel's state, and return the (n, channels, statistics), in the order of `NAMES`.

    `planes` are the forecast's, and `readings` are from `readings_of`. A change in the (n, d) `scaled` values of up to
    a cell's `still` counts as none. A lone bad cell enters no running mean, so that it has no echo, and
    after a long gap the means of the levels start again.
    """
    _, n, n_channels = planes.shape
    out = np.full((n, n_channels, N_STATISTICS), np.nan, np.float32)
    for j in range(n_channels):
        state = states[j]
        is_sensor = j < readings.shape[1]
        for t in range(n):
            level = planes[LEVEL, t, j]
            error = planes[ERROR, t, j]
            if planes[IS_RESTART, t, j]:
                state[_ROWS] = 0
            if math.isnan(level):
                continue
            reading = readings[t, j] if is_sensor else level
            if state[_ROWS]:
                out[t, j, 5] = level - state[_LEVEL]
                out[t, j, 6] = level - state[_LEVEL + 1]
            if not planes[IS_LONE, t, j]:
                _take_level(state, level, planes[RESIDUAL, t, j], reading)
                _take_step(state, planes[STEP, t, j])
                if not math.isnan(error):
                    _take_error(state, error)
            if is_sensor:
                state[_STILL_ROWS] = (state[_STILL_ROWS] + 1) * (abs(scaled[t, j] - state[_LAST]) <= still[t, j])
                state[_LAST] = scaled[t, j]

            rows = state[_ROWS]
            errors = state[_ERRORS]
            out[t, j, 0] = level
            for k in range(4):
                out[t, j, 1 + k] = _shrunk(state[_LEVEL + k], 4 << 2 * k, rows)
            out[t, j, 7] = state[_LEVEL] - state[_LEVEL + 2]
            out[t, j, 8] = state[_LEVEL + 1] - state[_LEVEL + 3]
            out[t, j, 9] = error
            for k in range(2):
                out[t, j, 10 + k] = _shrunk(state[_ERROR + k], 4 << 2 * k, errors)
                out[t, j, 13 + k] = _shrunk(state[_RESIDUAL + k], 4 << 3 * k, rows)
            out[t, j, 12] = state[_STEPS]
            out[t, j, 15] = reading
            out[t, j, 16] = math.nan if math.isnan(reading) else _settled(state[_READING], 16, rows)
            for k in range(3):
                out[t, j, 17 + k] = _settled(state[_ROUGHNESS + k], 4 << 2 * k, errors)
            out[t, j, 20] = state[_ROUGHNESS + 1] - state[_ROUGHNESS + 3]
            out[t, j, 21] = _settled(state[_SWING], 16, rows)
            out[t, j, 22] = _settled(state[_VARIANCE], 24, errors)
            out[t, j, STILL] = math.sqrt(state[_STILL_ROWS])
            for k in range(shapes.shape[2] if j < shapes.shape[1] else 0):
                out[t, j, STILL + 1 + k] = shapes[t, j, k]
    return out
