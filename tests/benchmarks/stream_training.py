"""Rebuild bayesad/streams/evidence/network.npz from nothing, in about ten minutes on 2 cores.

    uv run --group training python -m tests.benchmarks.stream_training DATA

Beside the model that is shipped, it fits one without each source of real streams, and prints the stream card with every
source scored by the model that never saw it.
"""

import argparse
import warnings
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from bayesad import Monitor
from bayesad.compiling import compiled
from bayesad.stats.two_groups import PRIOR_RATE
from bayesad.streams.evidence import network
from bayesad.streams.evidence.network import LOWER, N_KINDS, N_OUTPUTS, N_TERMS, UPPER, Network, from_traits
from bayesad.streams.evidence.standardising import BLOCK, N_INPUTS
from bayesad.streams.evidence.statistics import N_STATISTICS, NAMES
from tests.benchmarks import stream_corpus, stream_prior, streamcard
from tests.benchmarks.running import data_folder
from tests.benchmarks.stream_corpus import N_SIMULATED, SIMULATED, VARIANTS
from tests.benchmarks.stream_prior import NORMAL
from tests.benchmarks.training import dense
from tests.support import ROOT, autoregressive

# The width of the hidden layer of the networks that read the traits.
TRAIT_HIDDEN = 24
N_INPUTS_READ = {"steady": BLOCK, "general": N_INPUTS}
STEPS = 24_000
BATCH = 1024
LEARNING_RATE = 5e-3
DECAY = 0.08
STEADY_STEPS = 150_000
STEADY_DECAY = 0.02
JUMP_WEIGHT = 5
# In the general network a fault's rows weigh as this power of the inverse of its length.
URGENCY = 0.75
# These two are set by hand. The first undoes the blur of the noise that the steadiness is trained with.
SHARPNESS = 1.5
BOOST = 0.5
# The shares of the weight that the real streams get, and of the simulated weight that a restless channel gets.
REAL_SHARE = 0.3
RESTLESS_WEIGHT = 0.7
# Noise on the traits and dropping statistics keep the network from learning the few real streams by heart.
TRAIT_NOISE = 0.15
REAL_TRAIT_NOISE = 0.8
DROPOUT = 0.3
# Even a steady channel may lack these, since they need the reference's rows.
OPTIONAL = np.array([name.startswith(("reading", "shape")) for name in NAMES])
# The grids on which constants are chosen.
TIMES = list(product((30, 60, 120), (30,), (300, 600)))
HABITS = (0.7, 0.9)
CAUTIONS = (6.0, 5.0, 4.0, 3.0, 2.0, 1.0)
RUN_ROWS = (4.0, 6.0, 9.0)
# The limit must leave this much room on the sources that it is chosen on, for those that it has not seen.
MAX_FALSE = 0.014
MAX_FLOODED = 0.1
# The usual Gaussian reference of 1,000 rows must be trusted this far.
MIN_TRUST = 0.98
ALL = "all"


def outputs_of(weights, name, inputs, traits):
    """Compute `network.outputs_of` in JAX."""
    bias, gain, upper_bias, last_bias = jnp.split(
        from_traits(weights, f"{name} tuning", traits), np.cumsum([LOWER, LOWER, UPPER]), axis=-1
    )
    first, second, last = network.Layers.of(weights, name)
    lower = jax.nn.relu(inputs[:, : len(first)] @ first + bias) * gain
    return jax.nn.relu(lower @ second + upper_bias) @ last + last_bias


def _minimise(loss, start, batches, n_steps, n_folds, rate, decay):
    """AdamW on a copy of the weights for each fold. All see the same batches, and `loss` hides a fold's own rows."""
    schedule = optax.warmup_cosine_decay_schedule(0, rate, n_steps // 30, n_steps)
    is_decayed = {name: not name.endswith("bias") for name in start}
    optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule, weight_decay=decay, mask=is_decayed))

    @jax.jit
    def step(weights, state, batch):
        gradient = jax.vmap(jax.grad(loss), (0, 0, None))(weights, jnp.arange(n_folds), batch)
        updates, state = optimiser.update(gradient, state, weights)
        return optax.apply_updates(weights, updates), state

    weights = {name: jnp.float32(np.repeat(part[None], n_folds, axis=0)) for name, part in start.items()}
    state = optimiser.init(weights)
    for _, batch in zip(range(n_steps), batches, strict=False):
        weights, state = step(weights, state, batch)
    return [{name: np.asarray(part[fold]) for name, part in weights.items()} for fold in range(n_folds)]


