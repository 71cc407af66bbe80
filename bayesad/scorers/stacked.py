"""The default scorer's folds as one stack of Gaussians, which scores numeric rows in a few compiled calls.

Arrays have the rows along their last axis, so that the innermost loops vectorise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from scipy.linalg import block_diag

from bayesad.compiling import compiled, fused
from bayesad.scorers.mixtures import MixtureEnsemble
from bayesad.stats.cells import Cells
from bayesad.stats.distances import LOG_2PI, WIDE
from bayesad.stats.mixture.mixture import Mixture
from bayesad.stats.normal_scores import interpolate_column, interpolate_columns

# A term this far below the largest is lost in rounding.
NEGLIGIBLE = -37.0
BLOCK = 256
# Past this constant, a log density that is expanded as a polynomial would lose digits.
MAX_CONSTANT = 1e8


@fused
def _exp(x: float) -> float:
    """For x ≤ 0, by a Taylor series and repeated squaring. Unlike the library's, it vectorises."""
    x = (x if x > NEGLIGIBLE else NEGLIGIBLE) * (1 / 32)
    y = 1 / 720 + x * (1 / 5040 + x * (1 / 40320 + x * (1 / 362880 + x * (1 / 3628800))))
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * y)))))
    for _ in range(5):
        y *= y
    return y


@fused
def _monomials(values: np.ndarray, n: int, out: np.ndarray) -> None:
    """Each value, followed by its products with those up to it."""
    place = 0
    for a in range(len(values)):
        for i in range(n):
            out[place, i] = values[a, i]
        for b in range(a + 1):
            for i in range(n):
                out[place + 1 + b, i] = values[a, i] * values[b, i]
        place += a + 2


@fused
def _add_products(coefficients: np.ndarray, monomials: np.ndarray, n: int, terms: np.ndarray) -> None:
    """A matrix product, in tiles that stay in the processor's registers. Its inner size is a multiple of 8."""
    for m in range(0, len(monomials), 8):
        x0 = monomials[m]
        x1 = monomials[m + 1]
        x2 = monomials[m + 2]
        x3 = monomials[m + 3]
        x4 = monomials[m + 4]
        x5 = monomials[m + 5]
        x6 = monomials[m + 6]
        x7 = monomials[m + 7]
        for k in range(len(terms)):
            c = coefficients[k, m:]
            out = terms[k]
            c0 = c[0]
            c1 = c[1]
            c2 = c[2]
            c3 = c[3]
            c4 = c[4]
            c5 = c[5]
            c6 = c[6]
            c7 = c[7]
            for i in range(n):
                half = out[i] + c0 * x0[i] + c1 * x1[i] + c2 * x2[i] + c3 * x3[i]
                out[i] = half + c4 * x4[i] + c5 * x5[i] + c6 * x6[i] + c7 * x7[i]


