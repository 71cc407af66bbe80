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
    """Return the labels from a column or a file, and a list of the column that held them, to leave out of the model."""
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
    known = reading.labels_from_table(reviewed.as_written(reviewed.table.columns), read.as_written(keys), normal or ())
    return known, []


def columns_to_ignore(names: list | None, training: "pd.DataFrame", other_columns: Any) -> list:
    """Return the named columns that the training table has.

    Any other name, such as that of a column of outcomes, must be among `other_columns`.
    """
    from bayesad.files.frames import find_column, require_columns

    named = require_columns(names, training.columns.union(other_columns, sort=False), "--ignore")
    return [name for name in named if find_column(name, training.columns) is not None]


def with_text_roles(read: "Read", roles: Mapping[Any, str]) -> "pd.DataFrame":
    """The table, with categories as they are written, so that 1.10 and 1.1 are two levels."""
    from bayesad.files.frames import find_column

    return read.as_written(
        [find_column(name, read.table.columns) for name, role in roles.items() if role == "category"]
    )


class Baseline(NamedTuple):
    """The source of what is normal: a saved model, a reference table, or neither."""

    saved: "Detector | None"
    reference: "Read | None"

    @property
    def conventions(self) -> "Conventions | None":
        from bayesad.files.parsing.conversion import Conventions

        if self.saved:
            return self.saved.fitted_.layout.conventions
        return Conventions.of(self.reference.table) if self.reference else None


@dataclass(frozen=True)
class DetectorOptions:
    """The command-line options that configure a Detector. `shape` has the keywords from `parse_shape`."""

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
        """Return an unfitted detector for this training table."""
        from bayesad import Detector
        from bayesad.stats.two_groups import PRIOR_RATE

        ignored = columns_to_ignore([*(self.ignore or ()), *also_ignored], training, other_columns)
        return Detector(
            self.model,
            clean=clean,
            context=self.context or (),
            ignore=ignored,
            prior_rate=PRIOR_RATE if self.prior_rate is None else self.prior_rate,
            random_state=self.seed or 0,
            roles=parse_roles(self.role),
            **self.shape,
        )

    def grouped_by(self, columns: list, table: "pd.DataFrame") -> "DetectorOptions":
        """Return the options with the columns of --by as categories, where they would be judged as quantities."""
        from bayesad.files.limits import MAX_LEVELS
        from bayesad.tables.roles import guess_role

        named = [*parse_roles(self.role), *(self.context or ()), *(self.ignore or ()), self.shape.get("entity")]
        given = {part.strip().casefold() for name in named for part in [str(name), *str(name).split(",")]}
        codes = [
            f"{name}={'category' if table[name].nunique() <= min(MAX_LEVELS, len(table) / 2) else 'identifier'}"
            for name in columns
            if str(name).casefold() not in given and guess_role(name, table[name], True)[0] == "number"
        ]
        return replace(self, role=[*codes, *(self.role or ())])

    def load(self, reference: str | None) -> "Detector":
        """Load the saved detector, and refuse any option that disagrees with it."""
        from bayesad import Detector, load

        if reference:
            raise InputError("--reference cannot change a saved model. Give it to `bayesad fit --clean` as the file.")
        detector = load(self.model)
        if not isinstance(detector, Detector):
            raise InputError(f"{self.model} holds a {type(detector).__name__}, and not a detector. Give another file.")
        given: dict[str, Any] = {
            "context": self.context,
            "ignore": self.ignore,
            "roles": parse_roles(self.role) or None,
        }
        given |= self.shape | {"prior_rate": self.prior_rate, "random_state": self.seed}
        require_agreement(detector, self.model, given, "Leave that out, or give it to `bayesad fit`.")
        return detector

    def baseline(self, files: Files, reference: str | None) -> Baseline:
        if is_saved(self.model):
            return Baseline(saved=self.load(reference), reference=None)
        return Baseline(saved=None, reference=files.open(reference) if reference else None)

    def fit(
        self, read: "Read", clean: bool, labels: "pd.Series | None", also_ignored: list, other_columns: Any = ()
    ) -> "Detector":
        table = with_text_roles(read, parse_roles(self.role))
        return self.detector(table, clean, also_ignored, other_columns).fit(table, labels=labels)

    def assess(
        self,
        read: "Read",
        baseline: Baseline,
        labels: "pd.Series | None",
        also_ignored: list,
        keep: list[str] | None = None,
        history: "Read | None" = None,
    ) -> "Assessment":
        """Assess a table against the baseline, or against itself if there is none.

        Columns that are carried along and not judged come back as they were written.
        """
        from bayesad.files.frames import find_column, require_columns

        kept = require_columns(keep, read.table.columns, "--keep")
        detector = baseline.saved
        if detector:
            known_columns = read.table.columns.union(detector.fitted_.layout.names, sort=False)
            require_columns(self.ignore, known_columns, "--ignore")
        elif baseline.reference:
            detector = self.fit(
                baseline.reference, clean=True, labels=None, also_ignored=also_ignored, other_columns=read.table.columns
            )
        if detector:
            layout = detector.fitted_.layout
            columns = layout.judged.columns + (layout.context.columns if layout.context else [])
            roles = {column.name: column.kind.role for column in columns}
            earlier = history and with_text_roles(history, roles)
            assessment = detector.assess(with_text_roles(read, roles), labels=labels, history=earlier)
        elif history:
            raise InputError("--history goes with --model or --reference. Without those, put all rows in one file.")
        else:
            assessment = self.fit(read, clean=False, labels=labels, also_ignored=also_ignored).assess()
        layout = assessment.fitted.layout
        judged = {find_column(name, read.table.columns) for name in layout.judged.names} - set(kept)
        written = layout.align(read.as_written(set(read.table.columns) - judged))
        return replace(assessment, rows=replace(assessment.rows, table=written)).keeping(kept)
