"""A regression's posterior: its modes, and draws in which the entities' intercepts follow the other parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from bayesad.stats.glm.model import GLM, GLMDraws, Observed
from bayesad.stats.robust.regression import least_squares, least_trimmed_squares
from bayesad.stats.robust.scale import NORMAL_QUARTILE
from bayesad.stats.sampling.convergence import Convergence
from bayesad.stats.sampling.metropolis import Mode, Walkers, find_mode
from bayesad.stats.student import student_log_kernel

# Robust starting points come from this many random subsets of rows, each refined by this many concentration steps.
SUBSETS = 60
CONCENTRATIONS = 4
# The optimiser is run from least squares and from this many of the best starting points.
N_OPTIMISED = 4
MAX_START_ROWS = 500
# A mode with this much less log mass than the best is dropped.
NEGLIGIBLE = 10.0
# Where the optimiser starts each scalar, on its unconstrained scale.
STARTS = {"dof": np.log(4), "overdispersion": np.log(0.5), "entity_sd": np.log(0.3), "p": -1.0, "leverage_rate": -1.0}


class _Linearisation(NamedTuple):
    """Each entity's likelihood as a Gaussian in its intercept, as in iteratively reweighted least squares.

    `weight` is the entity's total working weight. `response` (the working response), `size`, `eta` and the (d,
    entities) `design` are weighted means, and `information` is the Fisher information at those.
    """

    weight: np.ndarray
    response: np.ndarray
    size: np.ndarray
    eta: np.ndarray
    information: np.ndarray
    design: np.ndarray


@dataclass(frozen=True)
class _Posterior:
    """A regression's posterior, with the entities' intercepts reparameterised.

    An intercept is its approximate conditional mean plus its conditional standard deviation times a latent variable. So
    the other parameters move almost as if the intercepts were integrated out, whether an entity has few rows or many.
    `working` is the approximation, which `linearised` sets.
    """

    model: GLM
    rows: Observed
    working: _Linearisation | None = None

    @cached_property
    def by_entity(self) -> csr_array:
        """The (entities, n) indicator matrix, which sums rows by entity."""
        n = len(self.rows.y)
        return csr_array((np.ones(n), (self.rows.entity, np.arange(n))))

    def _conditional(self, draws: GLMDraws) -> tuple[np.ndarray, np.ndarray]:
        """Return the intercepts' approximate means and standard deviations, given the other parameters."""
        working = self.working
        assert working is not None
        information = self.model.family.information(working.eta, working.size, draws.columns)
        weight = working.weight * information / working.information
        variance = 1 / (weight + draws.columns["entity_sd"] ** -2)
        return (working.response - draws.coefficients @ working.design) * weight * variance, np.sqrt(variance)

    def draws(self, points: np.ndarray, latents: np.ndarray | float) -> GLMDraws:
        draws = self.model.at(points)
        if self.working is None:
            return draws
        centre, deviation = self._conditional(draws)
        return replace(draws, intercepts=centre + deviation * latents)

    def log_density(self, points: np.ndarray, latents: np.ndarray | float = 0.0) -> np.ndarray:
        draws = self.draws(points, latents)
        total = self.model.log_likelihood(draws, self.rows).sum(axis=1)
        total += self.model.log_prior(draws, unconstrained=True)
        if draws.intercepts is not None:
            entity_sd = draws.columns["entity_sd"]
            total += (np.log(self._conditional(draws)[1] / entity_sd) - (draws.intercepts / entity_sd) ** 2 / 2).sum(
                axis=1
            )
        return total

    def refresh(self, points: np.ndarray, latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Update each entity's latent variable by a Metropolis-Hastings step.

        The proposal is a Student-t, which is taken as an independent draw or, less often, as a random-walk step.
        """
        noise = rng.standard_t(5, latents.shape)
        is_step = rng.random(latents.shape) < 0.3
        proposals = noise + latents * is_step

        def log_weight(latent: np.ndarray) -> np.ndarray:
            draws = self.draws(points, latent)
            with np.errstate(all="ignore"):
                log_likelihood = self.model.log_likelihood(draws, self.rows) @ self.by_entity.T
            log_prior = -((draws.intercepts / draws.columns["entity_sd"]) ** 2) / 2
            # A random-walk step is symmetric, so only an independent proposal's density enters the ratio.
            log_proposal = student_log_kernel(latent**2, dof=5) * ~is_step
            return log_likelihood + log_prior - log_proposal

        accept = log_weight(latents) + np.log(rng.random(latents.shape)) < log_weight(proposals)
        return np.where(accept, proposals, latents)

    def linearised(self, point: np.ndarray) -> Self:
        """Return the posterior linearised by one step of Fisher scoring from the intercepts at this point."""
        model = self.model
        rows = self.rows
        draws = self.draws(point[None], 0.0)
        eta = draws.eta(rows)
        information = np.maximum(model.family.information(eta, rows.size, draws.columns), 1e-8)
        nudge = 1e-3 / np.sqrt(np.maximum(information, 1))
        above = model.log_likelihood(draws, rows, eta + nudge)
        below = model.log_likelihood(draws, rows, eta - nudge)
        score = (above - below) / nudge / 2
        weights = (information * (1 - model.memberships(draws, rows)))[0] + 1e-9
        total = self.by_entity @ weights
        weighted_sums = self.by_entity @ (weights[:, None] * np.c_[eta[0], rows.size, rows.design])
        eta_means, size, *design = weighted_sums.T / total
        step = self.by_entity @ score[0] / total
        response = eta_means + (step if model.family.link == "identity" else np.clip(step, -2, 2))
        at_means = np.maximum(model.family.information(eta_means, size, draws.columns).ravel(), 1e-12)
        working = _Linearisation(
            weight=total, response=response, size=size, eta=eta_means, information=at_means, design=np.array(design)
        )
        return replace(self, working=working)


def _starts(model: GLM, rows: Observed, rng: np.random.Generator) -> np.ndarray:
    """Return starting points for the optimiser, fitted on the link's scale.

    The first is least squares, and the second is that without the leverage points, if there are any. A robust model
    also gets least trimmed squares from small random subsets. A batch of bad leverage points starts at the level of
    the remote row that each fit misses most.
    """
    rows = rows.part(rng.permutation(len(rows.y))[:MAX_START_ROWS])
    n = len(rows.y)
    target = model.family.linked(rows.y, rows.size)
    is_robust = model.anomalies or "dof" in model.scalar_names
    is_fitted = np.array([np.ones(n, bool), *([~model.leverage.is_remote(rows.design)] if model.leverage else [])])
    coefficients = np.array([least_squares(rows.design, target, 1.0 * mask) for mask in is_fitted])
    sigmas = np.sqrt(np.mean((target - coefficients @ rows.design.T) ** 2, axis=1, where=is_fitted))
    if is_robust:
        trimmed = least_trimmed_squares(rows.design, target, SUBSETS, CONCENTRATIONS, rng)
        coefficients = np.r_[coefficients, trimmed.coefficients]
        sigmas = np.r_[sigmas, trimmed.cutoffs / NORMAL_QUARTILE]
    scalars: dict[str, Any] = STARTS | {"sigma": np.log(sigmas + 1e-6)}
    if model.leverage:
        misses = np.abs(target - coefficients @ rows.design.T) * model.leverage.is_remote(rows.design)
        scalars["leverage_level"] = target[misses.argmax(axis=1)]
    return np.column_stack(
        [coefficients, *(np.broadcast_to(scalars[name], len(sigmas)) for name in model.scalar_names)]
    )


def _is_same(first: Mode, second: Mode) -> bool:
    """Return whether two modes are within one standard deviation of each other."""
    offset = first.centre - second.centre
    return bool(offset @ np.linalg.solve(second.covariance, offset) < 1)


def _modes(posterior: _Posterior, starts: np.ndarray) -> list[Mode]:
    """Return the distinct modes that the best starts lead to, without those of negligible mass."""
    with np.errstate(all="ignore"):
        log_densities = np.nan_to_num(posterior.log_density(starts), nan=-np.inf)
    # Starts with the same rounded log density probably lead to one mode, so only the first of them is tried.
    best_starts = np.unique(-log_densities.round(), return_index=True)[1][:N_OPTIMISED]
    modes: list[Mode] = []
    for start in dict.fromkeys([0, int(posterior.model.leverage is not None), *best_starts]):
        mode = find_mode(posterior.log_density, starts[start])
        if not any(_is_same(mode, other) for other in modes):
            modes.append(mode)
    greatest = max(mode.log_mass for mode in modes)
    return [mode for mode in modes if mode.log_mass >= greatest - NEGLIGIBLE]


def _mode_with_entities(model: GLM, rows: Observed, rng: np.random.Generator) -> tuple[_Posterior, Mode]:
    """Return the linearised posterior and its mode, by alternating between linearising and optimising."""
    # An entity that differs much would pass for anomalies, so the first stage has no anomalies.
    uncontaminated = replace(model, anomalies=None, leverage=None)
    posterior = _Posterior(uncontaminated, rows)
    point = _starts(uncontaminated, rows, rng)[0]
    for stage in uncontaminated, model, model:
        posterior = replace(posterior, model=stage)
        point = np.r_[point, _starts(stage, rows, rng)[0, len(point) :]]
        for _ in range(4):
            posterior = posterior.linearised(point)
        mode = find_mode(posterior.log_density, point)
        point = mode.centre
    return posterior, mode


def memberships_at_modes(model: GLM, rows: Observed, rng: np.random.Generator) -> np.ndarray:
    """Return each row's probability of being an anomaly without sampling, from the modes weighed by their masses."""
    modes = _modes(_Posterior(model, rows), _starts(model, rows, rng))
    at_modes = model.at(np.array([mode.centre for mode in modes]))
    return softmax([mode.log_mass for mode in modes]) @ model.memberships(at_modes, rows)


def sample_glm(model: GLM, rows: Observed, names: list[str], rng: np.random.Generator) -> tuple[GLMDraws, Convergence]:
    """Sample a regression's posterior by adaptive Metropolis-Hastings. `names` label the coefficients."""
    names = [*names, *model.scalar_names]
    if not model.has_entities:
        posterior = _Posterior(model, rows)
        modes = _modes(posterior, _starts(model, rows, rng))
        points, _, convergence = Walkers(posterior.log_density, modes, rng).sample(names)
        return model.at(points), convergence
    posterior, mode = _mode_with_entities(model, rows, rng)
    walkers = Walkers(
        posterior.log_density, [mode], rng, n_latent=posterior.by_entity.shape[0], refresh=posterior.refresh
    )
    points, latents, convergence = walkers.sample(names)
    draws = posterior.draws(points, latents)
    new_entity = rng.normal(0, draws.scalars["entity_sd"])
    return replace(draws, intercepts=np.c_[draws.intercepts, new_entity]), convergence
