"""Measures of calibration, ranking and decisions against known outcomes, with weights for the bootstrap."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

BINS = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1])
# Log loss and slope clip probabilities to this distance from 0 and 1, so that one sure mistake leaves them finite.
MIN_PROBABILITY = 1e-6


def bin_of(probabilities: np.ndarray) -> np.ndarray:
    return np.searchsorted(BINS[1:-1], probabilities, side="right")


def _calibration_slope(log_odds: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Return the slope of a logistic regression of the labels on the stated log odds.

    A slight ridge penalty keeps it finite if the classes are perfectly separated.
    """
    from sklearn.linear_model import LogisticRegression

    regression = LogisticRegression(alpha=0.01 / weights.sum(), solver="newton-cholesky")
    return float(regression.fit(log_odds[:, None], labels, sample_weight=weights).coef_[0, 0])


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

    def measure(self, weights: np.ndarray) -> dict[str, float]:
        """Return every measure, with each row counted `weights` times. One that needs an absent class is undefined."""
        from sklearn.metrics import average_precision_score, roc_auc_score

        labels = self.labels
        total = weights.sum()
        anomalies = weights @ labels
        hits = weights @ (labels * self.flags)
        flagged = weights @ self.flags
        has_both = 0 < anomalies < total
        scores = np.nan_to_num(self.scores)
        with np.errstate(divide="ignore", invalid="ignore"):
            auroc = roc_auc_score(labels, scores, sample_weight=weights) if has_both else np.nan
            average_precision = average_precision_score(labels, scores, sample_weight=weights) if has_both else np.nan
            measures = {
                "AUROC": auroc,
                "average precision": average_precision,
                "precision": hits / flagged,
                "recall": hits / anomalies,
                "F1": 2 * hits / (flagged + anomalies),
                "false alarm rate": (flagged - hits) / (total - anomalies),
            }
            stated = self.probabilities
            if stated is not None:
                brier = weights @ (stated - labels) ** 2 / total
                clipped = np.clip(stated, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
                measures |= {
                    "Brier score": brier,
                    "Brier skill": 1 - brier * total**2 / (anomalies * (total - anomalies)),
                    "log loss": -weights @ np.log(np.where(labels, clipped, 1 - clipped)) / total,
                    "calibration error": np.abs(np.bincount(bin_of(stated), weights * (stated - labels))).sum() / total,
                    "calibration slope": _calibration_slope(logit(clipped), labels, weights) if has_both else np.nan,
                }
        return measures
