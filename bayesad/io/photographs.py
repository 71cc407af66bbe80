"""Photographs: from a folder, paths or arrays to a table of them, and from one cell of that to pixels."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesad.errors import InputError

FILE, IMAGE = "file", "image"
SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm", ".heic", ".avif")
MAX_PIXELS = 150_000_000


def is_photograph(cell: Any) -> bool:
    """By its form alone."""
    if isinstance(cell, str | os.PathLike):
        return str(cell).lower().endswith(SUFFIXES)
    return hasattr(cell, "getbands") or (isinstance(cell, np.ndarray) and cell.ndim in (2, 3))


def photographs_in(folder: str | os.PathLike) -> list[Path]:
    """With those of its subfolders, and without hidden files."""
    found = (own for own in Path(folder).rglob("*") if is_photograph(own) and own.is_file())
    return sorted(own for own in found if not any(part.startswith(".") for part in own.relative_to(folder).parts))


def table_of_photographs(given: Any) -> pd.DataFrame | None:
    """For a folder, a stack of images, or a list of paths or images. None for anything else."""
    if isinstance(given, str | os.PathLike) and Path(given).is_dir():
        if not (paths := photographs_in(given)):
            raise InputError(f"{given} holds no photograph. They end in {', '.join(SUFFIXES[:3])} or the like.")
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


def _as_bytes(values: np.ndarray) -> np.ndarray:
    """Fractions, 16 bits and any other range are brought to 0-255."""
    if values.dtype == np.uint8:
        return values
    low, high = min(np.nanmin(values), 0), np.nanmax(values)
    top = next((own for own in (1, 255, 4095, 65_535) if high - low <= own), high - low)
    return np.nan_to_num((values.astype(float) - low) / top * 255).round().astype(np.uint8)


def pixels_of(cell: Any, size: int) -> np.ndarray | None:
    """The whole picture, upright, as (size, size, 3) bytes. None if it cannot be read."""
    from PIL import Image, ImageOps

    try:
        if isinstance(cell, np.ndarray):
            image = Image.fromarray(_as_bytes(cell[..., 0] if cell.shape[2:] == (1,) else cell))
        elif isinstance(cell, str | os.PathLike):
            with Image.open(cell) as opened:
                if opened.width * opened.height > MAX_PIXELS:
                    return None
                opened.draft(None, (2 * size, 2 * size))
                image = ImageOps.exif_transpose(opened)
        else:
            image = ImageOps.exif_transpose(cell)
        if image.mode.startswith(("I", "F")):
            image = Image.fromarray(_as_bytes(np.asarray(image)))
        return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC))
    except (OSError, ValueError, TypeError, AttributeError, SyntaxError, Image.DecompressionBombError):
        return None


def is_album(path: str | os.PathLike) -> bool:
    """A folder that has photographs, and no Parquet files."""
    return Path(path).is_dir() and not any(Path(path).rglob("*.parquet")) and bool(photographs_in(path))
