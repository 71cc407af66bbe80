"""Evidence that accumulates over time. Each check is put on one scale, and the score is the largest."""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled
from bayesad.io.records import saved_as

SUDDEN, ERRATIC, SHIFTED, NOISIER, QUIETER, OUT_OF_RANGE, FROZEN = range(7)


@saved_as("check_scales")
class CheckScales(NamedTuple):
    """What is usual in the reference.

    Attributes
    ----------
    squares : (2, d) mean squared error of each sensor, as it is and decorrelated
    log_square : the mean log of one plus the mean squared decorrelated error
    still, max_still : (d,) the change that counts as none, and the most rows in a row allowed without a larger one
    centres, units : for each check, what puts it on the common scale
    quick, slow : the weight of the newest row in the running means of errors, and of their squares
    """

    squares: np.ndarray
    log_square: float
    still: np.ndarray
    max_still: np.ndarray
    centres: np.ndarray
    units: np.ndarray
    quick: float = 0.1
    slow: float = 0.05


@saved_as("running_means")
class RunningMeans(NamedTuple):
    """Of the squares, of the errors and of the log square; and each sensor's last value and still rows."""

    squares: np.ndarray
    shifts: np.ndarray
    log_square: np.ndarray
    last: np.ndarray
    still_rows: np.ndarray


def at_rest(checks: CheckScales) -> RunningMeans:
    d = len(checks.still)
    return RunningMeans(
        checks.squares.copy(), np.zeros(d), np.array([checks.log_square]), np.full(d, np.nan), np.zeros(d)
    )


@compiled
def _wider(error: float, variance: float, usual: float) -> float:
    """The log likelihood ratio of one variance to the usual one."""
    return (
        error * error * (1 / (usual + 0.01) - 1 / (variance + 0.01)) - math.log((variance + 0.01) / (usual + 0.01))
    ) / 2


@compiled
def accumulate(
    checks: CheckScales, running: RunningMeans, rows: np.ndarray, forecasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Advance `running` through scaled rows and their `forecast_rows`.

    Returns the (n, 7) checks on the common scale; the (n,) check to name; each sensor's (n, d) signed blame for it;
    and the (n,) log likelihood ratio that the row by itself gives to that fault going on.
    """
    n, d = rows.shape
    scores, named, blames, parts = np.empty((n, 7)), np.empty(n, np.int64), np.empty((n, d)), np.empty((7, d))
    fresh, goes_on = np.empty(n), np.empty((7, d))
    goes_on[:] = math.inf
    for t in range(n):
        for j in range(d):
            plain, error, level = forecasts[2, t, j], forecasts[3, t, j], forecasts[4, t, j]
            # An empty cell counts as an average one, and leaves the sensor's running means as they are.
            parts[SUDDEN, j] = checks.squares[1, j] if math.isnan(error) else error * error
            parts[OUT_OF_RANGE, j] = 1.0 if math.isnan(level) else level * level
            goes_on[SHIFTED, j] = running.shifts[j] * (error - running.shifts[j] / 2)
            goes_on[NOISIER, j] = goes_on[ERRATIC, j] = _wider(error, running.squares[1, j], checks.squares[1, j])
            goes_on[QUIETER, j] = _wider(plain, running.squares[0, j], checks.squares[0, j])
            if not math.isnan(error):
                running.shifts[j] += checks.quick * (min(max(error, -4.0), 4.0) - running.shifts[j])
                running.squares[0, j] += checks.slow * (min(plain * plain, 25.0) - running.squares[0, j])
                running.squares[1, j] += checks.slow * (min(error * error, 25.0) - running.squares[1, j])
            if not math.isnan(rows[t, j]):
                is_still = abs(rows[t, j] - running.last[j]) <= checks.still[j]
                running.still_rows[j], running.last[j] = (running.still_rows[j] + 1) * is_still, rows[t, j]
            parts[SHIFTED, j] = running.shifts[j] ** 2
            parts[NOISIER, j] = parts[ERRATIC, j] = (running.squares[1, j] + 0.01) / (checks.squares[1, j] + 0.01)
            parts[QUIETER, j] = (checks.squares[0, j] + 0.01) / (running.squares[0, j] + 0.01)
            parts[FROZEN, j] = running.still_rows[j] * (running.still_rows[j] > checks.max_still[j])
        for check in range(7):
            total = top = 0.0
            for j in range(d):
                total, top = total + parts[check, j] / d, max(top, parts[check, j])
            if check == FROZEN:
                scores[t, check] = 4 + math.log(top) if top else -math.inf
                continue
            value = math.log(top) if check == QUIETER else math.sqrt(top if check == NOISIER else total)
            if check == SUDDEN:
                running.log_square[0] += checks.quick * (math.log1p(total) - running.log_square[0])
            elif check == ERRATIC:
                value = running.log_square[0]
            scores[t, check] = (value - checks.centres[check]) / checks.units[check]
        best = 0
        for check in range(7):
            if scores[t, check] > scores[t, best] or (check == FROZEN and scores[t, check] > 0):
                best = check
        # Errors that are large because they lie to one side are a shift, whichever check they tripped first.
        worst = parts[NOISIER].argmax()
        if best in (ERRATIC, NOISIER) and parts[SHIFTED, worst] > 0.4 * running.squares[1, worst]:
            best = SHIFTED
        named[t], fresh[t] = best, goes_on[best, parts[best].argmax()]
        for j in range(d):
            sign = running.shifts[j] if best == SHIFTED else 1.0
            blames[t, j] = math.copysign(parts[best, j], sign)
    return scores, named, blames, fresh
