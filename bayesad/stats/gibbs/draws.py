"""Posterior draws of a mixture, and what they say about rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesad.stats.cells import Cells
from bayesad.stats.mixture.density import normalise
from bayesad.stats.mixture.mixture import Mixture, log_det_of

# Rows are taken in chunks, so that no array of draws × components × rows has more entries than this.
MAX_ENTRIES = 1_000_000
_ARRAYS = ("weights", "means", "whiteners", "dofs")


@dataclass(frozen=True)
class Draws:
    """S draws, chain after chain, of C components. Those past the first `n_normal` are the anomalies.

    Attributes
    ----------
    weights : (S, C), summing to 1 over all components
    means : (S, C, d)
    whiteners : (S, C, d, d)
    dofs : (S, C), infinite for a Gaussian
    """

    weights: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray
    dofs: np.ndarray
    n_normal: int
    n_chains: int

    def __len__(self) -> int:
        return len(self.weights)

    def _select(self, index: tuple | np.ndarray) -> Self:
        arrays: dict[str, Any] = {name: np.ascontiguousarray(getattr(self, name)[index]) for name in _ARRAYS}
        return replace(self, **arrays)

    def thinned(self, max_draws: int) -> Self:
        return self._select(np.unique(np.linspace(0, len(self) - 1, max_draws).astype(int)))

    def averaged(self) -> Self:
        """Return the mean of the draws as a single draw. They must have been relabelled first."""
        return replace(self, **{name: getattr(self, name).mean(axis=0, keepdims=True) for name in _ARRAYS})

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.n_chains, -1, *values.shape[1:])

    @property
    def rates(self) -> np.ndarray:
        """The share of anomalies, p, in each draw."""
        return self.weights[:, self.n_normal :].sum(axis=1)

    @cached_property
    def covariances(self) -> np.ndarray:
        roots = np.linalg.inv(self.whiteners)
        return roots @ roots.swapaxes(-1, -2)

    def normal_only(self) -> Self:
        """Return the draws of F0: the normal components, with weights that sum to 1."""
        normal = self._select((slice(None), slice(self.n_normal)))
        return replace(normal, weights=normal.weights / normal.weights.sum(axis=1, keepdims=True))

    def pooled(self) -> Mixture:
        """All draws as one large mixture, whose density is the posterior predictive."""
        d = self.means.shape[2]
        means = self.means.reshape(-1, d)
        whiteners = self.whiteners.reshape(-1, d, d)
        return Mixture(self.weights.ravel() / len(self), means, whiteners, self.dofs.ravel())

    def in_order(self) -> Self:
        """Return the draws with their normal components sorted by the mean of the first column."""
        order = np.tile(np.arange(self.weights.shape[1]), (len(self), 1))
        order[:, : self.n_normal] = self.means[:, : self.n_normal, 0].argsort(axis=1)
        return self._select((np.arange(len(self))[:, None], order))

    def relabelled(self, pivot: int) -> Self:
        """Undo label switching, by matching each draw's normal components to those of draw `pivot`.

        The pivot's components are sorted by the mean of the first column.
        """
        k = self.n_normal
        order = np.tile(np.arange(self.weights.shape[1]), (len(self), 1))
        if k > 1:
            pivot_order = np.argsort(self.means[pivot, :k, 0])
            offsets = self.means[:, None, :k] - self.means[pivot, pivot_order][:, None]
            log_dets = log_det_of(self.whiteners[:, :k])
            costs = np.log1p(
                (np.einsum("jab,sjkb->sjka", self.whiteners[pivot, pivot_order], offsets) ** 2).sum(axis=3)
            )
            costs += (log_dets[:, None] - log_dets[pivot, pivot_order][:, None]) ** 2 / (4 * self.means.shape[2])
            order[:, :k] = [linear_sum_assignment(cost)[1] for cost in costs]
        return self._select((np.arange(len(self))[:, None], order))

    def log_terms(self, cells: Cells) -> Iterator[np.ndarray]:
        """Log weight times density, as a (C, S, rows) array for each chunk of rows."""
        pooled = replace(self.pooled(), weights=self.weights.ravel())
        step = max(MAX_ENTRIES // self.weights.size, 16)
        for start in range(0, len(cells), step):
            terms = pooled.rounded_log_joint(cells[start : start + step])
            yield terms.reshape(*self.weights.shape, -1).swapaxes(0, 1)

    def log_likelihoods(self, cells: Cells) -> Iterator[np.ndarray]:
        """The pointwise log-likelihood, as an (S, rows) array for each chunk of rows."""
        return (normalise(terms)[1] for terms in self.log_terms(cells))

    def memberships(self, cells: Cells) -> np.ndarray:
        """The (n, C) posterior probability that each row belongs to each component."""
        return np.hstack([normalise(terms)[0].mean(axis=1) for terms in self.log_terms(cells)]).T

    def simulate(self, which: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Simulate one row from each of the draws numbered in `which`, and return the rows and their components."""
        labels = (self.weights.cumsum(axis=1)[which, :-1] < rng.random((len(which), 1))).sum(axis=1)
        roots = np.linalg.inv(self.whiteners)
        noise = rng.standard_normal((len(which), self.means.shape[2]))
        offsets = sum(roots[which, labels, :, b] * noise[:, b, None] for b in range(noise.shape[1]))
        dofs = np.minimum(self.dofs[which, labels], 1e12)
        return self.means[which, labels] + offsets * np.sqrt(dofs / rng.chisquare(dofs))[:, None], labels
