"""For each series, the few others that say most about it, and their correlations."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

MAX_PARTNERS = 12
# A partner's correlation, plain or partial, is this many standard errors from 0.
SIGNIFICANT = 3.0
MIN_PAIRS = 12
# Partial correlations are sought among this many of the commonest series.
MAX_JOINT = 200
MIN_EIGENVALUE = 2e-3


def _pairwise(row: np.ndarray, series: np.ndarray, z: np.ndarray, d: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (d, d) uncentred correlations over the rows that have both series, and the numbers of those rows."""
    shape = row.max(initial=0) + 1, d
    values = sparse.csr_array((z.astype(np.float32), (row, series)), shape)
    present = sparse.csr_array(((z * 0 + 1).astype(np.float32), (row, series)), shape)
    is_dense = len(z) > 0.1 * shape[0] * d
    if is_dense:
        values = values.toarray()
        present = present.toarray()
    products = (values.T @ values, (values**2).T @ present, present.T @ present)
    cross, squares, counts = products if is_dense else (product.toarray() for product in products)
    correlations = cross / np.sqrt(squares * squares.T + 1e-12) * (counts >= MIN_PAIRS) * counts / (counts + 1)
    np.fill_diagonal(correlations, 1)
    return correlations, counts


def _positive_definite(matrices: np.ndarray, floor: np.ndarray | float) -> np.ndarray:
    """Return positive definite correlation matrices, by making the eigenvalues positive and at least `floor`.

    Pairwise correlations come from different rows, so they need not be consistent with each other.
    """
    eigenvalues, vectors = np.linalg.eigh(matrices.astype(float))
    repaired = (vectors * np.maximum(np.abs(eigenvalues), floor)[..., None, :]) @ vectors.swapaxes(-1, -2)
    spreads = np.sqrt(np.diagonal(repaired, axis1=-2, axis2=-1))
    return repaired / spreads[..., None] / spreads[..., None, :]


@dataclass(frozen=True)
class Partners:
    """The series on which each series is regressed.

    Attributes
    ----------
    series : (d, k) each series' partners, with -1 for none
    correlations : (d, k + 1, k + 1) among each series, which comes first, and its partners
    residual_variances : (d,) each series' variance given all of its partners
    """

    series: np.ndarray
    correlations: np.ndarray
    residual_variances: np.ndarray

    @classmethod
    def fit(cls, row: np.ndarray, series: np.ndarray, z: np.ndarray, d: int) -> Self:
        """Choose the partners whose plain or partial correlations are the most significant, by Fisher's z."""
        correlations, counts = _pairwise(row, series, z, d)
        magnitudes = np.abs(correlations)
        n = counts.diagonal().astype(float)
        common = np.argsort(-n, kind="stable")[: min(MAX_JOINT, int(n.max()) // 5)]
        common = common[n[common] > n.max() / 2]
        joint = np.ix_(common, common)
        precision = np.linalg.inv(_positive_definite(correlations[joint], 0.01))
        partial = np.abs(precision) / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
        magnitudes[joint] = np.maximum(magnitudes[joint], partial)
        fisher_z = np.arctanh(np.minimum(magnitudes, 0.999)) * np.sqrt(np.maximum(counts - 3, 0))
        np.fill_diagonal(fisher_z, 0)

        best = np.argsort(-fisher_z, axis=1, kind="stable")[:, :MAX_PARTNERS]
        is_partner = np.take_along_axis(fisher_z, best, axis=1) > SIGNIFICANT
        is_partner &= np.arange(best.shape[1]) < n[:, None] / MIN_PAIRS
        members = np.c_[np.arange(d), best]
        is_member = np.c_[np.ones(d, bool), is_partner]
        local = correlations[members[:, :, None], members[:, None, :]]
        local = np.where(is_member[:, :, None] & is_member[:, None, :], local, np.eye(members.shape[1]))
        floor = MIN_EIGENVALUE + is_partner.sum(axis=1, keepdims=True) / (n[:, None] + 1)
        local = _positive_definite(local, floor)
        return cls(np.where(is_partner, best, -1), local, 1 / np.linalg.inv(local)[:, 0, 0])
