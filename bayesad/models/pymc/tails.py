"""The extreme-value models in PyMC.

The data bound the shape: past the bound some extreme would be impossible. Sampling the shape within that bound, with
its prior density as a potential, gives the same posterior with no wall for NUTS to hit.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesad.models.pymc.nuts import NutsSettings, sample_named
from bayesad.stats.extremes.law import Law
from bayesad.stats.extremes.posterior import BOUND_BLOCKS, TailPosterior
from bayesad.stats.sampling.convergence import CHAINS, Convergence


def _log_intensity(standard: Any, shape: Any) -> Any:
    safe = pt.switch(pt.abs(shape) < 1e-9, 1e-9, shape)
    return -pt.log(pt.maximum(1 + safe * standard, 1e-100)) / safe


def _bounded_shape(standard: Any, mean: float, sd: float) -> Any:
    """Return the shape variable, confined to where all the standardised extremes are possible."""
    if not sd:
        return pm.Deterministic("shape", pt.as_tensor(float(mean)))
    lowest = pt.maximum(-1 / pt.maximum(standard.max(), 1e-9), -1)
    highest = pt.minimum(1 / pt.maximum(-standard.min(), 1e-9), mean + 8 * sd)
    position = pm.Uniform("shape_within_bounds", 0, 1)
    shape = pm.Deterministic("shape", lowest + (highest - lowest) * position)
    pm.Potential("shape_prior", pm.logp(pm.Normal.dist(mean, sd), shape) + pt.log(highest - lowest))
    return shape


def build_tail(posterior: TailPosterior, units: np.ndarray) -> Any:
    """Build the PyMC model of a tail.

    `rows` holds the excesses, or the maxima oriented as an upper tail. `units` are the covariates' standard deviations,
    by which the trends are converted to the covariates' original units.
    """
    prior = posterior.prior
    design = posterior.design
    is_given = ~np.isnan(posterior.values)
    shift = design @ prior.fixed[0]
    values = np.where(is_given, posterior.values, posterior.values[:, :1]) - shift[:, None]

    def logp(top: Any, location: Any, scale: Any, shape: Any) -> Any:
        largest = pt.concatenate([top[:, None], values[:, 1:]], axis=1)
        logs = _log_intensity((largest - location[:, None]) / scale[:, None], shape.ravel()[0])
        total = (((1 + shape.ravel()[0]) * logs - pt.log(scale)[:, None]) * is_given).sum(axis=1)
        beyond_bound = (
            pt.exp(_log_intensity((prior.bound - shift - location) / scale, shape)) if prior.bound < np.inf else 0.0
        )
        return total - (pt.log1p(-beyond_bound) if prior.is_pareto else pt.exp(logs.max(axis=1)) - beyond_bound)

    def random(
        location: np.ndarray, scale: np.ndarray, shape: np.ndarray, rng: np.random.Generator, size: tuple
    ) -> np.ndarray:
        def as_column(parameter: np.ndarray | float) -> np.ndarray:
            return np.broadcast_to(parameter, size).reshape(-1, 1)

        law = Law(
            is_pareto=prior.is_pareto,
            location=as_column(location + shift),
            log_scale=as_column(np.log(scale)),
            shape=as_column(shape),
            log_rate=as_column(0.0),
            bound=prior.bound,
        )
        return law.level_at(rng.random(law.shape.shape), np.ones((1, 1))).reshape(size) - shift

    with pm.Model(coords={"row": range(len(values))}) as model:
        standard = pm.Normal("standard_coefficients", shape=len(prior.means) - 1, initval=posterior.mode.centre[:-1])
        free = prior.means[:-1] + prior.sds[:-1] * standard
        coefficients = pt.set_subtensor(pt.zeros(prior.is_free.shape)[np.nonzero(prior.is_free)], free)
        if not prior.is_pareto:
            pm.Deterministic("location", coefficients[0, 0])
        pm.Deterministic("scale", pt.exp(coefficients[1, 0]))
        with_trends = np.flatnonzero(prior.is_free[:, 1:].any(axis=1))
        for name, row in zip(["trend", "scale_trend"], with_trends, strict=False):
            pm.Deterministic(name, (coefficients[row, 1:] / units).squeeze())
        location = design @ coefficients[0]
        scale = pt.exp(design @ coefficients[1])
        shape = _bounded_shape((values - location[:, None]) / scale[:, None], prior.means[-1], prior.sds[-1])
        if prior.bound < np.inf and not prior.is_pareto:
            standard_bound = (prior.bound - coefficients[0, 0]) / pt.exp(coefficients[1, 0])
            pm.Potential("bound_prior", -BOUND_BLOCKS * pt.exp(_log_intensity(standard_bound, shape)))
        pm.CustomDist("rows", location, scale, shape, logp=logp, random=random, observed=values[:, 0], dims="row")
    return model


def sample_by_nuts(
    posterior: TailPosterior, units: np.ndarray, rng: np.random.Generator, settings: NutsSettings
) -> tuple[Law, Convergence]:
    draws, sample_stats = sample_named(build_tail(posterior, units), ["standard_coefficients", "shape"], rng, settings)
    prior = posterior.prior
    shapes = draws["shape"].ravel()
    points = np.c_[np.concatenate(draws["standard_coefficients"]), (shapes - prior.means[-1]) / (prior.sds[-1] or 1)]
    traces = {f"parameter {j + 1}": trace.reshape(CHAINS, -1) for j, trace in enumerate(points.T)}
    return prior.law(points), Convergence.of(traces, sample_stats)
