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
The dictionaries below have those ranges, and the relative chances of all the kinds. The chances are a judgement of
what users bring, and were not fitted. The network was trained on seeded draws, so any change to them, or to the order
in which random numbers are drawn, calls for training it again.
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
# A function that rounds values to the precision in which their columns are written.
type Writer = Callable[[np.ndarray], np.ndarray]

# The relative chances of the laws of a simulated F0, of its range of rows, and of its number of columns.
LAWS = {"gaussian": 34, "clusters": 26, "student": 10, "laboratory": 15, "irregular": 13, "one irregular": 8}
ROWS = {(5, 25): 8, (20, 140): 40, (140, 2500): 50, (2500, 8000): 2}
COLUMNS = {1: 14, 2: 14, 3: 16, 4: 10, 5: 10, 6: 7, 8: 7, 10: 7, 14: 5, 20: 6, 30: 2, 50: 1, 80: 1}
# For each law of F0, the relative chances of the kinds of F1.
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
# A table with fewer rows than this may have masked groups instead, with one chance if simulated and another if real.
SMALL_TABLE_ROWS = 140
MASKED_CHANCE = 0.42
MASKED_CHANCE_IF_REAL = 0.1
# A smaller table is too small to have a second cluster or a convention.
FEW_ROWS = 40
# By law, the chance that F0 has one code in a few rows of many columns.
SCATTERED_CODE_CHANCES = {"research": 0.03, "records": 0.15, "irregular": 0.06}
# By law, the chance that F0 has a convention: a code or another unit in many rows of some columns.
CONVENTION_CHANCES = {"research": 0.06, "records": 0.15, "irregular": 0.2, "laboratory": 0.06, "one irregular": 0.2}
# The codes that F0 may hold. A repeated one is drawn more often.
NORMAL_CODES = (0, 0, 0, 0, -1, -9, -99, 99, -999, 9999, -999999)
# The chance that a simulated table is rounded to a few values.
COARSE_CHANCE = 0.05
# The chance that it is allowed fewer than six rows for each column, and so perhaps more columns than rows.
MANY_COLUMNS_CHANCE = 0.12
# The chance that some of its columns run down to zero, and stop there.
FLOOR_CHANCE = 0.12
# The chance that a table which has labelled anomalies is drawn with them.
LABELLED_CHANCE = 0.45
# The range of p for each kind of F1. For "cells" it is that of one column.
SHARES = {"disease": (0.02, 0.18), "cells": (0.015, 0.07), "masked": (0.1, 0.38), "error": (0.002, 0.08)}
SHARES |= {"broken": (0.002, 0.08), "shifted": (0.04, 0.3)}
# The range that these kinds have instead, in seven tables of ten.
USUAL_SHARES = dict.fromkeys(["wide", "shifted", "heavy"], (0.02, 0.1))
USUAL_SHARES |= dict.fromkeys(["error", "broken"], (0.002, 0.05))
# The relative chances of the kinds of irregular column. A derived one is a function of earlier columns.
IRREGULAR = {"plain": 22, "long": 16, "count": 14, "spike": 10, "bounded": 10, "constant": 6}
DERIVED = {"sum": 12, "product": 22, "curve": 10}
# The relative chances of the kinds of recording error, and the codes that one may write.
ERRORS = {"code": 26, "decimal": 22, "unit": 20, "exchange": 14, "sign": 4, "digit": 7, "offset": 7}
ERROR_CODES = (0, 0, -1, -1, -9, -99, 99, -999, -999, 999, 9999, 9999, 99999, 999999, 8888)


class Draw(NamedTuple):
    """One table from the prior, with its truth.

    Attributes
    ----------
    is_anomaly, is_wrong : which rows are anomalies, and which cells are wrong, or None if that is not known
    context : the names of the columns that are its context
    law, fault : the kind of F0 and the kind of F1
    """

    table: pd.DataFrame
    is_anomaly: np.ndarray
    is_wrong: pd.DataFrame | None
    context: list[str]
    law: str
    fault: str


