"""Finding where a column jumps along a numeric context, as a load does at the end of a shift."""

from collections.abc import Callable

import numpy as np
import scipy

from bayesad.stats.robust.regression import RegressionFit, least_absolute, resistant_fit

MAX_STEPS = 8
NEIGHBOURS = 5
# A step is tried if its score statistic and its height in deviations reach these. A curve can stand in for a lower one.
MIN_SCORE = 8.0
MIN_HEIGHT = 2.0
# A row is an outlier beyond this many deviations, and costs no more for being further.
CAP = 3.0
# A step must gain this many nats, and may lie wherever the loss is within the second number of its least.
MIN_GAIN = 10.0
PLAUSIBLE = 4.0

type Cut = tuple[int, float]
"""A numeric context, and its last value below a step."""


def _min_rows(n: int) -> float:
    """The fewest rows between steps. In a small table, anything but a large share is taken for a run of outliers."""
    return min(max(800 / n, 0.02 * n), n / 3)


def _loss(residuals: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    return np.minimum((residuals / deviations) ** 2, CAP**2) / 2


def _with_steps(design: np.ndarray, contexts: np.ndarray, cuts: list[Cut]) -> np.ndarray:
    return np.column_stack([design, *(contexts[:, k] > last for k, last in cuts)])


def _next_cut(
    design: np.ndarray, contexts: np.ndarray, values: np.ndarray, fit: RegressionFit, cuts: list[Cut]
) -> Cut | None:
    """The cut with the highest score statistic given the design, by cumulative sums along each context."""
    z = (values - fit.centres) / fit.deviations
    weights = fit.deviations.min() / fit.deviations
    weighted = _with_steps(design, contexts, cuts) * weights[:, None]
    squares, axes = np.linalg.eigh(weighted.T @ weighted)
    span = weighted @ (axes / np.sqrt(np.maximum(squares, 1e-13 * squares[-1])))
    best = MIN_SCORE
    found = None
    n = len(values)
    for k, context in enumerate(contexts.T):
        order = np.argsort(context, kind="stable")
        ordered = context[order]
        own = weights[order]
        # Rows that depart together may be a step, so only those that depart from their neighbours are pulled in.
        local = scipy.ndimage.median_filter(z[order], NEIGHBOURS, mode="mirror")
        residuals = local + np.clip(z[order] - local, -CAP, CAP)
        residuals -= span[order] @ (residuals @ span[order])
        total = np.cumsum(own**2)
        information = total - (np.cumsum(span[order] * own[:, None], axis=0) ** 2).sum(axis=1)
        heights = np.cumsum(own * residuals) / np.maximum(information, 1e-12)
        ends = np.array([0, n, *((context <= last).sum() for other, last in cuts if other == k)])
        is_open = np.abs(np.arange(1, n + 1)[:, None] - ends).min(axis=1) >= _min_rows(n)
        is_open &= (np.diff(ordered, append=ordered[-1]) > 0) & (information > 1e-6 * total)
        scores = heights**2 * information * (is_open & (np.abs(heights) > MIN_HEIGHT))
        if scores.max() > best:
            best = scores.max()
            found = (k, float(ordered[scores.argmax()]))
    return found


def _interval(
    context: np.ndarray, last: float, residuals: np.ndarray, jump: float, deviations: np.ndarray
) -> tuple[float, float]:
    """The values between which a step may lie, by its profile likelihood."""
    distinct, places = np.unique(context, return_inverse=True)
    as_below = residuals + jump * (context > last)
    losses = np.cumsum(np.bincount(places, _loss(as_below, deviations) - _loss(as_below - jump, deviations)))[:-1]
    plausible = np.flatnonzero(losses <= losses.min() + PLAUSIBLE)
    return distinct[plausible[0]], distinct[plausible[-1] + 1]


def find_steps(
    design: np.ndarray, is_line: np.ndarray, contexts: np.ndarray, values: np.ndarray, least: float
) -> list[tuple[int, float, float]]:
    """The steps in (n,) values that the smooth design cannot follow: one of the (n, k) contexts, and an interval of it.

    Steps are added while any is likely, since each blurs the others, and then dropped unless they earn their place.
    """

    def fit_with(chosen: list[Cut], method: Callable[..., RegressionFit] = resistant_fit) -> RegressionFit:
        return method(_with_steps(design, contexts, chosen), values, np.r_[is_line, np.ones(len(chosen), bool)], least)

    cuts: list[Cut] = []
    while len(cuts) < MAX_STEPS:
        if not (cut := _next_cut(design, contexts, values, fit_with(cuts, least_absolute), cuts)):
            break
        cuts.append(cut)
    if not cuts:
        return []
    fit = fit_with(cuts)
    for k, last in cuts[::-1]:
        without = fit_with(others := [cut for cut in cuts if cut != (k, last)])
        deviations = np.minimum(fit.deviations, without.deviations)
        losses = _loss(values - fit.centres, deviations)
        segments = np.searchsorted(ends := sorted(end for own, end in cuts if own == k), contexts[:, k])
        support = np.bincount(segments, losses < CAP**2 / 2)[ends.index(last) :][:2].min()
        gain = (_loss(values - without.centres, deviations) - losses).sum()
        if gain < MIN_GAIN or support < _min_rows(len(values)):
            cuts = others
            fit = without
    return [
        (k, *_interval(contexts[:, k], last, values - fit.centres, jump, fit.deviations))
        for (k, last), jump in zip(cuts, fit.coefficients[design.shape[1] :], strict=True)
    ]
