"""Moves of a mixture's labels with its parameters integrated out, which free a small table's chains from one mode.

Some rows are removed and then put back one by one, each by the posterior predictive given the rows that are allocated.
For one row this is collapsed Gibbs sampling. For many it is a Metropolis-Hastings proposal, accepted by the ratio of
the sequential weights (Nobile and Fearnside, 2007).
"""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.stats.gibbs.kernel import (
    MIN_SCALE,
    ChainTrace,
    KernelRows,
    MixtureModel,
    State,
    draw_latents,
    draw_parameters,
)

# A row with a cell this large is not moved by itself: subtracting it from the sums would leave only rounding error.
MAX_MAGNITUDE = 1e3
# The number of ordinary Gibbs sweeps after each round of collapsed moves.
PLAIN_SWEEPS = 3


class Tally(NamedTuple):
    """Each component's normal-inverse-Wishart posterior, given the rows that are allocated to it.

    The columns of `sizes` are the component's number of rows, its `centre_rows`, and the log determinant of its
    scatter. `log_gammas` holds the predictive's log gamma terms, by group (normal or anomalous) and number of rows.
    `work` is scratch space. `owners` gives the component that holds each one's scatter and its log determinant, which
    is the first for tied ones. `sphere` is the diagonal of the normal prior's scatter.
    """

    centres: np.ndarray
    scatters: np.ndarray
    sizes: np.ndarray
    log_gammas: np.ndarray
    work: np.ndarray
    owners: np.ndarray
    sphere: np.ndarray


@innermost
def _prior_dof(model: MixtureModel, group: int) -> float:
    """Return twice the power of the scatter's determinant in the normalising constant of a group's prior."""
    d = len(model.normal.centre)
    dof = (model.anomaly.dof if group else model.normal.dof) - (d - 1) * model.diagonal
    return dof / d if model.spherical and not group else dof


@compiled
def _empty_tally(model: MixtureModel, n: int) -> Tally:
    n_components = model.n_normal + model.contaminated
    d = len(model.normal.centre)
    log_gammas = np.empty((2, n + 1))
    for group in range(2):
        for count in range(n + 1):
            dof = _prior_dof(model, group) + count
            if model.spherical and not group:
                log_gammas[group, count] = math.lgamma(d * (dof + 1) / 2) - math.lgamma(d * dof / 2)
            elif model.diagonal:
                log_gammas[group, count] = d * (math.lgamma((dof + 1) / 2) - math.lgamma(dof / 2))
            else:
                log_gammas[group, count] = math.lgamma((dof + 1) / 2) - math.lgamma((dof - d + 1) / 2)
    owners = np.empty(n_components, np.int64)
    for k in range(n_components):
        owners[k] = 0 if model.tied and k < model.n_normal else k
    sphere = np.empty(d)
    for a in range(d):
        sphere[a] = model.normal.scatter[a, a]
    return Tally(
        np.empty((n_components, d)),
        np.empty((n_components, d, d)),
        np.empty((n_components, 3)),
        log_gammas,
        np.empty((d, d)),
        owners,
        sphere,
    )


@innermost
def _log_det_with(
    model: MixtureModel, tally: Tally, k: int, row: np.ndarray, scale: float, rounding: np.ndarray
) -> float:
    """Return the log determinant that component k's scatter would have with this row added at this latent scale."""
    d = len(row)
    diagonal = model.diagonal
    owner = tally.owners[k]
    work = tally.work
    product = 1.0
    log_det = 0.0
    shrinkage = tally.sizes[k, 1] * scale / (tally.sizes[k, 1] + scale)
    for a in range(d):
        offset = shrinkage * (row[a] - tally.centres[k, a])
        for b in range(a * diagonal, a + 1):
            work[a, b] = tally.scatters[owner, a, b] + offset * (row[b] - tally.centres[k, b])
        work[a, a] += scale * rounding[a]
    # Gaussian elimination leaves the pivots on the diagonal. Their floor absorbs rounding caused by wild values.
    for a in range(0 if diagonal else d - 1, -1, -1):
        work[a, a] = max(work[a, a], 1e-13 * tally.scatters[owner, a, a])
        reciprocal = 1 / work[a, a]
        for b in range(a):
            multiple = work[a, b] * reciprocal
            for c in range(np.uint64(b + 1)):
                work[b, c] -= multiple * work[a, c]
    if model.spherical and k < model.n_normal:
        # All columns pool their squares, so each counts as having the total.
        pooled = 0.0
        for a in range(d):
            pooled += work[a, a] / tally.sphere[a]
        for a in range(d):
            work[a, a] = pooled * tally.sphere[a]
    for a in range(d):
        product *= work[a, a]
        if not 1e-100 < product < 1e100:
            log_det += math.log(product)
            product = 1.0
    return log_det + math.log(product)


