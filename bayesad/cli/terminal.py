"""Results as text for a terminal. Users' text is never taken for markup or control codes."""

import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bayesad.errors import counted, listing
from bayesad.files.atomic import is_standard_output

if TYPE_CHECKING:
    import pandas as pd

    from bayesad.diagnostics import Diagnostics

WIDTH_WHEN_PIPED = 130


def printable(text: object) -> str:
    """Return text with spaces in place of control codes, and of the marks that change the direction of writing."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]", " ", str(text))


class Terminal:
    """Prints to standard output, or to standard error when the results themselves go to standard output."""

    def __init__(self, out: str | None = None) -> None:
        stream = sys.stderr if is_standard_output(out) else sys.stdout
        self._console = Console(file=stream, highlight=False, width=None if stream.isatty() else WIDTH_WHEN_PIPED)

    def say(self, *lines: object, style: str = "") -> None:
        for line in lines:
            self._console.print(Text(printable(line), style), soft_wrap=True)

    def table(self, cells: "pd.DataFrame", words: Iterable[str] = ()) -> None:
        """Print formatted cells. The columns named in `words` are aligned left, and wrap."""
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for name in cells:
            is_words = name in words
            table.add_column(
                Text(printable(name)), justify="left" if is_words else "right", no_wrap=not is_words, overflow="fold"
            )
        for row in cells.itertuples(index=False):
            table.add_row(*(Text(printable(cell)) for cell in row))
        self.say("")
        self._console.print(table)
        self.say("")

    def wrote(self, *paths: str | None) -> None:
        self.say(*(f"Wrote {path}" for path in paths if path not in (None, "-")))

    def checks(self, diagnostics: "Diagnostics") -> None:
        passed = sum(check.verdict == "pass" for check in diagnostics)
        noted = sum(check.verdict == "note" for check in diagnostics)
        verb = "needs" if noted == 1 else "need"
        notes = f", {counted(noted, 'note')} that {verb} no action" if noted else ""
        self.say(f"Checks: {passed} passed, {len(diagnostics.failed)} failed{notes}", style="bold")
        self.say(*(f"  {check}" for check in diagnostics.failed))

    def columns(self, roles: "pd.DataFrame") -> None:
        self.say("Columns", style="bold")
        for (role, note), group in roles.groupby(["role", "note"], sort=False):
            self.say(f"  {role}{f' ({note})' if note else ''}: {listing(group.index, 20)}")
