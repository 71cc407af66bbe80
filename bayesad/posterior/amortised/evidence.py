"""The summary statistics that the network is given: the contamination mixtures' fits, and the tails of every axis.

Nothing here needs a seed, unless the table is so large that a sample is taken. Columns of a few values are left out of
the statistics of the whole table, so that adding one changes nothing. The strings that name the statistics are the
names of the trained network's inputs. The module `axes` explains indices such as `d + j`.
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
from bayesad.workers import run_tasks

MAX_MODELLED_ROWS = 3000
MAX_MODELLED_COLUMNS = 40
MAX_PAIRED_COLUMNS = 500
# A column's partner has an absolute rank correlation with it above this.
PARTNER_CORRELATION = 0.7
# A column's residual has a tail if its multiple correlation with the others is above this, or if there is a context.
RESIDUAL_CORRELATION = 0.4
# A tail holds this share of the rows at one end of an axis, and any more that lie beyond a gap of this log width.
TAIL_SHARE = 0.12
NOTABLE_WIDTH = 1.0
# For each kind of axis but a column: its resolution, and the unit in which logarithms of its values are taken.
SCALES = {"residual": (0.01, 1), "mismatch": (0.002, 0.05), "relation": (0.001, 0.01)}
SCALES |= dict.fromkeys([*CONTRASTS, "score"], (0.02, 1))
# The statistics of a score's tail that hardly vary with the seed.
STABLE_STATISTICS = ("share", "log distance", "value")
# A row with this many copies is not given a leave-one-out position.
MANY_COPIES = 5
CHUNK_CELLS = 150_000

type Statistics = dict[str, np.ndarray]


class TailList(NamedTuple):
    """The description of a table's T tails, as (T,) arrays.

    Attributes
    ----------
    axes, sides, columns : as in `Curves`
    kinds : "column", or one of `SCALES`
    strengths : the absolute rank or multiple correlation of the axis's column with the others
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
        """Build the arrays from one tuple for each tail, whose entries are in the order of the fields."""
        dtypes = int, float, int, str, float, float, float, float, float
        return cls(*(np.array([tail[field] for tail in tails], dtype) for field, dtype in enumerate(dtypes)))


def _tail(axis: int, side: int, column: int, kind: str, strength: Any = 0.0) -> tuple:
    """Return an entry of a `TailList`, for an axis that is not a column."""
    resolution, log_unit = SCALES[kind]
    step = sign = 0
    return axis, side, column, kind, strength, step, resolution, log_unit, sign


@dataclass(frozen=True)
class Evidence:
    """The statistics that the network is given.

    Attributes
    ----------
    coordinates : the positions of the fitted rows, each under mixtures that leave it out
    by_table : the statistics of the whole table
    listed, tails, is_tail : the tails of the axes, their statistics, and which of their (T, K) knots are in the tail
    mixtures : the contamination mixtures, or None if the table has no measured column or too many
    """

    axes: Axes
    coordinates: Coordinates
    by_table: dict[str, float]
    listed: TailList
    tails: Tails
    is_tail: np.ndarray
    mixtures: Mixtures | None


