"""The model of cells: against the population, against the entity's own history, and as another entity's sample."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayesad.posterior.cells.history import Chains, Usual, VarianceComponents
from bayesad.posterior.cells.levels import LevelModel
from bayesad.posterior.cells.slips import Slips
from bayesad.posterior.cells.trust import trusted
from bayesad.posterior.cells.view import Residuals, View
from bayesad.stats.two_groups import mixing_weights
from bayesad.tables.panel.entries import Entries, run_starts
from bayesad.tables.scaling import Scaling
from bayesad.workers import run_tasks

MIN_FITTED_CELLS = 20_000
FITTED_PER_SERIES = 1500
MAX_FITTED_CELLS = 300_000
CHUNK_CELLS = 200_000
MIN_DEVIATION = 0.01
# This share of wrong cells can bend a column's scale, which is then chosen again without them.
MANY_ERRORS = 0.015
# An entity that is always odd is one anomaly, and not one in each of its rows. Where a row has a history, the
# population therefore has this share of the prior odds, and of the false alarms.
POPULATION_SHARE = 0.15
# The share of rows that are another entity's, before any is seen.
PRIOR_SWAP_RATE = 0.001
# That guess is worth this many rows.
PRIOR_ROWS = 100
# In another entity's sample, a cell counts as wrong from about this many deviations.
MATERIAL = 2.5


@dataclass(frozen=True)
class Verdicts:
    """What the model says of N entries. Centres and deviations are on the models' scale.

    Attributes
    ----------
    by_history, by_population, by_level : the log odds that the cell is wrong on each count, or -inf
    centre, deviation : of the number, given its partners and any history
    usual_centre, usual_deviation, usual_z, n_others : given the history alone, and the number of values in that
    typical_centre, typical_deviation : given its partners alone
    frequency, n_same : of a level, in its series and among the `n_others`
    swap : the log odds that the cell's row is another entity's, or -inf if the cell has no say in that
    """

    by_history: np.ndarray
    by_population: np.ndarray
    by_level: np.ndarray
    centre: np.ndarray
    deviation: np.ndarray
    usual_centre: np.ndarray
    usual_deviation: np.ndarray
    usual_z: np.ndarray
    n_others: np.ndarray
    typical_centre: np.ndarray
    typical_deviation: np.ndarray
    frequency: np.ndarray
    n_same: np.ndarray
    swap: np.ndarray

    @classmethod
    def blank(cls, n: int) -> Self:
        empty = {"n_others": 0} | dict.fromkeys(["by_history", "by_population", "by_level", "swap"], -np.inf)
        return cls(*(np.full(n, empty.get(own.name, np.nan), np.float32) for own in fields(cls)))

    def put(self, which: np.ndarray, **parts: np.ndarray) -> None:
        for name, part in parts.items():
            getattr(self, name)[which] = part

    def __getitem__(self, which: Any) -> Self:
        return type(self)(*(getattr(self, own.name)[which] for own in fields(self)))

    @property
    def by_itself(self) -> np.ndarray:
        """The log odds that the cell is wrong in a row that is its entity's own."""
        return np.logaddexp(np.logaddexp(self.by_history, self.by_population), self.by_level, dtype=float)

    @property
    def by_swap(self) -> np.ndarray:
        """The log odds that the cell is another entity's, and differs from what its own would have given."""
        departs = np.nan_to_num(self.usual_z**2 - MATERIAL**2) / 1.5
        return trusted(self.swap.astype(float), departs.astype(float))

    @property
    def log_odds(self) -> np.ndarray:
        swap = self.by_swap
        return np.logaddexp(self.by_itself + np.logaddexp(0, swap), swap)


def _robust_moments(entries: Entries) -> np.ndarray:
    """Each series' (2, series) centre and deviation, over the values within three robust deviations."""
    everyone = range(entries.n_series)
    values = entries.standard
    quartiles = pd.Series(values).groupby(entries.series).quantile(np.array([0.2, 0.5, 0.8])).unstack()
    low, centre, high = quartiles.reindex(everyone, columns=[0.2, 0.5, 0.8]).fillna(0).to_numpy(float).T
    floor = np.maximum(entries.scaling.step / 3, MIN_DEVIATION)
    deviation = np.maximum(np.where(high > low, (high - low) / 1.68, 1), floor)
    for _ in range(3):
        inside = np.abs(values - centre[entries.series]) < 3 * deviation[entries.series]
        count = entries.sum_by_series(inside)
        centre = entries.sum_by_series(inside * values) / np.maximum(count, 1)
        squares = entries.sum_by_series(inside * (values - centre[entries.series]) ** 2)
        # Cutting a Gaussian at three deviations leaves this share of its variance.
        deviation = np.maximum(np.sqrt(squares / np.maximum(count - 1, 1) / 0.973), floor)
    return np.array([centre, deviation])


