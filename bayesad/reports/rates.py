"""The funnel plot of a comparison of rates, and its report."""

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from bayesad.display.formatting import cell_words, figures, format_p_value, format_probability
from bayesad.display.html import Block, Gallery, Grid, write_page
from bayesad.files.atomic import PathLike
from bayesad.reports.page import picture, provenance
from bayesad.reports.style import NORMAL, ODD, QUIET, Axes, dots, legend, literal, prepared, some_of
from bayesad.workflows.rates.comparison import Rates, expected_words

MAX_LISTED = 200
MAX_NAMED = 6


def plot_rates(rates: Rates, ax: Axes | None = None) -> Axes:
    """Draw the funnel plot: each unit's observed over expected events, against its expected ones.

    Parameters
    ----------
    rates : Rates
        A result of `compare_rates`.
    ax : matplotlib.axes.Axes, default=None
        The axes to draw on. The default is a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        Those axes.

    Examples
    --------
    >>> import pandas as pd
    >>> from bayesad import compare_rates
    >>> from bayesad.reports import plot_rates
    >>> wards = pd.DataFrame({"ward": list("abcde"), "falls": [9, 12, 8, 11, 45], "days": [800, 900, 700, 950, 900]})
    >>> ax = plot_rates(compare_rates(wards, "falls", "ward", exposure="days"))
    """
    table = rates.table
    ax = prepared(ax, "expected events", "observed / expected")
    expected = table["expected"].to_numpy()
    ratios = table["observed"].to_numpy() / expected
    node = rates.model.nodes.mean()
    no_event = 1 - expected.sum() / rates.counts.trials.sum()
    centre = 1 / (1 + no_event * np.expm1(-node.levels))
    grid = np.geomspace(0.7 * expected.min(), 1.15 * expected.max(), 100)
    # The bands are those of a Gamma variable with the mean and the variance of an ordinary unit's ratio.
    shapes = 1 / (no_event / grid / centre + (no_event * node.overdispersions) ** 2)
    for tail, alpha, label in (0.001, 0.08, "99.8% of ordinary units"), (0.025, 0.2, "95%"):
        low, high = centre * gammaincinv(shapes, [[tail], [1 - tail]]) / shapes
        ax.fill_between(grid, low, high, color=NORMAL, alpha=alpha, linewidth=0, label=label)
    ax.axhline(centre.item(), color=QUIET, linewidth=0.8)
    is_outlier = table["probability"].to_numpy() >= 0.5
    size = 28 if len(table) < 100 else 9
    ordinary = some_of(np.flatnonzero(~is_outlier))
    dots(ax, expected[ordinary], ratios[ordinary], QUIET, size=size)
    if is_outlier.any():
        dots(ax, expected[is_outlier], ratios[is_outlier], ODD, "probably out of line", size=size + 8)
    for place in np.flatnonzero(table["probability"].iloc[:MAX_NAMED] >= 0.2):
        name = literal(cell_words(table.index[place]))
        ax.annotate(name, (expected[place], ratios[place]), (4, 3), textcoords="offset points", size="small")
    ax.set(xlim=grid[[0, -1]], ylim=(-0.03 * ratios.max(), 1.2 * max(ratios.max(), high[-1])))
    if expected.max() > 100 * np.quantile(expected, 0.1):
        ax.set_xscale("log")
    legend(ax)
    return ax


def formatted_units(rates: Rates, most: int) -> Grid:
    table = rates.table.iloc[:most]
    name = f"{table.index.name} "
    cells = {
        name: table.index.map(cell_words),
        "size": table["size"].map(figures),
        "observed": table["observed"].map("{:,}".format),
        "expected": table["expected"].map(expected_words),
        "likely true ratio": table["ratio"].map("{:.2f}".format),
        "90% range": table["lower"].map("{:.2f}".format) + table["upper"].map("-{:.2f}".format),
        "probability": table["probability"].map(format_probability),
    }
    return Grid(pd.DataFrame({heading: np.asarray(column) for heading, column in cells.items()}), [name])


def write_report(rates: Rates, path: PathLike) -> None:
    caption = "Each dot is a unit. The bands allow for chance, and for the ordinary differences between units."
    text = (
        "A small unit's results are mostly chance, so its likely true ratio lies nearer to 1 than observed / expected. "
        "The probability is that of lying outside the ordinary differences between units. A unit that does may differ "
        "in its care, in its records, or in patients' risks that the table does not show."
    )
    if len(rates.table) > MAX_LISTED:
        text += f" These are the first {MAX_LISTED} of {len(rates.table):,}."
    methods = (
        "Expected events are from a penalised logistic or Poisson regression on the context, with an effect for each "
        "unit, and add up to the observed ones. The counts are beta-binomial or negative binomial about them. A unit's "
        "effect is drawn from a contamination mixture, whose level, overdispersion and share of outliers are "
        f"integrated out. The overdispersion's posterior mean is {rates.overdispersion:.2g} on the scale of the link, "
        f"and the smallest p-value among ordinary units is {format_p_value(rates.table['p_value'].min())}."
    )
    opening: list[Block] = [
        " ".join(rates.findings),
        Gallery([picture(caption, plot_rates, rates, wide=True, height=4)]),
    ]
    sections: dict[str, list[Block]] = {
        "The units": [text, formatted_units(rates, MAX_LISTED)],
        "Methods": [methods, provenance(rates.table[["size", "observed"]], rates.settings)],
    }
    write_page(path, f"Rates of {rates.settings['outcome']}", rates.verdict, opening, sections)