def _rows(examples, folds):
    """Return all the sampled rows, with their weights. A source weighs as the root of its number of streams."""
    streams = pd.factorize(pd.Series(["" if example.source == SIMULATED else example.name for example in examples]))[0]
    rows = pd.concat(
        example.sample.assign(
            fold=folds.index(example.source) if example.source in folds else -1,
            stream=stream,
            is_steady=example.is_steady[example.sample["channel"]],
            weight=example.sample["weight"] * VARIANTS.get(example.variant, 1),
        )
        for example, stream in zip(examples, streams, strict=True)
    ).reset_index(drop=True)
    is_real = rows["fold"] >= 0
    weights = rows["weight"] * np.where(is_real | rows["is_steady"], 1, RESTLESS_WEIGHT)
    weights /= np.sqrt(weights.groupby(rows["fold"]).transform("sum"))
    weights *= np.where(is_real, REAL_SHARE, 1 - REAL_SHARE) / weights.groupby(is_real).transform("sum")
    # For alarms a short fault matters nearly as much as a long one, though it has fewer rows.
    urgency = np.where(rows["length"] > 0, np.maximum((40 / rows["length"].clip(lower=1)) ** URGENCY, 0.3), 1)
    return rows.assign(weight=weights, urgency=urgency)


def _batches(rng, examples, rows, spreads):
    """Yield batches for ever, by importance sampling, with dropout on the inputs and noise on the traits."""
    inputs = np.concatenate([example.inputs for example in examples])
    traits = np.concatenate([example.traits[example.sample["channel"]] for example in examples])
    chances = np.sqrt(rows["weight"] * rows["chance"] * np.sqrt(rows["urgency"])).to_numpy(float, copy=True)
    chances /= chances.sum()
    columns = rows.assign(weight=rows["weight"] / np.maximum(chances, 1e-30)).drop(
        columns=["channel", "length", "chance"]
    )
    table = columns.to_numpy(np.float32)
    noise = np.float32(rng.standard_normal((2**15, traits.shape[1])) * spreads)
    draws = rng.random((2**15, N_STATISTICS), np.float32)
    kept = np.float32([(draws >= DROPOUT) / (1 - DROPOUT), ~OPTIONAL | (draws[:, :1] >= 0.1)])
    kept = np.tile(np.pad(kept, [(0, 0), (0, 0), (0, 1)], constant_values=1), 3)
    while True:
        for picks in rng.choice(len(rows), (1000, BATCH), p=chances):
            batch = dict(zip(columns, table[picks].T, strict=True))
            places = rng.integers(2**15 - BATCH) + np.arange(BATCH)
            sizes = np.float32(np.where(batch["fold"] >= 0, REAL_TRAIT_NOISE, TRAIT_NOISE))
            batch["inputs"] = inputs[picks] * kept[batch["is_steady"].astype(int), places]
            yield batch | {"traits": traits[picks] + sizes[:, None] * noise[places]}


def _untrained(rng, name, n_traits):
    weights = {"first": rng.normal(0, 0.5 / np.sqrt(N_INPUTS_READ[name]), (N_INPUTS_READ[name], LOWER))}
    weights |= {"second": rng.normal(0, 0.2, (LOWER, UPPER)), "last": rng.normal(0, 0.08, (UPPER, N_OUTPUTS))}
    weights |= dense(rng, "tuning 1", n_traits, TRAIT_HIDDEN, 1)
    weights |= dense(rng, "tuning 2", TRAIT_HIDDEN, 2 * LOWER + UPPER + N_OUTPUTS, 0.2)
    weights["tuning 2 bias"][LOWER : 2 * LOWER] = 1
    weights["tuning 2 bias"][-N_OUTPUTS] = -4
    return {f"{name} {part}": array for part, array in weights.items()}


