"""One set of sensors that are read together: its model, and the step that takes an entity's state through rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.streams.certain_faults import certain_faults
from bayesad.streams.clock import Moments
from bayesad.streams.evidence import changes
from bayesad.streams.evidence.changes import ChangeRule, Lasting, decide
from bayesad.streams.evidence.limit import Limit, p_values_of
from bayesad.streams.evidence.network import Channels, Network, Weighed, weigh
from bayesad.streams.evidence.standardising import Usual, network_inputs
from bayesad.streams.evidence.statistics import NAMES, STILL
from bayesad.streams.forecasting.forecast import CENTRE, LEVEL, LEVEL_DEVIATION
from bayesad.streams.sensing import Memory, Place, Prepared, Sensing

_RECENT = [NAMES.index(name) for name in ("level 4", "level 4 - level 64", "level 16 - level 256")]


@saved_as("stream_view")
@dataclass
class View:
    """A stream as seen from one idea of normal.

    Attributes
    ----------
    past, n_seen : the summaries of the statistics' own past, and the rows that they have taken in
    peaks : the state of the network's `restless_terms`
    silences : each sensor's rows without a value
    is_muted : whether a sensor has a change in force, so that it is not again too quiet, silent or of an odd shape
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
    """One entity's state. While a change is in force, the stream is also seen from the `changed` level."""

    place: Place
    limit: Limit
    view: View
    changed: View | None
    lasting: Lasting
    is_accepted: bool = False


class Seen(NamedTuple):
    """What one view makes of n rows. The first six fields are those of `Weighed`.

    Attributes
    ----------
    bands : (n, 4, d) the adjusted forecasts and their deviations, and the usual levels and theirs. Those that
        are given out are the reference's.
    details : (n, 3, d) each sensor's recent level in deviations, and its rows without a change and without a value
    """

    odds: np.ndarray
    scores: np.ndarray
    normal: np.ndarray
    evidence: np.ndarray
    by_channel: np.ndarray
    kinds: np.ndarray
    bands: np.ndarray
    details: np.ndarray


class Judged(NamedTuple):
    """What a process says of n rows.

    Attributes
    ----------
    seen, p_values : by the idea of normal that is in force
    odds, scores, first_p_values : by the reference itself, which a change does not excuse
    in_event, in_change, settles : whether an event is open, a change is in force, and an event becomes a change there
    departures : (n, d) of the adjusted rows from the reference's usual levels
    """

    prepared: Prepared
    seen: Seen
    p_values: np.ndarray
    odds: np.ndarray
    scores: np.ndarray
    first_p_values: np.ndarray
    in_event: np.ndarray
    in_change: np.ndarray
    settles: np.ndarray
    departures: np.ndarray


