"""Photographs: from a folder, paths or arrays to a table of them, and from one cell of that to pixels."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesad.errors import InputError, counted, listing, warn

FILE = "file"
IMAGE = "image"
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm", ".heic", ".avif")
MAX_PIXELS = 150_000_000
# White in fractions, and in 8, 12 and 16 bits.
FULL_SCALES = 1, 255, 4095, 65_535


def is_photograph(cell: Any) -> bool:
    """By its form alone."""
    if isinstance(cell, str | os.PathLike):
        return str(cell).lower().endswith(SUFFIXES)
    return hasattr(cell, "getbands") or (isinstance(cell, np.ndarray) and cell.ndim in (2, 3))


def _files_in(folder: str | os.PathLike) -> list[Path]:
    """With those of its subfolders, and without hidden files."""
    found = (own for own in Path(folder).rglob("*") if own.is_file())
    return sorted(own for own in found if not any(part.startswith(".") for part in own.relative_to(folder).parts))


def table_of_photographs(given: Any) -> pd.DataFrame | None:
    """For a folder, a stack of images, or a list of paths or images. None for anything else."""
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        files = _files_in(given)
        if not (paths := list(filter(is_photograph, files))):
            raise InputError(f"{given} holds no photograph. They end in {', '.join(SUFFIXES[:3])} or the like.")
        if others := [own.name for own in files if not is_photograph(own)]:
            warn(f"Not judged, as not named like photographs: {counted(len(others), 'file')}, {listing(others)}.")
        return pd.DataFrame({FILE: [own.relative_to(given).as_posix() for own in paths], IMAGE: map(str, paths)})
    if not (isinstance(given, list | tuple | np.ndarray) and len(given) and all(map(is_photograph, given))):
        return None
    if all(isinstance(own, str | os.PathLike) for own in given):
        paths = [Path(own).absolute() for own in given]
        shared = os.path.commonpath([own.parent for own in paths])
        return pd.DataFrame({FILE: [own.relative_to(shared).as_posix() for own in paths], IMAGE: map(str, paths)})
    cells = np.empty(len(given), object)
    for place, own in enumerate(given):
        cells[place] = own
    return pd.DataFrame({IMAGE: cells})


def _image_of(cell: Any, size: int) -> Any:
    """An upright Pillow image if it has a byte for each colour, and else its array."""
    from PIL import Image, ImageOps

    if isinstance(cell, np.ndarray):
        cell = cell[..., 0] if cell.shape[2:] == (1,) else cell
        return Image.fromarray(cell) if cell.dtype == np.uint8 else cell
    if isinstance(cell, str | os.PathLike):
        with Image.open(cell) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise ValueError("The image has too many pixels.")
            opened.draft(None, (2 * size, 2 * size))
            image = ImageOps.exif_transpose(opened)
    else:
        image = ImageOps.exif_transpose(cell)
    return np.asarray(image) if image.mode.startswith(("I", "F")) else image


def _unreadable() -> tuple[type[Exception], ...]:
    from PIL import Image

    return OSError, ValueError, TypeError, AttributeError, SyntaxError, Image.DecompressionBombError


def _full_scale(values: np.ndarray) -> float:
    span = np.nanmax(values) - min(np.nanmin(values), 0)
    return float(next((own for own in FULL_SCALES if span <= own), span))


def white_of(cells: Iterable[Any]) -> float:
    """The one value that is white in all these images that are not of bytes, or 0 if there is none."""
    white = 0.0
    for cell in cells:
        with suppress(*_unreadable()):
            if isinstance(image := _image_of(cell, 1), np.ndarray):
                white = max(white, _full_scale(image))
    return white


def pixels_of(cell: Any, size: int, white: float | None = 0) -> np.ndarray | None:
    """The whole picture, upright, as (size, size, 3) bytes. None if it cannot be read.

    `white` is from `white_of`. With 0, sixteen bits have their whole range. With None, each image has its own.
    """
    from PIL import Image

    try:
        if isinstance(image := _image_of(cell, size), np.ndarray):
            white = white or (FULL_SCALES[-1] if white == 0 and image.dtype.str[1:] == "u2" else _full_scale(image))
            shares = (image.astype(float) - min(np.nanmin(image), 0)) / white
            image = Image.fromarray(np.nan_to_num(shares * 255).clip(0, 255).round().astype(np.uint8))
        return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC))
    except _unreadable():
        return None


def is_album(path: str | os.PathLike) -> bool:
    """A folder that has photographs, and no Parquet files."""
    return Path(path).is_dir() and not any(Path(path).rglob("*.parquet")) and any(map(is_photograph, _files_in(path)))
