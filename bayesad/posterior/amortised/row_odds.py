"""A row's log odds of being an anomaly, from its first score and its position on every axis.

A row is normal only if it is normal on every count (a noisy OR), so the hazards of its score and of its tails add up.
The first score is the one that the detection method gives.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression

from bayesad.posterior.amortised import network
from bayesad.posterior.amortised.axes import Axes, Coordinates, Rows
from bayesad.posterior.amortised.curves import COVARIATES, Curves
from bayesad.posterior.amortised.evidence import Evidence, ScoreTail
from bayesad.posterior.p_values import NullDistribution
from bayesad.posterior.probabilities import log_rank, rising_odds
from bayesad.stats.extremes.spacings import Tails
from bayesad.stats.two_groups import hazard_of_odds, odds_of_hazard
from bayesad.workers import in_chunks

# A curve begins where a row with ordinary covariates has these log odds.
NEGLIGIBLE_ODDS = -8.5
CHUNK_KNOTS = 1000
# The simulator draws no wider table than this. In a wider one, the same chance of a fault is shared among more
# columns.
TRAINED_COLUMNS = 80
# A cell this many deviations out accounts for its row, so any other cell must be wrong on its own evidence.
WILD = 10.0
# The hazard of that evidence is multiplied by this, since errors such as exchanged columns come in pairs.
SECOND_ERROR = 3.0
# After a clean reference, a row with this p-value has even odds before any tail is counted.
EVEN_P_VALUE = 0.003


def _first_stage(
    weights: network.Weights, by_table: dict[str, float], tails: Tails, is_used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Run the network's first stage, and average over its members.

    Return the (T, K, 2) log odds at the knots that are used, and the (T, 2, covariates) weights. The axis of length 2
    holds the outputs for a row and for a cell.
    """
    members = network.members(weights)
    table_inputs = network.as_inputs(weights["table inputs"], by_table)
    tail_inputs = network.as_inputs(weights["tail inputs"], tails.by_tail, tails.sizes.shape)[:, 0]
    tail_outputs = [
        network.tail_outputs(member, tail_inputs, network.table_code(member, table_inputs)) for member in members
    ]
    heights = np.zeros((*tails.knots.shape, 2))
    used = np.argwhere(is_used)
    for start in range(0, len(used), CHUNK_KNOTS):
        tail, knot = used[start : start + CHUNK_KNOTS].T
        statistics = {name: statistic[tail, knot] for name, statistic in tails.by_knot.items()}
        knot_inputs = network.as_inputs(weights["knot inputs"], statistics, tail.shape)
        for member, (from_tail, _) in zip(members, tail_outputs, strict=True):
            heights[tail, knot] += network.knot_outputs(member, knot_inputs, from_tail[tail]) / len(members)
    return heights, np.mean([slopes for _, slopes in tail_outputs], axis=0)


