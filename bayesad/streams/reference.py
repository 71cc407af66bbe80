"""Fitting the sensing of a process to its reference, and finding the statistics of rows that the fit did not see."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesad.stats.cells import Cells
from bayesad.streams.adjustment.adjustment import Adjusted, Adjustment
from bayesad.streams.adjustment.counters import Counters, as_rises
from bayesad.streams.adjustment.recipe import follow_a_recipe
from bayesad.streams.adjustment.rounding import Rounding
from bayesad.streams.certain_faults import allowed_levels, allowed_silences
from bayesad.streams.clock import Clock, Moments
from bayesad.streams.evidence import statistics
from bayesad.streams.evidence.shapes import Shapes
from bayesad.streams.forecasting.autoregression import Reference, filled, fit_forecaster
from bayesad.streams.forecasting.fleet import Fleet
from bayesad.streams.screening import Episode, far_episodes, mask_of, recording_faults
from bayesad.streams.sensing import Sensing, readings_of
from bayesad.tables.panel.entries import run_starts
from bayesad.tables.scaling import Scaling

# A change of less than this share of a sensor's usual change counts as none.
STILL_SHARE = 0.1
# A sensor that moves fewer times than this, such as a switch, cannot be called stuck.
MIN_MOVES = 20


class Sensed(NamedTuple):
    """A fitted reference.

    Attributes
    ----------
    silences : (d,) the most rows that each sensor may go without a value
    statistics : (n, channels, statistics) of its rows, each by a model that was fitted without it
    stretches : each entity's rows
    baselines : by machine, what its baseline rests on
    set_aside : the episodes that do not shape it
    """

    sensing: Sensing
    silences: np.ndarray
    statistics: np.ndarray
    stretches: list[slice]
    baselines: list[np.ndarray]
    set_aside: list[Episode]


def _still(scaled: np.ndarray) -> np.ndarray:
    changes = [np.abs(np.diff(column[~np.isnan(column)])) for column in scaled.T]
    return np.array(
        [STILL_SHARE * np.median(each) if np.count_nonzero(each) >= MIN_MOVES else -1.0 for each in changes]
    )


@dataclass(frozen=True)
class ProcessReference:
    """(n, d) `values` in their own units, entity after entity, each in order of time."""

    values: np.ndarray
    context: Cells | None
    entity: np.ndarray
    clock: Clock
    moments: Moments
    has_entities: bool
    is_adaptive: bool

    @cached_property
    def stretches(self) -> list[slice]:
        starts = run_starts(self.entity)
        return list(map(slice, starts[:-1], starts[1:]))

    def _counted(self) -> tuple[Counters, np.ndarray]:
        """The counters, and the values with each as its rises. A total that grows along a recipe is part of that."""
        counters = Counters.find(self.values, self.entity)
        others = np.delete(self.values, counters.sensors, axis=1)
        if len(counters.sensors) and others.size and follow_a_recipe([others[rows] for rows in self.stretches]):
            counters = Counters.none()
        rises = [
            as_rises(counters, counters.at_rest(), np.ascontiguousarray(self.values[rows]), self.moments.ticks[rows])[0]
            for rows in self.stretches
        ]
        return counters, np.vstack(rises)

    def _adjusted(
        self, values: np.ndarray, set_aside: list[Episode]
    ) -> tuple[Scaling, np.ndarray, Adjustment, Adjusted]:
        mask = mask_of(set_aside, values.shape)
        values = np.where(mask & ~(mask | np.isnan(values)).all(axis=0), np.nan, values)
        scaling = Scaling.fit(values, np.zeros(values.shape, np.int8), False)
        cells = replace(Cells.of_numbers(scaling.forward(values), steps=scaling.step), context=self.context)
        return scaling, cells.values, *Adjustment.fit(cells, self.clock, self.moments, self.stretches)

    def _faults(self, adjustment: Adjustment, rows: np.ndarray) -> list[Episode]:
        """Levels far from the running median of their entity. A sensor that leaves its curve is at fault each time."""
        targets = {curve.target for curve in adjustment.curves}
        if not adjustment.recipe:
            window = max(max(stretch.stop - stretch.start for stretch in self.stretches) // 2, 50)
            medians = pd.DataFrame(rows).groupby(self.entity).rolling(window, 1, center=True).median()
            rows = rows - medians.to_numpy()
        return [episode for j, column in enumerate(rows.T) for episode in far_episodes(j, column, j in targets)]

    def _baselines(self, fleet: Fleet | None, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Each row's baseline and the factor of its doubt, and what each machine's last baseline rests on."""
        baselines = np.zeros(rows.shape)
        widening = np.ones(len(rows))
        learnt = []
        if fleet:
            for stretch in self.stretches:
                learnt.append(fleet.at_rest())
                baselines[stretch], widening[stretch] = fleet.baselines(learnt[-1], rows[stretch])
        return baselines, widening, learnt

    def fit(self, rng: np.random.Generator) -> Sensed:
        counters, values = self._counted()
        set_aside = recording_faults(values)
        scaling, scaled, adjustment, adjusted = self._adjusted(values, set_aside)
        if faults := self._faults(adjustment, adjusted.rows):
            set_aside += faults
            scaling, scaled, adjustment, adjusted = self._adjusted(values, set_aside)

        rows = adjusted.rows
        fleet = Fleet.fit(filled(rows), self.entity) if self.has_entities and not adjustment.recipe else None
        baselines, widening, learnt = self._baselines(fleet, rows)
        gaps = np.concatenate([np.diff(self.moments.ticks[each], prepend=np.nan) for each in self.stretches])
        spreads = np.median(np.nan_to_num(adjusted.stretches, nan=1.0), axis=0)
        reference = Reference(
            rows, np.nan_to_num(gaps, nan=1.0), baselines, widening, self.entity, scaling.step / spreads
        )
        forecaster, planes = fit_forecaster(reference, allowed_levels(adjustment, rows.shape[1]), self.is_adaptive)

        readings, cleaned = readings_of(scaled, adjusted, planes, forecaster.centre)
        shapes, distances = Shapes.fit(cleaned[: len(rows) * (not self.has_entities)], rng)
        still = _still(scaled)
        held_out = [
            statistics.running_statistics(
                statistics.at_rest(planes.shape[2]),
                np.ascontiguousarray(planes[:, each]),
                np.ascontiguousarray(readings[each]),
                np.ascontiguousarray(scaled[each]),
                np.tile(still, (each.stop - each.start, 1)),
                distances[each],
            )
            for each in self.stretches
        ]

        rounding = Rounding.fit(values, scaling.scale, np.sqrt(forecaster.variances[0]) * scaling.scale)
        next_tick = float(self.moments.ticks[-1] + 1)
        sensing = Sensing(
            counters, scaling, rounding, self.clock, next_tick, adjustment, fleet, forecaster, shapes, still
        )
        silences = allowed_silences(np.isnan(self.values) & ~mask_of(set_aside, rows.shape))
        return Sensed(sensing, silences, np.concatenate(held_out), self.stretches, learnt, set_aside)
