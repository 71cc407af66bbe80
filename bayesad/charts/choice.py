"""Choosing the columns and the kind of a chart from the shape of a table, where the user names none."""

import re
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from bayesad.charts.points import COUNTED, ChartColumns
from bayesad.errors import InputError, listing
from bayesad.files.frames import find_column, require_column, require_columns
from bayesad.files.parsing import names
from bayesad.files.parsing.numbers import read_numbers
from bayesad.tables.roles import guess_role

# Counts whose variance is within this factor of their mean are taken as Poisson.
POISSON_FACTOR = 2.0
# Exponential times have a coefficient of variation of 1, and a short history may give any from this on.
MIN_VARIATION = 0.65


def _is_amount(setting: Any, table: pd.DataFrame) -> bool:
    """Whether a setting is a plain number, and not the name of a column."""
    return isinstance(setting, int | float | np.number) and find_column(setting, table.columns) is None


def _is_counter(column: pd.Series) -> bool:
    """Whether a column of numbers only counts the rows or the periods, as 1, 2, 3 or 2001, 2002, 2003 do."""
    return column.dtype.kind in "iuf" and len(column) > 2 and bool((column.dropna().diff().iloc[1:] == 1).all())


def _are_one_subgroup(table: pd.DataFrame) -> bool:
    """Whether columns such as x1 to x5 repeat one measurement: they are numbered, and their means do not differ."""
    if len({re.sub(r"\d+$", "", str(name).strip().casefold()) for name in table}) > 1:
        return False
    values = pd.DataFrame(read_numbers(table, quietly=True)[0]).dropna().to_numpy()
    n, d = values.shape
    within_rows = values - values.mean(axis=1, keepdims=True)
    column_effects = within_rows.mean(axis=0)
    residual = ((within_rows - column_effects) ** 2).sum()
    if n < 2 or not residual:
        return False
    f_statistic = n * (n - 1) * (column_effects**2).sum() / residual
    return bool(fdtrc(d - 1, (n - 1) * (d - 1), f_statistic) > 0.001)


def _kind_of_one_column(name: Hashable, values: np.ndarray) -> tuple[str, str]:
    if len(values) < 2 or values.min() < 0 or not values.any():
        return "individuals", "each row has one measurement"
    mean = values.mean()
    is_whole = not (values % 1).any()
    # The median moving range is used, since a shift or an outlier would inflate the variance.
    variance = (np.median(np.abs(np.diff(values))) / 0.954) ** 2
    if names.is_waiting_time(name):
        return "g" if is_whole and not names.mentions_duration(
            name
        ) else "t", "the values are named as gaps between events"
    if is_whole and (mean < 3 or 1 / POISSON_FACTOR < np.mean([variance, values.var()]) / mean < POISSON_FACTOR):
        return "c", "the values are counts"
    if values.std() > MIN_VARIATION * mean and np.quantile(values, 0.1) < 0.25 * mean:
        return "g" if is_whole else "t", "the values are spread as the gaps between rare events are"
    return "individuals", "each row has one measurement"


def _guess_kind(table: pd.DataFrame, columns: ChartColumns, has_size: bool) -> tuple[str, str]:
    """Return the kind of chart, and the grounds for it."""
    if not columns.values:
        return "t", "the table holds the dates of events"
    is_grouped = columns.subgroup is not None or columns.run_length > 0
    if len(columns.values) > 1:
        if not is_grouped and _are_one_subgroup(table[list(columns.values)]):
            return "xbar", "each row holds a subgroup"
        return "t2", "there are several measurements"
    if is_grouped:
        return "xbar", "the measurements come in subgroups"
    values = read_numbers(table[list(columns.values)], quietly=True)[0][:, 0]
    if not has_size:
        return _kind_of_one_column(columns.values[0], values[~np.isnan(values)])
    sizes = columns.fixed_size if columns.size is None else read_numbers(table[[columns.size]], quietly=True)[0][:, 0]
    is_exposure = names.mentions_duration(columns.size) or np.nansum(sizes % 1) > 0
    # One count above its size is a slip in a p chart, and is refused as that. Many are those of a u chart.
    if is_exposure or np.mean(values > sizes) > 0.1:
        return "u", "the counts have an exposure"
    return "p", "the counts are shares of their sizes"


