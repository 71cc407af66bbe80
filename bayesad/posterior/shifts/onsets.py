"""When each shift began and how large it is, by a model with one change point."""

from typing import NamedTuple

import numpy as np

from bayesad.posterior.probabilities import CREDIBLE_QUANTILES
from bayesad.posterior.shifts.model import PointProbabilities, Series, ShiftModel
from bayesad.stats.quadrature import Nodes
from bayesad.stats.student import student_log_kernel

# A shift is a run of points that are this probably shifted in one direction, and of which one at least is more
# probably shifted than not. The lower figure keeps a wavering shift in one piece.
MIN_PROBABILITY = 0.15
# A change point is sought from this many points before that run, and at most this many of the run's points are used.
BEFORE = 100
AFTER = 400
N_LEVELS = 41
# The prior of the size is a Student-t with this scale, in deviations.
SIZE_SCALE = 1.5
QUANTILES = (0.5, *CREDIBLE_QUANTILES)


class Shift(NamedTuple):
    """One shift. `start`, `level` and `size` each hold a median and the ends of its credible interval.

    `start`, `first` and `last` are positions: `first` is where the shift became probable, and `last` where it last
    was. `level` and `size` are in the units of a point of typical size.
    """

    start: np.ndarray
    first: int
    last: int
    probability: float
    level: np.ndarray
    size: np.ndarray


def _quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.quantile(values, QUANTILES, weights=weights, method="inverted_cdf")


def _runs(probabilities: np.ndarray) -> list[np.ndarray]:
    """Return the positions of the probable points of each shift."""
    probable = np.flatnonzero(probabilities >= 0.5)
    run_numbers = np.cumsum(probabilities < MIN_PROBABILITY)[probable]
    return np.split(probable, np.flatnonzero(np.diff(run_numbers)) + 1) if len(probable) else []


def _change_point(
    model: ShiftModel, series: Series, nodes: Nodes, first: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a grid of levels, their posterior, and that of the first shifted position, up to `first`."""
    mean = nodes.mean()
    unit = model.deviations(*mean[:2])
    shifted = series.at(slice(first, None))
    centre = np.median(model.family.linked(*shifted))
    # Rare events make the median a poor guess, so the grid is placed a second time on the posterior.
    reach = unit * (1 + 4 / np.sqrt(len(shifted.values)))
    isolated = mean.rates
    in_control = np.log(isolated + nodes.weights @ model.likelihood_ratios(series, *nodes[:2]))
    for _ in range(2):
        levels = centre + reach * np.linspace(-1, 1, N_LEVELS)
        ratios = model.likelihood_ratios(series, levels, mean.overdispersions)
        gains = np.log(isolated + ratios) - in_control
        log_joint = gains[:, ::-1].cumsum(axis=1)[:, ::-1][:, : first + 1]
        log_joint += student_log_kernel(((levels - mean.levels) / unit / SIZE_SCALE) ** 2, dof=3)[:, None]
        joint = np.exp(log_joint - log_joint.max())
        by_level = joint.sum(axis=1) / joint.sum()
        centre = by_level @ levels
        reach = max(4 * np.sqrt(by_level @ (levels - centre) ** 2), reach / 10)
    return levels, by_level, joint.sum(axis=0)


def find_shifts(model: ShiftModel, series: Series, nodes: Nodes, probabilities: PointProbabilities) -> list[Shift]:
    """Describe each probable shift, in order of time."""
    directions = probabilities.upward, probabilities.downward
    runs = sorted(
        ((run, shifted[run].max()) for shifted in directions for run in _runs(shifted)), key=lambda r: r[0][0]
    )
    typical = np.array(model.typical_size)
    usual_means = model.family.mean(nodes.levels, typical)
    shifts: list[Shift] = []
    for run, probability in runs:
        first = int(run[0])
        last = int(run[-1])
        earliest = min(max(first - BEFORE, shifts[-1].last + 1 if shifts else 0), first)
        window = series.at(slice(earliest, min(last, first + AFTER) + 1))
        # In hindsight the start may lie a little after the first probable point, so the first half of the run is open.
        latest = first - earliest + min(last - first, AFTER) // 2
        levels, by_level, by_start = _change_point(model, window, nodes, latest)
        means = model.family.mean(levels, typical)
        shifts.append(
            Shift(
                start=earliest + _quantiles(np.arange(len(by_start)), by_start),
                first=first,
                last=last,
                probability=float(probability),
                level=_quantiles(means, by_level),
                size=_quantiles(
                    np.subtract.outer(means, usual_means).ravel(), np.outer(by_level, nodes.weights).ravel()
                ),
            )
        )
    return shifts
