"""An adversarial random forest (Watson, Blesch, Kapar and Wright, 2023), as a density.

The discriminator is a forest that tells real rows from generated ones. The generator draws each column independently
within the forest's leaves. They take turns until the forest does little better than chance, and its leaves
then describe the rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from bayesad.records import saved_as
from bayesad.scorers.points import some_rows

MAX_ROWS = 3000
TREES = 16
MAX_LEAVES = 64
MIN_LEAF_ROWS = 10
ROUNDS = 4
# The rounds end when the forest's accuracy is no higher than this.
CHANCE_ACCURACY = 0.55
# Each leaf's variances are shrunk towards those of all the rows, by this many rows' worth.
SHRINKAGE = 0.5
MIN_VARIANCE = 1e-3


@saved_as("scorer/adversarial_forest")
@dataclass(frozen=True)
class AdversarialForest:
    """A Gaussian with independent columns for each leaf of each tree."""

    log_weights: np.ndarray
    means: np.ndarray
    precisions: np.ndarray

    def score(self, points: np.ndarray) -> np.ndarray:
        precision_means = self.means * self.precisions
        constants = self.log_weights + (np.log(self.precisions) - self.means * precision_means).sum(axis=1) / 2
        return -logsumexp(constants + points @ precision_means.T - points**2 @ self.precisions.T / 2, axis=1)


def _generated(points: np.ndarray, leaves: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Generate a row for each point, by drawing every column from a random row in one of its (n, trees) `leaves`."""
    d = points.shape[1]
    tree_of_row = rng.integers(leaves.shape[1], size=len(points))
    order = np.argsort(leaves, axis=0)
    generated = np.empty(points.shape)
    for tree in range(leaves.shape[1]):
        ordered = leaves[order[:, tree], tree]
        rows = np.flatnonzero(tree_of_row == tree)
        first = np.searchsorted(ordered, leaves[rows, tree], "left")[:, None]
        last = np.searchsorted(ordered, leaves[rows, tree], "right")[:, None]
        generated[rows] = points[order[rng.integers(first, last, (len(rows), d)), tree], np.arange(d)]
    return generated


def fit_adversarial(points: np.ndarray, clean: bool, rng: np.random.Generator) -> AdversarialForest:
    from sklearn.ensemble import RandomForestClassifier

    points = np.clip(some_rows(points, MAX_ROWS, rng), -1e4, 1e4)
    n = len(points)
    leaves = np.zeros((len(points), 1), int)
    is_real = np.arange(2 * n) < n
    forest = None
    for _ in range(ROUNDS):
        both = np.r_[points, _generated(points, leaves, rng)]
        if forest is not None and np.mean(forest.predict(both) == is_real) <= CHANCE_ACCURACY:
            break
        forest = RandomForestClassifier(
            TREES, min_samples_leaf=MIN_LEAF_ROWS, max_leaf_nodes=MAX_LEAVES, random_state=rng.integers(2**31)
        )
        leaves = forest.fit(both, is_real).apply(points)
    groups = [points[leaf_of_row == leaf] for leaf_of_row in leaves.T for leaf in np.unique(leaf_of_row)]
    # A leaf of a few rows would reveal them, and without a reference they may be the anomalies.
    min_size = MIN_LEAF_ROWS / 2 if clean else n / 50 + 4
    groups = [group for group in groups if len(group) >= min_size] or [points]
    sizes = np.array([[len(group)] for group in groups])
    overall = np.clip(points, -5, 5).var(axis=0)
    variances = (sizes * np.array([group.var(axis=0) for group in groups]) + SHRINKAGE * overall) / (sizes + SHRINKAGE)
    means = np.array([group.mean(axis=0) for group in groups])
    return AdversarialForest(np.log(sizes[:, 0] / sizes.sum()), means, 1 / (variances + MIN_VARIANCE))
