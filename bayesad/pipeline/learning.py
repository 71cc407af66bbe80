"""Learning from the labels of a table or a batch, and choosing the rows whose labels would teach the most."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit

from bayesad.pipeline.findings import Findings
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.review import most_informative
from bayesad.pipeline.rows import ScoredRows
from bayesad.posterior.labels.correction import LabelCorrection
from bayesad.posterior.labels.regions import GroupBoxes
from bayesad.posterior.probabilities import TwoGroupsPosterior
from bayesad.stats.cells import Cells

# Rows to review are chosen among the most probable ones and a random sample, of about this size each.
POOL = 300
# A batch's first probabilities are trusted as far as those of a table that is this probably plain.
BATCH_TRUST = 0.5
MAX_EXCESS = 1e6
# Log odds level off for gross errors, so a row that has this much more than any cleared one is of another kind.
ODDS_REACH = 2.0


@dataclass(frozen=True)
class LabelLearner:
    """Corrects scores by labels, and chooses rows to label.

    `posterior` is over `scores`, which are NaN for a row with no cell.
    """

    findings: Findings
    posterior: TwoGroupsPosterior
    scores: np.ndarray
    rng: np.random.Generator

    @classmethod
    def of(
        cls, fitted: FittedDetector, rows: ScoredRows, posterior: TwoGroupsPosterior, rng: np.random.Generator
    ) -> Self:
        """Make a learner for rows whose labels have played no part so far."""
        return cls(Findings(fitted, rows, posterior.probability(rows.scores)), posterior, rows.scores, rng)

    @cached_property
    def _is_usable(self) -> np.ndarray:
        return ~np.isnan(self.scores) & ~self.findings.rows.is_broken

    @cached_property
    def _scores_and_cells(self) -> tuple[np.ndarray, Cells]:
        return self.scores[self._is_usable], self.findings.adjusted.where(self._is_usable)

    def _prior(self, has_choice: bool) -> LabelCorrection:
        """Return the correction before any label. With `has_choice`, labels may also choose among other scores."""
        fitted = self.findings.fitted
        blank = LabelCorrection.blank(fitted.label_prior, self.posterior, *self._scores_and_cells, self.rng)
        if fitted.row_odds and not fitted.is_reference:
            blank = replace(blank, max_reach=ODDS_REACH)
        if not has_choice:
            return blank
        plain = max(fitted.summary.plain, BATCH_TRUST) if fitted.is_reference else fitted.summary.plain
        return blank.with_choice(*self._scores_and_cells, plain, self.rng)

    def _reference_prior(self) -> LabelCorrection:
        """Return the prior correction for a clean reference.

        A reference has no share of anomalies to anchor a choice of score, and its corrected scores are ranked anew. So
        a row beyond all of the reference's keeps its excess, which the prior's capped log odds would lose.
        """
        blank = self._prior(has_choice=False)
        null = self.findings.fitted.calibration.null
        highest = np.interp(np.log(null.size), -null.log_p_values, null.scores)
        return replace(blank, odds=blank.odds + np.clip((blank.grid - highest) / blank.unit, 0, MAX_EXCESS))

    def correction(
        self, labels: np.ndarray, is_reference: bool = False
    ) -> tuple[LabelCorrection, np.ndarray, np.ndarray]:
        """Return the correction, and each row's out-of-sample log odds with their error."""
        groups = [
            (group.rows, group.coordinates) for group in self.findings.groups if self.findings.is_homogeneous(group)
        ]
        boxes = GroupBoxes.around(groups, self.findings.adjusted.values, self.scores, ~np.isnan(labels))
        prior = self._reference_prior() if is_reference else self._prior(has_choice=True)
        prior = replace(prior, boxes=boxes if len(boxes.low) else None)
        correction, taught, held_out_odds = prior.given(*self._scores_and_cells, labels[self._is_usable], self.rng)
        odds, errors = correction.apply(self.scores, self.findings.adjusted)
        odds[np.flatnonzero(self._is_usable)[taught]] = held_out_odds
        return correction, odds, errors

    def posterior_after(self, correction: LabelCorrection, labels: np.ndarray) -> TwoGroupsPosterior:
        return correction.posterior(*self._scores_and_cells, labels[self._is_usable], self.rng)

    def to_review(self, count: int) -> np.ndarray:
        """Choose a typical row of each unlabelled group, and then the most informative rows, highest score first."""
        if not count:
            return np.empty(0, int)
        is_labelled = ~np.isnan(self.findings.rows.labels) & self._is_usable
        is_open = self._is_usable & ~is_labelled
        ranked = np.flatnonzero(is_open)[np.argsort(-self.scores[is_open], kind="stable")]
        if count >= len(ranked):
            return ranked[:count]
        typical = list(dict.fromkeys(group.typical for group in self.findings.groups if is_open[group.rows].all()))[
            :count
        ]
        known = np.r_[np.flatnonzero(is_labelled)[:POOL], typical].astype(int)
        sample = self.rng.permutation(ranked)[: 7 * POOL]
        prior = self._prior(has_choice=True)
        pool = np.r_[known, np.setdiff1d(np.r_[ranked[:POOL], sample], known)]
        assert prior.choice
        scores = self.scores[pool]
        chances = expit(prior.choice.log_odds(self.findings.adjusted[pool], scores, prior.first_odds(scores)))
        is_sampled = np.isin(pool, sample[:POOL])
        is_offered = is_sampled | (np.argsort(np.argsort(-chances.mean(axis=1))) < POOL)
        picks = pool[most_informative(chances, len(known), is_offered, is_sampled, count - len(typical))]
        picks = np.r_[typical, picks].astype(int)
        picks = np.r_[picks, ranked[~np.isin(ranked, picks)]][:count]
        return picks[np.argsort(-self.scores[picks], kind="stable")]


def after_labels(
    fitted: FittedDetector, rows: ScoredRows, in_sample: np.ndarray, posterior: TwoGroupsPosterior
) -> tuple[TwoGroupsPosterior, LabelCorrection | None]:
    """Return the posterior and the correction that follow from the labels of a batch and a sample of its rows."""
    if np.isnan(rows.labels + rows.scores).all():
        return posterior, None
    is_used = in_sample | ~np.isnan(rows.labels)
    rows = rows.only(is_used)
    rng = np.random.default_rng(fitted.seed)
    correction = LabelLearner.of(fitted, rows, posterior, rng).correction(rows.labels)[0]
    # Labelled rows are seldom typical, so the share of anomalies rests on the sample alone.
    sample = rows.only(in_sample[is_used])
    return LabelLearner.of(fitted, sample, posterior, rng).posterior_after(correction, sample.labels), correction
