"""The laws of block maxima and of peaks over a threshold, whose parameters may depend on covariates.

Both come from one intensity, Λ(z) = (1 + shape (z − location) / scale)^(−1 / shape). A block's maximum stays under z
with the chance exp(−Λ(z)), and a peak passes z with the chance Λ(z), if `location` is its threshold. A bound takes away
the intensity that lies beyond it.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesad.stats.extremes.pareto import excess_at, log_survival

BISECTIONS = 26


@dataclass(frozen=True)
class Law:
    """S draws of a generalized Pareto or generalized extreme value distribution, for an upper tail.

    Methods take an (m, 1 + q) design whose first column is 1, and return (S, m) arrays.

    Attributes
    ----------
    location, log_scale : (S, 1 + q) coefficients
    shape : (S, 1)
    log_rate : (S, 1 + q) coefficients of the log number of peaks or blocks per observation
    """

    is_pareto: bool
    location: np.ndarray
    log_scale: np.ndarray
    shape: np.ndarray
    log_rate: np.ndarray
    bound: float

    def __getitem__(self, which: Any) -> Self:
        arrays: dict[str, Any] = {
            name: getattr(self, name)[which] for name in ("location", "log_scale", "shape", "log_rate")
        }
        return replace(self, **arrays)

    def _log_intensity(self, values: np.ndarray | float, design: np.ndarray) -> np.ndarray:
        return log_survival(values - self.location @ design.T, np.exp(self.log_scale @ design.T), self.shape)

    def beyond_bound(self, design: np.ndarray) -> np.ndarray | float:
        """Return the intensity that lies beyond the bound, which is 0 if there is none."""
        return np.exp(self._log_intensity(self.bound, design)) if np.isfinite(self.bound) else 0.0

    def rate(self, design: np.ndarray) -> np.ndarray:
        return np.exp(self.log_rate @ design.T)

    def log_density(self, values: np.ndarray, design: np.ndarray) -> np.ndarray:
        """Return the log density of (m, r) peaks or largest values, which descend along each row and may end in NaN."""
        total = 0.0
        last_logs = 0.0
        with np.errstate(invalid="ignore", over="ignore"):
            for column in values.T:
                logs = self._log_intensity(column, design)
                is_given = ~np.isnan(column)
                total = total + np.where(is_given, (1 + self.shape) * logs - self.log_scale @ design.T, 0)  # type: ignore[assignment]
                last_logs = np.where(is_given, logs, last_logs)  # type: ignore[assignment]
            beyond_bound = self.beyond_bound(design)
            logs = total - (np.log1p(-beyond_bound) if self.is_pareto else np.exp(last_logs) - beyond_bound)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def chance_beyond(self, values: np.ndarray | float, design: np.ndarray) -> np.ndarray:
        """Return the probability that one peak or maximum exceeds `values`."""
        with np.errstate(over="ignore", invalid="ignore"):
            beyond_bound = self.beyond_bound(design)
            intensity = np.fmax(np.exp(self._log_intensity(values, design)) - beyond_bound, 0)
            return np.minimum(intensity / (1 - beyond_bound), 1) if self.is_pareto else -np.expm1(-intensity)

    def level_at(self, chance: np.ndarray | float, design: np.ndarray) -> np.ndarray:
        """The inverse of `chance_beyond`."""
        beyond_bound = self.beyond_bound(design)
        intensity = beyond_bound + (chance * (1 - beyond_bound) if self.is_pareto else -np.log1p(-chance))
        return self.location @ design.T + excess_at(np.log(intensity), np.exp(self.log_scale @ design.T), self.shape)

    def passes(self, values: np.ndarray | float, design: np.ndarray) -> np.ndarray:
        """Return the (S,) expected number of exceedances per observation, averaged over the rows of the design."""
        return (self.rate(design) * self.chance_beyond(values, design)).mean(axis=1)

    def return_level(self, period: float, design: np.ndarray) -> np.ndarray:
        """Return the (S,) level that is exceeded once in `period` observations, on average."""
        chance = np.minimum(1 / (period * self.rate(design).mean(axis=1, keepdims=True)), 1 - 1e-12)
        # The levels that the rows would give one at a time bracket the answer, which bisection then finds.
        levels = self.level_at(chance, design)
        low = levels.min(axis=1)
        high = levels.max(axis=1)
        for _ in range(BISECTIONS if len(design) > 1 else 0):
            middle = (low + high) / 2
            is_low = self.passes(middle[:, None], design) * period > 1
            low = np.where(is_low, middle, low)
            high = np.where(is_low, high, middle)
        return (low + high) / 2
