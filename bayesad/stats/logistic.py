"""Bayesian logistic regression by Laplace's approximation, with a learnt prior variance for each block of features.

scikit-learn's fit has no offset, one penalty for all weights, and no posterior covariance.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit


@dataclass(frozen=True)
class LogisticFit:
    """The posterior mean and covariance of the weights, and each row's log odds had it been left out."""

    mean: np.ndarray
    covariance: np.ndarray
    left_out: np.ndarray


def fit_logistic(
    features: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    blocks: np.ndarray,
    stated: np.ndarray,
    worth: float,
    rounds: int,
) -> LogisticFit:
    """logit P(label) = offset + features @ weights. Block b's weights are Normal(0, v); v starts at stated[b].

    That guess is `worth` so many well-determined weights, and is revised `rounds` - 1 times.
    """
    mean = np.zeros(features.shape[1])
    variances = stated.copy()

    def loss(weights: np.ndarray) -> float:
        odds = offsets + features @ weights
        return (np.logaddexp(0, odds) - labels * odds).sum() + (weights**2 / variances[blocks]).sum() / 2

    for round_ in range(rounds):
        for _ in range(20):
            chances = expit(offsets + features @ mean)
            curvatures = chances * (1 - chances)
            rooted = features * np.sqrt(curvatures)[:, None]
            factor = cho_factor(rooted.T @ rooted + np.diag(1 / variances[blocks]))
            step = cho_solve(factor, features.T @ (labels - chances) - mean / variances[blocks])
            before = loss(mean)
            while loss(mean + step) > before + 1e-9:
                step /= 2
            mean = mean + step
            if before - loss(mean) < 0.05:
                break
        covariance = cho_solve(factor, np.eye(len(mean)))
        if round_ < rounds - 1:
            # MacKay's evidence update, held near the stated variance until the labels say otherwise.
            determined = np.bincount(blocks, 1 - covariance.diagonal() / variances[blocks], len(stated))
            variances = (np.bincount(blocks, mean**2, len(stated)) + worth * stated) / (determined + worth)
    odds = offsets + features @ mean
    spread = ((features @ covariance) * features).sum(axis=1)
    return LogisticFit(
        mean, covariance, odds - spread * (labels - expit(odds)) / np.maximum(1 - curvatures * spread, 0.05)
    )
