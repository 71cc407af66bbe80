"""Verdicts on the levels of a column, such as sites, whose rows may each be unremarkable.

Each sign of trouble is a feature of a row. Features are averaged over the rows of a unit, such as a patient, and the
levels' means of those are compared by random effects.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, ndtri, stdtr, stdtrit

from bayesad.stats.random_effects import Contrasts, contrasts
from bayesad.stats.student import student_log_density
from bayesad.stats.two_groups import RatePrior, posterior_log_odds

# The prior of a real departure, in standard deviations of one unit, is a mixture. Two components lie at ±TYPICAL with
# the scale TYPICAL_SPREAD. The third lies at 0, with the scale WIDE and the weight WIDE_SHARE.
TYPICAL = 1.0
TYPICAL_SPREAD = 0.4
WIDE = 3.0
WIDE_SHARE = 0.3
# An ordinary level's z is a Student-t with this many degrees of freedom, since its error is estimated.
DOF = 100.0
# With this many levels, as when they are patients, the null's tails are fitted to them (Efron's empirical null).
MANY_LEVELS = 40
HEAVIER_DOFS = np.array([DOF, 20, 10, 6, 4, 3])
# The prior weight of each sign. A common sign is the mean of that sign over the columns.
SHARES = {
    "centre": 0.2,
    "centre given others": 0.15,
    "common centre": 0.05,
    "spread": 0.08,
    "common spread": 0.1,
    "stability": 0.04,
    "common stability": 0.06,
    "correlation": 0.08,
    "round numbers": 0.03,
    "last digit": 0.05,
    "copies": 0.08,
    "missing": 0.05,
    "common missing": 0.03,
    "weekends": 0.03,
    "even dates": 0.03,
}
# These signs count against a level only if it has more of them than the others.
ONLY_UPWARD = ("correlation", "copies", "round numbers", "weekends", "even dates")


def _group_means(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row and column, the mean of the row's group and the number of values in that mean."""
    grouped = pd.DataFrame(values).groupby(groups)
    return grouped.transform("mean").to_numpy(), grouped.transform("count").to_numpy()


