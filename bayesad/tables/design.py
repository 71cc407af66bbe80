"""A table of covariates as a standardised design matrix, and the other columns that a regression is given."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, listing, warn
from bayesad.files.frames import as_frame, require_columns
from bayesad.files.parsing.numbers import as_text
from bayesad.tables.kinds.base import Categories
from bayesad.tables.kinds.levels import level_keys
from bayesad.tables.layout import Layout
from bayesad.tables.roles import CARRIED, GivenRoles

MAX_TERMS = 100
# A term is collinear if the earlier ones leave less than this share of its length.
COLLINEAR = 1e-9


def is_name(given: Any) -> bool:
    return given is not None and np.isscalar(given)


def column_of(table: pd.DataFrame, given: Any, setting: str) -> pd.Series:
    """Return the column that `given` names, or the values that it holds, indexed like the table."""
    if is_name(given):
        return table[require_columns([given], table.columns, setting)[0]]
    values = as_frame(given)
    if values.shape != (len(table), 1):
        raise InputError(
            f"{setting} must be a column's name, or one value for each of the {len(table):,} rows. "
            f"It has {len(values):,} rows and {values.shape[1]} columns."
        )
    column = values.iloc[:, 0]
    return column.set_axis(table.index).rename(column.name if isinstance(column.name, str) else setting)


def _roles(table: pd.DataFrame) -> dict[Hashable, str]:
    """Return the roles that the columns' types settle.

    Every numeric column is a covariate, even one that looks like a time or a counter. Digits that were given as text
    or as a categorical are levels, unless there are too many of them to be.
    """
    roles: dict[Hashable, str] = dict.fromkeys(table.select_dtypes("number").dropna(axis=1, how="all"), "number")
    for name, column in table.select_dtypes(["str", "category"]).items():
        text = as_text(column)
        cells = text[level_keys(text).notna()]
        if cells.str.fullmatch(r"\s*\d+\s*").all() and 0 < cells.nunique() <= min(len(cells), MAX_TERMS) / 2:
            roles[name] = "category"
    return roles


def category_columns(table: pd.DataFrame) -> list[Hashable]:
    guessed = GivenRoles.read(table.columns, (), (), _roles(table)).of(table)
    return [name for name, (role, _) in guessed.items() if role != "number"]


def require_independent(matrix: np.ndarray, terms: list[str]) -> None:
    """Refuse a term that is a sum of earlier ones. With no more rows than terms, the priors are left to settle that."""
    if len(matrix) <= len(terms):
        return
    root = np.linalg.qr(matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300), mode="r")
    if len(redundant := np.flatnonzero(np.abs(root.diagonal()) < COLLINEAR)):
        j = redundant[0]
        weights = np.linalg.solve(root[:j, :j], root[:j, j])
        partners = [terms[place] for place in np.flatnonzero(np.abs(weights) > 1e-6)]
        cause = f"is collinear with {listing(partners)}" if partners else "is 0 in every complete row"
        raise InputError(f"The term {terms[j]} {cause}, so the data cannot tell its effect. Leave one of them out.")


@dataclass(frozen=True)
class Design:
    """The recipe for a regression's design matrix.

    Numbers are centred and scaled robustly. Categories get treatment contrasts against the first level in sorted order,
    and levels that only one row had share a term. `layout` is None if there is no covariate.
    """

    layout: Layout | None

    @classmethod
    def fit(cls, table: pd.DataFrame) -> Self:
        roles = _roles(table)
        guessed = GivenRoles.read(table.columns, (), (), roles).of(table)
        if left_out := [name for name, (role, _) in guessed.items() if role in (*CARRIED, "empty")]:
            warn(f"These columns are neither numbers nor categories, and are not covariates: {listing(left_out)}.")
        if len(left_out) == table.shape[1]:
            return cls(None)
        design = cls(Layout.fit(table, roles=roles, transform=False, sort=False))
        if len(design.terms) > MAX_TERMS:
            raise InputError(
                f"A regression takes up to {MAX_TERMS} terms, and these covariates make {len(design.terms):,}. Leave "
                "some out, or give a category with many levels as entity."
            )
        return design

    @cached_property
    def _contrasts(self) -> list[tuple[str, int, int]]:
        """The indicator terms, each as its name, its column's place among the codes, and the code that it marks."""
        contrasts = []
        for column in self.layout.judged.columns if self.layout else ():
            if isinstance(column.kind, Categories) and column.code is not None:
                levels = column.kind.levels[column.place]
                ordered = sorted((name, code) for code, name in enumerate(levels.names))
                if levels.n_single:
                    ordered.append(("rare levels", len(levels.names)))
                contrasts += [(f"{column.name}={name}", column.code, code) for name, code in ordered[1:]]
        return contrasts

    @cached_property
    def _varies(self) -> np.ndarray:
        return ~self.layout.judged.scaling.is_constant if self.layout else np.zeros(0, bool)

    @cached_property
    def terms(self) -> list[str]:
        names: tuple[Hashable, ...] = self.layout.judged.coordinates if self.layout else ()
        numbers = [str(name) for name, varies in zip(names, self._varies, strict=True) if varies]
        return ["intercept", *numbers, *(name for name, _, _ in self._contrasts)]

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        """Return the (n, terms) design matrix.

        A row holds a NaN if one of its cells is empty or censored, or has a level that was not fitted.
        """
        if self.layout is None:
            return np.ones((len(table), 1))
        cells = self.layout.encode(self.layout.align(table))[0]
        contrasts = [cells.codes[:, place] == code for _, place, code in self._contrasts]
        numbers = np.where(cells.is_exact, cells.values, np.nan)[:, self._varies]
        matrix = np.column_stack([np.ones(len(table)), numbers, *contrasts])
        for column in self.layout.judged.columns:
            if isinstance(column.kind, Categories):
                levels = column.kind.levels[column.place]
                codes = cells.codes[:, column.code]
                matrix[(codes < 0) | (codes >= len(levels.names) + bool(levels.n_single)), 0] = np.nan
        return matrix

    @cached_property
    def to_original_units(self) -> np.ndarray:
        """The matrix that converts rows of standardised coefficients to the covariates' original units."""
        matrix = np.eye(len(self.terms))
        if self.layout:
            scaling = self.layout.judged.scaling
            places = 1 + np.arange(self._varies.sum())
            matrix[places, places] = 1 / scaling.scale[self._varies]
            matrix[places, 0] = -(scaling.centre / scaling.scale)[self._varies]
        return matrix
