"""The model of cells: against the population, against the entity's own history, and as another entity's sample."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayesad.posterior.cells.history import Chains, Usual, VarianceComponents
from bayesad.posterior.cells.levels import LevelModel
from bayesad.posterior.cells.slips import Slips
from bayesad.posterior.cells.trust import log_odds_of_both
from bayesad.posterior.cells.view import Residuals, View
from bayesad.stats.two_groups import mixing_weights
from bayesad.tables.panel.entries import Entries, run_starts
from bayesad.tables.scaling import Scaling
from bayesad.workers import run_tasks

# The model is fitted to a sample of whole entities, with `FITTED_PER_SERIES` cells a series within these limits.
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
        return cls(*(np.full(n, empty.get(attribute.name, np.nan), np.float32) for attribute in fields(cls)))

    def put(self, which: np.ndarray, **arrays: np.ndarray) -> None:
        """Write the named arrays in place, at the entries `which`."""
        for name, array in arrays.items():
            getattr(self, name)[which] = array

    def __getitem__(self, which: Any) -> Self:
        return type(self)(*(getattr(self, attribute.name)[which] for attribute in fields(self)))

    @property
    def by_itself(self) -> np.ndarray:
        """The log odds that the cell is wrong in a row that is its entity's own."""
        return np.logaddexp(np.logaddexp(self.by_history, self.by_population), self.by_level, dtype=float)

    @property
    def by_swap(self) -> np.ndarray:
        """The log odds that the cell is another entity's, and differs from what its own would have given."""
        departs = np.nan_to_num(self.usual_z**2 - MATERIAL**2) / 1.5
        return log_odds_of_both(self.swap.astype(float), departs.astype(float))

    @property
    def log_odds(self) -> np.ndarray:
        """The log odds that the cell is wrong, by itself or because its row is another entity's."""
        swap = self.by_swap
        return np.logaddexp(self.by_itself + np.logaddexp(0, swap), swap)


def _robust_moments(entries: Entries) -> np.ndarray:
    """Return the (2, series) means and standard deviations by iterated 3-sigma clipping, starting from quantiles."""
    all_series = range(entries.n_series)
    values = entries.standard
    quantiles = pd.Series(values).groupby(entries.series).quantile(np.array([0.2, 0.5, 0.8])).unstack()
    low, centre, high = quantiles.reindex(all_series, columns=[0.2, 0.5, 0.8]).fillna(0).to_numpy(float).T
    floor = np.maximum(entries.scaling.step / 3, MIN_DEVIATION)
    # The central 60% of a Gaussian spans 1.68 deviations.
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
    """The entries that are numbers, in order of row and series.

    `places` are their positions among all the entries, and `moments` the (2, series) centres and deviations.
    """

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
        """The centre and deviation of each entry's series."""
        return self.moments[0, self.entries.series], self.moments[1, self.entries.series]

    @cached_property
    def chains(self) -> Chains:
        return Chains.of(self.entries, self.in_population.z)

    @cached_property
    def in_population(self) -> Residuals:
        return self.residuals(*self.population)

    def residuals(self, centre: np.ndarray, deviation: np.ndarray) -> Residuals:
        """Return the entries' standard scores about these predictions, with the densities of errors on that scale."""
        entries = self.entries
        errors = self.slips.error_densities(entries, self.population, centre, deviation)
        return Residuals(entries.row, entries.series, (entries.standard - centre) / deviation, errors * deviation)

    def trust_features(self, view: View, usual: Usual | None = None) -> dict[str, np.ndarray]:
        """Return the features of trust for the population's view or, if `usual` is given, for the history's."""
        entries = self.entries
        if usual:
            deviation = usual.deviation
            is_known = usual.n_others > 0
            cells = self.residuals(usual.centre, deviation)
        else:
            deviation = self.population[1]
            is_known = np.ones(len(entries), bool)
            cells = self.in_population
        steps = entries.scaling.step[entries.series] / entries.stretch / deviation
        features = view.trust_features(cells.where(is_known), entries.value[is_known], steps[is_known])
        return features | {"history": np.array(1.0 if usual else 0.0)}

    def usual(self, components: VarianceComponents, is_trusted: np.ndarray) -> Usual:
        """Predict each entry from its entity's other trusted rows, on the models' scale."""
        is_used = components.agreeing(self.chains, is_trusted[self.entries.row[self.chains.order]])
        centre, deviation = self.population
        standardised = components.predict(self.chains, is_used)
        return Usual(
            centre + deviation * standardised.centre, deviation * standardised.deviation, standardised.n_others
        )


