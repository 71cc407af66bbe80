"""The same models in PyMC, which is imported only when one is asked for."""
