"""Two small networks that map a channel's statistics to the odds of a fault (amortised inference).

One holds if the channel is steady, as the simulated Gaussian processes are, and compares it with the reference alone.
The other sees the stream's own past too, and also learnt from restless simulations and from real streams. The traits
of the reference say how probable it is that a channel is steady.
"""

import math
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesad.compiling import compiled, innermost
from bayesad.streams.evidence.products import aligned, multiply
from bayesad.streams.evidence.standardising import FROM_PAST, FROM_REFERENCE
from bayesad.streams.evidence.statistics import STILL

type Weights = Mapping[str, Any]

# The kinds of fault. The network tells the first six apart, and the last two are certain.
SPIKE, SHIFT, NOISIER, FLATTER, STUCK, SHAPE, SILENT, OFF_CURVE = range(8)
# A network's outputs are the log odds of a fault, and then those of each kind that it tells apart.
N_KINDS = 6
N_OUTPUTS = 8
# The widths of its two hidden layers.
LOWER = 32
UPPER = 16
# The number of `restless_terms`.
N_TERMS = 5
# The log odds of a fault that is certain.
CERTAIN = 19.0


@cache
def trained_weights() -> Weights:
    with files(__package__).joinpath("network.npz").open("rb") as file, np.load(file) as archive:
        return dict(archive)


def from_traits(weights: Weights, name: str, traits: Any) -> Any:
    """Apply the named two-layer network to the traits. This also runs on JAX's arrays, in training."""
    hidden = (traits - weights["trait centres"]) / weights["trait spreads"] @ weights[f"{name} 1"]
    hidden = hidden + weights[f"{name} 1 bias"]
    return hidden * (hidden > 0) @ weights[f"{name} 2"] + weights[f"{name} 2 bias"]


class Layers(NamedTuple):
    """The weights of one network, each (inputs, outputs). It reads as many inputs as `first` has rows."""

    first: np.ndarray
    second: np.ndarray
    last: np.ndarray

    @classmethod
    def of(cls, weights: Weights, name: str) -> Self:
        return cls(*(weights[f"{name} {layer}"] for layer in cls._fields))


class Network(NamedTuple):
    """The trained weights and constants that all channels share.

    Attributes
    ----------
    steady, general : the two networks
    restless : the coefficients of `restless_terms`, which give the log odds of a fault in a restless channel
    times : the time constants, in rows, of the departure's peak, the probability's peak and the mean departure
    habit : the mean departure beyond which a departure is taken for a new normal
    boost : the weight of the departure in the evidence for an alarm
    prior : what `prior_rate` adds to the log odds
    alarms_per_event : the mean number of alarms in a false event
    joint_share : the prior odds of a fault that only the T² shows, relative to the odds that the sensors share
    glaring : the input of a level that is about six deviations out
    stuck : a sensor whose rows without a change give an input above this is called stuck
    """

    steady: Layers
    general: Layers
    restless: np.ndarray
    times: np.ndarray
    habit: float
    boost: float
    prior: float
    alarms_per_event: float
    joint_share: float = 0.25
    glaring: float = 3.0
    stuck: float = 2.0

    @classmethod
    def of(cls, weights: Weights, prior: float) -> Self:
        return cls(
            steady=Layers.of(weights, "steady"),
            general=Layers.of(weights, "general"),
            restless=weights["restless"],
            times=weights["times"],
            habit=float(weights["habit"]),
            boost=float(weights["boost"]),
            prior=prior,
            alarms_per_event=float(weights["alarms per event"]),
        )


