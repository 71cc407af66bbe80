"""The column that says when each row was recorded."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayesad.tables.dates import parse_dates
from bayesad.tables.layout import Layout
from bayesad.tables.numbers import as_text


def time_column(layout: Layout) -> Hashable | None:
    """The first timestamp column, if there is one."""
    return next((name for name, role in zip(layout.names, layout.roles, strict=True) if role == "timestamp"), None)


def read_times(column: pd.Series) -> pd.Series:
    """Timestamps, durations or plain numbers, by position."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "mMiuf":
        return column.reset_index(drop=True)
    return parse_dates(as_text(column), column.name)


def as_seconds(times: pd.Series) -> np.ndarray:
    if times.dtype.kind == "M":
        times = times - pd.Timestamp(0, tz=times.dt.tz and "UTC")
    return times.dt.total_seconds().to_numpy() if times.dtype.kind == "m" else times.to_numpy(float, na_value=np.nan)
