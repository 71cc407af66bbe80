"""Forecasting each row from the rows before it."""
