"""The examples that Monitor's network learns from: simulated streams, and real ones with their keepers' labels."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesad.streams.clock import fit_clock
from bayesad.streams.evidence.standardising import FROM_PAST, network_inputs
from bayesad.streams.evidence.statistics import NAMES
from bayesad.streams.fitting import summarise
from bayesad.streams.reference import ProcessReference
from tests.benchmarks import stream_prior
from tests.benchmarks.stream_prior import NORMAL

N_SIMULATED = 5000
SIMULATED = "simulated"
# A real fault, or that of a T², has no known kind.
UNKNOWN = 9
# Each real stream is used as it is, and then with another reference: thinned, backwards, both, and with planted faults.
VARIANTS = {
    "as it is": 2,
    "thinned": 1,
    "backwards": 0.5,
    "thinned backwards": 0.5,
    "planted": 0.3,
    "thinned planted": 0.3,
}
# The rows that follow a labelled one this closely may still be a fault's.
AFTERMATH = 50
# This share of a stream's ordinary rows is kept, and more of the others.
KEPT = 0.022
JUMPS = [NAMES.index(name) for name in ("error", "level - level 4", "level - level 16")]


class Example(NamedTuple):
    """One stream.

    Attributes
    ----------
    sample : a weighted sample of its channels' rows, with their `inputs`
    traits, is_steady : by channel
    all_inputs, labels : for every row of a real stream without planted faults. Doubtful labels are NaN.
    """

    source: str
    name: str
    variant: str
    sample: pd.DataFrame
    inputs: np.ndarray
    traits: np.ndarray
    is_steady: np.ndarray
    all_inputs: np.ndarray | None = None
    labels: np.ndarray | None = None


def source_of(path):
    return path.stem.split("__")[0]


def labels_of(is_fault):
    """Return 1 for a fault's rows, NaN for those in its aftermath, and 0 for the others."""
    is_near = pd.Series(is_fault).rolling(AFTERMATH, 1).max().to_numpy() > 0
    return np.where(is_near & ~is_fault, np.nan, is_fault)


def _traits_and_inputs(table, n_reference, rng):
    """Fit the first rows as a reference, and return its channels' traits and the networks' inputs for the others.

    These are Monitor's steps as far as they go without trained weights.
    """
    values = table.drop(columns="time", errors="ignore").to_numpy(float)
    times = table.get("time")
    rows = np.flatnonzero(~np.isnan(values[:n_reference]).all(axis=1))
    entity = np.zeros(len(rows), int)
    clock, row_times = fit_clock(table, "time", times, rows, entity)
    reference = ProcessReference(
        values[rows], None, entity, clock, row_times, has_entities=False, is_adaptive=False
    ).fit(rng)
    usual, traits = summarise(reference)

    sensing = reference.sensing
    stream = slice(n_reference, None)
    stream_times = clock.row_times(times, clock.local_offsets(table, times)).part(stream)
    prepared = sensing.prepare(sensing.start(None), values[stream], None, stream_times)
    _, statistics = sensing.statistics(sensing.empty_memory(), prepared)
    return traits, network_inputs(usual, usual.summaries.copy(), 0, statistics, prepared.is_coarse)


def is_jump(inputs):
    return np.abs(inputs[..., JUMPS]).max(axis=-1) > 2


def _sample(rng, inputs, kinds, is_doubtful, d):
    """Return a weighted sample of cells, and their inputs. Faults and odd cells are kept more often, and weigh less."""
    n = len(inputs)
    is_fault = kinds != NORMAL
    runs = np.cumsum(np.diff(is_fault, axis=0, prepend=False) & is_fault, axis=0) * is_fault
    lengths = np.column_stack([np.bincount(run)[run] for run in runs.T]) * is_fault
    is_odd = (inputs[:, :, FROM_PAST] > 0.8) | is_jump(inputs)
    chances = np.where(
        is_fault, 3 / np.sqrt(np.maximum(lengths / 60, 1)) + 20 * (lengths < 8), (1 + 5 * is_odd) / d**0.5
    )
    chances = np.minimum(KEPT * (chances + 10 * is_jump(inputs) * is_fault), 1)
    rows, channels = np.nonzero(rng.random(chances.shape) < chances)
    weights = np.where(is_doubtful[:, None], 0.2, np.where(lengths > stream_prior.MAX_PASSING, 0.5, 1)) / n / chances
    # The jump at the end of a slight fault is as odd as that at the start of one, so it is no example of a normal row.
    was_slight = np.roll(is_fault & (np.abs(inputs[:, :, 0]) < 1.5), 1, axis=0)
    weights[was_slight & ~is_fault] = 0
    sample = pd.DataFrame({"channel": channels, "offset": np.where(channels < d, -np.log(d), 0)})
    columns = {"kind": kinds, "length": lengths, "weight": weights, "chance": chances}
    return sample.assign(**{name: column[rows, channels] for name, column in columns.items()}), inputs[rows, channels]


def simulated(seed):
    rng = np.random.default_rng(seed)
    stream = stream_prior.draw(rng)
    traits, inputs = _traits_and_inputs(stream.table, stream.n_reference, rng)
    kinds = stream.kinds[stream.n_reference :]
    # The T² of several sensors answers for a fault in any of them.
    kinds = np.c_[kinds, np.where((kinds != NORMAL).any(axis=1), UNKNOWN, NORMAL)][:, : len(traits)]
    sample, sampled_inputs = _sample(rng, inputs, kinds, np.zeros(len(inputs), bool), stream.table.shape[1])
    is_steady = np.r_[stream.is_steady, stream.is_steady.all()][: len(traits)]
    return Example(SIMULATED, str(seed), SIMULATED, sample, sampled_inputs, traits, is_steady)


def real(path, variant, seed):
    rng = np.random.default_rng(seed)
    table = pd.read_parquet(path)
    if "thinned" in variant and len(table) > 3000:
        aggregations = dict.fromkeys(table, "first") | {"anomaly": "max", "value": rng.choice(["first", "mean"])}
        table = table.groupby(np.arange(len(table)) // rng.integers(2, 4)).agg(aggregations)
    if "backwards" in variant:
        table = table.assign(**{name: table[name].to_numpy()[::-1] for name in ("value", "anomaly")})
    is_labelled = table.pop("anomaly").to_numpy() > 0
    n_reference = len(table) // 4 if variant == "as it is" else max(int(len(table) * rng.uniform(0.08, 0.35)), 100)
    kinds = np.where(is_labelled, UNKNOWN, NORMAL)[:, None]
    if "planted" in variant:
        clean = table[["value"]].interpolate(limit_direction="both").to_numpy(float)
        values, planted = stream_prior.planted(rng, clean, n_reference, np.zeros(1, bool))
        table = table.assign(value=values[:, 0])
        kinds = np.where(planted == NORMAL, kinds, planted)
    traits, inputs = _traits_and_inputs(table, n_reference, rng)
    labels = labels_of(is_labelled[n_reference:])
    sample, sampled_inputs = _sample(rng, inputs, kinds[n_reference:], np.isnan(labels), 1)
    example = Example(source_of(path), path.stem, variant, sample, sampled_inputs, traits, is_steady=np.zeros(1, bool))
    return example if "planted" in variant else example._replace(all_inputs=inputs, labels=labels)
