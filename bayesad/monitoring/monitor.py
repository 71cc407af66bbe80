"""`Monitor`: alarms for a running process, at a false alarm rate that holds."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayesad.errors import InputError, require_choice, require_share
from bayesad.files import PathLike
from bayesad.monitoring.clock import time_order, times_of
from bayesad.monitoring.watch import State, Watch
from bayesad.monitoring.watched import ANSWERS, Watched
from bayesad.randomness import Seed, generator
from bayesad.storage import write_model
from bayesad.tables.encoding import LARGEST
from bayesad.tables.frames import Table, as_frame, is_unnamed
from bayesad.tables.layout import Layout
from bayesad.workers import serial_blas

CHUNK_ROWS = 4096
_ANSWER_INDEX = pd.Index(ANSWERS)


class Monitor(BaseEstimator):
    """Forecasts each row from those before it, and alarms on surprises and on small changes that last.

    Parameters
    ----------
    alpha : the share of good rows that alarm, over all the checks together
    context : columns that rows are judged against, such as the operating mode
    ignore, roles, random_state : as for `Detector`. The first timestamp column, or a DatetimeIndex, gives the times.
    prior_rate : the share of the time that the process is expected to be out of control
    adaptive : whether the sensors' centres and the alarm threshold follow slow drift

    Attributes
    ----------
    period_ : the length in rows of the cycle that was found, or None
    columns_ : DataFrame of each column's role
    """

    def __init__(
        self,
        alpha: float = 0.01,
        context: Iterable[Hashable] = (),
        ignore: Iterable[Hashable] = (),
        *,
        roles: Mapping[Hashable, str] | None = None,
        prior_rate: float = 0.05,
        adaptive: bool = False,
        random_state: Seed = 0,
    ) -> None:
        self.alpha, self.context, self.ignore, self.roles = alpha, context, ignore, roles
        self.prior_rate, self.adaptive, self.random_state = prior_rate, adaptive, random_state

    def fit(self, X: Table, y: Any = None) -> Self:
        """Learn from a stretch of good running. A 1-D array is one sensor."""
        require_share("alpha", self.alpha)
        require_share("prior_rate", self.prior_rate, below=0.5)
        require_choice("adaptive", self.adaptive, [False, True])
        table = as_frame(X)
        with serial_blas():
            layout = Layout.fit(table, self.context, self.ignore, self.roles, transform=False)
            self.watch_ = Watch.fit(table, layout, self.adaptive, self.prior_rate, generator(self.random_state))
        return self.reset()

    @property
    def _watch(self) -> Watch:
        if not hasattr(self, "watch_"):
            check_is_fitted(self)
        require_share("alpha", self.alpha)
        return self.watch_

    @property
    def period_(self) -> float | None:
        return self._watch.forecaster.period or None

    @property
    def columns_(self) -> pd.DataFrame:
        return self._watch.layout.describe()

    def reset(self) -> Self:
        """Forget the rows that `update` has seen."""
        self.state_ = self._watch.fresh_state()
        return self

    def run(self, X: Table, resume: bool = False) -> Watched:
        """Judge a stream in time order, each row by itself and the rows before it.

        The monitor is left as it was. With `resume`, the rows go on from its state and advance it, as `update` does.
        """
        watch = self._watch
        table, state = watch.layout.align(as_frame(X)), self.state_ if resume else watch.fresh_state()
        cells, values = watch.layout.encode(table)
        times = times_of(table, watch.clock.column)
        order, ticks = time_order(times, len(table)), watch.clock.ticks(times, len(table))
        parts = []
        for start in range(0, max(len(table), 1), CHUNK_ROWS):
            rows = order[start : start + CHUNK_ROWS]
            parts.append(
                watch.step(
                    state, values[rows], None if cells.context is None else cells.context[rows], ticks[rows], self.alpha
                )
            )
        places = np.argsort(order)
        answers = {name: np.concatenate([part[name] for part in parts])[places] for name in parts[0]}
        return Watched(watch, table, values, times, order, answers, self._settings())

    def _plain_values(self, row: Any) -> np.ndarray | None:
        """The sensors' values, if the row needs no more reading than that."""
        layout = self.watch_.layout
        if layout.context:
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
            values = np.array([row[name] for name in layout.judged.numbers])
        except (KeyError, ValueError):
            return None
        return (
            values.astype(float)[None] if values.dtype.kind in "biuf" and not (np.abs(values) > LARGEST).any() else None
        )

    def update(self, row: Any) -> pd.Series:
        """Judge the next row: a mapping, a Series, one value per column, or a number. Answers are those of `run`."""
        watch = self._watch
        stamp: Any = (
            row.get(watch.clock.column, getattr(row, "name", None)) if isinstance(row, Mapping | pd.Series) else None
        )
        is_stamped = isinstance(stamp, pd.Timestamp)
        if (values := self._plain_values(row)) is not None and (is_stamped or watch.clock.column is None):
            tick = (
                (stamp.timestamp() - watch.clock.origin) / watch.clock.step
                if is_stamped and watch.clock.step
                else np.nan
            )
            answers = watch.step(self.state_, values, None, np.array([tick]), self.alpha)
            return pd.Series([answers[name].tolist()[0] for name in ANSWERS], _ANSWER_INDEX, object)
        if isinstance(row, Mapping | pd.Series):
            row = pd.DataFrame([dict(row)], [stamp] if is_stamped else None)
        elif np.ndim(row) < 2:
            row = pd.DataFrame([list(np.atleast_1d(np.asarray(row, object)))])
        if len(row) != 1:
            raise InputError(f"update takes one row, not {len(row):,}. For several, use run(rows, resume=True).")
        return self.run(row, resume=True).table.iloc[0].rename(None)

    def _settings(self) -> dict[str, Any]:
        return self.get_params() | self._watch.layout.settings(self.roles, self.random_state)

    def save(self, path: PathLike) -> None:
        """Write the model and its state to one file, which `bayesad.load` resumes from. A kill leaves the old file."""
        write_model(path, "Monitor", {"settings": self._settings(), "watch": self._watch, "state": self.state_})

    @classmethod
    def from_saved(cls, settings: dict[str, Any], watch: Watch, state: State) -> Self:
        monitor = cls(**settings)
        monitor.watch_, monitor.state_ = watch, state
        return monitor
