"""Choosing a shifted logarithm for a skewed column, by its likelihood with the Jacobian counted."""

from functools import partial

import numpy as np
from scipy.special import stdtr, stdtrit

from bayesad.stats.robust.regression import is_spiked, least_squares, resistant_fit, spread_smoother
from bayesad.stats.robust.scale import quantile_scale, winsorised_scale
from bayesad.stats.student import student_log_density

BENDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
# A transform must gain this many nats in all, and this many more per row, to be used.
BEND_COST = 5.0
BEND_COST_PER_ROW = 0.02
# It must also suit the bulk alone better than no transform, by this many nats.
BULK_GAIN = 3.0
# Transforms are compared under a Student-t with these degrees of freedom.
DOF = 5
VALLEY_DEPTH = 2.5
MAX_ROWS_FOR_BEND = 2000
# Rows this many deviations from what their context predicts have no say, or errors would pick a bend that hides them.
GROSS = 5.0
GROSS_IF_SKEWED = 10.0
# With fewer rows than this beyond the coefficients of a context, a bend cannot be told from a curve or a few errors.
MIN_SPARE_ROWS = 25


def bent(scaled: np.ndarray, bend: float | np.ndarray, knee: float | np.ndarray) -> np.ndarray:
    """A shifted logarithm above `knee`, and a straight line below it."""
    beyond = bend * (scaled - knee)
    return (np.log1p(np.maximum(beyond, 0)) + np.minimum(beyond, 0)) / bend


def log_slope(scaled: np.ndarray, bend: float | np.ndarray, knee: float | np.ndarray) -> np.ndarray:
    return -np.log1p(np.maximum(bend * (scaled - knee), 0))


def _fit_of_student(values: np.ndarray) -> float:
    """The log-likelihood of a Student-t at the median and the robust scale."""
    scale = winsorised_scale(values) or 1e-12
    return float(student_log_density((values - np.median(values)) ** 2, DOF, variance=scale**2).sum())


def _fit_of_bells(candidates: np.ndarray, log_slopes: np.ndarray, stray_density: float) -> np.ndarray:
    """For each transformed copy of a column, the log-likelihood in the original units of a bell plus flat strays.

    Strays are as likely under every transform, so far anomalies do not pass for skew.
    """
    centre, deviation = np.array(quantile_scale(candidates.T, 0.2, 0.8))[:, :, None]
    # The floor is for a spike. It must be robust, or gross values would widen the bell that is not transformed.
    floors = 1e-3 * np.array([[winsorised_scale(candidate)] for candidate in candidates])
    variance = np.maximum(deviation, floors) ** 2
    stray_share = 0.1
    min_variance = variance / 4
    for _ in range(8):
        bell = np.exp(log_slopes - 0.5 * (candidates - centre) ** 2 / variance) / np.sqrt(2 * np.pi * variance)
        density = (1 - stray_share) * bell + stray_share * stray_density
        weights = (1 - stray_share) * bell / density
        total = weights.sum(axis=1, keepdims=True)
        centre = (weights * candidates).sum(axis=1, keepdims=True) / total
        variance = np.maximum((weights * (candidates - centre) ** 2).sum(axis=1, keepdims=True) / total, min_variance)
        stray_share = np.clip(1 - total / candidates.shape[1], 1e-3, 0.25)
    return np.log(density).sum(axis=1)


