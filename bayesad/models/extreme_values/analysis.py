"""An extreme-value analysis of one column of a table: its calendar, its method, and the terms of its model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, listing, require_choice, require_share
from bayesad.files.frames import Table, as_frame, require_columns
from bayesad.files.parsing.dates import read_times
from bayesad.files.parsing.numbers import read_numbers
from bayesad.models.extreme_values.covariates import one_column
from bayesad.models.extreme_values.maxima import MIN_FILLED, GeneralizedExtremeValue, largest_by_block
from bayesad.models.extreme_values.pareto import GeneralizedPareto
from bayesad.models.extreme_values.return_levels import Extremes
from bayesad.models.extreme_values.stationarity import SEASON, SECOND_HARMONIC, Terms, harmonic
from bayesad.randomness import Seed
from bayesad.stats.extremes.thresholds import is_sorted
from bayesad.stats.sampling.credible import LEVEL
from bayesad.tables.layout import Layout
from bayesad.tables.time_record import durations, in_years
from bayesad.workers import serial_blas

CALENDAR_BLOCKS = {"year": "Y", "quarter": "Q", "month": "M", "week": "W", "day": "D", "hour": "h"}
BLOCKS_PER_YEAR = {"year": 1, "quarter": 4, "month": 12, "week": 365.25 / 7, "day": 365.25, "hour": 365.25 * 24}
# A record is read at the slowest pace that at least this share of its time has.
SLOW_SHARE = 0.1
# Readings are thinned only if they come more than this many times as often as that.
FASTER = 1.5


@dataclass(frozen=True)
class _Record:
    """The rows that have a value, in order of time.

    `values` is (n, columns), `years` is each row's time in years, and `spans` is the number of years that it stands
    for. `is_regular` says whether the rows are readings at a set pace.
    """

    series: pd.Series
    values: np.ndarray
    covariates: pd.DataFrame
    years: np.ndarray | None
    spans: np.ndarray | None
    is_regular: bool

    @classmethod
    def of(
        cls, table: pd.DataFrame, columns: list[Hashable], covariates: list[Hashable], time: Hashable | None
    ) -> Self:
        values = one_column(table[columns])[:, None] if len(columns) == 1 else read_numbers(table[columns])[0]
        rows = np.arange(len(table))
        index = pd.RangeIndex(1, len(table) + 1)
        years = None
        spans = None
        is_regular = False
        has_value = ~np.isnan(values).all(axis=1)
        if time is not None:
            times = read_times(table[time]).rename(time).reset_index(drop=True)
            untimed = times.isna() & has_value
            if untimed.any():
                raise InputError(
                    f"Row {untimed.idxmax() + 1} has a value but no {time!r}. Fill it in, or drop the row."
                )
            times = times.dropna().sort_values(kind="stable")
            rows = times.index.to_numpy()
            index = pd.Index(times)  # type: ignore[assignment]
            years = in_years(times)
            if years is not None and np.ptp(years) > 0:
                spans, is_regular = durations(years, times)
        known = pd.DataFrame(read_numbers(table[covariates])[0][rows], columns=list(map(str, covariates)))
        series = pd.Series(values[rows, 0], index, name=columns[0])
        return cls(series, values[rows], known, years, spans, is_regular)[has_value[rows]]

    def __getitem__(self, rows: np.ndarray) -> Self:
        years = None if self.years is None else self.years[rows]
        spans = None if self.spans is None else self.spans[rows]
        covariates = self.covariates.iloc[rows].reset_index(drop=True)
        return type(self)(self.series.iloc[rows], self.values[rows], covariates, years, spans, self.is_regular)

    @property
    def time_name(self) -> Hashable:
        """The name of the variable along which a trend runs."""
        if self.years is None:
            return "row"
        return "year" if isinstance(self.series.index, pd.DatetimeIndex) else self.series.index.name

    def at_one_pace(self) -> Self:
        """Thin the stretches of faster readings to the record's slow pace.

        Closer readings find higher peaks and make longer clusters, so a change of pace would pass for a change in the
        process.
        """
        if not self.is_regular or self.spans is None or self.years is None:
            return self
        # Readings that share a time stand for one step together.
        steps = pd.Series(self.spans).groupby(self.years).transform("sum").to_numpy()
        slow_step = np.quantile(steps, 1 - SLOW_SHARE, weights=self.spans, method="inverted_cdf")
        is_fast = FASTER * steps < slow_step
        if is_fast.mean() < SLOW_SHARE:
            return self
        slots = np.floor(np.cumsum(self.spans * is_fast) / slow_step)
        is_kept = ~is_fast | (np.diff(slots, prepend=0) > 0)
        return replace(self, spans=np.where(is_fast, slow_step, self.spans))[is_kept]

    def by_block(self, block: str, model: GeneralizedExtremeValue) -> Self:
        """Each calendar block's extremes. Blocks that the record covers only in part are left out."""
        require_choice("block", block, CALENDAR_BLOCKS)
        index = self.series.index
        if isinstance(index, pd.DatetimeIndex):
            keys = index.tz_localize(None).to_period(CALENDAR_BLOCKS[block])
        elif block == "year" and self.years is not None:
            keys = np.floor(self.years)
        else:
            raise InputError(
                f"Blocks of a {block} need a column of dates. Without one, give the rows per block as a number."
            )
        groups = pd.Series(np.ones(len(index)) if self.spans is None else self.spans).groupby(keys)
        covered = groups.sum().to_numpy()
        full_coverage = min(np.quantile(covered, 0.75 if self.is_regular else 0.25), 1 / BLOCKS_PER_YEAR[block])
        is_partial = covered < MIN_FILLED * full_coverage
        # In a record of irregular events, only the first and the last block can be partial.
        is_partial[1:-1] &= self.is_regular
        all_blocks = [rows for _, rows in sorted(groups.indices.items())]
        blocks = [rows for rows, partial in zip(all_blocks, is_partial, strict=True) if not partial]
        picks, largest = largest_by_block(model._sign * self.values[:, 0], blocks, model.r, model._given_run_length)
        return replace(self[picks], values=model._sign * largest)


