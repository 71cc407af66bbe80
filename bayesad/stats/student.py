"""The Student-t distribution. The functions on arrays serve NumPy code, and the two on scalars serve compiled loops."""

import math

import numpy as np
from scipy.special import gammaln

from bayesad.compiling import compiled
from bayesad.stats.distances import LOG_2PI

type Numbers = np.ndarray | float

EM_ITERATIONS = 8
MIN_VARIANCE = 1e-3


def student_log_constant(dof: Numbers, dims: Numbers = 1) -> np.ndarray:
    """Return the log normalising constant of a Student-t with unit scale in `dims` dimensions."""
    return gammaln((dof + dims) / 2) - gammaln(dof / 2) - dims / 2 * np.log(dof * np.pi)


def student_log_kernel(squares: Numbers, dof: Numbers, dims: Numbers = 1) -> np.ndarray:
    """Return the part of the log density that depends on the squared Mahalanobis distance."""
    return -(dof + dims) / 2 * np.log1p(squares / dof)


def student_log_density(squares: Numbers, dof: Numbers, dims: Numbers = 1, variance: Numbers = 1.0) -> np.ndarray:
    """Return the log density at squared distances from the centre, where `variance` is the squared scale."""
    return (
        student_log_constant(dof, dims)
        - dims / 2 * np.log(variance)
        + student_log_kernel(squares / variance, dof, dims)
    )


def fit_student_variance(squares: np.ndarray, dof: Numbers, dims: Numbers = 1) -> np.ndarray:
    """Estimate the squared scale from (n,) squared distances, by maximum likelihood.

    `dof` may be a (k, 1) column of candidates, and the result then has that shape. The iteration is the accelerated EM
    of Kent, Tyler and Vardi, which divides by the sum of the weights and not by the number of rows.
    """
    variance = np.ones(np.shape(dof))
    for _ in range(EM_ITERATIONS):
        weights = (dof + dims) / (dof + squares / variance)
        variance = (weights * squares).sum(axis=-1, keepdims=True) / (weights * dims).sum(axis=-1, keepdims=True)
        variance = np.maximum(variance, MIN_VARIANCE)
    return variance


@compiled
def log_normaliser(dof: float, dims: int) -> float:
    """Return `student_log_constant` for scalars. An infinite `dof` gives a Gaussian's constant."""
    if math.isinf(dof):
        return -0.5 * dims * LOG_2PI
    return math.lgamma((dof + dims) / 2) - math.lgamma(dof / 2) - dims / 2 * math.log(dof * math.pi)


@compiled
def log_kernel(distance: float, dof: float, dims: int) -> float:
    """Return `student_log_kernel` for one squared distance. An infinite `dof` gives a Gaussian's kernel."""
    return -distance / 2 if math.isinf(dof) else -(dof + dims) / 2 * math.log(1 + distance / dof)
