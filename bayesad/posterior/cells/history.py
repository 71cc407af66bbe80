"""What an entity's other rows say of a value: variance components between and within entities, partly pooled."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.posterior.cells.kalman import leave_one_out, log_likelihoods
from bayesad.stats.pooling import pooled_posterior
from bayesad.stats.student import fit_student_variance, student_log_density
from bayesad.tables.panel.entries import Entries, run_starts

# The grid: the share of a series' variance that lies within entities, and the share of that which moves slowly, with
# its time constant in usual gaps between an entity's rows.
WITHIN_SHARES = (0.999, 0.85, 0.7, 0.55, 0.42, 0.32, 0.24, 0.17, 0.12, 0.08, 0.05, 0.03, 0.015, 0.007, 2e-3, 5e-4, 1e-4)
DYNAMICS = ((0.001, 1), *((share, gaps) for share in (0.3, 0.6, 0.9) for gaps in (2, 8, 40)), (0.99, 40), (0.99, 300))
# How many of an entity's own differences the series' usual spread is worth.
SPREAD_WORTHS = (4.0, 8.0, 16.0, 40.0, 1000.0)
# A series that changes between so few of an entity's successive rows describes the entity, as an age does.
FIXED = 0.1
REACH = 3
# The worths are compared under a Student-t with these degrees of freedom.
DOF = 5


@dataclass(frozen=True)
class Chains:
    """The values of one entity in one series, in order of time, one chain after another."""

    order: np.ndarray
    starts: np.ndarray
    series: np.ndarray
    values: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, entries: Entries, values: np.ndarray) -> Self:
        times = entries.occasions.time[entries.row]
        order = np.lexsort((values, times, entries.series, entries.entity))
        series = entries.series[order]
        return cls(order, run_starts(entries.entity[order], series), series, values[order], times[order])

    @cached_property
    def chain(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def successive(self, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pairs of positions of used values that follow each other in a chain."""
        used = np.flatnonzero(is_used)
        follows = self.chain[used[1:]] == self.chain[used[:-1]]
        return used[:-1][follows], used[1:][follows]

    def total_of_chain(self, terms: np.ndarray) -> np.ndarray:
        return np.bincount(self.chain, terms)[self.chain]

    def running_medians(self, is_used: np.ndarray) -> np.ndarray:
        """Of the used values within reach. Of two middle ones, it takes that nearer to the population's centre."""
        values = np.pad(np.where(is_used, self.values, np.inf), REACH)
        chain = np.pad(self.chain + 1, REACH)
        shifts = [slice(start, start + len(self.values)) for start in range(2 * REACH + 1)]
        near = np.sort(np.array([np.where(chain[own] == self.chain + 1, values[own], np.inf) for own in shifts]).T)
        count = np.isfinite(near).sum(axis=1)
        places = np.arange(len(near))
        low = near[places, np.maximum(count - 1, 0) // 2]
        high = near[places, count // 2]
        return np.where(np.abs(low) <= np.abs(high), low, high)

    def restored(self, by_chain: np.ndarray) -> np.ndarray:
        """In the order of the entries."""
        out = np.empty_like(by_chain)
        out[self.order] = by_chain
        return out


class Usual(NamedTuple):
    """By entry: the mean and deviation that the entity's other rows predict, and how many of them do."""

    centre: np.ndarray
    deviation: np.ndarray
    n_others: np.ndarray


@dataclass(frozen=True)
class VarianceComponents:
    """For values that have mean 0 and variance 1 in each series.

    Attributes
    ----------
    parameters : (series, 4) the variances between entities, of slow movement and of noise, and the time constant
    tolerance : by series, how far a value may lie from its neighbours' median and still count as history
    is_fixed : by series, whether it hardly ever changes within an entity
    spread_worth : how many of an entity's own differences the series' usual spread is worth
    """

    parameters: np.ndarray
    tolerance: np.ndarray
    is_fixed: np.ndarray
    spread_worth: float

    @classmethod
    def fit(cls, chains: Chains, steps: np.ndarray) -> Self:
        """`steps` are the rounding steps of the series."""
        before, after = chains.successive(np.ones(len(chains.values), bool))
        changes = pd.Series(np.abs(chains.values[after] - chains.values[before])).groupby(chains.series[after])
        everyone = range(len(steps))
        # Two thirds of Gaussian differences are within 1.37 deviations of one value.
        spread = (changes.quantile(2 / 3) / 1.37).where(changes.size() >= 10).reindex(everyone).fillna(1).to_numpy()
        is_fixed = (changes.quantile(1 - FIXED) < 1e-9).reindex(everyone, fill_value=False).to_numpy()
        gaps = chains.times[after] - chains.times[before]
        gap = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1.0
        grid = np.array(
            [
                (1 - within, within * slow, within * (1 - slow), gap * length)
                for within in WITHIN_SHARES
                for slow, length in DYNAMICS
            ]
        )
        own = cls(grid[:0], 4.5 * np.maximum(np.maximum(spread, steps / 2), 0.01), is_fixed, SPREAD_WORTHS[-1])
        is_used = own.agreeing(chains, np.ones(len(chains.values), bool))
        starts = run_starts(chains.chain[is_used])
        fits = np.zeros((len(steps), len(grid)))
        series = chains.series[is_used][starts[:-1]]
        log_likelihoods(chains.values[is_used], chains.times[is_used], starts, series, grid, fits)
        prior = np.tile([len(DYNAMICS), *np.ones(len(DYNAMICS) - 1)], len(WITHIN_SHARES))
        parameters = np.exp(pooled_posterior(fits, prior) @ np.log(grid))
        parameters[:, 2] = np.maximum(parameters[:, 2], steps**2 / 12)
        candidates = (replace(own, parameters=parameters, spread_worth=worth) for worth in SPREAD_WORTHS)
        return max(candidates, key=lambda candidate: candidate._fit_of_spreads(chains, is_used))

    def _fit_of_spreads(self, chains: Chains, is_used: np.ndarray) -> float:
        """The log-likelihood of a Student-t at the best common scale."""
        centre, deviation, count = (own[chains.order] for own in self.predict(chains, is_used))
        rows = (count > 0) & ~self.is_fixed[chains.series]
        squares = ((chains.values - centre) / deviation)[rows] ** 2
        if not len(squares):
            return 0.0
        log_densities = student_log_density(squares, DOF, variance=fit_student_variance(squares, DOF))
        return float(log_densities.sum() - np.log(deviation[rows]).sum())

    def agreeing(self, chains: Chains, is_trusted: np.ndarray) -> np.ndarray:
        """Hampel's filter, in the chains' order. It keeps one wrong value from making its neighbours look wrong."""
        return is_trusted & (
            np.abs(chains.values - chains.running_medians(is_trusted)) <= self.tolerance[chains.series]
        )

    def _own_variances(self, chains: Chains, is_used: np.ndarray) -> np.ndarray:
        """Each entity's variance relative to the usual one, from the differences that a value has no part in."""
        before, after = chains.successive(is_used)
        _, slow, noise, time_constant = self.parameters[chains.series[after]].T
        usual = 2 * (noise - slow * np.expm1((chains.times[before] - chains.times[after]) / time_constant))
        totals = []
        for terms in (chains.values[after] - chains.values[before]) ** 2 / usual, np.ones(len(usual)):
            as_first, as_second = (np.bincount(own, terms, len(is_used)) for own in (before, after))
            totals.append(np.maximum(chains.total_of_chain(as_first) - as_first - as_second, 0))
        return (self.spread_worth + totals[0]) / (self.spread_worth + totals[1])

    def predict(self, chains: Chains, is_used: np.ndarray) -> Usual:
        """`is_used` is in the chains' order, and the result is in that of the entries."""
        parameters = self.parameters[chains.series[chains.starts[:-1]]]
        means, variances = leave_one_out(chains.values, is_used, chains.times, chains.starts, parameters)
        deviations = np.sqrt(variances * self._own_variances(chains, is_used))
        return Usual(*map(chains.restored, (means, deviations, chains.total_of_chain(is_used) - is_used)))
