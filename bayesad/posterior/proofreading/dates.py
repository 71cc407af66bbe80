"""Mistyped dates: a wrong year, day and month exchanged, or any other date that is out of its entity's order.

An entity's true dates are a Markov chain. The first comes from the study's period, and each gap from the usual gaps.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from bayesad.posterior.cells.causes import NAMED
from bayesad.posterior.cells.view import PRIOR_RATE
from bayesad.posterior.proofreading.misentries import Misentries
from bayesad.stats.robust.scale import winsorised_scale
from bayesad.stats.student import student_log_density

# The order of the rows counts as that of time if this share of the gaps agree with it.
IN_ORDER = 0.85
MIN_GAPS = 15
# A gap's density is tabulated at these values of arcsinh(days), which reach past 500 years each way.
GAP_GRID = np.linspace(-13, 13, 521)
# The prior shares of the errors: exchanged parts, each of `YEARS`, and any other date within `wild_days`.
YEARS = (-1, 1, -2, 2, -3, 3, -9, 9, -10, 10, -100, 100)
SHARES = np.r_[0.3, 0.2, 0.2, np.full(len(YEARS) - 2, 0.015), 0.15]
ROUNDS = 3


class Visits(NamedTuple):
    """Dated rows in the order of their chains: each one's position in the table, its date, and its chain."""

    rows: np.ndarray
    dates: pd.DatetimeIndex
    chain: np.ndarray

    @classmethod
    def of(cls, dates: pd.Series, chain: np.ndarray, rank: np.ndarray) -> Self:
        """Sort the rows of each `chain` by their `rank`. Those without a date or a rank are left out."""
        rows = np.flatnonzero(dates.notna().to_numpy() & ~np.isnan(rank))
        rows = rows[np.lexsort((rank[rows], chain[rows]))]
        return cls(rows, pd.DatetimeIndex(dates.iloc[rows]), chain[rows])

    @property
    def follows(self) -> np.ndarray:
        """Whether each row has an earlier one in its chain."""
        return np.diff(self.chain, prepend=-1) == 0

    @property
    def gaps(self) -> np.ndarray:
        return np.diff(_days(self.dates), prepend=0)[self.follows]

    @property
    def share_in_order(self) -> float:
        gaps = self.gaps
        return float(np.mean(gaps[gaps != 0] > 0)) if gaps.any() else 0.0


def _days(dates: pd.DatetimeIndex) -> np.ndarray:
    return dates.tz_localize(None).to_numpy("datetime64[D]").astype(float)


def _alternatives(dates: pd.DatetimeIndex, years: np.ndarray) -> np.ndarray:
    """Return the (errors, n) true days that each error would have turned into these dates, or NaN if none would."""
    year, month, day = (np.asarray(part, int) for part in (dates.year, dates.month, dates.day))

    def days_of(year: np.ndarray, month: np.ndarray, day: np.ndarray) -> np.ndarray:
        return ((year - 1970) * 12 + month - 1).astype("datetime64[M]").astype("datetime64[D]").astype(float) + day - 1

    exchanged = np.where((day <= 12) & (day != month), days_of(year, day, month), np.nan)
    return np.vstack([exchanged, days_of(year + years[:, None], month, day)])


