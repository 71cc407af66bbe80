"""Taking a table's rows through a monitor, lane by lane, and putting the answers back in the table's order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesad.explain.alarms import ranges
from bayesad.files.parsing.dates import as_seconds
from bayesad.monitoring.fitted import FittedMonitor, Lane, MonitorState
from bayesad.pipeline.rows import BREACH
from bayesad.stats.cells import Cells
from bayesad.streams.clock import Moments, time_order
from bayesad.streams.events import RULE, Alarm, Trace
from bayesad.streams.fitting import chunks
from bayesad.streams.silence import Notice, listen

UNKNOWN_TAG = "no probability: the reference had too few values of this tag"


@dataclass(frozen=True)
class Answers:
    """By row of a table. `columns` has those that users get, and the arrays of `Judged` that events rest on.

    Attributes
    ----------
    alarms : by row, what an alarm adds to its lane's events
    notices : of the tags that fell silent or sent again, in the order in which rows were judged
    bands : (2, 2, n, d) the `ranges`
    departures : (n, d) as in `Judged`
    """

    lanes: list[Lane]
    columns: dict[str, np.ndarray]
    alarms: dict[int, Alarm]
    notices: list[Notice]
    bands: np.ndarray
    departures: np.ndarray

    def trace(self, lane: Lane) -> Trace:
        places = np.flatnonzero(self.columns["alarm"][lane.rows])
        rows = zip(places.tolist(), lane.rows[places].tolist(), strict=True)
        alarms = {place: self.alarms[row] for place, row in rows if row in self.alarms}
        names = "probability", "p_value", "in_event", "change", "settles"
        return Trace(alarms, *(self.columns[name][lane.rows] for name in names))

    def raise_surely(self, row: int, reason: str) -> None:
        for name, answer in {"alarm": True, "probability": 1, "p_value": 0, "score": BREACH, "reason": reason}.items():
            self.columns[name][row] = answer


@dataclass(frozen=True)
class Run:
    """`usable` is `values` without the cells that break a rule. `order` is the one in which rows are judged."""

    fitted: FittedMonitor
    table: pd.DataFrame
    values: np.ndarray
    usable: np.ndarray
    breaches: np.ndarray
    context: Cells | None
    times: pd.Series | None
    order: np.ndarray

    @classmethod
    def of(cls, fitted: FittedMonitor, table: pd.DataFrame, in_time_order: bool) -> Self:
        cells, values = fitted.layout.encode(table)
        breaches, usable = fitted.layout.without_breaches(table, values)
        times = fitted.clock.times(table)
        order = time_order(times if in_time_order else None, len(table))
        return cls(fitted, table, values, usable, breaches, cells.context, times, order)

    def _blank_answers(self) -> Answers:
        n = len(self.table)
        columns = {name: np.full(n, np.nan) for name in ("probability", "p_value", "score", "first_p_value")}
        columns |= {name: np.zeros(n, bool) for name in ("alarm", "change", "in_event", "settles")}
        columns["reason"] = np.full(n, UNKNOWN_TAG, object)
        planes = np.full((5, *self.values.shape), np.nan, np.float32)
        lanes = list(self.fitted.lanes(self.table, self.order))
        return Answers(lanes, columns, {}, [], planes[:4].reshape(2, 2, *self.values.shape), planes[4])

    def _judge(self, answers: Answers, state: MonitorState, lane: Lane, moments: Moments, alpha: float) -> None:
        process = self.fitted.processes[lane.process]
        for part in chunks(len(lane.rows), self.values.shape[1]):
            rows = lane.rows[part]
            context = None if self.context is None else self.context[rows]
            times = Moments(moments.ticks[part], moments.local[part])
            judged = self.fitted.step(state, lane[:2], self.usable[rows], context, times, alpha)
            ends = ranges(process, judged)
            columns, alarms = self.fitted.answers(lane.process, judged, alpha, ends)
            columns |= {"first_p_value": judged.first_p_values, "in_event": judged.in_event, "settles": judged.settles}
            for name, column in columns.items():
                answers.columns[name][rows] = column
            answers.alarms.update(zip(rows[list(alarms)].tolist(), alarms.values(), strict=True))
            answers.bands[:, :, rows] = ends
            answers.departures[rows] = judged.departures

    def _add_breaches(self, answers: Answers) -> None:
        structure = self.fitted.layout.structure
        for row in np.flatnonzero(self.breaches.any(axis=1)).tolist():
            ruled = np.flatnonzero(np.isnan(self.usable[row]) & ~np.isnan(self.values[row]))
            reason = structure.declared.words(self.breaches[row], self.table, row, structure.long)
            answers.raise_surely(row, reason)
            answers.alarms[row] = Alarm(ruled.tolist(), reason, RULE)

    def _add_silences(self, answers: Answers, state: MonitorState) -> None:
        fitted = self.fitted
        if fitted.patience is None:
            return
        tags = fitted.processes_of(self.table)
        entity, keys = fitted.entities_of(self.table)
        seconds = as_seconds(self.times) if self.times is not None and fitted.clock.step else np.full(len(tags), np.nan)
        for code, places in pd.Series(self.order).groupby(entity[self.order]).indices.items():
            rows = self.order[places]
            key = keys[int(code)]
            heard = state.heard.setdefault(key, fitted.patience.at_rest(fitted.entity is None))
            for line, tag, *rest in listen(fitted.patience, heard, tags[rows], seconds[rows]):
                answers.notices.append(Notice(int(rows[line]), tag, key, *rest))
        for notice in answers.notices:
            if notice.is_silent:
                others = [answers.columns["reason"][notice.row]] * bool(answers.columns["alarm"][notice.row])
                answers.raise_surely(notice.row, "; ".join([*others, fitted.silence_words(notice)]))

    def answers(self, state: MonitorState, alpha_of: Callable[[int], float]) -> Answers:
        """Advance `state`."""
        answers = self._blank_answers()
        offsets = self.fitted.clock.local_offsets(self.table, self.times)
        for lane in answers.lanes:
            clock = self.fitted.processes[lane.process].sensing.clock
            moments = clock.moments(None if self.times is None else self.times.iloc[lane.rows], offsets[lane.rows])
            self._judge(answers, state, lane, moments, alpha_of(lane.process))
        self._add_breaches(answers)
        self._add_silences(answers, state)
        return answers
