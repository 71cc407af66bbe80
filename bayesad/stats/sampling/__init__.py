"""General samplers, their convergence, and information criteria."""
