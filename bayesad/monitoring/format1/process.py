"""A format 1 monitor, with the methods of today's `Process`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesad.errors import InputError
from bayesad.io.formatting import format_range, format_seen
from bayesad.io.records import saved_as
from bayesad.monitoring.clock import Clock, Moments
from bayesad.monitoring.format1.calibration import StreamCalibration
from bayesad.monitoring.format1.checks import (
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
)
from bayesad.monitoring.format1.forecast import Forecaster, History, forecast_rows, no_history
from bayesad.monitoring.process import Judged
from bayesad.monitoring.words import Words, ranges
from bayesad.preprocessing.basis import Basis
from bayesad.preprocessing.cells import Cells
from bayesad.preprocessing.scaling import Scaling
from bayesad.scorers.context import LocationScale

_PHRASES = {ERRATIC: "is erratic", NOISIER: "is noisier than usual", QUIETER: "is flatter than usual"}


@saved_as("format_1_track")
@dataclass
class Format1Track:
    history: History
    running: RunningMeans
    calibration: np.ndarray
    is_accepted = False


@saved_as("format_1_process")
@dataclass(frozen=True)
class Format1Process:
    scaling: Scaling
    clock: Clock
    context: tuple[Basis, LocationScale] | None
    forecaster: Forecaster
    checks: CheckScales
    calibration: StreamCalibration
    next_tick: float

    @property
    def periods(self) -> list[float]:
        return [self.forecaster.period] * bool(self.forecaster.period)

    def start(self, _: object) -> Format1Track:
        return Format1Track(
            no_history(self.forecaster, self.next_tick), at_rest(self.checks), self.calibration.at_rest()
        )

    def accept(self, _: Format1Track) -> None:
        raise InputError("A monitor that was saved by version 0.1.0 cannot accept a new level. Fit it again.")

    def alpha_for(self, _: float) -> float:
        raise InputError("A monitor that was saved by version 0.1.0 takes alpha, and not false_events. Fit it again.")

    def step(
        self, track: Format1Track, values: np.ndarray, context: Cells | None, moments: Moments, _: float
    ) -> Judged:
        scaled = np.ascontiguousarray(self.scaling.forward(values))
        shifts, stretches = np.zeros(scaled.shape), np.ones(scaled.shape)
        if self.context and context is not None:
            shifts, stretches = self.context[1].predict(*self.context[0].design(context))
        forecasts = forecast_rows(self.forecaster, track.history, (scaled - shifts) / stretches, moments.ticks)
        by_check, named, blames, fresh = accumulate(self.checks, track.running, scaled, forecasts)
        scores = np.where(np.isnan(scaled).all(axis=1), np.nan, by_check.max(axis=1))
        scores, p_values, chances = self.calibration.judge(
            scores, fresh, self.forecaster.follow_rate, track.calibration
        )
        bands = np.array([shifts + stretches * forecasts[0], stretches * forecasts[1]] * 2)
        return Judged(
            scores, p_values, chances, p_values, np.zeros(len(scores), bool), {}, named, blames, 0 * scaled, bands
        )

    def explain(self: Any, words: Words, judged: Judged, row: int, values: np.ndarray) -> tuple[list[int], str]:
        check, blames, (low, _, high) = judged.kinds[row], judged.blames[row], ranges(self, *judged.bands[:2, row])
        # A ratio of variances is blameless at 1, and the others at 0.
        sizes = np.maximum(np.abs(blames) - (check in _PHRASES), 0)
        culprits = [
            j for j in np.argsort(-sizes, kind="stable")[: words.max_named].tolist() if sizes[j] >= 0.4 * sizes.max()
        ]
        parts = []
        for j in culprits:
            name, seen = words.labels[j], format_seen(values[j])
            if check == FROZEN:
                parts.append(f"{name} is frozen: flat for {sizes[j] + 1:.0f} rows")
            elif check == SHIFTED:
                parts.append(f"{name} has shifted {'up' if blames[j] > 0 else 'down'}")
            elif check in _PHRASES:
                parts.append(f"{name} {_PHRASES[check]}")
            elif check == OUT_OF_RANGE:
                parts.append(f"{name} {seen}, outside its usual range")
            elif low[j] < values[j] < high[j]:
                parts.append(f"{name} {seen}, out of step with the other sensors")
            else:
                parts.append(f"{name} {seen}, expected {format_range(low[j], high[j])}")
        return culprits, "; ".join(parts)
