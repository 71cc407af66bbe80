"""Workflows that fit many models: selection, comparison of methods, and sensitivity to the prior."""
