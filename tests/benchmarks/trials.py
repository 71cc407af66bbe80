"""The trials that one labelled table gives."""

import zlib
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesad.posterior.amortised.simulator import is_counter

MAX_NORMAL_ROWS = 4000
CODES = [-999, -1, 0, 9999, 999999]
UNIT_FACTORS = [2.54, 18, 88.4, 1000]
SLIPS = [0.1, 10, 100]
KINDS = ["decimal", "unit", "code", "exchange"]
# The simulator has none of these.
OTHER_KINDS = ["square", "digit twice", "reciprocal", "columns moved"]


class Trial(NamedTuple):
    """Rows to judge, which of them are anomalies, and the clean reference if there is one."""

    rows: pd.DataFrame
    truth: np.ndarray
    reference: pd.DataFrame | None = None


def is_held_out(path):
    """A third of the tables, fixed by their names, takes no part in any fitting or choice."""
    checksum = zlib.crc32(path.stem.encode())
    # The named tables were picked by this same checksum, and none has one that divides by three.
    return checksum // 3 % 12 in (1, 2, 3, 5) if path.suffix == ".parquet" else checksum % 3 == 0


def tables_in(folder, part="all"):
    paths = sorted([*folder.glob("*.npz"), *folder.glob("*.parquet")])
    return [path for path in paths if part == "all" or is_held_out(path) == (part == "held-out")]


def _spoilt(values, kind, rng, unit_factors):
    """A copy with one kind of recording error in every row."""
    n, d = values.shape
    copy = values.copy()
    first, second = rng.choice(d, 2, replace=d < 2)
    match kind:
        case "code":
            copy[:, first] = rng.choice(CODES)
        case "decimal":
            columns = rng.integers(d, size=n)
            copy[np.arange(n), columns] *= rng.choice(SLIPS, n)
        case "unit":
            copy[:, first] *= rng.choice(unit_factors) ** rng.choice([-1, 1])
        case "exchange":
            copy[:, [first, second]] = values[:, [second, first]]
        case "square":
            copy[:, first] **= 2
        case "digit twice":
            copy[:, first] = 10 * copy[:, first] + np.floor(np.abs(copy[:, first])) % 10
        case "reciprocal":
            copy[:, first] = 1 / np.where(copy[:, first] == 0, 1, copy[:, first])
        case "columns moved":
            copy = np.roll(values, 1, axis=1)
    return copy


def _count(n, rng, share=None):
    return max(round(n * (share or rng.choice([0.002, 0.01, 0.04]))), 1)


def with_errors(values, rng, share=None, kinds=KINDS, unit_factors=UNIT_FACTORS):
    """The rows with an error in a `share` of them, by default 0.2%, 1% or 4%, and which those are.

    Only errors that leave their column's range count. A kind that seldom does so here gives way to a code.
    """
    count = _count(len(values), rng, share)
    low = np.nanmin(values, axis=0)
    high = np.nanmax(values, axis=0)
    for kind in [rng.choice(kinds)] * 20 + ["code"] * 20:
        spoilt = _spoilt(values, kind, rng, unit_factors)
        shows = ((spoilt < low) | (spoilt > high)).any(axis=1)
        if shows.mean() >= 0.25:
            break
    truth = np.zeros(len(values), bool)
    truth[rng.permutation(np.flatnonzero(shows))[:count]] = True
    return np.where(truth[:, None], spoilt, values), truth


def with_scattered_errors(values, rng, share):
    """The rows with an error in about a `share` of their cells, each by itself. As above, it must leave its range."""
    slipped = values * rng.choice(SLIPS, values.shape)
    shifted = values + np.nanstd(values, axis=0) * rng.choice([-1, 1], values.shape) * rng.uniform(3, 12, values.shape)
    spoilt = slipped if rng.random() < 0.5 else shifted
    shows = (spoilt < np.nanmin(values, axis=0)) | (spoilt > np.nanmax(values, axis=0))
    return np.where(shows & (rng.random(values.shape) < share), spoilt, values)


