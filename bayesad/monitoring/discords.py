"""Odd stretches of a series, by the matrix profile."""

from numbers import Integral

import numpy as np
import pandas as pd
from scipy.signal import correlate, find_peaks

from bayesad.errors import InputError
from bayesad.files.frames import Table, as_frame
from bayesad.models.extreme_values.tails import one_column
from bayesad.stats.matrix_profile import matrix_profile
from bayesad.stats.robust.scale import winsorised_scale

USUAL_WINDOW = 50
MIN_WINDOW = 8
MAX_ROWS = 300_000
# A stretch is flat if it varies by less than this share of what stretches usually do.
FLAT = 0.02


def automatic_window(values: np.ndarray) -> int:
    """Return one cycle's length, from the first strong peak of the autocorrelation, or else up to USUAL_WINDOW."""
    values = np.nan_to_num(values[:50_000] - np.nanmedian(values))
    values = np.clip(values, *np.quantile(values, [0.005, 0.995]))
    values = values - values.mean()
    correlations = correlate(values, values)[len(values) - 1 :][: len(values) // 4] / max(values @ values, 1e-300)
    peaks, properties = find_peaks(correlations, height=0.2, prominence=0.2)
    if not len(peaks):
        return max(min(USUAL_WINDOW, len(values) // 10), 4)
    cycle = int(peaks[np.argmax(properties["peak_heights"] >= 0.7 * properties["peak_heights"].max())])
    return cycle * -(-MIN_WINDOW // cycle)


def _is_flat(values: np.ndarray, window: int) -> np.ndarray:
    """Return, for each window by its start, whether it hardly varies."""
    spreads = pd.Series(values).rolling(window).std().to_numpy()[window - 1 :]
    return spreads <= FLAT * np.nanmedian(spreads)


def _flat_stretches(values: np.ndarray, window: int) -> list[tuple[int, int]]:
    """Return the first and last position of each stretch that hardly varies."""
    short = max(window // 2, 4)
    edges = np.flatnonzero(np.diff(np.r_[0, _is_flat(values, short), 0])).reshape(-1, 2)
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
    values = (values - np.nanmedian(values)) / (winsorised_scale(values[~np.isnan(values)]) or 1)
    flats = _flat_stretches(values, size)

    profile = np.nan_to_num(matrix_profile(values, size, _is_flat(values, size)), nan=-np.inf)
    discords = [(start, end, "flat", np.nan) for start, end in flats] if len(flats) <= count else []
    for start, end, *_ in discords:
        profile[max(start - size, 0) : end + 1] = -np.inf
    while len(discords) < count and np.isfinite(profile.max()):
        start = int(profile.argmax())
        discords.append((start, start + size - 1, "shape", profile[start]))
        profile[max(start - size, 0) : start + size] = -np.inf
    lines = [(index[start], index[end], kind, distance) for start, end, kind, distance in discords]
    return pd.DataFrame(lines, pd.RangeIndex(1, len(lines) + 1), ["start", "end", "kind", "distance"])
