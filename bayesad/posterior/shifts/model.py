"""The model of one charted series, and each point's probability of being out of control.

In control, a point follows its family at a level and an overdispersion, which are unknown. It is out of control if it
is an isolated anomaly, or lies within a shift of the level. docs/charts.md states the model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from bayesad.posterior.shifts.markov import forward, smooth
from bayesad.stats.glm.families import CHART_FAMILIES, Anomalies, Family
from bayesad.stats.quadrature import MIN_WEIGHT, Nodes
from bayesad.stats.two_groups import RatePrior

# The likelihood is evaluated in pieces of about this many numbers, which bounds the memory.
CHUNK_SIZE = 100_000
# In Phase II, the nodes that have lost their weight are dropped after every so many points.
PRUNING_POINTS = 250
RUN_POINTS = 50

# The sizes of special causes in deviations, with their shares among lasting shifts and among isolated anomalies.
# `tests.benchmarks.charts delays` measures how evenly quick the first shares make the chart over the sizes.
SIZES = (0.5, 1.0, 1.5, 2.0, 3.0, 4.5, 7.0)
SHIFT_SHARES = (0.43, 0.17, 0.13, 0.1, 0.07, 0.04, 0.03)
ISOLATED_SHARES = (0, 0, 0, 0.1, 0.25, 0.25, 0.2)
# The quadrature over p lies at these normal scores of its prior.
RATE_SCORES = np.array([-1.0, 0.5, 2.0, 3.5])
# This share of the points that are out of control are expected to be isolated.
ISOLATED_SHARE = 0.3
# A larger shift is noticed and mended sooner: one of half a deviation lasts 50 points on average, and a large one 10.
ENDING_PER_DEVIATION = 0.04
MAX_ENDING = 0.1


class Series(NamedTuple):
    """The (n,) values of some points, and their sizes in the sense of the family."""

    values: np.ndarray
    sizes: np.ndarray

    def at(self, which: np.ndarray | slice) -> "Series":
        return Series(self.values[which], self.sizes[which])

    def thinned(self, max_points: int) -> "Series":
        """Return at most this many points, in runs that are spread over the series and can show its shifts."""
        n = len(self.values)
        if n <= max_points:
            return self
        starts = np.linspace(0, n - RUN_POINTS, max_points // RUN_POINTS).astype(int)
        return self.at(np.add.outer(starts, np.arange(RUN_POINTS)).ravel())


class ShiftPrior(NamedTuple):
    """The prior of special causes. Its states are in control, then each shift, and last an erratic stretch.

    Attributes
    ----------
    isolated : the prior mean of p, the share of points that are isolated anomalies
    shifts : the sizes that a shift may have, in in-control deviations of a typical point
    isolated_shares : the prior of those sizes for an isolated anomaly. What it leaves of 1 is the share of wild values.
    onsets, endings : by state, the probabilities at each point that it begins and that it ends
    """

    isolated: float
    shifts: np.ndarray
    isolated_shares: np.ndarray
    onsets: np.ndarray
    endings: np.ndarray

    @classmethod
    def of(cls, prior_rate: float, is_one_sided: bool = False) -> Self:
        """Return the prior under which the share `prior_rate` of all points is out of control."""
        signs = [1] if is_one_sided else [1, -1]
        shifts = np.outer(signs, SIZES).ravel()
        isolated_shares = np.tile(ISOLATED_SHARES, len(signs)) / len(signs)
        shares = np.r_[np.tile(SHIFT_SHARES, len(signs)) / len(signs), 1 - sum(SHIFT_SHARES)]
        endings = np.minimum(ENDING_PER_DEVIATION * np.r_[np.abs(shifts), np.inf], MAX_ENDING)
        isolated = ISOLATED_SHARE * prior_rate
        shifted = prior_rate - isolated
        onsets = shifted / (1 - shifted) * shares / np.sum(shares / endings)
        return cls(isolated, shifts, isolated_shares, np.r_[0, onsets], np.r_[0, endings])

    def nodes_at(self, levels: np.ndarray, overdispersions: np.ndarray) -> Nodes:
        """Cross these pairs with the quadrature over p. The weights are its prior, and add to 1 for each pair."""
        return Nodes.crossed(levels, overdispersions, RatePrior.of_mean(self.isolated), RATE_SCORES)

    @property
    def stationary(self) -> np.ndarray:
        """The probabilities of the states in a process that has run for long."""
        shifted = self.onsets / (1 - (1 - self.onsets.sum()) * (1 - self.endings))
        return np.r_[1 - shifted.sum(), shifted[1:]]


class PointProbabilities(NamedTuple):
    """By point, the probability of being out of control, and the parts of that in an upward and a downward shift."""

    out_of_control: np.ndarray
    upward: np.ndarray
    downward: np.ndarray


@dataclass(frozen=True)
class ShiftModel:
    """A family of points with the prior of special causes. `wild` is F1, for values that no shift explains."""

    family_name: str
    typical_size: float
    wild: Anomalies
    prior: ShiftPrior

    @cached_property
    def family(self) -> Family:
        return CHART_FAMILIES[self.family_name]

    def deviations(self, levels: np.ndarray, overdispersions: np.ndarray) -> np.ndarray:
        """Return the standard deviation of a typical point on the scale of the link, which is the unit of a shift."""
        size = np.array(self.typical_size)
        deviations = self.family.information(levels, size, {"overdispersion": overdispersions}) ** -0.5
        # Where events are very rare, one deviation would otherwise be an absurd factor on their rate.
        return deviations if self.family.link == "identity" else np.minimum(deviations, 1.5)

    def likelihood_ratios(self, series: Series, levels: np.ndarray, overdispersions: np.ndarray) -> np.ndarray:
        """Return the likelihoods of the points, along a last axis, relative to the density of a wild value.

        That density has heavy tails and no unknown parameter, so the ratios neither overflow nor vanish together.
        """
        scalars = {"overdispersion": overdispersions[:, None]}
        log_likelihoods = self.family.log_likelihood(series.values, levels[..., None], series.sizes, scalars)
        return np.exp(log_likelihoods - self.family.anomaly_log_density(series.values, series.sizes, self.wild))

    def _emissions(self, series: Series, nodes: Nodes) -> tuple[np.ndarray, np.ndarray]:
        """Return the (nodes, points, states) likelihoods, and the probability that a point in state 0 is normal."""
        prior = self.prior
        in_control, overdispersions, pair_of = nodes.pairs()
        levels = in_control + np.outer(np.r_[0, prior.shifts], self.deviations(in_control, overdispersions))
        rates = nodes.rates[:, None].astype(np.float32)
        emissions = np.empty((len(nodes.levels), len(series.values), len(levels) + 1), np.float32)
        if_in_control = np.empty(emissions.shape[:2], np.float32)
        step = max(CHUNK_SIZE // (len(levels) * len(rates)), 1)
        for start in range(0, len(series.values), step):
            points = slice(start, start + step)
            ratios = self.likelihood_ratios(series.at(points), levels, overdispersions)
            isolated = np.tensordot(prior.isolated_shares, ratios[1:], 1) + 1 - prior.isolated_shares.sum()
            isolated = isolated.astype(np.float32)[pair_of]
            ratios = (1 - rates) * ratios.astype(np.float32)[:, pair_of]
            by_state = ratios + rates * isolated
            emissions[:, points, :-1] = by_state.transpose(1, 2, 0)
            emissions[:, points, -1] = isolated
            if_in_control[:, points] = ratios[0] / by_state[0]
        return emissions, if_in_control

    def _start(self, nodes: Nodes) -> np.ndarray:
        return np.tile(self.prior.stationary, (len(nodes.levels), 1))

    def _by_node(self, states: np.ndarray, if_in_control: np.ndarray) -> np.ndarray:
        """Return the three `PointProbabilities` under each node, as a (3, nodes, points) array."""
        shifted = states[..., 1:-1]
        is_up = self.prior.shifts > 0
        return np.array([1 - states[..., 0] * if_in_control, shifted @ is_up, shifted @ ~is_up]).clip(0, 1)

    def log_likelihoods(self, series: Series, nodes: Nodes) -> np.ndarray:
        """Return the series' log-likelihood at each node, up to a constant, with the special causes summed out."""
        emissions, _ = self._emissions(series, nodes)
        return forward(emissions, self.prior.onsets, self.prior.endings, self._start(nodes))[1].sum(axis=1)

    def in_hindsight(self, series: Series, nodes: Nodes) -> PointProbabilities:
        """Judge each point of a history given all of it (Phase I). `nodes` are the posterior from that history."""
        emissions, if_in_control = self._emissions(series, nodes)
        states, _ = forward(emissions, self.prior.onsets, self.prior.endings, self._start(nodes))
        smooth(emissions, self.prior.onsets, self.prior.endings, states)
        return PointProbabilities(*nodes.weights @ self._by_node(states, if_in_control))

    def in_sequence(self, series: Series, nodes: Nodes) -> PointProbabilities:
        """Judge each new point given only those up to it (Phase II). They also go on to inform the nodes' weights."""
        probabilities = np.empty((3, len(series.values)))
        state = self._start(nodes)
        start = 0
        while start < len(series.values):
            points = slice(start, start + PRUNING_POINTS if len(nodes.levels) > 1 else None)
            emissions, if_in_control = self._emissions(series.at(points), nodes)
            filtered, log_densities = forward(emissions, self.prior.onsets, self.prior.endings, state)
            weights = softmax(np.log(nodes.weights)[:, None] + log_densities.cumsum(axis=1), axis=0)
            probabilities[:, points] = (weights * self._by_node(filtered, if_in_control)).sum(axis=1)
            is_kept = weights[:, -1] > MIN_WEIGHT
            nodes = nodes._replace(weights=weights[:, -1]).at(is_kept)
            state = state[is_kept]
            start += emissions.shape[1]
        return PointProbabilities(*probabilities.clip(0, 1))
