"""The minimum covariance determinant (MCD): its concentration steps, its starts, and its distribution theory."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import chdtr, chdtri

from bayesad.stats.robust.scale import mad_scale


def concentrate(
    distances: np.ndarray, distances_from: Callable[[np.ndarray], np.ndarray], share: float, steps: int
) -> np.ndarray:
    """Run Rousseeuw and Van Driessen's concentration steps from some (n,) distances, and return the last distances.

    Each step passes the mask of the nearest `share` of the rows to `distances_from`, which fits those rows and gives
    every row's distance from the fit.
    """
    for _ in range(steps):
        distances = distances_from(distances <= np.quantile(distances, share))
    return distances


def starting_distances(points: np.ndarray) -> Iterator[np.ndarray]:
    """Yield distances from the median that nearly half of the rows cannot distort, as the deterministic MCD does.

    The first are along the columns, and the second along the principal axes of the spatial signs.
    """
    centred = points - np.median(points, axis=0)
    centred /= np.maximum(mad_scale(centred), 0.15)
    lengths = np.linalg.norm(centred, axis=1)
    yield lengths
    signs = centred / np.maximum(lengths, 1e-9)[:, None]
    rotated = centred @ np.linalg.eigh(signs.T @ signs)[1]
    rotated -= np.median(rotated, axis=0)
    yield np.linalg.norm(rotated / np.maximum(mad_scale(rotated), 0.015), axis=1)


def consistency_factor(share: float, d: int) -> float:
    """Return the factor that turns the covariance of the innermost `share` of Gaussian rows into that of all."""
    return float(share / chdtr(d + 2, chdtri(d, 1 - share)))


def wishart_dof(n: int, d: int, share: float) -> float:
    """Return the degrees of freedom of the Wishart approximation to the raw MCD covariance of `share` of n rows.

    It is Croux and Haesbroeck's asymptotic value, times Hardin and Rocke's factor for small samples.
    """
    q = chdtri(d, 1 - share)
    c = consistency_factor(share, d)
    c2 = -chdtr(d + 2, q) / 2
    c3 = -chdtr(d + 4, q) / 2
    b1 = -2 * c * c3 / share
    b2 = 0.5 + c / share * (c3 - q / d * (c2 + share / 2))
    v1 = share * b1**2 * ((1 - share) * (c * q / d - 1) ** 2 - 1) - 2 * c3 * c**2 * (
        3 * (b1 - d * b2) ** 2 + (d + 2) * b2 * (2 * b1 - d * b2)
    )
    asymptotic = 2 * n * (b1 * (b1 - d * b2) * share) ** 2 / v1
    return float(asymptotic * np.exp(0.725 - 0.00663 * d - 0.078 * np.log(n)))


def small_sample_factor(n: int, d: int) -> float:
    """Return Pison, Van Aelst and Willems's correction for the low bias of the raw MCD covariance of half of n rows."""
    if d <= 2:
        shortfall = np.exp(0.2620) / n**0.6048 if d == 1 else np.exp(0.6733) / n**0.6914
    else:  # The shortfall is a power of n that passes through their fits at n = 2 d² and n = 3 d².
        at_2 = 1.4276 / d**1.2626
        at_3 = 1.0614 / d**1.2891
        shortfall = at_2 * (n / (2 * d**2)) ** (np.log(at_3 / at_2) / np.log(3 / 2))
    return float(1 / (1 - shortfall)) if shortfall < 1 else np.inf
