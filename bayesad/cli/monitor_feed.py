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
class MonitorFeed:
    """One run of `bayesad monitor`, which takes rows and returns the lines of alarms to write."""

    recorder: Recorder
    stream: "Stream"
    terminal: "Callable[[], Terminal]"
    keep: list[str]
    all_rows: bool
    ignored: Sequence[str] = ()
    _n_reported: int = 0

    @classmethod
    def of(
        cls, files: Files, recorder: Recorder, keep: list[str], ignored: Sequence[str], all_rows: bool, out: str
    ) -> Self:
        from bayesad.files.formats.delimited import Expected
        from bayesad.files.stream_input import Stream

        fitted = recorder.watcher.fitted_
        # A long table's values may be words, for the tags that are not watched.
        numbers = () if fitted.tags else fitted.layout.judged.continuous
        if fitted.layout.context:
            numbers += fitted.layout.context.continuous
        expected = Expected(needs=fitted.layout.needed, numbers=numbers, time=fitted.clock.column)
        return cls(
            recorder=recorder,
            stream=Stream(files.reading, expected, usual=fitted.layout.conventions),
            terminal=lambda: files.terminal(out),
            keep=keep,
            all_rows=all_rows,
            ignored=ignored,
        )

    def report_skipped(self) -> None:
        """Say how many more rows have been skipped because the monitor had judged them already."""
        if (replay := self.recorder.replay) and replay.count > self._n_reported:
            count = replay.count - self._n_reported
            self._n_reported = replay.count
            self.terminal().say(f"Skipped {counted(count, 'row')} that the monitor has judged already.")

    def judge(self, read: "Read", in_time_order: bool) -> "tuple[Watched, pd.DataFrame]":
        """Advance the monitor through the rows that it has not seen. Return its results, and the lines to write."""
        import pandas as pd

        from bayesad.explain.export import with_carried
        from bayesad.files.frames import require_columns

        watcher = self.recorder.watcher
        fitted = watcher.fitted_
        require_columns(self.ignored, read.table.columns.union(fitted.layout.names, sort=False), "--ignore")
        kept = require_columns(self.keep, read.table.columns, "--keep")
        if self.recorder.replay:
            read = read.rows(self.recorder.replay.take(read.table, in_time_order))
        if in_time_order or len(read.table):
            self.report_skipped()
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
    old_handlers = {
        number: signal.signal(number, lambda received, _: caught.append(received))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
    if caught:
        raise KeyboardInterrupt


def follow(feed: MonitorFeed) -> None:
    """Judge rows from standard input until it ends or the command is stopped."""
    from bayesad.tables.unjudged import unused_columns

    terminal = feed.terminal()
    recorder = feed.recorder
    can_save = True
    is_first = True
    old_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for read in feed.stream.arriving(sys.stdin.buffer):
            if is_first:
                layout = recorder.watcher.fitted_.layout
                terminal.say(*unused_columns(layout, layout.align(read.table[:0])))
            with uninterrupted():
                # After a failure here, the state in memory is ahead of the alarms, and must not be saved.
                can_save = False
                watched, alarms = feed.judge(read, in_time_order=False)
                events = {"events": watched._event_lines(recorder.watcher.state_)} if "events" in recorder.logs else {}
                recorder.record({"alarms": alarms, **events})
                can_save = True
            if is_first and recorder.contents:
                terminal.say(f"The state is kept in {recorder.state}. {recorder.contents}")
            is_first = False
    finally:
        signal.signal(signal.SIGTERM, old_handler)
        feed.report_skipped()
        if can_save and (not is_first or sys.exception() is None):
            recorder.record({}, is_last=True)
