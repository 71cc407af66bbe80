"""The blocked Gibbs kernel for Gaussian and Student-t mixtures, with or without a last component of anomalies.

A Student-t row is a Gaussian one whose precision is multiplied by a Gamma(dof/2, dof/2) "pull". Each sweep draws the
parameters, then each row's component with its pull and empty cells integrated out, then the degrees of freedom, the
pulls and the hidden cells. A rounded cell adds its rounding variance to the squared distance, which caps the density.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, vectorised
from bayesad.inference.conjugate import NormalWishart, cholesky_in_place, draw_component, update
from bayesad.inference.distances import LOG_2PI, condition, find_hidden, squared_distances

# Degrees of freedom are 1 + Gamma(DOF_SHAPE, rate DOF_RATE), after Juárez and Steel.
DOF_SHAPE, DOF_RATE = 2.0, 0.1
# The shared scale factor stops here, where a copied column would otherwise drive it to 0.
LEAST_SCALE = 1e-6


class Mixture(NamedTuple):
    """A model with its priors, on the models' scale.

    If `shared_scale`, the normal components' prior scatter is multiplied in each column by an unknown Gamma(1, 1)
    factor, so that they learn from each other how wide a component is. If `contaminated`, p ~ Beta(rate_a, rate_b)
    below 1/2.
    """

    n_normal: int
    student: bool
    diagonal: bool
    concentration: float
    normal: NormalWishart
    shared_scale: bool
    contaminated: bool
    anomaly: NormalWishart
    rate_a: float
    rate_b: float


class State(NamedTuple):
    """What a chain carries between sweeps. `filled` has a value in every cell; `dofs` are those of F0 and F1;
    `scatter` is the normal components' prior scatter."""

    labels: np.ndarray
    pulls: np.ndarray
    filled: np.ndarray
    dofs: np.ndarray
    rate: np.ndarray
    scatter: np.ndarray


@vectorised
def _draw_components(
    model: Mixture,
    state: State,
    rounding: np.ndarray,
    rng: np.random.Generator,
    means: np.ndarray,
    whiteners: np.ndarray,
) -> np.ndarray:
    """Draw every mean and covariance, and return the number of rows in each component."""
    filled, labels, pulls = state.filled, state.labels, state.pulls
    (n, d), size = filled.shape, len(means)
    counts, starts = np.zeros(size), np.zeros(size + 1, np.int64)
    for i in range(n):
        starts[labels[i] + 1] += 1
    for k in range(size):
        counts[k] = starts[k + 1]
        starts[k + 1] += starts[k]
    # Rows are sorted by component and transposed, so that every sum below runs along memory.
    columns, weights, place = np.empty((d, n)), np.empty(n), starts.copy()
    for i in range(n):
        at = place[labels[i]]
        place[labels[i]] += 1
        weights[at] = pulls[i]
        for a in range(d):
            columns[a, at] = filled[i, a]

    mean, scatter = np.empty(d), np.zeros((d, d))
    normal = NormalWishart(model.normal.centre, model.normal.centre_rows, state.scatter, model.normal.dof)
    for k in range(size):
        own = weights[starts[k] : starts[k + 1]]
        weight = 0.0
        for i in range(len(own)):
            weight += own[i]
        for a in range(d):
            first, total = columns[a, starts[k] : starts[k + 1]], 0.0
            for i in range(len(own)):
                total += own[i] * first[i]
            centre = mean[a] = total / max(weight, 1e-300)
            for i in range(len(own)):
                first[i] -= centre
            for b in range(a + 1):
                second, total = columns[b, starts[k] : starts[k + 1]], 0.0
                for i in range(len(own)):
                    total += own[i] * first[i] * second[i]
                scatter[a, b] = scatter[b, a] = total
            scatter[a, a] += weight * rounding[a]
        prior = normal if k < model.n_normal else model.anomaly
        draw_component(update(prior, counts[k], weight, mean, scatter), model.diagonal, rng, means[k], whiteners[k])
    return counts


@compiled
def _draw_weights(model: Mixture, state: State, counts: np.ndarray, rng: np.random.Generator, out: np.ndarray) -> None:
    total = rows = 0.0
    for k in range(model.n_normal):
        out[k] = rng.standard_gamma(model.concentration + counts[k]) + 1e-300
        total += out[k]
        rows += counts[k]
    if model.contaminated:
        anomalous = rng.standard_gamma(model.rate_a + counts[-1]) + 1e-300
        proposal = anomalous / (anomalous + rng.standard_gamma(model.rate_b + rows))
        if proposal < 0.5:
            state.rate[0] = proposal
        out[-1] = state.rate[0]
        total /= 1 - state.rate[0]
    for k in range(model.n_normal):
        out[k] /= total


