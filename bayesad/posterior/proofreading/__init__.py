"""Errors in how an entry was written: its unit, its spelling, or a part of its date."""