@innermost
def _add_row(tally: Tally, k: int, row: np.ndarray, scale: float, rounding: np.ndarray) -> None:
    """Add a row to component k, or remove it if `scale` is negative. The caller must update the log determinant."""
    centre_rows = tally.sizes[k, 1] + scale
    owner = tally.owners[k]
    for a in range(len(row)):
        offset = tally.sizes[k, 1] * scale / centre_rows * (row[a] - tally.centres[k, a])
        for b in range(a + 1):
            tally.scatters[owner, a, b] += offset * (row[b] - tally.centres[k, b])
        tally.scatters[owner, a, a] += scale * rounding[a]
    for a in range(len(row)):
        tally.centres[k, a] += scale / centre_rows * (row[a] - tally.centres[k, a])
    tally.sizes[k, 0] += 1 if scale > 0 else -1
    tally.sizes[k, 1] = centre_rows


@innermost
def _recount(model: MixtureModel, state: State, tally: Tally, rounding: np.ndarray, is_out: np.ndarray) -> None:
    """Rebuild the tally from the priors and all rows but those marked `is_out`."""
    for k in range(len(tally.sizes)):
        prior = model.normal if k < model.n_normal else model.anomaly
        tally.sizes[k, 0] = 0.0
        tally.sizes[k, 1] = prior.centre_rows
        for a in range(len(rounding)):
            tally.centres[k, a] = prior.centre[a]
            for b in range(a + 1):
                tally.scatters[k, a, b] = (state.scatter if k < model.n_normal else prior.scatter)[a, b]
            if model.spherical and k < model.n_normal:
                # The prior's squares count once, and not once for each column.
                tally.scatters[k, a, a] /= len(rounding)
    for i in range(len(is_out)):
        if not is_out[i]:
            _add_row(tally, state.labels[i], state.filled[i], state.latent_scales[i], rounding)
    for k in range(len(tally.sizes)):
        tally.sizes[k, 2] = _log_det_with(model, tally, k, tally.centres[k], 0.0, rounding)


@innermost
def _allocate_row(
    model: MixtureModel,
    tally: Tally,
    row: np.ndarray,
    scales: np.ndarray,
    rounding: np.ndarray,
    is_open: np.ndarray,
    label: int,
    uniform: float,
    terms: np.ndarray,
) -> tuple[int, float]:
    """Add a row to a component, and return that label and the log of the row's sequential weight.

    The component is `label` or, if that is negative, is drawn from those marked `is_open` with the random number
    `uniform`. `scales` are the row's latent scales as a normal row and as an anomaly. `terms` is scratch space.
    """
    n_components = len(is_open)
    d = len(row)
    n_normal_rows = 0.0
    largest = -math.inf
    for k in range(model.n_normal):
        n_normal_rows += tally.sizes[k, 0]
    for k in range(n_components):
        if is_open[k]:
            group = int(k >= model.n_normal)
            count = tally.sizes[k, 0]
            centre_rows = tally.sizes[k, 1]
            share = (count + model.concentration) / (n_normal_rows + model.n_normal * model.concentration)
            if model.contaminated:
                share = count + model.rate_a if group else share * (n_normal_rows + model.rate_b)
            scatter_rows = n_normal_rows if model.tied and not group else count
            dof = _prior_dof(model, group) + scatter_rows
            terms[1, k] = _log_det_with(model, tally, k, row, scales[group], rounding)
            terms[0, k] = math.log(share) + d / 2 * math.log(
                scales[group] * centre_rows / (centre_rows + scales[group])
            )
            terms[0, k] += tally.log_gammas[group, int(scatter_rows)]
            terms[0, k] += (dof * tally.sizes[tally.owners[k], 2] - (dof + 1) * terms[1, k]) / 2
            largest = max(largest, terms[0, k])
    total = 0.0
    for k in range(n_components):
        total += math.exp(terms[0, k] - largest) if is_open[k] else 0.0
        terms[0, k] = total
    if label < 0:
        label = 0
        while label < n_components - 1 and terms[0, label] <= uniform * total:
            label += 1
    _add_row(tally, label, row, scales[int(label >= model.n_normal)], rounding)
    tally.sizes[tally.owners[label], 2] = terms[1, label]
    return label, largest + math.log(total)


