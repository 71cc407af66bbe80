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
# Columns past the first figure, and those with more levels than the second, are coded by themselves.
MAX_LINKED = 80
MAX_LINKED_LEVELS = 300


def _symbols(cells: Cells, edges: np.ndarray) -> np.ndarray:
    """The (n, columns) bins and levels, with -1 for an empty cell."""
    bins = (cells.values[:, :, None] > edges).sum(axis=2)
    return np.c_[np.where(np.isnan(cells.values), -1, bins), cells.codes]


@saved_as("scorer/chow_liu_tree")
@dataclass(frozen=True)
class ChowLiuTree:
    """Each column has a table of nats by its parent's symbol and its own, whose last row and column are for empty
    cells.

    A parent of -1 is none. A number beyond `ends` also costs the log of how far it is, as in Elias's codes.
    """

    edges: np.ndarray
    ends: np.ndarray
    parents: np.ndarray
    tables: tuple[np.ndarray, ...]

    def score(self, cells: Cells) -> np.ndarray:
        symbols = np.c_[_symbols(cells, self.edges), np.full(len(cells), -1)]
        beyond = np.nan_to_num(np.abs(cells.values - np.clip(cells.values, self.ends[0], self.ends[1])))
        nats = (
            table[symbols[:, parent], own]
            for table, parent, own in zip(self.tables, self.parents, symbols.T, strict=False)
        )
        return sum(nats, 4 * np.log1p(beyond).sum(axis=1))


def _joint(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    both = (first >= 0) & (second >= 0)
    return np.bincount(first[both] * shape[1] + second[both], minlength=shape[0] * shape[1]).reshape(shape)


def _saving(counts: np.ndarray) -> float:
    """In nats: the mutual information of all the rows, less the cost of the parameters that it needs."""
    n = max(counts.sum(), 1)
    rows = counts.sum(axis=1)
    columns = counts.sum(axis=0)
    gain = xlogy(counts, counts).sum() - xlogy(rows, rows).sum() - xlogy(columns, columns).sum() + n * np.log(n)
    return float(gain - (np.count_nonzero(rows) - 1) * (np.count_nonzero(columns) - 1))


def _parents(symbols: np.ndarray, sizes: list[int]) -> np.ndarray:
    d = len(sizes)
    costs = np.zeros((d + 1, d + 1))
    # A last node joins the trees of the forest, at a cost above any saving.
    costs[:d, d] = 1
    for a, b in combinations([j for j in range(d) if sizes[j] <= MAX_LINKED_LEVELS][:MAX_LINKED], 2):
        costs[a, b] = -max(_saving(_joint(symbols[:, a], symbols[:, b], (sizes[a], sizes[b]))), 0)
    forest = scipy.sparse.csgraph.minimum_spanning_tree(costs)
    parents = scipy.sparse.csgraph.breadth_first_order(forest, d, directed=False)[1][:d]
    return np.where(parents == d, -1, parents)


def fit_chow_liu(cells: Cells, clean: bool, rng: np.random.Generator) -> ChowLiuTree:
    cells = without_gross_rows(cells, clean, rng)
    values = np.where(np.isnan(cells.values).all(axis=0), 0, cells.values)
    edges, ends = (column_quantiles(values, own) for own in (QUANTILES, [0.01, 0.99]))
    symbols = _symbols(cells, edges.T)
    sizes = [len(QUANTILES) + 1] * cells.n_numbers + list(cells.n_levels)
    parents = _parents(symbols, sizes)
    tables = []
    for own, size, parent in zip(symbols.T, sizes, parents, strict=True):
        alone = np.bincount(own[own >= 0], minlength=size) + 0.5
        counts = np.zeros((0, size)) if parent < 0 else _joint(symbols[:, parent], own, (sizes[parent], size))
        chances = np.r_[counts + alone / alone.sum(), [alone]]
        chances /= chances.sum(axis=1, keepdims=True)
        tables.append(np.c_[-np.log(chances), -xlogy(chances, chances).sum(axis=1)])
    return ChowLiuTree(edges.T, ends, parents, tuple(tables))
