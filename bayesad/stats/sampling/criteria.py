"""WAIC and PSIS-LOO from pointwise log-likelihoods."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bayesad.errors import listing
from bayesad.stats.sampling.convergence import CHAINS

# A row whose log-likelihood has a greater posterior variance than this makes WAIC unreliable.
MAX_P_WAIC = 0.4
# A row with a greater Pareto k than this makes LOO unreliable.
MAX_PARETO_K = 0.7


@dataclass(frozen=True, repr=False)
class Criterion(ABC):
    """An estimate of the expected log predictive density, row by row.

    Attributes
    ----------
    pointwise : (n,)
    parameters : the effective number of parameters
    monte_carlo_error : the deviance's Monte Carlo standard error, by leaving out each chain in turn
    """

    pointwise: np.ndarray
    parameters: float
    monte_carlo_error: float

    @property
    def deviance(self) -> float:
        """The criterion on its usual scale, -2 elpd, where lower is better."""
        return float(-2 * self.pointwise.sum())

    @property
    def error(self) -> float:
        return _error_of_deviance(self.pointwise)

    @property
    @abstractmethod
    def unreliable(self) -> np.ndarray:
        """The positions of the rows that put the estimate in doubt, worst first."""

    def error_of_difference(self, other: "Criterion") -> float:
        return _error_of_deviance(self.pointwise - other.pointwise)

    def __repr__(self) -> str:
        name = type(self).__name__
        lines = {
            name: f"{self.deviance:10.1f}{self.error:8.1f}{self.monte_carlo_error:8.1f}",
            "elpd": f"{-self.deviance / 2:10.1f}{self.error / 2:8.1f}{self.monte_carlo_error / 2:8.1f}",
            f"p_{name.lower()}": f"{self.parameters:10.1f}",
        }
        doubt = f"in doubt because of the rows at positions {listing(self.unreliable)}"
        verdict = f"{len(self.pointwise):,} rows; {doubt if len(self.unreliable) else 'none puts it in doubt'}"
        table = [f"{label:6}{figures}" for label, figures in lines.items()]
        return "\n".join([f"{'estimate':>16}{'SE':>8}{'MCSE':>8}", *table, verdict])


@dataclass(frozen=True, repr=False)
class WAIC(Criterion):
    """The widely applicable information criterion. `p_waic` is the posterior variance of each row's log-likelihood."""

    p_waic: np.ndarray

    @property
    def unreliable(self) -> np.ndarray:
        return _above(self.p_waic, MAX_P_WAIC)


@dataclass(frozen=True, repr=False)
class LOO(Criterion):
    """Leave-one-out cross-validation by PSIS. `pareto_k` is the tail shape of each row's importance ratios."""

    pareto_k: np.ndarray

    @property
    def unreliable(self) -> np.ndarray:
        return _above(self.pareto_k, MAX_PARETO_K)


def _above(values: np.ndarray, limit: float) -> np.ndarray:
    """Return the positions of the values above `limit`, largest first."""
    return np.argsort(-values)[: np.count_nonzero(values > limit)]


def _error_of_deviance(pointwise: np.ndarray) -> float:
    return float(2 * np.sqrt(len(pointwise) * pointwise.var(ddof=min(1, len(pointwise) - 1))))


def log_mean(logs: np.ndarray) -> np.ndarray:
    """The log of the mean of exp(logs) along the first axis."""
    top = logs.max(axis=0)
    return top + np.log(np.exp(logs - top).mean(axis=0))


def _without_each_chain(values: np.ndarray) -> np.ndarray:
    """The (chains, rows) means over the draws of all chains but one."""
    starts = np.arange(CHAINS) * len(values) // CHAINS
    others = 1 - np.eye(CHAINS)
    return others @ np.add.reduceat(values, starts) / (others @ np.diff(starts, append=len(values)))[:, None]


def _log_means_without_each_chain(logs: np.ndarray) -> np.ndarray:
    top = logs.max(axis=0)
    return top + np.log(_without_each_chain(np.exp(logs - top)) + 1e-300)


def _jackknife(elpds: np.ndarray) -> float:
    """Return the jackknife standard error of the deviance, from the (chains, rows) elpd without each chain."""
    return float(2 * np.sqrt((CHAINS - 1) * elpds.sum(axis=1).var()))


def waic(chunks: Iterable[np.ndarray]) -> Criterion:
    """Compute WAIC from (draws, rows) chunks of the log-likelihood, with the chains one after another."""
    by_chunk = []
    for chunk in chunks:
        centred = chunk - chunk.mean(axis=0)
        penalties = _without_each_chain(centred**2) - _without_each_chain(centred) ** 2
        by_chunk.append(
            [log_mean(chunk), chunk.var(axis=0, ddof=1), *(_log_means_without_each_chain(chunk) - penalties)]
        )
    stacked = np.hstack(by_chunk)
    lppd, variances = stacked[:2]
    return WAIC(
        pointwise=lppd - variances,
        parameters=float(variances.sum()),
        monte_carlo_error=_jackknife(stacked[2:]),
        p_waic=variances,
    )


def loo(chunks: Iterable[np.ndarray]) -> Criterion:
    """Leave-one-out by Pareto-smoothed importance sampling, from chunks as for `waic`."""
    from arviz_stats.base import array_stats

    by_chunk = []
    for chunk in chunks:
        log_weights, pareto_k = array_stats.psislw(chunk.T, axis=-1)
        weighted = log_weights.T + chunk
        jackknifed = _log_means_without_each_chain(weighted) - _log_means_without_each_chain(log_weights.T)
        by_chunk.append([log_mean(chunk), log_mean(weighted) + np.log(len(chunk)), pareto_k, *jackknifed])
    stacked = np.hstack(by_chunk)
    lppd, elpd, pareto_k = stacked[:3]
    return LOO(
        pointwise=elpd,
        parameters=float((lppd - elpd).sum()),
        monte_carlo_error=_jackknife(stacked[3:]),
        pareto_k=pareto_k,
    )
