"""Minorities too large or too near to stand out row by row, which may be a second normal state or the anomalies."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from bayesad.calibration.posterior import RatePrior
from bayesad.inference.mixture.clusters import separate_clusters
from bayesad.inference.mixture.density import normalise
from bayesad.inference.mixture.em import VARIANCE_FLOOR
from bayesad.inference.mixture.mixture import Components, Mixture, whitener_of
from bayesad.io.records import saved_as
from bayesad.preprocessing.cells import Cells

MAX_COLUMNS, ITERATIONS = 30, 40
# An overlapping minority must lie this many deviations from the rest, and hold no more than this share of the rows.
MIN_SHIFT, MAX_SHARE = 2.0, 0.15
# It can hardly be told from a skewed column, which is the commoner of the two.
ODDS_AGAINST_SKEW = 0.4
MIN_LOG_ODDS = -4.0


def _shifted_minority(rows: np.ndarray) -> Mixture | None:
    """Two Gaussians with one covariance, the second small, if BIC prefers them to one."""
    n, d = rows.shape
    if n < 50 + 10 * d or not 0 < d <= MAX_COLUMNS:
        return None
    centre = rows.mean(axis=0)
    covariance = np.atleast_2d(np.cov(rows, rowvar=False, ddof=0)) + VARIANCE_FLOOR * np.eye(d)
    z = (rows - centre) @ whitener_of(covariance).T
    # The third moments point towards a minority.
    along = z @ ((z**2).sum(axis=1) @ z)
    members = (along >= np.quantile(along, 0.93)).astype(float)
    for _ in range(ITERATIONS):
        share = np.clip(members.mean(), 1 / n, 0.5)
        shift = members @ z / (n * share * (1 - share))
        # The covariance within the two is the identity less that between them.
        left = max(1 - share * (1 - share) * shift @ shift, 0.01)
        members = expit((z @ shift - (0.5 - share) * shift @ shift) / left + logit(share))
    offset = np.linalg.solve(whitener_of(covariance), shift)
    within = whitener_of(covariance - (1 - left) / max(shift @ shift, 1e-12) * np.outer(offset, offset))
    means = centre + np.outer([-share, 1 - share], offset)
    two = Mixture(np.array([1 - share, share]), means, np.array([within, within]), np.full(2, np.inf))
    one = Mixture(np.ones(1), centre[None], whitener_of(covariance)[None].copy(), np.full(1, np.inf))
    gain = (one.score(Cells.of_numbers(rows)) - two.score(Cells.of_numbers(rows))).sum()
    return two if gain > (d + 1) / 2 * np.log(n) and shift @ shift / left > MIN_SHIFT**2 and share < MAX_SHARE else None


@saved_as("minorities")
@dataclass(frozen=True)
class Minorities:
    """The (K, m) `members` of a mixture that make up each of m minorities, and the log odds that each is anomalous."""

    mixture: Mixture
    members: np.ndarray
    log_odds: np.ndarray

    @classmethod
    def find(cls, clusters: Components, inliers: Cells, plain: float, rate_prior: RatePrior) -> Self | None:
        """Among a table's large `clusters`, or within its only one. Only a plain table's are in doubt."""
        if not isinstance(clusters, Mixture) or len(clusters.weights) == 1:
            complete = inliers.values[inliers.is_exact.all(axis=1)]
            if (odds := np.log(plain * ODDS_AGAINST_SKEW + 1e-300)) < MIN_LOG_ODDS or not (
                two := _shifted_minority(complete)
            ):
                return None
            return cls(two, np.array([[0.0], [1.0]]), np.array([odds]))
        labels = separate_clusters(clusters)
        members = labels[:, None] == np.unique(labels)
        shares = clusters.weights @ members
        # A second normal state may have any share up to a half, and the anomalies have one as the prior of p says.
        odds = np.log(plain / 2 + 1e-300) + rate_prior.log_density(np.minimum(shares, 0.5))
        in_doubt = (shares < shares.max()) & (odds > MIN_LOG_ODDS)
        return cls(clusters, members[:, in_doubt].astype(float), odds[in_doubt]) if in_doubt.any() else None

    def memberships(self, cells: Cells) -> np.ndarray:
        return normalise(self.mixture.log_joint(cells.numbers_only())[0])[0].T @ self.members
