"""Sentences about an assessment as a whole: its headline, what was not judged, its findings and its notes."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.display.formatting import cell_words, percent
from bayesad.errors import counted, listing
from bayesad.explain.groups import group_sentences
from bayesad.explain.long_tables import LongExplanations
from bayesad.explain.misentries import misentry_tally
from bayesad.explain.relations import repeated_columns
from bayesad.explain.rows import NOTABLE_PROBABILITY, RowReasons
from bayesad.explain.totals import Tally, in_words
from bayesad.pipeline.findings import Findings
from bayesad.pipeline.fitted import TrainingSummary
from bayesad.posterior.decisions import Rule
from bayesad.posterior.probabilities import CREDIBLE_QUANTILES
from bayesad.scorers.crossfit import FOLD_ROWS, MAX_FITTED_ROWS
from bayesad.tables import unjudged
from bayesad.tables.panel.results import Lines


class Counts(NamedTuple):
    """The numbers of rows that the sentences quote. They add up over the partitions of a Dask table."""

    gaps: unjudged.Gaps
    findings: Tally
    notes: Tally

    @classmethod
    def summed(cls, parts: list[Self]) -> Self:
        total = cls(Counter(), Counter(), Counter())
        for part in parts:
            total.gaps.update(part.gaps)
            total.findings.update(part.findings)
            total.notes.update(part.notes)
        return total


@dataclass(frozen=True)
class Overview:
    """Words what is true of many rows at once. The counts are passed in, since they may be of a larger table."""

    findings: Findings
    reasons: RowReasons

    @cached_property
    def counts(self) -> Counts:
        """The counts among these rows."""
        return Counts(self._count_gaps(), self._count_findings(), self._count_notes())

    def headline(self, rates: np.ndarray) -> str:
        """State the share of anomalies from its draws, or that a batch has changed as a whole."""
        if self.findings.has_drifted:
            return self.findings.drift.finding.removesuffix(".")
        low, high = np.quantile(rates, CREDIBLE_QUANTILES)
        return f"Estimated share of anomalies: {percent(rates.mean())} (90% interval {percent(low)} to {percent(high)})"

    def not_judged(self, counts: Counts) -> list[str]:
        fitted = self.findings.fitted
        entities = fitted.layout.structure.entities
        checked = [entities.time] if entities and fitted.proofreader and fitted.proofreader.dates else []
        unused = unjudged.unused_columns(fitted.layout, self.findings.rows.table, checked)
        return unused + unjudged.gap_sentences(counts.gaps) + self._absent

    def sentences(self, counts: Counts, within: str = "") -> list[str]:
        """Say what was found in many rows, and then how the table was understood. `within` names any sample."""
        patterns = [within + pattern for pattern in self._patterns()]
        announcements = self.findings.fitted.layout.structure.announcements()
        return in_words(counts.findings) + patterns + self.not_judged(counts) + announcements

    def _patterns(self) -> list[str]:
        """Say whether most rows are copies, and which groups stand apart."""
        sentences = group_sentences(self.findings)
        if share := self.findings.share_of_copies():
            sentences.insert(
                0,
                f"Most rows are copies: {percent(share)} have exactly the numbers of another row. Each copy counts as "
                "evidence that such a row is normal, so drop them if they were entered by mistake.",
            )
        return sentences

    def notes(self, counts: Counts) -> list[str]:
        fitted = self.findings.fitted
        notes = []
        if fitted.t2_test.note:
            notes.append(f"T² is undefined: {fitted.t2_test.note}.")
        if isinstance(self.reasons.explanations, LongExplanations):
            notes += self.reasons.explanations.notes()
        notes += in_words(counts.notes)
        if fitted.row_odds:
            notes += repeated_columns(fitted.layout, fitted.row_odds.axes.relations, self.findings.rows.values)
        notes += fitted.layout.structure.hints
        if fitted.summary.n_suspects:
            notes.append(doubts_about_reference(fitted.summary))
        if fitted.scorer and fitted.summary.n_rows > MAX_FITTED_ROWS:
            notes.append(
                f"Each fit of the model of normal rests on a random {FOLD_ROWS:,} of the "
                f"{fitted.summary.n_rows:,} fitted rows. All rows were scored and calibrated on."
            )
        if fitted.keeps_rows and not fitted.layout.judged.one_sided.any():
            notes.append(f"The method {fitted.method} keeps training rows in its model.")
        return notes

    @cached_property
    def _absent(self) -> list[str]:
        """Name the model's tests that a batch has no result for, or the missing codes that a fitted table lacks."""
        fitted = self.findings.fitted
        rows = self.findings.rows
        if rows.is_batch and fitted.results and rows.judged:
            series = rows.judged.entries.series[rows.judged.line < len(rows.scores)]
            return unjudged.lacking("test", *fitted.results.catalogue.absent_from(series))
        if rows.is_batch or fitted.is_reference:
            return []
        structure = fitted.layout.structure
        if idle := structure.declared.idle_codes(rows.table, structure.long):
            return [f"No cell has these codes for a missing value, so they changed nothing: {listing(idle)}."]
        return []

    def _count_gaps(self) -> unjudged.Gaps:
        layout = self.findings.fitted.layout
        rows = self.findings.rows
        form = layout.structure.long
        # The empty cells of a fitted table are no news, so only those of a batch are counted.
        empty_cells = unjudged.empty_cells(layout, rows.cells).items()
        gaps = Counter({key: count for key, count in empty_cells if rows.is_batch or key[0] != unjudged.EMPTY})
        gaps[unjudged.ROWS] = len(rows.scores)
        is_unscored = np.isnan(rows.scores)
        if form and is_unscored.any():
            unscored = layout.structure.masked(rows.table[is_unscored])
            unknown_tests = unscored[form.test][(Lines.of(unscored, form).text != "").to_numpy()]
            gaps.update((unjudged.UNKNOWN_TEST, cell_words(test)) for test in unknown_tests)
            gaps[unjudged.NO_SCORE, ""] -= len(unknown_tests)
        gaps[unjudged.NO_SCORE, ""] += int(is_unscored.sum())
        if rows.is_batch and rows.judged and layout.structure.entities:
            row_of_entry = rows.judged.line if form else rows.judged.entries.row
            has_history = np.isin(np.arange(len(is_unscored)), row_of_entry[rows.judged.verdicts.n_others > 0])
            gaps[unjudged.NO_HISTORY, ""] = int(np.sum(~has_history & ~is_unscored))
        return gaps

    def _count_findings(self) -> Tally:
        layout = self.findings.fitted.layout
        rows = self.findings.rows
        breaches = zip(layout.structure.declared.rules, rows.breaches.sum(axis=0), strict=True)
        tally = Counter({(f"The rule {rule.text} is broken in ", "row", "."): count for rule, count in breaches})
        end = ". That is taken as a code for a missing value, and those rows are judged on their other cells."
        for name, code in layout.judged.codes.items():
            is_coded = pd.to_numeric(rows.table[name], errors="coerce") == code
            tally[f"{layout.label(name)} is {code:g} in ", "row", end] = is_coded.sum()
        tally.update(misentry_tally(layout, rows))
        return tally

    def _count_notes(self) -> Tally:
        explanations = self.reasons.explanations
        tally: Tally = Counter() if isinstance(explanations, LongExplanations) else explanations.tally()
        n_labelled = np.isfinite(self.findings.rows.labels).sum()
        tally["Labelled rows, whose probability is their label: ", "", "."] = n_labelled
        return tally


