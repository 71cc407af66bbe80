"""The text that a table's columns were read from, stored compactly."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesad.workers import run_tasks

# A table with fewer rows than this keeps its text whole.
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


def _compact(text: pd.Series, column: pd.Series) -> pd.Series | _CompactText:
    if column.dtype.kind not in "if":
        return text
    cells = pa.chunked_array(pa.array(text))
    is_exception = pc.not_equal(cells, _shortest(column))
    return _CompactText(column, is_exception.to_numpy(), cells.filter(is_exception).combine_chunks())


class Spellings(Mapping[Hashable, pd.Series]):
    """The original text of each column. That of a long numeric column is rebuilt from its numbers on demand."""

    def __init__(self, cells: pd.DataFrame, table: pd.DataFrame) -> None:
        pairs = [(text, table[name]) for name, text in cells.items()]
        if len(cells) < MIN_ROWS:
            columns = [text for text, _ in pairs]
        else:
            columns = run_tasks(lambda pair: _compact(*pair), pairs, n_jobs=-1)
        self._columns = dict(zip(cells, columns, strict=True))

    def __getitem__(self, name: Hashable) -> pd.Series:
        column = self._columns[name]
        return column.whole() if isinstance(column, _CompactText) else column

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
