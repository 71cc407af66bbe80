"""Checks that anomalies are few, outlying and sparse, as the model assumes, and that p is determined."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bayesad.checks.arrays import as_columns, present, shares
from bayesad.checks.diagnostic import Diagnostic
from bayesad.stats.two_groups import PRIOR_RATE

MAX_SHARE = 0.2
MIN_GROUP_SIZE = 5
MAX_GROUPED = 2000
MAX_QUERIED = 300
# Rows are neighbours within this multiple of the distance at which as many normal rows would be.
RADIUS_FACTOR = 1.3


def few(contamination: ArrayLike) -> Diagnostic:
    """Check whether anomalies are a small minority.

    Parameters
    ----------
    contamination : array-like of shape (n_draws,)
        Posterior draws of p, the share of anomalies.

    Returns
    -------
    Diagnostic
        The posterior mean of p, which fails above 0.2.

    Examples
    --------
    >>> from bayesad.diagnostics import few
    >>> few([0.02, 0.03]).failed, few([0.4, 0.45]).failed
    (False, True)
    """
    share = float(np.mean(shares("The shares", contamination)))
    findings = "Anomalies are a small minority.", f"About {share:.0%} of the rows are taken for anomalies."
    remedy = "So many suggest a second kind of normal, or a change in the process. Add its cause as context, or refit."
    return Diagnostic.of("anomalies are few", "share", share, MAX_SHARE, share > MAX_SHARE, findings, remedy)


def outlying(probabilities: ArrayLike, contamination: ArrayLike) -> Diagnostic:
    """Check whether the expected anomalies stand out, or mostly hide among rows with probabilities under 0.5.

    Parameters
    ----------
    probabilities : array-like of shape (n_rows,)
        Each row's probability of being an anomaly.
    contamination : array-like of shape (n_draws,)
        Posterior draws of p, the share of anomalies.

    Returns
    -------
    Diagnostic
        The share of the summed probability that lies in rows at 0.5 or more, which fails below 0.3.

    Examples
    --------
    >>> from bayesad.diagnostics import outlying
    >>> outlying([0.1] * 100, [0.09, 0.11]).failed
    True
    """
    name = "anomalies are outlying"
    values = present(shares("probabilities", probabilities))
    if np.quantile(shares("The shares", contamination), 0.1) < 0.005 or values.sum() < 3:
        return Diagnostic.skipped(name, "There is no clear sign of anomalies to check.")
    clear = values[values >= 0.5].sum() / values.sum()
    findings = (
        f"{clear:.0%} of the expected anomalies stand out.",
        f"Only {clear:.0%} of the expected anomalies stand out; the rest look like normal rows.",
    )
    remedy = "Many will be missed at any threshold. Add columns or context that separate them, or label some rows."
    return Diagnostic.of(name, "share that stands out", clear, 0.3, clear < 0.3, findings, remedy)


def _neighbour_radius(
    points: np.ndarray, normal: np.ndarray, sample_size: int, min_neighbours: int, rng: np.random.Generator
) -> float:
    """Return DBSCAN's radius: a little more than holds `min_neighbours` in a sample of the normal rows of this size."""
    spacings = []
    for _ in range(5):
        sample = np.nan_to_num(points[rng.choice(normal, min(sample_size, len(normal)), replace=False)])
        distances, _ = scipy.spatial.KDTree(sample).query(sample[:MAX_QUERIED], [min(min_neighbours, len(sample))])
        spacings.append(np.median(distances))
    # Distances bunch together in many dimensions, where a smaller margin is needed.
    return (1 + (RADIUS_FACTOR - 1) / np.sqrt(max(points.shape[1] / 3, 1))) * np.mean(spacings) + 1e-9


