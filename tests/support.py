"""Data and helpers that tests and benchmarks share."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesad
from bayesad import read_table
from bayesad.cli import app

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"


def shared_path(name):
    if not (SHARED / name).exists():
        pytest.skip(f"the public data set {name} is not in ../shared/data")
    return SHARED / name


def shared_table(name):
    return read_table(shared_path(name))


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], input=stdin, catch_exceptions=False)


def correlated(rng, n, d, r=0.5):
    """Standard normal columns a, b, c, ... with the same correlation between every pair."""
    values = np.sqrt(r) * rng.normal(size=(n, 1)) + np.sqrt(1 - r) * rng.normal(size=(n, d))
    return pd.DataFrame(values, columns=list("abcdefghijklmnopqrstuvwxyz"[:d]))


def contaminated(rng, n, d, rate, spread=5):
    """Rows from (1 - p) N(0, I) + p N(0, spread² I), and which are anomalies."""
    is_anomaly = rng.random(n) < rate
    return rng.normal(size=(n, d)) * np.where(is_anomaly, spread, 1)[:, None], is_anomaly


def autoregressive(rng, n, d, correlation):
    """Stationary AR(1) sensors of variance 1."""
    from scipy.signal import lfilter

    noise = rng.normal(size=(n, d)) * np.sqrt(1 - correlation**2)
    noise[0] = rng.normal(size=d)
    return lfilter([1], [1, -correlation], noise, axis=0)


def batches(rng, names):
    def one(name):
        along = np.linspace(0, 1, rng.integers(70, 100)) ** rng.uniform(0.85, 1.15)
        path = np.c_[20 + 60 * np.minimum(2 * along, 1), 5 * (along > 0.6), 10 * np.sin(3 * along)]
        return pd.DataFrame(path + rng.normal(0, 0.3, path.shape), columns=["heat", "feed", "acid"]).assign(batch=name)

    return pd.concat(map(one, names), ignore_index=True)


def false_alarms(detector, rows, alpha=0.01):
    """Which rows have a p-value of at most alpha."""
    return detector.fitted_.calibration.null.p_value(-detector.score_samples(rows)) <= alpha


def measurements(rng, n=200, d=3):
    """Independent N(10, 1) columns a, b, c, ..."""
    return 10 + correlated(rng, n, d, r=0)


def simulated_visits(rng, n_patients=80, n_visits=6, d=6, within=0.35):
    """Columns a, b, c, ... near 50, of which each patient has their own level. Patients are dealt to eight sites."""
    patient = np.repeat(np.arange(n_patients), n_visits)
    own = correlated(rng, n_patients, d).to_numpy()[patient]
    values = (50 + 5 * (own + within * correlated(rng, len(patient), d, 0.3))).round(1)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(14 * np.tile(np.arange(n_visits), n_patients), "D")
    keys = {"patient": pd.Series(patient).map("P{:03}".format), "site": np.array(list("ABCDEFGH"))[patient % 8]}
    return pd.DataFrame(keys | {"date": days}).join(values)


def with_wrong_cells(rng, n, d, kind, error, share=0.05):
    """A table in which a `share` of the cells are wrong, and which those are."""
    r = {"gaussian": 0, "correlated": 0.9, "log-normal": 0.6}[kind]
    z = rng.multivariate_normal(np.zeros(d), r ** np.abs(np.subtract.outer(range(d), range(d))), n)
    wrong = {
        "shifted": z + rng.choice([-1, 1], z.shape) * rng.uniform(3, 8, z.shape),
        "replaced": np.full(z.shape, 4.0),
        "wide": rng.normal(0, 5, z.shape),
    }
    is_wrong = rng.random(z.shape) < share
    z = np.where(is_wrong, wrong[error], z)
    return np.exp(3 + z / 2) if kind == "log-normal" else z, is_wrong


def simulated_results(rng, n_patients=40):
    """`simulated_visits` as a long table of text, with units and a test whose results are words."""
    tests = {"ALB": (4, "g/dL"), "GLUC": (95, "mg/dL"), "K": (4.2, "mmol/L"), "SODIUM": (140, "mmol/L")}
    visits = simulated_visits(rng, n_patients, 6, len(tests))
    for column, (test, (centre, _)) in zip("abcd", tests.items(), strict=True):
        visits[test] = (visits.pop(column) * centre / 50).map("{:.3g}".format)
    visits["KETONES"] = rng.choice(["NEGATIVE", "TRACE", "1+"], len(visits), p=[0.8, 0.1, 0.1])
    results = visits.melt(["patient", "site", "date"], var_name="test")
    return results.assign(unit=results["test"].map({test: unit for test, (_, unit) in tests.items()}))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def public_modules():
    return [bayesad, *(getattr(bayesad, name) for name in bayesad._PACKAGES)]
