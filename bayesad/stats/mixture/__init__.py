"""Mixtures with fixed parameters, and their fit by EM."""
