"""Extreme-value distributions and their posteriors."""
