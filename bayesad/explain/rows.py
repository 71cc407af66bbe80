"""The reason of each row, from a broken rule, a label, or the cells that depart most."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesad.explain.long_tables import LongExplanations
from bayesad.explain.misentries import misentry_reasons
from bayesad.explain.wide_tables import WideExplanations
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.rows import ScoredRows
from bayesad.posterior.proofreading.misentries import NOTABLE_MISENTRY
from bayesad.workers import at_most_jobs

# A row or a level gets a reason from this probability up, or from this p-value down.
NOTABLE_PROBABILITY = 0.2
NOTABLE_P_VALUE = 0.01


def is_notable(probabilities: np.ndarray, p_values: np.ndarray) -> np.ndarray:
    return (probabilities >= NOTABLE_PROBABILITY) | (p_values <= NOTABLE_P_VALUE)


@dataclass(frozen=True)
class RowReasons:
    """Words the rows of one assessment, whether its table is wide or long."""

    fitted: FittedDetector
    rows: ScoredRows
    n_jobs: int | None = -1

    @cached_property
    def explanations(self) -> WideExplanations | LongExplanations:
        return (LongExplanations if self.fitted.results else WideExplanations)(self.fitted, self.rows)

    def at(self, positions: np.ndarray) -> list[str]:
        """Return the reasons of these rows. A row that breaks a rule has that as its whole reason."""
        rows = self.rows
        structure = self.fitted.layout.structure
        reasons = np.full(len(positions), "", object)
        is_broken = rows.is_broken[positions]
        of_misentries = misentry_reasons(self.fitted.layout, rows, positions, NOTABLE_MISENTRY)
        is_by_misentry = np.isin(positions, list(of_misentries))
        if rows.is_by_misentry is not None:
            is_by_misentry &= rows.is_by_misentry[positions]
        is_by_model = ~is_broken & ~is_by_misentry
        with at_most_jobs(self.n_jobs):
            reasons[is_by_model] = self.explanations.sentences(positions[is_by_model])
        reasons[is_by_misentry] = [of_misentries[row] for row in positions[is_by_misentry]]
        # The models judged a probable misentry as it was corrected, so that is said before their reason.
        corrections = misentry_reasons(self.fitted.layout, rows, positions[is_by_model], 0.5)
        for place in np.flatnonzero(np.isin(positions, list(corrections))):
            reasons[place] = f"{corrections[positions[place]]}; {reasons[place]}"
        reasons[is_broken] = [
            structure.declared.words(rows.breaches[row], rows.table, row, structure.long)
            for row in positions[is_broken]
        ]
        return reasons.tolist()

    def column(self, probabilities: np.ndarray, p_values: np.ndarray) -> np.ndarray:
        """Return the column `reason`, which is empty for an unremarkable row."""
        needs_reason = is_notable(probabilities, p_values) | self.explanations.needs_words
        is_unscored = np.isnan(self.rows.scores)
        is_confirmed = self.rows.labels == 1
        reasons = np.full(len(probabilities), "", object)
        reasons[needs_reason] = self.at(np.flatnonzero(needs_reason))
        reasons[is_unscored] = self.explanations.unscored(np.flatnonzero(is_unscored))
        reasons[self.rows.labels == 0] = "cleared by its label"
        reasons[is_confirmed] = [
            "; ".join(filter(None, ["confirmed by its label", reason])) for reason in reasons[is_confirmed]
        ]
        return reasons
