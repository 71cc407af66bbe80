"""Partial pooling of a parameter that takes values on a grid."""

import numpy as np
from scipy.special import softmax

from bayesad.stats.two_groups import mixing_weights

# The starting prior counts for this many groups.
PRIOR_GROUPS = 2.0


def pooled_prior(log_likelihoods: np.ndarray, prior: np.ndarray, iterations: int = 10) -> np.ndarray:
    """Estimate the parameter's distribution among groups by EM, from their (groups, grid) log-likelihoods."""
    prior = prior / prior.sum()
    return mixing_weights(softmax(log_likelihoods, axis=1).T, prior, PRIOR_GROUPS * prior, iterations)


def pooled_posterior(log_likelihoods: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the (groups, grid) empirical Bayes posteriors. A group with little data follows the others."""
    is_informed = np.ptp(log_likelihoods, axis=1) > 0
    return softmax(log_likelihoods + np.log(pooled_prior(log_likelihoods[is_informed], prior)), axis=1)
