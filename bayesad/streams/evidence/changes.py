"""Raising alarms, telling when an event has lasted long enough to be a change, and when that change has passed."""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled
from bayesad.records import saved_as
from bayesad.streams.evidence.limit import Limit, bin_at, bin_of, forget, learn, p_value
from bayesad.streams.evidence.network import Weighed

# The entries of `Lasting.counts`. The open event has an age; a recent share of rows beyond the limit as it was at its
# start; a count of such rows that may be normal or no longer alarm; its calm rows; and the bins of that limit and of
# calm. A change has the last two.
AGE, BEYOND, DOUBT, CALM, LIMIT_BIN, CALM_BIN, CALM_IN_CHANGE, CALM_BIN_IN_CHANGE = range(8)
# An event that settles in sensors which have changed already is part of that change, which has moved on.
GOES_ON, HAS_SETTLED, HAS_MOVED_ON, HAS_PASSED = range(4)


@saved_as("change_rule")
class ChangeRule(NamedTuple):
    """An event is a change if two thirds of its recent rows lie beyond the limit as it was when the event began.

    That takes `most_rows`, or as few as `least_rows` if `doubt` of them may well be normal: the limit is learning
    those, and they must not become normal unannounced. An event ends with more than `lull` rows, and a change with more
    than `change_lull`, whose p-values would then have been above `calm`. A channel has a part in a change if it has the
    share `named` of the first one's evidence.
    """

    most_rows: int
    least_rows: int = 32
    doubt: float = 15.0
    lull: int = 10
    change_lull: int = 25
    calm: float = 0.1
    named: float = 0.1

    @classmethod
    def of(cls, n_sensors: int) -> Self:
        """A fault takes longer to work its way through a large plant."""
        return cls(int(np.clip(20 * n_sensors, 300, 1000)))


@saved_as("lasting_event")
class Lasting(NamedTuple):
    """The open event's `counts`; a running mean of each channel's share of its evidence; the channels that have a
    change in force; and the limit's counts as they were when the event began."""

    counts: np.ndarray
    shares: np.ndarray
    is_changed: np.ndarray
    limit_before: np.ndarray

    @classmethod
    def none(cls, n_channels: int, limit: Limit) -> Self:
        return cls(
            np.zeros(CALM_BIN_IN_CHANGE + 1), np.zeros(n_channels), np.zeros(n_channels, bool), limit.counts.copy()
        )


@compiled
def _settle(lasting: Lasting, named: float, in_change: bool) -> int:
    counts = lasting.counts
    shares = lasting.shares
    # The last channel of several is their T², which is no sensor.
    sensors = shares[: max(len(shares) - 1, 1)]
    outcome = HAS_MOVED_ON if lasting.is_changed[sensors.argmax()] else HAS_SETTLED
    lasting.is_changed[shares >= named * shares.max()] = True
    lasting.is_changed[: len(sensors)][sensors >= named * sensors.max()] = True
    if not in_change:
        counts[CALM_BIN_IN_CHANGE] = counts[CALM_BIN]
    counts[:LIMIT_BIN] = 0
    return outcome


@compiled
def decide(
    rule: ChangeRule,
    steadiness: np.ndarray,
    limit: Limit,
    lasting: Lasting,
    alpha: float,
    weighed: Weighed,
    first: Weighed,
    p_values: np.ndarray,
    in_event: np.ndarray,
) -> tuple[int, int]:
    """Advance through rows until something happens. Returns how many were taken, and what.

    `weighed` is by the view in force, and `first` by the reference. Each row's p-value is written to `p_values`, and
    whether an event is open there to `in_event`.
    """
    counts = lasting.counts
    in_change = bool(lasting.is_changed.any())
    for t in range(len(p_values)):
        evidence = weighed.evidence[t]
        in_event[t] = counts[AGE] > 0
        if math.isnan(evidence):
            continue
        p_values[t] = p_value(limit, evidence)
        if p_values[t] <= alpha and not counts[AGE]:
            lasting.limit_before[:] = limit.counts
            counts[LIMIT_BIN] = min(bin_at(limit, alpha), bin_of(evidence))
            counts[CALM_BIN] = min(bin_at(limit, min(rule.calm, 10 * alpha)), counts[LIMIT_BIN])
        normal = weighed.normal[t]
        learn(limit, evidence, normal, p_values[t] <= limit.high)
        forget(limit, alpha)

        if in_change:
            is_calm = bin_of(first.by_channel[t][lasting.is_changed].max()) < counts[CALM_BIN_IN_CHANGE]
            counts[CALM_IN_CHANGE] = (counts[CALM_IN_CHANGE] + 1) * is_calm
            if counts[CALM_IN_CHANGE] > rule.change_lull:
                counts[:] = 0
                lasting.is_changed[:] = False
                return t + 1, HAS_PASSED
        if not (counts[AGE] or p_values[t] <= alpha):
            continue
        is_beyond = bin_of(evidence) >= counts[LIMIT_BIN]
        in_event[t] = True
        counts[AGE] += 1
        counts[BEYOND] += (is_beyond - counts[BEYOND]) / min(counts[AGE], rule.least_rows)
        # In a steady sensor, what lasts is a fault.
        doubt = min(normal, 1 - steadiness[weighed.by_channel[t].argmax(), 0])
        counts[DOUBT] += is_beyond * (doubt if p_values[t] <= alpha else 1.0)
        counts[CALM] = (counts[CALM] + 1) * (bin_of(evidence) < counts[CALM_BIN])
        for j in range(len(lasting.shares)):
            share = math.exp(min(weighed.by_channel[t, j] - evidence, 0.0))
            lasting.shares[j] += (share - lasting.shares[j]) / min(counts[AGE], rule.least_rows)
        is_due = counts[AGE] >= (rule.least_rows if counts[DOUBT] >= rule.doubt else rule.most_rows)
        if is_due and is_beyond and counts[BEYOND] > 2 / 3:
            # As far as the channels are steady the event was a fault after all, and the limit must not keep it.
            trust = (lasting.shares * steadiness[:, 0]).sum() / lasting.shares.sum()
            limit.counts[:] += trust * (lasting.limit_before - limit.counts)
            return t + 1, _settle(lasting, rule.named, in_change)
        if counts[CALM] > rule.lull or counts[AGE] > 2 * rule.most_rows:
            counts[:LIMIT_BIN] = 0
    return len(p_values), GOES_ON
