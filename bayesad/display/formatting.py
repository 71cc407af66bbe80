"""Numbers as people read them."""

import math

import numpy as np

MAX_SHOWN = 40


def format_seen(value: float, censoring: int = 0) -> str:
    return ("", ">", "<")[censoring] + (f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}")


def format_range(low: float, high: float) -> str:
    """Both ends to about a twentieth of the width, or of the lower end if that is much smaller."""
    if high <= low:
        return f"{low:.10g}"
    decimals = 1 - math.floor(math.log10(min(high - low, 10 * low if low > (high - low) / 1000 else math.inf)))
    if decimals > 7 or max(-low, high) >= 1e15:
        digits = max(math.ceil(math.log10(max(-low, high))) + decimals, 2)
        return f"{low:.{digits}g} to {high:.{digits}g}"
    ends = [f"{round(end, decimals) + 0.0:.{max(decimals, 0)}f}" for end in (low, high)]
    return ("-" if low >= 0 else " to ").join(ends)


def percent(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{100 * share:.{2 if share < 0.0995 else 3}g}%"


def format_probability(probability: float) -> str:
    """Never a bare 0 or 1, which no finite evidence supports."""
    if np.isnan(probability):
        return ""
    return "<0.01" if probability < 0.005 else ">0.99" if probability > 0.995 else f"{probability:.2f}"


def format_p_value(p_value: float) -> str:
    return "" if np.isnan(p_value) else "<1e-9" if p_value < 1e-9 else f"{p_value:.2g}"


def figures(value: float) -> str:
    """Four significant figures, without an exponent for everyday sizes."""
    return "∞" if np.isposinf(value) else f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def cell_words(cell: object) -> str:
    """A user's cell in a sentence or a table."""
    text = f"{cell:.10g}" if isinstance(cell, float) else str(cell).strip().removesuffix(" 00:00:00")
    return "empty" if text in ("nan", "NaT", "None", "<NA>") else shortened(text, MAX_SHOWN)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
