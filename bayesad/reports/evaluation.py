"""Figures and the page of an evaluation against known outcomes."""

import numpy as np
import pandas as pd

from bayesad.checks.evaluation import CLASSICAL, OURS, Evaluation
from bayesad.display.html import Block, Checks, Gallery, Grid, write_page
from bayesad.files.atomic import PathLike
from bayesad.reports.page import picture, provenance
from bayesad.reports.style import BAND, NORMAL, ODD, QUIET, Axes, legend, prepared

COLOURS = {OURS: NORMAL, CLASSICAL: ODD}


def plot_reliability(evaluation: Evaluation, ax: Axes = None) -> Axes:
    """Plot the observed share of anomalies against the stated probability, with 90% bands.

    Parameters
    ----------
    evaluation : Evaluation
        A result of `evaluate` or `Assessment.evaluate`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from bayesad.diagnostics import evaluate
    >>> from bayesad.reports import plot_reliability
    >>> evaluation = evaluate([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9])
    >>> ax = plot_reliability(evaluation)
    """
    ax = prepared(ax, "stated probability", "observed share of anomalies")
    bins = evaluation.reliability
    ax.plot([0, 1], [0, 1], color=QUIET, lw=1, ls="--", label="perfect")
    ax.fill_between(bins["stated"], bins["lower"], bins["upper"], color=BAND, lw=0, label="90% band")
    ax.plot(bins["stated"], bins["observed"], "o-", color=NORMAL, ms=4, label="observed")
    legend(ax)
    return ax


def _plot_curves(evaluation: Evaluation, ax: Axes, x: str, y: str, area: str) -> Axes:
    """Plot two columns of each method's `curves`, with the measure that `area` names in the legend."""
    ax = prepared(ax, x.replace("_", " "), y)
    for method in evaluation.methods:
        points = evaluation.curves(method)
        points = points.iloc[np.unique(np.linspace(0, len(points) - 1, 1500).astype(int))]
        value = evaluation.metrics.loc[(method, area), "value"]
        ax.plot(points[x], points[y], color=COLOURS[method], label=f"{method}, {area} {value:.3f}")
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.legend(frameon=False, fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2)
    return ax


def plot_roc(evaluation: Evaluation, ax: Axes = None) -> Axes:
    """Plot recall against the false alarm rate.

    Parameters
    ----------
    evaluation : Evaluation
        A result of `evaluate` or `Assessment.evaluate`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from bayesad.diagnostics import evaluate
    >>> from bayesad.reports import plot_roc
    >>> evaluation = evaluate([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9])
    >>> ax = plot_roc(evaluation)
    """
    return _plot_curves(evaluation, ax, "false_alarm_rate", "recall", "AUROC")


def plot_precision_recall(evaluation: Evaluation, ax: Axes = None) -> Axes:
    """Plot precision against recall.

    Parameters
    ----------
    evaluation : Evaluation
        A result of `evaluate` or `Assessment.evaluate`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from bayesad.diagnostics import evaluate
    >>> from bayesad.reports import plot_precision_recall
    >>> evaluation = evaluate([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9])
    >>> ax = plot_precision_recall(evaluation)
    """
    return _plot_curves(evaluation, ax, "recall", "precision", "average precision")


def plot_cost(evaluation: Evaluation, ax: Axes = None) -> Axes:
    """Plot the cost per row against the threshold. Calibrated probabilities are cheapest near the marked one.

    Parameters
    ----------
    evaluation : Evaluation
        A result of `evaluate` or `Assessment.evaluate`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from bayesad.diagnostics import evaluate
    >>> from bayesad.reports import plot_cost
    >>> evaluation = evaluate([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9])
    >>> ax = plot_cost(evaluation)
    """
    ax = prepared(ax, "threshold of probability", "cost per row")
    table = evaluation.by_threshold
    ax.plot(table["cost"], color=NORMAL, label=OURS)
    if "cost_of_t2" in table:
        ax.plot(table["cost_of_t2"], color=ODD, label=CLASSICAL)
    ax.axvline(evaluation.costs[1] / sum(evaluation.costs), color=QUIET, lw=1, ls="--", label="best in theory")
    ax.set_ylim(0, 3 * max(table["cost"].median(), table["cost"].iloc[-1] / 2) or 1)
    legend(ax)
    return ax


