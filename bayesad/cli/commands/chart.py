"""`bayesad chart`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import bayesad.cli.options as opt
from bayesad.cli.running import Files, naming
from bayesad.errors import InputError, listing

if TYPE_CHECKING:
    import pandas as pd

    from bayesad.charts.charted import Charted
    from bayesad.charts.control_chart import ControlChart

MAX_PRINTED = 10


def chart(
    files: Files,
    file: opt.File,
    kind: Annotated[
        str | None,
        Option(
            metavar="NAME", help="individuals, xbar, p, np, c, u, g, t, cusum, ewma or t2. By default the data decide."
        ),
    ] = None,
    value: Annotated[str | None, Option(metavar="COLUMNS", help="The column to chart, or several.")] = None,
    size: Annotated[str | None, Option(metavar="COLUMN|N", help="The items or the exposure behind each count.")] = None,
    subgroup: Annotated[
        str | None, Option(metavar="COLUMN|N", help="The column of subgroups, or the rows in one.")
    ] = None,
    time: opt.Time = None,
    lower: Annotated[float | None, Option(metavar="VALUE", help="The lower limit of the specification.")] = None,
    upper: Annotated[float | None, Option(metavar="VALUE", help="The upper limit of the specification.")] = None,
    train_rows: Annotated[
        int | None, Option(metavar="N", help="Set the limits from the first N rows, and judge the rest.")
    ] = None,
    reference: Annotated[str | None, Option(metavar="FILE", help="Set the limits from this history.")] = None,
    model: Annotated[str | None, Option(metavar="FILE", help="Judge by a chart that --save wrote.")] = None,
    save: Annotated[str | None, Option(metavar="FILE", help="Save the chart, for judging later points.")] = None,
    spread: Annotated[str | None, Option(metavar="range|sd", help="The R chart or the S chart for subgroups.")] = None,
    rules: Annotated[
        str | None, Option(metavar="NAME", help="The run rules: western-electric (the default), nelson or limits.")
    ] = None,
    revise: Annotated[
        bool | None, Option("--revise", help="Set the classical limits again without the points beyond them.")
    ] = None,
    alpha: Annotated[float | None, Option(metavar="SHARE", help="The false alarm rate of a T² chart.")] = None,
    prior_rate: opt.PriorRate = None,
    out: opt.Out = None,
    report: opt.Report = None,
) -> None:
    """Draw a control chart, and say how probable it is that the process has changed."""
    from bayesad.charts.capability import capability_of, require_specification
    from bayesad.charts.control_chart import ControlChart
    from bayesad.reports.control_chart import formatted_indices, write_page_of

    files.protect([file, reference, model], [out, report, save])
    if sum(source is not None for source in (train_rows, reference, model)) > 1:
        raise InputError("The limits have one source. Give only one of --train-rows, --reference and --model.")
    has_specification = lower is not None or upper is not None
    if has_specification:
        require_specification(lower, upper)
    typed = {
        "kind": kind and kind.lower(),
        "value": value,
        "size": _column_or_number(size),
        "subgroup": _column_or_number(subgroup),
        "time": time,
        "spread": spread and spread.lower(),
        "rules": rules and rules.lower().replace("-", " "),
        "revise": revise,
        "alpha": alpha,
        "prior_rate": prior_rate,
    }
    settings: dict[str, Any] = {name: setting for name, setting in typed.items() if setting is not None}

    table = files.read(file)
    fitted = _saved_chart(model, settings) if model else ControlChart(**settings)
    if reference:
        with naming(reference):
            fitted.fit(files.read(reference))
    with naming(file):
        charted = fitted.assess(table) if model or reference else _fit_and_judge(fitted, table, train_rows)
    study = capability_of(charted, lower, upper) if has_specification else None

    files.write(_with_names(charted), out)
    if save:
        fitted.save(save)
    if report:
        write_page_of(charted, study, report)
    terminal = files.terminal(out)
    terminal.say(charted.verdict, style="bold")
    if study:
        terminal.say(study.verdict, *study.findings)
    terminal.say(*charted.findings)
    if len(notable := _notable_points(charted)):
        terminal.table(notable, words=["rule"])
    if study:
        terminal.table(formatted_indices(study), words=[""])
    terminal.wrote(out, save, report)


def _column_or_number(text: str | None) -> str | float | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _saved_chart(path: str, settings: dict[str, Any]) -> "ControlChart":
    """Load a chart. Typed options may repeat its settings, and cannot change them."""
    from bayesad.charts.control_chart import ControlChart
    from bayesad.files.frames import loose_name
    from bayesad.loading import load

    saved = load(path)
    if not isinstance(saved, ControlChart):
        raise InputError(f"{path} holds a {type(saved).__name__}, and not a chart. Give a file that --save wrote.")
    columns = saved.fitted_.columns
    known = saved.get_params() | {
        "kind": columns.kind,
        "value": ",".join(map(str, columns.values)),
        "size": columns.fixed_size if columns.size is None else columns.size,
        "subgroup": columns.run_length or columns.subgroup,
        "time": columns.time,
    }
    is_same = {
        name: typed == known[name] or loose_name(typed) == loose_name(known[name]) for name, typed in settings.items()
    }
    if refused := [name for name in settings if not is_same[name]]:
        options = listing(f"--{name.replace('_', '-')}" for name in refused)
        raise InputError(
            f"{options} cannot change {path}, which was fitted with other settings. Leave that out, or fit again."
        )
    return saved


def _fit_and_judge(fitted: "ControlChart", table: "pd.DataFrame", train_rows: int | None) -> "Charted":
    import pandas as pd

    if train_rows is None:
        return fitted.fit(table).assess()
    if not 0 < train_rows < len(table):
        raise InputError(f"--train-rows must leave some of the {len(table):,} rows to judge, and is {train_rows:,}.")
    # The points keep the numbers of their rows in the file.
    table = table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))
    return fitted.fit(table.iloc[:train_rows]).assess(table.iloc[train_rows:])


def _with_names(charted: "Charted") -> "pd.DataFrame":
    from bayesad.explain.export import with_carried

    names = charted.points.names
    carried = names.to_frame(index=False, name=names.name or "row")
    return with_carried(carried, charted.table).drop(columns=[] if "row" in carried else ["row"])


def _notable_points(charted: "Charted") -> "pd.DataFrame":
    """Format the latest points that signal or are probably out of control."""
    import pandas as pd

    from bayesad.display.formatting import cell_words, format_probability, to_precision

    table = charted.table.set_axis(charted.points.names)
    table = table[table["signal"] | (table["probability"] >= 0.5)].tail(MAX_PRINTED)
    widths = (table["upper"] - table["lower"]) / 20
    cells = {f"{table.index.name or 'point'} ": list(map(cell_words, table.index))}
    cells |= {name: list(map(to_precision, table[name], widths)) for name in ("value", "lower", "upper")}
    return pd.DataFrame(
        cells | {"probability": list(map(format_probability, table["probability"])), "rule": list(table["rule"])}
    )
