"""A regression's arguments as arrays, and everything that it learns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.files.frames import Table, as_frame, find_column, row_names
from bayesad.files.parsing.numbers import exact_numbers
from bayesad.records import saved_as
from bayesad.stats.glm.families import KNOWN_ERRORS, REGRESSION_FAMILIES
from bayesad.stats.glm.model import GLM, GLMDraws, Observed
from bayesad.stats.robust.scale import winsorised_scale
from bayesad.stats.rounding import rounding_step
from bayesad.stats.sampling.convergence import Convergence
from bayesad.tables.design import Design, column_of, is_name
from bayesad.tables.formula import Formula
from bayesad.tables.kinds.levels import distinct_levels, positions_among

# By family, the argument that gives each row's size.
SIZES = {"poisson": "exposure", "negative_binomial": "exposure", "binomial": "trials", KNOWN_ERRORS: "se"}


class Arguments(NamedTuple):
    """A regression's arguments as columns.

    `columns` maps y, entity, exposure, trials and se to their values, and `names` maps those that came with a column
    name to that name.
    """

    covariates: pd.DataFrame
    columns: dict[str, pd.Series]
    names: dict[str, Hashable]

    @classmethod
    def of(cls, X: Table, given: dict[str, Any], usual: dict[str, Hashable]) -> Self:
        """Read the arguments. One that is not given is taken from its `usual` column, if the table has that."""
        if X is None and (given["y"] is None or is_name(given["y"])):
            raise InputError("Give the covariates as X, or at least the response as y.")
        table = as_frame(given["y"]).iloc[:, :0] if X is None else as_frame(X)
        present = {key: name for key, name in usual.items() if find_column(name, table.columns) is not None}
        given = present | {key: argument for key, argument in given.items() if argument is not None}
        columns = {key: column_of(table, argument, key) for key, argument in given.items()}
        # A column that is passed by itself and is still in X must not also be a covariate.
        in_table = {key: column.name for key, column in columns.items() if column.name in table}
        repeated = [name for key, name in in_table.items() if table[name].equals(columns[key])]
        names = {key: column.name for key, column in columns.items() if is_name(given[key]) or column.name != key}
        return cls(table if usual else table.drop(columns=repeated), columns, names)

    def through(self, formula: Formula, X: Table, needs_y: bool) -> Self:
        """Return the arguments with the formula's terms as covariates, and its response unless one was given."""
        table = as_frame(X)
        response = formula.response(table) if needs_y else None
        columns = self.columns if response is None else {"y": response} | self.columns
        return self._replace(covariates=formula.terms(table), columns=columns)

    def numbers(self, key: str) -> np.ndarray:
        """Return an argument as numbers, with NaN where it is empty or censored."""
        return exact_numbers(self.columns[key])


def _require(is_right: np.ndarray, values: np.ndarray, index: pd.Index, need: str) -> None:
    """Raise an error that names the first row whose value is present and not right."""
    wrong = np.flatnonzero(~is_right & ~np.isnan(values))
    if len(wrong):
        raise InputError(
            f"{need}, and {row_names(index, wrong[:1])[0]} has {values[wrong[0]]:g}. Mend it, or empty it."
        )


@dataclass(frozen=True)
class Response:
    """How a regression reads its arguments. A measurement becomes (y − centre) / unit, and has a rounding `step`."""

    family: str
    design: Design
    names: dict[str, Hashable]
    has_sizes: bool
    centre: float
    unit: float
    step: float
    entities: tuple[str, ...]
    formula: Formula | None = None

    @classmethod
    def fit(cls, family: str, given: Arguments, formula: Formula | None) -> Self:
        if family == "gaussian" and "se" in given.columns:
            family = KNOWN_ERRORS
        link = REGRESSION_FAMILIES[family].link
        y = given.numbers("y")
        if misplaced := set(SIZES.values()) & set(given.columns) - {SIZES.get(family)}:
            raise InputError(
                f"The family {family!r} takes no {misplaced.pop()}. Counts take exposure, the binomial takes trials, "
                "and the Gaussian takes se."
            )
        y = y[~np.isnan(y)]
        if len(np.unique(y)) < (2 if link == "identity" else 1):
            raise InputError(f"The response {given.columns['y'].name!r} must hold numbers that vary. Check the column.")
        scaling = (np.median(y), winsorised_scale(y), rounding_step(y)) if link == "identity" else (0, 1, 0)
        if family == KNOWN_ERRORS:
            # Estimates that agree closely must not make the priors narrower than their errors.
            errors = given.numbers("se")
            scaling = scaling[0], max(scaling[1], np.median(np.r_[errors[errors > 0], scaling[1]])), 0
        entities = distinct_levels(given.columns["entity"]) if "entity" in given.columns else []
        centre, unit, step = map(float, scaling)
        has_sizes = SIZES.get(family) in given.columns
        return cls(
            family=family,
            design=Design.fit(given.covariates),
            names=given.names,
            has_sizes=has_sizes,
            centre=centre,
            unit=unit,
            step=step,
            entities=tuple(entities),
            formula=formula,
        )

    def _sizes(self, given: Arguments, link: str) -> np.ndarray:
        """Return each row's exposure, number of trials, precision or rounding step, whichever the family takes."""
        index = given.covariates.index
        key = SIZES.get(self.family)
        if key is None or key not in given.columns:
            if self.has_sizes:
                raise InputError(f"The model was fitted with {key}. Give it for these rows too.")
            # A measurement's size is its rounding step. The floor keeps sigma above 0 when the fit is exact.
            return np.full(len(index), 1.0 if key else max(self.step / self.unit, 1e-7))
        size = given.numbers(key)
        _require(size > 0, size, index, f"{key} must be above 0")
        if key == "se":
            return (self.unit / size) ** 2
        _require((size % 1 == 0) | (link == "log"), size, index, "trials must be whole numbers")
        return size

    def read(self, given: Arguments, needs_se: bool = True) -> Observed:
        """Return the rows as arrays, with NaN for empty cells. If no response is given, y is 0."""
        link = REGRESSION_FAMILIES[self.family].link
        index = given.covariates.index
        y = (given.numbers("y") - self.centre) / self.unit if "y" in given.columns else np.zeros(len(index))
        size = self._sizes(given, link) if needs_se or self.family != KNOWN_ERRORS else np.ones(len(index))
        entity = np.full(len(index), -1)
        if link != "identity":
            _require(
                (y >= 0) & (y % 1 == 0),
                y,
                index,
                f"The family {self.family!r} needs counts, which are whole and not negative",
            )
        if link == "logit":
            _require(~(y > size), y, index, "Successes cannot pass trials, which are 1 unless given")
        if self.entities and "entity" in given.columns:
            entity = positions_among(self.entities, given.columns["entity"])
        return Observed(self.design.matrix(given.covariates), y, size, entity)


def is_complete(rows: Observed) -> np.ndarray:
    return ~np.isnan(rows.design.sum(axis=1) + rows.y + rows.size)


@saved_as("fit/regression")
@dataclass(frozen=True)
class FittedRegression:
    """Everything that a fitted regression keeps and saves."""

    response: Response
    model: GLM
    draws: GLMDraws
    convergence: Convergence
    n_rows: int
