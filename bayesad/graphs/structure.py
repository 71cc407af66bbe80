"""Counts of small patterns around each node, from a sparse adjacency matrix without self-loops."""

import numpy as np
from scipy import sparse


def _corners(first: sparse.csr_array, second: sparse.csr_array, closing: sparse.csr_array) -> np.ndarray:
    """Count each node's triples a < b < c that have a-b in `first`, b-c in `second` and a-c in `closing`."""
    ends = (first @ second).multiply(closing)
    middles = (first.T @ closing).multiply(second)
    return ends.sum(axis=0) + ends.sum(axis=1) + middles.sum(axis=1)


def triangles(links: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """For each node, its triangles whatever their directions, and its directed cycles of three.

    Nodes are ordered by degree and links point up that order, so a hub never multiplies its neighbours by each other.
    """
    order = np.argsort((links + links.T).count_nonzero(axis=1), kind="stable")
    ranked = links[order][:, order]
    up = sparse.triu(ranked, format="csr")
    down = sparse.triu(ranked.T, format="csr")
    either = up.maximum(down)
    places = np.argsort(order)
    return _corners(either, either, either)[places], (_corners(up, up, down) + _corners(down, down, up))[places]


def busiest_spell(nodes: np.ndarray, times: np.ndarray, width: float, n: int) -> np.ndarray:
    """Return, for each of n nodes, the largest number of its events in any window of this `width`."""
    counts = np.zeros(n)
    if len(nodes):
        # Each node gets its own stretch of one time axis, so that a single search serves them all.
        keys = np.sort(nodes * (np.ptp(times) + 2 * width + 1) + (times - times.min()))
        np.maximum.at(counts, np.sort(nodes), np.searchsorted(keys, keys + width, side="right") - np.arange(len(keys)))
    return counts
