"""The contamination mixture of routine results: Box-Cox normal healthy ones, and pathological ones on either side.

A result is known to lie in an interval, which is its rounding step or the range beyond a detection limit.
docs/intervals.md states the model.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import boxcox, inv_boxcox, ndtr

from bayesad.stats.sampling.smc import SMC

N_PARAMETERS = 12
# The results are counted between about this many edges.
N_EDGES = 48
# The model is never exact, so the likelihood is raised to this power, and all the results together count for at most
# the second number. `tests.benchmarks.intervals` measures the coverage that this gives.
WORTH = 0.6
MAX_WORTH = 8000
# The lognormal priors of the three pathological components. Each centre lies beyond `MIN_CENTRE` deviations, and each
# width is a share of its centre.
MIN_CENTRE = 1.3
CENTRES = (1.5, 1.8, 3.0)
CENTRE_SPREADS = (0.55, 0.55, 0.7)
WIDTHS = (0.3, 0.45, 0.5)
WIDTH_SPREAD = 0.35
# This share of the results may be anywhere, such as typing errors. They are Cauchy, with this scale in deviations.
STRAY_SHARE = 0.001
STRAY_SCALE = 5.0


class Results(NamedTuple):
    """The (n,) ends of the results' intervals, measured from an origin below them. An open end is 0 or ∞."""

    low: np.ndarray
    high: np.ndarray

    def at(self, which: np.ndarray | slice) -> "Results":
        return Results(self.low[which], self.high[which])

    @property
    def middles(self) -> np.ndarray:
        return np.where(np.isinf(self.high), self.low, (self.low + self.high) / 2)


class Shape(NamedTuple):
    """The pathological results, in deviations from the healthy median. Each field has a row for each draw.

    They are three components: a normal one below, a normal one above, and a lognormal one for the far upper tail.
    `shares` add up to 1, and `rate` is the share p of all the results.
    """

    rate: np.ndarray
    shares: np.ndarray
    centres: np.ndarray
    widths: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray) -> Self:
        """Transform (draws, 9) standard normal scores to the prior, whose components lie mostly outside the limits."""
        low_share = ndtr(scores[:, 1]) ** 3
        far_share = (1 - low_share) * ndtr(scores[:, 2])
        centres = MIN_CENTRE + np.exp(np.log(CENTRES) + scores[:, 3:6] * CENTRE_SPREADS)
        widths = np.exp(np.log(WIDTHS) + scores[:, 6:9] * WIDTH_SPREAD)
        widths[:, :2] *= centres[:, :2]
        shares = np.column_stack([low_share, 1 - low_share - far_share, far_share])
        return cls(0.5 * ndtr(scores[:, :1]) ** 1.7, shares, centres, widths)

    def pathological_cdf(self, z: np.ndarray) -> np.ndarray:
        shares, centres, widths = (field.T[..., None] for field in self[1:])
        low = ndtr((z + centres[0]) / widths[0])
        high = ndtr((z - centres[1]) / widths[1])
        far = ndtr(np.log(np.maximum(z, 1e-9) / centres[2]) / widths[2])
        return shares[0] * low + shares[1] * high + shares[2] * far

    def cdf(self, z: np.ndarray) -> np.ndarray:
        """Return the distribution function of all the results, at (draws, k) healthy deviations."""
        mixed = (1 - self.rate) * ndtr(z) + self.rate * self.pathological_cdf(z)
        return (1 - STRAY_SHARE) * mixed + STRAY_SHARE * (0.5 + np.arctan(z / STRAY_SCALE) / np.pi)


class Healthy(NamedTuple):
    """Draws of a Box-Cox normal distribution, each a (draws, 1) array. `variation` is its deviation over its median."""

    power: np.ndarray
    median: np.ndarray
    variation: np.ndarray

    def deviations(self, values: np.ndarray) -> np.ndarray:
        """Return standard normal scores. The origin is minus infinity, so that no probability lies below it."""
        return np.where(values > 0, boxcox(values / self.median, self.power) / self.variation, -np.inf)

    def values(self, deviations: np.ndarray) -> np.ndarray:
        return self.median * np.nan_to_num(inv_boxcox(deviations * self.variation, self.power), posinf=np.inf)


def _edges(results: Results) -> np.ndarray:
    """Choose edges among the intervals' own ends, with more of them in the tails. The first is 0 and the last ∞."""
    shares = ndtr(np.linspace(-1, 1, N_EDGES) * 2.7)
    ends = np.quantile(results.high, shares, method="inverted_cdf")
    return np.unique(np.r_[0, ends, np.inf])


def _counted(results: Results, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first and the last edge of each kind of interval, and how many results lie in it.

    An interval that spans several bins, as that below a detection limit does, keeps them all.
    """
    between = np.r_[edges[1] * 1e-9, (edges[1:-2] + edges[2:-1]) / 2, np.finfo(float).max]
    own_bin = np.searchsorted(edges, results.middles, side="right").clip(1, len(edges) - 1)
    first = np.minimum(np.searchsorted(between, results.low), own_bin - 1)
    last = np.maximum(np.searchsorted(between, results.high), own_bin)
    kinds, counts = np.unique(first * len(edges) + last, return_counts=True)
    return *np.divmod(kinds, len(edges)), counts


def rough_healthy(results: Results, power: float) -> Healthy:
    """Guess the healthy distribution from the quartiles, of which the lower ones are the less disturbed."""
    low, median, high = np.quantile(results.middles, [0.15, 0.45, 0.75])
    variation = max((high - low) / 1.9, np.median(results.high - results.low) / 3) / median
    return Healthy(*np.reshape([power, median, min(variation, 1.5)], (3, 1, 1)))


@dataclass(frozen=True)
class HealthyPosterior:
    """Draws of the healthy distribution and of the pathological one, the likeliest first."""

    healthy: Healthy
    shape: Shape

    @classmethod
    def fit(cls, results: Results, sampler: SMC, rng: np.random.Generator) -> Self:
        edges = _edges(results)
        first, last, counts = _counted(results, edges)
        counts = counts * min(MAX_WORTH / counts.sum(), WORTH)
        rough = rough_healthy(results, 0.0)

        def parameters(scores: np.ndarray) -> tuple[Healthy, Shape]:
            # The power's prior has some of its mass on the lognormal and the normal distribution themselves.
            power = np.clip(1.25 * ndtr(scores[:, :1]) - 0.15, 0, 1)
            median = rough.median * np.exp(0.4 * rough.variation * scores[:, 1:2])
            return Healthy(power, median, rough.variation * np.exp(0.35 * scores[:, 2:3])), Shape.of(scores[:, 3:])

        def log_likelihood(scores: np.ndarray) -> np.ndarray:
            healthy, shape = parameters(scores)
            below = shape.cdf(healthy.deviations(edges))
            return np.log(np.maximum(below[:, last] - below[:, first], 1e-300)) @ counts

        scores, _ = sampler.sample(log_likelihood, N_PARAMETERS, rng)
        return cls(*parameters(scores[np.argsort(-log_likelihood(scores))]))

    def likeliest(self) -> tuple[Healthy, Shape]:
        return Healthy(*(field[:1] for field in self.healthy)), Shape(*(field[:1] for field in self.shape))