class _History(NamedTuple):
    """The numbers compared with their entities' histories, from which rows that are another entity's are left out.

    Attributes
    ----------
    usual, residuals : by entry, the history's prediction and the residual from it
    swap_factors : by row, the log Bayes factor that it is another entity's, or -inf if no cell has a say
    has_say : by entry, whether it counts in that factor
    is_trusted : by row, whether it was kept as history
    """

    usual: Usual
    residuals: Residuals
    swap_factors: np.ndarray
    has_say: np.ndarray
    is_trusted: np.ndarray


def _whole_entities(entries: Entries, size: int, keys: np.ndarray) -> list[np.ndarray]:
    """Split the entries' positions into chunks of about this size, keeping together those with the same key."""
    if len(entries) <= size:
        return [np.arange(len(entries))]
    order = np.argsort(keys, kind="stable")
    starts = run_starts(keys[order])
    return np.split(order, np.setdiff1d(starts[np.searchsorted(starts, range(size, len(order), size))], len(order)))


def _sample(entries: Entries, rng: np.random.Generator) -> Entries:
    """Return the entries of a random sample of entities."""
    size = int(np.clip(FITTED_PER_SERIES * entries.n_series, MIN_FITTED_CELLS, MAX_FITTED_CELLS))
    keys = rng.permutation(entries.occasions.entity.max(initial=0) + 1)[entries.entity]
    return entries[_whole_entities(entries, size, keys)[0][: 2 * MAX_FITTED_CELLS]].compact()[0]


def _scaling_without_errors(numbers: Measured, view: View) -> Scaling:
    """Choose the scale of each transformed series again, from the cells that the view takes to be right."""
    entries = numbers.entries
    is_right = view.judge(numbers.in_population)[0] < 0
    columns = [entries.scaling.of_columns(np.array([j])) for j in range(entries.n_series)]
    for j in np.flatnonzero(entries.scaling.bend):
        values = entries.value[is_right & (entries.series == j), None]
        if len(values) >= 50:
            columns[j] = Scaling.fit(values, np.zeros(values.shape), transform=True)
    return Scaling.joined(*columns)


