"""Comparisons of providers' rates, by simulation and on the Medicare stays of medpar.csv.

uv run python -m tests.benchmarks.rates [providers] [medpar] [speed] --data DATA
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad import compare_rates, read_table
from tests.benchmarks.charts import reliability
from tests.benchmarks.running import beside_detect, run_studies

SEED = 2


def simulated_stays(rng, n_units=40, mean_size=400, overdispersion=0.15, outlier_share=0.05, base=-2.7):
    """Patients' rows, and each unit's true effect. Unlike the model's, effects are normal and factors are uniform."""
    sizes = np.maximum(rng.lognormal(np.log(mean_size) - 0.32, 0.8, n_units).astype(int), 10)
    is_outlier = rng.random(n_units) < outlier_share
    shifts = rng.choice([-1, 1], n_units, p=[0.3, 0.7]) * np.log(rng.uniform(1.7, 3.5, n_units))
    effects = rng.normal(is_outlier * shifts, overdispersion)
    unit = np.repeat(np.arange(n_units), sizes)
    age = rng.normal(rng.normal(68, 5, n_units)[unit], 12).round()
    is_urgent = rng.random(len(unit)) < rng.beta(4, 8, n_units)[unit]
    log_odds = base + (age - 68) / 18 + 0.15 * ((age - 68) / 12) ** 2 + 0.9 * is_urgent - 0.7
    risks = expit(log_odds + effects[unit])
    stays = pd.DataFrame({"hospital": unit, "age": age, "urgent": is_urgent, "died": rng.random(len(unit)) < risks})
    return stays, pd.DataFrame({"is_outlier": is_outlier, "events": np.bincount(unit, risks)})


def funnel_scores(table):
    """Spiegelhalter's z-scores of observed against expected: as they are, and with his additive overdispersion."""
    departures = np.sqrt(table["observed"] / table["expected"]) - 1
    weights = 4 * table["expected"]
    z = departures * np.sqrt(weights)
    inflation = np.mean(z.clip(*z.quantile([0.1, 0.9])) ** 2)
    between = max(len(z) * inflation - (len(z) - 1), 0) / (weights.sum() - (weights**2).sum() / weights.sum())
    return {"plain": z.abs(), "widened": departures.abs() / np.sqrt(1 / weights + between)}


def providers(n_studies=400):
    rng = np.random.default_rng(SEED)
    tables = []
    for _ in range(n_studies):
        stays, truth = simulated_stays(
            rng, rng.integers(15, 100), rng.choice([100, 400, 1000]), rng.uniform(0, 0.25), base=rng.uniform(-3.5, -1.5)
        )
        table = compare_rates(stays, "died", "hospital", context=["age", "urgent"]).table
        tables.append(table.join(truth).assign(**funnel_scores(table)))
    units = pd.concat(tables, ignore_index=True)
    ordinary = units[~units["is_outlier"]]
    outliers = units[units["is_outlier"]]
    false_rate = np.mean(ordinary["probability"] >= 0.5)
    means, gap = reliability(units["probability"], units["is_outlier"])
    figures = {
        "gap": gap,
        "stated and observed": "  ".join(f"{stated:.2f}/{observed:.2f}" for stated, observed in means.to_numpy()),
        "ordinary units flagged": false_rate,
        "ordinary units with a p-value under 0.05": np.mean(ordinary["p_value"] < 0.05),
        "ordinary units with a p-value under 0.002": np.mean(ordinary["p_value"] < 0.002),
        "intervals that cover": (units["events"] / units["expected"]).between(units["lower"], units["upper"]).mean(),
        "outliers found": np.mean(outliers["probability"] >= 0.5),
    }
    for funnel in "plain", "widened":
        figures[f"found by the {funnel} funnel"] = np.mean(outliers[funnel] > ordinary[funnel].quantile(1 - false_rate))
    return figures


def medpar(data):
    rates = compare_rates(read_table(data / "medical/medpar.csv"), "died", "provnum", context=["age80", "type"])
    return {"verdict": rates.verdict, "overdispersion": rates.overdispersion}


def speed():
    stays, _ = simulated_stays(np.random.default_rng(SEED), n_units=500, mean_size=2000)
    with tempfile.TemporaryDirectory() as folder:
        stays.astype({"died": int}).to_csv(path := Path(folder, "stays.csv"), index=False)
        return beside_detect(path, "rates", "--outcome", "died", "--by", "hospital", "--context", "age,urgent")


if __name__ == "__main__":
    run_studies(providers, medpar, speed)
