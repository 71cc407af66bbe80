"""Money that goes round: cycles whose payments follow each other in time, and keep about the same amount."""

import numpy as np

from bayesad.compiling import compiled

# The search from one payment gives up after this many steps, so that the time stays linear in the edges.
MAX_STEPS = 3000


@compiled
def _search(
    starts: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    times: np.ndarray,
    amounts: np.ndarray,
    limits: tuple[int, int, float, float],
) -> np.ndarray:
    """Depth first from each edge, over edges that are sorted by source and then time."""
    shortest, longest, window, tolerance = limits
    counts = np.zeros(len(starts) - 1)
    on_path = np.zeros(len(starts) - 1, np.bool_)
    path = np.empty(longest, np.int64)
    cursor = np.empty(longest, np.int64)
    for first in range(len(sources)):
        depth = -1
        edge = first
        steps = 0
        while True:
            if edge >= 0:
                depth = depth + 1
                node = targets[edge]
                path[depth] = edge
                on_path[node] = True
                cursor[depth] = starts[node] + np.searchsorted(times[starts[node] : starts[node + 1]], times[edge])
            last = path[depth]
            edge = cursor[depth]
            cursor[depth] = edge + 1
            steps = steps + 1
            if steps > MAX_STEPS or edge >= starts[targets[last] + 1] or times[edge] > times[first] + window:
                on_path[targets[last]] = False
                depth = depth - 1
                edge = -1
                if depth < 0:
                    break
            elif abs(amounts[edge] - amounts[last]) > tolerance * amounts[last] or (
                times[edge] == times[first] and edge < first
            ):
                edge = -1
            elif targets[edge] == sources[first]:
                if depth + 2 >= shortest:
                    counts[sources[first]] += 1
                    for step in range(depth + 1):
                        counts[targets[path[step]]] += 1
                edge = -1
            elif on_path[targets[edge]] or depth + 2 >= longest:
                edge = -1
    return counts


def cycles_within_limits(
    sources: np.ndarray,
    targets: np.ndarray,
    times: np.ndarray,
    amounts: np.ndarray,
    n: int,
    limits: tuple[int, int, float, float],
) -> np.ndarray:
    """For each of n nodes, the cycles through it.

    `limits` are the fewest and the most edges, the time from the first to the last, and the share by which an amount
    may differ from the one before. Edges with no time or amount are left out.
    """
    order = np.lexsort((times, sources))
    order = order[~np.isnan(times + amounts)[order]]
    starts = np.searchsorted(sources[order], np.arange(n + 1))
    return _search(starts, sources[order], targets[order], times[order], np.abs(amounts[order]), limits)