def pick[T](rng: Generator, chances: Mapping[T, float]) -> T:
    """Draw a key, with a probability that is proportional to its value."""
    weights = np.array(list(chances.values()))
    return list(chances)[rng.choice(len(weights), p=weights / weights.sum())]


def log_uniform(rng: Generator, low: Any, high: Any, size: Any = None) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _mixing(rng: Generator, d: int) -> np.ndarray:
    """Draw a (d, d) matrix that correlates independent columns, and leaves each with variance 1.

    The columns stay unrelated, are scaled and rotated, or follow a factor model with one to three factors.
    """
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
    """Draw a column of one of the `kinds`, from the standard normal column `z` or from some `earlier` columns."""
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
    """Turn standard normal rows into two to five clusters, whose centres differ in all columns or each in just one."""
    n, d = z.shape
    n_clusters = pick(rng, {2: 7, 3: 13, 4: 2, 5: 1})
    min_weight = min(max(0.17 if n_clusters == 2 else 0.02, 30 / n), 1)
    max_weight = 0.4 if n_clusters > 2 and n > 200 else 1
    weights = log_uniform(rng, min_weight, max_weight, n_clusters)
    weights[0] = 1
    cluster = rng.choice(n_clusters, n, p=weights / weights.sum())
    spreads = np.exp(rng.choice([0, 0.3]) * rng.normal(size=(n_clusters, 1)))
    centres = rng.normal(0, rng.uniform(3, 10) / np.sqrt(d), (n_clusters, d))
    mixing = _mixing(rng, d)
    if n_clusters == 2 or rng.random() < 0.55:
        return (z * spreads[cluster] + centres[cluster]) @ mixing
    centres = (
        np.eye(d)[rng.integers(d, size=n_clusters)]
        * rng.choice([-1, 1], (n_clusters, 1))
        * rng.uniform(5, 14, (n_clusters, 1))
    )
    centres[0] = 0
    return (z * spreads[cluster]) @ mixing + centres[cluster]


def _normal_rows(rng: Generator, law: str, n: int, d: int) -> np.ndarray:
    """Draw the (n, d) values of a simulated F0."""
    z = rng.normal(size=(n, d))
    if law == "student":
        dof = log_uniform(rng, 2.5, 9)
        z /= np.sqrt(rng.chisquare(dof, (n, rng.choice([1, d]))) / dof)
    if law == "gaussian" and rng.random() < 0.12:
        z = (ndtr(z) - 0.5) * np.sqrt(12)
    z = _clusters(rng, z) if law == "clusters" and n >= FEW_ROWS else z @ _mixing(rng, d)
    if law == "laboratory":
        dof = log_uniform(rng, 7, 100)
        z /= np.sqrt(rng.chisquare(dof, (n, d)) / dof)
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
    """Return a copy that may hold codes, or values in another unit, so widely that they count as normal."""
    n, d = values.shape
    values = values.copy()
    if d > 3 and rng.random() < SCATTERED_CODE_CHANCES.get(law, 0):
        code = rng.choice(NORMAL_CODES)
        share = log_uniform(rng, 0.005, 0.08)
        for j in rng.permutation(d)[: rng.integers(4, d + 1)]:
            values[rng.random(n) < share * log_uniform(rng, 0.4, 2.5), j] = code
        return values
    if rng.random() > CONVENTION_CHANCES.get(law, 0) or n < FEW_ROWS:
        return values
    rows = np.zeros(n, bool)
    code = rng.choice(NORMAL_CODES)
    is_code = rng.random() < 0.7
    is_shared = rng.random() < 0.5
    for j in rng.permutation(d)[: 1 if rng.random() < 0.6 else rng.integers(1, d + 1)]:
        if not (is_shared and rows.any()):
            rows = rng.random(n) < log_uniform(rng, np.clip(6 / n, 0.11, 0.3), 0.45)
        values[rows, j] = code if is_code else values[rows, j] * 10.0 ** rng.choice([-2, -1, 1, 2, 3])
    return values


