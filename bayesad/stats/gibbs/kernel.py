"""The blocked Gibbs kernel for Gaussian and Student-t mixtures, with or without a last component of anomalies.

A Student-t row is a Gaussian one whose precision is multiplied by a Gamma(dof/2, dof/2) latent scale. Each sweep
draws the parameters, then each row's component with its scale and empty cells integrated out, then the degrees of
freedom, the scales and the hidden cells. A rounded cell adds its rounding variance to the squared distance.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled, vectorised
from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.stats.distances import condition, find_hidden, squared_distances
from bayesad.stats.gibbs.conjugate import NormalWishart, cholesky_in_place, draw_component, update
from bayesad.stats.missing_cells import marginalise
from bayesad.stats.mixture.density import log_kernel, log_normaliser, weighted_log_densities

# Degrees of freedom are 1 + Gamma(DOF_SHAPE, rate DOF_RATE), after Juárez and Steel.
DOF_SHAPE = 2.0
DOF_RATE = 0.1
# The shared scale factor stops here, where a copied column would otherwise drive it to 0.
MIN_SCALE = 1e-6


@saved_as("mixture_model")
class MixtureModel(NamedTuple):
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

    @property
    def n_parameters(self) -> int:
        d = len(self.normal.centre)
        each = d + (d if self.diagonal else d * (d + 1) // 2)
        return self.n_normal * (each + 1) - 1 + self.student + self.contaminated * (each + 2)


class State(NamedTuple):
    """What a chain carries between sweeps. `filled` has a value in every cell; `dofs` are those of F0 and F1;
    `scatter` is the normal components' prior scatter."""

    labels: np.ndarray
    latent_scales: np.ndarray
    filled: np.ndarray
    dofs: np.ndarray
    rate: np.ndarray
    scatter: np.ndarray


@vectorised
def _draw_components(
    model: MixtureModel,
    state: State,
    rounding: np.ndarray,
    rng: np.random.Generator,
    means: np.ndarray,
    whiteners: np.ndarray,
) -> np.ndarray:
    """Draw every mean and covariance, and return the number of rows in each component."""
    filled = state.filled
    labels = state.labels
    latent_scales = state.latent_scales
    n, d = filled.shape
    size = len(means)
    counts = np.zeros(size)
    starts = np.zeros(size + 1, np.int64)
    for i in range(n):
        starts[labels[i] + 1] += 1
    for k in range(size):
        counts[k] = starts[k + 1]
        starts[k + 1] += starts[k]
    # Rows are sorted by component and transposed, so that every sum below runs along memory.
    columns = np.empty((d, n))
    weights = np.empty(n)
    place = starts.copy()
    for i in range(n):
        at = place[labels[i]]
        place[labels[i]] += 1
        weights[at] = latent_scales[i]
        for a in range(d):
            columns[a, at] = filled[i, a]

    mean = np.empty(d)
    scatter = np.zeros((d, d))
    normal = NormalWishart(model.normal.centre, model.normal.centre_rows, state.scatter, model.normal.dof)
    for k in range(size):
        own = weights[starts[k] : starts[k + 1]]
        weight = 0.0
        for i in range(len(own)):
            weight += own[i]
        for a in range(d):
            first = columns[a, starts[k] : starts[k + 1]]
            total = 0.0
            for i in range(len(own)):
                total += own[i] * first[i]
            centre = mean[a] = total / max(weight, 1e-300)
            for i in range(len(own)):
                first[i] -= centre
            for b in range(a + 1):
                second = columns[b, starts[k] : starts[k + 1]]
                total = 0.0
                for i in range(len(own)):
                    total += own[i] * first[i] * second[i]
                scatter[a, b] = scatter[b, a] = total
            scatter[a, a] += weight * rounding[a]
        prior = normal if k < model.n_normal else model.anomaly
        draw_component(update(prior, counts[k], weight, mean, scatter), model.diagonal, rng, means[k], whiteners[k])
    return counts


