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
from bayesad.stats.mixture.mixture import Components, Mixture
from bayesad.stats.normal_scores import NormalScores, interpolate_column, interpolate_columns

# A term this far below the largest is lost in rounding.
NEGLIGIBLE = -37.0
BLOCK = 256
# Past this constant, a log density that is expanded as a polynomial would lose digits.
MAX_CONSTANT = 1e8


@fused
def _exp(x: float) -> float:
    """Return exp(x) for x ≤ 0, by a Taylor series and repeated squaring. Unlike `math.exp`, it vectorises."""
    x = (x if x > NEGLIGIBLE else NEGLIGIBLE) * (1 / 32)
    y = 1 / 720 + x * (1 / 5040 + x * (1 / 40320 + x * (1 / 362880 + x * (1 / 3628800))))
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * y)))))
    for _ in range(5):
        y *= y
    return y


@fused
def _monomials(values: np.ndarray, n: int, out: np.ndarray) -> None:
    """Write the terms of a quadratic for n rows: each value, followed by its products with the values up to it."""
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
    """Add `coefficients @ monomials` to `terms`, in tiles that stay in registers. The inner size is a multiple of 8."""
    for m in range(0, len(monomials), 8):
        x0, x1, x2, x3 = monomials[m], monomials[m + 1], monomials[m + 2], monomials[m + 3]
        x4, x5, x6, x7 = monomials[m + 4], monomials[m + 5], monomials[m + 6], monomials[m + 7]
        for k in range(len(terms)):
            c = coefficients[k, m:]
            out = terms[k]
            c0, c1, c2, c3, c4, c5, c6, c7 = c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]
            for i in range(n):
                half = out[i] + c0 * x0[i] + c1 * x1[i] + c2 * x2[i] + c3 * x3[i]
                out[i] = half + c4 * x4[i] + c5 * x5[i] + c6 * x6[i] + c7 * x7[i]


