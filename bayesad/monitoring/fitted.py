"""Everything that a Monitor learns, its state as rows go by, and the one step that both `run` and `update` take."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.detection.reasons import NO_CELLS
from bayesad.errors import InputError
from bayesad.io.frames import find_column
from bayesad.io.numbers import as_text
from bayesad.io.records import saved_as
from bayesad.monitoring.charts import Charts
from bayesad.monitoring.clock import Clock, Moments
from bayesad.monitoring.events import OpenEvent
from bayesad.monitoring.format1.process import Format1Process
from bayesad.monitoring.process import Process
from bayesad.monitoring.words import Words, ranges
from bayesad.preprocessing.cells import Cells
from bayesad.preprocessing.disclosure import sealed
from bayesad.preprocessing.layout import Layout
from bayesad.preprocessing.levels import Levels, level_keys

# The state of more entities than this is forgotten, the longest silent first.
MAX_TRACKS = 20_000


def keys_of(table: pd.DataFrame, column: Hashable | None) -> tuple[np.ndarray, list[str]]:
    """Each row's number among a column's different keys, and those. A table without the column has the one key ""."""
    if column is None or (own := find_column(column, table.columns)) is None:
        return np.zeros(len(table), int), [""]
    codes, spellings = pd.factorize(table[own], use_na_sentinel=False)
    merged, keys = pd.factorize(level_keys(as_text(pd.Series(spellings))).fillna(""))
    return merged[codes], list(keys)


class Lane(NamedTuple):
    """The rows of one entity in one process, in the order in which they are judged."""

    process: int
    entity: str
    rows: np.ndarray


@saved_as("monitor_state")
@dataclass
class MonitorState:
    """`tracks` and `events` are by process and entity. Only a pipe keeps events.

    The rest is the command's, for `Replay`: the last time that it judged and how many rows had it; the `salt` and the
    length of its ledger; and the last time and its rows among any that it judged and the ledger lacks.
    """

    tracks: dict[tuple[int, str], Any] = field(default_factory=dict)
    events: dict[tuple[int, str], OpenEvent] = field(default_factory=dict)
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
    baselines : by process and machine of the reference, what its baseline rests on
    set_aside : in words, the parts of the reference that do not shape it
    usual : of the log mean surprise of the reference's entities or stretches: the centre, the spread, and their length
    max_named, max_lull : the most sensors that a reason names, and the most quiet rows between two alarms of one event
    """

    layout: Layout
    clock: Clock
    processes: tuple[Process | Format1Process, ...]
    tags: Levels | None
    baselines: dict[tuple[int, str], np.ndarray]
    charts: Charts | None
    n_rows: int
    set_aside: tuple[str, ...]
    usual: tuple[float, float, float]
    max_named: int = 3
    max_lull: int = 10

    @property
    def entity(self) -> Hashable | None:
        return self.layout.structure.entities.column if self.layout.structure.entities else None

    @cached_property
    def sensors(self) -> list[list[Hashable]]:
        """By process, each coordinate's sensor."""
        return [[tag] for tag in self.tags.names] if self.tags else [[own.name for own in self.layout.judged.owners]]

    @cached_property
    def _words(self) -> list[Words]:
        columns = None if self.tags else self.layout.judged.owners
        return [Words([self.layout.label(name) for name in own], columns, self.max_named) for own in self.sensors]

    def sealed(self) -> Self:
        """As it is saved without consent."""
        if self.entity is not None:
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
        (entity, keys), process = keys_of(table, self.entity), np.zeros(len(table), int)
        if self.tags and (form := self.layout.structure.long):
            codes, tags = keys_of(table, form.test)
            process = self.tags.positions(tags)[codes]
        for (own, key), places in pd.Series(order).groupby([process[order], entity[order]]).indices.items():
            if own >= 0:
                yield Lane(int(own), keys[key], order[places])

    def track_of(self, state: MonitorState, key: tuple[int, str]) -> Any:
        track = state.tracks.pop(key, None) or self.processes[key[0]].start(self.baselines.get(key))
        state.tracks[key] = track
        if len(state.tracks) > MAX_TRACKS:
            state.events.pop(oldest := next(iter(state.tracks)), None)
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
    ) -> tuple[dict[str, np.ndarray], Any]:
        """Advance one track of `state` through (n, d) values in their own units. Returns the answers, and all it
        judged.
        """
        process, n = self.processes[key[0]], len(values)
        judged = process.step(self.track_of(state, key), values, context, moments, alpha)
        alarms, reasons, sensors = judged.p_values <= alpha, np.full(n, "", object), np.full(n, None)
        reasons[np.isnan(judged.scores)] = NO_CELLS
        for row in np.flatnonzero(alarms).tolist():
            if isinstance(process, Process):
                culprits, reasons[row] = self._words[key[0]].of(process, judged, row, values[row])
            else:
                culprits, reasons[row] = process.explain(self._words[key[0]], judged, row, values[row])
            sensors[row] = [self.sensors[key[0]][j] for j in culprits]
        answers = {
            "alarm": alarms,
            "probability": judged.probabilities,
            "p_value": judged.p_values,
            "score": judged.scores,
        }
        return answers | {"reason": reasons, "change": judged.in_change, "sensors": sensors}, judged

    def bands(self, process: int, judged: Any) -> np.ndarray:
        """The (2, 2, n, d) low and high ends of the forecasts, and then of the usual levels."""
        own: Any = self.processes[process]
        return np.array([ranges(own, *pair)[::2] for pair in (judged.bands[:2], judged.bands[2:])], np.float32)
