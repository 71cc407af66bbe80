"""The blocked Gibbs kernel for Gaussian and Student-t mixtures, with or without a last component of anomalies.

A Student-t row is a Gaussian one whose precision is multiplied by a Gamma(dof/2, dof/2) latent scale. Each sweep
draws the parameters, then each row's component with its scale and empty cells integrated out, then the degrees of
freedom, the scales and the hidden cells. A rounded cell adds its rounding variance to the squared distance.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled, vectorised
from bayesad.stats.cells import Cells
from bayesad.stats.distances import condition, find_hidden, squared_distances
from bayesad.stats.gibbs.conjugate import (
    NormalWishart,
    cholesky_in_place,
    draw_mean,
    draw_spherical_whitener,
    draw_whitener,
    update,
)
from bayesad.stats.missing_cells import condition_rows, no_e_step
from bayesad.stats.mixture.density import weighted_log_densities
from bayesad.stats.student import log_kernel, log_normaliser

# Degrees of freedom are 1 + Gamma(DOF_SHAPE, rate DOF_RATE), after Juárez and Steel.
DOF_SHAPE = 2.0
DOF_RATE = 0.1
# The shared scale factor stops here, where a copied column would otherwise drive it to 0.
MIN_SCALE = 1e-6


class MixtureModel(NamedTuple):
    """A model with its priors, on the models' scale.

    If `shared_scale`, the normal components' prior scatter is multiplied in each column by an unknown Gamma(1, 1)
    factor, so that they learn from each other how wide a component is. If `contaminated`, p ~ Beta(rate_a, rate_b)
    below 1/2.

    If `tied`, the normal components have one covariance. If `spherical`, each has one multiple of the prior's scatter,
    which is `diagonal`, and any shared factor is the same in all columns. Neither restricts the anomalies.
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
    tied: bool = False
    spherical: bool = False

    @property
    def covariance(self) -> str:
        return "tied" if self.tied else "spherical" if self.spherical else "diag" if self.diagonal else "full"

    @property
    def n_parameters(self) -> int:
        d = len(self.normal.centre)
        entries = d if self.diagonal else d * (d + 1) // 2
        covariances = entries if self.tied else self.n_normal * (1 if self.spherical else entries)
        return self.n_normal * (d + 1) - 1 + covariances + self.student + self.contaminated * (d + entries + 2)


class State(NamedTuple):
    """What a chain carries from one sweep to the next.

    `filled` is the table with its hidden cells imputed, `dofs` are the degrees of freedom of F0 and F1, `rate` holds p,
    and `scatter` is the normal components' prior scatter.
    """

    labels: np.ndarray
    latent_scales: np.ndarray
    filled: np.ndarray
    dofs: np.ndarray
    rate: np.ndarray
    scatter: np.ndarray


