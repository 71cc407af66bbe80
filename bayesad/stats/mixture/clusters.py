"""Which components of a mixture form one cluster, and which clusters are large enough to be normal."""

from itertools import combinations

import numpy as np

from bayesad.stats.mixture.mixture import Mixture

# Components overlap if their means are closer than this many summed deviations. Two halves of a Gaussian give 1.3,
# two halves of a uniform 1.7, and two Gaussians whose centres are five deviations apart 2.5.
OVERLAP = 2.1
# Beyond this many, there is an empty stretch between them.
SEPARATE = 2.75
# Two clusters stay apart if both are this many nats denser than the component that links them.
DIP = 1.5
# A group with both this share of the table and this many rows is too large to be anomalies.
MIN_SHARE = 0.12
MIN_ROWS = 15
# The normal clusters must hold this share of the rows, or the table is not made of a few clusters.
MIN_COVER = 0.75


def _separation(offset: np.ndarray, covariance_a: np.ndarray, covariance_b: np.ndarray) -> float:
    """Return the gap between two means over the sum of their standard deviations, along Fisher's discriminant."""
    direction = np.linalg.solve(covariance_a + covariance_b, offset)
    deviations = np.sqrt(direction @ covariance_a @ direction) + np.sqrt(direction @ covariance_b @ direction)
    return float(direction @ offset / deviations) if deviations else 0.0


def cluster_labels(components: Mixture, overlap: float = OVERLAP) -> np.ndarray:
    """Return a cluster label for each component. Dense ones are joined first, so that thin noise bridges nothing."""
    covariances = np.linalg.inv(components.precisions)
    log_peaks = np.log(components.weights) - components.log_dets / 2
    labels = np.arange(len(log_peaks))
    for j, k in sorted(combinations(range(len(log_peaks)), 2), key=lambda pair: -log_peaks[list(pair)].min()):
        if labels[j] == labels[k]:
            continue
        dip = min(log_peaks[labels == labels[j]].max(), log_peaks[labels == labels[k]].max()) - min(
            log_peaks[j], log_peaks[k]
        )
        offset = components.means[j] - components.means[k]
        if dip < DIP and _separation(offset, covariances[j], covariances[k]) < overlap:
            labels[labels == labels[j]] = labels[k]
    return labels


def separate_clusters(components: Mixture) -> np.ndarray:
    """Return labels that differ only between clusters with an empty stretch between them."""
    return cluster_labels(components, SEPARATE)


def is_large(sizes: np.ndarray, n: int) -> np.ndarray:
    """Return which groups of a table of n rows are too large to be its anomalies."""
    return (sizes >= max(MIN_SHARE * n, MIN_ROWS)) | (sizes > sizes.max() / 3)


def normal_clusters(components: Mixture, shares: np.ndarray) -> np.ndarray:
    """Return the (G, n) memberships of the normal clusters, given the components' (K, n) responsibilities.

    Rows of small clusters belong to none.
    """
    labels = cluster_labels(components)
    members = (labels == np.unique(labels)[:, None]) @ shares
    sizes = members.sum(axis=1)
    n = shares.shape[1]
    large = is_large(sizes, n) & (sizes >= 3 * components.means.shape[1])
    return members[large] if sizes[large].sum() >= MIN_COVER * n else np.ones((1, n))
