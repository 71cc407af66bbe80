"""Fitting a `SensorModel` to a reference, and finding the statistics of the reference's rows by cross-validation."""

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
from bayesad.streams.clock import Clock, RowTimes
from bayesad.streams.evidence import statistics
from bayesad.streams.evidence.shapes import Shapes
from bayesad.streams.forecasting.autoregression import AdjustedReference, filled, fit_forecaster
from bayesad.streams.forecasting.fleet import Fleet
from bayesad.streams.screening import Episode, far_episodes, mask_of, recording_faults
from bayesad.streams.sensing import SensorModel, readings_of
from bayesad.tables.panel.entries import run_starts
from bayesad.tables.scaling import Scaling

# A change of less than this share of a sensor's usual change counts as none.
STILL_SHARE = 0.1
# A sensor that moves fewer times than this, such as a switch, cannot be called stuck.
MIN_MOVES = 20


class FittedReference(NamedTuple):
    """A sensor model, with what else was learnt from the reference in fitting it.

    Attributes
    ----------
    allowed_silences : (d,) the most rows that each sensor may go without a value
    statistics : (n, channels, statistics) of the reference's rows, each by a model that was fitted without that row
    entity_rows : the slice of each entity's rows
    baselines : each machine's `Fleet` state after its last row
    set_aside : the episodes that were left out of the fit
    """

    sensing: SensorModel
    allowed_silences: np.ndarray
    statistics: np.ndarray
    entity_rows: list[slice]
    baselines: list[np.ndarray]
    set_aside: list[Episode]


def _still_thresholds(scaled: np.ndarray) -> np.ndarray:
    """Return, for each sensor, the largest change that counts as none, or -1 if the sensor seldom moves."""
    changes = [np.abs(np.diff(column[~np.isnan(column)])) for column in scaled.T]
    return np.array(
        [STILL_SHARE * np.median(sizes) if np.count_nonzero(sizes) >= MIN_MOVES else -1.0 for sizes in changes]
    )


