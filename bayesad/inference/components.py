"""One mixture with fixed parameters, and the densities that it gives to rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import gammaln

from bayesad.inference.distances import LOG_2PI, marginal_distances
from bayesad.storage import stored
from bayesad.tables.cells import Cells


def whitener_of(covariance: np.ndarray) -> np.ndarray:
    """The lower triangular W for which W'W is the inverse of `covariance`."""
    return dtrtri(np.linalg.cholesky(covariance), lower=1)[0] if covariance.size else covariance


def log_det_of(whiteners: np.ndarray) -> np.ndarray:
    """The log determinant of each covariance."""
    return -2 * np.log(np.diagonal(whiteners, axis1=-2, axis2=-1)).sum(axis=-1)


def log_elliptical(distances: np.ndarray, log_dets: np.ndarray, dims: np.ndarray, dof: float) -> np.ndarray:
    """The Student-t log density at given squared distances, or the Gaussian one if `dof` is infinite."""
    if np.isinf(dof):
        return -0.5 * (distances + log_dets + dims * LOG_2PI)
    sizes = np.arange(np.max(dims, initial=0) + 1)
    constant = gammaln((dof + sizes) / 2) - gammaln(dof / 2) - sizes / 2 * np.log(dof * np.pi)
    return constant[dims] - 0.5 * (log_dets + (dof + dims) * np.log1p(distances / dof))


def normalise(log_terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of the terms along the first axis, and the log of their sum."""
    top = log_terms.max(axis=0)
    terms = np.exp(log_terms - top)
    # Added one by one, so that a row's sum does not depend on how many rows come with it.
    total = sum(terms[1:], terms[0])
    return terms / total, top + np.log(total)


@stored
@dataclass(frozen=True)
class Components:
    """K components over d numeric columns. Categories are independent within a component.

    Attributes
    ----------
    weights : (K,)
    means : (K, d)
    whiteners : (K, d, d), as from `whitener_of`
    levels : for each category column, the (K, levels) probabilities
    """

    weights: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray
    levels: tuple[np.ndarray, ...] = ()

    @cached_property
    def log_dets(self) -> np.ndarray:
        return log_det_of(self.whiteners)

    @cached_property
    def precisions(self) -> np.ndarray:
        return self.whiteners.transpose(0, 2, 1) @ self.whiteners

    @cached_property
    def spreads(self) -> np.ndarray:
        """The (K, d) standard deviation of each column by itself."""
        return np.sqrt((np.linalg.inv(self.whiteners) ** 2).sum(axis=2))

    @cached_property
    def _log_levels(self) -> list[np.ndarray]:
        # The added last column is the one that the code of an empty cell, -1, picks.
        return [np.pad(np.log(table), ((0, 0), (0, 1))) for table in self.levels]

    def _log_weight_and_levels(self, cells: Cells) -> np.ndarray:
        terms = (table[:, codes] for table, codes in zip(self._log_levels, cells.codes.T, strict=True))
        return sum(terms, np.log(self.weights)[:, None])

    def log_joint(self, cells: Cells, dof: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Log weight times density (K, n), the squared distances (K, n), and the exact cells per row (n,)."""
        distances, hidden_log_dets, n_exact = marginal_distances(cells.values, cells.sides, self.means, self.whiteners)
        density = log_elliptical(distances, self.log_dets[:, None] - hidden_log_dets, n_exact, dof)
        return density + self._log_weight_and_levels(cells), distances, n_exact

    def surprise(self, cells: Cells) -> np.ndarray:
        """Minus the log Gaussian mixture density, with incomplete rows put on the scale of complete ones.

        An incomplete row gets the surprise of a complete row that is as far into the tail, so one threshold gives
        both the same false alarm rate.
        """
        d = cells.n_numbers
        distances, hidden_log_dets, n_exact = marginal_distances(cells.values, cells.sides, self.means, self.whiteners)
        hidden_part = 0.5 * (hidden_log_dets + (d - n_exact) * LOG_2PI)
        base = self._log_weight_and_levels(cells) - 0.5 * (self.log_dets[:, None] + d * LOG_2PI)
        shares, log_density = normalise(base - 0.5 * distances + hidden_part)

        partial = np.flatnonzero((n_exact < d) | (cells.codes < 0).any(axis=1))
        if len(partial):
            n_present = d - np.isnan(cells.values[partial]).sum(axis=1)
            # The square root of a chi-square variable with k degrees of freedom is about N(sqrt(k - 1/2), 1/2).
            lift = np.sqrt(max(d - 0.5, 0)) - np.sqrt(np.maximum(n_present - 0.5, 0))
            unseen = hidden_part[:, partial] + lift * (np.sqrt(distances[:, partial]) + lift / 2)
            for table, codes in zip(self.levels, cells.codes[partial].T, strict=True):
                unseen -= (table * np.log(table)).sum(axis=1, keepdims=True) * (codes < 0)
            log_density[partial] -= sum(shares[:, partial] * unseen)
        return -log_density