def _rising(heights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the isotonic regression of heights that are in outward order, weighted by the rows at each knot.

    Knots beyond every row take no part in it, and are only raised to the running maximum.
    """
    n_inside = np.count_nonzero(counts)
    sizes = -np.diff(counts[:n_inside], append=0)
    inside = isotonic_regression(heights[:n_inside], weights=np.maximum(sizes, 1)).x if n_inside else []
    return np.maximum.accumulate(np.r_[inside, heights[n_inside:]])


def _blurred(tails: Tails) -> np.ndarray:
    """Return the knots moved a little inward onto a grid, so that a saved model holds no row's value."""
    unit = tails.spreads / np.sqrt(2)
    steps = unit * 2 ** np.floor(np.log2(np.maximum(tails.clearance / unit / 16, 1e-300)))
    return tails.centres + (np.floor((tails.knots - tails.centres) / steps - 0.37) + 0.13) * steps


def _curves(evidence: Evidence, heights: np.ndarray, weights: np.ndarray, is_used: np.ndarray) -> Curves:
    """Build monotone curves from the (T, K) heights at the knots that are used, and the (T, covariates) weights.

    Knots and whole tails are dropped where the log odds would be negligible.
    """
    tails = evidence.tails
    blurred = _blurred(tails)
    # In a column of both signs, -1 and -9 are ordinary values, and any other code shows by its gap.
    weights = np.where((np.array(list(COVARIATES)) == "a code") & (evidence.listed.signs == 0)[:, None], 0, weights)
    is_distinct = np.diff(blurred, axis=1, prepend=np.inf) < 0
    # The covariates of a row that is otherwise ordinary add at most about this much.
    leeway = np.maximum(weights[:, :7], 0) @ [2, 2, 2, 1, 1, 0.5, 0.5] + np.maximum(weights[:, 7:], 0).max(axis=1)
    kept = []
    knots = []
    curves = []
    for tail in np.flatnonzero((heights + leeway[:, None] > NEGLIGIBLE_ODDS).any(axis=1, where=is_used)):
        places = np.flatnonzero(is_used[tail] & is_distinct[tail])[::-1]
        curve = _rising(heights[tail, places], tails.counts[tail, places])
        is_notable = curve + leeway[tail] > NEGLIGIBLE_ODDS
        if not is_notable.any():
            continue
        places = places[is_notable]
        curve = curve[is_notable]
        # The curve rises from nothing a little inside its first knot, where no row lies.
        first = blurred[tail, places[0]]
        start = first - 2 * (tails.knots[tail, places[0]] - first)
        kept.append(tail)
        knots.append(np.r_[min(start, np.nextafter(first, -np.inf)), blurred[tail, places]])
        curves.append(np.r_[min(curve[0], NEGLIGIBLE_ODDS - leeway[tail]), curve])
    listed = evidence.listed
    return Curves(
        axes=listed.axes[kept],
        sides=listed.sides[kept],
        columns=listed.columns[kept],
        steps=listed.steps[kept],
        starts=np.cumsum([0, *map(len, knots)]),
        knots=np.concatenate([[], *knots]),
        heights=np.concatenate([[], *curves]),
        weights=weights[kept],
    )


@dataclass(frozen=True)
class RowOdds:
    """The map from a row's first score, and its position on the axes, to its final score.

    Attributes
    ----------
    grid, odds, ranks : a grid of first scores, the log odds from the score alone, and the score's `log_rank`
    unit : the usual excess of such a score
    curves, cell_curves : the log odds that a row is anomalous, and that a cell is wrong if its row is anomalous
    scale : (2, knots) an increasing map from the log odds of all hazards together to the final score
    keeps_scale : whether the final score is on the scale of the first. A row in no tail then keeps its first score.
    """

    grid: np.ndarray
    odds: np.ndarray
    ranks: np.ndarray
    unit: float
    axes: Axes
    curves: Curves
    cell_curves: Curves | None
    scale: np.ndarray
    keeps_scale: bool = False

    @classmethod
    def fit(cls, evidence: Evidence, scores: np.ndarray, is_alone: bool, weights: network.Weights) -> Self:
        """Tabulate the first stage for a table that holds its own anomalies. The `scale` is left as the identity."""
        score_tail = ScoreTail.of(scores, evidence, is_alone)
        everywhere = np.ones(score_tail.tails.knots.shape, bool)
        score_heights, _ = _first_stage(weights, evidence.by_table, score_tail.tails, everywhere)
        odds = _rising(score_heights[0, score_tail.distinct, 0], score_tail.tails.counts[0, score_tail.distinct])
        is_used = evidence.is_tail & (not is_alone)
        heights, slopes = _first_stage(weights, evidence.by_table, evidence.tails, is_used)
        heights[:, :, 0] -= np.log(max(len(evidence.axes.partners) / TRAINED_COLUMNS, 1))
        curves = _curves(evidence, heights[:, :, 0], slopes[:, 0], is_used)
        has_column = evidence.listed.columns >= 0
        cell_curves = _curves(evidence, heights[:, :, 1], slopes[:, 1], is_used & has_column[:, None])
        identity = np.array([[-1e3, 1e9]] * 2)
        return cls(
            grid=score_tail.grid,
            odds=odds,
            ranks=score_tail.ranks,
            unit=score_tail.unit,
            axes=evidence.axes,
            curves=curves,
            cell_curves=cell_curves,
            scale=identity,
        )

    def first_odds(self, scores: np.ndarray) -> np.ndarray:
        """Return the log odds from the first scores alone."""
        return rising_odds(scores, self.grid, self.odds, self.grid[0], self.unit)

    def at(self, coordinates: Coordinates, scores: np.ndarray) -> np.ndarray:
        """Return the final scores of rows that have been placed on the axes."""
        odds = self.first_odds(scores)
        rows, _, hazards = self.curves.hazards(coordinates, np.interp(scores, self.grid, self.ranks))
        hazards = np.bincount(rows, hazards, len(scores))
        visited = np.flatnonzero(hazards)
        with np.errstate(invalid="ignore"):  # A row with no cell has no score.
            odds[visited] = odds_of_hazard(hazards[visited] + hazard_of_odds(odds[visited]))
        if not self.keeps_scale:
            return np.interp(odds, *self.scale)
        raised = scores.copy()
        raised[visited] = np.maximum(scores[visited], np.interp(odds[visited], *self.scale))
        return raised

    def score(self, rows: Rows, scores: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return the final scores of new rows."""
        return in_chunks(lambda chunk: self._score_chunk(rows.at(chunk), scores[chunk]), len(scores), n_jobs)

    def _score_chunk(self, rows: Rows, scores: np.ndarray) -> np.ndarray:
        if not self.keeps_scale:
            return self.at(self.axes.place(rows), scores)
        # Few rows lie beyond the range of a reference, and only those need placing on the other axes.
        visited = np.unique(self.curves.visitors(self.axes.as_written(rows))[0])
        raised = scores.copy()
        if len(visited):
            raised[visited] = self.at(self.axes.place(rows.at(visited)), scores[visited])
        return raised

    def attributions(self, curves: Curves, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each visit's row, tail and hazard, as if every row had the highest first score."""
        return curves.hazards(self.axes.place(rows), np.full(len(rows.values), self.ranks[-1]))

    def _given_anomaly(self, rows: Rows) -> np.ndarray:
        """Return the (n, d) probability that each cell is wrong, by the hazards of the cell curves alone."""
        assert self.cell_curves
        visitors, tails, hazards = self.attributions(self.cell_curves, rows)
        by_cell = np.zeros(rows.values.shape)
        np.add.at(by_cell, (visitors, self.cell_curves.columns[tails]), hazards)
        return -np.expm1(-by_cell)

    def cell_probabilities(self, rows: Rows) -> np.ndarray:
        """Return the (n, d) probability that each number is wrong, given that its row is an anomaly.

        A wild cell accounts for its row, so the row's other cells are judged again without it.
        """
        probabilities = self._given_anomaly(rows)
        is_wild = np.abs(rows.adjusted.values) > WILD
        has_wild_cell = is_wild.any(axis=1)
        if has_wild_cell.any():
            rest = rows.at(has_wild_cell).without_cells(is_wild[has_wild_cell])
            visitors, _, hazards = self.attributions(self.curves, rest)
            still_anomalous = -np.expm1(-SECOND_ERROR * np.bincount(visitors, hazards, has_wild_cell.sum()))
            others = still_anomalous[:, None] * self._given_anomaly(rest)
            probabilities[has_wild_cell] = np.where(is_wild[has_wild_cell], probabilities[has_wild_cell], others)
        return probabilities

    @classmethod
    def of_reference(cls, evidence: Evidence, null: NullDistribution, weights: network.Weights, n_beyond: int) -> Self:
        """Tabulate the curves for a clean reference. Final scores stay on the scale of the first, whose null is known.

        A row's score is raised only if it lies beyond the reference's range in a column or a relation. `n_beyond` is 0
        for new rows. It is 1 for the reference's rows, since the outermost would have been beyond that range had it
        been left out.
        """
        has_end = np.isin(evidence.listed.kinds, ["column", "relation"])
        is_used = has_end[:, None] & (evidence.tails.counts == n_beyond)
        heights, slopes = _first_stage(weights, evidence.by_table, evidence.tails, is_used)
        curves = _curves(evidence, heights[:, :, 0], slopes[:, 0], is_used)
        ranks = log_rank(-np.expm1(null.log_p_values))
        odds = np.log(EVEN_P_VALUE) - null.log_p_values
        unit = float(np.ptp(np.interp(np.log([2, 4]), -null.log_p_values, null.scores))) or 1.0
        scale = np.array([rising_odds(null.scores, null.scores, odds, null.scores[0], unit), null.scores])
        return cls(
            grid=null.scores,
            odds=odds,
            ranks=ranks,
            unit=unit,
            axes=evidence.axes.of_columns_alone(),
            curves=curves,
            cell_curves=None,
            scale=scale,
            keeps_scale=True,
        )
