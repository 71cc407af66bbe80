"""Calibration from a clean reference.

Held-out scores give p-values that are uniform for normal rows, whatever the model's faults. Their normal quantiles z
are N(0, 1) under F0, and F1 is a mixture of shifted normals and of F0 beyond an edge, with weights that are learnt from
the batch along with p.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, log_ndtr, ndtri, softmax

from bayesad.calibration.evidence import Evidence, rate_from_normal
from bayesad.calibration.null import Null
from bayesad.inference.smc import PARTICLES, sample_posterior
from bayesad.storage import stored

SHIFTS = np.array([1.0, 2.0, 3.0, 4.0, 6.0])
# Where normal rows have a long tail, anomalies crowd just past some z. These are such edges, and how soft each is.
EDGES, SOFTNESS = np.array([1.5, 2.0, 2.4, 2.8, 3.2, 3.6]), 0.1
N_KINDS = len(SHIFTS) + len(EDGES)
# The prior deviation of the kinds' log weights. It is wide because a batch's anomalies tend to be of one strength.
WEIGHT_SPREAD = 3.0
Z_GRID = np.linspace(-3, 8, 111)


def ratios_by_kind(null: Null) -> tuple[np.ndarray, np.ndarray]:
    """Scores at even steps of z, and the likelihood ratio there of each shift and then each edge."""
    scores = np.unique(np.interp(-log_ndtr(-Z_GRID), -null.log_p_values, null.scores))
    z = np.clip(-ndtri(null.p_value(scores)), Z_GRID[0], Z_GRID[-1])
    masses = expit((Z_GRID - EDGES[:, None]) / SOFTNESS) @ softmax(-(Z_GRID**2) / 2)
    beyond = expit((z - EDGES[:, None]) / SOFTNESS) / masses[:, None]
    return scores, np.vstack([np.exp(SHIFTS[:, None] * z - SHIFTS[:, None] ** 2 / 2), beyond])


def _weights(particles: np.ndarray) -> np.ndarray:
    return softmax(WEIGHT_SPREAD * particles[:, 1:], axis=1)


def _evidence(null: Null, particles: np.ndarray, prior_rate: float) -> Evidence:
    scores, ratios = ratios_by_kind(null)
    return Evidence(scores, np.log(_weights(particles) @ ratios), rate_from_normal(particles[:, 0], prior_rate))


@stored
@dataclass(frozen=True)
class ReferenceCalibration:
    """`evidence` is the prior: what a row's score says before any batch is seen."""

    null: Null
    evidence: Evidence
    prior_rate: float

    @classmethod
    def fit(cls, held_out: np.ndarray, prior_rate: float, rng: np.random.Generator) -> Self:
        null = Null.fit(held_out, rng)
        return cls(null, _evidence(null, rng.standard_normal((PARTICLES, 1 + N_KINDS)), prior_rate), prior_rate)

    def given_batch(self, counts: np.ndarray, rng: np.random.Generator) -> Evidence:
        _, ratios = ratios_by_kind(self.null)
        ratios, counts = ratios[:, counts > 0], counts[counts > 0]
        # Two samples are being compared, so a batch cannot count for more rows than the reference has.
        power = self.null.size / (self.null.size + counts.sum())

        def log_likelihood(particles: np.ndarray) -> np.ndarray:
            rate = rate_from_normal(particles[:, :1], self.prior_rate)
            return power * np.log(1 - rate + rate * (_weights(particles) @ ratios)) @ counts

        return _evidence(self.null, sample_posterior(log_likelihood, 1 + N_KINDS, rng), self.prior_rate)
