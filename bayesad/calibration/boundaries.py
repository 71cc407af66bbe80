"""Where the normal values end: the odds that a row lies beyond an empty stretch of a column or of a relation.

Recording errors differ from a long tail by such a stretch. Each gap is, independently, the end of F0's support, with
log odds that are linear in its features. A doubtful minority is treated alike.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, groupby
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import expit

from bayesad.calibration.gaps import Gaps, axis_gaps
from bayesad.calibration.hyperparameters import Features, Weights, linear
from bayesad.calibration.minorities import Minorities
from bayesad.calibration.posterior import (
    N_DRAWS,
    NEARLY_ZERO,
    TwoGroupsPosterior,
    log_rank,
    nearest_on_grid,
    posterior_over_log_odds,
    rising_odds,
    shares_below,
    usual_excess,
)
from bayesad.io.records import saved_as
from bayesad.preprocessing.cells import Cells
from bayesad.preprocessing.codes import is_code
from bayesad.preprocessing.normal_scores import NormalScores
from bayesad.preprocessing.relations import Relation, find_relations

# The spacing of a relation's departures is at least this share of its target's spread.
RELATION_SPACING = 1e-3
# Gaps with lower log odds than this are dropped.
MIN_LOG_ODDS = -6.5
MAX_SAMPLED_ROWS, MAX_EXTREME_ROWS = 2000, 20_000


def _axes(relations: tuple[Relation, ...], cells: Cells, values: np.ndarray) -> np.ndarray:
    """The coordinates in their own units, NaN unless exact, and then each relation's departures."""
    exact = np.where(cells.censoring, np.nan, values) if cells.censoring.any() else values
    return np.column_stack([exact, *(own.departures(exact, cells.codes) for own in relations)]) if relations else exact


