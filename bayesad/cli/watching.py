"""Feeding a monitor from a file or a pipe, and recording what it says."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from bayesad.cli.alarms import Recorder
from bayesad.cli.running import Files
from bayesad.errors import counted

if TYPE_CHECKING:
    import pandas as pd

    from bayesad.cli.terminal import Terminal
    from bayesad.io.arriving import Stream
    from bayesad.io.conversion import Read
    from bayesad.monitoring import Watched
    from bayesad.monitoring.replay import LaneReplay, Replay


@dataclass
class Watch:
    """One run of the command: rows in, and lines of alarms out."""

    recorder: Recorder
    stream: "Stream"
    replay: "Replay | LaneReplay"
    terminal: "Callable[[], Terminal]"
    keep: list[str]
    all_rows: bool
    ignored: Sequence[str] = ()
    _has_told: bool = False

    @classmethod
    def of(cls, files: Files, recorder: Recorder, keep: list[str], all_rows: bool, out: str) -> Self:
        from bayesad.io.arriving import Stream
        from bayesad.io.text import Expected
        from bayesad.monitoring.replay import LaneReplay, Replay

        fitted = recorder.watcher.fitted_
        # A long table's values may be words, for the tags that are not watched.
        numbers = fitted.layout.judged.continuous * (not fitted.tags) + (
            fitted.layout.context.continuous if fitted.layout.context else ()
        )
        state, has_lanes = recorder.watcher.state_, fitted.entity is not None or fitted.tags
        stream = Stream(
            files.reading, Expected(fitted.layout.needed, numbers, fitted.clock.column), fitted.layout.conventions
        )
        return cls(
            recorder,
            stream,
            LaneReplay(fitted, state) if has_lanes else Replay(state, fitted.clock.step),
            lambda: files.terminal(out),
            keep,
            all_rows,
        )

    def tell_of_replay(self) -> None:
        if self.replay.count and not self._has_told:
            self.terminal().say(f"Skipped {counted(self.replay.count, 'row')} that the monitor has judged already.")
            self._has_told = True

    def judge(self, read: "Read", first_row: int, in_time_order: bool) -> "tuple[Watched, pd.DataFrame]":
        """Advance the monitor through the rows that it has not seen. Also returns the lines to write."""
        import numpy as np

        from bayesad.detection.export import with_carried
        from bayesad.io.frames import require_columns
        from bayesad.monitoring.clock import time_order, times_of

        watcher, fitted, n = self.recorder.watcher, self.recorder.watcher.fitted_, len(read.table)
        require_columns(self.ignored, read.table.columns.union(fitted.layout.names, sort=False), "--ignore")
        kept = require_columns(self.keep, read.table.columns, "--keep")
        times = times_of(read.table, fitted.clock.column, fitted.clock.is_calendar or not fitted.clock.step)
        read = read.rows(self.replay.is_new(read.table, times, time_order(times, n) if in_time_order else np.arange(n)))
        if in_time_order or len(read.table):
            self.tell_of_replay()
        table = read.table.set_axis(read.table.index + first_row - self.replay.count * (not in_time_order))
        watched = watcher.run(table, resume=True, in_time_order=in_time_order)
        self.replay.advance(watched.times, watched.order)
        sensors = set(require_columns(fitted.layout.judged.continuous, table.columns, "The monitor")) - set(kept)
        sensors = set() if fitted.tags else sensors
        carried = read.as_text().set_axis(table.index).drop(columns=list(sensors))
        lines = with_carried(carried if "row" in carried else carried.reset_index(names="row"), watched.table)
        return watched, lines if self.all_rows else lines[lines["alarm"]]


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C and a request to stop, so that the state never runs ahead of the alarms written."""
    caught: list[int] = []
    before = {
        number: signal.signal(number, lambda own, _: caught.append(own)) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        raise KeyboardInterrupt


def follow(watch: Watch) -> None:
    """Judge rows from standard input until it ends or the command is stopped."""
    from bayesad.monitoring.logbook import event_lines

    terminal, recorder = watch.terminal(), watch.recorder
    first_row, is_sound, is_first = recorder.watcher.state_.rows_seen + 1, True, True
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for read in watch.stream.arriving(sys.stdin.buffer):
            if is_first:
                layout = recorder.watcher.fitted_.layout
                terminal.say(*layout.unjudged(layout.align(read.table[:0])))
            with uninterrupted():
                # After a failure here, the state in memory is ahead of the alarms, and must not be saved.
                is_sound = False
                watched, alarms = watch.judge(read, first_row, in_time_order=False)
                events = {"events": event_lines(recorder.watcher.state_, watched)} if "events" in recorder.logs else {}
                recorder.record({"alarms": alarms, **events})
                is_sound = True
            if is_first and recorder.contents:
                terminal.say(f"The state is kept in {recorder.state}. {recorder.contents}")
            is_first = False
    finally:
        signal.signal(signal.SIGTERM, before)
        watch.tell_of_replay()
        if is_sound and (not is_first or sys.exception() is None):
            recorder.record({}, is_last=True)
