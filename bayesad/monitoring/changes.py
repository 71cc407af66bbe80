"""Telling when an event has lasted long enough to be a change, and when that change has passed."""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled
from bayesad.io.records import saved_as

# The entries of `Lasting.counts`.
AGE, ALARMS, CALM, CALM_SINCE_CHANGE = range(4)
GOES_ON, HAS_SETTLED, HAS_PASSED = range(3)


@saved_as("change_rule")
class ChangeRule(NamedTuple):
    """An event is a change after `hold` rows, if most of them alarmed. It ends with `lull` rows that are far from
    alarming."""

    hold: int
    lull: int


@saved_as("lasting_event")
class Lasting(NamedTuple):
    """The open event. `moments` has, by sensor, the centre at its start; the mean and the variance of the levels; and
    those of the errors."""

    counts: np.ndarray
    moments: np.ndarray

    @classmethod
    def none(cls, d: int) -> Self:
        return cls(np.zeros(4), np.zeros((5, d)))


@compiled
def watch(
    rule: ChangeRule,
    own: Lasting,
    alpha: float,
    p_values: np.ndarray,
    first: np.ndarray,
    planes: np.ndarray,
    in_change: bool,
) -> tuple[int, int]:
    """Advance through rows until something happens. Returns how many were taken, and what.

    `first` has the p-values by the reference itself. `planes` has the (3, n, d) centres, levels and forecast errors.
    """
    counts, moments, alarms, calm = own.counts, own.moments, p_values <= alpha, max(min(10 * alpha, 0.1), alpha)
    for t in range(len(alarms)):
        counts[CALM_SINCE_CHANGE] = (counts[CALM_SINCE_CHANGE] + 1) * (not first[t] <= calm)
        if in_change and counts[CALM_SINCE_CHANGE] > rule.lull:
            counts[:] = 0
            return t + 1, HAS_PASSED
        counts[CALM] = (counts[CALM] + 1) * (not p_values[t] <= calm)
        if counts[CALM] > rule.lull:
            counts[AGE] = counts[ALARMS] = 0
        if not (counts[AGE] or alarms[t]):
            continue
        if not counts[AGE]:
            moments[0], moments[1], moments[2:] = planes[0, t], planes[0, t], 0.0
        counts[AGE], counts[ALARMS] = counts[AGE] + 1, counts[ALARMS] + alarms[t]
        rate = max(2 / (counts[AGE] + 1), 5 / rule.hold)
        for j in range(planes.shape[2]):
            for mean, value in (1, planes[1, t, j]), (3, planes[2, t, j]):
                if not math.isnan(value):
                    moments[mean, j] += rate * (value - moments[mean, j])
                    moments[mean + 1, j] += rate * ((value - moments[mean, j]) ** 2 - moments[mean + 1, j])
        if counts[AGE] >= rule.hold and 2 * counts[ALARMS] > counts[AGE]:
            return t + 1, HAS_SETTLED
    return len(alarms), GOES_ON
