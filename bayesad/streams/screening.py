"""Phase I: the cells of a reference that are codes, faults or shutdowns, and must not shape what is normal."""

from typing import NamedTuple

import numpy as np

from bayesad.stats.robust.scale import mad_scale
from bayesad.tables.kinds.missing_codes import is_code
from bayesad.tables.panel.entries import run_starts

# A cell this many robust deviations out is suspect.
FAR = 7.0
# Suspect cells with at most this many rows between them are one episode.
LULL = 5
# Something that happens more often than this, or fills more of the reference, is how the process behaves.
MIN_EPISODES = 3
ROWS_PER_EPISODE = 1000
MAX_SHARE = 0.2
# A shorter run of one value, or of none, is never set aside.
MIN_STOPPED_ROWS = 20


class Episode(NamedTuple):
    """Rows `first` to `last` of one sensor, and what was wrong there."""

    sensor: int
    first: int
    last: int
    cause: str


def _episodes(is_odd: np.ndarray, lull: int = LULL) -> list[tuple[int, int]]:
    """Return the first and last row of each run of odd rows, bridging gaps of up to `lull` rows."""
    odd_rows = np.flatnonzero(is_odd)
    runs = np.split(odd_rows, np.flatnonzero(np.diff(odd_rows) > lull + 1) + 1)
    return [(run[0], run[-1]) for run in runs if len(run)]


def _most_episodes(n: int) -> int:
    return max(MIN_EPISODES, n // ROWS_PER_EPISODE)


def _robust_z(column: np.ndarray) -> np.ndarray:
    """Return absolute robust z-scores, with 0 for an empty cell.

    The scale is the MAD or, if that is less, the like estimate from the upper quartile of the absolute deviations,
    which still works when half of the values are equal.
    """
    if np.isnan(column).all():
        return np.zeros(len(column))
    residuals = column - np.nanmedian(column)
    present = residuals[~np.isnan(residuals)]
    spread = max(mad_scale(present), mad_scale(present, share=0.75))
    return np.nan_to_num(np.abs(residuals) / spread) if spread > 0 else np.zeros(len(column))


def far_episodes(sensor: int, column: np.ndarray, may_recur: bool = False) -> list[Episode]:
    """Return a column's outlying episodes, or none if together they fill much of it.

    If there are many, only those that stand clear of the others count, unless they `may_recur`.
    """
    sizes = _robust_z(column) * (1.5 if may_recur else 1)
    spans = [(first, last) for first, last in _episodes(sizes > FAR / 2) if sizes[first : last + 1].max() > FAR]
    peaks = np.array([sizes[first : last + 1].max() for first, last in spans])
    most = _most_episodes(len(column))
    if len(spans) > most and not may_recur:
        spans = [span for span, peak in zip(spans, peaks, strict=True) if peak > 2 * np.sort(peaks)[-most - 1]]
    is_few = sum(last + 1 - first for first, last in spans) <= MAX_SHARE * len(column)
    return [Episode(sensor, first, last, "far out") for first, last in spans if is_few]


def _stops(sensor: int, column: np.ndarray) -> list[Episode]:
    """Return the few runs of one value, or of empty cells, that are far longer than the sensor's other runs.

    A value at which the sensor stops again, or for a good part of the time, is one of its states and is not returned.
    """
    keys = np.nan_to_num(column, nan=np.inf)
    starts = run_starts(keys)
    lengths = np.diff(starts)
    most = _most_episodes(len(column))
    usual_length = np.sort(lengths)[-most - 1] if len(lengths) > 10 * most else np.inf
    runs = np.flatnonzero(lengths >= max(MIN_STOPPED_ROWS, 4 * usual_length))
    values = keys[starts[runs]]
    is_state = (np.sum(values == values[:, None], axis=1) > 1) | (lengths[runs] > MAX_SHARE * len(column))
    return [
        Episode(sensor, starts[k], starts[k + 1] - 1, "empty" if np.isinf(keys[starts[k]]) else "frozen")
        for k in runs[np.isinf(values) | ~is_state]
    ]


def recording_faults(values: np.ndarray) -> list[Episode]:
    """Return the missing-value codes, outages and frozen stretches among (n, d) values in their own units."""
    episodes = []
    for j, column in enumerate(values.T):
        is_coded = is_code(column) & (np.abs(column) > 9) & (_robust_z(column) > FAR)
        episodes += [Episode(j, first, last, f"the code {column[first]:g}") for first, last in _episodes(is_coded, 0)]
        episodes += _stops(j, np.where(is_coded, np.arange(len(column)), column))
    return episodes


def mask_of(episodes: list[Episode], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    for sensor, first, last, _ in episodes:
        mask[first : last + 1, sensor] = True
    return mask
