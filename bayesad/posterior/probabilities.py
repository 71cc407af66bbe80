"""The two-groups posterior (1-p)F0 + pF1 over scores, and the probabilities that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import expit, log_expit, logit, ndtr, ndtri, ndtri_exp, softmax

from bayesad.stats.sampling.credible import LEVEL, credible_quantiles
from bayesad.stats.sampling.smc import systematic_sample
from bayesad.stats.two_groups import NEARLY_ZERO, PRIOR_RATE, RatePrior, log_odds

# The shares of the posterior below `lower` and below `upper`.
CREDIBLE_QUANTILES = credible_quantiles()
N_DRAWS = 1000
# The grid of scores, when the scores are log odds.
ODDS_GRID = np.linspace(-14, 14, 141)
# Given the rows' labels, p has a Beta posterior from a prior that is worth one row, and this much of an anomaly.
PRIOR_ANOMALIES = 0.1
# Intervals are tabulated at these errors of a score, in steps of the grid.
ERROR_STEPS = (0, 1, 2, 4, 8, 16, 32)


def rising_odds(scores: np.ndarray, grid: np.ndarray, odds: np.ndarray, origin: float, unit: float) -> np.ndarray:
    """Interpolate log odds along a grid, and add a slight slope so that the ranking survives where they are level."""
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
        """Return the (draws, G) probabilities that a row at each point of the grid is an anomaly."""
        return expit(self.log_ratios + logit(self.rates)[:, None])

    @cached_property
    def _mean(self) -> np.ndarray:
        return self.probability_draws().mean(axis=0)

    def probability(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.scores, self._mean)

    def _bounds_at(self, level: float) -> np.ndarray:
        """The (2, errors, G) credible bounds, for each size of a score's error in `ERROR_STEPS`.

        Each draw of the curve is read at a score that is shifted by a different draw of the error.
        """
        draws = self.probability_draws()
        n_draws, n_points = self.log_ratios.shape
        # The golden ratio gives a low-discrepancy sequence, so no random numbers are needed.
        noise = ndtri((np.arange(n_draws)[:, None] * 0.6180339887 + 0.5 / n_draws) % 1)
        bounds = []
        for step in ERROR_STEPS:
            places = np.clip(np.round(np.arange(n_points) + step * noise), 0, n_points - 1).astype(int)
            bounds.append(np.quantile(np.take_along_axis(draws, places, axis=1), credible_quantiles(level), axis=0))
        return np.stack(bounds, axis=1)

    @cached_property
    def _usual_bounds(self) -> np.ndarray:
        return self._bounds_at(LEVEL)

    def _position_on_grid(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self.scores, range(len(self.scores)))

    def interval(self, scores: np.ndarray, errors: np.ndarray, level: float = LEVEL) -> tuple[np.ndarray, np.ndarray]:
        """Return credible bounds, for scores that would vary by `errors` with other training rows and other seeds."""
        error_in_steps = (self._position_on_grid(scores + errors) - self._position_on_grid(scores - errors)) / 2
        error_index = np.interp(error_in_steps, ERROR_STEPS, range(len(ERROR_STEPS)))
        # A score whose error is NaN has no position.
        indices = np.nan_to_num([error_index, self._position_on_grid(scores + 0 * errors)])
        bounds = self._usual_bounds if level == LEVEL else self._bounds_at(level)
        lower, upper = (map_coordinates(bound, indices, order=1, mode="nearest") for bound in bounds)
        probability = self.probability(scores)
        return np.minimum(lower, probability), np.maximum(upper, probability)

    def even_score(self) -> float:
        """Return the score at which the probability reaches 0.5, or one beyond the grid if it never does."""
        above = int(np.argmax(self._mean >= 0.5))
        if self._mean[above] < 0.5:
            return 1e300
        around = slice(max(above - 1, 0), above + 1)
        return float(np.interp(0.5, self._mean[around], self.scores[around]))

    def score_of(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the lowest scores that have these probabilities, or that have the highest there is."""
        odds, first = np.unique(np.maximum.accumulate(log_odds(self._mean)), return_index=True)
        return np.interp(log_odds(probabilities), odds, self.scores[first])

    def at_rate(self, rate: float) -> Self:
        """Return a copy in which p is known to be `rate`, with the same likelihood ratios."""
        return replace(self, rates=np.full(len(self.rates), rate))

    def with_known(self, share: float) -> Self:
        """Add to p a `share` of rows that are anomalous for certain. No other row's probability changes."""
        if not share:
            return self
        rates = np.minimum(share + (1 - share) * self.rates, 1 - NEARLY_ZERO)
        return replace(self, rates=rates, log_ratios=self.log_ratios + (logit(self.rates) - logit(rates))[:, None])


