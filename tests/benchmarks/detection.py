"""The default Detector on simulated data, over many seeds, and on the HCV table.

uv run python -m tests.benchmarks.detection --data DATA [quiet] [blobs] [coverage] [checks] [reasons] [hcv]
"""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from bayesad import Detector, read_table
from tests.benchmarks.running import run_studies
from tests.support import contaminated, correlated


def quiet():
    """The share of 2,000 clean rows that is flagged, over 10 seeds for each of 1, 2, 5 and 10 columns."""
    laws = {
        "Gaussian": lambda rng, size: rng.normal(size=size),
        "t(5)": lambda rng, size: rng.standard_t(5, size),
        "log-normal": lambda rng, size: rng.lognormal(size=size),
    }
    figures = {}
    for name, law in laws.items():
        tables = (law(np.random.default_rng(seed), (2000, d)) for seed in range(10) for d in (1, 2, 5, 10))
        shares = [Detector().fit(rows).assess().table["flag"].mean() for rows in tables]
        figures |= {f"{name}, mean": np.mean(shares), f"{name}, worst": np.max(shares)}
    return figures


def blobs():
    """The lowest probability of noise more than 6 deviations from both blobs, over 20 seeds."""
    centres = np.array([[-3, -3], [3, 3]])
    lowest = []
    for rng in map(np.random.default_rng, range(20)):
        rows = np.r_[centres[rng.integers(2, size=960)] + rng.normal(size=(960, 2)), rng.uniform(-10, 10, (40, 2))]
        far = np.linalg.norm(rows[:, None] - centres, axis=2).min(axis=1) > 6
        lowest.append(Detector().fit(rows).assess().table["probability"][far].min())
    return {"median": np.median(lowest), "worst": np.min(lowest)}


def coverage():
    """How often the 90% interval holds the true p, on 100 tables from the contamination model."""
    figures = {}
    for clean in False, True:
        rng = np.random.default_rng(0)
        covered = []
        stated = []
        observed = []
        for rate in rng.uniform(0.01, 0.1, 100):
            d = rng.choice([2, 3, 5])
            rows, is_anomaly = contaminated(rng, 1000, d, rate)
            found = (
                Detector(clean=True).fit(rng.normal(size=(1000, d))).assess(rows)
                if clean
                else Detector().fit(rows).assess()
            )
            covered.append(0.05 <= np.mean(found.contamination < rate) <= 0.95)
            stated = np.r_[stated, found.table["probability"]]
            observed = np.r_[observed, is_anomaly]
        bins = np.digitize(stated, [0.05, 0.2, 0.5, 0.8])
        setting = "reference" if clean else "mixed"
        figures[f"{setting}, covered"] = np.mean(covered)
        figures |= {
            f"{setting}, stated {stated[bins == own].mean():.3f}": observed[bins == own].mean() for own in range(5)
        }
    return figures


def checks():
    """The share of 60 sound tables, and of 60 sound batches, on which each diagnostic fails."""
    failures = []
    for rng in map(np.random.default_rng, range(60)):
        rows = contaminated(rng, 800, 4, rng.choice([0, 0.04]))[0]
        for setting, found in (
            ("mixed", Detector().fit(rows).assess()),
            ("batch", Detector(clean=True).fit(rng.normal(size=(800, 4))).assess(rows)),
        ):
            failures += [(f"{setting}, {check.name}", check.failed) for check in found.diagnostics]
    return pd.DataFrame(failures).groupby(0)[1].mean().to_dict()


def reasons():
    """The share of flagged rows whose reason starts with the one column of 10 that was shifted by 4 deviations."""
    rng = np.random.default_rng(0)
    batch = correlated(rng, 2000, 10, r=0.7)
    shifted = rng.integers(10, size=2000)
    table = (
        Detector(clean=True)
        .fit(correlated(rng, 1000, 10, r=0.7))
        .assess(batch + 4 * np.eye(10)[shifted], rate=0.05)
        .table
    )
    return {"named first": (table["reason"].str[0] == batch.columns[shifted])[table["flag"]].mean()}


def hcv(data):
    table = read_table(data / "medical/hcvdat0.csv")
    figures = {}
    is_suspect = table["Category"].str.contains("suspect")
    is_patient = ~table["Category"].str.startswith("0")
    for context in (), ("Age", "Sex"):
        scores = Detector(ignore=["Category"], context=context).fit(table).assess().table["score"]
        figures[f"context {context}, suspect donors left out"] = roc_auc_score(
            is_patient[~is_suspect], scores[~is_suspect]
        )
        figures[f"context {context}, as donors"] = roc_auc_score(is_patient, scores)
        figures[f"context {context}, as patients"] = roc_auc_score(is_patient | is_suspect, scores)
    return figures


if __name__ == "__main__":
    run_studies(quiet, blobs, coverage, checks, reasons, hcv)
