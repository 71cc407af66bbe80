"""Compiled loops over rows: each cell given its partners, and which cells account for a row's oddness.

`tails` has, by series, the scale, degrees of freedom and log normalising constant of a Student-t. `wrong` has, by
entry, the log of the density of errors times their prior odds.
"""

import math

import numpy as np

from bayesad.compiling import compiled
from bayesad.stats.student import log_kernel

# A cell with these log odds is set aside, and its row judged again without it.
SET_ASIDE = -1.0
MAX_LOG_ODDS = 60.0


@compiled
def _conditional(
    partners: np.ndarray, correlations: np.ndarray, known: np.ndarray, work: np.ndarray, used: np.ndarray
) -> tuple[float, float]:
    """The mean and deviation of a series, given those partners that are not NaN in `known`, by Cholesky's method."""
    size = 0
    mean = 0.0
    variance = 1.0
    for k in range(len(partners)):
        if partners[k] < 0 or math.isnan(known[partners[k]]):
            continue
        value = known[partners[k]]
        link = correlations[0, k + 1]
        rest = 1.0
        for a in range(size):
            factor = correlations[k + 1, used[a]]
            for b in range(a):
                factor -= work[size, b] * work[a, b]
            work[size, a] = factor = factor / work[a, a]
            value = value - factor * work[a, -1]
            link = link - factor * work[a, -2]
            rest = rest - factor * factor
        root = math.sqrt(rest)
        work[size, size] = root
        work[size, -2] = link / root
        work[size, -1] = value / root
        used[size] = k + 1
        size = size + 1
        mean = mean + link * value / rest
        variance = variance - link * link / rest
    return mean, math.sqrt(variance)


@compiled
def _log_student(offset: float, deviation: float, tail: np.ndarray) -> float:
    scale = tail[0] * deviation
    dof = tail[1]
    constant = tail[2]
    return constant - math.log(scale) + log_kernel((offset / scale) ** 2, dof, 1)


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
    out = np.empty((3, len(z)))
    size = partners.shape[1]
    known = np.full(len(partners), np.nan)
    work = np.empty((size, size + 2))
    used = np.empty(size, np.int64)
    is_aside = np.zeros(len(z), np.bool_)
    rivalry = np.zeros(len(z))
    added = np.zeros(len(z))
    for row in range(len(starts) - 1):
        first = starts[row]
        end = starts[row + 1]
        changed = -1
        for i in range(first, end):
            known[series[i]] = z[i]
        while True:
            worst = -1
            highest = -np.inf
            for i in range(first, end):
                j = series[i]
                depends = changed < 0
                for k in range(size):
                    depends |= partners[j, k] == changed
                if depends:
                    mean, deviation = _conditional(partners[j], correlations[j], known, work, used)
                    out[0, i] = wrong[i] - _log_student(z[i] - mean, deviation, tails[j])
                    out[1, i] = mean
                    out[2, i] = deviation
                if not is_aside[i] and out[0, i] > max(highest, SET_ASIDE):
                    worst = i
                    highest = out[0, i]
            if worst < 0:
                break
            is_aside[worst] = True
            known[series[worst]] = np.nan
            changed = series[worst]

        for a in range(first, end):
            if not is_aside[a]:
                continue
            known[series[a]] = z[a]
            own = max(out[0, a], 0.0)
            total = 0.0
            for i in range(first, end):
                j = series[i]
                depends = False
                rivalry[i] = 0.0
                for k in range(size):
                    depends |= partners[j, k] == series[a]
                if depends and not is_aside[i]:
                    mean, deviation = _conditional(partners[j], correlations[j], known, work, used)
                    instead = wrong[i] - _log_student(z[i] - mean, deviation, tails[j])
                    rivalry[i] = max(math.exp(min(instead - own, 3.0)) - math.exp(out[0, i] - own), 0.0)
                    total += rivalry[i]
            known[series[a]] = np.nan
            rest = math.exp(-own) + total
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
    out = np.empty(len(z))
    size = partners.shape[1]
    known = np.full(len(partners), np.nan)
    work = np.empty((size, size + 2))
    used = np.empty(size, np.int64)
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
