"""One score from two judgements of a row: against the population, and against its entity's other rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from bayesad.posterior.p_values import NullDistribution
from bayesad.posterior.probabilities import TwoGroupsPosterior, rising_odds, usual_excess
from bayesad.stats.two_groups import log_odds

# The quantiles at which the two judgements are matched.
RANKS = np.r_[np.linspace(0, 0.9, 19), 0.93, 0.96, 0.98, 0.99]
# Among rows that are not evidently wrong, a rank alone gives no higher a probability than this.
MAX_BY_RANK = 0.25
# Beyond the farthest entity, the population's log odds grow in full for about this many nats, and then ever slower.
TAIL_NATS = 4.0
# The knots of the history's map in an unlabelled table, as log odds of an error.
ERROR_ODDS = np.r_[np.linspace(-40, 20, 241), 1e4]


@dataclass(frozen=True)
class Blend:
    """A weighted sum of a row's odds against the population and its odds against its entity's history.

    A row with no history has the population's odds alone.

    Attributes
    ----------
    population, history : (2, knots) increasing maps from the two scores onto one scale of log odds
    share : the population's weight in the sum
    unit : the usual excess of a score against the population
    plain_odds : the log odds about which that weight rises to 1, as the row is plainly outside the population
    pair_shift, usual_others : a short history misleads more often, so its log odds are lowered: by `pair_shift` if it
        is one row, and by nothing from `usual_others` rows on
    """

    population: np.ndarray
    history: np.ndarray
    share: float
    unit: float
    plain_odds: float = 1.5
    pair_shift: float = 0.0
    usual_others: float = 2.0

    @classmethod
    def of_reference(
        cls, scores: np.ndarray, by_history: np.ndarray, n_entities: int, share: float, rng: np.random.Generator
    ) -> Self:
        """Fit the maps to a clean reference.

        The odds are the inverse p-values, so that their sum is that of Wilson's harmonic mean p-value.
        """
        population = NullDistribution.fit(scores[np.isfinite(scores)], rng)
        history = NullDistribution.fit(by_history[np.isfinite(by_history)], rng)
        # Each entity tells only once how far out an entity can lie, so the tail is less known than the rows suggest.
        excess = np.maximum(-population.log_p_values - np.log(n_entities), 0)
        odds = -population.log_p_values - excess + TAIL_NATS * np.log1p(excess / TAIL_NATS)
        return cls(
            population=np.array([population.scores, odds]),
            history=np.array([history.scores, -history.log_p_values]),
            share=share,
            unit=usual_excess(scores),
            plain_odds=float(np.log(n_entities) + TAIL_NATS),
        )

    @classmethod
    def of_table(cls, scores: np.ndarray, posterior: TwoGroupsPosterior, by_history: np.ndarray, share: float) -> Self:
        """Fit the maps to a table that holds its own anomalies.

        The history gives the odds of an error or, if they are higher, those that the same rank has in the population.
        """
        by_rank = np.minimum(log_odds(posterior.probability(np.quantile(scores, RANKS))), logit(MAX_BY_RANK))
        ordinary = by_history[np.isfinite(by_history) & (by_history < 0)]
        knots = np.quantile(ordinary, RANKS) if len(ordinary) else RANKS
        history = np.maximum(ERROR_ODDS, np.interp(ERROR_ODDS, knots, by_rank) + 0.02 * np.minimum(ERROR_ODDS, 0))
        population = np.array([posterior.scores, log_odds(posterior.probability(posterior.scores))])
        return cls(population, np.array([ERROR_ODDS, history]), share, usual_excess(scores))

    def with_pairs(self, in_pairs: np.ndarray, usual_others: float) -> Self:
        """Return a copy with `pair_shift` fitted. `in_pairs` are normal rows' log odds given a history of one row."""
        odds = np.interp(in_pairs[np.isfinite(in_pairs)], *self.history)
        shift = 0.0
        if len(odds) and usual_others > 1.5:
            # Inverse p-values would have the log odds −log(1 − q) at the quantile q. The shift is the mean excess.
            top_ranks = RANKS[-4:]
            shift = float(np.mean(np.quantile(odds, top_ranks) + np.log1p(-top_ranks)))
        return replace(self, pair_shift=max(shift, 0.0), usual_others=max(usual_others, 1.5))

    def _terms(self, scores: np.ndarray, by_history: np.ndarray, n_others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the logs of the sum's two terms. `by_history` is the log odds of an error, or -inf if no history."""
        has_history = np.isfinite(by_history)
        population = rising_odds(scores, self.population[0], self.population[1], self.population[0, 0], self.unit)
        history = np.where(has_history, np.interp(by_history, *self.history) + np.log1p(-self.share), -np.inf)
        shortness = np.maximum(self.usual_others / np.maximum(n_others, 1) - 1, 0) / (self.usual_others - 1)
        history -= self.pair_shift * shortness
        # The weight discounts a doubtful row, but rises to 1 for a row that is plainly outside the population.
        share = self.share + (1 - self.share) * expit(population - self.plain_odds) ** 3
        return population + np.log(share) * has_history, history

    def apply(
        self, scores: np.ndarray, errors: np.ndarray, by_history: np.ndarray, n_others: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the blended scores, their errors, and whether each row's history outweighs the population."""
        shifted = scores + np.array([[-1], [0], [1]]) * errors
        population, history = self._terms(shifted, by_history, n_others)
        with np.errstate(invalid="ignore"):  # A row with no cell has no score.
            low, blended, high = np.logaddexp(population, history)
        return blended, (high - low) / 2, population[1] < history
