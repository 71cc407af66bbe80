"""Faults that are certain without a network: a sensor that has fallen silent, and one that has left its curve."""

import numpy as np

from bayesad.compiling import compiled
from bayesad.streams.adjustment.adjustment import Adjustment
from bayesad.streams.evidence.network import OFF_CURVE, SILENT

# A sensor has left its curve if it lies more than this many deviations from it.
MAX_OFF_CURVE = 4.5


def allowed_silence(longest: np.ndarray) -> np.ndarray:
    """Return the most rows that may pass without a value, given the longest such run in the reference."""
    return 3 * longest + 10


def allowed_silences(is_empty: np.ndarray) -> np.ndarray:
    """Return each sensor's `allowed_silence`, from the (n, d) mask of the reference's empty cells."""
    longest = [np.diff(np.r_[-1, np.flatnonzero(~column), len(column)]).max() - 1 for column in is_empty.T]
    return allowed_silence(np.array(longest, float))


def allowed_levels(adjustment: Adjustment, d: int) -> np.ndarray:
    """Return the largest level allowed for each sensor, in deviations. It is infinite for one without a curve.

    Leaving a curve is a fault however often it happens, so this limit is not learnt.
    """
    levels = np.full(d, np.inf)
    levels[[curve.target for curve in adjustment.curves]] = MAX_OFF_CURVE
    return levels


@compiled
def certain_faults(
    allowed: np.ndarray, max_levels: np.ndarray, silences: np.ndarray, values: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's kind of certain fault, or 0, and its sensor's run of empty rows. This advances `silences`."""
    kinds = np.zeros(values.shape, np.int8)
    counts = np.empty(values.shape, np.float32)
    for t in range(len(values)):
        for j in range(len(silences)):
            silences[j] = (silences[j] + 1) * np.isnan(values[t, j])
            counts[t, j] = silences[j]
            if silences[j] > allowed[j]:
                kinds[t, j] = SILENT
            elif abs(levels[t, j]) > max_levels[j]:
                kinds[t, j] = OFF_CURVE
    return kinds, counts
