"""From a stream's scores to p-values, and to the probability that the process is out of control now."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesad.calibration.null import NullDistribution
from bayesad.compiling import compiled
from bayesad.io.records import saved_as


@saved_as("fault_model")
class FaultModel(NamedTuple):
    """How a stream's scores become the probability of a fault.

    Attributes
    ----------
    fault_rows : how long a fault is expected to last
    repeated : evidence up to this many nats mostly repeats that of the rows before. What lies beyond is new.
    leeway : how far the evidence may exceed what the row by itself gives
    followed : the quantile of the scores that an adaptive threshold follows
    """

    fault_rows: float = 50.0
    repeated: float = 4.0
    leeway: float = 0.15
    followed: float = 0.9


@compiled
def _filter(
    model: FaultModel, log_ratios: np.ndarray, fresh: np.ndarray, memory: float, prior_rate: float, state: np.ndarray
) -> np.ndarray:
    """The forward filter of a two-state Markov chain. `state[0]` is the last probability."""
    out = np.empty(len(log_ratios))
    for t in range(len(out)):
        before = state[0] + (prior_rate - state[0]) / (model.fault_rows * (1 - prior_rate))
        evidence = (
            0.0
            if math.isnan(log_ratios[t])
            else min(log_ratios[t], model.repeated) / memory + max(log_ratios[t] - model.repeated, 0.0)
        )
        # A running mean stays high after its fault has ended, so the row itself must bear the fault out.
        if fresh[t] + model.leeway < evidence:
            evidence = max(fresh[t] + model.leeway, -model.repeated)
        out[t] = state[0] = min(1 / (1 + (1 - before) / before * math.exp(-evidence)), 1 - 1e-9)
    return out


@compiled
def _adapt(
    scores: np.ndarray, level: float, excess: float, ceiling: float, rate: float, followed: float, state: np.ndarray
) -> np.ndarray:
    """Scores as they would be if the tail's threshold and mean excess, followed in `state[1:]`, had not moved."""
    out = np.empty(len(scores))
    for t in range(len(out)):
        out[t] = level + (scores[t] - state[1]) * excess / state[2]
        # Clear alarms are left out, so that a fault does not become the norm.
        if out[t] < ceiling:
            if out[t] > level:
                state[2] = max(state[2] + rate / (1 - followed) / 4 * (scores[t] - state[1] - state[2]), excess / 2)
            state[1] += rate / (1 - followed) * state[2] * ((out[t] > level) - (1 - followed))
    return out


@saved_as("stream_calibration")
@dataclass(frozen=True)
class StreamCalibration:
    """The calibration of a stream's scores.

    Attributes
    ----------
    grid, log_ratios : the likelihood ratio of out of control to in control, along a grid of scores
    memory : how many rows' scores are worth one independent score
    level, excess : the followed quantile of the reference's scores, and their mean excess over it
    """

    null: NullDistribution
    grid: np.ndarray
    log_ratios: np.ndarray
    memory: float
    prior_rate: float
    level: float
    excess: float
    model: FaultModel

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
            scores = _adapt(scores, self.level, self.excess, self._ceiling, follow_rate, self.model.followed, state)
        probabilities = _filter(
            self.model, np.interp(scores, self.grid, self.log_ratios), fresh, self.memory, self.prior_rate, state
        )
        return scores, self.null.p_value(scores), np.where(np.isnan(scores), np.nan, probabilities)