@compiled
def _draw_shared_scale(model: Mixture, state: State, precisions: np.ndarray, rng: np.random.Generator) -> None:
    d = len(state.scatter)
    shape = 1 + model.n_normal * (model.normal.dof - (d - 1) * model.diagonal) / 2
    for a in range(d):
        rate = 1 / model.normal.scatter[a, a]
        for k in range(model.n_normal):
            rate += precisions[k, a, a] / 2
        state.scatter[a, a] = max(rng.standard_gamma(shape) / rate, LEAST_SCALE * model.normal.scatter[a, a])


@compiled
def _log_constant(dof: float, dims: int) -> float:
    if math.isinf(dof):
        return -0.5 * dims * LOG_2PI
    return math.lgamma((dof + dims) / 2) - math.lgamma(dof / 2) - dims / 2 * math.log(dof * math.pi)


@compiled
def _precisions(whiteners: np.ndarray) -> np.ndarray:
    size, d, _ = whiteners.shape
    precisions = np.zeros((size, d, d))
    for k in range(size):
        for c in range(d):
            for a in range(c + 1):
                for b in range(c + 1):
                    precisions[k, a, b] += whiteners[k, c, a] * whiteners[k, c, b]
    return precisions


@compiled
def _log_terms(
    model: Mixture,
    state: State,
    dims: np.ndarray,
    rounding: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    whiteners: np.ndarray,
    precisions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Log weight times density, and the squared distances, as (components, n) arrays. Empty cells must be NaN."""
    n, d = state.filled.shape
    distances = squared_distances(state.filled, means, whiteners)
    terms, constants = np.empty(distances.shape), np.empty(d + 1)
    hidden, shift, spread, exact = np.empty(d, np.int64), np.empty(d), np.empty((d + 1, d)), np.zeros(d, np.int8)
    for k in range(len(means)):
        dof, base, blur = state.dofs[int(k >= model.n_normal)], math.log(weights[k]), 0.0
        for a in range(d):
            base += math.log(whiteners[k, a, a])
            blur += precisions[k, a, a] * rounding[a]
        for count in range(d + 1):
            constants[count] = base + _log_constant(dof, count)
        squares, out = distances[k], terms[k]
        for i in range(n):
            squares[i] += blur
            out[i] = constants[dims[i]]
        for i in range(n):
            if dims[i] < d:
                which = hidden[: find_hidden(state.filled[i], exact, hidden)]
                change, log_det = condition(state.filled[i], exact, means[k], precisions[k], which, shift, spread)
                squares[i] = max(squares[i] + change, 0.0)
                out[i] += log_det / 2
        if math.isinf(dof):
            for i in range(n):
                out[i] -= squares[i] / 2
        else:
            for i in range(n):
                out[i] -= (dof + dims[i]) / 2 * math.log(1 + squares[i] / dof)
    return terms, distances


@compiled
def _draw_labels(terms: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> float:
    """Draw each row's component, and return the log-likelihood."""
    size, n = terms.shape
    cumulative, log_likelihood, product = np.empty(size), 0.0, 1.0
    for i in range(n):
        top = terms[0, i]
        for k in range(1, size):
            top = max(top, terms[k, i])
        total = 0.0
        for k in range(size):
            total += math.exp(terms[k, i] - top)
            cumulative[k] = total
        mark, label = rng.random() * total, 0
        for k in range(size - 1):
            label += cumulative[k] < mark
        labels[i] = label
        log_likelihood += top
        product *= total
        if product > 1e200:
            log_likelihood, product = log_likelihood + math.log(product), 1.0
    return log_likelihood + math.log(product)


@compiled
def _draw_dof_and_pulls(
    state: State, group: int, n_normal: int, distances: np.ndarray, dims: np.ndarray, rng: np.random.Generator
) -> None:
    """A Metropolis step on the log of the degrees of freedom above 1, then the pulls of the group's rows."""
    labels, d = state.labels, state.filled.shape[1]
    counts, rows = np.zeros(d + 1), 0
    for i in range(len(labels)):
        if (labels[i] >= n_normal) == group:
            counts[dims[i]] += 1
            rows += 1
    old = state.dofs[group]
    step = (1.2, 6 / math.sqrt(rows + 25))[int(rng.random() < 0.5)]
    new = 1 + (old - 1) * math.exp(step * rng.standard_normal())
    gain = DOF_SHAPE * math.log((new - 1) / (old - 1)) - DOF_RATE * (new - old)
    for count in range(d + 1):
        gain += counts[count] * (_log_constant(new, count) - _log_constant(old, count))
    for i in range(len(labels)):
        if (labels[i] >= n_normal) == group:
            square = distances[labels[i], i]
            gain += ((old + dims[i]) * math.log(1 + square / old) - (new + dims[i]) * math.log(1 + square / new)) / 2
    dof = state.dofs[group] = new if math.log(rng.random()) < gain else old
    for i in range(len(labels)):
        if (labels[i] >= n_normal) == group:
            state.pulls[i] = 2 * rng.standard_gamma((dof + dims[i]) / 2) / (dof + distances[labels[i], i])


@compiled
def _normal_above(least: float, rng: np.random.Generator) -> float:
    """A standard normal draw given that it exceeds `least`; in the tail, by Robert's exponential proposal."""
    rate = (least + math.sqrt(least * least + 4)) / 2
    while True:
        if least < 0.5:
            draw = rng.standard_normal()
            if draw > least:
                return draw
        else:
            draw = least - math.log(1 - rng.random()) / rate
            if not math.log(rng.random()) > -((draw - rate) ** 2) / 2:
                return draw


@compiled
def _draw_hidden(
    values: np.ndarray,
    sides: np.ndarray,
    state: State,
    means: np.ndarray,
    precisions: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Draw each row's empty cells together, then its censored cells one by one."""
    n, d = values.shape
    hidden, shift, spread, exact = np.empty(d, np.int64), np.empty(d), np.empty((d + 1, d)), np.zeros(d, np.int8)
    for i in range(n):
        row, mean, precision = state.filled[i], means[state.labels[i]], precisions[state.labels[i]]
        size = find_hidden(row, exact, hidden)
        if size:
            condition(row, exact, mean, precision, hidden[:size], shift, spread)
            cholesky_in_place(spread, size)
            for b in range(size):
                noise = rng.standard_normal() / math.sqrt(state.pulls[i])
                for a in range(b, size):
                    shift[a] += spread[a, b] * noise
                row[hidden[b]] = mean[hidden[b]] + shift[b]
        for a in range(d):
            if sides[i, a]:
                centre, deviation = row[a], 1 / math.sqrt(precision[a, a] * state.pulls[i])
                for b in range(d):
                    centre -= precision[a, b] * (row[b] - mean[b]) / precision[a, a]
                reach = sides[i, a] * deviation
                row[a] = centre + reach * _normal_above((values[i, a] - centre) / reach, rng)


@compiled
def run_chain(
    model: Mixture,
    values: np.ndarray,
    sides: np.ndarray,
    rounding: np.ndarray,
    state: State,
    draws: int,
    thin: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Advance `state` by draws × thin sweeps. Returns the weights, means, whiteners, dofs and log-likelihoods."""
    (n, d), size = values.shape, model.n_normal + model.contaminated
    weights, means, whiteners = np.empty((draws, size)), np.empty((draws, size, d)), np.zeros((draws, size, d, d))
    dofs, fits = np.empty((draws, 2)), np.empty(draws)
    dims, any_hidden = np.zeros(n, np.int64), False
    for i in range(n):
        for a in range(d):
            dims[i] += not math.isnan(values[i, a])
            any_hidden |= math.isnan(values[i, a]) or sides[i, a] != 0

    for sweep in range(draws * thin):
        s = sweep // thin
        counts = _draw_components(model, state, rounding, rng, means[s], whiteners[s])
        _draw_weights(model, state, counts, rng, weights[s])
        precisions = _precisions(whiteners[s])
        if model.shared_scale:
            _draw_shared_scale(model, state, precisions, rng)
        for i in range(n if any_hidden else 0):
            for a in range(d):
                if math.isnan(values[i, a]):
                    state.filled[i, a] = math.nan
        terms, distances = _log_terms(model, state, dims, rounding, weights[s], means[s], whiteners[s], precisions)
        fits[s] = _draw_labels(terms, state.labels, rng)
        dofs[s, 0], dofs[s, 1] = state.dofs[0], state.dofs[1]
        for i in range(n if model.contaminated else 0):
            state.pulls[i] = 1.0
        for group in range(0 if model.student else 1, 1 + model.contaminated):
            _draw_dof_and_pulls(state, group, model.n_normal, distances, dims, rng)
        if any_hidden:
            _draw_hidden(values, sides, state, means[s], precisions, rng)
    return weights, means, whiteners, dofs, fits