def _losses(outputs, offsets, kinds):
    """Return each row's cross-entropy for whether it is a fault's, and that for its kind."""
    of_kinds = optax.softmax_cross_entropy_with_integer_labels(outputs[:, 1 : 1 + N_KINDS], kinds.clip(0, N_KINDS - 1))
    has_kind = (kinds != NORMAL) & (kinds < N_KINDS)
    return optax.sigmoid_binary_cross_entropy(outputs[:, 0] + offsets, kinds != NORMAL), has_kind * of_kinds


def fit_steady(examples, fixed, rng, n_steps=STEADY_STEPS):
    """Train the steady network. It learns from simulations alone, so all the folds share it."""
    examples = [example for example in examples if example.source == SIMULATED]
    rows = _rows(examples, [])
    rows["weight"] *= 2 * rows["is_steady"]
    # A fault's first rows are few but matter. Weights that depend on the inputs alone leave the odds as they are.
    jumps = np.concatenate([stream_corpus.is_jump(example.inputs) for example in examples])
    stressed = rows.assign(weight=rows["weight"] * np.where(jumps, JUMP_WEIGHT, 1))

    def loss(weights, _, batch):
        outputs = outputs_of(weights | fixed, "steady", batch["inputs"], batch["traits"])
        of_faults, of_kinds = _losses(outputs, batch["offset"], batch["kind"].astype(int))
        # Faults come in any size, so larger departures of the same pattern must not lower the odds of a clear one.
        inputs, traits, odds = (part[: BATCH // 4] for part in (batch["inputs"], batch["traits"], outputs[:, 0]))
        falls = jax.nn.relu(odds - outputs_of(weights | fixed, "steady", 2 * inputs, traits)[:, 0]) * (odds > 0)
        fit = ((of_faults + 0.15 * batch["urgency"] * of_kinds) * batch["weight"]).mean()
        return fit + 0.02 * falls.mean()

    batches = _batches(rng, examples, stressed, fixed["trait spreads"] / 2)
    start = _untrained(rng, "steady", len(fixed["trait spreads"]))
    weights = _minimise(loss, start, batches, n_steps, 1, LEARNING_RATE, STEADY_DECAY)[0]
    # The prior has more faults than users are taken to have, so that there are enough to learn from.
    weights["steady tuning 2 bias"] = weights["steady tuning 2 bias"].copy()
    passing = rows[rows["length"] <= stream_prior.MAX_PASSING]
    rate = np.average(passing["kind"] != NORMAL, weights=passing["weight"]) / np.average(
        np.exp(passing["offset"]), weights=passing["weight"]
    )
    weights["steady tuning 2 bias"][-N_OUTPUTS] += logit(PRIOR_RATE) - logit(rate)
    return weights


def fit_general(examples, folds, fixed, rng, n_steps=STEPS):
    rows = _rows(examples, folds)
    start = _untrained(rng, "general", len(fixed["trait spreads"]))
    # Keepers differ in how much they label, so each real stream has an intercept of its own.
    start["intercepts"] = np.zeros(rows["stream"].max() + 1)

    def loss(weights, fold, batch):
        outputs = outputs_of(weights | fixed, "general", batch["inputs"], batch["traits"])
        offsets = batch["offset"] + 3 * weights["intercepts"][batch["stream"].astype(int)] * (batch["fold"] >= 0)
        of_faults, of_kinds = _losses(outputs, offsets, batch["kind"].astype(int))
        losses = batch["urgency"] * (of_faults + 0.15 * of_kinds)
        return (losses * batch["weight"] * (batch["fold"] != fold)).mean() + 3e-4 * (weights["intercepts"] ** 2).mean()

    batches = _batches(rng, examples, rows, fixed["trait spreads"])
    fitted = _minimise(loss, start, batches, n_steps, len(folds), LEARNING_RATE, DECAY)
    return [{name: part for name, part in weights.items() if name != "intercepts"} for weights in fitted]


def fit_steadiness(examples, folds, fixed, rng, n_steps=3000):
    """Train the classifier of steady channels. Restless simulations count for less than real streams."""
    table = pd.concat(
        pd.DataFrame({"is_steady": example.is_steady, "source": example.source, "weight": len(example.traits) ** -0.5})
        for example in examples
    )
    fold = pd.Index(folds).get_indexer(table["source"])
    group = np.where(fold >= 0, 0, np.where(table["is_steady"], 1, 2))
    chances = np.array([0.27, 0.55, 0.18])[group] * table["weight"] / table["weight"].groupby(group).transform("sum")
    traits = np.concatenate([example.traits for example in examples])
    truth = table["is_steady"].to_numpy(np.float32)
    start = dense(rng, "steadiness 1", traits.shape[1], TRAIT_HIDDEN, 1) | dense(
        rng, "steadiness 2", TRAIT_HIDDEN, 1, 0.3
    )

    def batches():
        for picks in rng.choice(len(traits), (n_steps, 512), p=chances.to_numpy()):
            noise = 0.1 * fixed["trait spreads"] * rng.standard_normal(traits[picks].shape, np.float32)
            yield traits[picks] + noise, truth[picks], fold[picks]

    def loss(weights, held_out_fold, batch):
        batch_traits, is_steady, batch_folds = batch
        logits = from_traits(weights | fixed, "steadiness", batch_traits)[:, 0]
        return (optax.sigmoid_binary_cross_entropy(logits, is_steady) * (batch_folds != held_out_fold)).mean()

    return _minimise(loss, start, batches(), n_steps, len(folds), 1e-2, 0.2)


@compiled
def _terms(shared, inputs, odds):
    state = np.zeros(3)
    terms = np.empty((len(odds), N_TERMS))
    for t in range(len(odds)):
        network.restless_terms(shared, state, inputs[t], odds[t], terms[t])
    return terms


def fit_restless(examples, by_fold):
    """For each fold, the logistic regression and the constants of its terms that fit the other sources' labels best.

    Each stream's terms come from the network that did not see it, as a user's will. The intercept is moved to the
    prior rate.
    """
    examples = [example for example in examples if example.labels is not None]
    blank = {"restless": np.zeros(N_TERMS), "times": np.ones(3), "habit": 0, "boost": 0, "alarms per event": 0}
    shared = {fold: Network.of(weights | blank, 0.0) for fold, weights in by_fold.items()}
    odds = []
    tables = []
    for example in examples:
        tunings = np.float32(from_traits(by_fold[example.source], "general tuning", example.traits))
        odds.append(
            network.outputs_of(shared[example.source].general, tunings, example.all_inputs)[:, 0, 0].astype(float)
        )
        rows = np.flatnonzero(~np.isnan(example.labels))[::5]
        weight = VARIANTS[example.variant] / len(rows)
        tables.append(pd.DataFrame({"label": example.labels[rows], "source": example.source, "weight": weight}, rows))
    table = pd.concat(tables)
    best = {}
    for times, habit in product(TIMES, HABITS):
        constants = {"times": np.array(times, float), "habit": habit}
        with_times = shared[ALL]._replace(**constants)
        terms = np.vstack(
            [
                _terms(with_times, example.all_inputs[:, 0], log_odds)[labelled.index, 1:]
                for example, log_odds, labelled in zip(examples, odds, tables, strict=True)
            ]
        )
        for fold in by_fold:
            is_seen = (table["source"] != fold).to_numpy()
            labels = table["label"][is_seen]
            weights = table["weight"][is_seen] / table["weight"].mean()
            fit = LogisticRegression(solver="newton-cholesky").fit(terms[is_seen], labels, weights)
            loss = log_loss(labels, fit.predict_proba(terms[is_seen])[:, 1], sample_weight=weights)
            intercept = fit.intercept_ + logit(PRIOR_RATE) - logit(np.average(labels, weights=weights))
            if fold not in best or loss < best[fold][0]:
                best[fold] = loss, constants | {"restless": np.r_[intercept, fit.coef_[0]]}
    return {fold: weights | best[fold][1] for fold, weights in by_fold.items()}


def drawn(data, n_simulated=N_SIMULATED):
    paths = sorted((data / "streams").glob("*.parquet"))
    tasks = [
        delayed(stream_corpus.real)(path, variant, seed)
        for seed, (path, variant) in enumerate(product(paths, VARIANTS))
    ]
    return Parallel(-1, batch_size=20)(tasks + [delayed(stream_corpus.simulated)(seed) for seed in range(n_simulated)])


def most_caution(weights, rng):
    """Return the most caution that still trusts textbook processes. Real streams are less steady than they look."""
    for caution in CAUTIONS:
        with streamcard.using(weights | {"caution": caution}):
            monitors = [
                Monitor().fit(autoregressive(rng, 1000, 3, correlation)) for correlation in np.linspace(0, 0.8, 40)
            ]
        if np.median([monitor.fitted_.processes[0].channels.steadiness[:, 1] for monitor in monitors]) >= MIN_TRUST:
            break
    return caution


def with_run_rows(data, by_fold):
    """Give each fold the strongest discount for runs that keeps the rate on the other sources, or else the weakest."""
    cards = {
        rows: streamcard.by_stream(data, {fold: weights | {"run rows": rows} for fold, weights in by_fold.items()})
        for rows in RUN_ROWS
    }

    def choice(fold):
        for rows, card in cards.items():
            summary = streamcard.summary(card.drop(fold, level=0, errors="ignore"))
            if summary["false"] <= MAX_FALSE and summary["flooded"] <= MAX_FLOODED:
                return rows
        return RUN_ROWS[-1]

    return {fold: weights | {"run rows": choice(fold)} for fold, weights in by_fold.items()}


def alarms_per_event(weights, rng):
    """Return the alarms per false event in simulated good running, at a limit strict enough to be given in events."""
    counts = np.zeros(2)
    for d, correlation in list(product((1, 4), (0, 0.5, 0.9))) * 3:
        rows = autoregressive(rng, 33_000, d, correlation)
        with streamcard.using(weights):
            events = Monitor(0.003).fit(rows[:3000]).run(rows[3000:]).events
        counts += 0.003 * 30_000, len(events)
    return counts[0] / counts[1]


def fit_networks(examples, rng):
    """Return the trained weights for each fold."""
    folds = [*sorted({example.source for example in examples} - {SIMULATED}), ALL]
    traits = np.concatenate([example.traits for example in examples])
    fixed = {"trait centres": traits.mean(axis=0), "trait spreads": traits.std(axis=0) + 0.05}
    shared = fixed | fit_steady(examples, fixed, rng)
    by_fold = zip(
        folds, fit_general(examples, folds, fixed, rng), fit_steadiness(examples, folds, fixed, rng), strict=True
    )
    return fit_restless(examples, {fold: shared | general | steadiness for fold, general, steadiness in by_fold})


def with_constants(data, by_fold, rng):
    shared = {"sharpness": SHARPNESS, "boost": BOOST, "run rows": RUN_ROWS[0], "alarms per event": 1.0}
    shared["caution"] = most_caution(by_fold[ALL] | shared, rng)
    by_fold = with_run_rows(data, {fold: weights | shared for fold, weights in by_fold.items()})
    per_event = alarms_per_event(by_fold[ALL], rng)
    return {fold: weights | {"alarms per event": per_event} for fold, weights in by_fold.items()}


def write(weights):
    np.savez_compressed(ROOT / "bayesad/streams/evidence/network.npz", **weights)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=data_folder, help="the folder of public data")
    parser.add_argument("--without", default=ALL, metavar="SOURCE", help="write the model that never saw this source")
    arguments = parser.parse_args()
    data = arguments.data
    rng = np.random.default_rng(0)
    warnings.simplefilter("ignore")
    by_fold = with_constants(data, fit_networks(drawn(data), rng), rng)
    write(by_fold[arguments.without])
    print(streamcard.card(streamcard.by_stream(data, by_fold)).to_string())
