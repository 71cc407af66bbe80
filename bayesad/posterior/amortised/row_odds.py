"""From a row's place on every axis to its log odds of being an anomaly.

A row is normal only if it is normal on every count, so the hazards of its score and of its tails add up.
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
# The prior has no wider table. In one, the same chance of a fault is shared among more columns.
TRAINED_COLUMNS = 80
# A cell this many deviations out accounts for its row, so any other cell must be wrong on its own evidence.
WILD = 10.0
# That evidence counts this many times, since errors such as exchanged columns come in pairs.
SECOND_ERROR = 3.0
# After a reference, a row with this p-value has even odds before any tail is counted.
EVEN_P_VALUE = 0.003


def _outputs(
    weights: network.Weights, by_table: dict[str, float], tails: Tails, is_used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (T, K, 2) heights at the knots that are used, and the (T, 2, covariates) weights, for a row and a cell."""
    members = network.members(weights)
    of_table = network.as_inputs(weights["table inputs"], by_table)
    by_tail = network.as_inputs(weights["tail inputs"], tails.by_tail, tails.sizes.shape)[:, 0]
    of_tails = [network.tail_outputs(own, by_tail, network.table_code(own, of_table)) for own in members]
    heights = np.zeros((*tails.knots.shape, 2))
    used = np.argwhere(is_used)
    for start in range(0, len(used), CHUNK_KNOTS):
        tail, knot = used[start : start + CHUNK_KNOTS].T
        statistics = {name: part[tail, knot] for name, part in tails.by_knot.items()}
        by_knot = network.as_inputs(weights["knot inputs"], statistics, tail.shape)
        for own, (from_tail, _) in zip(members, of_tails, strict=True):
            heights[tail, knot] += network.knot_outputs(own, by_knot, from_tail[tail]) / len(members)
    return heights, np.mean([slopes for _, slopes in of_tails], axis=0)


def _rising(heights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The nearest heights that never fall outward. Knots beyond every row have no say in those of the rows."""
    n_inside = np.count_nonzero(counts)
    sizes = -np.diff(counts[:n_inside], append=0)
    inside = isotonic_regression(heights[:n_inside], weights=np.maximum(sizes, 1)).x if n_inside else []
    return np.maximum.accumulate(np.r_[inside, heights[n_inside:]])


def _blurred(tails: Tails) -> np.ndarray:
    """The knots, moved a little inward to round numbers of spreads, so that a saved model holds no row's value."""
    unit = tails.spreads / np.sqrt(2)
    steps = unit * 2 ** np.floor(np.log2(np.maximum(tails.clearance / unit / 16, 1e-300)))
    return tails.centres + (np.floor((tails.knots - tails.centres) / steps - 0.37) + 0.13) * steps


def _curves(evidence: Evidence, heights: np.ndarray, weights: np.ndarray, is_used: np.ndarray) -> Curves:
    """From the (T, K) heights, at the knots that are used, and the (T, covariates) weights."""
    tails = evidence.tails
    blurred = _blurred(evidence.tails)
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
        listed.axes[kept],
        listed.sides[kept],
        listed.columns[kept],
        listed.steps[kept],
        np.cumsum([0, *map(len, knots)]),
        np.concatenate([[], *knots]),
        np.concatenate([[], *curves]),
        weights[kept],
    )