def _offer_terms(
    terms: Terms, record: _Record, per_year: float | None, trend: bool | None, season: bool | None
) -> None:
    """Test a season, the covariates, a trend and effects on the scale, in that order.

    The season comes first, because it would hide the others.
    """
    years = record.years
    n = len(record.series)
    times = np.arange(1.0, n + 1) if years is None else years
    has_order = years is not None or not is_sorted(record.values[:, 0])
    cycles = times / per_year if years is None and per_year else years
    per_cycle = (per_year or 0) / getattr(terms.model, "block_size", 1)
    if cycles is not None and per_cycle > 3.5 and np.ptp(cycles) > 1.5 and has_order:
        if terms.offer(SEASON, harmonic(cycles, 1), season) and per_cycle > 11:
            terms.offer(SECOND_HARMONIC, harmonic(cycles, 2), None)
    elif season:
        raise InputError(
            "A season needs two years, with at least four values or blocks in each. Give dates or per_year."
        )
    for name, column in record.covariates.items():
        terms.offer(f"an effect of {name}", {str(name): column.to_numpy()}, True)
    is_time_a_covariate = any(abs(np.corrcoef(column, times)[0, 1]) > 0.999 for _, column in record.covariates.items())
    if (has_order or trend) and not is_time_a_covariate and np.ptp(times):
        name = record.time_name
        terms.offer("a trend", {f"{name} of record" if name in terms.kept else str(name): times}, trend)
    terms.offer_scale()


def _named_columns(table: pd.DataFrame, given: Any, setting: str) -> list[Hashable]:
    """Return the columns that a setting names, whether it holds one name, several or None."""
    names = given if isinstance(given, str | list | tuple | None) else [given]
    return require_columns(names, table.columns, setting)


