"""Rows with their scores, as they pass from the fit or from scoring to an assessment."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.pipeline.cellwise import JudgedCells
from bayesad.posterior.probabilities import TwoGroupsPosterior
from bayesad.posterior.proofreading.misentries import Misentries
from bayesad.stats.cells import Cells

# Added to the score of a row that breaks a rule, so that it ranks above those that do not.
BREACH = 1e6
_BY_ROW = (
    "table",
    "cells",
    "values",
    "scores",
    "errors",
    "were_fitted",
    "labels",
    "is_doubtful",
    "breaches",
    "is_by_history",
    "is_by_misentry",
)


class FinalScores(NamedTuple):
    """Three fields of `ScoredRows`, as scoring gives them."""

    scores: np.ndarray
    errors: np.ndarray
    is_by_history: np.ndarray | None


@dataclass(frozen=True)
class ScoredRows:
    """Rows with their scores, which are NaN for a row that has no cell.

    Attributes
    ----------
    table : the rows, aligned to the layout
    values : (n, d) the numbers in their own units
    errors : (n,) how much each score would vary with other training rows
    were_fitted : (n,) which rows the model of normal and T² rest on
    labels : (n,) 1, 0 or NaN
    is_batch : whether these are new rows, and not the fitted table
    is_doubtful : (n,) which rows of a reference are probably anomalies
    breaches : (n, rules) which rules each row breaks
    judged : the cells, if the scores rest on them, as with entities and in a long table
    is_by_history : (n,) with entities, whether a row's history counts for more than the population
    misentries : the entries that seem to be written wrongly. `cells` and `values` have their corrections.
    is_by_misentry : (n,) with misentries, whether a row's score is that of its misentries
    """

    table: pd.DataFrame
    cells: Cells
    values: np.ndarray
    scores: np.ndarray
    errors: np.ndarray
    were_fitted: np.ndarray
    labels: np.ndarray
    is_batch: bool
    is_doubtful: np.ndarray
    breaches: np.ndarray
    judged: JudgedCells | None = None
    is_by_history: np.ndarray | None = None
    misentries: Misentries | None = None
    is_by_misentry: np.ndarray | None = None

    @classmethod
    def of_batch(
        cls,
        table: pd.DataFrame,
        cells: Cells,
        values: np.ndarray,
        final: FinalScores,
        breaches: np.ndarray,
        judged: JudgedCells | None,
    ) -> Self:
        """Gather the results of new rows. The arrays may go on past the table, with its history, and are cut to it."""
        n = len(table)
        return cls(
            table=table,
            cells=cells[:n],
            values=values[:n],
            scores=final.scores[:n],
            errors=final.errors[:n],
            were_fitted=np.zeros(n, bool),
            labels=np.full(n, np.nan),
            is_batch=True,
            is_doubtful=np.zeros(n, bool),
            breaches=breaches[:n],
            judged=judged,
            is_by_history=final.is_by_history,
        )

    @cached_property
    def is_broken(self) -> np.ndarray:
        return self.breaches.any(axis=1)

    def raised(self, scores: np.ndarray) -> np.ndarray:
        """Return the scores, with those of the rows that break a rule raised by `BREACH`, once only."""
        if not self.is_broken.any():
            return scores
        return np.where(self.is_broken, np.fmax(scores, 0) % BREACH + BREACH, scores)

    def as_written(self, table: pd.DataFrame, misentries: Misentries | None, posterior: TwoGroupsPosterior) -> Self:
        """Put back the table that these rows were corrected from. No row is less probable than its misentries are."""
        if misentries is None:
            return self
        probabilities = misentries.by_row(len(table))
        floors = np.where(probabilities > 0, posterior.score_of(probabilities), np.nan)
        is_raised = (probabilities > 0) & ~(self.scores > floors)
        return replace(
            self,
            table=table,
            scores=np.where(is_raised, floors, self.scores),
            errors=np.where(is_raised, 0, self.errors),
            misentries=misentries,
            is_by_misentry=is_raised,
        )

    @property
    def share_unmodelled(self) -> float:
        """The share of anomalies that the fitted posterior never saw: broken rules, and corrected misentries."""
        if self.misentries is None:
            return self.is_broken.mean()
        return np.maximum(self.is_broken, self.misentries.by_row(len(self.table)) * self.is_by_misentry).mean()

    def only(self, is_kept: np.ndarray) -> Self:
        """Return some of the rows, for what is true of them together. The others remain as their history."""
        if is_kept.all():
            return self
        by_row = {name: getattr(self, name) for name in _BY_ROW}
        kept: dict[str, Any] = {name: column[is_kept] for name, column in by_row.items() if column is not None}
        if self.misentries:
            kept["misentries"] = self.misentries.only(is_kept)
        if self.judged:
            new_position = np.r_[np.where(is_kept, np.cumsum(is_kept) - 1, len(is_kept)), len(is_kept)]
            kept["judged"] = replace(self.judged, line=new_position[np.minimum(self.judged.line, len(is_kept))])
        return replace(self, **kept)

    @cached_property
    def known(self) -> np.ndarray:
        """Each row's known state: 1 or 0 where a label or a broken rule settles it, and else NaN."""
        return np.where(self.is_broken & np.isnan(self.labels), 1, self.labels)

    @cached_property
    def entity(self) -> np.ndarray | None:
        """Each row's entity or specimen, as a number, or None if the rows are independent."""
        if self.judged is None:
            return None
        entity = np.full(len(self.table), -1)
        is_in_table = self.judged.line < len(self.table)
        entity[self.judged.line[is_in_table]] = self.judged.entries.entity[is_in_table]
        return entity
