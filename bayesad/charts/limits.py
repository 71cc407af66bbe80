"""The classical side of a chart: its standards from the history, and the limits that they give to any points."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from bayesad.charts.points import MEASURED, ChartColumns, Points
from bayesad.classical import shewhart
from bayesad.classical.moments import Moments
from bayesad.classical.shewhart import Plotted
from bayesad.classical.t2 import T2Distribution
from bayesad.errors import InputError

# The share of normal points that lie beyond three deviations.
FALSE_ALARMS = 0.0027
# The range wastes information in a larger subgroup, so the textbook takes the standard deviation there.
MAX_RANGE_SIZE = 10


def uses_ranges(spread: str, points: Points, has_subgroups: bool) -> bool:
    """Settle between ranges and standard deviations, or raise an error if the subgroups can give neither."""
    if not has_subgroups:
        return True
    n_single = np.count_nonzero(points.sizes == 1)
    if 2 * n_single > len(points.sizes) or (n_single and spread == "range"):
        raise InputError(
            f"A range needs subgroups of two or more, and {n_single:,} of the {len(points.sizes):,} have one "
            "measurement. Check the column of subgroups, or use the chart individuals."
        )
    is_even = np.ptp(points.sizes) == 0
    return spread == "range" or (spread == "auto" and is_even and points.sizes[0] <= MAX_RANGE_SIZE)


def spreads_of(points: Points, has_subgroups: bool, is_range: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the subgroups' spreads or the moving ranges, and the number of measurements in each."""
    if has_subgroups:
        return points.spreads(is_range), points.sizes
    return shewhart.moving_ranges(points.readings), np.full(len(points.sizes), 2)


@dataclass(frozen=True)
class UnivariateLimits:
    """The centre and σ of one statistic. A t chart has them on the scale of Nelson's power, and counts need no σ."""

    kind: str
    centre: float
    sigma: float
    has_subgroups: bool
    is_range: bool

    @classmethod
    def fit(cls, columns: ChartColumns, points: Points, spread: str) -> Self:
        is_range = uses_ranges(spread, points, columns.has_subgroups)
        if columns.kind == "t":
            points = points.with_readings(points.readings**shewhart.NELSON_POWER)
        readings = points.readings
        if columns.kind not in (*MEASURED, "t"):
            return cls(columns.kind, readings.sum() / points.sizes.sum(), 0.0, False, False)
        sigma = shewhart.within_deviation(*spreads_of(points, columns.has_subgroups, is_range), is_range)
        if not sigma > 1e-14 * abs(readings.mean()):
            where = "within any subgroup" if columns.has_subgroups else "at all"
            raise InputError(f"The values do not vary {where}, so no limit can be set. Record them with more digits.")
        return cls(columns.kind, float(readings.mean()), sigma, columns.has_subgroups, is_range)

    def chart(self, points: Points, phase: int) -> Plotted:
        values = points.values
        sizes = points.sizes
        centre = self.centre
        deviations = self.sigma / np.sqrt(sizes)
        match self.kind:
            case "p":
                return Plotted.about(values / sizes, centre, np.sqrt(centre * (1 - centre) / sizes), least=0, most=1)
            case "np":
                return Plotted.about(
                    values, sizes * centre, np.sqrt(sizes * centre * (1 - centre)), least=0, most=sizes
                )
            case "c" | "u":
                return Plotted.about(values / sizes, centre, np.sqrt(centre / sizes), least=0)
            case "g":
                # Most geometric counts lie below their mean, so rules about runs would signal all the time.
                return Plotted.about(values, centre, np.sqrt(centre * (centre + 1)), least=0)._replace(z=None)
            case "t":
                return shewhart.time_chart(values, centre, self.sigma)
            case "cusum":
                return shewhart.cusum_chart((values - centre) / deviations)
            case "ewma":
                return shewhart.ewma_chart(values, centre, deviations)
        return Plotted.about(values, centre, deviations)

    def spread_chart(self, points: Points) -> Plotted | None:
        if self.kind not in MEASURED:
            return None
        return shewhart.spread_chart(*spreads_of(points, self.has_subgroups, self.is_range), self.sigma, self.is_range)


@dataclass(frozen=True)
class T2Limits:
    """Hotelling's T² of single rows or of subgroups' means, with the false alarm rate `alpha`."""

    moments: Moments
    distribution: T2Distribution
    alpha: float

    @classmethod
    def fit(cls, columns: ChartColumns, points: Points, alpha: float | None) -> Self:
        """Without `alpha`, the rate is that of one three-sigma chart for each column."""
        m, d = points.values.shape
        size = int(points.sizes[0])
        _require_size(points, size)
        if columns.has_subgroups and size < 2:
            raise InputError("T² for subgroups needs two or more complete rows in each. Leave out subgroup.")
        distribution = T2Distribution(m, size)
        if reason := distribution.why_undefined(d):
            raise InputError(f"{reason}. Give a longer history, or chart fewer columns.")
        if columns.has_subgroups:
            moments = Moments.pooled(points.values, points.readings - points.values[points.point_of])
        else:
            moments = Moments.fit(points.values)
            distribution = T2Distribution.of(moments, points.values)
        if not len(moments.used):
            raise InputError("The values do not vary at all, so no limit can be set. Record them with more digits.")
        return cls(moments, distribution, alpha or 1 - (1 - FALSE_ALARMS) ** len(moments.used))

    def _statistics(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        _require_size(points, self.distribution.n)
        distances, dims = self.moments.squared_distances(points.values)
        return self.distribution.n * distances, dims

    def chart(self, points: Points, phase: int) -> Plotted:
        """The centre line is the median. A row with empty cells has the limits of the cells that it has."""
        t2, dims = self._statistics(points)
        distinct, places = np.unique(np.maximum(dims, 1), return_inverse=True)
        lines = np.array([[self.distribution.limit(tail, d, phase) for d in distinct] for tail in (0.5, self.alpha)])
        return Plotted(t2, lines[0, places], np.zeros(len(t2)), lines[1, places])

    def spread_chart(self, points: Points) -> None:
        """T² has no chart of the spread beside it."""

    def normal_scores(self, points: Points, phase: int | np.ndarray) -> np.ndarray:
        """Return each T² as the standard normal value with the same p-value. `phase` may differ between the points."""
        t2, dims = self._statistics(points)
        p_values = np.where(phase == 1, *(self.distribution.p_value(t2, dims, either) for either in (1, 2)))
        # A very small T² is no sign of trouble, so its score is kept from looking like one.
        return -ndtri(np.clip(np.nan_to_num(p_values, nan=0.5), 1e-300, 0.99))


def _require_size(points: Points, size: int) -> None:
    if len(odd := np.flatnonzero(points.sizes != size)):
        raise InputError(
            f"T² needs subgroups of one size, but {points.labels[odd[0]]} has {points.sizes[odd[0]]:.0f} complete rows "
            f"and not {size}. Complete it or leave it out."
        )
