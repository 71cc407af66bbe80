"""The map from a column's units to the models' scale and back. The scaled values are the same in any units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from bayesad.records import saved_as
from bayesad.stats.robust import shifted_log
from bayesad.stats.robust.scale import core_spread, winsorised_scale
from bayesad.stats.rounding import rounding_step
from bayesad.workers import over_columns

# Scaled values are capped here, so that their squares and sums stay finite.
MAX_SCALED = 1e9
# Values closer than this share of their size differ only by floating-point arithmetic.
SAME_VALUE = 1e-14
# Whole numbers of this size or more could be a person's identifier.
LONG = 1e4


class _ColumnMap(NamedTuple):
    """One column's values of the first fields of `Scaling`, in their order. The defaults are for no transform."""

    centre: float
    scale: float
    step: float
    core: float
    bend: float = 0.0
    knee: float = 0.0
    bent_centre: float = 0.0
    bent_scale: float = 1.0


_ARRAY_FIELDS = (*_ColumnMap._fields, "grain")


def _grain(values: np.ndarray) -> float:
    """Return a power of ten under a hundredth of the spread for a column of long whole numbers, and otherwise 0."""
    values = values[~np.isnan(values)]
    if np.abs(values).max(initial=0) < LONG or (values != values.round()).any() or not np.ptp(values):
        return 0.0
    grain = 10 ** np.floor(np.log10(winsorised_scale(values) / 100))
    return float(grain) if grain > 1 else 0.0


def _coarsened(values: np.ndarray, grain: np.ndarray) -> np.ndarray:
    """Round away the last digits of long numbers, which tell a model nothing and must not be saved in its quantiles."""
    columns = grain.nonzero()[0]
    if not len(columns):
        return values
    exact = values[..., columns]
    values = values.copy()
    steps = np.minimum(grain[columns], 10 ** np.floor(np.log10(np.maximum(np.abs(exact), 1)) - 2))
    values[..., columns] = np.where(np.abs(exact) < LONG, exact, np.round(exact / steps) * steps)
    return values


def _fit_column(values: np.ndarray, censoring: np.ndarray, transform: bool, design: np.ndarray | None) -> _ColumnMap:
    present = ~np.isnan(values)
    values = values[present]
    centre = float(np.median(values))
    # One departure is an anomaly to be found, and says nothing about the column's spread.
    allowed_departures = 1 if len(values) >= 10 else 0
    if np.count_nonzero(np.abs(values - centre) > SAME_VALUE * abs(centre)) <= allowed_departures:
        return _ColumnMap(centre, scale=0.0, step=1.0, core=1.0)
    scale = winsorised_scale(values)
    scaled = np.clip(values - centre, -MAX_SCALED * scale, MAX_SCALED * scale) / scale
    bend = knee = 0.0
    if transform:
        bend, knee = shifted_log.choose_bend(scaled, censoring[present], None if design is None else design[present])
    if not bend:
        return _ColumnMap(centre, scale, rounding_step(scaled), core_spread(scaled))
    bent = shifted_log.bent(scaled, bend, knee)
    bent_centre = float(np.median(bent))
    bent_scale = winsorised_scale(bent)
    bent = (bent - bent_centre) / bent_scale
    return _ColumnMap(centre, scale, rounding_step(bent), core_spread(bent), bend, knee, bent_centre, bent_scale)