@compiled
def _keeps_minority(model: MixtureModel, state: State, tally: Tally, rng: np.random.Generator) -> bool:
    """Draw p given the tally's labels, and return whether it is below 1/2. If it is not, the move is rejected."""
    if not model.contaminated:
        return True
    n_anomalies = tally.sizes[-1, 0]
    anomalous = rng.standard_gamma(model.rate_a + n_anomalies) + 1e-300
    rate = anomalous / (anomalous + rng.standard_gamma(model.rate_b + len(state.labels) - n_anomalies))
    if rate < 0.5:
        state.rate[0] = rate
    return rate < 0.5


@compiled
def _both_scales(model: MixtureModel, state: State, rng: np.random.Generator) -> np.ndarray:
    """Return each row's latent scales as a normal row and as an anomaly. The unused one is drawn from its prior."""
    scales = np.ones((len(state.labels), 2))
    for i in range(len(scales)):
        group = int(state.labels[i] >= model.n_normal)
        scales[i, group] = state.latent_scales[i]
        dof = state.dofs[1 - group]
        if model.contaminated and not math.isinf(dof):
            scales[i, 1 - group] = 2 * rng.standard_gamma(dof / 2) / dof
    return scales


@innermost
def _log_weight_of_shared_scale(model: MixtureModel, state: State, tally: Tally) -> float:
    """Return the log-density terms that involve the log shared scale: its prior, and the allocated rows' marginal."""
    d = len(state.scatter)
    total = 0.0
    dof = _prior_dof(model, 0)
    for a in range(d):
        factor = state.scatter[a, a] / model.normal.scatter[a, a]
        total += model.n_normal * dof / 2 * math.log(factor) - (1e30 if factor < MIN_SCALE / 2 else 0.0)
        # A spherical model has one factor for all columns.
        if not (model.spherical and a):
            total += math.log(factor) - factor
    for k in range(model.n_normal):
        owner = tally.owners[k]
        total -= (dof * (owner == k) + tally.sizes[k, 0]) / 2 * tally.sizes[owner, 2]
    return total


