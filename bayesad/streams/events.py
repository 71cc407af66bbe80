"""Alarms merged into events, as rows go by. A finished stream and a pipe are taken alike."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bayesad.records import saved_as
from bayesad.streams.evidence.network import OFF_CURVE

# After the network's kinds of fault comes a broken rule.
RULE = OFF_CURVE + 1
OPEN = "open"
CHANGED = "changed"
CLOSED = "closed"


class Alarm(NamedTuple):
    """What one alarm adds to its event.

    Attributes
    ----------
    culprits : the coordinates that it names. The other fields are of the first.
    run : how many rows before this one the sensor stuck or fell silent
    jump : its error and the deviation of its forecast, in its own units
    scale : its usual level there, and what one adjusted unit is in its own
    """

    culprits: list[int]
    reason: str
    kind: int
    run: int = 0
    jump: tuple[float, float] = (np.nan, np.nan)
    scale: tuple[float, float] = (np.nan, np.nan)


@saved_as("stream_event")
@dataclass
class Event:
    """Rows are counted from the start of their lane's log.

    Attributes
    ----------
    first, last : its first alarm, and its last alarm or the last row of its change
    floor : the first row after the last event that was probably a fault
    votes : (d, kinds) how often each coordinate was named for each kind of fault. A row's first culprit counts twice.
    reason, run, jump : those of the alarm with the least p-value, but with `run` counted from `first`
    scales : (d, 2) the `scale` of the last alarm that named each coordinate first
    told : on a pipe, the line that was last written of it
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
        """The coordinates that were named most. Those that tie with the first are all named."""
        counts = self.votes.sum(axis=1)
        ranked = [j for j in np.argsort(-counts, kind="stable").tolist() if counts[j] >= max(counts.max() / 4, 1)]
        is_common = len(ranked) > most and counts[ranked[most]] == counts[ranked[1]] >= counts.max() / 2
        return ranked if is_common else ranked[:most]


class Trace(NamedTuple):
    """A lane's next rows: their `alarms` by place, and arrays of `Judged`."""

    alarms: dict[int, Alarm]
    probabilities: np.ndarray
    p_values: np.ndarray
    in_event: np.ndarray
    in_change: np.ndarray
    settles: np.ndarray


@saved_as("event_log")
@dataclass
class EventLog:
    """One lane's open event, and its change in force. A pipe also keeps its last rows' departures and times."""

    departures: np.ndarray
    seconds: np.ndarray
    n_rows: int = 0
    floor: int = 0
    event: Event | None = None
    change: Event | None = None

    @classmethod
    def empty(cls, d: int) -> "EventLog":
        return cls(np.empty((0, d), np.float32), np.empty(0))

    def opened(self, row: int) -> Event:
        d = self.departures.shape[1]
        return Event(
            row, row, self.floor, np.zeros((d, RULE + 1), int), np.full((d, 2), np.nan), self.change is not None
        )

    def _close(self, event: Event) -> None:
        if event.peak_probability >= 0.8 or event.is_change:
            self.floor = max(self.floor, event.last + 1)

    def advance(self, trace: Trace, max_lull: int, change_lull: int) -> Iterator[tuple[int, str, Event]]:
        """Give the place, the status and the event, wherever one opens, becomes a change or closes.

        An event stays open while its alarms are at most `max_lull` rows apart, or the rows between are not calm. A
        change ended `change_lull` rows before it was known to have passed.
        """
        n = len(trace.p_values)
        offset = self.n_rows
        self.n_rows += n
        calm = np.flatnonzero(~trace.in_event)
        passes = np.flatnonzero(~trace.in_change & np.r_[self.change is not None, trace.in_change[:-1]][:n])
        for place in sorted({*trace.alarms, *np.flatnonzero(trace.settles).tolist(), *passes.tolist(), n}):
            row = offset + place
            if self.event:
                closing = np.searchsorted(calm, self.event.last - offset + max_lull + 1)
                if closing < len(calm) and calm[closing] < place:
                    self._close(self.event)
                    yield int(calm[closing]), CLOSED, self.event
                    self.event = None
            if place == n:
                break
            # Alarms that were taken as part of the last change make no new one.
            successor = self.event if trace.settles[place] else None
            if self.change and (successor or not trace.in_change[place]):
                following = successor.first if successor else row - change_lull - 1
                self.change.last = max(following - 1, self.change.last)
                self._close(self.change)
                yield place, CLOSED, self.change
                self.change = None
            if place in trace.alarms:
                # The first rows after a change is reported may still alarm, while its new level is learnt.
                goes_on = self.change and not self.event and row <= self.change.last + max_lull
                event = self.change if self.change and goes_on else self.event or self.opened(row)
                event.add(row, trace.alarms[place], float(trace.probabilities[place]), float(trace.p_values[place]))
                if not goes_on and not self.event:
                    self.event = event
                    yield place, OPEN, event
            if successor:
                self.change = successor
                self.event = None
                self.change.is_change = True
                self.change.last = row
                self.floor = row + 1
                yield place, CHANGED, self.change
