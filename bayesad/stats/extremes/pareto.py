"""The generalized Pareto distribution of excesses over a threshold, and its posterior by quadrature."""

from dataclasses import dataclass

import numpy as np

# The quadrature has this many values of reach (see `_log_posterior`).
GRID = 160
# Its log scales are these numbers of standard errors from the likeliest one at each reach.
SCALE_GRID = np.linspace(-7, 7, 57)


@dataclass(frozen=True)
class ParetoPrior:
    """shape ~ Normal(shape_mean, shape_sd) above -1, and log(scale / median excess) ~ Normal(0, log_scale_sd)."""

    shape_mean: float = 0.0
    shape_sd: float = 0.5
    log_scale_sd: float = 3.0


def log_survival(excess: np.ndarray | float, scale: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """log P(Y > excess); minus infinity past the end of a bounded tail."""
    shape = np.where(np.abs(shape) < 1e-12, 1e-12, shape)
    with np.errstate(divide="ignore"):
        return -np.log1p(np.maximum(shape * excess / scale, -1)) / shape


def excess_at(log_chance: np.ndarray | float, scale: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """The inverse of `log_survival`."""
    shape = np.where(np.abs(shape) < 1e-12, 1e-12, shape)
    return scale * np.expm1(-shape * log_chance) / shape


def _log_posterior(excesses: np.ndarray, reach: np.ndarray, prior: ParetoPrior) -> tuple[np.ndarray, ...]:
    """The log posterior, scale and shape on a grid, for excesses in units of their median.

    The first axis is reach = log(1 + max(excess) · shape / scale), for which every value is possible and the data
    enter through one sum. The second spans the scales that are likely at each reach.
    """
    n = len(excesses)
    shape_over_scale = np.expm1(np.where(np.abs(reach) < 1e-9, 1e-9, reach)) / excesses.max()
    log_sums = np.array([np.log1p(ratio * excesses).sum() for ratio in shape_over_scale])[:, None]
    shape_over_scale = shape_over_scale[:, None]
    scale = log_sums / shape_over_scale / n * np.exp(SCALE_GRID / np.sqrt(n))
    shape = shape_over_scale * scale
    log_likelihood = -n * np.log(scale) - log_sums - log_sums / shape
    log_prior = -0.5 * (((shape - prior.shape_mean) / prior.shape_sd) ** 2 + (np.log(scale) / prior.log_scale_sd) ** 2)
    log_jacobian = np.log(scale) + reach[:, None]
    return np.where(shape > -1, log_likelihood + log_prior + log_jacobian, -np.inf), scale, shape


def sample_pareto(
    excesses: np.ndarray, prior: ParetoPrior, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Independent posterior draws of scale and shape, given positive excesses."""
    unit = np.median(excesses)
    low = -16.0
    high = np.log(excesses.max() / unit) + 12
    # Each pass narrows the grid to where the posterior has its mass.
    for _ in range(3):
        reach, step = np.linspace(low, high, GRID, retstep=True)
        log_posterior, scale, shape = _log_posterior(excesses / unit, reach, prior)
        likely = reach[log_posterior.max(axis=1) > log_posterior.max() - 12]
        low = likely[0] - step
        high = likely[-1] + step
    weights = np.exp(log_posterior - log_posterior.max()).ravel()
    cells = rng.choice(len(weights), size, p=weights / weights.sum())
    # Spread each draw over its cell along the line that keeps the tail's end where it is.
    jitter = np.exp(rng.uniform(-0.5, 0.5, size) * (SCALE_GRID[1] - SCALE_GRID[0]) / np.sqrt(len(excesses)))
    return unit * scale.ravel()[cells] * jitter, shape.ravel()[cells] * jitter
