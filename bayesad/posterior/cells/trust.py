"""The probability that an outlying cell is an error, by logistic regression. Its log odds are called the trust.

In a series with spikes, modes or a ragged tail, an outlying cell mostly shows that the model does not fit. The weights
were fitted across real and simulated tables, by tests/benchmarks/cell_trust.py.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import expit, stdtr

# This is added to the misfit and to the share of ties before their logarithms are taken.
FLOOR = 0.01
# The misfit is measured between these quantiles of the model.
BULK = (0.06, 0.94)


def _misfits(series: np.ndarray, cdf_values: np.ndarray, d: int) -> np.ndarray:
    """Return each series' Kolmogorov distance from uniform of its `cdf_values` in the bulk, less its sampling noise."""
    inside = (cdf_values > BULK[0]) & (cdf_values < BULK[1])
    groups = pd.Series((cdf_values[inside] - BULK[0]) / (BULK[1] - BULK[0])).groupby(series[inside])
    gaps = (groups.rank(pct=True) - groups.obj).abs().groupby(series[inside])
    return (gaps.max() - 1 / np.sqrt(gaps.size())).clip(lower=0).reindex(range(d), fill_value=0).to_numpy()


def series_features(
    series: np.ndarray, values: np.ndarray, t: np.ndarray, steps: np.ndarray, odds: np.ndarray, tails: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the regression's (d,) features: the misfit, ties and tail weight of each series and of the whole table.

    Each cell has its value, its residual `t`, its rounding step in the same units, and its log odds of outlying.
    """
    d = len(tails)
    scale, dof = tails[series].T
    n = np.bincount(series, minlength=d)
    # An even spread over each rounding interval keeps the steps from passing for a misfit.
    dither = (np.arange(len(t)) * 0.6180339887 % 1 - 0.5) * np.minimum(steps, 1.5)
    misfit = np.log(_misfits(series, stdtr(dof, (t + dither) / scale), d) + FLOOR)
    n_tied = pd.Series(odds < 0).groupby([series, values]).transform("sum").to_numpy() - (odds < 0)
    ties = np.log(np.bincount(series, n_tied, d) / np.maximum(n * (n - 1), 1) + FLOOR)
    n_outlying = np.bincount(series, expit(odds), d)
    by_series = {
        "misfit": misfit - np.log(FLOOR),
        "ties": ties - np.log(FLOOR),
        "tail": np.minimum(1 / tails[:, 1], 0.5),
    }
    overall = {f"table_{name}": np.full(d, feature @ n / max(n.sum(), 1)) for name, feature in by_series.items()}
    flawless = np.exp(-2 * (overall["table_misfit"] + overall["table_ties"]))
    return by_series | overall | {"count": np.log(np.maximum(n_outlying, 1)) * (1 - flawless), "flawless": flawless}


def series_trust(weights: Mapping[str, float], features: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return each series' log odds that an outlying cell is an error, before the residual's size is counted."""
    return sum((weights[name] * feature for name, feature in features.items()), np.array(weights["intercept"]))


def share_of_model(mean_trust: np.ndarray, weights: Mapping[str, float]) -> np.ndarray:
    """Return the weight of the model of cells in an average with the network, from a table's mean `series_trust`.

    The model is the better judge of measurements that it fits well, and the network of ragged tables.
    """
    return np.clip(weights["intercept"] + weights["trust"] * mean_trust, 0, 1)


def size_of(t: np.ndarray) -> np.ndarray:
    """Return the feature for a residual's size: the log of its ratio to 3, within limits."""
    return np.log(np.clip(np.abs(t), 3, 300) / 3)


def log_odds_of_both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the log odds of the product of two probabilities, given the log odds of each."""
    return -np.logaddexp(np.logaddexp(-first, -second), -first - second)