def analyse_extremes(
    X: Table,
    column: Hashable | None = None,
    *,
    time: Hashable | None = None,
    tail: str = "upper",
    threshold: float | None = None,
    block: int | str | None = None,
    run_length: int | str = "auto",
    per_year: float | None = None,
    covariate: Hashable | Sequence[Hashable] | None = None,
    trend: bool | None = None,
    season: bool | None = None,
    effects: Sequence[str] | None = None,
    r: int = 1,
    bound: float | str | None = "auto",
    gumbel: bool = False,
    level: float = LEVEL,
    random_state: Seed = 0,
) -> Extremes:
    """Fit a column's tail: by peaks over a threshold, or by block maxima if `block` is given or the rows are yearly.

    Parameters
    ----------
    X : array-like or DataFrame of shape (n_rows,) or (n_rows, n_columns)
        A series, or a table that holds one.
    column : column name, default=None
        The column of values, if there are several.
    time : column name, default=None
        The column of dates or years, if it is not the first timestamp column or the index.
    tail : {"upper", "lower"}, default="upper"
        Which tail.
    threshold : float, default=None
        The threshold. The default is automatic.
    block : int or {"year", "quarter", "month", "week", "day", "hour"}, default=None
        Rows per block, or a calendar block.
    run_length : int or "auto", default="auto"
        As for `GeneralizedPareto`.
    per_year : float, default=None
        Rows per year, for a table without dates.
    covariate : column name or list of them, default=None
        Columns on which the tail depends.
    trend : bool, default=None
        Whether it also changes with time. By default it does if the data reject the model without that.
    season : bool, default=None
        Whether it follows a yearly cycle, likewise.
    effects : sequence of {"location", "scale", "threshold"}, default=None
        What all those act on. The default is the model's, and for maxima the scale too if the data call for it.
    r : int, default=1
        How many of each block's largest values to fit. A table with one row a year has them as columns.
    bound : float, "auto" or None, default="auto"
        As for `GeneralizedPareto`.
    gumbel : bool, default=False
        Whether to fix the shape of block maxima at 0. Either way, `candidates` compares that with a free shape.
    level : float, default=0.9
        The share of the posterior that each interval holds.
    random_state : int, Generator, RandomState or None, default=0
        The seed.

    Returns
    -------
    Extremes
        With the fitted `model`, and the methods ``return_levels(periods)`` [1]_, ``return_periods(levels)`` and
        ``report(path)``. Periods are in years where those are known, and otherwise in observations. Levels are for the
        covariates' last values, or for ``at={name: value}``. `comparison` has the tests of the stationary model.

    References
    ----------
    .. [1] Coles, S. (2001). An Introduction to Statistical Modeling of Extreme Values. Springer.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import analyse_extremes
    >>> x = np.random.default_rng(0).exponential(size=500)
    >>> list(analyse_extremes(x, per_year=50).return_levels([10, 100]).columns)
    ['level', 'lower', 'upper']
    """
    if threshold is not None and (block is not None or r != 1):
        raise InputError("A threshold and blocks are two different methods. Give one of them.")
    if not (per_year is None or per_year > 0):
        raise InputError("The rows per year must be above 0.")
    require_share("level", level)
    require_choice("tail", tail, ["upper", "lower"])
    table = as_frame(X)
    table = table.reset_index() if isinstance(table.index, pd.DatetimeIndex) else table
    columns = _named_columns(table, column, "column")
    times = _named_columns(table, time, "time")
    covariates = _named_columns(table, covariate, "covariate")
    layout = Layout.fit(table, roles=dict.fromkeys(times, "timestamp"), transform=False, sort=False)
    columns = columns or [name for name in layout.judged.continuous if name not in covariates]
    if len(columns) != 1 and not (1 < r <= len(columns) and block is None):
        raise InputError(f"The table has {len(columns)} numeric columns: {listing(columns)}. Name one with --column.")

    whole_record = _Record.of(table, columns, covariates, times[0] if times else layout.time_column)
    record = whole_record.at_one_pace()
    remarks = []
    if record is not whole_record:
        remarks.append(
            f"The pace of the readings changes, so {len(record.series):,} of the {len(whole_record.series):,} were "
            "used, at the slower pace. For the levels of the faster readings, give that stretch alone."
        )
    if record.spans is not None and record.years is not None and per_year is None:
        per_year = len(record.spans) / record.spans.sum()
        if block is None and threshold is None and np.median(np.diff(record.years)) > 0.9:
            block = 1
            per_year = 1.0
    if block is None and r != 1:
        if len(columns) > 1:
            block = 1
        elif per_year and record.years is None:
            block = round(per_year)
        else:
            block = "year"
    settings = {"run_length": run_length, "effects": effects, "bound": bound, "random_state": random_state}
    model: GeneralizedPareto | GeneralizedExtremeValue
    if block is None:
        model = GeneralizedPareto("auto" if threshold is None else threshold, tail).set_params(**settings)
    elif isinstance(block, str):
        model = GeneralizedExtremeValue(1, tail, r=r).set_params(**settings)
        record = record.by_block(block, model)
        per_year = BLOCKS_PER_YEAR[block]
    else:
        model = GeneralizedExtremeValue(block, tail, r=r).set_params(**settings)
    if gumbel:
        if block is None:
            raise InputError("The Gumbel distribution is for block maxima. Give block too.")
        model.set_params(shape_sd=0.0)

    with serial_blas():
        terms = Terms(model, record.values, kept=record.covariates.iloc[:, :0])
        _offer_terms(terms, record, per_year, trend, season)
    model.fit(record.values, covariate=terms.covariates)
    return Extremes(
        model=model,
        series=record.series,
        unit="years" if per_year else "observations",
        per_unit=per_year or 1.0,
        covariates=terms.kept,
        comparison=terms.table,
        level=level,
        remarks=remarks,
        _values=record.values,
    )
