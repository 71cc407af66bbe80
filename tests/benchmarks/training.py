"""Rebuild bayesad/posterior/amortised/network.npz from nothing, in under an hour on 2 cores.

    uv run --group training python -m tests.benchmarks.training DATA

The first stage is fitted to the labels of rows and cells by log loss. It is the mean of several copies, each of which
is kept from one fold of the real tables. The second stage must learn how far the first is to be trusted on a new table,
so it is fitted to each copy's answers on its own fold.
"""

import argparse
import zlib
from functools import cache, partial
from itertools import chain

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.special import log_ndtr, logsumexp, ndtri
from joblib import Parallel, delayed

from bayesad.posterior.amortised import network
from bayesad.posterior.amortised.curves import N_COVARIATES
from bayesad.posterior.amortised.evidence import SCALES
from bayesad.posterior.amortised.pooling import BINS, OF_TABLE, TURN, counts_in_bins, pooled_statistics
from bayesad.stats.two_groups import odds_of_hazard
from tests.benchmarks.corpus import N_DRAWS, RARE_KINDS, examples_of
from tests.benchmarks.running import data_folder
from tests.support import ROOT

N_FOLDS = 4
EPOCHS = 42
LEARNING_RATE = 5e-3
DECAY = 0.06
# The rare kinds join for these further epochs, and count this many times.
LAST_EPOCHS = 4
LAST_RATE = 1.5e-3
RARE_COPIES = 2
# Noise on the statistics of a table, a tail and a knot keeps the network from learning the real tables by heart.
NOISE = 0.15, 0.6, 0.15
# These say what an axis is and how many rows lie beyond a knot, and get no noise.
EXACT = ["column", *SCALES, "alone", "upper", "modelled", "context"]
EXACT += ["value", "small value", "share", "count", "group share", "log group share"]
POOLED_NOISE = 0.1
# No prior holds every F0, so this share of what it calls anomalies is taken to be a normal state that it lacks.
DOUBT = 0.005
CELL_WEIGHT = 0.15
# The most tables, tails, knots, visits, rows and cells in a batch.
SIZES = {"table": 65, "tail": 1400, "knot": 7000, "visit": 11_000, "row": 2000, "cell": 800}
PLAIN_LAWS = ("gaussian", "clusters", "laboratory", "one irregular")
LAYERS = {"table": 32, "code": 12, "tail": 48, "knot": 64, "hidden": 48, "pooled": 64}
# The entries whose names end so are not trained.
FIXED = "inputs", "centre", "spread", "noise"
# The factor that the rows share is integrated over this grid.
FACTORS = np.linspace(-3.5, 3.5, 41)
# The labels of a larger table count for this many rows, which keeps their likelihood smooth on that grid.
MAX_ROWS = 2000


def dense(rng, name, n_inputs, n_outputs, gain=1.0):
    return {name: rng.normal(0, gain / np.sqrt(n_inputs), (n_inputs, n_outputs)), f"{name} bias": np.zeros(n_outputs)}


def _standardisation(name, inputs):
    return {f"{name} centre": inputs.mean(axis=0, dtype=float), f"{name} spread": inputs.std(axis=0, dtype=float) + 0.1}


def _packed(examples):
    """One batch, padded to `SIZES`. The last of each kind is a dummy to which the padding points."""
    counts = {
        "table": [1] * len(examples),
        **{
            kind: [len(example[key]) for example in examples]
            for kind, key in [("tail", "by_tail"), ("knot", "by_knot"), ("row", "truth"), ("cell", "is_wrong")]
        },
    }
    offsets = {kind: np.cumsum([0, *sizes]) for kind, sizes in counts.items()}

    def padded(kind, parts, fill=0):
        joined = np.concatenate(parts)
        out = np.full((SIZES[kind], *joined.shape[1:]), fill, np.int32 if joined.dtype.kind == "i" else np.float32)
        out[: len(joined)] = joined
        return out

    kinds = {"by_tail": "tail", "by_knot": "knot", "covariates": "visit", "truth": "row", "is_wrong": "cell"}
    batch = {key: padded(kind, [example[key] for example in examples]) for key, kind in kinds.items()}
    batch["by_table"] = padded("table", [example["inputs"][None] for example in examples])
    batch["weights"] = padded("row", [example["weights"] * example["weight"] for example in examples])
    batch["table_of_tail"] = padded("tail", [np.repeat(np.arange(len(examples)), counts["tail"])])
    for key in "tail_of_knot", "knot_of_visit", "row_of_visit", "cell_of_visit", "row_of_cell":
        target, _, kind = key.split("_")
        parts = [
            np.where(example[key] < 0, SIZES[target] - 1, example[key] + offset)
            for example, offset in zip(examples, offsets[target], strict=False)
        ]
        batch[key] = padded(kind, parts, SIZES[target] - 1)
    return batch


