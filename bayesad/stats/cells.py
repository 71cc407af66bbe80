"""A table as the models see it: arrays, with no names."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Cells:
    """The cells of n rows, in d numeric and c category columns.

    Attributes
    ----------
    values : (n, d) float array
        NaN where a cell is empty. A censored cell holds its limit.
    censoring : (n, d) int8 array
        -1 where the true value lies below the limit, +1 above it, 0 where it is exact.
    codes : (n, c) int array
        The level of each category, or -1 where it is empty. The last level of a column stands for any unseen one.
    steps : (d,) float array
        The rounding step of each numeric column, in the units of `values`.
    n_levels : tuple of c ints
    context : Cells or None
        The covariates: columns that are conditioned on, and are not themselves judged.
    """

    values: np.ndarray
    censoring: np.ndarray
    codes: np.ndarray
    steps: np.ndarray
    n_levels: tuple[int, ...] = ()
    context: "Cells | None" = None

    @classmethod
    def of_numbers(
        cls, values: np.ndarray, censoring: np.ndarray | None = None, steps: np.ndarray | None = None
    ) -> Self:
        return cls(
            np.ascontiguousarray(values, dtype=float),
            np.zeros(values.shape, np.int8) if censoring is None else np.ascontiguousarray(censoring),
            np.empty((len(values), 0), np.int32),
            np.zeros(values.shape[1]) if steps is None else steps,
        )

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        context = None if self.context is None else self.context[rows]
        return replace(
            self, values=self.values[rows], censoring=self.censoring[rows], codes=self.codes[rows], context=context
        )

    def where(self, mask: np.ndarray) -> Self:
        """Return the rows of a boolean mask, without a copy if that is all of them."""
        return self if mask.all() else self[mask]

    def of_columns(self, which: np.ndarray) -> Self:
        """Return these cells with only some of the numeric columns."""
        values = np.ascontiguousarray(self.values[:, which])
        censoring = np.ascontiguousarray(self.censoring[:, which])
        return replace(self, values=values, censoring=censoring, steps=self.steps[which])

    @property
    def n_numbers(self) -> int:
        return self.values.shape[1]

    @property
    def rounding_variance(self) -> np.ndarray:
        return self.steps**2 / 12

    @property
    def is_exact(self) -> np.ndarray:
        return ~np.isnan(self.values) & (self.censoring == 0)

    @cached_property
    def n_present(self) -> np.ndarray:
        """The number of numeric cells in each row that are not empty."""
        return self.n_numbers - np.isnan(self.values).sum(axis=1)

    def numbers_only(self) -> Self:
        return replace(self, codes=self.codes[:, :0], n_levels=())

    def has_unseen_level(self) -> np.ndarray:
        is_unseen = (self.codes == np.array(self.n_levels, int) - 1).any(axis=1)
        return is_unseen if self.context is None else is_unseen | self.context.has_unseen_level()

    def is_blank(self) -> np.ndarray:
        """Return the mask of the rows whose cells are all empty."""
        is_blank = np.isnan(self.values[:, :1]).all(axis=1)
        is_blank[is_blank] = np.isnan(self.values[is_blank]).all(axis=1) & (self.codes[is_blank] < 0).all(axis=1)
        return is_blank
