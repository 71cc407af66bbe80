"""Moves of a mixture's labels with its parameters integrated out, which free a small table's chains from one mode.

Some rows are taken out and put back one by one, each by the predictive of the rows that are in. For one row this is
collapsed Gibbs sampling. For many it is accepted by the ratio of the sequential weights (Nobile and Fearnside, 2007).
"""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.stats.gibbs.conjugate import cholesky_in_place
from bayesad.stats.gibbs.kernel import MIN_SCALE, MixtureModel, Rows, State, Trace, draw_latents, draw_parameters

# Taking a row further out than this from a component's sums would leave only rounding error.
WILD = 1e3
PLAIN_SWEEPS = 3


class Tally(NamedTuple):
    """Each component's normal-inverse-Wishart, given the rows that are in. `sizes` has, by component, their count, the
    rows that the centre is worth, and the scatter's log determinant. `log_gammas` is by group and count."""

    centres: np.ndarray
    scatters: np.ndarray
    sizes: np.ndarray
    log_gammas: np.ndarray
    work: np.ndarray


@compiled
def _empty_tally(model: MixtureModel, n: int) -> Tally:
    size = model.n_normal + model.contaminated
    d = len(model.normal.centre)
    log_gammas = np.empty((2, n + 1))
    for group in range(2):
        for count in range(n + 1):
            dof = (model.anomaly if group else model.normal).dof + count
            one = math.lgamma((dof - d + 1) / 2)
            log_gammas[group, count] = (
                d * (math.lgamma((dof - d + 2) / 2) - one) if model.diagonal else math.lgamma((dof + 1) / 2) - one
            )
    return Tally(np.empty((size, d)), np.empty((size, d, d)), np.empty((size, 3)), log_gammas, np.empty((d, d)))


@innermost
def _log_det_with(tally: Tally, k: int, row: np.ndarray, scale: float, rounding: np.ndarray, diagonal: bool) -> float:
    """Of component k's scatter, were this row in it with this latent scale."""
    d = len(row)
    work = tally.work
    product = 1.0
    log_det = 0.0
    pull = tally.sizes[k, 1] * scale / (tally.sizes[k, 1] + scale)
    for a in range(d):
        offset = pull * (row[a] - tally.centres[k, a])
        for b in range(a * diagonal, a + 1):
            work[a, b] = tally.scatters[k, a, b] + offset * (row[b] - tally.centres[k, b])
        work[a, a] += scale * rounding[a]
    if not diagonal:
        cholesky_in_place(work, d)
    for a in range(d):
        product *= work[a, a]
        if not 1e-100 < product < 1e100:
            product, log_det = 1.0, log_det + math.log(product)
    return (log_det + math.log(product)) * (1 if diagonal else 2)


@innermost
def _add(tally: Tally, k: int, row: np.ndarray, scale: float, rounding: np.ndarray) -> None:
    """A negative scale takes the row out. The log determinant is left to the caller."""
    rows = tally.sizes[k, 1] + scale
    for a in range(len(row)):
        offset = tally.sizes[k, 1] * scale / rows * (row[a] - tally.centres[k, a])
        for b in range(a + 1):
            tally.scatters[k, a, b] += offset * (row[b] - tally.centres[k, b])
        tally.scatters[k, a, a] += scale * rounding[a]
    for a in range(len(row)):
        tally.centres[k, a] += scale / rows * (row[a] - tally.centres[k, a])
    tally.sizes[k, 0] += 1 if scale > 0 else -1
    tally.sizes[k, 1] = rows


@innermost
def _count(model: MixtureModel, state: State, tally: Tally, rounding: np.ndarray, is_out: np.ndarray) -> None:
    for k in range(len(tally.sizes)):
        prior = model.normal if k < model.n_normal else model.anomaly
        tally.sizes[k, 0] = 0.0
        tally.sizes[k, 1] = prior.centre_rows
        for a in range(len(rounding)):
            tally.centres[k, a] = prior.centre[a]
            for b in range(a + 1):
                tally.scatters[k, a, b] = (state.scatter if k < model.n_normal else prior.scatter)[a, b]
    for i in range(len(is_out)):
        if not is_out[i]:
            _add(tally, state.labels[i], state.filled[i], state.latent_scales[i], rounding)
    for k in range(len(tally.sizes)):
        tally.sizes[k, 2] = _log_det_with(tally, k, tally.centres[k], 0.0, rounding, model.diagonal)


