"""Each family's evidence of a fault: those of the filters, levels, shapes, curves, and a sensor that stops."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import t as student

from bayesad.compiling import compiled
from bayesad.io.records import saved_as
from bayesad.monitoring.faults import FaultStates, filter_faults

MIN_VARIANCE = 0.3
DOFS = np.array([3, 4, 5, 7, 10, 15, 30, 1000])
# A change of less than this share of a sensor's usual change counts as none.
STILL = 0.1
MIN_EMPTY_ROWS = 10


@saved_as("student_tails")
class Tails(NamedTuple):
    """Each sensor's Student-t, by which its values become normal scores."""

    scales: np.ndarray
    dofs: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, max_dofs: np.ndarray | float = np.inf) -> Self:
        """By maximum likelihood on a grid, which prefers the lightest tail that fits about as well as any."""
        scales, dofs = np.ones(values.shape[1]), np.full(values.shape[1], DOFS[-1])
        for j, column in enumerate(values.T):
            if len(squares := np.sort(column[~np.isnan(column)] ** 2)) < 10:
                continue
            weight, squares = len(squares), squares[-1 - len(squares) // 3000 :: -(len(squares) // 1500 + 1)]
            variances = np.full((len(DOFS), 1), max(np.median(squares), MIN_VARIANCE))
            for _ in range(8):
                # The floor keeps a spike of equal values from making every other value an outlier.
                variances = np.maximum(
                    np.mean(
                        squares * (DOFS[:, None] + 1) / (DOFS[:, None] + squares / variances), axis=1, keepdims=True
                    ),
                    0.1,
                )
            fits = (
                student.logpdf(0, DOFS)
                - np.mean(
                    np.log(variances) + (DOFS[:, None] + 1) * np.log1p(squares / variances / DOFS[:, None]), axis=1
                )
                / 2
            )
            best = np.flatnonzero(fits >= fits.max() - max(3 / weight, 0.002))[-1]
            scales[j], dofs[j] = np.sqrt(variances[best, 0]), DOFS[best]
        return cls(scales, np.minimum(dofs, max_dofs))

    def normal_scores(self, values: np.ndarray) -> np.ndarray:
        """By Wallace's approximation. Far beyond what the tail allows they grow again, so that a wild value is sure."""
        squares = (values / self.scales) ** 2
        return np.copysign(
            np.sqrt((self.dofs - 0.5) * np.log1p(squares / self.dofs) + np.minimum(squares, 1e12) / 2500), values
        )


@saved_as("evidence_state")
class Running(NamedTuple):
    """The filters' state; and (3, d) each sensor's last value, and its rows without a change and without a value."""

    chances: np.ndarray
    recent: np.ndarray
    runs: np.ndarray


class Weighed(NamedTuple):
    """The (n,) log odds of any fault; and by family, the (n, 8) scores and the sensors' (n, 8, d) signed parts."""

    odds: np.ndarray
    scores: np.ndarray
    blames: np.ndarray


@compiled
def _check_rows(
    runs: np.ndarray, rows: np.ndarray, is_coarse: np.ndarray, limits: np.ndarray, wide: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 5) log odds and (n, 5, d) blames of the families that need no filter.

    `wide` has the (2, n, d) normal scores of the levels and of the shapes.
    """
    (n, d), parts = rows.shape, np.empty((5, rows.shape[1]))
    odds, blames = np.full((n, 5), -math.inf), np.zeros((n, 5, d), np.float32)
    for t in range(n):
        together = 0.0
        for j in range(d):
            value, parts[:, j] = rows[t, j], -math.inf
            runs[2, j] = (runs[2, j] + 1) * math.isnan(value)
            if not math.isnan(value):
                runs[1, j] = (runs[1, j] + 1) * (abs(value - runs[0, j]) <= limits[0, j] and not is_coarse[t, j])
                runs[0, j] = value
            if abs(wide[0, t, j]) > limits[3, j]:
                parts[2, j], blames[t, 2, j] = 8 + min(abs(wide[0, t, j]), 50.0), wide[0, t, j]
            for check in range(2):
                z = wide[check, t, j]
                if priors[check, j] > 0 and not math.isnan(z):
                    parts[check, j] = math.log(priors[check, j] / priors[2, j]) + z * z * (1 - priors[2, j] ** -2) / 2
                    blames[t, check, j] = z * abs(z)
                    together += (min(z * z, 16.0) * 0.6 - 0.916) / 2 * (check == 0) * priors[0, j] / priors[3, j]
                if runs[1 + check, j] > limits[1 + check, j]:
                    parts[3 + check, j], blames[t, 3 + check, j] = 12 + math.log(runs[1 + check, j]), runs[1 + check, j]
        # All the levels together may have 2.5 times their usual variance.
        parts[0, parts[0].argmax()] = max(parts[0].max(), together + math.log(priors[0].sum() + 1e-300))
        for check in range(5):
            top = parts[check].max()
            odds[t, check] = top + math.log(np.exp(parts[check] - top).sum()) if top > -600 else -math.inf
    return odds, blames


def longest_runs(is_in_run: np.ndarray) -> int:
    return int(np.diff(np.r_[-1, np.flatnonzero(~is_in_run), len(is_in_run)]).max() - 1)


def run_limits(rows: np.ndarray, is_empty: np.ndarray) -> np.ndarray:
    """The (4, d) change that counts as none; the most rows allowed without a larger one, and without a value; and the
    farthest level that is allowed, which is infinite."""
    limits = np.tile([[0.0], [np.inf], [np.inf], [np.inf]], rows.shape[1])
    for j, column in enumerate(rows.T):
        changes = np.abs(np.diff(column[~np.isnan(column)]))
        # A sensor that seldom moves, such as a switch, cannot be called frozen.
        if np.count_nonzero(changes) >= 20:
            limits[0, j] = STILL * np.median(changes)
            limits[1, j] = 3 * longest_runs(changes <= limits[0, j]) + 5
        limits[2, j] = 3 * longest_runs(is_empty[:, j]) + MIN_EMPTY_ROWS
    return limits


@saved_as("stream_evidence")
@dataclass(frozen=True)
class Evidence:
    """`priors` is (4, d): the odds of a level out of range and of an odd shape, how much wider a fault makes their
    normal scores, and the first of those for a sensor that does not forget its level at all. `limits` are `run_limits`.
    """

    states: FaultStates
    error_tails: Tails
    level_tails: Tails
    priors: np.ndarray
    limits: np.ndarray
    rests: np.ndarray

    def at_rest(self) -> Running:
        d = self.limits.shape[1]
        return Running(*self.states.at_rest(), np.r_[np.full((1, d), np.nan), np.zeros((2, d))])

    def weigh(
        self,
        running: Running,
        rows: np.ndarray,
        errors: np.ndarray,
        levels: np.ndarray,
        shapes: np.ndarray,
        is_coarse: np.ndarray,
    ) -> Weighed:
        """Advance `running` through (n, d) rows, with their decorrelated errors and levels, and shapes' scores."""
        odds, lasting, first = filter_faults(
            self.states, *running[:2], self.error_tails.normal_scores(errors), is_coarse | self.rests
        )
        wide = np.array([self.level_tails.normal_scores(levels), shapes])
        others, second = _check_rows(running.runs, rows, is_coarse, self.limits, wide, self.priors)
        odds = np.logaddexp(odds, np.logaddexp.reduce(others, axis=1))
        return Weighed(odds, np.concatenate([lasting, others], axis=1), np.concatenate([first, second], axis=1))
