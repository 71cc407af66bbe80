"""`bayesad monitor`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import bayesad.cli.options as opt
from bayesad.cli.alarm_log import Log, Recorder, is_whole_file
from bayesad.cli.detector_options import columns_to_ignore, with_text_roles
from bayesad.cli.monitor_feed import MonitorFeed, follow, uninterrupted
from bayesad.cli.running import Files, naming
from bayesad.cli.saved_options import require_agreement
from bayesad.errors import InputError, counted, require_choice
from bayesad.files.atomic import owning
from bayesad.files.journal import Journal

if TYPE_CHECKING:
    import pandas as pd

    from bayesad.files.parsing.conversion import Read
    from bayesad.monitoring import Monitor, Watched

JSON_LINES = (".jsonl", ".json", ".ndjson")


def monitor(
    files: Files,
    file: Annotated[
        str, Argument(metavar="FILE", help="A table, or - to read rows from standard input as they arrive.")
    ],
    reference: opt.Reference = None,
    train_rows: Annotated[
        int | None, Option(metavar="N", min=1, help="Take the file's first N rows as the reference.")
    ] = None,
    state: Annotated[
        str | None, Option(metavar="FILE", help="Save the monitor here, and resume from here if it exists.")
    ] = None,
    alpha: Annotated[
        float | None, Option(metavar="SHARE", help="The share of good rows that alarm.  [default: 0.01]")
    ] = None,
    false_events: Annotated[
        str | None, Option(metavar="COUNT/TIME", help="The limit as false events instead, such as 1/month.")
    ] = None,
    limit: Annotated[
        list[str] | None,
        Option(metavar="SENSOR=VALUE", help="Give a drift's time left to this value. Repeat for more."),
    ] = None,
    entity: opt.Entity = None,
    long: opt.Long = None,
    context: opt.Context = None,
    ignore: opt.Ignore = None,
    role: opt.Role = None,
    rules: opt.Rules = None,
    missing: opt.Missing = None,
    keep: opt.Keep = None,
    keep_levels: opt.KeepLevels = False,
    adaptive: Annotated[bool, Option("--adaptive", help="Take slow drift as normal in every sensor.")] = False,
    accept: Annotated[
        bool, Option("--accept", help="Take the level of the next rows as normal, as after maintenance.")
    ] = False,
    accept_entity: Annotated[list[str] | None, Option(metavar="NAME", help="Do that for this machine alone.")] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Rank these columns' levels. The default is the entity.")
    ] = None,
    out: Annotated[str, Option(metavar="FILE", help="Where to write the alarms; - is standard output.")] = "-",
    form: Annotated[
        str | None, Option("--format", metavar="csv|jsonl", help="By default, as the name of --out says.")
    ] = None,
    all_rows: Annotated[bool, Option("--all-rows", help="Write every row, and not only those that alarm.")] = False,
    events: Annotated[
        str | None,
        Option(metavar="FILE", help="Write the alarms merged into events; from a pipe, as they open and close."),
    ] = None,
    discords: Annotated[int, Option(metavar="N", min=0, help="Also list each sensor's N oddest stretches.")] = 0,
    report: opt.Report = None,
    seed: opt.SeedUnlessSaved = None,
) -> None:
    """Watch a running process, and write its alarms."""
    from bayesad.explain.events import DETAILS
    from bayesad.files.frames import require_columns
    from bayesad.monitoring.replay import Replay, ledger_of

    form = form or ("jsonl" if Path(out).suffix.lower() in JSON_LINES else "csv")
    require_choice("--format", form, ["csv", "jsonl"])
    files.protect([file, reference, *(rules or ())], [out, events, report, state])
    if file == "-" and (train_rows or by or discords or report):
        raise InputError("--train-rows, --by, --discords and --report need the whole stream. Give a file, and not -.")
    if alpha is not None and false_events:
        raise InputError("Give the limit once: --alpha or --false-events.")
    paths = {name: path for name, path in [("alarms", out), ("events", events)] if path}
    for path in filter(is_whole_file, paths.values()):
        if file == "-" or (state and Path(state).exists() and Path(path).exists()):
            raise InputError(f"Rows cannot be added to {path}. Write CSV or JSON lines, or name a new file.")
    if state:
        files.hold(owning(Path(state).resolve()))
        Journal(Path(state).resolve()).recover(paths)

    given: dict[str, Any] = {"context": context, "roles": opt.parse_roles(role) or None, "adaptive": adaptive or None}
    given |= opt.parse_shape(entity, long, rules, missing) | {"random_state": seed}
    if state and Path(state).exists():
        watcher = _resume(files, state, given | {"ignore": ignore}, out, reference)
        read = None
        training_rows = None
        keep_levels |= watcher.keeps_levels_
    else:
        settings = {name: setting for name, setting in given.items() if setting is not None} | {
            "false_events": false_events
        }
        watcher, read, training_rows = _fit(files, file, reference, train_rows, ignore, settings)
    replay = None
    if state:
        if not keep_levels:
            # This refuses, before any row is judged, a monitor that could not be saved.
            watcher.fitted_.sealed()
        replay = Replay(watcher.fitted_, watcher.state_, ledger_of(state))
        if training_rows is not None:
            replay.take(training_rows, in_time_order=True)
    if alpha is not None:
        watcher.alpha = alpha
    if false_events or alpha is not None:
        watcher.false_events = false_events
    if limit:
        watcher.limits = _limits(limit, watcher)
    if accept:
        watcher.accept()
    for name in accept_entity or ():
        watcher.accept(entity=name)
    forms = {"alarms": form, "events": "jsonl" if Path(events or "").suffix.lower() in JSON_LINES else "csv"}
    optional = {"alarms": [], "events": DETAILS}
    logs = {
        name: Log(path, forms[name], continues=bool(state), optional=optional[name])
        for name, path in paths.items()
        if not is_whole_file(path)
    }
    recorder = Recorder(watcher=watcher, state=state, logs=logs, keeps_levels=keep_levels, replay=replay)
    feed = MonitorFeed.of(files, recorder, keep=keep or [], ignored=ignore or (), all_rows=all_rows, out=out)
    if file == "-":
        follow(feed)
        return

    with naming(file):
        watched, alarms = feed.judge(read or feed.stream.whole(file), in_time_order=True)
    sensors = watched.events["sensors"].map(lambda names: "; ".join(map(str, names)))
    tables = {"alarms": alarms, "events": watched.events.assign(sensors=sensors).reset_index()}
    odd_stretches = watched.discords(count=discords) if discords and len(watched.rows) else None
    entity_columns = [] if watched.entity_column is None else [watched.entity_column]
    by_columns = require_columns(by or entity_columns, watched.rows.columns, "--by")
    ranked = [watched.by(name) for name in by_columns] if len(watched.rows) else []
    if report and len(watched.rows):
        watched.report(report, odd_stretches)
    for name in paths.keys() - logs.keys():
        files.write(tables[name], paths[name])
    terminal = files.terminal(out)
    with uninterrupted():
        recorder.record(tables, is_last=True)
    _print_summary(terminal, watched, odd_stretches, ranked)
    terminal.wrote(out, events, report if len(watched.rows) else None, state)
    if recorder.contents:
        terminal.say(recorder.contents)


def _limits(pairs: list[str], watcher: "Monitor") -> dict[Any, tuple[float, ...]]:
    from bayesad.explain.events import read_limits

    limits: dict[Any, list[str]] = {}
    for pair in pairs:
        name, sign, value = pair.rpartition("=")
        if not sign:
            raise InputError(f"--limit takes SENSOR=VALUE, as in --limit heat=80, not {value!r}.")
        limits.setdefault(name, []).append(value)
    tags = watcher.fitted_.tags
    # A saved monitor has only fingerprints of its tags' names, so the sensors named here cannot be checked.
    return read_limits(limits, None if tags and tags.fingerprints else watcher.fitted_.sensor_names)


def _resume(files: Files, state: str, given: dict[str, Any], out: str, reference: str | None) -> "Monitor":
    """Load a saved monitor, and refuse any `given` option that disagrees with it."""
    from bayesad import Monitor, load

    watcher = load(state)
    if not isinstance(watcher, Monitor):
        raise InputError(f"{state} holds a {type(watcher).__name__}, and not a monitor's state. Give another file.")
    require_agreement(watcher, state, given, "Leave that out, or delete the state to fit again.")
    watcher.fitted_ = replace(watcher.fitted_, layout=watcher.fitted_.layout.without_categories())
    unused = f" --reference {reference} was not read. Delete the state to fit to it again." if reference else ""
    files.terminal(out).say(f"Resumed from {state}, after {counted(watcher.state_.rows_seen, 'row')}.{unused}")
    return watcher


def _fit(
    files: Files,
    file: str,
    reference: str | None,
    train_rows: int | None,
    ignore: list[str] | None,
    settings: dict[str, Any],
) -> "tuple[Monitor, Read | None, pd.DataFrame | None]":
    """Fit a monitor to the reference, or to the file's earliest rows.

    With `train_rows`, the rest of the file and the training rows are returned beside it. Otherwise both are None.
    """
    import numpy as np

    from bayesad import Monitor
    from bayesad.monitoring.fitting import earliest_rows, stream_layout
    from bayesad.tables.roles import GivenRoles
    from bayesad.tables.structure import Shaping

    if (reference is None) == (train_rows is None):
        raise InputError("Say what good running looks like, with one of --reference FILE and --train-rows N.")
    read = files.open(reference or file)
    rest = None
    good = with_text_roles(read, settings.get("roles", {}))
    if train_rows:
        if train_rows >= len(good):
            raise InputError(f"--train-rows {train_rows} leaves none of the {len(good):,} rows to watch. Give fewer.")
        given = GivenRoles.read(good.columns, settings.get("context", ()), ignore or (), settings.get("roles"))
        shaping = Shaping(
            given, entity=settings.get("entity"), long=settings.get("long"), missing=settings.get("missing")
        )
        layout = stream_layout(good, shaping)
        first = earliest_rows(good, layout, train_rows)
        if len(first) == len(good):
            raise InputError(f"--train-rows {train_rows} reaches into the last batch, so none is left to watch.")
        rest = replace(read, table=good).rows(np.delete(np.arange(len(good)), first))
        good = good.iloc[first]
    # A column to ignore may be in the stream alone, whose columns are not known yet.
    stream_columns = [] if train_rows else [name for listed in ignore or () for name in listed.split(",")]
    watcher = Monitor(ignore=columns_to_ignore(ignore, good, stream_columns), **settings).fit(good)
    return watcher, rest, good if train_rows else None


def _print_summary(terminal: Any, watched: "Watched", discords: "pd.DataFrame | None", ranked: list) -> None:
    from bayesad.explain.export import levels_grid, levels_verdict
    from bayesad.monitoring.watched import events_grid
    from bayesad.reports.monitor import discords_grid, model_in_words

    terminal.say(watched.headline(), style="bold")
    terminal.say(*watched.findings)
    if watched.found_events:
        grid = events_grid(watched.events, 15)
        terminal.table(grid.cells, grid.words)
    if discords is not None:
        grid = discords_grid(discords)
        terminal.table(grid.cells, grid.words)
    for table in ranked:
        terminal.say(levels_verdict(table))
        terminal.table(levels_grid(table, 10).cells, ["reason"])
    terminal.columns(watched.fitted.layout.describe())
    terminal.say(*model_in_words(watched.fitted))
