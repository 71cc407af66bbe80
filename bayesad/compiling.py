"""Numba functions that release the GIL, are cached on disk, and say so when they have to be compiled."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event


class _Announcer(event.Listener):
    told = False

    def on_start(self, started: Any) -> None:
        if not self.told and str(started.data["dispatcher"].py_func.__module__).startswith("bayesad."):
            self.told = True
            logging.getLogger("bayesad").warning(
                "bayesad is compiling its numerical code. This happens once, and takes some seconds."
            )

    def on_end(self, ended: Any) -> None:
        """Nothing is said at the end."""


event.register("numba:compile", _Announcer())


def compiled[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """The cache is beside the source or, if that is read-only, in the user's cache folder."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither place can be written to.
        return numba.njit(**options)(function)


def vectorised[F: Callable[..., Any]](function: F) -> F:
    """`compiled`, with sums free to be reordered."""
    return compiled(function, fastmath={"reassoc", "contract"})


def vectorised_finite[F: Callable[..., Any]](function: F) -> F:
    """`vectorised` for maxima too. No value may be NaN or infinite."""
    return compiled(function, fastmath={"reassoc", "contract", "nnan", "ninf", "nsz"})


def innermost[F: Callable[..., Any]](function: F) -> F:
    """`compiled` without reference counts, which would dominate a small function. It may not allocate arrays."""
    return compiled(function, _nrt=False)


def fused[F: Callable[..., Any]](function: F) -> F:
    """`innermost`, with each product fused into its sum. A row's result is still the same in any batch."""
    return compiled(function, _nrt=False, fastmath={"contract"})
