"""Merging alarms into events as rows go by, in the same way for a finished stream and for a pipe.

A lane is the rows of one entity in one process, and each has its own `EventLog`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesad.records import saved_as
from bayesad.streams.evidence.network import OFF_CURVE

# A broken rule is one more kind of fault, numbered after those of the network.
RULE = OFF_CURVE + 1
OPEN = "open"
CHANGED = "changed"
CLOSED = "closed"


class Alarm(NamedTuple):
    """What one alarm adds to its event.

    Attributes
    ----------
    culprits : the coordinates that the alarm names. The other fields describe the first of them.
    run : for how many rows before this one the sensor has been stuck or silent
    jump : the forecast error and its standard deviation, in the sensor's units
    scale : the sensor's usual level at this row, and the size of one adjusted unit, both in the sensor's units
    """

    culprits: list[int]
    reason: str
    kind: int
    run: int = 0
    jump: tuple[float, float] = (np.nan, np.nan)
    scale: tuple[float, float] = (np.nan, np.nan)


@dataclass
class Event:
    """A run of alarms that belong together. Its rows are counted from the start of its lane's log.

    Attributes
    ----------
    first, last : the row of its first alarm, and that of its last alarm or the last row of its change
    floor : the first row after the last event that was probably a fault
    votes : (d, kinds) how often each coordinate was named for each kind of fault. A row's first culprit counts twice.
    reason, run, jump : those of the alarm with the least p-value, but with `run` counted from `first`
    scales : (d, 2) the `scale` of the last alarm that named each coordinate first
    told : on a pipe, the last line that was written about this event
    """

    first: int
    last: int
    floor: int
    votes: np.ndarray
    scales: np.ndarray
    is_within_change: bool
    alarms: int = 0
    peak_probability: float = 0.0
    least_p_value: float = 1.0
    reason: str = ""
    run: int = 0
    jump: tuple[float, float] = (np.nan, np.nan)
    is_change: bool = False
    told: dict[str, Any] = field(default_factory=dict)

    def add(self, row: int, alarm: Alarm, probability: float, p_value: float) -> None:
        self.last = row
        self.alarms += 1
        self.peak_probability = max(self.peak_probability, probability)
        for j in alarm.culprits[:1] + alarm.culprits:
            self.votes[j, alarm.kind] += 1
        if alarm.culprits and alarm.kind != RULE:
            self.scales[alarm.culprits[0]] = alarm.scale
        if p_value <= self.least_p_value:
            self.least_p_value = p_value
            self.reason = alarm.reason
            self.jump = alarm.jump
            self.run = alarm.run - (row - self.first)

    def culprits(self, most: int) -> list[int]:
        """Return the coordinates that were named most often: up to `most`, or all of them if they tie beyond that."""
        counts = self.votes.sum(axis=1)
        ranked = [j for j in np.argsort(-counts, kind="stable").tolist() if counts[j] >= max(counts.max() / 4, 1)]
        is_tied = len(ranked) > most and counts[ranked[most]] == counts[ranked[1]] >= counts.max() / 2
        return ranked if is_tied else ranked[:most]


class AlarmSeries(NamedTuple):
    """What an `EventLog` needs of a lane's next rows: the `alarms` by position, and arrays as in `JudgedRows`."""

    alarms: dict[int, Alarm]
    probabilities: np.ndarray
    p_values: np.ndarray
    in_event: np.ndarray
    in_change: np.ndarray
    settles: np.ndarray


@saved_as("event_log")
@dataclass
class EventLog:
    """One lane's open `event` and its `change` in force.

    On a pipe it also keeps the `departures` and times (`seconds`) of the last rows, from which events are diagnosed.
    `floor` is passed on to each new `Event`.
    """

    departures: np.ndarray
    seconds: np.ndarray
    n_rows: int = 0
    floor: int = 0
    event: Event | None = None
    change: Event | None = None

    @classmethod
    def empty(cls, d: int) -> "EventLog":
        return cls(np.empty((0, d), np.float32), np.empty(0))

    def new_event(self, row: int) -> Event:
        d = self.departures.shape[1]
        return Event(
            first=row,
            last=row,
            floor=self.floor,
            votes=np.zeros((d, RULE + 1), int),
            scales=np.full((d, 2), np.nan),
            is_within_change=self.change is not None,
        )

    def _close(self, event: Event) -> None:
        if event.peak_probability >= 0.8 or event.is_change:
            self.floor = max(self.floor, event.last + 1)

    def advance(self, series: AlarmSeries, max_lull: int, change_lull: int) -> Iterator[tuple[int, str, Event]]:
        """Yield the position, the status and the event, wherever one opens, becomes a change or closes.

        An event stays open while its alarms are at most `max_lull` rows apart, or the rows between are not calm. A
        change is taken to have ended `change_lull` rows before it was known to have passed.
        """
        n = len(series.p_values)
        offset = self.n_rows
        self.n_rows += n
        calm = np.flatnonzero(~series.in_event)
        was_in_change = np.r_[self.change is not None, series.in_change[:-1]][:n]
        passes = np.flatnonzero(was_in_change & ~series.in_change)
        for position in sorted({*series.alarms, *np.flatnonzero(series.settles).tolist(), *passes.tolist(), n}):
            row = offset + position
            if self.event:
                closing = np.searchsorted(calm, self.event.last - offset + max_lull + 1)
                if closing < len(calm) and calm[closing] < position:
                    self._close(self.event)
                    yield int(calm[closing]), CLOSED, self.event
                    self.event = None
            if position == n:
                break
            # Alarms that were taken as part of the last change make no new one.
            successor = self.event if series.settles[position] else None
            if self.change and (successor or not series.in_change[position]):
                following = successor.first if successor else row - change_lull - 1
                self.change.last = max(following - 1, self.change.last)
                self._close(self.change)
                yield position, CLOSED, self.change
                self.change = None
            if position in series.alarms:
                # The first rows after a change is reported may still alarm, while its new level is learnt.
                extends_change = self.change and not self.event and row <= self.change.last + max_lull
                event = self.change if extends_change else self.event
                if event is None:
                    event = self.new_event(row)
                event.add(
                    row,
                    series.alarms[position],
                    float(series.probabilities[position]),
                    float(series.p_values[position]),
                )
                if not extends_change and not self.event:
                    self.event = event
                    yield position, OPEN, event
            if successor:
                self.change = successor
                self.event = None
                self.change.is_change = True
                self.change.last = row
                self.floor = row + 1
                yield position, CHANGED, self.change
