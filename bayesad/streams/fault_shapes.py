"""What happened in an event: a Bayesian comparison of a shift, a drift and a change of noise, each from any row.

The sensor's departures from its usual level are AR(1) about an uncertain baseline. Their whitened values are then a
regression for each start, whose marginal likelihood has a closed form.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled
from bayesad.posterior.two_groups import CREDIBLE_MASS

FAULTS = ("shift", "drift", "noise")
CHANCES = (0.5, 0.25, 0.25)
# The noise's deviation may change by a factor of up to this either way, and any factor is as likely as its square.
MAX_RATIO = 32.0
# The reference's deviation is worth this many rows of the window.
WORTH = 30.0
# A posterior is summed up by these quantiles.
ENDS = (0.5, (1 - CREDIBLE_MASS) / 2, (1 + CREDIBLE_MASS) / 2)
# The rows of what is found for each start.
_FIT, _MEAN, _VARIANCE, _BASELINE = range(4)


class Noise(NamedTuple):
    """A sensor's usual deviation and lag-1 autocorrelation; the deviation of its baseline; and the mean number of rows
    by which the start of a fault is expected to precede its first alarm."""

    deviation: float
    carried: float
    baseline: float
    lag: float


class Diagnosis(NamedTuple):
    """Each array has a posterior's `ENDS`.

    Attributes
    ----------
    fault : a place in `FAULTS`
    start : places in the window
    size : a shift, what a drift has come to, or the ratio of the noise's deviations
    slope, baseline : a drift's change in a row, and the departure from which it began
    """

    fault: int
    start: np.ndarray
    size: np.ndarray
    slope: np.ndarray
    baseline: float


@compiled
def _log_marginal(squares: float, count: float) -> float:
    """Of normal errors with an unknown variance, up to a constant for each row."""
    return math.lgamma(count / 2) - count / 2 * math.log(squares)


@compiled
def _by_start(white: np.ndarray, carried: float, baseline: float, reach: float) -> np.ndarray:
    """For each fault and start: the log marginal likelihood, the size's mean and variance, and the baseline's mean.

    A size has a normal prior, by which the last departure has the deviation `reach`. That of noise is a log ratio.
    """
    n = len(white)
    rest = 1 - carried
    out = np.zeros((len(FAULTS), 4, n))
    is_known = ~np.isnan(white)
    values = np.where(is_known, white, 0.0)
    count = is_known.sum()
    total = values.sum()
    precision = count * rest**2 + 1 / baseline**2
    centre = rest**2 * total / precision
    squares = WORTH + (values * values).sum() - centre * total
    constant = math.lgamma((WORTH + count) / 2)
    # These are sums over the later rows: of the powers of their distance from the start, and of those times the values.
    ones = ages = ages_squared = later = aged = later_squares = 0.0
    for start in range(n - 1, -1, -1):
        ages_squared += 2 * ages + ones
        ages += ones
        aged += later
        first = is_known[start]
        for fault in range(2):
            # The regressor is 1 at the start, and then `level + slope × distance`.
            level, slope = (1.0, rest) if fault else (rest, 0.0)
            prior = (reach / (n - start)) ** 2 if fault else reach**2
            cross = rest * (first + level * ones + slope * ages)
            gram = first + level**2 * ones + 2 * level * slope * ages + slope**2 * ages_squared
            gram += 1 / prior - cross**2 / precision
            moment = values[start] + level * later + slope * aged - cross * centre / rest
            left = max(squares - moment**2 / gram, WORTH)
            out[fault, _FIT, start] = constant - (math.log(gram * prior) + (WORTH + count) * math.log(left)) / 2
            out[fault, _MEAN, start] = moment / gram
            out[fault, _VARIANCE, start] = left / (WORTH + count) / gram
            out[fault, _BASELINE, start] = (rest * total - cross * moment / gram) / precision
        ones += first
        later += values[start]
        later_squares += first * ((values[start] - centre) ** 2 + MAX_RATIO**-2)
        out[2, _FIT, start] = -math.inf
        if ones >= 3:
            before = max(squares - later_squares, WORTH)
            rows_before = WORTH + count - ones
            fit = _log_marginal(before, rows_before) + _log_marginal(later_squares, ones)
            out[2, _FIT, start] = fit - math.log(4 * math.log(MAX_RATIO))
            out[2, _MEAN, start] = math.log(later_squares / ones * rows_before / before) / 2
            out[2, _VARIANCE, start] = (1 / ones + 1 / rows_before) / 2
    return out


@compiled
def _mixture_ends(means: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By bisection, for a mixture of normals."""
    deviations = np.sqrt(variances)
    ends = np.empty(len(ENDS))
    for place in range(len(ENDS)):
        low = (means - 4 * deviations).min()
        high = (means + 4 * deviations).max()
        for _ in range(14):
            ends[place] = (low + high) / 2
            below = 0.0
            for k in range(len(means)):
                below += weights[k] * math.erfc((means[k] - ends[place]) / deviations[k] / math.sqrt(2)) / 2
            low, high = (ends[place], high) if below < ENDS[place] else (low, ends[place])
    return ends


@compiled
def _whitened(departures: np.ndarray, first_alarm: int, carried: float) -> np.ndarray:
    white = departures.copy()
    white[1:] -= carried * departures[:-1]
    white[0] = math.nan if first_alarm else departures[0]
    # A wild cell before the event is another matter.
    earlier = white[: max(first_alarm - 3, 0)]
    centre = np.nanmean(earlier) if len(earlier) else 0.0
    for t in range(len(earlier)):
        earlier[t] = earlier[t] if abs(earlier[t] - centre) < 8 else math.nan
    return white


@compiled
def diagnose(departures: np.ndarray, first_alarm: int, noise: Noise) -> Diagnosis:
    """From a window of a sensor's departures that ends with the event."""
    n = len(departures)
    unit = noise.deviation * math.sqrt(1 - noise.carried**2)
    standard = departures / unit
    reach = max(2 * noise.deviation / unit, 1.5 * math.sqrt(np.nanmean(standard[first_alarm:] ** 2)))
    found = _by_start(_whitened(standard, first_alarm, noise.carried), noise.carried, noise.baseline / unit, reach)
    # The first alarm may have been a false one, shortly before the fault.
    lags = first_alarm - np.arange(n)
    log_weights = found[:, _FIT] + np.where(lags >= 0, -lags / noise.lag, lags / 5 - 3)
    weights = np.exp(log_weights - log_weights.max())
    fault = int(np.argmax(weights.sum(axis=1) * np.array(CHANCES)))
    chances = np.cumsum(weights[fault]) / weights[fault].sum()
    # Evenly spaced quantiles of the start stand in for all the starts.
    starts = np.searchsorted(chances, (np.arange(24) + 0.5) / 24)
    means = found[fault, _MEAN][starts]
    variances = found[fault, _VARIANCE][starts]
    even = np.full(24, 1 / 24)
    size = slope = _mixture_ends(means, variances, even)
    if fault == 1:
        size = _mixture_ends(means * (n - starts), variances * (n - starts) ** 2, even)
    baseline = unit * found[fault, _BASELINE][starts].mean()
    start = np.searchsorted(chances, np.array(ENDS))
    return Diagnosis(fault, start, np.exp(size) if fault == 2 else unit * size, unit * slope, baseline)
