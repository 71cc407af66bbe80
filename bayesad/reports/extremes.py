"""Figures and the page of an extreme-value analysis."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesad.display.formatting import figures, format_p_value
from bayesad.display.html import Block, Gallery, Grid, write_page
from bayesad.display.tabular import estimate_cells, interval_name
from bayesad.errors import InputError
from bayesad.files.atomic import PathLike
from bayesad.models.extreme_values.pareto import GeneralizedPareto
from bayesad.models.extreme_values.return_levels import Extremes
from bayesad.reports.appendix import appendix, methods_section
from bayesad.reports.page import for_a_paper, picture, provenance
from bayesad.reports.style import BAND, NORMAL, ODD, QUIET, Axes, dots, legend, prepared, some_of
from bayesad.stats.sampling.credible import credible_quantiles


def plot_extremes(result: Extremes, ax: Axes = None) -> Axes:
    """Plot the series, with the peaks or maxima that were fitted, and any trend or cycle in their model.

    Parameters
    ----------
    result : Extremes
        A result of `analyse_extremes`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import analyse_extremes
    >>> from bayesad.reports import plot_extremes
    >>> result = analyse_extremes(np.random.default_rng(0).exponential(size=200))
    >>> ax = plot_extremes(result)
    """
    series = result.series
    peaks = result.model.extremes_.index
    ax = prepared(ax, series.index.name or "row", series.name)
    others = series.iloc[some_of(np.setdiff1d(np.arange(len(series)), peaks))]
    dots(ax, others.index, others, QUIET, size=4)
    dots(ax, series.index[peaks], series.iloc[peaks], ODD, "fitted extremes", 14)
    model = result.model
    rows = some_of(np.arange(len(series)), 500)
    covariates = result.covariates.iloc[rows] if result.covariates.shape[1] else None
    if isinstance(model, GeneralizedPareto):
        thresholds = np.broadcast_to(model.threshold_at(covariates), len(rows))
        ax.plot(series.index[rows], thresholds, color=QUIET, lw=1, ls="--", label="threshold")
    if covariates is not None:
        middle, low, high = np.quantile(
            model.level_at(0.5, covariates), [0.5, *credible_quantiles(result.level)], axis=1
        )
        ax.fill_between(series.index[rows], low, high, color=BAND, lw=0)
        ax.plot(
            series.index[rows],
            middle,
            color=NORMAL,
            lw=1.2,
            label=f"median extreme, with its {interval_name(result.level)}",
        )
    legend(ax)
    return ax


def plot_return_levels(result: Extremes, ax: Axes = None) -> Axes:
    """Plot return level against period, with its credible band and the observed extremes.

    Parameters
    ----------
    result : Extremes
        A result of `analyse_extremes`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import analyse_extremes
    >>> from bayesad.reports import plot_return_levels
    >>> result = analyse_extremes(np.random.default_rng(0).exponential(size=200))
    >>> ax = plot_return_levels(result)
    """
    model = result.model
    ax = prepared(ax, f"return period in {result.unit}", result.series.name)
    spacing = model.spacing_ / result.per_unit
    n = len(model.extremes_)
    levels = result.return_levels(list(np.geomspace(result.shortest_period, 10 * n * spacing, 24)))
    ax.fill_between(levels.index, levels["lower"], levels["upper"], color=BAND, lw=0, label=interval_name(result.level))
    ax.plot(levels.index, levels["level"], color=NORMAL, label="median")
    if not result.last_values:
        observed = model.extremes_.sort_values(ascending=model.tail == "lower")
        periods = spacing * (n + 1) / np.arange(1, n + 1)
        is_shown = periods >= 0.8 * result.shortest_period
        dots(ax, periods[is_shown], observed[is_shown], ODD, "observed", 14)
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(lambda value, _: figures(value))
    legend(ax)
    return ax


def plot_quantiles(result: Extremes, ax: Axes = None) -> Axes:
    """Draw a QQ plot on the exponential scale, which stretches the tail and allows for a covariate.

    Parameters
    ----------
    result : Extremes
        A result of `analyse_extremes`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import analyse_extremes
    >>> from bayesad.reports import plot_quantiles
    >>> result = analyse_extremes(np.random.default_rng(0).exponential(size=200))
    >>> ax = plot_quantiles(result)
    """
    from scipy.special import betaincinv

    ax = prepared(ax, "expected, on the exponential scale", "observed")
    survivals = np.sort(result.model.fitted_survivals())
    ranks = np.arange(1, len(survivals) + 1)
    # The order statistics of uniform survival probabilities have beta distributions.
    low, middle, high = (-np.log(betaincinv(ranks, ranks[::-1], share)) for share in (0.95, 0.5, 0.05))
    ax.fill_between(middle, low, high, color=BAND, lw=0, label="90% band")
    ax.plot(middle, middle, color=NORMAL, lw=1)
    dots(ax, middle, -np.log(np.maximum(survivals, 1e-12)), ODD, "extremes", 14)
    legend(ax)
    return ax


def _plot_threshold_scan(result: Extremes, ax: Axes, label: str, estimate: str, lower: str, upper: str) -> Axes:
    """Plot one column of the scan over thresholds, inside the band between two others."""
    if not isinstance(result.model, GeneralizedPareto):
        raise InputError("This plot is for peaks over a threshold, and the analysis used block maxima.")
    scan = result.model.thresholds(result.series.to_numpy(), result.covariates if result.covariates.shape[1] else None)
    ax = prepared(ax, "threshold", label)
    margin = 1.645 * scan["mean_excess_se"]
    scan = scan.assign(excess_lower=scan["mean_excess"] - margin, excess_upper=scan["mean_excess"] + margin)
    scan = scan.astype(float)
    ax.fill_between(scan["threshold"], scan[lower], scan[upper], color=BAND, lw=0, label="90% interval")
    ax.plot(scan["threshold"], scan[estimate], ".-", color=NORMAL)
    ax.axvline(result.model.threshold_, color=ODD, lw=1, label="threshold in use")
    legend(ax)
    return ax


def plot_mean_excess(result: Extremes, ax: Axes = None) -> Axes:
    """Plot the mean excess against the threshold. It is a straight line where the tail is Pareto [1]_.

    Parameters
    ----------
    result : Extremes
        A result of `analyse_extremes`, by peaks over a threshold.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    References
    ----------
    .. [1] Davison, A. C. and Smith, R. L. (1990). Models for exceedances over high thresholds. Journal of the Royal
       Statistical Society B 52, 393-442.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import analyse_extremes
    >>> from bayesad.reports import plot_mean_excess
    >>> result = analyse_extremes(np.random.default_rng(0).exponential(size=200))
    >>> ax = plot_mean_excess(result)
    """
    return _plot_threshold_scan(
        result, ax, "mean excess", estimate="mean_excess", lower="excess_lower", upper="excess_upper"
    )


def plot_stability(result: Extremes, ax: Axes = None) -> Axes:
    """Plot the shape against the threshold. It is level where the tail is Pareto [1]_.

    Parameters
    ----------
    result : Extremes
        A result of `analyse_extremes`, by peaks over a threshold.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    References
    ----------
    .. [1] Coles, S. (2001). An Introduction to Statistical Modeling of Extreme Values. Springer.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import analyse_extremes
    >>> from bayesad.reports import plot_stability
    >>> result = analyse_extremes(np.random.default_rng(0).exponential(size=200))
    >>> ax = plot_stability(result)
    """
    return _plot_threshold_scan(result, ax, "shape", estimate="shape", lower="shape_lower", upper="shape_upper")


def formatted_comparison(result: Extremes) -> pd.DataFrame:
    """Return the likelihood-ratio tests of the model's terms as text."""
    table = result.comparison.reset_index()
    return pd.DataFrame(
        {
            "term": table["term"],
            "parameters": table["parameters"].astype(str),
            "deviance removed": table["deviance"].map("{:.1f}".format),
            "p-value": table["p_value"].map(format_p_value),
            "fitted": table["fitted"].map({True: "yes", False: "no"}),
        }
    )


