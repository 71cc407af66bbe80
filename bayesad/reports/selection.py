"""Figures and the page of a model selection."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayesad.display.formatting import figures
from bayesad.display.html import Block, Code, Gallery, write_page
from bayesad.errors import InputError, listing
from bayesad.files.atomic import PathLike
from bayesad.files.parsing.numbers import read_numbers
from bayesad.reports.appendix import appendix, methods_section
from bayesad.reports.page import for_a_paper, picture, provenance
from bayesad.reports.style import BAND, NORMAL, ODD, QUIET, Axes, dots, legend, prepared
from bayesad.workflows.criteria_table import KEY, marks_of
from bayesad.workflows.selection import Selection

MAX_DENSITIES = 6


def plot_criterion(selection: Selection, criterion: str = "waic", ax: Axes = None) -> Axes:
    """Plot WAIC or LOO against K for each family, with the standard error of its difference from the best.

    Parameters
    ----------
    selection : Selection
        A result of `select_model`.
    criterion : {"waic", "loo"}, default="waic"
        Which criterion.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import select_model
    >>> from bayesad.reports import plot_criterion
    >>> x = np.random.default_rng(0).normal(size=40)
    >>> selection = select_model(x, components=[1])
    >>> ax = plot_criterion(selection)
    """
    ax = prepared(ax, "components, K", f"{criterion.upper()} above the best (lower is better)")
    table = selection.table.query("converged and eligible")
    families = table.groupby(table.index.str.replace(r", K=\d+", "", regex=True), sort=False)
    for place, (name, models) in enumerate(families):
        models = models.sort_values("K")
        nudge = 0.3 * (place / len(families) - 0.45)
        x = models["K"] + nudge
        differences = models[f"d_{criterion}"]
        line = ax.errorbar(x, differences, models[f"se_d_{criterion}"], marker="o", ms=3, lw=1, elinewidth=0.5)
        line.set_label(name)
        ax.scatter(x[models["chosen"]], differences[models["chosen"]], s=130, c="none", edgecolors="black", zorder=5)
    ax.set_yscale("symlog", linthresh=10, linscale=1.5)
    ax.set_ylim(bottom=min(-2, table[f"d_{criterion}"].min() - 2))
    ax.yaxis.set_major_formatter(lambda value, _: figures(value))
    ax.set_xticks(sorted(set(table["K"])))
    ax.legend(frameon=False, fontsize="x-small", loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0.2)
    return ax


def _span(values: np.ndarray, points: int) -> np.ndarray:
    """Return evenly spaced points over nearly all the values, with a margin at each end."""
    low, high = np.nanquantile(values, [0.001, 0.999])
    return np.linspace(low - 0.08 * (high - low), high + 0.08 * (high - low), points)


def plot_density(selection: Selection, column: Hashable | None = None, ax: Axes = None) -> Axes:
    """Plot one column's histogram, under the posterior predictive densities of the chosen family for each K.

    Parameters
    ----------
    selection : Selection
        A result of `select_model`.
    column : column name, default=None
        The column. The default is the first.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import select_model
    >>> from bayesad.reports import plot_density
    >>> x = np.random.default_rng(0).normal(size=40)
    >>> selection = select_model(x, components=[1])
    >>> ax = plot_density(selection)
    """
    data = selection.data
    column = data.columns[0] if column is None else column
    values = read_numbers(data[[column]], quietly=True)[0][:, 0]
    ax = prepared(ax, column, "density")
    grid = _span(values, 250)
    n_bins = int(np.clip(3 * np.sqrt(len(values)), 10, 60))
    ax.hist(values[~np.isnan(values)], n_bins, range=(grid[0], grid[-1]), density=True, color="#d5dae1")
    rows = pd.DataFrame(np.nan, range(len(grid)), data.columns)
    rows[column] = grid
    for candidate in selection.candidates:
        if candidate.family == selection.chosen.family and not candidate.family.likelihood:
            density = np.exp(candidate.model.score_samples(rows))
            label = f"K={candidate.n_components}"
            if candidate is selection.chosen:
                ax.plot(grid, density, label=f"{label}, chosen", color=ODD, lw=2, zorder=5)
            else:
                ax.plot(grid, density, label=label, lw=0.9, ls="--")
    legend(ax)
    return ax


def plot_joint_density(selection: Selection, ax: Axes = None) -> Axes:
    """Plot the first two columns, with the chosen model's contours around 50%, 90% and 99% of its mass.

    Parameters
    ----------
    selection : Selection
        A result of `select_model`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import select_model
    >>> from bayesad.reports import plot_joint_density
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> ax = plot_joint_density(select_model(X, components=[1]))
    """
    data = selection.data
    values = read_numbers(data.iloc[:, :2], quietly=True)[0]
    ax = prepared(ax, *data.columns[:2])
    x, y = np.meshgrid(_span(values[:, 0], 70), _span(values[:, 1], 70))
    # The grid is followed by simulated rows, whose quantiles of log density are the levels of the contours.
    rows = np.full((x.size + 2000, data.shape[1]), np.nan)
    rows[:, :2] = np.r_[np.c_[x.ravel(), y.ravel()], selection.model.sample_predictive(1, 2000).to_numpy()[:, :2]]
    log_densities = selection.model.score_samples(pd.DataFrame(rows, columns=data.columns))
    dots(ax, values[:, 0], values[:, 1], QUIET)
    levels = np.unique(np.quantile(log_densities[x.size :], [0.01, 0.1, 0.5]))
    ax.contour(x, y, log_densities[: x.size].reshape(x.shape), levels, colors=NORMAL, linewidths=1, linestyles="solid")
    return ax


def plot_predictive(selection: Selection, ax: Axes = None) -> Axes:
    """Plot each row's response against the chosen regression's prediction, with its 90% predictive interval.

    Parameters
    ----------
    selection : Selection
        A result of `select_model` that chose a regression.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pandas as pd
    >>> from bayesad.diagnostics import select_model
    >>> from bayesad.reports import plot_predictive
    >>> table = pd.DataFrame({"dose": range(8), "effect": [0.1, 1.3, 1.9, 3.2, 3.8, 5.1, 6.3, 6.8]})
    >>> ax = plot_predictive(select_model(table, response="effect"))
    """
    if not selection.chosen.family.likelihood:
        raise InputError("This plot is for a regression, and the choice is a mixture. Use plot_density.")
    model = selection.model
    y = read_numbers(selection.data[[selection.response]], quietly=True)[0][:, 0]
    expected = model.predict()
    simulated = model.sample_predictive(n_tables=400).to_numpy()
    if np.ptp(expected) < 1e-9 * np.abs(expected).max():
        # With no covariate, the sorted values are compared.
        y = np.sort(y)
        simulated = np.sort(simulated, axis=0)
        expected = np.median(simulated, axis=1)
    ax = prepared(ax, f"expected {selection.response}", selection.response)
    low, high = np.quantile(simulated, [0.05, 0.95], axis=1)
    is_odd = np.zeros(len(y), bool)
    if selection.data.shape[1] > 1 and hasattr(model, "probability_"):
        is_odd = model.probability_ >= 0.5
    ax.vlines(expected, low, high, color=BAND, lw=2, label="90% interval", rasterized=len(y) > 300)
    dots(ax, expected[~is_odd], y[~is_odd], NORMAL, "observed", 12)
    if is_odd.any():
        dots(ax, expected[is_odd], y[is_odd], ODD, "probable anomalies", 22)
    legend(ax)
    return ax


def _plot_models(selection: Selection, ax: Axes) -> Axes:
    """Plot the WAIC of the first twelve converged models, as differences from the best."""
    table = selection.table.query("converged")[11::-1]
    ax = prepared(ax, "WAIC above the best (lower is better)", "model")
    ax.errorbar(table["d_waic"], table.index, xerr=table["se_d_waic"], fmt="o", ms=4, color=NORMAL, elinewidth=1)
    ax.scatter(table["d_waic"][table["chosen"]], table.index[table["chosen"]], 130, "none", edgecolors="black")
    ax.set_xscale("symlog", linthresh=10, linscale=1.5)
    ax.set_xlim(left=min(-3, table["d_waic"].min() - 2))
    ax.xaxis.set_major_formatter(lambda value, _: figures(value))
    return ax


def _pictures(selection: Selection) -> dict[str, list[Block]]:
    data = selection.data
    bars = "Bars are standard errors of the difference; the ring is the choice."
    if selection.chosen.family.likelihood:
        fits = picture("About nine rows in ten should lie within their intervals.", plot_predictive, selection)
        return {"Criteria and fit": [Gallery([picture(bars, _plot_models, selection), fits])]}
    densities = [
        picture(
            f"The posterior predictive density of {name}, for {selection.chosen.family}.", plot_density, selection, name
        )
        for name in data.columns[:MAX_DENSITIES]
    ]
    if data.shape[1] > 1:
        densities.append(
            picture("Contours around 50%, 90% and 99% of the chosen model.", plot_joint_density, selection)
        )
    curves = [
        picture(f"{name.upper()} of the eligible models that converged. {bars}", plot_criterion, selection, name)
        for name in ("waic", "loo")
    ]
    return {"Criteria against K": [Gallery(curves)], "Fitted densities": [Gallery(densities)]}


def write_report(selection: Selection, path: PathLike, level: float) -> None:
    cells = selection.formatted()
    sections: dict[str, list[Block]] = {
        **_pictures(selection),
        "All models": [
            for_a_paper("models", cells, selection.table.drop(columns=["waic_unreliable", "loo_unreliable"]), KEY),
            " ".join([*KEY, "BIC is at the best posterior point found."]),
            *marks_of(cells),
        ],
        **appendix(selection.model, level),
        "To reproduce": [
            f"Columns: {listing(selection.data.columns, 30)}. Each model has four chains, and the default priors.",
            provenance(selection.data, {"seed": selection.seed}),
            Code(selection.command),
        ],
    }
    preface = (
        f"We compared {len(selection.candidates)} models by WAIC, with PSIS-LOO and BIC beside it. {selection.sentence}"
    )
    sections |= methods_section(selection.model, level, preface.replace("Chose", "We chose"))
    opening = [selection.sentence, *(note for note in selection.notes if note not in marks_of(cells))]
    write_page(path, "bayesad: model selection", f"Chosen model: {selection.chosen.name}", opening, sections)
