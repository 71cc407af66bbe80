"""Whether chains have converged, by rank-normalised R-hat and bulk effective sample size."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from bayesad.errors import InputError
from bayesad.records import saved_as

CHAINS = 4
MAX_R_HAT = 1.01
MIN_ESS = 400


@saved_as("convergence")
@dataclass(frozen=True)
class Convergence:
    """The worst R-hat and effective sample size among the monitored quantities, and the one that mixed worst.

    `sample_stats` holds the (chain, draw) statistics of NUTS, if that made the draws.
    """

    r_hat: float
    ess: float
    slowest: str
    divergences: int = 0
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, traces: dict[str, np.ndarray], sample_stats: dict[str, np.ndarray] | None = None) -> Self:
        """Diagnose `traces`, which holds a (chain, draw) array for each quantity. Constant ones are ignored."""
        from arviz_stats.base import array_stats

        names = [name for name, trace in traces.items() if np.ptp(trace) > 0]
        if not names:
            raise InputError("The draws are all equal, so there is nothing to check. Give a quantity that varies.")
        stacked = np.array([traces[name] for name in names])
        sizes = array_stats.ess(stacked)
        sample_stats = sample_stats or {}
        divergences = int(np.sum(sample_stats.get("diverging", 0)))
        r_hat = float(array_stats.rhat(stacked).max())
        return cls(r_hat, float(sizes.min()), names[sizes.argmin()], divergences, sample_stats)

    @property
    def met(self) -> bool:
        return self.r_hat <= MAX_R_HAT and self.ess >= MIN_ESS and not self.divergences

    def __str__(self) -> str:
        figures = (
            f"R-hat {self.r_hat:.3f} (at most {MAX_R_HAT}), effective sample size {self.ess:.0f} (at least {MIN_ESS})"
        )
        if self.divergences:
            figures += f", {self.divergences} divergent transitions"
        return f"converged: {figures}" if self.met else f"NOT converged: {figures}; the slowest is {self.slowest}"
