"""A fitted model as a paper's appendix: estimates, priors, convergence, sensitivity and a Methods paragraph."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri
from scipy.stats import rankdata

from bayesad.display.formatting import figures, format_probability
from bayesad.display.html import Block, Code, Gallery, write_page
from bayesad.display.tabular import estimate_cells, interval_name
from bayesad.errors import InputError, listing
from bayesad.files.atomic import PathLike
from bayesad.models.estimator import BayesianModel, require_rows
from bayesad.models.regression import Regression
from bayesad.reports.page import for_a_paper, picture
from bayesad.reports.style import BAND, NORMAL, ODD, Axes, legend, literal, prepared
from bayesad.stats.glm.families import KNOWN_ERRORS
from bayesad.stats.sampling.convergence import CHAINS, Convergence
from bayesad.stats.sampling.credible import LEVEL, credible_quantiles

MAX_PARAMETERS = 120
MAX_TRACES = 6
MAX_FOREST_ROWS = 80
MAX_LISTED_ROWS = 30
RANK_BINS = 20
# A row is listed if it has at least this probability of being an anomaly.
LISTED = 0.1
# A parameter is called sensitive to the prior if it would move by this many posterior standard deviations.
SENSITIVE = 0.25


def _with_known_errors(model: BayesianModel) -> Regression | None:
    regression = getattr(model, "regression_", model)
    is_meta_analysis = isinstance(regression, Regression) and regression.fitted_.response.family == KNOWN_ERRORS
    return regression if is_meta_analysis else None  # type: ignore[return-value]


def plot_forest(model: BayesianModel, level: float = LEVEL, ax: Axes = None) -> Axes:
    """Draw a forest plot: each estimate with its interval, beside the model's mean for it.

    Parameters
    ----------
    model : Gaussian, Regression or ContaminationMixture
        A model that was fitted with `se`. Of more than 80 rows, those farthest from the mean are shown.
    level : float, default=0.9
        The level of the intervals.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from bayesad.models import Gaussian
    >>> from bayesad.reports import plot_forest
    >>> ax = plot_forest(Gaussian().fit([0.2, 0.5, 0.1, 0.4], se=[0.1, 0.3, 0.2, 0.2]))
    """
    if not (regression := _with_known_errors(model)):
        raise InputError("A forest plot shows standard errors. Give se to fit.")
    rows, index, is_used = require_rows(regression._rows)
    response = regression.fitted_.response
    draws = regression.fitted_.draws[::4]
    misses = np.abs(rows.y - rows.design @ draws.coefficients.mean(axis=0)) * np.sqrt(rows.size)
    shown = np.sort(np.argsort(-misses)[:MAX_FOREST_ROWS])
    rows = rows.part(shown)
    low, high = credible_quantiles(level)
    means = response.centre + response.unit * np.quantile(draws.eta(rows), [low, 0.5, high], axis=0)
    estimates = response.centre + response.unit * rows.y
    margins = ndtri(high) * response.unit / np.sqrt(rows.size)
    is_odd = getattr(model, "probability_", np.zeros(len(index)))[is_used][shown] >= 0.5
    places = np.arange(len(shown))

    ax = prepared(ax, response.names.get("y", "estimate"), index.name or "row")
    edges = np.repeat(places, 2) + np.tile([-0.5, 0.5], len(places))
    lower, median, upper = np.repeat(means, 2, axis=1)
    ax.fill_betweenx(edges, lower, upper, color=BAND, lw=0, label=f"mean, with its {interval_name(level)}")
    ax.plot(median, edges, color=NORMAL, lw=0.8)
    for is_drawn, colour, label in (~is_odd, NORMAL, "estimate"), (is_odd, ODD, "probable outlier"):
        if is_drawn.any():
            ax.errorbar(estimates[is_drawn], places[is_drawn], xerr=margins[is_drawn], fmt="none", color=colour, lw=1)
            areas = 8 + 50 * rows.size[is_drawn] / rows.size.max()
            ax.scatter(estimates[is_drawn], places[is_drawn], areas, colour, marker="s", label=label, zorder=3)
    ax.set_yticks(places, [literal(label) for label in index[is_used][shown]])
    ax.set_ylim(len(places) - 0.5, -0.5)
    legend(ax)
    return ax


def _plot_trace(label: str, draws: np.ndarray, ax: Axes) -> Axes:
    ax = prepared(ax, "draw", label)
    ax.plot(draws.reshape(CHAINS, -1).T, lw=0.4, alpha=0.7, rasterized=True)
    return ax


def _plot_ranks(label: str, draws: np.ndarray, ax: Axes) -> Axes:
    ax = prepared(ax, f"rank of {label} among all draws", "chain")
    edges = np.linspace(0, len(draws), RANK_BINS + 1)
    for chain, ranks in enumerate(rankdata(draws).reshape(CHAINS, -1), 1):
        heights = 0.6 * np.histogram(ranks, edges)[0] * RANK_BINS / len(ranks)
        ax.stairs(chain + heights, edges, baseline=chain, fill=True, alpha=0.7)
        ax.axhline(chain + 0.6, color="black", lw=0.5, ls="--")
    ax.set_yticks(range(1, CHAINS + 1))
    return ax


def _convergence(model: BayesianModel) -> list[Block]:
    """Return the trace and rank plots of the parameters that mixed worst."""
    draws = {label: values for label, values in model._scalar_draws().items() if np.ptp(values) > 0}
    sizes = {label: Convergence.of({label: values.reshape(CHAINS, -1)}).ess for label, values in draws.items()}
    slowest = sorted(draws, key=sizes.__getitem__)[:MAX_TRACES]
    pictures = []
    for label in [label for label in draws if label in slowest]:
        caption = f"The trace of {label}, whose effective sample size is {sizes[label]:,.0f}."
        pictures.append(picture(caption, _plot_trace, label, draws[label], height=1.8))
        pictures.append(picture(f"The ranks of {label}.", _plot_ranks, label, draws[label], height=1.8))
    which = f"These are the {MAX_TRACES} parameters that mixed worst. " if len(draws) > MAX_TRACES else ""
    reading = "Chains that agree overlap in their traces, and have level histograms of ranks."
    return [f"The chains have {model.convergence_}. {which}{reading}", Gallery(pictures)]


def _sensitivity(model: BayesianModel) -> list[Block]:
    shifts = model.sensitivity().sort_values(key=np.abs, ascending=False)[:MAX_LISTED_ROWS].rename("shift")
    sensitive = list(shifts.index[shifts.abs() > SENSITIVE])
    verdict = f"None would move by over {SENSITIVE}."
    if sensitive:
        verdict = f"The data alone do not settle {listing(sensitive)}, which would move by over {SENSITIVE}."
    cells = pd.DataFrame({"parameter": shifts.index, "shift": shifts.map("{:+.2f}".format).to_numpy()})
    return [
        "This is how far each posterior mean would move, in its standard deviations and to first order, if all the "
        f"priors counted twice. {verdict}",
        for_a_paper("sensitivity", cells, shifts.to_frame()),
    ]


def _suspect_rows(model: Any) -> list[Block]:
    # A row that was not fitted has no probability.
    is_fitted = ~np.isnan(model.probability_)
    columns = {"probability": model.probability_, "leverage": getattr(model, "leverage_", np.nan)}
    index = model._fitted_rows().index
    rows = pd.DataFrame(columns)[is_fitted].set_axis(index)
    rows = rows.dropna(axis=1, how="all").query(f"probability >= {LISTED}").sort_values("probability", ascending=False)
    if rows.empty:
        return [f"No row has a probability of {LISTED} or more of being an anomaly."]
    listed = rows[:MAX_LISTED_ROWS]
    cells = pd.DataFrame(
        {
            index.name or "index": listed.index.map(str),
            "probability": listed["probability"].map(format_probability).to_numpy(),
        }
    )
    text = f"Rows with a probability of {LISTED} or more of being an anomaly: {len(rows):,}, with the highest first."
    if "leverage" in rows:
        cells["leverage"] = listed["leverage"].map(figures).to_numpy()
        text += " Leverage is the robust Mahalanobis distance of a row's covariates."
    return [text, for_a_paper("rows", cells, rows.set_axis(rows.index.map(str)))]


def appendix(model: BayesianModel, level: float) -> dict[str, list[Block]]:
    """Return the sections on a model's estimates, its priors and its chains."""
    summary = model.summary(level)
    sections: dict[str, list[Block]] = {
        "Estimates": [for_a_paper("estimates", estimate_cells(summary[:MAX_PARAMETERS], level), summary)]
    }
    if (regression := _with_known_errors(model)) and regression._rows:
        height = 1.2 + 0.2 * min(regression.n_rows_, MAX_FOREST_ROWS)
        caption = f"Each estimate with its {interval_name(level)}. A larger square is a more precise estimate."
        sections["Estimates"].append(Gallery([picture(caption, plot_forest, model, level, wide=True, height=height)]))
    if hasattr(model, "probability_"):
        sections["Suspect rows"] = _suspect_rows(model)
    return sections | {
        "Priors": ["These are in the data's units.", Code("\n".join(model._method().priors))],
        "Convergence": _convergence(model),
        "Sensitivity to the priors": _sensitivity(model),
    }


def methods_section(model: BayesianModel, level: float, preface: str = "") -> dict[str, list[Block]]:
    paragraph, *references = filter(None, model.methods(level).splitlines())
    return {"Methods": [f"{preface} {paragraph}".strip(), *references]}


def write_report(model: BayesianModel, path: PathLike, level: float) -> None:
    sections = appendix(model, level) | methods_section(model, level)
    method = model._method()
    opening = [f"This is {method.model}. It was fitted to {method.n_rows:,} observations."]
    headline = f"{type(model).__name__}{'' if model.convergence_.met else ', NOT converged'}"
    write_page(path, "bayesad: model", headline, opening, sections)
