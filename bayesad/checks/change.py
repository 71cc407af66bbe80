"""Checks for change: of a batch from its reference, of anomalies towards normal, and of many rows by a little."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from bayesad.checks.arrays import LEVEL, MIN_ROWS, as_columns, effective_size, present, shares
from bayesad.checks.diagnostic import Diagnostic
from bayesad.display.formatting import percent
from bayesad.errors import InputError, listing
from bayesad.stats.robust.scale import trimmed_moments
from bayesad.tables.scaling import Scaling

# A smaller shift, in standard deviations, is not worth a warning however sure it is.
MIN_SHIFT = 0.15
MIN_ANOMALIES = 8
# The widths of the ranges of p-values in which `excess` counts rows.
WINDOWS = (0.01, 0.02, 0.05, 0.1, 0.2)


def drift(reference: ArrayLike, batch: ArrayLike, names: Sequence[object] | None = None) -> Diagnostic:
    """Check whether any column's centre or spread differs between two tables.

    Parameters
    ----------
    reference : array-like of shape (n_rows,) or (n_rows, n_columns)
        The earlier numbers.
    batch : array-like of shape (n_new,) or (n_new, n_columns)
        The later ones.
    names : sequence of length n_columns, default=None
        The columns' names, for the finding.

    Returns
    -------
    Diagnostic
        The change, in standard deviations, that is largest relative to its limit.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import drift
    >>> before, after = np.random.default_rng(0).normal(size=(2, 200))
    >>> drift(before, after).failed, drift(before, after + 2).failed
    (False, True)
    """
    earlier = as_columns(reference)
    later = as_columns(batch)
    if earlier.shape[1] != later.shape[1]:
        raise InputError(
            f"The reference has {earlier.shape[1]} columns and the batch {later.shape[1]}. Give the same ones."
        )
    scaling = Scaling.fit(earlier, np.zeros(earlier.shape, np.int8), transform=False)
    before = trimmed_moments(scaling.forward(earlier), np.ones(len(earlier), bool))
    after = trimmed_moments(scaling.forward(later), np.ones(len(later), bool))
    return drift_of_moments(before, after, names)


def drift_of_moments(before: np.ndarray, after: np.ndarray, names: Sequence[object] | None) -> Diagnostic:
    """Run the check `drift` on each table's (3, d) counts, means and variances."""
    usable = np.flatnonzero((np.minimum(before[0], after[0]) >= MIN_ROWS) & (before[2] + after[2] > 0))
    if not len(usable):
        return Diagnostic.skipped("drift", f"It needs {MIN_ROWS} rows on each side, and a numeric column.")
    n, mean, variance = before[:, usable]
    m, new_mean, new_variance = after[:, usable]
    pooled = (n * variance + m * new_variance) / (n + m)
    noise = -ndtri(LEVEL / 4 / len(usable)) * np.sqrt(1 / n + 1 / m)
    # A column of small variance may be mostly one value, and its variance is then less well known.
    spread_noise = noise / np.sqrt(np.minimum(pooled, 1))
    changes = np.array([(new_mean - mean) / np.sqrt(pooled), (new_variance - variance) / pooled / 2])
    limits = np.maximum([noise, spread_noise], MIN_SHIFT)
    ratios = np.abs(changes) / limits
    moved = []
    for place in np.argsort(-ratios.max(axis=0))[: np.count_nonzero(ratios.max(axis=0) > 1)]:
        kind = ratios[:, place].argmax()
        word = [["lower", "higher"], ["less varied", "more varied"]][kind][int(changes[kind, place] > 0)]
        name = f"column {usable[place]}" if names is None else names[usable[place]]
        moved.append(f"{name} is {word}")
    worst = np.unravel_index(ratios.argmax(), ratios.shape)
    findings = (
        "The batch's ordinary rows are like the fitted ones.",
        f"The batch as a whole has changed: {listing(moved, 5)}.",
    )
    remedy = "Find the cause. If the change is acceptable, refit on recent rows."
    return Diagnostic.of("drift", "change in deviations", abs(changes[worst]), limits[worst], moved, findings, remedy)


def _p_value_of_fall(times: np.ndarray, scores: np.ndarray) -> float:
    """Return the one-sided p-value of Spearman's correlation. With two distinct times, this is the rank-sum test."""
    if np.ptp(scores) == 0:
        return 1.0
    return float(ndtr(np.corrcoef(times, pd.Series(scores).rank())[0, 1] * np.sqrt(len(scores) - 1)))


