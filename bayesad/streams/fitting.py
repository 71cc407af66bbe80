"""Fitting a process to the statistics of its reference: their usual ranges, and the limit to start from."""

from itertools import pairwise

import numpy as np

from bayesad.streams.evidence.changes import ChangeRule
from bayesad.streams.evidence.limit import Limit, p_values_of
from bayesad.streams.evidence.network import Channels, Network, Weighed, Weights, weigh
from bayesad.streams.evidence.standardising import ReferenceSummary, network_inputs
from bayesad.streams.evidence.statistics import NAMES
from bayesad.streams.forecasting.autoregression import lag_one_correlations
from bayesad.streams.process import Process
from bayesad.streams.reference import FittedReference
from bayesad.streams.traits import traits_of

# Rows are weighed in chunks of this many cells, whose statistics then fit in the processor's cache.
CHUNK_CELLS = 8192
FOLDS = 4
# The user has vouched for the reference, so each of its rows counts at least this much towards the limit.
VOUCHED = 0.25


def chunks(n_rows: int, n_channels: int) -> list[slice]:
    size = max(CHUNK_CELLS // n_channels, 64)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def _weigh_in_chunks(
    network: Network, channels: Channels, usual: ReferenceSummary, statistics: np.ndarray, d: int
) -> list[Weighed]:
    past = usual.summaries.copy()
    peaks = channels.initial_state()
    parts = []
    for rows in chunks(*statistics.shape[:2]):
        no_cells = np.zeros((len(statistics[rows]), d), bool)
        inputs = network_inputs(usual, past, rows.start, statistics[rows], no_cells)
        parts.append(weigh(network, channels, peaks, inputs, no_cells.astype(np.int8)))
    return parts


def _cross_validated(
    network: Network, channels: Channels, statistics: np.ndarray, entity_rows: list[slice], d: int
) -> Weighed:
    """Weigh each fold of the reference against the summary of the other folds.

    Entities are kept whole, unless there is only one.
    """
    blocks = entity_rows
    if len(blocks) == 1:
        edges = np.arange(FOLDS + 1) * len(statistics) // FOLDS
        blocks = [slice(start, stop) for start, stop in pairwise(edges)]
    folds = np.concatenate([np.full(rows.stop - rows.start, k % FOLDS) for k, rows in enumerate(blocks)])
    summaries = [ReferenceSummary.fit(statistics[folds != fold]) for fold in np.unique(folds)]
    parts = []
    for k, rows in enumerate(blocks):
        parts += _weigh_in_chunks(network, channels, summaries[k % FOLDS], statistics[rows], d)
    return Weighed(*map(np.concatenate, zip(*parts, strict=True)))


def summarise(reference: FittedReference) -> tuple[ReferenceSummary, np.ndarray]:
    """Return the summary of the reference's statistics, and its (channels, traits). Neither needs trained weights."""
    usual = ReferenceSummary.fit(reference.statistics)
    return usual, traits_of(reference.sensing, usual, reference.statistics)


def _initial_limit(weights: Weights, channels: Channels, held_out: Weighed, n_entities: int) -> Limit:
    # In steady channels a true fault is sure and counts for little anyway, so their runs need less of a discount.
    run_rows = float(weights["run rows"] * (1 + channels.steadiness[:, 0].mean()))
    if n_entities == 1:
        return Limit.fit(held_out.evidence, np.maximum(held_out.normal, VOUCHED), run_rows)
    # Each entity starts anew from this limit, and may end before it has learnt, so here every row counts in full.
    return Limit.fit(held_out.evidence, np.ones(len(held_out.normal)), np.inf)._replace(run_rows=run_rows)


def _level_autocorrelations(statistics: np.ndarray, d: int) -> np.ndarray:
    levels = np.nan_to_num(statistics[:, :d, NAMES.index("level")]).clip(-6, 6).astype(float)
    return lag_one_correlations(levels).clip(0, 0.995)


def fit_process(weights: Weights, network: Network, reference: FittedReference) -> tuple[Process, np.ndarray]:
    """Return the fitted process, and the p-values of the reference's rows from their held-out evidence."""
    d = reference.sensing.n_sensors
    usual, traits = summarise(reference)
    channels = Channels.of(weights, traits)
    held_out = _cross_validated(network, channels, reference.statistics, reference.entity_rows, d)
    limit = _initial_limit(weights, channels, held_out, len(reference.entity_rows))
    process = Process(
        sensing=reference.sensing,
        usual=usual,
        channels=channels,
        allowed_silences=reference.allowed_silences,
        limit=limit,
        carried=_level_autocorrelations(reference.statistics, d),
        rule=ChangeRule.of(d),
    )
    return process, p_values_of(limit, held_out.evidence)
