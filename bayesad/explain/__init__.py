"""Results in words, for tables and streams alike."""
