"""Methods that score a row by how far it lies from others."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from bayesad.classical.moments import Moments
from bayesad.classical.t2 import T2Distribution
from bayesad.errors import InputError
from bayesad.records import saved_as
from bayesad.scorers.mixtures import fit_surrogate
from bayesad.scorers.points import some_rows
from bayesad.scorers.screening import without_gross_rows
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.em import level_frequencies
from bayesad.stats.mixture.mixture import Components, Mixture

MAX_NEIGHBOURS = 5000
# Distances below this are the row itself, up to rounding.
SAME_ROW = 1e-5


def _neighbours_for(n: int, clean: bool, usual: int) -> int:
    """Choose k. Among unlabelled rows it is larger, so that a small group of anomalies cannot fill a neighbourhood."""
    k = usual if clean else int(np.clip(n / 20, 2 * usual, 100))
    return max(min(k, n // 3), 1)


@saved_as("scorer/nearest_neighbours")
@dataclass(frozen=True)
class Neighbours:
    """The mean distance to the k nearest rows. A row is not its own neighbour."""

    points: np.ndarray
    k: int
    same_row: float = SAME_ROW

    @cached_property
    def _index(self) -> Any:
        from sklearn.neighbors import NearestNeighbors

        return NearestNeighbors(n_neighbors=self.k + 1).fit(self.points)

    def score(self, points: np.ndarray) -> np.ndarray:
        distances = self._index.kneighbors(points)[0]
        return np.where(distances[:, :1] < self.same_row, distances[:, 1:], distances[:, :-1]).mean(axis=1)


def fit_knn(points: np.ndarray, clean: bool, rng: np.random.Generator) -> Neighbours:
    points = some_rows(points, MAX_NEIGHBOURS, rng)
    return Neighbours(points, _neighbours_for(len(points), clean, 5))


@saved_as("scorer/local_outlier_factor")
@dataclass(frozen=True)
class LocalOutliers:
    """The local outlier factor, among distinct rows so that duplicates cannot make a density infinite."""

    points: np.ndarray
    k: int

    @cached_property
    def _factor(self) -> Any:
        from sklearn.neighbors import LocalOutlierFactor

        return LocalOutlierFactor(self.k, novelty=True).fit(self.points)

    def score(self, points: np.ndarray) -> np.ndarray:
        return -self._factor.score_samples(points)


def fit_lof(points: np.ndarray, clean: bool, rng: np.random.Generator) -> LocalOutliers:
    distinct = some_rows(np.unique(points.round(6), axis=0), MAX_NEIGHBOURS, rng)
    if len(distinct) < 3:
        raise InputError("lof needs at least 3 different rows. Use the default method.")
    return LocalOutliers(distinct, _neighbours_for(len(distinct), clean, 20))


@saved_as("scorer/hotelling")
@dataclass(frozen=True)
class Hotelling:
    """Half of Hotelling's T², the squared Mahalanobis distance from the mean."""

    moments: Moments

    def score(self, points: np.ndarray) -> np.ndarray:
        return self.moments.squared_distances(points)[0] / 2


def fit_hotelling(points: np.ndarray, clean: bool, rng: np.random.Generator) -> Hotelling:
    if reason := T2Distribution(len(points)).why_undefined(points.shape[1]):
        raise InputError(f"{reason} in each fold. Use the default method, or mahalanobis.")
    # The small ridge lets a change in a constant or copied column count.
    covariance = np.atleast_2d(np.cov(points, rowvar=False))
    return Hotelling(Moments.of(points.mean(axis=0), covariance + np.diag(1e-3 + 1e-9 * covariance.diagonal())))


@saved_as("scorer/nearest_cluster")
@dataclass(frozen=True)
class NearestCluster:
    """Half the robust squared Mahalanobis distance to the nearest cluster of normal rows."""

    clusters: tuple[Components, ...]

    def score(self, cells: Cells) -> np.ndarray:
        return np.min([cluster.score(cells) - cluster.log_dets[0] / 2 for cluster in self.clusters], axis=0)


def fit_mahalanobis(cells: Cells, clean: bool, rng: np.random.Generator) -> NearestCluster:
    model = fit_surrogate(cells, clean, rng)
    if not isinstance(model, Mixture):
        return NearestCluster((model,))
    clusters = tuple(
        Mixture(
            weights=np.ones(1),
            means=model.means[k : k + 1],
            whiteners=model.whiteners[k : k + 1],
            dofs=model.dofs[k : k + 1],
            levels=tuple(table[k : k + 1] for table in model.levels),
        )
        for k in range(len(model.weights))
    )
    return NearestCluster(clusters)


@saved_as("scorer/classical_distance")
@dataclass(frozen=True)
class ClassicalDistance:
    """Half a classical estimator's squared distance, up to a constant, on the coordinates that it `used`."""

    used: np.ndarray
    gaussian: Mixture

    def score(self, cells: Cells) -> np.ndarray:
        return self.gaussian.score(cells.of_columns(self.used))


def fit_classical(model: Any, cells: Cells, clean: bool, rng: np.random.Generator) -> ClassicalDistance:
    """Fit a copy of a `HotellingT2` or `RobustDistance`. Levels count by their frequencies."""
    cells = without_gross_rows(cells, clean, rng)
    moments = clone(model).fit(cells.values).moments_
    gaussian = Mixture(
        weights=np.ones(1),
        means=moments.mean[None],
        whiteners=moments.whitener[None],
        dofs=np.full(1, np.inf),
        levels=tuple(frequencies[None] for frequencies in level_frequencies(cells)),
    )
    return ClassicalDistance(moments.used, gaussian)
