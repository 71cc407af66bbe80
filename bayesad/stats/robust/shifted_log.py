"""Choosing a shifted logarithm for a skewed column, by its likelihood with the Jacobian counted."""

from functools import partial

import numpy as np
from scipy.special import stdtr, stdtrit

from bayesad.stats.robust.regression import is_spiked, least_squares, resistant_fit, spread_smoother
from bayesad.stats.robust.scale import quantile_scale, winsorised_scale
from bayesad.stats.rounding import rounding_step
from bayesad.stats.student import student_log_density

# The candidate values of `bend`. The higher it is, the nearer the transform is to a plain logarithm.
BENDS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
# The most that `bend` may be, times the rounding step. The benchmark `bend_limit` compares values for it.
MAX_BEND_PER_STEP = 0.3
# A transform must gain this many nats in all, and this many more per row, to be used.
BEND_COST = 5.0
BEND_COST_PER_ROW = 0.02
# It must also suit the bulk alone better than no transform, by this many nats.
BULK_GAIN = 3.0
# Transforms are compared under a Student-t with these degrees of freedom.
DOF = 5
# A stretch of a column is a valley if the density is this many times higher on both sides of it.
VALLEY_DEPTH = 2.5
MAX_ROWS_FOR_BEND = 2000
# Rows this many standard deviations from their context's prediction are left out, or errors would pick a bend that
# hides them. The second limit holds once the column is found to be skewed.
GROSS = 5.0
GROSS_IF_SKEWED = 10.0
# With fewer rows than this beyond the coefficients of a context, a bend cannot be told from a curve or a few errors.
MIN_SPARE_ROWS = 25


def bent(scaled: np.ndarray, bend: float | np.ndarray, knee: float | np.ndarray) -> np.ndarray:
    """Apply the transform, which is a shifted logarithm above `knee` and a straight line below it."""
    beyond = bend * (scaled - knee)
    return (np.log1p(np.maximum(beyond, 0)) + np.minimum(beyond, 0)) / bend


def log_slope(scaled: np.ndarray, bend: float | np.ndarray, knee: float | np.ndarray) -> np.ndarray:
    """Return the log of the derivative of `bent`."""
    return -np.log1p(np.maximum(bend * (scaled - knee), 0))


def _student_log_likelihood(values: np.ndarray) -> float:
    """Return the log-likelihood of a Student-t with the values' median and robust scale."""
    scale = winsorised_scale(values) or 1e-12
    return float(student_log_density((values - np.median(values)) ** 2, DOF, variance=scale**2).sum())


def _bulk_log_likelihoods(candidates: np.ndarray, log_slopes: np.ndarray, outlier_density: float) -> np.ndarray:
    """Fit a Gaussian plus uniform outliers to each transformed copy of a column by EM, and return the log-likelihoods.

    They are in the original units, where the outliers are equally likely under every transform. So far anomalies do not
    pass for skew.
    """
    centre, deviation = np.array(quantile_scale(candidates.T, 0.2, 0.8))[:, :, None]
    # The floor is for a spike. It must be robust, or gross values would widen the untransformed fit.
    floors = 1e-3 * np.array([[winsorised_scale(candidate)] for candidate in candidates])
    variance = np.maximum(deviation, floors) ** 2
    outlier_share = 0.1
    min_variance = variance / 4
    for _ in range(8):
        gaussian = np.exp(log_slopes - 0.5 * (candidates - centre) ** 2 / variance) / np.sqrt(2 * np.pi * variance)
        density = (1 - outlier_share) * gaussian + outlier_share * outlier_density
        responsibilities = (1 - outlier_share) * gaussian / density
        total = responsibilities.sum(axis=1, keepdims=True)
        centre = (responsibilities * candidates).sum(axis=1, keepdims=True) / total
        variance = np.maximum(
            (responsibilities * (candidates - centre) ** 2).sum(axis=1, keepdims=True) / total, min_variance
        )
        outlier_share = np.clip(1 - total / candidates.shape[1], 1e-3, 0.25)
    return np.log(density).sum(axis=1)


