"""Regression of a column's centre and spread on its context, robust to outliers and partly pooled."""

import numpy as np
from scipy.special import log_ndtr

from bayesad.stats.robust.regression import gram_root, is_spiked, line_columns, resistant_fit, ridge_posterior

# A row has full weight within REACH standard deviations, and none beyond REJECTED.
REACH = 2.0
REJECTED = 5.0
# The spread is estimated from squared residuals that are capped at this.
CAP = 2.0**2
# For Gaussian rows with those weights, these are the mean of the capped squares and its slope in the log variance.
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
    """Return the coefficients' posterior mean and a factor of their covariance, from the `gram_root` of the rows.

    The coefficients of one term share a prior variance. `variances` is updated in place by MacKay's evidence rule, so
    a term that the data do not support shrinks to `least`, and a small group is pooled only as far as groups are alike.
    """
    for _ in range(4):
        mean, factor = ridge_posterior(root, variances[terms])
        determined = np.maximum(1 - (factor**2).sum(axis=1) / variances[terms], 1e-9)
        totals = np.bincount(terms, determined)
        ratios = np.bincount(terms, mean**2) / totals / variances
        # That rule is slow to shrink a weak term, which Fisher scoring is not.
        scored = np.maximum(1 + (ratios - 1) * totals / np.bincount(terms, determined**2), 0.1)
        variances[1:] = np.clip(variances * np.where(ratios < 1, np.minimum(ratios, scored), ratios), least, 1e12)[1:]
    return mean, factor


def _pruned(root: np.ndarray, terms: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior as `_ridge` does, after dropping the terms that lack clear evidence."""
    pruned_variances = variances.copy()
    mean, factor = ridge_posterior(root, pruned_variances[terms])
    for term in reversed(range(1, len(variances))):
        in_term = terms == term
        axes, deviations, _ = np.linalg.svd(factor[in_term], full_matrices=False)
        # The Savage-Dickey ratio of the prior's density at zero to the posterior's is the term's Bayes factor.
        log_bayes_factor = (
            ((mean[in_term] @ axes / deviations) ** 2 + np.log(deviations**2 / pruned_variances[term])) / 2
        ).sum()
        if log_bayes_factor < MIN_EVIDENCE:
            pruned_variances[term] = 1e-30
            mean, factor = ridge_posterior(root, pruned_variances[terms])
    return mean, factor


def fit_centre_and_spread(
    design: np.ndarray, terms: np.ndarray, values: np.ndarray, censoring: np.ndarray, least: float, cautious: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit values ~ Normal(design @ centre, exp(design @ spread)²), on the models' scale.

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
    target, unresolved = _impute_censored(values, censoring, fitted, deviation)
    z = (target - fitted) / deviation
    # Beside a spike, rejection would narrow the spread onto it. Far rows then count, capped, in the spread.
    min_weight = float(is_spiked(values))
    for iteration in range(MAX_ROUNDS):
        weights = np.clip((REJECTED - np.abs(z)) / (REJECTED - REACH), 0, 1) ** 2
        centre_root = gram_root(design, target, weights / deviation**2)
        centre, factor = _ridge(centre_root, terms, centre_variances, floors * deviation.min() ** 2)
        centre_change = (design @ centre - fitted) / deviation
        fitted = design @ centre
        fit_variance = ((design @ factor) ** 2).sum(axis=1) / deviation**2
        unexplained = np.maximum(1 - weights * fit_variance, 1e-3)
        # These are leave-one-out residuals, in standard deviations of the leave-one-out prediction.
        z = (target - fitted) / deviation / np.sqrt(unexplained * (unexplained + fit_variance))
        squares = z**2 + (least / deviation) ** 2 + unresolved
        # The log spread takes one step of Fisher scoring, as a regression on these working residuals.
        working_residuals = (np.minimum(squares, CAP) - MEAN_CAPPED_SQUARE) / (2 * SLOPE_OF_CAPPED)
        precisions = (
            np.maximum(weights, min_weight)
            * unexplained
            / (1 + fit_variance * (1 - weights))
            / max(working_residuals.var(), 0.5)
        )
        spread_root = gram_root(design, np.log(deviation) + working_residuals, precisions)
        spread, _ = _ridge(spread_root, terms, spread_variances, 1e-5)
        spread_change = np.clip(design @ spread, np.log(least), 25) - np.log(deviation)
        deviation = deviation * np.exp(spread_change)
        z = z / np.exp(spread_change)
        target, unresolved = _impute_censored(values, censoring, fitted, deviation)
        if (
            iteration >= 2
            and max(np.abs(spread_change).max() / 4, spread_change.std(), centre_change.std()) < TOLERANCE
        ):
            break
    if cautious:
        centre, factor = _pruned(centre_root, terms, centre_variances)
    return centre, factor @ factor.T, _pruned(spread_root, terms, spread_variances)[0]


def _impute_censored(
    values: np.ndarray, censoring: np.ndarray, centre: np.ndarray, deviation: np.ndarray
) -> tuple[np.ndarray, np.ndarray | float]:
    """Return the values with censored cells at their expectations, and the share of the variance left in each."""
    if not censoring.any():
        return values, 0.0
    z = np.clip(censoring * (centre - values) / deviation, -30, 30)
    hazard = np.exp(-(z**2) / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
    expected = np.where(censoring, centre + censoring * deviation * hazard, values)
    unresolved = np.abs(censoring) * (1 - hazard * (hazard + z))
    return expected, unresolved
