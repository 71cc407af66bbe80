"""Fast robust regressions, which start the fits of transforms, steps and the effects of a context."""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.linalg.lapack import dgeqrf, dtrtri

from bayesad.stats.robust.scale import NORMAL_QUARTILE, m_scale, upper_median

# Only floating-point arithmetic sets this floor, since one group may be far narrower than its column.
MIN_DEVIATION = 1e-7
# With this tuning constant, Tukey's bisquare gives a centre that is 85% efficient.
MM_TUNING = 3.44
# The variance of log |z| for a Gaussian z.
LOG_VARIANCE = 1.234
N_SUBSETS = 50
MAX_LINES = 8
# With more rows than this, each piece of a curve has enough of them to withstand outliers by itself.
MAX_STIFF_ROWS = 300
# With fewer rows, outliers at one end of a context would pass for a spread that fans out.
MIN_ROWS_FOR_FAN = 100
# A column has a spike if more than this share of its rows are tied.
SPIKE_SHARE = 0.3
# The floor on the standard deviation of such a column, on the models' scale.
SPIKE_DEVIATION = 0.3
# What each column of a flexible fit must gain, in nats, for it to be preferred to straight lines.
COLUMN_COST = 2.0


class RegressionFit(NamedTuple):
    """The (n,) centres and deviations of a regression, and its (b,) coefficients."""

    centres: np.ndarray
    deviations: np.ndarray
    coefficients: np.ndarray


def triangle(matrix: np.ndarray) -> np.ndarray:
    """Return R of the QR decomposition."""
    return np.triu(dgeqrf(matrix)[0][: matrix.shape[1]])


def _is_uneven(precisions: np.ndarray) -> bool:
    """Whether the normal equations, which are quicker than QR, would lose a wide group beside a very narrow one."""
    return bool(np.count_nonzero(precisions < 1e-7 * precisions.max()) > np.count_nonzero(precisions == 0))


