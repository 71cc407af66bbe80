"""From probabilities and p-values to a list of flagged rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesad.errors import InputError, require_share


def fdr_threshold(probabilities: np.ndarray, fdr: float, counts: np.ndarray | None = None) -> float:
    """Return the lowest probability to flag, such that the Bayesian false discovery rate stays within `fdr`.

    `counts` says how many rows have each probability. The result is infinite if even the top row is too doubtful.
    """
    is_known = ~np.isnan(probabilities)
    negated_levels, places = np.unique(-probabilities[is_known], return_inverse=True)
    counts = np.bincount(places, None if counts is None else counts[is_known])
    is_allowed = np.cumsum(counts * (1 + negated_levels)) <= fdr * np.cumsum(counts)
    # A list of sure anomalies has room for false ones, but is not padded with rows that are more likely normal.
    is_allowed &= -negated_levels >= min(0.5, 1 - fdr)
    return float(-negated_levels[is_allowed][-1]) if is_allowed.any() else np.inf


@dataclass(frozen=True)
class Rule:
    """A rule for flagging rows. With nothing given, a row is flagged when it is more probably an anomaly than not."""

    probability: float | None = None
    alpha: float | None = None
    fdr: float | None = None
    costs: Sequence[float] | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if len(given) > 1:
            raise InputError(f"Give one rule for flagging, not {' and '.join(given)}.")
        for name, value in given.items():
            if name != "costs":
                require_share(name, value)
            elif np.shape(value) != (2,) or not all(0 < cost < np.inf for cost in value):
                raise InputError(
                    f"costs must be two positive numbers, of a missed anomaly and of a false alarm, not {value!r}."
                )

    @property
    def threshold(self) -> float:
        """The probability from which flagging has the lower expected cost."""
        if self.costs is not None:
            return self.costs[1] / sum(self.costs)
        return self.probability or 0.5

    def flags(self, probabilities: np.ndarray, p_values: np.ndarray) -> np.ndarray:
        if self.alpha is not None:
            return p_values <= self.alpha
        return probabilities >= (self.threshold if self.fdr is None else fdr_threshold(probabilities, self.fdr))

    def __str__(self) -> str:
        if self.alpha is not None:
            return f"a false alarm rate of {100 * self.alpha:g}%"
        if self.fdr is not None:
            return f"a false discovery rate of {100 * self.fdr:g}%"
        costs = "" if self.costs is None else f", as a miss costs {self.costs[0]:g} and a false alarm {self.costs[1]:g}"
        return f"a probability of {self.threshold:.3g} or more{costs}"
