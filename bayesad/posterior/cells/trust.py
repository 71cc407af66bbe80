"""How far an outlying cell is an error. In a series with spikes, modes or a ragged tail, it is mostly a misfit.

The weights were fitted across real and simulated tables, by tests/benchmarks/cell_trust.py.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np
import pandas as pd
from scipy.special import expit, stdtr

FLOOR = 0.01
BULK = (0.06, 0.94)


@cache
def fitted_weights() -> dict[str, float]:
    return json.loads(files(__package__).joinpath("trust.json").read_text("utf-8"))


def _misfits(series: np.ndarray, shares: np.ndarray, d: int) -> np.ndarray:
    """By series, Kolmogorov's distance from uniform of the `shares` in the bulk, beyond its sampling noise."""
    inside = (shares > BULK[0]) & (shares < BULK[1])
    groups = pd.Series((shares[inside] - BULK[0]) / (BULK[1] - BULK[0])).groupby(series[inside])
    gaps = (groups.rank(pct=True) - groups.obj).abs().groupby(series[inside])
    return (gaps.max() - 1 / np.sqrt(gaps.size())).clip(lower=0).reindex(range(d), fill_value=0).to_numpy()


def series_features(
    series: np.ndarray, values: np.ndarray, t: np.ndarray, steps: np.ndarray, odds: np.ndarray, tails: np.ndarray
) -> dict[str, np.ndarray]:
    """From each cell's value, its residual `t` and rounding step in the same units, and its log odds of outlying."""
    d = len(tails)
    scale, dof = tails[series].T
    n = np.bincount(series, minlength=d)
    # An even spread over each rounding interval keeps the steps from passing for a misfit.
    dither = (np.arange(len(t)) * 0.6180339887 % 1 - 0.5) * np.minimum(steps, 1.5)
    misfit = np.log(_misfits(series, stdtr(dof, (t + dither) / scale), d) + FLOOR)
    equal = pd.Series(odds < 0).groupby([series, values]).transform("sum").to_numpy() - (odds < 0)
    ties = np.log(np.bincount(series, equal, d) / np.maximum(n * (n - 1), 1) + FLOOR)
    count = np.bincount(series, expit(odds), d)
    own = {"misfit": misfit, "ties": ties, "tail": np.minimum(1 / tails[:, 1], 0.5)}
    own = {name: part - (0 if name == "tail" else np.log(FLOOR)) for name, part in own.items()}
    overall = {f"table_{name}": np.full(d, part @ n / max(n.sum(), 1)) for name, part in own.items()}
    flawless = np.exp(-2 * (overall["table_misfit"] + overall["table_ties"]))
    return own | overall | {"count": np.log(np.maximum(count, 1)) * (1 - flawless), "flawless": flawless}


def series_trust(weights: Mapping[str, float], features: Mapping[str, np.ndarray]) -> np.ndarray:
    return sum((weights[name] * own for name, own in features.items()), np.array(weights["intercept"]))


def size_of(t: np.ndarray) -> np.ndarray:
    return np.log(np.clip(np.abs(t), 3, 300) / 3)


def trusted(odds: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """The log odds of the product of two probabilities, from theirs."""
    return -np.logaddexp(np.logaddexp(-odds, -trust), -odds - trust)
