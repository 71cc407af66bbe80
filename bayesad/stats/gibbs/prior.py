"""A mixture's prior: draws from it, and its density."""

import numpy as np

from bayesad.stats.gibbs.conjugate import NormalWishart, draw_component
from bayesad.stats.gibbs.draws import Draws
from bayesad.stats.gibbs.kernel import DOF_RATE, DOF_SHAPE, MixtureModel
from bayesad.stats.mixture.mixture import log_det_of
from bayesad.stats.sampling.convergence import CHAINS
from bayesad.stats.two_groups import draw_rates


def independent_draws(model: MixtureModel, distribution: NormalWishart, size: int, rng: np.random.Generator) -> Draws:
    """Draws in which the normal components follow `distribution`, and everything else its prior."""
    k = model.n_normal
    d = len(distribution.centre)
    n_components = k + model.contaminated
    means = np.empty((size, n_components, d))
    whiteners = np.zeros((size, n_components, d, d))
    for s in range(size):
        normal = distribution
        if model.shared_scale:
            normal = distribution._replace(scatter=distribution.scatter * rng.standard_exponential(d))
        for c in range(n_components):
            draw_component(normal if c < k else model.anomaly, model.diagonal, rng, means[s, c], whiteners[s, c])
    weights = rng.dirichlet(np.full(k, model.concentration), size)
    dofs = 1 + rng.gamma(DOF_SHAPE, 1 / DOF_RATE, (size, 2))
    if not model.student:
        dofs[:, 0] = np.inf
    if model.contaminated:
        rates = draw_rates(model.rate_a, model.rate_b, size, rng)[:, None]
        weights = np.hstack([weights * (1 - rates), rates])
    return Draws(weights, means, whiteners, dofs[:, (np.arange(n_components) >= k).astype(int)], k, CHAINS)


def _log_components(
    prior: NormalWishart, model: MixtureModel, means: np.ndarray, whiteners: np.ndarray, is_shared: bool
) -> np.ndarray:
    """Return the (S,) log prior density of (S, K) means and covariances, with any shared scale integrated out."""
    _, k, d = means.shape
    log_dets = -log_det_of(whiteners).sum(axis=1)
    dof = prior.dof - (d - 1) * model.diagonal
    traces = (whiteners @ prior.scatter * whiteners).sum(axis=(1, 2)) / 2
    squared_distances = (np.einsum("skab,skb->ska", whiteners, means - prior.centre) ** 2).sum(axis=(1, 2))
    penalties = (1 + k * dof / 2) * np.log1p(traces) if is_shared else traces
    return (
        (dof + (1 if model.diagonal else d) + 2) / 2 * log_dets
        - penalties.sum(axis=1)
        - prior.centre_rows * squared_distances / 2
    )


def log_prior(model: MixtureModel, draws: Draws) -> np.ndarray:
    """Return the log prior density of each draw, up to a constant."""
    normal = draws.normal_only()
    k = model.n_normal
    total = _log_components(model.normal, model, normal.means, normal.whiteners, model.shared_scale)
    total += (model.concentration - 1) * np.log(normal.weights).sum(axis=1)
    student_components = [0] if model.student else []
    if model.contaminated:
        student_components.append(k)
    dofs_above_1 = draws.dofs[:, student_components] - 1
    total += ((DOF_SHAPE - 1) * np.log(dofs_above_1) - DOF_RATE * dofs_above_1).sum(axis=1)
    if model.contaminated:
        total += _log_components(model.anomaly, model, draws.means[:, k:], draws.whiteners[:, k:], is_shared=False)
        total += (model.rate_a - 1) * np.log(draws.rates) + (model.rate_b - 1) * np.log1p(-draws.rates)
    return total
