"""`bayesad detect`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import bayesad.cli.options as opt
from bayesad.cli.detect_output import Showing
from bayesad.cli.detector_options import Detecting, is_saved, read_labels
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
    import numpy as np

    from bayesad.explain.export import with_cells
    from bayesad.files.frames import require_columns
    from bayesad.files.photographs import is_album
    from bayesad.posterior.decisions import Rule

    rule = Rule(alpha=alpha, fdr=fdr, costs=opt.parse_numbers("--costs", costs))
    if amount and not edges:
        raise InputError("--amount names a column of the edges. Give it with --edges, or leave it out.")
    detecting = Detecting(
        model, context, ignore, role, prior_rate, seed, opt.parse_shape(entity, long, rules, missing, embedding)
    )
    if file and Path(file).is_dir() and not (embedding or is_album(file)):
        if edges or history:
            raise InputError("--edges and --history need a table in memory. Use them on one file of the folder.")
        files.protect([reference, labels, *(rules or ()), model if is_saved(model) else None], [report])
        showing = Showing(top, by, review, report)
        detect_in_folder(files, file, detecting, reference, (labels, normal), rule, out, scheduler, keep, showing)
        return
    if scheduler:
        raise InputError("--scheduler is for a folder of Parquet files, and FILE is not a folder.")
    files.protect(
        [file, edges, reference, labels, history, *(rules or ()), model if is_saved(model) else None], [out, report]
    )
    if file is None and edges is None:
        raise InputError("Give a FILE to judge, or a graph with --edges.")
    usual = detecting.normal(files, reference)
    if edges is None:
        read = files.open(str(file), usual.conventions)
    else:
        read = _nodes(files, edges, file, amount, [*(ignore or ()), labels])
        detecting = replace(detecting, role=[f"{read.table.columns[0]}=identifier", *(role or ())])
    require_columns(by, read.table.columns, "--by")
    earlier = files.open(history, usual.conventions) if history else None
    found = detecting.assess(read, usual, *read_labels(files, read, labels, normal), keep, earlier)

    decided = found.decided(rule)
    to_review = found.positions_to_review(review)
    if review:
        decided = found.with_reasons(to_review, decided).assign(review=np.isin(np.arange(len(decided)), to_review))
    if out and out.lower().endswith(".xlsx"):
        table, marks = with_cells(found.with_identifiers(decided), found.rows.table, found.cells)
        files.write(table, out, marks)
    elif out:
        files.write(found.with_identifiers(decided), out)
    Showing(top, by, review, report).show(files, found._outcome(rule), out, (found, to_review))


def _nodes(files: Files, edges: str, file: str | None, amount: str | None, unused: list[str | None]) -> "Read":
    """The table of nodes. Attributes that are not to be judged join it last, so that no feature is made from them."""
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
    aside = list(dict.fromkeys(own for name in names if (own := find_column(name, nodes.columns)) is not None))
    table = node_table(pairs, nodes.drop(columns=aside), amount=amount).reset_index()
    text = {
        name: own.reindex(table.index, fill_value="")
        for name, own in read.text.items()
        if name in nodes and name in [*table, *aside] and f"{name}_given" not in table
    }
    return Read(table.join(nodes[aside].reset_index(drop=True)), text)