def doubts_about_reference(summary: TrainingSummary) -> str:
    """Say how many rows of a clean reference look like anomalies, and what became of them."""
    fates = []
    if summary.n_set_aside:
        fates.append(f"{summary.n_set_aside:,} that stand alone were left out of the model of normal")
    if n_kept := summary.n_suspects - summary.n_set_aside:
        fates.append(f"{n_kept:,} were kept as normal, so new rows like them will pass")
    return (
        f"The reference is not clean: {counted(summary.n_suspects, 'row')} would be flagged in an unlabelled table. "
        f"Of those, {' and '.join(fates)}. To settle one, label it 1 for an anomaly or 0 for normal."
    )


def why_none_flagged(answers: pd.DataFrame, rule: Rule) -> str:
    """Say how near the most suspect row came. `answers` are those of the rows that no label has cleared."""
    answers = answers.dropna(subset="probability")
    if answers.empty:
        return "There is no row that could be flagged."
    if rule.alpha is not None:
        return f"The smallest p-value is {answers['p_value'].min():.2g}, which is above {rule.alpha:g}."
    highest = answers["probability"].max()
    why = f"The most suspect row has a probability of {highest:.2f}"
    if rule.fdr:
        why += f", so even it alone would be false more than {100 * rule.fdr:g}% of the time."
    else:
        why += f", short of {rule.threshold:.3g}."
    if highest >= NOTABLE_PROBABILITY:
        why += " Labels for a few rows (to_review, --review) or a larger clean reference would settle more."
    return why
