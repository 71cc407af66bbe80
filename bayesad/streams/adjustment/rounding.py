"""A stream that is written with fewer digits than its reference was."""

from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled
from bayesad.stats.rounding import resolution

# A step wider than this many of a sensor's deviations is not rounding, but a sensor stuck at a round number.
MAX_GRAIN = 20.0


@compiled
def _follow_grains(grains: np.ndarray, finest: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Refine each sensor's grain, a power of ten, until it divides every value so far. Returns each cell's slack."""
    out = np.zeros(values.shape)
    for j in range(len(grains)):
        for t in range(len(values)):
            while (
                grains[j] > 1.5 * finest[j] and abs(values[t, j] / grains[j] - np.rint(values[t, j] / grains[j])) > 1e-3
            ):
                grains[j] /= 10
            out[t, j] = grains[j] / 2 * (grains[j] > 1.5 * finest[j])
    return out


class Rounding(NamedTuple):
    """For each sensor, the `finest` and `coarsest` rounding steps (grains) that are sought in a stream.

    Rows less than `min_gap` steps apart differ less than the reference's did, and cannot be called quiet or frozen.
    """

    finest: np.ndarray
    coarsest: np.ndarray
    min_gap: float = 0.6

    @classmethod
    def fit(cls, values: np.ndarray, spreads: np.ndarray, noises: np.ndarray) -> Self:
        """Fit to the values, given the deviations of their levels (`spreads`) and forecast errors (`noises`)."""
        written = np.array([resolution(column[~np.isnan(column)][:2000]) for column in values.T])
        return cls(np.maximum(written, noises / 3), 10 ** np.floor(np.log10(np.maximum(spreads, 1e-300) * MAX_GRAIN)))

    def initial_state(self) -> np.ndarray:
        return self.coarsest.copy()

    def slack(self, grains: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return each cell's largest rounding error, or 0 if it is too fine to matter. This advances `grains`."""
        return _follow_grains(grains, self.finest, np.ascontiguousarray(values))
