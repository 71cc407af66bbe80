"""What is true of many judged rows at once: the groups among them, and a batch that has changed as a whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad.checks.arrays import MIN_ROWS
from bayesad.checks.change import drift_of_moments
from bayesad.checks.diagnostic import Diagnostic
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.groups import MIN_SIZE, SUSPECT, Group, GroupFinder, OtherUnit
from bayesad.pipeline.rows import ScoredRows
from bayesad.posterior.proofreading.units import IN_UNIT
from bayesad.randomness import sample_rows
from bayesad.stats.cells import Cells
from bayesad.stats.robust.scale import trimmed_moments
from bayesad.workers import at_most_jobs

# Rows with a larger p-value are like ones that were fitted, and so form no new group.
USUAL_P_VALUE = 0.05
MAX_COMPARED_ROWS = 20_000


@dataclass(frozen=True)
class Findings:
    """The results that follow from some rows and their (n,) posterior `probabilities`. Each is found on demand."""

    fitted: FittedDetector
    rows: ScoredRows
    probabilities: np.ndarray
    n_jobs: int | None = -1

    @cached_property
    def p_values(self) -> np.ndarray:
        return np.where(self.rows.is_broken, 0, self.fitted.calibration.null.p_value(self.rows.scores))

    @cached_property
    def adjusted(self) -> Cells:
        with at_most_jobs(self.n_jobs):
            return self.fitted.explainer.adjusted(self.rows.cells)[0]

    @cached_property
    def model_probabilities(self) -> np.ndarray:
        """Each row's probability under the contamination mixture alone: the user's, or else that of the evidence."""
        fitted = self.fitted
        if fitted.scorer and fitted.has_given_posterior:
            return expit(fitted.scorer.score(self.rows.cells, self.n_jobs)[0])
        if fitted.model is None:
            return np.full(len(self.probabilities), np.nan)
        with at_most_jobs(self.n_jobs):
            return fitted.model.probability(self.adjusted)

    @cached_property
    def drift(self) -> Diagnostic:
        """The check of a batch's moments against the fitted ones. Flagged rows count only if they are the majority."""
        is_judged = ~np.isnan(self.rows.scores) & ~self.rows.is_broken
        flags = (self.probabilities >= 0.5) & ~self.rows.is_broken
        is_mostly_flagged = flags.sum() > is_judged.sum() / 2 >= MIN_ROWS / 2
        moments = trimmed_moments(self.adjusted.values, is_judged & (is_mostly_flagged | ~flags), self.rows.entity)
        check = drift_of_moments(self.fitted.summary.typical, moments, self.fitted.layout.judged.coordinates)
        if check.failed or not is_mostly_flagged:
            return check
        finding = "The batch as a whole has changed: most of its rows are unlike the fitted ones."
        share = flags.sum() / is_judged.sum()
        return Diagnostic.of(
            "drift",
            "share flagged",
            value=share,
            limit=0.5,
            failed=True,
            findings=("", finding),
            remedy="Find the cause, or refit.",
        )

    @property
    def has_drifted(self) -> bool:
        return self.rows.is_batch and self.drift.failed

    @cached_property
    def groups(self) -> list[Group]:
        """The groups of rows that stand apart together. Images and long tables have none."""
        fitted = self.fitted
        rows = self.rows
        if fitted.layout.image_shape or fitted.results:
            return []
        is_contaminated_fit = not rows.is_batch and not fitted.is_reference
        is_unusual = (self.p_values <= USUAL_P_VALUE) | (self.probabilities >= 0.2) | rows.is_doubtful
        # A rule or a misentry explains its rows, and rows that their histories deny have nothing in common.
        is_settled = rows.is_broken
        if rows.misentries:
            is_settled = is_settled | (rows.misentries.by_row(len(rows.table)) >= 0.5)
        is_explained = is_settled
        if rows.is_by_history is not None:
            is_explained = is_explained | (rows.is_by_history & (self.p_values < 0.01))
        with at_most_jobs(self.n_jobs):
            groups = GroupFinder(
                explainer=fitted.explainer,
                model=fitted.model,
                cells=rows.cells,
                adjusted=self.adjusted,
                values=rows.values,
                probabilities=np.nan_to_num(self.probabilities) * ~is_explained,
                may_belong=(is_contaminated_fit | is_unusual) & ~is_settled,
            ).groups()
        # Texts or photographs that are equally odd need have nothing else in common.
        is_one_sided = fitted.layout.judged.one_sided
        groups = [group for group in groups if not is_one_sided[group.coordinates[:1] or slice(None)].any()]
        return [*self._in_other_units(), *groups]

    def _in_other_units(self) -> Iterator[Group]:
        """Yield the groups that the proofreader converted, and that the finder of groups therefore cannot see."""
        if not (self.fitted.proofreader and self.rows.misentries):
            return
        lines = self.rows.misentries.lines.query("is_replaced")
        coordinates = self.fitted.layout.judged.coordinates
        for mixture in self.fitted.proofreader.units:
            own, *others = mixture.units
            for unit in others:
                rows = lines["row"][
                    (lines["column"] == mixture.column) & (lines["cause"] == IN_UNIT + unit.name)
                ].to_numpy()
                if len(rows) >= MIN_SIZE and mixture.column in coordinates:
                    cause = OtherUnit(unit.name, own.size / unit.size if own.zero == unit.zero else None)
                    j = coordinates.index(mixture.column)
                    # Flagged values that were too doubtful to convert still belong, if its unit suits them best.
                    is_alike = mixture.is_nearer_in(unit, self.rows.values[:, j]) & (self.probabilities >= 0.5)
                    members = np.union1d(rows, np.flatnonzero(is_alike))
                    yield Group(members, rows[0], [j], self.probabilities[members].mean(), cause)

    def is_homogeneous(self, group: Group) -> bool:
        """Whether one label speaks for all. In a group that is hardly suspect, an anomaly may be there by chance."""
        return group.probability >= SUSPECT or self.fitted.summary.plain >= 0.5

    def share_of_copies(self) -> float:
        """Return the share of rows that repeat another, or 0 unless most do and chance cannot explain it."""
        values = self.rows.values[sample_rows(len(self.rows.values), MAX_COMPARED_ROWS)]
        if self.fitted.results or values.shape[1] < 2 or not len(values):
            return 0.0
        table = pd.DataFrame(values)
        share = table.duplicated(keep=False).mean()
        if share <= 0.5 or not (np.nan_to_num(values) % 1).any():
            return 0.0
        # Rows of a few counts or levels would still repeat if each column were shuffled by itself.
        shuffled = pd.DataFrame(np.random.default_rng(0).permuted(values, axis=0))
        return share if 1.2 * len(table.drop_duplicates()) <= len(shuffled.drop_duplicates()) else 0.0
