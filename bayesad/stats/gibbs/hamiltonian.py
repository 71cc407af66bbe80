"""Hamiltonian moves of a mixture's parameters, with the labels and latent scales summed out.

Where components overlap, the labels pin the parameters down far more tightly than the data do, and Gibbs creeps. A
position holds the weights' logits, and then each component's mean and whitener, with the whitener's diagonal in logs.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, vectorised
from bayesad.stats.distances import squared_distances
from bayesad.stats.gibbs.kernel import MixtureModel, Rows, State, Trace, draw_latents, draw_parameters
from bayesad.stats.mixture.density import weighted_log_densities

MAX_LEAPS = 24
ACCEPTED = 0.75


class Metric(NamedTuple):
    """`root` times its transpose is the inverse mass matrix. `step` is the leapfrog's largest."""

    root: np.ndarray
    step: float


@compiled
def _position(model: MixtureModel, weights: np.ndarray, means: np.ndarray, whiteners: np.ndarray) -> np.ndarray:
    size, d = means.shape
    out = np.empty(size * (1 + d + (d if model.diagonal else d * (d + 1) // 2)) - 1)
    at = size - 1
    for k in range(1, size):
        out[k - 1] = math.log(weights[k] / (weights[0] if k < model.n_normal else 1 - weights[k]))
    for k in range(size):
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
    size, d = means.shape
    total = 0.0
    for k in range(model.n_normal):
        weights[k] = math.exp(position[k - 1]) if k else 1.0
        total += weights[k]
    if model.contaminated:
        weights[-1] = 1 / (1 + math.exp(-position[size - 2]))
        total /= 1 - weights[-1]
    at = size - 1
    for k in range(size):
        weights[k] /= total if k < model.n_normal else 1.0
        for a in range(d):
            means[k, a] = position[at]
            whiteners[k, a, a] = math.exp(position[at + 1])
            at += 2
            for b in range(0 if model.diagonal else a):
                whiteners[k, a, b] = position[at]
                at += 1


@vectorised
def _to_shares(terms: np.ndarray) -> float:
    """Turn (components, n) log terms into shares, and return the log-likelihood."""
    size, n = terms.shape
    log_likelihood = 0.0
    product = 1.0
    for i in range(n):
        top = terms[0, i]
        total = 0.0
        for k in range(1, size):
            top = max(top, terms[k, i])
        for k in range(size):
            terms[k, i] = math.exp(terms[k, i] - top)
            total += terms[k, i]
        for k in range(size):
            terms[k, i] /= total
        log_likelihood = log_likelihood + top
        product = product * total
        if product > 1e200:
            log_likelihood = log_likelihood + math.log(product)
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
    """The log density of a position, given the filled cells, which `columns` holds transposed, and its `gradient`.

    By Fisher's identity the gradient is that of the complete data, with each row shared among the components.
    """
    d, n = columns.shape
    size = len(means)
    n_normal = model.n_normal
    distances = squared_distances(state.filled, means, whiteners)
    log_scales = np.empty(size)
    dofs = np.empty(size)
    for k in range(size):
        log_scales[k] = math.log(weights[k])
        dofs[k] = state.dofs[int(k >= n_normal)]
        rounding_term = 0.0
        for a in range(d):
            log_scales[k] += math.log(whiteners[k, a, a])
            for b in range(a + 1):
                rounding_term += whiteners[k, a, b] ** 2 * rounding[b]
        for i in range(n):
            distances[k, i] += rounding_term
    shares = weighted_log_densities(distances, np.empty((0, 0)), np.full(n, d), log_scales, dofs)
    total = _to_shares(shares)
    counts = np.zeros(size)
    at = size - 1
    offsets = np.empty((d, n))
    scatter = np.empty((d, d))
    pull = np.empty(d)
    for k in range(size):
        prior = model.normal if k < n_normal else model.anomaly
        own = shares[k]
        whitener = whiteners[k]
        count = weight = 0.0
        for i in range(n):
            count += own[i]
        for i in range(0 if math.isinf(dofs[k]) else n):
            own[i] *= (dofs[k] + d) / (dofs[k] + distances[k, i])
        for i in range(n):
            weight += own[i]
        counts[k] = count
        prior_scatter = state.scatter if k < n_normal else prior.scatter
        for a in range(d):
            first = offsets[a]
            centre = means[k, a]
            moment = 0.0
            for i in range(n):
                first[i] = columns[a, i] - centre
                moment += own[i] * first[i]
            pull[a] = moment - prior.centre_rows * (centre - prior.centre[a])
            for b in range(a if model.diagonal else 0, a + 1):
                second = offsets[b]
                moment = 0.0
                for i in range(n):
                    moment += own[i] * first[i] * second[i]
                moment += prior.centre_rows * (centre - prior.centre[a]) * (means[k, b] - prior.centre[b])
                scatter[a, b] = scatter[b, a] = moment + prior_scatter[a, b]
        for a in range(d):
            scatter[a, a] += weight * rounding[a]
        for a in range(d):
            power = prior.dof - d + 2 + a * (not model.diagonal)
            lowest = a * model.diagonal
            apart = 0.0
            for b in range(lowest, a + 1):
                apart += whitener[a, b] * (means[k, b] - prior.centre[b])
                for c in range(lowest, a + 1):
                    total -= whitener[a, b] * prior_scatter[b, c] * whitener[a, c] / 2
            total += power * math.log(whitener[a, a]) - prior.centre_rows * apart**2 / 2
            gradient[at] = 0.0
            for c in range(a, d):
                for b in range(c + 1):
                    gradient[at] += whitener[c, a] * whitener[c, b] * pull[b]
            for b in range(lowest, a + 1):
                slope = 0.0
                for c in range(lowest, a + 1):
                    slope -= whitener[a, c] * scatter[c, b]
                if b == a:
                    gradient[at + 1] = slope * whitener[a, a] + count + power
                else:
                    gradient[at + 2 + b] = slope
            at += 2 + a - lowest
    rate, n_odd = (weights[-1], counts[-1]) if model.contaminated else (0.0, 0.0)
    for k in range(n_normal):
        share = weights[k] / (1 - rate)
        total += model.concentration * math.log(share)
        if k:
            gradient[k - 1] = counts[k] + model.concentration - share * (n - n_odd + n_normal * model.concentration)
    if model.contaminated:
        total += model.rate_a * math.log(rate) + model.rate_b * math.log(1 - rate)
        gradient[size - 2] = n_odd + model.rate_a - rate * (n + model.rate_a + model.rate_b)
    return total


@compiled
def _gradients(
    model: MixtureModel,
    state: State,
    rounding: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    whiteners: np.ndarray,
) -> np.ndarray:
    """At each of some draws. Their second moment is the posterior's mean curvature, which makes a safe mass matrix."""
    out = np.empty((len(means), len(_position(model, weights[0], means[0], whiteners[0]))))
    columns = state.filled.T.copy()
    for s in range(len(means)):
        _log_posterior(model, state, columns, rounding, weights[s], means[s], whiteners[s], out[s])
    return out


@vectorised
def _leap(
    model: MixtureModel,
    state: State,
    rounding: np.ndarray,
    metric: Metric,
    weights: np.ndarray,
    means: np.ndarray,
    whiteners: np.ndarray,
    rng: np.random.Generator,
) -> bool:
    """One trajectory of a random length, whose end replaces the parameters if it is accepted."""
    position = _position(model, weights, means, whiteners)
    columns = state.filled.T.copy()
    ends = (weights.copy(), means.copy(), whiteners.copy())
    size = len(position)
    gradient = np.empty(size)
    momentum = np.empty(size)
    step = metric.step * (0.4 + 0.6 * rng.random())
    gain = 0.0
    leaps = 1 + int(MAX_LEAPS * (0.5 + 0.5 * rng.random()))
    for a in range(size):
        momentum[a] = rng.standard_normal()
        gain += momentum[a] ** 2 / 2
    for turn in range(leaps + 1):
        height = _log_posterior(model, state, columns, rounding, ends[0], ends[1], ends[2], gradient)
        if not math.isfinite(height):
            return False
        gain += height * (int(turn == leaps) - int(turn == 0))
        for a in range(size):
            push = gradient[a] * step * (1.0 if 0 < turn < leaps else 0.5)
            for b in range(size):
                momentum[b] += push * metric.root[a, b]
        if turn < leaps:
            for a in range(size):
                shift = 0.0
                for b in range(size):
                    shift += metric.root[a, b] * momentum[b]
                position[a] += step * shift
            _unpack(model, position, ends[0], ends[1], ends[2])
    for a in range(size):
        gain -= momentum[a] ** 2 / 2
    if not math.log(rng.random()) < gain or (model.contaminated and ends[0][-1] >= 0.5):
        return False
    _unpack(model, position, weights, means, whiteners)
    state.rate[0] = weights[-1] if model.contaminated else state.rate[0]
    return True


@compiled
def run_hamiltonian(
    model: MixtureModel, rows: Rows, state: State, out: Trace, thin: int, rng: np.random.Generator, metric: Metric
) -> float:
    """As `run_chain`, with a trajectory within each sweep. Returns the share that were accepted."""
    accepted = 0
    for sweep in range(len(out.fits) * thin):
        s = sweep // thin
        draw_parameters(model, rows, state, out, s, rng)
        accepted += _leap(model, state, rows.rounding, metric, out.weights[s], out.means[s], out.whiteners[s], rng)
        draw_latents(model, rows, state, out, s, rng)
    return accepted / (len(out.fits) * thin)


def tuned_metric(model: MixtureModel, rows: Rows, state: State, pilot: Trace, rng: np.random.Generator) -> Metric:
    """From a chain's last run, and a short one that sets the step."""
    slopes = _gradients(model, state, rows.rounding, *pilot[:3])
    mass = slopes.T @ slopes / len(slopes)
    sizes = np.sqrt(mass.diagonal())
    curvatures, axes = np.linalg.eigh(mass / np.outer(sizes, sizes))
    metric = Metric(np.ascontiguousarray(axes / np.sqrt(np.maximum(curvatures, 1e-5)) / sizes[:, None]), 0.25)
    for turn in range(5):
        accepted = run_hamiltonian(model, rows, state, Trace.empty(model, 1), 6, rng, metric)
        metric = metric._replace(step=metric.step * math.exp(2 * (accepted - ACCEPTED) / math.sqrt(1 + turn)))
    return metric
