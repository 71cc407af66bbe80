"""The posterior of a law of extremes, and of the rate of peaks."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bayesad.stats.extremes.law import Law
from bayesad.stats.sampling.convergence import Convergence
from bayesad.stats.sampling.metropolis import Mode, Walkers, find_mode

# For standardised maxima, location ~ Normal(0, LOCATION_SD) and log(scale) ~ Normal(0, LOG_SCALE_SD).
LOCATION_SD = 3.0
LOG_SCALE_SD = 1.5
# The prior standard deviation of the effect of one standard deviation of a covariate. The effect is on the log scale,
# or on the location in spreads of the maxima.
TREND_SD = 1.0
# The same for the effect on the log rate of peaks.
RATE_TREND_SD = 2.0
# A law of maxima is believed to pass its bound, if that did not cut it off, about once in this many blocks at most.
# `bench research bound_blocks` chooses it.
BOUND_BLOCKS = 25.0
# The expected number of peaks is estimated from at most this many rows.
MAX_EXPOSURE_ROWS = 1000


class TailPrior(NamedTuple):
    """Independent normal priors on the free coefficients of the location and the log scale, and then on the shape.

    `is_free` is (2, 1 + q), with a row for the location and one for the log scale, and `fixed` holds the other
    coefficients. The shape's prior is truncated below at −1, and fixes the shape if its deviation is 0.
    """

    is_pareto: bool
    is_free: np.ndarray
    fixed: np.ndarray
    means: np.ndarray
    sds: np.ndarray
    bound: float

    def law(self, points: np.ndarray) -> Law:
        """Return the law at (S, parameters) points, which are standardised by the prior. Its rate is left at 1."""
        values = self.means + self.sds * points
        coefficients = np.tile(self.fixed, (len(points), 1, 1))
        coefficients[:, self.is_free] = values[:, :-1]
        location, log_scale = coefficients.swapaxes(0, 1)
        return Law(
            is_pareto=self.is_pareto,
            location=location,
            log_scale=log_scale,
            shape=values[:, -1:],
            log_rate=0 * location,
            bound=self.bound,
        )

    def points(self, law: Law) -> np.ndarray:
        """Return a law's parameters standardised by the prior. This is the inverse of `law`."""
        free = np.stack([law.location, law.log_scale], axis=1)[:, self.is_free]
        return (np.c_[free, law.shape] - self.means) / np.where(self.sds, self.sds, np.inf)

    def _log_bound_factor(self, points: np.ndarray) -> np.ndarray | float:
        """Return the log of the factor by which the prior prefers a law of maxima that ends before its bound.

        Without it, a law that is cut off in mid-course fits the data as well, and puts too many extremes at the bound.
        """
        if self.is_pareto or self.bound == np.inf:
            return 0.0
        at_means = np.eye(1, self.is_free.shape[1])
        return -BOUND_BLOCKS * np.ravel(self.law(points).beyond_bound(at_means))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return self._log_bound_factor(points) - (points**2).sum(axis=1) / 2

    def draws(self, size: int, rng: np.random.Generator) -> Law:
        lowest_share = ndtr((-1 - self.means[-1]) / self.sds[-1]) if self.sds[-1] else 0.0
        accepted = np.empty((0, len(self.means)))
        while len(accepted) < size:
            points = rng.standard_normal((size, len(self.means)))
            points[:, -1] = ndtri(rng.uniform(lowest_share, 1, size))
            with np.errstate(over="ignore", invalid="ignore"):
                accepted = np.r_[accepted, points[np.log(rng.random(size)) < self._log_bound_factor(points)]]
        return self.law(accepted[:size])


@dataclass(frozen=True)
class TailPosterior:
    """The posterior of a law of extremes, given (m, r) `values` of an upper tail and their (m, 1 + q) `design`."""

    prior: TailPrior
    values: np.ndarray
    design: np.ndarray

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        law = self.prior.law(points)
        return np.where(law.shape[:, 0] > -1, law.log_density(self.values, self.design).sum(axis=1), -np.inf)

    def _log_density(self, points: np.ndarray, *_: np.ndarray) -> np.ndarray:
        return self.log_likelihood(points) + self.prior.log_density(points)

    @cached_property
    def mode(self) -> Mode:
        """The posterior mode. The search starts from an exponential tail, under which every value is possible."""
        law = self.prior.law(np.zeros((1, len(self.prior.means))))
        largest = self.values[:, 0]
        free = self.prior.is_free[0]
        law.location[0, free] = np.linalg.lstsq(self.design[:, free], largest)[0]
        law.log_scale[0, 0] = np.log(np.abs(largest - self.design @ law.location[0]).mean() + 1e-300)
        law.shape[0] = 1e-6
        return find_mode(self._log_density, self.prior.points(law)[0])

    def sample(self, rng: np.random.Generator) -> tuple[Law, Convergence]:
        names = []
        for row, j in np.argwhere(self.prior.is_free):
            parameter = ("location", "scale")[row]
            names.append(f"{parameter} trend {j}" if j else parameter)
        points, _, convergence = Walkers(self._log_density, [self.mode], rng).sample([*names, "shape"])
        return self.prior.law(points), convergence


@dataclass(frozen=True)
class RatePosterior:
    """The posterior of the log-linear rate of a Poisson process of peaks.

    `design` has a row for every observation, and the (m, 1 + q) `at_peaks` has the rows at which a peak occurred.
    """

    at_peaks: np.ndarray
    design: np.ndarray

    @cached_property
    def _exposure(self) -> np.ndarray:
        """A random subset of the design's rows, shifted to have the mean of all of them."""
        subset = self.design[np.random.default_rng(0).permutation(len(self.design))[:MAX_EXPOSURE_ROWS]]
        return subset - subset.mean(axis=0) + self.design.mean(axis=0)

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        return points @ self.at_peaks.sum(axis=0) - len(self.design) * np.exp(points @ self._exposure.T).mean(axis=1)

    def _log_density(self, points: np.ndarray, *_: np.ndarray) -> np.ndarray:
        return self.log_likelihood(points) + points[:, 0] / 2 - (points[:, 1:] ** 2).sum(axis=1) / 2 / RATE_TREND_SD**2

    @cached_property
    def mode(self) -> Mode:
        start = np.eye(self.design.shape[1])[0] * np.log(len(self.at_peaks) / len(self.design))
        return find_mode(self._log_density, start)

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Draw the coefficients of the log rate, with Jeffreys' prior on the baseline rate."""
        m, d = self.at_peaks.shape
        n = len(self.design)
        if d == 1:
            return np.log(rng.beta(m + 0.5, n - m + 0.5, (size, 1)))
        points, _, _ = Walkers(self._log_density, [self.mode], rng).sample([f"rate {j}" for j in range(d)])
        return np.resize(points, (size, d))
