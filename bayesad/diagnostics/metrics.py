"""Measures of calibration, ranking and decisions against known outcomes, with weights for the bootstrap."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

BINS = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1])
# Log loss and slope treat more extreme probabilities as this, so that one sure mistake does not make them infinite.
SUREST = 1e-6


def bin_of(probabilities: np.ndarray) -> np.ndarray:
    return np.searchsorted(BINS[1:-1], probabilities, side="right")


def _calibration_slope(odds: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """The slope of a logistic regression on the stated log odds. A slight ridge keeps it finite if they separate."""
    design, prior = np.c_[np.ones(len(odds)), odds], np.array([0.0, 1.0])
    line = np.array([logit(np.clip(weights @ labels / weights.sum(), SUREST, 1 - SUREST)), 0.0])
    for _ in range(30):
        chances = expit(design @ line)
        curvature = (design.T * weights * chances * (1 - chances)) @ design + 0.01 * np.eye(2)
        step = np.linalg.solve(curvature, design.T @ (weights * (labels - chances)) - 0.01 * (line - prior))
        line += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-6:
            break
    return float(line[1])


@dataclass(frozen=True)
class Outcomes:
    """Labels of 0 and 1, with one method's scores, flags and, if it has them, probabilities."""

    labels: np.ndarray
    scores: np.ndarray
    flags: np.ndarray
    probabilities: np.ndarray | None

    def __getitem__(self, rows: np.ndarray) -> "Outcomes":
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return Outcomes(self.labels[rows], self.scores[rows], self.flags[rows], probabilities)

    @cached_property
    def _ranks(self) -> np.ndarray:
        return np.unique(-self.scores, return_inverse=True)[1]

    def counts_above(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Anomalies and normal rows at or above each distinct score, from the top, after a leading zero."""
        hits, false = (
            np.r_[0, np.bincount(self._ranks, weights * own).cumsum()] for own in (self.labels, 1 - self.labels)
        )
        return hits, false

    def measure(self, weights: np.ndarray) -> dict[str, float]:
        labels, (hits, false) = self.labels, self.counts_above(weights)
        found, flagged, total = weights @ (labels * self.flags), weights @ self.flags, weights.sum()
        with np.errstate(divide="ignore", invalid="ignore"):
            measures = {
                "AUROC": np.trapezoid(hits, false) / (hits[-1] * false[-1]),
                "average precision": np.nansum(np.diff(hits) * (hits / (hits + false))[1:]) / hits[-1],
                "precision": found / flagged,
                "recall": found / hits[-1],
                "F1": 2 * found / (flagged + hits[-1]),
                "false alarm rate": (flagged - found) / false[-1],
            }
            if (stated := self.probabilities) is not None:
                brier, capped = weights @ (stated - labels) ** 2 / total, np.clip(stated, SUREST, 1 - SUREST)
                measures |= {
                    "Brier score": brier,
                    "Brier skill": 1 - brier * total**2 / (hits[-1] * false[-1]),
                    "log loss": -weights @ np.log(np.where(labels, capped, 1 - capped)) / total,
                    "calibration error": np.abs(np.bincount(bin_of(stated), weights * (stated - labels))).sum() / total,
                    "calibration slope": _calibration_slope(logit(capped), labels, weights),
                }
        return measures
