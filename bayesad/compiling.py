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
    """A listener that logs one message, when the first of bayesad's functions has to be compiled."""

    has_announced = False

    def on_start(self, started: Any) -> None:
        if not self.has_announced and str(started.data["dispatcher"].py_func.__module__).startswith("bayesad."):
            self.has_announced = True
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
    return set(code.co_names).union(
        *(_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    )


def _dependencies(function: Any, seen: set[Any]) -> Iterator[bytes]:
    """Yield, as bytes, all that a function's machine code depends on: its file, its constants, and its callees'."""
    seen.add(function)
    yield _digest_of_file(function.__code__.co_filename)
    for name in sorted(_names_in(function.__code__) & function.__globals__.keys()):
        value = function.__globals__[name]
        if hasattr(value, "py_func"):
            if value.py_func not in seen:
                yield from _dependencies(value.py_func, seen)
        elif isinstance(value, int | float | str | tuple | np.ndarray | np.generic):
            yield value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
        elif (module := inspect.getmodule(value)) and module.__name__.startswith("bayesad."):
            yield _digest_of_file(str(module.__file__))


class _Cache(FunctionCache):
    """A disk cache whose key covers a function's callees and constants.

    Numba's key misses a change in another file, so after an upgrade it would run a callee's old code.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except (AttributeError, ImportError):
            # Numba unpickles an index before it checks its date, and one from before an upgrade may name a lost class.
            self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        from filelock import FileLock

        # Two processes that save at once could give one file's name to the code of two signatures.
        with suppress(OSError), FileLock(Path(self.cache_path) / "numba.lock"):
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        dependencies = b"".join([_digest_of_file(__file__), *_dependencies(self._py_func, set())])
        return *super()._index_key(sig, codegen), hashlib.sha256(dependencies).hexdigest()


def is_uncached(function: Any) -> bool:
    """Whether a compiled function has a disk cache, and no code in it yet."""
    with suppress(AttributeError, ImportError):
        return not function._cache._cache_file._load_index()
    return False


def compiled[F: Callable[..., Any]](function: F, **options: Any) -> F:
    """Compile a function with Numba, without the GIL and with a disk cache.

    The cache is beside the source or, if that is read-only, in the user's cache folder.
    """
    # No function is passed to another as a pointer, so the wrapper for that need not be compiled.
    options["no_cfunc_wrapper"] = True
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # Neither place can be written to.
        dispatcher._cache = _Cache(function)
    return dispatcher


def vectorised[F: Callable[..., Any]](function: F) -> F:
    """Compile as `compiled` does, but let sums be reordered so that they can use SIMD instructions."""
    return compiled(function, fastmath={"reassoc", "contract"})


def vectorised_finite[F: Callable[..., Any]](function: F) -> F:
    """Compile as `vectorised` does, and vectorise maxima too. No value may be NaN or infinite."""
    return compiled(function, fastmath={"reassoc", "contract", "nnan", "ninf", "nsz"})


def innermost[F: Callable[..., Any]](function: F) -> F:
    """Compile without reference counting, which would dominate a small function. It may not allocate arrays."""
    return compiled(function, _nrt=False)


def fused[F: Callable[..., Any]](function: F) -> F:
    """Compile as `innermost` does, with fused multiply-adds. A row's result is still the same in any batch."""
    return compiled(function, _nrt=False, fastmath={"contract"})
