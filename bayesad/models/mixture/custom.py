"""Columns as a user's own PyMC code receives them."""

import numpy as np
import pandas as pd

from bayesad.stats.cells import Cells
from bayesad.tables.encoding import Encoding
from bayesad.tables.layout import Layout


def layout_for_pymc(table: pd.DataFrame) -> Layout:
    """Return a layout that keeps every numeric column, even a row counter, since the user's code picks its columns."""
    roles = dict.fromkeys(table.select_dtypes("number").dropna(axis=1, how="all"), "number")
    return Layout.fit(table, roles=roles, transform=False, sort=False)


def columns_of(cells: Cells, values: np.ndarray, encoding: Encoding) -> dict[str, np.ndarray]:
    """Return the columns by name: numbers in their units, NaN unless exact, and categories as integer codes."""
    numbers = dict(zip(map(str, encoding.coordinates), np.where(cells.is_exact, values, np.nan).T, strict=True))
    coded = [column for column in encoding.columns if column.code is not None]
    return numbers | {str(column.name): cells.codes[:, column.code].astype(int) for column in coded}
