"""The default scorer: minus the log density of mixtures, with fine components only where the data have them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.clusters import MIN_SHARE, normal_clusters
from bayesad.stats.mixture.density import normalise
from bayesad.stats.mixture.em import EMConfig, fit_mixture, partition
from bayesad.stats.mixture.factors import fit_factors
from bayesad.stats.mixture.mixture import Components
from bayesad.stats.normal_scores import NormalScores
from bayesad.stats.robust.covariance import concentrate

SURVEY = EMConfig(dof=10, shrinkage=2, iterations=14)
RESISTANT = EMConfig(dof=2, shrinkage=4, iterations=8)
COARSE = EMConfig(dof=4, shrinkage=4, iterations=4)
FINE = EMConfig(dof=10, shrinkage=1, iterations=4)
PROBE = EMConfig(dof=10, shrinkage=0.5, iterations=5)
SURROGATE = EMConfig(dof=20, shrinkage=0.3, iterations=4)
CLEAN = EMConfig(dof=30, shrinkage=0.1, iterations=2)
CLEAN_COARSE = EMConfig(dof=6, shrinkage=1, iterations=4)
# Fewer rows than the first figure are one cluster. Up to the second, a few far rows can tilt even a Student-t.
MIN_CLUSTERED_ROWS = 30
FEW_ROWS = 100
MANY_ROWS = 5000
# The gain in nats per row from which finer structure counts.
MIN_GAIN = 0.05
# Each component stores a covariance, so wide tables get fewer: at most this many entries in one mixture.
MAX_ENTRIES = 500_000
# A wider table gets one factor model in place of each mixture.
MAX_DENSE_COLUMNS = 350

# Mixtures with their shares of the score.
type Members = list[tuple[Components, float]]


@saved_as("scorer/mixture_ensemble")
@dataclass(frozen=True)
class MixtureEnsemble:
    """A weighted mean of mixtures' scores: `members` on the scaled cells, then `ranked` on their normal scores."""

    members: tuple[Components, ...]
    ranked: tuple[Components, ...]
    normal_scores: NormalScores | None
    shares: tuple[float, ...]

    def score(self, cells: Cells) -> np.ndarray:
        ranks = self.normal_scores.apply(cells) if self.normal_scores else cells
        scores = [member.score(cells) for member in self.members] + [member.score(ranks) for member in self.ranked]
        return np.sum([share * own for share, own in zip(self.shares, scores, strict=True)], axis=0)


def _fit(cells: Cells, shares: np.ndarray, config: EMConfig) -> tuple[Components, np.ndarray]:
    return (fit_factors if cells.n_numbers > MAX_DENSE_COLUMNS else fit_mixture)(cells, shares, config)