def _comparison_blocks(result: Extremes) -> list[Block]:
    method = "Each term is tested by its likelihood ratio, against the model with the fitted terms above it."
    return [method, Grid(formatted_comparison(result), ["term"])] if len(result.comparison) else []


def write_report(result: Extremes, path: PathLike, periods: Sequence[float] | None) -> None:
    model = result.model
    headline, *findings = result.findings()
    checks = [picture("If the model fits, the extremes lie inside the band.", plot_quantiles, result)]
    if isinstance(model, GeneralizedPareto):
        checks.append(picture("Above a good threshold the mean excess is a straight line.", plot_mean_excess, result))
        checks.append(picture("Above a good threshold the shape is level.", plot_stability, result))
    curve = picture(
        "Levels for periods longer than the record assume that the tail keeps its form.", plot_return_levels, result
    )
    levels = result.return_levels(periods)
    sections: dict[str, list[Block]] = {
        "Return levels": [
            "A level with a period of 100 is passed once in 100 on average, at any time. A cluster of passes counts "
            "once.",
            for_a_paper("return-levels", estimate_cells(levels, result.level), levels),
            Gallery([curve]),
        ],
        "Data": [Gallery([picture("The values in order.", plot_extremes, result, wide=True)])],
        "Does the model fit?": [Gallery(checks), *_comparison_blocks(result)],
        **appendix(model, result.level),
        "To reproduce": [provenance(result.series.to_frame(), {"model": type(model).__name__, **model.get_params()})],
        **methods_section(model, result.level),
    }
    write_page(path, "bayesad: extremes", headline, findings, sections)
