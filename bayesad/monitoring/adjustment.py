"""What is known of a row before it is forecast: its context, its place in a recipe, curves and cycles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayesad.io.records import saved_as
from bayesad.monitoring.autoregression import filled
from bayesad.monitoring.clock import Moments
from bayesad.monitoring.curves import Curve, fit_curves
from bayesad.monitoring.cycles import Cycle, fit_cycles, in_cycle
from bayesad.monitoring.recipe import Recipe, align
from bayesad.preprocessing.basis import Basis
from bayesad.preprocessing.cells import Cells
from bayesad.scorers.context import LocationScale


class Adjusted(NamedTuple):
    """(n, d) arrays, for which scaled values = shifts + stretches × rows."""

    rows: np.ndarray
    shifts: np.ndarray
    stretches: np.ndarray

    @classmethod
    def of(cls, scaled: np.ndarray) -> Self:
        return cls(scaled, np.zeros(scaled.shape), np.ones(scaled.shape))

    def then(self, shifts: np.ndarray, stretches: np.ndarray | float = 1.0) -> Self:
        return type(self)(
            (self.rows - shifts) / stretches, self.shifts + self.stretches * shifts, self.stretches * stretches
        )


@saved_as("adjustment")
@dataclass(frozen=True)
class Adjustment:
    """The parts are taken out in the order of the fields. Its state is the chances along the recipe, and the phases."""

    context: tuple[Basis, LocationScale] | None
    recipe: Recipe | None
    curves: tuple[Curve, ...]
    cycles: tuple[Cycle, ...]

    @classmethod
    def fit(cls, cells: Cells, moments: Moments, periods: list[float], entities: list[slice]) -> tuple[Self, Adjusted]:
        """Also returns the reference, adjusted."""
        own = cls(None, None, (), ())
        if cells.context is not None:
            basis = Basis.fit(cells.context)
            own = replace(
                own,
                context=(basis, LocationScale.fit(basis.design(cells.context)[0], basis.term_of_column, cells, True)),
            )
        adjusted = own._in_context(cells.values, cells.context)
        if recipe := Recipe.find([adjusted.rows[rows] for rows in entities], cells.steps):
            along = (
                align(recipe, recipe.at_rest(), np.ascontiguousarray(adjusted.rows[rows]))[1:] for rows in entities
            )
            return replace(own, recipe=recipe), adjusted.then(*map(np.vstack, zip(*along, strict=True)))
        own = replace(own, curves=fit_curves(adjusted.rows))
        adjusted = own._on_curves(adjusted, Curve.held_out)
        longest = max(entities, key=lambda rows: rows.stop - rows.start)
        cycles, total = fit_cycles(filled(adjusted.rows), moments, periods, longest)
        return replace(own, cycles=cycles), adjusted.then(total)

    def at_rest(self) -> tuple[np.ndarray, ...]:
        return (self.recipe.at_rest(),) if self.recipe else tuple(own.at_rest() for own in self.cycles)

    def _in_context(self, scaled: np.ndarray, context: Cells | None) -> Adjusted:
        if self.context and context is not None:
            return Adjusted.of(scaled).then(*self.context[1].predict(*self.context[0].design(context)))
        return Adjusted.of(scaled)

    def _on_curves(self, adjusted: Adjusted, predict: Callable[..., Any] = Curve.predict) -> Adjusted:
        if not self.curves:
            return adjusted
        _, shifts, stretches = Adjusted.of(adjusted.rows)
        for curve in self.curves:
            shifts[:, curve.target], stretches[:, curve.target] = predict(curve, adjusted.rows)
        return adjusted.then(shifts, stretches)

    def apply(
        self, state: tuple[np.ndarray, ...], scaled: np.ndarray, context: Cells | None, moments: Moments
    ) -> Adjusted:
        """Advance `state` through one entity's rows."""
        adjusted = self._on_curves(self._in_context(scaled, context))
        if self.recipe:
            return adjusted.then(*align(self.recipe, state[0], adjusted.rows)[1:])
        for cycle, misfits in zip(self.cycles, state, strict=True):
            adjusted = adjusted.then(
                in_cycle(cycle, misfits, adjusted.rows, moments.local if cycle.on_calendar else moments.ticks)
            )
        return adjusted
