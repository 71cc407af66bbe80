"""What a table says of itself: the fits of the contamination mixture, and the tails of every axis.

Nothing here needs a seed, unless the table is so large that a sample is taken. Columns of a few values are left out of
whatever is said of the table as a whole, so that adding one changes nothing.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from bayesad.posterior.amortised.axes import Axes, Coordinates, Rows
from bayesad.posterior.probabilities import log_rank, usual_excess
from bayesad.randomness import sample_rows
from bayesad.stats.extremes.spacings import SHAPE_SHARES, Tails, column_scales, measure_tails
from bayesad.stats.mixture.evidence import CONTRASTS, Mixtures
from bayesad.stats.normal_scores import NormalScores
from bayesad.tables.kinds.missing_codes import is_code
from bayesad.tables.relations import LinearRelation, find_relations

MAX_MODELLED_ROWS = 3000
MAX_MODELLED_COLUMNS = 40
MAX_PAIRED_COLUMNS = 500
# Two columns are partners from the first rank correlation on, and a residual is an axis from the second multiple one.
CLOSE = 0.7
RELATED = 0.4
# A tail is this share of the rows at one end of an axis, and any more that lie beyond a gap of this width.
TAIL_SHARE = 0.12
NOTABLE_WIDTH = 1.0
# Of each kind of axis but a column: the least step that counts, and the unit of its logarithm.
SCALES = {"residual": (0.01, 1), "mismatch": (0.002, 0.05), "relation": (0.001, 0.01)}
SCALES |= dict.fromkeys([*CONTRASTS, "score"], (0.02, 1))
# The statistics of a score's tail that hardly vary with the seed.
SMOOTH = ("share", "log distance", "value")
MANY_COPIES = 5
CHUNK_CELLS = 500_000

type Statistics = dict[str, np.ndarray]


class TailList(NamedTuple):
    """Which tails a table has, as (T,) arrays.

    Attributes
    ----------
    axes, sides, columns : as in `Curves`
    kinds : "column", or one of `SCALES`
    strengths : how closely the axis's column follows the others
    steps, resolutions, log_units, signs : as from `column_scales`
    """

    axes: np.ndarray
    sides: np.ndarray
    columns: np.ndarray
    kinds: np.ndarray
    strengths: np.ndarray
    steps: np.ndarray
    resolutions: np.ndarray
    log_units: np.ndarray
    signs: np.ndarray

    @classmethod
    def of(cls, tails: list[tuple]) -> Self:
        types = int, float, int, str, *[float] * 5
        return cls(*(np.array([tail[field] for tail in tails], kind) for field, kind in enumerate(types)))


def _tail(axis: int, side: int, column: int, kind: str, strength: Any = 0.0) -> tuple:
    """An entry of a `TailList`, for an axis that is not a column."""
    return axis, side, column, kind, strength, 0, *SCALES[kind], 0


@dataclass(frozen=True)
class Evidence:
    """The statistics that the network is given.

    Attributes
    ----------
    coordinates : of the fitted rows, each by mixtures that leave it out
    by_table : of the whole table
    listed, tails, is_tail : the tails of the axes, their statistics, and which of their (T, K) knots are in the tail
    mixtures : None if there are too many columns for them, or none
    """

    axes: Axes
    coordinates: Coordinates
    by_table: dict[str, float]
    listed: TailList
    tails: Tails
    is_tail: np.ndarray
    mixtures: Mixtures | None


def _column_kinds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which columns have more than a few values, and which of those are measurements: mostly filled, and no spike."""
    is_varied, is_measured = np.zeros((2, values.shape[1]), bool)
    for j, column in enumerate(values.T):
        counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
        is_varied[j] = len(counts) >= min(5, counts.sum() / 2 + 1)
        is_measured[j] = is_varied[j] and 2 * counts.max() <= counts.sum() and 4 * counts.sum() > len(column)
    return is_varied, is_measured


