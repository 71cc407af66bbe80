"""Whether the probabilities can be trusted, and what to do if not. The checks take plain arrays from any detector."""

from bayesad.diagnostics.assessment import diagnose
from bayesad.diagnostics.assumptions import determined_by_data, few, find_groups, outlying, sparse
from bayesad.diagnostics.change import anomaly_drift, drift, excess
from bayesad.diagnostics.comparison import Comparison, compare_methods
from bayesad.diagnostics.diagnostic import Diagnostic, Diagnostics
from bayesad.diagnostics.evaluation import Evaluation, evaluate
from bayesad.diagnostics.fit import (
    autocorrelation,
    clean_reference,
    convergence,
    predictive_bulk,
    predictive_tail,
    uniformity,
)
from bayesad.diagnostics.selection import Selection, select_model
from bayesad.diagnostics.sensitivity import prior_sensitivity

__all__ = [
    "Comparison",
    "Diagnostic",
    "Diagnostics",
    "Evaluation",
    "Selection",
    "anomaly_drift",
    "autocorrelation",
    "clean_reference",
    "compare_methods",
    "convergence",
    "determined_by_data",
    "diagnose",
    "drift",
    "evaluate",
    "excess",
    "few",
    "find_groups",
    "outlying",
    "predictive_bulk",
    "predictive_tail",
    "prior_sensitivity",
    "select_model",
    "sparse",
    "uniformity",
]
