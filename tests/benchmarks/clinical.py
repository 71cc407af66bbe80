"""Patients, sites, long tables and cells.

    uv run python -m tests.benchmarks.clinical --data DATA

`cells` runs robpy in an environment of its own, through uv.
"""

import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

from bayesad import Detector, read_table
from tests import clinic
from tests.benchmarks.running import run_studies
from tests.benchmarks.trials import tables_in, trials_of
from tests.support import simulated_visits, with_wrong_cells

# The design was settled on other seeds.
SEED = 1000
SITE_FAULTS = ["quarter spread", "wrong unit, one test", "shift", "shift, one test", "quarter spread, one test"]
SITE_FAULTS += ["lost correlations", "round numbers", "copies", "missing, one test"]


def over_seeds(trial, count):
    return np.array(Parallel(-1)(delayed(trial)(np.random.default_rng(SEED + seed)) for seed in range(count)))


def false_alarms(data):
    visits = clinic.read_visits(data / "medical/cdisc_wide.csv.gz")
    figures = {}
    splits = {"new patients": clinic.new_patients, "later visits": lambda own, _: clinic.later_visits(own)}
    for (name, split), clean in itertools.product(splits.items(), [True, False]):

        def trial(rng, split=split, clean=clean):
            fitted, batch = split(visits, rng)
            table = Detector(clean=clean, random_state=rng, n_jobs=1).fit(fitted).assess(batch).table
            return 100 * (table["p_value"] <= 0.01).mean(), 100 * table["flag"].mean()

        for what, own in zip(["false alarms", "flagged"], over_seeds(trial, 20).T, strict=True):
            figures[f"{name}, clean={clean}, % {what}"] = f"{own.mean():.2f} ({own.min():.2f} to {own.max():.2f})"
    return figures


def swaps(data):
    visits = clinic.read_visits(data / "medical/cdisc_wide.csv.gz")
    figures = {}
    for clean in True, False:

        def trial(rng, clean=clean):
            fitted, others = clinic.new_patients(visits, rng)
            batch, truth = clinic.with_swaps(others, rng)
            scores = -Detector(clean=clean, n_jobs=1).fit(fitted).score_samples(batch)
            caught = np.mean(scores[truth == 1] > np.quantile(scores[truth == 0], 0.99))
            return roc_auc_score(truth[~np.isnan(truth)], scores[~np.isnan(truth)]), caught

        for what, own in zip(["AUROC", "caught at 1%"], over_seeds(trial, 10).T, strict=True):
            figures[f"clean={clean}, {what}"] = f"{own.mean():.4f} (least {own.min():.4f})"
    return figures


def slips(data):
    results = read_table(data / "medical/cdisc_long.csv.gz")
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(5):
            spoilt, lines = clinic.with_slips(results, np.random.default_rng(SEED + seed))
            spoilt.to_csv(given := f"{folder}/long.csv.gz", index=False)
            start = time.perf_counter()
            command = [sys.executable, "-m", "bayesad", "detect", given, "--out", f"{folder}/found.csv"]
            subprocess.run(command, check=True, capture_output=True)
            seconds = time.perf_counter() - start
            table = pd.read_csv(f"{folder}/found.csv")
            is_named = table["reason"][lines].str.contains("10 times too", na=False)
            found.append([table["flag"][lines].mean(), is_named.mean(), table["flag"].drop(lines).mean(), seconds])
    return dict(zip(["flagged", "named as tenfold", "other lines flagged", "seconds"], np.mean(found, 0), strict=True))


