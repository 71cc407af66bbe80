"""The normal-inverse-Wishart distribution: its update, draws from it, and its Student-t predictive."""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.density import NONE_HIDDEN, weighted_log_densities
from bayesad.stats.mixture.mixture import Mixture, whitener_of


class NormalWishart(NamedTuple):
    """The normal-inverse-Wishart distribution of a mean and a covariance.

    covariance ~ InverseWishart(dof, scatter), and mean ~ Normal(centre, covariance / centre_rows). With a diagonal
    covariance, the variances are independent, each with the inverse-gamma marginal that it has in the full matrix.
    """

    centre: np.ndarray
    centre_rows: float
    scatter: np.ndarray
    dof: float


@compiled
def update(prior: NormalWishart, count: float, weight: float, mean: np.ndarray, scatter: np.ndarray) -> NormalWishart:
    """The posterior after `count` rows of total `weight`, with the given weighted mean and scatter about it."""
    centre_rows = prior.centre_rows + weight
    d = len(mean)
    centre = np.empty(d)
    posterior_scatter = np.empty((d, d))
    shrinkage = prior.centre_rows * weight / centre_rows
    for a in range(d):
        offset = mean[a] - prior.centre[a]
        centre[a] = prior.centre[a] + weight / centre_rows * offset
        for b in range(d):
            posterior_scatter[a, b] = (
                prior.scatter[a, b] + scatter[a, b] + shrinkage * offset * (mean[b] - prior.centre[b])
            )
    return NormalWishart(centre, centre_rows, posterior_scatter, prior.dof + count)


@innermost
def cholesky_in_place(matrix: np.ndarray, size: int) -> None:
    """Factor the leading block into its lower triangle. The floor on pivots absorbs rounding caused by wild values."""
    for a in range(size):
        for b in range(a + 1):
            rest = matrix[a, b]
            for c in range(b):
                rest -= matrix[a, c] * matrix[b, c]
            matrix[a, b] = rest / matrix[b, b] if b < a else math.sqrt(max(rest, 1e-13 * matrix[a, a]))


@compiled
def draw_whitener(
    scatter: np.ndarray, dof: float, diagonal: bool, rng: np.random.Generator, whitener: np.ndarray
) -> None:
    """Write the whitener of an inverse-Wishart draw into a lower triangle, by Bartlett's decomposition."""
    d = len(scatter)
    root = scatter.copy()
    if not diagonal:
        cholesky_in_place(root, d)
    for a in range(d):
        if diagonal:
            whitener[a, a] = math.sqrt(2 * rng.standard_gamma((dof - d + 1) / 2) / root[a, a])
            continue
        for b in range(a, -1, -1):
            rest = math.sqrt(2 * rng.standard_gamma((dof - d + 1 + a) / 2)) if b == a else rng.standard_normal()
            for c in range(b + 1, a + 1):
                rest -= whitener[a, c] * root[c, b]
            whitener[a, b] = rest / root[b, b]


@compiled
def draw_spherical_whitener(
    prior: NormalWishart, posterior: NormalWishart, rng: np.random.Generator, whitener: np.ndarray
) -> None:
    """Write the whitener of a covariance that is one unknown multiple of the prior's diagonal scatter."""
    d = len(whitener)
    squares = 1.0
    for a in range(d):
        squares += posterior.scatter[a, a] / prior.scatter[a, a] - 1
    precision = 2 * rng.standard_gamma((prior.dof - d + 1 + d * (posterior.dof - prior.dof)) / 2) / squares
    for a in range(d):
        whitener[a, a] = math.sqrt(precision / prior.scatter[a, a])


@compiled
def draw_mean(distribution: NormalWishart, whitener: np.ndarray, rng: np.random.Generator, mean: np.ndarray) -> None:
    """Write a draw of the mean, given the covariance's whitener."""
    for a in range(len(mean)):
        rest = rng.standard_normal() / math.sqrt(distribution.centre_rows)
        for b in range(a):
            rest -= whitener[a, b] * mean[b]
        mean[a] = rest / whitener[a, a]
    for a in range(len(mean)):
        mean[a] += distribution.centre[a]


def posterior_of(prior: NormalWishart, cells: Cells) -> NormalWishart:
    """The exact posterior of one Gaussian, given complete rows."""
    mean = cells.values.mean(axis=0)
    n = float(len(cells))
    centred = cells.values - mean
    return update(prior, n, n, mean, centred.T @ centred + n * np.diag(cells.rounding_variance))


def log_predictive(distribution: NormalWishart, diagonal: bool, values: np.ndarray) -> np.ndarray:
    """The Student-t log density of new rows, over the cells that are not NaN."""
    dof = distribution.dof - len(distribution.centre) + 1
    shape = distribution.scatter * (distribution.centre_rows + 1) / (distribution.centre_rows * dof)
    if diagonal:
        variances = np.diag(shape)
        squares = np.ascontiguousarray(((values - distribution.centre) ** 2 / variances).T)
        dims = np.ones(len(values), int)
        by_column = weighted_log_densities(squares, NONE_HIDDEN, dims, -np.log(variances) / 2, np.full(len(shape), dof))
        return np.nansum(by_column, axis=0)
    whitener = np.ascontiguousarray(whitener_of(shape + 1e-13 * np.diag(np.diag(shape))))
    predictive = Mixture(np.ones(1), distribution.centre[None], whitener[None], np.full(1, dof))
    return predictive.log_joint(Cells.of_numbers(values))[0][0]