def choose_columns(
    table: pd.DataFrame, kind: str, value: Any, size: Any, subgroup: Any, time: Hashable | None
) -> tuple[ChartColumns, str]:
    """Complete the user's settings. Returns the columns, and the grounds for the kind if that was chosen here."""
    columns = ChartColumns(kind, tuple(require_columns(value, table.columns, "value")))
    if _is_amount(size, table):
        if not 0 < size < np.inf:
            raise InputError(f"size must be a column or a positive number, not {size!r}.")
        columns = replace(columns, fixed_size=float(size))
    elif size is not None:
        columns = replace(columns, size=require_column(size, table.columns, "size"))
    if _is_amount(subgroup, table):
        if subgroup < 1 or subgroup % 1:
            raise InputError(f"subgroup must be a column or a whole number of rows, not {subgroup!r}.")
        columns = replace(columns, run_length=int(subgroup))
    elif subgroup is not None:
        columns = replace(columns, subgroup=require_column(subgroup, table.columns, "subgroup"))
    if time is not None:
        columns = replace(columns, time=require_column(time, table.columns, "time"))

    columns = _with_guessed_columns(table, columns, has_size=size is not None, has_subgroup=subgroup is not None)
    has_size = size is not None or columns.size is not None
    grounds = ""
    if kind == "auto":
        kind, grounds = _guess_kind(table, columns, has_size)
    columns = replace(columns, kind=kind)
    _require_suitable(columns, has_size)
    return columns, grounds


def _with_guessed_columns(
    table: pd.DataFrame, columns: ChartColumns, has_size: bool, has_subgroup: bool
) -> ChartColumns:
    taken = [*columns.values, columns.size, columns.subgroup, columns.time]
    free = [name for name in table if name not in taken]
    roles = {name: guess_role(name, table[name], may_be_serial=False)[0] for name in free}
    numbers = [name for name in free if roles[name] == "number" and table[name].dtype.kind != "b"]
    if columns.time is None:
        # A spreadsheet may have turned its dates into numbers.
        times = [name for name in free if roles[name] == "timestamp"] or list(filter(names.is_calendar, numbers))
        columns = replace(columns, time=next(iter(times), None))
        numbers = [name for name in numbers if name != columns.time]
    sizes = list(filter(names.is_denominator, numbers))
    counts = columns.values or [name for name in numbers if name not in sizes and not _is_label(name, table[name])]
    # A size needs counts beside it. A column of admissions alone is itself what to chart.
    has_counts = len(counts) > 0 and not np.nansum(read_numbers(table[list(counts)], quietly=True)[0] % 1)
    is_sized = columns.kind in ("p", "np", "u") or (columns.kind == "auto" and has_counts)
    if sizes and is_sized and not has_size and not has_subgroup:
        columns = replace(columns, size=sizes[0])
    if (
        not has_subgroup
        and not has_size
        and columns.size is None
        and columns.kind in ("auto", "xbar", "cusum", "ewma", "t2")
    ):
        repeating = (name for name in free if names.is_group(name) and table[name].nunique() <= len(table) / 2)
        columns = replace(columns, subgroup=next(repeating, None))
    if columns.values:
        return columns
    values = [name for name in numbers if name not in (columns.size, columns.subgroup)]
    if len(values) > 1 or columns.time is not None:
        values = [name for name in values if not _is_label(name, table[name])]
    if columns.kind == "c" and len(values) > 1:
        values = [name for name in values if not names.is_denominator(name)]
    return replace(columns, values=tuple(values))


def _is_label(name: Hashable, column: pd.Series) -> bool:
    """Whether a column of numbers names the rows, and measures nothing."""
    is_named_so = names.is_key(name) or names.is_serial(name) or names.is_group(name) or names.is_occasion(name)
    return _is_counter(column) or (is_named_so and column.dtype.kind in "iu" and column.is_monotonic_increasing)


def _require_suitable(columns: ChartColumns, has_size: bool) -> None:
    kind = columns.kind
    is_grouped = columns.subgroup is not None or columns.run_length > 0
    if not columns.values and (kind not in ("t", "g") or columns.time is None):
        raise InputError("The table has no column of numbers to chart. Name one with value (--value).")
    if len(columns.values) > 1 and (kind in (*COUNTED, "t", "individuals") or (is_grouped and kind != "t2")):
        raise InputError(
            f"The chart {kind} takes one column. Choose among {listing(columns.values)} with value (--value)."
        )
    if kind in ("p", "np", "u") and not has_size:
        raise InputError(
            f"The chart {kind} needs each count's denominator. Give a column or a number as size (--size)."
        )
    if has_size and kind not in ("p", "np", "u"):
        raise InputError(
            f"The chart {kind} takes no size. For counts with sizes use p or u, and for runs of rows subgroup."
        )
    if is_grouped and kind in (*COUNTED, "t", "individuals"):
        raise InputError(f"The chart {kind} has one point for each row. Leave out subgroup, or use the chart xbar.")
    if kind == "xbar" and not columns.has_subgroups:
        raise InputError("The chart xbar needs subgroups. Give their column or their size as subgroup (--subgroup).")
