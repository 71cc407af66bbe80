"""Leverage points, low flows, the pace of readings, the choice of K, and speed beside nutpie.

uv run --with nutpie python -m tests.benchmarks.research [STUDY ...] --data DATA

`bound_blocks` chooses a constant, on other random numbers than those of `low_flows`, and runs only on request.
"""

import time
import tracemalloc
from itertools import product
from unittest.mock import patch

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy import signal, stats
from sklearn.datasets import load_iris, load_wine

from bayesad import read_table
from bayesad.diagnostics import select_model
from bayesad.models import (
    ContaminationMixture,
    Gaussian,
    GaussianMixture,
    GeneralizedExtremeValue,
    Regression,
    analyse_extremes,
)
from bayesad.stats.robust.regression import least_trimmed_squares
from tests.benchmarks.charts import reliability
from tests.benchmarks.running import run_studies

MINIMA = {
    "Weibull 1.5": stats.weibull_min(1.5),
    "Weibull 1.05": stats.weibull_min(1.05),
    "Weibull 3": stats.weibull_min(3),
    "Weibull 1.5 above 0.3": stats.weibull_min(1.5, 0.3),
    "lognormal": stats.lognorm(0.5),
    "Gamma 2": stats.gamma(2),
    "truncated normal": stats.truncnorm(-2, 9, 2),
}
TEXTBOOK = {
    "mixtures/hbk": "Y",
    "mixtures/starsCYG": "log.light",
    "mixtures/wood": "y",
    "regression/stackloss": "loss",
    "regression/salinity": "Y",
    "regression/duncan": "prestige",
}


def trimmed_outliers(table, response):
    """The rows, from 1, that lie over 2.5 deviations from a reweighted least trimmed squares fit."""
    y = table[response].to_numpy()
    design = np.c_[np.ones(len(y)), stats.zscore(table.drop(columns=response))]
    n, b = design.shape
    fits = least_trimmed_squares(design, y, 3000, 8, np.random.default_rng(0))
    residuals = y - design @ fits.coefficients[fits.losses.argmin()]
    is_kept = np.abs(residuals) < 2.5 * 1.4826 * (1 + 5 / (n - b)) * np.median(np.abs(residuals))
    residuals = y - design @ np.linalg.lstsq(design[is_kept], y[is_kept])[0]
    deviation = np.sqrt((residuals[is_kept] ** 2).sum() / (is_kept.sum() - b))
    return (1 + np.flatnonzero(np.abs(residuals) > 2.5 * deviation)).tolist()


def textbook(data):
    figures = {}
    for name, response in TEXTBOOK.items():
        table = read_table(data / f"{name}.csv").select_dtypes("number")
        probabilities = pd.Series(ContaminationMixture(Regression()).fit(table, response).probability_, table.index + 1)
        figures[name] = (
            f"{probabilities[probabilities > 0.2].round(2).to_dict()}; LTS {trimmed_outliers(table, response)}"
        )
    return figures


def with_bad_leverage(rng):
    """A table with normal or skewed covariates, in which some rows have one mistyped or are a remote batch."""
    n = rng.choice([30, 60, 150])
    X = rng.normal(size=(n, rng.integers(1, 5)))
    X = np.exp(0.7 * X) if rng.random() < 0.5 else X
    y = X @ rng.normal(0, rng.choice([0.3, 1, 3]), X.shape[1]) + rng.normal(size=n)
    is_bad = rng.random(n) < rng.choice([0, 0.03, 0.12])
    if rng.random() < 0.5:
        X[is_bad, 0] += rng.choice([-1, 1], is_bad.sum()) * rng.uniform(5, 15, is_bad.sum())
    else:
        X[is_bad] = rng.normal(rng.normal(0, 8, X.shape[1]), 0.5, X[is_bad].shape)
        y[is_bad] = rng.normal(np.median(y) + rng.normal(0, 3 * y.std()), 1.5, is_bad.sum())
    return X, y, is_bad


def leverage(n_tables=200):
    rng = np.random.default_rng(2)
    tables = [with_bad_leverage(rng) for _ in range(n_tables)]
    stated = np.concatenate([ContaminationMixture(Regression()).fit(X, y).probability_ for X, y, _ in tables])
    is_bad = np.concatenate([is_bad for _, _, is_bad in tables])
    figures = {"bad rows flagged": np.mean(stated[is_bad] >= 0.5), "good rows flagged": np.mean(stated[~is_bad] >= 0.5)}
    means, gap = reliability(stated, is_bad)
    return figures | {"gap": gap} | {f"stated {stated:.2f}": observed for stated, observed in means.to_numpy()}


def low_flows(seed=2, n_records=40):
    """In how many records of 50 yearly minima the 90% interval of the 100-year level covers."""
    rng = np.random.default_rng(seed)

    def covers(minima):
        draws = GeneralizedExtremeValue(tail="lower").fit(minima.rvs(50, random_state=rng)).return_level(100)
        return 0.05 <= np.mean(draws < minima.ppf(0.01)) <= 0.95

    return {name: sum(covers(minima) for _ in range(n_records)) for name, minima in MINIMA.items()}


