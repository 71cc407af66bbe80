"""What the kinds share whose one coordinate says how odd a cell is.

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
from bayesad.records import saved_as
from bayesad.tables.kinds.base import ColumnKind, Explained, Readings

# Without a clean reference, this share of the cells, the oddest, is left out of the model of normal.
TRIMMED = 0.15
MIN_CELLS = 10


def folds_of(contents: Sequence[bytes], n_folds: int) -> np.ndarray:
    return np.array([zlib.crc32(own) % n_folds for own in contents], int)


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def require_cells(count: int, name: object, noun: str) -> None:
    if count < MIN_CELLS:
        raise InputError(f"Column {name!r} has {count} {noun} to learn from, and {MIN_CELLS} are needed. Give more.")


@saved_as("standard")
class Standard(NamedTuple):
    """Puts each of several scores on the scale of a standard normal, as far as its upper half goes."""

    centres: np.ndarray
    units: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, clean: bool) -> Self:
        """From (scores, cells). Anomalies among the cells must not widen the unit."""
        centres, highs = np.quantile(scores, [0.5, 0.9 if clean else 0.75], axis=1)
        units = np.maximum((highs - centres) / (1.28 if clean else 0.674), 0.2 * scores.std(axis=1))
        return cls(centres, np.where(units > 1e-9, units, 1.0))

    def of(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.centres[:, None]) / self.units[:, None]


@dataclass(frozen=True)
class Oddness(ColumnKind):
    """Only a high coordinate is evidence. Its model holds training cells, so saving it needs consent."""

    parts = ("",)
    noun: ClassVar[str]

    @classmethod
    def fit(cls, table: pd.DataFrame, is_context: bool) -> Self:
        if is_context:
            raise InputError(f"A column with the role {cls.role} cannot be context. Judge it, or leave it out.")
        return super().fit(table, is_context)

    @abstractmethod
    def oddness(self, place: int, table: pd.DataFrame, quietly: bool) -> np.ndarray:
        """Of each row's cell, NaN if that is empty."""

    @abstractmethod
    def reasons(self, place: int, table: pd.DataFrame) -> Callable[[int], str]:
        """From a row's position to the words that follow the column's name."""

    def read(self, table: pd.DataFrame, quietly: bool) -> Readings:
        columns = [self.oddness(place, table, quietly) for place in range(len(self.names))]
        # The most ordinary cells must not stand apart as a tail of their own.
        return Readings.of_values(np.column_stack([np.where(own < -1, np.tanh(own + 1) - 1, own) for own in columns]))

    def words(self, own: Explained) -> tuple[str, str]:
        return f"with oddness {own.values[0]:.1f}", f"under {own.high[0]:.1f}"
