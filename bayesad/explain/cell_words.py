"""Words for what was found in a cell: its value beside its entity's usual ones, and the slip that would explain it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesad.display.formatting import format_range
from bayesad.explain.clauses import RANGE_Z, expected_range, seen_and_expected, times_too
from bayesad.explain.slip_causes import PROBABLE, SlipCauses
from bayesad.posterior.cells.model import Verdicts
from bayesad.stats.units import DECIMAL_FACTORS
from bayesad.tables.panel.entries import Entries

MAX_NAMED = 3
# A cell is named from these log odds.
NOTABLE = -2.0


@dataclass(frozen=True)
class CellWords:
    """For the cells of one row. `labels` name the series, `seen` words a cell, and `noun` an entity."""

    entries: Entries
    verdicts: Verdicts
    labels: Sequence[str]
    seen: Callable[[int], str]
    noun: str
    never_negative: np.ndarray
    causes: SlipCauses | None = None

    def ends(self, centre: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """The (3, cells) low end, centre and high end in the cells' own units."""
        ends = self.entries.backward(expected_range(centre, deviation))
        return np.maximum(ends, np.where(self.never_negative[self.entries.series], 0, -np.inf))

    @cached_property
    def departures(self) -> np.ndarray:
        return (self.entries.standard - self.verdicts.centre) / self.verdicts.deviation

    @cached_property
    def _causes(self) -> SlipCauses:
        return self.causes or SlipCauses.of(self.entries, self.verdicts, len(self.entries))

    def label(self, cell: int) -> str:
        return self.labels[self.entries.series[cell]]

    def _of_level(self, cell: int) -> str:
        own = self.verdicts
        if own.n_others[cell] and not own.n_same[cell] and own.frequency[cell] > 0.02:
            return f"unlike this {self.noun}'s other rows"
        is_unseen = self.entries.level[cell] == self.entries.n_levels[self.entries.series[cell]] - 1
        return "an unseen level" if is_unseen else f"expected in {100 * own.frequency[cell]:.2g}% of such results"

    def clause(self, cell: int, as_history: bool = False) -> str:
        """One cell beside what was expected, which says whether that was by the entity's history or by all rows."""
        own = self.verdicts
        start = f"{self.label(cell)} {self.seen(cell)}"
        if np.isnan(self.entries.value[cell]) or own.by_level[cell] > max(
            own.by_history[cell], own.by_population[cell], NOTABLE
        ):
            return f"{start}, {self._of_level(cell)}"
        value = self.entries.value[cell]
        if own.n_others[cell] and (as_history or own.by_history[cell] >= own.by_population[cell]):
            low, _, high = self.ends(own.usual_centre, own.usual_deviation)[:, cell]
            if as_history or not low < value < high:
                return f"{start}, this {self.noun}'s usual {format_range(low, high)}"
            low, _, high = self.ends(own.centre, own.deviation)[:, cell]
            return (
                f"{seen_and_expected(start, format_range(low, high))} from this {self.noun}'s history and other values"
            )
        low, _, high = self.ends(own.typical_centre, own.typical_deviation)[:, cell]
        return seen_and_expected(start, format_range(low, high)) + " in the population" * bool(self.noun)

    def slip(self, cell: int) -> str:
        """The recording error that would explain a cell, or "". Many odd cells in one row are no slip of the pen."""
        odds = self.verdicts.by_itself
        if odds[cell] < PROBABLE or np.isnan(self.entries.value[cell]):
            return ""
        factors, partners = self._causes
        if partners[cell] >= 0:
            first, second = sorted([cell, int(np.argmax(self.entries.series == partners[cell]))])
            is_alone = not np.delete((odds > 0) & (factors == 1), [first, second]).any()
            return f"{self.label(first)} and {self.label(second)} may be exchanged" * is_alone
        if (factor := factors[cell]) == 1 or np.count_nonzero((odds > 0) & (factors == 1)) > 0:
            return ""
        size = round(max(factor, 1 / factor), 2)
        cause = "a slipped decimal point" if size in DECIMAL_FACTORS else "another unit"
        return f"{self.label(cell)} may be {times_too(factor)}, as from {cause}"

    def slips(self) -> list[str]:
        oddest = np.argsort(-self.verdicts.by_itself)[:MAX_NAMED]
        return list(dict.fromkeys(filter(None, map(self.slip, oddest))))

    @property
    def is_swapped(self) -> bool:
        """Whether the row is more probably another entity's than its own with a cell or two wrong."""
        swap = self.verdicts.swap.max(initial=-np.inf)
        own = self.verdicts.by_itself.max(initial=-np.inf)
        return bool(swap > min(own, 0))

    def as_swapped(self, first: int | None = None) -> str:
        own = self.verdicts
        sizes = np.abs(self.entries.standard - own.usual_centre) / own.usual_deviation
        named = [
            int(cell)
            for cell in np.argsort(-np.where(np.isfinite(own.swap), sizes, -1))[:MAX_NAMED]
            if sizes[cell] > RANGE_Z
        ]
        clauses = [
            self.clause(cell, True) for cell in dict.fromkeys([first] * (first is not None) + named) if cell is not None
        ]
        verdict = (
            f"may be another {self.noun}'s sample"
            if own.swap.max() > NOTABLE
            else f"unlike this {self.noun}'s other rows"
        )
        return ": ".join(filter(None, [verdict, "; ".join(clauses[:MAX_NAMED])]))

    def by_history(self) -> str:
        """The reason of a whole row that its history denies."""
        if self.is_swapped:
            return self.as_swapped()
        own = self.verdicts
        odds = np.where(own.n_others > 0, np.maximum(own.by_history, own.by_level), -np.inf)
        first, *others = np.argsort(-odds)[:MAX_NAMED].tolist()
        named = [first, *(cell for cell in others if odds[cell] > NOTABLE)]
        return "; ".join([*map(self.clause, named), *self.slips()])
