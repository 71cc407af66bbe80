"""Everything that a Monitor learns, its state as rows go by, and the one step that both `run` and `update` take."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad.errors import InputError, counted
from bayesad.explain.alarms import AlarmWriter, ranges
from bayesad.explain.events import Accounts, Limits
from bayesad.explain.reasons import NO_CELLS
from bayesad.files.frames import find_column
from bayesad.files.parsing.numbers import as_text
from bayesad.monitoring.charts import Charts
from bayesad.stats.cells import Cells
from bayesad.streams.clock import Clock, RowTimes
from bayesad.streams.events import Alarm, EventLog
from bayesad.streams.evidence.network import Network
from bayesad.streams.process import JudgedRows, Process, Track
from bayesad.streams.silence import Notice, Patience
from bayesad.tables.disclosure import sealed
from bayesad.tables.kinds.angles import Angles
from bayesad.tables.kinds.fingerprints import digests
from bayesad.tables.kinds.levels import Levels, level_keys
from bayesad.tables.layout import Layout

# The state of more entities than this is forgotten, the longest silent first.
MAX_TRACKS = 20_000


def keys_of(table: pd.DataFrame, column: Hashable | None) -> tuple[np.ndarray, list[str]]:
    """Return each row's code among a column's distinct keys, and the keys. Without the column, the one key is ""."""
    if column is None or (name := find_column(column, table.columns)) is None:
        return np.zeros(len(table), int), [""]
    codes, spellings = pd.factorize(table[name], use_na_sentinel=False)
    merged, keys = pd.factorize(level_keys(as_text(pd.Series(spellings))).fillna(""))
    return merged[codes], list(keys)


def entity_column(layout: Layout, series: tuple[Hashable, str] | None) -> Hashable | None:
    """Return the column that separates machines, batches or series, or None."""
    entities = layout.structure.entities
    if entities:
        return entities.column
    return series[0] if series else None


def entities_of(
    table: pd.DataFrame, column: Hashable | None, series: tuple[Hashable, str] | None
) -> tuple[np.ndarray, list[str]]:
    """Like `keys_of`, but the keys of a `series` are fingerprints, since a context's levels are saved only so."""
    codes, keys = keys_of(table, column)
    if series:
        keys = digests((key.encode(errors="replace") for key in keys), series[1]).astype(str).tolist()
    return codes, keys


class Lane(NamedTuple):
    """The rows of a table that belong to one entity and one process, in the order in which they are judged.

    Each lane is a separate time series, with its own `Track` and its own events.
    """

    process: int
    entity: str
    rows: np.ndarray

    @property
    def key(self) -> tuple[int, str]:
        """The lane's key in `MonitorState`."""
        return self.process, self.entity


@dataclass
class MonitorState:
    """Everything that changes as a monitor judges rows. The fields from `last_time` on are kept by `Replay`.

    Attributes
    ----------
    tracks, logs : by `Lane.key`, the engine's state and the open events. Only a pipe keeps logs.
    heard : by entity, when each tag last sent, as the state of `listen`
    last_time, rows_at_last_time : the last time that was judged, and how many rows had it
    salt, n_listed : the salt of the ledger's fingerprints, and their number
    unlisted : `last_time` and `rows_at_last_time` for any judged rows that the ledger lacks
    """

    tracks: dict[tuple[int, str], Track] = field(default_factory=dict)
    logs: dict[tuple[int, str], EventLog] = field(default_factory=dict)
    heard: dict[str, np.ndarray] = field(default_factory=dict)
    rows_seen: int = 0
    last_time: float | None = None
    rows_at_last_time: int = 0
    salt: str = ""
    n_listed: int = 0
    unlisted: tuple[float, int] | None = None