def anomaly_drift(scores: ArrayLike, earlier: ArrayLike = ()) -> Diagnostic:
    """Check whether the scores of anomalies fall with time, or lie below those of earlier anomalies.

    Parameters
    ----------
    scores : array-like of shape (n_anomalies,)
        Their scores, in time order.
    earlier : array-like of shape (n_earlier,), default=()
        The scores of earlier anomalies.

    Returns
    -------
    Diagnostic
        The one-sided p-value of Spearman's correlation or of the rank-sum test, with a Bonferroni correction.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import anomaly_drift
    >>> anomaly_drift(np.linspace(20, 5, 30)).failed
    True
    """
    name = "anomalies stay apart"
    scores = present(scores)
    earlier = present(earlier)
    if len(scores) < MIN_ANOMALIES:
        return Diagnostic.skipped(name, f"It needs {MIN_ANOMALIES} flagged rows.")
    p_values = [_p_value_of_fall(np.arange(len(scores)), scores)]
    if len(earlier) >= MIN_ANOMALIES:
        p_values.append(_p_value_of_fall(np.arange(len(earlier) + len(scores)) >= len(earlier), np.r_[earlier, scores]))
    p_value = min(min(p_values) * len(p_values), 1)
    findings = (
        "Anomalies are not moving towards the normal rows.",
        "Later anomalies lie closer to the normal rows than earlier ones did.",
    )
    remedy = "More will be missed if this goes on. Review rows just short of the threshold, and label them."
    return Diagnostic.of(name, "p-value", p_value, LEVEL, p_value < LEVEL, findings, remedy)


def _window_edges(above: float) -> np.ndarray:
    """Return the (windows, 2) ends of ranges of p-values. Those of each width overlap by half."""
    edges = []
    for width in WINDOWS:
        starts = np.arange(above, 1 - width / 2, width / 2)
        edges.append(np.c_[starts, starts + width])
    return np.concatenate(edges)


def excess(p_values: ArrayLike, reference_size: int | None = None, above: float = 0.005) -> Diagnostic:
    """Check whether some range of unremarkable p-values holds more rows than it should.

    Parameters
    ----------
    p_values : array-like of shape (n_rows,)
        The p-values. NaN is left out.
    reference_size : int, default=None
        The number of rows that the p-values were estimated from, if they were.
    above : float, default=0.005
        P-values up to this are left out.

    Returns
    -------
    Diagnostic
        The largest surplus in standard deviations and, for a failure, the positions of the rows in its range.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import excess
    >>> rng = np.random.default_rng(0)
    >>> excess(np.r_[rng.random(500), rng.uniform(0.3, 0.32, 100)]).failed
    True
    """
    name = "no hidden excess"
    values = shares("p-values", p_values)
    ordered = np.sort(values[values > above])
    if len(ordered) < MIN_ROWS:
        return Diagnostic.skipped(name, f"It needs {MIN_ROWS} rows.")
    edges = _window_edges(above)
    counts = np.diff(np.searchsorted(ordered, edges, side="right"))[:, 0]
    # A run of tied p-values stands for the whole range down to the next lower one.
    distinct, repeats = np.unique(ordered, return_counts=True)
    first = np.minimum(np.searchsorted(distinct, edges[:, 0], side="right"), len(distinct) - 1)
    lower = np.where(repeats[first] > 1, np.minimum(np.r_[above, distinct][first], edges[:, 0]), edges[:, 0])
    expected = np.clip((edges[:, 1] - lower) / (1 - above), 0, 1)
    # On the arcsine scale, a binomial share of n rows has the standard deviation 1 / (2 √n).
    arcsine_surplus = np.arcsin(np.sqrt(counts / len(ordered))) - np.arcsin(np.sqrt(expected))
    z = 2 * np.sqrt(effective_size(len(ordered), reference_size)) * arcsine_surplus
    z[counts < 1.5 * expected * len(ordered) + 3] = 0
    worst = z.argmax()
    limit = -ndtri(LEVEL / len(edges)) + 0.3
    low, high = edges[worst]
    surplus = counts[worst] - expected[worst] * len(ordered)
    findings = (
        "No range of scores holds more rows than it should.",
        f"About {surplus:,.0f} rows too many are as odd as the oddest {percent(low)} to {percent(min(high, 1))} of "
        "normal rows, though none of them stands out alone.",
    )
    rows = np.flatnonzero((values > low) & (values <= high)).tolist()
    remedy = "Look for what these rows have in common."
    return Diagnostic.of(name, "deviations", z[worst], limit, z[worst] > limit, findings, remedy, rows=rows)
