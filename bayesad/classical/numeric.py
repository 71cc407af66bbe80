"""The numeric columns of a table, in their own units, as the classical methods take them."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayesad.errors import InputError
from bayesad.files.frames import Table, as_frame
from bayesad.files.parsing.numbers import read_numbers
from bayesad.tables.layout import Layout


class NumericEstimator(BaseEstimator):
    """The base of the classical methods, which take a table's numeric columns in their own units.

    Identifiers and timestamps are left out, later tables are matched by name, and a censored cell is its limit.

    Attributes
    ----------
    columns_ : list
        The names of the numeric columns.
    """

    def _learn_columns(self, table: pd.DataFrame, ignore: tuple = ()) -> np.ndarray:
        layout = Layout.fit(table, ignore=ignore, transform=False, sort=False)
        self.layout_ = layout.require_numbers(type(self).__name__)
        self.columns_ = list(self.layout_.judged.continuous)
        self.n_features_in_ = table.shape[1]
        return self._values(table)

    def _values(self, X: Table) -> np.ndarray:
        check_is_fitted(self, "layout_")
        return read_numbers(self.layout_.align(as_frame(X))[self.columns_])[0]

    def _complete(self, values: np.ndarray) -> np.ndarray:
        empty = np.isnan(values)
        if empty.any():
            row, place = np.argwhere(empty)[0]
            raise InputError(
                f"{type(self).__name__} needs complete rows here, and row {row + 1} lacks {self.columns_[place]!r}. "
                "Drop such rows, or use Detector, which integrates empty cells out."
            )
        return values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
