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
    """`posterior` is over `scores`, which are NaN for a row with no cell."""

    findings: Findings
    posterior: TwoGroupsPosterior
    scores: np.ndarray
    rng: np.random.Generator

    @classmethod
    def of(
        cls, fitted: FittedDetector, rows: ScoredRows, posterior: TwoGroupsPosterior, rng: np.random.Generator
    ) -> Self:
        """For rows whose labels have played no part so far."""
        return cls(Findings(fitted, rows, posterior.probability(rows.scores)), posterior, rows.scores, rng)

    @cached_property
    def _usable(self) -> np.ndarray:
        return ~np.isnan(self.scores) & ~self.findings.rows.is_broken

    @cached_property
    def _judged(self) -> tuple[np.ndarray, Cells]:
        return self.scores[self._usable], self.findings.adjusted.where(self._usable)

    def _prior(self, has_choice: bool) -> LabelCorrection:
        fitted = self.findings.fitted
        blank = LabelCorrection.blank(fitted.label_prior, self.posterior, *self._judged, self.rng)
        if fitted.row_odds and not fitted.is_reference:
            blank = replace(blank, max_reach=ODDS_REACH)
        plain = max(fitted.summary.plain, BATCH_TRUST * fitted.is_reference)
        return blank.with_choice(*self._judged, plain, self.rng) if has_choice else blank

    def _of_reference(self) -> LabelCorrection:
        """A reference has no share of anomalies to anchor a choice of score, and its corrected scores are ranked anew.

        So a row beyond all of the reference's keeps its excess, which the prior's capped log odds would lose.
        """
        blank = self._prior(has_choice=False)
        null = self.findings.fitted.calibration.null
        highest = np.interp(np.log(null.size), -null.log_p_values, null.scores)
        return replace(blank, odds=blank.odds + np.clip((blank.grid - highest) / blank.unit, 0, MAX_EXCESS))

    def correction(
        self, labels: np.ndarray, is_reference: bool = False
    ) -> tuple[LabelCorrection, np.ndarray, np.ndarray]:
        """The correction, and each row's out-of-sample log odds with their error."""
        groups = [(own.rows, own.coordinates) for own in self.findings.groups if self.findings.is_homogeneous(own)]
        boxes = GroupBoxes.around(groups, self.findings.adjusted.values, self.scores, ~np.isnan(labels))
        prior = self._of_reference() if is_reference else self._prior(has_choice=True)
        prior = replace(prior, boxes=boxes if len(boxes.low) else None)
        correction, taught, left_out = prior.given(*self._judged, labels[self._usable], self.rng)
        odds, errors = correction.apply(self.scores, self.findings.adjusted)
        odds[np.flatnonzero(self._usable)[taught]] = left_out
        return correction, odds, errors

    def posterior_after(self, correction: LabelCorrection, labels: np.ndarray) -> TwoGroupsPosterior:
        return correction.posterior(*self._judged, labels[self._usable], self.rng)

    def to_review(self, count: int) -> np.ndarray:
        """A typical row of each group that has no label, and then the most informative ones. The highest is first."""
        is_labelled = ~np.isnan(self.findings.rows.labels) & self._usable
        is_open = self._usable & ~is_labelled
        ranked = np.flatnonzero(is_open)[np.argsort(-self.scores[is_open], kind="stable")]
        if count >= len(ranked) or not count:
            return ranked[:count]
        typical = list(dict.fromkeys(own.typical for own in self.findings.groups if is_open[own.rows].all()))[:count]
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
    """What the labels of a batch teach, beside a sample of its other rows."""
    if np.isnan(rows.labels + rows.scores).all():
        return posterior, None
    is_used = in_sample | ~np.isnan(rows.labels)
    rows = rows.only(is_used)
    rng = np.random.default_rng(fitted.seed)
    correction = LabelLearner.of(fitted, rows, posterior, rng).correction(rows.labels)[0]
    # Labelled rows are seldom typical, so the share of anomalies rests on the sample alone.
    sample = rows.only(in_sample[is_used])
    return LabelLearner.of(fitted, sample, posterior, rng).posterior_after(correction, sample.labels), correction
