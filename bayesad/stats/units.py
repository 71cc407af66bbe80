"""A test of whether some values are the usual ones in another unit."""

from typing import NamedTuple

import numpy as np

from bayesad.stats.robust.scale import winsorised_scale

DECIMAL_FACTORS = (10.0, 100.0, 1000.0)
# These conversions are often forgotten: pounds, inches, glucose, cholesterol, minutes and creatinine.
UNIT_FACTORS = (2.2, 2.54, 18.0, 38.67, 60.0, 88.4)
KNOWN_FACTORS = np.sort([*DECIMAL_FACTORS, *UNIT_FACTORS, 1e4, 1e6])
# A smaller ratio of medians is a shift. It lies a little below the smallest known factor.
MIN_RATIO = 1.8
MIN_VALUES = 5


class Rescaling(NamedTuple):
    """The factor by which some values differ from the usual ones, and whether it is that of a known unit."""

    factor: float
    is_unit: bool


def find_rescaling(values: np.ndarray, usual: np.ndarray, allowance: float) -> Rescaling | None:
    """Return the factor that turns the `usual` values into these, or None if they differ in some other way.

    A factor stretches the spread as much as the centre, which a shift does not. `allowance` is how far the log ratio
    of the medians may lie from a known factor's, beyond its sampling error.
    """
    usual = usual[usual > 0]
    if min(len(values), len(usual)) < MIN_VALUES or values.min() <= 0 or not np.ptp(values) or not np.ptp(usual):
        return None
    log_ratio = np.log(np.median(values) / np.median(usual))
    log_spread = winsorised_scale(np.log(usual))
    misfit_as_factor = abs(np.log(winsorised_scale(np.log(values)) / log_spread))
    misfit_as_shift = abs(np.log(winsorised_scale(values) / winsorised_scale(usual)))
    if abs(log_ratio) < np.log(MIN_RATIO) or misfit_as_factor > min(misfit_as_shift, 0.3 + 2 / np.sqrt(len(values))):
        return None
    misses = np.abs(np.log(KNOWN_FACTORS) - abs(log_ratio))
    if misses.min() < allowance + 3.5 * log_spread / np.sqrt(len(values)):
        return Rescaling(float(KNOWN_FACTORS[misses.argmin()] ** np.sign(log_ratio)), True)
    return Rescaling(float(np.exp(log_ratio)), False)
