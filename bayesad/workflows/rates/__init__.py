"""Comparing the rates of hospitals, wards or sites."""
