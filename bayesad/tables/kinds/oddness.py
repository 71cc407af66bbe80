"""The base of the kinds whose one coordinate is a score of how odd a cell is: texts, events and photographs.

A text's or photograph's fold comes from a hash of its content, and it is scored by the model without that fold. So
fitted rows get held-out scores, and new rows get scores with the same distribution.
"""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.stats.robust.scale import quantile_scale
from bayesad.tables.kinds.base import ColumnKind, Explained, Readings

# Without a clean reference, this share of the cells, the oddest, is left out of the model of normal.
TRIMMED = 0.15
MIN_CELLS = 10


def folds_of(contents: Sequence[bytes], n_folds: int) -> np.ndarray:
    return np.array([zlib.crc32(content) % n_folds for content in contents], int)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def require_cells(count: int, name: object, noun: str) -> None:
    if count < MIN_CELLS:
        raise InputError(f"Column {name!r} has {count} {noun} to learn from, and {MIN_CELLS} are needed. Give more.")


class Standard(NamedTuple):
    """A robust centre and scale for each of several scores, which match its upper half to a standard normal."""

    centres: np.ndarray
    units: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, clean: bool) -> Self:
        """Estimate them from the median and an upper quantile of a (scores, cells) array.

        Unless the cells are `clean`, the quantile is the upper quartile, so that anomalies do not widen the scale.
        """
        centres, units = quantile_scale(scores.T, 0.5, 0.9 if clean else 0.75)
        units = np.maximum(units, 0.2 * scores.std(axis=1))
        return cls(centres, np.where(units > 1e-9, units, 1.0))

    def of(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.centres[:, None]) / self.units[:, None]


@dataclass(frozen=True)
class Oddness(ColumnKind):
    """A kind with one score for each cell, of which only a high value is evidence of an anomaly.

    Its model holds training cells, so saving it needs consent. `noun` names those cells in messages.
    """

    parts = ("",)
    noun: ClassVar[str]

    @classmethod
    def fit(cls, table: pd.DataFrame, is_context: bool) -> Self:
        if is_context:
            raise InputError(f"A column with the role {cls.role} cannot be context. Judge it, or leave it out.")
        return super().fit(table, is_context)

    @abstractmethod
    def oddness(self, place: int, table: pd.DataFrame, quietly: bool) -> np.ndarray:
        """Return the score of each cell of the column at this place in `names`, or NaN if it is empty."""

    @abstractmethod
    def reasons(self, place: int, table: pd.DataFrame) -> Callable[[int], str]:
        """Return a function from a row's position to the words that follow the column's name in its reason."""

    def read(self, table: pd.DataFrame, quietly: bool) -> Readings:
        scores = np.column_stack([self.oddness(place, table, quietly) for place in range(len(self.names))])
        # Scores below -1 are squashed, so that the most ordinary cells do not stand apart as a lower tail.
        return Readings.of_values(np.where(scores < -1, np.tanh(scores + 1) - 1, scores))

    def words(self, explained: Explained) -> tuple[str, str]:
        return f"with oddness {explained.values[0]:.1f}", f"under {explained.high[0]:.1f}"
