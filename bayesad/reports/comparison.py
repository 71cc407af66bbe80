"""Boundaries side by side, and the page of a comparison of methods."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from bayesad.display.html import Block, Gallery, Grid, write_page
from bayesad.files.atomic import PathLike
from bayesad.reports.figures import can_plot_decision, plot_decision, telling_columns
from bayesad.reports.page import picture, provenance
from bayesad.reports.style import literal
from bayesad.workflows.comparison import Comparison


def plot_boundaries(comparison: Comparison, columns: Sequence[Hashable] | None = None, axes: Any = None) -> np.ndarray:
    """Plot each method's decision contour in the same two columns.

    Parameters
    ----------
    comparison : Comparison
        A result of `compare_methods`.
    columns : pair of column names, default=None
        Two numeric columns. By default, those in which the most anomalous rows depart furthest.
    axes : array-like of Axes, default=None
        One for each method. The default is a new figure.

    Returns
    -------
    ndarray of Axes
        The axes, flattened. Spare ones are hidden.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import compare_methods
    >>> from bayesad.reports import plot_boundaries
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> comparison = compare_methods(X, ["hotelling", "knn"])
    >>> axes = plot_boundaries(comparison)
    """
    count = len(comparison.found)
    columns = columns or telling_columns(next(iter(comparison.found.values())))
    if axes is None:
        from matplotlib import pyplot

        n_rows = math.ceil(count / 3)
        n_columns = min(count, 3)
        figure = pyplot.figure(figsize=(4.6 * n_columns, 3.6 * n_rows), layout="constrained")
        axes = figure.subplots(n_rows, n_columns)
    for ax, (name, assessment) in zip(np.ravel(axes), comparison.found.items(), strict=False):
        plot_decision(assessment, columns, ax=ax).set_title(literal(name), pad=22)
    for ax in np.ravel(axes)[count:]:
        ax.set_visible(False)
    return np.ravel(axes)


def write_report(comparison: Comparison, path: PathLike) -> None:
    table, agreement = comparison.formatted()
    first = next(iter(comparison.found.values()))
    sections: dict[str, list[Block]] = {
        "Agreement": [
            "The share of one method's top 5% of rows that are among the other's.",
            Grid(agreement, ["method"]),
        ]
    }
    if drawn := {name: assessment for name, assessment in comparison.found.items() if can_plot_decision(assessment)}:
        sections["Boundaries"] = [
            Gallery(
                [picture(name, plot_decision, assessment, telling_columns(first)) for name, assessment in drawn.items()]
            )
        ]
    sections["To reproduce"] = [provenance(first.rows.table, first.settings | {"model": list(comparison.found)})]
    refusals = [f"{name} was left out: {why}" for name, why in comparison.refused.items()]
    write_page(path, "bayesad: methods compared", comparison.headline(), [Grid(table, ["method"]), *refusals], sections)