def measurements_of(table):
    numbers = table.select_dtypes("number").astype(float)
    return numbers.loc[:, (numbers.nunique() >= 8) & ~is_counter(numbers)]


def named(values):
    return pd.DataFrame(values).add_prefix("x")


def labelled_table(path, rng):
    """Shuffled rows and their labels. Anomalies make up 1% to 10% of the rows, and are five at least."""
    with np.load(path) as file:
        values = file["X"]
        truth = file["y"] == 1
    share = np.clip(truth.mean(), 0.01, 0.1)
    good = rng.permutation(np.flatnonzero(~truth))[:MAX_NORMAL_ROWS]
    bad = rng.permutation(np.flatnonzero(truth))[: max(round(len(good) * share / (1 - share)), 5)]
    rows = rng.permutation(np.r_[good, bad])
    return named(values[rows].astype(float)), truth[rows]


def _with_broken_relation(table, measured, rng):
    """In some rows, a value from the opposite half of its column, which has a rank correlation of 0.95 with another."""
    is_close = np.triu(measured.corr("spearman", min_periods=20).abs().to_numpy() >= 0.95, 1)
    if not is_close.any():
        return None
    pair = measured.iloc[:, rng.permutation(rng.choice(np.argwhere(is_close)))].dropna()
    column = pair.iloc[:, 0]
    rows = rng.permutation(pair.index)[: _count(len(pair), rng)]
    spoilt = table.astype({column.name: float})
    spoilt.loc[rows, column.name] = column.quantile((column.rank(pct=True)[rows] + 0.5) % 1, "nearest").to_numpy()
    return Trial(spoilt, table.index.isin(rows))


def _trials_of_named(path, seed, unit_factors):
    """A table with names, categories and dates has no labels. Errors go into its measurements."""
    table = pd.read_parquet(path)
    rng = np.random.default_rng([seed, zlib.crc32(path.stem.encode())])
    measured = measurements_of(table)
    trials = {"clean": Trial(table, np.zeros(len(table), bool))}
    for setting, kinds in ("planted", KINDS), ("other", OTHER_KINDS):
        if measured.shape[1]:
            values, truth = with_errors(measured.to_numpy(), rng, kinds=kinds, unit_factors=unit_factors)
            trials[setting] = Trial(table.assign(**dict(zip(measured, values.T, strict=True))), truth)
        if setting == "planted" and (broken := _with_broken_relation(table, measured, rng)):
            trials["broken"] = broken
    return trials


def trials_of(path, seed, unit_factors=UNIT_FACTORS):
    """The trial of each setting. Anomalies make up 1% to 10% of the rows, and are five at least."""
    if path.suffix == ".parquet":
        return _trials_of_named(path, seed, unit_factors)
    with np.load(path) as file:
        values = file["X"].astype(float)
        truth = file["y"] == 1
    rng = np.random.default_rng(seed)
    share = np.clip(truth.mean(), 0.01, 0.1)
    good = rng.permutation(np.flatnonzero(~truth))[:MAX_NORMAL_ROWS]
    bad = rng.permutation(np.flatnonzero(truth))[: max(round(len(good) * share / (1 - share)), 5)]
    known = good[: len(good) // 2]
    unknown = good[len(good) // 2 :]
    both = rng.permutation(np.r_[good, bad])
    batch = rng.permutation(np.r_[unknown, bad[: max(len(bad) // 2, 3)]])
    planted, is_planted = with_errors(values[good], np.random.default_rng([seed, zlib.crc32(path.stem.encode())]))
    return {
        "mixed": Trial(named(values[both]), truth[both]),
        "reference": Trial(named(values[batch]), truth[batch], named(values[known])),
        "reviewed": Trial(named(values[both]), truth[both]),
        "clean": Trial(named(values[good]), truth[good]),
        "planted": Trial(named(planted), is_planted),
    }
