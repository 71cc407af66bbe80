"""Scoring the lines of a long table. Each line is one cell of its specimen, and its score is that cell's log odds."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.pipeline.cellwise import JudgedCells
from bayesad.posterior.cells.model import CellModel
from bayesad.scorers.context import LocationScale
from bayesad.stats.cells import Cells
from bayesad.stats.student import student_log_density
from bayesad.tables.basis import Basis
from bayesad.tables.layout import Layout
from bayesad.tables.panel.entries import Entries, Occasions
from bayesad.tables.panel.results import MIN_RESULTS, Catalogue, Lines

MIN_IN_CONTEXT = 25
MAX_IN_CONTEXT = 3000


class ScoredLines(NamedTuple):
    """Each line's score, its residual as `Cells`, and its (n, 1) standard score within its test."""

    scores: np.ndarray
    cells: Cells
    values: np.ndarray


@dataclass(frozen=True)
class LongResults:
    """How lines become entries. With a context, each series that has enough numbers has a regression on its `basis`.

    Attributes
    ----------
    label_odds : the odds that a unit which is strange for its test is a wrong label, before its number is seen
    unchecked_odds : the odds that remain if the number does not suit the usual unit either
    error : about how much a cell's log odds would vary with other fitted lines
    """

    catalogue: Catalogue
    basis: Basis | None
    in_context: dict[int, LocationScale]
    label_odds: float = 3.0
    unchecked_odds: float = 0.3
    error: float = 0.4

    @classmethod
    def fit(cls, layout: Layout, table: pd.DataFrame, rng: np.random.Generator) -> Self:
        form = layout.structure.long
        assert form
        results = cls(Catalogue.fit(table, form), None, {})
        if not results.catalogue.series:
            raise InputError(
                f"No test in {form.test!r} has {MIN_RESULTS} results in {form.value!r}, so none can be judged. "
                "In long, the column of tests comes first and the column of values second."
            )
        if layout.context is None:
            return results
        entries, line = results.entries(layout, table)
        context = layout.context.encode(table, quietly=True)[0]
        basis = Basis.fit(context[rng.permutation(len(table))[:MAX_IN_CONTEXT]])
        fits = {}
        for series, places in _numbers_by_series(entries).items():
            places = rng.permutation(places)[:MAX_IN_CONTEXT]
            if len(places) >= MIN_IN_CONTEXT:
                design, unknown = basis.design(context[line[places]])
                cells = Cells.of_numbers(entries.standard[places, None], steps=entries.scaling.step[[series]])
                fits[series] = LocationScale.fit(design, basis.term_of_column, cells, cautious=True, unknown=unknown)
        return replace(results, basis=basis, in_context=fits)

    def entries(
        self, layout: Layout, table: pd.DataFrame, is_trusted: np.ndarray | bool = True
    ) -> tuple[Entries, np.ndarray]:
        """Return the entries, and the line of each. A specimen with an untrusted line does not serve as history."""
        form = layout.structure.long
        entities = layout.structure.entities
        assert form
        lines = Lines.of(table, form)
        series_of_line = self.catalogue.locate(lines)[0]
        specimens = form.specimens(table)
        occasions = (
            entities.occasions(table) if entities else Occasions.unrelated(len(table))._replace(entity=specimens)
        )
        is_clear = np.bincount(specimens, ~np.broadcast_to(is_trusted, len(table)))[specimens] == 0
        entries = self.catalogue.entries(lines, series_of_line, specimens, occasions._replace(is_trusted=is_clear))
        line = np.flatnonzero(series_of_line >= 0)
        if self.basis and layout.context:
            context = layout.context.encode(table)[0]
            shift, stretch = np.array([entries.shift, entries.stretch])
            for series, places in _numbers_by_series(entries).items():
                if fit := self.in_context.get(series):
                    centres, deviations = fit.predict(*self.basis.design(context[line[places]]))
                    shift[places] = centres[:, 0]
                    stretch[places] = deviations[:, 0]
            entries = replace(entries, shift=shift, stretch=stretch)
        return entries, line

    def scored(self, layout: Layout, table: pd.DataFrame, model: CellModel, judged: JudgedCells) -> ScoredLines:
        """Score each line by its cell's log odds, or, if its unit is strange, by those of a wrong label."""
        assert layout.structure.long
        entries = judged.entries
        verdicts = judged.verdicts
        line = judged.line
        has_strange_unit = self.catalogue.locate(Lines.of(table, layout.structure.long))[1]
        residuals = (entries.standard - verdicts.centre) / verdicts.deviation
        odds = verdicts.log_odds
        strange = np.flatnonzero(has_strange_unit[line])
        if len(strange):
            density = np.exp(student_log_density(residuals[strange] ** 2, dof=4)) / verdicts.deviation[strange]
            likelihood_ratios = np.nan_to_num(density / model.slips.wild_density(entries.standard[strange]), nan=1.0)
            odds[strange] = np.log(self.label_odds * likelihood_ratios + self.unchecked_odds)
        centre, deviation = model.moments[:, entries.series]
        scores, residual_by_line, standard_by_line = np.full((3, len(table)), np.nan)
        scores[line] = odds
        residual_by_line[line] = residuals
        standard_by_line[line] = (entries.standard - centre) / deviation
        return ScoredLines(scores, Cells.of_numbers(residual_by_line[:, None]), standard_by_line[:, None])


def _numbers_by_series(entries: Entries) -> dict[int, np.ndarray]:
    """Return the positions of the numeric entries of each series."""
    numbers = np.flatnonzero(~np.isnan(entries.value))
    groups = pd.Series(numbers).groupby(entries.series[numbers]).indices
    return {int(series): numbers[places] for series, places in groups.items()}
