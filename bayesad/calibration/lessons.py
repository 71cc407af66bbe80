"""What labels add: a correction to the log odds, by a row's rank and by its cells.

The likelihood is that of each label given its row, so it does not matter that rows were picked for looking odd. The
correction by rank is local, so labels at the top say little about the share of anomalies further down.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from bayesad.calibration.evidence import NEARLY_ZERO, Evidence, count_on_grid, log_odds
from bayesad.inference.logistic import fit_logistic
from bayesad.storage import stored
from bayesad.tables.cells import Cells

RANK_CENTRES, RANK_WIDTH = np.arange(-10.0, 1.0), 1.3
WAVES, DRAWS, MOST_LEVELS, MOST_LABELS, CHUNK_ROWS = 120, 64, 30, 10_000, 4096
# The prior variance of the correction from: rank, the first log odds, the cells' signs, their sizes, and two smooth
# functions of them, one broad and one fine.
PRIOR_VARIANCES = np.array([1.0, 0.1, 1.0, 0.5, 1.0, 0.5])
FURTHEST_ODDS = 7.0


@stored
@dataclass(frozen=True)
class Lessons:
    """The posterior of the correction. It holds weights on random features, and no row.

    Attributes
    ----------
    grid, odds : the first log odds along a grid of first scores
    quantiles, log_shares : the log share of the table at or above some first scores
    projections : (2, inputs, WAVES) the frequencies of the smooth functions
    weights : (features, 1 + DRAWS) the posterior mean, then draws of the departure from it
    top_cleared, unit : the highest first score of a row labelled normal, and the usual excess of a score
    """

    grid: np.ndarray
    odds: np.ndarray
    quantiles: np.ndarray
    log_shares: np.ndarray
    projections: np.ndarray
    weights: np.ndarray
    top_cleared: float
    unit: float

    def _features(self, scores: np.ndarray, cells: Cells) -> tuple[np.ndarray, list[np.ndarray]]:
        """The first log odds, made strictly increasing, and the blocks of features, each of about unit length."""
        log_share = np.interp(scores, self.quantiles, self.log_shares)
        offsets = np.interp(scores, self.grid, self.odds) + 0.02 * np.arcsinh(
            (scores - np.median(self.quantiles)) / self.unit
        )
        inputs = _inputs(cells)
        size = np.sqrt(inputs.shape[1])
        waves = [np.einsum("ni,iw->nw", inputs, projection) for projection in self.projections]
        smooth = [np.hstack([np.cos(wave), np.sin(wave)]) / np.sqrt(WAVES) for wave in waves]
        return offsets, [
            _rank_bumps(log_share),
            offsets[:, None] / 2,
            inputs / size,
            (np.abs(inputs) - 0.7) / size,
            *smooth,
        ]

    def corrections(self, scores: np.ndarray, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The corrected log odds, and (n, DRAWS) draws of the departure from them."""
        offsets, blocks = self._features(scores, cells)
        features = np.hstack(blocks)
        change = np.einsum("nf,f->n", features, self.weights[:, 0])
        # Labels cannot clear a row that is far stranger than any they cleared, so a new kind of anomaly still shows.
        reach = max(self.top_cleared - np.median(self.quantiles), 0) + 3 * self.unit
        kept = np.where(change < 0, 1 / (1 + (np.maximum(scores - self.top_cleared, 0) / reach) ** 2), 1)
        return offsets + kept * change, kept[:, None] * (features @ self.weights[:, 1:])

    def apply(self, scores: np.ndarray, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The new scores, which are log odds, and their standard deviations."""
        odds, errors = np.empty(len(scores)), np.empty(len(scores))
        for start in range(0, len(scores), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            odds[rows], departures = self.corrections(scores[rows], cells[rows])
            errors[rows] = departures.std(axis=1)
        return odds, errors

    @classmethod
    def fit(
        cls, evidence: Evidence, scores: np.ndarray, cells: Cells, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """The lessons, the positions of the rows that they rest on, and those rows' out-of-sample log odds."""
        shares = np.geomspace(1, 0.5 / len(scores), 60)
        quantiles, first = np.unique(np.quantile(scores, 1 - shares), return_index=True)
        quantiles, log_shares = np.r_[np.min(scores) - 1e-9, quantiles], np.log(np.r_[1, shares[first]])
        unit = max(np.quantile(scores, 0.75) - np.median(scores), scores.std() * 1e-6, 1e-12)
        n_inputs = _inputs(cells[:1]).shape[1]
        projections = (
            rng.standard_normal((2, n_inputs, WAVES)) * np.array([0.7, 1.6])[:, None, None] / np.sqrt(n_inputs)
        )
        odds = np.clip(log_odds(evidence.probability(evidence.scores)), -FURTHEST_ODDS, FURTHEST_ODDS)
        top_cleared = float(scores[labels == 0].max(initial=np.median(scores)))
        blank = cls(evidence.scores, odds, quantiles, log_shares, projections, np.empty(0), top_cleared, float(unit))

        rows = rng.permutation(np.flatnonzero(~np.isnan(labels)))[:MOST_LABELS]
        offsets, blocks = blank._features(scores[rows], cells[rows])
        numbers = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        fit = fit_logistic(np.hstack(blocks), offsets, labels[rows], numbers, PRIOR_VARIANCES)
        draws = np.linalg.cholesky(fit.covariance + 1e-10 * np.eye(len(numbers))) @ rng.standard_normal(
            (len(numbers), DRAWS // 2)
        )
        return replace(blank, weights=np.column_stack([fit.mean, draws, -draws])), rows, fit.left_out


def _rank_bumps(log_shares: np.ndarray) -> np.ndarray:
    bumps = np.exp(-(((np.maximum(log_shares, RANK_CENTRES[0])[:, None] - RANK_CENTRES) / RANK_WIDTH) ** 2))
    return bumps / np.linalg.norm(bumps, axis=1, keepdims=True)


def _inputs(cells: Cells) -> np.ndarray:
    """Numbers with far values drawn in, and indicators of levels."""
    levels = [
        codes[:, None] == np.arange(min(size, MOST_LEVELS))
        for codes, size in zip(cells.codes.T, cells.n_levels, strict=True)
    ]
    return np.hstack([1.5 * np.arcsinh(np.clip(np.nan_to_num(cells.values), -30, 30) / 1.5), *levels])


def evidence_after(
    lessons: Lessons, scores: np.ndarray, cells: Cells, labels: np.ndarray, rng: np.random.Generator
) -> Evidence:
    """The posterior over the new scores, for the table that was labelled.

    Each draw of the correction gives a share of anomalies, and a curve that is smooth in the new score.
    """
    rows = rng.permutation(len(scores))[: 4 * CHUNK_ROWS]
    odds, departures = lessons.corrections(scores[rows], cells[rows])
    grid = np.linspace(-14, 14, 141)
    nearness = np.exp(-((np.clip(grid, odds.min(), odds.max())[:, None] - odds) ** 2) / 2) + 1e-12
    common = nearness @ departures / nearness.sum(axis=1, keepdims=True)
    curves = np.maximum.accumulate(grid[:, None] + common, axis=0).T
    chances = np.array([expit(np.interp(odds, grid, curve)) for curve in curves])
    counts = np.where(np.isnan(labels[rows]), chances, labels[rows]).mean(axis=1) * len(scores)
    repeats = 1000 // DRAWS
    return _with_rates(grid, np.repeat(curves, repeats, axis=0), np.repeat(counts, repeats), len(scores), rng)


def _with_rates(grid: np.ndarray, curves: np.ndarray, counts: np.ndarray, n: int, rng: np.random.Generator) -> Evidence:
    """Draws of the log odds along a grid, with the share of anomalies that each draw's count among n rows implies."""
    rates = np.clip(rng.beta(counts + 0.05, n - counts + 0.05), NEARLY_ZERO, 1 - NEARLY_ZERO)
    return Evidence(grid, curves - logit(rates)[:, None], rates)


def given_labels(evidence: Evidence, scores: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Evidence:
    """Update a batch's posterior by labels, with a correction by rank alone, which leaves the scores as they are."""
    labels, scores = labels[~np.isnan(scores)], scores[~np.isnan(scores)]
    if not len(rows := np.flatnonzero(~np.isnan(labels))):
        return evidence
    grid, counts = evidence.scores, count_on_grid(evidence.scores, scores)
    bumps = _rank_bumps(np.log((np.cumsum(counts[::-1])[::-1] + 0.5) / len(scores)))
    places = np.searchsorted((grid[1:] + grid[:-1]) / 2, scores[rows])
    odds = np.clip(log_odds(evidence.probability(grid)), -FURTHEST_ODDS, FURTHEST_ODDS)
    fit = fit_logistic(bumps[places], odds[places], labels[rows], np.zeros(bumps.shape[1], int), PRIOR_VARIANCES[:1])
    weights = rng.multivariate_normal(fit.mean, fit.covariance, len(evidence.rates), method="cholesky")
    curves = np.maximum.accumulate(odds + weights @ bumps.T, axis=1)
    open_counts = count_on_grid(grid, scores[np.isnan(labels)])
    return _with_rates(grid, curves, expit(curves) @ open_counts + labels[rows].sum(), len(scores), rng)
