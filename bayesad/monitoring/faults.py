"""Lasting faults: the forward filters of hidden Markov models, whose states are the sizes of a fault in each sensor.

In control, the decorrelated forecast errors are standard normal. A fault shifts or scales those of one sensor, or
scales all. In any state a cell may also be a lone spike.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled
from bayesad.io.records import saved_as

# The families of evidence. Each of the first three has a filter.
SUDDEN, SHIFTED, SPREAD, OUT_OF_RANGE, SHAPE, OFF_CURVE, FROZEN, DEAD = range(8)
# The faults of one sensor: its errors' mean and variance, the share of spikes, and the family.
ONE_SENSOR = [
    *((side * size, 1.0, 0.0, SHIFTED) for size in (0.6, 1.2, 2.2, 4.0) for side in (1, -1)),
    *((0.0, variance, 0.0, SPREAD) for variance in (0.05, 2.5, 9.0)),
    (0.0, 1.0, 1.0, SUDDEN),
]
# The variances in a fault of all the sensors.
ALL_SENSORS = (1.3, 2.0, 5.0)
# A fault lasts this many rows, or long enough to give this many nats of evidence, since a briefer one could not be
# told.
FAULT_ROWS, FAULT_NATS = 50.0, 12.0
# A run of wild values starts this much less often than other faults, so that one bad cell is not taken for it.
LASTING_SPIKES = 0.03
BLOCK_ROWS = 50


def _long_run_variances(terms: np.ndarray) -> np.ndarray:
    """Of each column and then of their sum, over that of one row, and less a standard error."""
    size = int(np.clip(len(terms) // 25, 2, BLOCK_ROWS))
    blocks = terms[: len(terms) // size * size].reshape(-1, size, terms.shape[1]).sum(axis=1)
    by_block, by_row = (np.c_[blocks, blocks.sum(axis=1)] ** 2).mean(axis=0), (terms**2).mean(axis=0)
    return by_block / size / (np.r_[by_row, by_row.sum()] + 1e-9) * (1 - np.sqrt(2 / len(blocks)))


@saved_as("fault_states")
class FaultStates(NamedTuple):
    """The hidden Markov models.

    Attributes
    ----------
    single, joint : as `ONE_SENSOR` and `ALL_SENSORS`
    entries, exits, families : for each sensor's states and then the joint ones, the chance in a row of entering and
        of leaving it, and its family
    tempers : (2, d + 1) powers on the likelihood ratios of shifts and of variances, by sensor and then jointly
    spike_rate, spike_scale : of a lone spike, by cell
    spread_share : of the cells, in a spike that strikes several sensors at once
    memory : the share of the recent evidence that is kept from row to row
    """

    single: np.ndarray
    joint: np.ndarray
    entries: np.ndarray
    exits: np.ndarray
    families: np.ndarray
    tempers: np.ndarray
    spike_rate: float
    spike_scale: float = 6.0
    spread_share: float = 0.25
    memory: float = 0.97

    @classmethod
    def of(cls, d: int, prior_rate: float) -> Self:
        """Faults start equally often, in any sensor, and together they fill `prior_rate` of the time."""
        single, joint = np.array(ONE_SENSOR), np.array(ALL_SENSORS[: len(ALL_SENSORS) * (d > 1)])
        mean, variance, spikes, families = np.r_[
            np.tile(single, (d, 1)), np.c_[0 * joint, joint, 0 * joint, 0 * joint + SPREAD]
        ].T
        is_joint = np.arange(len(mean)) >= d * len(single)
        divergence = np.where(is_joint, d, 1) * (mean**2 + variance - 1 - np.log(variance)) / 2 + (spikes > 0)
        rows, starts = np.maximum(FAULT_ROWS, FAULT_NATS / divergence), np.where(is_joint, 1, 1 / d)
        starts = starts * np.where(spikes > 0, LASTING_SPIKES, 1)
        entries = starts * prior_rate / (1 - prior_rate) / (starts @ rows)
        return cls(
            single, joint, entries, 1 / rows, families.astype(int), np.ones((2, d + 1)), float(entries.sum() / d / 2)
        )

    def tempered(self, errors: np.ndarray, ceilings: np.ndarray) -> Self:
        """Real errors run to one side, or stay large, for longer than independent ones would.

        So each row counts for less, by the long-run variance of these (n, d) held-out ones. For shifts it counts
        at most its sensor's `ceilings`.
        """
        errors, counts = np.clip(errors, -4, 4), np.maximum(np.isfinite(errors).sum(axis=0), 1)
        terms = np.nan_to_num([errors, np.abs(errors) - np.nansum(np.abs(errors), axis=0) / counts])
        variances = np.array([_long_run_variances(own) for own in terms])
        variances[0, -1] = variances[0, :-1].mean()
        tempers = 1 / np.maximum(variances, 1)
        tempers[0, :-1] = np.minimum(tempers[0, :-1], ceilings)
        return self._replace(tempers=tempers)

    def at_rest(self) -> tuple[np.ndarray, np.ndarray]:
        """The (2, states) chances of the faults, within their families and all together, and each family's recent
        evidence.
        """
        return np.tile(self.entries / self.exits / 4, (2, 1)), np.zeros(3)


@compiled
def _softplus(log_odds: float) -> float:
    return max(log_odds, 0.0) + math.log1p(math.exp(-abs(log_odds)))


@compiled
def _tempered(log_ratio: float, temper: float) -> float:
    """A row that is plainly in control still ends a fault at once."""
    return math.exp(min(temper * log_ratio + (1 - temper) * min(log_ratio + 2, 0.0), 300.0))


@compiled
def _weigh_row(
    model: FaultStates, ratios: np.ndarray, errors: np.ndarray, is_coarse: np.ndarray, spikes: np.ndarray
) -> None:
    """Put each state's likelihood ratio in `ratios`, and each cell's log odds of a spike in `spikes`."""
    d, size, squares, count = len(errors), len(model.single), 0.0, 0
    for j in range(d):
        error, spikes[j] = errors[j], -math.inf
        if math.isnan(error):
            ratios[j * size : (j + 1) * size] = 1.0
            continue
        squares, count = squares + min(error * error, 16.0), count + 1
        wild = 0.6267 / model.spike_scale * (1 + abs(error) / model.spike_scale) ** -1.5
        usual = (1 - model.spike_rate) * math.exp(-error * error / 2) + model.spike_rate * wild
        spikes[j] = math.log(model.spike_rate * wild) + error * error / 2
        for k in range(size):
            mean, variance, share = model.single[k, 0], model.single[k, 1], max(model.single[k, 2], model.spike_rate)
            ratio = (
                (1 - share) * math.exp(-((error - mean) ** 2) / variance / 2) / math.sqrt(variance) + share * wild
            ) / usual
            temper = model.tempers[int(mean == 0), j]
            if temper < 1 and share < 1:
                ratio = _tempered(math.log(ratio), temper)
            ratios[j * size + k] = min(ratio, 0.8) if is_coarse[j] and variance < 1 else ratio
    for k, variance in enumerate(model.joint):
        ratios[d * size + k] = _tempered(
            (squares * (1 - 1 / variance) - count * math.log(variance)) / 2, model.tempers[1, d]
        )


@compiled
def _advance(model: FaultStates, chances: np.ndarray, groups: np.ndarray, ratios: np.ndarray, out: np.ndarray) -> None:
    """One step of a filter for each of the `groups` of states. `out` gets their weights of no fault, and of any."""
    out[0], out[1] = 1.0, 0.0
    for k in range(len(chances)):
        chances[k] *= 1 - model.exits[k]
        out[0, groups[k]] -= chances[k]
    for k in range(len(chances)):
        chances[k] = (chances[k] + out[0, groups[k]] * model.entries[k]) * ratios[k]
        out[1, groups[k]] += chances[k]
    for k in range(len(chances)):
        chances[k] /= out[0, groups[k]] + out[1, groups[k]]


@compiled
def _or_spike(log_odds: float, hazard: float) -> float:
    hazard += _softplus(log_odds)
    return hazard + math.log(-math.expm1(-hazard) + 1e-300)


@compiled
def filter_faults(
    model: FaultStates, chances: np.ndarray, recent: np.ndarray, errors: np.ndarray, is_coarse: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Advance `chances` and `recent` through (n, d) errors. A cell that `is_coarse` cannot be too quiet.

    Returns the (n,) log odds of any fault; each family's (n, 3) score; and each sensor's (n, 3, d) part in that, which
    is negative for a shift down or a spread that is too small. Log odds stop growing at the chance that a fault has
    just ended, so a score adds the recent evidence to them, as far as a fault is probable.
    """
    (n, d), size, everything = errors.shape, len(model.single), 0 * model.families
    odds, scores, blames = np.empty(n), np.empty((n, 3)), np.zeros((n, 3, d), np.float32)
    ratios, apart, together, spikes = np.empty(len(everything)), np.empty((2, 3)), np.empty((2, 1)), np.empty(d)
    best = np.empty(3, np.int64)
    for t in range(n):
        _weigh_row(model, ratios, errors[t], is_coarse[t], spikes)
        _advance(model, chances[0], model.families, ratios, apart)
        _advance(model, chances[1], everything, ratios, together)
        lasting, hazard, best[:] = math.log(together[1, 0] / together[0, 0] + 1e-300), 0.0, -1
        for k, family in enumerate(model.families):
            best[family] = k if best[family] < 0 or chances[0, k] > chances[0, best[family]] else best[family]
        several = math.log(model.spike_rate)
        for j in range(d):
            hazard += _softplus(spikes[j])
            if spikes[j] > -math.inf:
                several += math.log1p(-model.spread_share) + _softplus(
                    spikes[j] + math.log(model.spread_share / model.spike_rate)
                )
        hazard += _softplus(several) * (d > 1)
        for family in range(3):
            k = int(best[family])
            recent[family] = max(model.memory * recent[family] + min(math.log(apart[:, family].sum()), 3.0), 0.0)
            # One family may cling to a fault whose end another, which fitted it better, has seen.
            own = min(math.log(apart[1, family] / apart[0, family] + 1e-300), lasting + 1)
            chance = 1 / (1 + math.exp(-own))
            # What spoke for a fault that has ended must not speak for the next.
            recent[family] = min(recent[family], 5 + 100 * chance)
            scores[t, family] = own + recent[family] * chance * (family != SUDDEN)
            for j in range(d):
                if family == SUDDEN and hazard > _softplus(own):
                    blames[t, family, j] = _softplus(spikes[j])
                elif k >= d * size:
                    blames[t, family, j] = 0.0 if math.isnan(errors[t, j]) else errors[t, j] ** 2
                elif j == k // size:
                    blames[t, family, j] = (
                        -1.0 if model.single[k % size, 0] < 0 or model.single[k % size, 1] < 1 else 1.0
                    )
        odds[t], scores[t, SUDDEN] = _or_spike(lasting, hazard), _or_spike(scores[t, SUDDEN], hazard)
    return odds, scores, blames
