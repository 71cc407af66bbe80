"""The prior, as a program that draws a table from (1 − p) F0 + p F1.

**F0** is the rows of a real table, or a simulated one of 5 to 8,000 rows and 1 to 80 columns. A simulated F0 starts
from correlated Gaussian columns. They stay so, or form two to five clusters, or get Student-t tails, or become the
skewed and rounded results of a laboratory, or become irregular: counts, spikes, bounds, constants, long tails, and
sums, products and curves of other columns. A second cluster is normal only if it holds a seventh of the rows, but a
table with several clusters may have rare ones. A code or another unit in over a tenth of the rows is a convention, and
is normal too, as is one code in many columns. Some tables depend on a context, and some have empty cells.

**F1** is absent, or is of one kind in each table:

- *wide*: F0 with a larger spread, by a factor that falls with the number of columns;
- *shifted*: a group that lies 3 to 30 Mahalanobis units away;
- *masked*: in a small table, one or two groups that hold 10% to 38% of the rows and lie 5 to 200 units away;
- *disease*: rows that are each ill to their own degree, in some columns or along what the columns have in common;
- *heavy*: Cauchy noise in some cells, or rows that are scattered over a box around the table;
- *cells*: cells that are each, independently, several deviations off;
- *broken*: a cell that is ordinary for its column but contradicts a related one, or a row of such cells;
- *error*: a code, a slipped decimal point, another unit, exchanged columns, a lost sign, a wrong digit or an offset;
- *labelled*: the rows that a real table's makers marked as its faults, failures or rare status.

**p** is log-uniform over a range that depends on the kind, mostly within 0.2% to 10%, and gives one row at least.
The dictionaries below have those ranges, and the relative chances of all the kinds.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bayesad.stats.rounding import resolution
from bayesad.stats.units import DECIMAL_FACTORS, UNIT_FACTORS
from bayesad.tables.scaling import Scaling

type Generator = np.random.Generator
# Rounds values as their columns are written.
type Writer = Callable[[np.ndarray], np.ndarray]

LAWS = {"gaussian": 34, "clusters": 26, "student": 10, "laboratory": 15, "irregular": 13, "one irregular": 8}
ROWS = {(5, 25): 8, (20, 140): 40, (140, 2500): 50, (2500, 8000): 2}
COLUMNS = {1: 14, 2: 14, 3: 16, 4: 10, 5: 10, 6: 7, 8: 7, 10: 7, 14: 5, 20: 6, 30: 2, 50: 1, 80: 1}
FAULTS = {
    "gaussian": {"none": 18, "wide": 32, "shifted": 30, "disease": 2, "heavy": 2, "cells": 8, "broken": 4, "error": 7},
    "clusters": {"none": 40, "wide": 4, "shifted": 1, "heavy": 45, "cells": 3, "broken": 2, "error": 5},
    "student": {"none": 65, "shifted": 7, "heavy": 3, "broken": 3, "error": 22},
    "laboratory": {"none": 18, "disease": 55, "wide": 3, "shifted": 7, "cells": 13, "broken": 3, "error": 14},
    "irregular": {"none": 35, "heavy": 3, "shifted": 2, "broken": 40, "error": 38},
    "one irregular": {"none": 35, "error": 65},
    # A real table is a research table, or the records of an organisation, which come with labelled anomalies.
    "research": {"none": 22, "wide": 2, "shifted": 2, "disease": 2, "heavy": 2, "cells": 1, "broken": 55, "error": 55},
    "records": {"none": 24, "wide": 1, "shifted": 1, "disease": 1, "heavy": 2, "broken": 8, "error": 66},
}
# Below this many rows, a simulated table and a real one have these further chances of masked groups.
SMALL = 140
MASKED = 0.42
MASKED_IF_REAL = 0.1
# A smaller table is too small to have a second cluster or a convention.
FEW_ROWS = 40
# The chances that F0 has a code in a few rows of many columns, and that it has a convention in many rows of some.
RAGGED = {"research": 0.03, "records": 0.15, "irregular": 0.06}
# The chances that a simulated table is rounded to a few values, and that it may have more columns than rows.
COARSE = 0.05
WIDE = 0.12
# The chance that some of its columns run down to zero, and stop there.
FROM_ZERO = 0.12
USUAL_CODES = (0, 0, 0, 0, -1, -9, -99, 99, -999, 9999, -999999)
CONVENTION = {"research": 0.06, "records": 0.15, "irregular": 0.2, "laboratory": 0.06, "one irregular": 0.2}
# The chance that a table which has labelled anomalies is drawn with them.
LABELLED = 0.45
# The range of p, and the usual one that it has instead in seven tables of ten. For cells it is that of one column.
SHARES = {"disease": (0.02, 0.18), "cells": (0.015, 0.07), "masked": (0.1, 0.38), "error": (0.002, 0.08)}
SHARES |= {"broken": (0.002, 0.08), "shifted": (0.04, 0.3)}
USUAL_SHARES = dict.fromkeys(["wide", "shifted", "heavy"], (0.02, 0.1)) | dict.fromkeys(
    ["error", "broken"], (0.002, 0.05)
)
IRREGULAR = {"plain": 22, "long": 16, "count": 14, "spike": 10, "bounded": 10, "constant": 6}
DERIVED = {"sum": 12, "product": 22, "curve": 10}
ERRORS = {"code": 26, "decimal": 22, "unit": 20, "exchange": 14, "sign": 4, "digit": 7, "offset": 7}
CODES = (0, 0, -1, -1, -9, -99, 99, -999, -999, 999, 9999, 9999, 99999, 999999, 8888)


class Draw(NamedTuple):
    """A table, which of its rows are anomalies, and which cells are wrong, if that is known."""

    table: pd.DataFrame
    is_anomaly: np.ndarray
    is_wrong: pd.DataFrame | None
    context: list[str]
    law: str
    fault: str


def pick[T](rng: Generator, chances: Mapping[T, float]) -> T:
    weights = np.array(list(chances.values()))
    return list(chances)[rng.choice(len(weights), p=weights / weights.sum())]


def log_uniform(rng: Generator, low: Any, high: Any, size: Any = None) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _mixing(rng: Generator, d: int) -> np.ndarray:
    """What makes independent columns unrelated, rotated, or the measures of a few factors. Each has variance 1."""
    match pick(rng, {"unrelated": 25, "rotated": 30, "factors": 45}):
        case "unrelated":
            return np.eye(d)
        case "rotated":
            mixing = log_uniform(rng, 0.4, 2, (d, 1)) * np.linalg.qr(rng.normal(size=(d, d)))[0]
        case _:
            loadings = rng.normal(size=(rng.integers(1, 4), d))
            noise = log_uniform(rng, 0.1, 2) * log_uniform(rng, 0.5, 2, d)
            mixing = np.linalg.cholesky(loadings.T @ loadings + np.diag(noise**2)).T
    return mixing / np.linalg.norm(mixing, axis=0)


def _irregular_column(rng: Generator, z: np.ndarray, earlier: np.ndarray, kinds: dict[str, int]) -> np.ndarray:
    n = len(z)
    terms = earlier[:, rng.permutation(earlier.shape[1])[: rng.integers(1, 4)]]
    noise = rng.choice([0, 0.002, 0.01, 0.05]) * rng.normal(size=n)
    match pick(rng, kinds):
        case "long":
            return np.exp(rng.uniform(0.5, 2.2) * z)
        case "count":
            return rng.poisson(log_uniform(rng, 0.03, 20) * np.exp(rng.uniform(0, 0.8) * z)).astype(float)
        case "spike":
            return rng.gamma(rng.uniform(1, 6), 10, n) * (ndtr(z) < log_uniform(rng, 0.02, 0.6))
        case "bounded":
            return np.minimum(ndtr(z) * rng.choice([1, 1.3]), 1) * 100
        case "constant":
            return np.full(n, float(rng.integers(30)))
        case "sum":
            return terms.sum(axis=1) + noise * terms.std(axis=0).max()
        case "product":
            return np.prod((np.abs(terms) + 1e-3) ** rng.choice([1, 1, -1, -2], terms.shape[1]), axis=1) * (1 + noise)
        case "curve":
            ranks = (terms[:, 0].argsort().argsort() + 0.5) / n + rng.uniform(0, 0.06) * rng.normal(size=n)
            return np.exp(rng.uniform(-4, 4) * ranks)
    return z + rng.choice([5, 10, 30])


def _clusters(rng: Generator, z: np.ndarray) -> np.ndarray:
    """They differ in all the columns, or each in just one."""
    n, d = z.shape
    k = pick(rng, {2: 7, 3: 13, 4: 2, 5: 1})
    weights = log_uniform(rng, min(max(0.17 if k == 2 else 0.02, 30 / n), 1), 0.4 if k > 2 and n > 200 else 1, k)
    weights[0] = 1
    cluster = rng.choice(k, n, p=weights / weights.sum())
    sizes = np.exp(rng.choice([0, 0.3]) * rng.normal(size=(k, 1)))
    centres = rng.normal(0, rng.uniform(3, 10) / np.sqrt(d), (k, d))
    mixing = _mixing(rng, d)
    if k == 2 or rng.random() < 0.55:
        return (z * sizes[cluster] + centres[cluster]) @ mixing
    centres = np.eye(d)[rng.integers(d, size=k)] * rng.choice([-1, 1], (k, 1)) * rng.uniform(5, 14, (k, 1))
    centres[0] = 0
    return (z * sizes[cluster]) @ mixing + centres[cluster]


def _normal_rows(rng: Generator, law: str, n: int, d: int) -> np.ndarray:
    z = rng.normal(size=(n, d))
    if law == "student":
        dof = log_uniform(rng, 2.5, 9)
        z /= np.sqrt(rng.chisquare(dof, (n, rng.choice([1, d]))) / dof)
    if law == "gaussian" and rng.random() < 0.12:
        z = (ndtr(z) - 0.5) * np.sqrt(12)
    z = _clusters(rng, z) if law == "clusters" and n >= FEW_ROWS else z @ _mixing(rng, d)
    if law == "laboratory":
        z /= np.sqrt(rng.chisquare(dof := log_uniform(rng, 7, 100), (n, d)) / dof)
        return np.exp(log_uniform(rng, 0.06, 0.7, d) * z) * log_uniform(rng, 1, 200, d)
    if law == "irregular":
        for j in range(d):
            z[:, j] = _irregular_column(rng, z[:, j], z[:, :j], IRREGULAR | DERIVED if j else IRREGULAR)
        return z
    if law == "one irregular":
        first = _irregular_column(rng, z[:, 0], z[:, :0], {"count": 4, "spike": 2, "constant": 3, "long": 1})
        return np.c_[first, z[:, 1:] + rng.choice([0, 10])]
    return (z + rng.choice([0, 0, 4, 10, 50])) * log_uniform(rng, 0.1, 100, rng.choice([1, d]))


def _with_convention(rng: Generator, law: str, values: np.ndarray) -> np.ndarray:
    n, d = values.shape
    values = values.copy()
    if d > 3 and rng.random() < RAGGED.get(law, 0):
        code = rng.choice(USUAL_CODES)
        share = log_uniform(rng, 0.005, 0.08)
        for j in rng.permutation(d)[: rng.integers(4, d + 1)]:
            values[rng.random(n) < share * log_uniform(rng, 0.4, 2.5), j] = code
        return values
    if rng.random() > CONVENTION.get(law, 0) or n < FEW_ROWS:
        return values
    rows = np.zeros(n, bool)
    code = rng.choice(USUAL_CODES)
    is_code = rng.random() < 0.7
    is_shared = rng.random() < 0.5
    for j in rng.permutation(d)[: 1 if rng.random() < 0.6 else rng.integers(1, d + 1)]:
        rows = rows if is_shared and rows.any() else rng.random(n) < log_uniform(rng, np.clip(6 / n, 0.11, 0.3), 0.45)
        values[rows, j] = code if is_code else values[rows, j] * 10.0 ** rng.choice([-2, -1, 1, 2, 3])
    return values


def _departed(rng: Generator, fault: str, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The `rows` of some scaled values, as F1 has them."""
    count, d = z[rows].shape
    centre = np.median(z, axis=0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(z.clip(-6, 6), rowvar=False)) + 1e-4 * np.eye(d)).T
    offsets = z[rows] - centre
    signs = rng.choice([-1, 1], (count, d))
    match fault:
        case "wide":
            return centre + offsets * (1 + log_uniform(rng, 3, 12) / np.sqrt(d))
        case "shifted" | "masked":
            n_groups = 1 + (rng.random() < (0.5 if fault == "masked" else 0.03))
            is_moved = np.arange(d) < rng.integers(1, d + 1)
            directions = rng.normal(size=(n_groups, d)) @ root if rng.random() < 0.6 else signs[:1] * is_moved
            directions = directions / np.linalg.norm(np.linalg.solve(root.T, directions.T), axis=0)[:, None]
            nearest, farthest = (5, 200) if fault == "masked" else (3, 7) if rng.random() < 0.6 else (4, 30)
            farthest = 12 if fault == "masked" and rng.random() < 0.4 else farthest
            distances = log_uniform(rng, nearest, farthest, (len(directions), 1))
            spread = 1 if rng.random() < (0.3 if fault == "masked" else 0.7) else log_uniform(rng, 0.1, 2)
            spread = distances.min() / rng.uniform(3, 8) if distances.min() > 12 and rng.random() < 0.4 else spread
            return centre + spread * offsets + (distances * directions)[rng.integers(len(directions), size=count)]
        case "disease":
            direction = np.where(rng.random(d) < 0.7, 1, -1) * log_uniform(rng, 0.3, 1, d)
            severity = rng.gamma(2, rng.uniform(1.5, 3.5), (count, 1))
            if rng.random() < 0.4:
                direction = rng.normal(size=d) @ root @ root.T @ root
                direction /= np.linalg.norm(np.linalg.solve(root.T, direction))
                return z[rows] + (1 + severity) * direction * np.sign(direction.sum())
            is_affected = (rng.random((count, d)) < rng.uniform(0.3, 0.7)) | (np.arange(d) == rng.integers(d))
            return z[rows] + severity * direction * is_affected * rng.gamma(4, 1 / 4, (count, d))
        case "cells":
            is_hit = np.arange(d) == rng.integers(d, size=(count, 1))
            is_hit |= rng.random((count, d)) < len(rows) / len(z) / d
            sizes = signs * rng.uniform(3, rng.choice([8, 8, 20]), (count, d))
            return np.where(is_hit, z[rows] + sizes if rng.random() < 0.7 else rng.uniform(4, 8), z[rows])
    if rng.random() < 0.7:
        return centre + rng.uniform(-1, 1, (count, d)) * rng.uniform(1.3, 3) * np.quantile(
            np.abs(z - centre), 0.99, axis=0
        )
    return z[rows] + signs * (3 + 3 * np.abs(rng.standard_cauchy((count, d)))) * (np.arange(d) < rng.integers(1, d + 1))


