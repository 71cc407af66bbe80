"""The mixture's log density. EM, Gibbs sampling, WAIC and scoring all call this one definition."""

import numpy as np

from bayesad.compiling import compiled
from bayesad.stats.student import log_kernel, log_normaliser

# Stands for `hidden_log_dets` where every cell is exact.
NONE_HIDDEN = np.empty((0, 0))


@compiled
def weighted_log_densities(
    distances: np.ndarray, hidden_log_dets: np.ndarray, dims: np.ndarray, log_scales: np.ndarray, dofs: np.ndarray
) -> np.ndarray:
    """Return log(wₖ t(x | μₖ, Σₖ, νₖ)) as a (K, n) array, over the cells that each row has.

    `distances`, `hidden_log_dets` and `dims` are as from `marginal_distances`. `log_scales` is log wₖ − log|Σₖ| / 2.
    """
    n_components, n = distances.shape
    terms = np.empty((n_components, n))
    if not n:
        return terms
    # Numba takes half a second to compile an array's `min` and `max`.
    min_dims = max_dims = dims[0]
    for i in range(n):
        min_dims = min(min_dims, dims[i])
        max_dims = max(max_dims, dims[i])
    constants = np.empty(max_dims + 1)
    for k in range(n_components):
        dof = dofs[k]
        squares = distances[k]
        out = terms[k]
        for n_dims in range(min_dims, max_dims + 1):
            constants[n_dims] = log_scales[k] + log_normaliser(dof, n_dims)
        if min_dims == max_dims:  # This loop vectorises.
            constant = constants[max_dims]
            for i in range(n):
                out[i] = constant + log_kernel(squares[i], dof, max_dims)
        else:
            for i in range(n):
                out[i] = constants[dims[i]] + log_kernel(squares[i], dof, dims[i])
        for i in range(hidden_log_dets.shape[1]):
            out[i] += hidden_log_dets[k, i] / 2
    return terms


def normalise(log_terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the softmax and the log-sum-exp along the first axis, such as responsibilities and log densities."""
    top = log_terms.max(axis=0)
    terms = np.exp(log_terms - top)
    # The terms are added one by one, so that a row's sum does not depend on how many rows come with it.
    total = sum(terms[1:], terms[0])
    return terms / total, top + np.log(total)
