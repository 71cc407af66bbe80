"""One set of sensors that are read together: its model, and the step that takes an entity's state through rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.io.records import saved_as
from bayesad.monitoring.adjustment import Adjusted, Adjustment
from bayesad.monitoring.calibration import StreamNull, follow
from bayesad.monitoring.changes import AGE, ALARMS, GOES_ON, HAS_SETTLED, ChangeRule, Lasting, watch
from bayesad.monitoring.clock import Clock, Moments
from bayesad.monitoring.evidence import Evidence, Running, Weighed
from bayesad.monitoring.faults import DEAD, FROZEN, SHIFTED
from bayesad.monitoring.fleet import Fleet
from bayesad.monitoring.forecast import (
    CENTRE,
    DEVIATION,
    ERROR,
    FORECAST,
    LEVEL_DEVIATION,
    RECENT,
    WHITE_ERROR,
    WHITE_LEVEL,
    Forecaster,
    History,
    forecast_rows,
)
from bayesad.monitoring.rounding import Rounding
from bayesad.monitoring.shapes import Shapes, shape_scores
from bayesad.preprocessing.cells import Cells
from bayesad.preprocessing.scaling import Scaling


@saved_as("stream_view")
@dataclass
class View:
    """A stream as seen from one idea of normal. Sensors that are `muted` cannot be too quiet."""

    history: History
    running: Running
    recent: np.ndarray
    muted: np.ndarray


@saved_as("track")
@dataclass
class Track:
    """One entity's state. While a change is in force, the stream is also seen from the `changed` level."""

    tick: float
    phases: tuple[np.ndarray, ...]
    learnt: np.ndarray
    grains: np.ndarray
    offsets: np.ndarray
    view: View
    changed: View | None
    lasting: Lasting
    is_accepted: bool = False


class Prepared(NamedTuple):
    """Rows as the forecast takes them: its five arguments; then the scaled values, and which cells are coarse."""

    rows: np.ndarray
    gaps: np.ndarray
    baselines: np.ndarray
    widening: np.ndarray
    slack: np.ndarray
    scaled: np.ndarray
    is_coarse: np.ndarray

    def part(self, rows: slice) -> "Prepared":
        return Prepared(*(own[rows] for own in self))


class Judged(NamedTuple):
    """What a process says of n rows.

    Attributes
    ----------
    scores, p_values : by the idea of normal that is in force
    probabilities, first_p_values : by the reference itself, which a change does not excuse
    in_change : (n,) bool
    settled : by row at which an event became a change, its age, and the (d,) shifts in units and in deviations
    kinds, blames : the (n,) family of evidence to name, and each sensor's (n, d) signed part in it
    recent : (n, d) a running mean of each level, in deviations
    bands : (4, n, d) scaled forecasts and their deviations, and the usual levels and theirs
    """

    scores: np.ndarray
    p_values: np.ndarray
    probabilities: np.ndarray
    first_p_values: np.ndarray
    in_change: np.ndarray
    settled: dict[int, tuple[int, np.ndarray, np.ndarray]]
    kinds: np.ndarray
    blames: np.ndarray
    recent: np.ndarray
    bands: np.ndarray


