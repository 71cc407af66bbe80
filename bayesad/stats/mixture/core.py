"""A high-breakdown fit of the normal rows, which anchors a contamination mixture's priors and its starts."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Self

import numpy as np

from bayesad.randomness import sample_rows
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.clusters import cluster_labels, is_large
from bayesad.stats.mixture.contamination import fit_contamination
from bayesad.stats.mixture.mixture import Mixture

MAX_ROWS = 2000


@dataclass(frozen=True)
class Core:
    """The contamination mixture that EM fitted to a table of `n_rows`. Its last component is the wide one."""

    mixture: Mixture
    n_rows: int

    @classmethod
    def fit(cls, cells: Cells) -> Self:
        fits = fit_contamination(cells[sample_rows(len(cells), MAX_ROWS)])
        return cls(max(fits, key=attrgetter("log_evidence")).mixture, len(cells))

    def _is_normal(self, n_normal: int) -> np.ndarray:
        """Return the mask of the normal components: those of up to `n_normal` large clusters.

        More clusters are taken if that is needed for a majority of the rows. Overlapping components count as one
        cluster, so that a flat or skewed cloud is not cut in two.
        """
        mixture = self.mixture
        labels = cluster_labels(mixture.only(slice(-1)))
        shares = np.bincount(labels, mixture.weights[:-1])
        by_size = np.argsort(-shares, kind="stable")
        n_large = int(is_large(shares * self.n_rows, self.n_rows).sum())
        n_majority = int((shares[by_size].cumsum() <= 0.5).sum()) + 1
        return np.r_[np.isin(labels, by_size[: max(min(n_normal, n_large), n_majority)]), False]

    def holds(self, cells: Cells, n_normal: int) -> np.ndarray:
        """Return the mask of the normal rows, if F0 has `n_normal` components. They are never fewer than half."""
        is_normal = self._is_normal(n_normal)
        log_joint = self.mixture.log_joint(cells)[0]
        log_odds = log_joint[~is_normal].max(axis=0) - log_joint[is_normal].max(axis=0)
        return log_odds <= max(np.median(log_odds), 0)

    def moments(self, n_normal: int, diagonal: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and covariance of the normal components taken together."""
        is_normal = self._is_normal(n_normal)
        weights = self.mixture.weights[is_normal] / self.mixture.weights[is_normal].sum()
        mean = weights @ self.mixture.means[is_normal]
        offsets = self.mixture.means[is_normal] - mean
        roots = np.linalg.inv(self.mixture.whiteners[is_normal])
        covariance = np.einsum("k,kac,kbc->ab", weights, roots, roots) + (weights * offsets.T) @ offsets
        return mean, np.diag(covariance.diagonal()) if diagonal else (covariance + covariance.T) / 2
