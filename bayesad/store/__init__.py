"""Saved models and their migrations."""
