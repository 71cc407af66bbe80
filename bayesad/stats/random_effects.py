"""Each level's mean beside the others', allowing for its size and for the ordinary differences between levels."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from bayesad.randomness import sample_rows
from bayesad.stats.pooling import pooled_prior

# The deviation between ordinary levels, in deviations of one unit, and its prior.
TAUS = np.r_[0, np.geomspace(0.05, 20, 18)]
TAU_PRIOR = 1 / (1 + TAUS / 0.15) ** 2
# While the ordinary differences are estimated, this share of the levels may be odd, with this deviation.
ODD_SHARE = 0.05
ODD_DEVIATION = 2.0
MAX_POOLED_LEVELS = 1000
MAX_LEFT_OUT = 100


class Contrasts(NamedTuple):
    """(levels, features) arrays: the departure from the ordinary levels and its standard error, NaN where unknown.

    Both are in deviations of one unit. `between` is the part of the error's variance that no size removes.
    """

    difference: np.ndarray
    error: np.ndarray
    between: np.ndarray

    @property
    def z(self) -> np.ndarray:
        return self.difference / self.error


def _log_normal(offsets: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return -0.5 * (offsets**2 / variances + np.log(2 * np.pi * variances))


def _fits(means: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For one feature, under each τ: the (levels, τ) log-likelihoods, and the levels' weights in the centre."""
    variances = 1 / sizes[:, None] + TAUS**2
    centre = np.full(len(TAUS), np.quantile(means, 0.5, weights=np.sqrt(sizes), method="inverted_cdf"))
    for _ in range(4):
        ordinary = np.log1p(-ODD_SHARE) + _log_normal(means[:, None] - centre, variances)
        either = np.logaddexp(
            ordinary, np.log(ODD_SHARE) + _log_normal(means[:, None] - centre, 4 * variances + ODD_DEVIATION**2)
        )
        weights = (np.exp(ordinary - either) + 1e-6) / variances
        centre = means @ weights / weights.sum(axis=0)
    # The centre was fitted, as in restricted maximum likelihood.
    return either - np.log(weights.sum(axis=0)) / (2 * len(means)), weights


def contrasts(features: np.ndarray, level: np.ndarray, n_levels: int, are_shares: bool = False) -> Contrasts:
    """From (units, features) values, NaN where unknown. τ is partly pooled across the features.

    Shares are compared on the arcsine scale, on which a rare event in a small level is no surprise.
    """
    groups = pd.DataFrame(features).groupby(level)
    means, sizes, variances = (
        own.reindex(range(n_levels)).to_numpy(float) for own in (groups.mean(), groups.count(), groups.var())
    )
    sizes = np.nan_to_num(sizes)
    overall = pd.DataFrame(features).agg(["mean", "var"]).to_numpy()
    dof = np.maximum(sizes - 1, 0)
    variance = (np.nansum(variances * dof, axis=0) + 2 * overall[1]) / (dof.sum(axis=0) + 2)
    if are_shares:
        # Anscombe's correction, without which a count of 0 would seem farther out than it is.
        dispersion = np.maximum(overall[1] / (overall[0] * (1 - overall[0]) + 1e-12), 0.02)
        events = 3 / 8 * dispersion
        shares = np.where(
            means < overall[0], np.minimum((means * sizes + events) / (sizes + 2 * events), overall[0]), means
        )
        means = np.arcsin(np.sqrt(shares))
        variance = dispersion / 4
    used = np.flatnonzero((overall[1] > 1e-12) & ((sizes > 0).sum(axis=0) > 1))
    means, out = means / np.sqrt(np.where(variance > 0, variance, 1)), np.full((3, *means.shape), np.nan)

    observed = [np.flatnonzero(sizes[:, j]) for j in used]
    pooled = [levels[sample_rows(len(levels), MAX_POOLED_LEVELS)] for levels in observed]
    fits = [_fits(means[some, j], sizes[some, j]) for j, some in zip(used, pooled, strict=True)]
    totals = np.reshape([own.sum(axis=0) for own, _ in fits], (-1, len(TAUS)))
    log_prior = np.log(pooled_prior(totals - logsumexp(totals, axis=1, keepdims=True), TAU_PRIOR))
    for j, some, (by_level, weights), total in zip(used, pooled, fits, totals, strict=True):
        # Among a few levels, each is compared with what the others alone show.
        own = float(len(some) <= MAX_LEFT_OUT)
        shares = softmax(log_prior + total - (by_level if own else np.zeros((1, 1))), axis=1)
        precision = weights.sum(axis=0) - (weights if own else 0)
        centres = (means[some, j] @ weights - (means[some, j, None] * weights if own else 0)) / precision
        levels = np.flatnonzero(sizes[:, j])
        between = (shares * (TAUS**2 + np.minimum(1 / precision, 1 + TAUS**2))).sum(axis=1)
        out[0, levels, j] = means[levels, j] - (shares * centres).sum(axis=1)
        out[2, levels, j] = between
        out[1, levels, j] = np.sqrt(1 / sizes[levels, j] + between)
    return Contrasts(*out)
