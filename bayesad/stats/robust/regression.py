"""A quick regression that outliers cannot bend. Transforms, steps and the context's regression start from it."""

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
# The share of tied rows that makes a spike, and the floor on the deviation of such a column, on the models' scale.
SPIKE_SHARE = 0.3
SPIKE_DEVIATION = 0.3
# What each column of a flexible fit must gain, in nats, for it to be preferred to straight lines.
COLUMN_COST = 2.0


class RegressionFit(NamedTuple):
    """The (n,) centres and deviations of a regression, and its (b,) coefficients."""

    centres: np.ndarray
    deviations: np.ndarray
    coefficients: np.ndarray


def triangle(matrix: np.ndarray) -> np.ndarray:
    """R of the QR decomposition."""
    return np.triu(dgeqrf(matrix)[0][: matrix.shape[1]])


def _is_uneven(precisions: np.ndarray) -> bool:
    """Whether the normal equations, which are quicker than QR, would lose a wide group beside a very narrow one."""
    return bool(np.count_nonzero(precisions < 1e-7 * precisions.max()) > np.count_nonzero(precisions == 0))


def gram_root(design: np.ndarray, values: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """All that weighted least squares needs of the rows, in at most b + 1 of them."""
    weighted = np.column_stack([design, values]) * np.sqrt(precisions)[:, None]
    if _is_uneven(precisions):
        return triangle(weighted)
    gram = weighted.T @ weighted
    gram.flat[:: len(gram) + 1] *= 1 + 1e-12
    gram.flat[:: len(gram) + 1] += 1e-30
    return np.linalg.cholesky(gram).T


def posterior(root: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients' mean, and a factor F of their covariance FF', under independent priors with these variances."""
    b = len(variances)
    upper = triangle(np.vstack([root, np.eye(b, b + 1) / np.sqrt(variances)[:, None]]))
    factor = dtrtri(upper[:b, :b])[0]
    return factor @ upper[:b, b], factor


def least_squares(design: np.ndarray, values: np.ndarray, precisions: np.ndarray) -> np.ndarray:
    """Weighted least squares, with a ridge that only settles collinear columns."""
    if _is_uneven(precisions):
        return posterior(gram_root(design, values, precisions), np.full(design.shape[1], 1e8 / precisions.min()))[0]
    weighted = design * np.sqrt(precisions)[:, None]
    gram = weighted.T @ weighted
    gram.flat[:: len(gram) + 1] += 1e-13 * gram.trace()
    return np.linalg.solve(gram, (precisions * values) @ design)


def offset_columns(design: np.ndarray) -> np.ndarray:
    """Which columns mark a group of rows: the intercept, levels and steps. Unknown contexts give a third value."""
    return ((design == design.max(axis=0)) | (design == design.min(axis=0)) | (design == 0)).mean(axis=0) > 0.9


def is_spiked(values: np.ndarray) -> bool:
    """Whether one value is so common, as no sun is at night, that a fit could match it and reject the other rows."""
    return bool(np.unique(values, return_counts=True)[1].max() > SPIKE_SHARE * len(values))


def _floor(values: np.ndarray, least: float) -> float:
    return max(least, SPIKE_DEVIATION) if is_spiked(values) else least


def spread_smoother(design: np.ndarray, is_line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (n, g) columns that a log spread may follow (offsets, and the ranks of lines), and their (g, n) solver."""
    is_offset = offset_columns(design)
    columns = design[:, is_offset]
    if len(design) >= MIN_ROWS_FOR_FAN:
        columns = np.hstack(
            [columns, scipy.stats.rankdata(design[:, is_line & ~is_offset], axis=0) / len(design) - 0.5]
        )
    return columns, np.linalg.solve(columns.T @ columns + LOG_VARIANCE / 4 * np.eye(columns.shape[1]), columns.T)


def least_absolute(design: np.ndarray, values: np.ndarray, is_line: np.ndarray, least: float) -> RegressionFit:
    """L1 regression, which leaves no group behind. The deviation follows groups and lines if it clearly does."""
    groups, solver = spread_smoother(design, is_line)
    least = _floor(values, least)
    sizes = np.maximum(np.abs(values - np.median(values)), least)
    deviations = np.full(len(values), upper_median(sizes))
    # Each round brings a narrow group's centre a few times closer, so the rounds go on while a deviation falls.
    for count in range(40):
        coefficients = least_squares(design, values, 1 / (np.maximum(sizes, 0.3 * deviations) * deviations))
        sizes = np.maximum(np.abs(values - design @ coefficients), least)
        # Harvey's regression of log |residual| crosses orders of magnitude in one step.
        logs = np.log(np.maximum(sizes, 0.05 * deviations))
        logs = groups @ (solver @ (logs - logs.mean()))
        shape = np.exp(logs * (logs @ logs > LOG_VARIANCE * (2 * groups.shape[1] + 8)))
        before = deviations
        deviations = np.maximum(shape * upper_median(sizes / shape) / NORMAL_QUARTILE, least)
        if count >= 3 and (deviations > 0.93 * before).all():
            break
    return RegressionFit(design @ coefficients, deviations, coefficients)


def _bisquare(design: np.ndarray, values: np.ndarray, start: RegressionFit, least: float) -> RegressionFit:
    """A few steps of the MM-estimate. A row that is left out holds its fit where it was, so no group can drift."""
    centres, deviations, coefficients = start
    for step in range(4):
        z = (values - centres) / deviations
        scale = max(m_scale(z, design.shape[1]), least / deviations.max())
        if step < 3:
            weights = np.maximum(1 - (z / (MM_TUNING * scale)) ** 2, 0) ** 2
            pulls = weights * (values - centres) / (weights + 1e-3)
            coefficients = coefficients + least_squares(design, pulls, (weights + 1e-3) / deviations**2)
            centres = design @ coefficients
    return RegressionFit(centres, np.maximum(scale * deviations, least), coefficients)


class TrimmedFits(NamedTuple):
    """By start: the (b,) coefficients, the largest residual kept, and the trimmed sum of squares."""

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
        sizes = np.abs(values - coefficients @ design.T)
        cutoffs = np.quantile(sizes, min(0.5 + b / n / 2, 1), axis=1)
        is_kept = sizes <= cutoffs[:, None]
    return TrimmedFits(coefficients, cutoffs, (sizes**2).sum(axis=1, where=is_kept))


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
    """The better of two MM-estimates: all of the (n, b) design from an L1 start, or its lines and offsets from LTS.

    The first follows curves. The second withstands a run of outliers, and those at the edge of the context, which a
    curve would chase. `is_line` marks the straight columns, column 0 is the intercept, and `least` floors the spread.
    """
    least = _floor(values, least)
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
    stiff = _bisquare(
        stiff_design, values, RegressionFit(design @ coefficients, start.deviations, coefficients[is_stiff]), least
    )
    if np.log(stiff.deviations / flexible.deviations).sum() > COLUMN_COST * (~is_stiff).sum():
        return flexible
    coefficients[is_stiff] = stiff.coefficients
    return stiff._replace(coefficients=coefficients)


def line_columns(terms: np.ndarray) -> np.ndarray:
    """Which columns are a term by themselves, as a line is and a curve is not."""
    return np.bincount(terms)[terms] == 1