@dataclass(frozen=True)
class Measured:
    """Entries that are numbers, in order of row and series, with the `moments` of their series."""

    entries: Entries
    places: np.ndarray
    moments: np.ndarray
    slips: Slips

    @classmethod
    def of(cls, entries: Entries, moments: np.ndarray, slips: Slips) -> Self:
        places = np.flatnonzero(~np.isnan(entries.value))
        places = places[np.argsort(entries.row[places] * entries.n_series + entries.series[places], kind="stable")]
        numbers = entries[places]
        return cls(numbers, places, moments, slips)

    @cached_property
    def population(self) -> tuple[np.ndarray, np.ndarray]:
        return self.moments[0, self.entries.series], self.moments[1, self.entries.series]

    @cached_property
    def chains(self) -> Chains:
        return Chains.of(self.entries, self.in_population.z)

    @cached_property
    def in_population(self) -> Residuals:
        return self.residuals(*self.population)

    def residuals(self, centre: np.ndarray, deviation: np.ndarray) -> Residuals:
        entries = self.entries
        errors = self.slips.error_densities(self.entries, self.population, centre, deviation)
        return Residuals(entries.row, entries.series, (entries.standard - centre) / deviation, errors * deviation)

    def trust_features(self, view: View, usual: Usual | None = None) -> dict[str, np.ndarray]:
        """For the view of the population, or with `usual` for that of the history."""
        entries = self.entries
        centre, deviation = usual[:2] if usual else self.population
        known = usual.n_others > 0 if usual else np.ones(len(entries), bool)
        cells = (self.residuals(centre, deviation) if usual else self.in_population).where(known)
        steps = entries.scaling.step[entries.series] / entries.stretch / deviation
        return view.trust_features(cells, entries.value[known], steps[known]) | {
            "history": np.array(float(bool(usual)))
        }

    def usual(self, components: VarianceComponents, is_trusted: np.ndarray) -> Usual:
        """On the models' scale, from the rows that are trusted."""
        is_used = components.agreeing(self.chains, is_trusted[self.entries.row[self.chains.order]])
        centre, deviation = self.population
        own = components.predict(self.chains, is_used)
        return Usual(centre + deviation * own.centre, deviation * own.deviation, own.n_others)


def _whole_entities(entries: Entries, size: int, keys: np.ndarray) -> list[np.ndarray]:
    """The positions of the entries, in parts of about this size that keep each of the `keys` together."""
    if len(entries) <= size:
        return [np.arange(len(entries))]
    order = np.argsort(keys, kind="stable")
    starts = run_starts(keys[order])
    return np.split(order, np.setdiff1d(starts[np.searchsorted(starts, range(size, len(order), size))], len(order)))


def _sample(entries: Entries, rng: np.random.Generator) -> Entries:
    size = int(np.clip(FITTED_PER_SERIES * entries.n_series, MIN_FITTED_CELLS, MAX_FITTED_CELLS))
    keys = rng.permutation(entries.occasions.entity.max(initial=0) + 1)[entries.entity]
    return entries[_whole_entities(entries, size, keys)[0][: 2 * MAX_FITTED_CELLS]].compact()[0]


def _scaling_without_errors(numbers: Measured, view: View) -> Scaling:
    entries = numbers.entries
    is_right = view.judge(numbers.in_population)[0] < 0
    columns = [entries.scaling.of_columns(np.array([j])) for j in range(entries.n_series)]
    for j in np.flatnonzero(entries.scaling.bend):
        if len(values := entries.value[is_right & (entries.series == j), None]) >= 50:
            columns[j] = Scaling.fit(values, np.zeros(values.shape), True)
    return Scaling.joined(*columns)


