"""Finding a cycle in the reference, and its shape."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import median_filter

from bayesad.streams.clock import CLOCK, Clock, RowTimes

MIN_CYCLES = 2.5
PHASES = 1024
FOLDS = 5
HARMONICS = (1, 3, 8, 20, 50, 100)
# A cycle must predict this share of a sensor's variance in blocks that it was not fitted on.
MIN_EXPLAINED = 0.1
# Unless both calendar and spectrum vouch for it, it must also predict this over the number of cycles, since a slow
# wander can repeat itself by chance.
FEW_CYCLES = 2.0


def _fourier_basis(ticks: np.ndarray, period: float, n_harmonics: int) -> np.ndarray:
    angles = 2 * np.pi * np.outer(ticks / period, np.arange(1, n_harmonics + 1))
    return np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(len(ticks), -1)


@dataclass(frozen=True)
class Season:
    """A period in ticks, 0 if there is none; the harmonics of its shape; which sensors follow it; and its calendar."""

    period: float
    harmonics: int
    sensors: np.ndarray
    calendar: str = ""

    def template(self, ticks: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the (phases, d) shape of one cycle, by harmonic regression on complete values."""
        basis = _fourier_basis(ticks, self.period, self.harmonics)
        weights = np.linalg.solve(
            basis.T @ basis + 0.01 * np.eye(basis.shape[1]), basis.T @ (values - values.mean(axis=0))
        )
        grid = np.arange(PHASES) * self.period / PHASES
        return _fourier_basis(grid, self.period, self.harmonics) @ weights * self.sensors

    def at(self, template: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """Interpolate the template at the ticks."""
        phases = ticks / self.period % 1 * len(template)
        below = phases.astype(int) % len(template)
        share = (phases % 1)[:, None]
        return (1 - share) * template[below] + share * template[(below + 1) % len(template)]


def detrended(values: np.ndarray, n_dropped: int) -> np.ndarray:
    """Return the values without their `n_dropped` slowest cosine components, since drift would hide a cycle."""
    coefficients = dct(values, axis=0)
    coefficients[:n_dropped] = 0
    return idct(coefficients, axis=0)


def _peak_period(series: np.ndarray) -> float:
    """Return the period of the strongest spectral line that stands clear of its neighbourhood, or 0.

    The series is prewhitened by an AR(1) filter, since a slow sensor's spectrum is steep enough to pass for a peak.
    """
    n, d = series.shape
    series = series - series.mean(axis=0)
    autocorrelations = (series[1:] * series[:-1]).sum(axis=0) / np.maximum((series**2).sum(axis=0), 1e-12)
    whitened = np.abs(np.fft.rfft(series[1:] - np.minimum(autocorrelations, 0.95) * series[:-1], 2 * n, axis=0)) ** 2
    power = np.abs(np.fft.rfft(series, 2 * n, axis=0)) ** 2
    is_line = whitened > 2.5 * np.log(1000 * n * d) * median_filter(whitened, (min(101, n), 1), mode="mirror")
    is_line[: int(np.ceil(2 * MIN_CYCLES))] = False
    strength = (power * is_line).sum(axis=1)
    return 2 * n / strength.argmax() if strength.any() else 0.0


def _refined(period: float, ticks: np.ndarray, values: np.ndarray) -> float:
    """Return the nearby period whose first harmonics fit best, by a grid search that narrows."""
    span = np.ptp(ticks)
    width = 0.6
    for _ in range(3):
        candidates = 1 / (1 / period + np.linspace(-width, width, 11) / span)
        n_harmonics = int(np.clip(period / 2 - 1, 1, 4))
        explained = []
        for candidate in candidates:
            basis = np.c_[np.ones(len(ticks)), _fourier_basis(ticks, candidate, n_harmonics)]
            moment = basis.T @ values
            weights = np.linalg.solve(basis.T @ basis + 1e-6 * np.eye(basis.shape[1]), moment)
            explained.append((weights * moment).sum())
        period = candidates[np.argmax(explained)]
        width /= 5
    return round(period) if abs(1 / round(period) - 1 / period) * span < 0.03 else period


def _unexplained(period: float, ticks: np.ndarray, values: np.ndarray) -> dict[int, np.ndarray]:
    """Return, by number of harmonics, each sensor's held-out squared error as a share of its variance."""
    counts = sorted({int(max(min(count, period // 2, len(ticks) // 12), 1)) for count in HARMONICS})
    basis = _fourier_basis(ticks, period, counts[-1])
    blocks = np.arange(len(ticks)) * FOLDS // len(ticks)
    grams = np.array([basis[blocks == block].T @ basis[blocks == block] for block in range(FOLDS)])
    moments = np.array([basis[blocks == block].T @ values[blocks == block] for block in range(FOLDS)])
    errors = {}
    for count in counts:
        gram = grams[:, : 2 * count, : 2 * count]
        moment = moments[:, : 2 * count]
        weights = np.linalg.solve(gram.sum(axis=0) - gram + 0.01 * np.eye(2 * count), moment.sum(axis=0) - moment)
        errors[count] = (values**2).sum(axis=0) + (weights * (gram @ weights - 2 * moment)).sum(axis=(0, 1))
    return {count: (np.maximum(error, 0) + 1e-9) / ((values**2).sum(axis=0) + 1e-9) for count, error in errors.items()}


def _candidates(clock: Clock, ticks: np.ndarray, peak: float) -> list[tuple[str, float, bool]]:
    """Return each candidate's calendar, its period, and whether the spectrum bears it out, calendar cycles first."""
    span = np.ptp(ticks)
    # The strongest line may be a harmonic of a longer cycle, as a day is of a week.
    lines = np.array([1, 2, 3, 4, 7] if peak else []) * peak
    is_free = np.ones(len(lines), bool)
    candidates = []
    for calendar, period in clock.calendars:
        is_near = (np.abs(1 / period - 1 / lines) * span < 0.25) & (calendar == CLOCK)
        is_free &= ~is_near
        candidates.append((calendar, period, bool(is_near.any())))
    candidates += [("", float(period), True) for period in lines[is_free]]
    return [candidate for candidate in candidates if span >= MIN_CYCLES * candidate[1]]


def find_season(clock: Clock, row_times: RowTimes, values: np.ndarray) -> Season:
    """Return the cycle that best predicts held-out blocks of complete, scaled values."""
    best = Season(0.0, 0, np.zeros(values.shape[1], bool))
    row_times = row_times.part(slice(-20_000, None))
    ticks = row_times.ticks
    values = values[-20_000:] - values[-20_000:].mean(axis=0)
    span = np.ptp(ticks)
    if span > 20 * len(ticks) or len(ticks) < 30:
        return best
    even_ticks = np.arange(ticks.min(), ticks.max() + 0.5)
    peak = _peak_period(np.column_stack([np.interp(even_ticks, ticks, column) for column in values.T]))
    values = detrended(values, int(2 * MIN_CYCLES) - 2)
    best_error = 1.0
    if peak:
        peak = _refined(peak, ticks, values)
    for calendar, period, is_line in _candidates(clock, ticks, peak):
        for count, errors in _unexplained(period, clock.calendar_ticks(calendar, row_times), values).items():
            follows = errors < 1 - max(MIN_EXPLAINED, 0 if calendar and is_line else FEW_CYCLES * period / span)
            error = float(
                np.exp(np.log(np.where(follows, errors, 1)).sum() / max(follows.sum(), best.sensors.sum(), 1))
            )
            if error < (0.99 if period == best.period else 0.9) * best_error:
                best = Season(float(period), count, follows, calendar)
                best_error = error
    return best
