"""From a column's units to the models' scale and back. The scaled values are the same in any units."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bayesad.records import saved_as
from bayesad.stats.robust import shifted_log
from bayesad.stats.robust.scale import core_spread, winsorised_scale
from bayesad.stats.rounding import rounding_step

# Scaled values are capped here, so that their squares and sums stay finite.
MAX_SCALED = 1e9
# Values closer than this share of their size differ only by floating-point arithmetic.
SAME_VALUE = 1e-14
# Whole numbers from here on could be someone's key.
LONG = 1e4


def _grain(values: np.ndarray) -> float:
    """A power of ten under a hundredth of the spread, for a column of long whole numbers, and else 0."""
    values = values[~np.isnan(values)]
    if np.abs(values).max(initial=0) < LONG or (values != values.round()).any() or not np.ptp(values):
        return 0.0
    return float(grain) if (grain := 10 ** np.floor(np.log10(winsorised_scale(values) / 100))) > 1 else 0.0


def _coarsened(values: np.ndarray, grain: np.ndarray) -> np.ndarray:
    """Long numbers without their last digits, which tell a model nothing and must not be saved in its quantiles."""
    if not len(columns := np.flatnonzero(grain)):
        return values
    own = values[..., columns]
    values = values.copy()
    steps = np.minimum(grain[columns], 10 ** np.floor(np.log10(np.maximum(np.abs(own), 1)) - 2))
    values[..., columns] = np.where(np.abs(own) < LONG, own, np.round(own / steps) * steps)
    return values


def _fit_column(
    values: np.ndarray, censoring: np.ndarray, transform: bool, design: np.ndarray | None
) -> tuple[float, ...]:
    """The fields of `Scaling` for one column."""
    present = ~np.isnan(values)
    values = values[present]
    centre = float(np.median(values))
    # One departure is an anomaly to be found, and says nothing about the column's spread.
    if np.count_nonzero(np.abs(values - centre) > SAME_VALUE * abs(centre)) <= (len(values) >= 10):
        return centre, 0, 1, 1, 0, 0, 0, 1
    scale = winsorised_scale(values)
    scaled = np.clip(values - centre, -MAX_SCALED * scale, MAX_SCALED * scale) / scale
    bend = knee = 0.0
    if transform:
        bend, knee = shifted_log.choose_bend(scaled, censoring[present], None if design is None else design[present])
    if not bend:
        return centre, scale, rounding_step(scaled), core_spread(scaled), 0, 0, 0, 1
    bent = shifted_log.bent(scaled, bend, knee)
    bent_centre = float(np.median(bent))
    bent_scale = winsorised_scale(bent)
    bent = (bent - bent_centre) / bent_scale
    return centre, scale, rounding_step(bent), core_spread(bent), bend, knee, bent_centre, bent_scale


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
        columns = [_fit_column(*column, transform, design) for column in zip(values.T, censoring.T, strict=True)]
        return cls(*np.vstack([np.reshape(columns, (-1, 8)).T, grain]))

    @classmethod
    def linear(cls, centre: np.ndarray, scale: float) -> Self:
        zeros = np.zeros(len(centre))
        ones = np.ones(len(centre))
        return cls(centre, scale * ones, zeros, ones, zeros, zeros, zeros, ones, zeros)

    def of_columns(self, columns: np.ndarray) -> Self:
        return replace(self, **{own.name: getattr(self, own.name)[columns] for own in fields(self)[:9]})

    def joined(self, *others: Self) -> Self:
        """With the columns of the others after its own."""
        parts = {own.name: [getattr(each, own.name) for each in (self, *others)] for own in fields(self)[:9]}
        joined: dict[str, Any] = {name: np.concatenate(own) for name, own in parts.items()}
        return replace(self, **joined)

    def unchanged_at(self, is_scaled: np.ndarray) -> Self:
        """For columns that are on the models' scale already."""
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

    def forward(self, values: np.ndarray) -> np.ndarray:
        scaled = _coarsened(values, self.grain) - self.centre
        constant = self.is_constant
        if constant.any():
            offset = scaled[..., constant]
            is_broken = np.abs(offset) > self.same_value * np.abs(self.centre[constant])
            scaled[..., constant] = self.constant_broken * np.sign(offset) * is_broken
        with np.errstate(over="ignore"):
            scaled /= self.unit
        np.clip(scaled, -self.max_scaled, self.max_scaled, out=scaled)
        if len(bent := self._bent_columns):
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
        """For each cell, what turns a log density on the models' scale into one in the column's units."""
        return shifted_log.log_slope((values - self.centre) / self.unit, self.bend, self.knee) - np.log(
            self.unit * self.bent_scale
        )
