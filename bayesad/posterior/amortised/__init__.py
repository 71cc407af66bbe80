"""The posterior of a table that holds its own anomalies, by a network that was trained on draws from the prior."""
