"""Choosing a threshold for a Pareto tail, and finding the clusters among its exceedances."""

import numpy as np
import pandas as pd

from bayesad.stats.extremes.pareto import ParetoPrior, log_survival, sample_pareto
from bayesad.stats.robust.regression import quantile_regression

MIN_EXCEEDANCES = 10
# The scan starts with a quarter of the values as exceedances, at most MAX_SCANNED, and ends with MIN_SCANNED.
MAX_SCANNED = 2000
MIN_SCANNED = 30
SCAN_STEPS = 16
# About the 5% point of the Anderson-Darling statistic for a Pareto whose parameters were estimated.
MAX_ANDERSON_DARLING = 1.0
# Exceedances are clustered if their extremal index is below this, and clearly below 1.
CLUSTERED = 0.8
# Past this share of the values, clusters run into each other, so a very short tail of their peaks is not believed.
MAX_CLUSTERED_SHARE = 0.05
SHORT_TAIL = -0.3


def anderson_darling(survivals: np.ndarray) -> float:
    """Return the Anderson-Darling statistic of a sample, given its fitted survival probabilities."""
    u = np.clip(np.sort(survivals), 1e-12, 1 - 1e-12)
    return float(-len(u) - np.mean((2 * np.arange(len(u)) + 1) * (np.log(u) + np.log1p(-u[::-1]))))


def threshold_leaving(ordered: np.ndarray, count: int) -> float:
    """A threshold with at least `count` values above it, halfway between two values so that rounding biases nothing."""
    first_above = ordered[-min(count, len(ordered))]
    below = ordered[ordered < first_above]
    return float((first_above + below[-1]) / 2 if len(below) else first_above)


def is_sorted(values: np.ndarray) -> bool:
    """Return whether the values are nearly sorted, and so have lost the order that shows clusters and trends."""
    steps = np.diff(values[~np.isnan(values)])
    return bool(max((steps >= 0).mean(), (steps <= 0).mean()) > 0.98 and np.count_nonzero(steps) > 0.02 * len(steps))


def peaks_over(values: np.ndarray, threshold: float, run_length: int | None) -> tuple[np.ndarray, int, float]:
    """Decluster the exceedances, and return the peaks' positions, the run length and the extremal index.

    If `run_length` is None, it is chosen from the extremal index.
    """
    positions = np.flatnonzero(values > threshold)
    has_lost_order = (np.diff(positions) == 1).mean() > 0.9 and is_sorted(values)
    index = 1.0 if has_lost_order else extremal_index(positions)
    if run_length is None:
        run_length = run_length_for(positions) if index < 1 else 0
    return cluster_peaks(positions, values, run_length), run_length, index


