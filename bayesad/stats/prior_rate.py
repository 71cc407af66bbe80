"""The prior of p, the share of anomalies."""

import numpy as np
from scipy.special import betainc, betaincinv

# Its mean, unless the user says otherwise.
PRIOR_RATE = 0.05


def draw_rates(a: float, b: float, size: int, rng: np.random.Generator) -> np.ndarray:
    """From Beta(a, b) below a half."""
    return betaincinv(a, b, rng.random(size) * betainc(a, b, 0.5))
