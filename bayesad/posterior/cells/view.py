"""The two-groups model of cells: a Student-t about what a cell's partners predict, or one of the kinds of error."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesad.posterior.cells.blame import blame, sequential_log_densities
from bayesad.posterior.cells.partners import Partners
from bayesad.posterior.cells.slips import PLAUSIBLE, PRIOR_SHARES
from bayesad.posterior.cells.trust import log_odds_of_both, series_features, series_trust, size_of
from bayesad.posterior.constants import fitted_constants
from bayesad.stats.pooling import pooled_posterior
from bayesad.stats.student import student_log_constant, student_log_density, student_log_kernel
from bayesad.stats.two_groups import mixing_weights
from bayesad.tables.panel.entries import run_starts

# The Student-t is fitted on a grid of these degrees of freedom and scales, to absolute residuals in these bins.
DOFS = np.array([1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 10.0, 25.0, 300.0])
SCALES = np.geomspace(0.15, 2.2, 42)
EDGES = np.r_[np.arange(0, 4, 0.1), np.geomspace(4, 1e4, 40)]
# Inside this many deviations few cells are wrong, so the shape there tells how heavy the tail is.
BULK = 2.4
# The share of cells that are wrong, before any is seen.
PRIOR_RATE = 0.002
# The prior counts as one error, plus this share of the errors that `PRIOR_RATE` predicts for the table.
PRIOR_SHARE = 0.25
MAX_RATE = 0.25
# A kind of error with no prior share must explain more cells than this, beside heavy tails and beside Gaussian ones.
BAND_COSTS = (3.0, 1.0)
# The Gaussian account of the right cells has at least these degrees of freedom.
GAUSSIAN_DOF = 100.0
# These are its prior log odds against the heavy-tailed account, and the power that tempers their likelihood ratio.
GAUSSIAN_ODDS = 3.0
TEMPER = 0.6
ROUNDS = 3
# The prior of the rates of error is worth this many cells.
PRIOR_CELLS = 100


_MIDDLES = (EDGES[1:] + EDGES[:-1]) / 2
_LOG_MASSES = student_log_density(_MIDDLES[:, None, None] ** 2, DOFS[:, None], variance=SCALES**2)
_LOG_MASSES += np.log(np.diff(EDGES))[:, None, None]


def _fit_tails(
    series: np.ndarray, t: np.ndarray, weights: np.ndarray, d: int, reach: float, min_dof: float
) -> np.ndarray:
    """Fit a Student-t to each series' weighted residuals, truncated at `reach`, by a posterior on a grid.

    Return the (d, 2) scales and degrees of freedom. The latter are partly pooled across the series.
    """
    n_bins = np.count_nonzero(reach >= EDGES[1:])
    inside = np.abs(t) < EDGES[reach >= EDGES][-1]
    allowed = min_dof <= DOFS
    bins = series[inside] * n_bins + np.searchsorted(EDGES, np.abs(t[inside]), "right") - 1
    counts = np.bincount(bins, weights[inside], d * n_bins).reshape(d, n_bins)
    log_masses = _LOG_MASSES[:n_bins, allowed]
    log_likelihoods = np.tensordot(counts, log_masses - np.log(np.exp(log_masses).sum(axis=0)), 1)
    # The scale has a log-normal prior.
    log_posterior = log_likelihoods - 2 * np.log(SCALES / 0.9) ** 2
    by_dof = np.logaddexp.reduce(log_posterior, axis=2)
    dof_posterior = pooled_posterior(by_dof - by_dof[:, :1], np.ones(allowed.sum()))
    log_scales = (np.exp(log_posterior - by_dof[:, :, None]) @ np.log(SCALES) * dof_posterior).sum(axis=1)
    # A scale that rests on n cells leaves a Student-t with about n degrees of freedom, at the most.
    return np.c_[np.exp(log_scales), 1 / (dof_posterior @ (1 / DOFS[allowed]) + 1 / (counts.sum(axis=1) + 1))]


def fit_rates(ratios: np.ndarray, rates: np.ndarray, iterations: int, is_gaussian: bool) -> np.ndarray:
    """Estimate each kind of error's share of the cells by EM, from the (kinds, N) likelihood ratios of errors to F0."""
    n = ratios.shape[1]
    prior = np.where(PRIOR_SHARES > 0, PRIOR_SHARES * (1 + PRIOR_SHARE * PRIOR_RATE * n), -BAND_COSTS[is_gaussian])
    likelihoods = np.vstack([ratios, np.ones(n)])
    prior = np.r_[prior, PRIOR_CELLS - prior.clip(0).sum()]
    for _ in range(iterations):
        rates = mixing_weights(likelihoods, np.r_[rates, 1 - rates.sum()], prior, 1)[:-1]
        # A plausible wrong value looks like a right one, so the data alone cannot bound its share.
        rates[PLAUSIBLE] = min(rates[PLAUSIBLE], PRIOR_RATE / 10 + (rates.sum() - rates[PLAUSIBLE]) / 3)
    return rates * min(MAX_RATE / rates.sum(), 1)


