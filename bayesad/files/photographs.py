"""Photographs: making a table of them from a folder, paths or arrays, and reading the pixels of one."""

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
# These are the values of white in images of fractions, and of 8, 12 and 16 bits.
FULL_SCALES = 1, 255, 4095, 65_535


def is_photograph(cell: Any) -> bool:
    """Whether a cell is a path with an image suffix, a Pillow image or an image array. No file is opened."""
    if isinstance(cell, str | os.PathLike):
        return str(cell).lower().endswith(SUFFIXES)
    return hasattr(cell, "getbands") or (isinstance(cell, np.ndarray) and cell.ndim in (2, 3))


def _files_in(folder: str | os.PathLike) -> list[Path]:
    """List the files in a folder and its subfolders, apart from hidden ones."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path for path in files if not any(part.startswith(".") for part in path.relative_to(folder).parts))


def table_of_photographs(given: Any) -> pd.DataFrame | None:
    """Return a table with a row per photograph of a folder, a stack, or a list of paths or images; or else None."""
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        files = _files_in(given)
        paths = list(filter(is_photograph, files))
        if not paths:
            raise InputError(f"{given} holds no photograph. They end in {', '.join(SUFFIXES[:3])} or the like.")
        if others := [path.name for path in files if not is_photograph(path)]:
            warn(f"Not judged, as not named like photographs: {counted(len(others), 'file')}, {listing(others)}.")
        return pd.DataFrame({FILE: [path.relative_to(given).as_posix() for path in paths], IMAGE: map(str, paths)})
    if not (isinstance(given, list | tuple | np.ndarray) and len(given) and all(map(is_photograph, given))):
        return None
    if all(isinstance(photograph, str | os.PathLike) for photograph in given):
        paths = [Path(path).absolute() for path in given]
        folder = os.path.commonpath([path.parent for path in paths])
        return pd.DataFrame({FILE: [path.relative_to(folder).as_posix() for path in paths], IMAGE: map(str, paths)})
    cells = np.empty(len(given), object)
    for place, photograph in enumerate(given):
        cells[place] = photograph
    return pd.DataFrame({IMAGE: cells})


def _image_of(cell: Any, size: int) -> Any:
    """Return an upright Pillow image if the cell has a byte for each colour, and otherwise its array."""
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
    """Return the exceptions that mean an image cannot be read."""
    from PIL import Image

    return OSError, ValueError, TypeError, AttributeError, SyntaxError, Image.DecompressionBombError


def _full_scale(values: np.ndarray) -> float:
    """Return the smallest usual value of white that covers an image's values, or else their span."""
    span = np.nanmax(values) - min(np.nanmin(values), 0)
    return float(next((scale for scale in FULL_SCALES if span <= scale), span))


def white_of(cells: Iterable[Any]) -> float:
    """Return one value of white for all the images that are not of 8 bits, or 0 if there are no such images."""
    white = 0.0
    for cell in cells:
        with suppress(*_unreadable()):
            image = _image_of(cell, 1)
            if isinstance(image, np.ndarray):
                white = max(white, _full_scale(image))
    return white


def pixels_of(cell: Any, size: int, white: float | None = 0) -> np.ndarray | None:
    """Return the whole picture, upright, as (size, size, 3) bytes, or None if it cannot be read.

    `white` is from `white_of`. If it is 0 or None, each image is scaled by itself, except that with 0 an image of 16
    bits keeps its whole range.
    """
    from PIL import Image

    try:
        image = _image_of(cell, size)
        if isinstance(image, np.ndarray):
            if not white:
                is_16_bit = image.dtype.str[1:] == "u2"
                white = FULL_SCALES[-1] if white == 0 and is_16_bit else _full_scale(image)
            shares = (image.astype(float) - min(np.nanmin(image), 0)) / white
            image = Image.fromarray(np.nan_to_num(shares * 255).clip(0, 255).round().astype(np.uint8))
        return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC))
    except _unreadable():
        return None


def is_album(path: str | os.PathLike) -> bool:
    """Whether this is a folder that has photographs and no Parquet files."""
    return Path(path).is_dir() and not any(Path(path).rglob("*.parquet")) and any(map(is_photograph, _files_in(path)))