def bound_blocks():
    figures = {}
    for blocks in 10, 25, 50, 100:
        with patch("bayesad.stats.extremes.posterior.BOUND_BLOCKS", blocks):
            figures[f"covered with {blocks}"] = np.mean(list(low_flows(seed=1, n_records=30).values())) / 30
    return figures


def changing_pace(rng):
    """One autocorrelated process over 30 years: read daily throughout, and read hourly for the last five."""
    hours = pd.date_range("1990-01-01", "2019-12-31 23:00", freq="h")
    memory = 0.99
    values = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=len(hours)))
    table = pd.DataFrame({"time": hours, "flow": values})
    is_daily = hours.hour == 0
    return table[is_daily], table[is_daily | (hours.year >= 2015)]


def pace(n_records=12):
    """The change in the 2-year level, in deviations, when the last five years are hourly."""
    rng = np.random.default_rng(2)
    levels = [
        [analyse_extremes(table).return_levels([2])["level"].item() for table in changing_pace(rng)]
        for _ in range(n_records)
    ]
    return {"mean change": np.diff(levels).mean(), "largest change": np.abs(np.diff(levels)).max()}


def seeds(data):
    """The number of components that three seeds choose, and the mean time."""
    tables = {name: read_table(data / f"mixtures/{name}.csv") for name in ("galaxies", "acidity", "enzyme")}
    figures = {}
    for name, table in (tables | {"iris": load_iris().data}).items():
        start = time.perf_counter()
        chosen = [select_model(table, random_state=seed).chosen.name for seed in range(3)]
        figures[name] = f"{pd.Series(chosen).value_counts().to_dict()}; {(time.perf_counter() - start) / 3:.0f} s"
    return figures


def wine():
    figures = {}
    for seed in range(3):
        start = time.perf_counter()
        found = select_model(load_wine().data, random_state=seed)
        converged = f"{found.table['converged'].sum()} of {len(found.table)} converged"
        figures[f"seed {seed}"] = f"{found.chosen.name}; {time.perf_counter() - start:.0f} s; {converged}"
    return figures


def new_models(n):
    """Each model with the arguments of its fit, and the variables whose effective sample size counts."""
    rng = np.random.default_rng(0)
    clusters = rng.normal(size=(n, 5)) + 6 * np.outer(rng.integers(3, size=n), np.ones(5)) / 5**0.5
    se = rng.uniform(0.2, 1, n)
    X = rng.normal(size=(n, 3))
    y = X.sum(axis=1) + rng.normal(size=n)
    X[: n // 20, 0] += 10
    return {
        "tied": (GaussianMixture(3, "tied"), {"X": clusters}, "weights"),
        "spherical": (GaussianMixture(3, "spherical"), {"X": clusters}, "weights"),
        "known errors": (ContaminationMixture(Gaussian()), {"X": rng.normal(0, np.hypot(se, 0.3)), "se": se}, "p"),
        "leverage": (ContaminationMixture(Regression()), {"X": X, "y": y}, "p"),
        "Gumbel": (GeneralizedExtremeValue(shape_sd=0), {"X": rng.gumbel(size=n)}, "scale"),
    }


def efficiency(n=1000):
    """Effective samples per second against nutpie on `to_pymc`'s model: 4 chains, 2 cores, compilation left out."""
    import nutpie

    def rate(draws, start):
        seconds = time.perf_counter() - start
        # Sorting the weights undoes any switching of labels.
        draws = np.sort(np.atleast_3d(draws))
        return array_stats.ess(np.moveaxis(draws, -1, 0)).min() / seconds

    figures = {}
    for name, (model, arguments, variable) in new_models(n).items():
        model.fit(**arguments)
        start = time.perf_counter()
        draws = model.fit(**arguments)._simulation(np.random.default_rng(0), prior=False).parameters.draws[variable]
        ours = rate(draws.reshape(4, -1, *draws.shape[1:]), start)
        compiled = nutpie.compile_pymc_model(model.to_pymc(**arguments))
        start = time.perf_counter()
        posterior = nutpie.sample(
            compiled, draws=1000, tune=400, chains=4, cores=2, seed=0, progress_bar=False
        ).posterior
        theirs = rate(posterior[variable].to_numpy(), start)
        figures[name] = f"{ours / theirs:.2g} times: {ours:.0f} against {theirs:.0f} a second"
    return figures


def memory():
    """The peak of traced memory during a fit, in MB."""
    figures = {}
    for n, name in product([2000, 8000], new_models(20)):
        model, arguments, _ = new_models(n)[name]
        tracemalloc.start()
        model.fit(**arguments)
        figures[f"{name}, {n} rows"] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    return figures


if __name__ == "__main__":
    run_studies(textbook, leverage, low_flows, pace, seeds, wine, efficiency, memory, on_request=[bound_blocks])
