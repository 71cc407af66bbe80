"""Methods that rebuild a row from a summary of the normal ones, and score the residual."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from bayesad.records import saved_as
from bayesad.scorers.builtin.kernels import squared_distances
from bayesad.scorers.points import some_rows
from bayesad.stats.mixture.em import VARIANCE_FLOOR

MAX_ROWS = 5000
MAX_EXPLAINED = 0.95
MIN_PER_PATTERN = 4


def _training_points(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.clip(some_rows(points, MAX_ROWS, rng), -20, 20)


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


@saved_as("scorer/principal_components")
@dataclass(frozen=True)
class PrincipalComponents:
    """Probabilistic PCA: `variances` along the (k, d) `directions`, and `noise` in every other."""

    mean: np.ndarray
    directions: np.ndarray
    variances: np.ndarray
    noise: float

    def reconstruct(self, points: np.ndarray) -> np.ndarray:
        return self.mean + (points - self.mean) @ self.directions.T @ self.directions

    def score(self, points: np.ndarray) -> np.ndarray:
        along = (points - self.mean) @ self.directions.T
        residuals = points - self.mean - along @ self.directions
        return ((along**2 / self.variances).sum(axis=1) + (residuals**2).sum(axis=1) / self.noise) / 2


def _held_out_losses(trial: Any, test: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each rank from 0, the mean deviance of `test` under a scikit-learn PCA, and the noise variance."""
    d = test.shape[1]
    variances = trial.explained_variance_ + VARIANCE_FLOOR
    centred = test - trial.mean_
    ranks = np.arange(len(variances) - 1 if len(variances) < d else d)
    along = np.r_[0, ((centred @ trial.components_.T) ** 2).mean(axis=0)]
    unexplained = trial.explained_variance_.sum() - np.r_[0, trial.explained_variance_].cumsum()[ranks]
    noises = unexplained / (d - ranks) + VARIANCE_FLOOR
    losses = np.r_[0, np.log(variances) + along[1:] / variances].cumsum()[ranks]
    losses += (d - ranks) * np.log(noises) + ((centred**2).sum(axis=1).mean() - along.cumsum()[ranks]) / noises
    return losses, noises


def fit_pca(points: np.ndarray, clean: bool, rng: np.random.Generator) -> PrincipalComponents:
    """Fit at the rank that best predicts held-out rows. In wide data the rank stops at 95% of the variance."""
    from sklearn.decomposition import PCA

    points = _training_points(points, rng)
    d = points.shape[1]
    left_out = rng.permutation(len(points)) % 4 == 0
    solver = "covariance_eigh" if len(points) > 2 * d else "full"
    with np.errstate(invalid="ignore"):  # Constant columns have no share of variance to explain.
        trial = PCA(svd_solver=solver).fit(points[~left_out])
        whole = PCA(svd_solver=solver).fit(points)
    losses, noises = _held_out_losses(trial, points[left_out])
    rank = int(losses.argmin())
    if d > 100:
        rank = min(rank, int(np.searchsorted(whole.explained_variance_ratio_.cumsum(), MAX_EXPLAINED)) + 1)
    noise = max(whole.explained_variance_[rank:].sum() / (d - rank), noises[rank]) + VARIANCE_FLOOR
    return PrincipalComponents(
        mean=whole.mean_,
        directions=whole.components_[:rank],
        variances=whole.explained_variance_[:rank] + VARIANCE_FLOOR,
        noise=noise,
    )


@saved_as("scorer/autoencoder")
@dataclass(frozen=True)
class Autoencoder:
    """A network with a narrow middle. Its tanh layers saturate, so it cannot follow a row far outside the data."""

    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]

    def reconstruct(self, points: np.ndarray) -> np.ndarray:
        for weights, biases in zip(self.weights[:-1], self.biases, strict=False):
            points = np.tanh(points @ weights + biases)
        return points @ self.weights[-1] + self.biases[-1]

    def score(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points - self.reconstruct(points), axis=1)


def fit_autoencoder(points: np.ndarray, clean: bool, rng: np.random.Generator) -> Autoencoder:
    from sklearn.neural_network import MLPRegressor

    points = _training_points(points, rng).astype(np.float32)
    n, d = points.shape
    bottleneck = int(np.clip(points.shape[1] // 2, 1, 64))
    width = int(np.clip(2 * d, 32, 192))
    batch = min(n, 128)
    layers = (width, bottleneck, width) if d <= 100 else (bottleneck,)
    epochs = int(np.clip(1200 * batch / n, 20, 400))
    network = MLPRegressor(
        hidden_layer_sizes=layers, activation="tanh", batch_size=batch, max_iter=epochs, random_state=_seed(rng)
    )
    network.set_params(learning_rate_init=0.005 if d <= 100 else 0.002)
    network.fit(points, points if d > 1 else points[:, 0])
    return Autoencoder(tuple(network.coefs_), tuple(network.intercepts_))


@saved_as("scorer/hopfield")
@dataclass(frozen=True)
class Hopfield:
    """A continuous Hopfield network, which draws a row towards the stored patterns nearest to it."""

    patterns: np.ndarray
    temperature: float
    recalls: int = 3

    def reconstruct(self, points: np.ndarray) -> np.ndarray:
        for _ in range(self.recalls):
            points = softmax(-squared_distances(points, self.patterns) / self.temperature, axis=1) @ self.patterns
        return points

    def score(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points - self.reconstruct(points), axis=1)


def fit_hopfield(points: np.ndarray, clean: bool, rng: np.random.Generator) -> Hopfield:
    """Fit a network whose patterns are the k-means centres of small groups of rows, so that no row is stored."""
    from sklearn.cluster import KMeans

    points = _training_points(points, rng)
    n_clusters = int(np.clip(len(points) // (12 if clean else 40), 1, 200))
    kmeans = KMeans(n_clusters, max_iter=20, random_state=_seed(rng)).fit(points)
    sizes = np.bincount(kmeans.labels_, minlength=kmeans.n_clusters)
    is_kept = sizes >= min(max(MIN_PER_PATTERN, 0 if clean else sizes.mean() / 2), sizes.max())
    return Hopfield(kmeans.cluster_centers_[is_kept].round(9), max(kmeans.inertia_ / len(points) / 4, 1e-6))
