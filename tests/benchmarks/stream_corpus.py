"""The examples that Monitor's network learns from: simulated streams, and real ones with their keepers' labels."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesad.streams.clock import Clock
from bayesad.streams.evidence.standardising import FROM_PAST, Usual, network_inputs
from bayesad.streams.evidence.statistics import NAMES
from bayesad.streams.reference import ProcessReference, Sensed
from bayesad.streams.traits import traits_of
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
    sensed, all_inputs, labels : of a real stream, its fitted reference and every row. Doubtful labels are NaN.
    """

    source: str
    name: str
    variant: str
    sample: pd.DataFrame
    inputs: np.ndarray
    traits: np.ndarray
    is_steady: np.ndarray
    sensed: Sensed | None
    all_inputs: np.ndarray | None
    labels: np.ndarray | None


def source_of(path):
    return path.stem.split("__")[0]


def labels_of(is_fault):
    is_near = pd.Series(is_fault).rolling(AFTERMATH, 1).max().to_numpy() > 0
    return np.where(is_near & ~is_fault, np.nan, is_fault)


def _sensed(table, n_reference, rng):
    """The fitted reference, its channels' traits, and the inputs of the other rows."""
    values = table.drop(columns="time", errors="ignore").to_numpy(float)
    rows = np.flatnonzero(~np.isnan(values[:n_reference]).all(axis=1))
    later = np.arange(n_reference, len(table))
    entity = np.zeros(len(rows), int)
    times = [table["time"].iloc[part] if "time" in table else None for part in (rows, later)]
    clock = Clock.fit("time", times[0], entity)
    moments = clock.moments(times[0], np.zeros(len(rows))).after(np.nan, 0)[0]
    sensed = ProcessReference(values[rows], None, entity, clock, moments, False, False).fit(rng)
    sensing = sensed.sensing
    usual = Usual.fit(sensed.statistics)
    prepared = sensing.prepare(sensing.start(None), values[later], None, clock.moments(times[1], np.zeros(len(later))))
    statistics = sensing.statistics(sensing.empty_memory(), prepared)[1]
    inputs = network_inputs(usual, usual.summaries.copy(), 0, statistics, prepared.is_coarse)
    return sensed, traits_of(sensing, usual, sensed.statistics), inputs


def is_jump(inputs):
    return np.abs(inputs[..., JUMPS]).max(axis=-1) > 2


def _sample(rng, inputs, kinds, is_doubtful, d):
    """Rows that are faults or look odd are kept more often, and weigh less for it."""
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
    _, traits, inputs = _sensed(stream.table, stream.n_reference, rng)
    kinds = stream.kinds[stream.n_reference :]
    # The T² of several sensors answers for a fault in any of them.
    kinds = np.c_[kinds, np.where((kinds != NORMAL).any(axis=1), UNKNOWN, NORMAL)][:, : len(traits)]
    sample = _sample(rng, inputs, kinds, np.zeros(len(inputs), bool), stream.table.shape[1])
    is_steady = np.r_[stream.is_steady, stream.is_steady.all()][: len(traits)]
    return Example(SIMULATED, str(seed), SIMULATED, *sample, traits, is_steady, None, None, None)


def real(path, variant, seed):
    rng = np.random.default_rng(seed)
    table = pd.read_parquet(path)
    if "thinned" in variant and len(table) > 3000:
        ways = dict.fromkeys(table, "first") | {"anomaly": "max", "value": rng.choice(["first", "mean"])}
        table = table.groupby(np.arange(len(table)) // rng.integers(2, 4)).agg(ways)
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
    sensed, traits, inputs = _sensed(table, n_reference, rng)
    labels = labels_of(is_labelled[n_reference:])
    sample = _sample(rng, inputs, kinds[n_reference:], np.isnan(labels), 1)
    whole = (None, None, None) if "planted" in variant else (sensed, inputs, labels)
    return Example(source_of(path), path.stem, variant, *sample, traits, np.zeros(1, bool), *whole)