def _start(cells: Cells, most: int, rows_each: int, rng: np.random.Generator) -> np.ndarray:
    affordable = MAX_ENTRIES // max(cells.n_numbers, 1) ** 2 if cells.n_numbers <= MAX_DENSE_COLUMNS else 1
    return partition(cells, max(1, min(most, len(cells) // rows_each, affordable)), rng)


def _clusters(numbers: Cells, rng: np.random.Generator) -> np.ndarray:
    """The (G, n) memberships of the large clusters."""
    # A cluster needs three rows for each column.
    if not 0 < numbers.n_numbers <= min(MAX_DENSE_COLUMNS, len(numbers) / 3) or len(numbers) < MIN_CLUSTERED_ROWS:
        return np.ones((1, len(numbers)))
    return normal_clusters(*fit_mixture(numbers, _start(numbers, 8, 8, rng), SURVEY))


def _reweighted_mcd_distances(numbers: Cells, distances: np.ndarray, reach: float) -> np.ndarray:
    """Refine squared distances by concentration steps, and then refit to the rows within `reach` times their median."""

    def distances_from(is_kept: np.ndarray) -> np.ndarray:
        return _fit(numbers[is_kept], np.ones((1, is_kept.sum())), SURROGATE)[0].log_joint(numbers)[1][0]

    distances = concentrate(distances, distances_from, share=0.75, steps=3)
    for _ in range(2):
        distances = distances_from(distances <= reach * np.median(distances))
    return distances


def _core(numbers: Cells, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows that may shape the model of normal, and their (G, rows) memberships of the normal clusters.

    Small clusters are left out. So are the rows of a large one that lie beyond a Gaussian's reach, up to an eighth
    and two more.
    """
    d = numbers.n_numbers
    if not d:
        return np.arange(len(numbers)), np.ones((1, len(numbers)))
    clusters = _clusters(numbers, rng)
    rows = np.flatnonzero(clusters.sum(axis=0) > 0.5)
    model, shares = _fit(numbers[rows], clusters[:, rows], RESISTANT)
    _, distances, n_exact = model.log_joint(numbers[rows])
    reach = chdtri(d, 0.001) / chdtri(d, 0.5)
    if len(shares) == 1 and 5 * d < len(rows) < FEW_ROWS:
        distances = _reweighted_mcd_distances(numbers[rows], distances[0], reach)[None]
    owners = shares.argmax(axis=0)
    central = np.zeros(len(rows), bool)
    for owner in np.unique(owners):
        own = (distances[owner] / np.maximum(n_exact, 1))[owners == owner]
        limit = max(reach * np.median(own), np.quantile(own, 1 - MIN_SHARE - 2 / (len(own) + 4)))
        if len(numbers) < MIN_CLUSTERED_ROWS:
            # No clusters were sought, so a far group would pass for the tail of this one.
            limit = min(limit, max(10 * reach * np.median(own), np.quantile(own, 2 / 3)))
        # The allowance keeps equal rows together whatever their last bits.
        central[owners == owner] = own <= limit * (1 + 1e-5)
    return rows[central], shares[:, central]


def _finer_gain(cells: Cells, clusters: np.ndarray, rng: np.random.Generator) -> float:
    """In nats a row, less a standard error: how far splitting the clusters helps to predict rows left out."""
    left_out = rng.permutation(len(cells)) % 3 == 0
    train = cells[~left_out]
    split = _start(train, len(clusters) + 4, 15, rng)
    if len(split) <= len(clusters):
        return 0.0
    coarse, fine = (
        normalise(_fit(train, start, PROBE)[0].log_joint(cells[left_out])[0])[1]
        for start in (clusters[:, ~left_out], split)
    )
    gains = fine - coarse
    return float(gains.mean() - gains.std() / np.sqrt(len(gains)))


def _has_finer_structure(cells: Cells, clusters: np.ndarray, rng: np.random.Generator) -> bool:
    return _finer_gain(cells, clusters, rng) > MIN_GAIN


def _consistency_corrected(model: Components, cells: Cells) -> Components:
    """Undo the narrowing that trimming and heavy tails cause, so that the median distance is a Gaussian's."""
    log_joint, distances, n_exact = model.with_dof(COARSE.dof).log_joint(cells)
    own = np.take_along_axis(distances, log_joint.argmax(axis=0)[None], axis=0)[0]
    medians = chdtri(np.maximum(np.arange(cells.n_numbers + 1), 1), 0.5)
    return model.widened(np.sqrt(max(np.median(own / medians[n_exact]), 1)))


def _fit_to_reference(cells: Cells, ranks: Cells, rng: np.random.Generator) -> tuple[Members, Members]:
    def fine(view: Cells) -> Components:
        return _fit(view, _start(view, 40, 10, rng), CLEAN)[0]

    clusters = _clusters(cells.numbers_only(), rng)
    is_intricate = _has_finer_structure(cells, clusters, rng)
    first = fine(cells) if is_intricate else _fit(cells, clusters, CLEAN_COARSE)[0]
    copula = _fit(ranks, np.ones((1, len(ranks))), COARSE)[0]
    if len(cells) >= MANY_ROWS or cells.n_numbers > MAX_DENSE_COLUMNS:
        return [(first, 2 / 3)], [(copula, 1 / 3)]
    # With few rows one start is noisy, and the test of structure may have missed some.
    if is_intricate:
        return [(first, 0.25), (fine(cells), 0.25)], [(copula, 0.2), (fine(ranks), 0.3)]
    return [(first, 0.45), (fine(cells), 0.15)], [(copula, 0.25), (fine(ranks), 0.15)]


def _fit_to_core(cells: Cells, ranks: Cells, rng: np.random.Generator) -> tuple[Members, Members]:
    rows, clusters = _core(cells.numbers_only(), rng)
    core = cells[rows]
    coarse = _consistency_corrected(_fit(core, clusters, COARSE)[0], cells)
    copula = _fit(ranks, np.ones((1, len(ranks))), COARSE)[0]
    if not _has_finer_structure(core, clusters, rng):
        # Where a few clusters describe the rows, ranks add little but noise.
        return [(coarse, 0.8)], [(copula, 0.2)]
    # A fine mixture can fit the anomalies too, so it has the smallest say.
    return [(coarse, 0.35), (_fit(core, _start(core, 12, 40, rng), FINE)[0], 0.15)], [(copula, 0.5)]


def fit_mixture_ensemble(cells: Cells, clean: bool, rng: np.random.Generator) -> MixtureEnsemble:
    """Fit to all rows of a clean reference, or to the core of a table that may hold anomalies."""
    normal_scores = NormalScores.fit(cells)
    views = (_fit_to_reference if clean else _fit_to_core)(cells, normal_scores.apply(cells), rng)
    if not cells.n_numbers:
        views = [(own, share / sum(share for _, share in views[0])) for own, share in views[0]], []
    # Student-t components resist outliers while they are fitted. Gaussian tails then tell far rows apart.
    members, ranked = (tuple(mixture.with_dof(np.inf) for mixture, _ in view) for view in views)
    return MixtureEnsemble(
        members, ranked, normal_scores if ranked else None, tuple(share for view in views for _, share in view)
    )


def fit_surrogate(cells: Cells, clean: bool, rng: np.random.Generator) -> Components:
    """One plain mixture of the normal rows, with no more components than they need, for saying what was expected."""
    rows, start = _core(cells.numbers_only(), rng)
    if _has_finer_structure(cells[rows], start, rng):
        rows = np.arange(len(cells)) if clean else rows
        start = _start(cells[rows], 8, 60, rng)
    return _consistency_corrected(_fit(cells[rows], start, SURROGATE)[0], cells).with_dof(np.inf)


def fit_coarse_and_fine(cells: Cells, rng: np.random.Generator) -> tuple[Components, Components]:
    """One component and many, each fitted to all the rows."""
    one = np.ones((1, len(cells)))
    many = _start(cells, 30, 20, rng)
    return _fit(cells, one, COARSE)[0], _fit(cells, many, CLEAN)[0]
