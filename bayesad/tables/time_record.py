"""A record in time: when its rows fall, and how much time each was observed for."""

import numpy as np
import pandas as pd

# In a record of events, a gap this many times the mean is an outage.
OUTAGE = 15.0
# The local sampling step is estimated in a rolling window of this many gaps.
LOCAL_ROWS = 15


def in_years(times: pd.Series) -> np.ndarray | None:
    """Return the times as decimal years, such as 1987.5, or None if they are neither dates nor years."""
    if times.dtype.kind == "M":
        days = times.dt.day_of_year - 1 + (times - times.dt.normalize()) / pd.Timedelta(days=1)
        return (times.dt.year + days / (365 + times.dt.is_leap_year)).to_numpy(float)
    return times.to_numpy(float) if times.dtype.kind in "iuf" and "year" in str(times.name).lower() else None


def _share_on_schedule(times: pd.Series, step: float) -> float:
    """Return the share of the calendar in which readings are taken, given their `step` in years.

    Hours, weekdays or months that hardly ever have a reading are off the schedule, and do not count as outages.
    """
    if times.dtype.kind != "M":
        return 1.0
    share = 1.0
    days = (times - times.iloc[0]) / pd.Timedelta(days=1)
    cycles = (times.dt.hour, 24, 1), (times.dt.day_of_week, 7, 7), (times.dt.month, 12, 365)
    for slots, n_slots, cycle_days in cycles:
        if step * 365 < 1.1 * cycle_days / n_slots and (days // cycle_days).nunique() >= 3:
            counts = slots.value_counts()
            share *= np.count_nonzero(counts > counts.max() / 20) / n_slots
    return share


def durations(years: np.ndarray, times: pd.Series) -> tuple[np.ndarray, bool]:
    """Return the exposure in years of each row of a sorted record, and whether the rows are regular readings.

    A reading stands for one local sampling step, so gaps count for nothing. An event stands for the time since the last
    one, unless that was an outage.
    """
    moments, places, counts = np.unique(years, return_inverse=True, return_counts=True)
    gaps = np.diff(moments)[np.r_[0, : len(moments) - 1]]
    steps = pd.Series(gaps).rolling(LOCAL_ROWS, 1, center=True).quantile(0.3, interpolation="lower").to_numpy()
    is_step = np.abs(gaps / steps - 1) < 0.15
    is_regular = bool(is_step.mean() >= (0.55 if np.mean(counts > 1) < 0.05 else 0.9))
    if is_regular:
        spans = np.where(is_step, gaps, steps) / _share_on_schedule(times, float(np.median(steps)))
    else:
        usual = np.minimum(gaps, np.quantile(gaps, 0.98)).mean()
        spans = np.where(gaps > OUTAGE * usual, usual, gaps)
    return (spans / counts)[places], is_regular
