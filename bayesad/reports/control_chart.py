"""Figures of a control chart and of capability, and the one page that holds them."""

from typing import Any

import numpy as np
import pandas as pd

from bayesad.charts.capability import Capability, capability_of
from bayesad.charts.charted import Charted
from bayesad.charts.words import spread_name, title_of
from bayesad.display.formatting import cell_words, figures
from bayesad.display.html import Block, Gallery, Grid, write_page
from bayesad.errors import InputError
from bayesad.files.atomic import PathLike
from bayesad.reports.page import picture
from bayesad.reports.style import BAND, NORMAL, ODD, QUIET, Axes, legend, literal, prepared

# A chart shows this many of the latest points, of which at most the next number may be from the history.
MAX_SHOWN = 300
MAX_HISTORY = 50
INDEX_NAMES = {"cp": "Cp", "cpk": "Cpk", "pp": "Pp", "ppk": "Ppk", "ppm": "Parts per million"}
_Y_LABELS = {"cusum": "cumulative sum, in deviations", "t2": "T²"}


def _shown(charted: Charted) -> tuple[pd.DataFrame, int]:
    """Return the points to draw, by their names, and how many of them are from the history."""
    table = charted.table.set_axis(charted.points.names).iloc[-MAX_SHOWN:]
    if charted.history is None:
        return table, 0
    history = charted.history.table.set_axis(charted.history.points.names)
    history = history.iloc[len(history) - min(len(history), MAX_HISTORY, MAX_SHOWN - len(table)) :]
    return pd.concat([history, table]).rename_axis(table.index.name), len(history)


