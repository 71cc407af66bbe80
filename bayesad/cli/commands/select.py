"""`bayesad select`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import bayesad.cli.options as opt
from bayesad.cli.detector_options import DetectorOptions, read_labels
from bayesad.cli.running import Files
from bayesad.errors import InputError, require_share
from bayesad.files.atomic import replacing


def select(
    files: Files,
    file: opt.File,
    max_components: Annotated[
        int | None, Option(metavar="K", min=1, help="Try every K up to this. By default K grows while it helps.")
    ] = None,
    unskew: Annotated[bool, Option("--unskew", help="Also try skewed columns on a log scale.")] = False,
    response: Annotated[str | None, Option(metavar="COLUMN", help="Compare regressions of this column.")] = None,
    covariates: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Its covariates, if not all the other columns.")
    ] = None,
    entity: Annotated[str | None, Option(metavar="COLUMN", help="Give each of these an intercept of its own.")] = None,
    exposure: Annotated[str | None, Option(metavar="COLUMN", help="The amount that each count was made in.")] = None,
    trials: Annotated[
        str | None, Option(metavar="COLUMN", help="The trials, if the response counts successes.")
    ] = None,
    methods: Annotated[
        str | None,
        Option(metavar="NAMES", help="Compare detection methods instead, such as auto,knn,iforest; or usual, or all."),
    ] = None,
    labels: Annotated[
        str | None, Option(metavar="COLUMN|FILE", help="With --methods: outcomes to evaluate them on.")
    ] = None,
    normal: opt.Normal = None,
    reference: opt.Reference = None,
    context: opt.Context = None,
    ignore: opt.Ignore = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Write the table: .md, .tex, .csv, .xlsx or .parquet.")
    ] = None,
    report: opt.Report = None,
    level: opt.Level = 0.9,
    seed: opt.Seed = 0,
) -> None:
    """Compare models of a table, and choose one."""
    from bayesad.workflows.criteria_table import notes_beside
    from bayesad.workflows.selection import select_model

    require_share("--level", level)
    files.protect([file, reference, labels], [out, report])
    if methods is not None:
        from bayesad.files.parsing.conversion import Conventions

        good = files.read(reference) if reference else None
        read = files.open(file, None if good is None else Conventions.of(good))
        table = read.table
        known, label_columns = read_labels(files, read, labels, normal)
        detector_options = DetectorOptions(
            model="auto", context=context, ignore=ignore, role=None, prior_rate=None, seed=seed
        )
        training = table if good is None else good
        detector = detector_options.detector(
            training, clean=False, also_ignored=label_columns, other_columns=table.columns
        )
        settings: dict[str, Any] = {name: getattr(detector, name) for name in ("context", "ignore", "random_state")}
        _compare(files, methods, out, report, X=table, labels=known, reference=good, **settings)
        return
    if labels or reference or context:
        raise InputError(
            "--labels, --reference and --context are for comparing detection methods. Add --methods usual."
        )
    components = None if max_components is None else range(1, max_components + 1)
    settings = {"ignore": ignore or (), "unskew": unskew, "response": response, "covariates": covariates}
    settings |= {"entity": entity, "exposure": exposure, "trials": trials}
    selection = select_model(files.read(file), components, random_state=seed, **settings)
    options = {"max_components": max_components, **settings, **files.options, "seed": seed}
    selection = replace(selection, command=_command(file, options))
    render = {".md": selection.to_markdown, ".tex": selection.to_latex}.get(Path(out or "").suffix.lower())
    if out and render:
        with replacing(out) as written:
            written.write(render().encode())
    else:
        table = selection.table.reset_index()
        for name in "waic_unreliable", "loo_unreliable":
            table[name] = [" ".join(str(position + 1) for position in rows) for rows in table[name]]
        files.write(table, out)
    if report:
        selection.report(report, level)

    terminal = files.terminal(out)
    terminal.say(selection.sentence, style="bold")
    cells = selection.formatted(12)
    terminal.table(cells, words=["Model"])
    terminal.say(*notes_beside(selection.notes, cells), f"To repeat this: {selection.command}")
    terminal.wrote(out, report)


def _command(file: str, options: dict[str, Any]) -> str:
    """Return the shell command that repeats a selection with these options."""
    words = ["bayesad", "select", file]
    for name, given in options.items():
        flag = f"--{name.replace('_', '-')}"
        if given is True:
            words.append(flag)
        elif given is False:
            if name == "day_first":
                words.append("--month-first")
        elif given is not None:
            for argument in given if isinstance(given, list | tuple) else [given]:
                words += [flag, str(argument)]
    return shlex.join(words)


def _compare(files: Files, methods: str, out: str | None, report: str | None, **arguments: Any) -> None:
    from bayesad.scorers.methods import NEED_PYTORCH
    from bayesad.scorers.registry import METHODS
    from bayesad.workflows.comparison import USUAL_METHODS, compare_methods

    sets = {"usual": list(USUAL_METHODS), "all": [name for name in METHODS if name not in NEED_PYTORCH]}
    if Path(out or "").suffix.lower() in (".md", ".tex"):
        raise InputError(
            "A comparison of methods is written as .csv, .xlsx or .parquet. Give --out one of those endings."
        )
    comparison = compare_methods(methods=sets.get(methods, methods.split(",")), **arguments)
    files.write(comparison.table.reset_index(), out)
    if report:
        comparison.report(report)

    terminal = files.terminal(out)
    table, agreement = comparison.formatted()
    terminal.say(comparison.headline(), style="bold")
    terminal.table(table, words=["method"])
    terminal.say("Agreement: the share of one method's top 5% of rows that are among the other's")
    terminal.table(agreement, words=["method"])
    terminal.say(*(f"{name} was left out: {why}" for name, why in comparison.refused.items()))
    terminal.wrote(out, report)
