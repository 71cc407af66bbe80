"""Fit the weights that say how far an outlying cell is an error, and write them into the package.

    uv run python -m tests.benchmarks.cell_trust --data DATA

Half of the weight goes to the real tables that are not held out, clean and with planted errors. The rest goes to
simulated measurements and simulated patients. `share` then fits how the model of cells is averaged with the network, on
the named tables that are not held out and on simulated measurements.
"""

import itertools
import json
import zlib
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.optimize import minimize
from scipy.special import expit

from bayesad import Detector, InputError
from bayesad.posterior.amortised.simulator import log_uniform
from bayesad.posterior.cells.model import CellModel, Measured
from bayesad.posterior.cells.trust import share_of_model, size_of
from bayesad.stats.cells import Cells
from bayesad.tables.panel.entries import Entries, Occasions
from bayesad.tables.scaling import Scaling
from tests.benchmarks.running import run_studies
from tests.benchmarks.trials import measurements_of, named, tables_in, trials_of, with_errors, with_scattered_errors
from tests.support import ROOT, with_wrong_cells

SHARES = {"real": 0.5, "measurements": 0.25, "patients": 0.25}
RIDGE = 2e-5
# The range of the share of cells that are wrong, in the tables of `share`.
WRONG_SHARES = 0.002, 0.08


def outlying_cells(values, truth, entity=None):
    """The features of each cell that may be outlying, in the view that judges it."""
    n = len(values)
    scaling = Scaling.fit(values, np.zeros(values.shape), True)
    occasions = Occasions.unrelated(n) if entity is None else Occasions(entity, np.arange(n * 1.0), np.ones(n, bool))
    cells = Cells.of_numbers(scaling.forward(values))
    entries = Entries.of_table(cells, values, (0 * values, 0 * values + 1), scaling, occasions)
    model = CellModel.fit(entries, np.random.default_rng(0))
    numbers = Measured.of(model.rescaled(entries), model.moments, model.slips)
    view = model.within or model.population
    usual = None
    if model.within:
        usual = numbers.usual(model.components, occasions.is_trusted)
    residuals = numbers.residuals(*usual[:2]) if usual else numbers.in_population
    odds, mean, deviation = view.judge(residuals)
    series = residuals.series
    table = pd.DataFrame(numbers.trust_features(view, usual)).iloc[series]
    table = table.assign(intercept=1.0, size=size_of((residuals.z - mean) / deviation))
    return table.assign(outlying=expit(odds), truth=truth[residuals.row, series])[odds > -1.5]


def real(path, is_planted):
    clean, planted = (trials_of(path, 0)[setting].rows.to_numpy() for setting in ("clean", "planted"))
    values = planted if is_planted else clean
    return outlying_cells(values, values != clean)


