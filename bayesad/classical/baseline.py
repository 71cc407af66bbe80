"""The T² test that stands beside every Bayesian result."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtrc

from bayesad.classical.limits import T2Law
from bayesad.classical.moments import Moments
from bayesad.storage import stored


@stored
@dataclass(frozen=True)
class Baseline:
    """T² on the numeric columns in their own units. Without `moments` it is undefined, and `note` says why."""

    law: T2Law
    moments: Moments | None
    note: str = ""

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        values = values[~np.isnan(values).all(axis=1)]
        law = T2Law(len(values))
        n_varying = np.count_nonzero(np.nanmax(values, axis=0) > np.nanmin(values, axis=0)) if len(values) else 0
        if note := law.why_undefined(n_varying) if n_varying else "T² needs a numeric column that varies":
            return cls(law, None, note)
        moments = Moments.fit(values)
        return cls(law, moments) if len(moments.used) else cls(law, None, "T² needs a numeric column that varies")

    def test(self, values: np.ndarray, were_fitted: bool | np.ndarray) -> dict[str, np.ndarray]:
        """T² with its chi-square and exact p-values: Phase I for rows that were fitted, and Phase II for others."""
        if self.moments is None:
            return {name: np.full(len(values), np.nan) for name in ("t2", "t2_p_chi2", "t2_p_exact")}
        t2, dims = self.moments.squared_distances(values)
        exact, were_fitted = np.empty(len(values)), np.broadcast_to(were_fitted, len(values))
        for phase, rows in (1, were_fitted), (2, ~were_fitted):
            exact[rows] = self.law.p_value(t2[rows], dims[rows], phase)
        return {"t2": t2, "t2_p_chi2": chdtrc(dims, t2), "t2_p_exact": exact}
