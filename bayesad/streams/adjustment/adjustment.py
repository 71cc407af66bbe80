"""What is known of a row before it is forecast: its context, its place in a recipe, states, curves and cycles."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bayesad.scorers.context import LocationScale
from bayesad.stats.cells import Cells
from bayesad.stats.robust.scale import column_quantiles
from bayesad.streams.adjustment.curves import SensorCurve, fit_curves
from bayesad.streams.adjustment.cycles import Cycle, fit_cycles, in_cycle
from bayesad.streams.adjustment.recipe import fit_recipe, follow_a_recipe
from bayesad.streams.adjustment.regimes import Regimes, align
from bayesad.streams.adjustment.states import find_states
from bayesad.streams.clock import Clock, RowTimes
from bayesad.streams.forecasting.autoregression import filled
from bayesad.tables.basis import Basis


class Adjusted(NamedTuple):
    """(n, d) adjusted `rows`, for which scaled values = shifts + scales × rows. A sensor at rest has NaN in `rows`."""

    rows: np.ndarray
    shifts: np.ndarray
    scales: np.ndarray

    @classmethod
    def of(cls, scaled: np.ndarray) -> Self:
        return cls(scaled, np.zeros(scaled.shape), np.ones(scaled.shape))

    def then(self, shifts: np.ndarray, scales: np.ndarray | float = 1.0) -> Self:
        """Standardise the rows further, and compose the new shifts and scales with the earlier ones."""
        return type(self)((self.rows - shifts) / scales, self.shifts + self.scales * shifts, self.scales * scales)

    def in_regimes(self, regimes: Regimes, positions: np.ndarray) -> Self:
        """Standardise each row by the centre and spread of its position in a recipe or among states."""
        moved = self.then(regimes.centres[positions], regimes.spreads[positions])
        # A sensor that rests where it should says nothing of how the process runs.
        moved.rows[regimes.rests[positions] & (np.abs(moved.rows) < 3)] = np.nan
        return moved

    def misfit(self) -> float:
        """Return the negative log likelihood of the scaled values, up to a constant, if the rows are Laplace."""
        sizes = np.nan_to_num(np.abs(self.rows - column_quantiles(self.rows, [0.5]))).mean(axis=0)
        return float(np.nansum(np.log(self.scales * (sizes + 1e-3))))


@dataclass(frozen=True)
class Adjustment:
    """The model of each row's centre and spread. Its parts are taken out in the order of the fields.

    Its state is a tuple: the probabilities of the recipe's positions or of each set of states, and then the misfits of
    each cycle's phases.
    """

    context: tuple[Basis, LocationScale] | None
    recipe: Regimes | None
    states: tuple[Regimes, ...]
    curves: tuple[SensorCurve, ...]
    cycles: tuple[Cycle, ...]

    @classmethod
    def fit(cls, cells: Cells, clock: Clock, row_times: RowTimes, entities: list[slice]) -> tuple[Self, Adjusted]:
        """Return the fitted adjustment, and the reference as adjusted by it."""
        model = cls(context=None, recipe=None, states=(), curves=(), cycles=())
        if cells.context is not None:
            basis = Basis.fit(cells.context)
            regression = LocationScale.fit(basis.design(cells.context)[0], basis.term_of_column, cells, True)
            model = replace(model, context=(basis, regression))
        adjusted = model._in_context(cells.values, cells.context)

        batches = [adjusted.rows[rows] for rows in entities]
        if follow_a_recipe(batches):
            recipe, centres, spreads = fit_recipe(batches, cells.steps)
            return replace(model, recipe=recipe), adjusted.then(centres, spreads)

        longest = max(entities, key=lambda rows: rows.stop - rows.start)
        plain, plain_rows = model._with_curves_and_cycles(adjusted, clock, row_times, longest)
        state_sets = find_states(adjusted.rows, np.repeat(range(len(batches)), [len(batch) for batch in batches]))
        if not state_sets:
            return plain, plain_rows

        # The cost is the negative log probability of the paths through the states.
        path_cost = 0.0
        for regimes, positions in state_sets:
            adjusted = adjusted.in_regimes(regimes, positions)
            path_cost -= np.log(regimes.moves[positions[:-1], np.diff(positions) % len(regimes.start)]).sum()
        model = replace(model, states=tuple(regimes for regimes, _ in state_sets))
        switching, switching_rows = model._with_curves_and_cycles(adjusted, clock, row_times, longest)
        # A strict timetable is better modelled as a cycle, which also detects a state at the wrong hour.
        if plain_rows.misfit() < switching_rows.misfit() + path_cost:
            return plain, plain_rows
        return switching, switching_rows

    def _with_curves_and_cycles(
        self, adjusted: Adjusted, clock: Clock, row_times: RowTimes, longest: slice
    ) -> tuple[Self, Adjusted]:
        model = replace(self, curves=fit_curves(adjusted.rows))
        adjusted = model._on_curves(adjusted, SensorCurve.held_out)
        cycles, total = fit_cycles(filled(adjusted.rows), clock, row_times, longest)
        return replace(model, cycles=cycles), adjusted.then(total)

    @property
    def _regimes(self) -> tuple[Regimes, ...]:
        return (self.recipe,) if self.recipe else self.states

    def initial_state(self) -> tuple[np.ndarray, ...]:
        return *(regimes.start.copy() for regimes in self._regimes), *(cycle.initial_state() for cycle in self.cycles)

    def _in_context(self, scaled: np.ndarray, context: Cells | None) -> Adjusted:
        if self.context and context is not None:
            basis, regression = self.context
            centres, spreads = regression.predict(*basis.design(context))
            return Adjusted.of(scaled).then(centres, spreads)
        return Adjusted.of(scaled)

    def _on_curves(self, adjusted: Adjusted, predict: Callable[..., Any] = SensorCurve.predict) -> Adjusted:
        if not self.curves:
            return adjusted
        _, shifts, scales = Adjusted.of(adjusted.rows)
        for curve in self.curves:
            shifts[:, curve.target], scales[:, curve.target] = predict(curve, adjusted.rows)
        return adjusted.then(shifts, scales)

    def apply(
        self,
        state: tuple[np.ndarray, ...],
        scaled: np.ndarray,
        context: Cells | None,
        clock: Clock,
        row_times: RowTimes,
    ) -> Adjusted:
        """Adjust one entity's scaled rows, and advance `state` through them."""
        adjusted = self._in_context(scaled, context)
        for regimes, probabilities in zip(self._regimes, state, strict=False):
            adjusted = adjusted.in_regimes(regimes, align(regimes, probabilities, np.ascontiguousarray(adjusted.rows)))
        adjusted = self._on_curves(adjusted)
        for cycle, misfits in zip(self.cycles, state[len(self._regimes) :], strict=True):
            adjusted = adjusted.then(
                in_cycle(cycle, misfits, adjusted.rows, clock.calendar_ticks(cycle.calendar, row_times))
            )
        return adjusted
