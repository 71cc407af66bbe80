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

# The size of a real departure, in deviations of one unit: about one either way, or anything.
TYPICAL = 1.0
TYPICAL_SPREAD = 0.4
WIDE = 3.0
WIDE_SHARE = 0.3
# An ordinary level's z is a Student-t with this many degrees of freedom, since its error is estimated.
DOF = 100.0
# This many levels can show that the tails are heavier, as patients' are. Then the null is fitted to them (Efron).
MANY_LEVELS = 40
HEAVIER_DOFS = np.array([DOF, 20, 10, 6, 4, 3])
# How the signs share the prior.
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
}
ONLY_UPWARD = ("correlation", "copies", "round numbers")


def _means(values: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the mean of its group in each column, and the number of values in that."""
    grouped = pd.DataFrame(values).groupby(groups)
    return grouped.transform("mean").to_numpy(), grouped.transform("count").to_numpy()


def _normal_scores(values: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(values).rank()
    return ndtri((ranks - 0.5) / ranks.count()).to_numpy()


def _across(features: np.ndarray) -> np.ndarray:
    return pd.DataFrame(features).mean(axis=1).to_numpy()[:, None]


def _standardised(values: np.ndarray) -> np.ndarray:
    spread = pd.DataFrame(values).std().to_numpy()
    return values / np.where(spread > 1e-9, spread, np.nan)


def _log_squares(residuals: np.ndarray) -> np.ndarray:
    squares = np.log(_standardised(residuals) ** 2 + 0.05)
    return squares - pd.DataFrame(squares).mean().to_numpy()


def _precision(values: np.ndarray) -> np.ndarray:
    """Of the correlations, shrunk by the number of rows, with empty cells at their means."""
    filled = np.nan_to_num(_standardised(values - pd.DataFrame(values).mean().to_numpy()))
    n, d = filled.shape
    products = filled.T @ filled
    spreads = np.sqrt(products.diagonal() + 1e-9)
    shrinkage = min(0.02 + d / n, 1)
    return np.linalg.inv((1 - shrinkage) * products / np.outer(spreads, spreads) + shrinkage * np.eye(d))


def _last_digits(values: np.ndarray, level: np.ndarray) -> np.ndarray:
    """To the step in which most of the column is written, or NaN if it has too few steps within a level."""
    known = values[~np.isnan(values)][:20_000]
    for step in 10.0 ** np.arange(4, -7, -1):
        if (
            len(known)
            and np.mean(np.abs(known / step - np.round(known / step)) < 1e-6) > 0.6
            and np.abs(known).max() >= step
        ):
            is_wide = np.ptp(np.nanquantile(values - _means(values, level)[0][:, 0], [0.1, 0.9])) >= 15 * step
            return np.abs(np.round(values / step)) % 10 if is_wide else values * np.nan
    return values * np.nan


def _copies(values: np.ndarray) -> np.ndarray:
    """Whether each row repeats another in all its cells, or in a half of them that chance would not repeat."""
    table = pd.DataFrame(values)
    bits = np.log2(table.nunique().clip(lower=1) / 2).clip(lower=0).to_numpy()
    found = np.zeros(len(values), bool)
    halves = [slice(None), slice(0, None, 2), slice(1, None, 2), slice(len(bits) // 2), slice(len(bits) // 2, None)]
    for half in halves:
        is_telling = ~np.isnan(values[:, half]) @ bits[half] > (
            2 * np.log2(len(values)) + 5 if half != halves[0] else 4
        )
        found |= is_telling & table.iloc[:, half].duplicated(keep=False).to_numpy() if is_telling.any() else False
    return found


@dataclass(frozen=True)
class Sign:
    """One sign of trouble. `columns` has each feature's column, or -1. `raw` is the features by row."""

    name: str
    columns: np.ndarray
    contrasts: Contrasts
    raw: np.ndarray | None

    @cached_property
    def dof(self) -> float:
        z = np.abs(self.contrasts.z[:20_000])
        if len(z) < MANY_LEVELS:
            return DOF
        # The farthest are left out, since they may be what is sought.
        tail = 0.01 + 3 / np.isfinite(z).sum()
        misses = np.abs(stdtrit(HEAVIER_DOFS, 1 - min(tail, 0.5) / 2) - 1.05 * np.nanquantile(z, 1 - min(tail, 0.5)))
        return float(HEAVIER_DOFS[misses.argmin()])

    @cached_property
    def log_bayes_factors(self) -> np.ndarray:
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
        if_ordinary = student_log_density(difference**2, self.dof, variance=error**2)
        factors = np.nan_to_num(np.logaddexp.reduce(np.nan_to_num(terms)) - if_ordinary)
        return (
            np.where(difference < 0, np.minimum(factors, 0) - 1, factors + np.log(2))
            if self.name in ONLY_UPWARD
            else factors
        )

    @property
    def p_values(self) -> np.ndarray:
        z = self.contrasts.z
        return np.nan_to_num(
            stdtr(self.dof, -z) if self.name in ONLY_UPWARD else 2 * stdtr(self.dof, -np.abs(z)), nan=1.0
        )


@dataclass(frozen=True)
class LevelComparison:
    """n rows in d columns: `values` in their own units, and `adjusted` with any context taken out.

    `level` numbers each row's level from 0. Rows with the same `unit` depend on each other, and lie in one level.
    """

    values: np.ndarray
    adjusted: np.ndarray
    is_empty: np.ndarray
    level: np.ndarray
    unit: np.ndarray

    @cached_property
    def n_levels(self) -> int:
        return int(self.level.max()) + 1

    @cached_property
    def level_of_unit(self) -> np.ndarray:
        return self.level[np.unique(self.unit, return_index=True)[1]]

    @cached_property
    def _scores(self) -> np.ndarray:
        """Ties are broken at random, so that rounding does not pass for a lack of spread."""
        return _normal_scores(
            self.adjusted + 1e-9 * np.random.default_rng(0).random(self.adjusted.shape) * self._is_varied
        )

    @cached_property
    def _is_varied(self) -> np.ndarray:
        """By column. One that describes a unit, as an age does, cannot be too steady or copied."""
        groups = self.unit if self._has_repeats else self.level
        moves = (np.abs(self.adjusted - _means(self.adjusted, groups)[0]) > 1e-9).sum(axis=0) / np.maximum(
            np.isfinite(self.adjusted).sum(axis=0), 1
        )
        return (pd.DataFrame(self.values).nunique() >= 8).to_numpy() & (moves >= moves.max(initial=0) / 4)

    @property
    def _has_repeats(self) -> bool:
        return len(self.level_of_unit) < len(self.unit)

    def _by_unit(self, features: np.ndarray) -> np.ndarray:
        return (
            pd.DataFrame(features).groupby(self.unit).mean().to_numpy()
            if self._has_repeats
            else features[np.argsort(self.unit)]
        )

    def _sign(
        self, name: str, features: np.ndarray, columns: np.ndarray | None = None, are_shares: bool = False
    ) -> Sign:
        # One extraordinary unit must not speak for its level, so none counts for more than its rank does.
        by_unit = self._by_unit(features)
        most = -ndtri(0.5 / len(self.level_of_unit))
        found = contrasts(
            by_unit if are_shares else _normal_scores(by_unit), self.level_of_unit, self.n_levels, are_shares
        )
        reach = most * np.sqrt(1 + found.between)
        found = found._replace(difference=np.clip(found.difference, -reach, reach))
        used = ~np.isnan(found.error).all(axis=0)
        columns = np.full(features.shape[1], -1) if columns is None else columns
        return Sign(
            name, columns[used], Contrasts(*(own[:, used] for own in found)), features[:, used] if are_shares else None
        )

    def _about_level(self) -> np.ndarray:
        """Each row's departure from the other units of its level."""
        by_unit = self._by_unit(self._scores)
        mean, count = _means(by_unit, self.level_of_unit)
        others = np.where(count > 2, count - 1, np.nan)
        centre = (mean * count - by_unit) / others
        variance = np.nan_to_num(pd.DataFrame(by_unit - centre).var().to_numpy())
        total = np.nan_to_num(pd.DataFrame(self._scores - centre[self.unit]).var().to_numpy())
        return (self._scores - centre[self.unit]) / np.sqrt(total + variance / others + 1e-12)[self.unit]

    def _spreads(self, varied: np.ndarray) -> Iterator[Sign]:
        about_level = self._about_level()[:, varied]
        mean, count = _means(self._scores[:, varied], self.unit)
        about_unit = (self._scores[:, varied] - mean) * np.sqrt(count / np.where(count > 1, count - 1, np.nan))
        for name, residuals in [("spread", about_level), ("stability", about_unit)]:
            yield self._sign(name, squares := _log_squares(residuals), varied)
            yield self._sign(f"common {name}", _across(squares))
        filled = np.nan_to_num(_standardised(about_level))
        precision = _precision(about_level)
        if len(varied) > 1 and precision.diagonal().max() > 1.1:
            size = (filled**2).sum(axis=1)
            misfit = ((filled @ precision) * filled).sum(axis=1) / np.where(size > 0, size, np.nan)
            yield self._sign("correlation", _normal_scores(misfit[:, None]))

    def _recording(self, varied: np.ndarray) -> Iterator[Sign]:
        digits = np.reshape(
            [_last_digits(self.values[:, j], self.level) for j in varied], (len(varied), len(self.values))
        ).T
        yield self._sign("round numbers", np.where(np.isnan(digits), np.nan, digits % 5 == 0), varied, True)
        count = np.isfinite(digits).sum(axis=1)
        shares = np.array([(digits == own).sum(axis=1) for own in range(10)]) / np.where(count, count, np.nan)
        yield self._sign("last digit", shares.T, np.arange(10), True)
        yield self._sign("copies", _copies(self.values[:, varied])[:, None] * 1.0, None, True)
        yield self._sign("missing", self.is_empty * 1.0, np.arange(self.is_empty.shape[1]), True)
        yield self._sign("common missing", _across(self.is_empty * 1.0), None, True)

    def signs(self) -> list[Sign]:
        scores = self._scores
        everything = np.arange(self.values.shape[1])
        varied = np.flatnonzero(self._is_varied)
        signs = [self._sign("centre", scores, everything), *self._spreads(varied), *self._recording(varied)]
        if len(everything) > 1:
            by_unit = self._by_unit(scores)
            filled = np.nan_to_num(_standardised(by_unit))
            given = filled @ _precision(
                by_unit
                - _means(by_unit, self.level_of_unit)[0]
                * (np.bincount(self.level_of_unit)[self.level_of_unit, None] > 3)
            )
            signs.append(
                self._sign("centre given others", np.where(np.isnan(by_unit), np.nan, given)[self.unit], everything)
            )
            signs.append(self._sign("common centre", _across(scores)))
        return [own for own in signs if len(own.columns)]


@dataclass(frozen=True)
class LevelEvidence:
    """By level: the log odds that it is anomalous, and a p-value. `evidence` is by sign and level."""

    signs: list[Sign]
    evidence: np.ndarray
    log_odds: np.ndarray
    p_values: np.ndarray

    @classmethod
    def of(cls, comparison: LevelComparison, rate_prior: RatePrior) -> Self:
        if not (signs := comparison.signs() if comparison.n_levels > 1 else []):
            return cls([], np.empty((0, comparison.n_levels)), *np.full((2, comparison.n_levels), np.nan))
        shares = np.array([SHARES[own.name] for own in signs]) / sum(SHARES[own.name] for own in signs)
        means = [logsumexp(own.log_bayes_factors, axis=1) - np.log(len(own.columns)) for own in signs]
        evidence = np.log(shares)[:, None] + means
        factors = logsumexp(evidence, axis=0)
        # Bonferroni's bound, with the signs weighted as in the prior.
        bounds = [own.p_values.min(axis=1) * len(own.columns) / share for own, share in zip(signs, shares, strict=True)]
        return cls(signs, evidence, posterior_log_odds(factors, rate_prior), -np.expm1(-np.min(bounds, axis=0)))

    @property
    def probabilities(self) -> np.ndarray:
        return expit(self.log_odds)
