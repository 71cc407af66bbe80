"""Raising alarms, telling when an event has lasted long enough to be a change, and when that change has passed."""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled
from bayesad.streams.evidence.limit import Limit, bin_at, bin_of, forget, learn, p_value
from bayesad.streams.evidence.network import Weighed

# The entries of `EventProgress.counts`:
#   AGE: the rows of the open event, or 0 if there is none
#   BEYOND: the recent share of its rows that lie beyond the limit as it was at its start
#   DOUBT: how many of those rows may be normal, or no longer alarm
#   CALM: its current run of calm rows
#   LIMIT_BIN, CALM_BIN: the bins of evidence at that limit, and below which a row is calm
#   CALM_IN_CHANGE, CALM_BIN_IN_CHANGE: as CALM and CALM_BIN, for the change in force
AGE, BEYOND, DOUBT, CALM, LIMIT_BIN, CALM_BIN, CALM_IN_CHANGE, CALM_BIN_IN_CHANGE = range(8)
# The outcomes of `decide`. An event settles when it becomes a change. If its leading sensor has changed already, it is
# part of that change, which has moved on.
GOES_ON, HAS_SETTLED, HAS_MOVED_ON, HAS_PASSED = range(4)


class ChangeRule(NamedTuple):
    """The rule by which an event becomes a change, and by which each ends.

    An event is a change if two thirds of its recent rows lie beyond the limit as it was when the event began. That
    takes `most_rows`, or as few as `least_rows` if `doubt` of them may well be normal: the limit is learning those, and
    they must not become normal unannounced.

    A row is calm if its p-value by that limit would be above `calm`. An event ends after more than `lull` calm rows in
    a run, and a change after more than `change_lull`. A channel has a part in a change if it has the share `named` of
    the leading channel's evidence.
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
        """Return the rule for a process. A fault takes longer to work its way through a large plant."""
        return cls(int(np.clip(20 * n_sensors, 300, 1000)))


class EventProgress(NamedTuple):
    """How far the open event has come towards being a change, and which channels have a change in force.

    Attributes
    ----------
    counts : the entries that are listed at the top of this module
    shares : (channels,) a running mean of each channel's share of the event's evidence
    is_changed : (channels,) whether a channel has a change in force
    limit_before : the limit's counts as they were when the event began
    """

    counts: np.ndarray
    shares: np.ndarray
    is_changed: np.ndarray
    limit_before: np.ndarray

    @classmethod
    def none(cls, n_channels: int, limit: Limit) -> Self:
        return cls(
            counts=np.zeros(CALM_BIN_IN_CHANGE + 1),
            shares=np.zeros(n_channels),
            is_changed=np.zeros(n_channels, bool),
            limit_before=limit.counts.copy(),
        )


@compiled
def _settle(progress: EventProgress, named: float, in_change: bool) -> int:
    """Turn the open event into a change of the channels that led it, and return the outcome."""
    counts = progress.counts
    shares = progress.shares
    # The last channel of several is their T², which is no sensor.
    sensor_shares = shares[: max(len(shares) - 1, 1)]
    outcome = HAS_MOVED_ON if progress.is_changed[sensor_shares.argmax()] else HAS_SETTLED
    progress.is_changed[shares >= named * shares.max()] = True
    progress.is_changed[: len(sensor_shares)][sensor_shares >= named * sensor_shares.max()] = True
    if not in_change:
        counts[CALM_BIN_IN_CHANGE] = counts[CALM_BIN]
    counts[:LIMIT_BIN] = 0
    return outcome


@compiled
def decide(
    rule: ChangeRule,
    steadiness: np.ndarray,
    limit: Limit,
    progress: EventProgress,
    alpha: float,
    weighed: Weighed,
    by_reference: Weighed,
    p_values: np.ndarray,
    in_event: np.ndarray,
) -> tuple[int, int]:
    """Judge rows until a change begins, moves on or passes. Returns how many rows were taken, and the outcome.

    `weighed` is by the view in force. Each row's p-value is written to `p_values`, and whether an event is open there
    to `in_event`. This advances `limit` and `progress`.
    """
    counts = progress.counts
    in_change = bool(progress.is_changed.any())
    for t in range(len(p_values)):
        evidence = weighed.evidence[t]
        in_event[t] = counts[AGE] > 0
        if math.isnan(evidence):
            continue
        p_values[t] = p_value(limit, evidence)
        if p_values[t] <= alpha and not counts[AGE]:
            progress.limit_before[:] = limit.counts
            counts[LIMIT_BIN] = min(bin_at(limit, alpha), bin_of(evidence))
            counts[CALM_BIN] = min(bin_at(limit, min(rule.calm, 10 * alpha)), counts[LIMIT_BIN])
        normal = weighed.normal[t]
        learn(limit, evidence, normal, p_values[t] <= limit.high)
        forget(limit, alpha)

        if in_change:
            is_calm = bin_of(by_reference.by_channel[t][progress.is_changed].max()) < counts[CALM_BIN_IN_CHANGE]
            counts[CALM_IN_CHANGE] = (counts[CALM_IN_CHANGE] + 1) * is_calm
            if counts[CALM_IN_CHANGE] > rule.change_lull:
                counts[:] = 0
                progress.is_changed[:] = False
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
        for j in range(len(progress.shares)):
            share = math.exp(min(weighed.by_channel[t, j] - evidence, 0.0))
            progress.shares[j] += (share - progress.shares[j]) / min(counts[AGE], rule.least_rows)
        is_due = counts[AGE] >= (rule.least_rows if counts[DOUBT] >= rule.doubt else rule.most_rows)
        if is_due and is_beyond and counts[BEYOND] > 2 / 3:
            # As far as the channels are steady the event was a fault after all, and the limit must not keep it.
            trust = (progress.shares * steadiness[:, 0]).sum() / progress.shares.sum()
            limit.counts[:] += trust * (progress.limit_before - limit.counts)
            return t + 1, _settle(progress, rule.named, in_change)
        if counts[CALM] > rule.lull or counts[AGE] > 2 * rule.most_rows:
            counts[:LIMIT_BIN] = 0
    return len(p_values), GOES_ON
