"""`bayesad select`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bayesad.cli import options as opt
from bayesad.cli.running import Files
from bayesad.files import replacing


def select(
    files: Files,
    file: opt.File,
    max_components: Annotated[
        int | None, Option(metavar="K", min=1, help="Try every K up to this. By default K grows while it helps.")
    ] = None,
    unskew: Annotated[bool, Option("--unskew", help="Also try skewed columns on a log scale.")] = False,
    ignore: opt.Ignore = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Write the table: .md, .tex, .csv, .xlsx or .parquet.")
    ] = None,
    report: opt.Report = None,
    seed: opt.Seed = 0,
) -> None:
    """Compare models of a table, and choose one."""
    from bayesad.cli.terminal import Terminal
    from bayesad.diagnostics.selection import select_model

    files.protect([file], [out, report])
    components = None if max_components is None else range(1, max_components + 1)
    selection = select_model(files.read(file), components, ignore=ignore or (), unskew=unskew, random_state=seed)
    as_text = {".md": selection.to_markdown, ".tex": selection.to_latex}.get(Path(out or "").suffix.lower())
    if out and as_text:
        with replacing(out) as written:
            written.write(as_text().encode())
    else:
        table = selection.table.reset_index()
        for name in "waic_unreliable", "loo_unreliable":
            table[name] = [" ".join(str(position + 1) for position in rows) for rows in table[name]]
        files.write(table, out)
    if report:
        selection.report(report)

    terminal = Terminal(out)
    terminal.say(selection.sentence, style="bold")
    terminal.table(selection.formatted(12), words=["Model"])
    terminal.say(*selection.notes)
    terminal.wrote(out, report)
