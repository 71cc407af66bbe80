"""Columns of text as numbers and dates."""
