"""Adaptive Metropolis-Hastings for a posterior of up to about a hundred parameters, with all walkers in one array.

The posterior is approximated by a mixture of Student-t distributions, at first one for each of its modes. Proposals are
preconditioned Crank-Nicolson steps that leave that mixture invariant, from small ones to independent draws. Nothing
is compiled, and no gradient is needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from bayesad.stats.mixture.density import normalise
from bayesad.stats.sampling.convergence import CHAINS, Convergence
from bayesad.stats.student import student_log_kernel

WALKERS = 80
DRAWS = 1000
# The degrees of freedom of the approximation's components.
DOF = 6.0
# Each cycle makes one proposal of each step size. A step of 1 is an independent draw.
STEPS = (1.0, 0.6, 0.25)
# If this share of independent draws is accepted, the smaller steps would add little, and are left out.
WELL_APPROXIMATED = 0.6
# The cycles in each warm-up run, after which the approximation is fitted again.
WARM_UPS = (12, 16, 24)
MAX_THIN = 16

type LogDensity = Callable[[np.ndarray], np.ndarray]
"""From (m, d) points to m log densities, which are minus infinity outside the support."""


class Mode(NamedTuple):
    """A Laplace approximation."""

    centre: np.ndarray
    covariance: np.ndarray
    log_mass: float


def _evaluate(log_density: LogDensity, points: np.ndarray) -> np.ndarray:
    """Return the log density at the points, in batches, with minus infinity wherever it is not finite."""
    with np.errstate(all="ignore"):
        batches = np.split(points, range(WALKERS, len(points), WALKERS))
        values = np.concatenate([log_density(batch) for batch in batches])
    return np.where(np.isfinite(values), values, -np.inf)


def _conditional_sds(log_density: LogDensity, point: np.ndarray) -> np.ndarray:
    """Estimate each parameter's standard deviation given the others, from the curvature at `point`."""
    sds = np.full(len(point), 1e-3)
    for _ in range(3):
        log_densities = _evaluate(log_density, np.r_[[point], point + np.diag(sds / 4), point - np.diag(sds / 4)])
        second_differences = np.abs(2 * log_densities[0] - log_densities[1:].reshape(2, -1).sum(axis=0))
        sds = np.where(
            np.isfinite(second_differences), np.minimum(sds / 4 / np.sqrt(second_differences + 1e-14), 2), sds / 10
        )
    return sds


def find_mode(log_density: LogDensity, start: np.ndarray) -> Mode:
    """Find the mode that is uphill from `start` by BFGS. The density at `start` must be positive."""
    centre = start
    d = len(start)
    nudges = 1e-4 * np.r_[np.zeros((1, d)), np.eye(d), -np.eye(d)]
    for _ in range(2):
        sds = _conditional_sds(log_density, centre)

        def loss_and_gradient(
            step: np.ndarray, centre: np.ndarray = centre, sds: np.ndarray = sds
        ) -> tuple[float, np.ndarray]:
            log_densities = _evaluate(log_density, centre + sds * (step + nudges))
            if not np.isfinite(log_densities).all():
                return 1e15, np.zeros(d)
            return -log_densities[0], (log_densities[d + 1 :] - log_densities[1 : d + 1]) / 2e-4

        centre = (
            centre + sds * minimize(loss_and_gradient, np.zeros(d), jac=True, options={"gtol": 3e-3, "maxiter": 200}).x
        )
    return _laplace(log_density, centre)


def _laplace(log_density: LogDensity, centre: np.ndarray) -> Mode:
    """Return the Laplace approximation at `centre`, with a Hessian by central differences."""
    d = len(centre)
    sds = _conditional_sds(log_density, centre)
    first, second = np.triu_indices(d)
    steps = np.diag(0.1 * sds)
    both = steps[first] + steps[second]
    log_densities = _evaluate(log_density, centre + np.r_[np.zeros((1, d)), both, -both])
    second_differences = np.zeros((d, d))
    second_differences[first, second] = second_differences[second, first] = 2 * log_densities[0] - log_densities[
        1:
    ].reshape(2, -1).sum(axis=0)
    hessian = np.eye(d)
    if np.isfinite(second_differences).all():
        hessian = (
            second_differences - np.add.outer(second_differences.diagonal(), second_differences.diagonal()) / 4
        ) * 50
    curvatures, axes = np.linalg.eigh(hessian)
    root = sds[:, None] * axes / np.sqrt(np.maximum(np.abs(curvatures), 1e-7))
    return Mode(centre, root @ root.T, float(log_densities[0] + np.linalg.slogdet(root)[1]))


