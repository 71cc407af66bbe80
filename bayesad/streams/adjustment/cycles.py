"""The cycles of a process: those of the local calendar, and others, whose phase is followed in the data."""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled
from bayesad.streams.clock import Clock, RowTimes
from bayesad.streams.forecasting.seasons import FOLDS, Season, detrended, find_season

MAX_CYCLES = 3
PHASE_STRIDE = 4


class Cycle(NamedTuple):
    """A (phases, d) `template` that repeats every `period` ticks.

    Without a `calendar` the phase is not known, so phases that lie `stride` apart are tried against the rows. `spread`
    is the (d,) variance that the cycle leaves.
    """

    template: np.ndarray
    period: float
    calendar: str
    spread: np.ndarray
    stride: int = PHASE_STRIDE

    def initial_state(self) -> np.ndarray:
        """Return each phase's misfit. They only weakly presume that a stream follows on from the reference."""
        return np.r_[0, np.full(0 if self.calendar else len(self.template) // self.stride - 1, 8.0)]


@compiled
def in_cycle(cycle: Cycle, misfits: np.ndarray, rows: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """Return the cycle's (n, d) values, each at the phase that fitted earlier rows best. This advances `misfits`."""
    n, d = rows.shape
    phases = len(cycle.template)
    out = np.empty(rows.shape)
    offsets = np.empty(rows.shape[1])
    for t in range(n):
        phase = ticks[t] / cycle.period % 1 * phases
        best = misfits.argmin()
        below = int(phase)
        share = phase % 1
        for k in range(len(misfits)):
            first = cycle.template[(below + k * cycle.stride) % phases]
            second = cycle.template[(below + 1 + k * cycle.stride) % phases]
            misfits[k] *= 1 - 1 / max(2 * cycle.period, 100)
            for j in range(d):
                offsets[j] = first[j] + share * (second[j] - first[j])
                if not math.isnan(rows[t, j]):
                    misfits[k] += min((rows[t, j] - offsets[j]) ** 2 / cycle.spread[j], 25.0)
            if k == best:
                out[t] = offsets
    return out


def fit_cycles(
    values: np.ndarray, clock: Clock, row_times: RowTimes, longest: slice
) -> tuple[tuple[Cycle, ...], np.ndarray]:
    """Return the cycles of complete values, and their sum in each row by templates fitted without that row's block.

    Cycles are sought and fitted in the `longest` entity's rows. In the other entities a calendar cycle is placed by the
    time, and any other by following its phase.
    """
    cycles: list[Cycle] = []
    total = np.zeros(values.shape)
    for _ in range(MAX_CYCLES):
        residuals = (values - total)[longest]
        season = find_season(clock, row_times.part(longest), residuals)
        if not season.period or any(np.isclose(season.period, cycle.period, rtol=1e-3) for cycle in cycles):
            break
        ticks = clock.calendar_ticks(season.calendar, row_times)
        residuals = detrended(residuals, max(int(np.ptp(row_times.ticks[longest]) / season.period / 2), 1))
        template = season.template(ticks[longest], residuals)
        seasonal = season.at(template, ticks)
        left = (values - total - seasonal)[longest]
        spread = left.var(axis=0) + left.mean(axis=0) ** 2 + 1e-4
        cycle = Cycle(template, season.period, season.calendar, spread)
        cycles.append(cycle)
        if not season.calendar:
            seasonal = in_cycle(cycle, cycle.initial_state(), values - total, ticks)
        seasonal[longest] = _held_out(season, ticks[longest], residuals)
        total += seasonal
    return tuple(cycles), total


def _held_out(season: Season, ticks: np.ndarray, values: np.ndarray) -> np.ndarray:
    blocks = np.arange(len(values)) * FOLDS // len(values)
    out = np.empty(values.shape)
    for block in range(FOLDS):
        is_held = blocks == block
        template = season.template(ticks[~is_held], values[~is_held])
        out[is_held] = season.at(template, ticks[is_held])
    return out
