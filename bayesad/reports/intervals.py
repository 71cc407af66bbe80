"""Figures of reference intervals, and their report."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.special import ndtr

from bayesad.display.formatting import cell_words, to_precision
from bayesad.display.html import Block, Gallery, Grid, write_page
from bayesad.files.atomic import PathLike
from bayesad.reports.page import picture, provenance
from bayesad.reports.style import NORMAL, ODD, QUIET, Axes, dots, legend, literal, prepared, some_of
from bayesad.stats.rounding import grid_step
from bayesad.workflows.intervals.estimation import ReferenceIntervals
from bayesad.workflows.intervals.fitting import LIMIT_Z

MAX_PLOTTED = 40
N_BINS = 50
_COLOURS = (NORMAL, ODD, "#17623a", "#6b3fa0")


def plot_interval(intervals: ReferenceIntervals, analyte: Hashable, ax: Axes | None = None) -> Axes:
    """Draw an analyte's histogram, with its healthy part and its limits. Any context is first averaged out.

    Parameters
    ----------
    intervals : ReferenceIntervals
        A result of `reference_intervals`.
    analyte : hashable
        A label in the index of its table.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        Those axes.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import reference_intervals
    >>> from bayesad.reports import plot_interval
    >>> ax = plot_interval(reference_intervals({"ALT": np.random.default_rng(0).lognormal(3, 0.4, 500)}), "ALT")
    """
    fitted = intervals.fits[analyte]
    origin = fitted.analyte.origin
    healthy = fitted.posterior.healthy
    ax = prepared(ax, f"{analyte}, adjusted" if fitted.context else analyte, "results")
    low, high = np.median(healthy.values(np.array([-LIMIT_Z, LIMIT_Z])), axis=0)
    start = max(low - 0.6 * (high - low), 0)
    width = (high + (high - low) - start) / N_BINS
    # Bins of a whole number of rounding steps keep the histogram from looking like a comb.
    if step := 0 if fitted.context else grid_step(fitted.analyte.values):
        width = step * np.ceil(width / step)
        start = step * (np.round((start + origin) / step) - 0.5) - origin
    edges = np.arange(start, high + (high - low) + width, width)
    results = fitted.results
    is_measured = (results.low > 0) & np.isfinite(results.high)
    ax.hist(origin + results.middles[is_measured], origin + edges, color=QUIET, alpha=0.4, label="all")
    shares = np.mean(
        (1 - fitted.posterior.shape.rate) * np.diff(ndtr(healthy.deviations(np.maximum(edges, 0)))), axis=0
    )
    ax.plot(origin + edges[1:] - width / 2, len(is_measured) * shares, color=NORMAL, label="healthy")
    ax.axvline(origin + low, color=ODD, linewidth=1, label="limits")
    ax.axvline(origin + high, color=ODD, linewidth=1)
    legend(ax)
    return ax


def _plot_centiles(intervals: ReferenceIntervals, analyte: Hashable, along: Hashable, ax: Axes) -> None:
    """Draw the limits along a numeric context, for the first values of the other contexts."""
    fitted = intervals.fits[analyte]
    ax = prepared(ax, along, analyte)
    shown = some_of(np.arange(len(fitted.analyte.rows)), 1500)
    positions = pd.to_numeric(intervals.contexts[along].iloc[fitted.analyte.rows[shown]], errors="coerce")
    dots(ax, positions, fitted.analyte.values[shown], "#b8bfc9", size=5)
    grid = np.linspace(positions.quantile(0.005), positions.quantile(0.995), 60)
    others = intervals._strata(analyte).drop(columns=[along])
    ends = []
    for (_, stratum), colour in zip(
        others[~others.astype(str).assign(_=0).duplicated()].iterrows(), _COLOURS, strict=False
    ):
        limits = intervals.at(analyte, pd.DataFrame({along: grid} | stratum.to_dict()))
        label = literal(", ".join(f"{name} {cell_words(value)}" for name, value in stratum.items()) or "limits")
        for side in "lower", "upper":
            ax.plot(grid, limits[side], color=colour, label=label if side == "lower" else None)
            ax.fill_between(grid, limits[f"{side}_low"], limits[f"{side}_high"], color=colour, alpha=0.18, linewidth=0)
        ends += [limits["lower"].min(), limits["upper"].max()]
    ax.set_ylim(max(min(ends) - 0.3 * np.ptp(ends), fitted.analyte.origin), max(ends) + 0.5 * np.ptp(ends))
    legend(ax)


def formatted_limits(intervals: ReferenceIntervals, analyte: Hashable) -> Grid:
    table = intervals.table.loc[[analyte]]
    precision = min((table["upper"] - table["lower"]).median(), 3 * table["lower"].abs().median() or np.inf) / 30
    cells = {f"{name} ": list(map(cell_words, column)) for name, column in intervals._strata(analyte).items()}
    for side in "lower", "upper":
        cells[f"{side} limit"] = [to_precision(limit, precision) for limit in table[side]]
        ends = table[[f"{side}_low", f"{side}_high"]].map(to_precision, precision=precision).to_numpy()
        cells[f"90% range of the {side}"] = [f"{low} to {high}" for low, high in ends]
    return Grid(pd.DataFrame(cells))


def _analyte_section(intervals: ReferenceIntervals, analyte: Hashable, is_plotted: bool) -> list[Block]:
    fitted = intervals.fits[analyte]
    blocks: list[Block] = [intervals.summary_of(analyte), formatted_limits(intervals, analyte)]
    if not is_plotted:
        return blocks
    caption = "The results as they would be in an average patient." if fitted.context else "The results."
    pictures = [picture(caption, plot_interval, intervals, analyte, height=2.8)]
    roles = fitted.covariates.roles if fitted.covariates else {}
    for name in [name for name, role in roles.items() if role == "number"][:1]:
        caption = f"The limits by {name}, with their 90% ranges."
        pictures.append(picture(caption, _plot_centiles, intervals, analyte, name, height=2.8))
    return [*blocks, Gallery(pictures)]


def write_report(intervals: ReferenceIntervals, path: PathLike) -> None:
    names = list(intervals.fits)
    sections = {f"{name} ": _analyte_section(intervals, name, place < MAX_PLOTTED) for place, name in enumerate(names)}
    headline = str(sections[f"{names[0]} "].pop(0)) if len(names) == 1 else intervals.verdict
    methods = (
        "Healthy results are normal after a Box-Cox transform. They are F0 of a contamination mixture whose F1 lies "
        "mostly outside their central 95%. The posterior is tempered, and sampled by sequential Monte Carlo. Each "
        "result counts as its rounding step or as the range beyond its detection limit. A context shifts and stretches "
        "the mixture by penalised splines. The limits are posterior medians, and the ranges are 90% credible intervals."
    )
    sections["Methods"] = [methods, provenance(intervals.table, {"context": list(intervals.contexts)})]
    opening = (
        "Each interval holds 95% of healthy results. It was estimated from routine results, which include the ill."
    )
    write_page(path, "Reference intervals", headline, [opening, *intervals.findings], sections)