def batches(examples, rng):
    keys = {"tail": "by_tail", "knot": "by_knot", "visit": "covariates", "row": "truth", "cell": "is_wrong"}
    limits = np.array([SIZES[kind] for kind in ("table", *keys)])
    taken = []
    used = 0
    for place in rng.permutation(len(examples)):
        sizes = np.array([1, *(len(examples[place][key]) for key in keys.values())])
        if (sizes >= limits).any():
            continue
        if (used + sizes >= limits).any():
            yield taken
            taken = []
            used = 0
        taken.append(examples[place])
        used = used + sizes
    yield taken


def _log_loss(hazards, truth):
    hazards = hazards + 1e-6
    return (1 - truth) * hazards - truth * jnp.log(-jnp.expm1(-hazards))


@cache
def _normal_draws():
    return np.random.default_rng(0).standard_normal(2**21, np.float32)


def _noise(key, shape):
    """A stretch of one long list of draws, since fresh ones would take a third of the training time."""
    size = int(np.prod(shape))
    start = jax.random.randint(key, (), 0, len(_normal_draws()) - size)
    return jax.lax.dynamic_slice(_normal_draws(), (start,), (size,)).reshape(shape)


def hazards_of(weights, batch, key, noise):
    """Of the rows and of the cells."""

    def noisy(kind, size, key):
        inputs = batch[f"by_{kind}"]
        is_noisy = ~np.isin(weights[f"{kind} inputs"], EXACT)
        return inputs + size * is_noisy * weights[f"{kind} spread"] * _noise(key, inputs.shape)

    table_key, tail_key, knot_key = jax.random.split(key, 3)
    code = network.table_code(weights, noisy("table", noise[0], table_key))
    by_tail = noisy("tail", noise[1], tail_key)
    from_tail, slopes = network.tail_outputs(weights, by_tail, code[batch["table_of_tail"]])
    heights = network.knot_outputs(weights, noisy("knot", noise[2], knot_key), from_tail[batch["tail_of_knot"]])
    tails = batch["tail_of_knot"][batch["knot_of_visit"]]
    covariates = batch["covariates"][:, None, :-1]
    explained = batch["covariates"][:, -1:]
    hazards = jax.nn.softplus(heights[batch["knot_of_visit"]] + (slopes[tails] * covariates).sum(-1)) * (1 - explained)
    by_row = jax.ops.segment_sum(hazards[:, 0], batch["row_of_visit"], SIZES["row"])
    by_cell = jax.ops.segment_sum(hazards[:, 1], batch["cell_of_visit"], SIZES["cell"])
    return by_row, by_cell


def first_loss(weights, batch, key, noise=NOISE):
    by_row, by_cell = hazards_of(weights, batch, key, noise)
    of_rows = batch["weights"] @ _log_loss(by_row, batch["truth"])
    of_cells = batch["weights"][batch["row_of_cell"]] @ _log_loss(by_cell, batch["is_wrong"])
    return of_rows + CELL_WEIGHT * of_cells