@dataclass(frozen=True)
class CellModel:
    """`moments` has the centre and deviation of each series. `components` and `within` are None without entities.

    `scaling`, if any, takes the place of the entries' own. On an off day, as when a patient is ill, all of an entity's
    values depart `off_day_scale` times further.
    """

    moments: np.ndarray
    population: View
    levels: LevelModel
    components: VarianceComponents | None
    within: View | None
    swap_rate: float = PRIOR_SWAP_RATE
    population_share: float = POPULATION_SHARE
    scaling: Scaling | None = None
    slips: Slips = field(default_factory=Slips)
    off_day_scale: float = 1.5
    off_day_share: float = 0.03

    @classmethod
    def fit(cls, entries: Entries, rng: np.random.Generator, may_rescale: bool = True) -> Self:
        d = entries.n_series
        sample = _sample(entries, rng)
        numbers = Measured.of(sample, _robust_moments(entries[~np.isnan(entries.value)]), slips := Slips())
        levels = LevelModel.fit(entries[entries.level >= 0])
        population = View.fit(numbers.in_population, d)
        population = population.with_trust(numbers.trust_features(population))
        own = cls(numbers.moments, population, levels, None, None, slips=slips)
        if (
            may_rescale
            and population.rates.sum() > MANY_ERRORS
            and entries.scaling.bend.any()
            and not entries.shift.any()
        ):
            scaling = _scaling_without_errors(numbers, population)
            return replace(cls.fit(replace(entries, scaling=scaling), rng, False), scaling=scaling)
        if sample.n_rows == len(np.unique(sample.occasions.entity)) or not len(numbers.entries):
            return own
        components = VarianceComponents.fit(numbers.chains, entries.scaling.step / numbers.moments[1])
        is_trusted = sample.occasions.is_trusted
        for _ in range(2):
            usual = numbers.usual(components, is_trusted)
            within = View.fit(
                numbers.residuals(*usual[:2]).where((usual.n_others > 0) & is_trusted[numbers.entries.row]), d
            )
            own = replace(own, components=components, within=within.with_trust(numbers.trust_features(within, usual)))
            own, is_trusted = own._with_swap_rate(numbers)
            if is_trusted.mean() > 0.995:
                break
        return own

    def _swaps(self, numbers: Measured, usual: Usual, within: Residuals) -> tuple[np.ndarray, np.ndarray]:
        """By row, the log Bayes factor of a sample from the population over the entity's own; and the cells used."""
        assert self.components and self.within
        has_say = (usual.n_others > 0) & ~self.components.is_fixed[within.series]
        terms = self.population.log_densities(numbers.in_population.where(has_say))
        terms += np.log(usual.deviation / numbers.population[1])[has_say]
        cells = within.where(has_say)
        size = numbers.entries.n_rows
        rows = cells.row
        ordinary = self.within.log_densities(cells)
        wider = self.within.log_densities(
            cells._replace(z=cells.z / self.off_day_scale, errors=cells.errors * self.off_day_scale)
        )
        off_day = np.bincount(rows, wider - np.log(self.off_day_scale) - ordinary, size) + logit(self.off_day_share)
        terms -= ordinary
        # One odd cell is no sign of another sample, so the cell that speaks most for one counts as the next does.
        order = np.lexsort((-terms, rows))
        first = run_starts(rows[order])[:-1]
        following = np.minimum(first + 1, len(order) - 1)
        has_next = (following > first) & (rows[order[following]] == rows[order[first]])
        terms[order[first]] = np.minimum(terms[order[first]], np.where(has_next, terms[order[following]], 0) + 2)
        factors = np.bincount(rows, terms, size) - np.logaddexp(0, off_day)
        return np.where(np.bincount(rows, minlength=size), factors, -np.inf), has_say

    def _against_history(self, numbers: Measured) -> tuple[Usual, Residuals, np.ndarray, np.ndarray, np.ndarray]:
        """The history without the rows that are another entity's; the results of `_swaps`; and the rows kept."""
        assert self.components
        entity, _, is_trusted = numbers.entries.occasions
        for is_last in (False, False, True):
            usual = numbers.usual(self.components, is_trusted)
            within = numbers.residuals(*usual[:2])
            factors, has_say = self._swaps(numbers, usual, within)
            doubts = pd.Series(np.where(is_trusted, factors, -np.inf)).groupby(entity)
            n_trusted = np.bincount(entity, is_trusted & np.isfinite(factors))[entity]
            # Such a row makes its neighbours look odd too, but less so. Of just two, either may be the one.
            is_worst = (factors >= 0.6 * doubts.transform("max").to_numpy()) & (n_trusted > 8)
            is_worst |= (factors == doubts.transform("max").to_numpy()) & (n_trusted > 2)
            is_swapped = is_trusted & is_worst & (factors > -logit(self.swap_rate) - 2)
            if is_last or not is_swapped.any():
                break
            is_trusted = is_trusted & ~is_swapped
        is_pair = is_trusted & (n_trusted == 2)
        rival = np.logaddexp(0, factors + logit(self.swap_rate))
        return (
            usual,
            within,
            np.where(is_pair, factors - rival + 0.01 * np.minimum(rival, 30), factors),
            has_say,
            is_trusted,
        )

    def _with_swap_rate(self, numbers: Measured) -> tuple[Self, np.ndarray]:
        *_, factors, _, is_trusted = self._against_history(numbers)
        factors = factors[np.isfinite(factors)]
        likelihoods = expit([factors, -factors])
        # Another entity's sample stays possible however many rows show none.
        prior_swaps = PRIOR_SWAP_RATE * (PRIOR_ROWS + len(factors) / 2)
        prior_counts = np.array([prior_swaps, PRIOR_ROWS - prior_swaps])
        rate = mixing_weights(likelihoods, np.array([self.swap_rate, 1 - self.swap_rate]), prior_counts, 20)[0]
        return replace(self, swap_rate=float(min(rate, 0.3))), is_trusted

    def rescaled(self, entries: Entries) -> Entries:
        """As the other methods take them."""
        return replace(entries, scaling=self.scaling) if self.scaling else entries

    def adapted(self, entries: Entries) -> Self:
        """For a batch, which has its own rates of errors."""
        numbers = Measured.of(_sample(entries, np.random.default_rng(0)), self.moments, self.slips)
        own = replace(self, population=self.population.adapted(numbers.in_population))
        if self.within is None:
            return own
        usual, within, *_ = self._against_history(numbers)
        return replace(own, within=self.within.adapted(within.where(usual.n_others > 0)))._with_swap_rate(numbers)[0]

    def _judge(self, entries: Entries) -> Verdicts:
        out = Verdicts.blank(len(entries))
        numbers = Measured.of(entries, self.moments, self.slips)
        if len(places := np.flatnonzero(entries.level >= 0)):
            odds, frequency, same, others = self.levels.judge(entries[places])
            out.put(places, by_level=odds, frequency=frequency, n_same=same, n_others=others)
        if not len(places := numbers.places):
            return out
        odds, centre, deviation = self._given_partners(self.population, numbers.in_population, *numbers.population)
        out.put(places, by_population=odds, centre=centre, deviation=deviation, n_others=0 * odds)
        out.put(places, typical_centre=centre, typical_deviation=deviation)
        if self.within is None:
            return out
        usual, within, factors, has_say, _ = self._against_history(numbers)
        known = usual.n_others > 0
        swap = factors[within.row] + logit(self.swap_rate)
        odds, centre, deviation = self._given_partners(self.within, within.where(known), *(a[known] for a in usual[:2]))
        out.put(places[known], by_history=odds, centre=centre, deviation=deviation)
        out.by_population[places[known]] += np.log(self.population_share)
        out.put(places, usual_centre=usual.centre, usual_deviation=usual.deviation, n_others=usual.n_others)
        out.put(places, usual_z=within.z)
        out.put(places[has_say], swap=swap[has_say])
        return out

    @staticmethod
    def _given_partners(view: View, cells: Residuals, centre: np.ndarray, deviation: np.ndarray) -> tuple[Any, ...]:
        odds, mean, narrowing = view.errors(cells)
        scale, dof = view.tails[cells.series].T
        # This deviation gives the central 95% of the Student-t, to within a few percent.
        return odds, centre + deviation * mean, deviation * narrowing * scale * np.exp(1.4 / dof)

    def judge(self, entries: Entries, n_jobs: int | None = 1) -> Verdicts:
        """Each entity is judged by itself, so the time is linear in their number."""
        out = Verdicts.blank(len(entries))
        parts = _whole_entities(entries, CHUNK_CELLS, entries.entity)

        def judge_part(places: np.ndarray) -> None:
            part = entries[places].compact()[0]
            renumbered = part.occasions._replace(entity=pd.factorize(part.occasions.entity)[0])
            out.put(places, **vars(self._judge(replace(part, occasions=renumbered))))

        run_tasks(judge_part, parts, n_jobs, "Judging cells")
        return out
