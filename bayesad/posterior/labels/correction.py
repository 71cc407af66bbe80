"""What labels add: a choice among scores, and then a correction to the log odds by a row's rank, cells and group.

The correction is a Bayesian logistic regression. Its likelihood is that of each label given its row, so it does not
matter that rows were picked for looking odd. The correction by rank is local, so labels at the top say little about the
share of anomalies further down. The "first" scores and log odds are those from before any label. The constants were
chosen by comparing the `reviewed` trials on the fitting tables (see docs/calibration.md).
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
# The logistic function at 1.7 x is close to Φ(x).
LOGITS_PER_PROBIT = 1.7
# The prior chance that the first log odds are right but for a shift is the probability that the table is plain, kept
# within these limits.
MIN_TRUST = 0.1
MAX_TRUST = 0.7


@dataclass(frozen=True)
class LabelPrior:
    """The features of the correction, and their prior.

    Attributes
    ----------
    variances : the prior variance of each block's weights. The blocks are the rank, the first log odds, the cells'
        signed values, their sizes, and two smooth functions of them, one broad and one fine.
    group_variance : that of a group's indicator. It is large, so that one label settles the group.
    rank_centres, rank_width : the bumps along the log share of rows that score as high
    n_waves : the random Fourier features in each smooth function
    max_levels : the levels of a category that get an indicator
    max_log_odds : the first log odds are capped at this, so that labels can overturn them
    n_draws, max_labels : how many posterior draws of the weights are kept, and how many labels are used at most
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
        """Return Gaussian radial basis functions of the rows' log ranks, scaled to unit length in each row."""
        offsets = np.maximum(log_shares, self.rank_centres[0])[:, None] - self.rank_centres
        bumps = np.exp(-((offsets / self.rank_width) ** 2))
        return bumps / np.linalg.norm(bumps, axis=1, keepdims=True)

    def inputs(self, cells: Cells) -> np.ndarray:
        """Return the numbers with far values compressed, and then indicators of the levels."""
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

    def _chosen(
        self, scores: np.ndarray, cells: Cells, first_odds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | float]:
        """Return the first log odds moved towards the hypotheses' mean, and draws of the departure from the result."""
        if self.choice is None:
            return first_odds, 0.0
        by_hypothesis = self.choice.log_odds(cells, scores, first_odds)
        draws = by_hypothesis[:, np.linspace(0, by_hypothesis.shape[1] - 1, self.prior.n_draws).astype(int)]
        mean = log_odds(expit(by_hypothesis).mean(axis=1))
        weight = self.choice.weight
        return first_odds + weight * (mean - first_odds), weight * (draws - draws.mean(axis=1, keepdims=True))

    def _blocks(self, scores: np.ndarray, cells: Cells, first_odds: np.ndarray) -> list[np.ndarray]:
        """Return the features, in blocks that are each of about unit length."""
        inputs = self.prior.inputs(cells)
        size = np.sqrt(inputs.shape[1])
        blocks = [
            self.prior.rank_bumps(np.interp(scores, self.quantiles, self.log_shares)),
            first_odds[:, None] / 2,
            inputs / size,
            (np.abs(inputs) - 0.7) / size,
        ]
        for frequencies in self.projections:
            phases = np.einsum("ni,iw->nw", inputs, frequencies)
            blocks.append(np.hstack([np.cos(phases), np.sin(phases)]) / np.sqrt(self.prior.n_waves))
        if self.boxes:
            blocks.append(self.boxes.members(cells.values, scores))
        return blocks

    def corrections(self, scores: np.ndarray, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Return the corrected log odds, and (n, n_draws) draws of the departure from them."""
        first_odds = self.first_odds(scores)
        chosen, departures = self._chosen(np.nan_to_num(scores), cells, np.nan_to_num(first_odds))
        blocks = self._blocks(scores, cells, first_odds)
        features = np.hstack(blocks)
        change = chosen - first_odds + np.einsum("nf,f->n", features, self.weights[:, 0])
        # Labels cannot clear a row that is far stranger than any they cleared, so a new kind of anomaly still shows.
        reach = min(max(self.top_cleared - np.median(self.quantiles), 0) + 3 * self.unit, self.max_reach)
        damping = np.where(change < 0, 1 / (1 + (np.maximum(scores - self.top_cleared, 0) / reach) ** 2), 1)
        if self.boxes:
            # A row in a group is corrected in full if the group has a label, and otherwise not at all.
            is_member = blocks[-1]
            damping = np.where(is_member.any(axis=1), is_member[:, self.boxes.is_labelled].any(axis=1), damping)
        return first_odds + damping * change, damping[:, None] * (departures + features @ self.weights[:, 1:])

    def apply(self, scores: np.ndarray, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Return the new scores, which are log odds, and their standard deviations."""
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
        """Set up the features for a table. There are no weights until `given` fits them to labels."""
        shares = np.geomspace(1, 0.5 / len(scores), 60)
        quantiles, first = np.unique(np.quantile(scores, 1 - shares), return_index=True)
        quantiles = np.r_[np.min(scores) - 1e-9, quantiles]
        log_shares = np.log(np.r_[1, shares[first]])
        n_inputs = prior.inputs(cells[:1]).shape[1]
        frequency_scales = np.reshape([0.7, 1.6], (2, 1, 1))  # These make one function broad and the other fine.
        projections = rng.standard_normal((2, n_inputs, prior.n_waves)) * frequency_scales / np.sqrt(n_inputs)
        odds = np.clip(log_odds(posterior.probability(posterior.scores)), -prior.max_log_odds, prior.max_log_odds)
        return cls(
            prior=prior,
            grid=posterior.scores,
            odds=odds,
            quantiles=quantiles,
            log_shares=log_shares,
            projections=projections,
            weights=np.empty(0),
            top_cleared=float(np.median(scores)),
            unit=usual_excess(scores),
            choice=None,
            boxes=None,
        )

    def with_choice(self, scores: np.ndarray, cells: Cells, plain: float, rng: np.random.Generator) -> Self:
        """Return a copy with hypotheses, drawn from their prior, of which score suits these rows."""
        trust = float(np.clip(plain, MIN_TRUST, MAX_TRUST))
        return replace(self, choice=ScoreChoice.prior(cells, scores, self.first_odds(scores), trust, rng))

    def given(
        self, scores: np.ndarray, cells: Cells, labels: np.ndarray, rng: np.random.Generator
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """Fit the correction to the labels that are not NaN.

        Return it, the positions of the rows that were used, and those rows' out-of-sample log odds.
        """
        prior = self.prior
        rows = rng.permutation(np.flatnonzero(~np.isnan(labels)))[: prior.max_labels]
        top_cleared = float(scores[labels == 0].max(initial=self.top_cleared))
        scores = scores[rows]
        cells = cells[rows]
        labels = labels[rows]
        first_odds = self.first_odds(scores)
        choice = self.choice.given(cells, scores, first_odds, labels) if self.choice else None
        correction = replace(self, top_cleared=top_cleared, choice=choice)

        blocks = correction._blocks(scores, cells, first_odds)
        block_of_feature = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        variances = np.array([*prior.variances, prior.group_variance][: len(blocks)])
        offsets = correction._chosen(scores, cells, first_odds)[0]
        fit = fit_logistic(np.hstack(blocks), offsets, labels, block_of_feature, variances, prior.worth, prior.rounds)

        n_features = len(block_of_feature)
        root = np.linalg.cholesky(fit.covariance + 1e-10 * np.eye(n_features))
        # The draws come in antithetic pairs.
        draws = root @ rng.standard_normal((n_features, prior.n_draws // 2))
        return replace(correction, weights=np.column_stack([fit.mean, draws, -draws])), rows, fit.left_out

    def posterior(
        self, scores: np.ndarray, cells: Cells, labels: np.ndarray, rng: np.random.Generator
    ) -> TwoGroupsPosterior:
        """Return the posterior over the labelled table's new scores. Each draw of the weights gives a draw of p."""
        rows = rng.permutation(len(scores))[: 2 * CHUNK_ROWS]
        odds, departures = self.corrections(scores[rows], cells[rows])
        shifts = departures.T / LOGITS_PER_PROBIT
        chances = ndtr(probits_given_factor(odds, shifts.std(axis=0), shifts))
        counts = np.where(np.isnan(labels[rows]), chances, labels[rows]).mean(axis=1) * len(scores)
        counts = np.resize(counts, N_DRAWS)
        rates = rng.beta(counts + PRIOR_ANOMALIES, len(scores) + 1 - PRIOR_ANOMALIES - counts)
        return posterior_of_draws(chances, rates, np.nan)
