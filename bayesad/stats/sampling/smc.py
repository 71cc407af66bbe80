"""Sequential Monte Carlo with adaptive tempering, for posteriors of a few parameters."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def _weights(log_likelihoods: np.ndarray, rise: float) -> np.ndarray:
    weights = np.exp(rise * (log_likelihoods - log_likelihoods.max()))
    return weights / weights.sum()


def systematic_sample(weights: np.ndarray, size: int, offset: float = 0.5) -> np.ndarray:
    """Return `size` indexes by systematic resampling: at even steps through the cumulative weights."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(size) + offset) / size * cumulative[-1])


def effective_size(values: np.ndarray, ancestors: np.ndarray) -> float:
    """Return the number of independent draws that would estimate the mean of `values` as precisely.

    Particles with the same first ancestor are dependent, so the variance of the mean is estimated from their sums (Chan
    and Lai, 2013).
    """
    by_family = np.bincount(ancestors, values - values.mean())
    return float(min(len(values) ** 2 * values.var() / max(by_family @ by_family, 1e-300), len(values))) or len(values)


def _move(
    particles: np.ndarray,
    log_likelihoods: np.ndarray,
    log_likelihood: Callable[[np.ndarray], np.ndarray],
    beta: float,
    rng: np.random.Generator,
) -> None:
    """Update the particles and their log-likelihoods in place, by one Metropolis-Hastings step at `beta`.

    Proposals are preconditioned Crank-Nicolson steps about a Gaussian that is fitted to the particles. They range from
    small steps to independent draws.
    """
    size, n_dims = particles.shape
    centre = particles.mean(axis=0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(particles.T)) + 1e-14 * np.eye(n_dims))
    before = (particles - centre) @ np.linalg.inv(root).T
    step = rng.choice([0.2, 0.5, 1.0], size=(size, 1))
    after = np.sqrt(1 - step**2) * before + step * rng.standard_normal((size, n_dims))
    proposals = centre + after @ root.T
    new_log_likelihoods = log_likelihood(proposals)
    squares = (particles**2 - proposals**2 + after**2 - before**2).sum(axis=1)
    accept = np.log(rng.random(size)) < beta * (new_log_likelihoods - log_likelihoods) + squares / 2
    particles[accept] = proposals[accept]
    log_likelihoods[accept] = new_log_likelihoods[accept]


@dataclass(frozen=True)
class SMC:
    """A tempered sequential Monte Carlo sampler.

    Each rise in the inverse temperature keeps `ess_share` of the effective sample size, and is followed by `moves`
    Metropolis-Hastings steps.
    """

    particles: int = 1000
    moves: int = 10
    ess_share: float = 0.6

    def _next_rise(self, log_likelihoods: np.ndarray, max_rise: float) -> float:
        """Return the largest rise in the inverse temperature that keeps `ess_share`, by bisection on its logarithm."""
        finite = log_likelihoods[np.isfinite(log_likelihoods)]

        def is_too_far(rise: float) -> bool:
            return 1 / (_weights(finite, rise) ** 2).sum() < self.ess_share * len(finite)

        rises = max_rise * np.exp(np.linspace(-40, 0, 8192))
        return float(rises[max(bisect(rises, False, key=is_too_far) - 1, 0)])

    def sample(
        self, log_likelihood: Callable[[np.ndarray], np.ndarray], n_dims: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw (particles, n_dims) from the posterior of parameters whose prior is standard normal.

        Also returns the index of each particle's first ancestor, for `effective_size`.
        `log_likelihood` takes all particles at once. For another prior, transform the parameters inside it.
        """
        size = self.particles
        particles = rng.standard_normal((size, n_dims))
        log_likelihoods = log_likelihood(particles)
        beta = 0.0
        ancestors = np.arange(size)
        while beta < 1:
            # Beta grows by a tenth at least, which bounds the number of steps.
            rise = max(self._next_rise(log_likelihoods, 1 - beta), min(beta / 10, 1 - beta))
            beta = beta + rise if rise < 1 - beta else 1.0
            chosen = systematic_sample(_weights(log_likelihoods, rise), size, rng.random())
            particles = particles[chosen]
            log_likelihoods = log_likelihoods[chosen]
            ancestors = ancestors[chosen]
            for _ in range(self.moves):
                _move(particles, log_likelihoods, log_likelihood, beta, rng)
        order = rng.permutation(size)
        return particles[order], ancestors[order]
