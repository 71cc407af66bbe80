"""Numbers as people read them."""

import math

import numpy as np

MAX_SHOWN = 40


def format_seen(value: float, censoring: int = 0) -> str:
    """Format an observed value, after ">" if `censoring` is 1 and "<" if it is -1."""
    sign = ("", ">", "<")[censoring]
    return sign + (f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}")


def to_precision(value: float, precision: float) -> str:
    """Format a number with just enough decimals to show a difference of `precision`."""
    if not 1e-9 < precision < math.inf or abs(value) >= 1e15:
        return figures(value)
    return f"{value:.{max(-math.floor(math.log10(precision)), 0)}f}"


def format_range(low: float, high: float) -> str:
    """Format an interval, rounded to about a twentieth of its width, or of its lower end if that is much smaller."""
    # Python rounds its own floats several times faster than NumPy's.
    low = float(low)
    high = float(high)
    if high <= low:
        return f"{low:.10g}"
    width = high - low
    scale = min(width, 10 * low) if low > width / 1000 else width
    decimals = 1 - math.floor(math.log10(scale))
    if decimals > 7 or max(-low, high) >= 1e15:
        digits = max(math.ceil(math.log10(max(-low, high))) + decimals, 2)
        return f"{low:.{digits}g} to {high:.{digits}g}"
    ends = [f"{round(end, decimals) + 0.0:.{max(decimals, 0)}f}" for end in (low, high)]
    return ("-" if low >= 0 else " to ").join(ends)


def percent(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{100 * share:.{2 if share < 0.0995 else 3}g}%"


def format_probability(probability: float) -> str:
    """Format a probability to two decimals, but never as 0 or 1, which no finite evidence supports."""
    if np.isnan(probability):
        return ""
    if probability < 0.005:
        return "<0.01"
    return ">0.99" if probability > 0.995 else f"{probability:.2f}"


def format_p_value(p_value: float) -> str:
    if np.isnan(p_value):
        return ""
    return "<1e-9" if p_value < 1e-9 else f"{p_value:.2g}"


def figures(value: float) -> str:
    """Format a number to four significant figures, without an exponent for everyday sizes."""
    if np.isposinf(value):
        return "∞"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def cell_words(cell: object) -> str:
    """Format one of the user's cells for a sentence or a table."""
    text = f"{cell:.10g}" if isinstance(cell, float) else str(cell).strip().removesuffix(" 00:00:00")
    return "empty" if text in ("nan", "NaT", "None", "<NA>") else shortened(text, MAX_SHOWN)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
