"""One mixture with fixed parameters, and the densities that it gives to rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.linalg.lapack import dtrtri

from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.stats.distances import conditionals
from bayesad.stats.missing_cells import marginal_distances
from bayesad.stats.mixture.density import NONE_HIDDEN, normalise, weighted_log_densities


def whitener_of(covariance: np.ndarray) -> np.ndarray:
    """Return the lower triangular W for which W'W is the inverse of `covariance`."""
    return dtrtri(np.linalg.cholesky(covariance), lower=1)[0] if covariance.size else covariance


def log_det_of(whiteners: np.ndarray) -> np.ndarray:
    """Return the log determinant of each covariance, given its whitener."""
    return -2 * np.log(np.diagonal(whiteners, axis1=-2, axis2=-1)).sum(axis=-1)


class Components(ABC):
    """K Student-t or Gaussian components, however their scale matrices are held. Subclasses are dataclasses."""

    weights: np.ndarray
    means: np.ndarray
    dofs: np.ndarray
    levels: tuple[np.ndarray, ...]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @cached_property
    @abstractmethod
    def log_dets(self) -> np.ndarray:
        """The (K,) log determinants of the scale matrices."""

    @cached_property
    @abstractmethod
    def spreads(self) -> np.ndarray:
        """The (K, d) marginal standard deviations, or scales for a Student-t."""

    @abstractmethod
    def distances(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the squared distances, hidden log determinants and exact counts that `marginal_distances` defines."""

    @abstractmethod
    def widened(self, factor: float) -> Self:
        """Return these components with every standard deviation multiplied by the factor."""

    @abstractmethod
    def whitened(self, k: int, offsets: np.ndarray) -> np.ndarray:
        """Return complete (n, d) offsets from component k's mean, in coordinates in which it is spherical."""

    @abstractmethod
    def precision_rows(self, k: int, columns: np.ndarray) -> np.ndarray:
        """Return the rows of component k's inverse scale matrix that belong to these columns."""

    @abstractmethod
    def conditionals(self, k: int, offsets: np.ndarray, is_hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's Gaussian mean and variance under component k, given its row's other cells not hidden.

        `offsets` are the (n, d) departures from the component's mean.
        """

    def with_dof(self, dof: float) -> Self:
        return replace(self, dofs=np.full(len(self.weights), float(dof)))

    @cached_property
    def log_scales(self) -> np.ndarray:
        return np.log(self.weights) - self.log_dets / 2

    @cached_property
    def _log_levels(self) -> list[np.ndarray]:
        # The added last column is the one that the code of an empty cell, -1, picks.
        return [np.pad(np.log(table), ((0, 0), (0, 1))) for table in self.levels]

    def _log_levels_of(self, codes: np.ndarray) -> np.ndarray | int:
        return sum(table[:, column] for table, column in zip(self._log_levels, codes.T, strict=True))

    def _terms(
        self, cells: Cells, distances: np.ndarray, hidden_log_dets: np.ndarray, n_exact: np.ndarray
    ) -> np.ndarray:
        terms = weighted_log_densities(distances, hidden_log_dets, n_exact, self.log_scales, self.dofs)
        return terms + self._log_levels_of(cells.codes) if self.levels else terms

    def log_joint(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the (K, n) logs of weight times density, the (K, n) squared distances, and the (n,) exact counts."""
        distances, hidden_log_dets, n_exact = self.distances(cells)
        return self._terms(cells, distances, hidden_log_dets, n_exact), distances, n_exact

    def log_joint_if_complete(self, cells: Cells, distances: np.ndarray) -> np.ndarray:
        """Return the log joint of complete rows that lie as far into each component's tail as these incomplete ones."""
        d = cells.n_numbers
        n_present = cells.n_present
        # The square root of a chi-square variable with k degrees of freedom is about N(sqrt(k - 1/2), 1/2).
        lift = np.sqrt(max(d - 0.5, 0)) - np.sqrt(np.maximum(n_present - 0.5, 0))
        # A Student-t row's absent cells are as much wider than usual as its present ones suggest.
        if np.isfinite(self.dofs).any():
            lift = lift * np.sqrt(1 + (distances - n_present) / (self.dofs[:, None] + n_present))
        lifted = np.ascontiguousarray((np.sqrt(distances) + lift) ** 2)
        terms = weighted_log_densities(lifted, NONE_HIDDEN, np.full(len(cells), d), self.log_scales, self.dofs)
        for table, codes in zip(self.levels, cells.codes.T, strict=True):
            terms += (table * np.log(table)).sum(axis=1, keepdims=True) * (codes < 0)
        return terms + self._log_levels_of(cells.codes)

    def score(self, cells: Cells) -> np.ndarray:
        """Return minus the log density, with incomplete rows put on the scale of complete ones.

        An incomplete row gets the score of a complete row that is as far into the tail, so one threshold gives both
        the same false alarm rate.
        """
        terms, distances, n_exact = self.log_joint(cells)
        responsibilities, log_density = normalise(terms)
        incomplete = np.flatnonzero((n_exact < cells.n_numbers) | (cells.codes < 0).any(axis=1))
        if len(incomplete):
            complete = self.log_joint_if_complete(cells[incomplete], distances[:, incomplete])
            log_density[incomplete] += sum(responsibilities[:, incomplete] * (complete - terms[:, incomplete]))
        return -log_density


@saved_as("mixture/dense")
@dataclass(frozen=True)
class Mixture(Components):
    """K Student-t or Gaussian components over d numeric columns. Categories are independent within a component.

    Attributes
    ----------
    weights : (K,)
    means : (K, d)
    whiteners : (K, d, d), as from `whitener_of`
    dofs : (K,) degrees of freedom, infinite for a Gaussian
    levels : for each category column, the (K, levels) probabilities
    """

    weights: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray
    dofs: np.ndarray
    levels: tuple[np.ndarray, ...] = ()

    @cached_property
    def log_dets(self) -> np.ndarray:
        return log_det_of(self.whiteners)

    @cached_property
    def precisions(self) -> np.ndarray:
        return self.whiteners.transpose(0, 2, 1) @ self.whiteners

    @cached_property
    def spreads(self) -> np.ndarray:
        return np.sqrt((np.linalg.inv(self.whiteners) ** 2).sum(axis=2))

    def distances(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return marginal_distances(cells.values, cells.censoring, self.means, self.whiteners)

    def only(self, components: np.ndarray | slice) -> "Mixture":
        """Return some of the components, without the categories. Their weights are not renormalised."""
        return Mixture(
            self.weights[components], self.means[components], self.whiteners[components], self.dofs[components]
        )

    @staticmethod
    def joined(mixtures: Sequence["Mixture"]) -> "Mixture":
        """Concatenate the mixtures' components, without the categories. Their weights are not renormalised."""
        return Mixture(
            weights=np.concatenate([mixture.weights for mixture in mixtures]),
            means=np.concatenate([mixture.means for mixture in mixtures]),
            whiteners=np.concatenate([mixture.whiteners for mixture in mixtures]),
            dofs=np.concatenate([mixture.dofs for mixture in mixtures]),
        )

    def rounded_log_joint(self, cells: Cells) -> np.ndarray:
        """Return the log joint with each squared distance averaged over the rounding error, which caps the density."""
        distances, hidden_log_dets, n_exact = self.distances(cells)
        distances += (self.precisions.diagonal(axis1=1, axis2=2) @ cells.rounding_variance)[:, None]
        return self._terms(cells, distances, hidden_log_dets, n_exact)

    def widened(self, factor: float) -> Self:
        return replace(self, whiteners=self.whiteners / factor)

    def whitened(self, k: int, offsets: np.ndarray) -> np.ndarray:
        return offsets @ self.whiteners[k].T

    def precision_rows(self, k: int, columns: np.ndarray) -> np.ndarray:
        return self.precisions[k, columns]

    def conditionals(self, k: int, offsets: np.ndarray, is_hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return conditionals(self.precisions[k], offsets, is_hidden)
