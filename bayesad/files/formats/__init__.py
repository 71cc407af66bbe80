"""A reader for each file format, which gives the cells as they were written."""