def _extremeness(normal_scores: NormalScores, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Each row's most extreme column, and the (n, 2) size of the normal scores there and in the next."""
    sizes = np.pad(np.minimum(np.abs(np.nan_to_num(normal_scores.of(cells.values))), 4), ((0, 0), (0, 2)))
    return sizes.argmax(axis=1), -np.partition(-sizes, 1, axis=1)[:, :2]


def _elsewhere(extremeness: tuple[np.ndarray, np.ndarray], axis: Any, rows: Any = slice(None)) -> np.ndarray:
    columns, sizes = extremeness
    return np.where(columns[rows] == axis, sizes[rows, 1], sizes[rows, 0])


def _likeness_to_copy(beyond: np.ndarray, inside: np.ndarray) -> float:
    """Near 1 if the rows beyond have the relative spread of those inside, as values in another unit do."""
    inside = inside[inside > 0]
    if min(len(beyond), len(inside)) < 4 or beyond.min() <= 0 or not np.ptp(beyond) * np.ptp(inside):
        return 0.0
    return float(np.exp(-2 * np.log((np.log(beyond).std() + 1e-300) / (np.log(inside).std() + 1e-300)) ** 2))


def gap_features(gaps: Gaps, n_columns: int, n_axes: int, n_rows: int) -> dict[str, np.ndarray]:
    """The features that follow from the gaps alone."""
    outer, inner, is_column = gaps.side * gaps.outer, gaps.side * gaps.inner, gaps.axis < n_columns
    has_ratio = is_column & (np.sign(outer) * np.sign(inner) > 0)
    log_ratio = np.abs(np.log(np.abs(np.where(has_ratio, outer, 1))) - np.log(np.abs(np.where(has_ratio, inner, 1))))
    count = np.maximum(gaps.count, 1)
    return {
        "width": np.tanh(gaps.log_width / 2),
        "log_width": np.clip(gaps.log_width, -3, 10),
        "count": np.log(count),
        "share": (count - 1) / n_rows,
        "axes": np.full(len(gaps), np.log(n_axes)),
        "ratio": np.tanh(log_ratio / (2 + 4 * gaps.log_spacing)),
        "ties": gaps.ties,
        "code": is_column & is_code(outer),
        "zero": is_column & (outer == 0),
        "sign": is_column & (gaps.side < 0) & (outer < 0) & (inner >= 0),
        "fraction": is_column & (gaps.is_whole > 0) & (outer != outer.round()),
        "relation": ~is_column,
    }


def gap_log_odds(weights: Weights, features: Features, plain: Any) -> np.ndarray:
    return linear(weights, {**features, "plain": plain, "plain_width": plain * features["log_width"]})


@dataclass(frozen=True)
class GapEvidence:
    """A table's gaps with their features, before the prior across tables is applied.

    `ends` are the open ends of the axes. `crowding` and `usual` are by axis: how wide the other columns' gaps are, and
    how extreme a row usually is in the other columns.
    """

    relations: tuple[Relation, ...]
    normal_scores: NormalScores
    gaps: Gaps
    features: dict[str, np.ndarray]
    ends: Gaps
    crowding: np.ndarray
    usual: np.ndarray

    @classmethod
    def of(cls, cells: Cells, values: np.ndarray, scores: np.ndarray) -> Self:
        (n, d), normal_scores = values.shape, NormalScores.fit(cells)
        relations = find_relations(_axes((), cells, values), cells.codes, cells.n_levels)
        axes = _axes(relations, cells, values)
        by_axis = (axis_gaps(own, j, min_spacing=RELATION_SPACING * (j >= d)) for j, own in enumerate(axes.T))
        found = Gaps.joined(list(chain.from_iterable(by_axis)))
        gaps, widest = found[(found.count > 0) & ~(found.is_next_count & (found.axis < d))], np.zeros(axes.shape[1])
        np.maximum.at(widest, gaps.axis, np.clip(gaps.log_width, 0, 4) * (gaps.axis < d))
        crowding = (widest.sum() - widest) / max(d - 1, 1)
        extremeness = _extremeness(normal_scores, cells[:: -(-n // MAX_EXTREME_ROWS)])
        usual = np.array([_elsewhere(extremeness, j).mean() for j in range(axes.shape[1])])
        company, copies, ranks, varied = np.zeros((4, len(gaps)))
        by_row = shares_below(scores, scores)
        for j, places in groupby(range(len(gaps)), lambda place: gaps.axis[place]):
            axis = axes[:, j].copy()
            some = axis[:: -(-n // MAX_SAMPLED_ROWS)]
            for place in places:
                side, outer = gaps.side[place], gaps.outer[place]
                rows = np.flatnonzero(axis >= outer if side > 0 else axis <= -outer)
                ranks[place], varied[place] = by_row[rows].mean(), np.log(len(np.unique(axis[rows[:30]])))
                if j >= d:
                    continue
                if n <= MAX_EXTREME_ROWS:
                    company[place] = _elsewhere(extremeness, j, rows).mean() - usual[j]
                else:
                    beyond = cells[rows[:: -(-len(rows) // MAX_SAMPLED_ROWS)]]
                    company[place] = _elsewhere(_extremeness(normal_scores, beyond), j).mean() - usual[j]
                copies[place] = _likeness_to_copy(axis[rows], some[side * some < outer]) if len(rows) > 3 else 0
        features = gap_features(replace(gaps, count=gaps.own_counts), d, max(axes.shape[1], 1), n)
        features |= {
            "company": company,
            "scaled_copy": copies,
            "crowding": crowding[gaps.axis],
            "rank": log_rank(ranks),
            "spike": gaps.ties * varied,
        }
        return cls(relations, normal_scores, gaps, features, found[found.count == 0], crowding, usual)


class Crossings(NamedTuple):
    """Each time that a row is past a boundary: the row, the axis or -1 for a minority, the boundary or -1 for an open
    end, how far across it the row is, and the boundary's log odds."""

    row: np.ndarray
    axis: np.ndarray
    boundary: np.ndarray
    share: np.ndarray
    log_odds: np.ndarray

    @property
    def hazard(self) -> np.ndarray:
        """Minus the log of the probability that the row is not an anomaly on this count."""
        return self.share * np.logaddexp(0, self.log_odds)


@saved_as("boundaries")
@dataclass(frozen=True)
class Boundaries:
    """Turns a row's first score into log odds, which its place beyond any boundary raises.

    Attributes
    ----------
    grid, odds, ranks : the first log odds, and the share of lower rows, along a grid of first scores
    unit : the usual excess of such a score
    gaps, gap_odds : the gaps of the fitted table, and the log odds that each ends the normal values
    ends, weights, plain, n_rows : for the gap that a new row opens beyond an end. See also `GapEvidence`.
    keeps_scale : whether the raised odds are turned back into the first score that has them
    """

    grid: np.ndarray
    odds: np.ndarray
    ranks: np.ndarray
    unit: float
    relations: tuple[Relation, ...]
    normal_scores: NormalScores
    gaps: Gaps
    gap_odds: np.ndarray
    ends: Gaps
    crowding: np.ndarray
    usual: np.ndarray
    weights: dict[str, float]
    plain: float
    n_rows: int
    minorities: Minorities | None
    keeps_scale: bool = False

    @classmethod
    def fit(
        cls,
        grid: np.ndarray,
        first_odds: np.ndarray,
        scores: np.ndarray,
        evidence: GapEvidence,
        minorities: Minorities | None,
        weights: Weights,
        plain: float,
    ) -> Self:
        odds = gap_log_odds(weights, evidence.features, plain)
        kept = odds > MIN_LOG_ODDS
        return cls(
            grid,
            first_odds,
            shares_below(scores, grid),
            usual_excess(scores),
            evidence.relations,
            evidence.normal_scores,
            evidence.gaps[kept].blurred(),
            odds[kept],
            evidence.ends.blurred(),
            evidence.crowding,
            evidence.usual,
            dict(weights),
            plain,
            len(scores),
            minorities,
        )

    def only(self, which: np.ndarray) -> Self:
        """For a reference: with these of the gaps, and on the first score's scale, whose tail is better known."""
        return replace(self, gaps=self.gaps[which], gap_odds=self.gap_odds[which], keeps_scale=True)

    @property
    def log_odds(self) -> np.ndarray:
        """Of each boundary: the gaps, and then the minorities."""
        return np.r_[self.gap_odds, self.minorities.log_odds if self.minorities else []]

    @cached_property
    def _limits(self) -> np.ndarray:
        """The (2, axes) values between which no row is past a gap or an end."""
        both, limits = Gaps.joined([self.gaps, self.ends]), np.full((2, len(self.usual)), np.inf)
        np.minimum.at(limits, ((both.side > 0).astype(int), both.axis), both.inner)
        return limits * [[-1], [1]]

    def crossings(self, cells: Cells, values: np.ndarray, adjusted: Cells, scores: np.ndarray) -> Crossings:
        """`adjusted` has the cells with any context taken out, and `scores` are the first ones."""
        axes, d = _axes(self.relations, cells, values), values.shape[1]
        rows, axis = np.divmod(
            np.flatnonzero((axes < self._limits[0]) | (axes > self._limits[1])), max(axes.shape[1], 1)
        )
        seen = axes[rows, axis]
        side = np.where(seen > self._limits[1, axis], 1, -1)
        # A value that its context explains is beyond no boundary.
        weight = np.ones(len(rows))
        if cells.context is not None:
            own = axis < d
            weight[own] = np.clip(side[own] * adjusted.values[rows[own], axis[own]] - 3, 0, 1)

        entry, gap = self.gaps.on_tails(axis, side)
        passed = (side[entry] * seen[entry] - self.gaps.inner[gap]) / (self.gaps.outer - self.gaps.inner)[gap]
        found = [(rows[entry], axis[entry], gap, np.clip(passed, 0, 1) * weight[entry], self.gap_odds[gap])]

        entry, end = self.ends.on_tails(axis, side)
        is_past = side[entry] * seen[entry] > self.ends.inner[end]
        if len(entry := entry[is_past]):
            opened = replace(self.ends[end[is_past]], outer=side[entry] * seen[entry])
            features = gap_features(opened, d, axes.shape[1], self.n_rows)
            judged, places = np.unique(rows[entry], return_inverse=True)
            company = (
                _elsewhere(_extremeness(self.normal_scores, cells[judged]), opened.axis, places)
                - self.usual[opened.axis]
            )
            features |= {
                "company": company * (opened.axis < d),
                "scaled_copy": 0 * company,
                "spike": 0 * company,
                "crowding": self.crowding[opened.axis],
                "rank": log_rank(np.interp(scores[rows[entry]], self.grid, self.ranks)),
            }
            # An end is only a little past the last value, so the odds come in gradually.
            onset = (
                np.minimum(4 * np.exp(opened.log_width), 1)
                * weight[entry]
                * ~(opened.is_next_count & (opened.axis < d))
            )
            found.append(
                (
                    rows[entry],
                    opened.axis,
                    np.full(len(entry), -1),
                    onset,
                    gap_log_odds(self.weights, features, self.plain),
                )
            )
        if self.minorities:
            memberships = self.minorities.memberships(adjusted)
            inside, cluster = np.nonzero(memberships > 0.01)
            found.append(
                (
                    inside,
                    np.full(len(inside), -1),
                    len(self.gaps) + cluster,
                    memberships[inside, cluster],
                    self.minorities.log_odds[cluster],
                )
            )
        return Crossings(*map(np.concatenate, zip(*found, strict=True)))

    def first_odds(self, scores: np.ndarray) -> np.ndarray:
        return rising_odds(scores, self.grid, self.odds, self.grid[0], self.unit)

    def raised(self, scores: np.ndarray, crossings: Crossings) -> np.ndarray:
        """The new scores."""
        out = scores.copy() if self.keeps_scale else self.first_odds(scores)
        if not len(crossings.row):
            return out
        rows, places = np.unique(crossings.row, return_inverse=True)
        with np.errstate(invalid="ignore"):  # A row with no cell has no score.
            hazards = np.logaddexp(0, self.first_odds(scores[rows])) + np.bincount(places, crossings.hazard)
        odds = hazards + np.log(-np.expm1(-hazards))
        out[rows] = (
            np.maximum(scores[rows], np.interp(odds, self.first_odds(self.grid), self.grid))
            if self.keeps_scale
            else odds
        )
        return out

    def apply(self, scores: np.ndarray, errors: np.ndarray, crossings: Crossings) -> tuple[np.ndarray, np.ndarray]:
        """The new scores and their errors."""
        if not self.keeps_scale:
            errors = (self.raised(scores + errors, crossings) - self.raised(scores - errors, crossings)) / 2
        return self.raised(scores, crossings), errors.copy()

    def posterior(
        self,
        first: TwoGroupsPosterior,
        scores: np.ndarray,
        odds: np.ndarray,
        crossings: Crossings,
        rng: np.random.Generator,
    ) -> TwoGroupsPosterior:
        """The posterior over the new scores `odds`, for the fitted table, whose first scores are `scores`."""
        order = np.argsort(-odds, kind="stable")
        step = -(-len(order) // MAX_SAMPLED_ROWS)
        rows = np.r_[order[:MAX_SAMPLED_ROWS], order[MAX_SAMPLED_ROWS::step]]
        shares = np.where(np.arange(len(rows)) < MAX_SAMPLED_ROWS, 1, step) / len(order)
        within = first.probability_draws()[:, nearest_on_grid(first.scores, scores[rows])]

        boundary_odds, own = self.log_odds, crossings.boundary >= 0
        places = crossings.row[own], crossings.boundary[own]
        beyond = sparse.csr_array((crossings.share[own], places), (len(scores), len(boundary_odds)))[rows]
        is_end = rng.random((len(boundary_odds), N_DRAWS)) < expit(boundary_odds)[:, None]
        found = ((1 - within) * np.minimum(beyond @ is_end.astype(float), 1).T) @ shares
        # What is found is one sample of the share p, and a minority that overlaps the rest is harder still to count.
        noise = (1 + 1.5 * bool(self.minorities)) / np.sqrt(found * len(scores) + 4) * rng.standard_normal(N_DRAWS)
        rates = first.rates + found * np.maximum(1 + noise, 0)
        rates = np.clip(rates, NEARLY_ZERO, 1 - NEARLY_ZERO)
        # The odds of all gaps are higher in some tables than in others, by a factor of about e.
        hazards = beyond @ np.logaddexp(0, boundary_odds[:, None] + rng.standard_normal(N_DRAWS))
        chances = 1 - (1 - within) * np.exp(-hazards.T)
        return posterior_over_log_odds(odds[rows], chances, rates, first.ess)
