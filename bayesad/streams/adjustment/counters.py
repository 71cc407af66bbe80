"""Running totals, such as a meter's. What is watched is how much they rise in each step."""

from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled

# A counter rises at least this often in all, and at least this often for each fall.
MIN_RISES = 30
RISES_PER_RESET = 5
# A reset falls by more than this many usual rises.
MIN_FALL = 3
# It ends within this share of the range from the lowest reading.
NEAR_BOTTOM = 0.25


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
        """Find the sensors that never fall, except back to near their lowest reading."""
        counters = []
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
                counters.append((j, is_fall.any(), rise))
        sensors, resets, usual_rises = np.reshape(counters, (-1, 3)).T
        return cls(sensors.astype(int), resets.astype(bool), usual_rises.copy())

    def initial_state(self) -> np.ndarray:
        """Return the (2, counters) last readings and their ticks, which are not known yet."""
        return np.full((2, len(self.sensors)), np.nan)


@compiled
def as_rises(
    counters: Counters, last: np.ndarray, values: np.ndarray, ticks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Replace each counter in (n, d) values by its rise per step, and advance `last`.

    Also returns the (n, 2, counters) readings from which they rose, and the steps since those.
    """
    out = values.copy()
    origins = np.empty((len(values), 2, len(counters.sensors)))
    for k, j in enumerate(counters.sensors):
        for t in range(len(values)):
            steps = ticks[t] - last[1, k]
            origins[t, 0, k] = last[0, k]
            origins[t, 1, k] = steps if steps > 0 else 1.0
            if np.isnan(values[t, j]):
                continue
            rise = (values[t, j] - last[0, k]) / origins[t, 1, k]
            # The difference of two large totals has noise in its last digits.
            rise = np.rint(rise / counters.rises[k] * 1e6) * counters.rises[k] / 1e6
            out[t, j] = np.nan if rise < 0 and counters.resets[k] else rise
            last[0, k] = values[t, j]
            last[1, k] = ticks[t]
    return out, origins