def plot_net_benefit(evaluation: Evaluation, ax: Axes = None) -> Axes:
    """Plot the decision curve [1]_: anomalies found per row, less false alarms weighted by the threshold's odds.

    Parameters
    ----------
    evaluation : Evaluation
        A result of `evaluate` or `Assessment.evaluate`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    References
    ----------
    .. [1] Vickers, A. J. and Elkin, E. B. (2006). Decision curve analysis: a novel method for evaluating prediction
       models. Medical Decision Making 26, 565-574.

    Examples
    --------
    >>> from bayesad.diagnostics import evaluate
    >>> from bayesad.reports import plot_net_benefit
    >>> evaluation = evaluate([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9])
    >>> ax = plot_net_benefit(evaluation)
    """
    ax = prepared(ax, "threshold of probability", "net benefit")
    table = evaluation.by_threshold
    for column, colour, label in (
        ("net_benefit", NORMAL, OURS),
        ("net_benefit_of_t2", ODD, CLASSICAL),
        ("net_benefit_of_all", QUIET, "flag all"),
    ):
        if column in table:
            ax.plot(table[column], color=colour, label=label)
    ax.axhline(0, color="black", lw=0.6)
    share = evaluation.methods[OURS].labels.mean()
    ax.set_ylim(-0.25 * share, 1.1 * share)
    legend(ax)
    return ax


def _disagreements_section(disputed: pd.DataFrame) -> list[Block]:
    shown = disputed.nlargest(100, "probability")
    cells = {
        "row": shown.index.to_numpy(),
        "truth": np.where(shown["label"], "anomaly", "normal"),
        "probability": shown["probability"].map("{:.2f}".format).to_numpy(),
        "flagged by": np.where(shown["flag"], OURS, CLASSICAL),
    }
    n_right = (disputed["flag"] == disputed["label"]).sum()
    return [
        f"The probability is right on {n_right:,} of these {len(disputed):,} rows.",
        Grid(pd.DataFrame(cells), ["truth", "flagged by"]),
    ]


def write_report(evaluation: Evaluation, path: PathLike) -> None:
    miss_cost, alarm_cost = evaluation.costs
    sections: dict[str, list[Block]] = {
        "Measures": [
            "Each has a 90% bootstrap interval. A skill above 0 beats quoting the base rate, and a slope of 1 is "
            "ideal.",
            Grid(evaluation.formatted(), ["measure"]),
        ],
        "Calibration and ranking": [
            Gallery(
                [
                    picture("Probabilities that mean what they say follow the diagonal.", plot_reliability, evaluation),
                    picture("The ROC curve.", plot_roc, evaluation),
                    picture("The precision-recall curve.", plot_precision_recall, evaluation),
                ]
            )
        ],
        "Decisions": [
            Gallery(
                [
                    picture(f"A miss costs {miss_cost:g}, and a false alarm {alarm_cost:g}.", plot_cost, evaluation),
                    picture("The higher curve is the better policy at that threshold.", plot_net_benefit, evaluation),
                ]
            )
        ],
    }
    disputed = evaluation.disagreements
    if len(disputed):
        sections["Where the two disagree"] = _disagreements_section(disputed)
    ours = evaluation.methods[OURS]
    sections["To reproduce"] = [
        provenance(pd.DataFrame({"label": ours.labels, "probability": ours.probabilities}), {"costs": evaluation.costs})
    ]
    opening: list[Block] = [Checks([evaluation.calibration]), Grid(evaluation.confusion.reset_index(), ["method"])]
    write_page(path, "bayesad: evaluation", evaluation.headline(), opening, sections)
