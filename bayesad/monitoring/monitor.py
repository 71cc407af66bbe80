"""`Monitor`: alarms for a running process, at a false alarm rate that holds."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayesad.errors import InputError, require_choice, require_share, suggestion
from bayesad.explain.events import read_limits
from bayesad.files.atomic import PathLike
from bayesad.files.frames import Table, as_frame, is_unnamed
from bayesad.files.parsing.numbers import MAX_VALUE
from bayesad.monitoring.false_events import events_per_row
from bayesad.monitoring.fitted import FittedMonitor, MonitorState, entities_of
from bayesad.monitoring.fitting import fit_monitor
from bayesad.monitoring.logbook import unworded
from bayesad.monitoring.running import Run
from bayesad.monitoring.watched import ANSWERS, Watched
from bayesad.randomness import Seed, generator
from bayesad.records import saved_as
from bayesad.stats.two_groups import PRIOR_RATE
from bayesad.store.archive import write_model
from bayesad.tables.declared import Codes
from bayesad.tables.disclosure import contents
from bayesad.tables.roles import GivenRoles
from bayesad.tables.rules import RuleSource
from bayesad.tables.structure import Shaping
from bayesad.workers import announce, serial_blas

_ANSWER_INDEX = pd.Index(ANSWERS)
# At a higher share of alarms, false events would run together.
MAX_ALPHA = 0.1


class Monitor(BaseEstimator):
    """Forecasts each row from those before it, and alarms on surprises and on small changes that last.

    It learns the cycles and states that the reference shows, keeps its limit at the stated rate as the stream goes on,
    and reports a change that lasts once. The first timestamp column, or a DatetimeIndex, gives the times.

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
        Whether every sensor's usual level follows the stream, so that slow drift is never a fault.
    random_state : int, Generator, RandomState or None, default=0
        The seed.
    rules : iterable of str or paths, default=()
        As for `Detector`. A row that breaks one alarms, and the cells that the rule names play no part in forecasts.
    missing : mapping or list, default=None
        As for `Detector`.
    entity : column name, False or None, default=None
        The column that names each row's machine or batch. Each has its own state. None recognises an evident one.
    long : (tag, value), False or None, default=None
        The columns of a historian's export, in which each tag comes at its own times. None recognises an evident one.
    false_events : str, default=None
        The limit as false events for each machine, such as "1/month" or "1/370 rows". It takes the place of `alpha`.
    limits : mapping, default=None
        By sensor, a value that it must not reach, or a lower and an upper one. A drift's event gives the time left.

    Attributes
    ----------
    period_ : float or None
        The length in rows of the strongest cycle that was found.
    periods_ : list of float
        Those of all the cycles.
    alpha_ : float
        The share of good rows that alarm, which `false_events` may have set.
    columns_ : DataFrame
        Each column's role.
    keeps_levels_ : bool
        For a monitor that was loaded, whether it was saved with `keep_levels`.

    Notes
    -----
    The probability comes from a small network that was trained on simulated and real streams [1]_. The p-value is a
    conformal one, among the normal rows of the reference and of the stream so far [2]_. docs/streams.md has the model.

    References
    ----------
    .. [1] Cranmer, K., Brehmer, J. and Louppe, G. (2020). The frontier of simulation-based inference. PNAS 117,
       30055-30062.
    .. [2] Vovk, V., Gammerman, A. and Shafer, G. (2005). Algorithmic Learning in a Random World. Springer.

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
        entity: Hashable | None = None,
        long: Any = None,
        false_events: str | None = None,
        limits: Mapping[Hashable, Any] | None = None,
    ) -> None:
        self.limits = limits
        self.rules = rules
        self.missing = missing
        self.entity = entity
        self.long = long
        self.false_events = false_events
        self.alpha = alpha
        self.context = context
        self.ignore = ignore
        self.roles = roles
        self.prior_rate = prior_rate
        self.adaptive = adaptive
        self.random_state = random_state

    def fit(self, X: Table, y: Any = None) -> Self:
        """Learn from a stretch of good running.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The good rows. A 1-D array is one sensor. Codes, shutdowns and gross faults are named and set aside.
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
        announce("Fitting the reference")
        with serial_blas():
            given = GivenRoles.read(table.columns, self.context, self.ignore, self.roles)
            shaping = Shaping(given, self.entity, self.long, self.missing, self.rules, guesses_angles=True)
            self.fitted_ = fit_monitor(table, shaping, self.adaptive, self.prior_rate, generator(self.random_state))
        # These two raise if `false_events` or `limits` do not suit the reference.
        self._alpha(0)
        read_limits(self.limits, self.fitted_.sensor_names)
        return self.reset()

    @property
    def _fitted(self) -> FittedMonitor:
        if not hasattr(self, "fitted_"):
            check_is_fitted(self)
        require_share("alpha", self.alpha)
        return self.fitted_

    @property
    def periods_(self) -> list[float]:
        """The lengths in rows of the cycles that were found, the strongest first."""
        return list(dict.fromkeys(period for process in self._fitted.processes for period in process.periods))

    @property
    def period_(self) -> float | None:
        """The length in rows of the strongest cycle, or None."""
        return next(iter(self.periods_), None)

    def _alpha(self, process: int) -> float:
        """Return a process's share of false alarms. A long table's tags share `false_events` equally."""
        if self.false_events is None:
            return self.alpha
        fitted = self.fitted_
        rate = events_per_row(self.false_events, fitted.processes[process].sensing.clock) / len(fitted.processes)
        return min(rate * fitted.network.alarms_per_event, MAX_ALPHA)

    @property
    def alpha_(self) -> float:
        """The share of good rows that alarm. For a long table with `false_events`, it is the mean over the tags."""
        if not self.false_events:
            return self.alpha
        return float(np.mean([self._alpha(process) for process in range(len(self._fitted.processes))]))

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
        self.state_ = MonitorState()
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
        table = fitted.layout.align(as_frame(X))
        state = self.state_ if resume else self._fresh_state()
        self.fitted_ = fitted = fitted.named_by(table)
        with serial_blas():
            running = Run.of(fitted, table, in_time_order)
            answers = running.answers(state, self._alpha)
        state.rows_seen += len(table)
        settings = self._settings() | {"alpha": self.alpha_}
        return Watched(
            fitted=fitted,
            rows=table,
            values=running.values,
            times=running.times,
            order=running.order,
            answers=answers,
            settings=settings,
        )

    def _fresh_state(self) -> MonitorState:
        """Return a state that has seen no rows, but keeps any levels that were accepted."""
        state = MonitorState()
        for key, track in self.state_.tracks.items():
            if track.is_accepted:
                fresh = self.fitted_.track_of(state, key)
                for array, accepted in zip(fresh.view.memory.level, track.view.memory.level, strict=True):
                    array[:] = accepted
                fresh.place.learnt[:] = track.place.learnt
        return state

    def accept(self, X: Table = None, entity: Any = None) -> Self:
        """Take the process's new level as normal, as after maintenance. The model and the rows seen are kept.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), default=None
            Good rows at the new level. Without them, the level is learnt from the next rows.
        entity : hashable, default=None
            The one machine that has changed. The default is those in `X`, or else all.

        Returns
        -------
        Monitor
            This monitor.
        """
        fitted = self._fitted
        state = self.state_
        keys = list(dict.fromkeys([*state.tracks, *fitted.baselines]))
        if not keys:
            keys = [(process, "") for process in range(len(fitted.processes))]
        if X is not None:
            table = fitted.layout.align(as_frame(X))
            keys = [lane.key for lane in fitted.lanes(table, np.arange(len(table)))]
        if entity is not None:
            wanted = entities_of(pd.DataFrame({"key": [entity]}), "key", fitted.series)[1][0]
            known = sorted({key for _, key in keys})
            if wanted not in known:
                hint = suggestion(wanted, known) if any(known) else ""
                raise InputError(f"The monitor has seen no entity {entity!r}. {hint}".strip())
            keys = [key for key in keys if key[1] == wanted]
        for key in keys:
            fitted.processes[key[0]].accept(fitted.track_of(state, key))
        if X is not None:
            self.run(X, resume=True)
        return self

    def _plain_values(self, row: Any) -> np.ndarray | None:
        """Return a row's (1, d) sensor values if they are plain numbers, or None if it needs the full reader."""
        layout = self.fitted_.layout
        if layout.context or layout.structure.declared or layout.structure.long:
            return None
        try:
            if isinstance(row, pd.Series) and is_unnamed(row.index):
                row = row.to_numpy()
            elif isinstance(row, pd.Series):
                row = dict(zip(row.index.tolist(), row.tolist(), strict=True))
            if not isinstance(row, Mapping):
                row = dict(zip(layout.names, np.ravel(row).tolist(), strict=True)) if np.ndim(row) < 2 else {}
            values = np.array([row[name] for name in layout.judged.coordinates])
        except (KeyError, ValueError):
            return None
        if values.dtype.kind not in "biuf" or (np.abs(values) > MAX_VALUE).any():
            return None
        return values.astype(float)[None]

    def _update_plain(self, values: np.ndarray, stamp: pd.Timestamp | None) -> pd.Series:
        """Judge one row of a single stream without building a table, which would take most of the time."""
        fitted = self.fitted_
        row_time = fitted.clock.row_time(stamp)
        alpha = self._alpha(0)
        judged = fitted.step(self.state_, (0, ""), values, None, row_time, alpha)
        columns, _ = fitted.answers(0, judged, alpha)
        self.state_.rows_seen += 1
        cells = np.array([columns[name].item() for name in ANSWERS], object)
        return pd.Series(cells, _ANSWER_INDEX, cells.dtype, copy=False)

    def update(self, row: Any) -> pd.Series:
        """Judge the next row.

        Parameters
        ----------
        row : mapping, Series, array-like of shape (n_columns,) or float
            One value per column.

        Returns
        -------
        Series
            The answers of `run`: `alarm`, `probability`, `p_value`, `score`, `reason` and `change`.
        """
        fitted = self._fitted
        stamp: Any = None
        if isinstance(row, Mapping | pd.Series):
            stamp = row.get(fitted.clock.column, getattr(row, "name", None))
        is_stamped = isinstance(stamp, pd.Timestamp)
        if (is_stamped or fitted.clock.column is None) and fitted.entity is None:
            values = self._plain_values(row)
            if values is not None:
                return self._update_plain(values, stamp if is_stamped else None)
        if isinstance(row, Mapping | pd.Series):
            row = pd.DataFrame([dict(row)], [stamp] if is_stamped else None)
        elif np.ndim(row) < 2:
            row = pd.DataFrame([list(np.atleast_1d(np.asarray(row, object)))])
        if len(row) != 1:
            raise InputError(f"update takes one row, not {len(row):,}. For several, use run(rows, resume=True).")
        return self.run(row, resume=True).table.iloc[0].rename(None)

    def _settings(self) -> dict[str, Any]:
        plain = self._fitted.layout.settings(self.roles, self.random_state)
        plain["limits"] = read_limits(self.limits) or None
        return {name: plain.get(name, given) for name, given in self.get_params().items()}

    def save(self, path: PathLike, keep_levels: bool = False) -> str:
        """Write the model and its state to one file, which `bayesad.load` resumes from. A kill leaves the old file.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        keep_levels : bool, default=False
            Consent to saving entities, levels and tags as text. A monitor with entities cannot be saved without it.

        Returns
        -------
        str
            What the file holds.
        """
        fitted = replace(self._fitted, layout=self._fitted.layout.without_categories())
        state = self.state_
        structure = fitted.layout.structure
        if not keep_levels:
            fitted = fitted.sealed()
            if structure.long or structure.declared.rules:
                state = replace(state, logs={key: unworded(log) for key, log in state.logs.items()})
        write_model(path, SavedMonitor(self._settings(), fitted, state, keep_levels))
        named = structure.entities.column if structure.entities else None
        return contents(fitted.layout, "the sensors' values in the last rows", keep_levels, named)


@saved_as("monitor", entry_names={"fitted": ""})
@dataclass(frozen=True)
class SavedMonitor:
    """What a monitor's file holds."""

    parameters: dict[str, Any]
    fitted: FittedMonitor
    state: MonitorState
    keeps_levels: bool

    def estimator(self) -> Monitor:
        monitor = Monitor(**self.parameters)
        monitor.fitted_ = self.fitted
        monitor.state_ = self.state
        monitor.keeps_levels_ = self.keeps_levels
        return monitor
