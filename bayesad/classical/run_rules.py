"""The run rules of the Western Electric handbook and of Nelson (1984)."""

from collections.abc import Callable

import numpy as np

from bayesad.classical.shewhart import Plotted

BEYOND = "beyond the limits"

type RunRule = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From a chart's (n,) values and their standard scores, which points complete the pattern."""


def _at_least(count: int, of: int, holds: np.ndarray) -> np.ndarray:
    """Mark the points for which `holds` is true, as it is for `count` of the last `of` points in all."""
    return holds & (np.convolve(holds, np.ones(of, int))[: len(holds)] >= count)


def _on_one_side(count: int, of: int, beyond: float) -> RunRule:
    return lambda values, z: _at_least(count, of, z > beyond) | _at_least(count, of, z < -beyond)


def _trend(values: np.ndarray, z: np.ndarray) -> np.ndarray:
    steps = np.diff(values, prepend=np.nan)
    return _at_least(5, 5, steps > 0) | _at_least(5, 5, steps < 0)


def _alternation(values: np.ndarray, z: np.ndarray) -> np.ndarray:
    steps = np.diff(values, prepend=[np.nan, np.nan])
    return _at_least(12, 12, steps[1:] * steps[:-1] < 0)


def _mixture(values: np.ndarray, z: np.ndarray) -> np.ndarray:
    is_one_sided = _on_one_side(8, 8, 1)(values, z)
    return _at_least(8, 8, np.abs(z) > 1) & ~is_one_sided


_ZONES = {"2 of 3 beyond 2 sigma": _on_one_side(2, 3, 2), "4 of 5 beyond 1 sigma": _on_one_side(4, 5, 1)}
# A point beyond the limits signals under every set.
RULE_SETS: dict[str, dict[str, RunRule]] = {
    "western electric": _ZONES | {"8 in a row on one side": _on_one_side(8, 8, 0)},
    "nelson": {
        "9 in a row on one side": _on_one_side(9, 9, 0),
        "6 in a row rising or falling": _trend,
        "14 in a row alternating": _alternation,
        **_ZONES,
        "15 in a row within 1 sigma": lambda values, z: _at_least(15, 15, np.abs(z) < 1),
        "8 in a row beyond 1 sigma on both sides": _mixture,
    },
    "limits": {},
}


def broken_rules(chart: Plotted, rule_set: str) -> np.ndarray:
    """Return, for each point, the names of the rules that it breaks, with semicolons between them."""
    broken = {BEYOND: chart.is_beyond}
    if chart.z is not None:
        broken |= {name: rule(chart.value, chart.z) for name, rule in RULE_SETS[rule_set].items()}
    # Few combinations of rules occur, so each is worded once.
    combinations, places = np.unique(2 ** np.arange(len(broken)) @ np.array([*broken.values()]), return_inverse=True)
    texts = ["; ".join(name for bit, name in enumerate(broken) if code >> bit & 1) for code in combinations]
    return np.array(texts, object)[places]