def _time_axes(ax: Axes | None, table: pd.DataFrame, n_history: int, y_label: object) -> Axes:
    """Points are evenly spaced, as on paper, and a few of them are named."""
    ax = prepared(ax, table.index.name if isinstance(table.index.name, str) else "point", y_label)
    n_ticks = 6 if isinstance(table.index, pd.DatetimeIndex) else 10
    ticks = np.arange(0, len(table), max(-(-len(table) // n_ticks), 1))
    ax.set_xticks(ticks, [literal(cell_words(name)) for name in table.index[ticks]])
    ax.set_xlim(-0.7, len(table) - 0.3)
    if n_history:
        ax.axvline(n_history - 0.5, color=QUIET, linewidth=1, linestyle=":")
    return ax


def _steps(ax: Axes, values: Any, **style: Any) -> None:
    ax.stairs(np.asarray(values), np.arange(len(values) + 1) - 0.5, baseline=None, linewidth=1, **style)


def _draw_chart(ax: Axes, table: pd.DataFrame, value: str, prefix: str) -> None:
    _steps(ax, table[f"{prefix}centre"], color=QUIET)
    _steps(ax, table[f"{prefix}lower"], color=QUIET, linestyle="--", label="classical limits")
    _steps(ax, table[f"{prefix}upper"], color=QUIET, linestyle="--")
    values = table[value].to_numpy()
    ax.plot(values, color=NORMAL, linewidth=1, marker="o", markersize=3 if len(table) < 120 else 1.5)
    if len(signals := np.flatnonzero(table[f"{prefix}signal"])):
        ax.plot(signals, values[signals], "o", color="black", fillstyle="none", markersize=8, label="classical signal")


def plot_control_chart(charted: Charted, ax: Axes | None = None) -> Axes:
    """Draw a control chart's latest points, with the classical limits and the posterior ones.

    Parameters
    ----------
    charted : Charted
        A result of `ControlChart.assess`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        Those axes.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from bayesad.monitoring import ControlChart
    >>> from bayesad.reports import plot_control_chart
    >>> charted = ControlChart("c").fit(np.random.default_rng(0).poisson(20, 30)).assess()
    >>> ax = plot_control_chart(charted, Figure().add_subplot())
    """
    table, n_history = _shown(charted)
    columns = charted.fitted.columns
    label = _Y_LABELS.get(columns.kind, columns.quantity.removeprefix("the "))
    if columns.kind in ("p", "u"):
        label = f"{label} / {'size' if columns.size is None else columns.size}"
    ax = _time_axes(ax, table, n_history, label)
    if table["posterior_lower"].notna().any():
        edges = np.arange(len(table) + 1) - 0.5
        band = table[["posterior_lower", "posterior_upper"]].ffill().bfill().to_numpy().T
        ax.stairs(band[1], edges, baseline=band[0], fill=True, color=BAND, label="usual range")
        ax.use_sticky_edges = False
    _draw_chart(ax, table, "value", "")
    if len(flagged := np.flatnonzero(table["probability"] >= 0.5)):
        ax.plot(flagged, table["value"].iloc[flagged], "o", color=ODD, markersize=4.5, label="probably out of control")
    if n_history:
        ax.annotate(
            "new →", (n_history - 0.5, 1), (3, -2), ("data", "axes fraction"), "offset points", va="top", color=QUIET
        )
    legend(ax, n_columns=4)
    return ax


def _plot_probabilities(charted: Charted, ax: Axes) -> None:
    table, n_history = _shown(charted)
    ax = _time_axes(ax, table, n_history, "probability")
    ax.bar(np.arange(len(table)), table["probability"], color=np.where(table["probability"] >= 0.5, ODD, NORMAL))
    ax.axhline(0.5, color=QUIET, linewidth=0.6)
    ax.set(ylim=(0, 1), yticks=[0, 0.5, 1])


def _plot_spread(charted: Charted, ax: Axes) -> None:
    table, n_history = _shown(charted)
    _draw_chart(_time_axes(ax, table, n_history, spread_name(charted.fitted)), table, "spread", "spread_")


def _plot_histogram(charted: Charted, limits: dict[str, float], ax: Axes | None) -> Axes:
    ax = prepared(ax, charted.fitted.columns.quantity.removeprefix("the "), "measurements")
    readings = charted.judged.points.readings
    ax.hist(readings, int(np.clip(np.sqrt(len(readings)), 5, 40)), color=NORMAL, alpha=0.75)
    for name, limit in limits.items():
        if np.isfinite(limit):
            ax.axvline(limit, color=ODD)
            ax.annotate(
                f"{name} {limit:.10g}",
                (limit, 1),
                (0, 2),
                ("data", "axes fraction"),
                "offset points",
                ha="center",
                color=ODD,
            )
    ax.margins(x=0.12)
    return ax


def plot_capability(study: Capability, ax: Axes | None = None) -> Axes:
    """Draw the histogram of the measurements against their specification.

    Parameters
    ----------
    study : Capability
        A result of `capability`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        Those axes.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from bayesad.monitoring import capability
    >>> from bayesad.reports import plot_capability
    >>> study = capability(np.random.default_rng(0).normal(10, 0.1, 100), 9.5, 10.5)
    >>> ax = plot_capability(study, Figure().add_subplot())
    """
    return _plot_histogram(study.chart, {"lower limit": study.lower, "upper limit": study.upper}, ax)


def formatted_indices(study: Capability) -> pd.DataFrame:
    """Format the indices as text, with one column for each that is defined."""
    table = study.table.dropna()

    def words(name: str, number: float) -> str:
        return f"{number:.2f}" if name != "ppm" else "<0.01" if number < 0.01 else figures(float(f"{number:.2g}"))

    cells = {"": ["Estimate", "90% interval"]}
    for name, (estimate, lower, upper) in zip(table.index, table.to_numpy(), strict=True):
        cells[INDEX_NAMES[name]] = [words(name, estimate), f"{words(name, lower)} to {words(name, upper)}"]
    return pd.DataFrame(cells)


def write_page_of(charted: Charted, study: Capability | None, path: PathLike) -> None:
    if not len(charted.judged.rules):
        raise InputError("There is no point with a value to report on. Give some rows.")
    shown = (
        ""
        if len(charted.table) <= MAX_SHOWN
        else f" These are the latest {MAX_SHOWN} of {len(charted.table):,} points."
    )
    band = (
        " The band allows for a short history and for extra variation."
        if charted.table["posterior_lower"].notna().any()
        else ""
    )
    pictures = [
        picture(f"The chart.{band}{shown}", plot_control_chart, charted, wide=True, height=3),
        picture(
            "How probable it is that each point is out of control.", _plot_probabilities, charted, wide=True, height=1.3
        ),
    ]
    if charted.judged.spread:
        pictures.append(picture(f"The {spread_name(charted.fitted)}.", _plot_spread, charted, height=2.3))
        if study:
            pictures.append(picture("The measurements against the specification.", plot_capability, study, height=2.3))
        else:
            pictures.append(picture("The measurements.", _plot_histogram, charted, {}, height=2.3))
    blocks: list[Block] = [study.verdict] if study else []
    blocks.append(Gallery(pictures))
    if study:
        blocks += [Grid(formatted_indices(study), [""])]
    blocks.append(" ".join([*(study.findings if study else []), *charted.findings]))
    write_page(path, title_of(charted.fitted), charted.verdict, blocks, {})


def write_report(charted: Charted, path: PathLike, lower: float | None, upper: float | None) -> None:
    has_specification = lower is not None or upper is not None
    write_page_of(charted, capability_of(charted, lower, upper) if has_specification else None, path)
