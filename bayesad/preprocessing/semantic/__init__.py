"""Columns that are judged by a model of their own normal cells: texts, events and photographs."""