def _group_shifts(rng: Generator, is_masked: bool, root: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, Any]:
    """Draw the (groups, d) shifts of one or two anomalous groups, and the factor on their spread.

    `root` is the upper Cholesky factor of F0's covariance, and `signs` are (1, d) random signs.
    """
    d = len(root)
    n_groups = 1 + (rng.random() < (0.5 if is_masked else 0.03))
    is_moved = np.arange(d) < rng.integers(1, d + 1)
    directions = rng.normal(size=(n_groups, d)) @ root if rng.random() < 0.6 else signs * is_moved
    # Each direction gets a Mahalanobis length of 1.
    directions = directions / np.linalg.norm(np.linalg.solve(root.T, directions.T), axis=0)[:, None]
    if is_masked:
        nearest, farthest = (5, 12) if rng.random() < 0.4 else (5, 200)
    else:
        nearest, farthest = (3, 7) if rng.random() < 0.6 else (4, 30)
    distances = log_uniform(rng, nearest, farthest, (len(directions), 1))
    spread = 1 if rng.random() < (0.3 if is_masked else 0.7) else log_uniform(rng, 0.1, 2)
    if distances.min() > 12 and rng.random() < 0.4:
        spread = distances.min() / rng.uniform(3, 8)
    return distances * directions, spread


def _disease_effects(rng: Generator, root: np.ndarray, count: int) -> np.ndarray:
    """Draw the (count, d) effects of a disease: near the leading principal components, or in some columns."""
    d = len(root)
    direction = np.where(rng.random(d) < 0.7, 1, -1) * log_uniform(rng, 0.3, 1, d)
    severity = rng.gamma(2, rng.uniform(1.5, 3.5), (count, 1))
    if rng.random() < 0.4:
        direction = rng.normal(size=d) @ root @ root.T @ root
        direction /= np.linalg.norm(np.linalg.solve(root.T, direction))
        return (1 + severity) * direction * np.sign(direction.sum())
    is_affected = (rng.random((count, d)) < rng.uniform(0.3, 0.7)) | (np.arange(d) == rng.integers(d))
    return severity * direction * is_affected * rng.gamma(4, 1 / 4, (count, d))


