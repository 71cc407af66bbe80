"""Files and pipes as DataFrames, and results as files."""
