"""`Monitor`: alarms for a running process, at a false alarm rate that holds."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayesad.detection.disclosure import contents, require_consent
from bayesad.detection.fitted import BREACH
from bayesad.errors import InputError, require_choice, require_share
from bayesad.io.archive import write_model
from bayesad.io.files import PathLike
from bayesad.io.frames import Table, as_frame, is_unnamed
from bayesad.io.numbers import MAX_VALUE
from bayesad.io.records import saved_as
from bayesad.models.priors import PRIOR_RATE
from bayesad.monitoring.clock import time_order, times_of
from bayesad.monitoring.fitted import FittedMonitor, MonitorState
from bayesad.monitoring.watched import ANSWERS, Watched
from bayesad.preprocessing.declared import Codes
from bayesad.preprocessing.layout import Layout
from bayesad.preprocessing.roles import GivenRoles
from bayesad.preprocessing.rules import RuleSource
from bayesad.preprocessing.structure import Shaping
from bayesad.randomness import Seed, generator
from bayesad.workers import serial_blas

CHUNK_ROWS = 4096
_ANSWER_INDEX = pd.Index(ANSWERS)


class Monitor(BaseEstimator):
    """Forecasts each row from those before it, and alarms on surprises and on small changes that last.

    The first timestamp column, or a DatetimeIndex, gives the times.

    Parameters
    ----------
    alpha : float, default=0.01
        The share of good rows that alarm, over all the checks together.
    context : iterable of column names, default=()
        Columns that rows are judged against, such as the operating mode.
    ignore : iterable of column names, default=()
        Columns to leave out.
    roles : mapping, default=None
        As for `Detector`.
    prior_rate : float, default=0.05
        The share of the time that the process is expected to be out of control.
    adaptive : bool, default=False
        Whether the sensors' centres and the alarm threshold follow slow drift.
    random_state : int, Generator, RandomState or None, default=0
        The seed.
    rules : iterable of str or paths, default=()
        As for `Detector`. A row that breaks one alarms, and the cells that the rule names play no part in forecasts.
    missing : mapping or list, default=None
        As for `Detector`.

    Attributes
    ----------
    period_ : float or None
        The length in rows of the cycle that was found.
    columns_ : DataFrame
        Each column's role.

    Notes
    -----
    The p-values have a generalized Pareto tail [1]_, which allows for clusters of high scores through the extremal
    index [2]_.

    References
    ----------
    .. [1] Davison, A. C. and Smith, R. L. (1990). Models for exceedances over high thresholds. Journal of the Royal
       Statistical Society B 52, 393-442.
    .. [2] Ferro, C. A. T. and Segers, J. (2003). Inference for clusters of extreme values. Journal of the Royal
       Statistical Society B 65, 545-556.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Monitor
    >>> good, stream = np.random.default_rng(0).normal(size=(2, 300, 2))
    >>> stream[200] = 30
    >>> bool(Monitor().fit(good).run(stream).table.loc[200, "alarm"])
    True
    """

    def __init__(
        self,
        alpha: float = 0.01,
        context: Iterable[Hashable] = (),
        ignore: Iterable[Hashable] = (),
        *,
        roles: Mapping[Hashable, str] | None = None,
        prior_rate: float = PRIOR_RATE,
        adaptive: bool = False,
        random_state: Seed = 0,
        rules: RuleSource = (),
        missing: Codes = None,
    ) -> None:
        self.rules, self.missing = rules, missing
        self.alpha, self.context, self.ignore, self.roles = alpha, context, ignore, roles
        self.prior_rate, self.adaptive, self.random_state = prior_rate, adaptive, random_state

    def fit(self, X: Table, y: Any = None) -> Self:
        """Learn from a stretch of good running.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The good rows. A 1-D array is one sensor.
        y : None, default=None
            Ignored, as in scikit-learn.

        Returns
        -------
        Monitor
            This monitor, fitted.
        """
        require_share("alpha", self.alpha)
        require_share("prior_rate", self.prior_rate, below=0.5)
        require_choice("adaptive", self.adaptive, [False, True])
        table = as_frame(X)
        with serial_blas():
            given = GivenRoles.read(table.columns, self.context, self.ignore, self.roles)
            layout = Layout.shaped(table, Shaping(given, missing=self.missing, rules=self.rules), transform=False)
            self.fitted_ = FittedMonitor.fit(
                table, layout, self.adaptive, self.prior_rate, generator(self.random_state)
            )
        return self.reset()

    @property
    def _fitted(self) -> FittedMonitor:
        if not hasattr(self, "fitted_"):
            check_is_fitted(self)
        require_share("alpha", self.alpha)
        return self.fitted_

    @property
    def period_(self) -> float | None:
        """The length in rows of the cycle that was found, or None."""
        return self._fitted.forecaster.period or None

    @property
    def columns_(self) -> pd.DataFrame:
        """Each column's role, as a DataFrame."""
        return self._fitted.layout.describe()

    def reset(self) -> Self:
        """Forget the rows that `update` has seen.

        Returns
        -------
        Monitor
            This monitor.
        """
        self.state_ = self._fitted.fresh_state()
        return self

    def run(self, X: Table, resume: bool = False, in_time_order: bool = True) -> Watched:
        """Judge a stream in time order, each row by itself and the rows before it.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The stream.
        resume : bool, default=False
            Whether the rows go on from the monitor's state and advance it, as `update` does. Otherwise the monitor is
            left as it was.
        in_time_order : bool, default=True
            Whether to sort the rows by their times. Otherwise they are taken as they come, as by `update`.

        Returns
        -------
        Watched
            The alarms by row, and merged into events.
        """
        fitted = self._fitted
        table, state = fitted.layout.align(as_frame(X)), self.state_ if resume else fitted.fresh_state()
        cells, values = fitted.layout.encode(table)
        breaches, usable = fitted.layout.without_breaches(table, values)
        times = times_of(table, fitted.clock.column, fitted.clock.is_calendar or not fitted.clock.step)
        order, ticks = time_order(times if in_time_order else None, len(table)), fitted.clock.ticks(times, len(table))
        parts = []
        for start in range(0, max(len(table), 1), CHUNK_ROWS):
            rows = order[start : start + CHUNK_ROWS]
            parts.append(
                fitted.step(
                    state, usable[rows], None if cells.context is None else cells.context[rows], ticks[rows], self.alpha
                )
            )
        places = np.argsort(order)
        answers = {name: np.concatenate([part[name] for part in parts])[places] for name in parts[0]}
        for row in np.flatnonzero(breaches.any(axis=1)).tolist():
            ruled = np.flatnonzero(np.isnan(usable[row]) & ~np.isnan(values[row])).tolist()
            reason = fitted.layout.structure.declared.words(breaches[row], table, row)
            answer = {
                "alarm": True,
                "probability": 1,
                "p_value": 0,
                "score": BREACH,
                "reason": reason,
                "sensors": ruled,
            }
            for name, own in answer.items():
                answers[name][row] = own
        return Watched(fitted, table, values, times, order, answers, self._settings())

    def _plain_values(self, row: Any) -> np.ndarray | None:
        """The sensors' values, if the row needs no more reading than that."""
        layout = self.fitted_.layout
        if layout.context or layout.structure:
            return None
        try:
            if isinstance(row, pd.Series):
                row = (
                    row.to_numpy()
                    if is_unnamed(row.index)
                    else dict(zip(row.index.tolist(), row.tolist(), strict=True))
                )
            if not isinstance(row, Mapping):
                row = dict(zip(layout.names, np.ravel(row).tolist(), strict=True)) if np.ndim(row) < 2 else {}
            values = np.array([row[name] for name in layout.judged.coordinates])
        except (KeyError, ValueError):
            return None
        return (
            values.astype(float)[None]
            if values.dtype.kind in "biuf" and not (np.abs(values) > MAX_VALUE).any()
            else None
        )

    def update(self, row: Any) -> pd.Series:
        """Judge the next row.

        Parameters
        ----------
        row : mapping, Series, array-like of shape (n_columns,) or float
            One value per column.

        Returns
        -------
        Series
            The answers of `run`: `alarm`, `probability`, `p_value`, `score` and `reason`.
        """
        fitted = self._fitted
        stamp: Any = (
            row.get(fitted.clock.column, getattr(row, "name", None)) if isinstance(row, Mapping | pd.Series) else None
        )
        is_stamped = isinstance(stamp, pd.Timestamp)
        if (values := self._plain_values(row)) is not None and (is_stamped or fitted.clock.column is None):
            tick = (
                (stamp.timestamp() - fitted.clock.origin) / fitted.clock.step
                if is_stamped and fitted.clock.step
                else np.nan
            )
            answers = fitted.step(self.state_, values, None, np.array([tick]), self.alpha)
            return pd.Series([answers[name].tolist()[0] for name in ANSWERS], _ANSWER_INDEX, object)
        if isinstance(row, Mapping | pd.Series):
            row = pd.DataFrame([dict(row)], [stamp] if is_stamped else None)
        elif np.ndim(row) < 2:
            row = pd.DataFrame([list(np.atleast_1d(np.asarray(row, object)))])
        if len(row) != 1:
            raise InputError(f"update takes one row, not {len(row):,}. For several, use run(rows, resume=True).")
        return self.run(row, resume=True).table.iloc[0].rename(None)

    def _settings(self) -> dict[str, Any]:
        plain = self._fitted.layout.settings(self.roles, self.random_state)
        return {name: plain.get(name, own) for name, own in self.get_params().items()}

    def save(self, path: PathLike, keep_levels: bool = False) -> str:
        """Write the model and its state to one file, which `bayesad.load` resumes from. A kill leaves the old file.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        keep_levels : bool, default=False
            Consent to saving the levels of a context although they might name people.

        Returns
        -------
        str
            What the file holds.
        """
        fitted = replace(self._fitted, layout=self._fitted.layout.without_categories())
        if not keep_levels:
            require_consent(fitted.layout)
        write_model(path, SavedMonitor(self._settings(), fitted, self.state_))
        return contents(fitted.layout, "the sensors' values in the last three rows")


@saved_as("monitor")
@dataclass(frozen=True)
class SavedMonitor:
    parameters: dict[str, Any]
    fitted: FittedMonitor
    state: MonitorState

    def estimator(self) -> Monitor:
        monitor = Monitor(**self.parameters)
        monitor.fitted_, monitor.state_ = self.fitted, self.state
        return monitor
