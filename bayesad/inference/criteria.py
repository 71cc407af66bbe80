"""WAIC and PSIS-LOO from pointwise log-likelihoods, and the one-standard-error rule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

# A row whose log-likelihood varies more than this between draws makes WAIC unreliable; likewise a Pareto k for LOO.
MOST_VARIANCE, MOST_PARETO_K = 0.4, 0.7


@dataclass(frozen=True)
class Criterion:
    """An estimate of the expected log predictive density, row by row.

    Attributes
    ----------
    pointwise : (n,)
    parameters : the effective number of parameters
    strain : (n,) the variance of the log-likelihood for WAIC, or the Pareto k for LOO
    limit : the strain above which a row makes the estimate unreliable
    """

    pointwise: np.ndarray
    parameters: float
    strain: np.ndarray
    limit: float

    @property
    def deviance(self) -> float:
        """The criterion on its usual scale, -2 elpd, where lower is better."""
        return float(-2 * self.pointwise.sum())

    @property
    def error(self) -> float:
        return _error_of_deviance(self.pointwise)

    @property
    def unreliable(self) -> np.ndarray:
        """The positions of the rows past the limit, worst first."""
        return np.argsort(-self.strain)[: np.count_nonzero(self.strain > self.limit)]

    def error_of_difference(self, other: "Criterion") -> float:
        return _error_of_deviance(self.pointwise - other.pointwise)


def _error_of_deviance(pointwise: np.ndarray) -> float:
    return float(2 * np.sqrt(len(pointwise) * pointwise.var()))


def log_mean(logs: np.ndarray) -> np.ndarray:
    """The log of the mean of exp(logs) along the first axis."""
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).mean(axis=0))


def waic(chunks: Iterable[np.ndarray]) -> Criterion:
    """From (draws, rows) chunks of the log-likelihood."""
    fits, variances = np.hstack([(log_mean(chunk), chunk.var(axis=0, ddof=1)) for chunk in chunks])
    return Criterion(fits - variances, float(variances.sum()), variances, MOST_VARIANCE)


def loo(chunks: Iterable[np.ndarray]) -> Criterion:
    """Leave-one-out by Pareto-smoothed importance sampling, from (draws, rows) chunks of the log-likelihood."""
    from arviz_stats.base import array_stats

    parts = []
    for chunk in chunks:
        log_weights, pareto_k = array_stats.psislw(chunk.T, axis=-1)
        parts.append((log_mean(chunk), log_mean(log_weights.T + chunk) + np.log(len(chunk)), pareto_k))
    fits, left_out, pareto_k = np.hstack(parts)
    return Criterion(left_out, float((fits - left_out).sum()), pareto_k, MOST_PARETO_K)


def first_within_one_error(criteria: Sequence[Criterion]) -> int:
    """The first of the models, simplest first, that is within one standard error of the best."""
    best = min(criteria, key=lambda criterion: criterion.deviance)
    return next(i for i, own in enumerate(criteria) if own.deviance - best.deviance <= own.error_of_difference(best))
