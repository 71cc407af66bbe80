"""Methods that score a row by a weighted sum of Gaussian kernels: density estimation and the one-class SVM."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from bayesad.records import saved_as
from bayesad.scorers.builtin.distances import SAME_ROW
from bayesad.scorers.points import some_rows
from bayesad.stats.distances import LOG_2PI

MAX_KERNELS = 2000
MAX_FOR_BANDWIDTH = 500
CHUNK_ROWS = 256
BANDWIDTHS = np.geomspace(0.05, 3, 14)


def squared_distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    if rows.shape[1] < 16:
        return scipy.spatial.distance.cdist(rows, centres, "sqeuclidean")
    return np.maximum((rows**2).sum(axis=1)[:, None] - 2 * rows @ centres.T + (centres**2).sum(axis=1), 0)


def _log_density(squares: np.ndarray, weights: np.ndarray, bandwidth: float, d: int) -> np.ndarray:
    """Return the log density from squared distances, by log-sum-exp over every kernel.

    A tree would skip the far kernels, which are all that an anomaly has.
    """
    nearest = squares.min(axis=1, keepdims=True)
    sums = np.einsum("ij,j->i", np.exp((nearest - squares) / (2 * bandwidth**2)), weights)
    return np.log(sums) - nearest[:, 0] / (2 * bandwidth**2) - d * (np.log(bandwidth) + LOG_2PI / 2)


def _without_self(squares: np.ndarray, same_row: float) -> np.ndarray:
    """Set each row's squared distance to itself to infinity, in place, unless that kernel is the only one."""
    rows = np.arange(len(squares))
    nearest = squares.argmin(axis=1)
    is_self = squares[rows, nearest] < same_row**2
    squares[rows[is_self], nearest[is_self]] = np.inf if squares.shape[1] > 1 else 0
    return squares


@saved_as("scorer/kernels")
@dataclass(frozen=True)
class Kernels:
    """Minus the log density of a mixture of spherical Gaussians of one bandwidth. A row's own kernel is left out."""

    centres: np.ndarray
    weights: np.ndarray
    bandwidth: float
    same_row: float = SAME_ROW

    def score(self, points: np.ndarray) -> np.ndarray:
        log_densities = []
        for start in range(0, len(points), CHUNK_ROWS):
            squares = _without_self(squared_distances(points[start : start + CHUNK_ROWS], self.centres), self.same_row)
            log_densities.append(_log_density(squares, self.weights, self.bandwidth, points.shape[1]))
        return -np.concatenate(log_densities)


def fit_kde(points: np.ndarray, clean: bool, rng: np.random.Generator, bandwidth: float | None = None) -> Kernels:
    """Fit a kernel density. The default bandwidth has the best leave-one-out likelihood.

    Copies of a row, and the least likely 5% of the rows, are left out of that.
    """
    centres = some_rows(points, MAX_KERNELS, rng)
    weights = np.full(len(centres), 1 / len(centres))
    if bandwidth is None:
        squares = squared_distances(some_rows(centres, MAX_FOR_BANDWIDTH, rng), centres)
        squares[squares < SAME_ROW**2] = 1e6
        log_densities = [_log_density(squares, weights, candidate, points.shape[1]) for candidate in BANDWIDTHS]
        trimmed_means = [np.sort(by_row)[len(squares) // 20 :].mean() for by_row in log_densities]
        bandwidth = BANDWIDTHS[np.argmax(trimmed_means)]
    return Kernels(centres, weights, float(bandwidth))


def fit_ocsvm(points: np.ndarray, clean: bool, rng: np.random.Generator) -> Kernels:
    """Fit a one-class SVM, and score by the log of its sum of kernels.

    That ranks rows as the decision function does, but does not level off far from the data.
    """
    from sklearn.svm import OneClassSVM

    points = some_rows(points, MAX_KERNELS, rng)
    squares = squared_distances(some_rows(points, MAX_FOR_BANDWIDTH, rng), points)
    distinct = squares[squares > SAME_ROW**2]
    divisor = 8 if clean else 2
    bandwidth = np.sqrt(np.median(distinct) / divisor) if len(distinct) else 1.0
    machine = OneClassSVM(gamma=0.5 / bandwidth**2, nu=0.2 if clean else 0.5).fit(points)
    return Kernels(machine.support_vectors_, machine.dual_coef_[0] / machine.dual_coef_.sum(), float(bandwidth))


def gaussian_bandwidth(model: Any) -> float | None:
    """Return the bandwidth of a scikit-learn `KernelDensity` that `Kernels` can stand in for, or else None.

    `Kernels` has the same density, and computes it exactly far from the data.
    """
    from sklearn.neighbors import KernelDensity

    if type(model) is KernelDensity and (model.kernel, model.metric) == ("gaussian", "euclidean"):
        return None if isinstance(model.bandwidth, str) else model.bandwidth
    return None
