"""A regression's posterior: its modes, and draws in which the entities' intercepts follow the other parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bayesad.stats.glm.model import GLM, GLMDraws, Observed
from bayesad.stats.sampling.convergence import Convergence
from bayesad.stats.sampling.metropolis import Mode, Walkers, find_mode

SUBSETS = 60
CONCENTRATIONS = 4
CLIMBED = 4
MAX_START_ROWS = 500
# A mode with this much less log mass than the best is dropped.
NEGLIGIBLE = 10.0
STARTS = {"dof": np.log(4), "overdispersion": np.log(0.5), "entity_sd": np.log(0.3), "p": -1.0}


@dataclass(frozen=True)
class _Posterior:
    """The intercepts are their approximate conditional mean and deviation, times latent variables.

    So the other parameters move almost as if the intercepts were integrated out, whether an entity has few rows or
    many. `working` has, by entity, the linearised likelihood: the total weight; the weighted means of the working
    response, of the size and of eta; the information at those; and the weighted means of the design.
    """

    model: GLM
    rows: Observed
    working: np.ndarray | None = None

    @cached_property
    def by_entity(self) -> csr_array:
        n = len(self.rows.y)
        return csr_array((np.ones(n), (self.rows.entity, np.arange(n))))

    def _conditional(self, draws: GLMDraws) -> tuple[np.ndarray, np.ndarray]:
        assert self.working is not None
        weight, response, size, eta, information = self.working[:5]
        design = self.working[5:]
        weight = weight * self.model.family.information(eta, size, draws.columns) / information
        variance = 1 / (weight + draws.columns["entity_sd"] ** -2)
        return (response - draws.coefficients @ design) * weight * variance, np.sqrt(variance)

    def draws(self, points: np.ndarray, latents: np.ndarray | float) -> GLMDraws:
        draws = self.model.at(points)
        if self.working is None:
            return draws
        centre, deviation = self._conditional(draws)
        return replace(draws, intercepts=centre + deviation * latents)

    def log_density(self, points: np.ndarray, latents: np.ndarray | float = 0.0) -> np.ndarray:
        draws = self.draws(points, latents)
        total = self.model.log_likelihood(draws, self.rows).sum(axis=1) + self.model.log_prior(
            draws, unconstrained=True
        )
        if draws.intercepts is not None:
            spread = draws.columns["entity_sd"]
            total += (np.log(self._conditional(draws)[1] / spread) - (draws.intercepts / spread) ** 2 / 2).sum(axis=1)
        return total

    def refresh(self, points: np.ndarray, latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each entity's latent variable by itself, from a Student-t. Some proposals are steps from the old one."""
        noise = rng.standard_t(5, latents.shape)
        is_step = rng.random(latents.shape) < 0.3
        proposals = noise + latents * is_step
        heights = []
        for own in latents, proposals:
            draws = self.draws(points, own)
            with np.errstate(all="ignore"):
                fits = self.model.log_likelihood(draws, self.rows) @ self.by_entity.T
            heights.append(
                fits - (draws.intercepts / draws.columns["entity_sd"]) ** 2 / 2 + 3 * np.log1p(own**2 / 5) * ~is_step
            )
        return np.where(heights[0] + np.log(rng.random(latents.shape)) < heights[1], proposals, latents)

    def linearised(self, point: np.ndarray) -> Self:
        """With one step of Fisher scoring from where the intercepts are at this point."""
        model = self.model
        rows = self.rows
        draws = self.draws(point[None], 0.0)
        eta = draws.eta(rows)
        information = np.maximum(model.family.information(eta, rows.size, draws.columns), 1e-8)
        nudge = 1e-3 / np.sqrt(np.maximum(information, 1))
        score = (
            (model.log_likelihood(draws, rows, eta + nudge) - model.log_likelihood(draws, rows, eta - nudge))
            / nudge
            / 2
        )
        weights = (information * (1 - model.memberships(draws, rows)))[0] + 1e-9
        total = self.by_entity @ weights
        eta_means, size, *design = (
            self.by_entity @ (weights[:, None] * np.c_[eta[0], rows.size, rows.design])
        ).T / total
        step = self.by_entity @ score[0] / total
        response = eta_means + (step if model.family.link == "identity" else np.clip(step, -2, 2))
        at_means = np.maximum(model.family.information(eta_means, size, draws.columns).ravel(), 1e-12)
        return replace(self, working=np.array([total, response, size, eta_means, at_means, *design]))


