"""The two-groups model (1 − p) F0 + p F1: the prior of p, and what likelihood ratios say of p and of each item."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betainc, betaincinv, betaln, log_ndtr, logit, ndtr, softmax

from bayesad.randomness import sample_rows

# The prior mean of p, the share of anomalies, unless the user gives another.
PRIOR_RATE = 0.05
# Probabilities are kept this far from 0 and 1, so that their log odds are finite.
NEARLY_ZERO = 1e-9
# The posterior of p is found by quadrature at these values, and from at most this many items.
RATE_GRID = np.geomspace(1e-5, 0.5, 40)
MAX_ITEMS = 20_000


@dataclass(frozen=True)
class RatePrior:
    """The prior p ~ Beta(a, b)."""

    a: float
    b: float

    @classmethod
    def of_mean(cls, mean: float) -> Self:
        """Return the prior that has this mean and is worth one anomaly."""
        return cls(1.0, 1 / mean - 1)

    @property
    def mean(self) -> float:
        return self.a / (self.a + self.b)

    def log_density(self, rates: np.ndarray) -> np.ndarray:
        return (self.a - 1) * np.log(rates) + (self.b - 1) * np.log1p(-rates) - betaln(self.a, self.b)

    def from_normal(self, z: np.ndarray) -> np.ndarray:
        """Turn standard normal draws into draws of p."""
        # The quantile function of Beta(1, b) has a closed form, which is many times faster.
        rates = -np.expm1(log_ndtr(-z) / self.b) if np.isclose(self.a, 1) else betaincinv(self.a, self.b, ndtr(z))
        return np.clip(rates, NEARLY_ZERO, 1 - NEARLY_ZERO)


def draw_rates(a: float, b: float, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw p from Beta(a, b) truncated at a half, so that the anomalies are the minority."""
    return betaincinv(a, b, rng.random(size) * betainc(a, b, 0.5))


def log_odds(probability: np.ndarray) -> np.ndarray:
    """Return the logit, kept finite at 0 and 1."""
    return logit(np.clip(probability, NEARLY_ZERO, 1 - NEARLY_ZERO))


def hazard_of_odds(odds: np.ndarray) -> np.ndarray:
    """Return −log(1 − probability) from log odds. The hazards of independent causes add up."""
    # This is several times faster than `np.logaddexp`, which is not vectorised.
    return np.maximum(odds, 0) + np.log1p(np.exp(-np.abs(odds)))


def odds_of_hazard(hazard: np.ndarray) -> np.ndarray:
    """Return the log odds that have this hazard. It is the inverse of `hazard_of_odds`."""
    return hazard + np.log(-np.expm1(-hazard))


def posterior_log_odds(log_ratios: np.ndarray, prior: RatePrior) -> np.ndarray:
    """Return each item's posterior log odds of coming from F1, given the (n,) log likelihood ratios of F1 to F0.

    p is integrated out. An item's prior probability is therefore the posterior mean of p given the other items.
    """
    sample = sample_rows(len(log_ratios), MAX_ITEMS)
    log_likelihoods = np.logaddexp(np.log1p(-RATE_GRID), np.log(RATE_GRID) + log_ratios[sample, None])
    # The grid is even in log p, so each of its points stands for a width that is proportional to p.
    log_posterior = np.log(RATE_GRID) + prior.log_density(RATE_GRID) + log_likelihoods.sum(axis=0)
    if len(sample) == len(log_ratios):
        log_posterior = log_posterior - log_likelihoods
    return log_ratios + logit(softmax(log_posterior, axis=-1) @ RATE_GRID)


def mixing_weights(
    likelihoods: np.ndarray, weights: np.ndarray, prior_counts: np.ndarray, iterations: int
) -> np.ndarray:
    """Estimate the (K,) weights of fixed components by EM, starting from `weights`.

    `likelihoods` is (K, n), and each item's may be multiplied by any constant. `prior_counts` are added to the
    components' expected counts. A negative one removes a component that explains fewer items than that.
    """
    for _ in range(iterations):
        counts = weights * (likelihoods @ (1 / (weights @ likelihoods)))
        weights = np.maximum(counts + prior_counts, NEARLY_ZERO)
        weights /= weights.sum()
    return weights
