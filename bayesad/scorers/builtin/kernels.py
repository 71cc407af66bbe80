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


def squared_gaps(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    if rows.shape[1] < 16:
        return scipy.spatial.distance.cdist(rows, centres, "sqeuclidean")
    return np.maximum((rows**2).sum(axis=1)[:, None] - 2 * rows @ centres.T + (centres**2).sum(axis=1), 0)


def _log_density(gaps: np.ndarray, weights: np.ndarray, bandwidth: float, d: int) -> np.ndarray:
    """By log-sum-exp over every kernel. A tree would skip the far ones, which are all that an anomaly has."""
    nearest = gaps.min(axis=1, keepdims=True)
    sums = np.einsum("ij,j->i", np.exp((nearest - gaps) / (2 * bandwidth**2)), weights)
    return np.log(sums) - nearest[:, 0] / (2 * bandwidth**2) - d * (np.log(bandwidth) + LOG_2PI / 2)


def _without_self(gaps: np.ndarray, same_row: float) -> np.ndarray:
    rows = np.arange(len(gaps))
    nearest = gaps.argmin(axis=1)
    gaps[rows, nearest] = np.where(
        gaps[rows, nearest] < same_row**2, np.inf if gaps.shape[1] > 1 else 0, gaps[rows, nearest]
    )
    return gaps


@saved_as("scorer/kernels")
@dataclass(frozen=True)
class Kernels:
    """Minus the log of a mixture of equal round Gaussians. A row's own kernel is left out."""

    centres: np.ndarray
    weights: np.ndarray
    bandwidth: float
    same_row: float = SAME_ROW

    def score(self, points: np.ndarray) -> np.ndarray:
        parts = (
            squared_gaps(points[start : start + CHUNK_ROWS], self.centres)
            for start in range(0, len(points), CHUNK_ROWS)
        )
        return -np.concatenate(
            [
                _log_density(_without_self(gaps, self.same_row), self.weights, self.bandwidth, points.shape[1])
                for gaps in parts
            ]
        )


def fit_kde(points: np.ndarray, clean: bool, rng: np.random.Generator, bandwidth: float | None = None) -> Kernels:
    """The bandwidth has the best leave-one-out likelihood. Copies of a row, and the worst 5%, have no say."""
    centres = some_rows(points, MAX_KERNELS, rng)
    weights = np.full(len(centres), 1 / len(centres))
    if bandwidth is None:
        gaps = squared_gaps(some_rows(centres, MAX_FOR_BANDWIDTH, rng), centres)
        gaps[gaps < SAME_ROW**2] = 1e6
        fits = [
            np.sort(_log_density(gaps, weights, own, points.shape[1]))[len(gaps) // 20 :].mean() for own in BANDWIDTHS
        ]
        bandwidth = BANDWIDTHS[np.argmax(fits)]
    return Kernels(centres, weights, float(bandwidth))


def fit_ocsvm(points: np.ndarray, clean: bool, rng: np.random.Generator) -> Kernels:
    """The log of the decision function ranks rows as the function does, and does not level off far from the data."""
    from sklearn.svm import OneClassSVM

    points = some_rows(points, MAX_KERNELS, rng)
    gaps = squared_gaps(some_rows(points, MAX_FOR_BANDWIDTH, rng), points)
    bandwidth = (
        np.sqrt(np.median(gaps[gaps > SAME_ROW**2]) / (8 if clean else 2)) if (gaps > SAME_ROW**2).any() else 1.0
    )
    machine = OneClassSVM(gamma=0.5 / bandwidth**2, nu=0.2 if clean else 0.5).fit(points)
    return Kernels(machine.support_vectors_, machine.dual_coef_[0] / machine.dual_coef_.sum(), float(bandwidth))


def gaussian_bandwidth(model: Any) -> float | None:
    """The bandwidth of a scikit-learn `KernelDensity` whose density `Kernels` equals, and computes exactly far out."""
    from sklearn.neighbors import KernelDensity

    if type(model) is KernelDensity and (model.kernel, model.metric) == ("gaussian", "euclidean"):
        return None if isinstance(model.bandwidth, str) else model.bandwidth
    return None
