"""What happened in an event: a Bayesian comparison of a shift, a drift and a change of noise, each from any row.

The sensor's departures from its usual level are AR(1) about an uncertain baseline. Their whitened values are then a
regression for each start, whose marginal likelihood has a closed form.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from bayesad.compiling import compiled
from bayesad.posterior.probabilities import CREDIBLE_QUANTILES

FAULTS = ("shift", "drift", "noise")
PRIOR_PROBABILITIES = (0.5, 0.25, 0.25)
# A change of noise multiplies the deviation by a factor that is log-uniform between 1 / MAX_RATIO and MAX_RATIO.
MAX_RATIO = 32.0
# The degrees of freedom of the variance's prior: the reference's deviation is worth this many rows of the window.
PRIOR_DOF = 30.0
# A step of this many deviations of the innovations is abrupt.
ABRUPT = 3.0
# Only this many of the last such steps are tried as the end of a fault.
MAX_RETURNS = 5
# A posterior is summed up by these quantiles.
QUANTILES = (0.5, *CREDIBLE_QUANTILES)
# The indices along the second axis of what `_by_start` returns.
_LOG_MARGINAL, _MEAN, _VARIANCE, _BASELINE = range(4)


class NoiseModel(NamedTuple):
    """A sensor's AR(1) noise, and the priors under which its events are diagnosed.

    Attributes
    ----------
    deviation, autocorrelation : the noise's standard deviation and lag-1 autocorrelation
    baseline_deviation : the prior standard deviation of the sensor's level before the fault
    mean_lag : the prior mean of the number of rows from the start of a fault to its first alarm
    """

    deviation: float
    autocorrelation: float
    baseline_deviation: float
    mean_lag: float


class FaultEstimate(NamedTuple):
    """The most probable kind of fault, with the posterior `QUANTILES` of its start, size and slope.

    Attributes
    ----------
    fault : an index into `FAULTS`
    start : positions in the window
    size : a shift's size, a drift's total so far, or the ratio of the noise's deviations
    slope, baseline : a drift's change per row, and the posterior mean of the departure from which it began
    """

    fault: int
    start: np.ndarray
    size: np.ndarray
    slope: np.ndarray
    baseline: float


@compiled
def _log_marginal(squares: float, count: float) -> float:
    """Return the log marginal likelihood of normal errors with an unknown variance, up to a constant for each row."""
    return math.lgamma(count / 2) - count / 2 * math.log(squares)


@compiled
def _by_start(
    white: np.ndarray, autocorrelation: float, baseline_deviation: float, size_deviation: float
) -> np.ndarray:
    """Return the (faults, 4, starts) log marginal likelihood, size's mean and variance, and baseline's mean.

    The size of a shift or drift has a normal prior, under which the last departure has the deviation `size_deviation`.
    The size of a change of noise is the log ratio of the deviations.
    """
    n = len(white)
    whitened_one = 1 - autocorrelation
    out = np.zeros((len(FAULTS), 4, n))
    is_known = ~np.isnan(white)
    values = np.where(is_known, white, 0.0)
    count = is_known.sum()
    total = values.sum()
    precision = count * whitened_one**2 + 1 / baseline_deviation**2
    centre = whitened_one**2 * total / precision
    squares = PRIOR_DOF + (values * values).sum() - centre * total
    constant = math.lgamma((PRIOR_DOF + count) / 2)
    # Sums over the rows after the start: of their ages (distances from it) to the powers 0, 1 and 2, and of their
    # values, values times ages, and squared residuals.
    n_later = ages = ages_squared = later_sum = later_moment = later_squares = 0.0
    for start in range(n - 1, -1, -1):
        ages_squared += 2 * ages + n_later
        ages += n_later
        later_moment += later_sum
        start_is_known = is_known[start]
        for fault in range(2):
            # The regressor is 1 at the start, and then `level + slope × age`.
            level, slope = (1.0, whitened_one) if fault else (whitened_one, 0.0)
            prior_variance = (size_deviation / (n - start)) ** 2 if fault else size_deviation**2
            cross = whitened_one * (start_is_known + level * n_later + slope * ages)
            gram = start_is_known + level**2 * n_later + 2 * level * slope * ages + slope**2 * ages_squared
            gram += 1 / prior_variance - cross**2 / precision
            moment = values[start] + level * later_sum + slope * later_moment - cross * centre / whitened_one
            residual_squares = max(squares - moment**2 / gram, PRIOR_DOF)
            out[fault, _LOG_MARGINAL, start] = (
                constant - (math.log(gram * prior_variance) + (PRIOR_DOF + count) * math.log(residual_squares)) / 2
            )
            out[fault, _MEAN, start] = moment / gram
            out[fault, _VARIANCE, start] = residual_squares / (PRIOR_DOF + count) / gram
            out[fault, _BASELINE, start] = (whitened_one * total - cross * moment / gram) / precision
        n_later += start_is_known
        later_sum += values[start]
        later_squares += start_is_known * ((values[start] - centre) ** 2 + MAX_RATIO**-2)
        out[2, _LOG_MARGINAL, start] = -math.inf
        if n_later >= 3:
            earlier_squares = max(squares - later_squares, PRIOR_DOF)
            rows_before = PRIOR_DOF + count - n_later
            log_marginal = _log_marginal(earlier_squares, rows_before) + _log_marginal(later_squares, n_later)
            out[2, _LOG_MARGINAL, start] = log_marginal - math.log(4 * math.log(MAX_RATIO))
            out[2, _MEAN, start] = math.log(later_squares / n_later * rows_before / earlier_squares) / 2
            out[2, _VARIANCE, start] = (1 / n_later + 1 / rows_before) / 2
    return out


@compiled
def _mixture_quantiles(means: np.ndarray, variances: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the `QUANTILES` of a mixture of normals, by bisection."""
    deviations = np.sqrt(variances)
    quantiles = np.empty(len(QUANTILES))
    for q in range(len(QUANTILES)):
        low = (means - 4 * deviations).min()
        high = (means + 4 * deviations).max()
        for _ in range(14):
            quantiles[q] = (low + high) / 2
            cdf = 0.0
            for k in range(len(means)):
                cdf += weights[k] * math.erfc((means[k] - quantiles[q]) / deviations[k] / math.sqrt(2)) / 2
            low, high = (quantiles[q], high) if cdf < QUANTILES[q] else (low, quantiles[q])
    return quantiles


