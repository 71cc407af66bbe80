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
    """Count the cycles through each node, by a depth-first search from each edge.

    Edges are sorted by source and then time, and those of node i begin at `starts[i]`. `cursor` holds the next edge to
    try at each depth, and an `edge` of -1 means that the path is not extended.
    """
    min_edges, max_edges, window, tolerance = limits
    counts = np.zeros(len(starts) - 1)
    on_path = np.zeros(len(starts) - 1, np.bool_)
    path = np.empty(max_edges, np.int64)
    cursor = np.empty(max_edges, np.int64)
    for first in range(len(sources)):
        depth = -1
        edge = first
        steps = 0
        while True:
            if edge >= 0:
                depth += 1
                node = targets[edge]
                path[depth] = edge
                on_path[node] = True
                cursor[depth] = starts[node] + np.searchsorted(times[starts[node] : starts[node + 1]], times[edge])
            last = path[depth]
            edge = cursor[depth]
            cursor[depth] = edge + 1
            steps += 1
            if steps > MAX_STEPS or edge >= starts[targets[last] + 1] or times[edge] > times[first] + window:
                on_path[targets[last]] = False
                depth -= 1
                edge = -1
                if depth < 0:
                    break
            elif abs(amounts[edge] - amounts[last]) > tolerance * amounts[last] or (
                times[edge] == times[first] and edge < first
            ):
                edge = -1
            elif targets[edge] == sources[first]:
                if depth + 2 >= min_edges:
                    counts[sources[first]] += 1
                    for step in range(depth + 1):
                        counts[targets[path[step]]] += 1
                edge = -1
            elif on_path[targets[edge]] or depth + 2 >= max_edges:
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
    """Count the cycles through each of n nodes.

    `limits` are the fewest edges, the most edges, the most time from the first edge to the last, and the share by which
    an amount may differ from the one before. Edges with no time or amount are left out.
    """
    order = np.lexsort((times, sources))
    order = order[~np.isnan(times + amounts)[order]]
    starts = np.searchsorted(sources[order], np.arange(n + 1))
    return _search(starts, sources[order], targets[order], times[order], np.abs(amounts[order]), limits)
