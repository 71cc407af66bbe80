"""Running totals, such as a meter's. What is watched is how much they rise in each step."""

from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled
from bayesad.records import saved_as

# A counter has risen this many times, and this many times for each fall.
MIN_RISES = 30
RISES_PER_RESET = 5
# A reset falls by this many usual rises, to within this share of the range from the lowest reading.
MIN_FALL = 3
NEAR_BOTTOM = 0.25


@saved_as("counters")
class Counters(NamedTuple):
    """The `sensors` that are running totals, whether the reference showed each to be reset, and its usual rise."""

    sensors: np.ndarray
    resets: np.ndarray
    rises: np.ndarray

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0, int), np.empty(0, bool), np.empty(0))

    @classmethod
    def find(cls, values: np.ndarray, entity: np.ndarray) -> Self:
        """Those that never fall, unless it is back to where they start."""
        found = []
        for j, column in enumerate(values.T):
            is_present = ~np.isnan(column)
            readings = column[is_present]
            changes = np.diff(readings) * (np.diff(entity[is_present]) == 0)
            rises = changes[changes > 0]
            is_fall = changes < 0
            if len(rises) < max(MIN_RISES, RISES_PER_RESET * is_fall.sum()):
                continue
            rise = np.median(rises)
            is_reset = (changes < -MIN_FALL * rise) & (readings[1:] <= readings.min() + NEAR_BOTTOM * np.ptp(readings))
            if (is_reset == is_fall).all():
                found.append((j, is_fall.any(), rise))
        sensors, resets, usual = np.reshape(found, (-1, 3)).T
        return cls(sensors.astype(int), resets.astype(bool), usual.copy())

    def at_rest(self) -> np.ndarray:
        """Each counter's last reading, and its tick."""
        return np.full((2, len(self.sensors)), np.nan)


@compiled
def as_rises(
    counters: Counters, last: np.ndarray, values: np.ndarray, ticks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Advance `last` through (n, d) values. Returns them with each counter as its rise in a step, and the (n, 2,
    counters) readings from which those rose and the steps since."""
    out = values.copy()
    origins = np.empty((len(values), 2, len(counters.sensors)))
    for place, j in enumerate(counters.sensors):
        for t in range(len(values)):
            steps = ticks[t] - last[1, place]
            origins[t, 0, place] = last[0, place]
            origins[t, 1, place] = steps if steps > 0 else 1.0
            if np.isnan(values[t, j]):
                continue
            rise = (values[t, j] - last[0, place]) / origins[t, 1, place]
            # The difference of two large totals has noise in its last digits.
            rise = np.rint(rise / counters.rises[place] * 1e6) * counters.rises[place] / 1e6
            out[t, j] = np.nan if rise < 0 and counters.resets[place] else rise
            last[0, place] = values[t, j]
            last[1, place] = ticks[t]
    return out, origins
