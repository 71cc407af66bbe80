"""A table's cells, with the cell model's verdict on each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad.pipeline.expectations import Explainer
from bayesad.posterior.cells.model import CellModel, Verdicts
from bayesad.stats.cells import Cells
from bayesad.stats.two_groups import odds_of_hazard
from bayesad.tables.layout import Layout
from bayesad.tables.panel.entries import Entries, Occasions

# A wider table without entities has no model of cells. Its rows' probabilities are shared out by their reasons.
MAX_COLUMNS = 500
MAX_PAIRED_ENTITIES = 2000


def entries_of(layout: Layout, explainer: Explainer, cells: Cells, values: np.ndarray, occasions: Occasions) -> Entries:
    return Entries.of_table(cells, values, explainer.adjusted(cells)[1:], layout.judged.scaling, occasions)


def with_history(layout: Layout, table: pd.DataFrame, history: pd.DataFrame) -> pd.DataFrame:
    """Append to an aligned batch the other rows of its entities.

    A row that is in both is kept once, so that it cannot vouch for itself.
    """
    entities = layout.structure.entities
    if not entities:
        return table
    both = pd.concat([table, history], ignore_index=True)
    n = len(table)
    entity, time, _ = entities.occasions(both)
    key_columns = list(layout.structure.long.columns[:1]) if layout.structure.long else []
    if entities.time is None:
        key_columns += layout.judged.names
        time = np.zeros(len(both))
    keys = pd.DataFrame({"entity": entity, "time": time})
    keys = keys.join(both[key_columns].astype("str").set_axis(range(len(key_columns)), axis=1))
    is_new = ~keys.duplicated().to_numpy() & np.isin(entity, entity[:n])
    return both[(np.arange(len(both)) < n) | is_new]


@dataclass(frozen=True)
class JudgedCells:
    """Entries with their verdicts.

    `line` has each entry's position in the user's table. Positions past its end are those of the history.
    """

    entries: Entries
    verdicts: Verdicts
    line: np.ndarray

    @classmethod
    def of(cls, model: CellModel, entries: Entries, n_jobs: int | None, line: np.ndarray | None = None) -> Self:
        entries = model.rescaled(entries)
        return cls(entries, model.judge(entries, n_jobs), entries.row if line is None else line)

    def rejudged_by(self, model: CellModel) -> Self:
        return replace(self, verdicts=model.judge(self.entries, -1))

    @cached_property
    def _by_row(self) -> tuple[np.ndarray, np.ndarray]:
        """The order that sorts the entries by row, and where each row starts in it."""
        order = np.argsort(self.entries.row, kind="stable")
        return order, np.searchsorted(self.entries.row[order], np.arange(self.entries.n_rows + 1))

    def in_row(self, row: int) -> np.ndarray:
        """Return the positions of the entries of one row, which in a long table is a specimen."""
        order, starts = self._by_row
        return order[starts[row] : starts[row + 1]]

    @cached_property
    def by_history(self) -> np.ndarray:
        """Each row's log odds of being another entity's or of having a cell that its history denies, or else -inf."""
        verdicts = self.verdicts
        entries = self.entries
        odds = np.where(
            verdicts.n_others > 0, np.logaddexp(verdicts.by_history, verdicts.by_level, dtype=float), -np.inf
        )
        swap = np.full(entries.n_rows, -np.inf)
        np.maximum.at(swap, entries.row, verdicts.swap)
        # Every cell has faint odds of being wrong. They are discounted, or their sum would drown the other evidence.
        hazards = entries.sum_by_row(np.logaddexp(0, odds) * np.minimum(2 * expit(odds), 1)) + np.logaddexp(0, swap)
        with np.errstate(divide="ignore"):
            return odds_of_hazard(hazards)

    def history(self, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `by_history` for the first `n_rows` rows, and the number of other rows that each rests on."""
        n_others = np.zeros(self.entries.n_rows)
        np.maximum.at(n_others, self.entries.row, self.verdicts.n_others)
        return self.by_history[:n_rows], n_others[:n_rows]

    def in_pairs(self, model: CellModel) -> np.ndarray:
        """Return `by_history` for the first entities' rows, as if each entity were cut into pairs of rows."""
        entries = self.entries[self.entries.entity < MAX_PAIRED_ENTITIES].compact()[0]
        entity, time, _ = entries.occasions
        pair = (pd.Series(time).groupby(entity).rank(method="first").to_numpy(int) - 1) // 2
        occasions = entries.occasions._replace(entity=pd.factorize(pair * MAX_PAIRED_ENTITIES + entity)[0])
        return self.of(model, replace(entries, occasions=occasions), 1).by_history
