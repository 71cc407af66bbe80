"""The regressions in PyMC, with the priors and likelihood of `bayesad.stats.glm`."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesad.models.pymc.mixture import rate_variable
from bayesad.models.pymc.nuts import NutsSettings, sample_named
from bayesad.stats.glm.families import GAMMA_PRIORS, KNOWN_ERRORS
from bayesad.stats.glm.model import GLM, LEVERAGE_RATE_B, PRIOR_SD, GLMDraws, Observed
from bayesad.stats.sampling.convergence import CHAINS, Convergence


def _normal_log_density(family: str, y: Any, eta: Any, size: np.ndarray, scalars: dict[str, Any]) -> Any:
    """Return the log density of F0, the normal rows' distribution, for the named family."""
    if family == "binomial":
        return pm.logp(pm.Binomial.dist(size, logit_p=eta), y)
    if family == "poisson":
        return pm.logp(pm.Poisson.dist(size * pt.exp(eta)), y)
    if family == "negative_binomial":
        return pm.logp(pm.NegativeBinomial.dist(mu=size * pt.exp(eta), alpha=scalars["overdispersion"] ** -2), y)
    if family == KNOWN_ERRORS:
        return pm.logp(pm.Normal.dist(eta, pt.sqrt(1 / size + scalars["overdispersion"] ** 2)), y)
    residual = (
        pm.StudentT.dist(scalars["dof"], sigma=scalars["sigma"])
        if family == "student"
        else pm.Normal.dist(sigma=scalars["sigma"])
    )
    return pm.logp(residual, pt.sqrt((y - eta) ** 2 + size**2 / 12 + 1e-300))


def build_glm(model: GLM, rows: Observed, terms: list[str]) -> Any:
    """Build the PyMC model. `rows` and the variables whose names begin with `scaled_` are on the models' scale."""
    n_entities = int(rows.entity.max()) + 1
    names = model.scalar_names

    def logp(y: Any, eta: Any, *scalars: Any) -> Any:
        by_name = dict(zip(names, scalars, strict=True))
        normal = _normal_log_density(model.family_name, y, eta, rows.size, by_name)
        if not model.anomalies:
            return normal
        anomalous = model.family.anomaly_log_density(rows.y, rows.size, model.anomalies)
        ordinary = pt.logaddexp(pt.log1p(-by_name["p"]) + normal, pt.log(by_name["p"]) + anomalous)
        if not model.leverage:
            return ordinary
        rate = by_name["leverage_rate"]
        batch = _normal_log_density(model.family_name, y, by_name["leverage_level"], rows.size, by_name)
        remote = pt.logaddexp(pt.log1p(-rate) + ordinary, pt.log(rate / 2) + pt.logaddexp(anomalous, batch))
        return pt.where(model.leverage.is_remote(rows.design), remote, ordinary)

    def random(eta: np.ndarray, *scalars: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        by_name = {name: np.ravel(value) for name, value in zip(names, scalars, strict=True)}
        return model.simulate(GLMDraws(np.ones((1, 1)), by_name, None), rows, rng, np.ravel(eta)[None])[0]

    with pm.Model(coords={"term": terms, "row": range(len(rows.y))}) as built:
        eta = rows.design @ pm.Normal("scaled_coefficients", model.prior_means, model.prior_sd, dims="term")
        scalars = {
            name: int(name == "dof") + pm.Gamma(f"scaled_{name}", *GAMMA_PRIORS[name])
            for name in names
            if name in GAMMA_PRIORS
        }
        if model.anomalies:
            scalars["p"] = rate_variable(model.anomalies.rate_a, model.anomalies.rate_b)
        if model.leverage:
            scalars["leverage_rate"] = pm.Beta("scaled_leverage_rate", 1, LEVERAGE_RATE_B)
            scalars["leverage_level"] = pm.Normal("scaled_leverage_level", model.prior_means[0], PRIOR_SD)
        if model.has_entities:
            eta += (scalars["entity_sd"] * pm.Normal("scaled_entities", shape=n_entities))[rows.entity]
        pm.CustomDist("rows", eta, *scalars.values(), logp=logp, random=random, observed=rows.y, dims="row")
    return built


def point_of(draws: GLMDraws, s: int) -> dict[str, np.ndarray]:
    """Return the values of the PyMC model's free variables at draw `s`."""
    point = {
        name if name == "p" else f"scaled_{name}": scalar[s] - (name == "dof") for name, scalar in draws.scalars.items()
    }
    if draws.intercepts is not None:
        point["scaled_entities"] = draws.intercepts[s, :-1] / draws.scalars["entity_sd"][s]
    return point | {"scaled_coefficients": draws.coefficients[s]}


def sample_by_nuts(
    model: GLM, rows: Observed, terms: list[str], near: GLMDraws, rng: np.random.Generator, settings: NutsSettings
) -> tuple[GLMDraws, Convergence]:
    """Sample the posterior by NUTS. Chains start at some of the draws `near`, as NUTS cannot leave a poor mode."""
    starts = [point_of(near, s) for s in rng.choice(len(near.coefficients), CHAINS)]
    posterior, sample_stats = sample_named(build_glm(model, rows, terms), None, rng, settings, starts)
    flat = {name.removeprefix("scaled_"): np.concatenate(by_chain) for name, by_chain in posterior.items()}
    scalars = {name: flat[name] + (name == "dof") for name in model.scalar_names}
    intercepts = None
    if model.has_entities:
        intercepts = np.c_[flat["entities"], rng.standard_normal(len(flat["entities"]))] * scalars["entity_sd"][:, None]
    traces = dict(zip(terms, flat["coefficients"].T, strict=True)) | scalars
    convergence = Convergence.of({name: trace.reshape(CHAINS, -1) for name, trace in traces.items()}, sample_stats)
    return GLMDraws(flat["coefficients"], scalars, intercepts), convergence
