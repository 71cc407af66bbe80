"""What known labels add to the posterior."""
