"""The classical charts that stand beside a Monitor."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtri

from bayesad.classical.mewma import SMOOTHING, mewma
from bayesad.classical.pca import Subspace
from bayesad.classical.t2 import T2Test
from bayesad.records import saved_as


@saved_as("charts")
@dataclass(frozen=True)
class Charts:
    t2_test: T2Test
    subspace: Subspace
    smoothing: float = SMOOTHING

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        return cls(T2Test.fit(values), Subspace.fit(values))

    def statistics(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """For rows in time order. T² and MEWMA are NaN where the reference was too short for them."""
        moments = self.t2_test.moments
        within, left = self.subspace.contributions(values)
        undefined = np.full(len(values), np.nan)
        return {
            "t2": undefined if moments is None else moments.squared_distances(values)[0],
            "pca_t2": within.sum(axis=1),
            "pca_q": left.sum(axis=1),
            "mewma": undefined if moments is None else mewma(moments, values, self.smoothing),
        }

    def limits(self, alpha: float) -> dict[str, float]:
        d = 0 if self.t2_test.moments is None else len(self.t2_test.moments.used)
        within, left = self.subspace.limits(alpha)
        t2, smoothed = (
            (self.t2_test.distribution.limit(alpha, d, phase=2), float(chdtri(d, alpha))) if d else (np.nan, np.nan)
        )
        return {"t2": t2, "pca_t2": within, "pca_q": left, "mewma": smoothed}
