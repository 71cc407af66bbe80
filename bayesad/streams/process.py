"""A process is one set of sensors that are read together. This has its model, and the step that judges its rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.streams.certain_faults import certain_faults
from bayesad.streams.clock import RowTimes
from bayesad.streams.evidence import changes
from bayesad.streams.evidence.changes import ChangeRule, EventProgress, decide
from bayesad.streams.evidence.limit import Limit
from bayesad.streams.evidence.network import Channels, Network, Weighed, weigh
from bayesad.streams.evidence.standardising import ReferenceSummary, network_inputs
from bayesad.streams.evidence.statistics import NAMES, STILL
from bayesad.streams.forecasting.forecast import CENTRE, LEVEL, LEVEL_DEVIATION
from bayesad.streams.sensing import Memory, PreparationState, PreparedRows, SensorModel

_RECENT, _FAST_CONTRAST, _SLOW_CONTRAST = map(NAMES.index, ["level 4", "level 4 - level 64", "level 16 - level 256"])


@dataclass
class StreamView:
    """The running state of a stream as measured from one set of usual levels: the reference's, or those of a change.

    Attributes
    ----------
    past, n_seen : the summaries of the statistics' own past, and the number of rows that they have taken in
    peaks : the state of the network's `restless_terms`
    silences : each sensor's current run of rows without a value
    is_muted : whether a sensor has a change in force, and so cannot alarm again as too quiet, silent or oddly shaped
    """

    memory: Memory
    past: np.ndarray
    n_seen: int
    peaks: np.ndarray
    silences: np.ndarray
    is_muted: np.ndarray


@saved_as("track")
@dataclass
class Track:
    """All the running state of one entity in one process.

    Attributes
    ----------
    place : the state of the steps that prepare rows for the forecast
    limit : this entity's alarm limit, which keeps learning
    view : the stream as measured from the reference's levels
    changed : while a change is in force, the stream as measured from its new levels
    lasting : the progress of the open event towards being a change
    is_accepted : whether the user has accepted a new level as normal
    """

    place: PreparationState
    limit: Limit
    view: StreamView
    changed: StreamView | None
    lasting: EventProgress
    is_accepted: bool = False


class ViewOutput(NamedTuple):
    """What one `StreamView` makes of n rows: the networks' answers, and what is needed to word an alarm.

    Attributes
    ----------
    bands : (n, 4, d) the adjusted forecasts, their deviations, the usual levels and their deviations
    details : (n, 3, d) each sensor's recent level in deviations, and its runs of unchanged rows and of empty rows
    """

    weighed: Weighed
    bands: np.ndarray
    details: np.ndarray

    def part(self, rows: slice) -> "ViewOutput":
        return ViewOutput(Weighed(*(array[rows] for array in self.weighed)), self.bands[rows], self.details[rows])

    def copy(self) -> "ViewOutput":
        return ViewOutput(Weighed(*(array.copy() for array in self.weighed)), self.bands.copy(), self.details.copy())

    def overwrite(self, rows: slice, source: "ViewOutput") -> None:
        """Fill `rows` from the first rows of `source`. The usual levels and their deviations stay as they are."""
        count = rows.stop - rows.start
        for array, replacement in zip(self.weighed, source.weighed, strict=True):
            array[rows] = replacement[:count]
        self.bands[rows, :CENTRE] = source.bands[:count, :CENTRE]
        self.details[rows] = source.details[:count]


@compiled
def _details(statistics: np.ndarray, steadiness: np.ndarray, silences: np.ndarray) -> np.ndarray:
    """Return the `details` of a `ViewOutput`.

    A restless sensor has no fixed level, so it is compared with its slower running means, once those differ.
    """
    n, d = silences.shape
    details = np.empty((n, 3, d), np.float32)
    for t in range(n):
        for j in range(d):
            contrast = statistics[t, j, _FAST_CONTRAST] + statistics[t, j, _SLOW_CONTRAST]
            details[t, 0, j] = statistics[t, j, _RECENT] if steadiness[j, 0] > 0.5 or contrast == 0 else contrast
            details[t, 1, j] = statistics[t, j, STILL] ** 2
            details[t, 2, j] = silences[t, j]
    return details


@innermost
def _blank_unjudged(values: np.ndarray, certain: np.ndarray, weighed: Weighed) -> None:
    """Take away the answers of each row that has neither a value nor a certain fault."""
    for t in range(len(values)):
        is_judged = False
        for j in range(values.shape[1]):
            is_judged |= certain[t, j] != 0 or not np.isnan(values[t, j])
        if not is_judged:
            weighed.odds[t] = weighed.scores[t] = weighed.evidence[t] = np.nan


class JudgedRows(NamedTuple):
    """A process's answers for n rows.

    Attributes
    ----------
    in_force, p_values : by the view in force, which raises the alarms. The usual levels are always the reference's.
    by_reference : by the reference's view, which a change does not excuse. It gives the probability and the score.
    in_event, in_change, settles : whether an event is open, a change is in force, and an event becomes a change there
    departures : (n, d) the adjusted rows less the reference's usual levels
    """

    prepared: PreparedRows
    in_force: ViewOutput
    p_values: np.ndarray
    by_reference: Weighed
    in_event: np.ndarray
    in_change: np.ndarray
    settles: np.ndarray
    departures: np.ndarray


@dataclass(frozen=True)
class Process:
    """The fitted model of a set of sensors. It holds no row of the reference.

    `sensing` turns readings into statistics, `usual` standardises those, and `channels` tune the networks that weigh
    them. Each entity starts from a copy of `limit`. `carried` has the lag-1 autocorrelation of each sensor's level.
    """

    sensing: SensorModel
    usual: ReferenceSummary
    channels: Channels
    allowed_silences: np.ndarray
    limit: Limit
    carried: np.ndarray
    rule: ChangeRule

    @property
    def periods(self) -> list[float]:
        return [cycle.period for cycle in self.sensing.adjustment.cycles]

    def new_view(self) -> StreamView:
        d = self.sensing.n_sensors
        return StreamView(
            memory=self.sensing.empty_memory(),
            past=self.usual.summaries.copy(),
            n_seen=0,
            peaks=self.channels.initial_state(),
            silences=np.zeros(d),
            is_muted=np.zeros(d, bool),
        )

    def start(self, learnt: np.ndarray | None = None) -> Track:
        """Return a new entity's state. A machine of the reference passes the `Fleet` state that it had `learnt`."""
        lasting = EventProgress.none(len(self.usual.units), self.limit)
        return Track(self.sensing.start(learnt), self.limit.copy(), self.new_view(), changed=None, lasting=lasting)

    def accept(self, track: Track) -> None:
        """Learn the usual levels anew from the next rows. The cycles' phases and the limit stay as they are."""
        track.view = self.new_view()
        track.view.memory.level.counts[:] = 0
        track.changed = None
        track.is_accepted = True
        track.lasting = EventProgress.none(len(self.usual.units), self.limit)

    def _channels_in(self, view: StreamView) -> Channels:
        """Return the channels with changed sensors taken as restless, since the reference cannot vouch for them."""
        if not np.count_nonzero(view.is_muted):
            return self.channels
        steadiness = self.channels.steadiness.copy()
        steadiness[: len(view.is_muted)][view.is_muted] = 0
        return self.channels._replace(steadiness=steadiness)

    def _weigh(self, network: Network, view: StreamView, prepared: PreparedRows) -> ViewOutput:
        """Advance `view` through the rows: forecast them, standardise their statistics, and run the networks."""
        d = self.sensing.n_sensors
        planes, statistics = self.sensing.statistics(view.memory, prepared)
        is_coarse = prepared.is_coarse
        has_muted = np.count_nonzero(view.is_muted)
        if has_muted:
            is_coarse = is_coarse | view.is_muted
            statistics[:, :d][:, view.is_muted, STILL:] = np.nan
            statistics[:, d:] = np.nan
        inputs = network_inputs(self.usual, view.past, view.n_seen, statistics, is_coarse)
        view.n_seen += len(inputs)
        certain, silences = certain_faults(
            self.allowed_silences, self.sensing.forecaster.max_levels, view.silences, prepared.values, planes[LEVEL]
        )
        if has_muted:
            certain[:, view.is_muted] = 0
        weighed = weigh(network, self._channels_in(view), view.peaks, inputs, certain)
        _blank_unjudged(prepared.values, certain, weighed)
        details = _details(statistics, self.channels.steadiness, silences)
        bands = planes[: LEVEL_DEVIATION + 1, :, :d].transpose(1, 0, 2)
        return ViewOutput(weighed, bands, details)

    def changed_view(self, track: Track) -> StreamView:
        """Return a view in which the changed sensors' levels and spreads are learnt anew and follow the stream."""
        view = self.new_view()
        view.is_muted[:] = track.lasting.is_changed[: self.sensing.n_sensors]
        view.memory.level.follows[view.is_muted] = True
        view.memory.level.counts[view.is_muted | track.is_accepted] = 0
        return view

    def step(
        self,
        network: Network,
        track: Track,
        values: np.ndarray,
        context: Cells | None,
        row_times: RowTimes,
        alpha: float,
    ) -> JudgedRows:
        """Advance `track` through one or more rows of (n, d) values in their own units."""
        n = len(values)
        prepared = self.sensing.prepare(track.place, values, context, row_times)
        by_reference = in_force = self._weigh(network, track.view, prepared)
        p_values = np.full(n, np.nan)
        in_event, in_change, settles = np.zeros((3, n), bool)
        # Each pass runs until the view in force has to be replaced.
        start = 0
        while start < n:
            rows = slice(start, start + self.rule.most_rows if track.changed else n)
            current = unchanged = by_reference.part(rows) if n > 1 else by_reference
            if track.changed:
                current = self._weigh(network, track.changed, prepared.part(rows))
                # A row that is back at the reference's level is no new fault.
                np.maximum(current.weighed.normal, unchanged.weighed.normal, out=current.weighed.normal)
                np.minimum(current.weighed.evidence, unchanged.weighed.evidence, out=current.weighed.evidence)
            n_taken, outcome = decide(
                self.rule,
                self._channels_in(track.changed or track.view).steadiness,
                track.limit,
                track.lasting,
                alpha,
                current.weighed,
                unchanged.weighed,
                p_values[rows],
                in_event[rows],
            )
            rows = slice(start, start + n_taken)
            start += n_taken
            if track.changed:
                in_change[rows] = True
                if in_force is by_reference:
                    in_force = by_reference.copy()
                in_force.overwrite(rows, current)
            if outcome in (changes.HAS_SETTLED, changes.HAS_MOVED_ON):
                settles[start - 1] = outcome == changes.HAS_SETTLED
                in_change[start - 1] = True
                track.changed = self.changed_view(track)
            elif outcome == changes.HAS_PASSED:
                track.changed = None
        # While a sensor's silence is the change in force, its empty rows are no surprise.
        p_values[np.isnan(p_values) & ~np.isnan(by_reference.weighed.odds)] = 1
        return JudgedRows(
            prepared=prepared,
            in_force=in_force,
            p_values=p_values,
            by_reference=by_reference.weighed,
            in_event=in_event,
            in_change=in_change,
            settles=settles,
            departures=prepared.rows - by_reference.bands[:, CENTRE],
        )
