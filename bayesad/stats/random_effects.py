"""A random-effects comparison of each level's mean with those of the other levels.

It allows for a level's size, and for τ, the standard deviation between ordinary levels. A unit is one independent
observation, such as a patient.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from bayesad.randomness import sample_rows
from bayesad.stats.pooling import pooled_prior

# The grid of τ, in standard deviations of one unit, and its prior.
TAUS = np.r_[0, np.geomspace(0.05, 20, 18)]
TAU_PRIOR = 1 / (1 + TAUS / 0.15) ** 2
# While τ is estimated, this share of the levels may be outliers, which have this further standard deviation.
ODD_SHARE = 0.05
ODD_DEVIATION = 2.0
# τ is estimated from at most this many levels.
MAX_POOLED_LEVELS = 1000
# With up to this many levels, each is left out of the fit that it is compared with.
MAX_LEFT_OUT = 100


class Contrasts(NamedTuple):
    """Each level's departure from the ordinary levels, and its standard error, as (levels, features) arrays.

    Both are in standard deviations of one unit, and NaN where unknown. `between` is the part of the squared error that
    does not shrink with the level's size.
    """

    difference: np.ndarray
    error: np.ndarray
    between: np.ndarray

    @property
    def z(self) -> np.ndarray:
        return self.difference / self.error


def _log_normal(offsets: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return -0.5 * (offsets**2 / variances + np.log(2 * np.pi * variances))


def _fit_each_tau(means: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one feature's (levels, τ) log-likelihoods, and the levels' weights in the robust centre for each τ."""
    variances = 1 / sizes[:, None] + TAUS**2
    centre = np.full(len(TAUS), np.quantile(means, 0.5, weights=np.sqrt(sizes), method="inverted_cdf"))
    for _ in range(4):
        log_ordinary = np.log1p(-ODD_SHARE) + _log_normal(means[:, None] - centre, variances)
        log_density = np.logaddexp(
            log_ordinary, np.log(ODD_SHARE) + _log_normal(means[:, None] - centre, 4 * variances + ODD_DEVIATION**2)
        )
        weights = (np.exp(log_ordinary - log_density) + 1e-6) / variances
        centre = means @ weights / weights.sum(axis=0)
    # The last term allows for the fitted centre, as restricted maximum likelihood does.
    return log_density - np.log(weights.sum(axis=0)) / (2 * len(means)), weights


def _level_moments(
    features: np.ndarray, level: np.ndarray, n_levels: int, are_shares: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (levels, features) standardised means and sizes, and the features in which levels can be compared."""
    groups = pd.DataFrame(features).groupby(level)
    means = groups.mean().reindex(range(n_levels)).to_numpy(float)
    sizes = np.nan_to_num(groups.count().reindex(range(n_levels)).to_numpy(float))
    variances = groups.var().reindex(range(n_levels)).to_numpy(float)
    grand_mean, grand_variance = pd.DataFrame(features).agg(["mean", "var"]).to_numpy()
    dof = np.maximum(sizes - 1, 0)
    variance = (np.nansum(variances * dof, axis=0) + 2 * grand_variance) / (dof.sum(axis=0) + 2)
    if are_shares:
        # Without Anscombe's correction, a count of 0 would seem farther out than it is.
        dispersion = np.maximum(grand_variance / (grand_mean * (1 - grand_mean) + 1e-12), 0.02)
        pseudocount = 3 / 8 * dispersion
        corrected = np.minimum((means * sizes + pseudocount) / (sizes + 2 * pseudocount), grand_mean)
        means = np.arcsin(np.sqrt(np.where(means < grand_mean, corrected, means)))
        variance = dispersion / 4
    comparable = np.flatnonzero((grand_variance > 1e-12) & ((sizes > 0).sum(axis=0) > 1))
    return means / np.sqrt(np.where(variance > 0, variance, 1)), sizes, comparable


def contrasts(features: np.ndarray, level: np.ndarray, n_levels: int, are_shares: bool = False) -> Contrasts:
    """Compare the levels in (units, features) values, which are NaN where unknown. τ is partly pooled over features.

    Shares are compared on the arcsine scale, on which a rare event in a small level is no surprise.
    """
    means, sizes, comparable = _level_moments(features, level, n_levels, are_shares)
    observed = [np.flatnonzero(sizes[:, j]) for j in comparable]
    samples = [levels[sample_rows(len(levels), MAX_POOLED_LEVELS)] for levels in observed]
    fits = [_fit_each_tau(means[sample, j], sizes[sample, j]) for j, sample in zip(comparable, samples, strict=True)]
    totals = np.reshape([log_likelihoods.sum(axis=0) for log_likelihoods, _ in fits], (-1, len(TAUS)))
    log_prior = np.log(pooled_prior(totals - logsumexp(totals, axis=1, keepdims=True), TAU_PRIOR))

    difference, error, between = np.full((3, *means.shape), np.nan)
    for j, sample, (log_likelihoods, weights), total in zip(comparable, samples, fits, totals, strict=True):
        log_posterior = (log_prior + total)[None]
        precision = weights.sum(axis=0)
        weighted_sum = means[sample, j] @ weights
        if len(sample) <= MAX_LEFT_OUT:
            log_posterior = log_posterior - log_likelihoods
            precision = precision - weights
            weighted_sum = weighted_sum - means[sample, j, None] * weights
        tau_posterior = softmax(log_posterior, axis=1)
        centres = weighted_sum / precision
        levels = np.flatnonzero(sizes[:, j])
        difference[levels, j] = means[levels, j] - (tau_posterior * centres).sum(axis=1)
        between[levels, j] = (tau_posterior * (TAUS**2 + np.minimum(1 / precision, 1 + TAUS**2))).sum(axis=1)
        error[levels, j] = np.sqrt(1 / sizes[levels, j] + between[levels, j])
    return Contrasts(difference, error, between)
