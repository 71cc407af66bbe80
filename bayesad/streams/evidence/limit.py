"""The limit, which keeps learning: a conformal p-value of each row's evidence among that of the normal rows."""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled, innermost

# Evidence is counted in a histogram of log odds, which starts at LOWEST.
BINS = 256
BINS_PER_UNIT = 8
LOWEST = -12


class Limit(NamedTuple):
    """The weighted distribution of the evidence of the normal rows so far.

    A row's weight is its probability of being normal. It is less if the row prolongs a run of high evidence, unless
    such runs have become the rule.

    Attributes
    ----------
    counts : (bins,) the rows with evidence in each bin or a higher one
    run : a running count of the recent rows whose p-values were at most `high`, and its mean over `usual_rows`
    run_rows : a row's weight is halved where the running count is this far above twice its mean
    fading : the factor by which the running count decays with each row
    memory : the rows are forgotten at a rate that leaves this many false alarms among them
    """

    counts: np.ndarray
    run: np.ndarray
    run_rows: float
    high: float = 0.02
    fading: float = 0.95
    usual_rows: float = 300.0
    memory: float = 60.0

    @classmethod
    def fit(cls, evidence: np.ndarray, normal: np.ndarray, run_rows: float) -> Self:
        """Fit to the reference's held-out evidence, given the probabilities that its rows are normal."""
        limit = cls(np.zeros(BINS), np.zeros(2), run_rows)
        _learn_all(limit, evidence, normal, evidence > np.quantile(evidence, 1 - limit.high))
        return limit.copy()

    def copy(self) -> Self:
        """Return a limit with a copy of the counts, and no run under way."""
        return self._replace(counts=self.counts.copy(), run=np.zeros(2))


@innermost
def bin_of(evidence: float) -> int:
    return int(min(max((evidence - LOWEST) * BINS_PER_UNIT, 0), BINS - 1))


@innermost
def p_value(limit: Limit, evidence: float) -> float:
    """Return the conformal p-value. The row itself counts as far as it may be normal, for a short reference's sake."""
    return (limit.counts[bin_of(evidence)] + 1 / (1 + math.exp(evidence))) / (limit.counts[0] + 1)


@innermost
def bin_at(limit: Limit, share: float) -> int:
    """Return the lowest bin that at most this share of the normal rows reach."""
    lowest = 0
    while lowest < BINS and limit.counts[lowest] > share * limit.counts[0]:
        lowest += 1
    return lowest


@innermost
def learn(limit: Limit, evidence: float, normal: float, is_high: bool) -> None:
    weight = normal / (1 + (max(limit.run[0] - 2 * limit.run[1], 0.0) / limit.run_rows) ** 2)
    for k in range(bin_of(evidence) + 1):
        limit.counts[k] += weight
    limit.run[0] = limit.fading * limit.run[0] + is_high
    limit.run[1] += (limit.run[0] - limit.run[1]) / limit.usual_rows


@innermost
def forget(limit: Limit, alpha: float) -> None:
    if alpha * limit.counts[0] > limit.memory:
        for k in range(BINS):
            limit.counts[k] *= 0.99


@compiled
def _learn_all(limit: Limit, evidence: np.ndarray, normal: np.ndarray, is_high: np.ndarray) -> None:
    for t in range(len(evidence)):
        learn(limit, evidence[t], normal[t], is_high[t])


@compiled
def p_values_of(limit: Limit, evidence: np.ndarray) -> np.ndarray:
    """Return the p-values by the limit as it stands, without learning from the rows."""
    return np.array([math.nan if math.isnan(log_odds) else p_value(limit, log_odds) for log_odds in evidence])
