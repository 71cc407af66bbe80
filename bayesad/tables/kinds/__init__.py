"""The kinds of column that can be judged."""
