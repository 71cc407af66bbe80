"""The events that open and close in the rows that a pipe has just brought."""

import numpy as np
import pandas as pd

from bayesad.monitoring.events import OpenEvent
from bayesad.monitoring.fitted import MonitorState
from bayesad.monitoring.watched import Watched

COLUMNS = ["status", "start", "end", "alarms", "peak_probability", "sensors", "reason", "kind", "size"]


def event_lines(state: MonitorState, watched: Watched) -> pd.DataFrame:
    """Advance the open events of `state`. Each gets a line when it opens, becomes a change, and closes."""
    fitted, answers, entity, lines = watched.fitted, watched.answers, watched.entity_column, []
    for lane in answers["lanes"]:
        event = state.events.pop(lane[:2], OpenEvent())
        for row in lane.rows.tolist():
            if event.alarms or event.change or answers["alarm"][row] or row in answers["settled"]:
                answer = {
                    name: answers[name][row]
                    for name in ("alarm", "change", "probability", "score", "reason", "sensors")
                }
                found = event.advance(
                    str(watched.moments[row]), answer, answers["settled"].get(row), fitted.max_lull, fitted.max_named
                )
                tag = {"sensors": fitted.tags.names[lane.process]} if fitted.tags else {}
                lines += [(row, line | tag) for line in found]
        if event.alarms or event.change:
            state.events[lane[:2]] = event
    lines.sort(key=lambda own: own[0])
    table = pd.DataFrame([line for _, line in lines], columns=COLUMNS)
    if entity is not None:
        names = watched.rows[entity].iloc[np.array([row for row, _ in lines], int)].array
        table.insert(1, f"input_{entity}" if entity in COLUMNS else entity, names)
    return table
