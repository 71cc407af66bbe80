"""Estimates that outliers cannot distort."""