def count_on_grid(grid: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Count the scores that are nearest to each grid point."""
    return np.bincount(nearest_on_grid(grid, scores), minlength=len(grid))


def log_rank(shares: np.ndarray) -> np.ndarray:
    """Return minus the log of the share of rows above, given the share below. It levels off within the top 2%."""
    return -np.log(1.02 - shares)


def usual_excess(scores: np.ndarray) -> float:
    """Return a robust unit for scores: the upper quartile less the median, kept above zero."""
    return float(max(np.quantile(scores, 0.75) - np.median(scores), min(scores.std(), 1) * 1e-6, 1e-12))


def probits_given_factor(odds: np.ndarray, loadings: np.ndarray | float, shifts: np.ndarray) -> np.ndarray:
    """Return Φ⁻¹ of each probability, given normal `shifts` whose standard deviations are the `loadings`.

    This is the one-factor probit model, in which a probability's mean over the shifts is that of its log `odds`.
    """
    probits = -np.sign(odds) * ndtri_exp(log_expit(-np.abs(odds)))
    return probits * np.sqrt(1 + loadings**2) + shifts


def _posterior(grid: np.ndarray, probits: np.ndarray, rates: np.ndarray, ess: float) -> TwoGroupsPosterior:
    rates = np.clip(rates, NEARLY_ZERO, 1 - NEARLY_ZERO)
    return TwoGroupsPosterior(grid, log_odds(ndtr(probits)) - logit(rates)[:, None], rates, ess)


def _normal_quantiles(size: int) -> np.ndarray:
    """Return standard normal quantiles at evenly spaced probabilities, which stand in for random draws."""
    return ndtri((np.arange(size) + 0.5) / size)


def _log_prior_ratio(shares: np.ndarray, prior_rate: float) -> np.ndarray:
    """Return the log weight, up to a constant, that moves draws of p from the default prior rate to this one.

    The logit of p is taken as logistic about that of the prior rate. The network's prior has such a long tail, and the
    ratio is bounded. A ratio of Beta densities is not, and would give all weight to the few draws with the largest p.
    """
    default, given = (log_expit(logit(rate) - logit(shares)) for rate in (PRIOR_RATE, prior_rate))
    return 2 * (given - default)


def posterior_of_factor(
    grid: np.ndarray,
    odds: np.ndarray,
    loadings: np.ndarray | float,
    counts: np.ndarray,
    rate_prior: RatePrior,
    rng: np.random.Generator,
) -> TwoGroupsPosterior:
    """Return the posterior for rows whose labels are independent given one shared normal factor.

    The arrays are along the `grid` of scores. The log `odds` are under the default prior of p, and importance
    resampling puts `rate_prior` in its place.
    """
    probits = probits_given_factor(odds, loadings, _normal_quantiles(N_DRAWS)[:, None] * loadings)
    n = counts.sum()
    n_anomalies = ndtr(probits) @ counts
    shares = (n_anomalies + PRIOR_ANOMALIES) / (n + 1)
    weights = softmax(_log_prior_ratio(shares, rate_prior.mean))
    draws = rng.permutation(systematic_sample(weights, N_DRAWS))
    rates = rng.beta(n_anomalies[draws] + PRIOR_ANOMALIES, n + 1 - PRIOR_ANOMALIES - n_anomalies[draws])
    return _posterior(grid, probits[draws], rates, float(1 / (weights @ weights)))


def posterior_of_draws(chances: np.ndarray, rates: np.ndarray, ess: float) -> TwoGroupsPosterior:
    """Return a one-factor posterior over log odds, from a model's draws of p and its (draws, rows) probabilities.

    The factor is the draw's rank by p, and its loading gives the probabilities the spread that they have in the draws.
    """
    means = chances.mean(axis=0)
    variances = means * (1 - means) + 1e-12
    loading = variances @ ndtri(np.clip(chances, 1e-4, 1 - 1e-4)).std(axis=0) / variances.sum()
    factors = _normal_quantiles(len(rates))[np.argsort(np.argsort(rates))]
    return _posterior(ODDS_GRID, probits_given_factor(ODDS_GRID, loading, loading * factors[:, None]), rates, ess)
