"""Telling the rows that a restarted stream repeats from new ones, by their times."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesad.io.dates import as_seconds
from bayesad.monitoring.fitted import FittedMonitor, MonitorState

# A time that leaps this many usual steps may be a slip, and must not make later rows pass for old ones.
MAX_LEAP = 10_000


def _seconds(times: pd.Series | None) -> np.ndarray | None:
    """Times of day start again at midnight, so they cannot tell."""
    return None if times is None or times.dtype.kind == "m" else as_seconds(times)


@dataclass
class Replay:
    """The rows at the start of a run that `state` has seen already."""

    state: MonitorState
    step: float
    count: int = 0
    _ties: int = 0
    _is_over: bool = False
    _previous: float = np.nan

    def is_new(self, table: pd.DataFrame, times: pd.Series | None, order: np.ndarray) -> np.ndarray:
        """For the next rows, which are taken in `order`."""
        is_new, seconds, last = np.ones(len(order), bool), _seconds(times), self.state.last_time
        if seconds is None or last is None:
            return is_new
        for row in order:
            self._ties += seconds[row] == last
            self._is_over |= bool(seconds[row] > last or self._ties > self.state.rows_at_last_time)
            if self._is_over:
                break
            is_new[row] = np.isnan(seconds[row]) and not self.count
            self.count += not is_new[row]
        return is_new

    def advance(self, times: pd.Series | None, order: np.ndarray) -> None:
        """Note the times of rows that were judged."""
        if (seconds := _seconds(times)) is None or not len(seconds := seconds[order][~np.isnan(seconds[order])]):
            return
        state, self._is_over = self.state, True
        before = seconds[-2] if len(seconds) > 1 else self._previous
        self._previous = seconds[-1]
        if self.step and seconds[-1] - before > MAX_LEAP * self.step and not len(seconds := seconds[:-1]):
            return
        ties = int(np.sum(seconds == seconds[-1])) + state.rows_at_last_time * (seconds[-1] == state.last_time)
        state.last_time, state.rows_at_last_time = float(seconds[-1]), int(ties)


@dataclass
class LaneReplay:
    """As `Replay`, where each entity or tag has its own times: by lane, the rows at its start that it has seen."""

    fitted: FittedMonitor
    state: MonitorState
    count: int = 0
    _begun: set[tuple[int, str]] = field(default_factory=set)

    def is_new(self, table: pd.DataFrame, times: pd.Series | None, order: np.ndarray) -> np.ndarray:
        is_new = np.ones(len(order), bool)
        for lane in self.fitted.lanes(table, order) if times is not None and times.dtype.kind != "m" else ():
            key, clock = lane[:2], self.fitted.processes[lane.process].clock
            if times is not None and clock.step and key in self.state.tracks and key not in self._begun:
                ticks = clock.moments(times.iloc[lane.rows], np.zeros(len(lane.rows))).ticks
                is_new[lane.rows] = np.logical_or.accumulate(~(ticks <= self.state.tracks[key].tick + 1e-6))
            if is_new[lane.rows].any():
                self._begun.add(key)
        self.count += int(np.sum(~is_new))
        return is_new

    def advance(self, times: pd.Series | None, order: np.ndarray) -> None:
        """The tracks hold their own times. This notes only that there are some."""
        if (seconds := _seconds(times)) is not None and self.fitted.clock.step and np.isfinite(seconds).any():
            self.state.last_time = float(np.nanmax(seconds))
