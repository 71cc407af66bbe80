"""A factor model for wide tables. Its scale matrix is low-rank plus diagonal, so its cost is linear in the columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import log_ndtr

from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.stats.distances import LOG_2PI
from bayesad.stats.mixture.em import VARIANCE_FLOOR, EMConfig, first_latent_scales, level_frequencies
from bayesad.stats.mixture.mixture import Components

MAX_RANK = 64
ROUNDS = 4
# A factor is kept if its eigenvalue is this many times the largest that noise alone would give.
CLEAR = 1.1


@saved_as("mixture/factors")
@dataclass(frozen=True)
class FactorModel(Components):
    """One component, with the scale matrix S (I + L L') S.

    Attributes
    ----------
    means : (1, d)
    scales : (d,) the diagonal of S
    loadings : (d, rank) L, whose columns are orthogonal
    """

    weights: np.ndarray
    means: np.ndarray
    scales: np.ndarray
    loadings: np.ndarray
    dofs: np.ndarray
    levels: tuple[np.ndarray, ...] = ()

    @cached_property
    def _eigenvalues(self) -> np.ndarray:
        return 1 + (self.loadings**2).sum(axis=0)

    @cached_property
    def log_dets(self) -> np.ndarray:
        return np.array([2 * np.log(self.scales).sum() + np.log(self._eigenvalues).sum()])

    @cached_property
    def spreads(self) -> np.ndarray:
        return (self.scales * np.sqrt(1 + (self.loadings**2).sum(axis=1)))[None]

    def _factor_precision(self, is_hidden: np.ndarray) -> np.ndarray:
        """Return the posterior precision of the factors, given the cells of one row that are not hidden."""
        hidden_loadings = self.loadings[is_hidden]
        return np.diag(self._eigenvalues) - hidden_loadings.T @ hidden_loadings

    def _factors(self, scaled: np.ndarray, is_hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the factors' (n, rank) posterior means, and the log determinants of their precisions.

        Hidden cells must be 0 in `scaled`.
        """
        # Rows are multiplied one by one, so that a row's result does not depend on the rows that come with it.
        projections = np.array([row @ self.loadings for row in scaled]).reshape(len(scaled), len(self._eigenvalues))
        factors = projections / self._eigenvalues
        log_dets = np.full(len(scaled), np.log(self._eigenvalues).sum())
        for i in np.flatnonzero(is_hidden.any(axis=1)):
            precision = self._factor_precision(is_hidden[i])
            factors[i] = np.linalg.solve(precision, projections[i])
            log_dets[i] = np.linalg.slogdet(precision)[1]
        return factors, log_dets

    def fitted(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows' common parts, their (n,) squared distances and their (n,) hidden log determinants.

        The common parts are the (n, d) offsets, in units of `scales`, that the factors of the exact cells give. The
        other two are as from `marginal_distances`.
        """
        is_exact = cells.is_exact
        scaled = (cells.values - self.means) / self.scales
        factors, log_dets = self._factors(np.where(is_exact, scaled, 0), ~is_exact)
        common = np.array([self.loadings @ row for row in factors]).reshape(scaled.shape)
        distances = (np.where(is_exact, scaled - common, 0) ** 2).sum(axis=1) + (factors**2).sum(axis=1)
        # Given the factors, censored cells are independent.
        places = np.nonzero(cells.censoring)
        rows = places[0]
        distances -= 2 * np.bincount(rows, log_ndtr(cells.censoring[places] * (common - scaled)[places]), len(cells))
        hidden_log_dets = self.log_dets - log_dets - 2 * (is_exact * np.log(self.scales)).sum(axis=1)
        return common, distances, hidden_log_dets

    def distances(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        _, distances, hidden_log_dets = self.fitted(cells)
        return distances[None], hidden_log_dets[None], cells.is_exact.sum(axis=1)

    def widened(self, factor: float) -> Self:
        return replace(self, scales=self.scales * factor)

    def whitened(self, k: int, offsets: np.ndarray) -> np.ndarray:
        scaled = offsets / self.scales
        roots = np.sqrt(self._eigenvalues)
        return scaled - scaled @ self.loadings / (roots * (1 + roots)) @ self.loadings.T

    def precision_rows(self, k: int, columns: np.ndarray) -> np.ndarray:
        rows = -self.loadings[columns] / self._eigenvalues @ self.loadings.T
        rows[np.arange(len(columns)), columns] += 1
        return rows / self.scales / self.scales[columns, None]

    def conditionals(self, k: int, offsets: np.ndarray, is_hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scaled = np.where(is_hidden, 0, offsets / self.scales)
        common = self._factors(scaled, is_hidden)[0] @ self.loadings.T
        leverages = np.empty(scaled.shape)
        for i, row_is_hidden in enumerate(is_hidden):
            factor_covariance = np.linalg.inv(self._factor_precision(row_is_hidden))
            leverages[i] = (self.loadings @ factor_covariance * self.loadings).sum(axis=1)
        # A cell that is present must be taken out of its own prediction.
        variances = np.where(is_hidden, 1 + leverages, 1 / np.maximum(1 - leverages, 1e-12))
        means = np.where(is_hidden, common, scaled - (scaled - common) * variances)
        return means * self.scales, variances * self.scales**2


def _completed(cells: Cells, model: FactorModel, common: np.ndarray) -> np.ndarray:
    """Return the values with hidden cells at their expectations."""
    expected = model.means + common * model.scales
    places = np.nonzero(cells.censoring)
    columns = places[1]
    sides = cells.censoring[places] * model.scales[columns]
    z = np.maximum((expected[places] - cells.values[places]) / sides, -1e3)
    expected[places] += sides * np.exp(-(z**2 + LOG_2PI) / 2 - log_ndtr(z))
    return np.where(cells.is_exact, cells.values, expected)


def _subspace_iteration(scaled: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take two steps of subspace iteration from an (n, rank) basis. Return the new basis and its (d, rank) loadings."""
    for _ in range(2):
        basis = np.linalg.qr(scaled @ (scaled.T @ basis))[0]
    loadings = scaled.T @ basis
    rotation = np.linalg.eigh(loadings.T @ loadings)[1]
    return basis @ rotation, loadings @ rotation


def _shrunk_eigenvalues(eigenvalues: np.ndarray, aspect: float) -> np.ndarray:
    """Return the variance of new rows along each sample eigenvector, less that of the noise.

    This is Donoho, Gavish and Johnstone's shrinker. `aspect` is columns over rows, and the noise has variance 1.
    """
    middle = eigenvalues + 1 - aspect
    spikes = (middle + np.sqrt(middle**2 - 4 * eigenvalues)) / 2 - 1
    return spikes * (1 - aspect / spikes**2) / (1 + aspect / spikes)


def fit_factors(cells: Cells, shares: np.ndarray, config: EMConfig) -> tuple[FactorModel, np.ndarray]:
    """Fit a factor model from (1, n) row weights, and return it as `fit_mixture` does. The eigenvalues set its rank."""
    n, d = cells.values.shape
    is_exact = cells.is_exact
    is_empty = np.isnan(cells.values)
    values = np.where(is_empty, 0, cells.values)
    floor = VARIANCE_FLOOR + cells.rounding_variance
    basis = np.random.default_rng(0).standard_normal((n, min(n // 3, MAX_RANK)))
    latent_scales = first_latent_scales(cells)
    levels = tuple(frequencies[None] for frequencies in level_frequencies(cells))
    model = None
    for _ in range(ROUNDS):
        weights = shares[0] * latent_scales / (shares[0] @ latent_scales)
        effective_size = 1 / (weights @ weights)
        mean = weights @ values
        centred = (values - mean) * np.sqrt(weights)[:, None]
        scales = model.scales if model else np.sqrt((centred**2).sum(axis=0) + floor + 1 / effective_size)
        basis, loadings = _subspace_iteration(centred / scales, basis)
        eigenvalues = (loadings**2).sum(axis=0)
        kept = eigenvalues > CLEAR * (1 + np.sqrt(d / effective_size)) ** 2
        squares = ((centred - basis[:, kept] @ loadings[:, kept].T * scales) ** 2).sum(axis=0)
        # Hidden cells have lost their own noise, and the mean and each factor have used up a row.
        noise = (effective_size * squares + scales**2) / (
            np.maximum(effective_size * (weights @ is_exact) - 1 - kept.sum(), 0) + 1
        )
        noise = np.sqrt(noise + floor)
        loadings = loadings[:, kept] * np.sqrt(
            _shrunk_eigenvalues(eigenvalues[kept], d / effective_size) / eigenvalues[kept]
        )
        directions, lengths, _ = np.linalg.svd(loadings * (scales / noise)[:, None], full_matrices=False)
        model = FactorModel(
            weights=np.ones(1),
            means=mean[None],
            scales=noise,
            loadings=directions * lengths,
            dofs=np.full(1, float(config.dof)),
            levels=levels,
        )
        common, distances, _ = model.fitted(cells)
        values = _completed(cells, model, common)
        latent_scales = (config.dof + is_exact.sum(axis=1)) / (config.dof + distances)
    assert model
    return model, np.ones((1, n))
