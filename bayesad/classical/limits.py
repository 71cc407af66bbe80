"""The distributions of Hotelling's T², for d columns and a fit to m rows, or to m subgroups of n rows."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesad.storage import stored

type Dimensions = np.ndarray | int


@stored
@dataclass(frozen=True)
class T2Law:
    """Phase I is for the rows that were fitted, and Phase II for new ones."""

    m: int
    n: int = 1

    def _f_form(self, d: Dimensions, phase: int) -> tuple[np.ndarray, np.ndarray]:
        """T² is this factor times an F variable with d and these degrees of freedom."""
        m, n, d = self.m, self.n, np.maximum(d, 1)
        if n == 1:
            return d * (m + 1) * (m - 1) / (m * (m - d)), m - d
        dof = m * (n - 1) - d + 1
        return d * (m - 1 if phase == 1 else m + 1) * (n - 1) / dof, dof

    def p_value(self, t2: np.ndarray, d: Dimensions, phase: int) -> np.ndarray:
        if self.n == 1 and phase == 1:
            return special.betaincc(d / 2, (self.m - d - 1) / 2, np.minimum(t2 * self.m / (self.m - 1) ** 2, 1))
        factor, dof = self._f_form(d, phase)
        return special.fdtrc(d, dof, t2 / factor)

    def limit(self, alpha: float, d: int, phase: int) -> float:
        if self.n == 1 and phase == 1:
            return float((self.m - 1) ** 2 / self.m * special.betainccinv(d / 2, (self.m - d - 1) / 2, alpha))
        factor, dof = self._f_form(d, phase)
        return float(factor * dof / d * (1 / special.betaincinv(dof / 2, d / 2, alpha) - 1))

    def why_undefined(self, d: int | np.integer) -> str:
        """Why there are too few rows for d columns, or "" if there are enough."""
        if self.n == 1 and self.m < d + 2:
            return f"T² needs at least {d + 2:,} rows for {d:,} columns, and there are {self.m:,}"
        if self.n > 1 and (self.m < 2 or self.m * (self.n - 1) < d):
            return f"T² for {d:,} columns needs more than {self.m:,} subgroups of {self.n:,} rows"
        return ""
