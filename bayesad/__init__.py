"""Calibrated anomaly probabilities from Bayesian models, beside the classical T² test."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesad.detection.assessment import Assessment
    from bayesad.detection.detector import Detector
    from bayesad.errors import ConvergenceWarning, DataWarning, InputError
    from bayesad.files.reading import read_table
    from bayesad.loading import load
    from bayesad.monitoring.monitor import Monitor
    from bayesad.workflows.intervals.estimation import ReferenceIntervals, reference_intervals
    from bayesad.workflows.rates.comparison import Rates, compare_rates

__all__ = [
    "Assessment",
    "ConvergenceWarning",
    "DataWarning",
    "Detector",
    "InputError",
    "Monitor",
    "Rates",
    "ReferenceIntervals",
    "compare_rates",
    "load",
    "read_table",
    "reference_intervals",
]

# Names are imported on first use, so that `bayesad --help` does not wait for SciPy.
_HOMES = {
    "Assessment": "detection.assessment",
    "ConvergenceWarning": "errors",
    "DataWarning": "errors",
    "Detector": "detection.detector",
    "InputError": "errors",
    "Monitor": "monitoring.monitor",
    "Rates": "workflows.rates.comparison",
    "ReferenceIntervals": "workflows.intervals.estimation",
    "compare_rates": "workflows.rates.comparison",
    "load": "loading",
    "read_table": "files.reading",
    "reference_intervals": "workflows.intervals.estimation",
}
_PACKAGES = ("classical", "diagnostics", "graphs", "models", "monitoring", "reports", "scorers")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"bayesad.{_HOMES[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"bayesad.{name}")
    if name == "__version__":
        return import_module("importlib.metadata").version("bayesad")
    raise AttributeError(f"module 'bayesad' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES, "__all__", "__version__"]
