"""The extreme-value statistics of a tail, which are the same for a column, a residual and a row's score.

Under an exponential tail, the expected gap below the k-th highest value is the mean excess divided by k (Rényi). A gap
that is much wider marks the end of one distribution. Each statistic is taken on the values and on their logarithms,
where a Pareto tail is exponential. All T tails of a table are handled together, each oriented as an upper tail.
"""

from typing import NamedTuple

import numpy as np

from bayesad.stats.rounding import grid_step

# The tail inside a gap is described by the mean excess of this many rows,
WINDOW = 30
# and by the mean spacing of this many distinct values.
NEIGHBOURS = 5
# A tail's knots are its outermost rows, a ladder of deeper ones, and both sides of its widest gaps.
N_OUTERMOST = 12
N_LADDER = 16
N_GAPS = 3
# Beyond the outermost row, knots stand at these numbers of mean excesses, and at these shares of the way from zero.
BEYOND = 2.0 ** np.array([-2, -1, 0, 1, 2, 3, 4, 6, 8, 11, 16])
TOWARDS_ZERO = np.array([0.5, 0.2, 0.04, 0.002, 0, -1e-3])
# The quantiles at these shares describe the shape of the whole distribution.
SHAPE_SHARES = np.array([0.01, 0.03, 0.1, 0.25, 0.75, 0.9, 0.97, 0.99])
# Counts above this are told apart only as shares, so that a table larger than any in training needs no extrapolation.
MAX_COUNT = 300
TINY = 1e-290


class Tails(NamedTuple):
    """T tails at K knots each, the outermost first.

    Attributes
    ----------
    knots : (T, K) values. The first ones lie beyond all rows, and stand for a new row that falls there.
    counts : (T, K) the rows at or beyond each knot, or 0 for one that lies beyond them all
    clearance : (T, K) the distance to the nearest other value
    sizes, centres, spreads : (T, 1) the number of rows, their median and their spread
    widths, edges : (T, K) the log width of the widest gap at or inside each knot, and the value just outside that gap
    by_knot, by_tail : named (T, K) and (T, 1) statistics
    """

    knots: np.ndarray
    counts: np.ndarray
    clearance: np.ndarray
    sizes: np.ndarray
    centres: np.ndarray
    spreads: np.ndarray
    widths: np.ndarray
    edges: np.ndarray
    by_knot: dict[str, np.ndarray]
    by_tail: dict[str, np.ndarray]


