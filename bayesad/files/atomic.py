"""Writing a file so that it is either whole or untouched, by one writer at a time, and survives a power cut."""

import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bayesad.errors import InputError

type PathLike = str | os.PathLike[str]

# File systems allow names of about 255 bytes, so a longer one than this is shortened before a suffix is added.
MAX_NAME = 50


def require_writable(path: PathLike) -> None:
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give the name of a file to write.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: the folder {target.parent} does not exist. Create it first.")


def is_standard_output(path: PathLike | None) -> bool:
    return path is not None and bool(re.fullmatch(r"-|/dev/stdout|/(dev|proc/self)/fd/1", os.fspath(path)))


def is_stream(path: PathLike) -> bool:
    """Whether this is a pipe, a device or an open descriptor, which may lead to a file that is not ours to replace."""
    is_descriptor = re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", os.fspath(path))
    return bool(is_descriptor) or (Path(path).exists() and not Path(path).is_file())


def _beside(target: Path, suffix: str) -> Path:
    """Return a hidden path in the same folder, named after the target and the suffix."""
    name = target.name
    if len(name) > MAX_NAME:
        name = f"{name[:MAX_NAME]}{zlib.crc32(os.fsencode(name)):x}"
    return target.with_name(f".{name}.{suffix}")


@contextmanager
def owning(target: Path) -> Iterator[None]:
    """Refuse every other writer of the target until the block ends or the process dies."""
    from filelock import FileLock, Timeout

    path = _beside(target, "lock")
    try:
        lock = FileLock(path, timeout=0).acquire()
    except Timeout:
        raise InputError(
            f"{target.name} is in use by another writer, such as a running monitor. Wait for it, or name another file."
        ) from None
    with lock:
        try:
            yield
        finally:
            # This is safe, since filelock notices that a lock file has gone and makes another. On Windows it removes
            # the file itself.
            with suppress(OSError):
                path.unlink()


def sync_folder(folder: Path) -> None:
    """Flush a folder to disk, which makes a new name in it durable. Windows and some network disks cannot do this."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def move_into_place(draft: Path, target: Path) -> None:
    draft.replace(target)
    sync_folder(target.parent)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Lock the target, and yield a free path beside it for a draft file or folder, which is removed if left there."""
    draft = _beside(target, "draft")
    with owning(target):
        # Under the lock, an existing draft can only have been left by a writer that was killed.
        _remove(draft)
        try:
            yield draft
        finally:
            _remove(draft)


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Open a draft that takes the place of `path` once the block ends without an error."""
    require_writable(path)
    if is_stream(path):
        with Path(path).open("ab") as device:
            yield device
        return
    target = Path(path).resolve()
    with drafting(target) as draft:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        move_into_place(draft, target)
