"""Leaving gross outliers out of a fit, where each would mask the others."""

import numpy as np
from scipy.special import chdtri

from bayesad.scorers.mixtures import fit_surrogate
from bayesad.stats.cells import Cells

# A row is gross if it lies this many times as far from every normal cluster as one Gaussian row in a thousand does.
GROSS_FACTOR = 1.5


def without_gross_rows(cells: Cells, clean: bool, rng: np.random.Generator) -> Cells:
    """Return the rows that a method with no robust fit may learn from. A clean reference is kept whole.

    Each fold screens only its training rows, so held-out rows and new ones stay exchangeable.
    """
    if clean or not cells.n_numbers:
        return cells
    numbers = cells.numbers_only()
    _, squared_distances, n_exact = fit_surrogate(numbers, clean, rng).log_joint(numbers)
    limits = GROSS_FACTOR**2 * chdtri(np.maximum(n_exact, 1), 0.001)
    return cells.where(squared_distances.min(axis=0) <= limits)
