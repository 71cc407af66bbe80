"""Regression of a column's centre and spread on its context, robust to outliers and partly pooled."""

import numpy as np
from scipy.special import log_ndtr

from bayesad.stats.robust.regression import gram_root, is_spiked, line_columns, posterior, resistant_fit

# A row counts fully within the first of these many deviations, and not at all beyond the second.
REACH = 2.0
REJECTED = 5.0
# The spread is found from squares capped at CAP. For a Gaussian, so weighted, those have the given mean, which grows
# with the log variance at the given slope.
CAP = 2.0**2
MEAN_CAPPED_SQUARE = 0.8893
SLOPE_OF_CAPPED = 0.6488
# A term is kept only if it raises the log evidence by this much.
MIN_EVIDENCE = 3.0
# No line's prior variance falls below this many squared standard errors. The rows cannot rule out so small an effect,
# and it counts where a context is extrapolated.
UNSEEN_EFFECT = 4.0
MAX_ROUNDS = 12
TOLERANCE = 0.05


def _ridge(
    root: np.ndarray, terms: np.ndarray, variances: np.ndarray, least: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean of the coefficients, and a factor of their covariance, from the `gram_root` of the rows.

    The coefficients of one term share a prior variance. `variances` is updated in place by MacKay's evidence rule, so
    a term that the data do not support shrinks to `least`, and a small group is pooled only as far as groups are alike.
    """
    for _ in range(4):
        mean, factor = posterior(root, variances[terms])
        determined = np.maximum(1 - (factor**2).sum(axis=1) / variances[terms], 1e-9)
        totals = np.bincount(terms, determined)
        ratios = np.bincount(terms, mean**2) / totals / variances
        # That rule is slow to shrink a weak term, which Fisher scoring is not.
        scored = np.maximum(1 + (ratios - 1) * totals / np.bincount(terms, determined**2), 0.1)
        variances[1:] = np.clip(variances * np.where(ratios < 1, np.minimum(ratios, scored), ratios), least, 1e12)[1:]
    return mean, factor


def _pruned(root: np.ndarray, terms: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `_ridge`, without the terms that lack clear evidence."""
    kept = variances.copy()
    mean, factor = posterior(root, kept[terms])
    for term in reversed(range(1, len(variances))):
        own = terms == term
        axes, sizes, _ = np.linalg.svd(factor[own], full_matrices=False)
        # The Savage-Dickey ratio: how much less density the posterior has at zero than the prior.
        if (((mean[own] @ axes / sizes) ** 2 + np.log(sizes**2 / kept[term])) / 2).sum() < MIN_EVIDENCE:
            kept[term] = 1e-30
            mean, factor = posterior(root, kept[terms])
    return mean, factor


def fit_centre_and_spread(
    design: np.ndarray, terms: np.ndarray, values: np.ndarray, censoring: np.ndarray, least: float, cautious: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """RegressionFit values ~ Normal(design @ centre, exp(design @ spread)²), on the models' scale.

    `terms` numbers the term of each column of `design`; term 0 is the intercept. `least` is a floor on the spread.
    From a high-breakdown start, each row is weighted by how well the others predict it, so an outlier shapes neither
    centre nor spread. The spread keeps only terms with clear evidence, lest a context rich in anomalies pass for a wide
    one; if `cautious`, so does the centre.
    Returns the coefficients of the centre, their covariance, and the coefficients of the log spread.
    """
    n_terms = terms.max() + 1
    fitted, deviation, coefficients = resistant_fit(design, values, line_columns(terms), least)
    centre_variances = np.bincount(terms, coefficients**2) / np.bincount(terms) + np.median(deviation) ** 2
    centre_variances[0] += 100
    spread_variances = np.r_[100.0, np.full(n_terms - 1, 0.1 + np.log(deviation).var())]
    floors = np.where(np.bincount(terms) == 1, UNSEEN_EFFECT, 1e-3) / len(values)
    target, unresolved = _expected(values, censoring, fitted, deviation)
    z = (target - fitted) / deviation
    # Beside a spike, rejection would narrow the spread onto it. Far rows then count, capped, in the spread.
    min_weight = float(is_spiked(values))
    for count in range(MAX_ROUNDS):
        weights = np.clip((REJECTED - np.abs(z)) / (REJECTED - REACH), 0, 1) ** 2
        centre_root = gram_root(design, target, weights / deviation**2)
        centre, factor = _ridge(centre_root, terms, centre_variances, floors * deviation.min() ** 2)
        moved = (design @ centre - fitted) / deviation
        fitted = design @ centre
        doubt = ((design @ factor) ** 2).sum(axis=1) / deviation**2
        unexplained = np.maximum(1 - weights * doubt, 1e-3)
        # Each residual as the fit without its row would leave it, in the deviations of that prediction.
        z = (target - fitted) / deviation / np.sqrt(unexplained * (unexplained + doubt))
        squares = z**2 + (least / deviation) ** 2 + unresolved
        pushes = (np.minimum(squares, CAP) - MEAN_CAPPED_SQUARE) / (2 * SLOPE_OF_CAPPED)
        precisions = (
            np.maximum(weights, min_weight) * unexplained / (1 + doubt * (1 - weights)) / max(pushes.var(), 0.5)
        )
        spread_root = gram_root(design, np.log(deviation) + pushes, precisions)
        spread, _ = _ridge(spread_root, terms, spread_variances, 1e-5)
        change = np.clip(design @ spread, np.log(least), 25) - np.log(deviation)
        deviation = deviation * np.exp(change)
        z = z / np.exp(change)
        target, unresolved = _expected(values, censoring, fitted, deviation)
        if count >= 2 and max(np.abs(change).max() / 4, change.std(), moved.std()) < TOLERANCE:
            break
    if cautious:
        centre, factor = _pruned(centre_root, terms, centre_variances)
    return centre, factor @ factor.T, _pruned(spread_root, terms, spread_variances)[0]


def _expected(
    values: np.ndarray, censoring: np.ndarray, centre: np.ndarray, deviation: np.ndarray
) -> tuple[np.ndarray, np.ndarray | float]:
    """Censored cells at their expected values, and the share of the variance that stays unresolved in each."""
    if not censoring.any():
        return values, 0.0
    z = np.clip(censoring * (centre - values) / deviation, -30, 30)
    hazard = np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
    return np.where(censoring, centre + censoring * deviation * hazard, values), np.abs(censoring) * (
        1 - hazard * (hazard + z)
    )
