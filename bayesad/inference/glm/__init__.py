"""Generalized linear models, with intercepts by entity and a share of anomalies."""
