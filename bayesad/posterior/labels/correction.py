"""What labels add: a choice among scores, and then a correction to the log odds by a row's rank, cells and group.

The likelihood is that of each label given its row, so it does not matter that rows were picked for looking odd. The
correction by rank is local, so labels at the top say little about the share of anomalies further down.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, ndtr

from bayesad.posterior.labels.candidates import drawn_in
from bayesad.posterior.labels.choice import ScoreChoice
from bayesad.posterior.labels.regions import GroupBoxes
from bayesad.posterior.probabilities import (
    N_DRAWS,
    PRIOR_ANOMALIES,
    TwoGroupsPosterior,
    posterior_of_draws,
    probits_given_factor,
    rising_odds,
    usual_excess,
)
from bayesad.stats.cells import Cells
from bayesad.stats.logistic import fit_logistic
from bayesad.stats.two_groups import log_odds

CHUNK_ROWS = 4096
LOGITS_PER_PROBIT = 1.7
# The prior chance that the first probabilities are right as they stand is this, or more if the table is plain.
MIN_TRUST = 0.1
MAX_TRUST = 0.7


@dataclass(frozen=True)
class LabelPrior:
    """The features of the correction, and their prior.

    Attributes
    ----------
    variances : of the correction from: rank, the first log odds, the cells' signs, their sizes, and two smooth
        functions of them, one broad and one fine
    group_variance : of a group's own correction. It is large, so that one label settles the group.
    rank_centres, rank_width : the bumps along the log share of rows that score as high
    n_waves : the random Fourier features in each smooth function
    max_levels : the levels of a category that get an indicator
    max_log_odds : the first log odds are capped at this, so that labels can overturn them
    worth, rounds : as for `fit_logistic`
    """

    variances: tuple[float, ...] = (0.5, 0.05, 1.0, 0.5, 0.5, 0.5)
    group_variance: float = 60.0
    rank_centres: tuple[float, ...] = tuple(map(float, range(-10, 1)))
    rank_width: float = 1.3
    n_waves: int = 120
    max_levels: int = 30
    max_log_odds: float = 7.0
    n_draws: int = 64
    max_labels: int = 10_000
    worth: float = 3.0
    rounds: int = 7

    def rank_bumps(self, log_shares: np.ndarray) -> np.ndarray:
        offsets = np.maximum(log_shares, self.rank_centres[0])[:, None] - self.rank_centres
        bumps = np.exp(-((offsets / self.rank_width) ** 2))
        return bumps / np.linalg.norm(bumps, axis=1, keepdims=True)

    def inputs(self, cells: Cells) -> np.ndarray:
        """Numbers with far values drawn in, and indicators of levels."""
        levels = [
            codes[:, None] == np.arange(min(size, self.max_levels))
            for codes, size in zip(cells.codes.T, cells.n_levels, strict=True)
        ]
        return np.hstack([drawn_in(cells.values), *levels])


@dataclass(frozen=True)
class LabelCorrection:
    """The posterior of the correction. It holds weights on random features, and no row.

    Attributes
    ----------
    grid, odds : the first log odds along a grid of first scores
    quantiles, log_shares : the log share of the table at or above some first scores
    projections : (2, inputs, n_waves) the frequencies of the smooth functions
    weights : (features, 1 + n_draws) the posterior mean, then draws of the departure from it
    top_cleared, unit : the highest first score of a row labelled normal, and the usual excess of a score
    choice, boxes : the scores that suit the table, whose mean log odds the correction starts from, and its groups
    max_reach : the most that a first score may exceed `top_cleared` by, and still be half cleared by the labels
    """

    prior: LabelPrior
    grid: np.ndarray
    odds: np.ndarray
    quantiles: np.ndarray
    log_shares: np.ndarray
    projections: np.ndarray
    weights: np.ndarray
    top_cleared: float
    unit: float
    choice: ScoreChoice | None
    boxes: GroupBoxes | None
    max_reach: float = np.inf

    def first_odds(self, scores: np.ndarray) -> np.ndarray:
        return rising_odds(scores, self.grid, self.odds, float(np.median(self.quantiles)), self.unit)

    def _chosen(self, scores: np.ndarray, cells: Cells, first: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The log odds of the hypotheses' mean probability, and draws of the departure from them."""
        if self.choice is None:
            return first, 0.0
        stated = self.choice.log_odds(cells, scores, first)
        some = stated[:, np.linspace(0, stated.shape[1] - 1, self.prior.n_draws).astype(int)]
        mean = log_odds(expit(stated).mean(axis=1))
        weight = self.choice.weight
        return first + weight * (mean - first), weight * (some - some.mean(axis=1, keepdims=True))

    def _blocks(self, scores: np.ndarray, cells: Cells, first: np.ndarray) -> list[np.ndarray]:
        """The features, in blocks that are each of about unit length."""
        inputs = self.prior.inputs(cells)
        size = np.sqrt(inputs.shape[1])
        waves = [np.einsum("ni,iw->nw", inputs, own) for own in self.projections]
        return [
            self.prior.rank_bumps(np.interp(scores, self.quantiles, self.log_shares)),
            first[:, None] / 2,
            inputs / size,
            (np.abs(inputs) - 0.7) / size,
            *(np.hstack([np.cos(wave), np.sin(wave)]) / np.sqrt(self.prior.n_waves) for wave in waves),
            *([self.boxes.members(cells.values, scores)] if self.boxes else []),
        ]

    def corrections(self, scores: np.ndarray, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The corrected log odds, and (n, n_draws) draws of the departure from them."""
        first = self.first_odds(scores)
        chosen, departures = self._chosen(np.nan_to_num(scores), cells, np.nan_to_num(first))
        blocks = self._blocks(scores, cells, first)
        features = np.hstack(blocks)
        change = chosen - first + np.einsum("nf,f->n", features, self.weights[:, 0])
        # Labels cannot clear a row that is far stranger than any they cleared, so a new kind of anomaly still shows.
        reach = min(max(self.top_cleared - np.median(self.quantiles), 0) + 3 * self.unit, self.max_reach)
        kept = np.where(change < 0, 1 / (1 + (np.maximum(scores - self.top_cleared, 0) / reach) ** 2), 1)
        if self.boxes:
            # A group listens to its own labels alone.
            kept = np.where(blocks[-1].any(axis=1), blocks[-1][:, self.boxes.is_labelled].any(axis=1), kept)
        return first + kept * change, kept[:, None] * (departures + features @ self.weights[:, 1:])

    def apply(self, scores: np.ndarray, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The new scores, which are log odds, and their standard deviations."""
        odds = np.empty(len(scores))
        errors = np.empty(len(scores))
        for start in range(0, len(scores), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            odds[rows], departures = self.corrections(scores[rows], cells[rows])
            errors[rows] = departures.std(axis=1)
        return odds, errors

    @classmethod
    def blank(
        cls,
        prior: LabelPrior,
        posterior: TwoGroupsPosterior,
        scores: np.ndarray,
        cells: Cells,
        rng: np.random.Generator,
    ) -> Self:
        """Before any label."""
        shares = np.geomspace(1, 0.5 / len(scores), 60)
        quantiles, first = np.unique(np.quantile(scores, 1 - shares), return_index=True)
        quantiles = np.r_[np.min(scores) - 1e-9, quantiles]
        log_shares = np.log(np.r_[1, shares[first]])
        n_inputs = prior.inputs(cells[:1]).shape[1]
        projections = (
            rng.standard_normal((2, n_inputs, prior.n_waves)) * np.reshape([0.7, 1.6], (2, 1, 1)) / np.sqrt(n_inputs)
        )
        odds = np.clip(log_odds(posterior.probability(posterior.scores)), -prior.max_log_odds, prior.max_log_odds)
        median = float(np.median(scores))
        unit = usual_excess(scores)
        return cls(
            prior, posterior.scores, odds, quantiles, log_shares, projections, np.empty(0), median, unit, None, None
        )

    def with_choice(self, scores: np.ndarray, cells: Cells, plain: float, rng: np.random.Generator) -> Self:
        """With the prior of which score suits these rows."""
        trust = float(np.clip(plain, MIN_TRUST, MAX_TRUST))
        return replace(self, choice=ScoreChoice.prior(cells, scores, self.first_odds(scores), trust, rng))

    def given(
        self, scores: np.ndarray, cells: Cells, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """The posterior, the positions of the rows that it rests on, and those rows' out-of-sample log odds."""
        rows = rng.permutation(np.flatnonzero(~np.isnan(labels)))[: self.prior.max_labels]
        prior = self.prior
        top_cleared = float(scores[labels == 0].max(initial=self.top_cleared))
        scores, cells, labels, first = scores[rows], cells[rows], labels[rows], self.first_odds(scores[rows])
        own = replace(
            self, top_cleared=top_cleared, choice=self.choice and self.choice.given(cells, scores, first, labels)
        )
        blocks = own._blocks(scores, cells, first)
        numbers = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        variances = np.array([*prior.variances, prior.group_variance][: len(blocks)])
        offsets = own._chosen(scores, cells, first)[0]
        fit = fit_logistic(np.hstack(blocks), offsets, labels, numbers, variances, prior.worth, prior.rounds)
        root = np.linalg.cholesky(fit.covariance + 1e-10 * np.eye(len(numbers)))
        draws = root @ rng.standard_normal((len(numbers), prior.n_draws // 2))
        return replace(own, weights=np.column_stack([fit.mean, draws, -draws])), rows, fit.left_out

    def posterior(
        self, scores: np.ndarray, cells: Cells, labels: np.ndarray, rng: np.random.Generator
    ) -> TwoGroupsPosterior:
        """The posterior over the new scores, for the table that was labelled. Each draw gives a share of anomalies."""
        rows = rng.permutation(len(scores))[: 2 * CHUNK_ROWS]
        odds, departures = self.corrections(scores[rows], cells[rows])
        shifts = departures.T / LOGITS_PER_PROBIT
        chances = ndtr(probits_given_factor(odds, shifts.std(axis=0), shifts))
        counts = np.where(np.isnan(labels[rows]), chances, labels[rows]).mean(axis=1) * len(scores)
        counts = np.resize(counts, N_DRAWS)
        rates = rng.beta(counts + PRIOR_ANOMALIES, len(scores) + 1 - PRIOR_ANOMALIES - counts)
        return posterior_of_draws(chances, rates, np.nan)
