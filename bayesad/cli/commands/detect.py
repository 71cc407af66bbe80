"""`bayesad detect`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import bayesad.cli.options as opt
from bayesad.cli.compile_ahead import compiling_ahead
from bayesad.cli.detect_output import OutputOptions
from bayesad.cli.detector_options import DetectorOptions, is_saved, read_labels
from bayesad.cli.parquet_folder import detect_in_folder
from bayesad.cli.running import Files
from bayesad.errors import InputError

if TYPE_CHECKING:
    from bayesad.files.parsing.conversion import Read


def detect(
    files: Files,
    file: Annotated[
        str | None,
        Argument(
            metavar="FILE",
            help="A CSV, TSV, xlsx, Parquet or .xpt file, a folder of Parquet files or photographs, or - for "
            "standard input. With --edges, the nodes.",
        ),
    ] = None,
    reference: opt.Reference = None,
    model: opt.Model = "auto",
    context: opt.Context = None,
    ignore: opt.Ignore = None,
    role: opt.Role = None,
    entity: opt.Entity = None,
    long: opt.Long = None,
    rules: opt.Rules = None,
    missing: opt.Missing = None,
    embedding: opt.Embedding = None,
    history: Annotated[
        str | None, Option(metavar="FILE", help="Other rows of the same entities, for --model or --reference.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Also judge each site, patient or other level as a whole.")
    ] = None,
    keep: opt.Keep = None,
    labels: opt.Labels = None,
    normal: opt.Normal = None,
    edges: Annotated[
        str | None, Option(metavar="FILE", help="Judge the nodes of this graph: source, target, and more.")
    ] = None,
    amount: Annotated[
        str | None, Option(metavar="NAME", help="The edges' column of amounts, if several could be.")
    ] = None,
    fdr: opt.Fdr = None,
    alpha: opt.Alpha = None,
    costs: opt.Costs = None,
    out: opt.Out = None,
    report: opt.Report = None,
    top: Annotated[int, Option(metavar="N", min=0, help="How many rows to print.")] = 10,
    review: Annotated[int, Option(metavar="N", min=0, help="List the N rows whose labels would teach the most.")] = 0,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, if FILE is a folder of Parquet files.")
    ] = None,
    prior_rate: opt.PriorRate = None,
    seed: opt.SeedUnlessSaved = None,
) -> None:
    """Give each row its probability of being an anomaly.

    Rows with a probability of 0.5 or more are flagged, unless --fdr, --alpha or --costs sets another rule.
    """
    files.hold(compiling_ahead())
    import numpy as np

    from bayesad.explain.export import with_cells
    from bayesad.files.frames import require_columns
    from bayesad.files.photographs import is_album
    from bayesad.posterior.decisions import Rule

    rule = Rule(alpha=alpha, fdr=fdr, costs=opt.parse_numbers("--costs", costs))
    if amount and not edges:
        raise InputError("--amount names a column of the edges. Give it with --edges, or leave it out.")
    options = DetectorOptions(
        model=model,
        context=context,
        ignore=ignore,
        role=role,
        prior_rate=prior_rate,
        seed=seed,
        shape=opt.parse_shape(entity, long, rules, missing, embedding),
    )
    output = OutputOptions(top=top, by=by, review=review, report=report)
    other_inputs = [reference, labels, *(rules or ()), model if is_saved(model) else None]
    if file and Path(file).is_dir() and not (embedding or is_album(file)):
        if edges or history:
            raise InputError("--edges and --history need a table in memory. Use them on one file of the folder.")
        files.protect(other_inputs, [report])
        detect_in_folder(
            files,
            file,
            options,
            output,
            reference=reference,
            labels=labels,
            normal=normal,
            rule=rule,
            out=out,
            scheduler=scheduler,
            keep=keep,
        )
        return
    if scheduler:
        raise InputError("--scheduler is for a folder of Parquet files, and FILE is not a folder.")
    files.protect([file, edges, history, *other_inputs], [out, report])
    if file is None and edges is None:
        raise InputError("Give a FILE to judge, or a graph with --edges.")
    baseline = options.baseline(files, reference)
    if edges is None:
        read = files.open(str(file), baseline.conventions)
    else:
        read = _nodes(files, edges, file, amount, [*(ignore or ()), labels])
        options = replace(options, role=[f"{read.table.columns[0]}=identifier", *(role or ())])
    grouping = require_columns(by, read.table.columns, "--by")
    earlier = files.open(history, baseline.conventions) if history else None
    if not baseline.saved:
        options = options.grouped_by(grouping, read.table)
    known, label_columns = read_labels(files, read, labels, normal)
    assessment = options.assess(read, baseline, known, also_ignored=label_columns, keep=keep, history=earlier)

    decided = assessment.decided(rule)
    to_review = assessment.positions_to_review(review)
    if review:
        decided = assessment.with_reasons(to_review, decided).assign(review=np.isin(np.arange(len(decided)), to_review))
    if out and out.lower().endswith(".xlsx"):
        table, marks = with_cells(assessment.with_identifiers(decided), assessment.rows.table, assessment.cells)
        files.write(table, out, marks)
    elif out:
        files.write(assessment.with_identifiers(decided), out)
    output.show(files, assessment._outcome(rule), out, assessment, to_review)


def _nodes(files: Files, edges: str, file: str | None, amount: str | None, unused: list[str | None]) -> "Read":
    """Build the table of nodes. The `unused` attributes join it last, so that no feature is made from them."""
    from bayesad.files.frames import find_column
    from bayesad.files.parsing.conversion import Read
    from bayesad.graphs import node_table

    links = files.open(edges)
    pairs = links.as_written(links.table.columns[:2])
    if file is None:
        return Read(node_table(pairs, amount=amount).reset_index())
    read = files.open(file)
    nodes = read.as_written(read.table.columns[:1]).set_index(read.table.columns[0])
    names = [part for name in unused if name for part in [name, *name.split(",")]]
    matches = (find_column(name, nodes.columns) for name in names)
    set_aside = list(dict.fromkeys(column for column in matches if column is not None))
    table = node_table(pairs, nodes.drop(columns=set_aside), amount=amount).reset_index()
    text = {
        name: written.reindex(table.index, fill_value="")
        for name, written in read.text.items()
        if name in nodes and name in [*table, *set_aside] and f"{name}_given" not in table
    }
    return Read(table.join(nodes[set_aside].reset_index(drop=True)), text)
