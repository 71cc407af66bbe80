"""`bayesad rates`."""

from typing import Annotated

from typer import Option

import bayesad.cli.options as opt
from bayesad.cli.running import Files, naming


def rates(
    files: Files,
    file: opt.File,
    outcome: Annotated[str, Option(metavar="COLUMN", help="1 or 0 for each patient, or else the number of events.")],
    by: Annotated[str, Option(metavar="COLUMN", help="The hospital, ward or site.")],
    context: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="The case mix to allow for, such as age,sex.")
    ] = None,
    trials: Annotated[str | None, Option(metavar="COLUMN", help="The patients behind each count.")] = None,
    exposure: Annotated[str | None, Option(metavar="COLUMN", help="The time at risk behind each count.")] = None,
    out: opt.Out = None,
    report: opt.Report = None,
    top: Annotated[int, Option(metavar="N", min=0, help="How many units to print.")] = 10,
    prior_rate: opt.PriorRate = None,
    seed: opt.Seed = 0,
) -> None:
    """Say which hospital, ward or site has a rate that is out of line."""
    from bayesad.explain.export import with_index
    from bayesad.files.frames import find_column
    from bayesad.reports.rates import formatted_units
    from bayesad.stats.two_groups import PRIOR_RATE
    from bayesad.workflows.rates.comparison import compare_rates

    files.protect([file], [out, report])
    read = files.open(file)
    with naming(file):
        compared = compare_rates(
            read.as_written([find_column(by, read.table.columns)]),
            outcome,
            by,
            context=context or (),
            trials=trials,
            exposure=exposure,
            prior_rate=PRIOR_RATE if prior_rate is None else prior_rate,
            random_state=seed,
        )
    files.write(with_index(compared.table), out)
    if report:
        compared.report(report)
    terminal = files.terminal(out)
    terminal.say(compared.verdict, style="bold")
    terminal.say(*compared.findings)
    if top:
        terminal.table(formatted_units(compared, top).cells)
    terminal.wrote(out, report)