@dataclass(frozen=True)
class FittedMonitor:
    """A fitted monitor. It holds no row of the reference.

    Attributes
    ----------
    processes, tags : one process for a wide table, or one for each tag of a long one
    patience : how long each of those tags may be silent
    series : a column of the context whose levels are separate series, and the salt of their keys
    baselines : by `Lane.key`, the `Fleet` state of each machine of the reference
    set_aside : in words, the parts of the reference that were left out of the fit
    usual : the null distribution by which groups of rows are ranked, from `usual_surprise`
    max_named, max_lull : the most sensors that a reason names, and the most quiet rows between two alarms of one event
    """

    layout: Layout
    clock: Clock
    network: Network
    processes: tuple[Process, ...]
    tags: Levels | None
    patience: Patience | None
    series: tuple[Hashable, str] | None
    baselines: dict[tuple[int, str], np.ndarray]
    charts: Charts | None
    n_rows: int
    set_aside: tuple[str, ...]
    usual: tuple[float, float, float]
    max_named: int = 3
    max_lull: int = 10

    @property
    def entity(self) -> Hashable | None:
        return entity_column(self.layout, self.series)

    @property
    def has_batches(self) -> bool:
        return any(process.sensing.adjustment.recipe for process in self.processes)

    def entities_of(self, table: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
        return entities_of(table, self.entity, self.series)

    def processes_of(self, table: pd.DataFrame) -> np.ndarray:
        """Return each row's process, or -1 for a line whose tag has none."""
        form = self.layout.structure.long
        if not (self.tags and form):
            return np.zeros(len(table), int)
        codes, tags = keys_of(table, form.test)
        return self.tags.positions(tags)[codes]

    @cached_property
    def sensors(self) -> list[list[Hashable]]:
        """For each process, the name of each coordinate's sensor."""
        if self.tags:
            return [[tag] for tag in self.tags.names]
        return [[column.name for column in self.layout.judged.owners]]

    @property
    def sensor_names(self) -> pd.Index:
        return pd.Index([name for names in self.sensors for name in names], tupleize_cols=False).unique()

    @cached_property
    def _writers(self) -> list[AlarmWriter]:
        columns = None if self.tags else self.layout.judged.owners
        return [
            AlarmWriter([self.layout.label(name) for name in names], columns, self.max_named) for names in self.sensors
        ]

    def sealed(self) -> Self:
        """Return the monitor as it is saved without consent, with fingerprints in place of levels and tags."""
        if self.layout.structure.entities:
            raise InputError(
                f"A monitor's state must hold every name in {self.entity!r}, with any that arrive later, and anyone "
                "with the file could read them. Consent with keep_levels=True (--keep-levels), or watch all the rows "
                "as one stream with entity=False (--entity none)."
            )
        if not self.tags:
            return replace(self, layout=sealed(self.layout))
        set_aside = ("some stretches of its tags",) if self.set_aside else ()
        return replace(self, layout=sealed(self.layout), tags=self.tags.sealed("tag"), set_aside=set_aside)

    def named_by(self, aligned: pd.DataFrame) -> Self:
        """Return the monitor with the names of the tags that a table shows, where it had only their fingerprints."""
        form = self.layout.structure.long
        if not (self.tags and form):
            return self
        tags = self.tags.named_by(aligned[form.test])
        return self if tags.names == self.tags.names else replace(self, tags=tags)

    def lanes(self, table: pd.DataFrame, order: np.ndarray) -> Iterator[Lane]:
        """Split the rows in `order` into lanes. A line whose tag has no process is in none."""
        entities, keys = self.entities_of(table)
        processes = self.processes_of(table)
        groups = pd.Series(order).groupby([processes[order], entities[order]])
        for (process, entity), positions in groups.indices.items():
            if process >= 0:
                yield Lane(int(process), keys[entity], order[positions])

    def track_of(self, state: MonitorState, key: tuple[int, str]) -> Track:
        """Return a lane's track, starting one if need be. Beyond `MAX_TRACKS`, the least recently used is dropped."""
        track = state.tracks.pop(key, None) or self.processes[key[0]].start(self.baselines.get(key))
        state.tracks[key] = track
        if len(state.tracks) > MAX_TRACKS:
            oldest = next(iter(state.tracks))
            state.logs.pop(oldest, None)
            state.heard.pop(oldest[1], None)
            del state.tracks[oldest]
        return track

    def step(
        self,
        state: MonitorState,
        key: tuple[int, str],
        values: np.ndarray,
        context: Cells | None,
        row_times: RowTimes,
        alpha: float,
    ) -> JudgedRows:
        """Advance one track of `state` through (n, d) values in their own units."""
        return self.processes[key[0]].step(self.network, self.track_of(state, key), values, context, row_times, alpha)

    def answers(
        self, process: int, judged: JudgedRows, alpha: float, bands: np.ndarray | None = None
    ) -> tuple[dict[str, np.ndarray], dict[int, Alarm]]:
        """Return the columns that users get, and the alarms by position. `bands` are the `ranges`, if at hand."""
        is_alarm = judged.p_values <= alpha
        scores = judged.by_reference.scores
        reasons = np.full(len(scores), "", object)
        alarms = {}
        reasons[np.isnan(scores)] = NO_CELLS
        for position in is_alarm.nonzero()[0].tolist():
            if bands is None:
                bands = ranges(self.processes[process], judged)
            alarms[position] = self._writers[process].alarm(self.processes[process], judged, bands, position)
            reasons[position] = alarms[position].reason
        columns = {
            "alarm": is_alarm,
            "probability": expit(judged.by_reference.odds),
            "p_value": judged.p_values,
            "score": scores,
            "reason": reasons,
            "change": judged.in_change,
        }
        return columns, alarms

    def accounts(self, process: int, limits: Limits) -> Accounts:
        writer = self._writers[process]
        is_angle = np.zeros(len(writer.labels), bool)
        if writer.columns:
            is_angle[:] = [isinstance(column.kind, Angles) for column in writer.columns]
        return Accounts(
            process=self.processes[process],
            names=self.sensors[process],
            labels=writer.labels,
            is_angle=is_angle,
            limits=limits,
            max_named=self.max_named,
        )

    def silence_words(self, notice: Notice) -> str:
        return f"{self._writers[notice.tag].labels[0]} has sent nothing for {counted(notice.lines, 'line')}"
