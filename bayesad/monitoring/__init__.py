"""Watching a running process: control charts and capability, and a monitor for streams of sensors."""

from bayesad.charts.capability import Capability, capability
from bayesad.charts.charted import Charted
from bayesad.charts.control_chart import ControlChart
from bayesad.monitoring.discords import find_discords
from bayesad.monitoring.monitor import Monitor
from bayesad.monitoring.watched import Watched

__all__ = ["Capability", "Charted", "ControlChart", "Monitor", "Watched", "capability", "find_discords"]