@compiled
def draw_from_posteriors(
    model: MixtureModel,
    normal: NormalWishart,
    posteriors: list[NormalWishart],
    rng: np.random.Generator,
    means: np.ndarray,
    whiteners: np.ndarray,
) -> None:
    """Draw every mean and covariance, given the normal prior and the posterior that each component has by itself."""
    d = len(normal.centre)
    if model.tied:
        scatter = normal.scatter.copy()
        dof = normal.dof
        for k in range(model.n_normal):
            dof += posteriors[k].dof - normal.dof
            for a in range(d):
                for b in range(d):
                    scatter[a, b] += posteriors[k].scatter[a, b] - normal.scatter[a, b]
        draw_whitener(scatter, dof, model.diagonal, rng, whiteners[0])
    for k in range(len(means)):
        if model.tied and k < model.n_normal:
            for a in range(d):
                for b in range(a + 1):
                    whiteners[k, a, b] = whiteners[0, a, b]
        elif model.spherical and k < model.n_normal:
            draw_spherical_whitener(normal, posteriors[k], rng, whiteners[k])
        else:
            draw_whitener(posteriors[k].scatter, posteriors[k].dof, model.diagonal, rng, whiteners[k])
        draw_mean(posteriors[k], whiteners[k], rng, means[k])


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
    n_components = len(means)
    counts = np.zeros(n_components)
    starts = np.zeros(n_components + 1, np.int64)
    for i in range(n):
        starts[labels[i] + 1] += 1
    for k in range(n_components):
        counts[k] = starts[k + 1]
        starts[k + 1] += starts[k]
    # Rows are sorted by component and transposed, so that every sum below runs along memory.
    columns = np.empty((d, n))
    weights = np.empty(n)
    next_slot = starts.copy()
    for i in range(n):
        slot = next_slot[labels[i]]
        next_slot[labels[i]] += 1
        weights[slot] = latent_scales[i]
        for a in range(d):
            columns[a, slot] = filled[i, a]

    mean = np.empty(d)
    scatter = np.zeros((d, d))
    normal = NormalWishart(model.normal.centre, model.normal.centre_rows, state.scatter, model.normal.dof)
    posteriors = [normal] * n_components
    for k in range(n_components):
        row_weights = weights[starts[k] : starts[k + 1]]
        weight = 0.0
        for i in range(len(row_weights)):
            weight += row_weights[i]
        for a in range(d):
            first = columns[a, starts[k] : starts[k + 1]]
            total = 0.0
            for i in range(len(row_weights)):
                total += row_weights[i] * first[i]
            centre = mean[a] = total / max(weight, 1e-300)
            for i in range(len(row_weights)):
                first[i] -= centre
            for b in range(a + 1):
                second = columns[b, starts[k] : starts[k + 1]]
                total = 0.0
                for i in range(len(row_weights)):
                    total += row_weights[i] * first[i] * second[i]
                scatter[a, b] = scatter[b, a] = total
            scatter[a, a] += weight * rounding[a]
        prior = normal if k < model.n_normal else model.anomaly
        posteriors[k] = update(prior, counts[k], weight, mean, scatter)
    draw_from_posteriors(model, normal, posteriors, rng, means, whiteners)
    return counts


@compiled
def _draw_weights(
    model: MixtureModel, state: State, counts: np.ndarray, rng: np.random.Generator, out: np.ndarray
) -> None:
    """Draw the components' weights into `out`. A draw of p that is not below 1/2 is rejected."""
    total = n_normal_rows = 0.0
    for k in range(model.n_normal):
        out[k] = rng.standard_gamma(model.concentration + counts[k]) + 1e-300
        total += out[k]
        n_normal_rows += counts[k]
    if model.contaminated:
        anomalous = rng.standard_gamma(model.rate_a + counts[-1]) + 1e-300
        proposal = anomalous / (anomalous + rng.standard_gamma(model.rate_b + n_normal_rows))
        if proposal < 0.5:
            state.rate[0] = proposal
        out[-1] = state.rate[0]
        total /= 1 - state.rate[0]
    for k in range(model.n_normal):
        out[k] /= total


@compiled
def _draw_shared_scale(model: MixtureModel, state: State, precisions: np.ndarray, rng: np.random.Generator) -> None:
    """Draw each column's entry of the prior scatter that the normal components share, given their precisions."""
    d = len(state.scatter)
    shape = 1 + model.n_normal * (model.normal.dof - (d - 1) * model.diagonal) / 2
    for a in range(d):
        if model.spherical and a:
            state.scatter[a, a] = model.normal.scatter[a, a] * state.scatter[0, 0] / model.normal.scatter[0, 0]
            continue
        rate = 1 / model.normal.scatter[a, a]
        for k in range(model.n_normal):
            rate += precisions[k, a, a] / 2
        state.scatter[a, a] = max(rng.standard_gamma(shape) / rate, MIN_SCALE * model.normal.scatter[a, a])


