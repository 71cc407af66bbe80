"""Phase I: the cells of a reference that are codes, faults or shutdowns, and must not shape what is normal."""

from typing import NamedTuple

import numpy as np

from bayesad.tables.kinds.missing_codes import is_code
from bayesad.tables.panel.entries import run_starts

# A cell this many robust deviations out is suspect. Suspect cells this near each other are one episode.
FAR = 7.0
LULL = 5
# Something that happens more often than this, or fills more of the reference, is how the process behaves.
MIN_EPISODES = 3
ROWS_PER_EPISODE = 1000
MAX_SHARE = 0.2
MIN_STOPPED_ROWS = 20


class Episode(NamedTuple):
    """Rows `first` to `last` of one sensor, and what was wrong there."""

    sensor: int
    first: int
    last: int
    cause: str


def _episodes(is_odd: np.ndarray, lull: int = LULL) -> list[tuple[int, int]]:
    places = np.flatnonzero(is_odd)
    return [(own[0], own[-1]) for own in np.split(places, np.flatnonzero(np.diff(places) > lull + 1) + 1) if len(own)]


def _most_episodes(n: int) -> int:
    return max(MIN_EPISODES, n // ROWS_PER_EPISODE)


def _robust_sizes(column: np.ndarray) -> np.ndarray:
    """In deviations of the central half, or of a wider part if that is all one value."""
    if np.isnan(column).all():
        return np.zeros(len(column))
    sizes = np.abs(column - np.nanmedian(column))
    spread = max(np.nanquantile(sizes, 0.5) / 0.674, np.nanquantile(sizes, 0.75) / 1.15)
    return np.nan_to_num(sizes / spread) if spread > 0 else np.zeros(len(column))


def far_episodes(sensor: int, column: np.ndarray, may_recur: bool = False) -> list[Episode]:
    """The few that lie far out. Of many, only those that stand clear of the others, unless they `may_recur`."""
    sizes = _robust_sizes(column) * (1.5 if may_recur else 1)
    found = [(first, last) for first, last in _episodes(sizes > FAR / 2) if sizes[first : last + 1].max() > FAR]
    peaks = np.array([sizes[first : last + 1].max() for first, last in found])
    most = _most_episodes(len(column))
    if len(found) > most and not may_recur:
        found = [own for own, peak in zip(found, peaks, strict=True) if peak > 2 * np.sort(peaks)[-most - 1]]
    is_few = sum(last + 1 - first for first, last in found) <= MAX_SHARE * len(column)
    return [Episode(sensor, first, last, "far out") for first, last in found if is_few]


def _stops(sensor: int, column: np.ndarray) -> list[Episode]:
    """The few runs of one value, or of none, that are far longer than the sensor's others.

    A value at which it stops again, or for a good part of the time, is one of its states.
    """
    keys = np.nan_to_num(column, nan=np.inf)
    starts = run_starts(keys)
    lengths = np.diff(starts)
    most = _most_episodes(len(column))
    usual = np.sort(lengths)[-most - 1] if len(lengths) > 10 * most else np.inf
    runs = np.flatnonzero(lengths >= max(MIN_STOPPED_ROWS, 4 * usual))
    values = keys[starts[runs]]
    is_state = (np.sum(values == values[:, None], axis=1) > 1) | (lengths[runs] > MAX_SHARE * len(column))
    return [
        Episode(sensor, starts[k], starts[k + 1] - 1, "empty" if np.isinf(keys[starts[k]]) else "frozen")
        for k in runs[np.isinf(values) | ~is_state]
    ]


def recording_faults(values: np.ndarray) -> list[Episode]:
    """Codes, outages and frozen stretches, in (n, d) values in their own units."""
    found = []
    for j, column in enumerate(values.T):
        is_coded = is_code(column) & (np.abs(column) > 9) & (_robust_sizes(column) > FAR)
        found += [Episode(j, first, last, f"the code {column[first]:g}") for first, last in _episodes(is_coded, 0)]
        found += _stops(j, np.where(is_coded, np.arange(len(column)), column))
    return found


def mask_of(episodes: list[Episode], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    for sensor, first, last, _ in episodes:
        mask[first : last + 1, sensor] = True
    return mask
