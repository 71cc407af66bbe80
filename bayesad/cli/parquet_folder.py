"""`bayesad detect` on a folder of Parquet files, with Dask."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bayesad.cli.detect_output import Showing
from bayesad.cli.detector_options import Detecting, is_saved, read_labels
from bayesad.cli.running import Files
from bayesad.errors import InputError
from bayesad.files.atomic import drafting, move_into_place


def _check_output(folder: Path, out: str | None) -> Path:
    if out in (None, "-"):
        raise InputError("The results for a folder are a folder of Parquet files. Name a new one with --out.")
    target = Path(str(out)).resolve()
    if target.exists() or target.is_relative_to(folder):
        raise InputError(
            f"{out} {'exists already' if target.exists() else 'lies inside the input'}. Give --out a new folder "
            "beside it."
        )
    return target


def _rows_with(column: Any, keys: Any) -> Any:
    """The cells of a Dask column that are among the keys, as a table; or None if it has any of them twice."""
    from bayesad.tables.labels import loosely

    wanted = set(loosely(keys))
    found = column.map_partitions(
        lambda own: own[loosely(own).isin(wanted).to_numpy()][: len(wanted) + 1], meta=column._meta
    )
    return cells.to_frame() if (cells := found.compute()).is_unique and len(cells) else None


def _labels(files: Files, table: Any, labels: str | None, normal: list[str] | None) -> tuple[Any, list]:
    """As `read_labels` gives them. Only the rows that may be labelled are brought into memory."""
    import pandas as pd

    from bayesad.detection.partitions import Partitions
    from bayesad.files.frames import find_column
    from bayesad.files.parsing.conversion import Read

    if labels is None:
        return None, []
    partitions = Partitions.of(table)
    rows = table._meta
    if (column := find_column(labels, table.columns)) is not None:
        rows = partitions.filled(table[column]).to_frame()
    elif Path(labels).is_file():
        named = files.open(labels).as_text()
        # As for a file, a column that identifies the rows comes before their numbers.
        for name in named:
            if (key := find_column(name, table.columns)) is not None and key != find_column("label", table.columns):
                found = _rows_with(table[key], named[name])
                if found is not None:
                    return read_labels(files, Read(found), labels, normal)
        if (row := find_column("row", named.columns)) is not None:
            numbers = pd.to_numeric(named[row], errors="coerce").drop_duplicates()
            numbers = numbers[numbers.between(1, len(partitions))].to_numpy(int)
            rows = pd.DataFrame({"row": numbers}, numbers - 1)
    return read_labels(files, Read(rows), labels, normal)


def _assess(files: Files, table: Any, detecting: Detecting, reference: str | None, labels: Any, ignored: list) -> Any:
    if is_saved(detecting.model):
        return detecting.load(reference).assess(table, labels=labels)
    if reference is None:
        return detecting.detector(table, False, ignored).fit(table, labels=labels).assess()
    return detecting.fit(files.open(reference), True, None, ignored, table.columns).assess(table, labels=labels)


def _write(part: Any, path: Path, rule: Any) -> Any:
    from bayesad.files.writing import write_table
    from bayesad.pipeline.totals import Totals

    write_table(part, path)
    return Totals.of(part, rule)


def detect_in_folder(
    files: Files,
    folder: str,
    detecting: Detecting,
    reference: str | None,
    labelling: tuple[str | None, list[str] | None],
    rule: Any,
    out: str | None,
    scheduler: str | None,
    keep: list[str] | None,
    showing: Showing,
) -> None:
    """`labelling` is --labels and --normal."""
    try:
        import dask
        from dask.distributed import Client
    except ImportError as error:
        raise InputError('A folder needs Dask. Install the extra: pip install ".[dask]" in a clone.') from error
    from pyarrow import ArrowException

    from bayesad.files.formats.parquet import parquet_folder
    from bayesad.files.frames import require_columns
    from bayesad.pipeline.totals import Totals

    source = Path(folder).resolve()
    target = _check_output(source, out)
    try:
        with drafting(target) as draft, Client(scheduler, timeout=10) if scheduler else nullcontext():
            table = parquet_folder(source)
            require_columns(showing.by, table.columns, "--by")
            found = _assess(files, table, detecting, reference, *_labels(files, table, *labelling)).keeping(keep or ())
            parts = found.decided(applied := found.applied(rule), with_identifiers=True).to_delayed()
            draft.mkdir()
            tasks = [dask.delayed(_write)(own, draft / f"part.{n:05}.parquet", rule) for n, own in enumerate(parts)]
            outcome = found._outcome(rule, applied, Totals.merged(list(dask.compute(*tasks))))
            move_into_place(draft, target)
            offered = found._shown(found._reviewable()) if showing.review else outcome.top
            showing.show(files, outcome, out, (offered, offered.positions_to_review(showing.review)))
    except ArrowException as error:
        raise InputError(f"A file in {folder} is damaged, or its columns differ from the others' ({error}).") from error