def _starts(model: GLM, rows: Observed, rng: np.random.Generator) -> np.ndarray:
    """Least squares on the link's scale, and then trimmed fits from small random subsets, which avoid bad leverage."""
    rows = rows.part(rng.permutation(len(rows.y))[:MAX_START_ROWS])
    n, d = rows.design.shape
    target = model.family.linked(rows.y, rows.size)
    is_robust = model.anomalies or "dof" in model.scalar_names
    weights = np.r_[np.ones((1, n)), rng.random((SUBSETS * bool(is_robust), n)).argsort(axis=1) <= d]
    for _ in range(CONCENTRATIONS):
        weighted = rows.design.T * weights[:, None]
        coefficients = np.linalg.solve(weighted @ rows.design + 1e-3 * np.eye(d), (weighted @ target)[..., None])[
            ..., 0
        ]
        misses = np.abs(target - coefficients @ rows.design.T)
        typical = np.quantile(misses, min(0.5 + d / n / 2, 1), axis=1)
        weights[1:] = misses[1:] <= typical[1:, None]
    spreads = np.log(np.r_[np.sqrt(np.mean(misses[0] ** 2)), typical[1:] / 0.67] + 1e-6)
    scalars = (spreads if name == "sigma" else 0 * spreads + STARTS[name] for name in model.scalar_names)
    return np.column_stack([coefficients, *scalars])


def _is_same(first: Mode, second: Mode) -> bool:
    offset = first.centre - second.centre
    return bool(offset @ np.linalg.solve(second.covariance, offset) < 1)


def _modes(posterior: _Posterior, starts: np.ndarray) -> list[Mode]:
    with np.errstate(all="ignore"):
        heights = np.nan_to_num(posterior.log_density(starts), nan=-np.inf)
    modes: list[Mode] = []
    for start in dict.fromkeys([0, *np.unique(-heights.round(), return_index=True)[1][:CLIMBED]]):
        mode = find_mode(posterior.log_density, starts[start])
        modes += [mode] * (not any(_is_same(mode, other) for other in modes))
    return [own for own in modes if own.log_mass >= max(each.log_mass for each in modes) - NEGLIGIBLE]


def sample_glm(model: GLM, rows: Observed, names: list[str], rng: np.random.Generator) -> tuple[GLMDraws, Convergence]:
    """`names` are those of the coefficients."""
    posterior = _Posterior(model, rows)
    names = [*names, *model.scalar_names]
    if not model.has_entities:
        modes = _modes(posterior, _starts(model, rows, rng))
        points, _, convergence = Walkers(posterior.log_density, modes, rng).sample(names)
        return model.at(points), convergence
    # An entity that differs much would pass for anomalies, so the climb begins without those.
    own = _Posterior(plain := replace(model, anomalies=None), rows)
    point = _starts(plain, rows, rng)[0]
    for stage in plain, model, model:
        own = replace(own, model=stage)
        point = np.r_[point, STARTS["p"]][: len(model.prior_means) + len(stage.scalar_names)]
        for _ in range(4):
            own = own.linearised(point)
        point = (mode := find_mode(own.log_density, point)).centre
    n_entities = own.by_entity.shape[0]
    points, latents, convergence = Walkers(own.log_density, [mode], rng, n_entities, own.refresh).sample(names)
    draws = own.draws(points, latents)
    new = rng.normal(0, draws.scalars["entity_sd"])
    return replace(draws, intercepts=np.c_[draws.intercepts, new]), convergence
