"""A diagnostic is data, which the terminal, a notebook and the report all show."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from bayesad.display.html import Checks, fragment
from bayesad.errors import listing, suggestion


@dataclass(frozen=True)
class Diagnostic:
    """The result of one check.

    Attributes
    ----------
    name : str
        What was checked.
    value, limit : float
        The measure, and where it starts to count as a failure.
    verdict : {"pass", "fail", "note", "not checked"}
        The outcome. "note" is a departure that calls for no action here.
    finding : str
        The result in a sentence.
    measure : str
        What `value` is.
    remedy : str
        What to do if it failed.
    rows : sequence
        The rows concerned, as positions or, from an assessment, as index labels.
    rows_text : str
        Those rows in a sentence.

    Examples
    --------
    >>> from bayesad.diagnostics import Diagnostic
    >>> print(Diagnostic("size", 12, 30, "fail", "Too few rows.", "rows", "Collect more."))
    size: fail. Too few rows. (rows 12; limit 30) Collect more.
    """

    name: str
    value: float
    limit: float
    verdict: str
    finding: str
    measure: str = ""
    remedy: str = ""
    rows: Sequence = field(default=(), repr=False)
    rows_text: str = field(default="", repr=False)

    @classmethod
    def of(
        cls,
        name: str,
        measure: str,
        value: float,
        limit: float,
        failed: object,
        findings: tuple[str, str],
        remedy: str,
        rows: Sequence = (),
    ) -> Self:
        """Build the result of a check that was run.

        Parameters
        ----------
        name : str
            What was checked.
        measure : str
            What `value` is.
        value : float
            The measure.
        limit : float
            Where it starts to count as a failure.
        failed : object
            True, or truthy, for a failure.
        findings : (str, str)
            The sentence for a pass, then the one for a failure.
        remedy : str
            What to do if it failed.
        rows : sequence of int, default=()
            The positions of the rows concerned, which are kept only for a failure.

        Returns
        -------
        Diagnostic
            With the verdict "pass" or "fail".
        """
        if_passed, if_failed = findings
        return cls(
            name=name,
            value=float(value),
            limit=float(limit),
            verdict="fail" if failed else "pass",
            finding=if_failed if failed else if_passed,
            measure=measure,
            remedy=remedy,
            rows=list(rows) if failed else [],
        )

    @classmethod
    def skipped(cls, name: str, why: str) -> Self:
        """Build the result of a check that could not be run.

        Parameters
        ----------
        name : str
            What was checked.
        why : str
            The reason, in a sentence.

        Returns
        -------
        Diagnostic
            With the verdict "not checked".
        """
        return cls(name, value=math.nan, limit=math.nan, verdict="not checked", finding=why)

    def unless(self, is_harmless: object, why: str) -> Self:
        """Turn a failure into a note, if the reader need not act on it.

        Parameters
        ----------
        is_harmless : object
            True, or truthy, if there is no need to act.
        why : str
            The reason for that, in a sentence.

        Returns
        -------
        Diagnostic
            With the verdict "note" and that reason, or else unchanged.
        """
        return replace(self, verdict="note", finding=f"{self.finding} {why}") if self.failed and is_harmless else self

    @property
    def failed(self) -> bool:
        """Whether the verdict is "fail"."""
        return self.verdict == "fail"

    @property
    def figures(self) -> str:
        """The value and the limit as text, or "" if there is no measure."""
        return f"({self.measure} {self.value:.3g}; limit {self.limit:.3g})" if self.measure else ""

    def with_labels(self, index: pd.Index) -> Self:
        """Turn positions into index labels.

        Parameters
        ----------
        index : Index
            The table's index.

        Returns
        -------
        Diagnostic
            With labels in `rows`. `rows_text` counts rows from 1, as a file does, unless the index has labels.
        """
        if not len(self.rows):
            return self
        labels = index[list(self.rows)]
        shown = labels + 1 if index.equals(pd.RangeIndex(len(index))) else labels
        return replace(self, rows=list(labels), rows_text=f"Rows: {listing(shown)}.")

    def __str__(self) -> str:
        parts = [f"{self.name}: {self.verdict}.", self.finding, self.figures]
        if self.failed:
            parts += [self.rows_text, self.remedy]
        return " ".join(filter(None, parts))


@dataclass(frozen=True, repr=False)
class Diagnostics:
    """Checks in order. Look one up by name, as in ``diagnostics["drift"]``.

    Attributes
    ----------
    checks : tuple of Diagnostic
        The checks, which iteration also gives.

    Examples
    --------
    >>> from bayesad.diagnostics import Diagnostic, Diagnostics
    >>> diagnostics = Diagnostics((Diagnostic.skipped("size", "There are no rows."),))
    >>> diagnostics["size"].verdict, diagnostics.failed
    ('not checked', [])
    """

    checks: tuple[Diagnostic, ...]

    def __iter__(self) -> Iterator[Diagnostic]:
        return iter(self.checks)

    def __len__(self) -> int:
        return len(self.checks)

    def __getitem__(self, name: str) -> Diagnostic:
        by_name = {check.name: check for check in self}
        if name not in by_name:
            raise KeyError(f"There is no check {name!r}. {suggestion(name, by_name)}")
        return by_name[name]

    @property
    def failed(self) -> list[Diagnostic]:
        """The checks that failed, as a list."""
        return [check for check in self if check.failed]

    @property
    def table(self) -> pd.DataFrame:
        """One row per check, as a DataFrame that is indexed by name."""
        columns = ["value", "limit", "verdict", "rows", "remedy", "measure", "finding"]
        return pd.DataFrame([vars(check) for check in self], columns=["name", *columns]).set_index("name")

    def __repr__(self) -> str:
        return "\n".join(map(str, self))

    def _repr_html_(self) -> str:
        return fragment([Checks(self)])