def _unexplained(frame: pd.DataFrame) -> np.ndarray:
    """The share of each column's deviation that is left by a regression on the others."""
    correlations = np.nan_to_num(frame.fillna(frame.median()).corr().to_numpy())
    np.fill_diagonal(correlations, 1 + 1e-9)
    return np.linalg.inv(correlations).diagonal() ** -0.5


def _broken(rng: Generator, values: np.ndarray) -> np.ndarray | None:
    """A copy in which every row contradicts a relation, or None if the table has no close one."""
    frame = pd.DataFrame(values)
    copy = values.copy()
    ranks = frame.rank(pct=True).to_numpy()
    n, d = values.shape
    closeness = np.nan_to_num(frame.corr("spearman", min_periods=10).abs().to_numpy()) * (1 - np.eye(d))
    # Sums show in the values, and products in their logarithms.
    left = np.minimum(_unexplained(frame), _unexplained(np.log(frame.where(frame > 0))))
    if (left < 0.04).any() and rng.random() < 0.5:
        j = rng.choice(np.flatnonzero(left < 0.04))
        copy[:, j] += rng.choice([-1, 1], n) * np.nanstd(values[:, j]) * log_uniform(rng, 0.05 + 8 * left[j], 1.5, n)
        return copy
    if not len(related := np.flatnonzero(closeness.max(axis=1) > rng.choice([0.85, 0.95, 0.95]))):
        return None
    for j in related if rng.random() < 0.12 else [rng.choice(related)]:
        moves = 0.5 if rng.random() < 0.5 else rng.uniform(0.25, 0.75, n)
        copy[:, j] = np.nanquantile(values[:, j], (np.nan_to_num(ranks[:, j]) + moves) % 1, method="nearest")
    return copy


