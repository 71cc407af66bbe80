"""Everything that a Monitor learns, its state as rows go by, and the one step that both `run` and `update` take."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad.errors import InputError, counted
from bayesad.explain.alarms import Words, ranges
from bayesad.explain.events import Accounts, Limits
from bayesad.explain.reasons import NO_CELLS
from bayesad.files.frames import find_column
from bayesad.files.parsing.numbers import as_text
from bayesad.monitoring.charts import Charts
from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.streams.clock import Clock, Moments
from bayesad.streams.events import Alarm, EventLog
from bayesad.streams.evidence.network import Network
from bayesad.streams.process import Judged, Process, Track
from bayesad.streams.silence import Notice, Patience
from bayesad.tables.disclosure import sealed
from bayesad.tables.kinds.angles import Angles
from bayesad.tables.kinds.fingerprints import digests
from bayesad.tables.kinds.levels import Levels, level_keys
from bayesad.tables.layout import Layout

# The state of more entities than this is forgotten, the longest silent first.
MAX_TRACKS = 20_000


def keys_of(table: pd.DataFrame, column: Hashable | None) -> tuple[np.ndarray, list[str]]:
    """Each row's number among a column's different keys, and those. A table without the column has the one key ""."""
    if column is None or (own := find_column(column, table.columns)) is None:
        return np.zeros(len(table), int), [""]
    codes, spellings = pd.factorize(table[own], use_na_sentinel=False)
    merged, keys = pd.factorize(level_keys(as_text(pd.Series(spellings))).fillna(""))
    return merged[codes], list(keys)


def entity_column(layout: Layout, series: tuple[Hashable, str] | None) -> Hashable | None:
    entities = layout.structure.entities
    return entities.column if entities else series and series[0]


def entities_of(
    table: pd.DataFrame, column: Hashable | None, series: tuple[Hashable, str] | None
) -> tuple[np.ndarray, list[str]]:
    """As `keys_of`. The levels of a context are saved only as fingerprints, so as series they are known by those."""
    codes, keys = keys_of(table, column)
    if series:
        keys = digests((key.encode(errors="replace") for key in keys), series[1]).astype(str).tolist()
    return codes, keys


class Lane(NamedTuple):
    """The rows of one entity in one process, in the order in which they are judged."""

    process: int
    entity: str
    rows: np.ndarray


@saved_as("monitor_state")
@dataclass
class MonitorState:
    """`tracks` and `logs` are by process and entity, and only a pipe keeps logs. `heard` has each entity's tags.

    The rest is the command's, for `Replay`: the last time that it judged and how many rows had it; the `salt` and the
    length of its ledger; and the last time and its rows among any that it judged and the ledger lacks.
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


@saved_as("fitted_monitor")
@dataclass(frozen=True)
class FittedMonitor:
    """A fitted monitor. It holds no row of the reference.

    Attributes
    ----------
    processes, tags : one process for a wide table, or one for each tag of a long one
    patience : how long each of those tags may be silent
    series : a column of the context whose levels are separate series, and the salt of their keys
    baselines : by process and machine of the reference, what its baseline rests on
    set_aside : in words, the parts of the reference that do not shape it
    usual : of the log mean surprise of the reference's entities or stretches: the centre, the spread, and their length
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
        """Each row's process, or -1 for a line whose tag has none."""
        if not (self.tags and (form := self.layout.structure.long)):
            return np.zeros(len(table), int)
        codes, tags = keys_of(table, form.test)
        return self.tags.positions(tags)[codes]

    @cached_property
    def sensors(self) -> list[list[Hashable]]:
        """By process, each coordinate's sensor."""
        return [[tag] for tag in self.tags.names] if self.tags else [[own.name for own in self.layout.judged.owners]]

    @property
    def sensor_names(self) -> pd.Index:
        return pd.Index([name for names in self.sensors for name in names], tupleize_cols=False).unique()

    @cached_property
    def _words(self) -> list[Words]:
        columns = None if self.tags else self.layout.judged.owners
        return [Words([self.layout.label(name) for name in own], columns, self.max_named) for own in self.sensors]

    def sealed(self) -> Self:
        """As it is saved without consent."""
        if self.layout.structure.entities:
            raise InputError(
                f"A monitor's state must hold every name in {self.entity!r}, with any that arrive later, and anyone "
                "with the file could read them. Consent with keep_levels=True (--keep-levels), or watch all the rows "
                "as one stream with entity=False (--entity none)."
            )
        if not self.tags:
            return replace(self, layout=sealed(self.layout))
        set_aside = ("some stretches of its tags",) * bool(self.set_aside)
        return replace(self, layout=sealed(self.layout), tags=self.tags.sealed("tag"), set_aside=set_aside)

    def named_by(self, aligned: pd.DataFrame) -> Self:
        """With the names of the tags that a table shows, where the monitor has only their fingerprints."""
        if not (self.tags and (form := self.layout.structure.long)):
            return self
        tags = self.tags.named_by(aligned[form.test])
        return self if tags.names == self.tags.names else replace(self, tags=tags)

    def lanes(self, table: pd.DataFrame, order: np.ndarray) -> Iterator[Lane]:
        """A line whose tag has no process is in none."""
        entity, keys = self.entities_of(table)
        process = self.processes_of(table)
        for (own, key), places in pd.Series(order).groupby([process[order], entity[order]]).indices.items():
            if own >= 0:
                yield Lane(int(own), keys[key], order[places])

    def track_of(self, state: MonitorState, key: tuple[int, str]) -> Track:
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
        moments: Moments,
        alpha: float,
    ) -> Judged:
        """Advance one track of `state` through (n, d) values in their own units."""
        return self.processes[key[0]].step(self.network, self.track_of(state, key), values, context, moments, alpha)

    def answers(
        self, process: int, judged: Judged, alpha: float, ends: np.ndarray | None = None
    ) -> tuple[dict[str, np.ndarray], dict[int, Alarm]]:
        """The columns that users get, and the alarms by place. `ends` are the `ranges`, if they are at hand."""
        is_alarm = judged.p_values <= alpha
        scores = judged.scores
        reasons = np.full(len(scores), "", object)
        alarms = {}
        reasons[np.isnan(scores)] = NO_CELLS
        for place in is_alarm.nonzero()[0].tolist():
            ends = ranges(self.processes[process], judged) if ends is None else ends
            alarms[place] = self._words[process].alarm(self.processes[process], judged, ends, place)
            reasons[place] = alarms[place].reason
        columns = {"alarm": is_alarm, "probability": expit(judged.odds), "p_value": judged.p_values}
        return columns | {"score": scores, "reason": reasons, "change": judged.in_change}, alarms

    def accounts(self, process: int, limits: Limits) -> Accounts:
        words = self._words[process]
        measured = np.array(
            [not (words.columns and isinstance(words.columns[j].kind, Angles)) for j in range(len(words.labels))]
        )
        return Accounts(self.processes[process], self.sensors[process], words.labels, measured, limits, self.max_named)

    def silence_words(self, notice: Notice) -> str:
        return f"{self._words[notice.tag].labels[0]} has sent nothing for {counted(notice.lines, 'line')}"
