"""The contamination mixture's own posterior for a row, with its assumptions taken as true."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesad.stats.cells import Cells
from bayesad.stats.mixture.contamination import ContaminationFit
from bayesad.stats.mixture.density import normalise
from bayesad.stats.mixture.mixture import Mixture
from bayesad.workers import in_chunks


@dataclass(frozen=True)
class ContaminationModel:
    """A mixture over some `columns`. Its first `n_normal` components are F0, and its last is the wide one."""

    mixture: Mixture
    columns: np.ndarray
    n_normal: int

    @classmethod
    def of_table(cls, fit: ContaminationFit, columns: np.ndarray) -> Self:
        return cls(fit.mixture, columns, fit.n_large)

    @classmethod
    def of_reference(cls, fit: ContaminationFit, columns: np.ndarray, rate: float) -> Self:
        """Every cluster of a clean reference is normal, and p is what the user expects of new rows."""
        clusters = fit.mixture.weights[:-1]
        weights = np.r_[(1 - rate) * clusters / clusters.sum(), rate]
        return cls(replace(fit.mixture, weights=weights), columns, fit.n_clusters)

    @property
    def clusters(self) -> Mixture:
        """The components but the wide one."""
        return self.mixture.only(slice(-1))

    def _memberships(self, adjusted: Cells) -> np.ndarray:
        numbers = adjusted.numbers_only().of_columns(self.columns)
        return np.where(numbers.is_blank(), np.nan, normalise(self.mixture.log_joint(numbers)[0])[0])

    def probability(self, adjusted: Cells) -> np.ndarray:
        """NaN for a row that has none of the columns."""
        return in_chunks(lambda rows: self._memberships(adjusted[rows])[self.n_normal :].sum(axis=0), len(adjusted), -1)

    def components(self, adjusted: Cells) -> np.ndarray:
        """Each row's likeliest component."""
        return in_chunks(lambda rows: self._memberships(adjusted[rows]).argmax(axis=0), len(adjusted), -1)