def _partners(ranks: np.ndarray, is_varied: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's closest partner or -1, and their rank correlation, from (n, d) centred ranks."""
    d = len(is_varied)
    if not 1 < is_varied.sum() <= MAX_PAIRED_COLUMNS or len(ranks) < 15:
        return np.full(d, -1), np.zeros(d)
    is_present = ~np.isnan(ranks) & is_varied
    ranks = np.where(is_present, ranks, 0)
    squares = (ranks**2).T @ is_present
    correlations = ranks.T @ ranks / np.sqrt(squares * squares.T + 1e-9) * (1 - np.eye(d))
    correlations *= is_present.T.astype(float) @ is_present >= 15
    closest = np.abs(correlations).round(9).argmax(axis=1)
    strengths = correlations[np.arange(d), closest]
    return np.where(np.abs(strengths) > CLOSE, closest, -1), strengths


def _left_out(coordinates: Coordinates, axes: Axes, mixtures: Mixtures, modelled_rows: np.ndarray) -> None:
    """Put the rows that the mixtures were fitted to where they would be without them, as a new row is."""
    # Equal rows must tie with a new one like them, or its p-value would be too small. Leaving one out changes little.
    _, places, counts = np.unique(coordinates.distances[0, modelled_rows], return_inverse=True, return_counts=True)
    is_rare = counts[places] < MANY_COPIES
    d = len(axes.partners)
    rows = modelled_rows[is_rare]
    distances = mixtures.one.distances[0, is_rare]
    stretch = np.sqrt(distances / np.maximum(coordinates.distances[0, rows], 1e-12))
    coordinates.on_axes[rows, d : 2 * d] *= stretch[:, None]
    coordinates.distances[0, rows] = distances
    log_joint = np.vstack([fit.log_joint[:, is_rare] for fit in mixtures.distinct])
    coordinates.on_axes[rows, -len(CONTRASTS) :] = axes.log_odds(log_joint)


def _list_tails(rows: Rows, axes: Axes, correlations: np.ndarray, is_one_sided: np.ndarray) -> TailList:
    d = len(correlations)
    multiple = np.zeros(len(correlations))
    if axes.mixture:
        unexplained = 1 / (axes.mixture.precisions[0].diagonal() * axes.mixture.spreads[0] ** 2)
        multiple[axes.modelled] = np.sqrt(np.clip(1 - unexplained, 0, 1))
    tails = []
    for j, scales in enumerate(map(column_scales, rows.values.T)):
        sides = [1] if is_one_sided[j] else [1, -1]
        tails += [(j, side, j, "column", max(multiple[j], correlations[j]), *scales) for side in sides]
    has_residual = (multiple > RELATED) | (rows.cells.context is not None)
    tails += [_tail(d + j, 1, j, "residual", multiple[j]) for j in axes.modelled if has_residual[j]]
    tails += [_tail(2 * d + j, 1, j, "mismatch", correlations[j]) for j in np.flatnonzero(axes.partners >= 0).tolist()]
    for axis, relation in enumerate(axes.relations, 3 * d):
        if isinstance(relation, LinearRelation):
            tails += [_tail(axis, side, relation.target, "relation", 1.0) for side in (1, -1)]
        else:
            tails.append(_tail(axis, 1, -1, "relation"))
    if axes.mixture:
        tails += [_tail(axis, 1, -1, kind) for axis, kind in enumerate(CONTRASTS, 3 * d + len(axes.relations))]
    return TailList.of(tails)


def _likeness(tails: Tails, outward: np.ndarray, columns: np.ndarray, normal_scores: np.ndarray) -> Statistics:
    """How far the rows beyond each tail's widest gap are alike in the other columns. Rows with an error are not."""
    edges = np.take_along_axis(tails.edges, np.argmax(tails.counts > 0, axis=1)[:, None], axis=1)
    is_beyond = outward >= edges
    counts = is_beyond.sum(axis=1, keepdims=True)
    normal_scores = np.nan_to_num(normal_scores)
    used = np.flatnonzero(normal_scores.any(axis=0))[:MAX_MODELLED_COLUMNS]
    means = is_beyond @ normal_scores[:, used].clip(-4, 4) / np.maximum(counts, 1)
    largest = (np.abs(means) * (used != columns[:, None])).max(axis=1, initial=0, keepdims=True)
    is_group = (tails.knots >= edges) & (counts > 1) & (tails.counts > 0)
    sureness = np.arcsinh(largest * np.sqrt(counts) / 2)
    return {"in a group": is_group, "likeness": is_group * largest, "sure likeness": is_group * sureness}


def _measured(outward: np.ndarray, listed: TailList, normal_scores: np.ndarray, depth: float = 0.5) -> Tails:
    """The tails of some (T, n) values, with what is known of each axis beside its values."""
    _, sides, _, kinds, strengths, steps, resolutions, log_units, signs = (part[:, None] for part in listed)
    tails = measure_tails(outward, resolutions, log_units, depth)
    is_column = kinds == "column"
    direction = signs * sides
    is_repeated = is_column & (tails.by_knot["ties"] > 0)
    by_tail = {kind: kinds == kind for kind in ("column", *SCALES)} | {
        "strength": np.arctanh(np.minimum(strengths, 0.999)),
        "upper": is_column * sides,
        "nearness to zero": direction * tails.spreads / (tails.spreads + np.abs(tails.centres)),
        "rounded": steps > 0,
        "step": np.sqrt(np.minimum(steps / tails.spreads, 1)),
        "spread": ~is_column * np.log(tails.spreads).clip(-6, 6),
        "centre": ~is_column * np.arcsinh(tails.centres).clip(-6, 6),
        "size": np.log(np.minimum(tails.sizes, MAX_MODELLED_ROWS)),
    }
    by_knot = _likeness(tails, outward, listed.columns, normal_scores) | {
        "repeated code": is_repeated & (signs != 0) & is_code(sides * tails.knots),
        "repeated zero": is_repeated & (tails.knots == 0),
        "other sign": direction * tails.knots < 0,
        "value": ~is_column * np.arcsinh(tails.knots).clip(-8, 8),
        "small value": ~is_column * tails.knots.clip(-8, 8),
        "small mismatch": (kinds == "mismatch") * tails.knots.clip(0, 1),
    }
    return tails._replace(by_tail=tails.by_tail | by_tail, by_knot=tails.by_knot | by_knot)


def _measured_in_chunks(coordinates: Coordinates, listed: TailList) -> Tails:
    n_tails = len(listed.axes)
    parts = []
    for chunk in np.array_split(np.arange(n_tails), 1 + n_tails * (len(coordinates.on_axes) + 200) // CHUNK_CELLS):
        outward = coordinates.on_axes.T[listed.axes[chunk]] * listed.sides[chunk, None]
        parts.append(_measured(outward, TailList(*(part[chunk] for part in listed)), coordinates.normal_scores))
    *arrays, by_knot, by_tail = zip(*parts, strict=True)
    statistics = (
        {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]} for pieces in (by_knot, by_tail)
    )
    return Tails._make([*map(np.concatenate, arrays), *statistics])


def _shape_statistics(tails: Tails, is_used: np.ndarray) -> dict[str, float]:
    """What the varied columns are like, on average."""
    if not is_used.any():
        return {}
    by_tail = {name: part[is_used, 0] for name, part in tails.by_tail.items()}
    shape = np.array([by_tail[f"quantile {share:g}"] for share in SHAPE_SHARES])
    widths = np.where(tails.counts > 0, tails.widths, 0)[is_used].max(axis=1)
    found = {name: by_tail[name].mean() for name in ("chance of a tie", "share of values", "rounded", "strength")}
    return found | {
        "skew": np.abs(shape[2] + shape[-3]).mean(),
        "shoulders": shape[3].mean(),
        "reach": shape[1].mean(),
        "median reach": np.median(shape[1]),
        "far reach": shape[0].mean(),
        "lesser reach": np.minimum(shape[1], -shape[-2]).mean(),
        "nearness to zero": np.abs(by_tail["nearness to zero"]).mean(),
        "mean width": widths.mean(),
        "median width": np.median(widths),
        "greatest width": widths.max(),
        "next width": np.sort(np.r_[0, widths])[-2],
        "wide gaps": np.mean(widths > 1.3),
    }


def gather_evidence(rows: Rows, is_one_sided: np.ndarray, rng: np.random.Generator) -> Evidence:
    """`is_one_sided` marks the columns that say how odd a text or a photograph is."""
    cells = rows.cells
    n = len(rows.cells)
    is_varied, is_measured = _column_kinds(rows.values)
    is_ranked = is_varied & ~is_one_sided
    is_measured = is_measured & ~is_one_sided
    sample = sample_rows(n, MAX_MODELLED_ROWS, rng)

    normal_scores = NormalScores.fit(cells)
    normal_scores = replace(normal_scores, scores=normal_scores.scores * is_ranked[:, None])
    ranks = np.where(cells.censoring[sample], np.nan, ndtr(normal_scores.of(cells.values[sample])) - 0.5)
    partners, correlations = _partners(ranks, is_ranked & (cells.context is None))
    relations = find_relations(rows.exact_values, cells.codes, cells.n_levels)
    axes = Axes(normal_scores, partners, np.sign(correlations), relations, np.arange(0), None, np.empty((0, 0), int))

    modelled = np.flatnonzero(is_measured)
    sample = sample[rows.adjusted[sample].is_exact[:, modelled].any(axis=1)]
    mixtures = None
    if 0 < len(modelled) <= min(MAX_MODELLED_COLUMNS, len(sample) / 2 - 1):
        mixtures = Mixtures.fit(rows.adjusted[sample].numbers_only().of_columns(modelled))
        axes = replace(axes, modelled=modelled, mixture=mixtures.joined, contrasts=mixtures.contrasts)
    coordinates = axes.place(rows)
    if mixtures:
        _left_out(coordinates, axes, mixtures, sample)

    listed = _list_tails(rows, axes, np.abs(correlations), is_one_sided)
    tails = _measured_in_chunks(coordinates, listed)
    is_outer = (tails.counts <= np.maximum(TAIL_SHARE * tails.sizes, 2)) | (tails.widths > NOTABLE_WIDTH)
    is_suspect = (listed.columns[:, None] < 0) & (tails.knots > -2)
    is_tail = (is_outer | is_suspect) & (2 * tails.counts < tails.sizes)

    n_varied = int(is_varied.sum())
    by_table = {
        "rows": np.log(min(n, MAX_MODELLED_ROWS)),
        "few rows": 1 / np.sqrt(n),
        "columns": np.log1p(min(n_varied, 100)),
        "one column": n_varied <= 1,
        "measured": is_measured.sum() / max(n_varied, 1),
        "columns a row": np.sqrt(min(n_varied / n, 1)),
        "context": cells.context is not None,
        "modelled": mixtures is not None,
    }
    by_table |= _shape_statistics(tails, (listed.kinds == "column") & np.r_[is_varied, False][listed.columns])
    by_table |= mixtures.statistics(np.maximum(coordinates.distances[1, sample], 1)) if mixtures else {}
    return Evidence(axes, coordinates, by_table, listed, tails, is_tail, mixtures)


class ScoreTail(NamedTuple):
    """The tail of the scores, which holds every row. `grid` and `ranks` are at its `distinct` knots, rising."""

    tails: Tails
    distinct: np.ndarray
    grid: np.ndarray
    ranks: np.ndarray
    unit: float

    @classmethod
    def of(cls, scores: np.ndarray, evidence: Evidence, is_alone: bool) -> Self:
        """`is_alone` says that no other axis will count, as with a method that the user chose."""
        origin = float(np.median(scores))
        unit = usual_excess(scores)
        standard = ((scores - origin) / unit)[None]
        tails = _measured(
            standard, TailList.of([_tail(0, 1, -1, "score")]), evidence.coordinates.normal_scores, depth=1
        )
        by_knot = tails.by_knot
        if evidence.mixtures and not is_alone:
            # The gaps between scores vary with the seed, and the mixtures' log odds have gaps that do not.
            by_knot = {name: part * (name in SMOOTH) for name, part in by_knot.items()}
        by_tail = tails.by_tail | {"alone": np.array([[is_alone]])}
        grid, distinct = np.unique(origin + unit * tails.knots[0], return_index=True)
        ranks = log_rank(1 - tails.counts[0, distinct] / len(scores))
        return cls(tails._replace(by_knot=by_knot, by_tail=by_tail), distinct, grid, ranks, unit)
