"""The laws of block maxima and of peaks over a threshold, whose parameters may depend on covariates.

Both come from one intensity, Λ(z) = (1 + shape (z − location) / scale)^(−1 / shape). A block's maximum stays under z
with the chance exp(−Λ(z)), and a peak passes z with the chance Λ(z), if `location` is its threshold. A bound takes away
the intensity that lies beyond it.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesad.records import saved_as
from bayesad.stats.extremes.pareto import excess_at, log_survival

BISECTIONS = 26


@saved_as("law_of_extremes")
@dataclass(frozen=True)
class Law:
    """S draws, for the upward tail. Methods take an (m, 1 + q) design whose first column is 1, and give (S, m) arrays.

    Attributes
    ----------
    location, log_scale : (S, 1 + q) coefficients
    shape : (S, 1)
    log_rate : (S, 1 + q) coefficients for the peaks or blocks in one observation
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

    def _beyond_bound(self, design: np.ndarray) -> np.ndarray | float:
        return np.exp(self._log_intensity(self.bound, design)) if np.isfinite(self.bound) else 0.0

    def rate(self, design: np.ndarray) -> np.ndarray:
        return np.exp(self.log_rate @ design.T)

    def log_density(self, values: np.ndarray, design: np.ndarray) -> np.ndarray:
        """Of (m, r) peaks or largest values, which fall along each row and may end in NaN."""
        total = 0.0
        last = 0.0
        with np.errstate(invalid="ignore", over="ignore"):
            for column in values.T:
                logs = self._log_intensity(column, design)
                is_given = ~np.isnan(column)
                total = total + np.where(is_given, (1 + self.shape) * logs - self.log_scale @ design.T, 0)  # type: ignore[assignment]
                last = np.where(is_given, logs, last)  # type: ignore[assignment]
            lost = self._beyond_bound(design)
            logs = total - (np.log1p(-lost) if self.is_pareto else np.exp(last) - lost)
        return np.where(np.isfinite(logs), logs, -np.inf)

    def chance_beyond(self, values: np.ndarray | float, design: np.ndarray) -> np.ndarray:
        """That one peak or maximum passes these."""
        with np.errstate(over="ignore", invalid="ignore"):
            lost = self._beyond_bound(design)
            intensity = np.fmax(np.exp(self._log_intensity(values, design)) - lost, 0)
            return np.minimum(intensity / (1 - lost), 1) if self.is_pareto else -np.expm1(-intensity)

    def level_at(self, chance: np.ndarray | float, design: np.ndarray) -> np.ndarray:
        """The inverse of `chance_beyond`."""
        lost = self._beyond_bound(design)
        intensity = lost + (chance * (1 - lost) if self.is_pareto else -np.log1p(-chance))
        return self.location @ design.T + excess_at(np.log(intensity), np.exp(self.log_scale @ design.T), self.shape)

    def passes(self, values: np.ndarray | float, design: np.ndarray) -> np.ndarray:
        """The (S,) mean number in one observation, where the covariates take each row of the design equally often."""
        return (self.rate(design) * self.chance_beyond(values, design)).mean(axis=1)

    def return_level(self, period: float, design: np.ndarray) -> np.ndarray:
        """The (S,) level at which `passes` is one in the period."""
        chance = np.minimum(1 / (period * self.rate(design).mean(axis=1, keepdims=True)), 1 - 1e-12)
        # Each row alone would give these levels, and the answer lies among them.
        levels = self.level_at(chance, design)
        low = levels.min(axis=1)
        high = levels.max(axis=1)
        for _ in range(BISECTIONS * (len(design) > 1)):
            middle = (low + high) / 2
            is_low = self.passes(middle[:, None], design) * period > 1
            low = np.where(is_low, middle, low)
            high = np.where(is_low, high, middle)
        return (low + high) / 2
