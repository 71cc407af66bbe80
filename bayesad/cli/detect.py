"""`bayesad detect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from bayesad.cli import options as opt
from bayesad.cli.running import Files
from bayesad.errors import InputError, counted

if TYPE_CHECKING:
    import pandas as pd

    from bayesad.detection.assessment import Assessment
    from bayesad.detection.decisions import Rule


def detect(
    files: Files,
    file: opt.File,
    reference: Annotated[
        str | None, Option(metavar="FILE", help="Known-good rows to learn what is normal from.")
    ] = None,
    model: Annotated[str, Option(metavar="NAME|FILE", help="A method, or a model saved by `bayesad fit`.")] = "auto",
    context: opt.Context = None,
    ignore: opt.Ignore = None,
    role: opt.Role = None,
    fdr: opt.Fdr = None,
    alpha: opt.Alpha = None,
    costs: opt.Costs = None,
    out: opt.Out = None,
    top: Annotated[int, Option(metavar="N", min=0, help="How many rows to print.")] = 10,
    prior_rate: opt.PriorRate = 0.05,
    seed: opt.Seed = 0,
) -> None:
    """Give each row of a table its probability of being an anomaly.

    Rows with a probability of 0.5 or more are flagged, unless --fdr, --alpha or --costs sets another rule.
    """
    from bayesad import Detector, load
    from bayesad.detection.decisions import Rule
    from bayesad.detection.export import results_table
    from bayesad.scorers.methods import METHODS
    from bayesad.tables.frames import find_column, require_columns

    rule = Rule(alpha=alpha, fdr=fdr, costs=opt.parse_numbers("--costs", costs))
    is_saved = model not in METHODS and (Path(model).exists() or Path(model).suffix != "")
    files.protect([file, reference, model if is_saved else None], [out])
    if is_saved and (reference or context or role):
        raise InputError("A saved model has its own reference, context and roles. Give those to `bayesad fit` instead.")
    table = files.read(file)
    if is_saved:
        found = load(model).assess(table)
    else:
        training = table if reference is None else files.read(reference)
        # A column of outcomes may be in the new rows alone.
        ignored = require_columns(ignore, training.columns.union(table.columns, sort=False), "--ignore")
        ignored = [name for name in ignored if find_column(name, training.columns) is not None]
        detector = Detector(
            model, reference is not None, context or (), ignored, prior_rate, seed, roles=opt.parse_roles(role)
        )
        found = detector.fit(training).assess(None if reference is None else table)

    decided = found.decided(rule)
    files.write(results_table(found, decided), out)
    _print_summary(found, decided, rule, top, out)


def _print_summary(found: "Assessment", decided: "pd.DataFrame", rule: "Rule", top: int, out: str | None) -> None:
    from bayesad.cli.terminal import Terminal
    from bayesad.detection.export import expected_errors, top_rows

    terminal, flags = Terminal(out), decided["flag"].to_numpy()
    terminal.say(found.headline(), style="bold")
    terminal.say(f"Flagged {flags.sum():,} of {counted(len(flags), 'row')}, at {rule}. {expected_errors(decided)}")
    if top:
        terminal.table(top_rows(found, decided, top), words=["reason"])
    terminal.columns(found.columns)
    terminal.say(*found.notes)
    terminal.wrote(out)
