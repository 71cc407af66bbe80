"""Calibration from a clean reference.

Held-out scores give p-values that are uniform for normal rows, whatever the model's faults. Their normal quantiles z
are N(0, 1) under F0. F1 is a mixture of copies of F0, each truncated softly below an edge. Its weights are two Gaussian
bumps over the edges, one for each of two kinds of anomaly, and are learnt from the batch together with p.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, log_ndtr, ndtri, softmax

from bayesad.posterior.constants import fitted_constants
from bayesad.posterior.p_values import NullDistribution
from bayesad.posterior.probabilities import N_DRAWS, TwoGroupsPosterior
from bayesad.records import saved_as
from bayesad.stats.sampling.smc import SMC, effective_size
from bayesad.stats.two_groups import RatePrior

Z_GRID = np.linspace(-3, 8, 111)
# A particle has standard normal coordinates: the balance of the two kinds, their two centres, their two widths, and p.
N_PARAMETERS = 6

# F1's priors for an irregular and a plain reference, which tests/benchmarks/reference_prior.py fits.
type Hyperparameters = Mapping[str, Mapping[str, float]]


def z_grid(null: NullDistribution) -> np.ndarray:
    """Return the scores at even steps of z."""
    return np.unique(np.interp(-log_ndtr(-Z_GRID), -null.log_p_values, null.scores))


@dataclass(frozen=True)
class Alternative:
    """The prior of F1, on the scale of z.

    Attributes
    ----------
    edge_mean, edge_sd : of the normal prior of each kind's typical edge
    log_width_mean, log_width_sd : likewise of the log of how far its edges spread
    balance_sd : of the log odds between the two kinds. It is wide because a batch often holds only one.
    edges, softness : the edges that are used, and how soft each is
    """

    edge_mean: float
    edge_sd: float
    log_width_mean: float
    log_width_sd: float = 0.7
    balance_sd: float = 6.0
    edges: tuple[float, ...] = tuple(step / 2.5 for step in range(-1, 15))
    softness: float = 0.15

    @classmethod
    def of(cls, prior: Hyperparameters, plain: float) -> Self:
        """Interpolate between the two fitted priors, by the probability that the reference is plain Gaussian clusters.

        They differ because anomalies hide less often among plain measurements.
        """
        settings = {
            name: (1 - plain) * prior["alternative"][name] + plain * prior["plain_alternative"][name]
            for name in ("edge_mean", "edge_sd", "log_width_mean")
        }
        return cls(settings["edge_mean"], settings["edge_sd"], settings["log_width_mean"])

    def ratios(self, p_values: np.ndarray) -> np.ndarray:
        """Return the (edges, G) likelihood ratios to F0 of F0 truncated below each edge."""
        edges = np.c_[list(self.edges)]
        z = np.linspace(-8, 8, 161)
        masses = expit((z - edges) / self.softness) @ softmax(-(z**2) / 2)
        return expit((np.clip(-ndtri(p_values), -3, 8) - edges) / self.softness) / masses[:, None]

    def weights(self, particles: np.ndarray) -> np.ndarray:
        """Return the (draws, edges) mixture weights of F1, from the first five coordinates of the particles."""
        centres = self.edge_mean + self.edge_sd * particles[:, 1:3, None]
        widths = np.exp(self.log_width_mean + self.log_width_sd * particles[:, 3:5, None])
        kinds = softmax(-(((np.array(self.edges) - centres) / widths) ** 2) / 2, axis=2)
        balance = expit(self.balance_sd * particles[:, :1])
        return balance * kinds[:, 0] + (1 - balance) * kinds[:, 1]


@saved_as("calibration/reference")
@dataclass(frozen=True)
class ReferenceCalibration:
    """The null distribution of a clean reference, and the two-groups model that each batch updates.

    `posterior` holds draws from the prior, which say what a row's score means before any batch is seen.
    """

    null: NullDistribution
    posterior: TwoGroupsPosterior
    rate_prior: RatePrior
    alternative: Alternative
    sampler: SMC

    @classmethod
    def fit(cls, held_out: np.ndarray, rate_prior: RatePrior, plain: float, rng: np.random.Generator) -> Self:
        null = NullDistribution.fit(held_out, rng)
        blank = TwoGroupsPosterior(z_grid(null), np.empty(0), np.empty(0), np.nan)
        calibration = cls(
            null=null,
            posterior=blank,
            rate_prior=rate_prior,
            alternative=Alternative.of(fitted_constants("alternative"), plain),
            sampler=SMC(moves=6),
        )
        particles = rng.standard_normal((N_DRAWS, N_PARAMETERS))
        return replace(calibration, posterior=calibration._posterior(particles, np.arange(N_DRAWS)))

    def _posterior(self, particles: np.ndarray, ancestors: np.ndarray) -> TwoGroupsPosterior:
        grid = self.posterior.scores
        rates = self.rate_prior.from_normal(particles[:, -1])
        ratios = self.alternative.weights(particles) @ self.alternative.ratios(self.null.p_value(grid))
        return TwoGroupsPosterior(grid, np.log(ratios), rates, effective_size(rates, ancestors))

    def given_batch(self, counts: np.ndarray, rng: np.random.Generator) -> TwoGroupsPosterior:
        """Sample the posterior of p and F1 by sequential Monte Carlo, given a batch's `counts` along the grid."""
        ratios = self.alternative.ratios(self.null.p_value(self.posterior.scores[counts > 0]))
        counts = counts[counts > 0]
        # Two samples are being compared, so a batch cannot count for more rows than the reference has.
        power = self.null.size / (self.null.size + counts.sum())

        def log_likelihood(particles: np.ndarray) -> np.ndarray:
            rate = self.rate_prior.from_normal(particles[:, -1:])
            return power * np.log(1 - rate + rate * (self.alternative.weights(particles) @ ratios)) @ counts

        particles, ancestors = self.sampler.sample(log_likelihood, N_PARAMETERS, rng)
        return self._posterior(particles, ancestors)
