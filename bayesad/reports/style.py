"""What all figures share."""

from typing import Any

import numpy as np

from bayesad.display.formatting import shortened
from bayesad.randomness import sample_rows

# Blue and orange stay apart for colour-blind readers and in greyscale.
NORMAL = "#2b6cb0"
ODD = "#d9480f"
QUIET = "#7b8594"
PALE = "#e9edf2"
BAND = "#2b6cb033"
MAX_POINTS = 4000

type Axes = Any


def literal(text: object) -> str:
    """Return text that matplotlib will not take for mathematics, cut to a length that fits."""
    plain = "".join(character if character.isprintable() else " " for character in str(text))
    return shortened(plain, 60).replace("$", r"\$")


def prepared(ax: Axes | None, x_label: object, y_label: object) -> Axes:
    """Return the axes, in a new figure if none are given, with these labels and no top or right border."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    ax.set(xlabel=literal(x_label), ylabel=literal(y_label))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes, n_columns: int = 3) -> None:
    ax.legend(
        frameon=False,
        fontsize="small",
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=n_columns,
        borderaxespad=0.2,
        columnspacing=1,
        handletextpad=0.4,
    )


def some_of(rows: np.ndarray, most: int = MAX_POINTS) -> np.ndarray:
    """Return a sample of at most `most` of the positions, in their order."""
    return rows[sample_rows(len(rows), most)]


def dots(ax: Axes, x: Any, y: Any, colour: str, label: str | None = None, size: float = 9) -> None:
    ax.scatter(x, y, size, colour, alpha=0.6, linewidths=0, label=label, rasterized=len(x) > 300)
