"""Process capability indices and their posterior, for measurements that are normal after one of several transforms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import boxcox, inv_boxcox, log_ndtr, ndtr, ndtri_exp, softmax

from bayesad.randomness import sample_rows
from bayesad.stats.distances import LOG_2PI

NAMES = ("cp", "cpk", "pp", "ppk", "ppm")
N_DRAWS = 4000
# The prior probability that the measurements are normal as they stand.
NORMAL_SHARE = 0.8
# Box and Cox's power 0 makes lognormal values normal, and a third does so for Gamma values.
POWERS = (0.0, 1 / 6, 1 / 3, 0.5)
# No power gives the short tail of a Weibull distribution, so these shapes stand beside them. The shape 2 is Rayleigh's.
WEIBULL_SHAPES = (1.0, 1.4, 2.0, 2.8)
# The origin of a power lies this many deviations beyond the outermost value, or at 0 for positive values.
ORIGIN_GAPS = (0.25, 0.7, 2.0, 5.0)
# Transforms are compared on at most this many values.
MAX_COMPARED = 5000


class BoxCox(NamedTuple):
    """A rising Box-Cox power of the distance from `origin`. `side` is 1 for a long upper tail, -1 for a long lower one,
    and 0 for no transform."""

    side: int = 0
    origin: float = 0.0
    power: float = 1.0

    def forward(self, values: np.ndarray) -> np.ndarray:
        """A value beyond the origin cannot occur, and goes to infinity."""
        if not self.side:
            return values
        distances = self.side * (values - self.origin)
        return self.side * np.where(distances > 0, boxcox(np.abs(distances), self.power), -np.inf)

    def backward(self, transformed: np.ndarray) -> np.ndarray:
        if not self.side:
            return transformed
        return self.origin + self.side * np.nan_to_num(inv_boxcox(self.side * transformed, self.power))

    def log_slopes(self, values: np.ndarray) -> np.ndarray:
        return (self.power - 1) * np.log(np.abs(values - self.origin)) if self.side else np.zeros(len(values))


class WeibullScores(NamedTuple):
    """The normal scores of positive values under a Weibull distribution."""

    shape: float
    scale: float

    def forward(self, values: np.ndarray) -> np.ndarray:
        return -ndtri_exp(-((np.maximum(values, 0) / self.scale) ** self.shape))

    def backward(self, transformed: np.ndarray) -> np.ndarray:
        return self.scale * (-log_ndtr(-transformed)) ** (1 / self.shape)

    def log_slopes(self, values: np.ndarray) -> np.ndarray:
        hazards = (values / self.scale) ** self.shape
        return np.log(self.shape * hazards / values) - hazards + (LOG_2PI + self.forward(values) ** 2) / 2


type Transform = BoxCox | WeibullScores


def _log_evidence(transform: Transform, values: np.ndarray) -> float:
    """Return Box and Cox's marginal log-likelihood, with the mean and the variance integrated out."""
    return float((len(values) - 1) * (transform.log_slopes(values).mean() - np.log(transform.forward(values).std())))


def weighted_transforms(values: np.ndarray, usual: np.ndarray) -> tuple[list[Transform], np.ndarray]:
    """Return transforms of the values, of which the first is none, and their probabilities given the `usual` ones."""
    origins = [(1, values.min() - gap * values.std()) for gap in ORIGIN_GAPS]
    origins += [(-1, values.max() + gap * values.std()) for gap in ORIGIN_GAPS]
    sample = usual[sample_rows(len(usual), MAX_COMPARED)]
    # Each of these families has an equal share of the prior probability of skew.
    families: list[list[Transform]] = [[BoxCox(side, origin, power) for side, origin in origins for power in POWERS]]
    if values.min() > 0:
        # Most skewed measurements, such as a roughness or a run-out, are bounded by 0.
        families.append([BoxCox(1, 0.0, power) for power in POWERS])
        families.append([WeibullScores(shape, np.mean(sample**shape) ** (1 / shape)) for shape in WEIBULL_SHAPES])
    transforms = [BoxCox(), *(transform for family in families for transform in family)]
    shares = [1 / len(families) / len(family) for family in families for _ in family]
    prior = np.r_[NORMAL_SHARE, (1 - NORMAL_SHARE) * np.array(shares)]
    return transforms, softmax(np.log(prior) + [_log_evidence(transform, sample) for transform in transforms])


def indices(
    transform: Transform, mean: np.ndarray, within: np.ndarray, overall: np.ndarray, lower: float, upper: float
) -> np.ndarray:
    """Return the indices in `NAMES`, from the mean and the two deviations of the transformed values.

    They are those of the percentile method, which for no transform are the usual ones. A limit that is absent is NaN.
    """
    median = transform.backward(mean)
    found = []
    for deviation in within, overall:
        low = transform.backward(mean - 3 * deviation)
        high = transform.backward(mean + 3 * deviation)
        found.append((upper - lower) / (high - low))
        found.append(np.fmin((median - lower) / (median - low), (upper - median) / (high - median)))
    below = 0.0 if np.isnan(lower) else ndtr((transform.forward(np.array(lower)) - mean) / overall)
    above = 0.0 if np.isnan(upper) else ndtr((mean - transform.forward(np.array(upper))) / overall)
    return np.array([*found, 1e6 * (below + above)])


class CapabilityPosterior(NamedTuple):
    """The (indices, draws) posterior, the point estimates, and the probability that the values are not normal."""

    draws: np.ndarray
    estimates: np.ndarray
    skewed: float


def capability_posterior(
    values: np.ndarray,
    usual: np.ndarray,
    within_deviation: Callable[[np.ndarray], float],
    within_dof: float,
    lower: float,
    upper: float,
    rng: np.random.Generator,
) -> CapabilityPosterior:
    """Average over the transforms, with Jeffreys' prior on the mean and the deviations under each.

    The transforms are weighed on the `usual` values, so that a special cause does not pass for skew. `within_deviation`
    estimates the short-term deviation of any transform of the values, with `within_dof` degrees of freedom. The
    estimates are the normal ones unless the values are more probably skewed, and then they are posterior medians.
    """
    n = len(values)
    transforms, probabilities = weighted_transforms(values, usual)
    parts = []
    for transform, n_draws in zip(transforms, rng.multinomial(N_DRAWS, probabilities), strict=True):
        if n_draws:
            transformed = transform.forward(values)
            overall = transformed.std(ddof=1) * np.sqrt((n - 1) / rng.chisquare(n - 1, n_draws))
            within = within_deviation(transformed) * np.sqrt(within_dof / rng.chisquare(within_dof, n_draws))
            mean = rng.normal(transformed.mean(), overall / np.sqrt(n))
            parts.append(indices(transform, mean, within, overall, lower, upper))
    draws = np.hstack(parts)
    skewed = float(1 - probabilities[0])
    if skewed > 0.5:
        return CapabilityPosterior(draws, np.median(draws, axis=1), skewed)
    mean, within, overall = np.array([values.mean(), within_deviation(values), values.std(ddof=1)])
    return CapabilityPosterior(draws, indices(BoxCox(), mean, within, overall, lower, upper), skewed)
