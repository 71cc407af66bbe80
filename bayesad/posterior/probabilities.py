"""The two-groups posterior (1-p)F0 + pF1 over scores, and the probabilities that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import expit, log_expit, logit, ndtr, ndtri, ndtri_exp, softmax

from bayesad.stats.sampling.smc import systematic_sample
from bayesad.stats.two_groups import NEARLY_ZERO, PRIOR_RATE, RatePrior, log_odds

# The share of the posterior between `lower` and `upper`.
CREDIBLE_MASS = 0.9
TAILS = ((1 - CREDIBLE_MASS) / 2, (1 + CREDIBLE_MASS) / 2)
N_DRAWS = 1000
ODDS_GRID = np.linspace(-14, 14, 141)
# Given the rows' labels, p has a Beta posterior from a prior that is worth one row, and this much of an anomaly.
PRIOR_ANOMALIES = 0.1
# Intervals are tabulated at these errors of a score, in steps of the grid.
ERROR_STEPS = (0, 1, 2, 4, 8, 16, 32)


def rising_odds(scores: np.ndarray, grid: np.ndarray, odds: np.ndarray, origin: float, unit: float) -> np.ndarray:
    """Log odds along a grid, made strictly increasing so that the ranking survives where the probability is level."""
    return np.interp(scores, grid, odds) + 0.02 * np.arcsinh((scores - origin) / unit)


def nearest_on_grid(grid: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.searchsorted((grid[1:] + grid[:-1]) / 2, scores)


@dataclass(frozen=True)
class TwoGroupsPosterior:
    """Posterior draws of the share of anomalies p and of the likelihood ratio F1/F0 along a grid of scores.

    Attributes
    ----------
    scores : (G,) increasing
    log_ratios : (draws, G)
    rates : (draws,)
    ess : the effective sample size of `rates`, or NaN if it is not known
    """

    scores: np.ndarray
    log_ratios: np.ndarray
    rates: np.ndarray
    ess: float

    def probability_draws(self) -> np.ndarray:
        return expit(self.log_ratios + logit(self.rates)[:, None])

    @cached_property
    def _mean(self) -> np.ndarray:
        return self.probability_draws().mean(axis=0)

    def probability(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.scores, self._mean)

    @cached_property
    def _bounds(self) -> np.ndarray:
        """The (2, errors, G) quantiles over draws of the curve, each read at its own draw of the score's error."""
        draws = self.probability_draws()
        size, width = self.log_ratios.shape
        noise = ndtri((np.arange(size)[:, None] * 0.6180339887 + 0.5 / size) % 1)
        places = (np.clip(np.round(np.arange(width) + step * noise), 0, width - 1).astype(int) for step in ERROR_STEPS)
        return np.stack([np.quantile(np.take_along_axis(draws, own, axis=1), TAILS, axis=0) for own in places], axis=1)

    def interval(self, scores: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Credible bounds, for scores that would vary by `errors` with other training rows and other seeds."""
        below, place, above = (
            np.interp(scores + side * errors, self.scores, range(len(self.scores))) for side in (-1, 0, 1)
        )
        where = np.nan_to_num([np.interp((above - below) / 2, ERROR_STEPS, range(len(ERROR_STEPS))), place])
        lower, upper = (map_coordinates(own, where, order=1, mode="nearest") for own in self._bounds)
        probability = self.probability(scores)
        return np.minimum(lower, probability), np.maximum(upper, probability)

    def even_score(self) -> float:
        """The score at which the probability reaches 0.5, or one beyond the grid if it never does."""
        above = int(np.argmax(self._mean >= 0.5))
        if self._mean[above] < 0.5:
            return 1e300
        return float(
            np.interp(0.5, self._mean[max(above - 1, 0) : above + 1], self.scores[max(above - 1, 0) : above + 1])
        )

    def at_rate(self, rate: float) -> Self:
        return replace(self, rates=np.full(len(self.rates), rate))

    def with_known(self, share: float) -> Self:
        """For a table of which this further share is anomalous for certain. No other row's probability changes."""
        if not share:
            return self
        rates = np.minimum(share + (1 - share) * self.rates, 1 - NEARLY_ZERO)
        return replace(self, rates=rates, log_ratios=self.log_ratios + (logit(self.rates) - logit(rates))[:, None])


def count_on_grid(grid: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How many of the scores are nearest to each grid point."""
    return np.bincount(nearest_on_grid(grid, scores), minlength=len(grid))


def log_rank(shares: np.ndarray) -> np.ndarray:
    """Minus the log of the share of rows above, from the share below. It levels off within the top 2%."""
    return -np.log(1.02 - shares)


def usual_excess(scores: np.ndarray) -> float:
    """The upper quartile's distance from the median, or a small positive number."""
    return float(max(np.quantile(scores, 0.75) - np.median(scores), min(scores.std(), 1) * 1e-6, 1e-12))


def probits_given_factor(odds: np.ndarray, loadings: np.ndarray | float, shifts: np.ndarray) -> np.ndarray:
    """Φ⁻¹ of each probability, given normal `shifts` whose deviations are the `loadings`.

    This is the one-factor probit model, in which a probability's mean over the shifts is that of its log `odds`.
    """
    probits = -np.sign(odds) * ndtri_exp(log_expit(-np.abs(odds)))
    return probits * np.sqrt(1 + loadings**2) + shifts


def _posterior(grid: np.ndarray, probits: np.ndarray, rates: np.ndarray, ess: float) -> TwoGroupsPosterior:
    rates = np.clip(rates, NEARLY_ZERO, 1 - NEARLY_ZERO)
    return TwoGroupsPosterior(grid, log_odds(ndtr(probits)) - logit(rates)[:, None], rates, ess)


def _even_normals(size: int) -> np.ndarray:
    return ndtri((np.arange(size) + 0.5) / size)


def posterior_of_factor(
    grid: np.ndarray,
    odds: np.ndarray,
    loadings: np.ndarray | float,
    counts: np.ndarray,
    rate_prior: RatePrior,
    rng: np.random.Generator,
) -> TwoGroupsPosterior:
    """For rows whose labels are independent but for one normal factor. The arrays are along the `grid` of scores.

    The log `odds` are under the default prior of p, and Bayes' rule puts `rate_prior` in its place.
    """
    probits = probits_given_factor(odds, loadings, _even_normals(N_DRAWS)[:, None] * loadings)
    n = counts.sum()
    expected = ndtr(probits) @ counts
    shares = (expected + PRIOR_ANOMALIES) / (n + 1)
    weights = softmax(rate_prior.log_density(shares) - RatePrior.of_mean(PRIOR_RATE).log_density(shares))
    draws = rng.permutation(systematic_sample(weights, N_DRAWS))
    rates = rng.beta(expected[draws] + PRIOR_ANOMALIES, n + 1 - PRIOR_ANOMALIES - expected[draws])
    return _posterior(grid, probits[draws], rates, float(1 / (weights @ weights)))


def posterior_of_draws(chances: np.ndarray, rates: np.ndarray, ess: float) -> TwoGroupsPosterior:
    """For scores that are log odds, from a model's draws of p and of some rows' (draws, rows) probabilities.

    The factor is the draw's rank by p, and its loading gives the probabilities the spread that they have in the draws.
    """
    means = chances.mean(axis=0)
    doubts = means * (1 - means) + 1e-12
    loading = doubts @ ndtri(np.clip(chances, 1e-4, 1 - 1e-4)).std(axis=0) / doubts.sum()
    factors = _even_normals(len(rates))[np.argsort(np.argsort(rates))]
    return _posterior(ODDS_GRID, probits_given_factor(ODDS_GRID, loading, loading * factors[:, None]), rates, ess)