def _misrecorded(rng: Generator, error: str, values: np.ndarray, is_first: bool) -> np.ndarray:
    """A copy with one kind of recording error in every row."""
    n, d = values.shape
    copy = values.copy()
    first, second = rng.permutation(max(d, 2))[:2] % d
    first = 0 if is_first else first
    cells = np.arange(n), rng.integers(d, size=n) if rng.random() < 0.7 and not is_first else first
    match error:
        case "code":
            copy[:, first] = rng.choice(CODES)
        case "decimal":
            copy[cells] *= rng.choice([0.1, 0.1, 10, 10, 100, 100, 0.01, 1000], rng.choice([1, n]))
        case "unit":
            copy[:, first] *= rng.choice([*UNIT_FACTORS, *DECIMAL_FACTORS, 1000, 1.8, 3.28]) ** rng.choice([-1.0, 1.0])
        case "exchange":
            copy[:, [first, second]] = values[:, [second, first]]
        case "sign":
            copy[cells] *= -1
        case "digit":
            leading = 10 ** np.floor(np.log10(np.abs(copy[cells]) + 1e-9 + (copy[cells] == 0)))
            copy[cells] += leading * rng.integers(1, 9, n) * rng.choice([1, 10])
        case "offset":
            sizes = np.ptp(np.nanquantile(values, [0.005, 0.995], axis=0), axis=0)
            sizes = np.where(sizes > 0, sizes, np.abs(np.nanmedian(values, axis=0)) + 1)[cells[1]]
            copy[cells] += (
                rng.choice([-1, 1, 1]) * sizes * log_uniform(rng, 1, rng.choice([8, 8, 1000]), rng.choice([1, n]))
            )
    return copy


