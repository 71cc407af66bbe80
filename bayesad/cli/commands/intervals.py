"""`bayesad intervals`."""

from typing import Annotated

from typer import Option

import bayesad.cli.options as opt
from bayesad.cli.running import Files, naming

# With more analytes than this, only a sentence is printed for each.
MAX_TABULATED = 3


def intervals(
    files: Files,
    file: opt.File,
    context: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="What the limits may depend on, such as Age,Sex.")
    ] = None,
    analytes: Annotated[
        list[str] | None, Option(metavar="NAMES", help="The columns or tests to estimate, if not all.")
    ] = None,
    entity: opt.Entity = None,
    long: opt.Long = None,
    out: opt.Out = None,
    report: opt.Report = None,
    seed: opt.Seed = 0,
) -> None:
    """Estimate reference intervals from routine results that include the ill."""
    from bayesad.explain.export import with_index
    from bayesad.reports.intervals import formatted_limits
    from bayesad.workflows.intervals.estimation import reference_intervals

    files.protect([file], [out, report])
    table = files.read(file)
    shape = opt.parse_shape(entity, long, rules=None, missing=None)
    with naming(file):
        found = reference_intervals(table, context=context or (), analytes=analytes or None, random_state=seed, **shape)
    files.write(with_index(found.table), out)
    if report:
        found.report(report)
    terminal = files.terminal(out)
    if len(found.fits) > 1:
        terminal.say(found.verdict, style="bold")
    for name in found.fits:
        terminal.say(found.summary_of(name))
        if len(found.fits) <= MAX_TABULATED:
            terminal.table(formatted_limits(found, name).cells)
    terminal.say(*found.findings)
    terminal.wrote(out, report)
