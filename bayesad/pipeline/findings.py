"""What is true of many judged rows at once: the groups among them, and a batch that has changed as a whole."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad.checks.arrays import MIN_ROWS
from bayesad.checks.change import drift_of_moments
from bayesad.checks.diagnostic import Diagnostic
from bayesad.display.formatting import cell_words, format_probability, percent
from bayesad.errors import listing
from bayesad.pipeline.fitted import FittedDetector, ScoredRows
from bayesad.pipeline.groups import SUSPECT, Group, GroupFinder
from bayesad.pipeline.totals import Tally
from bayesad.randomness import sample_rows
from bayesad.stats.cells import Cells
from bayesad.stats.robust.scale import trimmed_moments
from bayesad.tables import unjudged
from bayesad.tables.panel.results import Lines
from bayesad.workers import serial_blas

# Rows with a larger p-value are like ones that were fitted, and so form no new group.
USUAL_P_VALUE = 0.05
MAX_SAID = 5
MAX_COMPARED_ROWS = 20_000


@dataclass(frozen=True)
class Findings:
    """`probabilities` are those of `rows`."""

    fitted: FittedDetector
    rows: ScoredRows
    probabilities: np.ndarray

    @cached_property
    def p_values(self) -> np.ndarray:
        return np.where(self.rows.is_broken, 0, self.fitted.calibration.null.p_value(self.rows.scores))

    @cached_property
    def adjusted(self) -> Cells:
        with serial_blas():
            return self.fitted.explainer.adjusted(self.rows.cells)[0]

    @cached_property
    def model_probabilities(self) -> np.ndarray:
        """By the contamination mixture alone: the user's, or else the one that gave the evidence."""
        fitted = self.fitted
        if fitted.scorer and fitted.has_own_posterior:
            return expit(fitted.scorer.score(self.rows.cells, -1)[0])
        if fitted.model is None:
            return np.full(len(self.probabilities), np.nan)
        with serial_blas():
            return fitted.model.probability(self.adjusted)

    @cached_property
    def drift(self) -> Diagnostic:
        """Of a batch's unflagged rows, or of all if most are flagged."""
        is_judged = ~np.isnan(self.rows.scores) & ~self.rows.is_broken
        flags = (self.probabilities >= 0.5) & ~self.rows.is_broken
        is_mostly_flagged = flags.sum() > is_judged.sum() / 2 >= MIN_ROWS / 2
        moments = trimmed_moments(self.adjusted.values, is_judged & (is_mostly_flagged | ~flags), self.rows.entity)
        check = drift_of_moments(self.fitted.summary.typical, moments, self.fitted.layout.judged.coordinates)
        if check.failed or not is_mostly_flagged:
            return check
        finding = "The batch as a whole has changed: most of its rows are unlike the fitted ones."
        share = flags.sum() / is_judged.sum()
        return Diagnostic.of("drift", "share flagged", share, 0.5, True, ("", finding), "Find the cause, or refit.")

    @property
    def has_drifted(self) -> bool:
        return self.rows.is_batch and self.drift.failed

    @cached_property
    def groups(self) -> list[Group]:
        fitted = self.fitted
        rows = self.rows
        if fitted.layout.image_shape or fitted.results:
            return []
        is_own = not rows.is_batch and not fitted.is_reference
        may_belong = is_own | (self.p_values <= USUAL_P_VALUE) | (self.probabilities >= 0.2) | rows.is_doubtful
        # A rule speaks for the rows that break it, and rows that their histories deny have nothing in common.
        is_apart = (
            rows.is_broken
            if rows.is_by_history is None
            else rows.is_broken | rows.is_by_history & (self.p_values < 0.01)
        )
        probabilities = np.nan_to_num(self.probabilities) * ~is_apart
        may_belong = may_belong & ~rows.is_broken
        with serial_blas():
            finder = GroupFinder(
                fitted.explainer, fitted.model, rows.cells, self.adjusted, rows.values, probabilities, may_belong
            )
            groups = finder.groups()
            is_one_sided = fitted.layout.judged.one_sided
        # Texts or photographs that are equally odd need have nothing else in common.
        return [own for own in groups if not is_one_sided[own.coordinates[:1] or slice(None)].any()]

    def is_homogeneous(self, group: Group) -> bool:
        """Whether one label speaks for all. In a group that is hardly suspect, an anomaly may be there by chance."""
        return group.probability >= SUSPECT or self.fitted.summary.plain >= 0.5

    def columns_of(self, group: Group) -> list:
        return list(dict.fromkeys(self.fitted.layout.judged.owners[j].name for j in group.coordinates))

    def cause_of(self, group: Group) -> str:
        layout = self.fitted.layout
        return group.cause.format(*(layout.label(layout.judged.coordinates[j]) for j in group.coordinates))

    def group_table(self, reasons: list[str]) -> pd.DataFrame:
        """`reasons` are those of each group's typical row."""
        lines = [
            (
                len(own.rows),
                list(self.rows.table.index[own.rows]),
                reason,
                self.columns_of(own),
                self.cause_of(own),
                own.probability,
            )
            for own, reason in zip(self.groups, reasons, strict=True)
        ]
        columns = ["size", "rows", "typical_reason", "columns", "cause", "probability"]
        return pd.DataFrame(lines, pd.RangeIndex(1, len(lines) + 1, name="group"), columns)

    def _sentence(self, number: int, group: Group) -> str:
        columns = listing(map(self.fitted.layout.label, self.columns_of(group)))
        cause = self.cause_of(group)
        text = f"Group {number}: {len(group.rows):,} rows stand apart together{' in ' * bool(columns)}{columns}"
        text += (
            f"{'; ' * bool(cause)}{cause}. The probability that they are anomalies, and not a rare normal state, is "
        )
        is_open = (
            np.isnan(self.rows.labels[group.rows]).all() and self.is_homogeneous(group) and group.probability < 0.95
        )
        return f"{text}{format_probability(group.probability)}.{' One label would settle it.' * bool(is_open)}"

    @cached_property
    def gaps(self) -> unjudged.Gaps:
        """A fitted table's own empty cells are no news, so only a batch's are counted."""
        fitted = self.fitted
        rows = self.rows
        form = self.fitted.layout.structure.long
        gaps = Counter(
            {
                key: count
                for key, count in unjudged.empty_cells(fitted.layout, rows.cells).items()
                if rows.is_batch or key[0] != unjudged.EMPTY
            }
        )
        gaps[unjudged.ROWS] = len(rows.scores)
        is_blank = np.isnan(rows.scores)
        if form and is_blank.any():
            blank = fitted.layout.structure.masked(rows.table[is_blank])
            tests = blank[form.test][(Lines.of(blank, form).text != "").to_numpy()]
            gaps.update((unjudged.UNKNOWN_TEST, cell_words(test)) for test in tests)
            gaps[unjudged.NO_SCORE, ""] -= len(tests)
        gaps[unjudged.NO_SCORE, ""] += int(is_blank.sum())
        if rows.is_batch and rows.judged and fitted.layout.structure.entities:
            has_history = np.zeros(len(is_blank) + 1, bool)
            owners = rows.judged.line if form else rows.judged.entries.row
            has_history[np.minimum(owners[rows.judged.verdicts.n_others > 0], len(is_blank))] = True
            gaps[unjudged.NO_HISTORY, ""] = int(np.sum(~has_history[:-1] & ~is_blank))
        return gaps

    @cached_property
    def lacking(self) -> list[str]:
        """The model's tests that a batch has no result for, and missing codes that a fitted table does not have."""
        fitted = self.fitted
        rows = self.rows
        structure = self.fitted.layout.structure
        if rows.is_batch and fitted.results and rows.judged:
            series = rows.judged.entries.series[rows.judged.line < len(rows.scores)]
            return unjudged.lacking("test", *fitted.results.catalogue.absent_from(series))
        if rows.is_batch or fitted.is_reference:
            return []
        idle = structure.declared.idle_codes(rows.table, structure.long)
        return [f"No cell has these codes for a missing value, so they changed nothing: {listing(idle)}."] * bool(idle)

    def tally(self) -> Tally:
        """Of broken rules, and of codes for a missing value."""
        layout = self.fitted.layout
        table = self.rows.table
        breaches = zip(layout.structure.declared.rules, self.rows.breaches.sum(axis=0), strict=True)
        tally = Counter({(f"The rule {rule.text} is broken in ", "row", "."): count for rule, count in breaches})
        end = ". That is taken as a code for a missing value, and those rows are judged on their other cells."
        for name, code in layout.judged.codes.items():
            tally[f"{layout.label(name)} is {code:g} in ", "row", end] = (
                pd.to_numeric(table[name], errors="coerce") == code
            ).sum()
        return tally

    def _copies(self) -> list[str]:
        """That most rows repeat another, in measurements that would seldom agree by chance."""
        values = self.rows.values[sample_rows(len(self.rows.values), MAX_COMPARED_ROWS)]
        if self.fitted.results or values.shape[1] < 2 or not len(values):
            return []
        columns = pd.DataFrame(values)
        share = columns.duplicated(keep=False).mean()
        # Were the columns shuffled apart, rows of a few counts or levels would still repeat.
        shuffled = pd.DataFrame(np.random.default_rng(0).permuted(values, axis=0))
        n_distinct = len(columns.drop_duplicates())
        is_fractional = (np.nan_to_num(values) % 1).any()
        if share <= 0.5 or not is_fractional or 1.2 * n_distinct > len(shuffled.drop_duplicates()):
            return []
        return [
            f"Most rows are copies: {percent(share)} have exactly the numbers of another row. Each copy counts as "
            "evidence that such a row is normal, so drop them if they were entered by mistake."
        ]

    def sentences(self) -> list[str]:
        return self._copies() + [
            self._sentence(number, group) for number, group in enumerate(self.groups[:MAX_SAID], 1)
        ]
