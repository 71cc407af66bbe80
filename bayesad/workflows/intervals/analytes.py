"""From a wide or a long table to the results of each analyte, with one result for each patient."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.files.frames import require_columns
from bayesad.files.parsing import names
from bayesad.files.parsing.numbers import read_numbers
from bayesad.posterior.healthy.mixture import Results
from bayesad.stats.rounding import grid_step
from bayesad.tables.panel.entities import Entities, repeating_keys
from bayesad.tables.panel.long import LongForm
from bayesad.tables.panel.results import Lines
from bayesad.tables.roles import GivenRoles
from bayesad.tables.structure import Shaping


class Analyte(NamedTuple):
    """The results of one test in one unit: their `rows` in the table, values and censoring."""

    name: Hashable
    rows: np.ndarray
    values: np.ndarray
    censoring: np.ndarray

    def at(self, which: np.ndarray) -> "Analyte":
        return Analyte(self.name, self.rows[which], self.values[which], self.censoring[which])

    @property
    def origin(self) -> float:
        """Where the Box-Cox power is measured from: 0, unless healthy results can be negative."""
        low, high = np.quantile(self.values, [0.02, 0.9])
        return 0.0 if low >= 0 else float(low - 3 * (high - low))

    def results(self) -> Results:
        """Return the interval that each result stands for, by its rounding or its detection limit."""
        half_step = grid_step(self.values[self.censoring == 0]) / 2
        distances = self.values - self.origin
        # A limit such as <5 is applied before or after rounding, so the results that are written as 5 settle its edge.
        is_also_seen = np.isin(self.values, np.unique(self.values[self.censoring == 0]))
        limits = distances + self.censoring * half_step * is_also_seen
        low = np.select([self.censoring < 0, self.censoring > 0], [0, limits], distances - half_step)
        high = np.select([self.censoring < 0, self.censoring > 0], [limits, np.inf], distances + half_step)
        return Results(np.maximum(low, 0), np.maximum(high, high[high > 0].min()))


def _of_long_table(table: pd.DataFrame, form: LongForm) -> Iterator[Analyte]:
    lines = Lines.of(table, form)
    is_usable = ~np.isnan(lines.value) & (lines.test != "")
    series = pd.DataFrame({"test": lines.test, "unit": lines.unit})[is_usable]
    groups = series.groupby(["test", "unit"], sort=False).indices
    n_units = pd.Series([test for test, _ in groups]).value_counts()
    for (test, _), places in groups.items():
        rows = np.flatnonzero(is_usable)[places]
        name = table[form.test].iloc[rows[0]]
        if n_units[test] > 1:
            name = f"{name} ({table[form.unit].iloc[rows[0]]})"
        yield Analyte(name, rows, lines.value[rows], lines.censoring[rows])


def _of_wide_table(table: pd.DataFrame, columns: Sequence[Hashable]) -> Iterator[Analyte]:
    for name in columns:
        values, censoring = (part[:, 0] for part in read_numbers(table[[name]]))
        rows = np.flatnonzero(~np.isnan(values))
        yield Analyte(name, rows, values[rows], censoring[rows])


def _patients(table: pd.DataFrame, roles: dict[Hashable, str], is_long: bool) -> Entities | None:
    """Return the patients of a repeating key that is named for people, whether or not their results are alike."""
    keys = [name for name in repeating_keys(table, roles) if names.is_entity(name) or names.is_personal(name)]
    return Entities.given(table, keys[0], roles, is_long) if keys else None


def read_analytes(
    table: pd.DataFrame, chosen: Any, context: Sequence[Hashable], long: Any, entity: Any
) -> tuple[list[Analyte], list[str]]:
    """Return the analytes, and sentences that say how the table was understood."""
    given = GivenRoles.read(table.columns, context, (), None)
    structure, assigned, _ = Shaping(given, entity, long).of(table)
    roles = {name: role for name, (role, _) in assigned.items()}
    findings = []
    if form := structure.long:
        findings.append(f"A long table: {form.value} holds the results of the tests in {form.test}.")
        analytes = list(_of_long_table(table, form))
        if chosen is not None:
            wanted = require_columns(chosen, pd.Index([analyte.name for analyte in analytes]), "analytes")
            analytes = [analyte for analyte in analytes if analyte.name in wanted]
    else:
        numbers = [name for name in table if roles[name] == "number" and name not in context]
        analytes = list(_of_wide_table(table, require_columns(chosen, table.columns, "analytes") or numbers))
    if not analytes:
        raise InputError("The table has no column of results. Name them with analytes (--analytes), or give long.")
    patients = structure.entities or (_patients(table, roles, bool(form)) if entity is None else None)
    if patients is None:
        return analytes, findings
    # The ill are tested more often, so counting every result would widen the interval.
    occasions = patients.occasions(table)
    findings.append(f"Only the last result of each {patients.noun} is used.")
    in_time = [analyte.at(np.argsort(occasions.time[analyte.rows], kind="stable")) for analyte in analytes]
    return [
        analyte.at(~pd.Index(occasions.entity[analyte.rows]).duplicated(keep="last")) for analyte in in_time
    ], findings
