"""Everything that a Monitor learns, its state as rows go by, and the one step that both `run` and `update` take."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesad.detection.reasons import NO_CELLS, RANGE_Z
from bayesad.errors import InputError
from bayesad.io.formatting import format_range, format_seen
from bayesad.io.records import saved_as
from bayesad.monitoring.autoregression import filled, fit_forecaster
from bayesad.monitoring.calibration import StreamCalibration
from bayesad.monitoring.charts import Charts
from bayesad.monitoring.checks import (
    ERRATIC,
    FROZEN,
    NOISIER,
    OUT_OF_RANGE,
    QUIETER,
    SHIFTED,
    CheckScales,
    RunningMeans,
    accumulate,
    at_rest,
    fit_checks,
)
from bayesad.monitoring.clock import Clock, time_order, times_of
from bayesad.monitoring.forecast import Forecaster, History, forecast_rows, no_history
from bayesad.monitoring.seasons import find_season
from bayesad.preprocessing.basis import Basis
from bayesad.preprocessing.cells import Cells
from bayesad.preprocessing.layout import Layout
from bayesad.scorers.context import LocationScale

MIN_ROWS, MAX_ROWS, MAX_SENSORS = 50, 50_000, 500
# An adaptive monitor forgets over about this many rows.
ADAPTIVE_ROWS = 300
_PHRASES = {ERRATIC: "is erratic", NOISIER: "is noisier than usual", QUIETER: "is flatter than usual"}


@saved_as("monitor_state")
@dataclass
class MonitorState:
    history: History
    running: RunningMeans
    calibration: np.ndarray
    rows_seen: int = 0
    last_time: float | None = None
    rows_at_last_time: int = 0


@saved_as("fitted_monitor")
@dataclass(frozen=True)
class FittedMonitor:
    """A fitted monitor. It holds no row of the reference."""

    layout: Layout
    clock: Clock
    context: tuple[Basis, LocationScale] | None
    forecaster: Forecaster
    checks: CheckScales
    calibration: StreamCalibration
    charts: Charts
    n_rows: int
    next_tick: float
    # The most sensors that a reason names, and the most quiet rows between two alarms of one event.
    max_named: int = 3
    max_lull: int = 10

    @classmethod
    def fit(
        cls, table: pd.DataFrame, layout: Layout, adaptive: bool, prior_rate: float, rng: np.random.Generator
    ) -> Self:
        if (count := len(layout.judged.coordinates)) > MAX_SENSORS:
            raise InputError(
                f"Monitor takes up to {MAX_SENSORS} numeric columns, and there are {count:,}. Ignore some."
            )
        layout = layout.require_numbers("Monitor", "A mode belongs in context.").without_categories()
        times = times_of(table, layout.time_column)
        order = time_order(times, len(table))
        cells, values = layout.encode(table)
        is_valid = ~layout.without_breaches(table, values)[0].any(axis=1)
        order = order[(~cells.numbers_only().is_blank() & is_valid)[order]][-MAX_ROWS:]
        if len(order) < MIN_ROWS:
            raise InputError(
                f"Monitor needs a reference of at least {MIN_ROWS} rows, and has {len(order)}. Several hundred are "
                "better."
            )
        cells, times = cells[order], None if times is None else times.iloc[order]
        clock = Clock.fit(layout.time_column, times)
        ticks = pd.Series(clock.ticks(times, len(order))).interpolate(limit_direction="both").to_numpy()
        if not clock.step or (np.diff(ticks) < 0).any():
            clock, ticks = replace(clock, step=0.0, is_calendar=False), np.sort(order).astype(float)

        context = None
        if cells.context is not None:
            basis = Basis.fit(cells.context)
            design = basis.design(cells.context)
            context = basis, LocationScale.fit(design[0], basis.term_of_column, cells, cautious=True)
        adjusted = context[1].apply(*design, cells) if context else cells
        season = find_season(ticks, filled(adjusted.values), clock.calendar_periods)
        forecaster, held_out = fit_forecaster(
            adjusted.values, np.array(ticks), adjusted.steps, season, adaptive / ADAPTIVE_ROWS
        )
        checks = fit_checks(cells.values, held_out, rng)
        calibration = StreamCalibration.fit(
            accumulate(checks, at_rest(checks), cells.values, held_out)[0].max(axis=1), prior_rate, rng
        )
        return cls(
            layout,
            clock,
            context,
            forecaster,
            checks,
            calibration,
            Charts.fit(values[order]),
            len(order),
            ticks[-1] + 1.0,
        )

    def fresh_state(self) -> MonitorState:
        return MonitorState(
            no_history(self.forecaster, self.next_tick), at_rest(self.checks), self.calibration.at_rest()
        )

    def step(
        self, state: MonitorState, values: np.ndarray, context: Cells | None, ticks: np.ndarray, alpha: float
    ) -> dict[str, np.ndarray]:
        """Advance `state` through (n, d) values in their own units, and answer for each row."""
        scaled = np.ascontiguousarray(self.layout.judged.scaling.forward(values))
        shifts, stretches = np.zeros(scaled.shape), np.ones(scaled.shape)
        if self.context and context is not None:
            shifts, stretches = self.context[1].predict(*self.context[0].design(context))
        forecasts = forecast_rows(self.forecaster, state.history, (scaled - shifts) / stretches, ticks)
        by_check, named, blames, fresh = accumulate(self.checks, state.running, scaled, forecasts)
        is_blank = np.isnan(scaled).all(axis=1)
        scores = np.where(is_blank, np.nan, by_check.max(axis=1))
        scores, p_values, probabilities = self.calibration.judge(
            scores, fresh, self.forecaster.follow_rate, state.calibration
        )
        state.rows_seen += len(values)

        alarms, reasons, sensors = p_values <= alpha, np.full(len(values), "", object), np.full(len(values), None)
        reasons[is_blank] = NO_CELLS
        for row in np.flatnonzero(alarms):
            ends = forecasts[0, row] + np.array([[-RANGE_Z], [RANGE_Z]]) * forecasts[1, row]
            ranges = self.layout.judged.scaling.backward(shifts[row] + stretches[row] * ends)
            sensors[row], reasons[row] = self._explain(named[row], blames[row], values[row], ranges)
        return {
            "alarm": alarms,
            "probability": probabilities,
            "p_value": p_values,
            "score": scores,
            "reason": reasons,
            "sensors": sensors,
        }

    def _explain(self, check: int, blames: np.ndarray, values: np.ndarray, ranges: np.ndarray) -> tuple[list[int], str]:
        sizes = np.abs(blames)
        # A ratio of variances is blameless at 1, and the others at 0.
        sizes = np.maximum(sizes - (check in _PHRASES), 0)
        culprits = [
            j for j in np.argsort(-sizes, kind="stable")[: self.max_named].tolist() if sizes[j] >= 0.4 * sizes.max()
        ]
        parts = []
        for j in culprits:
            name, seen = self.layout.label(self.layout.judged.coordinates[j]), format_seen(values[j])
            if check == FROZEN:
                parts.append(f"{name} is frozen: flat for {sizes[j] + 1:.0f} rows")
            elif check == SHIFTED:
                parts.append(f"{name} has shifted {'up' if blames[j] > 0 else 'down'}")
            elif check in _PHRASES:
                parts.append(f"{name} {_PHRASES[check]}")
            elif check == OUT_OF_RANGE:
                parts.append(f"{name} {seen}, outside its usual range")
            elif ranges[0, j] < values[j] < ranges[1, j]:
                parts.append(f"{name} {seen}, out of step with the other sensors")
            else:
                parts.append(f"{name} {seen}, expected {format_range(*ranges[:, j])}")
        return culprits, "; ".join(parts)
