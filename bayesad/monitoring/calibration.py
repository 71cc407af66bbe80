"""From each family's evidence to one score, its p-value, and a probability that agrees with that."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesad.calibration.null import NullDistribution
from bayesad.compiling import compiled
from bayesad.io.records import saved_as
from bayesad.monitoring.faults import OFF_CURVE, SUDDEN, FaultStates, filter_faults

IDEAL_ROWS, MAX_IDEAL_SENSORS = 20_000, 4
SHARES = np.r_[1, 0.99, 0.9, 0.7, np.geomspace(0.5, 5e-4, 14)]
# Minus the logs of the p-values at which a null is tabulated.
SURPRISES = np.r_[np.linspace(0, 12, 121), np.geomspace(13, 690, 30)]
MIN_SLOPE, MAX_SLOPE = 0.25, 4.0
ALPHAS = np.geomspace(1e-3, 0.1, 7)
# A family's share of the false alarms is this power of the length of its runs: 0 for equal alarms, 1 for equal events.
POWER = 0.6
# A family's null has a degree of freedom for every so many of those lengths in the reference.
STRETCH, MIN_DOF = 5.0, 4.0


def count_events(alarms: np.ndarray, max_lull: int) -> int:
    return int(np.sum(np.diff(np.r_[-np.inf, np.flatnonzero(alarms)]) > max_lull + 1))


def null_curve(held_out: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """The scores at `SURPRISES`, from the reference's own and from those of a longer record resampled from it.

    The second knows the tail better. Past its reach the tail is exponential: true log odds have a slope of 1 there, and
    those of a model that is not quite true a steeper one. The first alone knows of slow wandering, so its excess is
    added, as far as one chance excursion would not give that.
    """
    end = np.log(max(min(len(resampled) / 40, len(held_out) / 3), 20))
    low, high = np.quantile(resampled, -np.expm1([2 - end, -end]))
    beyond = np.clip((high - low) / 2, 1, MAX_SLOPE) * np.maximum(SURPRISES - end, 0)
    curve = np.quantile(resampled, -np.expm1(-np.minimum(SURPRISES, end))) + beyond
    shown = np.minimum(SURPRISES, np.log(max(len(held_out) / 15, 10)))
    excess = np.quantile(held_out, -np.expm1(-shown)) - np.interp(shown, SURPRISES, curve)
    length = min(len(held_out), len(resampled) // 8)
    pieces = resampled[: len(resampled) // length * length].reshape(-1, length)
    noise = np.quantile(pieces, -np.expm1(-shown), axis=1).std(axis=1) * np.sqrt(length / len(held_out))
    # Tied scores must not share a small p-value.
    least = MIN_SLOPE * SURPRISES
    return np.maximum.accumulate(curve + np.maximum(excess - noise, 0) - least) + least


@compiled
def _combine(
    curves: np.ndarray, surprises: np.ndarray, log_shares: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    terms = scores.copy()
    for family in range(len(curves)):
        own = np.ascontiguousarray(scores[:, family])
        terms[:, family] = np.interp(own, curves[family], surprises) + log_shares[family]
    out, kinds = np.empty(len(scores)), np.empty(len(scores), np.int64)
    for t in range(len(scores)):
        top, kinds[t] = terms[t].max(), terms[t].argmax()
        out[t] = top + np.log(np.exp(terms[t] - top).sum())
        # A sensor that has stopped explains whatever else is odd.
        for family in range(len(curves), scores.shape[1]):
            kinds[t] = family if terms[t, family] > 0 else kinds[t]
    return out, kinds


@saved_as("evidence_families")
class Families(NamedTuple):
    """Each family's `null_curve` at `surprises`, and the log of its share of the false alarms.

    The score is minus the log of their harmonic mean p-value, so that a family which suits a process badly cannot drown
    the others. A frozen or dead sensor never occurs in the reference, and adds its odds as they are.
    """

    curves: np.ndarray
    surprises: np.ndarray
    log_shares: np.ndarray

    @classmethod
    def fit(cls, held_out: np.ndarray, resampled: np.ndarray, tempers: np.ndarray, max_lull: int) -> Self:
        """From (rows, families) scores. The shares lie between equal numbers of alarms and equal numbers of events."""
        curves, shares = np.tile(SURPRISES, (OFF_CURVE, 1)), np.zeros(OFF_CURVE)
        trust = np.r_[0, tempers[:, :-1].mean(axis=1), 0, 0]
        for family in range(OFF_CURVE):
            own, drawn = (np.maximum(each[:, family], -50) for each in (held_out, resampled))
            if np.ptp(drawn):
                curves[family], alarms = null_curve(own, drawn), drawn >= np.quantile(drawn, 0.99)
                run = alarms.sum() / count_events(alarms, max_lull)
                # A slow family's null rests on few independent stretches, which widens it as Student's t does a
                # Gaussian.
                dof = max(len(own) / (STRETCH * run), MIN_DOF)
                widened = (
                    dof / 2 * np.expm1(np.minimum(2 * SURPRISES / dof, 3)) * np.maximum(2 * SURPRISES / dof / 3, 1)
                )
                extra = np.maximum(widened - SURPRISES[-1], 0)
                curves[family], shares[family] = (
                    np.interp(widened, SURPRISES, curves[family]) + extra,
                    run ** (POWER * trust[family]),
                )
        return cls(curves, SURPRISES, np.log(shares / max(shares.sum(), 1) + 1e-300))

    def combined(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (n, families) scores, the (n,) score and the family that counts most in it."""
        return _combine(self.curves, self.surprises, self.log_shares, scores)


