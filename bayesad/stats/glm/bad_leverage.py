"""The bad leverage points of a small table, which a flexible curve of their context would follow and so hide."""

from dataclasses import replace

import numpy as np

from bayesad.stats.cells import Cells
from bayesad.stats.glm.families import ANOMALY_BREADTH, Anomalies
from bayesad.stats.glm.model import GLM, PRIOR_SD, Observed
from bayesad.stats.glm.sampling import memberships_at_modes
from bayesad.stats.robust.leverage import Leverage
from bayesad.stats.robust.regression import MAX_LINES, MAX_STIFF_ROWS, MIN_DEVIATION
from bayesad.stats.robust.scale import core_spread
from bayesad.stats.two_groups import PRIOR_RATE

# A row is isolated if its context is this many times as far out as that of the next row inwards.
GAP = 1.5
# A cell is left out if it is at least this probable to be an anomaly.
BAD = 0.9
# It must also be this many predictive deviations from its line, which spares most columns the mixture's fit.
SURPRISING = 3.0


def _is_isolated(leverage: Leverage, design: np.ndarray) -> np.ndarray:
    """Return the mask of the leverage points beyond a gap. A tail with no gap is evidence of a curve, and is kept."""
    distances = leverage.distances(design)
    ordered = np.sort(distances)
    is_past_gap = (ordered[1:] > GAP * ordered[:-1]) & np.sort(leverage.is_remote(design))[1:]
    return distances >= ordered[1:][is_past_gap].min(initial=np.inf)


def _is_surprising(rows: Observed, is_isolated: np.ndarray) -> np.ndarray:
    """Return the mask of the isolated rows that lie outside the prediction interval of the others' straight line."""
    others = rows.part(~is_isolated)
    inverse = np.linalg.pinv(others.design)
    residuals = rows.y - rows.design @ (inverse @ others.y)
    leverages = ((rows.design @ inverse) ** 2).sum(axis=1)
    return is_isolated & (np.abs(residuals) > SURPRISING * residuals[~is_isolated].std() * np.sqrt(1 + leverages))


def without_bad_leverage(cells: Cells) -> Cells:
    """Empty the isolated rows' cells that a contaminated regression on the numeric context rejects.

    If there is none, the same object is returned.
    """
    assert cells.context is not None
    if len(cells) > MAX_STIFF_ROWS or not 0 < cells.context.n_numbers <= MAX_LINES:
        return cells
    known = np.flatnonzero(~np.isnan(cells.context.values).any(axis=1))
    design = np.c_[np.ones(len(known)), cells.context.values[known]]
    leverage = Leverage.fit(design) if len(known) else None
    if leverage is None or not (is_isolated := _is_isolated(leverage, design)).any():
        return cells
    values = cells.values.copy()
    b = design.shape[1]
    for column, step in zip(values.T, cells.steps, strict=True):
        n = len(known)
        rows = Observed(design, column[known], np.full(n, max(step, MIN_DEVIATION)), np.full(n, -1))
        is_present = ~np.isnan(rows.y)
        rows = rows.part(is_present)
        if 2 * len(rows.y) < n or is_isolated[is_present].all() or not core_spread(rows.y):
            continue
        is_surprising = _is_surprising(rows, is_isolated[is_present])
        if not is_surprising.any():
            continue
        anomalies = Anomalies(1.0, 1 / PRIOR_RATE - 1, np.median(rows.y), ANOMALY_BREADTH * core_spread(rows.y))
        model = GLM("gaussian", np.zeros(b), np.full(b, PRIOR_SD), False, anomalies, leverage)
        is_bad = memberships_at_modes(model, rows, np.random.default_rng(0)) > BAD
        column[known[is_present][is_bad & is_surprising]] = np.nan
    return cells if np.array_equal(values, cells.values, equal_nan=True) else replace(cells, values=values)