def _draw_components(probabilities: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `size` labels from (k, size) or (k, 1) probabilities."""
    return (probabilities.cumsum(axis=0)[:-1] < rng.random(size)).sum(axis=0)


@dataclass(frozen=True)
class _Approximation:
    """A Student-t mixture, with (k,) weights, (k, d) centres and (k, d, d) Cholesky factors of its scale matrices."""

    weights: np.ndarray
    centres: np.ndarray
    roots: np.ndarray

    @classmethod
    def of(cls, modes: Sequence[Mode], draws: np.ndarray | None = None) -> Self:
        """Build a mixture with a component at each mode, and one more that is fitted to `draws` if there are any."""
        weights = 0.8 * softmax([mode.log_mass for mode in modes]) + 0.2 / len(modes)
        centres = [mode.centre for mode in modes]
        covariances = [mode.covariance for mode in modes]
        if draws is not None:
            trust = 1 / (1 + 8 * draws.shape[1] / len(draws))
            blended = trust * np.atleast_2d(np.cov(draws.T)) + (1 - trust) * covariances[weights.argmax()]
            weights = np.r_[0.35 * weights, 0.65]
            centres = [*centres, draws.mean(axis=0)]
            covariances = [*covariances, blended]
        return cls(weights, np.array(centres), np.linalg.cholesky(np.array(covariances)))

    @cached_property
    def _whiteners(self) -> tuple[np.ndarray, np.ndarray]:
        """The components' whitening matrices, and their log weights less their log determinants."""
        return np.linalg.inv(self.roots).swapaxes(1, 2), np.log(self.weights) - np.linalg.slogdet(self.roots)[1]

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the (k, m) squared distances and responsibilities, and the (m,) log density up to a constant."""
        whiteners, log_scales = self._whiteners
        squares = (((points - self.centres[:, None]) @ whiteners) ** 2).sum(axis=2)
        log_terms = log_scales[:, None] + student_log_kernel(squares, DOF, points.shape[1])
        responsibilities, log_density = normalise(log_terms)
        return squares, responsibilities, log_density

    def propose(self, points: np.ndarray, step: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return proposals, and their log Hastings correction: the approximation's density ratio of old to new."""
        m, d = points.shape
        squares, responsibilities, old_log_density = self.at(points)
        if step < 1:
            # The component and the latent scale are drawn given the current point.
            component = _draw_components(responsibilities, m, rng)
            variances = (DOF + squares[component, np.arange(m)]) / rng.chisquare(DOF + d, m)
        else:
            component = _draw_components(self.weights[:, None], m, rng)
            variances = DOF / rng.chisquare(DOF, m)
        noise = (self.roots[component] @ rng.standard_normal((m, d, 1)))[..., 0] * np.sqrt(variances)[:, None]
        proposals = self.centres[component] + np.sqrt(1 - step**2) * (points - self.centres[component]) + step * noise
        return proposals, old_log_density - self.at(proposals)[2]


@dataclass
class Walkers:
    """An adaptive Metropolis-Hastings sampler that moves `WALKERS` walkers at once.

    `log_density` takes the points and (m, n_latent) latent variables, which `refresh` redraws given the points.
    """

    log_density: Callable[[np.ndarray, np.ndarray], np.ndarray]
    modes: Sequence[Mode]
    rng: np.random.Generator
    n_latent: int = 0
    refresh: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray] | None = None

    _points: np.ndarray = field(init=False)
    _latents: np.ndarray = field(init=False)
    _steps: tuple[float, ...] = STEPS
    _independent_acceptance: float = 0.0

    def _log_densities(self, points: np.ndarray) -> np.ndarray:
        return _evaluate(lambda batch: self.log_density(batch, self._latents), points)

    def _run(self, approximation: _Approximation, draws: int, thin: int) -> tuple[np.ndarray, np.ndarray]:
        """Advance the walkers, and return their (walkers, draws, ...) parameters and latent variables."""
        points = self._points
        log_densities = self._log_densities(self._points)
        kept_points = np.empty((WALKERS, draws, points.shape[1]))
        kept_latents = np.empty((WALKERS, draws, self.n_latent), np.float32)
        self._independent_acceptance = 0.0
        for cycle in range(draws * thin):
            for step in self._steps:
                proposals, log_correction = approximation.propose(points, step, self.rng)
                new_log_densities = self._log_densities(proposals)
                accept = log_densities + np.log(self.rng.random(WALKERS)) < new_log_densities + log_correction
                points[accept] = proposals[accept]
                log_densities[accept] = new_log_densities[accept]
                if step == 1:
                    self._independent_acceptance += accept.mean() / (draws * thin)
            if self.refresh:
                self._latents = self.refresh(points, self._latents, self.rng)
                log_densities = self._log_densities(points)
            kept_points[:, cycle // thin] = points
            kept_latents[:, cycle // thin] = self._latents
        return kept_points, kept_latents

    def _start(self, approximation: _Approximation) -> None:
        """Start each walker by importance resampling of several draws from the approximation (the Gumbel-max trick)."""
        best = max(self.modes, key=lambda mode: mode.log_mass).centre
        self._points = np.tile(best, (WALKERS, 1))
        self._latents = np.zeros((WALKERS, self.n_latent))
        best_keys = np.full(WALKERS, -np.inf)
        for _ in range(8):
            proposals = approximation.propose(self._points, 1.0, self.rng)[0]
            keys = self._log_densities(proposals) - approximation.at(proposals)[2] + self.rng.gumbel(size=WALKERS)
            self._points[keys > best_keys] = proposals[keys > best_keys]
            best_keys = np.maximum(keys, best_keys)

    def sample(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray, Convergence]:
        """Return draws of the parameters and of the latent variables, and their convergence.

        The thinning doubles until they converge, up to `MAX_THIN`. Each chain is a quarter of the walkers, end to end.
        """
        approximation = _Approximation.of(self.modes)
        self._start(approximation)
        for cycles in WARM_UPS:
            pilot = self._run(approximation, cycles, 1)[0][:, cycles // 3 :]
            approximation = _Approximation.of(self.modes, pilot.reshape(-1, len(names)))
            is_easy = self._independent_acceptance > WELL_APPROXIMATED and not self.refresh
            self._steps = STEPS[:1] if is_easy else STEPS
        for thin in 2 ** np.arange(MAX_THIN.bit_length()):
            points, latents = self._run(approximation, CHAINS * DRAWS // WALKERS, int(thin))
            points = points.reshape(CHAINS * DRAWS, len(names))
            latents = latents.reshape(CHAINS * DRAWS, self.n_latent)
            convergence = Convergence.of(dict(zip(names, points.T.reshape(-1, CHAINS, DRAWS), strict=True)))
            if convergence.met:
                break
            approximation = _Approximation.of(self.modes, points)
            self._steps = STEPS
        return points, latents, convergence