@compiled
def _move_block(
    model: MixtureModel, state: State, tally: Tally, scales: np.ndarray, rounding: np.ndarray, rng: np.random.Generator
) -> None:
    """Propose to reallocate the rows of two or three components among those components.

    Half of the time, only those of the rows that lie near a random row are moved.
    """
    n, d = state.filled.shape
    n_components = len(tally.sizes)
    is_open = np.zeros(n_components, np.bool_)
    is_out = np.zeros(n, np.bool_)
    terms = np.empty((2, n_components))
    n_open = min(n_components, 2 + int(rng.random() < 0.4))
    while n_open:
        k = int(rng.random() * n_components)
        if not is_open[k]:
            n_open -= 1
        is_open[k] = True
    anchor = state.filled[int(rng.random() * n)]
    other = state.filled[int(rng.random() * n)]
    is_local = rng.random() < 0.5
    radius_share = rng.random()
    order = np.empty(n, np.int64)
    n_out = 0
    for i in range(n):
        gap = 0.0
        for a in range(d):
            gap += (state.filled[i, a] - anchor[a]) ** 2 - radius_share * (other[a] - anchor[a]) ** 2
        if is_open[state.labels[i]] and not (is_local and gap > 0):
            is_out[i] = True
            # An inside-out Fisher-Yates shuffle puts the removed rows in random order.
            position = int(rng.random() * (n_out + 1))
            order[n_out] = order[position]
            order[position] = i
            n_out += 1
    log_ratio = 0.0
    labels = np.empty(n_out, np.int64)
    old_scatter = state.scatter.copy()
    # The first pass weighs the current labels, and the second draws and weighs the proposed ones.
    for is_new in False, True:
        # Another mode may need other widths and latent scales, so these are sometimes proposed too.
        if is_new and model.shared_scale and rng.random() < 0.5:
            factor = math.exp(1.2 / math.sqrt(d) * rng.standard_normal())
            for a in range(d):
                state.scatter[a, a] *= factor
        if is_new and model.student and rng.random() < 0.3:
            for position in range(n_out):
                scales[order[position], 0] = 2 * rng.standard_gamma(state.dofs[0] / 2) / state.dofs[0]
        _recount(model, state, tally, rounding, is_out)
        log_ratio += _log_weight_of_shared_scale(model, state, tally) * (1 if is_new else -1)
        for position in range(n_out):
            i = order[position]
            fixed_label = -1 if is_new else state.labels[i]
            labels[position], log_weight = _allocate_row(
                model, tally, state.filled[i], scales[i], rounding, is_open, fixed_label, rng.random(), terms
            )
            log_ratio += log_weight if is_new else -log_weight
    if math.log(rng.random()) < log_ratio and _keeps_minority(model, state, tally, rng):
        for position in range(n_out):
            i = order[position]
            state.labels[i] = labels[position]
            state.latent_scales[i] = scales[i, int(labels[position] >= model.n_normal)]
    else:
        for a in range(d):
            state.scatter[a, a] = old_scatter[a, a]


@compiled
def _reallocate(
    model: MixtureModel, state: State, tally: Tally, rounding: np.ndarray, rng: np.random.Generator
) -> None:
    """Move one block of rows, and then each row by itself. The parameters must be drawn next."""
    _move_block(model, state, tally, _both_scales(model, state, rng), rounding, rng)
    n, d = state.filled.shape
    n_components = len(tally.sizes)
    scales = _both_scales(model, state, rng)
    _recount(model, state, tally, rounding, np.zeros(n, np.bool_))
    is_open = np.ones(n_components, np.bool_)
    terms = np.empty((2, n_components))
    for i in range(n):
        row = state.filled[i]
        old = state.labels[i]
        magnitude = 0.0
        for a in range(d):
            magnitude = max(magnitude, abs(row[a]))
        fixed_label = -1
        while magnitude < MAX_MAGNITUDE:
            _add_row(tally, old, row, -scales[i, int(old >= model.n_normal)], rounding)
            tally.sizes[tally.owners[old], 2] = _log_det_with(model, tally, old, row, 0.0, rounding)
            new = _allocate_row(model, tally, row, scales[i], rounding, is_open, fixed_label, rng.random(), terms)[0]
            if (
                fixed_label >= 0
                or new == old
                or max(new, old) < model.n_normal
                or _keeps_minority(model, state, tally, rng)
            ):
                state.labels[i] = new
                state.latent_scales[i] = scales[i, int(new >= model.n_normal)]
                break
            # The move would make p reach 1/2, so one more pass puts the row back where it was.
            fixed_label = old
            old = new


@compiled
def run_collapsed(
    model: MixtureModel, rows: KernelRows, state: State, out: ChainTrace, thin: int, rng: np.random.Generator
) -> None:
    """Advance `state` as `run_chain` does, with collapsed moves before every `PLAIN_SWEEPS` sweeps."""
    tally = _empty_tally(model, len(state.labels))
    for step in range(len(out.log_likelihoods) * thin):
        _reallocate(model, state, tally, rows.rounding, rng)
        for _ in range(PLAIN_SWEEPS):
            draw_parameters(model, rows, state, out, step // thin, rng)
            draw_latents(model, rows, state, out, step // thin, rng)
