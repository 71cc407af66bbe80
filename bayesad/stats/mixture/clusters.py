"""Which components of a mixture form one cluster, and which clusters are large enough to be normal."""

from itertools import combinations

import numpy as np

from bayesad.stats.mixture.mixture import Mixture

# Components overlap if their means are closer than this many summed deviations. Two halves of a bell give 1.3, two
# halves of a flat stretch 1.7, and two bells whose centres are five deviations apart 2.5.
OVERLAP = 2.1
SEPARATE = 2.75
# Two clusters stay apart if both are this many nats denser than the component that links them.
DIP = 1.5
MIN_SHARE = 0.12
MIN_ROWS = 15
# The normal clusters must hold this share of the rows, or the table is not made of a few clusters.
MIN_COVER = 0.75


def _separation(offset: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The gap between two means over the sum of their deviations, along Fisher's discriminant."""
    direction = np.linalg.solve(first + second, offset)
    deviations = np.sqrt(direction @ first @ direction) + np.sqrt(direction @ second @ direction)
    return float(direction @ offset / deviations) if deviations else 0.0


def cluster_labels(components: Mixture, overlap: float = OVERLAP) -> np.ndarray:
    """A cluster label for each component. Dense ones are joined first, so that thin noise bridges nothing."""
    covariances = np.linalg.inv(components.precisions)
    peaks = np.log(components.weights) - components.log_dets / 2
    labels = np.arange(len(peaks))
    for j, k in sorted(combinations(range(len(peaks)), 2), key=lambda pair: -peaks[list(pair)].min()):
        if labels[j] == labels[k]:
            continue
        dip = min(peaks[labels == labels[j]].max(), peaks[labels == labels[k]].max()) - min(peaks[j], peaks[k])
        offset = components.means[j] - components.means[k]
        if dip < DIP and _separation(offset, covariances[j], covariances[k]) < overlap:
            labels[labels == labels[j]] = labels[k]
    return labels


def separate_clusters(components: Mixture) -> np.ndarray:
    """Labels that differ only between clusters with an empty stretch between them."""
    return cluster_labels(components, SEPARATE)


def is_large(sizes: np.ndarray, n: int) -> np.ndarray:
    """Which groups of a table of n rows are too large to be its anomalies."""
    return (sizes >= max(MIN_SHARE * n, MIN_ROWS)) | (sizes > sizes.max() / 3)


def normal_clusters(components: Mixture, shares: np.ndarray) -> np.ndarray:
    """The (G, n) memberships of the clusters that count as normal. Rows of small clusters belong to none."""
    labels = cluster_labels(components)
    members = (labels == np.unique(labels)[:, None]) @ shares
    sizes = members.sum(axis=1)
    n = shares.shape[1]
    large = is_large(sizes, n) & (sizes >= 3 * components.means.shape[1])
    return members[large] if sizes[large].sum() >= MIN_COVER * n else np.ones((1, n))
