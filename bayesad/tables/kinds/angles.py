"""Directions, for which 359° is next to 1°. The answers are the same wherever north lies."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesad.display.formatting import format_seen
from bayesad.files.parsing import names
from bayesad.files.parsing.numbers import read_numbers
from bayesad.records import saved_as
from bayesad.tables.kinds.base import ColumnKind, Explained, Readings

# A column is narrow if this share of it lies within a quarter turn of its mean direction.
NARROW = 0.98


def _wrapped(angles: np.ndarray, turn: np.ndarray | float) -> np.ndarray:
    return (angles + turn / 2) % turn - turn / 2


def is_angle(name: Hashable, column: pd.Series) -> bool:
    """In degrees: if it is named as a direction, or else runs up to both sides of north and seems to go on across."""
    values = read_numbers(column.to_frame(), quietly=True)[0][:, 0]
    if not isinstance(name, str) or len(values := values[~np.isnan(values)]) < 20:
        return False
    low, high = np.quantile(values, [0.002, 0.998], method="nearest")
    if not (0 <= low < high <= 360 or -180 <= low < 0 < high <= 180) or max(-low, high) <= 7:
        return False
    seam = 0 if low >= 0 else 180
    reaches_both = high - low > 345
    stays_near = np.mean(np.abs(_wrapped(values - seam, 360)) < 90) > 0.9 and np.mean(values > 180 - seam) > 0.02
    return names.is_direction(name) or bool(
        reaches_both
        and (names.may_be_direction(name) or (stays_near and np.mean(values < 180 - seam) > 0.02 and high > 357 - seam))
    )


@saved_as("angle_columns")
@dataclass(frozen=True)
class Angles(ColumnKind):
    """By column: a full `turn`, 360 or 2π; the mean direction; and whether it `is_narrow`.

    A narrow one gives its departure from that direction, and a constant. Any other gives its sine and cosine.
    """

    role = "angle"
    parts = ("across", "along")
    turns: np.ndarray
    centres: np.ndarray
    is_narrow: np.ndarray

    @classmethod
    def fit(cls, table: pd.DataFrame, is_context: bool) -> Self:
        values = read_numbers(table, quietly=True)[0]
        is_radians = [
            np.nanmax(np.abs(own), initial=0) < 6.3
            and not names.is_in_degrees(name)
            and np.nanmax(np.abs(own), initial=0) > 3
            for name, own in zip(table, values.T, strict=True)
        ]
        turns = np.where(is_radians, 2 * np.pi, 360.0)
        centres = np.angle(np.nansum(np.exp(2j * np.pi * values / turns), axis=0)) / (2 * np.pi) * turns
        is_near = np.abs(_wrapped(values - centres, turns)) < turns / 4
        return cls(
            tuple(table.columns), turns, centres, is_near.sum(axis=0) >= NARROW * np.isfinite(values).sum(axis=0)
        )

    def note(self, place: int) -> str:
        return "in degrees" if self.turns[place] == 360 else "in radians"

    def read(self, table: pd.DataFrame, quietly: bool) -> Readings:
        radians = _wrapped(read_numbers(table, quietly)[0] - self.centres, self.turns) * 2 * np.pi / self.turns
        parts = np.where(self.is_narrow, [radians, 0 * radians], [np.sin(radians), np.cos(radians)])
        return Readings.of_values(parts.transpose(1, 2, 0).reshape(len(table), 2 * len(self.names)).round(10))

    def direction(self, place: int, coordinates: np.ndarray) -> np.ndarray:
        """From (..., 2) coordinates, in the column's own units."""
        across, along = np.moveaxis(coordinates, -1, 0)
        radians = across if self.is_narrow[place] else np.arctan2(across, along)
        return (self.centres[place] + radians * self.turns[place] / (2 * np.pi)).round(6) % self.turns[place]

    def words(self, own: Explained) -> tuple[str, str]:
        seen, centre = (self.direction(own.place, each) for each in (own.values, own.centre))
        width = (
            (own.high - own.low)[0]
            if self.is_narrow[own.place]
            else np.linalg.norm(own.high - own.low) / max(np.linalg.norm(own.centre), 1e-9) / np.sqrt(2)
        )
        reach = min(width / 2, np.pi) * self.turns[own.place] / (2 * np.pi)
        low, high = (f"{each % self.turns[own.place]:.{3 + (reach < 2)}g}" for each in (centre - reach, centre + reach))
        return format_seen(float(seen)), "any direction, in another combination" if width > 5 else f"{low} to {high}"
