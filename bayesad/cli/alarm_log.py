"""Where a monitor's alarms and events go, and keeping them in step with its saved state."""

import csv
import io
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bayesad.errors import InputError, listing
from bayesad.files.atomic import is_stream, replacing
from bayesad.files.journal import Journal, append

if TYPE_CHECKING:
    import pandas as pd

    from bayesad import Monitor
    from bayesad.monitoring.replay import Replay

SECONDS_BETWEEN_SAVES = 5


def is_whole_file(path: str) -> bool:
    """Whether the format cannot be added to line by line."""
    return Path(path).suffix.lower() in (".xlsx", ".parquet", ".gz")


@dataclass
class Log:
    """Lines of CSV or JSON. If it `continues`, they follow what the file holds, under the header that it has.

    The `optional` columns are left out where that header lacks them.
    """

    path: str
    form: str
    continues: bool
    optional: Sequence[str] = ()
    _columns: list[str] | None = None

    @property
    def _separator(self) -> str:
        return "\t" if self.path.lower().endswith(".tsv") else ","

    @property
    def is_file(self) -> bool:
        return self.path != "-" and not is_stream(self.path)

    def _start(self) -> tuple[str, bool]:
        """The first line of the file that is continued, and whether its last one is whole."""
        if not (self.continues and self.is_file and Path(self.path).exists() and Path(self.path).stat().st_size):
            return "", True
        with Path(self.path).open("rb") as file:
            first = file.readline().decode("utf-8-sig", "replace")
            file.seek(-1, io.SEEK_END)
            return first, file.read() == b"\n"

    def _csv(self, table: "pd.DataFrame", header: bool) -> str:
        from bayesad.files.writing import write_csv

        write_csv(table, text := io.BytesIO(), self._separator, header)
        return text.getvalue().decode()

    def lines(self, table: "pd.DataFrame") -> tuple[str, str, str]:
        """The path, the text to add, and the header that a new file needs."""
        first, is_whole = self._start()
        if first and first.startswith("{") != (self.form == "jsonl"):
            raise InputError(f"{self.path} holds lines of another format, so these cannot follow. Name a new file.")
        if self.form == "jsonl":
            text = table.to_json(orient="records", lines=True, date_format="iso", double_precision=15)
            return self.path, ("\n" * (not is_whole) + text) * bool(len(table)), ""
        header = self._csv(table[:0], True)
        names, there = (next(csv.reader([own], delimiter=self._separator), []) for own in (header, first))
        if first and (absent := listing(repr(name) for name in names if name not in {*there, *self.optional})):
            raise InputError(f"{self.path} has no column for {absent}, so these rows cannot follow. Name a new file.")
        is_new = not first and (self._columns is None or (self.continues and self.is_file))
        self._columns = there or self._columns or names
        rows = self._csv(table.set_axis(names, axis=1).reindex(columns=self._columns), False)
        return self.path, header * is_new + "\r\n" * (not is_whole and bool(rows)) + rows, header


@dataclass
class Recorder:
    """With a `state` file, no alarm is written without the state that follows it, nor the other way round."""

    watcher: "Monitor"
    state: str | None
    logs: dict[str, Log]
    keeps_levels: bool
    replay: "Replay | None"
    contents: str = ""
    _saved_at: float = field(default=-SECONDS_BETWEEN_SAVES)

    def _save(self, path: Path) -> None:
        if self.replay:
            self.replay.write()
        self.contents = self.watcher.save(path, self.keeps_levels)

    def record(self, tables: "dict[str, pd.DataFrame]", is_last: bool = False) -> None:
        lines = {name: log.lines(tables[name]) for name, log in self.logs.items() if name in tables}
        if self.state is None:
            for name, (path, text, _) in lines.items():
                if (log := self.logs[name]).is_file and not log.continues:
                    with replacing(path) as file:
                        file.write(text.encode())
                    log.continues = True
                elif text:
                    append(path, text.encode())
            return
        for log in (self.logs[name] for name in lines):
            if log.is_file and not any(text for _, text, _ in lines.values()):
                Path(log.path).touch()
        if (
            is_last
            or any(text for _, text, _ in lines.values())
            or time.monotonic() > self._saved_at + SECONDS_BETWEEN_SAVES
        ):
            # Without times, a stream that is sent again cannot be told from a new one, so a failed step is undone.
            Journal(Path(self.state).resolve()).commit(self._save, lines, self.watcher.state_.last_time is not None)
            self._saved_at = time.monotonic()
