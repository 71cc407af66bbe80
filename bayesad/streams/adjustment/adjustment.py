"""What is known of a row before it is forecast: its context, its place in a recipe, states, curves and cycles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayesad.records import saved_as
from bayesad.scorers.context import LocationScale
from bayesad.stats.cells import Cells
from bayesad.stats.robust.scale import column_quantiles
from bayesad.streams.adjustment.curves import Curve, fit_curves
from bayesad.streams.adjustment.cycles import Cycle, fit_cycles, in_cycle
from bayesad.streams.adjustment.recipe import fit_recipe, follow_a_recipe
from bayesad.streams.adjustment.regimes import Regimes, align
from bayesad.streams.adjustment.states import find_states
from bayesad.streams.clock import Clock, Moments
from bayesad.streams.forecasting.autoregression import filled
from bayesad.tables.basis import Basis


class Adjusted(NamedTuple):
    """(n, d) arrays, for which scaled values = shifts + stretches × rows. A sensor at rest has NaN in `rows`."""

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

    def at(self, regimes: Regimes, positions: np.ndarray) -> Self:
        moved = self.then(regimes.centres[positions], regimes.spreads[positions])
        # A sensor that rests where it should says nothing of how the process runs.
        moved.rows[regimes.rests[positions] & (np.abs(moved.rows) < 3)] = np.nan
        return moved

    def misfit(self) -> float:
        """Minus the log likelihood of the scaled values, up to a constant, if each sensor's rows were Laplace's."""
        sizes = np.nan_to_num(np.abs(self.rows - column_quantiles(self.rows, [0.5]))).mean(axis=0)
        return float(np.nansum(np.log(self.stretches * (sizes + 1e-3))))


@saved_as("adjustment")
@dataclass(frozen=True)
class Adjustment:
    """The parts are taken out in the order of the fields.

    Its state is the chances of the recipe's positions or of the states, and then the misfits of the cycles' phases.
    """

    context: tuple[Basis, LocationScale] | None
    recipe: Regimes | None
    states: tuple[Regimes, ...]
    curves: tuple[Curve, ...]
    cycles: tuple[Cycle, ...]

    @classmethod
    def fit(cls, cells: Cells, clock: Clock, moments: Moments, entities: list[slice]) -> tuple[Self, Adjusted]:
        """Also returns the reference, adjusted."""
        model = cls(None, None, (), (), ())
        if cells.context is not None:
            basis = Basis.fit(cells.context)
            fit = LocationScale.fit(basis.design(cells.context)[0], basis.term_of_column, cells, True)
            model = replace(model, context=(basis, fit))
        adjusted = model._in_context(cells.values, cells.context)
        batches = [adjusted.rows[rows] for rows in entities]
        if follow_a_recipe(batches):
            recipe, centres, spreads = fit_recipe(batches, cells.steps)
            return replace(model, recipe=recipe), adjusted.then(centres, spreads)
        longest = max(entities, key=lambda rows: rows.stop - rows.start)
        plain = model._with_curves_and_cycles(adjusted, clock, moments, longest)
        found = find_states(adjusted.rows, np.repeat(range(len(batches)), [len(batch) for batch in batches]))
        if not found:
            return plain
        cost = 0.0
        for regimes, positions in found:
            adjusted = adjusted.at(regimes, positions)
            cost -= np.log(regimes.moves[positions[:-1], np.diff(positions) % len(regimes.start)]).sum()
        model = replace(model, states=tuple(regimes for regimes, _ in found))
        switching = model._with_curves_and_cycles(adjusted, clock, moments, longest)
        # A strict timetable is better known as a cycle, which also tells a state at the wrong hour.
        return plain if plain[1].misfit() < switching[1].misfit() + cost else switching

    def _with_curves_and_cycles(
        self, adjusted: Adjusted, clock: Clock, moments: Moments, longest: slice
    ) -> tuple[Self, Adjusted]:
        model = replace(self, curves=fit_curves(adjusted.rows))
        adjusted = model._on_curves(adjusted, Curve.held_out)
        cycles, total = fit_cycles(filled(adjusted.rows), clock, moments, longest)
        return replace(model, cycles=cycles), adjusted.then(total)

    @property
    def _regimes(self) -> tuple[Regimes, ...]:
        return (self.recipe,) if self.recipe else self.states

    def at_rest(self) -> tuple[np.ndarray, ...]:
        return *(regimes.start.copy() for regimes in self._regimes), *(cycle.at_rest() for cycle in self.cycles)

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
        self, state: tuple[np.ndarray, ...], scaled: np.ndarray, context: Cells | None, clock: Clock, moments: Moments
    ) -> Adjusted:
        """Advance `state` through one entity's rows."""
        adjusted = self._in_context(scaled, context)
        for regimes, chances in zip(self._regimes, state, strict=False):
            adjusted = adjusted.at(regimes, align(regimes, chances, np.ascontiguousarray(adjusted.rows)))
        adjusted = self._on_curves(adjusted)
        for cycle, misfits in zip(self.cycles, state[len(self._regimes) :], strict=True):
            adjusted = adjusted.then(in_cycle(cycle, misfits, adjusted.rows, clock.places(cycle.calendar, moments)))
        return adjusted
