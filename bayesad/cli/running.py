"""What surrounds every command: reading options, progress, warnings, errors, and care for the user's files."""

import inspect
import os
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from bayesad.cli.options import READING, parse_date_formats
from bayesad.errors import DataWarning, InputError
from bayesad.files.atomic import require_writable

if TYPE_CHECKING:
    import pandas as pd

    from bayesad.cli.terminal import Terminal
    from bayesad.files.parsing.conversion import Conventions, Read
    from bayesad.files.reading import Reading


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Put the input's name before the message of any InputError that is raised in the block."""
    try:
        yield
    except InputError as error:
        name = "standard input" if path == "-" else path
        if str(error).startswith(str(Path(path))):
            raise error from None
        raise InputError(f"{name}: {error}") from None


@dataclass(frozen=True)
class Files:
    """Reads and writes tables for one command. `hold` enters a context, such as a lock, until the command ends."""

    options: dict[str, Any]
    end_progress: Callable[[], None]
    hold: Callable[[AbstractContextManager], Any]

    @property
    def reading(self) -> "Reading":
        from bayesad.files.reading import Reading

        date_format = parse_date_formats(self.options["date_format"])
        return replace(Reading(**self.options, defers=True), date_format=date_format)

    def open(self, path: str, usual: "Conventions | None" = None) -> "Read":
        from bayesad.files.parsing.conversion import Conventions, Read
        from bayesad.files.photographs import is_album, table_of_photographs

        with naming(path):
            if is_album(path):
                return Read(table_of_photographs(path))
            return self.reading.read(path, usual or Conventions())

    def read(self, path: str) -> "pd.DataFrame":
        return self.open(path).table

    def terminal(self, out: str | None = None) -> "Terminal":
        """Remove the progress bar, and return the terminal on which to print the summary."""
        from bayesad.cli.terminal import Terminal

        self.end_progress()
        return Terminal(out)

    def write(self, table: "pd.DataFrame", path: str | None, marks: "pd.DataFrame | None" = None) -> None:
        from bayesad.files.writing import write_csv, write_table

        if path == "-":
            self.end_progress()
            write_csv(table, sys.stdout.buffer)
        elif path is not None:
            write_table(table, path, marks)

    def protect(self, inputs: list[str | None], outputs: list[str | None]) -> None:
        """Refuse, before any work, to write over an input or to write where no file can go."""
        if inputs.count("-") > 1:
            raise InputError("Standard input can be read only once. Give a file for the other input.")
        written = [Path(path) for path in outputs if path not in (None, "-")]  # type: ignore[arg-type]
        if len({path.resolve() for path in written}) < len(written):
            raise InputError("Two outputs have the same name. Give each its own.")
        sources = [Path("/dev/stdin" if path == "-" else path).expanduser() for path in inputs if path]
        for path in written:
            require_writable(path)
            if path.is_file() and any(source.exists() and path.samefile(source) for source in sources):
                raise InputError(f"{path} is an input, and would be overwritten. Give the output another name.")


@contextmanager
def _showing_progress() -> Iterator[Callable[[], None]]:
    """Show a bar on a terminal. Yields the function that takes it away."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from bayesad.workers import report_progress

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    hidden = not sys.stderr.isatty()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=None)
        with report_progress(
            lambda label, done, total: bar.update(task, description=label, completed=done, total=total + 1)
        ):
            yield bar.stop


def _tell(kind: str, message: object) -> None:
    from bayesad.cli.terminal import printable

    print(f"{kind}: {printable(message)}", file=sys.stderr, flush=True)


def command(body: Callable[..., None]) -> Callable[..., None]:
    """Turn a function whose first parameter is `files` into a command that also takes the reading options."""

    @wraps(body)
    def run(**arguments: Any) -> None:
        reading = {name: arguments.pop(name) for name in READING}
        # Only the latest warnings are remembered, since a monitor may run for years.
        recent_warnings: deque[str] = deque(maxlen=100)

        def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
            if str(message) not in recent_warnings:
                recent_warnings.append(str(message))
                _tell("Warning", message)

        try:
            with warnings.catch_warnings(), _showing_progress() as end_progress, ExitStack() as held:
                warnings.showwarning = show_warning
                warnings.simplefilter("always", DataWarning)
                body(Files(reading, end_progress, held.enter_context), **arguments)
                sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has what it wanted. Python must not flush to it again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (InputError, OSError, MemoryError) as error:
            _tell(
                "Error",
                "There is not enough memory. Use fewer rows or columns." if isinstance(error, MemoryError) else error,
            )
            raise typer.Exit(2) from None

    specific = list(inspect.signature(body).parameters.values())[1:]
    shared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in READING.items()
    ]
    run.__signature__ = inspect.Signature(specific + shared)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in specific + shared}
    return run
