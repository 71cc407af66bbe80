"""Kalman filters for chains of values y(t) = b + s(t) + e(t).

b is constant along a chain, s is an Ornstein-Uhlenbeck process, and e is white noise. `parameters` are their three
variances and the time constant of s. A state is the two means of (b, s) and the three entries of their covariance.
"""

import math

import numpy as np

from bayesad.compiling import compiled

type State = tuple[float, float, float, float, float]


@compiled
def _advance(state: State, slow: float, decay: float) -> State:
    """Make the prediction step. `slow` is the variance of s, and `decay` its autocorrelation over the step."""
    b, s, bb, bs, ss = state
    return b, decay * s, bb, decay * bs, decay * decay * (ss - slow) + slow


@compiled
def _observe(state: State, value: float, noise: float) -> tuple[State, float, float]:
    """Make the update step. Return the new state, the innovation and its variance."""
    b, s, bb, bs, ss = state
    with_b = bb + bs
    with_s = bs + ss
    innovation = value - b - s
    variance = with_b + with_s + noise
    gain_b = with_b / variance
    gain_s = with_s / variance
    updated = (
        b + gain_b * innovation,
        s + gain_s * innovation,
        bb - gain_b * with_b,
        bs - gain_b * with_s,
        ss - gain_s * with_s,
    )
    return updated, innovation, variance


@compiled
def log_likelihoods(
    values: np.ndarray, times: np.ndarray, starts: np.ndarray, groups: np.ndarray, grid: np.ndarray, out: np.ndarray
) -> None:
    """Add each chain's log-likelihood under each row of parameters in `grid` to its group's row of `out`."""
    for chain in range(len(starts) - 1):
        for point in range(len(grid)):
            between, slow, noise, time_constant = grid[point]
            state = 0.0, 0.0, between, 0.0, slow
            for i in range(starts[chain], starts[chain + 1]):
                if i > starts[chain]:
                    state = _advance(state, slow, math.exp((times[i - 1] - times[i]) / time_constant))
                state, innovation, variance = _observe(state, values[i], noise)
                out[groups[chain], point] -= 0.5 * (math.log(variance) + innovation * innovation / variance)


@compiled
def leave_one_out(
    values: np.ndarray, is_used: np.ndarray, times: np.ndarray, starts: np.ndarray, parameters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of each value, given the others of its chain that are used.

    This is the two-filter smoother. The process is the same backwards, so one filter runs each way, and their
    information adds, less the prior's.
    """
    means = np.empty(len(values))
    variances = np.empty(len(values))
    # By value: the two entries of the information vector, and the three of the precision matrix.
    information = np.zeros((len(values), 5))
    for chain in range(len(starts) - 1):
        between, slow, noise, time_constant = parameters[chain]
        first = starts[chain]
        last = starts[chain + 1] - 1
        for origin, step in ((first, 1), (last, -1)):
            state = 0.0, 0.0, between, 0.0, slow
            for i in range(origin, origin + step * (last - first + 1), step):
                if i != origin:
                    state = _advance(state, slow, math.exp(-abs(times[i] - times[i - step]) / time_constant))
                b, s, bb, bs, ss = state
                determinant = bb * ss - bs * bs
                for k, term in enumerate((ss * b - bs * s, bb * s - bs * b, ss, -bs, bb)):
                    information[i, k] += term / determinant
                if is_used[i]:
                    state = _observe(state, values[i], noise)[0]
        for i in range(first, last + 1):
            of_b, of_s, bb, bs, ss = information[i]
            bb -= 1 / between
            ss -= 1 / slow
            determinant = bb * ss - bs * bs
            means[i] = ((ss - bs) * of_b + (bb - bs) * of_s) / determinant
            variances[i] = (bb + ss - 2 * bs) / determinant + noise
    return means, variances
