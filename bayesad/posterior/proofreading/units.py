"""Numbers in another unit than their column's, whether or not that unit was typed beside them."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from bayesad.files.parsing.numbers import Numerals, as_text
from bayesad.posterior.cells.causes import NAMED
from bayesad.posterior.cells.slips import Slips
from bayesad.posterior.proofreading.misentries import Misentries
from bayesad.randomness import sample_rows
from bayesad.stats.robust.scale import mad_scale
from bayesad.stats.student import student_log_density
from bayesad.stats.two_groups import mixing_weights
from bayesad.tables.kinds.missing_codes import CONVENTION
from bayesad.tables.quantities import Unit, measure_of, read_typed
from bayesad.tables.scaling import Scaling

IN_UNIT = "seems to be in "
MAX_FITTED = 20_000
MIN_VALUES = 20
DOFS = (2.0, 3.0, 6.0)
# A column has a mixture only if this many of its cells are in other units. The model of cells judges fewer better,
# since it sees the rest of their rows.
MIN_CELLS = 2.5
# Converted values must resemble the others. Their medians may differ by this many deviations beyond chance.
ALLOWANCE = 0.5
# A conversion is suggested for a typed number only if it lies within this many deviations of the column's centre.
FAR = 5.0
# A typed unit is the column's own this many times as often as it is any one other.
OWN_UNIT_ODDS = 20.0


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") if abs(value) < 1000 else round(value) for value in values]


@dataclass(frozen=True)
class UnitMixture:
    """A column whose true values are log Student-t, and are each written in one of several units, or are wild.

    `units` begin with the column's own. `shares` has the share of the cells in each of them, and last the wild ones.
    """

    column: Hashable
    units: tuple[Unit, ...]
    shares: np.ndarray
    centre: float
    deviation: float
    dof: float = 6.0
    wild_scale: float = Slips().wild_scale

    @classmethod
    def fit(cls, column: Hashable, values: np.ndarray) -> Self | None:
        """Fit by EM, or return None if the column is of no known measure or has a single unit."""
        values = values[values > 0]
        values = values[sample_rows(len(values), MAX_FITTED)]
        if len(values) < MIN_VALUES or not (known := measure_of(column, float(np.median(values)))):
            return None
        measure, own = known
        units = (own, *(unit for unit in measure.units if unit != own))
        model = cls(column, units, np.r_[0.9, np.full(len(units), 0.1 / len(units))], 0.0, 1.0)._about(np.log(values))
        for _ in range(4):
            likelihoods = softmax(model._log_densities(values), axis=0)
            # A unit must explain more than one cell, and a wild value stays possible.
            prior_counts = np.r_[1, np.full(len(model.units) - 1, -0.7), 0.5]
            model = replace(model, shares=mixing_weights(likelihoods, model.shares, prior_counts, 10))
            likeliest = model._posterior(values).argmax(axis=0)
            logs = [converted[likeliest == k] for k, converted in enumerate(model._log_converted(values))]
            model = model._about(np.concatenate(logs))._with_best_dof(values)
        kept = [0, *(k for k in range(1, len(units)) if model._resembles(logs[k], logs[0]))]
        if model.shares[kept[1:]].sum() * len(values) < MIN_CELLS - 1:
            return None
        shares = model.shares[[*kept, -1]]
        return replace(model, units=tuple(units[k] for k in kept), shares=shares / shares.sum())

    def _about(self, logs: np.ndarray) -> Self:
        centre = float(np.median(logs))
        return replace(self, centre=centre, deviation=max(float(mad_scale(logs - centre, 0.6)), 1e-3))

    def _with_best_dof(self, values: np.ndarray) -> Self:
        """Choose the tail by likelihood, so that the ill are not taken as wild and their unit can be told."""

        def log_likelihood(model: Self) -> float:
            return logsumexp(model._log_densities(values), axis=0, b=model.shares[:, None]).sum()

        return max((replace(self, dof=dof) for dof in DOFS), key=log_likelihood)

    def _resembles(self, converted: np.ndarray, usual: np.ndarray) -> bool:
        """Whether some converted logs could be a sample of the usual ones, and are not another kind of patient."""
        if len(converted) < 2 or not len(usual):
            return False
        error = 3.5 / np.sqrt(len(converted))
        centre = np.median(converted)
        is_near = abs(centre - np.median(usual)) < (ALLOWANCE + error) * self.deviation
        return bool(is_near and mad_scale(converted - centre) < (1 + ALLOWANCE + error) * self.deviation)

    def _log_converted(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.maximum([unit.to(self.units[0], values) for unit in self.units], 1e-300))

    def _log_densities(self, values: np.ndarray) -> np.ndarray:
        """Return the (units + 1, n) log densities of positive values, up to a constant."""
        logs = self._log_converted(values)
        scores = (logs - self.centre) / self.deviation
        log_sizes = np.log([[unit.size / self.units[0].size] for unit in self.units])
        wild = np.log(Slips(self.wild_scale).wild_density(scores[0])) - logs[0]
        return np.vstack([student_log_density(scores**2, self.dof) - logs + log_sizes, wild])

    def _posterior(self, values: np.ndarray) -> np.ndarray:
        return softmax(self._log_densities(values) + np.log(self.shares)[:, None], axis=0)

    def is_nearer_in(self, unit: Unit, values: np.ndarray) -> np.ndarray:
        """Return the mask of the positive values that are nearest to the centre if they are read in this unit."""
        distances = np.abs(self._log_converted(np.nan_to_num(values)) - self.centre)
        return (values > 0) & (distances.argmin(axis=0) == self.units.index(unit))

    def misentries(self, values: np.ndarray) -> Misentries:
        """List the values for which one other unit is much the likeliest error."""
        rows = np.flatnonzero(values > 0)
        posterior = self._posterior(values[rows])
        is_named = (posterior[1:-1].max(axis=0) > NAMED * posterior[1:].sum(axis=0)) & (posterior[0] < 0.99)
        rows = rows[is_named]
        likeliest = 1 + posterior[1:-1, is_named].argmax(axis=0)
        converted = np.exp(self._log_converted(values[rows])[likeliest, np.arange(len(rows))])
        causes = [IN_UNIT + self.units[k].name for k in likeliest]
        return Misentries.of_column(self.column, rows, 1 - posterior[0, is_named], causes, _rounded(converted))


def _reading(text: str, name: Hashable, scaling: Scaling) -> tuple[str, float | None, bool]:
    """Return the cause for one cell, any suggested value, and whether that is the very number that was typed."""
    if not (typed := read_typed(text, name, scaling.backward(np.zeros(1)).item())):
        return "is not a number", None, False
    values = np.array(typed.values)[:, None]
    scores = scaling.forward(values)[:, 0]
    # The column could be in any unit, so the densities are compared on the log scale.
    log_jacobians = (scaling.log_jacobian(values) + np.log(np.abs(values) + 1e-300))[:, 0]
    log_priors = np.log(OWN_UNIT_ODDS) * np.isclose(typed.values, typed.number)
    chances = softmax(student_log_density(scores**2, dof=6.0) + log_jacobians + log_priors)
    best = chances.argmax()
    cause = f"is typed in {typed.unit}" if typed.unit else "is typed with other text"
    if chances[best] < NAMED or abs(scores[best]) > FAR:
        return cause, None, False
    is_own_unit = bool(np.isclose(typed.values[best], typed.number))
    return cause, typed.number if is_own_unit else _rounded(values[best])[0], is_own_unit


def typed_numbers(column: pd.Series, scaling: Scaling, certainty: float) -> Misentries:
    """List the cells of a numeric column that have digits and yet are not numbers, such as 165cm.

    As entries they are wrong, with the probability `certainty`, unless they are so common as to be a convention. Words
    without a digit, such as "pending", stay empty cells.
    """
    cells = Numerals(as_text(column))
    words = cells.text[cells.is_word]
    words = words[words.str.contains(r"\d")]
    codes, distinct = pd.factorize(words)
    readings = pd.DataFrame(
        [_reading(text, column.name, scaling) for text in distinct], columns=["cause", "value", "is_own"], dtype=object
    ).iloc[codes]
    has_value = readings["value"].notna().to_numpy()
    forms = words.str.lower().str.replace(r"[\d.,\s]+", "0", regex=True)
    forms = forms.where(has_value, "")
    is_common = (forms.map(forms.value_counts()) >= max(CONVENTION * len(column), 5)).to_numpy()
    is_convention = is_common & (readings["is_own"].to_numpy(bool) | ~has_value)
    probability = np.where(is_convention, 0, certainty)
    causes = readings["cause"].to_numpy()
    rows = words.index.to_numpy()
    return Misentries.of_column(column.name, rows, probability, causes, readings["value"], has_value | ~is_convention)
