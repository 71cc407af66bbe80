"""Sequential Monte Carlo with adaptive tempering, for posteriors of a few parameters."""

from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesad.records import saved_as


def _weights(log_likelihoods: np.ndarray, rise: float) -> np.ndarray:
    weights = np.exp(rise * (log_likelihoods - log_likelihoods.max()))
    return weights / weights.sum()


def systematic_sample(weights: np.ndarray, size: int, offset: float = 0.5) -> np.ndarray:
    """Indexes picked at even steps through the cumulative weights."""
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative, (np.arange(size) + offset) / size * cumulative[-1])


def effective_size(values: np.ndarray, ancestors: np.ndarray) -> float:
    """How many independent draws would give the mean of these as precisely.

    Particles with one first ancestor are dependent, so its variance is found from their sums (Chan and Lai, 2013).
    """
    by_family = np.bincount(ancestors, values - values.mean())
    return float(min(len(values) ** 2 * values.var() / max(by_family @ by_family, 1e-300), len(values))) or len(values)


@saved_as("smc")
@dataclass(frozen=True)
class SMC:
    """Each rise in the inverse temperature keeps `ess_share` of the effective sample size; `moves` follow it."""

    particles: int = 1000
    moves: int = 10
    ess_share: float = 0.6

    def _next_rise(self, log_likelihoods: np.ndarray, most: float) -> float:
        """By bisection on its logarithm."""
        possible = log_likelihoods[np.isfinite(log_likelihoods)]

        def is_too_far(rise: float) -> bool:
            return 1 / (_weights(possible, rise) ** 2).sum() < self.ess_share * len(possible)

        rises = most * np.exp(np.linspace(-40, 0, 8192))
        return float(rises[max(bisect(rises, False, key=is_too_far) - 1, 0)])

    def sample(
        self, log_likelihood: Callable[[np.ndarray], np.ndarray], n_dims: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw (particles, n_dims) from the posterior of parameters whose prior is standard normal.

        Also returns the number of each one's first ancestor, for `effective_size`.
        `log_likelihood` takes all particles at once. Other priors are had by transforming the parameters inside it.
        """
        size = self.particles
        particles = rng.standard_normal((size, n_dims))
        fits = log_likelihood(particles)
        beta = 0.0
        ancestors = np.arange(size)
        while beta < 1:
            # Beta grows by a tenth at least, which bounds the number of steps.
            rise = max(self._next_rise(fits, 1 - beta), min(beta / 10, 1 - beta))
            beta = beta + rise if rise < 1 - beta else 1.0
            chosen = systematic_sample(_weights(fits, rise), size, rng.random())
            particles = particles[chosen]
            fits = fits[chosen]
            ancestors = ancestors[chosen]
            for _ in range(self.moves):
                # Preconditioned Crank-Nicolson moves about the particles' own Gaussian, from small steps to new draws.
                centre = particles.mean(axis=0)
                root = np.linalg.cholesky(np.atleast_2d(np.cov(particles.T)) + 1e-14 * np.eye(n_dims))
                before = (particles - centre) @ np.linalg.inv(root).T
                step = rng.choice([0.2, 0.5, 1.0], size=(size, 1))
                after = np.sqrt(1 - step**2) * before + step * rng.standard_normal((size, n_dims))
                proposals = centre + after @ root.T
                new_fits = log_likelihood(proposals)
                squares = (particles**2 - proposals**2 + after**2 - before**2).sum(axis=1)
                accept = np.log(rng.random(size)) < beta * (new_fits - fits) + squares / 2
                particles[accept] = proposals[accept]
                fits[accept] = new_fits[accept]
        order = rng.permutation(size)
        return particles[order], ancestors[order]
