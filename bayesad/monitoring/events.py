"""Alarms merged into events: for a finished stream, and as they open and close on a pipe."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayesad.io.records import saved_as


class Settled(NamedTuple):
    """An event became a change after `age` rows. `shifts` are by sensor in its own units, the clearest first."""

    age: int
    shifts: dict[Hashable, float]
    words: str


class Event(NamedTuple):
    """The positions of its `alarms` and of its `last` row, and what it `settled` as, if it is a change."""

    alarms: np.ndarray
    last: int
    settled: Settled | None


def events_of(
    rows: np.ndarray, alarms: np.ndarray, in_change: np.ndarray, settled: dict[int, Settled], max_lull: int
) -> list[Event]:
    """For one lane's `rows`, by which the two masks are. A change lasts while it is in force, and later faults are
    events of their own."""
    places, changes = (
        np.flatnonzero(alarms),
        {place: settled[rows[place]] for place in np.flatnonzero(np.isin(rows, list(settled))).tolist()},
    )
    starts = np.diff(np.r_[-np.inf, places]) > max_lull + 1
    for place, own in changes.items():
        inside = np.flatnonzero((places > place - own.age) & (places <= place))
        starts[inside[1:]] = False
    ends = np.r_[np.flatnonzero(~in_change), len(rows)]
    found = []
    for run in np.split(places, np.flatnonzero(starts)[1:]) if len(places) else ():
        at = next((own for own, change in changes.items() if run[0] <= own and own - change.age < run[-1]), None)
        if at is None:
            found.append(Event(rows[run], rows[run[-1]], None))
            continue
        successors = [own - change.age for own, change in changes.items() if own > at]
        last = min([ends[np.searchsorted(ends, at)] - 1, *successors])
        found.append(Event(rows[run], rows[max(last, run[-1])], changes[at]))
    return found


def most_named(culprits: Iterable[list[Hashable]], most: int, votes: Counter | None = None) -> list[Hashable]:
    """A row's first culprit counts twice. Sensors that tie with the first are all named."""
    votes = votes or Counter(name for own in culprits for name in [*own[:1], *own])
    ranked = votes.most_common()
    is_common = len(ranked) > most and ranked[most][1] >= ranked[0][1] / 2 and ranked[most][1] == ranked[1][1]
    return [name for name, count in ranked[: len(ranked) if is_common else most] if count >= ranked[0][1] / 4]


@saved_as("open_event")
@dataclass
class OpenEvent:
    """An event on a pipe. Its times are text. `change` is the line of the change that is in force."""

    start: str = ""
    end: str = ""
    alarms: int = 0
    quiet: int = 0
    peak_probability: float = 0.0
    peak_score: float = -1.0
    reason: str = ""
    votes: dict[Hashable, int] = field(default_factory=dict)
    change: dict[str, Any] | None = None

    def unworded(self) -> Self:
        """Without its reason and its sensors, which may quote cells."""
        reason = "as in the line that opened it"
        change = self.change and self.change | {"reason": reason, "sensors": ""}
        return replace(self, reason=reason, votes={}, change=change)

    def _line(self, status: str, most: int) -> dict[str, Any]:
        sensors = "; ".join(map(str, most_named([], most, Counter(self.votes))))
        line = {
            "status": status,
            "start": self.start,
            "end": self.end if status == "closed" else "",
            "alarms": self.alarms,
        }
        return line | {
            "peak_probability": self.peak_probability,
            "sensors": sensors,
            "reason": self.reason,
            "kind": "alarm",
            "size": None,
        }

    def advance(
        self, moment: str, answer: dict[str, Any], settled: Settled | None, max_lull: int, most: int
    ) -> Iterator[dict[str, Any]]:
        """Take one row's answers, and give a line for each event that opens, becomes a change or closes there."""
        if self.change and not answer["change"]:
            yield self.change | {"status": "closed", "end": moment}
            self.change = None
        self.quiet = 0 if answer["alarm"] else self.quiet + 1
        if answer["alarm"]:
            if not self.alarms:
                self.start, self.peak_probability, self.peak_score, self.votes = moment, 0.0, -1.0, {}
            self.end, self.alarms = moment, self.alarms + 1
            self.peak_probability = max(self.peak_probability, float(answer["probability"]))
            self.votes = dict(Counter(self.votes) + Counter([*answer["sensors"][:1], *answer["sensors"]]))
            if answer["score"] > self.peak_score:
                self.peak_score, self.reason = float(answer["score"]), answer["reason"]
            if self.alarms == 1:
                yield self._line("open", most)
        if settled:
            if self.change:
                yield self.change | {"status": "closed", "end": moment}
            size = next(iter(settled.shifts.values()), None)
            self.change = self._line("changed", most) | {"kind": "change", "size": size}
            self.change["reason"], self.alarms = (
                settled.words if settled.shifts else f"{settled.words}: {self.reason}",
                0,
            )
            yield self.change
        elif self.alarms and self.quiet > max_lull:
            yield self._line("closed", most)
            self.alarms = 0
