"""From a process's readings to its statistics: what is known of each row is taken out, and the rest is forecast."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.streams.adjustment.adjustment import Adjusted, Adjustment
from bayesad.streams.adjustment.counters import Counters, as_rises
from bayesad.streams.adjustment.rounding import Rounding
from bayesad.streams.clock import Clock, Moments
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


@saved_as("stream_place")
@dataclass
class Place:
    """Where one entity has got to: its last tick, and the states of the counters, adjustment, fleet and rounding."""

    tick: float
    totals: np.ndarray
    phases: tuple[np.ndarray, ...]
    learnt: np.ndarray
    grains: np.ndarray


@saved_as("stream_memory")
class Memory(NamedTuple):
    """What the statistics remember of a stream, as seen from one usual `level`."""

    level: UsualLevel
    history: History
    means: np.ndarray
    recent: np.ndarray


class Prepared(NamedTuple):
    """n rows, ready to be forecast. The first five fields are the arguments of `forecast_rows`.

    Attributes
    ----------
    values : (n, d) in their own units
    scaled, shifts, stretches : (n, d), for which scaled = shifts + stretches × rows
    is_coarse : (n, d) whether a cell has fewer digits than the reference's, or follows the last more closely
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
    stretches: np.ndarray
    is_coarse: np.ndarray
    origins: np.ndarray

    def part(self, rows: slice) -> "Prepared":
        return Prepared(*(field[rows] for field in self))


def readings_of(
    scaled: np.ndarray, adjusted: Adjusted | Prepared, planes: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scaled values less any move of their usual levels; and the same with each lone bad cell at its forecast."""
    d = len(centre)
    readings = scaled - adjusted.stretches * (planes[CENTRE, :, :d] - centre)
    errors = np.where(planes[IS_LONE, :, :d], adjusted.rows - planes[FORECAST, :, :d], 0)
    return readings, readings - adjusted.stretches * errors


@saved_as("sensing")
@dataclass(frozen=True)
class Sensing:
    """It holds no row of the reference.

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

    def start(self, learnt: np.ndarray | None) -> Place:
        """For a machine of the reference, `learnt` is what its baseline rests on."""
        learnt = np.zeros((2, self.n_sensors)) if learnt is None else learnt.copy()
        return Place(np.nan, self.counters.at_rest(), self.adjustment.at_rest(), learnt, self.rounding.at_rest())

    def empty_memory(self) -> Memory:
        means = statistics.at_rest(self.n_sensors + (self.n_sensors > 1))
        return Memory(UsualLevel.of(self.forecaster), History.empty(self.forecaster), means, self.shapes.at_rest())

    def prepare(self, place: Place, values: np.ndarray, context: Cells | None, moments: Moments) -> Prepared:
        """Advance `place` through (n, d) values in their own units."""
        moments, gaps = moments.after(place.tick, self.next_tick)
        place.tick = float(moments.ticks[-1])
        values = np.ascontiguousarray(values)
        rises, origins = as_rises(self.counters, place.totals, values, moments.ticks)
        scaled = self.scaling.forward(rises)
        rows, shifts, stretches = self.adjustment.apply(place.phases, scaled, context, self.clock, moments)
        if self.fleet:
            baselines, widening = self.fleet.baselines(place.learnt, rows)
        else:
            baselines = np.zeros(rows.shape)
            widening = np.ones(len(rows))
        slack = self.rounding.slack(place.grains, rises) / self.scaling.unit / stretches
        is_coarse = (slack > 0) | (gaps < self.rounding.min_gap)[:, None]
        return Prepared(rows, gaps, baselines, widening, slack, values, scaled, shifts, stretches, is_coarse, origins)

    def statistics(self, memory: Memory, prepared: Prepared) -> tuple[np.ndarray, np.ndarray]:
        """Advance `memory`, and return the planes of the forecast and the (n, channels, statistics)."""
        planes = forecast_rows(self.forecaster, memory.history, memory.level, *prepared[:5])
        # Only the forecast can allow for rounding, so readings with too few digits are not used.
        exact = np.where(prepared.slack > 0, np.nan, prepared.scaled)
        readings, cleaned = readings_of(exact, prepared, planes, self.forecaster.centre)
        shapes = shape_distances(self.shapes, memory.recent, cleaned)
        still = np.where(prepared.is_coarse, -1.0, self.still)
        return planes, statistics.running_statistics(memory.means, planes, readings, prepared.scaled, still, shapes)

    def in_units(self, adjusted: np.ndarray, prepared: Prepared) -> np.ndarray:
        """(..., n, d) adjusted values as readings."""
        values = self.scaling.backward(prepared.shifts + prepared.stretches * adjusted)
        counters = self.counters.sensors
        values[..., counters] = prepared.origins[:, 0] + prepared.origins[:, 1] * values[..., counters]
        return values
