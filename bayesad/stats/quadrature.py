"""Adaptive quadrature for a contaminated hierarchical model, over its level, its overdispersion and p."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesad.stats.two_groups import RatePrior

# The grid reaches this many posterior deviations each way, and is placed anew this many times.
REACH = 4.2
ROUNDS = 3
# A node is dropped when its posterior weight falls below this.
MIN_WEIGHT = 1e-5


class Nodes(NamedTuple):
    """A posterior as a quadrature rule.

    `levels` and `overdispersions` are those of F0, on the scale of the link, and `rates` is the share p of anomalies.
    """

    levels: np.ndarray
    overdispersions: np.ndarray
    rates: np.ndarray
    weights: np.ndarray

    @classmethod
    def crossed(cls, levels: np.ndarray, overdispersions: np.ndarray, prior: RatePrior, scores: np.ndarray) -> "Nodes":
        """Cross these pairs with the values of p at evenly spaced normal `scores` of its prior, which weighs them."""
        rates = np.minimum(prior.from_normal(scores), 0.5)
        pairs = np.repeat([levels, overdispersions], len(rates), axis=1)
        return cls(*pairs, *np.tile([rates, softmax(-(scores**2) / 2)], len(levels)))

    def at(self, which: np.ndarray | slice) -> "Nodes":
        weights = self.weights[which]
        return Nodes(self.levels[which], self.overdispersions[which], self.rates[which], weights / weights.sum())

    def mean(self) -> "Nodes":
        """Return one node, at the posterior mean of the level, of the added variance and of p."""
        weights = self.weights[None]
        overdispersion = np.sqrt(weights @ self.overdispersions**2)
        return Nodes(weights @ self.levels, overdispersion, weights @ self.rates, np.ones(1))

    def pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the distinct levels and overdispersions, and each node's place among them.

        Nodes that differ only in p share their likelihoods under F0 and F1.
        """
        (levels, overdispersions), places = np.unique(self[:2], axis=1, return_inverse=True)
        return levels, overdispersions, places.ravel()


def _grid(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat(first, len(second)), np.tile(second, len(first))


def adaptive_nodes(
    posterior_on: Callable[[np.ndarray, np.ndarray], Nodes],
    deviations: Callable[[np.ndarray, np.ndarray], np.ndarray],
    coarse: tuple[np.ndarray, np.ndarray],
    n_items: int,
    n_steps: int,
) -> Nodes:
    """Find the best mode on a `coarse` grid of levels and overdispersions, and fit a grid of `n_steps`² to it.

    `deviations` gives the standard deviation of a typical item. `posterior_on` weighs a grid that is even in those
    deviations and in the logarithm of the overdispersion.
    """
    nodes = posterior_on(*_grid(*coarse))
    best = nodes.weights.argmax()
    level = nodes.levels[best]
    log_spread = np.log(nodes.overdispersions[best])
    level_width = 1 / np.sqrt(n_items) + 0.05
    log_spread_width = 0.5
    steps = np.linspace(-REACH, REACH, n_steps)
    for _ in range(ROUNDS):
        # The level is measured in the deviation of each node, which straightens the funnel that few items give.
        offsets, log_spreads = _grid(level_width * steps, log_spread + log_spread_width * steps)
        overdispersions = np.exp(log_spreads)
        nodes = posterior_on(level + offsets * deviations(np.array(level), overdispersions), overdispersions)
        weights = nodes.weights
        level = weights @ nodes.levels
        log_spread = weights @ np.log(nodes.overdispersions)
        offsets = (nodes.levels - level) / deviations(np.array(level), nodes.overdispersions)
        log_offsets = np.log(nodes.overdispersions) - log_spread
        level_width = max(np.sqrt(weights @ offsets**2), level_width / 2.5)
        log_spread_width = max(np.sqrt(weights @ log_offsets**2), log_spread_width / 2.5)
    return nodes.at(nodes.weights > MIN_WEIGHT)
