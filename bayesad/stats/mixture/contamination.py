"""The contamination mixture by EM: Gaussian clusters, and a wide Student-t for the rows that belong to none.

Each row is judged by the posterior predictive of the other rows, so no component gains by fitting a few rows closely,
and the log-likelihood is the leave-one-out score that WAIC estimates. The starts are deterministic, and some have a
high breakdown point, so the fit needs no seed and a group of outliers cannot mask itself.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import digamma

from bayesad.stats.cells import Cells
from bayesad.stats.mixture.density import normalise
from bayesad.stats.mixture.em import first_guess, kept_correlation, weighted_moments
from bayesad.stats.mixture.mixture import Mixture, whitener_of
from bayesad.stats.robust.covariance import starting_distances
from bayesad.stats.student import student_log_density
from bayesad.stats.two_groups import PRIOR_RATE

MAX_CLUSTERS = 5
WIDE_DOF = 6.0
# The least variance in any direction, in squared column scales.
VARIANCE_FLOOR = 2e-4
# Every start gets TRIAL_ITERATIONS, and the best one then gets up to MAX_ITERATIONS more.
TRIAL_ITERATIONS = 4
MAX_ITERATIONS = 25
# Iterations stop when they gain fewer nats than this.
TOLERANCE = 0.05
MIN_CLUSTER_ROWS = 2.5


@dataclass(frozen=True)
class ContaminationFit:
    """A fitted mixture of K clusters, the largest first, and then the wide component.

    Attributes
    ----------
    mixture : the posterior predictive of a new row
    widening : the wide component's scale matrix over the largest cluster's
    log_joint : (K + 1, n) the leave-one-out log of each component's weight times its density, at each fitted row
    distances : (K + 1, n) the leave-one-out squared distances
    """

    mixture: Mixture
    widening: float
    log_joint: np.ndarray
    distances: np.ndarray

    @cached_property
    def _normalised(self) -> tuple[np.ndarray, np.ndarray]:
        return normalise(self.log_joint)

    @property
    def shares(self) -> np.ndarray:
        """The (K + 1, n) responsibilities."""
        return self._normalised[0]

    @property
    def log_likelihood(self) -> float:
        return float(self._normalised[1].sum())

    @property
    def n_clusters(self) -> int:
        return len(self.log_joint) - 1

    @property
    def n_large(self) -> int:
        """How many clusters count as normal. One with under a third of the largest one's rows is a minority."""
        return int(np.count_nonzero(3 * self.mixture.weights[:-1] > self.mixture.weights[0]))

    @property
    def is_scatter(self) -> np.ndarray:
        """Which components are scattered rows and no cluster: the wide one, and any minority that is about as wide."""
        d = self.mixture.means.shape[1]
        places = np.arange(self.n_clusters + 1)
        is_wide = self.mixture.log_dets - self.mixture.log_dets[0] > d * np.log(_least_widening(d))
        return is_wide & (places >= self.n_large) | (places == self.n_clusters)

    @property
    def log_evidence(self) -> float:
        """The leave-one-out log-likelihood, less BIC's penalty for the mean and weight of each cluster."""
        n_parameters = self.n_clusters * (self.mixture.means.shape[1] + 1)
        return self.log_likelihood - n_parameters * np.log(self.log_joint.shape[1]) / 2