@dataclass(frozen=True)
class DateModel:
    """The chain of dates, and its errors.

    Attributes
    ----------
    counter : the column that numbers an entity's visits, or None if the rows are in that order
    densities : (2, knots) arcsinh of a gap in days, and the density there per day
    start, spread : the centre and scale, in days, of the Student-t of an entity's first date
    """

    counter: Hashable | None
    densities: np.ndarray
    start: float
    spread: float
    years: np.ndarray
    rates: np.ndarray
    wild_days: float = 3650.0
    in_order: float = IN_ORDER

    @classmethod
    def fit(cls, visits: Visits, counter: Hashable | None) -> Self | None:
        """Fit the gaps and the rates of error in turn, or return None if the rows are not in order of time."""
        if len(visits.gaps) < MIN_GAPS or visits.share_in_order < IN_ORDER:
            return None
        days = _days(visits.dates)
        firsts = days[~visits.follows]
        start = round(np.median(firsts), -1)
        model = cls(counter, np.empty(0), start, winsorised_scale(firsts) + 30, np.array(YEARS), PRIOR_RATE * SHARES)
        # A step backwards is presumed to be an error at first, or a few of them would vouch for each other.
        weights = 1.0 * (visits.gaps >= 0)
        for _ in range(ROUNDS):
            model = replace(model, densities=_gap_densities(visits.gaps, weights))
            places, chances = model._posterior(visits)
            is_right = np.ones(len(days))
            is_right[places] -= chances.sum(axis=0)
            weights = (is_right * np.roll(is_right, 1))[visits.follows]
            rate = (chances.sum() + 1) / (len(days) + 1 / PRIOR_RATE)
            model = replace(model, rates=max(rate, PRIOR_RATE / 4) * SHARES)
        return model

    def _density(self, gaps: np.ndarray) -> np.ndarray:
        return np.interp(np.arcsinh(gaps), *self.densities)

    def _likelihood(self, days: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return the terms of the chain's density that a date is part of. A neighbour is NaN where there is none."""
        as_first = np.exp(student_log_density((days - self.start) ** 2, dof=4, variance=self.spread**2))
        from_before = np.where(np.isnan(before), as_first, self._density(days - before))
        return np.nan_to_num(from_before * np.where(np.isnan(after), 1, self._density(after - days)))

    def _posterior(self, visits: Visits) -> tuple[np.ndarray, np.ndarray]:
        """Return the places of the dates that could be wrong, and the (errors, places) probability of each error."""
        days = _days(visits.dates)
        before = np.where(visits.follows, np.roll(days, 1), np.nan)
        after = np.where(np.roll(visits.follows, -1), np.roll(days, -1), np.nan)
        as_written = np.maximum(self._likelihood(days, before, after), 1e-300)
        # No error can explain a date that is nearly as likely as any could be.
        peak = self.densities[1].max()
        ceiling = np.where(np.isnan(before), 0.4 / self.spread, peak) * np.where(np.isnan(after), 1, peak)
        places = np.flatnonzero(ceiling * self.rates.max() > 0.01 * as_written)
        before = before[places]
        after = after[places]
        if_wrong = self._likelihood(_alternatives(visits.dates[places], self.years), before, after)
        # A wild date says nothing of the true one, which is integrated out at quantiles of the gap.
        knots, densities = self.densities
        masses = np.cumsum(densities * np.cosh(knots))
        gaps = np.sinh(np.interp(np.linspace(0.02, 0.98, 25), masses / masses[-1], knots))[:, None]
        between = np.mean(self._density(after - before - gaps), axis=0)
        as_first = np.mean(self._likelihood(after - gaps, before, after * np.nan), axis=0)
        if_wild = np.where(np.isnan(after), 1, np.where(np.isnan(before), as_first, between)) / self.wild_days
        odds = self.rates[:, None] * np.vstack([if_wrong, if_wild]) / as_written[places]
        # A bad gap has two ends, so each date competes with its neighbours for the blame.
        totals = np.zeros(len(days) + 2)
        totals[places + 1] = odds.sum(axis=0)
        rivals = totals[places] * ~np.isnan(before) + totals[places + 2] * ~np.isnan(after)
        return places, odds / (1 + totals[places + 1] + rivals)

    def misentries(self, name: Hashable, visits: Visits) -> Misentries:
        places, chances = self._posterior(visits)
        # A batch need not be sorted as the fitted table was.
        probability = chances.sum(axis=0) * (visits.share_in_order >= self.in_order)
        places, chances, probability = (part[..., probability > 0.01] for part in (places, chances, probability))
        dates = visits.dates[places]
        likeliest = chances[:-1].argmax(axis=0)
        is_named = chances[:-1].max(axis=0) > NAMED * probability
        moves = _alternatives(dates, self.years)[likeliest, np.arange(len(places))] - _days(dates)
        suggested = [
            date + pd.Timedelta(days=move) if is_sure else None
            for date, move, is_sure in zip(dates, moves, is_named, strict=True)
        ]
        causes = np.where(likeliest == 0, "seems to have its day and month exchanged", "seems to have the wrong year")
        causes = np.where(is_named, causes, "is out of step with the dates around it")
        return Misentries.of_column(name, visits.rows[places], probability, causes, suggested)


def _gap_densities(gaps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Estimate the gaps' density with kernels of three widths, of which the widest stands for what was not seen."""
    step = GAP_GRID[1] - GAP_GRID[0]
    bins = np.round((np.arcsinh(gaps) - GAP_GRID[0]) / step).astype(int).clip(0, len(GAP_GRID) - 1)
    counts = np.bincount(bins, weights, len(GAP_GRID))
    size = counts.sum() + 1
    narrow, broad, wide = (gaussian_filter1d(counts, width / step) for width in (0.08, 0.4, 1.5))
    counts = narrow + broad * 3 / np.sqrt(size) + (2 * wide + 0.3 * np.flip(wide)) / size + 0.1 / len(GAP_GRID)
    return np.array([GAP_GRID, counts / counts.sum() / step / np.cosh(GAP_GRID)])
