"""From scores to p-values, probabilities and decisions."""
