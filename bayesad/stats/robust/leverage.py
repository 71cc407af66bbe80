"""Robust distances in a regression's covariates, which mark its leverage points (Rousseeuw and van Zomeren, 1990)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import chdtri

from bayesad.stats.robust.covariance import concentrate, consistency_factor, starting_distances
from bayesad.stats.robust.regression import is_spiked

# This share of Gaussian rows lies beyond the limit, as in that paper.
BEYOND_LIMIT = 0.025
CONCENTRATIONS = 6
# This is added to each variance, so that covariates that are collinear in half of the rows still give distances.
RIDGE = 1e-4


@dataclass(frozen=True)
class Leverage:
    """The reweighted MCD estimate of the continuous `columns` of a standardised design matrix."""

    columns: np.ndarray
    centre: np.ndarray
    whitener: np.ndarray
    limit: float

    @classmethod
    def _of_rows(cls, design: np.ndarray, columns: np.ndarray, is_kept: np.ndarray, factor: float = 1.0) -> Self:
        kept = design[np.ix_(is_kept, columns)]
        covariance = factor * np.atleast_2d(np.cov(kept.T)) + RIDGE * np.eye(len(columns))
        limit = float(np.sqrt(chdtri(len(columns), BEYOND_LIMIT)))
        return cls(columns, kept.mean(axis=0), np.linalg.inv(np.linalg.cholesky(covariance)), limit)

    @classmethod
    def fit(cls, design: np.ndarray) -> Self | None:
        """Return the estimate, or None if no column is continuous or the rows are too few."""
        columns = np.flatnonzero([not is_spiked(column) for column in design.T])
        n = len(design)
        d = len(columns)
        if d == 0 or n < 3 * (d + 1):
            return None
        share = (n + d + 1) / 2 / n

        def concentrated(start: np.ndarray) -> Any:
            distances = concentrate(
                start, lambda is_kept: cls._of_rows(design, columns, is_kept).distances(design), share, CONCENTRATIONS
            )
            return cls._of_rows(
                design, columns, distances <= np.quantile(distances, share), consistency_factor(share, d)
            )

        starts = map(concentrated, starting_distances(design[:, columns]))
        raw = max(starts, key=lambda estimate: np.log(estimate.whitener.diagonal()).sum())
        return cls._of_rows(design, columns, ~raw.is_remote(design), consistency_factor(1 - BEYOND_LIMIT, d))

    def distances(self, design: np.ndarray) -> np.ndarray:
        return np.linalg.norm((design[:, self.columns] - self.centre) @ self.whitener.T, axis=1)

    def is_remote(self, design: np.ndarray) -> np.ndarray:
        """Return the mask of the leverage points."""
        return self.distances(design) > self.limit
