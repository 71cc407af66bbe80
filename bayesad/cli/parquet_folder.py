"""`bayesad detect` on a folder of Parquet files, with Dask."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bayesad.cli.detect_output import OutputOptions
from bayesad.cli.detector_options import DetectorOptions, is_saved, read_labels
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
    """Return the cells of a Dask column that are among the keys, as a table, or None if none match or any repeats."""
    from bayesad.tables.labels import loosely

    wanted = set(loosely(keys))
    matches = column.map_partitions(
        lambda partition: partition[loosely(partition).isin(wanted).to_numpy()][: len(wanted) + 1], meta=column._meta
    ).compute()
    return matches.to_frame() if matches.is_unique and len(matches) else None


def _labels(files: Files, table: Any, labels: str | None, normal: list[str] | None) -> tuple[Any, list]:
    """Return what `read_labels` does, for a Dask table. Only the rows that may be labelled are brought into memory."""
    import pandas as pd

    from bayesad.detection.partitions import Partitions
    from bayesad.files.frames import find_column
    from bayesad.files.parsing.conversion import Read
    from bayesad.tables.labels import ROW_NUMBER

    if labels is None:
        return None, []
    partitions = Partitions.of(table)
    rows = table._meta
    if (column := find_column(labels, table.columns)) is not None:
        rows = partitions.filled(table[column]).to_frame()
    elif Path(labels).is_file():
        reviewed = files.open(labels).as_text()
        # As for a file, a column that identifies the rows takes precedence over row numbers.
        for name in reviewed:
            if (key := find_column(name, table.columns)) is not None and key != find_column("label", table.columns):
                keyed_rows = _rows_with(table[key], reviewed[name])
                if keyed_rows is not None:
                    return read_labels(files, Read(keyed_rows), labels, normal)
        if (row := find_column(ROW_NUMBER, reviewed.columns) or find_column("row", reviewed.columns)) is not None:
            numbers = pd.to_numeric(reviewed[row], errors="coerce").drop_duplicates()
            numbers = numbers[numbers.between(1, len(partitions))].to_numpy(int)
            rows = pd.DataFrame({row: numbers}, numbers - 1)
    return read_labels(files, Read(rows), labels, normal)


def _assess(
    files: Files, table: Any, options: DetectorOptions, reference: str | None, labels: Any, ignored: list
) -> Any:
    if is_saved(options.model):
        return options.load(reference).assess(table, labels=labels)
    if reference is None:
        return options.detector(table, clean=False, also_ignored=ignored).fit(table, labels=labels).assess()
    good = files.open(reference)
    detector = options.fit(good, clean=True, labels=None, also_ignored=ignored, other_columns=table.columns)
    return detector.assess(table, labels=labels)


def _write(partition: Any, path: Path, rule: Any) -> Any:
    """Write one partition of the results, and return its totals."""
    from bayesad.explain.totals import Totals
    from bayesad.files.writing import write_table

    write_table(partition, path)
    return Totals.of(partition, rule)


def detect_in_folder(
    files: Files,
    folder: str,
    options: DetectorOptions,
    output: OutputOptions,
    *,
    reference: str | None,
    labels: str | None,
    normal: list[str] | None,
    rule: Any,
    out: str | None,
    scheduler: str | None,
    keep: list[str] | None,
) -> None:
    """Assess a folder of Parquet files, write the results to a new folder, and print the summary."""
    try:
        import dask
        from dask.distributed import Client
    except ImportError as error:
        raise InputError('A folder needs Dask. Install the extra: pip install ".[dask]" in a clone.') from error
    from pyarrow import ArrowException

    from bayesad.explain.totals import Totals
    from bayesad.files.formats.parquet import parquet_folder
    from bayesad.files.frames import require_columns

    source = Path(folder).resolve()
    target = _check_output(source, out)
    try:
        with drafting(target) as draft, Client(scheduler, timeout=10) if scheduler else nullcontext():
            table = parquet_folder(source)
            require_columns(output.by, table.columns, "--by")
            known, label_columns = _labels(files, table, labels, normal)
            assessment = _assess(files, table, options, reference, known, label_columns).keeping(keep or ())
            applied = assessment.applied(rule)
            partitions = assessment.decided(applied, with_identifiers=True).to_delayed()
            draft.mkdir()
            tasks = [
                dask.delayed(_write)(partition, draft / f"part.{n:05}.parquet", rule)
                for n, partition in enumerate(partitions)
            ]
            outcome = assessment._outcome(rule, applied, Totals.merged(list(dask.compute(*tasks))))
            move_into_place(draft, target)
            reviewable = assessment._shown(assessment._reviewable()) if output.review else outcome.top
            output.show(files, outcome, out, reviewable, reviewable.positions_to_review(output.review))
    except ArrowException as error:
        raise InputError(f"A file in {folder} is damaged, or its columns differ from the others' ({error}).") from error
