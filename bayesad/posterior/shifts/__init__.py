"""The posterior of a control chart: which points are out of control, and when and how far the process has shifted."""
