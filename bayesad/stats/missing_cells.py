"""Gaussian conditioning for many incomplete rows. Rows with the same empty cells share one matrix inversion."""

import math

import numpy as np
from numba.extending import register_jitable

from bayesad.compiling import compiled, innermost
from bayesad.stats.distances import BLOCK, WIDE, condition, find_hidden, invert_block, squared_distances

# Patterns of empty cells are hashed to this prime number of values.
PATTERNS = 2053


@compiled
def by_pattern(values: np.ndarray, censoring: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort the incomplete rows into runs that have the same empty cells, and return that order and the runs' bounds.

    A run has at most BLOCK rows, and a row with a censored cell is a run by itself.
    """
    n, d = values.shape
    keys = np.empty(n, np.int64)
    is_censored = np.zeros(n, np.int64)
    for i in range(n):
        key = 0
        n_empty = 0
        for j in range(d):
            key = 2 * key % PATTERNS + math.isnan(values[i, j])
            n_empty += math.isnan(values[i, j])
            is_censored[i] |= censoring[i, j] != 0
        keys[i] = key + 1 if n_empty or is_censored[i] else 0
    # This is a counting sort by key. Complete rows have key 0, so they come first and are dropped.
    places = np.zeros(PATTERNS + 3, np.int64)
    order = np.empty(n, np.int64)
    for i in range(n):
        places[keys[i] + 1] += 1
    for key in range(1, len(places)):
        places[key] += places[key - 1]
    n_complete = places[1]
    for i in range(n):
        order[places[keys[i]]] = i
        places[keys[i]] += 1
    order = order[n_complete:]
    starts = np.empty(n + 1, np.int64)
    n_runs = 0
    for place in range(len(order)):
        i = order[place]
        previous = order[place - 1]
        is_new = place == 0 or place - starts[n_runs - 1] == BLOCK or is_censored[i] + is_censored[previous] > 0
        for j in range(d):
            is_new |= math.isnan(values[i, j]) != math.isnan(values[previous, j])
        starts[n_runs] = place
        n_runs += is_new
    starts[n_runs] = len(order)
    return order, starts[: n_runs + 1]


@innermost
def _gather(values: np.ndarray, rows: np.ndarray, block: np.ndarray) -> None:
    """Copy some rows into the columns of `block`."""
    for i in range(len(rows)):
        for j in range(values.shape[1]):
            block[j, i] = values[rows[i], j]


@innermost
def _condition_run(
    row: np.ndarray,
    censoring: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    hidden: np.ndarray,
    covariance: np.ndarray,
    n: int,
    work: np.ndarray,
) -> float:
    """Apply `condition` to the n rows that are the columns of work[0]. `row` is the first of them.

    The shifts are written to work[2], and the changes to work[3, 0].
    """
    block, gradients, shifts, changes = work[0], work[1], work[2], work[3, 0]
    if n == 1:
        shift = covariance[-1]
        changes[0], log_det = condition(row, censoring, mean, precision, hidden, shift, covariance[:-1])
        for a in range(len(hidden)):
            shifts[a, 0] = shift[a]
        return log_det
    log_det = invert_block(precision, hidden, covariance)
    for a in range(len(hidden)):
        for i in range(n):
            gradients[a, i] = 0.0
            shifts[a, i] = 0.0
        for j in range(len(row)):
            weight = precision[hidden[a], j]
            centre = mean[j]
            for i in range(0 if math.isnan(row[j]) else n):
                gradients[a, i] += weight * (block[j, i] - centre)
    changes[:n] = 0.0
    for a in range(len(hidden)):
        for b in range(len(hidden)):
            weight = covariance[a, b]
            for i in range(n):
                shifts[a, i] -= weight * gradients[b, i]
        for i in range(n):
            changes[i] += shifts[a, i] * gradients[a, i]
    return log_det


@register_jitable
def no_e_step() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.empty(0), np.empty((0, 0)), np.empty((0, 0))


@compiled
def condition_rows(
    values: np.ndarray,
    censoring: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    distances: np.ndarray,
    e_step: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> np.ndarray:
    """Add the changes that `condition` gives to the (K, n) distances, and return its log determinants.

    `e_step` is `no_e_step()`, or for one component the rows' weights and the two arrays that `expected_rows` returns.
    One function does both jobs, since each copy of this loop takes a second to compile.
    """
    weights, filled, uncertainty = e_step
    d = values.shape[1]
    order, starts = by_pattern(values, censoring)
    hidden_buffer = np.empty(d, np.int64)
    covariance = np.empty((d + 2, d))
    work = np.empty((4, d, BLOCK))
    log_dets = np.zeros(distances.shape)
    for run in range(len(starts) - 1):
        rows = order[starts[run] : starts[run + 1]]
        row = values[rows[0]]
        sides = censoring[rows[0]]
        hidden = hidden_buffer[: find_hidden(row, sides, hidden_buffer)]
        _gather(values, rows, work[0])
        for k in range(len(means)):
            log_det = _condition_run(row, sides, means[k], precisions[k], hidden, covariance, len(rows), work)
            for place in range(len(rows)):
                i = rows[place]
                distances[k, i] = max(distances[k, i] + work[3, 0, place], 0.0)
                log_dets[k, i] = log_det
        for a in range(len(hidden) if len(weights) else 0):
            weight = 0.0
            for place in range(len(rows)):
                weight += weights[rows[place]]
                filled[rows[place], hidden[a]] = means[0, hidden[a]] + work[2, a, place]
            for b in range(len(hidden)):
                uncertainty[hidden[a], hidden[b]] += weight * covariance[a, b]
    return log_dets


def expected_rows(
    values: np.ndarray, censoring: np.ndarray, mean: np.ndarray, precision: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows with hidden cells at their conditional means, and the weighted sum of those cells' covariances.

    This is the E step of EM for a Gaussian with missing data.
    """
    filled = values.copy()
    uncertainty = np.zeros(precision.shape)
    distances = np.zeros((1, len(values)))
    condition_rows(values, censoring, mean[None], precision[None], distances, (weights, filled, uncertainty))
    return filled, uncertainty


@innermost
def _count_exact(values: np.ndarray, censoring: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(values)):
        for j in range(values.shape[1]):
            counts[i] += (censoring[i, j] == 0) & (not math.isnan(values[i, j]))


def _by_matrix_products(values: np.ndarray, means: np.ndarray, whiteners: np.ndarray) -> np.ndarray:
    """Return the same as `squared_distances`, but by BLAS."""
    is_empty = np.isnan(values)
    whitened = (
        whitener @ np.where(is_empty, 0, values - mean).T for mean, whitener in zip(means, whiteners, strict=True)
    )
    return np.array([np.einsum("ij,ij->j", residuals, residuals) for residuals in whitened])


def marginal_distances(
    values: np.ndarray, censoring: np.ndarray, means: np.ndarray, whiteners: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the squared Mahalanobis distances to K components, with each row's hidden cells integrated out.

    Returns
    -------
    distances : (K, n) squared distances
    hidden_log_dets : (K, n) log determinants of the hidden cells' covariance given the exact ones
    n_exact : (n,) exact cells per row
    """
    values = np.ascontiguousarray(values)
    censoring = np.ascontiguousarray(censoring)
    n_exact = np.zeros(len(values), np.int64)
    _count_exact(values, censoring, n_exact)
    measure = _by_matrix_products if values.shape[1] > WIDE else squared_distances
    distances = measure(np.where(censoring, np.nan, values) if censoring.any() else values, means, whiteners)
    if n_exact.min(initial=values.shape[1]) == values.shape[1]:
        return distances, np.zeros(distances.shape), n_exact
    precisions = whiteners.transpose(0, 2, 1) @ whiteners
    hidden_log_dets = condition_rows(values, censoring, means, precisions, distances, no_e_step())
    return distances, hidden_log_dets, n_exact