def _minimise(loss, start, steps, n_steps, rate, decay):
    """AdamW over the batches in `steps`."""
    fixed = {name: part for name, part in start.items() if name.endswith(FIXED)}
    weights = {name: part for name, part in start.items() if name not in fixed}
    schedule = optax.warmup_cosine_decay_schedule(0, rate, n_steps // 30, n_steps)
    optimiser = optax.chain(optax.clip_by_global_norm(3), optax.adamw(schedule, weight_decay=decay))

    @jax.jit
    def step(weights, state, batch, number):
        gradient = jax.grad(lambda weights: loss(weights | fixed, batch, jax.random.key(number)))(weights)
        updates, state = optimiser.update(gradient, state, weights)
        return optax.apply_updates(weights, updates), state

    weights = jax.tree.map(jnp.float32, weights)
    state = optimiser.init(weights)
    for number, batch in zip(range(n_steps), steps, strict=False):
        weights, state = step(weights, state, batch, number)
    return jax.tree.map(np.asarray, weights) | fixed


def prepared(examples, names):
    for example in examples:
        example["inputs"] = network.as_inputs(names, example["by_table"])
        # A large table counts for somewhat more than a small one, since it has more rows to learn from.
        example["weight"] = (min(example["n_rows"], 2000) / 300) ** 0.25 * (0.6 if example["is_alone"] else 1)
    return examples


def untrained(examples, rng):
    """The names of the inputs, their standardisation, and random weights."""
    names = {"table": np.array(sorted({name for example in examples for name in example["by_table"]}))}
    names["tail"], names["knot"] = map(np.array, examples[0]["names"])
    prepared(examples, names["table"])
    fixed = _standardisation("table", np.array([example["inputs"] for example in examples]))
    for kind in "tail", "knot":
        fixed |= _standardisation(kind, np.concatenate([example[f"by_{kind}"] for example in examples[:3000]]))
    weights = {}
    for kind, inputs in names.items():
        weights |= dense(rng, kind, len(inputs), LAYERS[kind])
    weights |= dense(rng, "code", LAYERS["table"], LAYERS["code"])
    weights |= dense(rng, "slopes", LAYERS["tail"], 2 * N_COVARIATES, 0.05)
    weights |= dense(rng, "hidden", LAYERS["knot"], LAYERS["hidden"])
    weights |= dense(rng, "odds", LAYERS["hidden"], 2, 0.3)
    weights["tail code"] = rng.normal(0, 0.3, (LAYERS["code"], LAYERS["tail"]))
    weights["knot tail"] = rng.normal(0, 0.1, (LAYERS["tail"], LAYERS["knot"]))
    return weights | fixed | {f"{kind} inputs": inputs for kind, inputs in names.items()}


def fit_first_stage(start, examples, rng, epochs=EPOCHS, rate=LEARNING_RATE, decay=DECAY, noise=NOISE):
    prepared(examples, start["table inputs"])
    packed = [jax.device_put(_packed(batch)) for batch in batches(examples, rng)]
    steps = (packed[place] for _ in range(epochs) for place in rng.permutation(len(packed)))
    return _minimise(partial(first_loss, noise=noise), start, steps, epochs * len(packed), rate, decay)


def pooled_examples(weights, examples):
    """Each table's pooled statistics, and how many normal rows and anomalies have each first log odds."""
    by_row = jax.jit(lambda batch: hazards_of(weights, batch, jax.random.key(0), (0, 0, 0))[0])
    for batch in batches(prepared(examples, weights["table inputs"]), np.random.default_rng(0)):
        odds = odds_of_hazard(np.asarray(by_row(_packed(batch)), float) + 1e-9)
        ends = np.cumsum([len(example["truth"]) for example in batch])
        for example, of_table in zip(batch, np.split(odds, ends), strict=False):
            truth = example["truth"]
            rows = example["weights"] * example["n_rows"]
            counts = np.array([counts_in_bins(of_table[truth == label], rows[truth == label]) for label in (0, 1)])
            if not counts[0].any():
                continue
            # The sample's weights only estimate the number of normal rows, and the error lies with the most ordinary.
            ordinary = counts[0] * (BINS < -2.5)
            counts[0] += ordinary * max((example["n_rows"] - counts.sum()) / max(ordinary.sum(), 1e-9), -1)
            statistics = pooled_statistics(example["by_table"], counts.sum(axis=0), example["is_alone"])
            yield example | {"by_table": statistics, "counts": counts, "is_plain": example["law"] in PLAIN_LAWS}


def second_loss(weights, batch, key, noise):
    inputs = batch["inputs"] + noise * weights["pooled noise"] * jax.random.normal(key, batch["inputs"].shape)
    heights, loadings, plain_odds = network.pooled_outputs(weights, inputs)
    knots = network.STAGE_KNOTS
    odds = BINS + (heights - knots) @ np.array([np.interp(BINS, knots, unit) for unit in np.eye(len(knots))])
    normal = batch["counts"][:, 0]
    anomalous = batch["counts"][:, 1]
    n_rows = (normal + anomalous).sum(axis=1)
    losses = (normal + DOUBT * anomalous) * jax.nn.softplus(odds) + (1 - DOUBT) * anomalous * jax.nn.softplus(-odds)
    of_rows = losses.sum(axis=1) / n_rows
    # The loadings maximise the likelihood of all of a table's labels together, with the factor integrated out.
    odds = jax.lax.stop_gradient(odds).clip(-14, 14)
    spread = loadings[:, :1] + (loadings[:, 1:] - loadings[:, :1]) * jax.nn.sigmoid(odds - TURN)
    probits = (ndtri(jax.nn.sigmoid(odds)) * jnp.sqrt(1 + spread**2))[:, None] + FACTORS[:, None] * spread[:, None]
    fits = (normal[:, None] * log_ndtr(-probits) + anomalous[:, None] * log_ndtr(probits)).sum(axis=2)
    of_tables = -logsumexp(fits * jnp.minimum(1, MAX_ROWS / n_rows)[:, None] - FACTORS**2 / 2, axis=1)
    of_plain = optax.sigmoid_binary_cross_entropy(plain_odds, batch["is_plain"])
    return batch["weight"] @ (of_rows + 0.06 * of_tables + 0.1 * of_plain)


def fit_second_stage(examples, rng, epochs=36, decay=0.1, noise=POOLED_NOISE):
    names = np.array(sorted({name for example in examples for name in example["by_table"]}))
    keys = "inputs", "counts", "is_plain", "weight"
    everything = {key: np.array([example[key] for example in prepared(examples, names)], np.float32) for key in keys}
    fixed = _standardisation("pooled", everything["inputs"])
    is_pooled = np.isin(names, list(set(names) - set(OF_TABLE)))
    noises = {"pooled noise": fixed["pooled spread"] * ~is_pooled}
    weights = dense(rng, "pooled", len(names), LAYERS["pooled"], 0.5)
    weights |= dense(rng, "stage", LAYERS["pooled"], len(network.STAGE_KNOTS) + 3, 0.01)
    n_steps = epochs * len(examples) // 128
    picks = (rng.choice(len(examples), 128) for _ in range(n_steps))
    steps = ({key: part[rows] for key, part in everything.items()} for rows in picks)
    weights = _minimise(
        partial(second_loss, noise=noise), weights | fixed | noises, steps, n_steps, LEARNING_RATE, decay
    )
    return {name: part for name, part in weights.items() if name not in noises} | {"pooled inputs": names}


def fold_of(example, place):
    """All the draws from one real table are in one fold."""
    return (place if example["source"] == "simulated" else zlib.crc32(example["source"].encode()) // 7) % N_FOLDS


def split(examples, fold):
    """Those that a copy sees, and those of its fold. Simulated tables are too many to be learnt by heart."""
    seen = []
    in_fold = []
    for place, example in enumerate(examples):
        is_in_fold = fold_of(example, place) == fold
        in_fold += [example] * is_in_fold
        seen += [example] * (example["source"] == "simulated" or not is_in_fold)
    return seen, in_fold


def start_copy(examples, fold):
    rng = np.random.default_rng(fold)
    return fit_first_stage(untrained(examples, rng), split(examples, fold)[0], rng)


def finish_copy(weights, examples, fold):
    """The weights of one copy of the first stage, and its answers on its fold."""
    seen, in_fold = split(examples, fold)
    weights = fit_first_stage(weights, seen, np.random.default_rng([1, fold]), LAST_EPOCHS, LAST_RATE)
    return weights, list(pooled_examples(weights, in_fold))


def finished(starts, examples):
    """The weights of both stages."""
    tasks = (delayed(finish_copy)(weights, examples, fold) for fold, weights in enumerate(starts))
    copies, answers = zip(*Parallel(2, prefer="threads")(tasks), strict=True)
    shared = {name: part for name, part in copies[0].items() if name.endswith(FIXED)}
    stacked = {
        network.MEMBER_PREFIX + name: np.array([copy[name] for copy in copies])
        for name in copies[0]
        if name not in shared
    }
    return (
        shared
        | stacked
        | fit_second_stage([example for of_fold in answers for example in of_fold], np.random.default_rng(2))
    )


def drawn(data, seeds):
    by_seed = Parallel(-1, batch_size=50)(delayed(examples_of)(data, seed) for seed in seeds)
    return [example for examples in by_seed for example in examples]


def train(data):
    examples = drawn(data, range(N_DRAWS))
    rare = drawn(data, chain(*RARE_KINDS))
    starts = Parallel(2, prefer="threads")(delayed(start_copy)(examples, fold) for fold in range(N_FOLDS))
    return finished(starts, examples + rare * RARE_COPIES)


def write(weights):
    single = {name: part.astype(np.float32) if part.dtype.kind == "f" else part for name, part in weights.items()}
    np.savez_compressed(ROOT / "bayesad/posterior/amortised/network.npz", **single)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=data_folder, help="the folder of public data")
    write(train(parser.parse_args().data))
