"""The classical charts that stand beside a Monitor."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

from bayesad.classical.mewma import SMOOTHING, mewma
from bayesad.classical.pca import Subspace
from bayesad.classical.t2 import T2Test


@dataclass(frozen=True)
class Charts:
    """Hotelling's T², the PCA charts and a MEWMA, fitted to the reference."""

    t2_test: T2Test
    subspace: Subspace
    smoothing: float = SMOOTHING

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        return cls(T2Test.fit(values), Subspace.fit(values))

    def statistics(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return each chart's statistic for rows in time order. Too short a reference leaves T² and MEWMA NaN."""
        moments = self.t2_test.moments
        t2_parts, q_parts = self.subspace.contributions(values)
        undefined = np.full(len(values), np.nan)
        return {
            "t2": undefined if moments is None else moments.squared_distances(values)[0],
            "pca_t2": t2_parts.sum(axis=1),
            "pca_q": q_parts.sum(axis=1),
            "mewma": undefined if moments is None else mewma(moments, values, self.smoothing),
        }

    def limits(self, alpha: float) -> dict[str, float]:
        d = 0 if self.t2_test.moments is None else len(self.t2_test.moments.used)
        pca_t2, pca_q = self.subspace.limits(alpha)
        t2 = self.t2_test.distribution.limit(alpha, d, phase=2) if d else np.nan
        smoothed = float(chdtri(d, alpha)) if d else np.nan
        return {"t2": t2, "pca_t2": pca_t2, "pca_q": pca_q, "mewma": smoothed}
