"""Numba functions that release the GIL, are cached on disk, and say so when they have to be compiled."""

import hashlib
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache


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


@cache
def _digest_of_file(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(own) for own in code.co_consts if isinstance(own, CodeType)))


def _compiled_in(function: Any, seen: set[Any]) -> Iterator[bytes]:
    """All that becomes part of a function's machine code: its file, its constants, and likewise for its callees."""
    seen.add(function)
    yield _digest_of_file(function.__code__.co_filename)
    for name in sorted(_names_in(function.__code__) & function.__globals__.keys()):
        value = function.__globals__[name]
        if hasattr(value, "py_func"):
            yield from () if value.py_func in seen else _compiled_in(value.py_func, seen)
        elif isinstance(value, int | float | str | tuple | np.ndarray | np.generic):
            yield value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
        elif (module := inspect.getmodule(value)) and module.__name__.startswith("bayesad."):
            yield _digest_of_file(str(module.__file__))


class _Cache(FunctionCache):
    """Numba's own key misses a change in another file, so after an upgrade it would run a callee's old code."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        parts = b"".join([_digest_of_file(__file__), *_compiled_in(self._py_func, set())])
        return *super()._index_key(sig, codegen), hashlib.sha256(parts).hexdigest()


def compiled[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """The cache is beside the source or, if that is read-only, in the user's cache folder."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # Neither place can be written to.
        dispatcher._cache = _Cache(function)
    return dispatcher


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
