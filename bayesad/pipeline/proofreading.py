"""Proofreading a table: finding the entries that were written wrongly, before the other models see it."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.files.frames import find_column
from bayesad.files.parsing import names
from bayesad.files.parsing.dates import read_times
from bayesad.files.parsing.numbers import exact_numbers
from bayesad.posterior.constants import fitted_constants
from bayesad.posterior.proofreading.dates import DateModel, Visits
from bayesad.posterior.proofreading.misentries import Misentries
from bayesad.posterior.proofreading.spelling import misspelt
from bayesad.posterior.proofreading.units import UnitMixture, typed_numbers
from bayesad.tables.encoding import Column
from bayesad.tables.kinds.base import Categories, Numbers
from bayesad.tables.layout import Layout
from bayesad.tables.panel.entities import key_codes
from bayesad.tables.quantities import MEASURES
from bayesad.tables.scaling import Scaling


def _columns(layout: Layout) -> Iterator[tuple[Column, Scaling]]:
    """Yield the columns to proofread, with their tables' scaling. A rule is about a column as it was written."""
    for encoding in filter(None, [None if layout.structure.long else layout.judged, layout.context]):
        for column in encoding.columns:
            if column.name not in layout.structure.declared.ruled:
                yield column, encoding.scaling


def _visits(layout: Layout, table: pd.DataFrame, counter: Hashable | None) -> Visits | None:
    """Return the dated rows of each entity, or of each entity's test, or None if the table has no such dates."""
    entities = layout.structure.entities
    form = layout.structure.long
    if not entities or entities.time in (None, *layout.structure.declared.ruled) or entities.time not in table:
        return None
    try:
        dates = read_times(table[entities.time], may_be_serials=False)
    except InputError:
        return None
    if dates.dtype.kind != "M" or (counter is not None and find_column(counter, table.columns) is None):
        return None
    chain = entities.codes(table)
    if form:
        chain = chain + len(table) * (key_codes(table[form.test]) + 1)
    rank = (
        np.arange(len(table), dtype=float)
        if counter is None
        else exact_numbers(table[find_column(counter, table.columns)], quietly=True)
    )
    return Visits.of(dates, chain, rank)


def _date_model(layout: Layout, table: pd.DataFrame) -> DateModel | None:
    """Fit the dates in whichever order suits them best: that of a column which numbers the visits, or of the rows."""
    roles = zip(layout.names, layout.roles, strict=True)
    counters = [name for name, role in roles if role in ("identifier", "carried") and names.is_occasion(name)]
    candidates = [(visits, counter) for counter in [*counters, None] if (visits := _visits(layout, table, counter))]
    # A file that was sorted by date is in perfect order and shows no error, so a counter that is nearly so comes first.
    models = (DateModel.fit(visits, counter) for visits, counter in candidates)
    return next(filter(None, models), None)


@dataclass(frozen=True)
class Proofreader:
    """The models of how entries are written. Each gives a cell's probability of being wrong, and what was meant.

    Attributes
    ----------
    units : the mixtures of the columns that hold several units
    spelling : the weights of the regression for misspelt levels
    certainty : the probability that a cell such as 165cm, among plain numbers, is a wrong entry
    """

    units: tuple[UnitMixture, ...]
    dates: DateModel | None
    spelling: dict[str, float]
    certainty: float = 0.99

    @classmethod
    def fit(cls, layout: Layout, table: pd.DataFrame) -> Self:
        table = layout.structure.masked(table)
        words = set().union(*(measure.words for measure in MEASURES))
        measured = [
            column.name
            for column, _ in _columns(layout)
            if isinstance(column.kind, Numbers) and not words.isdisjoint(names.words_of(column.name))
        ]
        mixtures = (UnitMixture.fit(name, exact_numbers(table[name], quietly=True)) for name in measured)
        return cls(tuple(filter(None, mixtures)), _date_model(layout, table), fitted_constants("proofreading/spelling"))

    def _by_column(self, layout: Layout, table: pd.DataFrame) -> Iterator[Misentries]:
        for mixture in self.units:
            yield mixture.misentries(exact_numbers(table[mixture.column], quietly=True))
        is_text = {name: dtype.kind not in "biuf" for name, dtype in table.dtypes.items()}
        for column, scaling in _columns(layout):
            if is_text[column.name] and isinstance(column.kind, Numbers):
                of_column = scaling.of_columns(np.array([column.coordinates.start]))
                yield typed_numbers(table[column.name], of_column, self.certainty)
            elif is_text[column.name] and isinstance(column.kind, Categories):
                yield misspelt(table[column.name], column.kind.levels[column.place], self.spelling)
        if self.dates and layout.structure.entities and (visits := _visits(layout, table, self.dates.counter)):
            yield self.dates.misentries(layout.structure.entities.time, visits)

    def misentries(self, layout: Layout, table: pd.DataFrame) -> Misentries | None:
        """Return the doubtful entries of an aligned table, or None if it has none."""
        return Misentries.joined(self._by_column(layout, layout.structure.masked(table)))
