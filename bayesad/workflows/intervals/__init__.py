"""Reference intervals from routine results."""
