"""Graphs as tables of nodes, for `Detector`."""

from bayesad.graphs.nodes import node_table

__all__ = ["node_table"]