@compiled
def _draw_weights(
    model: MixtureModel, state: State, counts: np.ndarray, rng: np.random.Generator, out: np.ndarray
) -> None:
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
def _draw_shared_scale(model: MixtureModel, state: State, precisions: np.ndarray, rng: np.random.Generator) -> None:
    d = len(state.scatter)
    shape = 1 + model.n_normal * (model.normal.dof - (d - 1) * model.diagonal) / 2
    for a in range(d):
        rate = 1 / model.normal.scatter[a, a]
        for k in range(model.n_normal):
            rate += precisions[k, a, a] / 2
        state.scatter[a, a] = max(rng.standard_gamma(shape) / rate, MIN_SCALE * model.normal.scatter[a, a])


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
    model: MixtureModel,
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
    size = len(means)
    distances = squared_distances(state.filled, means, whiteners)
    hidden_log_dets = np.empty((0, 0))
    if dims.min() < d:
        hidden_log_dets = marginalise(state.filled, np.zeros((n, d), np.int8), means, precisions, distances)
    log_scales = np.empty(size)
    dofs = np.empty(size)
    for k in range(size):
        log_scales[k] = math.log(weights[k])
        dofs[k] = state.dofs[int(k >= model.n_normal)]
        rounding_term = 0.0
        for a in range(d):
            log_scales[k] += math.log(whiteners[k, a, a])
            rounding_term += precisions[k, a, a] * rounding[a]
        for i in range(n):
            distances[k, i] += rounding_term
    return weighted_log_densities(distances, hidden_log_dets, dims, log_scales, dofs), distances


