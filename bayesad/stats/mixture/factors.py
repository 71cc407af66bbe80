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
        """Of the factors, given the other cells of one row."""
        lost = self.loadings[is_hidden]
        return np.diag(self._eigenvalues) - lost.T @ lost

    def _factors(self, scaled: np.ndarray, is_hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factors' (n, rank) posterior means, and the log determinants of their precisions. Hidden cells are 0."""
        # Row by row, so that equal rows tie whatever comes with them.
        pulls = np.array([own @ self.loadings for own in scaled]).reshape(len(scaled), len(self._eigenvalues))
        factors = pulls / self._eigenvalues
        log_dets = np.full(len(scaled), np.log(self._eigenvalues).sum())
        for i in np.flatnonzero(is_hidden.any(axis=1)):
            precision = self._factor_precision(is_hidden[i])
            factors[i] = np.linalg.solve(precision, pulls[i])
            log_dets[i] = np.linalg.slogdet(precision)[1]
        return factors, log_dets

    def fitted(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In units of `scales`, the (n, d) offsets that the exact cells' factors give; then as from `distances`."""
        is_exact = cells.is_exact
        scaled = (cells.values - self.means) / self.scales
        factors, log_dets = self._factors(np.where(is_exact, scaled, 0), ~is_exact)
        common = np.array([self.loadings @ own for own in factors]).reshape(scaled.shape)
        distances = (np.where(is_exact, scaled - common, 0) ** 2).sum(axis=1) + (factors**2).sum(axis=1)
        # Given the factors, censored cells are independent.
        rows, _ = places = np.nonzero(cells.censoring)
        distances -= 2 * np.bincount(rows, log_ndtr(cells.censoring[places] * (common - scaled)[places]), len(cells))
        return common, distances, self.log_dets - log_dets - 2 * (is_exact * np.log(self.scales)).sum(axis=1)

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
        inverses = (np.linalg.inv(self._factor_precision(own)) for own in is_hidden)
        leverages = np.reshape([(self.loadings @ own * self.loadings).sum(axis=1) for own in inverses], scaled.shape)
        # A cell that is present must be taken out of its own prediction.
        variances = np.where(is_hidden, 1 + leverages, 1 / np.maximum(1 - leverages, 1e-12))
        means = np.where(is_hidden, common, scaled - (scaled - common) * variances)
        return means * self.scales, variances * self.scales**2


def _completed(cells: Cells, model: FactorModel, common: np.ndarray) -> np.ndarray:
    """The values, with hidden cells at their expectations."""
    expected = model.means + common * model.scales
    _, columns = places = np.nonzero(cells.censoring)
    sides = cells.censoring[places] * model.scales[columns]
    z = np.maximum((expected[places] - cells.values[places]) / sides, -1e3)
    expected[places] += sides * np.exp(-(z**2 + LOG_2PI) / 2 - log_ndtr(z))
    return np.where(cells.is_exact, cells.values, expected)


def _leading(scaled: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two steps of subspace iteration from an (n, rank) basis. Gives the next one, and its (d, rank) loadings."""
    for _ in range(2):
        basis = np.linalg.qr(scaled @ (scaled.T @ basis))[0]
    loadings = scaled.T @ basis
    rotation = np.linalg.eigh(loadings.T @ loadings)[1]
    return basis @ rotation, loadings @ rotation


def _shrunk(eigenvalues: np.ndarray, aspect: float) -> np.ndarray:
    """The variance that new rows have along each sample eigenvector, less the noise's (Donoho, Gavish and Johnstone).

    `aspect` is columns over rows, and the noise has variance 1.
    """
    middle = eigenvalues + 1 - aspect
    spikes = (middle + np.sqrt(middle**2 - 4 * eigenvalues)) / 2 - 1
    return spikes * (1 - aspect / spikes**2) / (1 + aspect / spikes)


def fit_factors(cells: Cells, shares: np.ndarray, config: EMConfig) -> tuple[FactorModel, np.ndarray]:
    """As `fit_mixture` does, from (1, n) memberships. The rank is found from the eigenvalues."""
    n, d = cells.values.shape
    is_exact = cells.is_exact
    is_empty = np.isnan(cells.values)
    values = np.where(is_empty, 0, cells.values)
    floor = VARIANCE_FLOOR + cells.rounding_variance
    basis = np.random.default_rng(0).standard_normal((n, min(n // 3, MAX_RANK)))
    latent_scales = first_latent_scales(cells)
    levels = tuple(own[None] for own in level_frequencies(cells))
    model = None
    for _ in range(ROUNDS):
        weights = shares[0] * latent_scales / (shares[0] @ latent_scales)
        size = 1 / (weights @ weights)
        mean = weights @ values
        centred = (values - mean) * np.sqrt(weights)[:, None]
        scales = model.scales if model else np.sqrt((centred**2).sum(axis=0) + floor + 1 / size)
        basis, loadings = _leading(centred / scales, basis)
        eigenvalues = (loadings**2).sum(axis=0)
        kept = eigenvalues > CLEAR * (1 + np.sqrt(d / size)) ** 2
        squares = ((centred - basis[:, kept] @ loadings[:, kept].T * scales) ** 2).sum(axis=0)
        # Hidden cells have lost their own noise, and the mean and each factor have used up a row.
        noise = (size * squares + scales**2) / (np.maximum(size * (weights @ is_exact) - 1 - kept.sum(), 0) + 1)
        noise = np.sqrt(noise + floor)
        loadings = loadings[:, kept] * np.sqrt(_shrunk(eigenvalues[kept], d / size) / eigenvalues[kept])
        axes, lengths, _ = np.linalg.svd(loadings * (scales / noise)[:, None], full_matrices=False)
        model = FactorModel(np.ones(1), mean[None], noise, axes * lengths, np.full(1, float(config.dof)), levels)
        common, distances, _ = model.fitted(cells)
        values = _completed(cells, model, common)
        latent_scales = (config.dof + is_exact.sum(axis=1)) / (config.dof + distances)
    assert model
    return model, np.ones((1, n))
