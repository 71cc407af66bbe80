"""The Gaussian, the mixtures and the contamination model."""
