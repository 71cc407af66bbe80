"""Fitting a process to the statistics of its reference: what is usual for them, and the limit to start from."""

from itertools import pairwise, starmap

import numpy as np

from bayesad.streams.evidence.changes import ChangeRule
from bayesad.streams.evidence.limit import Limit, p_values_of
from bayesad.streams.evidence.network import Channels, Network, Weighed, Weights, weigh
from bayesad.streams.evidence.standardising import Usual, network_inputs
from bayesad.streams.evidence.statistics import NAMES
from bayesad.streams.forecasting.autoregression import lag_one_correlations
from bayesad.streams.process import Process
from bayesad.streams.reference import Sensed
from bayesad.streams.traits import traits_of

# Rows are weighed in chunks of this many cells, whose statistics then fit in the processor's cache.
CHUNK_CELLS = 8192
FOLDS = 4
# The user has vouched for the reference, so each of its rows counts at least this much towards the limit.
VOUCHED = 0.25


def chunks(n_rows: int, n_channels: int) -> list[slice]:
    size = max(CHUNK_CELLS // n_channels, 64)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def _weighed(network: Network, channels: Channels, usual: Usual, statistics: np.ndarray, d: int) -> list[Weighed]:
    past = usual.summaries.copy()
    peaks = channels.at_rest()
    parts = []
    for rows in chunks(*statistics.shape[:2]):
        no_cells = np.zeros((len(statistics[rows]), d), bool)
        inputs = network_inputs(usual, past, rows.start, statistics[rows], no_cells)
        parts.append(weigh(network, channels, peaks, inputs, no_cells.astype(np.int8)))
    return parts


def _held_out(network: Network, channels: Channels, statistics: np.ndarray, stretches: list[slice], d: int) -> Weighed:
    """Each fold of the reference is weighed by what is usual in the others. Entities are kept whole."""
    if len(stretches) == 1:
        stretches = list(starmap(slice, pairwise(np.arange(FOLDS + 1) * len(statistics) // FOLDS)))
    folds = np.concatenate([np.full(rows.stop - rows.start, place % FOLDS) for place, rows in enumerate(stretches)])
    by_fold = [Usual.fit(statistics[folds != fold]) for fold in np.unique(folds)]
    parts = [
        part
        for place, rows in enumerate(stretches)
        for part in _weighed(network, channels, by_fold[place % FOLDS], statistics[rows], d)
    ]
    return Weighed(*map(np.concatenate, zip(*parts, strict=True)))


def fit_process(weights: Weights, network: Network, sensed: Sensed) -> tuple[Process, np.ndarray]:
    """Also returns the p-values of the reference's rows."""
    sensing = sensed.sensing
    statistics = sensed.statistics
    d = sensing.n_sensors
    usual = Usual.fit(statistics)
    channels = Channels.of(weights, traits_of(sensing, usual, statistics))
    weighed = _held_out(network, channels, statistics, sensed.stretches, d)
    normal = np.maximum(weighed.normal, VOUCHED)
    # In steady channels a true fault is sure and counts for little anyway, so their runs need less of a discount.
    run_rows = float(weights["run rows"] * (1 + channels.steadiness[:, 0].mean()))
    if len(sensed.stretches) == 1:
        limit = Limit.fit(weighed.evidence, normal, run_rows)
    else:
        # Each entity starts anew from this limit, and may end before it has learnt, so here every row counts in full.
        limit = Limit.fit(weighed.evidence, np.ones(len(normal)), np.inf)._replace(run_rows=run_rows)
    levels = np.nan_to_num(statistics[:, :d, NAMES.index("level")]).clip(-6, 6).astype(float)
    carried = lag_one_correlations(levels).clip(0, 0.995)
    process = Process(sensing, usual, channels, sensed.silences, limit, carried, ChangeRule.of(d))
    return process, p_values_of(limit, weighed.evidence)