@dataclass(frozen=True)
class CellModel:
    """The fitted model of wrong cells, and of rows that are another entity's (swaps).

    Attributes
    ----------
    moments : (2, series) the centre and deviation of each series
    population, levels : the models of numbers against the population, and of cells that hold a level
    components, within : the model of an entity's history, and that of numbers against it, or None without entities
    swap_rate : the share of rows that are another entity's
    population_share : the factor on the population's odds where a cell has a history
    scaling : if not None, it takes the place of the entries' scaling
    off_day_scale, off_day_share : on an off day, as when a patient is ill, all of an entity's values depart this many
        times further. This share of the rows are off days.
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
        sample = _sample(entries, rng)
        moments = _robust_moments(entries[~np.isnan(entries.value)])
        numbers = Measured.of(sample, moments, Slips())
        levels = LevelModel.fit(entries[entries.level >= 0])
        population = View.fit(numbers.in_population, entries.n_series)
        population = population.with_trust(numbers.trust_features(population))
        has_many_errors = population.rates.sum() > MANY_ERRORS
        if may_rescale and has_many_errors and entries.scaling.bend.any() and not entries.shift.any():
            scaling = _scaling_without_errors(numbers, population)
            return replace(cls.fit(replace(entries, scaling=scaling), rng, may_rescale=False), scaling=scaling)
        model = cls(moments, population, levels, components=None, within=None, slips=numbers.slips)
        has_repeated_entities = sample.n_rows != len(np.unique(sample.occasions.entity))
        if not has_repeated_entities or not len(numbers.entries):
            return model
        components = VarianceComponents.fit(numbers.chains, entries.scaling.step / moments[1])
        return model._with_history(numbers, components, sample.occasions.is_trusted)

    def _with_history(self, numbers: Measured, components: VarianceComponents, is_trusted: np.ndarray) -> Self:
        """Fit the history's view and the swap rate. If many rows are then distrusted, fit again without them."""
        model = replace(self, components=components)
        for _ in range(2):
            usual = numbers.usual(components, is_trusted)
            is_used = (usual.n_others > 0) & is_trusted[numbers.entries.row]
            residuals = numbers.residuals(usual.centre, usual.deviation).where(is_used)
            within = View.fit(residuals, numbers.entries.n_series)
            model = replace(model, within=within.with_trust(numbers.trust_features(within, usual)))
            model, is_trusted = model._with_swap_rate(numbers)
            if is_trusted.mean() > 0.995:
                break
        return model

    def _swaps(self, numbers: Measured, usual: Usual, within: Residuals) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's log Bayes factor for coming from the population, and not from its entity's history.

        The second result marks the cells that count in it.
        """
        assert self.components and self.within
        has_say = (usual.n_others > 0) & ~self.components.is_fixed[within.series]
        terms = self.population.log_densities(numbers.in_population.where(has_say))
        terms += np.log(usual.deviation / numbers.population[1])[has_say]
        cells = within.where(has_say)
        n_rows = numbers.entries.n_rows
        rows = cells.row
        ordinary = self.within.log_densities(cells)
        wider = self.within.log_densities(
            cells._replace(z=cells.z / self.off_day_scale, errors=cells.errors * self.off_day_scale)
        )
        off_day = np.bincount(rows, wider - np.log(self.off_day_scale) - ordinary, n_rows) + logit(self.off_day_share)
        terms -= ordinary
        # One odd cell is no sign of a swap, so a row's largest term is capped at its second largest plus 2.
        order = np.lexsort((-terms, rows))
        first = run_starts(rows[order])[:-1]
        following = np.minimum(first + 1, len(order) - 1)
        has_next = (following > first) & (rows[order[following]] == rows[order[first]])
        terms[order[first]] = np.minimum(terms[order[first]], np.where(has_next, terms[order[following]], 0) + 2)
        factors = np.bincount(rows, terms, n_rows) - np.logaddexp(0, off_day)
        return np.where(np.bincount(rows, minlength=n_rows), factors, -np.inf), has_say

    def _against_history(self, numbers: Measured) -> _History:
        """Compare the numbers with their histories. Up to twice, drop the likeliest swaps from those, and repeat."""
        assert self.components
        entity, _, is_trusted = numbers.entries.occasions
        for is_last in (False, False, True):
            usual = numbers.usual(self.components, is_trusted)
            within = numbers.residuals(usual.centre, usual.deviation)
            factors, has_say = self._swaps(numbers, usual, within)
            highest = pd.Series(np.where(is_trusted, factors, -np.inf)).groupby(entity).transform("max").to_numpy()
            n_trusted = np.bincount(entity, is_trusted & np.isfinite(factors))[entity]
            # A swapped row makes its neighbours look odd too, but less so. Of just two, either may be the one.
            is_worst = (factors >= 0.6 * highest) & (n_trusted > 8)
            is_worst |= (factors == highest) & (n_trusted > 2)
            is_swapped = is_trusted & is_worst & (factors > -logit(self.swap_rate) - 2)
            if is_last or not is_swapped.any():
                break
            is_trusted = is_trusted & ~is_swapped
        # In an entity with two rows, a swap of the other row explains the difference as well, which caps the odds at
        # about even.
        is_pair = is_trusted & (n_trusted == 2)
        rival = np.logaddexp(0, factors + logit(self.swap_rate))
        factors = np.where(is_pair, factors - rival + 0.01 * np.minimum(rival, 30), factors)
        return _History(usual, within, factors, has_say, is_trusted)

    def _with_swap_rate(self, numbers: Measured) -> tuple[Self, np.ndarray]:
        """Return a copy whose swap rate is estimated by EM, and the mask of the rows that are kept as history."""
        history = self._against_history(numbers)
        factors = history.swap_factors[np.isfinite(history.swap_factors)]
        likelihoods = expit([factors, -factors])
        # Another entity's sample stays possible however many rows show none.
        prior_swaps = PRIOR_SWAP_RATE * (PRIOR_ROWS + len(factors) / 2)
        prior_counts = np.array([prior_swaps, PRIOR_ROWS - prior_swaps])
        rate = mixing_weights(likelihoods, np.array([self.swap_rate, 1 - self.swap_rate]), prior_counts, 20)[0]
        return replace(self, swap_rate=float(min(rate, 0.3))), history.is_trusted

    def rescaled(self, entries: Entries) -> Entries:
        """Return the entries on this model's scale, as the other methods expect them."""
        return replace(entries, scaling=self.scaling) if self.scaling else entries

    def adapted(self, entries: Entries) -> Self:
        """Return a copy whose rates of errors and of swaps are fitted again to a batch."""
        numbers = Measured.of(_sample(entries, np.random.default_rng(0)), self.moments, self.slips)
        model = replace(self, population=self.population.adapted(numbers.in_population))
        if self.within is None:
            return model
        history = self._against_history(numbers)
        within = self.within.adapted(history.residuals.where(history.usual.n_others > 0))
        return replace(model, within=within)._with_swap_rate(numbers)[0]

    def _judge(self, entries: Entries) -> Verdicts:
        """Judge a chunk of whole entities: its levels, then its numbers against the population and the histories."""
        verdicts = Verdicts.blank(len(entries))
        level_places = np.flatnonzero(entries.level >= 0)
        if len(level_places):
            odds, frequency, same, others = self.levels.judge(entries[level_places])
            verdicts.put(level_places, by_level=odds, frequency=frequency, n_same=same, n_others=others)

        numbers = Measured.of(entries, self.moments, self.slips)
        places = numbers.places
        if not len(places):
            return verdicts
        odds, centre, deviation = self._given_partners(self.population, numbers.in_population, *numbers.population)
        verdicts.put(places, by_population=odds, centre=centre, deviation=deviation, n_others=0 * odds)
        verdicts.put(places, typical_centre=centre, typical_deviation=deviation)
        if self.within is None:
            return verdicts

        usual, residuals, swap_factors, has_say, _ = self._against_history(numbers)
        has_history = usual.n_others > 0
        odds, centre, deviation = self._given_partners(
            self.within, residuals.where(has_history), usual.centre[has_history], usual.deviation[has_history]
        )
        verdicts.put(places[has_history], by_history=odds, centre=centre, deviation=deviation)
        verdicts.by_population[places[has_history]] += np.log(self.population_share)
        verdicts.put(places, usual_centre=usual.centre, usual_deviation=usual.deviation, n_others=usual.n_others)
        verdicts.put(places, usual_z=residuals.z)
        swap_odds = swap_factors[residuals.row] + logit(self.swap_rate)
        verdicts.put(places[has_say], swap=swap_odds[has_say])
        return verdicts

    @staticmethod
    def _given_partners(view: View, cells: Residuals, centre: np.ndarray, deviation: np.ndarray) -> tuple[Any, ...]:
        """Return each cell's log odds of being an error, and its centre and deviation given its partners."""
        odds, mean, narrowing = view.errors(cells)
        scale, dof = view.tails[cells.series].T
        # This deviation gives the central 95% of the Student-t, to within a few percent.
        return odds, centre + deviation * mean, deviation * narrowing * scale * np.exp(1.4 / dof)

    def judge(self, entries: Entries, n_jobs: int | None = 1) -> Verdicts:
        """Judge every entry. Each entity is judged by itself, so the time is linear in their number."""
        verdicts = Verdicts.blank(len(entries))
        chunks = _whole_entities(entries, CHUNK_CELLS, entries.entity)

        def judge_chunk(places: np.ndarray) -> None:
            chunk = entries[places].compact()[0]
            renumbered = chunk.occasions._replace(entity=pd.factorize(chunk.occasions.entity)[0])
            verdicts.put(places, **vars(self._judge(replace(chunk, occasions=renumbered))))

        run_tasks(judge_chunk, chunks, n_jobs, "Judging cells")
        return verdicts