def _cluster_moments(
    cells: Cells, responsibilities: np.ndarray, previous: Mixture | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the clusters' means and covariances, and how many rows each covariance is worth with its prior.

    The prior of a smaller cluster's covariance has the shape of the largest one's.
    """
    d = cells.n_numbers
    sizes = responsibilities.sum(axis=1)
    has_hidden = not cells.is_exact.all()
    means = np.empty((len(responsibilities), d))
    covariances = np.empty((len(responsibilities), d, d))
    for k, members in enumerate(responsibilities):
        guess = None
        if has_hidden:
            guess = (previous.means[k], previous.precisions[k]) if previous else first_guess(cells, members)
        means[k], covariances[k] = weighted_moments(cells, members, np.ones(len(cells)), guess)
    covariances[:1] *= kept_correlation(covariances[:1], sizes[:1], d / (2 * sizes[:1] + d))
    floor = VARIANCE_FLOOR + cells.rounding_variance
    covariances += (1e-9 * covariances.diagonal(axis1=1, axis2=2) + floor)[:, None] * np.eye(d)
    effective_sizes = sizes + 2 + d + d**2 / 4
    effective_sizes[0] = max(sizes[0], 2)
    for k in range(1, len(responsibilities)):
        relative_size = np.trace(np.linalg.solve(covariances[0], covariances[k])) / d
        prior = covariances[0] * (sizes[k] * relative_size + 2) / (sizes[k] + 2)
        covariances[k] += (prior - covariances[k]) * (1 - sizes[k] / effective_sizes[k])
    return means, covariances, effective_sizes


def _least_widening(d: int) -> float:
    """Return the least factor on a cluster's covariance at which a wider component can be told from it."""
    return (1 + 2.5 / d**0.5) ** 2


def _widening(distances: np.ndarray, dims: np.ndarray, responsibilities: np.ndarray, d: int) -> float:
    """Estimate the wide component's factor from the mean log distance of its rows, which resists one wild value."""
    expected = digamma(dims / 2) - digamma(WIDE_DOF / 2) + np.log(WIDE_DOF)
    log_factors = np.log(np.maximum(distances, 1e-9)) - expected
    # The prior is worth one row at twice the least variance.
    least = _least_widening(d)
    return float(
        max(np.exp((responsibilities @ log_factors + np.log(2 * least)) / (responsibilities.sum() + 1)), least)
    )


def _iterate(cells: Cells, responsibilities: np.ndarray, previous: Mixture | None) -> ContaminationFit:
    """Take one M step from the (K + 1, n) responsibilities, and then a leave-one-out E step."""
    n, d = cells.values.shape
    sizes = responsibilities[:-1].sum(axis=1)
    order = np.argsort(-sizes, kind="stable")[: max(np.count_nonzero(sizes >= MIN_CLUSTER_ROWS), 1)]
    members = responsibilities[order]
    sizes = sizes[order]
    has_same_clusters = previous is not None and np.array_equal(order, np.arange(len(previous.weights) - 1))
    means, covariances, effective_sizes = _cluster_moments(cells, members, previous if has_same_clusters else None)
    whiteners = np.array([whitener_of(covariance) for covariance in covariances])
    gaussians = Mixture(np.ones(len(order)), means, whiteners, np.full(len(order), np.inf))
    distances, hidden_log_dets, n_exact = gaussians.distances(cells)
    dims = np.maximum(n_exact, 1)

    # The Sherman-Morrison formula takes each row out of its clusters' means and covariances.
    shift = sizes[:, None] / np.maximum(sizes[:, None] - members, 0.5)
    remaining = 1 - members / effective_sizes[:, None]
    unexplained = np.maximum(1 - members * shift * distances / effective_sizes[:, None], 0.02)
    dofs = np.maximum(effective_sizes - d, WIDE_DOF + 2)
    inflation = (1 + 1 / sizes) * np.maximum(effective_sizes / dofs, 1)
    distances = shift**2 * distances * remaining / unexplained / inflation[:, None]
    log_dets = (gaussians.log_dets[:, None] - hidden_log_dets) + np.log(unexplained)
    log_dets += dims * np.log(inflation[:, None] / remaining)

    widening = _widening(distances[0], dims, responsibilities[-1], d)
    distances = np.vstack([distances, distances[0] / widening])
    log_dets = np.vstack([log_dets, log_dets[0] + dims * np.log(widening)])
    dofs = np.r_[dofs, WIDE_DOF]
    # The wide component's share has a Beta prior whose mean is the default prior rate.
    rate = min((responsibilities[-1].sum() + 0.5) / (n + 0.5 / PRIOR_RATE), 0.45)
    weights = np.r_[(1 - rate) * sizes / sizes.sum(), rate]
    common_dims = d if (dims == d).all() else dims
    log_joint = student_log_density(distances, dofs[:, None], common_dims) - log_dets / 2 + np.log(weights)[:, None]
    whiteners = whiteners / np.sqrt(inflation)[:, None, None]
    mixture = Mixture(weights, np.r_[means, means[:1]], np.r_[whiteners, whiteners[:1] / np.sqrt(widening)], dofs)
    return ContaminationFit(mixture, widening, log_joint, distances)


def _improved(cells: Cells, fit: ContaminationFit, iterations: int) -> ContaminationFit:
    for _ in range(iterations):
        previous = fit
        fit = _iterate(cells, fit.shares, fit.mixture)
        if abs(fit.log_likelihood - previous.log_likelihood) < TOLERANCE:
            break
    return fit


def _best_of_starts(cells: Cells, starts: list[np.ndarray]) -> ContaminationFit:
    """Try each start briefly, and go on with the likeliest of the fits that keep the most clusters."""
    trials = [_improved(cells, _iterate(cells, start, None), TRIAL_ITERATIONS) for start in starts]
    max_clusters = max(trial.n_clusters for trial in trials)
    best = max((trial for trial in trials if trial.n_clusters == max_clusters), key=lambda trial: trial.log_likelihood)
    return _improved(cells, best, MAX_ITERATIONS)


def _top_rows(values: np.ndarray, share: float) -> np.ndarray:
    """Return the mask of about that share of the rows, the highest. Rows that differ only by rounding stay together."""
    limit = np.quantile(values, 1 - share)
    return values > limit + 1e-5 * abs(limit)


def _new_cluster_rows(points: np.ndarray, fit: ContaminationFit) -> Iterator[np.ndarray]:
    """Yield masks of rows that may form one more cluster."""
    # The first candidate is the rows that the wide component explains best.
    wide_log_odds = fit.log_joint[-1] - fit.log_joint[:-1].max(axis=0)
    yield _top_rows(wide_log_odds, np.clip(3 / len(points), fit.mixture.weights[-1], 0.75))
    # Each cluster is split across its longest axis, and gives the half with the longer tail.
    for k, members in enumerate(fit.shares[:-1]):
        offsets = points - fit.mixture.means[k]
        projections = offsets @ np.linalg.eigh(fit.mixture.precisions[k])[1][:, 0]
        yield (members > 0.5) & (projections * np.sign(members @ projections**3) > 0)
    if fit.n_clusters > 1:
        return
    # The third moments of the whitened rows point towards a shifted minority.
    whitened = fit.mixture.whitened(0, points - fit.mixture.means[0])
    whitened /= np.maximum(np.linalg.norm(whitened, axis=1, keepdims=True) / (4 + np.sqrt(points.shape[1])), 1)
    whitened -= whitened.mean(axis=0)
    projections = whitened @ ((whitened**2).sum(axis=1) @ whitened)
    yield _top_rows(projections, 0.06)
    yield _top_rows(projections, 0.2)
    for distances in starting_distances(points):
        yield _top_rows(distances, 0.4)


def fit_contamination(cells: Cells) -> list[ContaminationFit]:
    """Return the fits with one cluster, two, and so on while the evidence grows. `cells` are scaled numbers."""
    points = np.clip(np.nan_to_num(cells.values), -50, 50)
    outer = [_top_rows(distances, 0.35) for distances in starting_distances(points)]
    fits = [_best_of_starts(cells, [np.array([~rows, rows], float) for rows in outer])]
    while len(fits) < MAX_CLUSTERS and (len(fits) == 1 or fits[-1].log_evidence > fits[-2].log_evidence):
        responsibilities = fits[-1].shares
        # A row that is wild for every cluster stays wide, since it would take over the new one.
        is_wild = fits[-1].distances[:-1].min(axis=0) > 1e4
        candidates = [rows & ~is_wild for rows in _new_cluster_rows(points, fits[-1])]
        starts = [np.vstack([responsibilities[:-1] * ~rows, rows, responsibilities[-1] * ~rows]) for rows in candidates]
        fits.append(_best_of_starts(cells, starts))
        if fits[-1].n_clusters < len(fits):
            break
    return fits
