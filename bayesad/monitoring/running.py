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
from bayesad.streams.clock import RowTimes, time_order
from bayesad.streams.events import RULE, Alarm, AlarmSeries
from bayesad.streams.evidence.limit import p_values_of
from bayesad.streams.fitting import chunks
from bayesad.streams.silence import Notice, listen
from bayesad.workers import progress_of

UNKNOWN_TAG = "no probability: the reference had too few values of this tag"


@dataclass(frozen=True)
class Answers:
    """A monitor's answers for each row of a table.

    Attributes
    ----------
    columns : those that users get; `in_event` and `settles`, as in `JudgedRows`; and `reference_p_value`, by the
        reference's levels and its limit before any learning, which ranks machines and batches
    alarms : by row, what an alarm adds to its lane's events
    notices : of the tags that fell silent or sent again, in the order in which rows were judged
    bands : (2, 2, n, d) the `ranges`
    departures : (n, d) as in `JudgedRows`
    """

    lanes: list[Lane]
    columns: dict[str, np.ndarray]
    alarms: dict[int, Alarm]
    notices: list[Notice]
    bands: np.ndarray
    departures: np.ndarray

    def alarm_series(self, lane: Lane) -> AlarmSeries:
        positions = np.flatnonzero(self.columns["alarm"][lane.rows])
        alarming = zip(positions.tolist(), lane.rows[positions].tolist(), strict=True)
        return AlarmSeries(
            alarms={position: self.alarms[row] for position, row in alarming if row in self.alarms},
            probabilities=self.columns["probability"][lane.rows],
            p_values=self.columns["p_value"][lane.rows],
            in_event=self.columns["in_event"][lane.rows],
            in_change=self.columns["change"][lane.rows],
            settles=self.columns["settles"][lane.rows],
        )

    def set_certain_alarm(self, row: int, reason: str) -> None:
        for name, answer in {"alarm": True, "probability": 1, "p_value": 0, "score": BREACH, "reason": reason}.items():
            self.columns[name][row] = answer


@dataclass(frozen=True)
class Run:
    """A table that has been read for judging.

    `usable` is `values` without the cells that break a rule. `order` is the order in which rows are judged.
    """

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
        return cls(
            fitted=fitted,
            table=table,
            values=values,
            usable=usable,
            breaches=breaches,
            context=cells.context,
            times=times,
            order=order,
        )

    def _blank_answers(self) -> Answers:
        n = len(self.table)
        columns = {name: np.full(n, np.nan) for name in ("probability", "p_value", "score", "reference_p_value")}
        columns |= {name: np.zeros(n, bool) for name in ("alarm", "change", "in_event", "settles")}
        columns["reason"] = np.full(n, UNKNOWN_TAG, object)
        return Answers(
            lanes=list(self.fitted.lanes(self.table, self.order)),
            columns=columns,
            alarms={},
            notices=[],
            bands=np.full((2, 2, *self.values.shape), np.nan, np.float32),
            departures=np.full(self.values.shape, np.nan, np.float32),
        )

    def _judge(self, answers: Answers, state: MonitorState, lane: Lane, row_times: RowTimes, alpha: float) -> None:
        process = self.fitted.processes[lane.process]
        for chunk in chunks(len(lane.rows), self.values.shape[1]):
            rows = lane.rows[chunk]
            context = None if self.context is None else self.context[rows]
            judged = self.fitted.step(state, lane.key, self.usable[rows], context, row_times.part(chunk), alpha)
            bands = ranges(process, judged)
            columns, alarms = self.fitted.answers(lane.process, judged, alpha, bands)
            columns["reference_p_value"] = p_values_of(process.limit, judged.by_reference.evidence)
            columns["in_event"] = judged.in_event
            columns["settles"] = judged.settles
            for name, column in columns.items():
                answers.columns[name][rows] = column
            answers.alarms.update(zip(rows[list(alarms)].tolist(), alarms.values(), strict=True))
            answers.bands[:, :, rows] = bands
            answers.departures[rows] = judged.departures

    def _add_breaches(self, answers: Answers) -> None:
        structure = self.fitted.layout.structure
        for row in np.flatnonzero(self.breaches.any(axis=1)).tolist():
            ruled = np.flatnonzero(np.isnan(self.usable[row]) & ~np.isnan(self.values[row]))
            reason = structure.declared.words(self.breaches[row], self.table, row, structure.long)
            answers.set_certain_alarm(row, reason)
            answers.alarms[row] = Alarm(ruled.tolist(), reason, RULE)

    def _add_silences(self, answers: Answers, state: MonitorState) -> None:
        fitted = self.fitted
        if fitted.patience is None:
            return
        tags = fitted.processes_of(self.table)
        entity, keys = fitted.entities_of(self.table)
        seconds = as_seconds(self.times) if self.times is not None and fitted.clock.step else np.full(len(tags), np.nan)
        for code, positions in pd.Series(self.order).groupby(entity[self.order]).indices.items():
            rows = self.order[positions]
            key = keys[int(code)]
            heard = state.heard.setdefault(key, fitted.patience.initial_state(fitted.entity is None))
            for line, tag, is_silent, n_lines, since in listen(fitted.patience, heard, tags[rows], seconds[rows]):
                answers.notices.append(Notice(int(rows[line]), tag, key, is_silent, n_lines, since))
        for notice in answers.notices:
            if notice.is_silent:
                reason = fitted.silence_words(notice)
                if answers.columns["alarm"][notice.row]:
                    reason = f"{answers.columns['reason'][notice.row]}; {reason}"
                answers.set_certain_alarm(notice.row, reason)

    def answers(self, state: MonitorState, alpha_of: Callable[[int], float]) -> Answers:
        """Judge every row, and advance `state`. `alpha_of` gives each process's share of false alarms."""
        answers = self._blank_answers()
        offsets = self.fitted.clock.local_offsets(self.table, self.times)
        for lane in progress_of(answers.lanes, "Judging rows"):
            clock = self.fitted.processes[lane.process].sensing.clock
            row_times = clock.row_times(None if self.times is None else self.times.iloc[lane.rows], offsets[lane.rows])
            self._judge(answers, state, lane, row_times, alpha_of(lane.process))
        self._add_breaches(answers)
        self._add_silences(answers, state)
        return answers
