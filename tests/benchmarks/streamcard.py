"""False alarms, events found and calibration of a default Monitor on the labelled streams.

Each is fitted on its first quarter as it is, and run on the rest. A row is raised if it alarms or begins a change, and
is quiet if none of the last 50 is labelled. Every stream weighs the same. docs/benchmarks.md defines the figures.
"""

import warnings
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import average_precision_score

from bayesad import Monitor
from tests.benchmarks.stream_corpus import labels_of, source_of


def using(weights):
    """Return a context in which monitors are fitted with these weights, if any, in place of the shipped ones."""
    return patch("bayesad.monitoring.fitting.trained_weights", lambda: weights) if weights else nullcontext()


def raised(table):
    return (table["alarm"] | (table["change"] & ~table["change"].shift(fill_value=False))).to_numpy()


def events_found(is_raised, labels):
    """For each run of labelled rows, whether one is raised."""
    is_fault = labels == 1
    return pd.Series(is_raised[is_fault]).groupby(np.cumsum(np.diff(is_fault, prepend=False))[is_fault]).any()


def figures_of(table, labels):
    is_raised = raised(table)
    is_counted = ~np.isnan(labels)
    truth = labels[is_counted]
    counted = table[is_counted].fillna(0)
    is_sure = counted["probability"] >= 0.8
    return {
        "false": is_raised[labels == 0].mean(),
        "flooded": is_raised[labels == 0].mean() > 0.03,
        "found": events_found(is_raised, labels).mean(),
        "ap": average_precision_score(truth, counted["score"]),
        "in change": table["change"][labels == 0].mean(),
        "brier": np.mean((counted["probability"] - truth) ** 2),
        "constant": truth.var(),
        "sure rows": is_sure.mean(),
        "sure faults": np.mean(is_sure * truth),
    }


def by_monitor(table, start):
    return Monitor().fit(table[:start]).run(table[start:]).table


def half_space_trees():
    """River's detector with its default settings, after the scaler that its manual calls for."""
    from river import anomaly, preprocessing

    return preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)


def by_half_space_trees(table, start):
    """A row alarms if its score is above the running 99% point of the scores, as with River's `QuantileFilter`."""
    from river import stats

    trees = half_space_trees()
    limit = stats.Quantile(0.99)
    answers = []
    for row in table[["value"]].ffill().bfill().to_dict("records"):
        score = trees.score_one(row)
        answers.append((score > (limit.get() or 0), score, score, False))
        trees.learn_one(row)
        limit.update(score)
    return pd.DataFrame(answers[start:], columns=["alarm", "score", "probability", "change"])


def measure(path, weights=None, judge=by_monitor):
    table = pd.read_parquet(path)
    start = len(table) // 4
    labels = labels_of(table.pop("anomaly").to_numpy()[start:] > 0)
    with using(weights), warnings.catch_warnings(action="ignore"):
        return figures_of(judge(table, start), labels)


def summary(by_stream):
    means = by_stream.mean()
    derived = {
        "skill": 1 - means["brier"] / means["constant"],
        "sure": means["sure faults"] / (means["sure rows"] or np.nan),
    }
    return pd.concat([means[:"in change"], pd.Series(derived)])


def by_stream(data, by_source=None, judge=by_monitor):
    """Return each stream's figures. `by_source` has the weights to use for each source."""
    paths = sorted((data / "streams").glob("*.parquet"))
    figures = Parallel(-1, batch_size=8)(
        delayed(measure)(path, by_source and by_source[source_of(path)], judge) for path in paths
    )
    return pd.DataFrame(figures, [[source_of(path) for path in paths], [path.stem for path in paths]], dtype=float)


def card(figures):
    return pd.concat([figures.groupby(level=0).apply(summary), summary(figures).to_frame("all").T]).round(3)
