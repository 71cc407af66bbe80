"""The rows of the table of events: for a finished stream, and as events open and close on a pipe."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesad.explain.events import BEFORE, COLUMNS, TIME_COLUMNS, Limits
from bayesad.files.parsing.dates import as_seconds
from bayesad.monitoring.fitted import FittedMonitor, Lane, MonitorState
from bayesad.monitoring.running import Answers
from bayesad.streams.events import CLOSED, OPEN, Event, EventLog
from bayesad.streams.silence import Notice

# A pipe keeps this many rows in all, from which to diagnose events.
KEPT_ROWS = 100_000
# Each lane keeps at least this many.
MIN_KEPT = 50


class LocatedEvent(NamedTuple):
    """An event of a finished stream: the positions of its first alarm and of its last row, and its line."""

    first: int
    last: int
    line: dict[str, Any]


def _time_like(seconds: float, example: Any, example_seconds: float) -> Any:
    """Convert seconds to a time of the same type as `example`, or return the example if either is unknown."""
    if np.isnan(seconds - example_seconds):
        return example
    if isinstance(example, pd.Timestamp | pd.Timedelta):
        return example + pd.Timedelta(microseconds=round(1e6 * (seconds - example_seconds)))
    return type(example)(seconds)


def _seconds(times: pd.Index) -> np.ndarray:
    return as_seconds(times.to_series()) if times.dtype.kind in "Mmiuf" else np.full(len(times), np.nan)


def _silence_line(fitted: FittedMonitor, notice: Notice, start: Any) -> dict[str, Any]:
    line = dict.fromkeys(COLUMNS, np.nan) | dict.fromkeys(TIME_COLUMNS, start)
    line |= {"alarms": 1, "peak_probability": 1.0, "sensors": fitted.sensors[notice.tag], "time_left": None}
    return line | {"reason": fitted.silence_words(notice), "kind": "alarm", "fault": "silent"}


def _last_heard(notice: Notice, times: pd.Index, has_times: bool) -> Any:
    """Return when the tag last sent or, without times, the row at which its silence was noticed."""
    here = times[notice.row : notice.row + 1]
    return _time_like(notice.since if has_times else np.nan, here[0], _seconds(here)[0])


def _silence_events(fitted: FittedMonitor, answers: Answers, times: pd.Index, final_row: int) -> list[LocatedEvent]:
    events = []
    ends: dict[tuple[int, str], int] = {}
    for notice in reversed(answers.notices):
        if notice.is_silent:
            last = ends.pop((notice.tag, notice.entity), final_row)
            line = _silence_line(fitted, notice, _last_heard(notice, times, bool(fitted.clock.step)))
            events.append(LocatedEvent(notice.row, last, line | {"first_alarm": times[notice.row], "end": times[last]}))
        else:
            ends[notice.tag, notice.entity] = notice.row
    return events


def _advance_log(
    fitted: FittedMonitor, log: EventLog, lane: Lane, answers: Answers
) -> Iterator[tuple[int, str, Event]]:
    return log.advance(answers.alarm_series(lane), fitted.max_lull, fitted.processes[lane.process].rule.change_lull)


def _lane_events(
    fitted: FittedMonitor, lane: Lane, answers: Answers, times: pd.Index, limits: Limits
) -> list[LocatedEvent]:
    """Return the events of one lane of a finished stream, with any that are still open at its end."""
    log = EventLog.empty(answers.departures.shape[1])
    events = [event for _, status, event in _advance_log(fitted, log, lane, answers) if status == CLOSED]
    if log.event:
        events.append(log.event)
    if log.change:
        log.change.last = len(lane.rows) - 1
        events.append(log.change)

    accounts = fitted.accounts(lane.process, limits)
    departures = answers.departures[lane.rows]
    lines = [accounts.of(event, departures) for event in events]
    # The times of all the lines are looked up at once, which is faster.
    positions = np.array([line[name] for line in lines for name in TIME_COLUMNS], int)
    line_times = iter(times[lane.rows[positions]].tolist())
    located = []
    for line in lines:
        first, last = lane.rows[[line["first_alarm"], line["end"]]].tolist()
        located.append(LocatedEvent(first, last, line | {name: next(line_times) for name in TIME_COLUMNS}))
    return located


def all_events(
    fitted: FittedMonitor, answers: Answers, times: pd.Index, order: np.ndarray, limits: Limits
) -> list[LocatedEvent]:
    """Return the events of a finished stream, in the `order` of their first alarms."""
    events = _silence_events(fitted, answers, times, order[-1]) if len(order) else []
    for lane in answers.lanes:
        events += _lane_events(fitted, lane, answers, times, limits)
    ranks = np.argsort(order)
    return sorted(events, key=lambda event: ranks[event.first])


def _as_written(line: dict[str, Any], status: str) -> dict[str, Any]:
    """Return an event's line as a pipe writes it, with a status, and with its times and sensors as text."""
    line = line | {name: str(line[name]) for name in TIME_COLUMNS} | {"sensors": "; ".join(map(str, line["sensors"]))}
    time_left = line["time_left"]
    return line | {
        "status": status,
        "end": line["end"] if status == CLOSED else "",
        "time_left": str(time_left) if isinstance(time_left, pd.Timedelta) else time_left,
    }


