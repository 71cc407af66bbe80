"""The posterior that a single cell is wrong."""
