"""Taking a table's rows through a monitor, lane by lane, and putting the answers back in the table's order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesad.detection.fitted import BREACH
from bayesad.io.formatting import figures
from bayesad.monitoring.clock import time_order
from bayesad.monitoring.events import Settled
from bayesad.monitoring.faults import DEAD, FROZEN
from bayesad.monitoring.fitted import FittedMonitor, Lane, MonitorState
from bayesad.preprocessing.cells import Cells

CHUNK_ROWS = 4096
UNKNOWN_TAG = "no probability: the reference had too few values of this tag"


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

    def _settled(self, lane: Lane, age: int, shifts: np.ndarray, sizes: np.ndarray) -> Settled:
        named = [j for j in np.argsort(-sizes)[: self.fitted.max_named] if shifts[j] and sizes[j] >= sizes.max() / 3]
        moved = {self.fitted.sensors[lane.process][j]: float(shifts[j]) for j in named}
        clauses = [
            f"{self.fitted.layout.label(name)} {'up' if size > 0 else 'down'} by {figures(float(f'{abs(size):.3g}'))}"
            for name, size in moved.items()
        ]
        return Settled(age, moved, "lasting change" + ": " * bool(moved) + ", ".join(clauses))

    def _with_breaches(self, answers: dict[str, Any], lanes: list[Lane]) -> None:
        structure, process = self.fitted.layout.structure, np.zeros(len(self.table), int)
        for lane in lanes:
            process[lane.rows] = lane.process
        for row in np.flatnonzero(self.breaches.any(axis=1)).tolist():
            ruled = np.flatnonzero(np.isnan(self.usable[row]) & ~np.isnan(self.values[row]))
            reason = structure.declared.words(self.breaches[row], self.table, row, structure.long)
            sensors = [self.fitted.sensors[process[row]][j] for j in ruled]
            own = {"alarm": True, "probability": 1, "p_value": 0, "score": BREACH, "reason": reason, "sensors": sensors}
            for name, answer in own.items():
                answers[name][row] = answer

    def answers(self, state: MonitorState, alpha_of: Callable[[int], float]) -> dict[str, Any]:
        """Advance `state`. Beside arrays by row, there are the `lanes`, and what `settled` at which row."""
        fitted, n, lanes = self.fitted, len(self.table), list(self.fitted.lanes(self.table, self.order))
        answers: dict[str, Any] = {
            name: np.full(n, np.nan) for name in ("probability", "p_value", "score", "first_p_value")
        }
        answers |= {name: np.zeros(n, bool) for name in ("alarm", "change", "stopped")}
        answers |= {
            "reason": np.full(n, UNKNOWN_TAG, object),
            "sensors": np.full(n, None),
            "lanes": lanes,
            "settled": {},
        }
        answers["bands"] = np.full((2, 2, *self.values.shape), np.nan, np.float32)
        offsets = fitted.clock.local_offsets(self.table, self.times)
        for lane in lanes:
            clock, alpha = fitted.processes[lane.process].clock, alpha_of(lane.process)
            for rows in np.split(lane.rows, range(CHUNK_ROWS, len(lane.rows), CHUNK_ROWS)):
                moments = clock.moments(None if self.times is None else self.times.iloc[rows], offsets[rows])
                context = None if self.context is None else self.context[rows]
                part, judged = fitted.step(state, lane[:2], self.usable[rows], context, moments, alpha)
                part |= {"first_p_value": judged.first_p_values, "stopped": np.isin(judged.kinds, (FROZEN, DEAD))}
                for name, own in part.items():
                    answers[name][rows] = own
                answers["bands"][:, :, rows] = fitted.bands(lane.process, judged)
                answers["settled"] |= {rows[row]: self._settled(lane, *own) for row, own in judged.settled.items()}
        self._with_breaches(answers, lanes)
        return answers
