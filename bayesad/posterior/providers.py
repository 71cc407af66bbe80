"""A hierarchical model of the event counts of units, such as hospitals, whose level is a contamination mixture.

An ordinary unit's true rate varies about its expected one by the overdispersion τ, on the logit scale. An outlier's is
shifted as well. docs/rates.md states the model.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import betainc, betaincinv, expit, logit, logsumexp, ndtr, softmax

from bayesad.randomness import sample_rows
from bayesad.stats.glm.families import BetaBinomialFamily
from bayesad.stats.quadrature import Nodes, adaptive_nodes
from bayesad.stats.sampling.credible import LEVEL, credible_quantiles
from bayesad.stats.sampling.smc import systematic_sample
from bayesad.stats.two_groups import RatePrior

FAMILY = BetaBinomialFamily()
# τ has a half-Cauchy prior with this scale.
OVERDISPERSION_SCALE = 0.1
# An outlier's odds are about one of these factors higher or lower, with these shares and deviations of its logarithm.
FACTORS = (1.5, 2.0, 3.0, 5.0, 20.0)
FACTOR_SHARES = (0.15, 0.35, 0.3, 0.15, 0.05)
FACTOR_DEVIATIONS = (0.15, 0.15, 0.2, 0.3, 1.0)
# Where ordinary units differ widely, an outlier lies at least this many times τ away.
MIN_DISTANCE = 2.5
RATE_SCORES = np.linspace(-2.5, 3, 12)
# The hyperparameters are fitted to at most this many units. With more, one node stands for their posterior.
MAX_FITTED_UNITS = 1500
CHUNK_UNITS = 500
N_DRAWS = 2000
# A p-value averages over this many nodes, each by a Gauss-Hermite rule of the second number of points.
N_TAIL_NODES = 12
N_TAIL_POINTS = 16


class Counts(NamedTuple):
    """Each unit's events, as a binomial count of `trials` whose mean would be `expected` in an average unit."""

    observed: np.ndarray
    expected: np.ndarray
    trials: np.ndarray

    def at(self, units: np.ndarray | slice) -> "Counts":
        return Counts(self.observed[units], self.expected[units], self.trials[units])

    @property
    def log_odds(self) -> np.ndarray:
        return logit(self.expected / self.trials)


