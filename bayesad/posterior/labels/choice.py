"""Which score suits this table: Bayesian model averaging over sparse sums of candidates, by importance sampling.

Each hypothesis gives every row log odds, whose intercept is set so that the whole table has a plausible share of
anomalies. So unlabelled rows count too: a region that holds half of them cannot be all anomalies. The constants were
chosen by comparing the `reviewed` trials on the fitting tables (see docs/calibration.md).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, logit, softmax

from bayesad.posterior.labels.candidates import Candidates
from bayesad.stats.cells import Cells
from bayesad.stats.sampling.smc import systematic_sample

N_HYPOTHESES = 2000
N_KEPT = 256
MAX_ROWS = 2000
# The prior chance of each kind of candidate, in the order of `Candidates.blocks`.
KIND_CHANCES = np.array([0.6, 0.08, 0.11, 0.11, 0.1])
# A hypothesis has three candidates, whose slopes have these prior means.
SLOPES = (1.7, 0.85, 0.4)
# It also has a small slope on every column. Together those have this prior standard deviation.
DENSE_SD = 0.7
# The prior standard deviation of the log odds of the share of anomalies.
RATE_SD = 0.8
# The chance that the first score's rank is left out of a hypothesis.
WITHOUT_FIRST = 0.3


def _intercepts(odds: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Find by Newton's method the intercepts that give (rows, hypotheses) log odds their target mean probabilities.

    The `targets` are the log odds of those means.
    """
    intercepts = targets - odds.mean(axis=0) - odds.var(axis=0) / 4
    for _ in range(4):
        chances = expit(odds + intercepts.astype(np.float32))
        mean = np.clip(chances.mean(axis=0), 1e-9, 1 - 1e-6)
        slopes = (chances * (1 - chances)).mean(axis=0) / (mean * (1 - mean)) + 1e-6
        intercepts += np.clip((targets - logit(mean)) / slopes, -3, 3)
    return intercepts


def _slopes(sizes: np.ndarray, n_columns: int, rng: np.random.Generator) -> np.ndarray:
    """Draw the (features, hypotheses) slopes from their prior, given how many features each kind of candidate has."""
    chances = np.repeat(KIND_CHANCES / np.maximum(sizes, 1), sizes)
    slopes = np.zeros((len(chances), N_HYPOTHESES))
    for mean in SLOPES:
        picks = rng.choice(len(chances), N_HYPOTHESES, p=chances / chances.sum())
        signs = np.where(picks < sizes[0], rng.choice([-1, 1], N_HYPOTHESES), 1)
        slopes[picks, np.arange(N_HYPOTHESES)] += signs * rng.gamma(2, mean / 2, N_HYPOTHESES)
    slopes[:n_columns] += rng.normal(0, DENSE_SD / np.sqrt(max(n_columns, 1)), (n_columns, N_HYPOTHESES))
    slopes[-1] += (rng.random(N_HYPOTHESES) > WITHOUT_FIRST) * rng.gamma(2, 0.5, N_HYPOTHESES)
    return slopes


@dataclass(frozen=True)
class ScoreChoice:
    """Equally probable hypotheses, as (features + 3, hypotheses) `weights`.

    The last three features are the first log odds above `knee`, the first log odds, and 1. No hypothesis is exactly
    right, so the log odds of their mean probability are averaged with the first log odds, and have only this `weight`.
    """

    candidates: Candidates
    weights: np.ndarray
    knee: float = -2.0
    weight: float = 0.65

    @classmethod
    def prior(cls, cells: Cells, scores: np.ndarray, odds: np.ndarray, trust: float, rng: np.random.Generator) -> Self:
        """Draw the hypotheses from their prior.

        `odds` are the first log odds, and `trust` is the prior chance that they are right but for a shift.
        """
        rate = np.clip(expit(odds).mean(), 0.03, 0.4)
        rows = rng.permutation(len(scores))[:MAX_ROWS]
        candidates = Candidates.fit(cells[rows], scores[rows], rng)
        sizes = np.array([block.shape[1] for block in candidates.blocks(cells[:1], scores[:1])])
        slopes = _slopes(sizes, len(candidates.columns), rng)
        knee_slopes = rng.gamma(2, 0.15, N_HYPOTHESES)
        choice = cls(candidates, np.vstack([slopes, knee_slopes, np.zeros((2, N_HYPOTHESES))]))
        targets = rng.normal(logit(rate), RATE_SD, N_HYPOTHESES)
        rows = rows[:600]
        without_intercepts = choice.log_odds(cells[rows], scores[rows], odds[rows])
        choice.weights[-1] = _intercepts(without_intercepts.astype(np.float32), targets)
        # The hypotheses in this view are overwritten, so that they keep the first log odds but for a shift.
        trusting = choice.weights[:, : round(trust * N_HYPOTHESES)]
        trusting[:-2] = 0
        trusting[-2] = 1
        trusting[-1] = rng.normal(0, RATE_SD, trusting.shape[1])
        return choice

    def log_odds(self, cells: Cells, scores: np.ndarray, odds: np.ndarray) -> np.ndarray:
        """Return the (rows, hypotheses) log odds that each row is an anomaly."""
        features = self.candidates.features(cells, scores)
        return np.column_stack([features, np.maximum(odds - self.knee, 0), odds, np.ones(len(odds))]) @ self.weights

    def given(self, cells: Cells, scores: np.ndarray, odds: np.ndarray, labels: np.ndarray) -> Self:
        """Return the posterior, by resampling the hypotheses in proportion to the likelihood of the labels.

        Past 100 labels the likelihood is tempered, since it would leave one hypothesis, and none is exactly right.
        """
        stated_odds = self.log_odds(cells[:MAX_ROWS], scores[:MAX_ROWS], odds[:MAX_ROWS])
        log_likelihoods = labels[:MAX_ROWS] @ stated_odds - np.logaddexp(0, stated_odds).sum(axis=0)
        power = min(100 / len(stated_odds), 1)
        kept = systematic_sample(softmax(log_likelihoods * power), N_KEPT)
        return replace(self, weights=self.weights[:, kept])
