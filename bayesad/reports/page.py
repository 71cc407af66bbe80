"""The blocks that every report has: figures, and what is needed to reproduce it."""

import base64
import hashlib
import io
import platform
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import pandas as pd

from bayesad.display.html import Grid, Picture
from bayesad.display.tabular import as_latex
from bayesad.files.writing import write_csv
from bayesad.workers import announce


def picture(caption: str, plot: Callable[..., Any], *arguments: Any, wide: bool = False, height: float = 0) -> Picture:
    """Draw `plot(*arguments, ax=...)` as an image inside the page."""
    announce("Drawing the report")
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    image = io.BytesIO()
    # The browser draws the text with its own fonts, so a glyph that matplotlib lacks is no loss.
    style: Any = {"svg.fonttype": "none", "svg.hashsalt": "bayesad", "font.size": 9, "axes.formatter.useoffset": False}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure((10, height or 2.6) if wide else (5, height or 3.3), layout="constrained")
        plot(*arguments, ax=figure.add_subplot())
        figure.savefig(image, format="svg", dpi=130, metadata=dict.fromkeys(["Date", "Creator", "Type", "Format"]))
    return Picture(caption, "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode(), wide)


def digest_of(table: pd.DataFrame) -> str:
    """Return the SHA-256 of a table's column names and cells."""
    digest = hashlib.sha256(repr(list(table.columns)).encode())
    for _, column in table.items():
        hashed = pd.util.hash_pandas_object(column.astype("str") if column.dtype == object else column, index=False)
        digest.update(hashed.to_numpy().tobytes())
    return digest.hexdigest()


def provenance(table: pd.DataFrame, settings: Mapping[str, Any], digest: str = "") -> Grid:
    """Return a table of what is needed to reproduce a result: a digest of the data, the settings and the versions."""
    libraries = ", ".join(
        f"{name} {version(name)}" for name in ("bayesad", "numpy", "scipy", "pandas", "numba", "scikit-learn")
    )
    facts = {
        "Data": f"{len(table):,} rows, {table.shape[1]:,} columns",
        "SHA-256 of the cells": digest or digest_of(table),
        "Settings": ", ".join(f"{name}={value!r}" for name, value in settings.items()),
        "Versions": f"{libraries}, Python {platform.python_version()}",
    }
    return Grid(pd.DataFrame(facts.items(), columns=["Item", "Value"]), ["Item", "Value"])


def for_a_paper(name: str, cells: pd.DataFrame, numbers: pd.DataFrame, notes: Sequence[str] = ()) -> Grid:
    """Return a table whose `cells` can be saved as LaTeX, and whose unrounded `numbers` as CSV."""
    csv = io.BytesIO()
    write_csv(numbers.rename_axis(cells.columns[0]).reset_index(), csv)
    downloads = {f"{name}.tex": as_latex(cells, notes), f"{name}.csv": csv.getvalue().decode()}
    return Grid(cells, [cells.columns[0]], downloads)
