"""Hamiltonian moves of a mixture's parameters, with the labels and latent scales summed out.

Where components overlap, the labels pin the parameters down far more tightly than the data do, and Gibbs creeps. A
position holds the weights' logits, and then each component's mean and whitener, with the whitener's diagonal in logs.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, vectorised
from bayesad.stats.distances import squared_distances
from bayesad.stats.gibbs.kernel import ChainTrace, KernelRows, MixtureModel, State, draw_latents, draw_parameters
from bayesad.stats.mixture.density import weighted_log_densities

# The most leapfrog steps in a trajectory, and the acceptance rate at which the step size aims.
MAX_LEAPS = 24
TARGET_ACCEPTANCE = 0.75


class Metric(NamedTuple):
    """The leapfrog's settings. `root @ root.T` is the inverse mass matrix, and `step` is the largest step size."""

    root: np.ndarray
    step: float


@compiled
def _pack(model: MixtureModel, weights: np.ndarray, means: np.ndarray, whiteners: np.ndarray) -> np.ndarray:
    """Return the parameters as one unconstrained position."""
    n_components, d = means.shape
    out = np.empty(n_components * (1 + d + (d if model.diagonal else d * (d + 1) // 2)) - 1)
    at = n_components - 1
    for k in range(1, n_components):
        out[k - 1] = math.log(weights[k] / (weights[0] if k < model.n_normal else 1 - weights[k]))
    for k in range(n_components):
        for a in range(d):
            out[at] = means[k, a]
            out[at + 1] = math.log(whiteners[k, a, a])
            at += 2
            for b in range(0 if model.diagonal else a):
                out[at] = whiteners[k, a, b]
                at += 1
    return out


@compiled
def _unpack(
    model: MixtureModel, position: np.ndarray, weights: np.ndarray, means: np.ndarray, whiteners: np.ndarray
) -> None:
    """Write the parameters at `position` into `weights`, `means` and `whiteners`."""
    n_components, d = means.shape
    total = 0.0
    for k in range(model.n_normal):
        weights[k] = math.exp(position[k - 1]) if k else 1.0
        total += weights[k]
    if model.contaminated:
        weights[-1] = 1 / (1 + math.exp(-position[n_components - 2]))
        total /= 1 - weights[-1]
    at = n_components - 1
    for k in range(n_components):
        weights[k] /= total if k < model.n_normal else 1.0
        for a in range(d):
            means[k, a] = position[at]
            whiteners[k, a, a] = math.exp(position[at + 1])
            at += 2
            for b in range(0 if model.diagonal else a):
                whiteners[k, a, b] = position[at]
                at += 1


@vectorised
def _to_responsibilities(terms: np.ndarray) -> float:
    """Turn (components, n) log joint densities into responsibilities in place, and return the log-likelihood."""
    n_components, n = terms.shape
    log_likelihood = 0.0
    product = 1.0
    for i in range(n):
        largest = terms[0, i]
        total = 0.0
        for k in range(1, n_components):
            largest = max(largest, terms[k, i])
        for k in range(n_components):
            terms[k, i] = math.exp(terms[k, i] - largest)
            total += terms[k, i]
        for k in range(n_components):
            terms[k, i] /= total
        log_likelihood += largest
        product *= total
        if product > 1e200:
            log_likelihood += math.log(product)
            product = 1.0
    return log_likelihood + math.log(product)


@vectorised
def _log_posterior(
    model: MixtureModel,
    state: State,
    columns: np.ndarray,
    rounding: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    whiteners: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """Return the log posterior density of a position, and write its gradient into `gradient`.

    The data are the filled cells, which `columns` holds transposed. By Fisher's identity the gradient is that of the
    complete data, with each row shared among the components by its responsibilities.
    """
    d, n = columns.shape
    n_components = len(means)
    n_normal = model.n_normal
    distances = squared_distances(state.filled, means, whiteners)
    log_scales = np.empty(n_components)
    dofs = np.empty(n_components)
    for k in range(n_components):
        log_scales[k] = math.log(weights[k])
        dofs[k] = state.dofs[int(k >= n_normal)]
        rounding_term = 0.0
        for a in range(d):
            log_scales[k] += math.log(whiteners[k, a, a])
            for b in range(a + 1):
                rounding_term += whiteners[k, a, b] ** 2 * rounding[b]
        for i in range(n):
            distances[k, i] += rounding_term
    responsibilities = weighted_log_densities(distances, np.empty((0, 0)), np.full(n, d), log_scales, dofs)
    log_density = _to_responsibilities(responsibilities)
    counts = np.zeros(n_components)
    at = n_components - 1
    offsets = np.empty((d, n))
    scatter = np.empty((d, d))
    residual_sum = np.empty(d)
    for k in range(n_components):
        prior = model.normal if k < n_normal else model.anomaly
        row_weights = responsibilities[k]
        whitener = whiteners[k]
        count = weight = 0.0
        for i in range(n):
            count += row_weights[i]
        if not math.isinf(dofs[k]):
            # In a Student-t component, each row is weighted by its expected latent scale too.
            for i in range(n):
                row_weights[i] *= (dofs[k] + d) / (dofs[k] + distances[k, i])
        for i in range(n):
            weight += row_weights[i]
        counts[k] = count
        prior_scatter = state.scatter if k < n_normal else prior.scatter
        for a in range(d):
            first = offsets[a]
            centre = means[k, a]
            moment = 0.0
            for i in range(n):
                first[i] = columns[a, i] - centre
                moment += row_weights[i] * first[i]
            residual_sum[a] = moment - prior.centre_rows * (centre - prior.centre[a])
            for b in range(a if model.diagonal else 0, a + 1):
                second = offsets[b]
                moment = 0.0
                for i in range(n):
                    moment += row_weights[i] * first[i] * second[i]
                moment += prior.centre_rows * (centre - prior.centre[a]) * (means[k, b] - prior.centre[b])
                scatter[a, b] = scatter[b, a] = moment + prior_scatter[a, b]
        for a in range(d):
            scatter[a, a] += weight * rounding[a]
        for a in range(d):
            power = prior.dof - d + 2 + a * (not model.diagonal)
            lowest = a * model.diagonal
            whitened_offset = 0.0
            for b in range(lowest, a + 1):
                whitened_offset += whitener[a, b] * (means[k, b] - prior.centre[b])
                for c in range(lowest, a + 1):
                    log_density -= whitener[a, b] * prior_scatter[b, c] * whitener[a, c] / 2
            log_density += power * math.log(whitener[a, a]) - prior.centre_rows * whitened_offset**2 / 2
            gradient[at] = 0.0
            for c in range(a, d):
                for b in range(c + 1):
                    gradient[at] += whitener[c, a] * whitener[c, b] * residual_sum[b]
            for b in range(lowest, a + 1):
                slope = 0.0
                for c in range(lowest, a + 1):
                    slope -= whitener[a, c] * scatter[c, b]
                if b == a:
                    gradient[at + 1] = slope * whitener[a, a] + count + power
                else:
                    gradient[at + 2 + b] = slope
            at += 2 + a - lowest
    rate = weights[-1] if model.contaminated else 0.0
    n_anomalies = counts[-1] if model.contaminated else 0.0
    for k in range(n_normal):
        share = weights[k] / (1 - rate)
        log_density += model.concentration * math.log(share)
        if k:
            gradient[k - 1] = (
                counts[k] + model.concentration - share * (n - n_anomalies + n_normal * model.concentration)
            )
    if model.contaminated:
        log_density += model.rate_a * math.log(rate) + model.rate_b * math.log(1 - rate)
        gradient[n_components - 2] = n_anomalies + model.rate_a - rate * (n + model.rate_a + model.rate_b)
    return log_density


@compiled
def _gradients(
    model: MixtureModel,
    state: State,
    rounding: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    whiteners: np.ndarray,
) -> np.ndarray:
    """Return the gradient of the log posterior at each of some draws.

    The gradients' second moment is the posterior's mean curvature, which makes a safe mass matrix.
    """
    out = np.empty((len(means), len(_pack(model, weights[0], means[0], whiteners[0]))))
    columns = state.filled.T.copy()
    for s in range(len(means)):
        _log_posterior(model, state, columns, rounding, weights[s], means[s], whiteners[s], out[s])
    return out


@vectorised
def _hamiltonian_move(
    model: MixtureModel,
    state: State,
    rounding: np.ndarray,
    metric: Metric,
    weights: np.ndarray,
    means: np.ndarray,
    whiteners: np.ndarray,
    rng: np.random.Generator,
) -> bool:
    """Run one leapfrog trajectory of random length. If its end is accepted, store it and return True."""
    position = _pack(model, weights, means, whiteners)
    columns = state.filled.T.copy()
    new_weights = weights.copy()
    new_means = means.copy()
    new_whiteners = whiteners.copy()
    n_parameters = len(position)
    gradient = np.empty(n_parameters)
    momentum = np.empty(n_parameters)
    step = metric.step * (0.4 + 0.6 * rng.random())
    log_ratio = 0.0
    n_leaps = 1 + int(MAX_LEAPS * (0.5 + 0.5 * rng.random()))
    for a in range(n_parameters):
        momentum[a] = rng.standard_normal()
        log_ratio += momentum[a] ** 2 / 2
    for leap in range(n_leaps + 1):
        log_density = _log_posterior(model, state, columns, rounding, new_weights, new_means, new_whiteners, gradient)
        if not math.isfinite(log_density):
            return False
        log_ratio += log_density * (int(leap == n_leaps) - int(leap == 0))
        for a in range(n_parameters):
            kick = gradient[a] * step * (1.0 if 0 < leap < n_leaps else 0.5)
            for b in range(n_parameters):
                momentum[b] += kick * metric.root[a, b]
        if leap < n_leaps:
            for a in range(n_parameters):
                shift = 0.0
                for b in range(n_parameters):
                    shift += metric.root[a, b] * momentum[b]
                position[a] += step * shift
            _unpack(model, position, new_weights, new_means, new_whiteners)
    for a in range(n_parameters):
        log_ratio -= momentum[a] ** 2 / 2
    if not math.log(rng.random()) < log_ratio or (model.contaminated and new_weights[-1] >= 0.5):
        return False
    _unpack(model, position, weights, means, whiteners)
    if model.contaminated:
        state.rate[0] = weights[-1]
    return True


@compiled
def run_hamiltonian(
    model: MixtureModel,
    rows: KernelRows,
    state: State,
    out: ChainTrace,
    thin: int,
    rng: np.random.Generator,
    metric: Metric,
) -> float:
    """Advance `state` as `run_chain` does, with a trajectory in each sweep, and return the acceptance rate."""
    accepted = 0
    for sweep in range(len(out.log_likelihoods) * thin):
        s = sweep // thin
        draw_parameters(model, rows, state, out, s, rng)
        accepted += _hamiltonian_move(
            model, state, rows.rounding, metric, out.weights[s], out.means[s], out.whiteners[s], rng
        )
        draw_latents(model, rows, state, out, s, rng)
    return accepted / (len(out.log_likelihoods) * thin)


def tuned_metric(
    model: MixtureModel, rows: KernelRows, state: State, pilot: ChainTrace, rng: np.random.Generator
) -> Metric:
    """Return a metric whose mass matrix comes from the `pilot` run, and whose step is tuned by a few short runs."""
    gradients = _gradients(model, state, rows.rounding, pilot.weights, pilot.means, pilot.whiteners)
    mass = gradients.T @ gradients / len(gradients)
    scales = np.sqrt(mass.diagonal())
    curvatures, axes = np.linalg.eigh(mass / np.outer(scales, scales))
    root = axes / np.sqrt(np.maximum(curvatures, 1e-5)) / scales[:, None]
    metric = Metric(root=np.ascontiguousarray(root), step=0.25)
    for iteration in range(5):
        acceptance = run_hamiltonian(model, rows, state, ChainTrace.empty(model, 1), 6, rng, metric)
        metric = metric._replace(
            step=metric.step * math.exp(2 * (acceptance - TARGET_ACCEPTANCE) / math.sqrt(1 + iteration))
        )
    return metric