def measurements(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([100, 300, 1000])
    d = rng.choice([3, 6, 12])
    if seed % 4 == 0:
        clean = rng.standard_t(rng.choice([3, 5, 8]), (n, d))
        return outlying_cells(values := with_errors(clean, rng)[0] if seed % 8 else clean, values != clean)
    kind = rng.choice(["gaussian", "correlated", "log-normal"])
    error = rng.choice(["shifted", "replaced", "wide"])
    return outlying_cells(*with_wrong_cells(rng, n, d, kind, error))


def patients(seed):
    """Rounded, skewed results with heavy tails and a few slips. Some columns are rare events, or flare up."""
    rng = np.random.default_rng(seed)
    d = rng.choice([5, 10, 20])
    entity = np.repeat(np.arange(rng.choice([60, 200])), rng.choice([3, 8]))
    noise = rng.standard_t(rng.choice([4, 6, 20], d), (len(entity), d)) * rng.uniform(0.3, 1.2, d)
    spreads = np.exp(rng.uniform(np.log(0.03), np.log(0.5), d))
    clean = np.exp(spreads * (rng.normal(size=(entity.max() + 1, d))[entity] + noise))
    clean = np.round(clean / (spreads * rng.uniform(0.02, 0.6, d)))
    for j in np.flatnonzero(rng.random(d) < 0.1):
        is_event = rng.random(len(entity)) < rng.uniform(0.02, 0.3)
        clean[:, j] = is_event * [1, rng.poisson(2, len(entity)), rng.lognormal(size=len(entity)).round(1)][j % 3]
    is_slip = rng.random(clean.shape) < rng.choice([0.0005, 0.002, 0.01])
    values = np.where(is_slip, clean * rng.choice([0.1, 10, 10, 18, 100], clean.shape), clean)
    return outlying_cells(values, values != clean, entity if seed % 3 else None)


def corpus(data):
    trials = [
        ("real", partial(real, path, is_planted))
        for path in tables_in(data / "oddbench", "fitting")
        for is_planted in (0, 1)
    ]
    trials += [
        (simulate.__name__, partial(simulate, seed)) for simulate in (measurements, patients) for seed in range(160)
    ]
    tables = Parallel(-1)(delayed(trial)() for _, trial in trials)
    counts = pd.Series([kind for kind, _ in trials]).value_counts()
    # A table counts by the root of its outlying cells, so that a few very irregular ones do not decide.
    return pd.concat(
        table.assign(kind=kind, weight=SHARES[kind] / counts[kind] / np.sqrt(len(table) + 1))
        for (kind, _), table in zip(trials, tables, strict=True)
    )


def fit(cells):
    design = cells.drop(columns=["outlying", "truth", "kind", "weight"])
    features = design.to_numpy()
    outlying, truth, weight = cells[["outlying", "truth", "weight"]].to_numpy(float).T

    def loss(weights):
        trust = expit(features @ weights)
        stated = np.clip(outlying * trust, 1e-9, 1 - 1e-9)
        slopes = weight * (stated - truth) / (1 - stated) * (1 - trust)
        misses = -weight @ (truth * np.log(stated) + (1 - truth) * np.log1p(-stated))
        return misses + RIDGE * weights @ weights, slopes @ features + 2 * RIDGE * weights

    weights = minimize(loss, np.zeros(features.shape[1]), jac=True, method="L-BFGS-B").x
    return dict(zip(design, weights.round(3).tolist(), strict=True))


def weights(data):
    fitted = fit(corpus(data))
    (ROOT / "bayesad/posterior/cells/trust.json").write_text(json.dumps(fitted, indent=1) + "\n")
    return fitted


def by_both_judges(table, is_wrong):
    """What the network and the model of cells each give the cells that are wrong, or that either suspects."""
    try:
        found = Detector(n_jobs=1).fit(table).assess()
    except InputError:
        return None
    fitted = found.fitted
    if fitted.results or found.rows.judged or not (fitted.row_odds and fitted.cell_model):
        return None
    positions = np.arange(len(table))
    by_network = found._explanations._by_network(positions, np.nan_to_num(found._findings.probabilities))
    by_model = found._explanations._by_cell_model(positions, np.zeros(len(table)), None)
    truth = is_wrong[list(fitted.layout.judged.names)].to_numpy(bool, na_value=False)
    is_listed = truth | (np.maximum(by_network, by_model) > 0.01)
    cells = pd.DataFrame({"network": by_network[is_listed], "model": by_model[is_listed], "truth": truth[is_listed]})
    return cells.assign(trust=fitted.cell_model.population.trust.mean(), weight=1 / np.sqrt(truth.sum() + 5))


def judged_named(path):
    rng = np.random.default_rng(zlib.crc32(path.stem.encode()))
    tables = [trial.rows for trial in trials_of(path, 0).values()]
    clean = tables[0]
    measured = measurements_of(clean)
    if measured.shape[1]:
        scattered = with_scattered_errors(measured.to_numpy(), rng, log_uniform(rng, *WRONG_SHARES))
        tables.append(clean.assign(**dict(zip(measured, scattered.T, strict=True))))
    return [by_both_judges(table, (table != clean) & clean.notna()) for table in tables]


def judged_measurements(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([100, 300, 1000]), rng.choice([3, 6, 12])
    kinds = rng.choice(["gaussian", "correlated", "log-normal"]), rng.choice(["shifted", "replaced", "wide"])
    return by_both_judges(*map(named, with_wrong_cells(rng, *shape, *kinds, log_uniform(rng, *WRONG_SHARES))))


def share(data):
    real = Parallel(-1)(map(delayed(judged_named), tables_in(data / "named", "fitting")))
    simulated = Parallel(-1)(map(delayed(judged_measurements), range(160)))
    parts = pd.concat(itertools.chain(*real)), pd.concat(simulated)
    weight = np.concatenate(
        [own * part["weight"] / part["weight"].sum() for own, part in zip((3, 1), parts, strict=True)]
    )
    network, model, truth, trust = pd.concat(parts)[["network", "model", "truth", "trust"]].to_numpy(float).T
    names = ["intercept", "trust"]

    def brier_score(values):
        stated = network + share_of_model(trust, dict(zip(names, values, strict=True))) * (model - network)
        return weight @ (stated - truth) ** 2

    best = minimize(brier_score, [0.1, 0.2], method="Nelder-Mead", options={"fatol": 1e-7})
    fitted = dict(zip(names, best.x.round(3).tolist(), strict=True))
    (ROOT / "bayesad/posterior/cells/share.json").write_text(json.dumps(fitted, indent=1) + "\n")
    return fitted | {"Brier score over the network's": best.fun / brier_score([0, 0])}


if __name__ == "__main__":
    run_studies(weights, share)
