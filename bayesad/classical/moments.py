"""The mean and covariance behind T², for tables with empty cells and redundant columns."""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from scipy.linalg.lapack import dpstrf

from bayesad.randomness import sample_rows
from bayesad.stats.missing_cells import expected_rows, marginal_distances
from bayesad.stats.mixture.mixture import whitener_of

# A column is redundant if the others leave less than this share of its variance unexplained.
REDUNDANT = 1e-10
EM_ROUNDS = 30
EM_ROWS = 20_000


def _by_em(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and covariance of standardised values with empty cells, by EM, with the usual n - 1 divisor."""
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
        """Keep the columns that vary and that a pivoted Cholesky decomposition finds linearly independent."""
        deviations = np.sqrt(np.diag(covariance))
        varying = np.flatnonzero(deviations > 1e-14 * np.abs(mean))
        correlation = covariance[np.ix_(varying, varying)] / np.outer(deviations[varying], deviations[varying])
        _, pivots, rank, _ = dpstrf(correlation, tol=REDUNDANT, lower=1) if len(varying) else (0, varying, 0, 0)
        kept = np.sort(pivots[:rank] - 1)
        whitener = whitener_of(correlation[np.ix_(kept, kept)]) / deviations[varying[kept]]
        return cls(varying[kept], mean[varying[kept]], np.ascontiguousarray(whitener))

    @classmethod
    def pooled(cls, means: np.ndarray, residuals: np.ndarray) -> Self:
        """Estimate them from the means of equal subgroups, and from each row's departure from its subgroup's mean."""
        return cls.of(means.mean(axis=0), residuals.T @ residuals / (len(residuals) - len(means)))

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        if not np.isnan(values).any():
            mean = values.mean(axis=0)
            chunks = np.array_split(values, -(-len(values) // EM_ROWS))
            centred_chunks = (chunk - mean for chunk in chunks)
            scatter = reduce(np.add, (centred.T @ centred for centred in centred_chunks))
            return cls.of(mean, scatter / (len(values) - 1))
        centre = np.nanmean(values, axis=0)
        deviations = np.nanstd(values, axis=0)
        varying = deviations > 1e-14 * np.abs(centre)
        mean = np.zeros(len(deviations))
        covariance = np.zeros((len(deviations), len(deviations)))
        mean[varying], covariance[np.ix_(varying, varying)] = _by_em(
            (values - centre)[:, varying] / deviations[varying]
        )
        return cls.of(centre + deviations * mean, covariance * np.outer(deviations, deviations))

    @property
    def covariance(self) -> np.ndarray:
        root = np.linalg.inv(self.whitener)
        return root @ root.T

    def squared_distances(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's squared Mahalanobis distance on the cells that it has, and the number of those."""
        rows = np.ascontiguousarray(values if len(self.used) == values.shape[1] else values[:, self.used])
        distances, _, dims = marginal_distances(
            rows, np.zeros(rows.shape, np.int8), self.mean[None], self.whitener[None]
        )
        return np.where(dims > 0, distances[0], np.nan), dims

    def contributions(self, values: np.ndarray) -> np.ndarray:
        """Return the (n, d) fall in T² when one column is left out: Mason, Tracy and Young's conditional terms."""
        rows = np.ascontiguousarray(values[:, self.used])
        precision = self.whitener.T @ self.whitener
        drops = np.full(values.shape, np.nan)
        for row_drops, row in zip(drops, rows, strict=True):
            present = ~np.isnan(row)
            row_precision = precision if present.all() else np.linalg.inv(self.covariance[np.ix_(present, present)])
            row_drops[self.used[present]] = (row_precision @ (row - self.mean)[present]) ** 2 / np.diag(row_precision)
        return drops