@innermost
def _place(
    model: MixtureModel,
    tally: Tally,
    row: np.ndarray,
    scales: np.ndarray,
    rounding: np.ndarray,
    is_open: np.ndarray,
    label: int,
    mark: float,
    terms: np.ndarray,
) -> tuple[int, float]:
    """Put a row in the component `label`, or if that is negative in the open one that the uniform `mark` picks.

    Returns the label, and the log of the row's weight. `scales` are its latent scales as a normal row and an anomaly.
    """
    size = len(is_open)
    d = len(row)
    n_rows = 0.0
    top = -math.inf
    for k in range(model.n_normal):
        n_rows += tally.sizes[k, 0]
    for k in range(size):
        if is_open[k]:
            group = int(k >= model.n_normal)
            count = tally.sizes[k, 0]
            worth = tally.sizes[k, 1]
            share = (count + model.concentration) / (n_rows + model.n_normal * model.concentration)
            if model.contaminated:
                share = count + model.rate_a if group else share * (n_rows + model.rate_b)
            dof = (model.anomaly.dof if group else model.normal.dof) + count - (d - 1) * model.diagonal
            terms[1, k] = _log_det_with(tally, k, row, scales[group], rounding, model.diagonal)
            terms[0, k] = math.log(share) + d / 2 * math.log(scales[group] * worth / (worth + scales[group]))
            terms[0, k] += tally.log_gammas[group, int(count)] + (dof * tally.sizes[k, 2] - (dof + 1) * terms[1, k]) / 2
            top = max(top, terms[0, k])
    total = 0.0
    for k in range(size):
        total += math.exp(terms[0, k] - top) if is_open[k] else 0.0
        terms[0, k] = total
    if label < 0:
        label = 0
        while label < size - 1 and terms[0, label] <= mark * total:
            label += 1
    _add(tally, label, row, scales[int(label >= model.n_normal)], rounding)
    tally.sizes[label, 2] = terms[1, label]
    return label, top + math.log(total)


@compiled
def _keeps_minority(model: MixtureModel, state: State, tally: Tally, rng: np.random.Generator) -> bool:
    """Draw p for the tally's labels, as part of the move, which fails if p is not below 1/2."""
    if not model.contaminated:
        return True
    n_odd = tally.sizes[-1, 0]
    anomalous = rng.standard_gamma(model.rate_a + n_odd) + 1e-300
    rate = anomalous / (anomalous + rng.standard_gamma(model.rate_b + len(state.labels) - n_odd))
    state.rate[0] = rate if rate < 0.5 else state.rate[0]
    return rate < 0.5


@compiled
def _both_scales(model: MixtureModel, state: State, rng: np.random.Generator) -> np.ndarray:
    """Each row's latent scale as a normal row and as an anomaly. The one that it is not using follows its prior."""
    scales = np.ones((len(state.labels), 2))
    for i in range(len(scales)):
        group = int(state.labels[i] >= model.n_normal)
        scales[i, group] = state.latent_scales[i]
        dof = state.dofs[1 - group]
        if model.contaminated and not math.isinf(dof):
            scales[i, 1 - group] = 2 * rng.standard_gamma(dof / 2) / dof
    return scales


@innermost
def _log_weight_of_widths(model: MixtureModel, state: State, tally: Tally) -> float:
    """The terms that depend on the log of the shared scale: its prior, and the marginal of the rows that are in."""
    d = len(state.scatter)
    total = 0.0
    dof = model.normal.dof - (d - 1) * model.diagonal
    for a in range(d):
        factor = state.scatter[a, a] / model.normal.scatter[a, a]
        total += (1 + model.n_normal * dof / 2) * math.log(factor) - factor - (1e30 if factor < MIN_SCALE / 2 else 0.0)
    for k in range(model.n_normal):
        total -= (dof + tally.sizes[k, 0]) / 2 * tally.sizes[k, 2]
    return total


