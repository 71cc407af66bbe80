"""The prior of Monitor, as a program that draws a stream with known faults.

Normal running is steady or restless. A steady process is Gaussian or nearly so, and may have cycles, states, rounding
and empty cells. A restless one drifts, follows a daily profile loosely, has bursts or regimes, beats in a rhythm, or
sends the flat pulses of telemetry. What such a law does by itself is normal, however it looks.

Faults fill 1% to 15% of the rows. Each is a spike, a shift, a drift, more or less noise, a stuck value or a wrong
shape, in one sensor or in several. Some streams repeat one fault, and in some steady ones a fault lasts to the end.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from bayesad.posterior.amortised.simulator import log_uniform, pick
from bayesad.streams.evidence.network import FLATTER, NOISIER, SHAPE, SHIFT, SPIKE, STUCK
from tests.support import autoregressive

N_ROWS = 2400
SENSORS = {1: 56, 2: 8, 3: 11, 5: 9, 9: 11, 25: 5}
NORMAL = -1
# A longer fault is one that lasts.
MAX_PASSING = 600


class Stream(NamedTuple):
    """A simulated stream. `kinds` has each cell's kind of fault, and `is_steady` is by sensor."""

    table: pd.DataFrame
    n_reference: int
    kinds: np.ndarray
    is_steady: np.ndarray


def slow(rng, n, rows):
    """Draw an AR(1) series with variance 1, whose time constant is `rows`."""
    return autoregressive(rng, n, 1, np.exp(-1 / rows))[:, 0]


def profile(rng, phases, sharpness):
    """A random function of the phase with period 1 and deviation 1. The sharper it is, the narrower its peaks."""
    grid = np.arange(512) / 512
    shape = np.zeros(512)
    for _ in range(rng.integers(1, 6)):
        width = log_uniform(rng, 0.3 / sharpness, 0.3)
        shape += rng.normal() / width**0.5 * np.exp((np.cos(2 * np.pi * (grid - rng.random())) - 1) / (6 * width) ** 2)
    shape = (shape - shape.mean()) / shape.std()
    if rng.random() < 0.25:
        shape = np.tanh(log_uniform(rng, 1, 20) * shape)
    return np.interp(phases % 1, grid, shape, period=1)