def gram_root(design: np.ndarray, values: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Return a triangular root of the weighted Gram matrix of [design, values].

    Its at most b + 1 rows hold all that weighted least squares needs of the n rows.
    """
    weighted = np.column_stack([design, values]) * np.sqrt(precisions)[:, None]
    if _is_uneven(precisions):
        return triangle(weighted)
    gram = weighted.T @ weighted
    gram.flat[:: len(gram) + 1] *= 1 + 1e-12
    gram.flat[:: len(gram) + 1] += 1e-30
    return np.linalg.cholesky(gram).T


def ridge_posterior(root: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients' posterior mean, and a factor F of their covariance FF'.

    `root` is from `gram_root`, and the priors are independent normals with mean 0 and these `variances`.
    """
    b = len(variances)
    upper = triangle(np.vstack([root, np.eye(b, b + 1) / np.sqrt(variances)[:, None]]))
    factor = dtrtri(upper[:b, :b])[0]
    return factor @ upper[:b, b], factor


def least_squares(design: np.ndarray, values: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Return the weighted least squares coefficients, with a tiny ridge that only settles collinear columns."""
    if _is_uneven(precisions):
        return ridge_posterior(gram_root(design, values, precisions), np.full(design.shape[1], 1e8 / precisions.min()))[
            0
        ]
    weighted = design * np.sqrt(precisions)[:, None]
    gram = weighted.T @ weighted
    gram.flat[:: len(gram) + 1] += 1e-13 * gram.trace()
    return np.linalg.solve(gram, (precisions * values) @ design)


def offset_columns(design: np.ndarray) -> np.ndarray:
    """Return the mask of the columns that mark a group of rows: the intercept, levels and steps.

    Such a column has two values, and 0 where its context is unknown.
    """
    return ((design == design.max(axis=0)) | (design == design.min(axis=0)) | (design == 0)).mean(axis=0) > 0.9


def is_spiked(values: np.ndarray) -> bool:
    """Whether one value is so common, like zero sunshine at night, that a fit could match it and reject other rows."""
    return bool(np.unique(values, return_counts=True)[1].max() > SPIKE_SHARE * len(values))


def _deviation_floor(values: np.ndarray, least: float) -> float:
    return max(least, SPIKE_DEVIATION) if is_spiked(values) else least


def spread_smoother(design: np.ndarray, is_line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, g) design of a log spread, and the (g, n) matrix that solves its ridge regression.

    The design has the offsets and, given enough rows, the ranks of the lines.
    """
    is_offset = offset_columns(design)
    columns = design[:, is_offset]
    if len(design) >= MIN_ROWS_FOR_FAN:
        ranks = scipy.stats.rankdata(design[:, is_line & ~is_offset], axis=0) / len(design) - 0.5
        columns = np.hstack([columns, ranks])
    return columns, np.linalg.solve(columns.T @ columns + LOG_VARIANCE / 4 * np.eye(columns.shape[1]), columns.T)


def least_absolute(design: np.ndarray, values: np.ndarray, is_line: np.ndarray, least: float) -> RegressionFit:
    """Fit an L1 regression by reweighted least squares. Unlike a trimmed fit, it cannot discard a whole group.

    The standard deviation varies with the offsets and the lines only if the evidence for that is clear.
    """
    spread_design, solver = spread_smoother(design, is_line)
    least = _deviation_floor(values, least)
    abs_residuals = np.maximum(np.abs(values - np.median(values)), least)
    deviations = np.full(len(values), upper_median(abs_residuals))
    # Each round brings a narrow group's centre a few times closer, so the rounds go on while a deviation falls.
    for iteration in range(40):
        coefficients = least_squares(design, values, 1 / (np.maximum(abs_residuals, 0.3 * deviations) * deviations))
        abs_residuals = np.maximum(np.abs(values - design @ coefficients), least)
        # Harvey's regression of log |residual| crosses orders of magnitude in one step.
        logs = np.log(np.maximum(abs_residuals, 0.05 * deviations))
        logs = spread_design @ (solver @ (logs - logs.mean()))
        is_significant = logs @ logs > LOG_VARIANCE * (2 * spread_design.shape[1] + 8)
        relative_spread = np.exp(logs) if is_significant else np.ones(len(values))
        last_deviations = deviations
        deviations = np.maximum(
            relative_spread * upper_median(abs_residuals / relative_spread) / NORMAL_QUARTILE, least
        )
        if iteration >= 3 and (deviations > 0.93 * last_deviations).all():
            break
    return RegressionFit(design @ coefficients, deviations, coefficients)


def _bisquare(design: np.ndarray, values: np.ndarray, start: RegressionFit, least: float) -> RegressionFit:
    """Take a few steps of the MM-estimate. A rejected row holds its fitted value in place, so no group can drift."""
    centres, deviations, coefficients = start
    for step in range(4):
        z = (values - centres) / deviations
        scale = max(m_scale(z, design.shape[1]), least / deviations.max())
        if step < 3:
            weights = np.maximum(1 - (z / (MM_TUNING * scale)) ** 2, 0) ** 2
            working_residuals = weights * (values - centres) / (weights + 1e-3)
            coefficients = coefficients + least_squares(design, working_residuals, (weights + 1e-3) / deviations**2)
            centres = design @ coefficients
    return RegressionFit(centres, np.maximum(scale * deviations, least), coefficients)


class TrimmedFits(NamedTuple):
    """The (b,) coefficients, the largest residual kept, and the trimmed sum of squares, for each start."""

    coefficients: np.ndarray
    cutoffs: np.ndarray
    losses: np.ndarray


def least_trimmed_squares(
    design: np.ndarray, values: np.ndarray, n_starts: int, n_fits: int, rng: np.random.Generator
) -> TrimmedFits:
    """Run Rousseeuw and Van Driessen's FAST-LTS, which withstands outliers at points of high leverage.

    Each start is a fit to b + 1 random rows. Each of its further fits is to the half of the rows with the smallest
    residuals. The columns should have a spread of about 1 or more, since a small ridge settles singular subsets.
    """
    n, b = design.shape
    is_kept = rng.random((n_starts, n)).argsort(axis=1) <= b
    for _ in range(n_fits):
        weighted = design.T * is_kept[:, None]
        gram = weighted @ design
        gram += np.eye(b) * (1e-3 + 1e-12 * gram)
        coefficients = np.linalg.solve(gram, (weighted @ values)[..., None])[..., 0]
        abs_residuals = np.abs(values - coefficients @ design.T)
        cutoffs = np.quantile(abs_residuals, min(0.5 + b / n / 2, 1), axis=1)
        is_kept = abs_residuals <= cutoffs[:, None]
    return TrimmedFits(coefficients, cutoffs, (abs_residuals**2).sum(axis=1, where=is_kept))


def quantile_regression(design: np.ndarray, values: np.ndarray, share: float) -> np.ndarray:
    """Return the coefficients of the quantile `share` of the values, by iteratively reweighted least squares."""
    weights = np.ones(len(values))
    floor = 1e-3 * np.abs(values - np.median(values)).mean() or 1.0
    for _ in range(40):
        coefficients = least_squares(design, values, weights)
        residuals = values - design @ coefficients
        weights = np.where(residuals > 0, share, 1 - share) / np.maximum(np.abs(residuals), floor)
    return coefficients


def resistant_fit(
    design: np.ndarray, values: np.ndarray, is_line: np.ndarray, least: float = MIN_DEVIATION
) -> RegressionFit:
    """Return the better of a flexible and a stiff MM-estimate.

    The flexible one fits all of the (n, b) design from an L1 start, and follows curves. The stiff one fits only the
    lines and offsets from a least trimmed squares start. It withstands a run of outliers, and those at the edge of the
    context, which a curve would chase. `is_line` marks the straight columns, column 0 is the intercept, and `least` is
    a floor on the standard deviation.
    """
    least = _deviation_floor(values, least)
    start = least_absolute(design, values, is_line, least)
    is_offset = offset_columns(design)
    flexible = _bisquare(design, values, start, least)
    lines = np.r_[0, np.flatnonzero(is_line & ~is_offset)]
    if not 1 < len(lines) <= MAX_LINES + 1 or len(values) > MAX_STIFF_ROWS:
        return flexible
    # As in Maronna and Yohai's M-S estimate, L1 settles the offsets, since a random subset would miss some level.
    is_stiff = is_line | is_offset
    coefficients = np.zeros(design.shape[1])
    stiff_design = design[:, is_stiff]
    if is_offset.sum() > 1:
        start = least_absolute(stiff_design, values, is_line[is_stiff], least)
        coefficients[is_stiff] = start.coefficients
    standard_residuals = (values - design @ coefficients) / start.deviations
    standard_lines = design[:, lines] / start.deviations[:, None]
    trimmed = least_trimmed_squares(standard_lines, standard_residuals, N_SUBSETS, 2, np.random.default_rng(0))
    coefficients[lines] += trimmed.coefficients[trimmed.losses.argmin()]
    stiff_start = RegressionFit(design @ coefficients, start.deviations, coefficients[is_stiff])
    stiff = _bisquare(stiff_design, values, stiff_start, least)
    if np.log(stiff.deviations / flexible.deviations).sum() > COLUMN_COST * (~is_stiff).sum():
        return flexible
    coefficients[is_stiff] = stiff.coefficients
    return stiff._replace(coefficients=coefficients)


def line_columns(terms: np.ndarray) -> np.ndarray:
    """Return the mask of the columns that are a term by themselves, as a line is and a curve is not."""
    return np.bincount(terms)[terms] == 1