@compiled
def _move_block(
    model: MixtureModel, state: State, tally: Tally, scales: np.ndarray, rounding: np.ndarray, rng: np.random.Generator
) -> None:
    """Reallocate the rows of two or three components among those, or of just those rows the ones near a random row."""
    n, d = state.filled.shape
    size = len(tally.sizes)
    is_open = np.zeros(size, np.bool_)
    is_out = np.zeros(n, np.bool_)
    terms = np.empty((2, size))
    n_open = min(size, 2 + int(rng.random() < 0.4))
    while n_open:
        k = int(rng.random() * size)
        n_open = n_open - (not is_open[k])
        is_open[k] = True
    near = state.filled[int(rng.random() * n)]
    far = state.filled[int(rng.random() * n)]
    is_local = rng.random() < 0.5
    reach = rng.random()
    order = np.empty(n, np.int64)
    count = 0
    for i in range(n):
        gap = 0.0
        for a in range(d):
            gap += (state.filled[i, a] - near[a]) ** 2 - reach * (far[a] - near[a]) ** 2
        if is_open[state.labels[i]] and not (is_local and gap > 0):
            is_out[i] = True
            place = int(rng.random() * (count + 1))
            order[count] = order[place]
            order[place] = i
            count += 1
    gain = 0.0
    labels = np.empty(count, np.int64)
    scatter = state.scatter.copy()
    for is_new in False, True:
        # Another mode may need other widths and latent scales, so these are sometimes proposed too.
        if is_new and model.shared_scale and rng.random() < 0.5:
            factor = math.exp(1.2 / math.sqrt(d) * rng.standard_normal())
            for a in range(d):
                state.scatter[a, a] *= factor
        for place in range(count if is_new and model.student and rng.random() < 0.3 else 0):
            scales[order[place], 0] = 2 * rng.standard_gamma(state.dofs[0] / 2) / state.dofs[0]
        _count(model, state, tally, rounding, is_out)
        gain += _log_weight_of_widths(model, state, tally) * (1 if is_new else -1)
        for place in range(count):
            i = order[place]
            given = -1 if is_new else state.labels[i]
            labels[place], log_weight = _place(
                model, tally, state.filled[i], scales[i], rounding, is_open, given, rng.random(), terms
            )
            gain += log_weight if is_new else -log_weight
    if math.log(rng.random()) < gain and _keeps_minority(model, state, tally, rng):
        for place in range(count):
            i = order[place]
            state.labels[i] = labels[place]
            state.latent_scales[i] = scales[i, int(labels[place] >= model.n_normal)]
    else:
        for a in range(d):
            state.scatter[a, a] = scatter[a, a]


@compiled
def _reallocate(
    model: MixtureModel, state: State, tally: Tally, rounding: np.ndarray, rng: np.random.Generator
) -> None:
    """One move of a block of rows, and then one of each row by itself. The parameters must be drawn next."""
    _move_block(model, state, tally, _both_scales(model, state, rng), rounding, rng)
    n, d = state.filled.shape
    size = len(tally.sizes)
    scales = _both_scales(model, state, rng)
    _count(model, state, tally, rounding, np.zeros(n, np.bool_))
    is_open = np.ones(size, np.bool_)
    terms = np.empty((2, size))
    for i in range(n):
        row = state.filled[i]
        old = state.labels[i]
        reach = 0.0
        for a in range(d):
            reach = max(reach, abs(row[a]))
        given = -1
        while reach < WILD:
            _add(tally, old, row, -scales[i, int(old >= model.n_normal)], rounding)
            tally.sizes[old, 2] = _log_det_with(tally, old, row, 0.0, rounding, model.diagonal)
            new = _place(model, tally, row, scales[i], rounding, is_open, given, rng.random(), terms)[0]
            if given >= 0 or new == old or max(new, old) < model.n_normal or _keeps_minority(model, state, tally, rng):
                state.labels[i] = new
                state.latent_scales[i] = scales[i, int(new >= model.n_normal)]
                break
            given = old
            old = new


@compiled
def run_collapsed(
    model: MixtureModel, rows: Rows, state: State, out: Trace, thin: int, rng: np.random.Generator
) -> None:
    """As `run_chain`, with these moves before every few sweeps."""
    tally = _empty_tally(model, len(state.labels))
    for step in range(len(out.fits) * thin):
        _reallocate(model, state, tally, rows.rounding, rng)
        for _ in range(PLAIN_SWEEPS):
            draw_parameters(model, rows, state, out, step // thin, rng)
            draw_latents(model, rows, state, out, step // thin, rng)
