"""Fitting a process: screen the reference, model it, and set the limits on rows that the model did not see."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesad.monitoring.adjustment import Adjustment
from bayesad.monitoring.autoregression import Reference, filled, fit_forecaster
from bayesad.monitoring.calibration import StreamNull
from bayesad.monitoring.changes import ChangeRule
from bayesad.monitoring.clock import Clock, Moments
from bayesad.monitoring.evidence import Evidence, Tails, run_limits
from bayesad.monitoring.faults import FaultStates
from bayesad.monitoring.fleet import Fleet
from bayesad.monitoring.forecast import ERROR, WHITE_ERROR, WHITE_LEVEL, Forecaster
from bayesad.monitoring.process import Process
from bayesad.monitoring.rounding import Rounding
from bayesad.monitoring.screening import Episode, far_episodes, mask_of, recording_faults
from bayesad.monitoring.shapes import Shapes
from bayesad.preprocessing.cells import Cells
from bayesad.preprocessing.entries import run_starts
from bayesad.preprocessing.scaling import Scaling

MAX_LULL = 10
# An event becomes a change after enough rows to estimate every sensor's new level.
MIN_HOLD, HOLD_PER_SENSOR, MAX_HOLD = 300, 20, 1000
RESAMPLED_CELLS, MIN_RESAMPLED, MAX_RESAMPLED, BLOCK_ROWS = 300_000, 10_000, 40_000, 25
# Of the odds of a fault, the shares of a level out of range and of an odd shape, and how much wider those make scores.
LEVEL_SHARE, SHAPE_SHARE, WIDER = 0.3, 0.1, 3.0
# How fast the limit of a process that drifts follows its scores.
TRACKING_RATE = 0.02
# A sensor whose errors have tails this heavy, or that has a cycle, is no Gaussian process, so its shapes say more.
SHAPED_DOF, MAX_SHAPED_SENSORS = 5, 10
# A sensor that repeats its value in this share of rows cannot be too quiet.
RESTING = 0.5
# The most that a row counts towards a shift of a sensor that creeps, and the deviations that leave a curve.
DRIFTING_TEMPER, OFF_CURVE_LIMIT = 0.3, 4.5
# In the resampled record, the errors of estimation are drawn again after so many rows.
DOUBT_ROWS = 500


class Fitted(NamedTuple):
    """The process, the episodes that were set aside, the rows' held-out p-values, and each entity's baseline."""

    process: Process
    set_aside: list[Episode]
    p_values: np.ndarray
    baselines: list[np.ndarray]


@dataclass(frozen=True)
class ProcessFitting:
    """(n, d) `values` in their own units, entity after entity, each in order of time."""

    values: np.ndarray
    context: Cells | None
    entity: np.ndarray
    clock: Clock
    moments: Moments
    has_entities: bool
    is_adaptive: bool
    prior_rate: float

    @cached_property
    def stretches(self) -> list[slice]:
        starts = run_starts(self.entity)
        return list(map(slice, starts[:-1], starts[1:]))

    def _adjusted(self, set_aside: list[Episode]) -> tuple[Scaling, np.ndarray, Adjustment, np.ndarray, np.ndarray]:
        mask = mask_of(set_aside, self.values.shape)
        values = np.where(mask & ~(mask | np.isnan(self.values)).all(axis=0), np.nan, self.values)
        scaling = Scaling.fit(values, np.zeros(values.shape, np.int8), False)
        cells = replace(Cells.of_numbers(scaling.forward(values), steps=scaling.step), context=self.context)
        adjustment, adjusted = Adjustment.fit(cells, self.moments, self.clock.calendar_periods, self.stretches)
        return (
            scaling,
            cells.values,
            adjustment,
            adjusted.rows,
            scaling.step / np.median(np.nan_to_num(adjusted.stretches, nan=1.0), axis=0),
        )

    def _faults(self, adjustment: Adjustment, rows: np.ndarray) -> list[Episode]:
        """Levels far from the running median of their entity. A sensor that leaves its curve is at fault each time."""
        found, targets = [], {own.target for own in adjustment.curves}
        table = pd.DataFrame(rows)
        window = max(max(own.stop - own.start for own in self.stretches) // 2, 50)
        medians = table.groupby(self.entity).transform(lambda own: own.rolling(window, 1, center=True).median())
        for j, column in enumerate((rows if adjustment.recipe else (table - medians).to_numpy()).T):
            found += far_episodes(j, column, j in targets)
        return found

    def _evidence(
        self, forecaster: Forecaster, held_out: np.ndarray, scaled: np.ndarray, is_empty: np.ndarray
    ) -> Evidence:
        levels, d = np.nan_to_num(held_out[WHITE_LEVEL]).clip(-6, 6), scaled.shape[1]
        carried = np.clip((levels[1:] * levels[:-1]).sum(axis=0) / ((levels**2).sum(axis=0) + 1e-9), 0, 0.995)
        # A level that is forgotten by the next row says nothing that the forecast error does not.
        most = self.prior_rate * LEVEL_SHARE / d
        priors = np.array(
            [
                most * carried**2 * (carried > 0.3),
                np.full(d, self.prior_rate * SHAPE_SHARE / d),
                np.full(d, WIDER),
                np.full(d, most),
            ]
        )
        independent = len(levels) * (1 - carried**2) / (1 + carried**2)
        tails = Tails.fit(held_out[WHITE_ERROR]), Tails.fit(held_out[WHITE_LEVEL], np.maximum(independent, 4))
        # A shift in the errors of a smooth sensor is a trend, which is ordinary if it wanders.
        ceilings = np.minimum(3 * forecaster.variances[0] / forecaster.variances[1], 1)
        ceilings *= np.where(forecaster.drift_rates > 0, DRIFTING_TEMPER * np.isfinite(forecaster.gates), 1)
        rests = (np.diff(scaled, axis=0) == 0).sum(axis=0) >= RESTING * np.isfinite(scaled).sum(axis=0)
        states = FaultStates.of(d, self.prior_rate).tempered(tails[0].normal_scores(held_out[WHITE_ERROR]), ceilings)
        return Evidence(states, *tails, priors, run_limits(scaled, is_empty), rests)

    def _null(
        self, evidence: Evidence, planes: np.ndarray, rate: float, rng: np.random.Generator
    ) -> tuple[StreamNull, np.ndarray]:
        """From the held-out errors, levels and shapes."""
        (_, n, d), quiet = planes.shape, replace(evidence, limits=np.full(evidence.limits.shape, np.inf))

        def scores_of(part: np.ndarray) -> np.ndarray:
            own = np.ascontiguousarray(part)
            return quiet.weigh(quiet.at_rest(), own[0], own[0], own[1], own[2], np.zeros(own[0].shape, bool)).scores

        scores, is_judged = (
            np.concatenate([scores_of(planes[:, own]) for own in self.stretches]),
            ~np.isnan(planes[:2]).all(axis=(0, 2)),
        )
        size = int(np.clip(RESAMPLED_CELLS / d, MIN_RESAMPLED, MAX_RESAMPLED))
        picks = (rng.integers(n, size=(size // BLOCK_ROWS, 1)) + np.arange(BLOCK_ROWS)).ravel() % n
        drawn = planes[:, picks]
        # The weights and centres were estimated, so a stream's errors keep a little of the level, and a little bias.
        doubts = rng.standard_normal((2, size // DOUBT_ROWS + 1, d)).repeat(DOUBT_ROWS, axis=1)[
            :, : len(picks)
        ] / np.sqrt(n)
        wander = 1 + n * (1 / evidence.states.tempers[0, -1] - 1) / min(n / 25, 50) / 2
        drawn[0] += doubts[0] * np.sqrt(wander) + 2 * doubts[1] * np.nan_to_num(drawn[1]).clip(-3, 3) * np.sqrt(
            evidence.priors[0] / evidence.priors[3]
        )
        resampled = scores_of(drawn)[is_judged[picks]]
        null = StreamNull.fit(
            scores[is_judged], resampled, evidence.states.tempers, self.prior_rate, rate, MAX_LULL, rng
        )
        return null, np.where(is_judged, null.null.p_value(null.families.combined(scores)[0]), np.nan)

    def run(self, rng: np.random.Generator) -> Fitted:
        set_aside = recording_faults(self.values)
        scaling, scaled, adjustment, rows, steps = self._adjusted(set_aside)
        if faults := self._faults(adjustment, rows):
            set_aside += faults
            scaling, scaled, adjustment, rows, steps = self._adjusted(set_aside)
        fleet, baselines, widening, learnt = None, np.zeros(rows.shape), np.ones(len(rows)), []
        if self.has_entities and not adjustment.recipe:
            fleet = Fleet.fit(filled(rows), self.entity)
            for own in self.stretches:
                baselines[own], widening[own] = fleet.baselines(first := fleet.at_rest(), rows[own])
                learnt.append(first)
        gaps = np.concatenate(
            [Moments(*(part[own] for part in self.moments)).after(np.nan, 0)[1] for own in self.stretches]
        )
        forecaster, held_out = fit_forecaster(
            Reference(rows, gaps, baselines, widening, self.entity, steps), self.is_adaptive
        )
        is_empty = np.isnan(self.values) & ~mask_of(set_aside, rows.shape)
        evidence = self._evidence(forecaster, held_out, scaled, is_empty)
        # Leaving a curve is a fault however often the reference did it, so that gets no heavy tail.
        for curve in adjustment.curves:
            evidence.level_tails.dofs[curve.target], evidence.level_tails.scales[curve.target] = 1000, 1
            evidence.limits[3, curve.target] = OFF_CURVE_LIMIT
        is_shaped = (evidence.error_tails.dofs <= SHAPED_DOF) | np.any(
            [own.template.any(axis=0) for own in adjustment.cycles], axis=0
        )
        clean = np.where(np.abs(held_out[ERROR]) > forecaster.gross, np.nan, rows)
        shapes, shape_scores = Shapes.fit(
            clean, np.flatnonzero(is_shaped & (not self.has_entities and len(is_shaped) <= MAX_SHAPED_SENSORS)), rng
        )
        is_moving = forecaster.drift_rates.any() or forecaster.scale_rates.any()
        null, p_values = self._null(
            evidence,
            np.array([held_out[WHITE_ERROR], held_out[WHITE_LEVEL], shape_scores]),
            TRACKING_RATE * is_moving,
            rng,
        )
        noises = np.sqrt(forecaster.variances[0]) * scaling.scale
        rule = ChangeRule(int(np.clip(HOLD_PER_SENSOR * rows.shape[1], MIN_HOLD, MAX_HOLD)), MAX_LULL)
        rounding, next_tick = Rounding.fit(self.values, scaling.scale, noises), float(self.moments.ticks[-1] + 1)
        process = Process(
            scaling, rounding, self.clock, next_tick, adjustment, fleet, forecaster, shapes, evidence, null, rule
        )
        return Fitted(process, set_aside, p_values, learnt)
