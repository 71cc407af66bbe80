"""Figures. Each is a function that takes a result and an optional matplotlib `ax`, and returns the axes."""

from bayesad.reports.appendix import plot_forest
from bayesad.reports.clinical import plot_cells, plot_funnel, plot_history, plot_levels
from bayesad.reports.comparison import plot_boundaries
from bayesad.reports.control_chart import plot_capability, plot_control_chart
from bayesad.reports.evaluation import plot_cost, plot_net_benefit, plot_precision_recall, plot_reliability, plot_roc
from bayesad.reports.extremes import plot_extremes, plot_mean_excess, plot_quantiles, plot_return_levels, plot_stability
from bayesad.reports.figures import (
    plot_against_t2,
    plot_contamination,
    plot_decision,
    plot_explanation,
    plot_p_values,
    plot_probabilities,
)
from bayesad.reports.intervals import plot_interval
from bayesad.reports.monitor import plot_batch, plot_chart, plot_event, plot_sensor
from bayesad.reports.photographs import plot_photograph
from bayesad.reports.rates import plot_rates
from bayesad.reports.selection import plot_criterion, plot_density, plot_joint_density, plot_predictive

__all__ = [
    "plot_against_t2",
    "plot_batch",
    "plot_boundaries",
    "plot_capability",
    "plot_cells",
    "plot_chart",
    "plot_contamination",
    "plot_control_chart",
    "plot_cost",
    "plot_criterion",
    "plot_decision",
    "plot_density",
    "plot_event",
    "plot_explanation",
    "plot_extremes",
    "plot_forest",
    "plot_funnel",
    "plot_history",
    "plot_interval",
    "plot_joint_density",
    "plot_levels",
    "plot_mean_excess",
    "plot_net_benefit",
    "plot_p_values",
    "plot_photograph",
    "plot_precision_recall",
    "plot_predictive",
    "plot_probabilities",
    "plot_quantiles",
    "plot_rates",
    "plot_reliability",
    "plot_return_levels",
    "plot_roc",
    "plot_sensor",
    "plot_stability",
]
