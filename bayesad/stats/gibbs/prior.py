"""A mixture's prior: draws from it, and its density."""

import numpy as np

from bayesad.compiling import compiled
from bayesad.stats.gibbs.conjugate import NormalWishart
from bayesad.stats.gibbs.draws import Draws
from bayesad.stats.gibbs.kernel import DOF_RATE, DOF_SHAPE, MixtureModel, draw_from_posteriors
from bayesad.stats.mixture.mixture import log_det_of
from bayesad.stats.sampling.convergence import CHAINS
from bayesad.stats.two_groups import draw_rates


@compiled
def _draw_without_rows(model: MixtureModel, rng: np.random.Generator, means: np.ndarray, whiteners: np.ndarray) -> None:
    """Fill every draw's means and whiteners from the model's priors."""
    prior = model.normal
    d = len(prior.centre)
    for s in range(len(means)):
        scatter = prior.scatter.copy()
        factor = 1.0
        for a in range(d if model.shared_scale else 0):
            if not (model.spherical and a):
                factor = rng.standard_exponential()
            scatter[a, a] *= factor
        normal = NormalWishart(prior.centre, prior.centre_rows, scatter, prior.dof)
        priors = [normal if c < model.n_normal else model.anomaly for c in range(means.shape[1])]
        draw_from_posteriors(model, normal, priors, rng, means[s], whiteners[s])


def independent_draws(model: MixtureModel, distribution: NormalWishart, size: int, rng: np.random.Generator) -> Draws:
    """Draws in which the normal components follow `distribution`, and everything else its prior."""
    k = model.n_normal
    d = len(distribution.centre)
    n_components = k + model.contaminated
    means = np.empty((size, n_components, d))
    whiteners = np.zeros((size, n_components, d, d))
    _draw_without_rows(model._replace(normal=distribution), rng, means, whiteners)
    weights = rng.dirichlet(np.full(k, model.concentration), size)
    dofs = 1 + rng.gamma(DOF_SHAPE, 1 / DOF_RATE, (size, 2))
    if not model.student:
        dofs[:, 0] = np.inf
    if model.contaminated:
        rates = draw_rates(model.rate_a, model.rate_b, size, rng)[:, None]
        weights = np.hstack([weights * (1 - rates), rates])
    return Draws(weights, means, whiteners, dofs[:, (np.arange(n_components) >= k).astype(int)], k, CHAINS)


def _log_components(
    prior: NormalWishart, model: MixtureModel, means: np.ndarray, whiteners: np.ndarray, is_normal: bool
) -> np.ndarray:
    """Return the (S,) log prior density of (S, K) means and covariances, with any shared scale integrated out."""
    _, k, d = means.shape
    log_dets = -log_det_of(whiteners).sum(axis=1)
    dof = prior.dof - (d - 1) * model.diagonal
    traces = (whiteners @ prior.scatter * whiteners).sum(axis=(1, 2)) / 2
    squared_distances = (np.einsum("skab,skb->ska", whiteners, means - prior.centre) ** 2).sum(axis=(1, 2))
    power = (dof + (1 if model.diagonal else d) + 1) / 2
    if is_normal and model.tied:
        # The K copies of one covariance have its prior once.
        power /= k
        traces /= k
    if is_normal and model.spherical:
        # So have the d copies of one variance.
        power /= d
        traces = traces[:, :1]
    penalties = (1 + k * dof / 2) * np.log1p(traces) if is_normal and model.shared_scale else traces
    return (power + 1 / 2) * log_dets - penalties.sum(axis=1) - prior.centre_rows * squared_distances / 2


def log_prior(model: MixtureModel, draws: Draws) -> np.ndarray:
    """Return the log prior density of each draw, up to a constant."""
    normal = draws.normal_only()
    k = model.n_normal
    total = _log_components(model.normal, model, normal.means, normal.whiteners, is_normal=True)
    total += (model.concentration - 1) * np.log(normal.weights).sum(axis=1)
    student_components = [0] if model.student else []
    if model.contaminated:
        student_components.append(k)
    dofs_above_1 = draws.dofs[:, student_components] - 1
    total += ((DOF_SHAPE - 1) * np.log(dofs_above_1) - DOF_RATE * dofs_above_1).sum(axis=1)
    if model.contaminated:
        total += _log_components(model.anomaly, model, draws.means[:, k:], draws.whiteners[:, k:], is_normal=False)
        total += (model.rate_a - 1) * np.log(draws.rates) + (model.rate_b - 1) * np.log1p(-draws.rates)
    return total
