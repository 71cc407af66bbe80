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
    """A log of rows, as lines of CSV or JSON.

    If it `continues`, new lines follow what the file holds, under the file's header. The `optional` columns are left
    out if that header lacks them.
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

    def _existing_content(self) -> tuple[str, bool]:
        """Return the first line of the file that is continued, and whether the file ends in a newline."""
        if not (self.continues and self.is_file and Path(self.path).exists() and Path(self.path).stat().st_size):
            return "", True
        with Path(self.path).open("rb") as file:
            first = file.readline().decode("utf-8-sig", "replace")
            file.seek(-1, io.SEEK_END)
            return first, file.read() == b"\n"

    def _csv(self, table: "pd.DataFrame", header: bool) -> str:
        from bayesad.files.writing import write_csv

        text = io.BytesIO()
        write_csv(table, text, self._separator, header)
        return text.getvalue().decode()

    def _names_in(self, line: str) -> list[str]:
        return next(csv.reader([line], delimiter=self._separator), [])

    def lines(self, table: "pd.DataFrame") -> tuple[str, str, str]:
        """Return the path, the text that adds these rows to it, and the header that a new file needs."""
        first_line, ends_in_newline = self._existing_content()
        if first_line and first_line.startswith("{") != (self.form == "jsonl"):
            raise InputError(f"{self.path} holds lines of another format, so these cannot follow. Name a new file.")
        if self.form == "jsonl":
            if not len(table):
                return self.path, "", ""
            text = table.to_json(orient="records", lines=True, date_format="iso", double_precision=15)
            return self.path, text if ends_in_newline else "\n" + text, ""
        header = self._csv(table[:0], header=True)
        names = self._names_in(header)
        existing_names = self._names_in(first_line)
        absent = listing(repr(name) for name in names if name not in {*existing_names, *self.optional})
        if first_line and absent:
            raise InputError(f"{self.path} has no column for {absent}, so these rows cannot follow. Name a new file.")
        needs_header = not first_line and (self._columns is None or (self.continues and self.is_file))
        self._columns = existing_names or self._columns or names
        text = self._csv(table.set_axis(names, axis=1).reindex(columns=self._columns), header=False)
        if text and not ends_in_newline:
            text = "\r\n" + text
        return self.path, header + text if needs_header else text, header


@dataclass
class Recorder:
    """The writer of a monitor's logs and state.

    With a `state` file, alarms and the state that follows them are written together or not at all. `contents` is the
    sentence that says what the saved state holds.
    """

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

    def _write_without_state(self, lines: dict[str, tuple[str, str, str]]) -> None:
        for name, (path, text, _) in lines.items():
            log = self.logs[name]
            if log.is_file and not log.continues:
                with replacing(path) as file:
                    file.write(text.encode())
                log.continues = True
            elif text:
                append(path, text.encode())

    def record(self, tables: "dict[str, pd.DataFrame]", is_last: bool = False) -> None:
        """Add each table to the log of its name. Save the state if a log grew, if a save is due, or if `is_last`."""
        lines = {name: log.lines(tables[name]) for name, log in self.logs.items() if name in tables}
        if self.state is None:
            self._write_without_state(lines)
            return
        has_text = any(text for _, text, _ in lines.values())
        for name in lines:
            if self.logs[name].is_file and not has_text:
                Path(self.logs[name].path).touch()
        if is_last or has_text or time.monotonic() > self._saved_at + SECONDS_BETWEEN_SAVES:
            # Without times, a stream that is sent again cannot be told from a new one, so a failed step is undone.
            has_times = self.watcher.state_.last_time is not None
            Journal(Path(self.state).resolve()).commit(self._save, lines, can_redo=has_times)
            self._saved_at = time.monotonic()