def _anomalous_rows(rng: Generator, fault: str, d: int, among: np.ndarray) -> np.ndarray:
    n = len(among)
    low, high = SHARES.get(fault, (0.002, 0.15))
    if rng.random() < 0.7:
        low, high = USUAL_SHARES.get(fault, (low, high))
    high = min(high * d, 0.45) if fault == "cells" else high
    count = np.clip(rng.binomial(n, log_uniform(rng, low, high)), 1, (n - 1) // 2)
    return rng.permutation(np.flatnonzero(among))[:count]


def _with_errors(rng: Generator, law: str, values: np.ndarray, as_written: Writer) -> tuple[np.ndarray, np.ndarray]:
    """A copy with a recording error in every row, and the rows in which it shows."""
    error = pick(rng, ERRORS)
    must_leave_range = rng.random() < 0.9
    is_first = law == "one irregular" and rng.random() < 0.8
    if is_first and rng.random() < 0.6:
        error = "offset"
    for attempt in range(30):
        spoilt = _misrecorded(rng, error if attempt < 10 else pick(rng, ERRORS), values, is_first)
        # An error that leaves a value as plausible as before is no anomaly.
        is_visible = (spoilt < np.nanmin(values, axis=0)) | (spoilt > np.nanmax(values, axis=0))
        if not must_leave_range:
            is_visible |= np.abs(spoilt - values) > 3 * np.nanstd(values, axis=0)
        if is_visible.any(axis=1).mean() > 0.2:
            break
    if rng.random() < 0.5 or is_first:
        spoilt = np.where(spoilt == values, values, as_written(spoilt))
    return spoilt, is_visible.any(axis=1)


def _with_departures(rng: Generator, fault: str, values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A copy in which those rows have moved on the models' scale, and the cells that have moved far."""
    scaling = Scaling.fit(values, np.zeros(values.shape), transform=True)
    z = np.nan_to_num(scaling.forward(values))
    departed = _departed(rng, fault, z, rows)
    lowest = np.nanmin(values, axis=0)
    is_bounded = (lowest >= 0) & (lowest <= 2 * np.nanstd(values, axis=0))
    moved = scaling.backward(departed.clip(-1e4, 1e4)).clip(np.where(is_bounded, 0, -1e30), 1e30)
    spoilt = values.copy()
    spoilt[rows] = np.where(np.isnan(values[rows]) | (departed == z[rows]), values[rows], moved)
    return spoilt, np.abs(np.nan_to_num(scaling.forward(spoilt)) - z) > 2.5


def _contaminate(
    rng: Generator, law: str, values: np.ndarray, as_written: Writer
) -> tuple[str, np.ndarray, np.ndarray, np.ndarray]:
    """The kind of F1, the values with it in some rows, which rows those are, and which cells are wrong."""
    n, d = values.shape
    values = _with_convention(rng, law, values)
    written = as_written(values)
    is_masked = 12 < n < SMALL and rng.random() < (MASKED if law in LAWS else MASKED_IF_REAL)
    fault = "masked" if is_masked else pick(rng, FAULTS[law])
    is_varied = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
    broken = _broken(rng, written[:, is_varied]) if fault == "broken" and is_varied.sum() > 1 else None
    while fault == "broken" and broken is None:
        fault = pick(rng, FAULTS[law])

    spoilt = written.copy()
    shows = np.full(n, fault != "none")
    if fault == "broken":
        spoilt[:, is_varied] = broken
        spoilt = np.where(spoilt == written, written, as_written(spoilt))
        shows = (np.abs(spoilt - written) > 0).any(axis=1)
    elif fault == "error":
        spoilt, shows = _with_errors(rng, law, written, as_written)
    if not shows.any():
        return "none", written, shows, np.zeros((n, d), bool)

    rows = _anomalous_rows(rng, fault, d, shows)
    is_anomaly = np.isin(np.arange(n), rows)
    if fault in ("broken", "error"):
        spoilt = np.where(is_anomaly[:, None] & ~np.isnan(written), spoilt, written)
        return fault, spoilt, is_anomaly, np.abs(spoilt - written) > 0
    spoilt, is_wrong = _with_departures(rng, fault, values, rows)
    return fault, as_written(spoilt), is_anomaly, is_wrong


def _writer(steps: np.ndarray) -> Writer:
    return lambda values: np.where(steps > 0, np.round(values / np.where(steps > 0, steps, 1)) * steps, values)


def _steps(rng: Generator, law: str, values: np.ndarray) -> np.ndarray:
    """The step to which each column is written, or 0. Counts and constants are whole, and so are errors."""
    spreads = np.maximum(np.subtract(*np.quantile(values, [0.9, 0.1], axis=0)), 1e-9)
    steps = 10 ** np.floor(np.log10(spreads / log_uniform(rng, 6, 300, len(spreads))))
    if rng.random() < COARSE:
        return spreads * log_uniform(rng, 0.25, 1.2) * np.ones(len(spreads))
    is_rounded = rng.random() < {"laboratory": 0.85, "irregular": 0.4}.get(law, 0.45)
    return np.where((values % 1).any(axis=0), steps * is_rounded, 1)


def _context(rng: Generator, values: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """A number, and for a larger table a group too; and what they add to the values."""
    n, d = values.shape
    number = rng.normal(size=n) if rng.random() < 0.6 else np.exp(rng.normal(size=n) * 0.7)
    given = pd.DataFrame({"given": number, "group": 1.0 * (rng.random(n) < log_uniform(rng, 0.05, 0.5))})
    given = given if n > 40 else given[["given"]]
    effects = rng.normal(size=(given.shape[1], d)) * log_uniform(rng, 0.2, 30) * (rng.random(d) < 0.8)
    return given, given.to_numpy() @ effects * np.subtract(*np.quantile(values, [0.75, 0.25], axis=0))


def _places(rng: Generator, n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Two categories, of which one follows from the other; and the rows in which it does not."""
    town = rng.integers(rng.integers(4, 9), size=n)
    is_misplaced = (rng.random(n) < log_uniform(rng, 0.002, 0.02)) & (rng.random() < 0.6)
    land = (town + is_misplaced) % 2
    return pd.DataFrame({"town": np.array(list("abcdefgh"))[town], "land": np.array(list("pq"))[land]}), is_misplaced


def draw_simulated(rng: Generator, rows: Mapping[tuple[int, int], float] = ROWS) -> Draw:
    law = pick(rng, LAWS)
    n = int(log_uniform(rng, *pick(rng, rows)))
    d = pick(rng, COLUMNS) + 4 * (law == "laboratory" and rng.random() < 0.7)
    if rng.random() >= WIDE:
        d = min(d, max(n // 6, 1))
    values = _normal_rows(rng, law, n, d)
    if rng.random() < FROM_ZERO:
        floors = np.quantile(values, log_uniform(rng, 0.005, 0.08), axis=0)
        values = np.where(rng.random(d) < 0.6, np.maximum(values - floors, 0), values)
    as_written = _writer(_steps(rng, law, values))
    fault, values, is_anomaly, is_wrong = _contaminate(rng, law, values, as_written)
    given = places = pd.DataFrame()
    if rng.random() < (0.4 if n < 60 else 0.1) and fault not in ("error", "broken"):
        given, effects = _context(rng, values)
        values = as_written(values + effects)
    if d > 1 and rng.random() < 0.08:
        values = np.where((rng.random((n, d)) < log_uniform(rng, 0.01, 0.25)) & ~is_wrong, np.nan, values)
    if n > FEW_ROWS and rng.random() < (0.1 if fault == "none" else 0.02):
        places, is_misplaced = _places(rng, n)
        is_anomaly = is_anomaly | is_misplaced
    table = pd.DataFrame(values).add_prefix("x").assign(**given, **places)
    return Draw(table, is_anomaly, pd.DataFrame(is_wrong).add_prefix("x"), list(given), law, fault)


def is_counter(numbers: pd.DataFrame) -> np.ndarray:
    """Which columns number the rows. Those are never judged, so an error in one could not be found."""
    columns = (column for _, column in numbers.items())
    return np.array(
        [column.is_monotonic_increasing or (column.is_unique and not (column % 1).any()) for column in columns], bool
    )


def draw_real(rng: Generator, table: pd.DataFrame, is_labelled: np.ndarray | None = None) -> Draw:
    """From some rows and columns of a real table, and any rows that its makers labelled as anomalies."""
    law = "research" if is_labelled is None else "records"
    keeps_labelled = is_labelled is not None and rng.random() < LABELLED
    is_anomaly = np.zeros(len(table), bool) if is_labelled is None else is_labelled
    share = 1 if rng.random() < 0.35 else log_uniform(rng, 0.15, 1)
    rows = np.flatnonzero(~is_anomaly | keeps_labelled)
    rows = np.sort(rng.permutation(rows)[: max(round(share * len(rows)), 20)])
    n_columns = table.shape[1] if rng.random() < 0.6 else rng.integers((table.shape[1] + 1) // 2, table.shape[1] + 1)
    table = table.iloc[rows, np.sort(rng.permutation(table.shape[1])[:n_columns])].reset_index(drop=True)
    numbers = table.select_dtypes("number").astype(float)
    numbers = numbers.loc[:, numbers.nunique() >= (8 if is_labelled is None or rng.random() < 0.3 else 1)]
    context = [rng.choice(numbers.columns)] if numbers.shape[1] > 1 and rng.random() < 0.06 else []
    numbers = numbers.drop(columns=context)
    numbers = numbers.loc[:, ~is_counter(numbers)]
    if keeps_labelled or not numbers.shape[1]:
        return Draw(table, is_anomaly[rows], None, context, law, "labelled" if keeps_labelled else "none")
    original = numbers.to_numpy()
    steps = np.array([resolution(column[~np.isnan(column)]) for column in original.T])

    def as_written(values: np.ndarray) -> np.ndarray:
        return np.where(values == original, values, _writer(steps)(values))

    fault, values, is_anomaly, is_wrong = _contaminate(rng, law, original, as_written)
    table = table.assign(**dict(zip(numbers, values.T, strict=True)))
    return Draw(table, is_anomaly, pd.DataFrame(is_wrong, columns=numbers.columns), context, law, fault)