class Channels(NamedTuple):
    """The parameters that each channel's traits give the networks.

    Attributes
    ----------
    tunings : (2, channels, ...) for each network, the first layer's biases and gains, and the other layers' biases
    steadiness : (channels, 2) the weight of the steady answer in the evidence for an alarm, and in the probability
    """

    tunings: np.ndarray
    steadiness: np.ndarray

    @classmethod
    def of(cls, weights: Weights, traits: np.ndarray) -> Self:
        steadiness = expit(
            weights["sharpness"] * from_traits(weights, "steadiness", traits) - np.array([0, weights["caution"]])
        )
        if len(traits) > 1:
            # The T² of several sensors is as steady as they are.
            steadiness[-1] = steadiness[:-1].mean(axis=0)
        tunings = [from_traits(weights, f"{name} tuning", traits) for name in ("steady", "general")]
        return cls(np.ascontiguousarray(tunings, np.float32), steadiness)

    def initial_state(self) -> np.ndarray:
        """Return each channel's state for `restless_terms`."""
        return np.zeros((len(self.steadiness), 3))


class Weighed(NamedTuple):
    """The networks' answers for n rows.

    Attributes
    ----------
    odds : the log odds of a fault
    scores : the same, without the discount for a departure that has become a habit, so that it keeps its rank
    normal : the probability that a row is normal, which weights it in the limit. It lacks the caution of `odds`.
    evidence, by_channel : the log odds on which alarms are raised, and each channel's part in them
    kinds : each channel's likeliest kind of fault
    """

    odds: np.ndarray
    scores: np.ndarray
    normal: np.ndarray
    evidence: np.ndarray
    by_channel: np.ndarray
    kinds: np.ndarray