def _normal_scores(values: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(values).rank()
    return ndtri((ranks - 0.5) / ranks.count()).to_numpy()


def _row_means(features: np.ndarray) -> np.ndarray:
    return pd.DataFrame(features).mean(axis=1).to_numpy()[:, None]


def _standardised(values: np.ndarray) -> np.ndarray:
    spread = pd.DataFrame(values).std().to_numpy()
    return values / np.where(spread > 1e-9, spread, np.nan)


def _log_squares(residuals: np.ndarray) -> np.ndarray:
    """Return the centred logs of the squared standardised residuals, which measure spread robustly."""
    squares = np.log(_standardised(residuals) ** 2 + 0.05)
    return squares - pd.DataFrame(squares).mean().to_numpy()


def _precision(values: np.ndarray) -> np.ndarray:
    """Return the inverse correlation matrix, shrunk more when rows are few. Empty cells are taken at their means."""
    filled = np.nan_to_num(_standardised(values - pd.DataFrame(values).mean().to_numpy()))
    n, d = filled.shape
    products = filled.T @ filled
    spreads = np.sqrt(products.diagonal() + 1e-9)
    shrinkage = min(0.02 + d / n, 1)
    return np.linalg.inv((1 - shrinkage) * products / np.outer(spreads, spreads) + shrinkage * np.eye(d))


def _last_digits(values: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Return each value's last digit, at the step to which most of the column is written.

    All are NaN if there is no such step, or if the values span too few steps within a level.
    """
    known = values[~np.isnan(values)][:20_000]
    if not len(known):
        return values * np.nan
    for step in 10.0 ** np.arange(4, -7, -1):
        share_on_step = np.mean(np.abs(known / step - np.round(known / step)) < 1e-6)
        if share_on_step > 0.6 and np.abs(known).max() >= step:
            residuals = values - _group_means(values, level)[0][:, 0]
            is_wide = np.ptp(np.nanquantile(residuals, [0.1, 0.9])) >= 15 * step
            return np.abs(np.round(values / step)) % 10 if is_wide else values * np.nan
    return values * np.nan


def _originals(values: np.ndarray) -> np.ndarray:
    """Return the first row that each one repeats, in all its cells or in half of them, beyond what chance explains.

    A row that repeats none has its own position.
    """
    table = pd.DataFrame(values)
    bits = np.log2(table.nunique().clip(lower=1) / 2).clip(lower=0).to_numpy()
    originals = np.arange(len(values))
    whole = slice(None)
    halves = [slice(0, None, 2), slice(1, None, 2), slice(len(bits) // 2), slice(len(bits) // 2, None)]
    for columns in whole, *halves:
        min_bits = 4 if columns is whole else 2 * np.log2(len(values)) + 5
        is_telling = ~np.isnan(values[:, columns]) @ bits[columns] > min_bits
        if is_telling.any():
            codes = pd.factorize(pd.util.hash_pandas_object(table.iloc[:, columns], index=False))[0]
            first = np.unique(codes, return_index=True)[1][codes]
            originals = np.where(is_telling, np.minimum(originals, first), originals)
    return originals


@dataclass(frozen=True)
class Sign:
    """One sign of trouble, with the levels' `contrasts` in each of its features.

    `columns` has each feature's column (or its digit, for the last digit), or -1 if it is about the whole row. `raw`
    has the features by row if they are shares, and is otherwise None.
    """

    name: str
    columns: np.ndarray
    contrasts: Contrasts
    raw: np.ndarray | None

    @cached_property
    def dof(self) -> float:
        """The degrees of freedom of the Student-t that an ordinary level's z follows."""
        z = np.abs(self.contrasts.z[:20_000])
        if len(z) < MANY_LEVELS:
            return DOF
        # A high quantile is matched, and not the largest values, since those may be the anomalous levels.
        tail = min(0.01 + 3 / np.isfinite(z).sum(), 0.5)
        misses = np.abs(stdtrit(HEAVIER_DOFS, 1 - tail / 2) - 1.05 * np.nanquantile(z, 1 - tail))
        return float(HEAVIER_DOFS[misses.argmin()])

    @cached_property
    def log_bayes_factors(self) -> np.ndarray:
        """The (levels, features) log Bayes factors of a real departure against an ordinary level."""
        difference, error, between = self.contrasts
        scale = np.sqrt(np.maximum(1, 4 * between))
        alternatives = [(0, WIDE), (TYPICAL, TYPICAL_SPREAD), (-TYPICAL, TYPICAL_SPREAD)]
        shares = [WIDE_SHARE, *[(1 - WIDE_SHARE) / 2] * 2]
        terms = []
        for share, (mean, spread) in zip(shares, alternatives, strict=True):
            variance = error**2 + (spread * scale) ** 2
            terms.append(
                np.log(share) + student_log_density((difference - mean * scale) ** 2, self.dof, variance=variance)
            )
        log_null = student_log_density(difference**2, self.dof, variance=error**2)
        log_factors = np.nan_to_num(np.logaddexp.reduce(np.nan_to_num(terms)) - log_null)
        if self.name in ONLY_UPWARD:
            return np.where(difference < 0, np.minimum(log_factors, 0) - 1, log_factors + np.log(2))
        return log_factors

    @property
    def p_values(self) -> np.ndarray:
        z = self.contrasts.z
        p_values = stdtr(self.dof, -z) if self.name in ONLY_UPWARD else 2 * stdtr(self.dof, -np.abs(z))
        return np.nan_to_num(p_values, nan=1.0)


@dataclass(frozen=True)
class LevelComparison:
    """A table of n rows and d columns whose levels are to be compared.

    `values` are in their own units, and `adjusted` have any context taken out. `level` numbers each row's level from 0.
    Rows with the same `unit` depend on each other, and lie in one level. `days` has each row's date, in days from 1970.
    """

    values: np.ndarray
    adjusted: np.ndarray
    is_empty: np.ndarray
    level: np.ndarray
    unit: np.ndarray
    days: np.ndarray | None = None

    @cached_property
    def n_levels(self) -> int:
        return int(self.level.max()) + 1

    @cached_property
    def level_of_unit(self) -> np.ndarray:
        return self.level[np.unique(self.unit, return_index=True)[1]]

    @cached_property
    def _scores(self) -> np.ndarray:
        """The normal scores. Ties are broken at random, so that rounding does not pass for a lack of spread."""
        jitter = 1e-9 * np.random.default_rng(0).random(self.adjusted.shape) * self._is_varied
        return _normal_scores(self.adjusted + jitter)

    @cached_property
    def _is_varied(self) -> np.ndarray:
        """Whether each column has many values, and varies within a unit or a level.

        A column that describes a unit, as an age does, cannot be called too steady or copied.
        """
        groups = self.unit if self._has_repeats else self.level
        is_off_mean = np.abs(self.adjusted - _group_means(self.adjusted, groups)[0]) > 1e-9
        share_off_mean = is_off_mean.sum(axis=0) / np.maximum(np.isfinite(self.adjusted).sum(axis=0), 1)
        has_many_values = (pd.DataFrame(self.values).nunique() >= 8).to_numpy()
        return has_many_values & (share_off_mean >= share_off_mean.max(initial=0) / 4)

    @property
    def _has_repeats(self) -> bool:
        return len(self.level_of_unit) < len(self.unit)

    def _by_unit(self, features: np.ndarray) -> np.ndarray:
        if self._has_repeats:
            return pd.DataFrame(features).groupby(self.unit).mean().to_numpy()
        return features[np.argsort(self.unit)]

    def _sign(
        self, name: str, features: np.ndarray, columns: np.ndarray | None = None, are_shares: bool = False
    ) -> Sign:
        """Compare the levels in some (n, features) values. Features in which none can be compared are dropped."""
        by_unit = self._by_unit(features)
        # One extraordinary unit must not speak for its level, so none counts for more than its rank does.
        if not are_shares:
            by_unit = _normal_scores(by_unit)
        difference, error, between = contrasts(by_unit, self.level_of_unit, self.n_levels, are_shares)
        max_score = -ndtri(0.5 / len(self.level_of_unit))
        max_difference = max_score * np.sqrt(1 + between)
        difference = np.clip(difference, -max_difference, max_difference)
        used = ~np.isnan(error).all(axis=0)
        columns = np.full(features.shape[1], -1) if columns is None else columns
        return Sign(
            name=name,
            columns=columns[used],
            contrasts=Contrasts(difference[:, used], error[:, used], between[:, used]),
            raw=features[:, used] if are_shares else None,
        )

    def _about_level(self) -> np.ndarray:
        """Return each row's standardised departure from the other units of its level."""
        by_unit = self._by_unit(self._scores)
        mean, count = _group_means(by_unit, self.level_of_unit)
        others = np.where(count > 2, count - 1, np.nan)
        centre = (mean * count - by_unit) / others
        variance = np.nan_to_num(pd.DataFrame(by_unit - centre).var().to_numpy())
        total = np.nan_to_num(pd.DataFrame(self._scores - centre[self.unit]).var().to_numpy())
        return (self._scores - centre[self.unit]) / np.sqrt(total + variance / others + 1e-12)[self.unit]

    def _spread_signs(self, varied: np.ndarray) -> Iterator[Sign]:
        """Yield the signs of an unusual spread within a level or within a unit, and of unusual correlations."""
        about_level = self._about_level()[:, varied]
        mean, count = _group_means(self._scores[:, varied], self.unit)
        about_unit = (self._scores[:, varied] - mean) * np.sqrt(count / np.where(count > 1, count - 1, np.nan))
        for name, residuals in [("spread", about_level), ("stability", about_unit)]:
            squares = _log_squares(residuals)
            yield self._sign(name, squares, varied)
            yield self._sign(f"common {name}", _row_means(squares))
        filled = np.nan_to_num(_standardised(about_level))
        precision = _precision(about_level)
        if len(varied) > 1 and precision.diagonal().max() > 1.1:
            size = (filled**2).sum(axis=1)
            misfit = ((filled @ precision) * filled).sum(axis=1) / np.where(size > 0, size, np.nan)
            yield self._sign("correlation", _normal_scores(misfit[:, None]))

    def _recording_signs(self, varied: np.ndarray) -> Iterator[Sign]:
        """Yield the signs in how values were recorded: digit preference, copied rows and empty cells."""
        by_column = [_last_digits(self.values[:, j], self.level) for j in varied]
        digits = np.reshape(by_column, (len(varied), len(self.values))).T
        yield self._sign("round numbers", np.where(np.isnan(digits), np.nan, digits % 5 == 0), varied, are_shares=True)
        count = np.isfinite(digits).sum(axis=1)
        shares = np.array([(digits == digit).sum(axis=1) for digit in range(10)]) / np.where(count, count, np.nan)
        yield self._sign("last digit", shares.T, np.arange(10), are_shares=True)
        has_copy = np.bincount(self.originals)[self.originals] > 1
        yield self._sign("copies", has_copy[:, None] * 1.0, are_shares=True)
        yield self._sign("missing", self.is_empty * 1.0, np.arange(self.is_empty.shape[1]), are_shares=True)
        yield self._sign("common missing", _row_means(self.is_empty * 1.0), are_shares=True)

    @cached_property
    def originals(self) -> np.ndarray:
        return _originals(self.values[:, self._is_varied])

    def _date_signs(self, days: np.ndarray) -> Iterator[Sign]:
        """Yield the signs of invented dates: visits at weekends, and gaps of exactly the same length in a row."""
        # The first day of 1970 was a Thursday.
        is_weekend = np.where(np.isnan(days), np.nan, (days + 3) % 7 >= 5)
        yield self._sign("weekends", is_weekend[:, None], are_shares=True)
        in_order = pd.Series(days).sort_values()
        gaps = in_order.groupby(self.unit[in_order.index]).diff()
        changes = gaps.where(gaps > 0).groupby(self.unit[gaps.index]).diff().sort_index().to_numpy()
        yield self._sign("even dates", np.where(np.isnan(changes), np.nan, changes == 0)[:, None], are_shares=True)

    def _given_other_columns(self) -> np.ndarray:
        """Return, by row, the residual of its unit in each column given the other columns, up to a factor."""
        by_unit = self._by_unit(self._scores)
        level_means = _group_means(by_unit, self.level_of_unit)[0]
        # The correlations are those within levels, but a very small level is not centred.
        is_centred = np.bincount(self.level_of_unit)[self.level_of_unit, None] > 3
        residuals = np.nan_to_num(_standardised(by_unit)) @ _precision(by_unit - level_means * is_centred)
        return np.where(np.isnan(by_unit), np.nan, residuals)[self.unit]

    def signs(self) -> list[Sign]:
        scores = self._scores
        all_columns = np.arange(self.values.shape[1])
        varied = np.flatnonzero(self._is_varied)
        signs = [self._sign("centre", scores, all_columns), *self._spread_signs(varied), *self._recording_signs(varied)]
        if self.days is not None:
            signs += self._date_signs(self.days)
        if len(all_columns) > 1:
            signs.append(self._sign("centre given others", self._given_other_columns(), all_columns))
            signs.append(self._sign("common centre", _row_means(scores)))
        return [sign for sign in signs if len(sign.columns)]


@dataclass(frozen=True)
class LevelEvidence:
    """Each level's posterior log odds of being anomalous, and its p-value.

    `evidence` is the (signs, levels) log of each sign's prior weight times its Bayes factor.
    """

    signs: list[Sign]
    evidence: np.ndarray
    log_odds: np.ndarray
    p_values: np.ndarray

    @classmethod
    def of(cls, comparison: LevelComparison, rate_prior: RatePrior) -> Self:
        n_levels = comparison.n_levels
        signs = comparison.signs() if n_levels > 1 else []
        if not signs:
            unknown = np.full(n_levels, np.nan)
            return cls([], np.empty((0, n_levels)), log_odds=unknown, p_values=unknown.copy())
        shares = np.array([SHARES[sign.name] for sign in signs]) / sum(SHARES[sign.name] for sign in signs)
        log_mean_factors = [logsumexp(sign.log_bayes_factors, axis=1) - np.log(len(sign.columns)) for sign in signs]
        evidence = np.log(shares)[:, None] + log_mean_factors
        log_bayes_factors = logsumexp(evidence, axis=0)
        # The p-value is from Bonferroni's bound, with the signs weighted as in the prior.
        bounds = [
            sign.p_values.min(axis=1) * len(sign.columns) / share for sign, share in zip(signs, shares, strict=True)
        ]
        return cls(
            signs, evidence, posterior_log_odds(log_bayes_factors, rate_prior), -np.expm1(-np.min(bounds, axis=0))
        )

    @property
    def probabilities(self) -> np.ndarray:
        return expit(self.log_odds)