@dataclass(frozen=True)
class ProcessReference:
    """The reference of one process: (n, d) `values` in their own units, entity after entity, each in time order."""

    values: np.ndarray
    context: Cells | None
    entity: np.ndarray
    clock: Clock
    row_times: RowTimes
    has_entities: bool
    is_adaptive: bool

    @cached_property
    def entity_rows(self) -> list[slice]:
        starts = run_starts(self.entity)
        return list(map(slice, starts[:-1], starts[1:]))

    def _with_rises(self) -> tuple[Counters, np.ndarray]:
        """Find the counters, and return them and the values with each counter replaced by its rises.

        A total that grows along a recipe is left to the recipe.
        """
        counters = Counters.find(self.values, self.entity)
        others = np.delete(self.values, counters.sensors, axis=1)
        if len(counters.sensors) and others.size and follow_a_recipe([others[rows] for rows in self.entity_rows]):
            counters = Counters.none()
        rises = [
            as_rises(
                counters, counters.initial_state(), np.ascontiguousarray(self.values[rows]), self.row_times.ticks[rows]
            )[0]
            for rows in self.entity_rows
        ]
        return counters, np.vstack(rises)

    def _adjusted(
        self, values: np.ndarray, set_aside: list[Episode]
    ) -> tuple[Scaling, np.ndarray, Adjustment, Adjusted]:
        """Scale and adjust the values without the episodes that are set aside, unless a sensor has nothing else."""
        mask = mask_of(set_aside, values.shape)
        values = np.where(mask & ~(mask | np.isnan(values)).all(axis=0), np.nan, values)
        scaling = Scaling.fit(values, np.zeros(values.shape, np.int8), False)
        cells = replace(Cells.of_numbers(scaling.forward(values), steps=scaling.step), context=self.context)
        adjustment, adjusted = Adjustment.fit(cells, self.clock, self.row_times, self.entity_rows)
        return scaling, cells.values, adjustment, adjusted

    def _outlying_episodes(self, adjustment: Adjustment, rows: np.ndarray) -> list[Episode]:
        """Find levels far from their entity's running median. Leaving a curve counts however often it recurs."""
        targets = {curve.target for curve in adjustment.curves}
        if not adjustment.recipe:
            window = max(max(stretch.stop - stretch.start for stretch in self.entity_rows) // 2, 50)
            medians = pd.DataFrame(rows).groupby(self.entity).rolling(window, 1, center=True).median()
            rows = rows - medians.to_numpy()
        return [episode for j, column in enumerate(rows.T) for episode in far_episodes(j, column, j in targets)]

    def _baselines(self, fleet: Fleet | None, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Return each row's baseline and variance inflation, and each machine's `Fleet` state after its last row."""
        baselines = np.zeros(rows.shape)
        widening = np.ones(len(rows))
        learnt = []
        if fleet:
            for stretch in self.entity_rows:
                learnt.append(fleet.initial_state())
                baselines[stretch], widening[stretch] = fleet.baselines(learnt[-1], rows[stretch])
        return baselines, widening, learnt

    def _gaps(self) -> np.ndarray:
        """Return the steps from each row's predecessor, and 1 for an entity's first row."""
        gaps = np.concatenate([np.diff(self.row_times.ticks[rows], prepend=np.nan) for rows in self.entity_rows])
        return np.nan_to_num(gaps, nan=1.0)

    def _statistics(
        self, planes: np.ndarray, readings: np.ndarray, scaled: np.ndarray, still: np.ndarray, distances: np.ndarray
    ) -> np.ndarray:
        """Return the running statistics, started afresh for each entity."""
        by_entity = [
            statistics.running_statistics(
                statistics.initial_state(planes.shape[2]),
                np.ascontiguousarray(planes[:, rows]),
                np.ascontiguousarray(readings[rows]),
                np.ascontiguousarray(scaled[rows]),
                np.tile(still, (rows.stop - rows.start, 1)),
                distances[rows],
            )
            for rows in self.entity_rows
        ]
        return np.concatenate(by_entity)

    def fit(self, rng: np.random.Generator) -> FittedReference:
        # Screen and adjust the values. Outliers show only once they are adjusted, so that may be done twice.
        counters, values = self._with_rises()
        set_aside = recording_faults(values)
        scaling, scaled, adjustment, adjusted = self._adjusted(values, set_aside)
        if outlying := self._outlying_episodes(adjustment, adjusted.rows):
            set_aside += outlying
            scaling, scaled, adjustment, adjusted = self._adjusted(values, set_aside)

        # Fit the machines' baselines, and the forecast about them.
        rows = adjusted.rows
        fleet = Fleet.fit(filled(rows), self.entity) if self.has_entities and not adjustment.recipe else None
        baselines, widening, learnt = self._baselines(fleet, rows)
        spreads = np.median(np.nan_to_num(adjusted.scales, nan=1.0), axis=0)
        reference = AdjustedReference(
            rows=rows,
            gaps=self._gaps(),
            baselines=baselines,
            widening=widening,
            entity=self.entity,
            entity_rows=self.entity_rows,
            rounding_steps=scaling.step / spreads,
        )
        forecaster, planes = fit_forecaster(reference, allowed_levels(adjustment, rows.shape[1]), self.is_adaptive)

        # Find the statistics of the held-out forecasts.
        readings, cleaned = readings_of(scaled, adjusted, planes, forecaster.centre)
        shapes, distances = Shapes.fit(cleaned[:0] if self.has_entities else cleaned, rng)
        still = _still_thresholds(scaled)
        held_out = self._statistics(planes, readings, scaled, still, distances)

        sensing = SensorModel(
            counters=counters,
            scaling=scaling,
            rounding=Rounding.fit(values, scaling.scale, np.sqrt(forecaster.variances[0]) * scaling.scale),
            clock=self.clock,
            next_tick=float(self.row_times.ticks[-1] + 1),
            adjustment=adjustment,
            fleet=fleet,
            forecaster=forecaster,
            shapes=shapes,
            still=still,
        )
        return FittedReference(
            sensing=sensing,
            allowed_silences=allowed_silences(np.isnan(self.values) & ~mask_of(set_aside, rows.shape)),
            statistics=held_out,
            entity_rows=self.entity_rows,
            baselines=learnt,
            set_aside=set_aside,
        )