def _lane_lines(
    fitted: FittedMonitor, log: EventLog, lane: Lane, answers: Answers, times: pd.Index, limits: Limits
) -> list[tuple[int, dict[str, Any]]]:
    """Advance one lane's `log`, and return the row and the line of each change in an event's status."""
    offset = log.n_rows - len(log.seconds)
    log.departures = np.concatenate([log.departures, answers.departures[lane.rows]])
    log.seconds = np.r_[log.seconds, _seconds(times[lane.rows])]
    last_time = times[lane.rows[-1]]
    lines = []
    for position, status, event in _advance_log(fitted, log, lane, answers):
        # A change may have begun long before the rows that are kept, so its account stands.
        keeps_account = event.is_change and status == CLOSED
        departures = log.departures[:0] if keeps_account else log.departures
        line = fitted.accounts(lane.process, limits).of(event, departures, offset)
        for name in TIME_COLUMNS:
            line[name] = _time_like(log.seconds[max(line[name] - offset, 0)], last_time, log.seconds[-1])
        line = _as_written(line, status)
        # An event's lines are known by their start, so that stays as it was first written.
        fixed_columns = set(COLUMNS) - {"end", "alarms"} if keeps_account else {"start", "first_alarm"}
        event.told = line | {name: cell for name, cell in event.told.items() if name in fixed_columns}
        lines.append((int(lane.rows[position]), event.told))
    return lines


def pipe_lines(
    fitted: FittedMonitor, state: MonitorState, answers: Answers, times: pd.Index, limits: Limits
) -> list[tuple[int, dict[str, Any]]]:
    """Advance the logs of `state`. An event gets a row and a line when it opens, becomes a change, and closes."""
    lines = []
    for notice in answers.notices:
        line = _silence_line(fitted, notice, _last_heard(notice, times, bool(fitted.clock.step)))
        line |= {"end": times[notice.row], "first_alarm": times[notice.row] if notice.is_silent else ""}
        lines.append((notice.row, _as_written(line, OPEN if notice.is_silent else CLOSED)))
    for lane in answers.lanes:
        log = state.logs.setdefault(lane.key, EventLog.empty(answers.departures.shape[1]))
        lines += _lane_lines(fitted, log, lane, answers, times, limits)
        kept = int(np.clip(KEPT_ROWS // len(state.logs), MIN_KEPT, BEFORE))
        log.departures = log.departures[-kept:].copy()
        log.seconds = log.seconds[-kept:].copy()
    return sorted(lines, key=lambda line: line[0])


def unworded(log: EventLog) -> EventLog:
    """Return the log without its events' reasons and sensors, which may quote cells."""
    reason = "as in the line that opened it"

    def without_words(event: Event | None) -> Event | None:
        if event is None:
            return None
        last_line = {name: cell for name, cell in event.told.items() if name != "sensors"}
        return replace(event, reason=reason, told=last_line | {"reason": reason})

    return replace(log, event=without_words(log.event), change=without_words(log.change))