@compiled
def outputs_of(layers: Layers, tunings: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return one network's (n, channels, outputs), for (n, channels, inputs)."""
    first = aligned(layers.first)
    second = aligned(layers.second)
    last = layers.last
    out = np.empty((*inputs.shape[:2], N_OUTPUTS), np.float32)
    _fill_outputs(first, second, last, tunings, inputs, np.empty(LOWER, np.float32), np.empty(UPPER, np.float32), out)
    return out


@innermost
def _fill_outputs(
    first: np.ndarray,
    second: np.ndarray,
    last: np.ndarray,
    tunings: np.ndarray,
    inputs: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    out: np.ndarray,
) -> None:
    for t in range(len(inputs)):
        for j in range(len(tunings)):
            multiply(inputs[t, j], first, lower, LOWER)
            for k in range(LOWER):
                lower[k] = max(lower[k] + tunings[j, k], np.float32(0)) * tunings[j, LOWER + k]
            multiply(lower, second, upper, UPPER)
            for k in range(UPPER):
                upper[k] = max(upper[k] + tunings[j, 2 * LOWER + k], np.float32(0))
            multiply(upper, last, out[t, j], N_OUTPUTS)
            for k in range(N_OUTPUTS):
                out[t, j, k] += tunings[j, 2 * LOWER + UPPER + k]


@innermost
def restless_terms(network: Network, state: np.ndarray, inputs: np.ndarray, log_odds: float, terms: np.ndarray) -> None:
    """Write the predictors of the restless regression to `terms`, and advance one channel's `state` by a row.

    `log_odds` is the general network's. Real faults are labelled for some time after they strike, and what goes on for
    long is seldom labelled. So the terms are an intercept, the mean departure of the statistics, its recent peak, the
    probability's recent peak, and the departure's long-run excess.
    """
    departure = math.log1p((inputs[FROM_REFERENCE] + inputs[FROM_PAST]) / 2)
    state[0] = max(state[0] - min(state[0], 1.0) / network.times[0], departure)
    state[1] = max(state[1] * (1 - 1 / network.times[1]), 1 / (1 + math.exp(-log_odds)))
    state[2] += (departure - state[2]) / network.times[2]
    terms[0] = 1.0
    terms[1] = departure
    terms[2] = state[0]
    terms[3] = math.sqrt(state[1])
    terms[4] = max(state[2] - network.habit, 0.0)


@innermost
def _least_odds(inputs: np.ndarray, glaring: float) -> float:
    """Return a floor on a steady channel's log odds, which applies if its level is far out over 1, 4 and 16 rows.

    Such a channel is at fault, however unlike the simulations it is.
    """
    excess = min(inputs[0] + 1, inputs[1], inputs[2]) - glaring
    return glaring * excess if excess > 0 else -math.inf


@innermost
def _p_no_fault(log_odds: float) -> float:
    return 1 / (1 + math.exp(log_odds))


@innermost
def _log_odds(p_no_fault: float) -> float:
    clipped = min(max(p_no_fault, 1e-300), 1 - 1e-12)
    return math.log((1 - clipped) / clipped)


@innermost
def _likeliest_kind(if_steady: np.ndarray, general: np.ndarray, steadiness: float) -> int:
    kind = SPIKE
    best = -math.inf
    for k in range(N_KINDS):
        logit = steadiness * if_steady[1 + k] + (1 - steadiness) * general[1 + k]
        if logit > best:
            kind = k
            best = logit
    return kind


@innermost
def _combine(
    network: Network,
    steadiness: np.ndarray,
    states: np.ndarray,
    inputs: np.ndarray,
    outputs: tuple[np.ndarray, np.ndarray],
    certain: np.ndarray,
    terms: np.ndarray,
    out: Weighed,
) -> None:
    """Fill `out` from the `outputs` of the steady and the general network, mixed by each channel's steadiness."""
    if_steady, general = outputs
    d = certain.shape[1]
    joint_offset = math.log(network.joint_share)
    sensor_offset = -math.log(d)
    for t in range(len(inputs)):
        no_fault = no_departure = out.normal[t] = 1.0
        total_odds = 0.0
        for j in range(len(steadiness)):
            offset = sensor_offset if j < d else joint_offset
            weight = steadiness[j, 0]
            trust = steadiness[j, 1]
            restless_terms(network, states[j], inputs[t, j], general[t, j, 0], terms)
            restless = offset + network.prior
            for k in range(N_TERMS - 1):
                restless += network.restless[k] * terms[k]
            steady = max(if_steady[t, j, 0], _least_odds(inputs[t, j], network.glaring)) + offset
            by_steady = _p_no_fault(steady + network.prior)
            by_restless = _p_no_fault(restless + network.restless[-1] * terms[-1])
            no_fault *= trust * by_steady + (1 - trust) * by_restless
            no_departure *= trust * by_steady + (1 - trust) * _p_no_fault(restless)
            out.normal[t] *= weight * by_steady + (1 - weight) * by_restless

            normal = weight * _p_no_fault(steady) + (1 - weight) * _p_no_fault(general[t, j, 0] + offset)
            evidence = _log_odds(max(normal, 1e-12)) + network.boost * terms[1]
            # A sensor that sticks at another level has shifted too, but "stuck" says more.
            is_stuck = inputs[t, j, STILL] > network.stuck
            out.kinds[t, j] = STUCK if is_stuck else _likeliest_kind(if_steady[t, j], general[t, j], weight)
            if j < d and certain[t, j]:
                out.kinds[t, j] = certain[t, j]
                evidence = max(evidence, CERTAIN) + 10
                no_fault *= math.exp(-CERTAIN)
                no_departure *= math.exp(-CERTAIN)
                out.normal[t] = 0
            out.by_channel[t, j] = evidence
            total_odds += math.exp(evidence)
        out.odds[t] = _log_odds(no_fault)
        out.scores[t] = _log_odds(no_departure)
        out.evidence[t] = math.log(total_odds)


@compiled
def weigh(network: Network, channels: Channels, states: np.ndarray, inputs: np.ndarray, certain: np.ndarray) -> Weighed:
    """Run the networks on (n, channels, inputs), and advance `states`. `certain` is from `certain_faults`."""
    odds, scores, normal, evidence = np.empty((4, len(inputs)))
    by_channel = np.empty(inputs.shape[:2], np.float32)
    kinds = np.empty(inputs.shape[:2], np.int8)
    out = Weighed(odds, scores, normal, evidence, by_channel, kinds)
    if_steady = outputs_of(network.steady, channels.tunings[0], inputs)
    general = outputs_of(network.general, channels.tunings[1], inputs)
    _combine(network, channels.steadiness, states, inputs, (if_steady, general), certain, np.empty(N_TERMS), out)
    return out
