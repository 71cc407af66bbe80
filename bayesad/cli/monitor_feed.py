"""Feeding a monitor from a file or a pipe, and recording what it says."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from bayesad.cli.alarm_log import Recorder
from bayesad.cli.running import Files
from bayesad.errors import counted

if TYPE_CHECKING:
    import pandas as pd

    from bayesad.cli.terminal import Terminal
    from bayesad.files.parsing.conversion import Read
    from bayesad.files.stream_input import Stream
    from bayesad.monitoring import Watched


@dataclass
class Watch:
    """One run of the command: rows in, and lines of alarms out."""

    recorder: Recorder
    stream: "Stream"
    terminal: "Callable[[], Terminal]"
    keep: list[str]
    all_rows: bool
    ignored: Sequence[str] = ()
    _n_told: int = 0

    @classmethod
    def of(cls, files: Files, recorder: Recorder, keep: list[str], all_rows: bool, out: str) -> Self:
        from bayesad.files.formats.delimited import Expected
        from bayesad.files.stream_input import Stream

        fitted = recorder.watcher.fitted_
        # A long table's values may be words, for the tags that are not watched.
        numbers = fitted.layout.judged.continuous * (not fitted.tags) + (
            fitted.layout.context.continuous if fitted.layout.context else ()
        )
        stream = Stream(
            files.reading, Expected(fitted.layout.needed, numbers, fitted.clock.column), fitted.layout.conventions
        )
        return cls(
            recorder,
            stream,
            lambda: files.terminal(out),
            keep,
            all_rows,
        )

    def tell_of_replay(self) -> None:
        if (replay := self.recorder.replay) and replay.count > self._n_told:
            count = replay.count - self._n_told
            self._n_told = replay.count
            self.terminal().say(f"Skipped {counted(count, 'row')} that the monitor has judged already.")

    def judge(self, read: "Read", in_time_order: bool) -> "tuple[Watched, pd.DataFrame]":
        """Advance the monitor through the rows that it has not seen. Also returns the lines to write."""
        import pandas as pd

        from bayesad.explain.export import with_carried
        from bayesad.files.frames import require_columns

        watcher = self.recorder.watcher
        fitted = self.recorder.watcher.fitted_
        require_columns(self.ignored, read.table.columns.union(fitted.layout.names, sort=False), "--ignore")
        kept = require_columns(self.keep, read.table.columns, "--keep")
        if self.recorder.replay:
            read = read.rows(self.recorder.replay.take(read.table, in_time_order))
        if in_time_order or len(read.table):
            self.tell_of_replay()
        # A file's rows have their own numbers, and a pipe's go on from those that the monitor has seen.
        positions = read.table.index if in_time_order else pd.RangeIndex(len(read.table)) + watcher.state_.rows_seen
        table = read.table.set_axis(positions + 1)
        watched = watcher.run(table, resume=True, in_time_order=in_time_order)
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
    from bayesad.tables.unjudged import unused_columns

    terminal = watch.terminal()
    recorder = watch.recorder
    is_sound = True
    is_first = True
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for read in watch.stream.arriving(sys.stdin.buffer):
            if is_first:
                layout = recorder.watcher.fitted_.layout
                terminal.say(*unused_columns(layout, layout.align(read.table[:0])))
            with uninterrupted():
                # After a failure here, the state in memory is ahead of the alarms, and must not be saved.
                is_sound = False
                watched, alarms = watch.judge(read, in_time_order=False)
                events = {"events": watched._event_lines(recorder.watcher.state_)} if "events" in recorder.logs else {}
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