@fused
def _combine(
    terms: np.ndarray, lifts: np.ndarray, ends: np.ndarray, shares: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """Write the (2, n) mean and deviation of the folds' scores. Any `lifts` are averaged as in `Mixture.score`."""
    n = out.shape[1]
    n_folds = shares.shape[1]
    start = 0
    top = work[0]
    total = work[1]
    lifted = work[2]
    by_fold = work[3:]
    by_fold[:, :n] = 0.0
    for mixture in range(len(ends)):
        for i in range(n):
            top[i] = terms[start, i]
            total[i] = 0.0
            lifted[i] = 0.0
        for k in range(start + 1, ends[mixture]):
            for i in range(n):
                top[i] = terms[k, i] if terms[k, i] > top[i] else top[i]
        if ends[mixture] > start + 1 or len(lifts):
            for k in range(start, ends[mixture]):
                for i in range(n):
                    terms[k, i] = _exp(terms[k, i] - top[i])
                for i in range(n):
                    total[i] += terms[k, i]
                for i in range(n if len(lifts) else 0):
                    lifted[i] += terms[k, i] * lifts[k, i] if terms[k, i] > 1e-15 else 0.0
            for i in range(n):
                top[i] += math.log(total[i]) + lifted[i] / total[i]
        for fold in range(n_folds):
            for i in range(n if shares[mixture, fold] else 0):
                by_fold[fold, i] -= shares[mixture, fold] * top[i]
        start = ends[mixture]
    for i in range(n):
        mean = 0.0
        squares = 0.0
        for fold in range(n_folds):
            mean += by_fold[fold, i]
        mean /= n_folds
        for fold in range(n_folds):
            squares += (by_fold[fold, i] - mean) ** 2
        out[0, i] = mean
        out[1, i] = math.sqrt(squares / n_folds)


@compiled
def _score_complete(
    values: np.ndarray,
    knots: np.ndarray,
    heights: np.ndarray,
    polynomials: tuple[np.ndarray, np.ndarray, np.ndarray],
    ends: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    n, d = values.shape
    constants, coefficients, starts = polynomials
    width = min(n, BLOCK) + 8  # Rows that lay a power of two apart would compete for the cache.
    seen = np.empty((len(starts) - 1, d, width))
    monomials = np.zeros((coefficients.shape[1], width))
    terms = np.empty((len(constants), width))
    work = np.empty((3 + shares.shape[1], width))
    places = np.empty(width, np.uint64)
    out = np.empty((2, n))
    for first in range(0, n, BLOCK):
        size = min(BLOCK, n - first)
        for j in range(d):
            for i in range(size):
                seen[0, j, i] = values[first + i, j]
            if len(seen) > 1:
                interpolate_column(seen[0, j, :size], knots[j], heights[j], places, seen[1:, j])
        for k in range(len(constants)):
            terms[k] = constants[k]
        for view in range(len(seen)):
            _monomials(seen[view], size, monomials)
            own = slice(starts[view], starts[view + 1])
            _add_products(coefficients[own], monomials, size, terms[own])
        _combine(terms, terms[:0], ends, shares, work, out[:, first : first + size])
    return out


def _polynomial(components: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """Of each log weight times density: the constant, and the coefficients of the `_monomials`."""
    precisions = components.precisions
    d = components.means.shape[1]
    pulls = np.einsum("kab,kb->ka", precisions, components.means)
    by_value = np.concatenate([pulls[:, :, None], precisions * (np.eye(d) / 2 - 1)], axis=2)
    coefficients = by_value[:, np.tri(d, d + 1, 1, bool)]
    constants = components.log_scales - ((pulls * components.means).sum(axis=1) + d * LOG_2PI) / 2
    return constants, np.pad(coefficients, ((0, 0), (0, -coefficients.shape[1] % 8)))


@dataclass(frozen=True)
class Stack:
    """All components in a row. `ends` divides them into mixtures, and `shares` is each mixture's part in each fold.

    The components of each of the `views` see the same values: first the scaled ones, then each fold's normal scores,
    which are tabulated on common `knots` so that a value is looked up once.
    """

    views: list[Mixture]
    polynomials: tuple[np.ndarray, np.ndarray, np.ndarray]
    ends: np.ndarray
    shares: np.ndarray
    knots: np.ndarray
    heights: np.ndarray

    @classmethod
    def of(cls, folds: Sequence[MixtureEnsemble]) -> Self | None:
        """None unless the mixtures are Gaussians of a few numbers."""
        parts = [[own for fold in folds for own in fold.members], *(fold.ranked for fold in folds if fold.ranked)]
        mixtures = [own for part in parts for own in part]
        if not all(isinstance(own, Mixture) and np.isinf(own.dofs).all() and not own.levels for own in mixtures):
            return None
        if not 0 < mixtures[0].means.shape[1] <= WIDE:
            return None
        views = [Mixture.joined(cast(list[Mixture], part)) for part in parts]
        constants, coefficients = _polynomial(Mixture.joined(views))
        if np.abs(constants).max() > MAX_CONSTANT:
            return None
        maps = [fold.normal_scores for fold in folds if fold.normal_scores]
        by_view = [np.split(np.c_[list(fold.shares)], [len(fold.members)]) for fold in folds]
        knots = np.sort(np.hstack([own.knots for own in maps]), axis=1) if maps else np.empty((0, 0))
        return cls(
            views,
            (constants, np.ascontiguousarray(coefficients), np.cumsum([0, *(len(own.weights) for own in views)])),
            np.cumsum([len(own.weights) for own in mixtures]),
            np.vstack([block_diag(*each) for each in zip(*by_view, strict=True)]),
            knots,
            np.ascontiguousarray(np.transpose([own.of(knots.T) for own in maps])) if maps else np.empty((0, 0, 0)),
        )

    def _score_incomplete(self, cells: Cells) -> np.ndarray:
        seen = [cells.values, *(interpolate_columns(cells.values, self.knots, self.heights) if self.knots.size else ())]
        terms, lifts = np.empty((2, self.ends[-1], len(cells)))
        for view, values, start in zip(self.views, seen, self.polynomials[2], strict=False):
            own = slice(start, start + len(view.weights))
            terms[own], distances, _ = view.log_joint(replace(cells, values=values))
            np.subtract(view.log_joint_if_complete(cells, distances), terms[own], out=lifts[own])
        # A slice has the layout that `_combine` is compiled for elsewhere, which saves a second compilation.
        out = np.empty((2, len(cells) + 1))[:, 1:]
        _combine(terms, lifts, self.ends, self.shares, np.empty((3 + self.shares.shape[1], len(cells))), out)
        return out

    def score(self, cells: Cells) -> np.ndarray:
        """The (2, n) mean and deviation over the folds."""
        parts = self.knots, self.heights, self.polynomials, self.ends, self.shares
        if (is_exact := cells.is_exact).all():
            return _score_complete(np.ascontiguousarray(cells.values), *parts)
        out = np.empty((2, len(cells)))
        is_complete = is_exact.all(axis=1)
        out[:, is_complete] = _score_complete(cells.values[is_complete], *parts)
        out[:, ~is_complete] = self._score_incomplete(cells[~is_complete])
        return out