def sites(data):
    visits = clinic.read_visits(data / "medical/cdisc_wide.csv.gz")
    figures = {}

    # Sites are compared with each other, so the model only says what the columns are.
    detector = Detector(n_jobs=1).fit(visits)

    def by_site(table):
        return detector.assess(table).by(clinic.SITE)

    for fault in SITE_FAULTS:

        def trial(rng, fault=fault):
            table, site = clinic.with_odd_site(visits, fault, rng)
            found = by_site(table)
            return found.index[0] == site and found["probability"].iloc[0] > 0.9

        figures[f"{fault}: first, above 0.9"] = over_seeds(trial, 50).mean()
    dealt = over_seeds(lambda rng: by_site(clinic.dealt_at_random(visits, rng))[["probability", "p_value"]], 60)
    figures["dealt at random: flagged"] = np.mean(dealt[..., 0] >= 0.5)
    figures["dealt at random: p-value under 0.05"] = np.mean(dealt[..., 1] <= 0.05)
    return figures | {"real sites flagged": (by_site(visits)["probability"] >= 0.5).sum()}


def _f1(flags, truth):
    return 2 * np.sum(flags & truth) / (flags.sum() + truth.sum())


def reliability(probabilities, truth):
    bins = pd.DataFrame({"stated": probabilities, "seen": truth}).groupby(pd.cut(probabilities, [0, 0.2, 0.5, 0.8, 1]))
    return ", ".join(f"{own.stated:.2f} as {own.seen:.2f}" for own in bins.mean().dropna().itertuples())


def cells():
    rng = np.random.default_rng(SEED)
    kinds = ["gaussian", "correlated", "log-normal"]
    cases = itertools.product(kinds, ["shifted", "replaced", "wide"], [(200, 5), (1000, 10)])
    tables = {f"{kind} {error} {shape}": with_wrong_cells(rng, *shape, kind, error) for kind, error, shape in cases}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(given := f"{folder}/tables.npz", **{name: values for name, (values, _) in tables.items()})
        script = Path(__file__).with_name("robpy_cells.py")
        subprocess.run(["uv", "run", "--quiet", "--script", script, given, f"{folder}/flags.npz"], check=True)
        peers = dict(np.load(f"{folder}/flags.npz"))
    ours = {name: Detector().fit(values).assess().cells.to_numpy() for name, (values, _) in tables.items()}
    scores = {
        name: [_f1(own, truth) for own in (ours[name] >= 0.5, *peers[name])] for name, (_, truth) in tables.items()
    }
    scores = pd.DataFrame(scores, ["bayesad", "DDC", "cellMCD"]).T
    figures = {f"{kind}, F1": scores[scores.index.str.startswith(kind)].mean().round(3).to_dict() for kind in kinds}
    pooled = (
        np.concatenate([own.ravel() for own in part]) for part in (ours.values(), [b for _, b in tables.values()])
    )
    margin = (scores["bayesad"] - scores[["DDC", "cellMCD"]].max(axis=1)).min()
    return {name: str(own) for name, own in figures.items()} | {"least margin": margin, "stated": reliability(*pooled)}


def real_cells(data):
    """On the held-out tables, with planted errors and without."""

    def trial(path):
        trials = trials_of(path, SEED)
        clean, planted = (trials[own].rows for own in ("clean", "planted"))
        found = [Detector(n_jobs=1).fit(own).assess().cells for own in (clean, planted)]
        truth = (planted != clean)[found[1].columns].to_numpy()
        return np.mean(found[0].to_numpy() >= 0.5), found[1].to_numpy().ravel(), truth.ravel()

    paths = tables_in(data / "oddbench", "held-out")
    false, probabilities, truth = zip(*Parallel(-1)(map(delayed(trial), paths)), strict=True)
    mean_f1 = np.mean([_f1(own >= 0.5, wrong) for own, wrong in zip(probabilities, truth, strict=True) if wrong.any()])
    stated = reliability(np.concatenate(probabilities), np.concatenate(truth))
    return {"clean cells flagged": np.mean(false), "F1": mean_f1, "stated": stated}


def scaling():
    seconds = {}
    for count in 1000, 100_000, 1_000_000:
        visits = simulated_visits(np.random.default_rng(SEED), count, 3, 3)
        start = time.perf_counter()
        len(Detector(entity="patient").fit(visits).assess().table)
        seconds[f"{count:,} entities, seconds"] = time.perf_counter() - start
    return dict(list(seconds.items())[1:])


if __name__ == "__main__":
    run_studies(false_alarms, swaps, slips, sites, cells, real_cells, scaling)
