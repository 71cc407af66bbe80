"""Bayesian logistic regression by Laplace's approximation, with a learnt prior variance for each block of features.

scikit-learn's fit has no offset, one penalty for all weights, and no posterior covariance.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit


@dataclass(frozen=True)
class LogisticFit:
    """The posterior mean and covariance of the weights, and each row's approximate leave-one-out log odds."""

    mean: np.ndarray
    covariance: np.ndarray
    left_out: np.ndarray


def evidence_variances(
    mean: np.ndarray,
    covariance: np.ndarray,
    blocks: np.ndarray,
    variances: np.ndarray,
    stated: np.ndarray,
    worth: float,
) -> np.ndarray:
    """Return MacKay's update of the blocks' prior variances, held near the stated ones until the data say otherwise."""
    determined = np.bincount(blocks, 1 - covariance.diagonal() / variances[blocks], len(stated))
    return (np.bincount(blocks, mean**2, len(stated)) + worth * stated) / (determined + worth)


def fit_logistic(
    features: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    blocks: np.ndarray,
    stated: np.ndarray,
    worth: float,
    rounds: int,
    trials: np.ndarray | float = 1.0,
) -> LogisticFit:
    """Fit logit P(label) = offset + features @ weights, by Newton's method.

    `blocks` gives each feature's block. The weights of block b have the prior Normal(0, v), where v starts at
    `stated[b]` and is re-estimated `rounds` - 1 times. The stated variance counts as much as `worth` well-determined
    weights. With `trials`, each label is a count of successes.
    """
    mean = np.zeros(features.shape[1])
    variances = stated.copy()

    def loss(weights: np.ndarray) -> float:
        log_odds = offsets + features @ weights
        return (trials * np.logaddexp(0, log_odds) - labels * log_odds).sum() + (
            weights**2 / variances[blocks]
        ).sum() / 2

    for round_ in range(rounds):
        for _ in range(20):
            probabilities = expit(offsets + features @ mean)
            curvatures = trials * probabilities * (1 - probabilities)
            weighted = features * np.sqrt(curvatures)[:, None]
            cholesky = cho_factor(weighted.T @ weighted + np.diag(1 / variances[blocks]))
            step = cho_solve(cholesky, features.T @ (labels - trials * probabilities) - mean / variances[blocks])
            last_loss = loss(mean)
            while loss(mean + step) > last_loss + 1e-9:
                step /= 2
            mean = mean + step
            if last_loss - loss(mean) < 0.05:
                break
        covariance = cho_solve(cholesky, np.eye(len(mean)))
        if round_ < rounds - 1:
            variances = evidence_variances(mean, covariance, blocks, variances, stated, worth)
    log_odds = offsets + features @ mean
    log_odds_variances = ((features @ covariance) * features).sum(axis=1)
    left_out = log_odds - log_odds_variances * (labels - trials * expit(log_odds)) / np.maximum(
        1 - curvatures * log_odds_variances, 0.05
    )
    return LogisticFit(mean, covariance, left_out)
