"""F1 for a cell: the ways in which a number goes wrong, and the density that each gives to what was written."""

from typing import NamedTuple

import numpy as np

from bayesad.stats.units import DECIMAL_FACTORS, UNIT_FACTORS
from bayesad.tables.panel.entries import Entries

# A slip multiplies the true value by one of these: a power of ten or a conversion of units, or the inverse of one.
FACTORS = np.array([factor**way for way in (1, -1) for factor in DECIMAL_FACTORS + UNIT_FACTORS])
# Bands, in the series' deviations, in which a table's errors may gather.
BANDS = np.array([side * size for side in (1, -1) for size in (3.0, 4.2, 6.0, 9.0, 14.0)])
# The prior shares of the kinds of error, by index: 0 a wild value, 1 a plausible one, 2 ten times too large, 3 ten
# times too small, 4 other powers of ten, 5 another unit, 6 a broad bell, and then the bands.
PRIOR_SHARES = np.r_[0.3, 0.1, 0.2, 0.2, 0.1, 0.1, np.zeros(1 + len(BANDS))]
WILD = 0
PLAUSIBLE = 1
BROAD = 6
# The kind of error that each of the `FACTORS` is, and the factor's share of that kind.
_KINDS = np.array([[2, 4, 4, *[5] * len(UNIT_FACTORS)], [3, 4, 4, *[5] * len(UNIT_FACTORS)]]).ravel()
_SHARE_OF_KIND = 1 / np.bincount(_KINDS)[_KINDS]


def _gaussian(offsets: np.ndarray, deviations: np.ndarray | float) -> np.ndarray:
    return np.exp(-0.5 * (offsets / deviations) ** 2) / (deviations * np.sqrt(2 * np.pi))


class Slips(NamedTuple):
    """The scales of the kinds of error, in deviations. A value within `near` of what was expected is no slip."""

    wild_scale: float = 6.0
    plausible_scale: float = 1.5
    broad_scale: float = 4.5
    band_width: float = 0.18
    near: float = 2.0
    dof: float = 8.0

    def wild_density(self, standard: np.ndarray) -> np.ndarray:
        """Return the density of a wild value: a two-sided Lomax, whose tail is so heavy that no value is too far."""
        size = np.abs(standard) / self.wild_scale
        return 0.25 / self.wild_scale * (1 + size) ** -1.5

    def slip_densities(self, entries: Entries, centre: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """Return the (factors, N) density of each value on the models' scale, were it a usual one times that factor."""
        true_values = entries.value / FACTORS[:, None]
        squares = ((entries.forward(true_values) - centre) / deviation) ** 2
        jacobians = np.exp(entries.log_jacobian(true_values) - entries.log_jacobian(entries.value)) / FACTORS[:, None]
        # The usual value is a Student-t, whose normalising constant is 0.387 at 8 degrees of freedom.
        return 0.387 * (1 + squares / self.dof) ** (-(self.dof + 1) / 2) / deviation * jacobians * (entries.value != 0)

    def error_densities(
        self, entries: Entries, population: tuple[np.ndarray, np.ndarray], centre: np.ndarray, deviation: np.ndarray
    ) -> np.ndarray:
        """Return the (kinds, N) density of each value under each kind of error, on the models' scale.

        `population` has the centre and deviation of each value's series. `centre` and `deviation` are those expected of
        the true value.
        """
        standard = (entries.standard - population[0]) / population[1]
        densities = np.zeros((len(PRIOR_SHARES), len(entries)))
        densities[WILD] = self.wild_density(standard)
        densities[PLAUSIBLE] = _gaussian(standard, self.plausible_scale)
        densities[BROAD] = _gaussian(standard, self.broad_scale)
        outer = np.flatnonzero(np.abs(standard) > 1)
        band_widths = np.maximum(self.band_width * np.abs(BANDS[:, None]), 0.9)
        densities[-len(BANDS) :, outer] = _gaussian(standard[outer] - BANDS[:, None], band_widths)
        densities /= population[1]
        far = np.flatnonzero(np.abs(entries.standard - centre) > self.near * deviation)
        slips = self.slip_densities(entries[far], centre[far], deviation[far]) * _SHARE_OF_KIND[:, None]
        for kind in np.unique(_KINDS):
            densities[kind, far] = slips[kind == _KINDS].sum(axis=0)
        return densities

    def factor_chances(
        self, entries: Entries, centre: np.ndarray, deviation: np.ndarray, wild: np.ndarray
    ) -> np.ndarray:
        """Return the (factors, N) probability that each value is a true one times that factor, given that it is wrong.

        `wild` is each value's density as a wild one.
        """
        slips = self.slip_densities(entries, centre, deviation) * (PRIOR_SHARES[_KINDS] * _SHARE_OF_KIND)[:, None]
        return slips / (slips.sum(axis=0) + PRIOR_SHARES[WILD] * wild)
