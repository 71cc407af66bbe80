"""A photograph beside its heat map and the nearest normal one."""

from collections.abc import Hashable

import numpy as np

from bayesad.detection.assessment import Assessment
from bayesad.display.formatting import format_probability
from bayesad.display.html import Block, Gallery
from bayesad.errors import InputError
from bayesad.explain.images import likeness_of
from bayesad.files.photographs import FILE
from bayesad.reports.page import picture
from bayesad.reports.style import Axes, literal, prepared

MAX_SHOWN = 24
MIN_SHOWN = 4


def _draw(assessment: Assessment, position: int, ax: Axes) -> Axes:
    likeness = likeness_of(assessment.fitted.layout, assessment.rows.table, position)
    if likeness is None:
        raise InputError("This plot is for photographs, which need an embedding. Use plot_explanation.")
    ax = prepared(ax, "", "")
    starts = 1.06 * np.arange(3)
    # The heat lies on grey, so that it shows whatever the photograph's colours.
    grey = np.dstack([likeness.input.mean(axis=2) / 400] * 3)
    for start, image in zip(starts, [likeness.input, grey, likeness.nearest], strict=True):
        ax.imshow(image, extent=(start, start + 1, 0, 1))
    # The heat is standardised, so colour starts at the typical distance of a normal photograph's worst patches.
    heat = np.clip(likeness.heat / max(likeness.heat.max(), 3), 0, 1)
    colours = np.dstack([np.ones_like(heat), 0.75 * heat**2, 0 * heat, 0.8 * heat])
    ax.imshow(colours, extent=(starts[1], starts[1] + 1, 0, 1), interpolation="bilinear")
    ax.set_xticks(starts + 0.5, ["photograph", "odd patches", literal(f"nearest: {likeness.nearest_name[-22:]}")])
    ax.set(xlim=(0, starts[2] + 1), ylim=(0, 1), yticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def plot_photograph(found: Assessment, row: Hashable, ax: Axes = None) -> Axes:
    """Show a photograph, a heat map of its odd patches, and the nearest normal photograph.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`, for photographs.
    row : hashable
        A label that is once in the index of `table`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_photograph
    >>> detector = Detector(clean=True, embedding="facebook/dinov2-small")
    >>> ax = plot_photograph(detector.fit("good").assess("new"), 0)  # doctest: +SKIP
    """
    return _draw(found, found.position_of(row), ax)


def photographs_section(found: Assessment, order: np.ndarray, n_flagged: int) -> list[Block]:
    table = found.rows.table
    pictures = []
    coordinate = next(j for j, column in enumerate(found.fitted.layout.judged.owners) if column.kind.role == "image")
    readable = order[~np.isnan(found.rows.values[order, coordinate])]
    n_shown = int(np.clip(n_flagged, MIN_SHOWN, MAX_SHOWN))
    for position in readable[:n_shown]:
        name = table[FILE].iloc[position] if FILE in table else f"Row {position + 1}"
        caption = f"{name}: probability {format_probability(found.table['probability'].iloc[position])}."
        pictures.append(picture(caption, _draw, found, position, height=1.9))
    return [
        "The most anomalous come first. A patch is coloured if no normal photograph has one like it.",
        Gallery(pictures),
    ]
