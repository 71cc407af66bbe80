"""Columns as a user's own PyMC code receives them."""

import numpy as np
import pandas as pd

from bayesad.stats.cells import Cells
from bayesad.tables.encoding import Encoding
from bayesad.tables.layout import Layout


def layout_for_pymc(table: pd.DataFrame) -> Layout:
    """The user's code chooses its columns, so even one that counts the rows is on offer."""
    roles = dict.fromkeys(table.select_dtypes("number").dropna(axis=1, how="all"), "number")
    return Layout.fit(table, roles=roles, transform=False, sort=False)


def columns_of(cells: Cells, values: np.ndarray, encoding: Encoding) -> dict[str, np.ndarray]:
    """Coordinates in their units, NaN unless exact, and codes as whole numbers."""
    numbers = dict(zip(map(str, encoding.coordinates), np.where(cells.is_exact, values, np.nan).T, strict=True))
    return numbers | {
        str(own.name): cells.codes[:, own.code].astype(int) for own in encoding.columns if own.code is not None
    }
