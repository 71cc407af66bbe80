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

WALKERS = 80
DRAWS = 1000
DOF = 6.0
STEPS = (1.0, 0.6, 0.25)
WARM_UPS = (12, 16, 24)
MAX_THIN = 16

type LogDensity = Callable[[np.ndarray], np.ndarray]
"""From (m, d) points to m log densities, which are minus infinity outside the support."""


class Mode(NamedTuple):
    """A Laplace approximation."""

    centre: np.ndarray
    covariance: np.ndarray
    log_mass: float


def _finite(log_density: LogDensity, points: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        values = np.concatenate([log_density(own) for own in np.split(points, range(WALKERS, len(points), WALKERS))])
    return np.where(np.isfinite(values), values, -np.inf)


def _widths(log_density: LogDensity, point: np.ndarray) -> np.ndarray:
    """About each parameter's deviation, given the others."""
    widths = np.full(len(point), 1e-3)
    for _ in range(3):
        heights = _finite(log_density, np.r_[[point], point + np.diag(widths / 4), point - np.diag(widths / 4)])
        drops = np.abs(2 * heights[0] - heights[1:].reshape(2, -1).sum(axis=0))
        widths = np.where(np.isfinite(drops), np.minimum(widths / 4 / np.sqrt(drops + 1e-14), 2), widths / 10)
    return widths


def find_mode(log_density: LogDensity, start: np.ndarray) -> Mode:
    """The one that is uphill from `start`, which must be possible."""
    centre = start
    d = len(start)
    nudges = 1e-4 * np.r_[np.zeros((1, d)), np.eye(d), -np.eye(d)]
    for _ in range(2):
        widths = _widths(log_density, centre)

        def descent(
            step: np.ndarray, centre: np.ndarray = centre, widths: np.ndarray = widths
        ) -> tuple[float, np.ndarray]:
            heights = _finite(log_density, centre + widths * (step + nudges))
            if not np.isfinite(heights).all():
                return 1e15, np.zeros(d)
            return -heights[0], (heights[d + 1 :] - heights[1 : d + 1]) / 2e-4

        centre = centre + widths * minimize(descent, np.zeros(d), jac=True, options={"gtol": 3e-3, "maxiter": 200}).x
    widths = _widths(log_density, centre)
    first, second = np.triu_indices(d)
    steps = np.diag(0.1 * widths)
    both = steps[first] + steps[second]
    heights = _finite(log_density, centre + np.r_[np.zeros((1, d)), both, -both])
    drops = np.zeros((d, d))
    drops[first, second] = drops[second, first] = 2 * heights[0] - heights[1:].reshape(2, -1).sum(axis=0)
    hessian = (
        (drops - np.add.outer(drops.diagonal(), drops.diagonal()) / 4) * 50 if np.isfinite(drops).all() else np.eye(d)
    )
    curvatures, axes = np.linalg.eigh(hessian)
    root = widths[:, None] * axes / np.sqrt(np.maximum(np.abs(curvatures), 1e-7))
    return Mode(centre, root @ root.T, float(heights[0] + np.linalg.slogdet(root)[1]))


@dataclass(frozen=True)
class _Approximation:
    """(k,) weights, (k, d) centres and (k, d, d) roots of the scale matrices."""

    weights: np.ndarray
    centres: np.ndarray
    roots: np.ndarray

    @classmethod
    def of(cls, modes: Sequence[Mode], draws: np.ndarray | None = None) -> Self:
        weights = 0.8 * softmax([own.log_mass for own in modes]) + 0.2 / len(modes)
        centres = [own.centre for own in modes]
        covariances = [own.covariance for own in modes]
        if draws is not None:
            trust = 1 / (1 + 8 * draws.shape[1] / len(draws))
            own = trust * np.atleast_2d(np.cov(draws.T)) + (1 - trust) * covariances[weights.argmax()]
            weights = np.r_[0.35 * weights, 0.65]
            centres = [*centres, draws.mean(axis=0)]
            covariances = [*covariances, own]
        return cls(weights, np.array(centres), np.linalg.cholesky(np.array(covariances)))

    @cached_property
    def _whiteners(self) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.inv(self.roots).swapaxes(1, 2), np.log(self.weights) - np.linalg.slogdet(self.roots)[1]

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (k, m) squared distances and shares of the components, and the (m,) log density up to a constant."""
        whiteners, log_scales = self._whiteners
        squares = (((points - self.centres[:, None]) @ whiteners) ** 2).sum(axis=2)
        return squares, *normalise(log_scales[:, None] - (DOF + points.shape[1]) / 2 * np.log1p(squares / DOF))

    def propose(self, points: np.ndarray, step: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """New points, and the log of the approximation's density at the old ones over that at the new."""
        m, d = points.shape
        squares, shares, before = self.at(points)
        shares = shares if step < 1 else self.weights[:, None]
        own = (shares.cumsum(axis=0)[:-1] < rng.random(m)).sum(axis=0)
        variances = (DOF + squares[own, np.arange(m)] * (step < 1)) / rng.chisquare(DOF + d * (step < 1), m)
        noise = (self.roots[own] @ rng.standard_normal((m, d, 1)))[..., 0] * np.sqrt(variances)[:, None]
        moved = self.centres[own] + np.sqrt(1 - step**2) * (points - self.centres[own]) + step * noise
        return moved, before - self.at(moved)[2]


@dataclass
class Walkers:
    """The parameters' log density may also depend on (m, n_latent) variables, which `refresh` redraws given them."""

    log_density: Callable[[np.ndarray, np.ndarray], np.ndarray]
    modes: Sequence[Mode]
    rng: np.random.Generator
    n_latent: int = 0
    refresh: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray] | None = None

    _points: np.ndarray = field(init=False)
    _latents: np.ndarray = field(init=False)

    def _heights(self, points: np.ndarray) -> np.ndarray:
        return _finite(lambda own: self.log_density(own, self._latents), points)

    def _run(self, approximation: _Approximation, draws: int, thin: int) -> tuple[np.ndarray, np.ndarray]:
        """(walkers, draws, ...) parameters and latent variables."""
        points = self._points
        heights = self._heights(self._points)
        kept = np.empty((WALKERS, draws, points.shape[1])), np.empty((WALKERS, draws, self.n_latent), np.float32)
        for cycle in range(draws * thin):
            for step in STEPS:
                moved, gain = approximation.propose(points, step, self.rng)
                new = self._heights(moved)
                accept = heights + np.log(self.rng.random(WALKERS)) < new + gain
                points[accept] = moved[accept]
                heights[accept] = new[accept]
            if self.refresh:
                self._latents = self.refresh(points, self._latents, self.rng)
                heights = self._heights(points)
            kept[0][:, cycle // thin] = points
            kept[1][:, cycle // thin] = self._latents
        return kept

    def _start(self, approximation: _Approximation) -> None:
        """Each walker takes one of several draws from the approximation, by their importance weights."""
        best = max(self.modes, key=lambda own: own.log_mass).centre
        self._points, self._latents = np.tile(best, (WALKERS, 1)), np.zeros((WALKERS, self.n_latent))
        top = np.full(WALKERS, -np.inf)
        for _ in range(8):
            moved = approximation.propose(self._points, 1.0, self.rng)[0]
            keys = self._heights(moved) - approximation.at(moved)[2] + self.rng.gumbel(size=WALKERS)
            self._points[keys > top] = moved[keys > top]
            top = np.maximum(keys, top)

    def sample(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray, Convergence]:
        """Draws of the parameters and of the latent variables. Each chain is a quarter of the walkers, end to end."""
        self._start(approximation := _Approximation.of(self.modes))
        for cycles in WARM_UPS:
            pilot = self._run(approximation, cycles, 1)[0][:, cycles // 3 :]
            approximation = _Approximation.of(self.modes, pilot.reshape(-1, len(names)))
        for thin in 2 ** np.arange(MAX_THIN.bit_length()):
            runs = self._run(approximation, CHAINS * DRAWS // WALKERS, int(thin))
            points, latents = (own.reshape(CHAINS * DRAWS, own.shape[2]) for own in runs)
            convergence = Convergence.of(dict(zip(names, points.T.reshape(-1, CHAINS, DRAWS), strict=True)))
            if convergence.met:
                break
            approximation = _Approximation.of(self.modes, points)
        return points, latents, convergence
