"""From a process's readings to its statistics: what is known of each row is taken out, and the rest is forecast."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.stats.cells import Cells
from bayesad.streams.adjustment.adjustment import Adjusted, Adjustment
from bayesad.streams.adjustment.counters import Counters, as_rises
from bayesad.streams.adjustment.rounding import Rounding
from bayesad.streams.clock import Clock, RowTimes
from bayesad.streams.evidence import statistics
from bayesad.streams.evidence.shapes import Shapes, shape_distances
from bayesad.streams.forecasting.fleet import Fleet
from bayesad.streams.forecasting.forecast import (
    CENTRE,
    FORECAST,
    IS_LONE,
    Forecaster,
    History,
    UsualLevel,
    forecast_rows,
)
from bayesad.tables.scaling import Scaling


@dataclass
class PreparationState:
    """One entity's state in `SensorModel.prepare`, which all its views share.

    `tick` is its last row's. The others are the states of the `Counters` (`totals`), the `Adjustment` (`phases`), the
    `Fleet` (`learnt`) and the `Rounding` (`grains`).
    """

    tick: float
    totals: np.ndarray
    phases: tuple[np.ndarray, ...]
    learnt: np.ndarray
    grains: np.ndarray


class Memory(NamedTuple):
    """One view's state in `SensorModel.statistics`.

    It has the usual `level`, the forecaster's `history`, the running `means`, and the `recent` values for shapes.
    """

    level: UsualLevel
    history: History
    means: np.ndarray
    recent: np.ndarray


class PreparedRows(NamedTuple):
    """n rows, adjusted and ready to be forecast. `forecast_rows` describes the first five fields.

    Attributes
    ----------
    values : (n, d) in their own units
    scaled, shifts, scales : (n, d), for which scaled = shifts + scales × rows
    is_coarse : (n, d) whether a cell has fewer digits than the reference's, or comes sooner after the last
    origins : (n, 2, counters) the readings from which the counters rose, and the steps since
    """

    rows: np.ndarray
    gaps: np.ndarray
    baselines: np.ndarray
    widening: np.ndarray
    slack: np.ndarray
    values: np.ndarray
    scaled: np.ndarray
    shifts: np.ndarray
    scales: np.ndarray
    is_coarse: np.ndarray
    origins: np.ndarray

    def part(self, rows: slice) -> "PreparedRows":
        return PreparedRows(*(array[rows] for array in self))


def readings_of(
    scaled: np.ndarray, adjusted: Adjusted | PreparedRows, planes: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled values less any move of their usual levels, and a copy with lone bad cells forecast."""
    d = len(centre)
    readings = scaled - adjusted.scales * (planes[CENTRE, :, :d] - centre)
    errors = np.where(planes[IS_LONE, :, :d], adjusted.rows - planes[FORECAST, :, :d], 0)
    return readings, readings - adjusted.scales * errors


@dataclass(frozen=True)
class SensorModel:
    """The model that turns a process's readings into statistics, which fields named `sensing` hold.

    It prepares rows (counters, scaling, adjustment, baselines, rounding), and then forecasts them. It holds no row of
    the reference.

    Attributes
    ----------
    next_tick : the tick after the reference's last
    still : (d,) the change that counts as none, which is negative for a sensor that seldom moves
    """

    counters: Counters
    scaling: Scaling
    rounding: Rounding
    clock: Clock
    next_tick: float
    adjustment: Adjustment
    fleet: Fleet | None
    forecaster: Forecaster
    shapes: Shapes
    still: np.ndarray

    @property
    def n_sensors(self) -> int:
        return len(self.still)

    def start(self, learnt: np.ndarray | None) -> PreparationState:
        """Return a new entity's state. A machine of the reference passes the `Fleet` state that it had `learnt`."""
        learnt = np.zeros((2, self.n_sensors)) if learnt is None else learnt.copy()
        return PreparationState(
            tick=np.nan,
            totals=self.counters.initial_state(),
            phases=self.adjustment.initial_state(),
            learnt=learnt,
            grains=self.rounding.initial_state(),
        )

    def empty_memory(self) -> Memory:
        means = statistics.initial_state(self.n_sensors + (self.n_sensors > 1))
        return Memory(
            UsualLevel.of(self.forecaster), History.empty(self.forecaster), means, self.shapes.initial_state()
        )

    def prepare(
        self, state: PreparationState, values: np.ndarray, context: Cells | None, row_times: RowTimes
    ) -> PreparedRows:
        """Adjust (n, d) values in their own units, and advance `state` through them."""
        row_times, gaps = row_times.continuing(state.tick, self.next_tick)
        state.tick = float(row_times.ticks[-1])
        values = np.ascontiguousarray(values)
        rises, origins = as_rises(self.counters, state.totals, values, row_times.ticks)
        scaled = self.scaling.forward(rises)
        rows, shifts, scales = self.adjustment.apply(state.phases, scaled, context, self.clock, row_times)
        if self.fleet:
            baselines, widening = self.fleet.baselines(state.learnt, rows)
        else:
            baselines = np.zeros(rows.shape)
            widening = np.ones(len(rows))
        slack = self.rounding.slack(state.grains, rises) / self.scaling.unit / scales
        is_coarse = (slack > 0) | (gaps < self.rounding.min_gap)[:, None]
        return PreparedRows(
            rows=rows,
            gaps=gaps,
            baselines=baselines,
            widening=widening,
            slack=slack,
            values=values,
            scaled=scaled,
            shifts=shifts,
            scales=scales,
            is_coarse=is_coarse,
            origins=origins,
        )

    def statistics(self, memory: Memory, prepared: PreparedRows) -> tuple[np.ndarray, np.ndarray]:
        """Advance `memory`, and return the planes of the forecast and the (n, channels, statistics)."""
        planes = forecast_rows(
            self.forecaster,
            memory.history,
            memory.level,
            prepared.rows,
            prepared.gaps,
            prepared.baselines,
            prepared.widening,
            prepared.slack,
        )
        # Only the forecast can allow for rounding, so readings with too few digits are not used.
        exact = np.where(prepared.slack > 0, np.nan, prepared.scaled)
        readings, cleaned = readings_of(exact, prepared, planes, self.forecaster.centre)
        shapes = shape_distances(self.shapes, memory.recent, cleaned)
        still = np.where(prepared.is_coarse, -1.0, self.still)
        return planes, statistics.running_statistics(memory.means, planes, readings, prepared.scaled, still, shapes)

    def in_units(self, adjusted: np.ndarray, prepared: PreparedRows) -> np.ndarray:
        """Convert (..., n, d) adjusted values back to the sensors' own units."""
        values = self.scaling.backward(prepared.shifts + prepared.scales * adjusted)
        counters = self.counters.sensors
        values[..., counters] = prepared.origins[:, 0] + prepared.origins[:, 1] * values[..., counters]
        return values
