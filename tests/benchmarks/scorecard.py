"""Ranking and calibration on real labelled tables, for bayesad and for PyOD's detectors in the same run.

    uv run python -m tests.benchmarks.scorecard DATA/oddbench --part held-out --peers IForest KNN LOF ECOD

docs/benchmarks.md defines the settings and the measures.
"""

import argparse
import time
import warnings
from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

from bayesad import Detector, InputError
from tests.benchmarks.running import data_folder
from tests.benchmarks.trials import tables_in, trials_of

SETTINGS = ["mixed", "reference", "reviewed", "clean", "planted", "broken", "other"]
BINS = [0.2, 0.5, 0.8, 1.0]


def by_detector(model, setting, trial):
    """One line of answers for each judged row. Rows whose labels were given are not judged."""
    detector = Detector(model, clean=trial.reference is not None, n_jobs=1)
    asked = []
    found = (
        detector.fit(trial.rows).assess()
        if trial.reference is None
        else detector.fit(trial.reference).assess(trial.rows)
    )
    if setting == "reviewed":
        asked = found.to_review(min(len(trial.rows) // 8, 20))
        found = detector.fit(trial.rows, labels=pd.Series(trial.truth)[asked]).assess()
    low, high = np.quantile(found.contamination, [0.05, 0.95])
    answers = found.table[["score", "probability", "p_value"]].assign(listed=found.flag(fdr=0.1), truth=trial.truth)
    return answers.assign(covered=low <= trial.truth.mean() <= high).drop(asked)


def by_peer(name, setting, trial):
    peer = getattr(import_module(f"pyod.models.{name.lower()}"), name)()
    if "random_state" in peer.get_params():
        peer.set_params(random_state=0)
    scaler = StandardScaler()
    peer.fit(scaler.fit_transform(trial.rows if trial.reference is None else trial.reference))
    points = scaler.transform(trial.rows)
    answers = {"score": peer.decision_function(points), "probability": peer.predict_proba(points)[:, 1]}
    return pd.DataFrame(answers).assign(
        p_value=np.nan, listed=peer.predict(points) == 1, truth=trial.truth, covered=np.nan
    )


def measures(answers):
    """One trial's figures, and its sums in each bin of probability as shares of its rows."""
    truth = answers["truth"]
    stated = answers["probability"]
    has_anomalies = truth.any()
    bins = pd.cut(stated, BINS, labels=False)
    figures = {
        "auroc": roc_auc_score(truth, answers["score"]) if has_anomalies else np.nan,
        "ap": average_precision_score(truth, answers["score"]) if has_anomalies else np.nan,
        "brier": np.mean((stated.to_numpy() - truth.to_numpy()) ** 2),
        "variance": truth.var(ddof=0),
        "covered": answers["covered"].mean() if has_anomalies else np.nan,
        "fdp": (~truth[answers["listed"]]).sum() / max(answers["listed"].sum(), 1),
        "found": answers["listed"][truth].mean(),
        "false_alarms": (answers["p_value"][~truth].dropna() <= 0.01).mean(),
        "false_flags": (stated[~truth] >= 0.5).mean(),
        "flagged": (stated[truth] >= 0.5).mean(),
    }
    for place in range(len(BINS) - 1):
        inside = bins == place
        figures |= {f"rows {place}": inside.mean(), f"stated {place}": (stated * inside).mean()}
        figures[f"observed {place}"] = (truth & inside).mean()
    return figures


def _on_table(judge, path, seed, settings):
    trials = trials_of(path, seed)
    lines = []
    for setting in [name for name in settings if name in trials]:
        start = time.perf_counter()
        try:
            with warnings.catch_warnings(action="ignore"):
                answers = judge(setting, trials[setting])
        except InputError as refusal:
            print(f"{path.stem} was refused: {refusal!s:.80}")
            continue
        # A row with no cell has no answer, and counts as passed.
        answers = answers.fillna({"probability": 0, "score": answers["score"].min()})
        lines.append(
            {"setting": setting, "table": path.stem, "seconds": time.perf_counter() - start} | measures(answers)
        )
    return lines


def by_trial(judge, paths, settings, draws=1):
    tasks = [delayed(_on_table)(judge, path, seed, settings) for path in paths for seed in range(draws)]
    return pd.DataFrame([line for lines in Parallel(-1)(tasks) for line in lines])


def summary(trials):
    """By setting, with every table weighing the same; and the stated and observed probability in each bin."""
    if {"mixed", "planted"} <= set(trials["setting"]):
        trials = pd.concat(
            [trials, trials.query("setting in ('mixed', 'planted')").assign(setting="mixed and planted")]
        )
    means = trials.drop(columns="table").groupby("setting", sort=False).mean()
    rows, stated, observed = (
        means.filter(regex=rf"^{name} \d").set_axis(pd.IntervalIndex.from_breaks(BINS), axis=1)
        for name in ("rows", "stated", "observed")
    )
    means.insert(2, "skill", 1 - means.pop("brier") / means.pop("variance").replace(0, np.nan))
    means.insert(3, "gap", (stated - observed).abs().sum(axis=1) / rows.sum(axis=1))
    reliability = pd.concat({"stated": stated / rows, "observed": observed / rows}, axis=1)
    return means.filter(regex=r"\D$"), reliability


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", type=data_folder, help="a folder of .npz files with X and y, or of .parquet files")
    parser.add_argument("--part", choices=["all", "fitting", "held-out"], default="all")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--peers", nargs="+", default=[], help="classes of PyOD")
    parser.add_argument("--draws", type=int, default=1)
    given = parser.parse_args()
    judges = {"bayesad": partial(by_detector, "auto")} | {name: partial(by_peer, name) for name in given.peers}
    for name, judge in judges.items():
        settings = [setting for setting in given.settings if name == "bayesad" or setting != "reviewed"]
        tables = summary(by_trial(judge, tables_in(given.tables, given.part), settings, given.draws))
        print(name, *(table.round(3).to_string() for table in tables), sep="\n", end="\n\n", flush=True)
