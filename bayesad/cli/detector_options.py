"""What the commands that run a Detector share: its settings, its labels, and fitting or loading it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bayesad.cli.options import parse_roles
from bayesad.cli.running import Files
from bayesad.cli.saved_options import require_agreement
from bayesad.errors import InputError, suggestion

if TYPE_CHECKING:
    import pandas as pd

    from bayesad import Assessment, Detector
    from bayesad.files.parsing.conversion import Conventions, Read


def is_saved(model: str) -> bool:
    """Whether --model gives a file, and not a method's name."""
    from bayesad.scorers.registry import METHODS

    return model.lower() not in METHODS and (Path(model).is_file() or Path(model).suffix != "")


def read_labels(
    files: Files, read: "Read", labels: str | None, normal: list[str] | None
) -> "tuple[pd.Series | None, list]":
    """The labels from a column or a file, and the column to leave out of the model if it was one."""
    import pandas as pd

    from bayesad.files.frames import find_column
    from bayesad.tables import labels as reading

    if labels is None and normal:
        raise InputError("--normal says which labels mean normal. Give it with --labels, or leave it out.")
    if labels is None:
        return None, []
    table = read.table
    if (column := find_column(labels, table.columns)) is not None:
        return pd.Series(reading.read_labels(table[column], normal or ()), table.index), [column]
    if not Path(labels).is_file():
        raise InputError(f"--labels {labels} is neither a file nor a column. {suggestion(labels, table.columns)}")
    reviewed = files.open(labels)
    keys = [find_column(name, table.columns) for name in reviewed.table]
    return reading.labels_from_table(
        reviewed.as_written(reviewed.table.columns), read.as_written(keys), normal or ()
    ), []


def columns_to_ignore(names: list | None, training: "pd.DataFrame", other_columns: Any) -> list:
    """Those that the training table has. Any other, such as a column of outcomes, must be among `other_columns`."""
    from bayesad.files.frames import find_column, require_columns

    named = require_columns(names, training.columns.union(other_columns, sort=False), "--ignore")
    return [name for name in named if find_column(name, training.columns) is not None]


def with_text_roles(read: "Read", roles: Mapping[Any, str]) -> "pd.DataFrame":
    """The table, with categories as they are written, so that 1.10 and 1.1 are two levels."""
    from bayesad.files.frames import find_column

    return read.as_written(
        [find_column(name, read.table.columns) for name, role in roles.items() if role == "category"]
    )


class Normal(NamedTuple):
    """What says which rows are normal: a saved model, a reference, or neither."""

    saved: "Detector | None"
    reference: "Read | None"

    @property
    def conventions(self) -> "Conventions | None":
        from bayesad.files.parsing.conversion import Conventions

        if self.saved:
            return self.saved.fitted_.layout.conventions
        return Conventions.of(self.reference.table) if self.reference else None


@dataclass(frozen=True)
class Detecting:
    model: str
    context: list[str] | None
    ignore: list[Any] | None
    role: list[str] | None
    prior_rate: float | None
    seed: int | None
    shape: dict[str, Any] = field(default_factory=dict)

    def detector(
        self, training: "pd.DataFrame", clean: bool, also_ignored: list, other_columns: Any = ()
    ) -> "Detector":
        from bayesad import Detector
        from bayesad.stats.prior_rate import PRIOR_RATE

        ignored = columns_to_ignore([*(self.ignore or ()), *also_ignored], training, other_columns)
        return Detector(
            self.model,
            clean,
            self.context or (),
            ignored,
            PRIOR_RATE if self.prior_rate is None else self.prior_rate,
            self.seed or 0,
            roles=parse_roles(self.role),
            **self.shape,
        )

    def load(self, reference: str | None) -> "Detector":
        from bayesad import Detector, load

        if reference:
            raise InputError("--reference cannot change a saved model. Give it to `bayesad fit --clean` as the file.")
        if not isinstance(detector := load(self.model), Detector):
            raise InputError(f"{self.model} holds a monitor. Use it with `bayesad monitor --state`.")
        given: dict[str, Any] = {
            "context": self.context,
            "ignore": self.ignore,
            "roles": parse_roles(self.role) or None,
        }
        given |= self.shape | {"prior_rate": self.prior_rate, "random_state": self.seed}
        require_agreement(detector, self.model, given, "Leave that out, or give it to `bayesad fit`.")
        return detector

    def normal(self, files: Files, reference: str | None) -> Normal:
        if is_saved(self.model):
            return Normal(self.load(reference), None)
        return Normal(None, files.open(reference) if reference else None)

    def fit(
        self, read: "Read", clean: bool, labels: "pd.Series | None", also_ignored: list, others: Any = ()
    ) -> "Detector":
        table = with_text_roles(read, parse_roles(self.role))
        return self.detector(table, clean, also_ignored, others).fit(table, labels=labels)

    def assess(
        self,
        read: "Read",
        normal: Normal,
        labels: "pd.Series | None",
        also_ignored: list,
        keep: list[str] | None = None,
        history: "Read | None" = None,
    ) -> "Assessment":
        """Columns that are only carried come back as they were written."""
        from bayesad.files.frames import find_column, require_columns

        kept = require_columns(keep, read.table.columns, "--keep")
        detector = normal.saved or (
            normal.reference and self.fit(normal.reference, True, None, also_ignored, read.table.columns)
        )
        if normal.saved:
            require_columns(self.ignore, read.table.columns.union(normal.saved.fitted_.layout.names, False), "--ignore")
        if detector:
            layout = detector.fitted_.layout
            columns = layout.judged.columns + (layout.context.columns if layout.context else [])
            roles = {own.name: own.kind.role for own in columns}
            earlier = history and with_text_roles(history, roles)
            found = detector.assess(with_text_roles(read, roles), labels=labels, history=earlier)
        elif history:
            raise InputError("--history goes with --model or --reference. Without those, put all rows in one file.")
        else:
            found = self.fit(read, False, labels, also_ignored).assess()
        layout = found.fitted.layout
        judged = {find_column(name, read.table.columns) for name in layout.judged.names} - set(kept)
        written = layout.align(read.as_written(set(read.table.columns) - judged))
        return replace(found, rows=replace(found.rows, table=written)).keeping(kept)
