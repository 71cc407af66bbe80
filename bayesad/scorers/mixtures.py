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

SURVEY = EMConfig(dof=10, shrinkage=2, iterations=14)
RESISTANT = EMConfig(dof=2, shrinkage=4, iterations=8)
COARSE = EMConfig(dof=4, shrinkage=4, iterations=4)
FINE = EMConfig(dof=10, shrinkage=1, iterations=4)
PROBE = EMConfig(dof=10, shrinkage=0.5, iterations=5)
SURROGATE = EMConfig(dof=20, shrinkage=0.3, iterations=4)
CLEAN = EMConfig(dof=30, shrinkage=0.1, iterations=2)
CLEAN_COARSE = EMConfig(dof=6, shrinkage=1, iterations=4)
# Fewer rows than this are taken as one cluster.
MIN_CLUSTERED_ROWS = 30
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
        return np.sum([share * score for share, score in zip(self.shares, scores, strict=True)], axis=0)


def _fit(cells: Cells, responsibilities: np.ndarray, config: EMConfig) -> tuple[Components, np.ndarray]:
    return (fit_factors if cells.n_numbers > MAX_DENSE_COLUMNS else fit_mixture)(cells, responsibilities, config)


def _initial_memberships(
    cells: Cells, max_components: int, rows_per_component: int, rng: np.random.Generator
) -> np.ndarray:
    """Partition the rows to start EM, into as many components as their number and `MAX_ENTRIES` allow."""
    affordable = MAX_ENTRIES // max(cells.n_numbers, 1) ** 2 if cells.n_numbers <= MAX_DENSE_COLUMNS else 1
    return partition(cells, max(1, min(max_components, len(cells) // rows_per_component, affordable)), rng)


def _clusters(numbers: Cells, rng: np.random.Generator) -> np.ndarray:
    """Return the (G, n) memberships of the large clusters."""
    # A cluster needs three rows for each column.
    if not 0 < numbers.n_numbers <= min(MAX_DENSE_COLUMNS, len(numbers) / 3) or len(numbers) < MIN_CLUSTERED_ROWS:
        return np.ones((1, len(numbers)))
    return normal_clusters(*fit_mixture(numbers, _initial_memberships(numbers, 8, 8, rng), SURVEY))


def _core(numbers: Cells, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that may shape the model of normal, and their (G, rows) memberships of the normal clusters.

    Small clusters are left out. So are the rows of a large one that lie beyond a Gaussian's reach, up to an eighth
    and two more.
    """
    d = numbers.n_numbers
    if not d:
        return np.arange(len(numbers)), np.ones((1, len(numbers)))
    clusters = _clusters(numbers, rng)
    rows = np.flatnonzero(clusters.sum(axis=0) > 0.5)
    model, responsibilities = _fit(numbers[rows], clusters[:, rows], RESISTANT)
    _, distances, n_exact = model.log_joint(numbers[rows])
    reach = chdtri(d, 0.001) / chdtri(d, 0.5)
    assigned = responsibilities.argmax(axis=0)
    is_central = np.zeros(len(rows), bool)
    for k in np.unique(assigned):
        per_column = (distances[k] / np.maximum(n_exact, 1))[assigned == k]
        limit = max(reach * np.median(per_column), np.quantile(per_column, 1 - MIN_SHARE - 2 / (len(per_column) + 4)))
        # The tolerance keeps equal rows together whatever their last bits.
        is_central[assigned == k] = per_column <= limit * (1 + 1e-5)
    return rows[is_central], responsibilities[:, is_central]


def _finer_gain(cells: Cells, clusters: np.ndarray, rng: np.random.Generator) -> float:
    """Return the gain in held-out log likelihood per row from splitting the clusters, less its standard error."""
    left_out = rng.permutation(len(cells)) % 3 == 0
    train = cells[~left_out]
    split = _initial_memberships(train, len(clusters) + 4, 15, rng)
    if len(split) <= len(clusters):
        return 0.0

    def held_out_log_density(start: np.ndarray) -> np.ndarray:
        model = _fit(train, start, PROBE)[0]
        return normalise(model.log_joint(cells[left_out])[0])[1]

    coarse = held_out_log_density(clusters[:, ~left_out])
    gains = held_out_log_density(split) - coarse
    return float(gains.mean() - gains.std() / np.sqrt(len(gains)))


def _has_finer_structure(cells: Cells, clusters: np.ndarray, rng: np.random.Generator) -> bool:
    return _finer_gain(cells, clusters, rng) > MIN_GAIN


def _consistency_corrected(model: Components, cells: Cells) -> Components:
    """Undo the narrowing that trimming and heavy tails cause, so that the median distance is a Gaussian's."""
    log_joint, distances, n_exact = model.with_dof(COARSE.dof).log_joint(cells)
    assigned_distances = np.take_along_axis(distances, log_joint.argmax(axis=0)[None], axis=0)[0]
    medians = chdtri(np.maximum(np.arange(cells.n_numbers + 1), 1), 0.5)
    return model.widened(np.sqrt(max(np.median(assigned_distances / medians[n_exact]), 1)))


def _fit_to_reference(cells: Cells, ranks: Cells, rng: np.random.Generator) -> tuple[Members, Members]:
    """Fit mixtures to all the rows. Return those on the scaled cells, and those on the normal scores."""

    def fine(view: Cells) -> Components:
        return _fit(view, _initial_memberships(view, 40, 10, rng), CLEAN)[0]

    clusters = _clusters(cells.numbers_only(), rng)
    has_finer_structure = _has_finer_structure(cells, clusters, rng)
    first = fine(cells) if has_finer_structure else _fit(cells, clusters, CLEAN_COARSE)[0]
    copula = _fit(ranks, np.ones((1, len(ranks))), COARSE)[0]
    if len(cells) >= MANY_ROWS or cells.n_numbers > MAX_DENSE_COLUMNS:
        return [(first, 2 / 3)], [(copula, 1 / 3)]
    # With few rows one start is noisy, and the test of structure may have missed some.
    if has_finer_structure:
        return [(first, 0.25), (fine(cells), 0.25)], [(copula, 0.2), (fine(ranks), 0.3)]
    return [(first, 0.45), (fine(cells), 0.15)], [(copula, 0.25), (fine(ranks), 0.15)]


def _fit_to_core(cells: Cells, ranks: Cells, rng: np.random.Generator) -> tuple[Members, Members]:
    """Fit mixtures to the core of the scaled cells, and a copula to the normal scores of all the rows."""
    rows, clusters = _core(cells.numbers_only(), rng)
    core = cells[rows]
    coarse = _consistency_corrected(_fit(core, clusters, COARSE)[0], cells)
    copula = _fit(ranks, np.ones((1, len(ranks))), COARSE)[0]
    if not _has_finer_structure(core, clusters, rng):
        # Where a few clusters describe the rows, ranks add little but noise.
        return [(coarse, 0.8)], [(copula, 0.2)]
    # A fine mixture can fit the anomalies too, so it has the smallest say.
    fine = _fit(core, _initial_memberships(core, 12, 40, rng), FINE)[0]
    return [(coarse, 0.35), (fine, 0.15)], [(copula, 0.5)]


def fit_mixture_ensemble(cells: Cells, clean: bool, rng: np.random.Generator) -> MixtureEnsemble:
    """Fit to all rows of a clean reference, or to the core of a table that may hold anomalies."""
    normal_scores = NormalScores.fit(cells)
    fit_members = _fit_to_reference if clean else _fit_to_core
    on_cells, on_ranks = fit_members(cells, normal_scores.apply(cells), rng)
    if not cells.n_numbers:
        total = sum(share for _, share in on_cells)
        on_cells = [(mixture, share / total) for mixture, share in on_cells]
        on_ranks = []
    # Student-t components resist outliers while they are fitted. Gaussian tails then tell far rows apart.
    return MixtureEnsemble(
        members=tuple(mixture.with_dof(np.inf) for mixture, _ in on_cells),
        ranked=tuple(mixture.with_dof(np.inf) for mixture, _ in on_ranks),
        normal_scores=normal_scores if on_ranks else None,
        shares=tuple(share for _, share in on_cells + on_ranks),
    )


def fit_surrogate(cells: Cells, clean: bool, rng: np.random.Generator) -> Components:
    """Fit one mixture to the normal rows, with no more components than they need, for saying what was expected."""
    rows, start = _core(cells.numbers_only(), rng)
    if _has_finer_structure(cells[rows], start, rng):
        rows = np.arange(len(cells)) if clean else rows
        start = _initial_memberships(cells[rows], 8, 60, rng)
    return _consistency_corrected(_fit(cells[rows], start, SURROGATE)[0], cells).with_dof(np.inf)


def fit_coarse_and_fine(cells: Cells, rng: np.random.Generator) -> tuple[Components, Components]:
    """Fit a mixture of one component and a mixture of many, each to all the rows."""
    one = np.ones((1, len(cells)))
    many = _initial_memberships(cells, 30, 20, rng)
    return _fit(cells, one, COARSE)[0], _fit(cells, many, CLEAN)[0]
