"""A row's posterior probability of being anomalous under the contamination mixture, taken as the true model."""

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
        """Build the model of a clean reference: every cluster is normal, and p is the `rate` expected of new rows."""
        clusters = fit.mixture.weights[:-1]
        weights = np.r_[(1 - rate) * clusters / clusters.sum(), rate]
        return cls(replace(fit.mixture, weights=weights), columns, fit.n_clusters)

    @property
    def clusters(self) -> Mixture:
        """All the components except the wide one."""
        return self.mixture.only(slice(-1))

    def _responsibilities(self, adjusted: Cells) -> np.ndarray:
        numbers = adjusted.numbers_only().of_columns(self.columns)
        return np.where(numbers.is_blank(), np.nan, normalise(self.mixture.log_joint(numbers)[0])[0])

    def probability(self, adjusted: Cells) -> np.ndarray:
        """Return each row's probability of being anomalous, or NaN if it has none of the columns."""
        return in_chunks(
            lambda rows: self._responsibilities(adjusted[rows])[self.n_normal :].sum(axis=0), len(adjusted), -1
        )

    def components(self, adjusted: Cells) -> np.ndarray:
        """Return each row's likeliest component."""
        return in_chunks(lambda rows: self._responsibilities(adjusted[rows]).argmax(axis=0), len(adjusted), -1)