@dataclass(frozen=True)
class RowOdds:
    """Turns a row's first score, and its place on the axes, into its final score.

    Attributes
    ----------
    grid, odds, ranks : along a grid of first scores, their own log odds and minus the log share of higher rows
    unit : the usual excess of such a score
    curves, cell_curves : of a row being anomalous, and of each cell being wrong if it is
    scale : (2, knots) an increasing map from the log odds of all hazards together to the final score
    keeps_scale : whether that is on the scale of the first score, which a row that is in no tail then keeps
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
        score_tail = ScoreTail.of(scores, evidence, is_alone)
        everywhere = np.ones(score_tail.tails.knots.shape, bool)
        heights = _outputs(weights, evidence.by_table, score_tail.tails, everywhere)[0][0, score_tail.distinct, 0]
        odds = _rising(heights, score_tail.tails.counts[0, score_tail.distinct])
        is_used = evidence.is_tail & (not is_alone)
        heights, slopes = _outputs(weights, evidence.by_table, evidence.tails, is_used)
        heights[:, :, 0] -= np.log(max(len(evidence.axes.partners) / TRAINED_COLUMNS, 1))
        curves = _curves(evidence, heights[:, :, 0], slopes[:, 0], is_used)
        cell_curves = _curves(
            evidence, heights[:, :, 1], slopes[:, 1], is_used & (evidence.listed.columns >= 0)[:, None]
        )
        identity = np.array([[-1e3, 1e9]] * 2)
        return cls(
            score_tail.grid, odds, score_tail.ranks, score_tail.unit, evidence.axes, curves, cell_curves, identity
        )

    def first_odds(self, scores: np.ndarray) -> np.ndarray:
        return rising_odds(scores, self.grid, self.odds, self.grid[0], self.unit)

    def at(self, coordinates: Coordinates, scores: np.ndarray) -> np.ndarray:
        """The final scores."""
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
        """The final scores of new rows."""
        return in_chunks(lambda chunk: self.at(self.axes.place(rows.at(chunk)), scores[chunk]), len(scores), n_jobs)

    def attributions(self, curves: Curves, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As from `Curves.hazards`, for rows that are taken to score high."""
        return curves.hazards(self.axes.place(rows), np.full(len(rows.values), self.ranks[-1]))

    def _given_anomaly(self, rows: Rows) -> np.ndarray:
        assert self.cell_curves
        visitors, tails, hazards = self.attributions(self.cell_curves, rows)
        by_cell = np.zeros(rows.values.shape)
        np.add.at(by_cell, (visitors, self.cell_curves.columns[tails]), hazards)
        return -np.expm1(-by_cell)

    def cell_probabilities(self, rows: Rows) -> np.ndarray:
        """The (n, d) probability that each number is wrong, if its row is an anomaly."""
        chances = self._given_anomaly(rows)
        is_wild = np.abs(rows.adjusted.values) > WILD
        if (is_spoilt := is_wild.any(axis=1)).any():
            rest = rows.at(is_spoilt).without_cells(is_wild[is_spoilt])
            visitors, _, hazards = self.attributions(self.curves, rest)
            still_anomalous = -np.expm1(-SECOND_ERROR * np.bincount(visitors, hazards, is_spoilt.sum()))
            others = still_anomalous[:, None] * self._given_anomaly(rest)
            chances[is_spoilt] = np.where(is_wild[is_spoilt], chances[is_spoilt], others)
        return chances

    @classmethod
    def of_reference(cls, evidence: Evidence, null: NullDistribution, weights: network.Weights, n_beyond: int) -> Self:
        """For rows that are known to be normal, and on the scale of their scores, whose tail is the better known.

        A row is raised only past the end of a column or a relation. `n_beyond` is 0 for new rows. It is 1 for the
        reference's own, since the outermost would have been past the end had it been left out.
        """
        has_end = np.isin(evidence.listed.kinds, ["column", "relation"])
        is_used = has_end[:, None] & (evidence.tails.counts == n_beyond)
        heights, slopes = _outputs(weights, evidence.by_table, evidence.tails, is_used)
        curves = _curves(evidence, heights[:, :, 0], slopes[:, 0], is_used)
        ranks = log_rank(-np.expm1(null.log_p_values))
        odds = np.log(EVEN_P_VALUE) - null.log_p_values
        unit = float(np.ptp(np.interp(np.log([2, 4]), -null.log_p_values, null.scores))) or 1.0
        scale = np.array([rising_odds(null.scores, null.scores, odds, null.scores[0], unit), null.scores])
        return cls(null.scores, odds, ranks, unit, evidence.axes.of_columns_alone(), curves, None, scale, True)
