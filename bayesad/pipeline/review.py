"""Which rows are worth a person's time, and how unsure each probability is."""

import numpy as np
from scipy.special import entr

from bayesad.posterior.probabilities import TwoGroupsPosterior

# Past this many picks, the rest of a list is simply the highest rows.
MAX_DESIGNED = 100


def most_informative(
    chances: np.ndarray, n_known: int, is_offered: np.ndarray, is_target: np.ndarray, count: int
) -> list[int]:
    """Pick rows by greedy Bayesian design: each removes the most variance from the target rows' probabilities.

    `chances` is (rows, hypotheses), and the first `n_known` rows are labelled or picked already. The update is the best
    linear one. Variances are on the arcsine scale, where small probabilities count too.
    """
    rows = np.union1d(np.arange(n_known), np.flatnonzero(is_offered)).astype(int)
    means = chances.mean(axis=1, keepdims=True)
    noise = (chances * (1 - chances)).mean(axis=1)[rows] + 1e-9
    centred = (chances - means) / np.sqrt(chances.shape[1])
    targets = (centred / np.sqrt(means * (1 - means) + 1e-9))[is_target]
    covariance = centred[rows] @ centred[rows].T
    cross_covariance = targets @ centred[rows].T
    picks: list[int] = []
    for step in range(min(n_known + min(count, MAX_DESIGNED), len(rows))):
        variances = covariance.diagonal() + noise
        gains = (cross_covariance**2).sum(axis=0) / variances
        gains[picks] = -1
        pick = step if step < n_known else int(gains.argmax())
        picks.append(pick)
        update = covariance[pick] / variances[pick]
        cross_covariance = cross_covariance - np.outer(cross_covariance[:, pick], update)
        covariance = covariance - np.outer(covariance[pick], update)
    return rows[picks[n_known:]].tolist()


def _entropy_in_bits(probability: np.ndarray) -> np.ndarray:
    return (entr(probability) + entr(1 - probability)) / np.log(2)


def split_uncertainty(
    posterior: TwoGroupsPosterior, scores: np.ndarray, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Split the entropy of each row's label, in bits, into what more data would remove and what would stay."""
    inherent_on_grid = _entropy_in_bits(posterior.probability_draws()).mean(axis=0)
    # Three Gauss-Hermite points carry the score's own error.
    points = scores + np.sqrt(3) * np.outer([-1, 0, 1], errors)
    weights = np.array([1, 4, 1]) / 6
    inherent = weights @ np.interp(points, posterior.scores, inherent_on_grid)
    return np.maximum(_entropy_in_bits(weights @ posterior.probability(points)) - inherent, 0), inherent
