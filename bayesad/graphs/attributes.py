"""A node's attributes beside those of its neighbours and of its community."""

import numpy as np
import pandas as pd
from scipy import sparse

from bayesad.compiling import compiled
from bayesad.errors import InputError
from bayesad.tables.layout import Layout

ROUNDS = 10


@compiled
def _move_nodes(starts: np.ndarray, others: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Louvain's first phase: each node in turn joins the neighbouring community that most raises the modularity."""
    labels = np.arange(len(order))
    degrees = (starts[1:] - starts[:-1]).astype(np.float64)
    volumes = degrees.copy()
    links = np.zeros(len(order))
    for _ in range(ROUNDS):
        for node in order:
            near = others[starts[node] : starts[node + 1]]
            best = labels[node]
            top = -np.inf
            volumes[best] -= degrees[node]
            for other in near:
                links[labels[other]] += 1
            for other in near:
                gain = links[labels[other]] - degrees[node] * volumes[labels[other]] / len(others)
                if gain > top:
                    best = labels[other]
                    top = gain
            for other in near:
                links[labels[other]] = 0
            labels[node] = best
            volumes[best] += degrees[node]
    return labels


def communities(neighbours: sparse.csr_array) -> np.ndarray:
    order = np.random.default_rng(0).permutation(neighbours.shape[0])
    return _move_nodes(neighbours.indptr.astype(np.int64), neighbours.indices.astype(np.int64), order)


def _root_mean_square(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.nansum(values**2, axis=1) / np.isfinite(values).sum(axis=1))


def _residuals(own: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Of one attribute's regression on some (n, k) means, in deviations. A mean that is lacking is the overall one."""
    design = np.c_[np.ones(len(own)), np.nan_to_num(given)]
    is_known = ~np.isnan(own)
    residuals = own - design @ np.linalg.lstsq(design[is_known], own[is_known])[0]
    return residuals / max(residuals[is_known].std(), 1e-9)


def attribute_features(attributes: pd.DataFrame, neighbours: sparse.csr_array) -> dict[str, np.ndarray]:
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
        near = (neighbours @ values) / (neighbours @ present.astype(float))
        others = (members @ present.astype(float))[labels] - present
        community = np.where(others > 0, ((members @ values)[labels] - values) / others, np.nan)
        residuals = np.array(
            [_residuals(scaled[:, j], np.c_[near[:, j], community[:, j]]) for j in range(scaled.shape[1])]
        ).T
        return {
            "difference_from_neighbours": _root_mean_square(scaled - near),
            "difference_from_community": _root_mean_square(scaled - community),
            "unexpected_attributes": _root_mean_square(residuals),
        }
