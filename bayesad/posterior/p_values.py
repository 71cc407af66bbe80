"""From a score to its p-value: the share of normal rows that score at least as high."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesad.stats.extremes.pareto import ParetoPrior, log_survival, sample_pareto

# Ranks are used up to the row with this many above it, and the Pareto tail from there on.
RANKED_ROWS = 5
TAIL_PRIOR = ParetoPrior(shape_mean=0.1, shape_sd=0.25)
KNOTS = 400
MIN_P_VALUE = 1e-300


@dataclass(frozen=True)
class NullDistribution:
    """The survival function of normal rows' scores, as knots that are joined by lines in log p.

    Attributes
    ----------
    scores : increasing knots
    log_p_values : the log p-value at each
    size : how many scores it was estimated from
    """

    scores: np.ndarray
    log_p_values: np.ndarray
    size: int

    @classmethod
    def fit(cls, held_out: np.ndarray, rng: np.random.Generator) -> Self:
        """Estimate it from independent rows' scores: by ranks, and at the top by a generalised Pareto tail."""
        n = len(held_out)
        tail_rows = min(max(round(3 * np.sqrt(n)), RANKED_ROWS), n - 1, max(n // 2, RANKED_ROWS))
        ordered = np.sort(held_out)
        first_rank = min(RANKED_ROWS, n)
        ranks = np.r_[np.geomspace(first_rank, n, KNOTS // 2), np.linspace(first_rank, n, KNOTS // 2)]
        knots = np.unique(ordered[n - np.round(ranks).astype(int)])
        # A tied score gets the largest rank among its ties, which keeps the p-value valid.
        log_p = np.log((n - np.searchsorted(ordered, knots)) / (n + 1))
        beyond, log_decay = _tail(ordered, knots[-1], ordered[-1 - tail_rows], rng)
        return cls(np.r_[knots, beyond], np.r_[log_p, log_p[-1] + log_decay], n)

    def p_value(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(np.interp(scores, self.scores, self.log_p_values, left=0.0))


def _tail(
    ordered: np.ndarray, start: float, threshold: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return knots above `start`, and the log posterior predictive chance of passing each, given that `start` is.

    A generalised Pareto distribution is fitted to the excesses over `threshold` (peaks over threshold).
    """
    excesses = ordered[ordered > threshold] - threshold
    if len(excesses) < 3:
        # With a few distinct scores there is no tail to fit: a higher one is just rarer than all that were seen.
        top = ordered[-1] + 1e-9 * max(abs(ordered[-1]), 1)
        return np.array([top]), np.array([-np.log(np.count_nonzero(ordered >= start))])
    scale, shape = sample_pareto(excesses, TAIL_PRIOR, 1000, rng)
    steps = np.median(excesses) * np.r_[np.geomspace(0.05, 1e3, 120), np.geomspace(2e3, 1e20, 40)]
    lead = max(start - threshold, 0)
    local_scale = np.maximum(scale + shape * lead, 1e-3 * scale)
    survival = np.exp(log_survival(steps[:, None], local_scale, shape)).mean(axis=1)
    # A score has no upper bound, however light the tail seen so far, so an exponential tail sets a floor.
    survival = np.maximum(survival, np.exp(-steps / np.median(local_scale)) * 0.1)
    return start + steps, np.log(np.maximum(survival, MIN_P_VALUE))
