"""Compiling on a second core, during the first run after an installation.

Numba compiles one function at a time, and a detector's first fit needs a dozen. While the command compiles those that
it needs first, a second process puts the later ones into the disk cache.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def later_kernels() -> Iterator[tuple[Callable[..., Any], tuple[Any, ...]]]:
    """Yield the functions in the order in which a fit needs them, each with the types that it is called with."""
    from numba import types

    from bayesad.stats import distances, missing_cells
    from bayesad.stats.mixture.density import weighted_log_densities

    vector = types.float64[::1]
    matrix = types.float64[:, ::1]
    stack = types.float64[:, :, ::1]
    places = types.int64[::1]
    yield missing_cells.by_pattern, (matrix, types.int8[:, ::1])
    yield distances.squared_distances, (matrix, matrix, stack)
    yield weighted_log_densities, (matrix, matrix, places, vector, vector)
    yield distances.conditionals, (matrix, matrix, types.boolean[:, ::1])

    from bayesad.posterior.amortised import curves
    from bayesad.posterior.cells import blame

    coordinates = types.UniTuple(matrix, 4)
    visits = types.UniTuple(types.uint32[::1], 2)
    tables = types.Tuple([places, vector, places, vector, places, vector, vector, matrix])
    yield curves.look_up, (coordinates, vector, matrix, visits, tables, matrix, matrix)
    cells = places, places, vector, vector, types.int64[:, ::1], stack, matrix
    yield blame.blame, cells
    yield blame.sequential_log_densities, cells


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Run the second process during the block, if the cache is empty and there is a core for it."""
    from joblib import effective_n_jobs

    from bayesad.compiling import is_uncached
    from bayesad.stats.distances import squared_distances

    if not is_uncached(squared_distances) or effective_n_jobs(-1) == 1:
        yield
        return
    silent: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    # Without -P, files in the user's folder could be imported in place of ours.
    with subprocess.Popen([sys.executable, "-P", "-m", __name__], **silent) as process:
        try:
            yield
        finally:
            process.terminate()


if __name__ == "__main__":
    for kernel, signature in later_kernels():
        kernel.compile(signature)  # type: ignore[attr-defined]