def _column_kinds(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which columns have more than a few distinct values, and which of those are measurements.

    A measurement is filled in over a quarter of the rows, and no one value takes more than half of those.
    """
    is_varied, is_measured = np.zeros((2, values.shape[1]), bool)
    for j, column in enumerate(values.T):
        counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
        is_varied[j] = len(counts) >= min(5, counts.sum() / 2 + 1)
        is_measured[j] = is_varied[j] and 2 * counts.max() <= counts.sum() and 4 * counts.sum() > len(column)
    return is_varied, is_measured


def _partners(ranks: np.ndarray, is_varied: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's partner or -1, and its strongest rank correlation, from (n, d) centred ranks."""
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
    return np.where(np.abs(strengths) > PARTNER_CORRELATION, closest, -1), strengths


def _move_to_left_out(coordinates: Coordinates, axes: Axes, mixtures: Mixtures, modelled_rows: np.ndarray) -> None:
    """Move the rows that the mixtures were fitted to, in place, to their leave-one-out positions, as if new."""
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
    """List the tails that are measured: those of the columns, residuals, mismatches, relations and contrasts."""
    d = len(correlations)
    multiple = np.zeros(d)  # Each column's multiple correlation with the others, in the largest cluster.
    if axes.mixture:
        unexplained = 1 / (axes.mixture.precisions[0].diagonal() * axes.mixture.spreads[0] ** 2)
        multiple[axes.modelled] = np.sqrt(np.clip(1 - unexplained, 0, 1))
    tails = []
    for j, column in enumerate(rows.values.T):
        step, resolution, log_unit, sign = column_scales(column)
        strength = max(multiple[j], correlations[j])
        sides = [1] if is_one_sided[j] else [1, -1]
        tails += [(j, side, j, "column", strength, step, resolution, log_unit, sign) for side in sides]
    has_residual = (multiple > RESIDUAL_CORRELATION) | (rows.cells.context is not None)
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
    """Measure how alike the rows beyond each tail's widest gap are in the other columns.

    The measure is their largest absolute mean normal score in another column. It is small for rows that only share a
    recording error, and large for a real group.
    """
    edges = np.take_along_axis(tails.edges, np.argmax(tails.counts > 0, axis=1)[:, None], axis=1)
    is_beyond = outward >= edges
    counts = is_beyond.sum(axis=1, keepdims=True)
    normal_scores = np.nan_to_num(normal_scores)
    used = np.flatnonzero(normal_scores.any(axis=0))[:MAX_MODELLED_COLUMNS]
    means = is_beyond @ normal_scores[:, used].clip(-4, 4) / np.maximum(counts, 1)
    largest = (np.abs(means) * (used != columns[:, None])).max(axis=1, initial=0, keepdims=True)
    is_group = (tails.knots >= edges) & (counts > 1) & (tails.counts > 0)
    significance = np.arcsinh(largest * np.sqrt(counts) / 2)
    return {"in a group": is_group, "likeness": is_group * largest, "sure likeness": is_group * significance}


def _tail_statistics(outward: np.ndarray, listed: TailList, normal_scores: np.ndarray, depth: float = 0.5) -> Tails:
    """Measure the tails of (T, n) values, and add the statistics that depend on the kind of axis."""
    _, sides, _, kinds, strengths, steps, resolutions, log_units, signs = (field[:, None] for field in listed)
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


def _tail_statistics_in_chunks(coordinates: Coordinates, listed: TailList) -> Tails:
    """Measure the listed tails a few at a time, which bounds the memory."""
    n_tails = len(listed.axes)
    n_chunks = 1 + n_tails * (len(coordinates.on_axes) + 200) // CHUNK_CELLS

    def measured(chunk: np.ndarray) -> Tails:
        outward = coordinates.on_axes.T[listed.axes[chunk]] * listed.sides[chunk, None]
        in_chunk = TailList(*(field[chunk] for field in listed))
        return _tail_statistics(outward, in_chunk, coordinates.normal_scores)

    chunks = np.array_split(np.arange(n_tails), n_chunks)
    *arrays, by_knot, by_tail = zip(*run_tasks(measured, chunks, n_jobs=-1), strict=True)
    return Tails._make([*map(np.concatenate, arrays), _concatenated(by_knot), _concatenated(by_tail)])


def _concatenated(chunks: tuple[Statistics, ...]) -> Statistics:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def _shape_statistics(tails: Tails, is_used: np.ndarray) -> dict[str, float]:
    """Summarise the ties, skew, reach and widest gaps of the tails that `is_used` marks."""
    if not is_used.any():
        return {}
    by_tail = {name: statistic[is_used, 0] for name, statistic in tails.by_tail.items()}
    quantiles = np.array([by_tail[f"quantile {share:g}"] for share in SHAPE_SHARES])
    widths = np.where(tails.counts > 0, tails.widths, 0)[is_used].max(axis=1)
    means = {name: by_tail[name].mean() for name in ("chance of a tie", "share of values", "rounded", "strength")}
    return means | {
        "skew": np.abs(quantiles[2] + quantiles[-3]).mean(),
        "shoulders": quantiles[3].mean(),
        "reach": quantiles[1].mean(),
        "median reach": np.median(quantiles[1]),
        "far reach": quantiles[0].mean(),
        "lesser reach": np.minimum(quantiles[1], -quantiles[-2]).mean(),
        "nearness to zero": np.abs(by_tail["nearness to zero"]).mean(),
        "mean width": widths.mean(),
        "median width": np.median(widths),
        "greatest width": widths.max(),
        "next width": np.sort(np.r_[0, widths])[-2],
        "wide gaps": np.mean(widths > 1.3),
    }


def gather_evidence(rows: Rows, is_one_sided: np.ndarray, rng: np.random.Generator) -> Evidence:
    """Fit the axes to a table, place its rows on them, and measure every tail.

    `is_one_sided` marks the columns that say how odd a text or a photograph is, which have only an upper tail.
    """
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
    axes = Axes(
        normal_scores=normal_scores,
        partners=partners,
        signs=np.sign(correlations),
        relations=relations,
        modelled=np.arange(0),
        mixture=None,
        contrasts=np.empty((0, 0), int),
    )

    modelled = np.flatnonzero(is_measured)
    sample = sample[rows.adjusted[sample].is_exact[:, modelled].any(axis=1)]
    mixtures = None
    if 0 < len(modelled) <= min(MAX_MODELLED_COLUMNS, len(sample) / 2 - 1):
        mixtures = Mixtures.fit(rows.adjusted[sample].numbers_only().of_columns(modelled))
        axes = replace(axes, modelled=modelled, mixture=mixtures.joined, contrasts=mixtures.contrasts)
    coordinates = axes.place(rows)
    if mixtures:
        _move_to_left_out(coordinates, axes, mixtures, sample)

    listed = _list_tails(rows, axes, np.abs(correlations), is_one_sided)
    tails = _tail_statistics_in_chunks(coordinates, listed)
    is_outer = (tails.counts <= np.maximum(TAIL_SHARE * tails.sizes, 2)) | (tails.widths > NOTABLE_WIDTH)
    # On an axis of the whole row, such as a log odds, every knot above −2 counts, provided that it is in the top half.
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
    if mixtures:
        by_table |= mixtures.statistics(np.maximum(coordinates.distances[1, sample], 1))
    return Evidence(axes, coordinates, by_table, listed, tails, is_tail, mixtures)


class ScoreTail(NamedTuple):
    """The tail of the first scores, which holds every row.

    Attributes
    ----------
    tails : its statistics, measured on standardised scores
    distinct : the positions of its distinct knots, in rising order of score
    grid, ranks : the score at each of those knots, and its `log_rank`
    unit : the usual excess of a score, by which they were standardised
    """

    tails: Tails
    distinct: np.ndarray
    grid: np.ndarray
    ranks: np.ndarray
    unit: float

    @classmethod
    def of(cls, scores: np.ndarray, evidence: Evidence, is_alone: bool) -> Self:
        """Measure the tail. `is_alone` says that no other axis will count, as with a method that the user chose."""
        origin = float(np.median(scores))
        unit = usual_excess(scores)
        standard = ((scores - origin) / unit)[None]
        listed = TailList.of([_tail(axis=0, side=1, column=-1, kind="score")])
        tails = _tail_statistics(standard, listed, evidence.coordinates.normal_scores, depth=1)
        by_knot = tails.by_knot
        if evidence.mixtures and not is_alone:
            # The gaps between scores vary with the seed, and the mixtures' log odds have gaps that do not.
            by_knot = {name: statistic * (name in STABLE_STATISTICS) for name, statistic in by_knot.items()}
        by_tail = tails.by_tail | {"alone": np.array([[is_alone]])}
        grid, distinct = np.unique(origin + unit * tails.knots[0], return_index=True)
        ranks = log_rank(1 - tails.counts[0, distinct] / len(scores))
        return cls(tails._replace(by_knot=by_knot, by_tail=by_tail), distinct, grid, ranks, unit)
