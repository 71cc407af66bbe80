"""The lines of events: those of a finished stream, and those that open and close in a pipe's latest rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesad.explain.events import BEFORE, COLUMNS, MOMENTS, Limits
from bayesad.files.parsing.dates import as_seconds
from bayesad.monitoring.fitted import FittedMonitor, Lane, MonitorState
from bayesad.monitoring.running import Answers
from bayesad.streams.events import CLOSED, OPEN, Event, EventLog
from bayesad.streams.silence import Notice

# A pipe keeps this many rows in all to diagnose events from, and at least the second number for each lane.
KEPT_ROWS = 100_000
MIN_KEPT = 50


class Found(NamedTuple):
    """An event of a finished stream: the positions of its first alarm and of its last row, and its line."""

    first: int
    last: int
    line: dict[str, Any]


def _moment_at(seconds: float, example: Any, its_seconds: float) -> Any:
    """A time of the same type as an example."""
    if np.isnan(seconds - its_seconds):
        return example
    if isinstance(example, pd.Timestamp | pd.Timedelta):
        return example + pd.Timedelta(microseconds=round(1e6 * (seconds - its_seconds)))
    return type(example)(seconds)


def _seconds(moments: pd.Index) -> np.ndarray:
    return as_seconds(moments.to_series()) if moments.dtype.kind in "Mmiuf" else np.full(len(moments), np.nan)


def _silence_line(fitted: FittedMonitor, notice: Notice, start: Any) -> dict[str, Any]:
    line = dict.fromkeys(COLUMNS, np.nan) | dict.fromkeys(MOMENTS, start)
    line |= {"alarms": 1, "peak_probability": 1.0, "sensors": fitted.sensors[notice.tag], "time_left": None}
    return line | {"reason": fitted.silence_words(notice), "kind": "alarm", "fault": "silent"}


def _last_heard(notice: Notice, moments: pd.Index, has_times: bool) -> Any:
    """Without times, it is the row at which the silence was noticed."""
    here = moments[notice.row : notice.row + 1]
    return _moment_at(notice.since if has_times else np.nan, here[0], _seconds(here)[0])


def _silences(fitted: FittedMonitor, answers: Answers, moments: pd.Index, final_row: int) -> list[Found]:
    found = []
    ends: dict[tuple[int, str], int] = {}
    for notice in reversed(answers.notices):
        if notice.is_silent:
            last = ends.pop((notice.tag, notice.entity), final_row)
            line = _silence_line(fitted, notice, _last_heard(notice, moments, bool(fitted.clock.step)))
            found.append(Found(notice.row, last, line | {"first_alarm": moments[notice.row], "end": moments[last]}))
        else:
            ends[notice.tag, notice.entity] = notice.row
    return found


def _advanced(fitted: FittedMonitor, log: EventLog, lane: Lane, answers: Answers) -> Iterator[tuple[int, str, Event]]:
    return log.advance(answers.trace(lane), fitted.max_lull, fitted.processes[lane.process].rule.change_lull)


def all_events(
    fitted: FittedMonitor, answers: Answers, moments: pd.Index, order: np.ndarray, limits: Limits
) -> list[Found]:
    """In the `order` of their first alarms."""
    found = _silences(fitted, answers, moments, order[-1]) if len(order) else []
    for lane in answers.lanes:
        log = EventLog.empty(answers.departures.shape[1])
        accounts = fitted.accounts(lane.process, limits)
        events = [event for _, status, event in _advanced(fitted, log, lane, answers) if status == CLOSED]
        if log.change:
            log.change.last = len(lane.rows) - 1
        departures = answers.departures[lane.rows]
        lines = [accounts.of(event, departures) for event in [*events, *filter(None, [log.event, log.change])]]
        rows = lane.rows[np.array([[line[name] for name in MOMENTS] for line in lines], int)].reshape(-1, len(MOMENTS))
        times = iter(moments[rows.ravel()].tolist())
        for line in lines:
            first, last = lane.rows[[line["first_alarm"], line["end"]]].tolist()
            found.append(Found(first, last, line | dict(zip(MOMENTS, times, strict=False))))
    places = np.argsort(order)
    return sorted(found, key=lambda event: places[event.first])


def _as_written(line: dict[str, Any], status: str) -> dict[str, Any]:
    line = line | {name: str(line[name]) for name in MOMENTS} | {"sensors": "; ".join(map(str, line["sensors"]))}
    time_left = line["time_left"]
    return line | {
        "status": status,
        "end": line["end"] if status == CLOSED else "",
        "time_left": str(time_left) if isinstance(time_left, pd.Timedelta) else time_left,
    }


def _lane_lines(
    fitted: FittedMonitor, log: EventLog, lane: Lane, answers: Answers, moments: pd.Index, limits: Limits
) -> list[tuple[int, dict[str, Any]]]:
    offset = log.n_rows - len(log.seconds)
    log.departures = np.concatenate([log.departures, answers.departures[lane.rows]])
    log.seconds = np.r_[log.seconds, _seconds(moments[lane.rows])]
    example = moments[lane.rows[-1]], log.seconds[-1]
    lines = []
    for place, status, event in _advanced(fitted, log, lane, answers):
        # A change may have begun long before the rows that are kept, so its account stands.
        is_told = event.is_change and status == CLOSED
        line = fitted.accounts(lane.process, limits).of(event, log.departures[: 0 if is_told else None], offset)
        line |= {name: _moment_at(log.seconds[max(line[name] - offset, 0)], *example) for name in MOMENTS}
        line = _as_written(line, status)
        # An event's lines are known by their start, so that stays as it was first told.
        stays = set(COLUMNS) - {"end", "alarms"} if is_told else {"start", "first_alarm"}
        event.told = line | {name: told for name, told in event.told.items() if name in stays}
        lines.append((int(lane.rows[place]), event.told))
    return lines


def pipe_lines(
    fitted: FittedMonitor, state: MonitorState, answers: Answers, moments: pd.Index, limits: Limits
) -> list[tuple[int, dict[str, Any]]]:
    """Advance the logs of `state`. An event gets a row and a line when it opens, becomes a change, and closes."""
    lines = []
    for notice in answers.notices:
        line = _silence_line(fitted, notice, _last_heard(notice, moments, bool(fitted.clock.step)))
        line |= {"end": moments[notice.row], "first_alarm": moments[notice.row] if notice.is_silent else ""}
        lines.append((notice.row, _as_written(line, OPEN if notice.is_silent else CLOSED)))
    for lane in answers.lanes:
        log = state.logs.setdefault(lane[:2], EventLog.empty(answers.departures.shape[1]))
        lines += _lane_lines(fitted, log, lane, answers, moments, limits)
        kept = int(np.clip(KEPT_ROWS // len(state.logs), MIN_KEPT, BEFORE))
        log.departures, log.seconds = log.departures[-kept:].copy(), log.seconds[-kept:].copy()
    return sorted(lines, key=lambda line: line[0])


def unworded(log: EventLog) -> EventLog:
    """Without its events' reasons and sensors, which may quote cells."""
    reason = "as in the line that opened it"

    def without_words(event: Event | None) -> Event | None:
        told = event and {name: told for name, told in event.told.items() if name != "sensors"} | {"reason": reason}
        return event and replace(event, reason=reason, told=told or {})

    return replace(log, event=without_words(log.event), change=without_words(log.change))
