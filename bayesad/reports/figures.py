"""Figures of an assessment. Each takes `ax`, and returns it."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from bayesad.detection.assessment import Assessment
from bayesad.display.formatting import figures
from bayesad.errors import InputError
from bayesad.files.frames import require_columns
from bayesad.posterior.probabilities import CREDIBLE_QUANTILES
from bayesad.reports.style import BAND, NORMAL, ODD, QUIET, Axes, dots, legend, literal, prepared, some_of


def _dots_by_flag(ax: Axes, x: np.ndarray, y: np.ndarray, flags: np.ndarray) -> None:
    for rows, colour, label in (~flags, QUIET, "not flagged"), (flags, ODD, "flagged"):
        shown = some_of(np.flatnonzero(rows))
        dots(ax, x[shown], y[shown], colour, label, 14 if colour == ODD else 8)


def _flags(assessment: Assessment, flags: pd.Series | None) -> np.ndarray:
    return np.asarray(assessment.table["flag"] if flags is None else flags, bool)


def plot_contamination(found: Assessment, ax: Axes = None) -> Axes:
    """Plot the posterior of p, the share of anomalies, with its 90% interval.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_contamination
    >>> found = Detector().fit(np.random.default_rng(0).normal(size=(50, 2))).assess()
    >>> ax = plot_contamination(found)
    """
    ax = prepared(ax, "share of anomalies, p (%)", "posterior density")
    draws = 100 * found.contamination
    ax.hist(draws, 40, range=(0, max(1.1 * np.quantile(draws, 0.995), 1e-3)), density=True, color=NORMAL, alpha=0.75)
    ax.axvspan(*np.quantile(draws, CREDIBLE_QUANTILES), color=BAND, lw=0, label="90% interval")
    ax.axvline(draws.mean(), color=ODD, lw=1.2, label="mean")
    ax.set_yticks([])
    legend(ax)
    return ax


def plot_probabilities(found: Assessment, flags: pd.Series | None = None, ax: Axes = None) -> Axes:
    """Plot the probabilities with their 90% intervals, from the most anomalous row down.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`.
    flags : Series of bool, default=None
        The rows to mark as flagged. The default is ``found.table["flag"]``.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_probabilities
    >>> found = Detector().fit(np.random.default_rng(0).normal(size=(50, 2))).assess()
    >>> ax = plot_probabilities(found)
    """
    ax = prepared(ax, "rank", "probability of an anomaly")
    order = found.ranking(len(found.table))
    ranks = np.unique(np.geomspace(1, max(len(order), 1), 400).astype(int))[: len(order)]
    rows = found.table.iloc[order[ranks - 1]]
    ax.fill_between(ranks, rows["lower"], rows["upper"], color=BAND, lw=0, label="90% interval")
    _dots_by_flag(ax, ranks, rows["probability"].to_numpy(), _flags(found, flags)[order[ranks - 1]])
    ax.set(xscale="log", ylim=(-0.02, 1.02))
    ax.xaxis.set_major_formatter(lambda value, _: figures(value))
    legend(ax)
    return ax


def plot_against_t2(found: Assessment, flags: pd.Series | None = None, alpha: float = 0.01, ax: Axes = None) -> Axes:
    """Plot each row's probability against its T², with the exact limit.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`.
    flags : Series of bool, default=None
        The rows to mark as flagged. The default is ``found.table["flag"]``.
    alpha : float, default=0.01
        The false alarm rate of the limit.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_against_t2
    >>> found = Detector().fit(np.random.default_rng(0).normal(size=(50, 2))).assess()
    >>> ax = plot_against_t2(found)
    """
    t2_test = found.fitted.t2_test
    table = found.table
    if t2_test.moments is None:
        raise InputError(f"There is no T² to plot: {t2_test.note}.")
    ax = prepared(ax, "T²", "probability of an anomaly")
    _dots_by_flag(ax, table["t2"].to_numpy(), table["probability"].to_numpy(), _flags(found, flags))
    phase = 2 if found.rows.is_batch else 1
    limit = t2_test.distribution.limit(alpha, len(t2_test.moments.used), phase)
    ax.axvline(limit, color=NORMAL, lw=1, label=f"T² limit at {100 * alpha:g}%")
    left = max(np.nan_to_num(table["t2"].quantile(0.02), nan=limit), limit / 100) / 1.5
    ax.set(xscale="log", xlim=(left, None), ylim=(-0.02, 1.02))
    ax.xaxis.set_major_formatter(lambda value, _: figures(value))
    ax.xaxis.set_minor_formatter(lambda *_: "")
    legend(ax)
    return ax


def plot_p_values(found: Assessment, ax: Axes = None) -> Axes:
    """Plot the histogram of p-values: level for normal rows, with anomalies piled at the left.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_p_values
    >>> found = Detector().fit(np.random.default_rng(0).normal(size=(50, 2))).assess()
    >>> ax = plot_p_values(found)
    """
    ax = prepared(ax, "p-value", "rows")
    values = found.table["p_value"].dropna()
    ax.hist(values, 20, range=(0, 1), color=NORMAL, alpha=0.75)
    ax.axhline(len(values) * (1 - found.contamination.mean()) / 20, color=ODD, lw=1.2, label="expected of normal rows")
    legend(ax)
    return ax


def _plain_numbers(assessment: Assessment) -> list[int]:
    """Return the positions of the coordinates that are a whole column each, unlike the two parts of an angle."""
    judged = assessment.fitted.layout.judged
    return [j for j, column in enumerate(judged.owners) if column.name == judged.coordinates[j]]


def can_plot_decision(found: Assessment) -> bool:
    layout = found.fitted.layout
    return (
        len(_plain_numbers(found)) >= 2
        and not layout.image_shape
        and found.fitted.method != "custom"
        and len(found.table) > 0
    )


def telling_columns(found: Assessment) -> list[Hashable]:
    """Return the two numeric columns in which the most anomalous rows depart furthest."""
    departures = np.minimum(np.abs(np.nan_to_num(found.rows.cells.values[found.ranking(30)])), 8).sum(axis=0)
    furthest = sorted(_plain_numbers(found), key=lambda j: -departures[j])[:2]
    return [found.fitted.layout.judged.coordinates[j] for j in sorted(furthest)]


def _grid_axis(values: np.ndarray) -> np.ndarray:
    """Return evenly spaced points over the range of the values, cut short where far outliers would stretch it."""
    low, lower, upper, high = (0, 0, 1, 1) if np.isnan(values).all() else np.nanquantile(values, [0, 0.05, 0.95, 1])
    width = upper - lower or high - low or 1
    start = max(low, lower - 4 * width) - 0.25 * width
    stop = min(high, upper + 4 * width) + 0.25 * width
    return np.linspace(start, stop, 90)


def plot_decision(
    found: Assessment, columns: Sequence[Hashable] | None = None, flags: pd.Series | None = None, ax: Axes = None
) -> Axes:
    """Plot two columns, over the probability that a row with those two cells alone would get.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`.
    columns : pair of column names, default=None
        Two numeric columns. By default, those in which the most anomalous rows depart furthest.
    flags : Series of bool, default=None
        The rows to mark as flagged. The default is ``found.table["flag"]``.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_decision
    >>> found = Detector().fit(np.random.default_rng(0).normal(size=(50, 2))).assess()
    >>> ax = plot_decision(found)
    """
    layout = found.fitted.layout
    columns = require_columns(
        telling_columns(found) if columns is None else columns,
        pd.Index([layout.judged.coordinates[j] for j in _plain_numbers(found)]),
        "columns",
    )
    if len(columns) != 2:
        raise InputError(f"A decision contour needs two numeric columns, and has {len(columns)}.")
    ax = prepared(ax, *columns)
    points = found.rows.values[:, [layout.judged.coordinates.index(name) for name in columns]]
    spans = [_grid_axis(values) for values in points.T]
    x, y = np.meshgrid(*spans)
    grid = pd.DataFrame(np.nan, range(x.size), pd.Index(layout.names, tupleize_cols=False))
    grid[columns[0]] = x.ravel()
    grid[columns[1]] = y.ravel()
    scores = found.fitted.corrected(found.fitted.score_table(grid, 1), found.correction)[0]
    probability = found.posterior.probability(scores).reshape(x.shape)
    shading = ax.contourf(x, y, probability, np.linspace(0, 1, 11), cmap="Oranges", vmax=4)
    if probability.min() < 0.5 < probability.max():
        ax.contour(x, y, probability, [0.5], colors=NORMAL, linewidths=1.2)
        ax.plot([], [], color=NORMAL, label="0.5")
    _dots_by_flag(ax, points[:, 0], points[:, 1], _flags(found, flags))
    ax.set(xlim=spans[0][[0, -1]], ylim=spans[1][[0, -1]])
    ax.figure.colorbar(shading, ax.inset_axes((1.03, 0, 0.04, 1)), label="probability", ticks=[0, 0.5, 1])
    legend(ax)
    return ax


def _plot_reconstruction(assessment: Assessment, row: Hashable, ax: Axes) -> Axes:
    """Show an image, its reconstruction and their difference side by side, in grey."""
    seen, rebuilt, difference = (image.reshape(*image.shape[:2], -1).mean(axis=2) for image in assessment.explain(row))
    ax = prepared(ax, "", "")
    low = np.nanmin(seen)
    gap = np.full((len(seen), max(seen.shape[1] // 10, 1)), np.nan)
    ax.imshow(np.hstack([seen, gap, rebuilt, gap, low + np.abs(difference)]), "gray", vmin=low, vmax=np.nanmax(seen))
    ax.set_xticks((np.arange(3) + 0.5) * (seen.shape[1] + gap.shape[1]), ["input", "reconstruction", "difference"])
    ax.set_yticks([])
    ax.spines[:].set_visible(False)
    return ax


def plot_explanation(found: Assessment, row: Hashable, most: int = 10, ax: Axes = None) -> Axes:
    """Plot how far each of a row's cells lies from what was expected, in standard deviations.

    For an image: the input, its reconstruction and their difference, side by side.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`.
    row : hashable
        The row's index label.
    most : int, default=10
        The largest number of columns to show.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_explanation
    >>> found = Detector().fit(np.random.default_rng(0).normal(size=(50, 2))).assess()
    >>> ax = plot_explanation(found, row=0)
    """
    if "image" in found.fitted.layout.roles:
        raise InputError("For a photograph, use plot_photograph.")
    if found.fitted.layout.image_shape:
        return _plot_reconstruction(found, row, ax)
    ax = prepared(ax, "deviations from the expected value", "column")
    cells = found.explain(row).dropna(subset="deviations")[:most][::-1]
    deviations = cells["deviations"].to_numpy(float)
    ax.barh(
        range(len(cells)),
        deviations,
        color=np.where(np.abs(deviations) > 1.96, ODD, QUIET),
        tick_label=[literal(name) for name in cells.index],
    )
    ax.axvspan(-1.96, 1.96, color=BAND, lw=0, label="95% of normal rows")
    legend(ax)
    return ax