class Residuals(NamedTuple):
    """Cells in order of row and series, as standard scores, with the (kinds, N) densities of errors on that scale."""

    row: np.ndarray
    series: np.ndarray
    z: np.ndarray
    errors: np.ndarray

    def where(self, which: np.ndarray) -> Self:
        return type(self)(self.row[which], self.series[which], self.z[which], self.errors[:, which])


def _ratios(cells: Residuals, t: np.ndarray, deviation: np.ndarray, tails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (kinds, N) likelihood ratios of errors to F0, and the log density of F0."""
    scale, dof = tails[cells.series].T
    log_right = student_log_constant(tails[:, 1])[cells.series] + student_log_kernel((t / scale) ** 2, dof)
    log_right = np.maximum(log_right - np.log(scale * deviation), -200)
    return cells.errors * np.exp(-log_right), log_right


class _Regime(NamedTuple):
    """One account of the far cells: with heavy tails, or with Gaussian ones.

    `fit_score` is its log-likelihood, less half a nat for each kind of error that is used.
    """

    tails: np.ndarray
    rates: np.ndarray
    fit_score: float

    @classmethod
    def fit(
        cls, cells: Residuals, t: np.ndarray, deviation: np.ndarray, d: int, rates: np.ndarray, is_gaussian: bool
    ) -> Self:
        """Fit the tails and the rates in turn, by EM. The first fit of the tails uses only the bulk."""
        min_dof = GAUSSIAN_DOF if is_gaussian else 0.0
        responsibilities = np.ones(len(t))
        for reach in BULK, np.inf, np.inf:
            tails = _fit_tails(cells.series, t, responsibilities, d, reach, min_dof)
            ratios, log_right = _ratios(cells, t, deviation, tails)
            rates = fit_rates(ratios, np.maximum(rates, 1e-4), 8, is_gaussian)
            mixture_ratios = 1 - rates.sum() + rates @ ratios
            responsibilities = (1 - rates.sum()) / mixture_ratios
        log_likelihood = np.sum(log_right + np.log(mixture_ratios))
        n_kinds_used = np.sum(rates * len(t) > 2)
        return cls(tails, rates, log_likelihood - n_kinds_used / 2)


@dataclass(frozen=True)
class View:
    """The two-groups model of one set of residuals: those from the population, or those from the entities' histories.

    Attributes
    ----------
    partners : the series on which each is regressed
    tails : (series, 2) the scale and degrees of freedom of the right cells' Student-t
    rates : the share of cells with each kind of error
    gaussian : the probability that the right cells are Gaussian
    trust, trust_by_size : an outlying cell is an error with log odds that are its series' `trust`, plus `trust_by_size`
        times the `size_of` its residual
    """

    partners: Partners
    tails: np.ndarray
    rates: np.ndarray
    gaussian: float
    trust: np.ndarray | None = None
    trust_by_size: float = 0.0

    @classmethod
    def fit(cls, cells: Residuals, d: int) -> Self:
        """Fit the partners, the tails and the rates of errors in turn.

        Far cells may be a heavy tail, or errors among Gaussian cells. Both accounts are fitted, and are averaged by
        their posterior probabilities.
        """
        row, series, z, _ = cells
        prior_rates = np.where(PRIOR_SHARES > 0, PRIOR_SHARES * PRIOR_RATE, PRIOR_RATE / 4)
        is_right = np.abs(z) < 3.5
        tails = np.tile([1.0, 10.0], (d, 1))
        rates = 4 * prior_rates
        for _ in range(ROUNDS):
            partners = Partners.fit(row[is_right], series[is_right], np.clip(z[is_right], -4, 4), d)
            # Doubtful partners are set aside readily here, or their errors would pass for the others' tails.
            lighter_tails = np.c_[tails[:, 0], np.maximum(tails[:, 1], 8)]
            _, mean, deviation = cls(partners, lighter_tails, rates + prior_rates, gaussian=0).judge(cells)
            t = (z - mean) / deviation
            heavy = _Regime.fit(cells, t, deviation, d, prior_rates, is_gaussian=False)
            light = _Regime.fit(cells, t, deviation, d, prior_rates, is_gaussian=True)
            gaussian = float(expit(GAUSSIAN_ODDS + (light.fit_score - heavy.fit_score) * TEMPER))
            scales = heavy.tails[:, 0] ** (1 - gaussian) * light.tails[:, 0] ** gaussian
            tails = np.c_[scales, 1 / ((1 - gaussian) / heavy.tails[:, 1] + gaussian / light.tails[:, 1])]
            rates = (1 - gaussian) * heavy.rates + gaussian * light.rates
            is_right = np.abs(t) < 3.3 * light.tails[series, 0]
        return cls(partners, tails, rates, gaussian)

    def adapted(self, cells: Residuals) -> Self:
        """Return a copy whose rates of errors are fitted again to these cells."""
        _, mean, deviation = self.judge(cells)
        ratios = _ratios(cells, (cells.z - mean) / deviation, deviation, self.tails)[0]
        return replace(self, rates=fit_rates(ratios, np.maximum(self.rates, 1e-4), 40, self.gaussian > 0.5))

    @cached_property
    def _model(self) -> tuple[np.ndarray, ...]:
        return (
            self.partners.series,
            self.partners.correlations,
            np.c_[self.tails, student_log_constant(self.tails[:, 1]), self.partners.residual_variances],
        )

    def _arguments(self, cells: Residuals) -> tuple[np.ndarray, ...]:
        """Return the arguments of the compiled loops, which the module `blame` describes."""
        log_wrong = np.log(self.rates @ cells.errors / (1 - self.rates.sum()))
        return run_starts(cells.row), cells.series, cells.z, log_wrong, *map(np.ascontiguousarray, self._model)

    def judge(self, cells: Residuals) -> np.ndarray:
        """Return the (3, N) log odds that each cell is outlying, and its mean and deviation given its partners."""
        return blame(*self._arguments(cells))

    def trust_features(self, cells: Residuals, values: np.ndarray, steps: np.ndarray) -> dict[str, np.ndarray]:
        """Return the `series_features`. `values` are in original units, and the rounding `steps` in standard scores."""
        odds, mean, deviation = self.judge(cells)
        return series_features(cells.series, values, (cells.z - mean) / deviation, steps / deviation, odds, self.tails)

    def with_trust(self, features: dict[str, np.ndarray]) -> Self:
        weights = fitted_constants("cells/trust")
        return replace(self, trust=series_trust(weights, features), trust_by_size=weights["size"])

    def errors(self, cells: Residuals) -> np.ndarray:
        """Return what `judge` does, but with the log odds that each cell is an error, and not merely outlying."""
        assert self.trust is not None
        judged = self.judge(cells)
        outlying_odds, mean, deviation = judged
        trust = self.trust[cells.series] + self.trust_by_size * size_of((cells.z - mean) / deviation)
        judged[0] = log_odds_of_both(outlying_odds, trust)
        return judged

    def log_densities(self, cells: Residuals) -> np.ndarray:
        """Return (N,) terms, whose sum over a row is the log density of its standard scores."""
        return sequential_log_densities(*self._arguments(cells)) + np.log1p(-self.rates.sum())