@compiled
def _precisions(whiteners: np.ndarray) -> np.ndarray:
    n_components, d, _ = whiteners.shape
    precisions = np.zeros((n_components, d, d))
    for k in range(n_components):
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
    n_components = len(means)
    distances = squared_distances(state.filled, means, whiteners)
    hidden_log_dets = np.empty((0, 0))
    if dims.min() < d:
        uncensored = np.zeros((n, d), np.int8)
        hidden_log_dets = condition_rows(state.filled, uncensored, means, precisions, distances, no_e_step())
    log_scales = np.empty(n_components)
    dofs = np.empty(n_components)
    for k in range(n_components):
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
    n_components, n = terms.shape
    cumulative = np.empty(n_components)
    log_likelihood = 0.0
    product = 1.0
    for i in range(n):
        largest = terms[0, i]
        for k in range(1, n_components):
            largest = max(largest, terms[k, i])
        total = 0.0
        for k in range(n_components):
            total += math.exp(terms[k, i] - largest)
            cumulative[k] = total
        uniform = rng.random() * total
        label = 0
        for k in range(n_components - 1):
            label += cumulative[k] < uniform
        labels[i] = label
        log_likelihood += largest
        product *= total
        if product > 1e200:
            log_likelihood += math.log(product)
            product = 1.0
    return log_likelihood + math.log(product)


@compiled
def _draw_dof_and_scales(
    state: State, group: int, n_normal: int, distances: np.ndarray, dims: np.ndarray, rng: np.random.Generator
) -> None:
    """Update a group's degrees of freedom by a Metropolis step on log(dof − 1), then draw its rows' latent scales."""
    labels = state.labels
    d = state.filled.shape[1]
    counts = np.zeros(d + 1)
    n_rows = 0
    for i in range(len(labels)):
        if (labels[i] >= n_normal) == group:
            counts[dims[i]] += 1
            n_rows += 1
    old = state.dofs[group]
    # Half of the steps shrink as the group grows, and the others stay wide.
    step = 6 / math.sqrt(n_rows + 25) if rng.random() < 0.5 else 1.2
    new = 1 + (old - 1) * math.exp(step * rng.standard_normal())
    log_ratio = DOF_SHAPE * math.log((new - 1) / (old - 1)) - DOF_RATE * (new - old)
    for n_observed in range(d + 1):
        log_ratio += counts[n_observed] * (log_normaliser(new, n_observed) - log_normaliser(old, n_observed))
    for i in range(len(labels)):
        if (labels[i] >= n_normal) == group:
            squared_distance = distances[labels[i], i]
            log_ratio += log_kernel(squared_distance, new, dims[i]) - log_kernel(squared_distance, old, dims[i])
    dof = new if math.log(rng.random()) < log_ratio else old
    state.dofs[group] = dof
    for i in range(len(labels)):
        if (labels[i] >= n_normal) == group:
            state.latent_scales[i] = 2 * rng.standard_gamma((dof + dims[i]) / 2) / (dof + distances[labels[i], i])


@compiled
def _normal_above(lower: float, rng: np.random.Generator) -> float:
    """A standard normal draw given that it exceeds `least`; in the tail, by Robert's exponential proposal."""
    rate = (lower + math.sqrt(lower * lower + 4)) / 2
    while True:
        if lower < 0.5:
            draw = rng.standard_normal()
            if draw > lower:
                return draw
        else:
            draw = lower - math.log(1 - rng.random()) / rate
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
    covariance = np.empty((d + 1, d))
    exact = np.zeros(d, np.int8)
    for i in range(n):
        row = state.filled[i]
        mean = means[state.labels[i]]
        precision = precisions[state.labels[i]]
        n_hidden = find_hidden(row, exact, hidden)
        if n_hidden:
            condition(row, exact, mean, precision, hidden[:n_hidden], shift, covariance)
            cholesky_in_place(covariance, n_hidden)
            for b in range(n_hidden):
                noise = rng.standard_normal() / math.sqrt(state.latent_scales[i])
                for a in range(b, n_hidden):
                    shift[a] += covariance[a, b] * noise
                row[hidden[b]] = mean[hidden[b]] + shift[b]
        for a in range(d):
            if censoring[i, a]:
                centre = row[a]
                deviation = 1 / math.sqrt(precision[a, a] * state.latent_scales[i])
                for b in range(d):
                    centre -= precision[a, b] * (row[b] - mean[b]) / precision[a, a]
                signed_deviation = censoring[i, a] * deviation
                row[a] = centre + signed_deviation * _normal_above((values[i, a] - centre) / signed_deviation, rng)


