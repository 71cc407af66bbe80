"""Groups of rows that depart from the others in the same way, and what evidently caused them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from bayesad.pipeline.expectations import Explainer
from bayesad.randomness import sample_rows
from bayesad.stats.cells import Cells
from bayesad.stats.extremes.spacings import WINDOW, Tails, column_scales, measure_tails
from bayesad.stats.mixture.clusters import separate_clusters
from bayesad.stats.mixture.model_odds import ContaminationModel
from bayesad.stats.robust.scale import column_quantiles, quantile_scale, winsorised_scale
from bayesad.stats.units import Rescaling, find_rescaling
from bayesad.tables.kinds.missing_codes import is_code
from bayesad.workers import run_tasks

MIN_SIZE = 3
MAX_GROUPS = 10
MAX_COLUMNS = 3
MAX_DESCRIBED = 10_000
# A group that is less probably anomalous is reported only if it is clearly separate.
SUSPECT = 0.15
# A column tells a group apart if the group's median lies this many deviations from the other rows'.
TELLING = 3.0
# A gap of this width, in mean excesses, is clear.
CLEAR = 2.0
# A gap of this width can mark a group whatever the rows' probability.
WIDE = 8.0
# A gap is no more than rounding unless it spans this many of the steps between the values inside it.
MIN_STEPS = 4.0
MAX_SEARCHED_ROWS = 100_000
# The medians of a group in another unit may miss that unit's factor by this share, beyond their sampling error.
UNIT_ALLOWANCE = 0.02


@dataclass(frozen=True)
class OneValue:
    """The cause of a group whose rows nearly all have this value in its first column."""

    value: float


@dataclass(frozen=True)
class Exchanged:
    """The cause of a group whose first two columns would be ordinary if they were exchanged."""


@dataclass(frozen=True)
class OtherUnit:
    """The cause of a group whose first column is in a known `unit`. `factor` is None if that has another zero."""

    unit: str
    factor: float | None


type Cause = OneValue | Exchanged | Rescaling | OtherUnit


@dataclass(frozen=True)
class Group:
    """Some rows, the most `typical` of them, the coordinates that tell them apart, and any evident cause."""

    rows: np.ndarray
    typical: int
    coordinates: list[int]
    probability: float
    cause: Cause | None


def _cause(inside: np.ndarray, others: np.ndarray) -> Cause | None:
    """Find the cause from the values of the group and of the other rows. The most telling column comes first."""
    first_inside = inside[~np.isnan(inside[:, 0]), 0]
    first_others = others[~np.isnan(others[:, 0]), 0]
    if not len(first_inside) or not len(first_others):
        return None
    median = np.median(first_inside)
    if np.mean(first_inside == median) >= 0.9:
        return OneValue(float(median))
    if inside.shape[1] > 1:
        low, high = np.nanquantile(others[:, :2], [0.05, 0.95], axis=0)
        exchanged = np.nanmedian(inside[:, 1::-1], axis=0)
        if ((low <= exchanged) & (exchanged <= high)).all():
            return Exchanged()
    # Rows that are far out in several columns are really large or small, unless one unit is wrong in all of those.
    usual = np.nanmedian(others, axis=0)
    ratios = np.abs(np.nanmedian(inside, axis=0) / np.where(usual, usual, np.nan))
    if not np.allclose(ratios, ratios[0], rtol=0.15):
        return None
    return find_rescaling(first_inside, first_others, UNIT_ALLOWANCE)


def _clear_widths(tails: Tails, scale: str) -> np.ndarray:
    """Return the log width of the gap inside each knot, in mean excesses.

    It is -inf for a gap that is small, or hidden by a wider one.
    """
    width = np.sinh(tails.by_knot[scale + "own width"])
    widest = np.sinh(tails.by_knot[scale + "width"])
    steps = np.sinh(tails.by_knot[scale + "local width"])
    is_gap = (width == widest) & (steps > np.log(MIN_STEPS)) & (2 * tails.counts < tails.sizes)
    return np.where(is_gap, width - np.log(np.clip(tails.counts, 1, WINDOW)) / 2, -np.inf)


@dataclass(frozen=True)
class GroupFinder:
    """Finds groups by gaps in single columns, and by clusters in all of them.

    `adjusted` is `cells` with any context taken out. `may_belong` marks the rows that are not known to be usual.
    """

    explainer: Explainer
    model: ContaminationModel | None
    cells: Cells
    adjusted: Cells
    values: np.ndarray
    probabilities: np.ndarray
    may_belong: np.ndarray

    @cached_property
    def _sample(self) -> np.ndarray:
        return sample_rows(len(self.cells), 4000)

    def _is_varied(self, j: int) -> bool:
        return len(np.unique(self.values[self._sample, j])) > 20

    def _beyond_gaps(self, columns: np.ndarray) -> Iterator[tuple[np.ndarray, int, bool]]:
        """Yield the rows past each clear gap in these columns, the column, and whether the gap is wide."""
        values = np.where(self.cells.censoring[:, columns], np.nan, self.values[:, columns]).T
        searched = values[:, sample_rows(len(self.cells), MAX_SEARCHED_ROWS)]
        scales = np.tile([column_scales(column) for column in searched], (2, 1))
        tails = measure_tails(np.r_[searched, -searched], scales[:, 1:2], scales[:, 2:3])
        sides = np.repeat([1, -1], len(columns))
        widths = np.maximum(_clear_widths(tails, ""), _clear_widths(tails, "log "))
        # A stand-in for a missing value needs no wide gap: only more than a few of the column's usual steps.
        is_stand_in = (tails.knots == 0) | is_code(sides[:, None] * tails.knots)
        is_stand_in &= (tails.by_tail["values"] > np.log(20)) & np.isfinite(widths)
        is_clear = (tails.counts >= MIN_SIZE) & ((widths > np.log(CLEAR)) | is_stand_in)
        for tail in np.flatnonzero(is_clear.any(axis=1)):
            edges, first = np.unique(tails.knots[tail, is_clear[tail]], return_index=True)
            clear_widths = widths[tail, is_clear[tail]][first]
            place = tail % len(columns)
            for gap in np.argsort(-clear_widths)[:2]:
                rows = np.flatnonzero(sides[tail] * values[place] >= edges[gap])
                j = int(columns[place])
                if self.cells.context is None or np.median(np.abs(self.adjusted.values[rows, j])) > TELLING:
                    yield rows, j, clear_widths[gap] > np.log(WIDE)

    def _clusters(self) -> Iterator[np.ndarray]:
        """Yield the rows of each separate cluster of the contamination mixture, except the largest."""
        if self.model and len(self.model.mixture.weights) > 2:
            label_of_component = np.r_[separate_clusters(self.model.clusters), -1]
            labels = label_of_component[self.model.components(self.adjusted)]
            by_size = Counter(labels[labels >= 0].tolist()).most_common()
            yield from (np.flatnonzero(labels == label) for label, _ in by_size[1:])

    def _related_columns(self, rows: np.ndarray) -> list[int]:
        """Return the two columns that the rows' reasons name most, for a group that is odd only in a relation."""
        named: Counter[int] = Counter()
        for expected in self.explainer.expectations(self.cells[rows[:30]]):
            named.update(j for j in [*expected.named[:1], *expected.partners[:1]] if j >= 0)
        return [j for j, _ in named.most_common(2)]

    def _describe(self, rows: np.ndarray, first: int | None = None) -> Group:
        """Find the telling columns, the cause and the typical row. `first` is a column that is known to be telling."""
        others = self._sample[~np.isin(self._sample, rows, kind="table")]
        sampled = rows[sample_rows(len(rows), MAX_DESCRIBED)]
        inside = self.adjusted.values[sampled]
        outside = self.adjusted.values[others]
        middle, deviation = quantile_scale(outside, 0.16, 0.84)
        centre = column_quantiles(inside, [0.5])[0]
        departures = np.nan_to_num(np.abs(centre - middle) / np.maximum(deviation, 0.05))
        coordinates = [int(j) for j in np.argsort(-departures) if departures[j] > TELLING]
        probability = float(np.mean(self.probabilities[rows]))
        if first is None and not coordinates and probability >= SUSPECT:
            coordinates = self._related_columns(rows)
        if first is not None:
            coordinates = list(dict.fromkeys([first, *coordinates]))
        coordinates = coordinates[:MAX_COLUMNS]
        cause = None
        if coordinates:
            cause = _cause(self.values[np.ix_(sampled, coordinates)], self.values[np.ix_(others, coordinates)])
        points = np.nan_to_num(inside)
        typical = int(sampled[np.abs(points - np.median(points, axis=0)).sum(axis=1).argmin()])
        return Group(rows, typical, coordinates, probability, cause)

    def _gap_candidates(self) -> Iterator[Group]:
        """Yield the plausible groups among the rows that lie past a gap in one column."""
        n, d = self.values.shape
        chunks = np.array_split(np.arange(d), min(d, 1 + n * d // MAX_SEARCHED_ROWS)) if d else []
        for rows, j, is_wide in chain.from_iterable(run_tasks(lambda some: list(self._beyond_gaps(some)), chunks, -1)):
            if self.may_belong[rows].mean() > 0.5:
                group = self._describe(rows, j)
                is_varied = self._is_varied(j)
                is_large = is_wide and len(rows) > 0.05 * len(self.cells)
                # Rows that are merely far out, each at its own distance, have no cause in common.
                is_alike = group.cause or winsorised_scale(self.adjusted.values[rows, j]) < 2
                if is_alike and (group.probability >= 0.25 or (is_varied and (group.cause or is_large))):
                    yield group

    def _cluster_candidates(self) -> Iterator[Group]:
        """Yield the plausible groups among dense sets of flagged rows and separate clusters."""
        numbers = self.explainer.group_numbers(self.adjusted, self.probabilities >= 0.5)
        n_groups = min(numbers.max(initial=-1) + 1, MAX_GROUPS)
        flagged = (np.flatnonzero(numbers == number) for number in range(n_groups))
        for rows in chain(flagged, self._clusters()):
            if len(rows) >= MIN_SIZE and self.may_belong[rows].mean() > 0.5:
                group = self._describe(rows)
                # A column of a few values splits any table into clusters.
                if group.probability >= SUSPECT or any(map(self._is_varied, group.coordinates[:1])):
                    yield group

    def groups(self) -> list[Group]:
        """Return the groups, those with the most expected anomalies first. A row is seldom in more than one."""
        if len(self.cells) < 2 * MIN_SIZE:
            return []
        accepted: list[Group] = []
        is_taken = np.zeros(len(self.cells), bool)
        for group in chain(self._gap_candidates(), self._cluster_candidates()):
            has_new_cause = group.cause and not any(
                earlier.coordinates[:1] == group.coordinates[:1]
                or len(np.setxor1d(earlier.rows, group.rows)) < len(group.rows) / 2
                for earlier in accepted
            )
            if is_taken[group.rows].mean() < 0.5 or has_new_cause:
                accepted.append(group)
                is_taken[group.rows] = True
        return sorted(accepted, key=lambda group: -group.probability * len(group.rows))[:MAX_GROUPS]