def _departed(rng: Generator, fault: str, z: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return new values, drawn from F1, for the `rows` of the scaled table `z`."""
    count, d = z[rows].shape
    centre = np.median(z, axis=0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov(z.clip(-6, 6), rowvar=False)) + 1e-4 * np.eye(d)).T
    offsets = z[rows] - centre
    signs = rng.choice([-1, 1], (count, d))
    match fault:
        case "wide":
            return centre + offsets * (1 + log_uniform(rng, 3, 12) / np.sqrt(d))
        case "shifted" | "masked":
            shifts, spread = _group_shifts(rng, fault == "masked", root, signs[:1])
            return centre + spread * offsets + shifts[rng.integers(len(shifts), size=count)]
        case "disease":
            return z[rows] + _disease_effects(rng, root, count)
        case "cells":
            is_hit = np.arange(d) == rng.integers(d, size=(count, 1))
            is_hit |= rng.random((count, d)) < len(rows) / len(z) / d
            sizes = signs * rng.uniform(3, rng.choice([8, 8, 20]), (count, d))
            wrong_values = z[rows] + sizes if rng.random() < 0.7 else rng.uniform(4, 8)
            return np.where(is_hit, wrong_values, z[rows])
    # The remaining kind is "heavy": rows that are uniform over a box, or that have Cauchy noise in some columns.
    if rng.random() < 0.7:
        reach = np.quantile(np.abs(z - centre), 0.99, axis=0)
        return centre + rng.uniform(-1, 1, (count, d)) * rng.uniform(1.3, 3) * reach
    noise = signs * (3 + 3 * np.abs(rng.standard_cauchy((count, d))))
    return z[rows] + noise * (np.arange(d) < rng.integers(1, d + 1))


def _unexplained(frame: pd.DataFrame) -> np.ndarray:
    """Return √(1 − R²) for each column's regression on the others: the share of its deviation that is left."""
    correlations = np.nan_to_num(frame.fillna(frame.median()).corr().to_numpy())
    np.fill_diagonal(correlations, 1 + 1e-9)
    return np.linalg.inv(correlations).diagonal() ** -0.5


def _broken(rng: Generator, values: np.ndarray) -> np.ndarray | None:
    """Return a copy in which every row contradicts a relation, or None if the table has no close one."""
    frame = pd.DataFrame(values)
    copy = values.copy()
    ranks = frame.rank(pct=True).to_numpy()
    n, d = values.shape
    correlations = np.nan_to_num(frame.corr("spearman", min_periods=10).abs().to_numpy()) * (1 - np.eye(d))
    # Sums show in the values, and products in their logarithms.
    unexplained = np.minimum(_unexplained(frame), _unexplained(np.log(frame.where(frame > 0))))
    if (unexplained < 0.04).any() and rng.random() < 0.5:
        j = rng.choice(np.flatnonzero(unexplained < 0.04))
        copy[:, j] += (
            rng.choice([-1, 1], n) * np.nanstd(values[:, j]) * log_uniform(rng, 0.05 + 8 * unexplained[j], 1.5, n)
        )
        return copy
    related = np.flatnonzero(correlations.max(axis=1) > rng.choice([0.85, 0.95, 0.95]))
    if not len(related):
        return None
    columns = related if rng.random() < 0.12 else [rng.choice(related)]
    for j in columns:
        # A cyclic shift of the ranks leaves each value ordinary for its column.
        moves = 0.5 if rng.random() < 0.5 else rng.uniform(0.25, 0.75, n)
        copy[:, j] = np.nanquantile(values[:, j], (np.nan_to_num(ranks[:, j]) + moves) % 1, method="nearest")
    return copy


def _misrecorded(rng: Generator, error: str, values: np.ndarray, in_first_column: bool) -> np.ndarray:
    """Return a copy with one kind of recording error in every row. `in_first_column` puts it in column 0."""
    n, d = values.shape
    copy = values.copy()
    first, second = rng.permutation(max(d, 2))[:2] % d
    first = 0 if in_first_column else first
    columns = rng.integers(d, size=n) if rng.random() < 0.7 and not in_first_column else first
    cells = np.arange(n), columns
    match error:
        case "code":
            copy[:, first] = rng.choice(ERROR_CODES)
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
            sizes = np.where(sizes > 0, sizes, np.abs(np.nanmedian(values, axis=0)) + 1)[columns]
            sign = rng.choice([-1, 1, 1])
            multiples = log_uniform(rng, 1, rng.choice([8, 8, 1000]), rng.choice([1, n]))
            copy[cells] += sign * sizes * multiples
    return copy


def _anomalous_rows(rng: Generator, fault: str, d: int, is_eligible: np.ndarray) -> np.ndarray:
    """Draw p, and then the positions of the anomalies among the eligible rows: one at least, and under half."""
    n = len(is_eligible)
    low, high = SHARES.get(fault, (0.002, 0.15))
    if rng.random() < 0.7:
        low, high = USUAL_SHARES.get(fault, (low, high))
    high = min(high * d, 0.45) if fault == "cells" else high
    count = np.clip(rng.binomial(n, log_uniform(rng, low, high)), 1, (n - 1) // 2)
    return rng.permutation(np.flatnonzero(is_eligible))[:count]


def _with_errors(rng: Generator, law: str, values: np.ndarray, as_written: Writer) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy with a recording error in every row, and a mask of the rows in which it is visible."""
    error = pick(rng, ERRORS)
    must_leave_range = rng.random() < 0.9
    in_first_column = law == "one irregular" and rng.random() < 0.8
    if in_first_column and rng.random() < 0.6:
        error = "offset"
    for attempt in range(30):
        spoilt = _misrecorded(rng, error if attempt < 10 else pick(rng, ERRORS), values, in_first_column)
        # An error that leaves a value as plausible as before is no anomaly.
        is_visible = (spoilt < np.nanmin(values, axis=0)) | (spoilt > np.nanmax(values, axis=0))
        if not must_leave_range:
            is_visible |= np.abs(spoilt - values) > 3 * np.nanstd(values, axis=0)
        if is_visible.any(axis=1).mean() > 0.2:
            break
    if rng.random() < 0.5 or in_first_column:
        spoilt = np.where(spoilt == values, values, as_written(spoilt))
    return spoilt, is_visible.any(axis=1)


def _with_departures(rng: Generator, fault: str, values: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy whose `rows` have moved on the models' scale, and a mask of the cells that have moved far."""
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
    """Put anomalies into a table. Return the kind of F1, the new values, and masks of anomalies and wrong cells."""
    n, d = values.shape
    values = _with_convention(rng, law, values)
    written = as_written(values)
    masked_chance = MASKED_CHANCE if law in LAWS else MASKED_CHANCE_IF_REAL
    is_masked = 12 < n < SMALL_TABLE_ROWS and rng.random() < masked_chance
    fault = "masked" if is_masked else pick(rng, FAULTS[law])
    is_varied = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
    broken = _broken(rng, written[:, is_varied]) if fault == "broken" and is_varied.sum() > 1 else None
    while fault == "broken" and broken is None:
        fault = pick(rng, FAULTS[law])

    spoilt = written.copy()
    is_visible = np.full(n, fault != "none")
    if fault == "broken":
        spoilt[:, is_varied] = broken
        spoilt = np.where(spoilt == written, written, as_written(spoilt))
        is_visible = (np.abs(spoilt - written) > 0).any(axis=1)
    elif fault == "error":
        spoilt, is_visible = _with_errors(rng, law, written, as_written)
    if not is_visible.any():
        return "none", written, is_visible, np.zeros((n, d), bool)

    rows = _anomalous_rows(rng, fault, d, is_visible)
    is_anomaly = np.isin(np.arange(n), rows)
    if fault in ("broken", "error"):
        spoilt = np.where(is_anomaly[:, None] & ~np.isnan(written), spoilt, written)
        return fault, spoilt, is_anomaly, np.abs(spoilt - written) > 0
    spoilt, is_wrong = _with_departures(rng, fault, values, rows)
    return fault, as_written(spoilt), is_anomaly, is_wrong


def _writer(steps: np.ndarray) -> Writer:
    """Return the function that rounds each column to its step. A step of 0 leaves the column as it is."""
    return lambda values: np.where(steps > 0, np.round(values / np.where(steps > 0, steps, 1)) * steps, values)


def _steps(rng: Generator, law: str, values: np.ndarray) -> np.ndarray:
    """Draw each column's rounding step, or 0. A column of whole numbers gets 1, so that its errors are whole too."""
    spreads = np.maximum(np.subtract(*np.quantile(values, [0.9, 0.1], axis=0)), 1e-9)
    steps = 10 ** np.floor(np.log10(spreads / log_uniform(rng, 6, 300, len(spreads))))
    if rng.random() < COARSE_CHANCE:
        return spreads * log_uniform(rng, 0.25, 1.2) * np.ones(len(spreads))
    is_rounded = rng.random() < {"laboratory": 0.85, "irregular": 0.4}.get(law, 0.45)
    return np.where((values % 1).any(axis=0), steps * is_rounded, 1)


def _context(rng: Generator, values: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw a context and its (n, d) additive effects. It is a number, and for a larger table a binary group too."""
    n, d = values.shape
    number = rng.normal(size=n) if rng.random() < 0.6 else np.exp(rng.normal(size=n) * 0.7)
    context = pd.DataFrame({"given": number, "group": 1.0 * (rng.random(n) < log_uniform(rng, 0.05, 0.5))})
    context = context if n > 40 else context[["given"]]
    effects = rng.normal(size=(context.shape[1], d)) * log_uniform(rng, 0.2, 30) * (rng.random(d) < 0.8)
    return context, context.to_numpy() @ effects * np.subtract(*np.quantile(values, [0.75, 0.25], axis=0))


def _places(rng: Generator, n: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Draw two categorical columns of which one determines the other, and a mask of the rows that break that rule."""
    town = rng.integers(rng.integers(4, 9), size=n)
    is_misplaced = (rng.random(n) < log_uniform(rng, 0.002, 0.02)) & (rng.random() < 0.6)
    land = (town + is_misplaced) % 2
    return pd.DataFrame({"town": np.array(list("abcdefgh"))[town], "land": np.array(list("pq"))[land]}), is_misplaced


def draw_simulated(rng: Generator, rows: Mapping[tuple[int, int], float] = ROWS) -> Draw:
    """Draw a table whose F0 is simulated. `rows` has the relative chances of the ranges of its number of rows."""
    law = pick(rng, LAWS)
    n = int(log_uniform(rng, *pick(rng, rows)))
    d = pick(rng, COLUMNS)
    if law == "laboratory" and rng.random() < 0.7:
        d += 4
    if rng.random() >= MANY_COLUMNS_CHANCE:
        d = min(d, max(n // 6, 1))
    values = _normal_rows(rng, law, n, d)
    if rng.random() < FLOOR_CHANCE:
        floors = np.quantile(values, log_uniform(rng, 0.005, 0.08), axis=0)
        values = np.where(rng.random(d) < 0.6, np.maximum(values - floors, 0), values)
    as_written = _writer(_steps(rng, law, values))
    fault, values, is_anomaly, is_wrong = _contaminate(rng, law, values, as_written)
    context = places = pd.DataFrame()
    if rng.random() < (0.4 if n < 60 else 0.1) and fault not in ("error", "broken"):
        context, effects = _context(rng, values)
        values = as_written(values + effects)
    if d > 1 and rng.random() < 0.08:
        values = np.where((rng.random((n, d)) < log_uniform(rng, 0.01, 0.25)) & ~is_wrong, np.nan, values)
    if n > FEW_ROWS and rng.random() < (0.1 if fault == "none" else 0.02):
        places, is_misplaced = _places(rng, n)
        is_anomaly = is_anomaly | is_misplaced
    table = pd.DataFrame(values).add_prefix("x").assign(**context, **places)
    return Draw(table, is_anomaly, pd.DataFrame(is_wrong).add_prefix("x"), list(context), law, fault)


def is_counter(numbers: pd.DataFrame) -> np.ndarray:
    """Return which columns number the rows. Those are never judged, so an error in one could not be found."""
    columns = (column for _, column in numbers.items())
    return np.array(
        [column.is_monotonic_increasing or (column.is_unique and not (column % 1).any()) for column in columns], bool
    )


def draw_real(rng: Generator, table: pd.DataFrame, is_labelled: np.ndarray | None = None) -> Draw:
    """Draw a table from some rows and columns of a real one. `is_labelled` marks the anomalies its makers labelled."""
    law = "research" if is_labelled is None else "records"
    keeps_labelled = is_labelled is not None and rng.random() < LABELLED_CHANCE
    is_anomaly = np.zeros(len(table), bool) if is_labelled is None else is_labelled
    share = 1 if rng.random() < 0.35 else log_uniform(rng, 0.15, 1)
    rows = np.flatnonzero(~is_anomaly | keeps_labelled)
    rows = np.sort(rng.permutation(rows)[: max(round(share * len(rows)), 20)])
    n_columns = table.shape[1] if rng.random() < 0.6 else rng.integers((table.shape[1] + 1) // 2, table.shape[1] + 1)
    table = table.iloc[rows, np.sort(rng.permutation(table.shape[1])[:n_columns])].reset_index(drop=True)
    numbers = table.select_dtypes("number").astype(float)
    min_distinct = 8 if is_labelled is None or rng.random() < 0.3 else 1
    numbers = numbers.loc[:, numbers.nunique() >= min_distinct]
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
