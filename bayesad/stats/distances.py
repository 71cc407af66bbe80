"""Mahalanobis distances to many components, and the conditional Gaussian given some of a row's cells.

A cell is hidden if it is empty or censored, and exact otherwise.
"""

import math

import numpy as np

from bayesad.compiling import compiled, innermost

# Rows are taken in blocks, transposed, so that the innermost loops run over rows and vectorise.
BLOCK = 64
# Past this many columns, BLAS is faster.
WIDE = 48
LOG_2PI = math.log(2 * math.pi)


@compiled
def log_normal_cdf(z: float) -> float:
    if z > -30:
        return math.log(0.5 * math.erfc(-z / math.sqrt(2)))
    return -0.5 * (z * z + LOG_2PI) - math.log(-z)


@innermost
def invert_block(precision: np.ndarray, hidden: np.ndarray, covariance: np.ndarray) -> float:
    """Write the covariance of the `hidden` cells given the others, and return its log determinant."""
    size = len(hidden)
    log_det = 0.0
    for a in range(size):
        for b in range(size):
            covariance[a, b] = precision[hidden[a], hidden[b]]
    for a in range(size):  # Gauss-Jordan inversion in place; the block is positive definite.
        pivot = covariance[a, a]
        log_det -= math.log(pivot)
        covariance[a, a] = 1.0
        for b in range(size):
            covariance[a, b] /= pivot
        for c in range(size):
            if c != a:
                factor = covariance[c, a]
                covariance[c, a] = 0.0
                for b in range(size):
                    covariance[c, b] -= factor * covariance[a, b]
    return log_det


@innermost
def condition(
    row: np.ndarray,
    censoring: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    hidden: np.ndarray,
    shift: np.ndarray,
    covariance: np.ndarray,
) -> tuple[float, float]:
    """Condition one Gaussian on the exact cells of a row.

    Writes the mean (as a shift from `mean`) and covariance of the `hidden` cells into `shift` and `covariance`. Returns
    the change to the squared distance that has those cells at their means, and the log determinant of their
    covariance. Censored cells add -2 log of their probability: exactly for one, by moment matching for more.
    """
    size = len(hidden)
    gradient = covariance[-1]
    log_det = invert_block(precision, hidden, covariance)
    for a in range(size):
        total = 0.0
        for j in range(len(row)):
            if censoring[j] == 0 and not math.isnan(row[j]):
                total += precision[hidden[a], j] * (row[j] - mean[j])
        gradient[a] = total

    change = 0.0
    for a in range(size):
        shift[a] = 0.0
        for b in range(size):
            shift[a] -= covariance[a, b] * gradient[b]
        change += shift[a] * gradient[a]

    # Each censored cell truncates the Gaussian, which is then replaced by one with the same mean and covariance.
    for a in range(size):
        side = censoring[hidden[a]]
        if side == 0:
            continue
        deviation = math.sqrt(covariance[a, a])
        z = side * (mean[hidden[a]] + shift[a] - row[hidden[a]]) / deviation
        log_mass = log_normal_cdf(z)
        change -= 2 * log_mass
        hazard = math.exp(-0.5 * (z * z + LOG_2PI) - log_mass) if z > -30 else -z
        narrowing = min(hazard * (hazard + z), 0.999) if z > -30 else 0.999
        for b in range(size):
            gradient[b] = covariance[a, b] / deviation
        for b in range(size):
            shift[b] += side * hazard * gradient[b]
            for c in range(size):
                covariance[b, c] -= narrowing * gradient[b] * gradient[c]
    return change, log_det


@innermost
def find_hidden(row: np.ndarray, censoring: np.ndarray, hidden: np.ndarray) -> int:
    """Write the positions of a row's hidden cells at the start of `hidden`, and return their number."""
    size = 0
    for j in range(len(row)):
        if censoring[j] != 0 or math.isnan(row[j]):
            hidden[size] = j
            size += 1
    return size


@compiled
def squared_distances(values: np.ndarray, means: np.ndarray, whiteners: np.ndarray) -> np.ndarray:
    """Return the (K, n) values |W_k (x_i - mean_k)|² for lower triangular W_k. A NaN counts as the component's mean."""
    n, d = values.shape
    out = np.zeros((len(means), n))
    block = np.empty((d, BLOCK))
    residual = np.empty((d, BLOCK))
    whitened = np.empty(BLOCK)
    for start in range(0, n, BLOCK):
        n_rows = min(BLOCK, n - start)
        for i in range(n_rows):
            for j in range(d):
                block[j, i] = values[start + i, j]
        for k in range(len(means)):
            total = out[k, start : start + n_rows]
            for a in range(d):
                centre = means[k, a]
                for i in range(n_rows):
                    difference = block[a, i] - centre
                    residual[a, i] = 0.0 if math.isnan(difference) else difference
                    whitened[i] = 0.0
                weights = whiteners[k, a]
                n_unrolled = (a + 1) // 4 * 4
                for b in range(0, n_unrolled, 4):
                    w0, w1, w2, w3 = weights[b], weights[b + 1], weights[b + 2], weights[b + 3]
                    r0, r1, r2, r3 = residual[b], residual[b + 1], residual[b + 2], residual[b + 3]
                    for i in range(n_rows):
                        whitened[i] += (w0 * r0[i] + w1 * r1[i]) + (w2 * r2[i] + w3 * r3[i])
                for b in range(n_unrolled, a + 1):
                    w0, r0 = weights[b], residual[b]
                    for i in range(n_rows):
                        whitened[i] += w0 * r0[i]
                for i in range(n_rows):
                    total[i] += whitened[i] * whitened[i]
    return out


@compiled
def conditionals(precision: np.ndarray, offsets: np.ndarray, is_hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, d) mean and variance of each cell of a centred Gaussian, given the other cells not hidden."""
    n, d = offsets.shape
    means = np.empty((n, d))
    variances = np.empty((n, d))
    no_censoring = np.zeros(d, np.int8)
    row = np.empty(d)
    origin = np.zeros(d)
    hidden_buffer = np.empty(d, np.int64)
    covariance = np.empty((d + 1, d))
    shift = np.empty(d)
    for i in range(n):
        for j in range(d):
            row[j] = math.nan if is_hidden[i, j] else offsets[i, j]
        hidden = hidden_buffer[: find_hidden(row, no_censoring, hidden_buffer)]
        condition(row, no_censoring, origin, precision, hidden, shift, covariance)
        for a in range(len(hidden)):
            row[hidden[a]] = shift[a]
        for j in range(d):
            gradient = 0.0
            marginal_precision = precision[j, j]
            for other in range(d):
                gradient += precision[j, other] * row[other]
            for a in range(len(hidden)):
                for b in range(len(hidden)):
                    marginal_precision -= precision[j, hidden[a]] * covariance[a, b] * precision[j, hidden[b]]
            variances[i, j] = 1 / max(marginal_precision, 1e-12 * precision[j, j])
            means[i, j] = row[j] - gradient * variances[i, j]
        for a in range(len(hidden)):
            means[i, hidden[a]] = shift[a]
            variances[i, hidden[a]] = covariance[a, a]
    return means, variances
