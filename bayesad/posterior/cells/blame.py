"""Compiled loops over rows: each cell given its partners, and which cells account for a row's oddness.

`tails` has, by series, the scale, degrees of freedom and log normalising constant of a Student-t. `wrong` has, by
entry, the log of the density of errors times their prior odds.
"""

import math

import numpy as np

from bayesad.compiling import compiled

# A cell with these log odds is set aside, and its row judged again without it.
SET_ASIDE = -1.0
MAX_LOG_ODDS = 60.0


@compiled
def _conditional(
    partners: np.ndarray, correlations: np.ndarray, known: np.ndarray, work: np.ndarray, used: np.ndarray
) -> tuple[float, float]:
    """The mean and deviation of a series, given those partners that are not NaN in `known`, by Cholesky's method."""
    size, mean, variance = 0, 0.0, 1.0
    for k in range(len(partners)):
        if partners[k] < 0 or math.isnan(known[partners[k]]):
            continue
        value, link, rest = known[partners[k]], correlations[0, k + 1], 1.0
        for a in range(size):
            factor = correlations[k + 1, used[a]]
            for b in range(a):
                factor -= work[size, b] * work[a, b]
            work[size, a] = factor = factor / work[a, a]
            value, link, rest = value - factor * work[a, -1], link - factor * work[a, -2], rest - factor * factor
        root = math.sqrt(rest)
        work[size, size], work[size, -2], work[size, -1], used[size] = root, link / root, value / root, k + 1
        size, mean, variance = size + 1, mean + link * value / rest, variance - link * link / rest
    return mean, math.sqrt(variance)


@compiled
def _log_student(offset: float, deviation: float, tail: np.ndarray) -> float:
    scale, dof, constant = tail[0] * deviation, tail[1], tail[2]
    return constant - math.log(scale) - 0.5 * (dof + 1) * math.log1p((offset / scale) ** 2 / dof)


@compiled
def blame(
    starts: np.ndarray,
    series: np.ndarray,
    z: np.ndarray,
    wrong: np.ndarray,
    partners: np.ndarray,
    correlations: np.ndarray,
    tails: np.ndarray,
) -> np.ndarray:
    """The (3, N) log odds that each cell is wrong, and its mean and deviation given the cells that are not.

    The oddest cell is set aside until none is left. Each of those then shares its blame with any cell that would
    account for the row as well, as either side of a broken relation does.
    """
    out, size = np.empty((3, len(z))), partners.shape[1]
    known, work, used = np.full(len(partners), np.nan), np.empty((size, size + 2)), np.empty(size, np.int64)
    is_aside, rivalry, added = np.zeros(len(z), np.bool_), np.zeros(len(z)), np.zeros(len(z))
    for row in range(len(starts) - 1):
        first, end, changed = starts[row], starts[row + 1], -1
        for i in range(first, end):
            known[series[i]] = z[i]
        while True:
            worst, highest = -1, -np.inf
            for i in range(first, end):
                j, depends = series[i], changed < 0
                for k in range(size):
                    depends |= partners[j, k] == changed
                if depends:
                    mean, deviation = _conditional(partners[j], correlations[j], known, work, used)
                    out[0, i] = wrong[i] - _log_student(z[i] - mean, deviation, tails[j])
                    out[1, i], out[2, i] = mean, deviation
                if not is_aside[i] and out[0, i] > max(highest, SET_ASIDE):
                    worst, highest = i, out[0, i]
            if worst < 0:
                break
            is_aside[worst], known[series[worst]], changed = True, np.nan, series[worst]

        for a in range(first, end):
            if not is_aside[a]:
                continue
            known[series[a]], own, total = z[a], max(out[0, a], 0.0), 0.0
            for i in range(first, end):
                j, depends, rivalry[i] = series[i], False, 0.0
                for k in range(size):
                    depends |= partners[j, k] == series[a]
                if depends and not is_aside[i]:
                    mean, deviation = _conditional(partners[j], correlations[j], known, work, used)
                    instead = wrong[i] - _log_student(z[i] - mean, deviation, tails[j])
                    rivalry[i] = max(math.exp(min(instead - own, 3.0)) - math.exp(out[0, i] - own), 0.0)
                    total += rivalry[i]
            known[series[a]], rest = np.nan, math.exp(-own) + total
            for i in range(first, end):
                added[i] += rivalry[i] / (rest + math.exp(out[0, a] - own))
            out[0, a] -= own + math.log(rest + 1e-300)
        for i in range(first, end):
            known[series[i]] = np.nan
            if added[i] > 0:
                share = min(added[i], 0.9)
                out[0, i] = math.log((math.exp(out[0, i]) + share) / (1 - share))
            out[0, i] = min(out[0, i], MAX_LOG_ODDS)
    return out


@compiled
def sequential_log_densities(
    starts: np.ndarray,
    series: np.ndarray,
    z: np.ndarray,
    wrong: np.ndarray,
    partners: np.ndarray,
    correlations: np.ndarray,
    tails: np.ndarray,
) -> np.ndarray:
    """Of each cell, right or wrong, given its partners earlier in the row. They sum to a joint density (Vecchia)."""
    out, size = np.empty(len(z)), partners.shape[1]
    known, work, used = np.full(len(partners), np.nan), np.empty((size, size + 2)), np.empty(size, np.int64)
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            j = series[i]
            mean, deviation = _conditional(partners[j], correlations[j], known, work, used)
            right = _log_student(z[i] - mean, deviation, tails[j])
            out[i] = max(right, wrong[i]) + math.log1p(math.exp(-abs(right - wrong[i])))
            known[j] = z[i] if right > wrong[i] else np.nan
        for i in range(starts[row], starts[row + 1]):
            known[series[i]] = np.nan
    return out