def find_groups(values: ArrayLike, flags: ArrayLike) -> np.ndarray:
    """Find groups of flagged rows that are as dense as normal rows, by DBSCAN [1]_.

    Parameters
    ----------
    values : array-like of shape (n_rows,) or (n_rows, n_columns)
        Numbers, with the columns on comparable scales.
    flags : array-like of bool of shape (n_rows,)
        Which rows are flagged.

    Returns
    -------
    ndarray of int of shape (n_rows,)
        The number of each row's group from 0, largest first, or -1.

    References
    ----------
    .. [1] Ester, M., Kriegel, H.-P., Sander, J. and Xu, X. (1996). A density-based algorithm for discovering clusters
       in large spatial databases with noise. Proceedings of KDD, 226-231.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import find_groups
    >>> values = np.random.default_rng(0).normal(size=(120, 2))
    >>> values[:20] = 10 + values[:20] / 10
    >>> find_groups(values, np.arange(120) < 20)[18:22].tolist()
    [0, 0, -1, -1]
    """
    flags = np.asarray(flags, bool)
    points = as_columns(values)
    groups = np.full(len(flags), -1)
    flagged = np.flatnonzero(flags)
    normal = np.flatnonzero(~flags)
    if min(len(flagged), len(normal)) <= MIN_GROUP_SIZE or not points.shape[1]:
        return groups
    rng = np.random.default_rng(0)
    sample = np.nan_to_num(points[rng.permutation(flagged)[:MAX_GROUPED]])
    min_neighbours = max(MIN_GROUP_SIZE, len(sample) // 25)
    radius = _neighbour_radius(points, normal, len(sample), min_neighbours, rng)
    is_core = scipy.spatial.KDTree(sample).query_ball_point(sample, radius, return_length=True) >= min_neighbours
    if not is_core.any():
        return groups
    # The sample's core points are joined as in DBSCAN, and every flagged row then follows the nearest of them.
    tree = scipy.spatial.KDTree(sample[is_core])
    pairs = tree.query_pairs(radius, output_type="ndarray")
    links = scipy.sparse.coo_array((np.ones(len(pairs)), pairs.T), (tree.n, tree.n))
    core_labels = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
    distances, nearest = tree.query(np.nan_to_num(points[flagged]), distance_upper_bound=1.5 * radius)
    labels = np.where(np.isfinite(distances), np.r_[core_labels, -1][nearest], -1)
    sizes = np.bincount(labels[labels >= 0])
    ranks = np.where(sizes >= MIN_GROUP_SIZE, np.argsort(np.argsort(-sizes, kind="stable")), -1)
    groups[flagged] = np.where(labels >= 0, ranks[labels], -1)
    return groups


def sparse(values: ArrayLike, flags: ArrayLike) -> Diagnostic:
    """Check whether flagged rows are scattered, or form a group as dense as normal rows.

    Parameters
    ----------
    values : array-like of shape (n_rows,) or (n_rows, n_columns)
        Numbers, with the columns on comparable scales.
    flags : array-like of bool of shape (n_rows,)
        Which rows are flagged.

    Returns
    -------
    Diagnostic
        The share of the flagged rows that are in the largest group, which fails above 0.5.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import sparse
    >>> values = np.random.default_rng(0).normal(size=(120, 2))
    >>> values[:20] = 10 + values[:20] / 10
    >>> sparse(values, np.arange(120) < 20).failed
    True
    """
    return sparse_given(find_groups(values, flags), int(np.count_nonzero(flags)))


def sparse_given(groups: np.ndarray, n_flagged: int) -> Diagnostic:
    """Run the check `sparse` on the groups that `find_groups` found."""
    name = "anomalies are sparse"
    largest = np.flatnonzero(groups == 0)
    if n_flagged <= MIN_GROUP_SIZE:
        return Diagnostic.skipped(name, "Too few rows are flagged to form a group.")
    share = len(largest) / n_flagged
    findings = (
        "No one group dominates the flagged rows.",
        f"{len(largest):,} of the {n_flagged:,} flagged rows form one group.",
    )
    remedy = "Look for their common cause. If they are a rare but normal state, add it as context or label them 0."
    return Diagnostic.of(
        name, "share in the largest group", share, 0.5, share > 0.5, findings, remedy, rows=largest.tolist()
    )


def determined_by_data(contamination: ArrayLike, prior_rate: float = PRIOR_RATE) -> Diagnostic:
    """Check how much of the variance of p's Beta(1, b) prior the data removed.

    Parameters
    ----------
    contamination : array-like of shape (n_draws,)
        Posterior draws of p, the share of anomalies.
    prior_rate : float, default=0.05
        The prior's mean.

    Returns
    -------
    Diagnostic
        The share that was removed, which fails below 0.5. A move of the mean counts towards it.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import determined_by_data
    >>> prior_draws = np.random.default_rng(0).beta(1, 19, 1000)
    >>> determined_by_data(prior_draws).failed
    True
    """
    draws = shares("The shares", contamination)
    if np.ptp(draws) == 0:
        return Diagnostic.skipped("p is determined", "The share of anomalies was held fixed.")
    prior_variance = prior_rate**2 * (1 - prior_rate) / (1 + prior_rate)
    # A posterior far from the prior was moved by the data, however wide it is.
    removed = 1 - draws.var() / (prior_variance + (draws.mean() - prior_rate) ** 2)
    findings = (
        "The data, more than the prior, set the share of anomalies.",
        "The share of anomalies rests more on what was assumed than on the data.",
    )
    remedy = "Set prior_rate from experience, label a few rows, or use a clean reference and a larger batch."
    return Diagnostic.of("p is determined", "doubt removed", max(removed, 0), 0.5, removed < 0.5, findings, remedy)
