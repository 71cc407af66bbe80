"""Odd stretches of a series, by the matrix profile."""

from numbers import Integral

import numpy as np
import pandas as pd
from scipy.signal import correlate, find_peaks

from bayesad.errors import InputError
from bayesad.files.frames import Table, as_frame
from bayesad.models.extreme_values.tails import one_column
from bayesad.stats.matrix_profile import matrix_profile
from bayesad.stats.robust.scale import robust_scale

USUAL_WINDOW = 50
MIN_WINDOW = 8
MAX_ROWS = 300_000
# A stretch is flat if it varies by less than this share of what stretches usually do.
FLAT = 0.02


def automatic_window(values: np.ndarray) -> int:
    """One cycle, by the first strong peak of the autocorrelation, or USUAL_WINDOW if there is no cycle."""
    values = np.nan_to_num(values[:50_000] - np.nanmedian(values))
    values = np.clip(values, *np.quantile(values, [0.005, 0.995]))
    values = values - values.mean()
    correlations = correlate(values, values)[len(values) - 1 :][: len(values) // 4] / max(values @ values, 1e-300)
    peaks, about = find_peaks(correlations, height=0.2, prominence=0.2)
    if not len(peaks):
        return max(min(USUAL_WINDOW, len(values) // 10), 4)
    cycle = int(peaks[np.argmax(about["peak_heights"] >= 0.7 * about["peak_heights"].max())])
    return cycle * -(-MIN_WINDOW // cycle)


def _flat_stretches(values: np.ndarray, window: int) -> list[tuple[int, int]]:
    """First and last positions of the stretches that hardly vary."""
    short = max(window // 2, 4)
    spreads = pd.Series(values).rolling(short).std().to_numpy()[short - 1 :]
    is_flat = spreads <= FLAT * np.nanmedian(spreads)
    edges = np.flatnonzero(np.diff(np.r_[0, is_flat, 0])).reshape(-1, 2)
    return [(start, stop + short - 2) for start, stop in edges]


def find_discords(series: Table, window: int | str = "auto", count: int = 3) -> pd.DataFrame:
    """Find the stretches whose shape is least like any other in the series, by the matrix profile [1]_.

    Parameters
    ----------
    series : array-like or Series of shape (n_values,)
        From 32 to 300,000 values, in time order.
    window : int or "auto", default="auto"
        The length of a stretch. "auto" is one cycle, or at most 50 values if there is no cycle.
    count : int, default=3
        The most stretches to give.

    Returns
    -------
    DataFrame
        `start` and `end` as index labels, `kind` and `distance`. A flat stretch has the kind "flat", comes first, and
        is not ranked by the shape of its noise. Others have the kind "shape", and their z-normalised distance to the
        nearest match. A series that is often flat has no flat discord.

    References
    ----------
    .. [1] Yeh, C.-C. M. et al. (2016). Matrix profile I: all pairs similarity joins for time series. IEEE International
       Conference on Data Mining, 1317-1322.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.monitoring import find_discords
    >>> wave = np.sin(np.arange(400) * np.pi / 10)
    >>> wave[200:205] *= -1
    >>> odd = find_discords(wave, window=20).iloc[0]
    >>> bool(odd["start"] < 205 and odd["end"] >= 200)
    True
    """
    values = one_column(series)
    index = as_frame(series).index
    if np.isfinite(values).sum() < 4 * MIN_WINDOW or len(values) > MAX_ROWS:
        raise InputError(
            f"Discords need {4 * MIN_WINDOW} to {MAX_ROWS:,} values, and there are {np.isfinite(values).sum():,}."
        )
    size = automatic_window(values) if window == "auto" else window
    if not isinstance(size, Integral) or not 4 <= size <= len(values) // 3:  # type: ignore[operator]
        raise InputError(f'window must be "auto" or a whole number from 4 to {len(values) // 3}, not {window!r}.')
    size = int(size)
    values = (values - np.nanmedian(values)) / (robust_scale(values[~np.isnan(values)]) or 1)
    flats = _flat_stretches(values, size)
    spreads = pd.Series(values).rolling(size).std().to_numpy()[size - 1 :]
    is_flat = spreads <= FLAT * np.nanmedian(spreads)

    profile = np.nan_to_num(matrix_profile(values, size, is_flat), nan=-np.inf)
    found = [(start, end, "flat", np.nan) for start, end in flats] if len(flats) <= count else []
    for start, end, *_ in found:
        profile[max(start - size, 0) : end + 1] = -np.inf
    while len(found) < count and np.isfinite(profile.max()):
        start = int(profile.argmax())
        found.append((start, start + size - 1, "shape", profile[start]))
        profile[max(start - size, 0) : start + size] = -np.inf
    lines = [(index[start], index[end], kind, distance) for start, end, kind, distance in found]
    return pd.DataFrame(lines, pd.RangeIndex(1, len(lines) + 1), ["start", "end", "kind", "distance"])
