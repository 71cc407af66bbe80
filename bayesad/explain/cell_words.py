"""Words for what was found in a cell: its value beside its entity's usual ones, and the slip that would explain it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesad.display.formatting import format_range
from bayesad.explain.clauses import RANGE_Z, expected_range, seen_and_expected
from bayesad.posterior.cells.model import Verdicts
from bayesad.tables.panel.entries import Entries

MAX_NAMED = 3
# A cell is named if its log odds of being wrong are above this.
NOTABLE = -2.0


@dataclass(frozen=True)
class CellWords:
    """Words the cells of one row.

    `labels` name the series, `seen` gives a cell's value as text, and `noun` is the word for an entity, if any.
    """

    entries: Entries
    verdicts: Verdicts
    labels: Sequence[str]
    seen: Callable[[int], str]
    noun: str
    never_negative: np.ndarray

    def ends(self, centre: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """Return the (3, cells) low ends, centres and high ends of the expected ranges, in the cells' own units."""
        ends = self.entries.backward(expected_range(centre, deviation))
        return np.maximum(ends, np.where(self.never_negative[self.entries.series], 0, -np.inf))

    @cached_property
    def departures(self) -> np.ndarray:
        return (self.entries.standard - self.verdicts.centre) / self.verdicts.deviation

    def label(self, cell: int) -> str:
        return self.labels[self.entries.series[cell]]

    def _of_level(self, cell: int) -> str:
        verdicts = self.verdicts
        if verdicts.n_others[cell] and not verdicts.n_same[cell] and verdicts.frequency[cell] > 0.02:
            return f"unlike this {self.noun}'s other rows"
        is_unseen = self.entries.level[cell] == self.entries.n_levels[self.entries.series[cell]] - 1
        return "an unseen level" if is_unseen else f"expected in {100 * verdicts.frequency[cell]:.2g}% of such results"

    def clause(self, cell: int, as_history: bool = False) -> str:
        """Word one cell beside what was expected, and say whether that was by the entity's history or by all rows."""
        verdicts = self.verdicts
        start = f"{self.label(cell)} {self.seen(cell)}"
        value = self.entries.value[cell]
        number_odds = max(verdicts.by_history[cell], verdicts.by_population[cell], NOTABLE)
        if np.isnan(value) or verdicts.by_level[cell] > number_odds:
            return f"{start}, {self._of_level(cell)}"
        if verdicts.n_others[cell] and (as_history or verdicts.by_history[cell] >= verdicts.by_population[cell]):
            low, _, high = self.ends(verdicts.usual_centre, verdicts.usual_deviation)[:, cell]
            if as_history or not low < value < high:
                return f"{start}, this {self.noun}'s usual {format_range(low, high)}"
            low, _, high = self.ends(verdicts.centre, verdicts.deviation)[:, cell]
            text = seen_and_expected(start, format_range(low, high))
            return f"{text} from this {self.noun}'s history and other values"
        low, _, high = self.ends(verdicts.typical_centre, verdicts.typical_deviation)[:, cell]
        text = seen_and_expected(start, format_range(low, high))
        return f"{text} in the population" if self.noun else text

    @property
    def is_swapped(self) -> bool:
        """Whether the row is more probably another entity's than its own with a cell or two wrong."""
        swap_odds = self.verdicts.swap.max(initial=-np.inf)
        cell_odds = self.verdicts.by_itself.max(initial=-np.inf)
        return bool(swap_odds > min(cell_odds, 0))

    def as_swapped(self, first: int | None = None) -> str:
        """Word a row that may be another entity's, by the cells furthest from its history, with any `first` leading."""
        verdicts = self.verdicts
        sizes = np.abs(self.entries.standard - verdicts.usual_centre) / verdicts.usual_deviation
        furthest = np.argsort(-np.where(np.isfinite(verdicts.swap), sizes, -1))[:MAX_NAMED]
        named = [int(cell) for cell in furthest if sizes[cell] > RANGE_Z]
        if first is not None:
            named = list(dict.fromkeys([first, *named]))
        clauses = [self.clause(cell, as_history=True) for cell in named]
        if verdicts.swap.max() > NOTABLE:
            verdict = f"may be another {self.noun}'s sample"
        else:
            verdict = f"unlike this {self.noun}'s other rows"
        return ": ".join(filter(None, [verdict, "; ".join(clauses[:MAX_NAMED])]))

    def by_history(self, causes: Sequence[str]) -> str:
        """Return the reason of a whole row that its history denies, given the clauses on any likely slips."""
        if self.is_swapped and not causes:
            return self.as_swapped()
        verdicts = self.verdicts
        odds = np.where(verdicts.n_others > 0, np.maximum(verdicts.by_history, verdicts.by_level), -np.inf)
        first, *others = np.argsort(-odds)[:MAX_NAMED].tolist()
        named = [first, *(cell for cell in others if odds[cell] > NOTABLE)]
        return "; ".join([*map(self.clause, named), *causes])
