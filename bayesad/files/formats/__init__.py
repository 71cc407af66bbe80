"""A reader for each file format. Each returns the cells as they were written."""
