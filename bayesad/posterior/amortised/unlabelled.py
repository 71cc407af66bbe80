"""The posterior for a table that holds its own anomalies: evidence, then the network's two stages.

docs/calibration.md states the model.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.amortised.evidence import Evidence, gather_evidence
from bayesad.posterior.amortised.network import trained_weights
from bayesad.posterior.amortised.pooling import Pooled, loadings_at
from bayesad.posterior.amortised.row_odds import RowOdds
from bayesad.posterior.probabilities import ODDS_GRID, TwoGroupsPosterior, count_on_grid, posterior_of_factor
from bayesad.randomness import sample_rows
from bayesad.stats.two_groups import RatePrior

# The tails of a larger table are measured on a sample, and its other rows are judged as new ones are.
MAX_ROWS = 20_000


class Judgement(NamedTuple):
    """The rows' final scores, the posterior over those, and the probability that F0 is plain Gaussian clusters.

    `row_odds` gives new rows their final scores. It is None if those are the first scores.
    """

    scores: np.ndarray
    posterior: TwoGroupsPosterior
    plain: float
    row_odds: RowOdds | None


@dataclass(frozen=True)
class Unlabelled:
    """The rows of an unlabelled table, and the evidence from those at the positions in `sample`."""

    rows: Rows
    sample: np.ndarray
    evidence: Evidence

    @classmethod
    def of(cls, rows: Rows, is_one_sided: np.ndarray, rng: np.random.Generator) -> Self:
        sample = sample_rows(len(rows.values), MAX_ROWS, rng)
        return cls(rows, sample, gather_evidence(rows.at(sample), is_one_sided, rng))

    def _stages(self, scores: np.ndarray, is_alone: bool) -> tuple[RowOdds, Pooled]:
        """Run both stages of the network on the sample, and return the map to final log odds with the loadings."""
        weights = trained_weights()
        scores = scores[self.sample]
        first_stage = RowOdds.fit(self.evidence, scores, is_alone, weights)
        pooled = Pooled.of(self.evidence.by_table, first_stage.at(self.evidence.coordinates, scores), is_alone, weights)
        return replace(first_stage, scale=pooled.scale), pooled

    def final_scores(self, row_odds: RowOdds, scores: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return every row's final score, from its leave-one-out position unless the table was sampled."""
        if len(self.sample) < len(scores):
            return row_odds.score(self.rows, scores, n_jobs)
        return row_odds.at(self.evidence.coordinates, scores)

    def by_every_axis(
        self, scores: np.ndarray, rate_prior: RatePrior, n_jobs: int | None, rng: np.random.Generator
    ) -> Judgement:
        """Judge the rows by their first scores and by every axis. The final scores are log odds."""
        row_odds, pooled = self._stages(scores, is_alone=False)
        odds = self.final_scores(row_odds, scores, n_jobs)
        loadings = loadings_at(ODDS_GRID, *pooled.loadings)
        posterior = posterior_of_factor(ODDS_GRID, ODDS_GRID, loadings, count_on_grid(ODDS_GRID, odds), rate_prior, rng)
        return Judgement(odds, posterior, pooled.plain, row_odds)

    def by_score_alone(self, scores: np.ndarray, rate_prior: RatePrior, rng: np.random.Generator) -> Judgement:
        """Calibrate the scores of a method that the user chose. The scores and their ranking stay as they are."""
        row_odds, pooled = self._stages(scores, is_alone=True)
        # Points between the knots keep a probability that is read off the grid close to that of the log odds.
        n_knots = len(row_odds.grid)
        grid = np.interp(np.arange(0, n_knots - 0.9, 0.25), np.arange(n_knots), row_odds.grid)
        odds = np.interp(row_odds.first_odds(grid), *row_odds.scale)
        loadings = loadings_at(odds, *pooled.loadings)
        posterior = posterior_of_factor(grid, odds, loadings, count_on_grid(grid, scores), rate_prior, rng)
        return Judgement(scores, posterior, pooled.plain, None)