@saved_as("scaling")
@dataclass(frozen=True)
class Scaling:
    """For each of d columns, the increasing map from its units to the models' scale, where the bulk has spread 1.

    The arrays are (d,). `scale` is 0 for a constant column, `bend` is 0 for one that is not transformed, and
    on the models' scale `step` is the rounding step and `core` the spread of the central half. Long whole numbers are
    first rounded to `grain`, but keep three digits.
    """

    centre: np.ndarray
    scale: np.ndarray
    step: np.ndarray
    core: np.ndarray
    bend: np.ndarray
    knee: np.ndarray
    bent_centre: np.ndarray
    bent_scale: np.ndarray
    grain: np.ndarray
    max_scaled: float = MAX_SCALED
    same_value: float = SAME_VALUE
    # What any other value becomes in a column that was constant.
    constant_broken: float = 10.0

    @classmethod
    def fit(cls, values: np.ndarray, censoring: np.ndarray, transform: bool, design: np.ndarray | None = None) -> Self:
        """Learn the maps from (n, d) values, NaN where empty, their censoring, and the context's design."""
        grain = np.array([_grain(column) for column in values.T])
        values = _coarsened(values, grain)
        n, d = values.shape
        maps = over_columns(lambda j: _fit_column(values[:, j], censoring[:, j], transform, design), range(d), n)
        return cls(*np.vstack([np.reshape(maps, (-1, len(_ColumnMap._fields))).T, grain]))

    @classmethod
    def linear(cls, centre: np.ndarray, scale: float) -> Self:
        zeros = np.zeros(len(centre))
        ones = np.ones(len(centre))
        return cls(
            centre=centre,
            scale=scale * ones,
            step=zeros,
            core=ones,
            bend=zeros,
            knee=zeros,
            bent_centre=zeros,
            bent_scale=ones,
            grain=zeros,
        )

    def of_columns(self, columns: np.ndarray) -> Self:
        return replace(self, **{name: getattr(self, name)[columns] for name in _ARRAY_FIELDS})

    def joined(self, *others: Self) -> Self:
        """Return this scaling with the columns of the others appended."""
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(scaling, name) for scaling in (self, *others)]) for name in _ARRAY_FIELDS
        }
        return replace(self, **joined)

    def unchanged_at(self, is_scaled: np.ndarray) -> Self:
        """Return this scaling with the identity map for the columns that are on the models' scale already."""
        d = len(is_scaled)
        return self.joined(self.linear(np.zeros(1), 1)).of_columns(np.where(is_scaled, d, np.arange(d)))

    @cached_property
    def is_constant(self) -> np.ndarray:
        return self.scale == 0

    @cached_property
    def unit(self) -> np.ndarray:
        return np.where(self.is_constant, 1.0, self.scale)

    @cached_property
    def _bent_columns(self) -> np.ndarray:
        return np.flatnonzero(self.bend)

    def _in_units(self, offsets: np.ndarray) -> np.ndarray:
        """Divide offsets from the centres by their units and cap them, in place."""
        with np.errstate(over="ignore"):
            offsets /= self.unit
        return np.minimum(np.maximum(offsets, -self.max_scaled, out=offsets), self.max_scaled, out=offsets)

    def forward(self, values: np.ndarray) -> np.ndarray:
        scaled = np.subtract(_coarsened(values, self.grain), self.centre, order="C")
        constant = self.is_constant
        if np.count_nonzero(constant):
            offset = scaled[..., constant]
            is_broken = np.abs(offset) > self.same_value * np.abs(self.centre[constant])
            scaled[..., constant] = self.constant_broken * np.sign(offset) * is_broken
        scaled = self._in_units(scaled)
        bent = self._bent_columns
        if len(bent):
            logs = shifted_log.bent(scaled[..., bent], self.bend[bent], self.knee[bent])
            scaled[..., bent] = (logs - self.bent_centre[bent]) / self.bent_scale[bent]
        return scaled

    def backward(self, scaled: np.ndarray) -> np.ndarray:
        scaled = np.array(scaled, dtype=float)
        bent = self._bent_columns
        beyond = self.bend[bent] * (scaled[..., bent] * self.bent_scale[bent] + self.bent_centre[bent])
        scaled[..., bent] = (
            self.knee[bent] + (np.expm1(np.clip(beyond, 0, 50)) + np.minimum(beyond, 0)) / self.bend[bent]
        )
        return self.centre + self.scale * scaled

    def log_jacobian(self, values: np.ndarray) -> np.ndarray:
        """Return what to add to each cell's log density on the models' scale to get that in the column's units."""
        bent = self._bent_columns
        log_slopes = 0.0 * values
        scaled = self._in_units(values - self.centre)[..., bent]
        log_slopes[..., bent] = shifted_log.log_slope(scaled, self.bend[bent], self.knee[bent])
        return log_slopes - np.log(self.unit * self.bent_scale)