def _has_valley(ordered: np.ndarray) -> bool:
    """Whether some stretch of the column is far thinner than stretches on both sides of it, as between two modes."""
    widths = np.diff(np.quantile(ordered, np.linspace(0.05, 0.95, min(19, 2 + len(ordered) // 20))))
    below = np.minimum.accumulate(widths)
    above = np.minimum.accumulate(widths[::-1])[::-1]
    usual_gap = np.median(np.diff(np.unique(ordered)))
    return bool((widths > VALLEY_DEPTH * np.maximum(np.maximum(below, above), usual_gap)).any())


def _censored_log_likelihood(exact: np.ndarray, n_below: int, n_above: int) -> float:
    """Return the log-likelihood of a Student-t for sorted exact values, with more cells censored below and above them.

    Its centre and scale are those of a line through the quantile-quantile plot.
    """
    shares = np.linspace(0.05, 0.9, 18)
    positions = stdtrit(DOF, (n_below + shares * len(exact)) / (n_below + len(exact) + n_above))
    scale, centre = np.polyfit(positions, np.quantile(exact, shares), 1)
    z = (exact - centre) / max(scale, 1e-12)
    censored_part = n_below * np.log(stdtr(DOF, z[0])) + n_above * np.log(stdtr(DOF, -z[-1]))
    return float(student_log_density(z**2, DOF).sum() - len(exact) * np.log(max(scale, 1e-12)) + censored_part)


def _context_residuals(
    candidates: np.ndarray, log_slopes: np.ndarray, design: np.ndarray, reference: int, gross: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each candidate's residuals from the context, and its log slopes.

    Rows more than `gross` standard deviations out in the candidate numbered `reference` are dropped. The spread is
    evened out by Fisher scoring, so that unequal groups do not pass for skew.
    """
    is_line = np.arange(design.shape[1]) < 2  # The terms are not known here, but the first is a line or a level.
    centres, deviations, _ = resistant_fit(design, candidates[reference], is_line)
    kept = np.abs(candidates[reference] - centres) < gross * deviations
    design = design[kept]
    candidates = candidates[:, kept]
    log_slopes = log_slopes[:, kept]
    spread_design, solver = spread_smoother(design, is_line)
    log_spreads = (np.log(deviations[kept]) + log_slopes - log_slopes[reference]) @ solver.T @ spread_design.T
    residuals = np.empty_like(candidates)
    for residual, log_spread, candidate in zip(residuals, log_spreads, candidates, strict=True):
        squares = np.ones(len(candidate))
        for _ in range(3):
            precisions = np.exp(-2 * log_spread) / np.maximum(squares / 4, 1)
            residual[:] = candidate - design @ least_squares(design, candidate, precisions)
            squares = residual**2 * np.exp(-2 * log_spread)
            log_spread += spread_design @ (solver @ (np.minimum(squares, 6) - 1)) / 2
    log_rescaling = log_spreads.mean(axis=1, keepdims=True) - log_spreads
    return residuals * np.exp(log_rescaling), log_slopes + log_rescaling


def choose_bend(scaled: np.ndarray, censoring: np.ndarray, design: np.ndarray | None) -> tuple[float, float]:
    """Return the bend and knee with the highest likelihood, or (0, 0) if none earns its cost.

    Neither censoring nor the effect of a context, given as its `design`, is taken for skew.
    """
    rows = np.argsort(scaled, kind="stable")[:: -(-len(scaled) // MAX_ROWS_FOR_BEND)]
    n_below = int((censoring[rows] < 0).sum())
    n_above = int((censoring[rows] > 0).sum())
    is_censored = n_below + n_above > 0.02 * len(rows)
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
    # In counts, it would also pull the lowest value so far from the next that its rows would pass for a cluster.
    if step := rounding_step(ordered):
        sharpest = min(sharpest, MAX_BEND_PER_STEP / step)
    bends = [0.0, *(bend for bend in BENDS if bend <= sharpest)]
    candidates = np.array([ordered, *(bent(ordered, bend, knee) for bend in bends[1:])])
    log_slopes = np.array([log_slope(ordered, bend, knee) for bend in bends])
    log_likelihood = (
        partial(_censored_log_likelihood, n_below=n_below, n_above=n_above) if is_censored else _student_log_likelihood
    )

    def best(copies: np.ndarray, slopes: np.ndarray) -> int:
        fits = slopes.sum(axis=1) + [log_likelihood(copy) for copy in copies]
        fits[0] += BEND_COST + BEND_COST_PER_ROW * copies.shape[1]
        if fits.argmax() and not is_censored:
            bulk_fits = _bulk_log_likelihoods(copies, slopes, 1 / (top - knee))
            fits[1:][bulk_fits[1:] < bulk_fits[0] + BULK_GAIN] = -np.inf
        return int(fits.argmax())

    def best_in_context(design: np.ndarray, reference: int, gross: float) -> int:
        residuals, slopes = _context_residuals(candidates, log_slopes, design[rows], reference, gross)
        return best(residuals, slopes)

    if design is None:
        choice = best(candidates, log_slopes)
    elif len(rows) - design.shape[1] < MIN_SPARE_ROWS:
        choice = 0
    else:
        choice = best_in_context(design, 0, GROSS)
        if choice:  # The bulk is skewed, so the rows of its long tail were not gross after all.
            choice = best_in_context(design, choice, GROSS_IF_SKEWED)
    return (bends[choice], float(knee)) if choice else (0.0, 0.0)
