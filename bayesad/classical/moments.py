"""The mean and covariance behind T², for tables with empty cells and redundant columns."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from scipy.linalg.lapack import dpstrf

from bayesad.randomness import sample_rows
from bayesad.stats.missing_cells import expected_rows, marginal_distances
from bayesad.stats.mixture.mixture import whitener_of

# A column that the others explain but for this share of its variance adds nothing.
REDUNDANT = 1e-10
EM_ROUNDS = 30
EM_ROWS = 20_000


def _by_em(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Maximum likelihood for standardised values with empty cells, with the usual n - 1 divisor."""
    values = np.ascontiguousarray(values[sample_rows(len(values), EM_ROWS)])
    n, d = values.shape
    mean = np.zeros(d)
    covariance = np.eye(d)
    for _ in range(EM_ROUNDS):
        precision = np.linalg.inv(covariance + 1e-12 * np.eye(d))
        filled, uncertainty = expected_rows(values, np.zeros((n, d), np.int8), mean, precision, np.ones(n))
        mean = filled.mean(axis=0)
        covariance = ((filled - mean).T @ (filled - mean) + uncertainty) / n
    return mean, covariance * n / (n - 1)


@dataclass(frozen=True)
class Moments:
    """A mean and covariance over the columns `used`, which leave out constant ones and copies of others."""

    used: np.ndarray
    mean: np.ndarray
    whitener: np.ndarray

    @classmethod
    def of(cls, mean: np.ndarray, covariance: np.ndarray) -> Self:
        deviations = np.sqrt(np.diag(covariance))
        varying = np.flatnonzero(deviations > 1e-14 * np.abs(mean))
        correlation = covariance[np.ix_(varying, varying)] / np.outer(deviations[varying], deviations[varying])
        _, pivots, rank, _ = dpstrf(correlation, tol=REDUNDANT, lower=1) if len(varying) else (0, varying, 0, 0)
        kept = np.sort(pivots[:rank] - 1)
        whitener = whitener_of(correlation[np.ix_(kept, kept)]) / deviations[varying[kept]]
        return cls(varying[kept], mean[varying[kept]], np.ascontiguousarray(whitener))

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        if not np.isnan(values).any():
            mean = values.mean(axis=0)
            parts = (own - mean for own in np.array_split(values, -(-len(values) // EM_ROWS)))
            return cls.of(mean, reduce(np.add, (own.T @ own for own in parts)) / (len(values) - 1))
        centre = np.nanmean(values, axis=0)
        unit = np.nanstd(values, axis=0)
        varying = unit > 1e-14 * np.abs(centre)
        mean = np.zeros(len(unit))
        covariance = np.zeros((len(unit), len(unit)))
        mean[varying], covariance[np.ix_(varying, varying)] = _by_em((values - centre)[:, varying] / unit[varying])
        return cls.of(centre + unit * mean, covariance * np.outer(unit, unit))

    @property
    def covariance(self) -> np.ndarray:
        root = np.linalg.inv(self.whitener)
        return root @ root.T

    def squared_distances(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's squared Mahalanobis distance on the cells that it has, and the number of those."""
        rows = np.ascontiguousarray(values if len(self.used) == values.shape[1] else values[:, self.used])
        distances, _, dims = marginal_distances(
            rows, np.zeros(rows.shape, np.int8), self.mean[None], self.whitener[None]
        )
        return np.where(dims > 0, distances[0], np.nan), dims

    def contributions(self, values: np.ndarray) -> np.ndarray:
        """The (n, d) drop in T² when each column alone is left out: Mason, Tracy and Young's conditional terms."""
        rows = np.ascontiguousarray(values[:, self.used])
        precision = self.whitener.T @ self.whitener
        drops = np.full(values.shape, np.nan)
        for out, row in zip(drops, rows, strict=True):
            present = ~np.isnan(row)
            own = precision if present.all() else np.linalg.inv(self.covariance[np.ix_(present, present)])
            out[self.used[present]] = (own @ (row - self.mean)[present]) ** 2 / np.diag(own)
        return drops