@saved_as("process")
@dataclass(frozen=True)
class Process:
    """It holds no row of the reference. `next_tick` is the tick after the reference's last."""

    scaling: Scaling
    rounding: Rounding
    clock: Clock
    next_tick: float
    adjustment: Adjustment
    fleet: Fleet | None
    forecaster: Forecaster
    shapes: Shapes
    evidence: Evidence
    calibration: StreamNull
    rule: ChangeRule

    @property
    def periods(self) -> list[float]:
        return [own.period for own in self.adjustment.cycles]

    def _view(self) -> View:
        muted = np.zeros(len(self.scaling.centre), bool)
        return View(History.empty(self.forecaster), self.evidence.at_rest(), self.shapes.at_rest(), muted)

    def start(self, learnt: np.ndarray | None = None) -> Track:
        """For a machine of the reference, `learnt` is what its baseline rests on."""
        d = len(self.scaling.centre)
        learnt = np.zeros((2, d)) if learnt is None else learnt.copy()
        grains, phases = self.rounding.at_rest(), self.adjustment.at_rest()
        return Track(np.nan, phases, learnt, grains, self.calibration.at_rest(), self._view(), None, Lasting.none(d))

    def alpha_for(self, events_per_row: float) -> float:
        return self.calibration.alpha_for(events_per_row)

    def accept(self, track: Track) -> None:
        """The next rows show the new level. The cycles' phases and the limit stay as they are."""
        factors = track.view.history.factors
        track.view, track.changed, track.is_accepted = self._view(), None, True
        track.view.history.counts[:], track.view.history.factors[:] = 0, np.minimum(factors, 1)
        track.lasting.counts[:] = 0

    def _prepare(
        self, track: Track, values: np.ndarray, context: Cells | None, moments: Moments
    ) -> tuple[Prepared, Adjusted]:
        scaled, n = np.ascontiguousarray(self.scaling.forward(values)), len(values)
        moments, gaps = moments.after(track.tick, self.next_tick)
        adjusted, track.tick = self.adjustment.apply(track.phases, scaled, context, moments), float(moments.ticks[-1])
        baselines, widening = (
            self.fleet.baselines(track.learnt, adjusted.rows) if self.fleet else (np.zeros(scaled.shape), np.ones(n))
        )
        slack = self.rounding.slack(track.grains, values) / self.scaling.unit / adjusted.stretches
        is_coarse = (slack > 0) | (gaps < self.rounding.min_gap)[:, None]
        return Prepared(adjusted.rows, gaps, baselines, widening, slack, scaled, is_coarse), adjusted

    def _look(self, view: View, own: Prepared) -> tuple[Weighed, np.ndarray]:
        rows, scaled = own.rows, own.scaled
        planes = forecast_rows(self.forecaster, view.history, rows, *own[1:5])
        shapes = shape_scores(
            self.shapes, view.recent, np.where(np.abs(planes[ERROR]) > self.forecaster.gross, np.nan, rows)
        )
        weighed = self.evidence.weigh(
            view.running,
            scaled,
            planes[WHITE_ERROR],
            planes[WHITE_LEVEL],
            np.maximum(shapes, 0),
            own.is_coarse | view.muted,
        )
        weighed.scores[np.isnan(own.scaled).all(axis=1) & np.isinf(weighed.scores[:, DEAD])] = np.nan
        return weighed, planes

    def _combined(self, weighed: Weighed, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's score, the family to name, and the sensors' parts in that."""
        scores, kinds = self.calibration.families.combined(weighed.scores - offsets)
        return scores, kinds, weighed.blames[np.arange(len(kinds)), kinds]

    def _changed(self, track: Track, stopped: np.ndarray) -> View:
        """The view from the level and spread at which the open event has settled."""
        view, (_, level, spread, _, errors) = self._view(), track.lasting.moments
        view.history.drift[:], view.history.counts[:] = (
            level,
            np.where(self.forecaster.drift_rates > 0, self.rule.hold, np.inf),
        )
        ratios = np.array([errors, spread]) / self.forecaster.variances
        view.history.factors[:] = np.where(ratios < 0.25, np.maximum(ratios, 0.1), np.maximum(1.2 * ratios, 1))
        view.running.runs[2, stopped] = -1e15
        view.muted |= (
            stopped | (ratios[0] < 0.25) | (ratios[0] > 1.5) | (track.changed.muted if track.changed else False)
        )
        return view

    def step(self, track: Track, values: np.ndarray, context: Cells | None, moments: Moments, alpha: float) -> Judged:
        """Advance `track` through one or more rows of (n, d) values in their own units."""
        own, adjusted = self._prepare(track, values, context, moments)
        weighed, planes = self._look(track.view, own)
        offsets = follow(self.calibration.tracker, track.offsets, weighed.scores)
        scores, kinds, blames = self._combined(weighed, offsets)
        first = self.calibration.null.p_value(scores)
        p_values, in_change, settled, start = first.copy(), np.zeros(len(values), bool), {}, 0
        origin = self.forecaster.centre + own.baselines
        while start < len(values):
            rows = slice(start, start + self.rule.hold if track.changed else len(values))
            seen, seen_planes, p = (scores[rows], kinds[rows], blames[rows]), planes[:, rows], first[rows]
            if track.changed:
                anew, seen_planes = self._look(track.changed, own.part(rows))
                seen = self._combined(anew, offsets[rows])
                np.minimum(seen[0], scores[rows], out=seen[0])
                # A row that is back at the reference's level ends the change, and is no new fault.
                then, now = (
                    np.nan_to_num(np.abs(each[WHITE_LEVEL])).max(axis=1) for each in (planes[:, rows], seen_planes)
                )
                seen[0][(then < 3) & (now > then + 2)] *= 0
                p = self.calibration.null.p_value(seen[0])
            levels = own.rows[rows] - origin[rows]
            tracked = np.array([seen_planes[CENTRE] - origin[rows], levels, own.rows[rows] - seen_planes[FORECAST]])
            taken, outcome = watch(self.rule, track.lasting, alpha, p, first[rows], tracked, bool(track.changed))
            rows, start = slice(start, start + taken), start + taken
            if track.changed:
                scores[rows], kinds[rows], blames[rows] = (part[:taken] for part in seen)
                p_values[rows], planes[:, rows], in_change[rows] = p[:taken], seen_planes[:, :taken], True
            if outcome == HAS_SETTLED:
                before, level = track.lasting.moments[:2]
                sizes = np.abs(level - before) / planes[LEVEL_DEVIATION, start - 1]
                is_clear = sizes > np.maximum(
                    0.4, 4 * np.sqrt(self.forecaster.variances[1] / self.forecaster.variances[0] * 5 / self.rule.hold)
                )
                is_clear |= (blames[start - 1] != 0) & (kinds[start - 1] == SHIFTED)
                shifts = (level - before) * is_clear * adjusted.stretches[start - 1] * self.scaling.unit
                settled[start - 1], in_change[start - 1] = (int(track.lasting.counts[AGE]), shifts, sizes), True
                track.changed = self._changed(track, (blames[start - 1] > 0) & (kinds[start - 1] in (FROZEN, DEAD)))
                track.lasting.counts[[AGE, ALARMS]] = 0
            elif outcome != GOES_ON:
                track.changed = None
        bands = planes[[FORECAST, DEVIATION, CENTRE, LEVEL_DEVIATION]] * adjusted.stretches
        bands[::2] += adjusted.shifts
        return Judged(
            scores,
            p_values,
            self.calibration.probability(weighed.odds, first),
            first,
            in_change,
            settled,
            kinds,
            blames,
            planes[RECENT],
            bands,
        )
