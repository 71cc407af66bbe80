"""How the healthy centre and spread, and the share of pathological results, change with a context such as age.

The mixture keeps its shape. It is shifted, stretched and reweighted by three penalised regressions on one design.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, logit

from bayesad.posterior.healthy.mixture import Healthy, Results, Shape
from bayesad.stats.logistic import evidence_variances

# The prior deviations of a term's whole effect start at these: of the centre, of the log spread and of the log odds.
PRIOR_DEVIATIONS = np.array([0.3, 0.07, 0.3])
# Those deviations are learnt from the data, and the stated one counts as this many coefficients.
PRIOR_WORTH = 0.05
MAX_STEPS = 25
# The likelihood's slopes are taken by differences over this step.
DIFFERENCE = 1e-4
# An exact result is given this width in deviations, so that a difference of probabilities stands for its density.
MIN_WIDTH = 1e-3


@dataclass(frozen=True)
class Centiles:
    """The posterior of the (3, b) coefficients, with their covariance. The centre is in deviations of `scale`."""

    scale: Healthy
    coefficients: np.ndarray
    covariance: np.ndarray

    @classmethod
    def fit(cls, results: Results, design: np.ndarray, terms: np.ndarray, scale: Healthy, shape: Shape) -> Self:
        """Fit by Fisher scoring, with the outer product of the rows' slopes for the information."""
        ends = np.vstack([scale.deviations(end) for end in results])
        ends[1] = np.maximum(ends[1], ends[0] + MIN_WIDTH)
        n_columns = design.shape[1]
        blocks = (terms + (terms.max() + 1) * np.arange(3)[:, None]).ravel()
        sizes = np.bincount(terms, np.mean(design**2, axis=0))
        stated = np.outer(PRIOR_DEVIATIONS**2, 1 / np.maximum(sizes, 0.05)).ravel()
        variances = stated.copy()

        def log_likelihoods(predictors: np.ndarray) -> np.ndarray:
            rates = expit(logit(shape.rate) + predictors[2])
            below = shape._replace(rate=np.minimum(rates, 0.6)).cdf((ends - predictors[0]) * np.exp(-predictors[1]))
            return np.log(np.maximum(below[1] - below[0], 1e-300))

        def objective(coefficients: np.ndarray) -> float:
            penalty = (coefficients.ravel() ** 2 / variances[blocks]).sum() / 2
            return float(log_likelihoods(coefficients @ design.T).sum() - penalty)

        coefficients = _start(scale.deviations(results.middles)[0], design, stated[terms])
        for _ in range(MAX_STEPS):
            predictors = coefficients @ design.T
            now = log_likelihoods(predictors)
            slopes = [(log_likelihoods(predictors + DIFFERENCE * way[:, None]) - now) / DIFFERENCE for way in np.eye(3)]
            scores = np.hstack([slope[:, None] * design for slope in slopes])
            cholesky = cho_factor(scores.T @ scores + np.diag(1 / variances[blocks]))
            step = cho_solve(cholesky, scores.sum(axis=0) - coefficients.ravel() / variances[blocks]).reshape(
                3, n_columns
            )
            before = objective(coefficients)
            while (gain := objective(coefficients + step) - before) < -1e-6:
                step /= 2
            coefficients = coefficients + step
            covariance = cho_solve(cholesky, np.eye(3 * n_columns))
            if gain < 0.1:
                break
            variances = evidence_variances(coefficients.ravel(), covariance, blocks, variances, stated, PRIOR_WORTH)
        return cls(scale, coefficients, covariance)

    def effects(self, design: np.ndarray, coefficients: np.ndarray | None = None) -> np.ndarray:
        """Return how far the centre and the log spread lie from their averages, for (..., 3, b) coefficients."""
        coefficients = self.coefficients if coefficients is None else coefficients
        return np.moveaxis(coefficients[..., :2, 1:] @ design[:, 1:].T, -2, 0)

    def to_average(self, values: np.ndarray, design: np.ndarray) -> np.ndarray:
        """Return the values that would be at the same centiles in the average context."""
        shift, log_stretch = self.effects(design)
        centre = self.coefficients[0, 0]
        return self.scale.values(centre + (self.scale.deviations(values) - centre - shift) * np.exp(-log_stretch))[0]

    def from_average(self, values: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Undo that for (draws, 1) values, with a draw of the coefficients for each. The result is (draws, rows)."""
        shift, log_stretch = self.effects(design, self.draws(len(values), rng))
        centre = self.coefficients[0, 0]
        return self.scale.values(centre + shift + (self.scale.deviations(values) - centre) * np.exp(log_stretch))

    def draws(self, size: int, rng: np.random.Generator) -> np.ndarray:
        drawn = rng.multivariate_normal(self.coefficients.ravel(), self.covariance, size, method="cholesky")
        return drawn.reshape(size, *self.coefficients.shape)


def _start(deviations: np.ndarray, design: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Start the centre and the spread from ridge regressions of winsorised values."""
    solver = np.linalg.solve(design.T @ design + np.diag(1 / variances), design.T)
    deviations = np.clip(deviations, *np.quantile(deviations[np.isfinite(deviations)], [0.01, 0.99]))
    centre = solver @ deviations
    for _ in range(5):
        residuals = deviations - design @ centre
        spread = np.median(np.abs(residuals)) / 0.8 + 1e-3
        centre += solver @ np.clip(residuals, -spread, spread)
    log_spread = solver @ np.log(np.abs(residuals) / spread + 0.3)
    log_spread[0] = np.log(spread)
    return np.array([centre, log_spread, np.zeros(len(centre))])
