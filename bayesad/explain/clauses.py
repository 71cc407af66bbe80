"""The forms of words that reasons share, for tables, groups, sites and streams alike."""

import numpy as np
import pandas as pd

from bayesad.display.formatting import cell_words

# An expected range reaches this many deviations each way, so that it holds 95% of normal rows.
RANGE_Z = 1.96


def expected_range(centres: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Return the low ends, the centres and the high ends, along a new first axis."""
    return centres + np.multiply.outer([-RANGE_Z, 0, RANGE_Z], deviations)


def seen_and_expected(seen: str, expected: str, given: str = "") -> str:
    """Word a departure, as in "weight 120, expected 55-80 given height 160". `seen` and `given` name their column."""
    return f"{seen}, expected {expected} given {given}" if given else f"{seen}, expected {expected}"


def times_too(factor: float) -> str:
    """Word a factor, as in "10 times too small" for 0.1."""
    size = float(f"{max(factor, 1 / factor):.3g}")
    return f"{size:,.10g} times too {'large' if factor > 1 else 'small'}"


def in_another_unit(label: str, factor: float) -> str:
    return f"{label} is about {times_too(factor)}, as in another unit"


def perhaps(suggested: object) -> str:
    """Word a suggested value, to follow its cause, or return "" if there is none."""
    return "" if pd.isna(suggested) else f" (perhaps {cell_words(suggested)})"
