"""Assessing a Dask DataFrame. Workers score the partitions, and only counts, the top rows and a sample come back."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.checks.diagnostic import Diagnostics
from bayesad.detection.assessment import Assessment, Outcome
from bayesad.detection.partitions import POSITION, Partitions, positions_of
from bayesad.detection.sampling import SAMPLE_ROWS
from bayesad.errors import InputError
from bayesad.explain.overview import Counts
from bayesad.explain.totals import Totals
from bayesad.files.atomic import PathLike
from bayesad.files.frames import require_columns
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.learning import after_labels
from bayesad.pipeline.rows import ScoredRows
from bayesad.posterior.cells.model import CellModel
from bayesad.posterior.decisions import Rule, fdr_threshold
from bayesad.posterior.labels.correction import LabelCorrection
from bayesad.posterior.probabilities import TwoGroupsPosterior
from bayesad.workers import serial_blas

BINS = 4096
TOP_ROWS = 1000


@dataclass(frozen=True)
class Judging:
    """What a worker needs to assess one partition.

    `known` holds fields of `ScoredRows`, indexed by position: any labels, and the held-out scores of the fitted rows.
    """

    fitted: FittedDetector
    known: pd.DataFrame
    is_batch: bool
    posterior: TwoGroupsPosterior
    correction: LabelCorrection | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    kept: tuple[Hashable, ...] = ()

    def rows(self, part: pd.DataFrame) -> ScoredRows:
        """Score a partition, and put in what is `known` of its rows."""
        rows = self.fitted.score_table(part.drop(columns=POSITION), 1)
        places = self.known.index.get_indexer(positions_of(part))
        merged: dict[str, Any] = {str(name): getattr(rows, str(name)).copy() for name in self.known}
        is_known = places >= 0
        for name, column in merged.items():
            column[is_known] = self.known[name].to_numpy()[places[is_known]]
        return replace(rows, is_batch=self.is_batch, **merged)

    def of(self, part: pd.DataFrame) -> Assessment:
        rows = self.rows(part)
        return Assessment(
            self.fitted.named_by(rows.table), rows, self.posterior, self.settings, self.correction, self.kept
        )


class Survey(NamedTuple):
    """What one pass over all partitions finds.

    Attributes
    ----------
    counts : those that the sentences quote
    highest : the positions of the highest rows
    histogram : (2, bins) the count and the sum of the probabilities in each bin
    """

    counts: Counts
    highest: np.ndarray
    histogram: np.ndarray


def _counts(part: pd.DataFrame, judging: Judging) -> np.ndarray:
    return judging.fitted.counts_of(judging.rows(part))


def _probabilities(found: Assessment) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of a partition's rows that have one, and the bin of each."""
    probabilities = found._findings.probabilities
    probabilities = probabilities[~np.isnan(probabilities)]
    return probabilities, np.minimum((probabilities * BINS).astype(int), BINS - 1)


def _within_bins(part: pd.DataFrame, judging: Judging, wanted: np.ndarray) -> np.ndarray:
    """Return the distinct probabilities in the wanted bins, above their counts."""
    probabilities, bins = _probabilities(judging.of(part))
    return np.array(np.unique(probabilities[np.isin(bins, wanted)], return_counts=True))


def _survey(part: pd.DataFrame, judging: Judging) -> tuple[Counts, pd.Series, np.ndarray]:
    found = judging.of(part)
    top = found.ranking(TOP_ROWS)
    scores = pd.Series(found._corrected.scores[top], positions_of(part)[top])
    probabilities, bins = _probabilities(found)
    histogram = np.array([np.bincount(bins, weights, BINS) for weights in (None, probabilities)])
    return found._overview.counts, scores, histogram


def _totals(part: pd.DataFrame, judging: Judging, rule: Rule) -> Totals:
    return judging.of(part)._outcome(rule).totals


