"""Features that compare the attributes of a node with those of its neighbours and of its community."""

import numpy as np
import pandas as pd
from scipy import sparse

from bayesad.compiling import compiled
from bayesad.errors import InputError
from bayesad.tables.layout import Layout

# The search for communities passes over all nodes this many times.
ROUNDS = 10


@compiled
def _move_nodes(indptr: np.ndarray, indices: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Louvain's first phase: each node in turn joins the neighbouring community that most raises the modularity."""
    labels = np.arange(len(order))
    degrees = (indptr[1:] - indptr[:-1]).astype(np.float64)
    volumes = degrees.copy()
    links = np.zeros(len(order))
    for _ in range(ROUNDS):
        for node in order:
            neighbours = indices[indptr[node] : indptr[node + 1]]
            best = labels[node]
            best_gain = -np.inf
            volumes[best] -= degrees[node]
            for neighbour in neighbours:
                links[labels[neighbour]] += 1
            for neighbour in neighbours:
                gain = links[labels[neighbour]] - degrees[node] * volumes[labels[neighbour]] / len(indices)
                if gain > best_gain:
                    best = labels[neighbour]
                    best_gain = gain
            for neighbour in neighbours:
                links[labels[neighbour]] = 0
            labels[node] = best
            volumes[best] += degrees[node]
    return labels


def communities(neighbours: sparse.csr_array) -> np.ndarray:
    """Return each node's community label, from a symmetric adjacency matrix."""
    order = np.random.default_rng(0).permutation(neighbours.shape[0])
    return _move_nodes(neighbours.indptr.astype(np.int64), neighbours.indices.astype(np.int64), order)


def _root_mean_square(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.nansum(values**2, axis=1) / np.isfinite(values).sum(axis=1))


def _residuals(attribute: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the standardised residuals of a least-squares regression of one attribute on some (n, k) means.

    A missing mean is replaced by 0, the overall centre of the scaled attribute.
    """
    design = np.c_[np.ones(len(attribute)), np.nan_to_num(means)]
    is_known = ~np.isnan(attribute)
    residuals = attribute - design @ np.linalg.lstsq(design[is_known], attribute[is_known])[0]
    return residuals / max(residuals[is_known].std(), 1e-9)


def attribute_features(attributes: pd.DataFrame, neighbours: sparse.csr_array) -> dict[str, np.ndarray]:
    """Measure each node's attributes against its neighbours' mean, its community's, and a regression on both."""
    if not len(attributes.select_dtypes("number").dropna(axis=1, how="all").columns):
        return {}
    try:
        scaled = np.clip(Layout.fit(attributes).encode(attributes, quietly=True)[0].values, -5, 5)
    except InputError:  # Every attribute is an identifier or a time.
        return {}
    values = np.nan_to_num(scaled)
    present = ~np.isnan(scaled)
    labels = communities(neighbours)
    members = sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    with np.errstate(invalid="ignore", divide="ignore"):
        neighbour_means = (neighbours @ values) / (neighbours @ present.astype(float))
        n_others = (members @ present.astype(float))[labels] - present
        community_means = np.where(n_others > 0, ((members @ values)[labels] - values) / n_others, np.nan)
        by_attribute = [
            _residuals(scaled[:, j], np.c_[neighbour_means[:, j], community_means[:, j]])
            for j in range(scaled.shape[1])
        ]
        residuals = np.array(by_attribute).T
        return {
            "difference_from_neighbours": _root_mean_square(scaled - neighbour_means),
            "difference_from_community": _root_mean_square(scaled - community_means),
            "unexpected_attributes": _root_mean_square(residuals),
        }
