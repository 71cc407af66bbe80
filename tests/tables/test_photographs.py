import numpy as np

from bayesad.tables.kinds.photographs import PATCH_DIMENSIONS, _trimmed_axes


def test_a_fitted_photographs_odd_patches_gain_no_axis_of_their_own(rng):
    """They would be described better than the same patches of a new photograph, which would then raise false alarms."""
    spreads = np.r_[np.ones(PATCH_DIMENSIONS), np.full(64, 0.7)]
    patches = spreads * rng.normal(size=(10_000, len(spreads)))
    patches[:50] += 10 * rng.normal(size=(50, 1)) * np.eye(len(spreads))[-1]
    assert (_trimmed_axes(patches)[-1] ** 2).sum() < 0.1