@compiled
def _whitened(departures: np.ndarray, first_alarm: int, autocorrelation: float) -> np.ndarray:
    """Return the innovations of the AR(1) model."""
    white = departures.copy()
    white[1:] -= autocorrelation * departures[:-1]
    white[0] = math.nan if first_alarm else departures[0]
    # A wild cell before the event is not part of it, and is left out.
    earlier = white[: max(first_alarm - 3, 0)]
    centre = np.nanmean(earlier) if len(earlier) else 0.0
    for t in range(len(earlier)):
        earlier[t] = earlier[t] if abs(earlier[t] - centre) < 8 else math.nan
    return white


@register_jitable
def _innovation_deviation(noise: NoiseModel) -> float:
    return noise.deviation * math.sqrt(1 - noise.autocorrelation**2)


def rows_before_return(departures: np.ndarray, first_alarm: int, noise: NoiseModel) -> int:
    """Return how many rows of the window precede an abrupt return to the usual level, or all of them if it has none.

    Alarms outlast a fault by some rows, and that one large step among them would pass for a change of noise.
    """
    steps = np.nan_to_num(departures[1:] - noise.autocorrelation * departures[:-1]) * np.sign(departures[:-1])
    for end in 1 + np.flatnonzero(steps < -ABRUPT * _innovation_deviation(noise))[-MAX_RETURNS:]:
        during = departures[first_alarm:end]
        # Noise crosses the usual level again and again, whereas a shift or a drift keeps to one side until it ends.
        is_one_sided = len(during) > 3 and abs(np.nanmean(np.sign(during))) > 0.8
        if is_one_sided and np.nanmax(np.abs(departures[end:])) < 0.75 * abs(departures[end - 1]):
            return int(end)
    return len(departures)


@compiled
def diagnose(departures: np.ndarray, first_alarm: int, noise: NoiseModel) -> FaultEstimate:
    """Estimate the fault from a window of one sensor's departures that ends with the event."""
    n = len(departures)
    unit = _innovation_deviation(noise)
    standard = departures / unit
    size_deviation = max(2 * noise.deviation / unit, 1.5 * math.sqrt(np.nanmean(standard[first_alarm:] ** 2)))
    white = _whitened(standard, first_alarm, noise.autocorrelation)
    by_start = _by_start(white, noise.autocorrelation, noise.baseline_deviation / unit, size_deviation)
    # The first alarm may have been a false one, shortly before the fault.
    lags = first_alarm - np.arange(n)
    log_weights = by_start[:, _LOG_MARGINAL] + np.where(lags >= 0, -lags / noise.mean_lag, lags / 5 - 3)
    weights = np.exp(log_weights - log_weights.max())
    fault = int(np.argmax(weights.sum(axis=1) * np.array(PRIOR_PROBABILITIES)))
    start_cdf = np.cumsum(weights[fault]) / weights[fault].sum()
    # Evenly spaced quantiles of the start stand in for all the starts.
    starts = np.searchsorted(start_cdf, (np.arange(24) + 0.5) / 24)
    means = by_start[fault, _MEAN][starts]
    variances = by_start[fault, _VARIANCE][starts]
    equal_weights = np.full(24, 1 / 24)
    size = slope = _mixture_quantiles(means, variances, equal_weights)
    if fault == 1:
        size = _mixture_quantiles(means * (n - starts), variances * (n - starts) ** 2, equal_weights)
    baseline = unit * by_start[fault, _BASELINE][starts].mean()
    start = np.searchsorted(start_cdf, np.array(QUANTILES))
    return FaultEstimate(fault, start, np.exp(size) if fault == 2 else unit * size, unit * slope, baseline)