def _components(counts: Counts, levels: np.ndarray, overdispersions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log odds and the overdispersions of F0 and of each part of F1, as (parts, pairs, units) arrays."""
    distances = np.maximum(np.log(FACTORS)[:, None], MIN_DISTANCE * overdispersions)
    shifts = np.vstack([np.zeros(len(levels)), distances, -distances])
    deviations = np.hypot(np.r_[0, FACTOR_DEVIATIONS, FACTOR_DEVIATIONS][:, None], overdispersions)
    return counts.log_odds + (levels + shifts)[..., None], deviations[..., None]


def _log_parts(counts: Counts, levels: np.ndarray, overdispersions: np.ndarray) -> np.ndarray:
    """Return the (parts, pairs, units) log-likelihoods, of which those of F1 include their shares of it."""
    log_odds, deviations = _components(counts, levels, overdispersions)
    log_shares = np.log(np.r_[1, np.tile(FACTOR_SHARES, 2) / 2])[:, None, None]
    return log_shares + FAMILY.log_likelihood(counts.observed, log_odds, counts.trials, {"overdispersion": deviations})


def _log_groups(log_parts: np.ndarray, nodes: Nodes, pair_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (nodes, units) logs of (1 − p) F0 and of p F1."""
    rates = nodes.rates[:, None]
    return np.log1p(-rates) + log_parts[0, pair_of], np.log(rates) + logsumexp(log_parts[1:], axis=0)[pair_of]


def _upper_tails(counts: Counts, nodes: Nodes) -> np.ndarray:
    """Return the (units,) probabilities under F0 of more events than were seen, with half of that of as many.

    A binomial count exceeds k if its rate exceeds a Beta variable, so the tail is that one Beta variable exceeds
    another. The integral is taken over the narrower of the two.
    """
    chosen, repeats = np.unique(systematic_sample(nodes.weights, N_TAIL_NODES), return_counts=True)
    scalars = {"overdispersion": nodes.overdispersions[chosen, None]}
    of_rate = np.array(FAMILY.beta_shapes(counts.log_odds + nodes.levels[chosen, None], scalars))
    # The tails from the count on and from the next one are averaged. A shape of almost 0 stands for an empty tail.
    from_count = np.array([[1 - 1e-9], [1e-9]])
    of_count = np.array([counts.observed + from_count, counts.trials - counts.observed + 1 - from_count])[:, :, None]
    of_rate = of_rate[:, None]
    is_rate_narrower = (1 / of_rate).sum(axis=0) < (1 / of_count).sum(axis=0)
    narrow = np.where(is_rate_narrower, of_rate, of_count)[..., None]
    wide = np.where(is_rate_narrower, of_count, of_rate)[..., None]
    scores, weights = np.polynomial.hermite_e.hermegauss(N_TAIL_POINTS)
    is_wide_below = betainc(*wide, betaincinv(*narrow, ndtr(scores))) @ (weights / weights.sum())
    return repeats @ np.where(is_rate_narrower, is_wide_below, 1 - is_wide_below).mean(axis=0) / N_TAIL_NODES


@dataclass(frozen=True)
class ProviderModel:
    """The posterior of the ordinary units' level, their overdispersion, and the share of outliers."""

    nodes: Nodes

    @classmethod
    def fit(cls, all_counts: Counts, prior: RatePrior) -> Self:
        counts = all_counts.at(sample_rows(len(all_counts.observed), MAX_FITTED_UNITS))
        n_units = len(counts.observed)
        sampling_variances = 1 / (counts.expected * expit(-counts.log_odds))

        def deviations(levels: np.ndarray, overdispersions: np.ndarray) -> np.ndarray:
            return np.mean(1 / (sampling_variances + overdispersions[:, None] ** 2), axis=1) ** -0.5

        def posterior_on(levels: np.ndarray, overdispersions: np.ndarray) -> Nodes:
            nodes = Nodes.crossed(levels, overdispersions, prior, RATE_SCORES)
            levels, overdispersions, pair_of = nodes.pairs()
            log_densities = np.logaddexp(*_log_groups(_log_parts(counts, levels, overdispersions), nodes, pair_of))
            ratios = overdispersions / OVERDISPERSION_SCALE
            # The level's prior is standard normal, which matters only where there is hardly an event.
            log_priors = np.log(ratios / (1 + ratios**2) * deviations(levels, overdispersions)) - levels**2 / 2
            return nodes._replace(
                weights=softmax(log_densities.sum(axis=1) + np.log(nodes.weights) + log_priors[pair_of])
            )

        departures = logit((counts.observed + 0.5) / (counts.trials + 1)) - counts.log_odds
        weights = 1 / (sampling_variances + OVERDISPERSION_SCALE**2)
        levels = np.quantile(departures, [0.2, 0.35, 0.5, 0.65, 0.8], weights=weights, method="inverted_cdf")
        coarse = np.unique(np.r_[0, levels]), np.geomspace(0.005, 1.2, 7)
        nodes = adaptive_nodes(posterior_on, deviations, coarse, n_units, n_steps=11 if n_units < 200 else 7)
        return cls(nodes if n_units == len(all_counts.observed) else nodes.mean())

    def _judge_chunk(self, counts: Counts, rng: np.random.Generator, level: float) -> np.ndarray:
        nodes = self.nodes
        levels, overdispersions, pair_of = nodes.pairs()
        log_parts = _log_parts(counts, levels, overdispersions)
        log_ordinary, log_outlying = _log_groups(log_parts, nodes, pair_of)
        if_outlier = expit(log_outlying - log_ordinary)

        # Given a node and a part of the mixture, a unit's true rate is a Beta variable.
        drawn = systematic_sample(nodes.weights, N_DRAWS)
        pairs = pair_of[drawn, None]
        units = np.arange(len(counts.observed))
        chances = rng.random((2, N_DRAWS, len(units)))
        cumulative = softmax(log_parts[1:], axis=0).cumsum(axis=0)[:-1]
        parts = (1 + sum(below[pairs, units] < chances[0] for below in cumulative)) * (chances[1] < if_outlier[drawn])
        log_odds, deviations = _components(counts, levels, overdispersions)
        a, b = FAMILY.beta_shapes(log_odds[parts, pairs, units], {"overdispersion": deviations[parts, pairs, 0]})
        ratios = rng.beta(a + counts.observed, b + counts.trials - counts.observed) * counts.trials / counts.expected

        tails = _upper_tails(counts, nodes).clip(0, 1)
        quantiles = np.quantile(ratios, [0.5, *credible_quantiles(level)], axis=0)
        return np.vstack([quantiles, 2 * np.minimum(tails, 1 - tails), nodes.weights @ if_outlier])

    def judge(self, counts: Counts, rng: np.random.Generator, level: float = LEVEL) -> np.ndarray:
        """Return, for each unit, its true ratio's median and interval, its p-value and its probability, as 5 rows."""
        starts = range(0, len(counts.observed), CHUNK_UNITS)
        return np.hstack(
            [self._judge_chunk(counts.at(slice(start, start + CHUNK_UNITS)), rng, level) for start in starts]
        )