@fused
def _combine(
    terms: np.ndarray, lifts: np.ndarray, ends: np.ndarray, shares: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """Write the (2, n) mean and deviation of the folds' scores, by a log-sum-exp of each mixture's log joint `terms`.

    For incomplete rows, `lifts` is what each term would gain were the row complete. They are averaged by
    responsibility, as in `Mixture.score`.
    """
    n = out.shape[1]
    n_folds = shares.shape[1]
    start = 0
    largest = work[0]
    total = work[1]
    lifted = work[2]
    by_fold = work[3:]
    by_fold[:, :n] = 0.0
    for mixture in range(len(ends)):
        for i in range(n):
            largest[i] = terms[start, i]
            total[i] = 0.0
            lifted[i] = 0.0
        for k in range(start + 1, ends[mixture]):
            for i in range(n):
                largest[i] = terms[k, i] if terms[k, i] > largest[i] else largest[i]
        if ends[mixture] > start + 1 or len(lifts):
            for k in range(start, ends[mixture]):
                for i in range(n):
                    terms[k, i] = _exp(terms[k, i] - largest[i])
                for i in range(n):
                    total[i] += terms[k, i]
                for i in range(n if len(lifts) else 0):
                    lifted[i] += terms[k, i] * lifts[k, i] if terms[k, i] > 1e-15 else 0.0
            for i in range(n):
                largest[i] += math.log(total[i]) + lifted[i] / total[i]
        for fold in range(n_folds):
            for i in range(n if shares[mixture, fold] else 0):
                by_fold[fold, i] -= shares[mixture, fold] * largest[i]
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
    """Return the (2, n) mean and deviation over the folds, for rows whose cells are all exact."""
    n, d = values.shape
    constants, coefficients, starts = polynomials
    width = min(n, BLOCK) + 8  # Rows that lie a power of two apart would compete for the cache.
    by_view = np.empty((len(starts) - 1, d, width))
    monomials = np.zeros((coefficients.shape[1], width))
    terms = np.empty((len(constants), width))
    work = np.empty((3 + shares.shape[1], width))
    places = np.empty(width, np.uint64)
    out = np.empty((2, n))
    for first in range(0, n, BLOCK):
        size = min(BLOCK, n - first)
        for j in range(d):
            for i in range(size):
                by_view[0, j, i] = values[first + i, j]
            if len(by_view) > 1:
                interpolate_column(by_view[0, j, :size], knots[j], heights[j], places, by_view[1:, j])
        for k in range(len(constants)):
            terms[k] = constants[k]
        for view in range(len(by_view)):
            _monomials(by_view[view], size, monomials)
            components = slice(starts[view], starts[view + 1])
            _add_products(coefficients[components], monomials, size, terms[components])
        _combine(terms, terms[:0], ends, shares, work, out[:, first : first + size])
    return out


def _polynomial(components: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """Expand each component's log joint density as a quadratic: a constant, and coefficients of the `_monomials`."""
    precisions = components.precisions
    d = components.means.shape[1]
    precision_means = np.einsum("kab,kb->ka", precisions, components.means)
    by_value = np.concatenate([precision_means[:, :, None], precisions * (np.eye(d) / 2 - 1)], axis=2)
    coefficients = by_value[:, np.tri(d, d + 1, 1, bool)]
    constants = components.log_scales - ((precision_means * components.means).sum(axis=1) + d * LOG_2PI) / 2
    return constants, np.pad(coefficients, ((0, 0), (0, -coefficients.shape[1] % 8)))


def _is_numeric_gaussian(mixture: Components) -> bool:
    return isinstance(mixture, Mixture) and bool(np.isinf(mixture.dofs).all()) and not mixture.levels


def _on_common_knots(transforms: list[NormalScores]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (d, knots) knots of all the transforms, and the (d, knots, transforms) normal scores at them."""
    if not transforms:
        return np.empty((0, 0)), np.empty((0, 0, 0))
    knots = np.sort(np.hstack([transform.knots for transform in transforms]), axis=1)
    return knots, np.ascontiguousarray(np.transpose([transform.of(knots.T) for transform in transforms]))


@dataclass(frozen=True)
class Stack:
    """The components of every fold's mixtures, in one array.

    `ends` divides them into mixtures, and `shares` is each mixture's weight in each fold's score. The components of
    each of the `views` see the same values: first the scaled ones, then each fold's normal scores, which are tabulated
    on common `knots` so that a value is looked up once.
    """

    views: list[Mixture]
    polynomials: tuple[np.ndarray, np.ndarray, np.ndarray]
    ends: np.ndarray
    shares: np.ndarray
    knots: np.ndarray
    heights: np.ndarray

    @classmethod
    def of(cls, folds: Sequence[MixtureEnsemble]) -> Self | None:
        """Stack the folds, or return None unless all their mixtures are Gaussians over a few numeric columns."""
        on_scaled = [member for fold in folds for member in fold.members]
        by_view = [on_scaled, *(fold.ranked for fold in folds if fold.ranked)]
        mixtures = [mixture for members in by_view for mixture in members]
        if not all(map(_is_numeric_gaussian, mixtures)) or not 0 < mixtures[0].means.shape[1] <= WIDE:
            return None
        views = [Mixture.joined(cast(list[Mixture], members)) for members in by_view]
        constants, coefficients = _polynomial(Mixture.joined(views))
        if np.abs(constants).max() > MAX_CONSTANT:
            return None
        view_starts = np.cumsum([0, *(len(view.weights) for view in views)])
        # Each fold has two columns of shares: those of its members, and those of its ranked mixtures.
        shares_by_fold = [np.split(np.c_[list(fold.shares)], [len(fold.members)]) for fold in folds]
        knots, heights = _on_common_knots([fold.normal_scores for fold in folds if fold.normal_scores])
        return cls(
            views=views,
            polynomials=(constants, np.ascontiguousarray(coefficients), view_starts),
            ends=np.cumsum([len(mixture.weights) for mixture in mixtures]),
            shares=np.vstack([block_diag(*columns) for columns in zip(*shares_by_fold, strict=True)]),
            knots=knots,
            heights=heights,
        )

    def _score_incomplete(self, cells: Cells) -> np.ndarray:
        by_view = [cells.values]
        if self.knots.size:
            by_view.extend(interpolate_columns(cells.values, self.knots, self.heights))
        terms, lifts = np.empty((2, self.ends[-1], len(cells)))
        for view, values, start in zip(self.views, by_view, self.polynomials[2], strict=False):
            components = slice(start, start + len(view.weights))
            terms[components], distances, _ = view.log_joint(replace(cells, values=values))
            np.subtract(view.log_joint_if_complete(cells, distances), terms[components], out=lifts[components])
        # A slice has the layout that `_combine` is compiled for elsewhere, which saves a second compilation.
        out = np.empty((2, len(cells) + 1))[:, 1:]
        _combine(terms, lifts, self.ends, self.shares, np.empty((3 + self.shares.shape[1], len(cells))), out)
        return out

    def score(self, cells: Cells) -> np.ndarray:
        """Return the (2, n) mean and deviation of the scores over the folds."""
        model = self.knots, self.heights, self.polynomials, self.ends, self.shares
        is_exact = cells.is_exact
        if is_exact.all():
            return _score_complete(np.ascontiguousarray(cells.values), *model)
        out = np.empty((2, len(cells)))
        is_complete = is_exact.all(axis=1)
        out[:, is_complete] = _score_complete(cells.values[is_complete], *model)
        out[:, ~is_complete] = self._score_incomplete(cells[~is_complete])
        return out
