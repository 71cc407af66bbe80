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

# The variance components are estimated on a grid. These are its shares of a series' variance that lie within entities.
WITHIN_SHARES = (0.999, 0.85, 0.7, 0.55, 0.42, 0.32, 0.24, 0.17, 0.12, 0.08, 0.05, 0.03, 0.015, 0.007, 2e-3, 5e-4, 1e-4)
# These are its pairs of the share of that which moves slowly, and the time constant in usual gaps between rows.
DYNAMICS = ((0.001, 1), *((share, gaps) for share in (0.3, 0.6, 0.9) for gaps in (2, 8, 40)), (0.99, 40), (0.99, 300))
# An entity's spread is shrunk towards the series' usual one. These are the candidates for the weight of that prior, as
# a number of the entity's successive differences.
SPREAD_WORTHS = (4.0, 8.0, 16.0, 40.0, 1000.0)
# A series that changes between fewer than this share of successive rows describes the entity, as an age does.
MAX_CHANGES_IF_FIXED = 0.1
# The running median takes this many values on each side.
HALF_WINDOW = 3
# The worths are compared under a Student-t with these degrees of freedom.
DOF = 5


@dataclass(frozen=True)
class Chains:
    """Entries sorted into chains. A chain is the values of one entity in one series, in order of time.

    `order` has each value's position among the entries, and `starts` says where each chain begins.
    """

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
        """The number of each value's chain."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def successive(self, is_used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pairs of positions of used values that follow each other in a chain."""
        used = np.flatnonzero(is_used)
        follows = self.chain[used[1:]] == self.chain[used[:-1]]
        return used[:-1][follows], used[1:][follows]

    def total_of_chain(self, terms: np.ndarray) -> np.ndarray:
        """Return, for each value, the sum of the `terms` over its chain."""
        return np.bincount(self.chain, terms)[self.chain]

    def running_medians(self, is_used: np.ndarray) -> np.ndarray:
        """Return the median of the used values in each window. Of two middle ones, it is that nearer to 0."""
        values = np.pad(np.where(is_used, self.values, np.inf), HALF_WINDOW)
        chain = np.pad(self.chain + 1, HALF_WINDOW)
        shifts = [slice(start, start + len(self.values)) for start in range(2 * HALF_WINDOW + 1)]
        # Values that are unused or in another chain are infinite, and so are sorted last.
        neighbours = [np.where(chain[shift] == self.chain + 1, values[shift], np.inf) for shift in shifts]
        windows = np.sort(np.array(neighbours).T)
        count = np.isfinite(windows).sum(axis=1)
        places = np.arange(len(windows))
        low = windows[places, np.maximum(count - 1, 0) // 2]
        high = windows[places, count // 2]
        return np.where(np.abs(low) <= np.abs(high), low, high)

    def restored(self, by_chain: np.ndarray) -> np.ndarray:
        """Put an array that is in the chains' order back into that of the entries."""
        out = np.empty_like(by_chain)
        out[self.order] = by_chain
        return out


class Usual(NamedTuple):
    """By entry: the mean and deviation that the entity's other rows predict, and how many of them do."""

    centre: np.ndarray
    deviation: np.ndarray
    n_others: np.ndarray


def _fit_parameters(chains: Chains, is_used: np.ndarray, usual_gap: float, n_series: int) -> np.ndarray:
    """Return the (series, 4) posterior geometric means on the grid, under a prior that is pooled across the series."""
    grid = np.array(
        [
            (1 - within, within * slow, within * (1 - slow), usual_gap * n_gaps)
            for within in WITHIN_SHARES
            for slow, n_gaps in DYNAMICS
        ]
    )
    starts = run_starts(chains.chain[is_used])
    series = chains.series[is_used][starts[:-1]]
    grid_log_likelihoods = np.zeros((n_series, len(grid)))
    log_likelihoods(chains.values[is_used], chains.times[is_used], starts, series, grid, grid_log_likelihoods)
    # About half of the starting prior is on the first of the dynamics, in which nothing moves slowly.
    prior = np.tile([len(DYNAMICS), *np.ones(len(DYNAMICS) - 1)], len(WITHIN_SHARES))
    return np.exp(pooled_posterior(grid_log_likelihoods, prior) @ np.log(grid))


@dataclass(frozen=True)
class VarianceComponents:
    """Each series' variance components, for values that have mean 0 and variance 1. The module `kalman` has the model.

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
        """Fit the components by empirical Bayes, without the outlying values. `steps` are the rounding steps."""
        everywhere = np.ones(len(chains.values), bool)
        before, after = chains.successive(everywhere)
        changes = pd.Series(np.abs(chains.values[after] - chains.values[before])).groupby(chains.series[after])
        all_series = range(len(steps))
        # Two thirds of Gaussian differences are within 1.37 deviations of one value.
        spread = (changes.quantile(2 / 3) / 1.37).where(changes.size() >= 10).reindex(all_series).fillna(1).to_numpy()
        is_fixed = (changes.quantile(1 - MAX_CHANGES_IF_FIXED) < 1e-9).reindex(all_series, fill_value=False).to_numpy()
        tolerance = 4.5 * np.maximum(np.maximum(spread, steps / 2), 0.01)
        unfitted = cls(np.empty((0, 4)), tolerance, is_fixed, SPREAD_WORTHS[-1])
        is_used = unfitted.agreeing(chains, everywhere)

        gaps = chains.times[after] - chains.times[before]
        usual_gap = np.median(gaps[gaps > 0]) if (gaps > 0).any() else 1.0
        parameters = _fit_parameters(chains, is_used, usual_gap, len(steps))
        # The noise is at least that of rounding.
        parameters[:, 2] = np.maximum(parameters[:, 2], steps**2 / 12)
        candidates = (replace(unfitted, parameters=parameters, spread_worth=worth) for worth in SPREAD_WORTHS)
        return max(candidates, key=lambda candidate: candidate._predictive_log_likelihood(chains, is_used))

    def _predictive_log_likelihood(self, chains: Chains, is_used: np.ndarray) -> float:
        """Return the log-likelihood of the leave-one-out residuals, under a Student-t at the best common scale."""
        centre, deviation, count = (by_entry[chains.order] for by_entry in self.predict(chains, is_used))
        rows = (count > 0) & ~self.is_fixed[chains.series]
        squares = ((chains.values - centre) / deviation)[rows] ** 2
        if not len(squares):
            return 0.0
        log_densities = student_log_density(squares, DOF, variance=fit_student_variance(squares, DOF))
        return float(log_densities.sum() - np.log(deviation[rows]).sum())

    def agreeing(self, chains: Chains, is_trusted: np.ndarray) -> np.ndarray:
        """Return which trusted values pass Hampel's filter, in the chains' order.

        The filter keeps one wrong value from making its neighbours look wrong.
        """
        departures = np.abs(chains.values - chains.running_medians(is_trusted))
        return is_trusted & (departures <= self.tolerance[chains.series])

    def _variance_ratios(self, chains: Chains, is_used: np.ndarray) -> np.ndarray:
        """Return, for each value, its entity's variance relative to the usual one, shrunk towards 1.

        The estimate rests on the successive differences that the value has no part in.
        """
        before, after = chains.successive(is_used)
        _, slow, noise, time_constant = self.parameters[chains.series[after]].T
        expected_squares = 2 * (noise - slow * np.expm1((chains.times[before] - chains.times[after]) / time_constant))

        def sum_over_other_pairs(terms: np.ndarray) -> np.ndarray:
            as_first = np.bincount(before, terms, len(is_used))
            as_second = np.bincount(after, terms, len(is_used))
            return np.maximum(chains.total_of_chain(as_first) - as_first - as_second, 0)

        squares = sum_over_other_pairs((chains.values[after] - chains.values[before]) ** 2 / expected_squares)
        n_pairs = sum_over_other_pairs(np.ones(len(after)))
        return (self.spread_worth + squares) / (self.spread_worth + n_pairs)

    def predict(self, chains: Chains, is_used: np.ndarray) -> Usual:
        """Predict each entry from the other used values of its chain. `is_used` is in the chains' order."""
        parameters = self.parameters[chains.series[chains.starts[:-1]]]
        means, variances = leave_one_out(chains.values, is_used, chains.times, chains.starts, parameters)
        deviations = np.sqrt(variances * self._variance_ratios(chains, is_used))
        n_others = chains.total_of_chain(is_used) - is_used
        return Usual(chains.restored(means), chains.restored(deviations), chains.restored(n_others))