def _answers(part: pd.DataFrame, judging: Judging, rule: Rule, with_identifiers: bool) -> pd.DataFrame:
    found = judging.of(part)
    decided = found.decided(rule).astype({"reason": "str"})
    if with_identifiers:
        decided = found.with_identifiers(decided).set_axis(part.index)
        if "row" not in part:
            decided = decided.assign(row=positions_of(part) + 1)
    decided.attrs = {}
    return decided.assign(**{POSITION: positions_of(part)})


def _cells(part: pd.DataFrame, judging: Judging, adapted: CellModel | None) -> pd.DataFrame:
    return judging.of(part)._cells(np.arange(len(part)), adapted).assign(**{POSITION: positions_of(part)})


def known_of(rows: ScoredRows, positions: np.ndarray) -> pd.DataFrame:
    """Return what a fit found of its training rows, as `Judging.known`."""
    names = "scores", "errors", "were_fitted", "labels", "is_doubtful", "is_by_history"
    columns = {name: getattr(rows, name) for name in names}
    return pd.DataFrame({name: column for name, column in columns.items() if column is not None}, positions)


def sample_of(partitions: Partitions, positions: np.ndarray) -> pd.DataFrame:
    """Return the sample of a Dask table, together with the rows at these positions."""
    excerpt = partitions.excerpt(positions, with_sample=True)
    if not partitions.has_enough_entities(excerpt):
        raise InputError(
            "The entities are too large for a sample of a Dask table to hold several. Pass entity=False "
            "(--entity none), or give the entity as context."
        )
    return excerpt


