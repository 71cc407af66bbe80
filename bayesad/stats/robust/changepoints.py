"""Finding where a column jumps along a numeric context, as a load does at the end of a shift."""

from collections.abc import Callable

import numpy as np
import scipy

from bayesad.stats.robust.regression import RegressionFit, least_absolute, resistant_fit

MAX_STEPS = 8
# The window of the running median of the residuals, in rows.
NEIGHBOURS = 5
# A step is tried only if its score statistic exceeds this.
MIN_SCORE = 8.0
# Its height must also exceed this many standard deviations, since a curve can stand in for a lower step.
MIN_HEIGHT = 2.0
# The loss of a residual stops growing at this many standard deviations.
CAP = 3.0
# A step is kept only if it lowers the loss by this many nats.
MIN_GAIN = 10.0
# A step may lie wherever the loss is within this many nats of its minimum.
PLAUSIBLE = 4.0

type Cut = tuple[int, float]
"""The position of a numeric context, and its last value below a step."""


def _min_rows(n: int) -> float:
    """Return the fewest rows between steps. In a small table, all but a large share is taken for a run of outliers."""
    return min(max(800 / n, 0.02 * n), n / 3)


def _loss(residuals: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    return np.minimum((residuals / deviations) ** 2, CAP**2) / 2


def _with_steps(design: np.ndarray, contexts: np.ndarray, cuts: list[Cut]) -> np.ndarray:
    return np.column_stack([design, *(contexts[:, k] > last for k, last in cuts)])


def _next_cut(
    design: np.ndarray, contexts: np.ndarray, values: np.ndarray, fit: RegressionFit, cuts: list[Cut]
) -> Cut | None:
    """Return the cut with the highest score statistic given the design, or None if no cut is likely.

    Cumulative sums along each context give the statistics of all its cuts at once.
    """
    z = (values - fit.centres) / fit.deviations
    weights = fit.deviations.min() / fit.deviations
    weighted = _with_steps(design, contexts, cuts) * weights[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(weighted.T @ weighted)
    orthonormal = weighted @ (eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-13 * eigenvalues[-1])))
    best_score = MIN_SCORE
    best_cut = None
    n = len(values)
    for k, context in enumerate(contexts.T):
        order = np.argsort(context, kind="stable")
        ordered = context[order]
        row_weights = weights[order]
        # Rows that depart together may be a step, so only those that depart from their neighbours are pulled in.
        running_median = scipy.ndimage.median_filter(z[order], NEIGHBOURS, mode="mirror")
        residuals = running_median + np.clip(z[order] - running_median, -CAP, CAP)
        residuals -= orthonormal[order] @ (residuals @ orthonormal[order])
        total = np.cumsum(row_weights**2)
        information = total - (np.cumsum(orthonormal[order] * row_weights[:, None], axis=0) ** 2).sum(axis=1)
        heights = np.cumsum(row_weights * residuals) / np.maximum(information, 1e-12)
        ends = np.array([0, n, *((context <= last).sum() for other, last in cuts if other == k)])
        is_allowed = np.abs(np.arange(1, n + 1)[:, None] - ends).min(axis=1) >= _min_rows(n)
        is_allowed &= (np.diff(ordered, append=ordered[-1]) > 0) & (information > 1e-6 * total)
        is_allowed &= np.abs(heights) > MIN_HEIGHT
        scores = heights**2 * information * is_allowed
        if scores.max() > best_score:
            best_score = scores.max()
            best_cut = (k, float(ordered[scores.argmax()]))
    return best_cut


def _interval(
    context: np.ndarray, last: float, residuals: np.ndarray, jump: float, deviations: np.ndarray
) -> tuple[float, float]:
    """Return the values of the context between which a step may lie, by its profile likelihood."""
    distinct, places = np.unique(context, return_inverse=True)
    as_below = residuals + jump * (context > last)
    losses = np.cumsum(np.bincount(places, _loss(as_below, deviations) - _loss(as_below - jump, deviations)))[:-1]
    plausible = np.flatnonzero(losses <= losses.min() + PLAUSIBLE)
    return distinct[plausible[0]], distinct[plausible[-1] + 1]


def find_steps(
    design: np.ndarray, is_line: np.ndarray, contexts: np.ndarray, values: np.ndarray, least: float
) -> list[tuple[int, float, float]]:
    """Find the steps in (n,) values that the smooth design cannot follow.

    Each is the position of one of the (n, k) contexts, and the interval of it in which the step lies. Forward selection
    adds steps while any is likely, since each blurs the others. Backward elimination then drops those that gain too
    little. `is_line` and `least` are as for `resistant_fit`.
    """

    def fit_with(chosen: list[Cut], method: Callable[..., RegressionFit] = resistant_fit) -> RegressionFit:
        return method(_with_steps(design, contexts, chosen), values, np.r_[is_line, np.ones(len(chosen), bool)], least)

    cuts: list[Cut] = []
    while len(cuts) < MAX_STEPS:
        cut = _next_cut(design, contexts, values, fit_with(cuts, least_absolute), cuts)
        if cut is None:
            break
        cuts.append(cut)
    if not cuts:
        return []
    fit = fit_with(cuts)
    for k, last in cuts[::-1]:
        others = [cut for cut in cuts if cut != (k, last)]
        without = fit_with(others)
        deviations = np.minimum(fit.deviations, without.deviations)
        losses = _loss(values - fit.centres, deviations)
        ends = sorted(end for position, end in cuts if position == k)
        segments = np.searchsorted(ends, contexts[:, k])
        # The support is the number of inliers in the smaller of the two segments that meet at this step.
        support = np.bincount(segments, losses < CAP**2 / 2)[ends.index(last) :][:2].min()
        gain = (_loss(values - without.centres, deviations) - losses).sum()
        if gain < MIN_GAIN or support < _min_rows(len(values)):
            cuts = others
            fit = without
    return [
        (k, *_interval(contexts[:, k], last, values - fit.centres, jump, fit.deviations))
        for (k, last), jump in zip(cuts, fit.coefficients[design.shape[1] :], strict=True)
    ]