@compiled
def _draw_labels(terms: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> float:
    """Draw each row's component, and return the log-likelihood."""
    size, n = terms.shape
    cumulative = np.empty(size)
    log_likelihood = 0.0
    product = 1.0
    for i in range(n):
        top = terms[0, i]
        for k in range(1, size):
            top = max(top, terms[k, i])
        total = 0.0
        for k in range(size):
            total += math.exp(terms[k, i] - top)
            cumulative[k] = total
        mark = rng.random() * total
        label = 0
        for k in range(size - 1):
            label += cumulative[k] < mark
        labels[i] = label
        log_likelihood += top
        product *= total
        if product > 1e200:
            log_likelihood = log_likelihood + math.log(product)
            product = 1.0
    return log_likelihood + math.log(product)


@compiled
def _draw_dof_and_scales(
    state: State, group: int, n_normal: int, distances: np.ndarray, dims: np.ndarray, rng: np.random.Generator
) -> None:
    """A Metropolis step on the log of the degrees of freedom above 1, then the scales of the group's rows."""
    labels = state.labels
    d = state.filled.shape[1]
    counts = np.zeros(d + 1)
    rows = 0
    for i in range(len(labels)):
        if (labels[i] >= n_normal) == group:
            counts[dims[i]] += 1
            rows += 1
    old = state.dofs[group]
    step = (1.2, 6 / math.sqrt(rows + 25))[int(rng.random() < 0.5)]
    new = 1 + (old - 1) * math.exp(step * rng.standard_normal())
    gain = DOF_SHAPE * math.log((new - 1) / (old - 1)) - DOF_RATE * (new - old)
    for count in range(d + 1):
        gain += counts[count] * (log_normaliser(new, count) - log_normaliser(old, count))
    for i in range(len(labels)):
        if (labels[i] >= n_normal) == group:
            square = distances[labels[i], i]
            gain += log_kernel(square, new, dims[i]) - log_kernel(square, old, dims[i])
    dof = state.dofs[group] = new if math.log(rng.random()) < gain else old
    for i in range(len(labels)):
        if (labels[i] >= n_normal) == group:
            state.latent_scales[i] = 2 * rng.standard_gamma((dof + dims[i]) / 2) / (dof + distances[labels[i], i])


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
    censoring: np.ndarray,
    state: State,
    means: np.ndarray,
    precisions: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Draw each row's empty cells together, then its censored cells one by one."""
    n, d = values.shape
    hidden = np.empty(d, np.int64)
    shift = np.empty(d)
    spread = np.empty((d + 1, d))
    exact = np.zeros(d, np.int8)
    for i in range(n):
        row = state.filled[i]
        mean = means[state.labels[i]]
        precision = precisions[state.labels[i]]
        size = find_hidden(row, exact, hidden)
        if size:
            condition(row, exact, mean, precision, hidden[:size], shift, spread)
            cholesky_in_place(spread, size)
            for b in range(size):
                noise = rng.standard_normal() / math.sqrt(state.latent_scales[i])
                for a in range(b, size):
                    shift[a] += spread[a, b] * noise
                row[hidden[b]] = mean[hidden[b]] + shift[b]
        for a in range(d):
            if censoring[i, a]:
                centre = row[a]
                deviation = 1 / math.sqrt(precision[a, a] * state.latent_scales[i])
                for b in range(d):
                    centre -= precision[a, b] * (row[b] - mean[b]) / precision[a, a]
                reach = censoring[i, a] * deviation
                row[a] = centre + reach * _normal_above((values[i, a] - centre) / reach, rng)


class Trace(NamedTuple):
    """What a run keeps of each draw. `fits` are the log-likelihoods."""

    weights: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray
    dofs: np.ndarray
    fits: np.ndarray

    @classmethod
    def empty(cls, model: MixtureModel, draws: int) -> Self:
        size = model.n_normal + model.contaminated
        d = len(model.normal.centre)
        return cls(*(np.zeros((draws, *own)) for own in [(size,), (size, d), (size, d, d), (2,), ()]))


class Rows(NamedTuple):
    """The cells, with each row's count of those that are not empty."""

    values: np.ndarray
    censoring: np.ndarray
    rounding: np.ndarray
    dims: np.ndarray
    any_hidden: bool

    @classmethod
    def of(cls, cells: Cells) -> Self:
        dims = np.count_nonzero(~np.isnan(cells.values), axis=1)
        return cls(cells.values, cells.censoring, cells.rounding_variance, dims, not cells.is_exact.all())


@compiled
def draw_parameters(
    model: MixtureModel, rows: Rows, state: State, out: Trace, s: int, rng: np.random.Generator
) -> None:
    """The first half of a sweep, into draw `s`."""
    counts = _draw_components(model, state, rows.rounding, rng, out.means[s], out.whiteners[s])
    _draw_weights(model, state, counts, rng, out.weights[s])
    if model.shared_scale:
        _draw_shared_scale(model, state, _precisions(out.whiteners[s]), rng)


@compiled
def draw_latents(model: MixtureModel, rows: Rows, state: State, out: Trace, s: int, rng: np.random.Generator) -> None:
    """The second half of a sweep, from draw `s`."""
    n, d = rows.values.shape
    means = out.means[s]
    precisions = _precisions(out.whiteners[s])
    for i in range(n if rows.any_hidden else 0):
        for a in range(d):
            if math.isnan(rows.values[i, a]):
                state.filled[i, a] = math.nan
    terms, distances = _log_terms(
        model, state, rows.dims, rows.rounding, out.weights[s], means, out.whiteners[s], precisions
    )
    out.fits[s] = _draw_labels(terms, state.labels, rng)
    out.dofs[s, 0] = state.dofs[0]
    out.dofs[s, 1] = state.dofs[1]
    for i in range(n if model.contaminated else 0):
        state.latent_scales[i] = 1.0
    for group in range(0 if model.student else 1, 1 + model.contaminated):
        _draw_dof_and_scales(state, group, model.n_normal, distances, rows.dims, rng)
    if rows.any_hidden:
        _draw_hidden(rows.values, rows.censoring, state, means, precisions, rng)


@compiled
def run_chain(model: MixtureModel, rows: Rows, state: State, out: Trace, thin: int, rng: np.random.Generator) -> None:
    """Advance `state` by `thin` sweeps for each draw of `out`."""
    for sweep in range(len(out.fits) * thin):
        draw_parameters(model, rows, state, out, sweep // thin, rng)
        draw_latents(model, rows, state, out, sweep // thin, rng)