def _at_mean_scale(excesses: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Rescale each excess to the scale at the covariates' means.

    The scale is fitted by an exponential regression with a log link, and a standard normal prior on its slopes.
    """
    prior_precision = np.diag(np.arange(design.shape[1]) > 0)
    coefficients = np.eye(design.shape[1])[0] * np.log(excesses.mean())
    for _ in range(25):
        score = (
            design.T @ (np.minimum(excesses * np.exp(-design @ coefficients), 5) - 1) - prior_precision @ coefficients
        )
        coefficients = coefficients + np.linalg.solve(design.T @ design + prior_precision, score) / 2
    return excesses * np.exp(-design[:, 1:] @ coefficients[1:])


def scan_thresholds(
    values: np.ndarray,
    prior: ParetoPrior,
    run_length: int | None,
    rng: np.random.Generator,
    design: np.ndarray | None = None,
) -> pd.DataFrame:
    """The mean excess, the posterior of the shape and the misfit of the peaks, for a ladder of rising thresholds.

    With a `design` that acts on the scale, each excess is first brought to the scale at the covariates' means.
    """
    ordered = np.sort(values[~np.isnan(values)])
    most = int(np.clip(len(ordered) / 4, min(MIN_SCANNED, len(ordered) / 2), MAX_SCANNED))
    counts = np.geomspace(max(most, MIN_EXCEEDANCES), max(min(most, MIN_SCANNED), MIN_EXCEEDANCES), SCAN_STEPS)
    rows: list[tuple] = []
    for threshold in np.unique([threshold_leaving(ordered, round(count)) for count in counts]):
        count = np.count_nonzero(ordered > threshold)
        if count < MIN_EXCEEDANCES:
            continue
        peaks, run, _ = peaks_over(values, threshold, run_length)
        if len(peaks) >= MIN_EXCEEDANCES:
            excesses = values[peaks] - threshold
            if design is not None:
                excesses = _at_mean_scale(excesses, design[peaks])
            scale, shape = sample_pareto(excesses, prior, 1000, rng)
            survivals = np.exp(log_survival(excesses[:, None], scale[:200], shape[:200])).mean(axis=1)
            misfit = anderson_darling(survivals)
            standard_error = excesses.std() / np.sqrt(len(excesses))
            shape_quantiles = np.quantile(shape, [0.5, 0.05, 0.95])
            rows.append(
                (threshold, count, len(excesses), excesses.mean(), standard_error, *shape_quantiles, misfit, run)
            )
    names = "threshold exceedances peaks mean_excess mean_excess_se shape shape_lower shape_upper misfit run_length"
    return pd.DataFrame(rows, columns=names.split())


def threshold_slopes(values: np.ndarray, design: np.ndarray, share: float = 0.9) -> np.ndarray:
    """Return the slopes of a quantile regression at `share`, with 0 for the intercept."""
    is_present = ~np.isnan(values)
    return np.r_[0, quantile_regression(design[is_present], values[is_present], share)[1:]]


def largest_apart(values: np.ndarray, r: int, run_length: int) -> np.ndarray:
    """The positions of up to r largest values, each more than `run_length` from the larger ones."""
    remaining = np.nan_to_num(values, nan=-np.inf)
    positions = list[int]()
    while len(positions) < r and remaining.max() > -np.inf:
        top = int(remaining.argmax())
        positions.append(top)
        remaining[max(top - run_length, 0) : top + run_length + 1] = -np.inf
    return np.array(positions, int)


def lowest_fitting(scan: pd.DataFrame, n: int) -> float:
    """The lowest threshold at which a Pareto fits, and whose shape most higher thresholds agree with."""
    is_crowded = (scan["run_length"] > 0) & (scan["exceedances"] > MAX_CLUSTERED_SHARE * n)
    for place, row in enumerate(scan.itertuples()):
        higher = scan.iloc[place:]
        agree = (
            (higher["misfit"] < MAX_ANDERSON_DARLING)
            & higher["shape_lower"].le(row.shape)
            & higher["shape_upper"].ge(row.shape)
        )
        if agree.iloc[0] and agree.mean() >= 0.8 and not (is_crowded.iloc[place] and row.shape < SHORT_TAIL):
            return float(row.threshold)
    return float(scan["threshold"].iloc[-1])


def extremal_index(positions: np.ndarray) -> float:
    """Ferro and Segers' intervals estimator, from the positions of the exceedances: 1 over the mean cluster size."""
    gaps = np.diff(positions).astype(float)
    if gaps.max() <= 2:
        return float(min(1, 2 * gaps.sum() ** 2 / (len(gaps) * (gaps**2).sum())))
    return float(min(1, 2 * (gaps - 1).sum() ** 2 / (len(gaps) * ((gaps - 1) * (gaps - 2)).sum())))


def run_length_for(positions: np.ndarray) -> int:
    """The longest gap that stays within a cluster, or 0 if the exceedances are not clearly clustered."""
    index = extremal_index(positions)
    n = len(positions)
    # For independent values the estimator's standard error is about 1 / sqrt(exceedances).
    if index > min(CLUSTERED, 1 - 2 / np.sqrt(n)):
        return 0
    return int(np.sort(np.diff(positions))[::-1][min(int(index * n), n - 2)])


def cluster_peaks(positions: np.ndarray, values: np.ndarray, run_length: int) -> np.ndarray:
    """The position of the highest value in each cluster of exceedances."""
    clusters = np.r_[0, np.cumsum(np.diff(positions) > run_length)]
    return pd.Series(values[positions], positions).groupby(clusters).idxmax().to_numpy()