class ChainTrace(NamedTuple):
    """The draws of one run of one chain. `dofs` has two columns, for F0 and F1."""

    weights: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray
    dofs: np.ndarray
    log_likelihoods: np.ndarray

    @classmethod
    def empty(cls, model: MixtureModel, draws: int) -> Self:
        n_components = model.n_normal + model.contaminated
        d = len(model.normal.centre)
        return cls(
            weights=np.zeros((draws, n_components)),
            means=np.zeros((draws, n_components, d)),
            whiteners=np.zeros((draws, n_components, d, d)),
            dofs=np.zeros((draws, 2)),
            log_likelihoods=np.zeros(draws),
        )


class KernelRows(NamedTuple):
    """The cells in a form that compiled code takes. `dims` is each row's number of cells that are not empty."""

    values: np.ndarray
    censoring: np.ndarray
    rounding: np.ndarray
    dims: np.ndarray
    any_hidden: bool

    @classmethod
    def of(cls, cells: Cells) -> Self:
        dims = np.count_nonzero(~np.isnan(cells.values), axis=1)
        return cls(
            values=cells.values,
            censoring=cells.censoring,
            rounding=cells.rounding_variance,
            dims=dims,
            any_hidden=not cells.is_exact.all(),
        )


@compiled
def draw_parameters(
    model: MixtureModel, rows: KernelRows, state: State, out: ChainTrace, s: int, rng: np.random.Generator
) -> None:
    """Draw the parameters given the latent variables, into draw `s` of `out`. This is the first half of a sweep."""
    counts = _draw_components(model, state, rows.rounding, rng, out.means[s], out.whiteners[s])
    _draw_weights(model, state, counts, rng, out.weights[s])
    if model.shared_scale:
        _draw_shared_scale(model, state, _precisions(out.whiteners[s]), rng)


@compiled
def draw_latents(
    model: MixtureModel, rows: KernelRows, state: State, out: ChainTrace, s: int, rng: np.random.Generator
) -> None:
    """Draw the labels, degrees of freedom, scales and hidden cells given draw `s`. This is a sweep's second half."""
    n, d = rows.values.shape
    means = out.means[s]
    precisions = _precisions(out.whiteners[s])
    if rows.any_hidden:
        for i in range(n):
            for a in range(d):
                if math.isnan(rows.values[i, a]):
                    state.filled[i, a] = math.nan
    terms, distances = _log_terms(
        model, state, rows.dims, rows.rounding, out.weights[s], means, out.whiteners[s], precisions
    )
    out.log_likelihoods[s] = _draw_labels(terms, state.labels, rng)
    out.dofs[s, 0] = state.dofs[0]
    out.dofs[s, 1] = state.dofs[1]
    if model.contaminated:
        for i in range(n):
            state.latent_scales[i] = 1.0
    # Group 0 is F0, which has latent scales only if it is Student-t. Group 1 is F1.
    for group in range(0 if model.student else 1, 1 + model.contaminated):
        _draw_dof_and_scales(state, group, model.n_normal, distances, rows.dims, rng)
    if rows.any_hidden:
        _draw_hidden(rows.values, rows.censoring, state, means, precisions, rng)


@compiled
def run_chain(
    model: MixtureModel, rows: KernelRows, state: State, out: ChainTrace, thin: int, rng: np.random.Generator
) -> None:
    """Advance `state` by `thin` sweeps for each draw of `out`."""
    for sweep in range(len(out.log_likelihoods) * thin):
        draw_parameters(model, rows, state, out, sweep // thin, rng)
        draw_latents(model, rows, state, out, sweep // thin, rng)
