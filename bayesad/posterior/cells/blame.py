"""Compiled loops over rows: each cell given its partners, and which cells account for a row's oddness.

The N cells are in order of row, and `starts` says where each row begins. By cell, `series` has its series, `z` its
standard score, and `log_wrong` the log of the density of errors times their prior odds. `partners` and `correlations`
are as in `Partners`. `tails` has, by series, the scale, degrees of freedom and log normalising constant of a Student-t,
and the series' variance given all of its partners.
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
    partners: np.ndarray,
    correlations: np.ndarray,
    tail: np.ndarray,
    known: np.ndarray,
    work: np.ndarray,
    used: np.ndarray,
) -> tuple[float, float]:
    """Return a series' Gaussian conditional mean and standard deviation, given the partners not NaN in `known`.

    The partners' Cholesky factor is built in `work`, a row at a time. The last two columns hold each partner's whitened
    correlation with the series and its whitened value. `used` is scratch space for the partners' positions.
    """
    n_used = 0
    mean = 0.0
    variance = 1.0
    for k in range(len(partners)):
        if partners[k] < 0 or math.isnan(known[partners[k]]):
            continue
        value = known[partners[k]]
        covariance = correlations[0, k + 1]
        pivot = 1.0
        for a in range(n_used):
            factor = correlations[k + 1, used[a]]
            for b in range(a):
                factor -= work[n_used, b] * work[a, b]
            factor /= work[a, a]
            work[n_used, a] = factor
            value -= factor * work[a, -1]
            covariance -= factor * work[a, -2]
            pivot -= factor * factor
        root = math.sqrt(pivot)
        work[n_used, n_used] = root
        work[n_used, -2] = covariance / root
        work[n_used, -1] = value / root
        used[n_used] = k + 1
        n_used += 1
        mean += covariance * value / pivot
        variance -= covariance * covariance / pivot
    # The Student-t's scale was fitted to what all the partners leave. It must not shrink an absent one's part.
    return mean, math.sqrt(variance + max(variance - tail[3], 0.0) * max(1 / tail[0] ** 2 - 1, 0.0))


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
    log_wrong: np.ndarray,
    partners: np.ndarray,
    correlations: np.ndarray,
    tails: np.ndarray,
) -> np.ndarray:
    """Return the (3, N) log odds that each cell is wrong, and its mean and deviation given the cells that are not.

    The oddest cell is set aside until none is left. Each of those then shares its blame with any cell that would
    account for the row as well, as either side of a broken relation does.
    """
    out = np.empty((3, len(z)))
    n_partners = partners.shape[1]
    known = np.full(len(partners), np.nan)
    work = np.empty((n_partners, n_partners + 2))
    used = np.empty(n_partners, np.int64)
    is_aside = np.zeros(len(z), np.bool_)
    rival_odds = np.zeros(len(z))
    shared_blame = np.zeros(len(z))
    for row in range(len(starts) - 1):
        first = starts[row]
        end = starts[row + 1]
        changed = -1
        for i in range(first, end):
            known[series[i]] = z[i]
        # Set aside the oddest cell, and judge again the cells that have it as a partner.
        while True:
            worst = -1
            highest = -np.inf
            for i in range(first, end):
                j = series[i]
                depends = changed < 0
                for k in range(n_partners):
                    depends |= partners[j, k] == changed
                if depends:
                    mean, deviation = _conditional(partners[j], correlations[j], tails[j], known, work, used)
                    out[0, i] = log_wrong[i] - _log_student(z[i] - mean, deviation, tails[j])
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

        # Put each such cell back, to find its rivals: the cells that would then look wrong instead.
        for suspect in range(first, end):
            if not is_aside[suspect]:
                continue
            known[series[suspect]] = z[suspect]
            # The odds below are divided by exp(log_scale), so that they cannot overflow.
            log_scale = max(out[0, suspect], 0.0)
            total_rival_odds = 0.0
            for i in range(first, end):
                j = series[i]
                depends = False
                rival_odds[i] = 0.0
                for k in range(n_partners):
                    depends |= partners[j, k] == series[suspect]
                if depends and not is_aside[i]:
                    mean, deviation = _conditional(partners[j], correlations[j], tails[j], known, work, used)
                    log_odds_instead = log_wrong[i] - _log_student(z[i] - mean, deviation, tails[j])
                    rival_odds[i] = max(
                        math.exp(min(log_odds_instead - log_scale, 3.0)) - math.exp(out[0, i] - log_scale), 0.0
                    )
                    total_rival_odds += rival_odds[i]
            known[series[suspect]] = np.nan
            against = math.exp(-log_scale) + total_rival_odds
            for i in range(first, end):
                shared_blame[i] += rival_odds[i] / (against + math.exp(out[0, suspect] - log_scale))
            out[0, suspect] -= log_scale + math.log(against + 1e-300)
        for i in range(first, end):
            known[series[i]] = np.nan
            if shared_blame[i] > 0:
                share = min(shared_blame[i], 0.9)
                out[0, i] = math.log((math.exp(out[0, i]) + share) / (1 - share))
            out[0, i] = min(out[0, i], MAX_LOG_ODDS)
    return out


@compiled
def sequential_log_densities(
    starts: np.ndarray,
    series: np.ndarray,
    z: np.ndarray,
    log_wrong: np.ndarray,
    partners: np.ndarray,
    correlations: np.ndarray,
    tails: np.ndarray,
) -> np.ndarray:
    """Return each cell's log density, right or wrong, given its partners earlier in the row.

    A row's terms sum to its joint log density (Vecchia's approximation), but for the prior chance that a cell is right.
    """
    log_densities = np.empty(len(z))
    n_partners = partners.shape[1]
    known = np.full(len(partners), np.nan)
    work = np.empty((n_partners, n_partners + 2))
    used = np.empty(n_partners, np.int64)
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            j = series[i]
            mean, deviation = _conditional(partners[j], correlations[j], tails[j], known, work, used)
            log_right = _log_student(z[i] - mean, deviation, tails[j])
            log_densities[i] = max(log_right, log_wrong[i]) + math.log1p(math.exp(-abs(log_right - log_wrong[i])))
            known[j] = z[i] if log_right > log_wrong[i] else np.nan
        for i in range(starts[row], starts[row + 1]):
            known[series[i]] = np.nan
    return log_densities
