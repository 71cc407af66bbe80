"""Reference intervals from simulated routine results, and from the HCV data without their labels.

uv run python -m tests.benchmarks.intervals [limits] [centiles] [hcv] [speed] --data DATA
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import inv_boxcox

from bayesad import read_table, reference_intervals
from tests.benchmarks.running import beside_detect, run_studies

SEED = 2
SIDES = np.array([-1.96, 1.96])


def routine_results(rng, family, n=5000, share=None):
    """Skewed results, and the true limits. The pathological ones have other shapes than the model's."""
    share = rng.uniform(0, 0.3) if share is None else share
    if family == "gamma":
        law = stats.gamma(rng.uniform(3, 15))
        quantile = lambda z: law.ppf(stats.norm.cdf(z))  # noqa: E731
    else:
        power = 0 if family == "lognormal" else rng.uniform(0, 1)
        variation = rng.uniform(0.15, 0.5 - 0.3 * power)
        quantile = lambda z: np.nan_to_num(inv_boxcox(variation * z, power))  # noqa: E731
    low, high = quantile(SIDES)
    n_ill = round(share * n)
    centre = quantile(rng.uniform(2.3, 4.5))
    match rng.integers(3):
        case 0:
            ill = centre * rng.lognormal(0, rng.uniform(0.3, 0.6) * np.log(centre / quantile(0.0)), n_ill)
        case 1:
            ill = np.abs(rng.normal(centre, rng.uniform(0.25, 0.5) * (centre - quantile(0.0)), n_ill))
        case _:
            ill = quantile(rng.normal(size=n_ill)) * (1 + rng.gamma(2, centre / quantile(0.0) / 2, n_ill))
    is_low = rng.random(n_ill) < rng.choice([0, 0.25])
    ill = np.where(is_low, low * rng.lognormal(-0.25, 0.2, n_ill), ill)
    step = 10 ** np.floor(np.log10((high - low) / 20))
    return (rng.permutation(np.r_[quantile(rng.normal(size=n - n_ill)), ill]) / step).round() * step, [low, high], share


def tukey_limits(values):
    low, high = np.quantile(values, [0.25, 0.75])
    return np.quantile(
        values[(values >= low - 1.5 * (high - low)) & (values <= high + 1.5 * (high - low))], [0.025, 0.975]
    )


def is_covered(rows, truth):
    truth = np.transpose(truth)
    return np.transpose(
        [
            (rows[f"{side}_low"] <= limit) & (limit <= rows[f"{side}_high"])
            for side, limit in zip(["lower", "upper"], truth, strict=True)
        ]
    )


def limits(n_analytes=100, families=("lognormal", "Box-Cox", "gamma")):
    rng = np.random.default_rng(SEED)
    figures = {}
    for family in families:
        columns, truth, shares = zip(*(routine_results(rng, family) for _ in range(n_analytes)), strict=True)
        table = reference_intervals(np.transpose(columns)).table
        errors = np.abs(table[["lower", "upper"]].to_numpy() / truth - 1)
        tukey = np.abs(np.divide([*map(tukey_limits, columns)], truth) - 1)
        for place, side in enumerate(["lower", "upper"]):
            figures[f"{family}, {side}, median error"] = np.median(errors[:, place])
            figures[f"{family}, {side}, Tukey's"] = np.median(tukey[:, place])
            figures[f"{family}, {side}, covered"] = is_covered(table, truth)[:, place].mean()
        figures[f"{family}, error in 9 of 10"] = np.quantile(errors, 0.9)
        figures[f"{family}, median error of the pathological share"] = np.median(
            np.abs(table["pathological"] - np.array(shares))
        )
    return figures


def by_age_and_sex(rng, n):
    """Three analytes that depend on both, on sex alone, and on neither. The old are ill more often."""
    patients = pd.DataFrame({"Age": rng.integers(18, 90, n), "Sex": rng.choice(["f", "m"], n)})
    factors = np.where(rng.random((3, n)) < patients["Age"].to_numpy() / 300, rng.lognormal(1.1, 0.4, (3, n)), 1)
    for name, factor in zip(["both", "sex", "neither"], factors, strict=True):
        patients[name] = (true_centile(name, patients, rng.normal(size=n)) * factor).round(1)
    return patients


def true_centile(name, patients, z):
    centre = np.full(len(patients), 3.0)
    if name != "neither":
        centre += 0.3 * (patients["Sex"] == "m").to_numpy()
    if name == "both":
        centre += 0.5 * ((patients["Age"].to_numpy() - 35) / 55) ** 2
    return np.exp(centre + 0.25 * z)


def centiles(n_studies=30):
    rng = np.random.default_rng(SEED)
    wanted = {"both": ["Age", "Sex"], "sex": ["Sex"], "neither": []}
    grid = pd.DataFrame({"Age": [25, 50, 80] * 2, "Sex": list("fffmmm")})
    found = []
    for _ in range(n_studies):
        intervals = reference_intervals(by_age_and_sex(rng, 5000), context=["Age", "Sex"])
        for name, context in wanted.items():
            rows = intervals.at(name, grid)
            truth = np.transpose([true_centile(name, grid, z) for z in SIDES])
            error = np.median(np.abs(rows[["lower", "upper"]] / truth - 1))
            found.append([intervals.fits[name].context == context, error, is_covered(rows, truth).mean()])
    return dict(zip(["right contexts", "median error", "covered"], np.mean(found, axis=0), strict=True))


def hcv(data):
    table = read_table(data / "medical/hcvdat0.csv")
    found = reference_intervals(table.drop(columns=["Category", "Age"])).table
    donors = table.loc[table["Category"] == "0=Blood Donor", found.index].quantile([0.025, 0.975]).T.to_numpy()
    figures = {
        name: f"{low:.3g} to {high:.3g}, donors {own[0]:.3g} to {own[1]:.3g}"
        for name, low, high, own in zip(found.index, found["lower"], found["upper"], donors, strict=True)
    }
    return figures | {"median difference": np.median(np.abs(found[["lower", "upper"]] / donors - 1))}


def speed():
    rng = np.random.default_rng(SEED)
    wide = by_age_and_sex(rng, 1_000_000).drop(columns=["sex", "neither"])
    patients = by_age_and_sex(rng, 50_000).rename_axis("patient").reset_index()
    tests = {
        f"T{number}": (patients["both"] * 1.3**number * rng.lognormal(0, 0.1, 50_000)).round(1) for number in range(20)
    }
    long = patients.iloc[:, :3].assign(**tests).melt(["patient", "Age", "Sex"], var_name="test")
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, table in ("one analyte", wide), ("20 analytes", long):
            table.to_csv(path := Path(folder, "results.csv"), index=False)
            figures |= {
                f"{name}, {key}": value
                for key, value in beside_detect(path, "intervals", "--context", "Age,Sex").items()
            }
    return figures


if __name__ == "__main__":
    run_studies(limits, centiles, hcv, speed)