def noise(rng, n, d):
    """Draw (n, d) stationary noise with variance 1, correlated in time and perhaps between sensors."""
    memory = pick(rng, {0: 30, rng.uniform(0, 0.9): 45, 1 - log_uniform(rng, 0.01, 0.1): 25})
    dof = log_uniform(rng, 3, 15) if rng.random() < 0.18 else 1000
    columns = []
    for _ in range(d):
        autocorrelation = memory * (1 if rng.random() < 0.7 else rng.random())
        ar_polynomial = [1, -autocorrelation]
        if rng.random() < 0.1:
            ar_polynomial = np.convolve(ar_polynomial, [1, -rng.uniform(0, 1.7) * 0.9, 0.8 * rng.random() ** 0.3])
            ar_polynomial = ar_polynomial if np.abs(np.roots(ar_polynomial)).max() < 0.995 else [1, -autocorrelation]
        column = lfilter([1], ar_polynomial, rng.standard_t(dof, n + 300))[300:]
        column /= column.std()
        if rng.random() < 0.2:
            column += log_uniform(rng, 0.2, 2) * slow(rng, n, log_uniform(rng, 5, 60))
        if rng.random() < 0.2:
            column += log_uniform(rng, 0.1, 0.5) * slow(rng, n, log_uniform(rng, 100, 1000))
        columns.append(column)
    values = np.column_stack(columns)
    if d > 1 and rng.random() < 0.65:
        rank = rng.integers(1, d // 2 + 1)
        loadings = log_uniform(rng, 0.1, pick(rng, {3: 4, 60: 1})) * rng.normal(size=(rank, d))
        if rng.random() < 0.4:
            loadings *= rng.integers(rank, size=d) == np.arange(rank)[:, None]
        values = values + np.roll(values, n // 2, axis=0)[:, :rank] @ loadings
    return values / values.std(axis=0)


def steady(rng, n, d):
    values = noise(rng, n, d)
    steps = np.arange(n)
    match pick(rng, {"plain": 70, "cycle": 22, "states": 8}):
        case "cycle":
            period = log_uniform(rng, 7, 200)
            for j in np.flatnonzero(rng.random(d) < 0.5 + 0.5 * (d == 1)):
                values[:, j] += log_uniform(rng, 0.7, 30) * profile(rng, steps / period, min(period / 6, 8))
        case "states":
            is_on = np.cumsum(rng.random(n) < 1 / log_uniform(rng, 20, 200)) % 2 == 0
            idle = pick(rng, {0: 1, 0.5: 1, 1: 1})
            values = np.where(is_on[:, None], values + log_uniform(rng, 10, 60, d), idle * values)
    return values


def drifting(rng, n):
    steps = np.arange(n)
    values = noise(rng, n, 1)[:, 0]
    match pick(rng, {"walk": 5, "smooth": 3, "trend": 2}):
        case "walk":
            values += log_uniform(rng, 0.04, 3) * rng.normal(size=n).cumsum()
        case "smooth":
            values += log_uniform(rng, 0.003, 1) * slow(rng, n, log_uniform(rng, 10, 300)).cumsum()
        case "trend":
            values += rng.choice([-1, 1]) * log_uniform(rng, 0.002, 0.1) * steps
    if rng.random() < 0.4:
        values += log_uniform(rng, 1, 15) * profile(rng, steps / log_uniform(rng, 12, 300), 2)
    return values


def blips(rng, n, rate):
    """Bursts whose heights have a heavy tail."""
    heights = (rng.random(n) < rate) * rng.pareto(rng.uniform(2, 6), n)
    length = int(log_uniform(rng, 1, 20))
    return lfilter(np.ones(length), [1], heights) if rng.random() < 0.3 else lfilter([1], [1, 1 / length - 1], heights)


def traffic(rng, n):
    days = np.arange(n) / log_uniform(rng, 24, 1500)
    day_rows = 1 / days[1]
    logs = log_uniform(rng, 0.05, 0.9) * profile(rng, days + 0.02 * slow(rng, n, day_rows), 3)
    logs += log_uniform(rng, 0.02, 0.3) * slow(rng, n, day_rows * log_uniform(rng, 0.1, 3))
    logs -= rng.uniform(0, 0.5) * (rng.random() < 0.4) * ((days + rng.integers(7)) % 7 >= 5)
    size = log_uniform(rng, 0.01, 0.4)
    logs += size * (noise(rng, n, 1)[:, 0] + rng.uniform(0, 8) * blips(rng, n, log_uniform(rng, 0.002, 0.05)))
    values = np.exp(logs.clip(-8, 5))
    return rng.poisson(log_uniform(rng, 0.3, 100) * values) if rng.random() < 0.3 else values


def bursts(rng, n):
    rate = log_uniform(rng, 0.003, 0.1) * np.exp(rng.uniform(0, 1.5) * slow(rng, n, log_uniform(rng, 30, 1000)))
    return blips(rng, n, rate) + log_uniform(rng, 0.003, 0.2) * noise(rng, n, 1)[:, 0] * (rng.random() < 0.7)


def regimes(rng, n):
    regime = np.cumsum(rng.random(n) < 1 / log_uniform(rng, 40, n / 12))
    spreads = np.exp(rng.uniform(0, 1) * rng.normal(size=n)[regime] + rng.uniform(0.1, 0.6) * slow(rng, n, 50))
    return log_uniform(rng, 0.5, 10) * rng.standard_t(4, n)[regime] + spreads * noise(rng, n, 1)[:, 0]


def rhythm(rng, n):
    period = log_uniform(rng, 12, 300)
    phases = np.cumsum(np.exp(log_uniform(rng, 0.003, 0.15) * slow(rng, n, period))) / period
    heights = np.exp(log_uniform(rng, 0.01, 0.3) * slow(rng, n, 2 * period))
    values = heights * profile(rng, phases, min(period / 4, 30))
    values += log_uniform(rng, 0.01, 0.4) * slow(rng, n, 3 * period)
    return values + log_uniform(rng, 0.003, 0.3) * noise(rng, n, 1)[:, 0]


def telemetry(rng, n):
    period = log_uniform(rng, 20, 300)
    phases = np.cumsum(np.exp(log_uniform(rng, 0.01, 0.5) * slow(rng, n, period))) / period
    return np.round(log_uniform(rng, 0.4, 8) * (profile(rng, phases, 10) + 0.2 * slow(rng, n, period)))


RESTLESS = {drifting: 25, traffic: 27, bursts: 12, regimes: 10, rhythm: 20, telemetry: 6}


def restless(rng, n, d):
    law = pick(rng, RESTLESS | {drifting: 25 if d == 1 else 150})
    columns = [(law if rng.random() < 0.6 else pick(rng, RESTLESS))(rng, n) for _ in range(d)]
    values = np.column_stack([(column - np.mean(column)) / (np.std(column) or 1) for column in columns])
    for j in range(1, d):
        if rng.random() < 0.3:
            values[:, j] = values[:, rng.integers(j)] + log_uniform(rng, 0.03, 1) * values[:, j]
    return values


def _spread(changes):
    return np.quantile(np.abs(changes), 0.9) / 2.33 or np.std(changes) or 1.0


def _misshapen(rng, column, rows):
    """Return the stretch at another pace, backwards, upside down, rescaled, or taken from elsewhere."""
    part = column[rows]
    length = rows.stop - rows.start
    match pick(rng, {"pace": 3, "backwards": 1, "upside down": 1, "scaled": 2, "elsewhere": 2}):
        case "pace":
            places = rows.start + np.arange(length) * log_uniform(rng, 1.5, 3) ** rng.choice([-1, 1])
            return np.interp(places, np.arange(len(column)), column)
        case "backwards":
            return part[::-1]
        case "upside down":
            return 2 * part.mean() - part
        case "scaled":
            return part.mean() + (part - part.mean()) * log_uniform(rng, 1.5, 4) ** rng.choice([-1, 1])
    return column[rng.integers(len(column) - length) :][:length]


def _strike(rng, column, rows, fault, is_steady, is_one_of_many):
    """Return one sensor's faulty values, and their kind. A restless sensor's faults exceed its normal swings."""
    part = column[rows]
    length = rows.stop - rows.start
    short_spread = _spread(np.diff(column))
    long_spread = _spread(column[20:] - column[:-20])
    long_spread = min(long_spread, 7 * short_spread) if is_steady else long_spread
    if is_steady:
        size = pick(rng, {rng.uniform(0.5, 4): 6, log_uniform(rng, 2, 12): 3, log_uniform(rng, 8, 100): 1})
        size *= min(long_spread, 3 * short_spread) if rng.random() < 0.3 else long_spread
        size *= 0.6 if is_one_of_many else 1
    else:
        size = log_uniform(rng, 2.5 * long_spread, max(8 * long_spread, 1.5 * np.ptp(column)))
    size *= rng.choice([-1, 1])
    match fault:
        case "spike":
            height = (
                log_uniform(rng, 4, 15) * short_spread if rng.random() < 0.5 else log_uniform(rng, 5, 100) * long_spread
            )
            return part + np.copysign(max(height, 2 * abs(size) * (not is_steady)), size), SPIKE
        case "shift":
            return part + size, SHIFT
        case "drift":
            return part + 2 * size * np.arange(1, length + 1) / length, SHIFT
        case "hump":
            heights = np.sin(np.pi * np.linspace(0.05, 0.95, length) ** rng.uniform(0.3, 1))
            return part + 1.5 * size * heights * np.exp(rng.uniform(0, 0.5) * rng.normal(size=length)), SHIFT
        case "noise":
            least = 0.7 if is_steady else 2.5
            added = autoregressive(rng, length, 1, pick(rng, {0: 2, 0.9: 1}))[:, 0]
            return part + log_uniform(rng, least, 8 * least) * short_spread * added, NOISIER
        case "flat":
            around = np.linspace(part[0], part[-1], length) if not is_steady else np.median(part)
            return around + (part - around) * pick(rng, {0: 1, log_uniform(rng, 0.05, 0.4): 3}), FLATTER
        case "stuck":
            return np.full(length, column[rows.start - 1] if rng.random() < 0.6 else column[rows.start] + size), STUCK
    return _misshapen(rng, column, rows), SHAPE


def _spans(rng, start, n, may_last):
    """The rows of the faults that last, and of the spikes."""
    share = log_uniform(rng, 0.015, 0.13)
    mean_length = log_uniform(rng, 12, 200)
    lasting = []
    first = start if rng.random() < 0.15 else start + rng.geometric(share / mean_length)
    while first < n - 2:
        last = min(first + min(2 + rng.geometric(1 / mean_length), MAX_PASSING), n)
        lasting.append(slice(first, last))
        first = last + rng.geometric(share / mean_length)
    if may_last and rng.random() < 0.2:
        first = max(rng.integers(start - 100, n - 400), start)
        lasting = [*(rows for rows in lasting if rows.stop < first), slice(first, first + rng.integers(400, 2000))]
    firsts = start + np.flatnonzero(rng.random(n - start - 3) < log_uniform(rng, 1e-4, 4e-3))
    if rng.random() < 0.03:
        firsts = np.r_[firsts, start + rng.integers(3)]
    spikes = [slice(first, first + pick(rng, {1: 8, 2: 1, 3: 1})) for first in firsts]
    return [slice(rows.start, min(rows.stop, n)) for rows in lasting], spikes


def planted(rng, clean, start, is_steady):
    """The values with faults from row `start` on, and each cell's kind of fault."""
    n, d = clean.shape
    values = clean.copy()
    kinds = np.full((n, d), NORMAL)
    has_shapes = np.std(clean[2:] - 2 * clean[1:-1] + clean[:-2]) < 0.4 * np.std(clean[20:] - clean[:-20])
    chances = {"shift": 20 + 25 * is_steady.mean(), "drift": 10, "hump": 25 - 19 * is_steady.mean(), "noise": 14}
    chances |= {"flat": 7, "stuck": 7, "shape": 40 * has_shapes}
    lasting, spikes = _spans(rng, start, n, is_steady.any())
    repeated_seed = rng.integers(2**32) if rng.random() < (0.3 if is_steady.all() else 0.1) else None
    for rows in lasting + spikes:
        fault_rng = np.random.default_rng(repeated_seed or rng.integers(2**32))
        fault = "spike" if rows in spikes else pick(fault_rng, chances)
        count = fault_rng.integers(2, d + 1) if d > 1 and fault_rng.random() < 0.15 else 1
        for j in fault_rng.choice(d, count, replace=False):
            # In a restless sensor, what lasts for ever is a new normal.
            if rows.stop - rows.start > MAX_PASSING and not is_steady[j]:
                continue
            faulty, kind = _strike(fault_rng, clean[:, j], rows, fault, is_steady[j], count > 2)
            # A sensor that was flat already cannot stick.
            if (faulty != clean[rows, j]).any():
                values[rows, j] = faulty
                kinds[rows, j] = kind
    return values, kinds


def as_written(rng, values):
    """Return the values as a logger might write them, with rounding and empty cells."""
    for column in values.T if rng.random() < 0.3 else ():
        if rng.random() < 0.6:
            step = log_uniform(rng, 0.2, 3.5) * _spread(np.diff(column))
            column[:] = np.round(column / step + rng.random()) * step
    if rng.random() < 0.1:
        values = np.where(rng.random(values.shape) < log_uniform(rng, 0.005, 0.2), np.nan, values)
    return pd.DataFrame(values)


def draw(rng):
    d = pick(rng, SENSORS)
    n_reference = int(log_uniform(rng, max(80, 12 * d), 1000) if rng.random() < 0.5 else rng.uniform(900, 3000))
    n = n_reference + N_ROWS
    is_steady = rng.random(d) < pick(rng, {1: 45, 0: 15, 0.6: 40} if d > 1 else {1: 45, 0: 55})
    clean = steady(rng, n, d)
    if not is_steady.all():
        clean[:, ~is_steady] = restless(rng, n, np.sum(~is_steady))
    start = pick(rng, {n_reference: 92, n - 500: 8})
    if not is_steady.any():
        # A stream need not follow on from its reference, and some references hold faults too.
        clean = np.roll(clean, n_reference * (rng.random() < 0.15), axis=0)
        start = 1 if rng.random() < 0.3 else start
    values, kinds = planted(rng, clean, start, is_steady)
    return Stream(as_written(rng, values), n_reference, kinds, is_steady)
