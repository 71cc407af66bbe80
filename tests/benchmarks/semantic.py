"""Texts and photographs, fitted on half of the normal rows, and judged on the rest with the anomalies.

uv run --extra semantic python -m tests.benchmarks.semantic --data DATA [STUDY ...]
"""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from bayesad import Detector, read_table
from tests.benchmarks.running import run_studies
from tests.meaning import FOR_IMAGES, FOR_TEXT

# The first splits took part in the design.
SEEDS = 101, 102, 103
# With 200 good tiles, one split's false alarm rate has a standard deviation of 1%, so they need more splits.
TILE_SEEDS = range(101, 121)
# Each half is the reference in turn, since false alarms hang on which half gets the few oddest normal rows.
WAYS = 1, -1


def measured(rows, truth, embedding, seed, way=1, n_anomalies=None):
    rng = np.random.default_rng(seed)
    good, held = np.array_split(rng.permutation(np.flatnonzero(truth == 0)), 2)[::way]
    batch = np.r_[held, np.sort(rng.permutation(np.flatnonzero(truth))[:n_anomalies])]
    table = Detector(clean=True, embedding=embedding).fit(rows[good]).assess(rows[batch]).table
    truth = truth[batch]
    return {
        "AUROC": roc_auc_score(truth, table["score"]),
        "false alarms": np.mean(table["p_value"][truth == 0] <= 0.01),
        "skill": 1 - np.mean((table["probability"] - truth) ** 2) / truth.var(),
    }


def means(figures):
    return pd.DataFrame(figures).mean().round(4).to_dict()


def of_texts(data, embedding):
    figures = {}
    for name in "sms_spam", "ag_news":
        texts, truth = (read_table(data / f"text/{name}.csv.gz")[own].to_numpy() for own in ("text", "anomaly"))
        found = means([measured(texts, truth, embedding, seed, way) for seed in SEEDS for way in WAYS])
        figures |= {f"{name}, {key}": value for key, value in found.items()}
    return figures


def code_length(data):
    return of_texts(data, None)


def meaning(data):
    return of_texts(data, FOR_TEXT)


def tiles(data):
    table = pd.read_csv(data / "images/magnetic_tile.csv")
    paths = np.array([str(data / "images" / own) for own in table["file"]])
    return means(
        [measured(paths, table["anomaly"].to_numpy(), FOR_IMAGES, seed, way) for seed in TILE_SEEDS for way in WAYS]
    )


def cifar(data, n_anomalies=None):
    """Each class in turn is normal, and the others are its anomalies."""
    with np.load(data / "images/cifar10_2000.npz") as archive:
        images = archive["images"]
        labels = archive["labels"]
    return means(
        [measured(images, (labels != own).astype(int), FOR_IMAGES, 100 + own, 1, n_anomalies) for own in range(10)]
    )


def cifar_few(data):
    """With ten of the others, so that 9% of a batch are anomalies and not 95%."""
    return cifar(data, 10)


if __name__ == "__main__":
    run_studies(code_length, meaning, tiles, cifar_few, cifar)
