"""The `bayesad` command. Each subcommand imports the library inside its body, so that help is quick."""

import gc
import sys
from typing import Annotated

import typer

from bayesad.cli.commands.chart import chart
from bayesad.cli.commands.detect import detect
from bayesad.cli.commands.evaluate import evaluate
from bayesad.cli.commands.extremes import extremes
from bayesad.cli.commands.fit import fit
from bayesad.cli.commands.intervals import intervals
from bayesad.cli.commands.monitor import monitor
from bayesad.cli.commands.rates import rates
from bayesad.cli.commands.select import select
from bayesad.cli.running import command

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for subcommand in detect, fit, select, extremes, evaluate, monitor, chart, rates, intervals:
    app.command(no_args_is_help=True)(command(subcommand))


def _show_version(asked: bool) -> None:
    if asked:
        import bayesad

        print(f"bayesad {bayesad.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """How probable it is that each row is an anomaly, how sure that figure is, and why."""


def main() -> None:
    # Imports make a great many objects and no garbage. The collector's passes over them, at the start and at exit,
    # would slow a short run.
    gc.set_threshold(500_000)
    # A terminal may lack a character, such as the ² of T², that the help or a result has.
    for stream in sys.stdout, sys.stderr:
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="bayesad")
    finally:
        gc.freeze()