def _at(matrix: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return each row's entries at the given places, which are clipped to the row's ends."""
    return np.take_along_axis(matrix, np.clip(places, 0, matrix.shape[1] - 1).astype(int), axis=1)


def _log_ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Return the log ratio, clipped and compressed by asinh so that a gross error is large but not huge."""
    return np.arcsinh(np.clip(np.log(np.maximum(above, TINY)) - np.log(np.maximum(below, TINY)), -4, 14))


class _Ordered:
    """The (T, n) values in descending order on one scale, with local estimates of the tail from inner neighbours."""

    def __init__(self, values: np.ndarray, ranks: np.ndarray, sizes: np.ndarray, resolution: np.ndarray) -> None:
        self.values = values
        self.sizes = sizes
        self.ranks = ranks
        self.resolution = resolution
        self.distinct = np.repeat(values[:, -1:], values.shape[1], axis=1)
        np.put_along_axis(self.distinct, ranks, values, axis=1)
        self.median = self.quantile(0.5)
        # Sums run from the median outward, so that a wild value spoils none inside it.
        heights = np.maximum(values - self.quantile(0.85), 0)
        self.sums = np.pad(np.cumsum(heights[:, ::-1], axis=1)[:, ::-1], ((0, 0), (0, 1)))

    def quantile(self, share: float | np.ndarray, start: np.ndarray | int = 0) -> np.ndarray:
        """The value that this share of the rows from `start` inward lie beyond."""
        return _at(self.values, np.round(start + share * (self.sizes - 1 - start)))

    def spacing(self, start: np.ndarray) -> np.ndarray:
        """The mean step between the distinct values from `start` inward. With one value there, it is the resolution."""
        first = _at(self.ranks, start)
        n_steps = np.minimum(self.ranks[:, -1:] - first, NEIGHBOURS)
        steps = (_at(self.distinct, first) - _at(self.distinct, first + n_steps)) / np.maximum(n_steps, 1)
        return np.maximum(steps, _at(self.resolution, start))

    def mean_excess(self, start: np.ndarray) -> np.ndarray:
        """Return the mean excess of up to `WINDOW` rows from `start` inward, over the value that follows them."""
        end = np.maximum(np.minimum(start + WINDOW, np.round(0.85 * (self.sizes - 1))), start + 1)
        means = (_at(self.sums, start) - _at(self.sums, end)) / (end - start)
        excess = means - np.maximum(_at(self.values, end) - self.quantile(0.85), 0)
        return np.maximum(excess, self.spacing(start) / 2)

    def widths(self, outer: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Return the log widths, in mean excesses, of the gaps between `outer` and the rows at `start`.

        A deeper gap counts for more, because its expected width is smaller.
        """
        gaps = (outer - _at(self.values, start)) * np.sqrt(np.clip(start, 1, WINDOW))
        return _log_ratio(gaps * (2 * start < self.sizes), self.mean_excess(start))

    def statistics(self, knots: np.ndarray, inside: np.ndarray, widest: np.ndarray) -> dict[str, np.ndarray]:
        """Return each knot's statistics, given the first row `inside` it and the `widest` gap at or inside it."""
        widths = self.widths(knots, inside)
        outer = _at(knots, widest)
        start = _at(inside, widest)
        inner = _at(self.values, start)
        gap = outer - inner
        inner_spread = np.maximum(self.quantile(0.1, start) - self.quantile(0.9, start), self.spacing(start))
        group_spread = _at(self.values, np.floor(0.2 * start)) - _at(self.values, np.ceil(0.8 * (start - 1)))
        shoulder = self.quantile(0.1)
        floor = self.spacing(np.round(0.1 * self.sizes)) / 2
        farther = np.maximum.accumulate(np.where(inside > 0, widths, -2), axis=1)
        return {
            "own width": widths,
            "width": _at(widths, widest),
            "local width": _log_ratio(gap, self.spacing(start)),
            "width in spreads": _log_ratio(gap, inner_spread),
            "width farther out": np.pad(farther[:, :-1], ((0, 0), (1, 0)), constant_values=-2),
            "group count": np.log(np.clip(start, 1, MAX_COUNT)),
            "group share": np.sqrt(np.maximum(start, 1) / self.sizes),
            "group values": np.log(np.clip(_at(self.ranks, start), 1, MAX_COUNT)),
            "group spread": _log_ratio(group_spread * (start > 2), inner_spread),
            "past the gap": _log_ratio(knots - outer, gap),
            "values inside": np.log1p(np.minimum(self.ranks[:, -1:] - _at(self.ranks, start), WINDOW)),
            "distance": _log_ratio(knots - self.median, np.maximum(self.quantile(0.2) - self.median, floor)),
            "excess": _log_ratio(knots - shoulder, np.maximum(shoulder - self.quantile(0.3), floor)),
        }


def _widest_inside(criterion: np.ndarray) -> np.ndarray:
    """For each knot, the place of the highest criterion at or after it."""
    highest = np.maximum.accumulate(criterion[:, ::-1], axis=1)[:, ::-1]
    places = np.where(criterion == highest, np.arange(criterion.shape[1]), criterion.shape[1])
    return np.minimum.accumulate(places[:, ::-1], axis=1)[:, ::-1]


def _knot_rows(plain: _Ordered, logged: _Ordered, depth: float) -> np.ndarray:
    """Return the rows whose values become knots, down to the share `depth` of all rows."""
    deepest = np.minimum(depth * plain.sizes, plain.sizes - 1)
    rows = [np.broadcast_to(np.arange(N_OUTERMOST), (len(deepest), N_OUTERMOST))]
    rows.append(N_OUTERMOST * np.maximum(deepest / N_OUTERMOST, 1) ** np.linspace(0, 1, N_LADDER + 1)[1:])
    n_gaps = plain.values.shape[1] // 2 + 1
    starts = np.broadcast_to(np.arange(1, n_gaps + 1), (len(deepest), n_gaps))
    gaps = (_at(plain.values, starts - 1) - _at(plain.values, starts)) * starts**0.25
    for criterion in gaps, logged.widths(_at(logged.values, starts - 1), starts):
        # The slight tilt settles ties between equal gaps, which the last bits would otherwise do.
        criterion = np.where(starts > N_OUTERMOST, criterion * (1 - 1e-6 * starts), -np.inf)
        widest = np.argpartition(-criterion, min(N_GAPS, starts.shape[1]) - 1, axis=1)[:, :N_GAPS]
        rows += [widest, widest + 1]
    return np.sort(np.minimum(np.round(np.hstack(rows)), np.floor(deepest)), axis=1).astype(int)


def _beyond(plain: _Ordered) -> np.ndarray:
    """Return the knots that lie past the outermost row, in descending order."""
    last = plain.values[:, :1]
    excess = plain.mean_excess(np.zeros(last.shape, int))
    between = last + excess * 2.0 ** (0.5 + np.arange(len(TOWARDS_ZERO)))
    knots = np.hstack([last + excess * BEYOND, np.where(last < 0, last * TOWARDS_ZERO, between)])
    return -np.sort(-knots, axis=1)


def column_scales(values: np.ndarray) -> tuple[float, float, float, float]:
    """Return a column's rounding step, its resolution, the unit of its logarithm, and its sign, or 0 if it has both."""
    values = values[~np.isnan(values)]
    magnitudes = np.abs(values[values != 0])
    if not len(magnitudes):
        return 1.0, 1.0, 1.0, 1.0
    low, high = np.quantile(values, [0.15, 0.85], method="nearest")
    if low >= 0:
        sign = 1.0
    elif high <= 0:
        sign = -1.0
    else:
        sign = 0.0
    step = grid_step(values)
    resolution = step or 1e-4 * ((high - low) or np.median(magnitudes))
    # A column with both signs has no logarithm, and so large a unit leaves its values in proportion.
    log_unit = (
        max(magnitudes.min(), 1e-9 * np.median(magnitudes), 1e-60 * magnitudes.max())
        if sign
        else 1e9 * magnitudes.max()
    )
    return step, resolution, log_unit, sign


def _whole_tail_statistics(plain: _Ordered, spreads: np.ndarray, first_equal: np.ndarray) -> dict[str, np.ndarray]:
    """Return the (T, 1) statistics of each tail's shape and ties. `first_equal` is the first row with each value."""
    sizes = plain.sizes
    places = np.arange(plain.values.shape[1])
    n_distinct = plain.ranks[:, -1:] + 1
    shape = np.arcsinh(2 * (plain.quantile(SHAPE_SHARES) - plain.median) / spreads).clip(-4, 4)
    by_tail = {f"quantile {share:g}": shape[:, [place]] for place, share in enumerate(SHAPE_SHARES)}
    equal_pairs = ((places - first_equal) * (places < sizes)).sum(axis=1, keepdims=True)
    by_tail["chance of a tie"] = np.sqrt(2 * equal_pairs / sizes**2)
    by_tail["values"] = np.log(np.minimum(n_distinct, MAX_COUNT))
    by_tail["share of values"] = n_distinct / sizes
    return by_tail


def measure_tails(values: np.ndarray, resolutions: np.ndarray, log_units: np.ndarray, depth: float = 0.5) -> Tails:
    """Place the knots of T tails, and compute their statistics.

    `values` is (T, n), with NaN where empty, and `resolutions` and `log_units` are (T, 1). Logarithms are taken as
    asinh(value / log unit). Knots reach inward to the share `depth` of the rows.
    """
    sizes = np.maximum(np.count_nonzero(~np.isnan(values), axis=1, keepdims=True), 1)
    descending = -np.sort(-values, axis=1)
    descending = np.nan_to_num(np.where(np.isnan(descending), _at(descending, sizes - 1), descending))
    is_new = np.pad(descending[:, 1:] < descending[:, :-1], ((0, 0), (1, 0)))
    ranks = np.cumsum(is_new, axis=1)
    places = np.arange(descending.shape[1])
    first_equal = np.maximum.accumulate(is_new * places, axis=1)
    next_lower = np.where(np.roll(is_new, -1, axis=1), places + 1, sizes)
    next_lower = np.minimum.accumulate(next_lower[:, ::-1], axis=1)[:, ::-1]
    plain = _Ordered(descending, ranks, sizes, np.maximum(resolutions, 1e-13 * np.abs(descending)))
    log_steps = np.log1p(plain.resolution / np.hypot(descending, log_units))
    logged = _Ordered(np.arcsinh(descending / log_units), ranks, sizes, log_steps)

    rows = _knot_rows(plain, logged, depth)
    beyond = _beyond(plain)
    knots = np.hstack([beyond, _at(descending, rows)])
    counts = np.pad(_at(next_lower, rows), ((0, 0), (beyond.shape[1], 0)))
    ties = np.pad(_at(next_lower - first_equal, rows), ((0, 0), (beyond.shape[1], 0)), constant_values=1)
    log_knots = np.arcsinh(knots / log_units)
    gaps = (knots - _at(descending, counts)) * (2 * counts < sizes)
    log_widths = logged.widths(log_knots, counts)
    widest = _widest_inside(gaps * np.maximum(counts, 1) ** 0.25 * (1 - 1e-6 * counts))
    widest_log = _widest_inside(log_widths - 1e-6 * counts)
    by_knot = plain.statistics(knots, counts, widest)
    by_knot |= {
        f"log {name}": statistic for name, statistic in logged.statistics(log_knots, counts, widest_log).items()
    }
    inner = _at(counts, widest_log)
    by_knot |= {
        "count": np.log(np.clip(counts, 1, MAX_COUNT)),
        "share": np.log(np.maximum(np.maximum(counts, 1) / sizes, 3e-4)),
        "ties": np.log(np.minimum(ties, MAX_COUNT)),
        "ties inside": np.sqrt((_at(next_lower, inner) - inner - 1).clip(0) / sizes),
        "ratio across": np.arcsinh(_at(log_knots, widest_log) - _at(logged.values, inner)),
        "ratio to median": np.arcsinh(log_knots - logged.median),
    }
    spreads = plain.quantile(0.1) - plain.quantile(0.9)
    spreads = np.maximum(spreads, plain.spacing(np.zeros(sizes.shape, int)) * (spreads == 0))
    by_tail = _whole_tail_statistics(plain, spreads, first_equal)
    outward = np.where(counts > ties, _at(descending, counts - ties - 1), beyond[:, -1:]) - knots
    inward = np.where(counts < sizes, knots - _at(descending, counts), outward)
    clearance = np.where(counts > 0, np.minimum(outward, inward), inward)
    is_log_wider = by_knot["log width"] > by_knot["width"]
    widths = np.maximum(by_knot["log width"], by_knot["width"])
    edges = _at(knots, np.where(is_log_wider, widest_log, widest))
    return Tails(
        knots=knots,
        counts=counts,
        clearance=clearance,
        sizes=sizes,
        centres=plain.median,
        spreads=spreads,
        widths=widths,
        edges=edges,
        by_knot=by_knot,
        by_tail=by_tail,
    )
