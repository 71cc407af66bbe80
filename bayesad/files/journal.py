"""Appending to logs and replacing a state file as one step, whatever stops the process.

The new state and a journal of what is to be appended are written first. Then the logs grow, and last the new state
takes the old one's place. A journal that is found at the start is completed, without repeating what the logs hold.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from bayesad.files.atomic import is_stream, move_into_place, replacing, sync_folder


def _size(path: str) -> int:
    return Path(path).stat().st_size if path != "-" and not is_stream(path) and Path(path).exists() else 0


def append(path: str, content: bytes, offset: int | None = None) -> None:
    """Append content to a file, and leave the file as it was if that fails.

    Any start of the content that the file holds already from `offset` on is not written again.
    """
    if path == "-":
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
        return
    if is_stream(path):
        with Path(path).open("ab") as device:
            device.write(content)
        return
    with Path(path).open("a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size if offset is None else min(offset, size))
        present = file.read(len(content))
        rest = memoryview(content.removeprefix(present))
        try:
            while rest:
                rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            raise
    if not size:
        sync_folder(Path(path).parent)


@dataclass(frozen=True)
class Journal:
    """A write-ahead journal for a `state` file. The caller must hold the lock on that file, from `owning`."""

    state: Path

    @property
    def _next_state(self) -> Path:
        return self.state.with_name(f".{self.state.name}.next")

    @property
    def _entries(self) -> Path:
        return self.state.with_name(f".{self.state.name}.journal")

    def _clear(self) -> None:
        self._entries.unlink(missing_ok=True)
        self._next_state.unlink(missing_ok=True)

    def recover(self, paths: Mapping[str, str]) -> None:
        """Complete a step that was cut short. `paths` says where each log now goes."""
        if self._entries.exists() and self._next_state.exists():
            for log, (path, offset, text, header) in json.loads(self._entries.read_text("utf-8")).items():
                target = paths.get(log, path) if is_stream(path) or path == "-" else path
                if target == path and _size(path) >= offset:
                    append(path, text.encode(), offset)
                else:
                    rows = text.removeprefix(header)
                    append(target, (rows if _size(target) else header + rows).encode())
            move_into_place(self._next_state, self.state)
        self._clear()

    def commit(self, save: Callable[[Path], object], logs: Mapping[str, tuple[str, str, str]], can_redo: bool) -> None:
        """Save the state with `save`, and append to the logs, as one step.

        Each log gives its path, the text to add, and the header that a new file needs. After a failure, the step is
        kept for `recover` if `can_redo`, and is otherwise undone.
        """
        entries = {
            log: (path if path == "-" or is_stream(path) else str(Path(path).resolve()), _size(path), text, header)
            for log, (path, text, header) in logs.items()
            if text
        }
        try:
            save(self._next_state)
            if entries:
                with replacing(self._entries) as file:
                    file.write(json.dumps(entries).encode())
            for path, offset, text, _ in entries.values():
                append(path, text.encode(), offset)
        except OSError:
            if not (can_redo and self._entries.exists()):
                for path, offset, *_ in entries.values():
                    if _size(path) > offset:
                        os.truncate(path, offset)
                self._clear()
            raise
        if self.state.exists():
            shutil.copymode(self.state, self._next_state)
        move_into_place(self._next_state, self.state)
        self._clear()
