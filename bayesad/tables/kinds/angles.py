"""Directions, for which 359° is next to 1°. The answers are the same wherever north lies."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesad.display.formatting import format_seen
from bayesad.files.parsing import names
from bayesad.files.parsing.numbers import read_numbers
from bayesad.randomness import sample_rows
from bayesad.records import saved_as
from bayesad.tables.kinds.base import ColumnKind, Explained, Readings

# A column is narrow if this share of it lies within a quarter turn of its mean direction.
NARROW = 0.98
MAX_ROWS = 50_000


def _wrapped(angles: np.ndarray, turn: np.ndarray | float) -> np.ndarray:
    """Return the equivalent angles within half a turn of 0."""
    return (angles + turn / 2) % turn - turn / 2


def is_angle(name: Hashable, column: pd.Series) -> bool:
    """Whether a column holds directions in degrees.

    It does if it is named as a direction, or if it spans the circle and either its name or a cluster of values across
    the ends of its range suggests one.
    """
    values = read_numbers(column.to_frame(), quietly=True)[0][:, 0]
    values = values[~np.isnan(values)]
    values = values[sample_rows(len(values), MAX_ROWS)]
    if not isinstance(name, str) or len(values) < 20:
        return False
    low, high = np.quantile(values, [0.002, 0.998], method="nearest")
    if not (0 <= low < high <= 360 or -180 <= low < 0 < high <= 180) or max(-low, high) <= 7:
        return False
    seam = 0 if low >= 0 else 180
    spans_circle = high - low > 345
    clusters_at_seam = (
        np.mean(np.abs(_wrapped(values - seam, 360)) < 90) > 0.9
        and np.mean(values > 180 - seam) > 0.02
        and np.mean(values < 180 - seam) > 0.02
        and high > 357 - seam
    )
    return names.is_direction(name) or bool(spans_circle and (names.may_be_direction(name) or clusters_at_seam))


@saved_as("columns/angles")
@dataclass(frozen=True)
class Angles(ColumnKind):
    """Columns of directions, each with its full turn (360 or 2π), its circular mean, and whether it is narrow.

    A narrow column gives its departure from the mean, and a constant. Any other gives that departure's sine and cosine.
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
            3 < np.nanmax(np.abs(angles), initial=0) < 6.3 and not names.is_in_degrees(name)
            for name, angles in zip(table, values.T, strict=True)
        ]
        turns = np.where(is_radians, 2 * np.pi, 360.0)
        centres = np.angle(np.nansum(np.exp(2j * np.pi * values / turns), axis=0)) / (2 * np.pi) * turns
        is_near = np.abs(_wrapped(values - centres, turns)) < turns / 4
        is_narrow = is_near.sum(axis=0) >= NARROW * np.isfinite(values).sum(axis=0)
        return cls(tuple(table.columns), turns, centres, is_narrow)

    def note(self, place: int) -> str:
        return "in degrees" if self.turns[place] == 360 else "in radians"

    def read(self, table: pd.DataFrame, quietly: bool) -> Readings:
        radians = _wrapped(read_numbers(table, quietly)[0] - self.centres, self.turns) * 2 * np.pi / self.turns
        parts = np.where(self.is_narrow, [radians, 0 * radians], [np.sin(radians), np.cos(radians)])
        return Readings.of_values(parts.transpose(1, 2, 0).reshape(len(table), 2 * len(self.names)).round(10))

    def direction(self, place: int, coordinates: np.ndarray) -> np.ndarray:
        """Convert (..., 2) coordinates back to directions in the column's units."""
        across, along = np.moveaxis(coordinates, -1, 0)
        radians = across if self.is_narrow[place] else np.arctan2(across, along)
        return (self.centres[place] + radians * self.turns[place] / (2 * np.pi)).round(6) % self.turns[place]

    def words(self, explained: Explained) -> tuple[str, str]:
        place = explained.place
        turn = self.turns[place]
        seen = format_seen(float(self.direction(place, explained.values)))
        centre = self.direction(place, explained.centre)
        # The width of the expected range, in radians.
        widths = explained.high - explained.low
        if self.is_narrow[place]:
            width = widths[0]
        else:
            width = np.linalg.norm(widths) / max(np.linalg.norm(explained.centre), 1e-9) / np.sqrt(2)
        if width > 5:
            return seen, "any direction, in another combination"
        half_width = min(width / 2, np.pi) * turn / (2 * np.pi)
        digits = 4 if half_width < 2 else 3
        low = (centre - half_width) % turn
        high = (centre + half_width) % turn
        return seen, f"{low:.{digits}g} to {high:.{digits}g}"
