"""`bayesad extremes`."""

from typing import Annotated, Any

from typer import Option

import bayesad.cli.options as opt
from bayesad.cli.running import Files


def extremes(
    files: Files,
    file: opt.File,
    column: Annotated[str | None, Option(metavar="NAME", help="The column of values, if there are several.")] = None,
    time: opt.Time = None,
    tail: Annotated[str, Option(metavar="upper|lower", help="Which tail.")] = "upper",
    threshold: Annotated[
        float | None, Option(metavar="VALUE", help="Fit the peaks beyond this. The default is automatic.")
    ] = None,
    block: Annotated[
        str | None,
        Option(metavar="N|year|month|...", help="Fit block maxima instead: rows per block, or a calendar unit."),
    ] = None,
    run_length: Annotated[
        int | None,
        Option(metavar="N", help="Exceedances this close are one cluster; 0 for none. The default is automatic."),
    ] = None,
    per_year: Annotated[float | None, Option(metavar="N", help="Rows per year, if the table has no dates.")] = None,
    periods: Annotated[
        str | None, Option(metavar="10,100", help="Return periods, in years if those are known and else in rows.")
    ] = None,
    levels: Annotated[str | None, Option(metavar="VALUES", help="Levels whose return periods are wanted.")] = None,
    trend: Annotated[
        bool | None, Option("--trend/--no-trend", help="Let the tail change with time. By default the data decide.")
    ] = None,
    season: Annotated[
        bool | None, Option("--season/--no-season", help="Let it follow a yearly cycle, likewise.")
    ] = None,
    covariate: Annotated[list[str] | None, Option(metavar="COLUMNS", help="Let it depend on these columns.")] = None,
    effects: Annotated[
        str | None, Option(metavar="NAMES", help="What all those act on: location, scale, threshold.")
    ] = None,
    largest: Annotated[int, Option("--largest", "--r", metavar="R", help="Fit each block's R largest values.")] = 1,
    bound: Annotated[
        str, Option(metavar="VALUE|auto|none", help="A value that the tail cannot pass. auto is 0 for positive minima.")
    ] = "auto",
    gumbel: Annotated[bool, Option("--gumbel", help="Fix the shape of block maxima at 0.")] = False,
    level: opt.Level = 0.9,
    out: opt.Out = None,
    report: opt.Report = None,
    seed: opt.Seed = 0,
) -> None:
    """Estimate how extreme a column can get, and how often."""
    from bayesad.display.tabular import estimate_cells
    from bayesad.models.extreme_values.analysis import analyse_extremes
    from bayesad.reports.extremes import formatted_comparison

    files.protect([file], [out, report])
    asked_periods = opt.parse_numbers("--periods", periods)
    asked_levels = opt.parse_numbers("--levels", levels)
    analysis = analyse_extremes(
        files.read(file),
        column,
        time=time,
        tail=tail,
        threshold=threshold,
        block=int(block) if block and block.isdigit() else block,
        run_length="auto" if run_length is None else run_length,
        per_year=per_year,
        covariate=covariate,
        trend=trend,
        season=season,
        effects=effects,
        r=largest,
        bound=_parse_bound(bound),
        gumbel=gumbel,
        level=level,
        random_state=seed,
    )
    summary = analysis.model.summary(level)
    return_levels = analysis.return_levels(asked_periods)
    tables = [summary, return_levels]
    if asked_levels:
        tables.append(analysis.return_periods(asked_levels))
    files.write(return_levels.reset_index(), out)
    if report:
        analysis.report(report, asked_periods)

    terminal = files.terminal(out)
    terminal.say(*analysis.findings())
    for table in tables:
        terminal.table(estimate_cells(table, level), words=["parameter"])
    if len(analysis.comparison):
        terminal.table(formatted_comparison(analysis), words=["term"])
    terminal.wrote(out, report)


def _parse_bound(text: str) -> Any:
    if text.lower() == "auto":
        return "auto"
    if text.lower() == "none":
        return None
    return opt.parse_numbers("--bound", text)[0]  # type: ignore[index]