def _has_valley(ordered: np.ndarray) -> bool:
    """Whether some stretch of the column is far thinner than stretches on both sides of it, as between two modes."""
    widths = np.diff(np.quantile(ordered, np.linspace(0.05, 0.95, min(19, 2 + len(ordered) // 20))))
    below = np.minimum.accumulate(widths)
    above = np.minimum.accumulate(widths[::-1])[::-1]
    usual_gap = np.median(np.diff(np.unique(ordered)))
    return bool((widths > VALLEY_DEPTH * np.maximum(np.maximum(below, above), usual_gap)).any())


def _fit_of_censored(exact: np.ndarray, below: int, above: int) -> float:
    """Like `_fit_of_student`, for sorted exact values that have more cells censored below and above them."""
    shares = np.linspace(0.05, 0.9, 18)
    positions = stdtrit(DOF, (below + shares * len(exact)) / (below + len(exact) + above))
    scale, centre = np.polyfit(positions, np.quantile(exact, shares), 1)
    z = (exact - centre) / max(scale, 1e-12)
    hidden = below * np.log(stdtr(DOF, z[0])) + above * np.log(stdtr(DOF, -z[-1]))
    return float(student_log_density(z**2, DOF).sum() - len(exact) * np.log(max(scale, 1e-12)) + hidden)


def _in_context(
    candidates: np.ndarray, log_slopes: np.ndarray, design: np.ndarray, judge: int, gross: float
) -> tuple[np.ndarray, np.ndarray]:
    """What the context leaves of each candidate, and its log slopes, without the rows that are gross in the `judge`.

    The spread is evened out by Fisher scoring, so that unequal groups do not pass for skew.
    """
    is_line = np.arange(design.shape[1]) < 2  # The terms are not known here, but the first is a line or a level.
    centres, deviations, _ = resistant_fit(design, candidates[judge], is_line)
    kept = np.abs(candidates[judge] - centres) < gross * deviations
    design = design[kept]
    candidates = candidates[:, kept]
    log_slopes = log_slopes[:, kept]
    columns, solver = spread_smoother(design, is_line)
    logs = (np.log(deviations[kept]) + log_slopes - log_slopes[judge]) @ solver.T @ columns.T
    residuals = np.empty_like(candidates)
    for residual, log, candidate in zip(residuals, logs, candidates, strict=True):
        squares = np.ones(len(candidate))
        for _ in range(3):
            precisions = np.exp(-2 * log) / np.maximum(squares / 4, 1)
            residual[:] = candidate - design @ least_squares(design, candidate, precisions)
            squares = residual**2 * np.exp(-2 * log)
            log += columns @ (solver @ (np.minimum(squares, 6) - 1)) / 2
    evening = logs.mean(axis=1, keepdims=True) - logs
    return residuals * np.exp(evening), log_slopes + evening


def choose_bend(scaled: np.ndarray, censoring: np.ndarray, design: np.ndarray | None) -> tuple[float, float]:
    """The bend and knee with the highest likelihood, or (0, 0) if none earns its cost.

    Neither censoring nor the effect of a context, given as its `design`, is taken for skew.
    """
    rows = np.argsort(scaled, kind="stable")[:: -(-len(scaled) // MAX_ROWS_FOR_BEND)]
    below = int((censoring[rows] < 0).sum())
    above = int((censoring[rows] > 0).sum())
    is_censored = below + above > 0.02 * len(rows)
    rows = rows[censoring[rows] == 0]
    ordered = scaled[rows]
    if len(np.unique(ordered)) <= 10:
        return 0.0, 0.0
    knee, top = np.quantile(ordered, [0.01, 0.99])
    # A regression would fit a spike of tied values exactly, under every transform.
    if is_censored or is_spiked(ordered) or (design is not None and len(rows) < 2.5 * design.shape[1]):
        design = None
    if top == knee or (design is None and _has_valley(ordered)):
        return 0.0, 0.0
    # A sharper bend than this would only inflate the density of the values tied at the knee.
    sharpest = 2 / np.quantile(ordered[ordered > knee] - knee, 0.05)
    bends = [0.0, *(bend for bend in BENDS if bend <= sharpest)]
    candidates = np.array([ordered, *(bent(ordered, bend, knee) for bend in bends[1:])])
    log_slopes = np.array([log_slope(ordered, bend, knee) for bend in bends])
    fit_of = partial(_fit_of_censored, below=below, above=above) if is_censored else _fit_of_student

    def best(copies: np.ndarray, slopes: np.ndarray) -> int:
        fits = slopes.sum(axis=1) + [fit_of(copy) for copy in copies]
        fits[0] += BEND_COST + BEND_COST_PER_ROW * copies.shape[1]
        if fits.argmax() and not is_censored:
            bulk_fits = _fit_of_bells(copies, slopes, 1 / (top - knee))
            fits[1:][bulk_fits[1:] < bulk_fits[0] + BULK_GAIN] = -np.inf
        return int(fits.argmax())

    if design is None:
        choice = best(candidates, log_slopes)
    elif len(rows) - design.shape[1] < MIN_SPARE_ROWS:
        choice = 0
    elif choice := best(*_in_context(candidates, log_slopes, design[rows], 0, GROSS)):
        # The bulk is skewed, so the rows of its long tail were not gross after all.
        choice = best(*_in_context(candidates, log_slopes, design[rows], choice, GROSS_IF_SKEWED))
    return (bends[choice], float(knee)) if choice else (0.0, 0.0)
