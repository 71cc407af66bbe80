"""The text that a table's columns were read from, stored compactly."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# A column with fewer rows than this keeps its text whole.
MIN_ROWS = 10_000


def _shortest(numbers: pd.Series) -> pa.Array:
    return pa.array(numbers).cast(pa.large_string()).fill_null("")


class _CompactText(NamedTuple):
    """A numeric column, and the `text` of only those cells that differ from the shortest spelling of their number."""

    numbers: pd.Series
    is_exception: np.ndarray
    text: pa.Array

    def whole(self) -> pd.Series:
        return pd.Series(pc.replace_with_mask(_shortest(self.numbers), self.is_exception, self.text), dtype="str")


type Spelling = pd.Series | _CompactText


def spelling_of(text: pd.Series, column: pd.Series) -> Spelling:
    """Return what must be kept to give back the text that a column was read from."""
    if column.dtype.kind not in "if" or len(text) < MIN_ROWS:
        return text
    cells = pa.chunked_array(pa.array(text))
    is_exception = pc.not_equal(cells, _shortest(column))
    return _CompactText(column, is_exception.to_numpy(), cells.filter(is_exception).combine_chunks())


class Spellings(Mapping[Hashable, pd.Series]):
    """The original text of each column. That of a long numeric column is rebuilt from its numbers on demand."""

    def __init__(self, columns: dict[Hashable, Spelling]) -> None:
        self._columns = columns

    def __getitem__(self, name: Hashable) -> pd.Series:
        column = self._columns[name]
        return column.whole() if isinstance(column, _CompactText) else column

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
