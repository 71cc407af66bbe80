"""The series and the covariates that a model of extremes is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, listing, warn
from bayesad.files.frames import Table, as_frame, is_unnamed, require_columns
from bayesad.files.parsing.numbers import read_numbers
from bayesad.tables.layout import Layout

MAX_COVARIATES = 12


def one_column(X: Table) -> np.ndarray:
    """The values of a series, or of a table with one numeric column, NaN where empty."""
    table = as_frame(np.atleast_1d(X) if np.isscalar(X) else X)
    if table.shape[1] != 1:
        numbers = Layout.fit(table, transform=False, sort=False).judged.continuous
        if len(numbers) != 1:
            raise InputError(
                f"One numeric column is needed, and there are {len(numbers)}: {listing(numbers)}. Choose one."
            )
        table = table[list(numbers)]
    values, censoring = read_numbers(table)
    if censoring.any():
        warn(f"Column {table.columns[0]!r} has limits such as >100, which are taken as exact values.")
    return values[:, 0]


@dataclass(frozen=True)
class Covariates:
    """The covariates' names, and the means and standard deviations by which they are standardised.

    `is_time` marks those that only rise or only fall along the series.
    """

    names: tuple[str, ...]
    centres: np.ndarray
    units: np.ndarray
    is_time: np.ndarray

    @classmethod
    def fit(cls, covariate: Table, is_needed: np.ndarray) -> tuple[Self, np.ndarray]:
        """Learn the scaling from the rows marked `is_needed`, and return it with the design matrix of all rows."""
        table = pd.DataFrame(index=range(len(is_needed))) if covariate is None else as_frame(covariate)
        if table.shape[1] > MAX_COVARIATES:
            raise InputError(
                f"Extremes take up to {MAX_COVARIATES} covariates, and there are {table.shape[1]}. Give fewer."
            )
        if len(table) != len(is_needed):
            raise InputError(
                f"The covariates have {len(table):,} rows. Give one for each of the {len(is_needed):,} values."
            )
        known = read_numbers(table)[0][is_needed]
        wrong = [name for name, column in zip(table, known.T, strict=True) if not column.std() > 0]
        if wrong:
            raise InputError(
                f"A covariate must vary, and have a number beside each value. Mend {listing(map(repr, wrong))}."
            )
        steps = np.diff(known, axis=0)
        is_time = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
        covariates = cls(tuple(map(str, table.columns)), known.mean(axis=0), known.std(axis=0), is_time)
        return covariates, np.nan_to_num(covariates._standard(read_numbers(table, quietly=True)[0]))

    def _standard(self, values: np.ndarray) -> np.ndarray:
        return np.c_[np.ones(len(values)), (values - self.centres) / self.units]

    def design(self, covariate: Table) -> np.ndarray:
        """Return the design matrix for some values of the covariates.

        None stands for their means, and a covariate that a mapping leaves out is set to its mean.
        """
        if covariate is None:
            return np.eye(1, 1 + len(self.names))
        if not self.names:
            raise InputError("The model was fitted without a covariate. Give one to fit, or leave it out here.")
        if isinstance(covariate, Mapping | pd.DataFrame) and not is_unnamed(covariate):
            table = as_frame(covariate if isinstance(covariate, pd.DataFrame) else dict(covariate))
            table = table.set_axis(
                require_columns(list(map(str, table.columns)), pd.Index(self.names), "covariate"), axis=1
            )
            means = dict(zip(self.names, self.centres, strict=True))
            return self._standard(table.reindex(columns=list(self.names)).fillna(means).to_numpy(float))
        values = np.asarray(covariate, float)
        if len(self.names) > 1 and values.shape[-1:] != (len(self.names),):
            raise InputError(
                f"Give a value for each of the covariates {listing(self.names)}, or a mapping from their names."
            )
        return self._standard(values.reshape(-1, len(self.names)))
