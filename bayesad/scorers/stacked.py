"""The default scorer's folds as one stack of components, which scores complete numeric rows in two compiled calls."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from bayesad.compiling import compiled
from bayesad.inference.distances import LOG_2PI, squared_distances
from bayesad.scorers.committee import Committee

# A term this far below the largest is lost in rounding.
NEGLIGIBLE = -37.0
# Distances are combined while they are still in the processor's cache.
CACHED_ENTRIES = 2**16


@compiled
def _combine(distances: np.ndarray, bases: np.ndarray, ends: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each mixture's surprise, shared out among the folds; then the (2, n) mean and deviation over the folds."""
    n, n_folds = distances.shape[1], shares.shape[1]
    by_fold, top, total, out = np.zeros((n_folds, n)), np.empty(n), np.empty(n), np.zeros((2, n))
    start = 0
    for mixture in range(len(ends)):
        for i in range(n):
            top[i], total[i] = -math.inf, 0.0
        for k in range(start, ends[mixture]):
            for i in range(n):
                top[i] = max(top[i], bases[k] - distances[k, i] / 2)
        if ends[mixture] > start + 1:
            for k in range(start, ends[mixture]):
                for i in range(n):
                    term = bases[k] - distances[k, i] / 2 - top[i]
                    if term > NEGLIGIBLE:
                        total[i] += math.exp(term)
            for i in range(n):
                top[i] += math.log(total[i])
        for fold in range(n_folds):
            if shares[mixture, fold]:
                for i in range(n):
                    by_fold[fold, i] -= shares[mixture, fold] * top[i]
        start = ends[mixture]
    for i in range(n):
        for fold in range(n_folds):
            out[0, i] += by_fold[fold, i] / n_folds
        for fold in range(n_folds):
            out[1, i] += (by_fold[fold, i] - out[0, i]) ** 2 / n_folds
        out[1, i] = math.sqrt(out[1, i])
    return out


@dataclass(frozen=True)
class Stack:
    """All components in a row. `ends` divides them into mixtures, and `shares` is each mixture's part in each fold."""

    means: np.ndarray
    whiteners: np.ndarray
    bases: np.ndarray
    ends: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, folds: Sequence[Committee]) -> Self:
        mixtures = [mixture for fold in folds for mixture in fold.members]
        return cls(
            np.concatenate([own.means for own in mixtures]),
            np.concatenate([own.whiteners for own in mixtures]),
            np.concatenate(
                [np.log(own.weights) - (own.log_dets + own.means.shape[1] * LOG_2PI) / 2 for own in mixtures]
            ),
            np.cumsum([len(own.weights) for own in mixtures]),
            block_diag(*(np.array(fold.shares)[:, None] for fold in folds)),
        )

    def surprise(self, values: np.ndarray) -> np.ndarray:
        step = max(CACHED_ENTRIES // len(self.means), 64)
        parts = (
            squared_distances(values[start : start + step], self.means, self.whiteners)
            for start in range(0, max(len(values), 1), step)
        )
        return np.hstack([_combine(part, self.bases, self.ends, self.shares) for part in parts])