@saved_as("process")
@dataclass(frozen=True)
class Process:
    """It holds no row of the reference. `carried` has the lag-1 autocorrelation of each sensor's level."""

    sensing: Sensing
    usual: Usual
    channels: Channels
    allowed_silences: np.ndarray
    limit: Limit
    carried: np.ndarray
    rule: ChangeRule

    @property
    def periods(self) -> list[float]:
        return [cycle.period for cycle in self.sensing.adjustment.cycles]

    def view(self) -> View:
        d = self.sensing.n_sensors
        past = self.usual.summaries.copy()
        return View(self.sensing.empty_memory(), past, 0, self.channels.at_rest(), np.zeros(d), np.zeros(d, bool))

    def start(self, learnt: np.ndarray | None = None) -> Track:
        """For a machine of the reference, `learnt` is what its baseline rests on."""
        lasting = Lasting.none(len(self.usual.units), self.limit)
        return Track(self.sensing.start(learnt), self.limit.copy(), self.view(), None, lasting)

    def accept(self, track: Track) -> None:
        """The next rows show the new level. The cycles' phases and the limit stay as they are."""
        track.view = self.view()
        track.view.memory.level.counts[:] = 0
        track.changed = None
        track.is_accepted = True
        track.lasting = Lasting.none(len(self.usual.units), self.limit)

    def _channels_in(self, view: View) -> Channels:
        """The reference cannot vouch that a sensor is steady once it has changed."""
        if not view.is_muted.any():
            return self.channels
        steadiness = self.channels.steadiness.copy()
        steadiness[: len(view.is_muted)][view.is_muted] = 0
        return self.channels._replace(steadiness=steadiness)

    def _look(self, network: Network, view: View, prepared: Prepared) -> Seen:
        d = self.sensing.n_sensors
        planes, statistics = self.sensing.statistics(view.memory, prepared)
        is_coarse = prepared.is_coarse
        if view.is_muted.any():
            is_coarse = is_coarse | view.is_muted
            statistics[:, :d][:, view.is_muted, STILL:] = np.nan
            statistics[:, d:] = np.nan
        inputs = network_inputs(self.usual, view.past, view.n_seen, statistics, is_coarse)
        view.n_seen += len(inputs)
        bounds = self.allowed_silences, self.sensing.forecaster.max_levels
        certain, silences = certain_faults(*bounds, view.silences, prepared.values, planes[LEVEL])
        certain[:, view.is_muted] = 0
        weighed = weigh(network, self._channels_in(view), view.peaks, inputs, certain)
        is_unjudged = np.isnan(prepared.values).all(axis=1) & ~certain.any(axis=1)
        weighed.odds[is_unjudged] = weighed.scores[is_unjudged] = weighed.evidence[is_unjudged] = np.nan
        # A restless sensor has no fixed level, so it is up or down from its own running means, once those differ.
        recent = statistics[:, :d, _RECENT[0]]
        contrasts = statistics[:, :d, _RECENT[1]] + statistics[:, :d, _RECENT[2]]
        recent = np.where((self.channels.steadiness[:d, 0] > 0.5) | (contrasts == 0), recent, contrasts)
        details = np.stack([recent, statistics[:, :d, STILL] ** 2, silences], axis=1)
        return Seen(*weighed, planes[: LEVEL_DEVIATION + 1, :, :d].transpose(1, 0, 2), details)

    def changed_view(self, track: Track) -> View:
        """The view in which the changed sensors' levels and spreads are learnt anew, and then follow the stream."""
        view = self.view()
        view.is_muted[:] = track.lasting.is_changed[: self.sensing.n_sensors]
        view.memory.level.follows[view.is_muted] = True
        view.memory.level.counts[view.is_muted | track.is_accepted] = 0
        return view

    def step(
        self, network: Network, track: Track, values: np.ndarray, context: Cells | None, moments: Moments, alpha: float
    ) -> Judged:
        """Advance `track` through one or more rows of (n, d) values in their own units."""
        n = len(values)
        prepared = self.sensing.prepare(track.place, values, context, moments)
        first = seen = self._look(network, track.view, prepared)
        p_values = np.full(n, np.nan)
        in_event, in_change, settles = np.zeros((3, n), bool)
        start = 0
        while start < n:
            rows = slice(start, start + self.rule.most_rows if track.changed else n)
            now = by_reference = Seen(*(part[rows] for part in first))
            if track.changed:
                now = self._look(network, track.changed, prepared.part(rows))
                # A row that is back at the reference's level is no new fault.
                np.maximum(now.normal, by_reference.normal, out=now.normal)
                np.minimum(now.evidence, by_reference.evidence, out=now.evidence)
            state = self.rule, self._channels_in(track.changed or track.view).steadiness, track.limit, track.lasting
            views = Weighed(*now[:6]), Weighed(*by_reference[:6])
            taken, outcome = decide(*state, alpha, *views, p_values[rows], in_event[rows])
            rows = slice(start, start + taken)
            start = start + taken
            if track.changed:
                in_change[rows] = True
                now.bands[:taken, CENTRE:] = by_reference.bands[:taken, CENTRE:]
                seen = Seen(*(part.copy() for part in first)) if seen is first else seen
                for whole, part in zip(seen, now, strict=True):
                    whole[rows] = part[:taken]
            if outcome in (changes.HAS_SETTLED, changes.HAS_MOVED_ON):
                settles[start - 1] = outcome == changes.HAS_SETTLED
                in_change[start - 1] = True
                track.changed = self.changed_view(track)
            elif outcome == changes.HAS_PASSED:
                track.changed = None
        # While a sensor's silence is the change in force, its empty rows are no surprise.
        p_values[np.isnan(p_values) & ~np.isnan(first.odds)] = 1
        departures = prepared.rows - first.bands[:, CENTRE]
        first_p_values = p_values_of(self.limit, first.evidence)
        return Judged(
            prepared, seen, p_values, first.odds, first.scores, first_p_values, in_event, in_change, settles, departures
        )
