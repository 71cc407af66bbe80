"""From forecast errors to the odds of a fault, and to alarms."""
