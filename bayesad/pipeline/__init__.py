"""The steps that fit a table and judge its rows, on arrays."""