@saved_as("threshold_tracker")
class Tracker(NamedTuple):
    """Keeps the `share` of each family's scores above its level as it was, by offsets in its `units`.

    Only the first `counted` rows of a run above it count, so that a fault does not become the norm.
    """

    levels: np.ndarray
    units: np.ndarray
    rate: float
    share: float = 0.01
    counted: int = 50
    most: tuple[float, ...] = (3.0, 3.0, 20.0, 3.0, 20.0)


@compiled
def follow(tracker: Tracker, state: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The offset for each score, by Robbins and Monro's steps. `state` has the offsets and the lengths of the runs."""
    out = np.zeros(scores.shape)
    for t in range(len(scores) if tracker.rate else 0):
        for k in range(len(tracker.levels)):
            out[t, k] = state[0, k] * tracker.units[k]
            # Faults that were left in the reference make its spikes' null too steep, so that limit may also fall.
            least = 1.5 / tracker.units[k] - 1.5 if k == SUDDEN else 0.0
            is_above = scores[t, k] - out[t, k] > tracker.levels[k]
            state[1, k] = state[1, k] + 1 if is_above else max(min(state[1, k], 2.0 * tracker.counted) - 2, 0.0)
            if state[1, k] <= tracker.counted and np.isfinite(scores[t, k]):
                state[0, k] = min(max(state[0, k] + tracker.rate * (is_above - tracker.share), least), tracker.most[k])
    return out


def _ideal_odds(d: int, prior_rate: float, rng: np.random.Generator) -> np.ndarray:
    """The model's log odds at each of `SHARES` of the rows, were it exactly true. They hardly depend on d."""
    d = min(d, MAX_IDEAL_SENSORS)
    states, errors = FaultStates.of(d, prior_rate), rng.standard_normal((IDEAL_ROWS, d))
    return np.quantile(filter_faults(states, *states.at_rest(), errors, errors > np.inf)[0], 1 - SHARES)


@saved_as("stream_null")
@dataclass(frozen=True)
class StreamNull:
    """The calibration of a stream's scores.

    Attributes
    ----------
    odds : (2, knots) minus the log of a p-value, and the log odds of a fault that a true model gives at that p-value
    leeway : how far a row's log odds may lie from those
    event_rates : (2, knots) the logs of alpha, and of the false events in a row
    """

    families: Families
    null: NullDistribution
    tracker: Tracker
    odds: np.ndarray
    event_rates: np.ndarray
    leeway: float = 2.0

    @classmethod
    def fit(
        cls,
        held_out: np.ndarray,
        resampled: np.ndarray,
        tempers: np.ndarray,
        prior_rate: float,
        rate: float,
        max_lull: int,
        rng: np.random.Generator,
    ) -> Self:
        """From (rows, families) scores, as for `null_curve`. `rate` is the tracker's."""
        families = Families.fit(held_out, resampled, tempers, max_lull)
        own, drawn = (families.combined(each)[0] for each in (held_out, resampled))
        # The families' p-values allow for the reference's wandering already, and a harmonic mean is nearly a p-value.
        null = NullDistribution(np.maximum(null_curve(own, drawn), 0.88 * SURPRISES), -SURPRISES, len(held_out))
        ideal = _ideal_odds(tempers.shape[1] - 1, prior_rate, rng)
        odds = np.array([np.r_[-np.log(SHARES), 700], np.r_[ideal, ideal[-1] + 700 + np.log(SHARES[-1])]])
        events = np.array([count_events(drawn >= np.quantile(drawn, 1 - each), max_lull) for each in ALPHAS]) / len(
            drawn
        )
        rates = np.log([np.r_[1e-12, ALPHAS], np.r_[1e-12 * events[0] / ALPHAS[0], np.maximum.accumulate(events)]])
        low, levels, high = np.transpose(
            [np.interp(-np.log([0.04, 0.01, 0.0025]), SURPRISES, each) for each in families.curves]
        )
        return cls(families, null, Tracker(levels, np.maximum((high - low) / 2, 1), rate), odds, rates)

    def at_rest(self) -> np.ndarray:
        return np.zeros((2, len(self.tracker.levels)))

    @cached_property
    def _surprises(self) -> np.ndarray:
        return -self.null.log_p_values

    def score_at(self, p_value: float) -> float:
        return float(np.interp(-np.log(p_value), self._surprises, self.null.scores))

    def alpha_for(self, events_per_row: float) -> float:
        return float(np.exp(np.interp(np.log(events_per_row), self.event_rates[1], self.event_rates[0])))

    def probability(self, odds: np.ndarray, p_values: np.ndarray) -> np.ndarray:
        """By the model's log odds, kept near to what the same p-value would give if the model were true."""
        usual = np.interp(-np.log(p_values), self.odds[0], self.odds[1])
        return expit(np.minimum(np.maximum(odds, np.minimum(usual - self.leeway, -1)), usual + self.leeway))
