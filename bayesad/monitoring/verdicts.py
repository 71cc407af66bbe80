"""From a stream's scores to p-values, and to the probability that the process is out of control now."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bayesad.calibration.null import Null
from bayesad.calibration.reference import SHIFTS, ratios_by_kind
from bayesad.compiling import compiled
from bayesad.inference.serial import rank_autocorrelations
from bayesad.storage import stored

# A fault is expected to last this many rows.
FAULT_ROWS = 50
# Evidence up to this many nats mostly repeats that of the rows before. What lies beyond is new.
REPEATED = 4.0
LEEWAY = 0.15
# An adaptive threshold follows this quantile of the scores.
FOLLOWED = 0.9


@compiled
def _filter(
    log_ratios: np.ndarray, fresh: np.ndarray, memory: float, prior_rate: float, state: np.ndarray
) -> np.ndarray:
    """The forward filter of a two-state Markov chain. `state[0]` is the last probability."""
    out = np.empty(len(log_ratios))
    for t in range(len(out)):
        before = state[0] + (prior_rate - state[0]) / (FAULT_ROWS * (1 - prior_rate))
        evidence = (
            0.0
            if math.isnan(log_ratios[t])
            else min(log_ratios[t], REPEATED) / memory + max(log_ratios[t] - REPEATED, 0.0)
        )
        # A running mean stays high after its fault has ended, so the row itself must bear the fault out.
        if fresh[t] + LEEWAY < evidence:
            evidence = max(fresh[t] + LEEWAY, -REPEATED)
        out[t] = state[0] = min(1 / (1 + (1 - before) / before * math.exp(-evidence)), 1 - 1e-9)
    return out


@compiled
def _adapt(
    scores: np.ndarray, level: float, excess: float, ceiling: float, rate: float, state: np.ndarray
) -> np.ndarray:
    """Scores as they would be if the tail's threshold and mean excess, followed in `state[1:]`, had not moved."""
    out = np.empty(len(scores))
    for t in range(len(out)):
        out[t] = level + (scores[t] - state[1]) * excess / state[2]
        # Clear alarms are left out, so that a fault does not become the norm.
        if out[t] < ceiling:
            if out[t] > level:
                state[2] = max(state[2] + rate / (1 - FOLLOWED) / 4 * (scores[t] - state[1] - state[2]), excess / 2)
            state[1] += rate / (1 - FOLLOWED) * state[2] * ((out[t] > level) - (1 - FOLLOWED))
    return out


@stored
@dataclass(frozen=True)
class Verdicts:
    """The calibration of a stream's scores.

    Attributes
    ----------
    grid, log_ratios : the likelihood ratio of out of control to in control, along a grid of scores
    memory : how many rows' scores are worth one independent score
    level, excess : the FOLLOWED quantile of the reference's scores, and their mean excess over it
    """

    null: Null
    grid: np.ndarray
    log_ratios: np.ndarray
    memory: float
    prior_rate: float
    level: float
    excess: float

    @classmethod
    def fit(cls, held_out: np.ndarray, prior_rate: float, rng: np.random.Generator) -> Self:
        null = Null.fit_dependent(held_out, rng)
        grid, ratios = ratios_by_kind(null)
        # A lasting fault that moved the accumulated score by less than two deviations would be no fault to speak of.
        log_ratios = np.log(ratios[np.flatnonzero(SHIFTS >= 2)].mean(axis=0))
        memory = 1 + 2 * sum(
            max(rank_autocorrelations(held_out[:, None], lag)[0], 0) for lag in range(1, min(30, len(held_out) // 4))
        )
        level = float(np.quantile(held_out, FOLLOWED))
        excess = max(float(np.minimum(held_out[held_out >= level] - level, 3).mean()), 0.05)
        return cls(null, grid, log_ratios, float(memory), prior_rate, level, excess)

    def at_rest(self) -> np.ndarray:
        return np.array([self.prior_rate, self.level, self.excess])

    def score_at(self, p_value: float) -> float:
        return float(np.interp(-np.log(p_value), -self.null.log_p_values, self.null.scores))

    @cached_property
    def _ceiling(self) -> float:
        return self.score_at(1e-4)

    def judge(
        self, scores: np.ndarray, fresh: np.ndarray, follow_rate: float, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Advance `state`. Returns the scores, adapted if `follow_rate` is not 0; their p-values; the probabilities."""
        if follow_rate:
            scores = _adapt(scores, self.level, self.excess, self._ceiling, follow_rate, state)
        probabilities = _filter(
            np.interp(scores, self.grid, self.log_ratios), fresh, self.memory, self.prior_rate, state
        )
        return scores, self.null.p_value(scores), np.where(np.isnan(scores), np.nan, probabilities)
