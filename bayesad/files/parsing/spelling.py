"""The text that a table's columns were read from, which for numbers need hardly be stored."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesad.workers import run_tasks

MIN_ROWS = 10_000


def _shortest(numbers: pd.Series) -> pa.Array:
    return pa.array(numbers).cast(pa.large_string()).fill_null("")


class _Exceptions(NamedTuple):
    """Some numbers, and the `text` of those that were not written in the shortest way."""

    numbers: pd.Series
    is_exception: np.ndarray
    text: pa.Array

    def whole(self) -> pd.Series:
        return pd.Series(pc.replace_with_mask(_shortest(self.numbers), self.is_exception, self.text), dtype="str")


def _compact(text: pd.Series, column: pd.Series) -> pd.Series | _Exceptions:
    if column.dtype.kind not in "if":
        return text
    cells = pa.chunked_array(pa.array(text))
    is_exception = pc.not_equal(cells, _shortest(column))
    return _Exceptions(column, is_exception.to_numpy(), cells.filter(is_exception).combine_chunks())


class Spellings(Mapping[Hashable, pd.Series]):
    def __init__(self, cells: pd.DataFrame, table: pd.DataFrame) -> None:
        pairs = [(text, table[name]) for name, text in cells.items()]
        columns = (
            [text for text, _ in pairs] if len(cells) < MIN_ROWS else run_tasks(lambda own: _compact(*own), pairs, -1)
        )
        self._columns = dict(zip(cells, columns, strict=True))

    def __getitem__(self, name: Hashable) -> pd.Series:
        return own.whole() if isinstance(own := self._columns[name], _Exceptions) else own

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)
