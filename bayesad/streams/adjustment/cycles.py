"""The cycles of a process: those of the local calendar, and others, whose phase is followed in the data."""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled
from bayesad.records import saved_as
from bayesad.streams.clock import Clock, Moments
from bayesad.streams.forecasting.seasons import FOLDS, Season, detrended, find_season

MAX_CYCLES = 3
PHASE_STRIDE = 4


@saved_as("cycle")
class Cycle(NamedTuple):
    """A (phases, d) `template` that repeats every `period` ticks.

    Without a `calendar`, the phases that lie `stride` apart are tried against the rows, and `spread` is the (d,)
    variance that the cycle leaves.
    """

    template: np.ndarray
    period: float
    calendar: str
    spread: np.ndarray
    stride: int = PHASE_STRIDE

    def at_rest(self) -> np.ndarray:
        """Each phase's misfit. A stream may not follow on from the reference, so it is only weakly presumed to."""
        return np.r_[0, np.full(0 if self.calendar else len(self.template) // self.stride - 1, 8.0)]


@compiled
def in_cycle(cycle: Cycle, misfits: np.ndarray, rows: np.ndarray, ticks: np.ndarray) -> np.ndarray:
    """The cycle's (n, d) values, each at the phase that fitted earlier rows best. Advances `misfits`."""
    n, d = rows.shape
    phases = len(cycle.template)
    out = np.empty(rows.shape)
    offsets = np.empty(rows.shape[1])
    for t in range(n):
        now = ticks[t] / cycle.period % 1 * phases
        best = misfits.argmin()
        below = int(now)
        share = now % 1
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
    values: np.ndarray, clock: Clock, moments: Moments, longest: slice
) -> tuple[tuple[Cycle, ...], np.ndarray]:
    """The cycles of complete values, and their sum in each row by templates that were fitted without its block.

    They are sought in the `longest` entity's rows. The calendar's are then fitted to all, and others to that one alone.
    """
    cycles: list[Cycle] = []
    total = np.zeros(values.shape)
    for _ in range(MAX_CYCLES):
        rest = (values - total)[longest]
        season = find_season(clock, Moments(*(part[longest] for part in moments)), rest)
        if not season.period or any(np.isclose(season.period, own.period, rtol=1e-3) for own in cycles):
            break
        ticks = clock.places(season.calendar, moments)
        rest = detrended(rest, max(int(np.ptp(moments.ticks[longest]) / season.period / 2), 1))
        template = season.template(ticks[longest], rest)
        left = (values - total - season.at(template, ticks))[longest]
        cycles.append(Cycle(template, season.period, season.calendar, left.var(axis=0) + left.mean(axis=0) ** 2 + 1e-4))
        own = (
            season.at(template, ticks)
            if season.calendar
            else in_cycle(cycles[-1], cycles[-1].at_rest(), values - total, ticks)
        )
        own[longest] = _held_out(season, ticks[longest], rest)
        total += own
    return tuple(cycles), total


def _held_out(season: Season, ticks: np.ndarray, values: np.ndarray) -> np.ndarray:
    blocks = np.arange(len(values)) * FOLDS // len(values)
    out = np.empty(values.shape)
    for block in range(FOLDS):
        out[blocks == block] = season.at(
            season.template(ticks[blocks != block], values[blocks != block]), ticks[blocks == block]
        )
    return out
