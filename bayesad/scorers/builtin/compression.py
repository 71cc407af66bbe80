"""The code length of a row under a Chow-Liu tree, in which each column is coded given the one that tells most of it."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy
from scipy.special import xlogy

from bayesad.records import saved_as
from bayesad.scorers.screening import without_gross_rows
from bayesad.stats.cells import Cells
from bayesad.stats.robust.scale import column_quantiles

# Numbers are cut at these quantiles, so that the rare bins are in the tails.
QUANTILES = [0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.99]
# At most this many columns may have a parent or be one. The others are coded by themselves.
MAX_LINKED = 80
# A column with more levels than this is coded by itself.
MAX_LINKED_LEVELS = 300


def _symbols(cells: Cells, edges: np.ndarray) -> np.ndarray:
    """Return the (n, columns) bins and levels, with -1 for an empty cell."""
    bins = (cells.values[:, :, None] > edges).sum(axis=2)
    return np.c_[np.where(np.isnan(cells.values), -1, bins), cells.codes]


@saved_as("scorer/chow_liu_tree")
@dataclass(frozen=True)
class ChowLiuTree:
    """A Chow-Liu tree, whose score is a row's code length in nats.

    Each column has a table of code lengths, indexed by its parent's symbol and then its own. The last row and column
    are for empty cells, and a parent of -1 means none. A number beyond `ends` also costs the log of how far out it is,
    as in Elias's codes.
    """

    edges: np.ndarray
    ends: np.ndarray
    parents: np.ndarray
    tables: tuple[np.ndarray, ...]

    def score(self, cells: Cells) -> np.ndarray:
        symbols = np.c_[_symbols(cells, self.edges), np.full(len(cells), -1)]
        beyond = np.nan_to_num(np.abs(cells.values - np.clip(cells.values, self.ends[0], self.ends[1])))
        nats = (
            table[symbols[:, parent], column]
            for table, parent, column in zip(self.tables, self.parents, symbols.T, strict=False)
        )
        return sum(nats, 4 * np.log1p(beyond).sum(axis=1))


def _contingency_table(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    both = (first >= 0) & (second >= 0)
    return np.bincount(first[both] * shape[1] + second[both], minlength=shape[0] * shape[1]).reshape(shape)


def _saving(counts: np.ndarray) -> float:
    """Return the nats saved by linking two columns: n times their mutual information, less 1 for each parameter."""
    n = max(counts.sum(), 1)
    rows = counts.sum(axis=1)
    columns = counts.sum(axis=0)
    gain = xlogy(counts, counts).sum() - xlogy(rows, rows).sum() - xlogy(columns, columns).sum() + n * np.log(n)
    return float(gain - (np.count_nonzero(rows) - 1) * (np.count_nonzero(columns) - 1))


def _parents(symbols: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Return each column's parent, or -1, in the spanning forest that saves the most."""
    d = len(sizes)
    costs = np.zeros((d + 1, d + 1))
    # A last node joins the trees of the forest, at a cost above any saving.
    costs[:d, d] = 1
    linked = [j for j in range(d) if sizes[j] <= MAX_LINKED_LEVELS][:MAX_LINKED]
    for a, b in combinations(linked, 2):
        costs[a, b] = -max(_saving(_contingency_table(symbols[:, a], symbols[:, b], (sizes[a], sizes[b]))), 0)
    forest = scipy.sparse.csgraph.minimum_spanning_tree(costs)
    parents = scipy.sparse.csgraph.breadth_first_order(forest, d, directed=False)[1][:d]
    return np.where(parents == d, -1, parents)


def fit_chow_liu(cells: Cells, clean: bool, rng: np.random.Generator) -> ChowLiuTree:
    cells = without_gross_rows(cells, clean, rng)
    values = np.where(np.isnan(cells.values).all(axis=0), 0, cells.values)
    edges = column_quantiles(values, QUANTILES)
    ends = column_quantiles(values, [0.01, 0.99])
    symbols = _symbols(cells, edges.T)
    sizes = [len(QUANTILES) + 1] * cells.n_numbers + list(cells.n_levels)
    parents = _parents(symbols, sizes)
    tables = []
    for column, size, parent in zip(symbols.T, sizes, parents, strict=True):
        marginal = np.bincount(column[column >= 0], minlength=size) + 0.5
        counts = (
            np.zeros((0, size)) if parent < 0 else _contingency_table(symbols[:, parent], column, (sizes[parent], size))
        )
        probabilities = np.r_[counts + marginal / marginal.sum(), [marginal]]
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        tables.append(np.c_[-np.log(probabilities), -xlogy(probabilities, probabilities).sum(axis=1)])
    return ChowLiuTree(edges.T, ends, parents, tuple(tables))
