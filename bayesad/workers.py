"""Independent tasks on threads, with results that do not depend on the number of threads."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from threadpoolctl import ThreadpoolController

# A listener is called with a label for the work, the number of tasks finished, and their total.
type Listener = Callable[[str, int, int], None]

CHUNK_ROWS = 8192

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_max_jobs: ContextVar[int | None] = ContextVar("max_jobs", default=-1)
_thread = threading.local()
_limits_lock = threading.Lock()
_limits: dict[ThreadpoolController, Any] = {}
_n_holders = 0


@contextmanager
def report_progress(listener: Listener) -> Iterator[None]:
    """Tell `listener` about every labelled group of tasks that runs inside the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _n_threads(n_jobs: int | None) -> int:
    limits = n_jobs, _max_jobs.get()
    return 1 if 1 in limits else min(map(effective_n_jobs, limits))


@contextmanager
def at_most_jobs(n_jobs: int | None) -> Iterator[None]:
    """Keep the tasks inside the block to a user's `n_jobs`, also where a step asks for every core.

    Native libraries get one thread each, as in `serial_blas`. An inner block cannot lift the limit of an outer one.
    """
    token = _max_jobs.set(_n_threads(n_jobs))
    try:
        with serial_blas():
            yield
    finally:
        _max_jobs.reset(token)


def announce(label: str) -> None:
    """Say that a step of unknown length has begun."""
    if listener := _listener.get():
        listener(label, 0, 0)


def progress_of[T](items: Sequence[T], label: str) -> Iterator[T]:
    """Yield the items, and report the progress through them to the listener."""
    listener = _listener.get() if label else None
    for done, item in enumerate(items):
        if listener:
            listener(label, done, len(items))
        yield item
    if listener:
        listener(label, len(items), len(items))


@contextmanager
def every_core() -> Iterator[None]:
    """Lift the limit of `serial_blas` for a pretrained network, whose results are rounded to half precision anyway."""
    with _native_pools().limit(limits=effective_n_jobs(-1)):
        yield


@lru_cache(maxsize=1)
def _cached_controller(n_modules: int) -> ThreadpoolController:
    """Return a controller. `n_modules` is only the cache key, so that any import leads to a new one."""
    return ThreadpoolController()


def _native_pools() -> ThreadpoolController:
    """Return a controller of the native thread pools. One knows only the libraries that were loaded before it."""
    # These two load BLAS and OpenMP now. If a fit loaded them while the limit was held, they would escape it.
    for name in "scipy.linalg", "sklearn":
        import_module(name)
    return _cached_controller(len(sys.modules))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS and OpenMP to one thread, because their sums are ordered differently for each thread count."""
    if getattr(_thread, "is_worker", False):
        yield
        return
    # The limit applies to the whole process, so with several callers it is lifted only when the last one leaves.
    global _n_holders
    with _limits_lock:
        if (pools := _native_pools()) not in _limits:
            _limits[pools] = pools.limit(limits=1)
        _n_holders += 1
    try:
        yield
    finally:
        with _limits_lock:
            _n_holders -= 1
            while _limits and not _n_holders:
                _limits.popitem()[1].restore_original_limits()


def _mark_as_worker() -> None:
    # OpenMP's limit belongs to the thread that sets it.
    _native_pools().select(user_api="openmp").limit(limits=1)
    _thread.is_worker = True


@contextmanager
def _as_worker() -> Iterator[None]:
    """Keep any tasks that are started inside the block on this thread."""
    with serial_blas():
        _thread.is_worker = True
        try:
            yield
        finally:
            _thread.is_worker = False


def run_tasks[T, R](task: Callable[[T], R], items: Sequence[T], n_jobs: int | None, label: str = "") -> list[R]:
    """Apply `task` to every item, in order. Tasks started from inside a task run on that task's thread."""
    if len(items) <= 1 or getattr(_thread, "is_worker", False):
        return [task(item) for item in items]
    n_threads = _n_threads(n_jobs)
    if n_threads == 1:
        with _as_worker():
            return [task(item) for item in progress_of(items, label)]
    with serial_blas():
        pool = ThreadPoolExecutor(n_threads, initializer=_mark_as_worker)
        try:
            return [future.result() for future in progress_of([pool.submit(task, item) for item in items], label)]
        finally:
            pool.shutdown(cancel_futures=True)


def over_columns[T, R](task: Callable[[T], R], columns: Sequence[T], n_rows: int) -> list[R]:
    """Apply `task` to every column. With few rows, threads would only wait for their turns in the interpreter."""
    return run_tasks(task, columns, -1) if n_rows > CHUNK_ROWS else [task(column) for column in columns]


def in_chunks(task: Callable[[slice], Any], n_rows: int, n_jobs: int | None, label: str = "") -> Any:
    """Apply `task` to slices of the rows, and join its arrays along their last axis."""
    if n_rows <= CHUNK_ROWS:
        return task(slice(None))
    chunks = [slice(start, start + CHUNK_ROWS) for start in range(0, n_rows, CHUNK_ROWS)]
    return np.concatenate(run_tasks(task, chunks, n_jobs, label), axis=-1)
