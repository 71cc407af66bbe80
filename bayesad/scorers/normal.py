"""The fitted model of normal: folds of one scorer, judged in context where there is one."""

import warnings
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning as BudgetSpent

from bayesad.scorers.committee import Committee
from bayesad.scorers.context import Levelling, in_context, innermost
from bayesad.scorers.crossfit import MOST_FITTED_ROWS, Folds, cross_fit
from bayesad.scorers.methods import Method
from bayesad.storage import stored
from bayesad.tables.cells import Cells
from bayesad.tables.encoding import Encoding


@stored
@dataclass(frozen=True)
class Normal:
    folds: Folds
    levelling: Levelling | None

    @classmethod
    def fit(
        cls,
        method: Method,
        encoding: Encoding,
        cells: Cells,
        clean: bool,
        rng: np.random.Generator,
        n_jobs: int | None,
        most_rows: int = MOST_FITTED_ROWS,
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """The model, the out-of-sample score of every row, and how much that varies between folds."""
        fitter = in_context(method.fitter_for(encoding))
        # Networks and k-means get a fixed budget on purpose, and held-out scores are valid wherever they stop.
        with warnings.catch_warnings(action="ignore", category=BudgetSpent):
            folds, held_out, errors = cross_fit(fitter, cells, clean, rng, n_jobs, method.sequential, most_rows)
        if cells.context is None:
            return cls(folds, None), held_out, errors
        levelling = Levelling.fit(held_out, cells.context)
        return cls(folds, levelling), levelling.apply(held_out, cells.context), errors

    def surprise(self, cells: Cells, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score, NaN if it has no cell, and how much that score varies between folds."""
        scores, errors = self.folds.surprise(cells, n_jobs)
        if self.levelling and cells.context is not None:
            scores = self.levelling.apply(scores, cells.context)
        scores[cells.is_blank()] = np.nan
        return scores, errors

    @property
    def misfit(self) -> bool:
        """Whether most folds of the default method found that the normal rows are not plain Gaussian clusters."""
        return bool(np.mean([cast(Committee, innermost(scorer)).misfit for scorer in self.folds.scorers]) > 0.5)
