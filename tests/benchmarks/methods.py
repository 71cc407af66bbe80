"""Every method on the scorecard's `reference` setting, on images, and the default on graphs.

uv run python -m tests.benchmarks.methods --data DATA [scorecard] [images] [graphs]
uv run --extra deep python -m tests.benchmarks.methods --data DATA deep
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from bayesad import Detector, read_table
from bayesad.graphs import node_table
from bayesad.scorers.methods import NEED_PYTORCH
from bayesad.scorers.registry import METHODS
from tests.benchmarks.running import run_studies
from tests.benchmarks.scorecard import by_detector, by_trial, summary
from tests.benchmarks.trials import tables_in


def _on_scorecard(data, names):
    def figures(name):
        means = summary(by_trial(partial(by_detector, name), tables_in(data / "tabular"), ["reference"]))[0].iloc[0]
        return " | ".join(
            f"{column} {means[column]:.3f}" for column in ("auroc", "ap", "skill", "false_alarms", "seconds")
        )

    return {name: figures(name) for name in names}


def scorecard(data):
    return _on_scorecard(data, [name for name in METHODS if name not in NEED_PYTORCH])


def gan(data):
    return _on_scorecard(data, ["gan", "compression"])


def deep(data):
    return _on_scorecard(data, NEED_PYTORCH)


def images(data, n_splits=20):
    """Fitted on 4,000 MNIST digits; judged on the other 1,000 and on 2,000 Fashion-MNIST garments.

    One split's false alarm rate has a standard deviation of 0.35%, so the figures are means over splits.
    """
    digits = np.load(data / "images/mnist_5000.npz")["images"]
    garments = np.load(data / "images/fashion_mnist_2000.npz")["images"]
    splits = []
    for seed in range(n_splits):
        shuffled = np.random.default_rng(seed).permutation(digits)
        figures = {}
        for name in "pca", "autoencoder":
            table = Detector(name, clean=True).fit(shuffled[:4000]).assess(np.r_[shuffled[4000:], garments]).table
            figures[f"{name}, AUROC"] = roc_auc_score(np.arange(3000) >= 1000, table["score"])
            figures[f"{name}, false alarms at 1%"] = (table["p_value"][:1000] <= 0.01).mean()
        splits.append(figures)
    return pd.DataFrame(splits).mean().to_dict()


def graphs(data):
    figures = {}
    for name in "amlsim", "books", "reddit", "disney", "enron":
        edges, nodes = (read_table(next((data / "graphs" / name).glob(f"{own}.csv*"))) for own in ("edges", "nodes"))
        nodes = nodes.set_index(nodes.columns[0]).drop(columns="fraudStep", errors="ignore")
        labels = nodes.pop("isFraud" if name == "amlsim" else "label")
        found = Detector().fit(node_table(edges, nodes)).assess()
        figures[f"{name}, AUROC"] = roc_auc_score(labels, found.table["score"])
    return figures


if __name__ == "__main__":
    run_studies(scorecard, images, graphs, on_request=[deep, gan])
