"""Generalised linear models and their posteriors."""