@dataclass(frozen=True, repr=False, eq=False)
class PartitionedAssessment:
    """What `Detector.assess` returns for a Dask DataFrame. docs/large-tables.md lists its members."""

    partitions: Partitions
    judging: Judging

    def given_counts(self) -> Self:
        """Update the posterior of p by the scores of all the partitions."""
        counts = np.sum(self.partitions.each(_counts, self.judging), axis=0)
        return replace(self, judging=replace(self.judging, posterior=self.fitted.given_counts(counts)))

    def given_labels(self) -> Self:
        """Correct the scores and the posterior by the labels of the batch."""
        excerpt = sample_of(self.partitions, self.judging.known.index.to_numpy())
        with serial_blas():
            posterior, correction = after_labels(
                self.fitted, self.judging.rows(excerpt), self.partitions.in_sample(excerpt), self.judging.posterior
            )
        return replace(self, judging=replace(self.judging, posterior=posterior, correction=correction))

    def keeping(self, columns: Iterable[Hashable]) -> Self:
        kept = require_columns(columns, self.fitted.layout.align(self.partitions.table._meta).columns, "keep")
        return replace(self, judging=replace(self.judging, kept=tuple(kept)))

    @property
    def fitted(self) -> FittedDetector:
        return self.judging.fitted

    @property
    def contamination(self) -> np.ndarray:
        return self.judging.posterior.rates.copy()

    @property
    def columns(self) -> pd.DataFrame:
        return self.fitted.layout.describe()

    @property
    def _is_small(self) -> bool:
        return len(self.partitions) <= SAMPLE_ROWS

    @cached_property
    def _sampled_rows(self) -> pd.DataFrame:
        return sample_of(self.partitions, np.empty(0, int))

    @cached_property
    def _sample(self) -> Assessment:
        return self.judging.of(self._sampled_rows)

    @cached_property
    def _surveyed(self) -> Survey:
        counts, scores, histograms = zip(*self.partitions.each(_survey, self.judging), strict=True)
        highest = pd.concat(scores).sort_index().nlargest(TOP_ROWS).index.to_numpy()
        return Survey(Counts.summed(list(counts)), highest, np.sum(histograms, axis=0))

    @property
    def findings(self) -> list[str]:
        overview = self._sample._overview
        within = "" if self._is_small else f"In a sample of {len(self._sampled_rows):,} rows: "
        return overview.sentences(self._surveyed.counts, within)

    @property
    def notes(self) -> list[str]:
        notes = self._sample._overview.notes(self._surveyed.counts)
        if self._is_small:
            return notes
        sampled = (
            f"The diagnostics, groups, verdicts on levels and plots of rows rest on a sample of "
            f"{len(self._sampled_rows):,} rows. Counts and lists of flagged rows are of all {len(self.partitions):,}."
        )
        return [*notes, sampled]

    @property
    def has_drifted(self) -> bool:
        return self._sample._findings.has_drifted

    @cached_property
    def diagnostics(self) -> Diagnostics:
        return self._sample._checks()

    @property
    def groups(self) -> pd.DataFrame:
        return self._sample.groups

    def by(self, column: Hashable) -> pd.DataFrame:
        return self._sample.by(column)

    def headline(self) -> str:
        return self._sample._overview.headline(self.judging.posterior.rates)

    def _reviewable(self) -> pd.DataFrame:
        return self._sampled_rows if self._is_small else sample_of(self.partitions, self._surveyed.highest)

    def to_review(self, n: int = 20) -> pd.Index:
        return self.judging.of(self._reviewable()).to_review(n)

    @cached_property
    def table(self) -> Any:
        return self.decided(Rule())

    def applied(self, rule: Rule) -> Rule:
        """Return a rule that flags the same rows when it is applied to each partition by itself."""
        if rule.fdr is None:
            return rule
        # Bins of probability locate the end of the list, and the rows of the last bins then settle it exactly.
        counts, sums = self._surveyed.histogram
        used = np.flatnonzero(counts)
        means = sums[used] / counts[used]
        reached = means >= fdr_threshold(means, rule.fdr, counts[used])
        edge = used[max(len(used) - reached.sum() - 1, 0) :][:2]
        above = used > edge.max(initial=0)
        parts = self.partitions.each(_within_bins, self.judging, edge)
        probabilities, weights = np.hstack([*parts, [means[above], counts[used][above]]])
        # An empty list has an infinite threshold, which a rule cannot take. A threshold just under 1 stands for it.
        return Rule(min(fdr_threshold(probabilities, rule.fdr, weights), 1 - 1e-15))

    def decided(self, rule: Rule, with_identifiers: bool = False) -> Any:
        return self.partitions.mapped(_answers, self.judging, self.applied(rule), with_identifiers)

    @cached_property
    def cells(self) -> Any:
        return self.partitions.mapped(_cells, self.judging, self._sample._adapted_model())

    def flag(
        self,
        probability: float | None = None,
        *,
        alpha: float | None = None,
        fdr: float | None = None,
        costs: Sequence[float] | None = None,
    ) -> Any:
        return self.decided(Rule(probability, alpha, fdr, costs))["flag"]

    def _shown(self, excerpt: pd.DataFrame) -> Assessment:
        """Assess an excerpt for display. Rows without index labels are counted from 1, as they are in memory."""
        positions = positions_of(excerpt)
        is_counted = excerpt.index.equals(pd.Index(positions))
        return self.judging.of(excerpt.set_axis(positions + 1) if is_counted else excerpt)

    def _outcome(self, rule: Rule, applied: Rule | None = None, totals: Totals | None = None) -> Outcome:
        if self._is_small:
            return self._sample._outcome(rule)
        applied = applied or self.applied(rule)
        totals = totals or Totals.merged(self.partitions.each(_totals, self.judging, applied))
        highest = self.partitions.excerpt(self._surveyed.highest, with_sample=False)
        top = self._shown(highest)
        sample = self._shown(self._sampled_rows)
        return Outcome(self, rule, applied, totals, top, sample, top_positions=positions_of(highest))

    def report(self, path: PathLike, by: Any = None, **rule: Any) -> None:
        from bayesad.reports.assessment import write_report

        write_report(self._outcome(Rule(**rule)), path, by)

    def __repr__(self) -> str:
        return " ".join([f"{self.partitions.table.npartitions:,} partitions. {self.headline()}.", *self.findings])
