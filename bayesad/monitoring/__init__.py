"""Watching a running process, whose rows depend on each other."""

from bayesad.monitoring.discords import find_discords
from bayesad.monitoring.monitor import Monitor
from bayesad.monitoring.watched import Watched

__all__ = ["Monitor", "Watched", "find_discords"]
