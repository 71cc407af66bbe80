"""Judging a row against its context: any scorer, run on what the context leaves unexplained."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np

from bayesad.inference.regression import LEAST_DEVIATION, fit_centre_and_spread
from bayesad.scorers.crossfit import Fitter, Scorer
from bayesad.storage import stored
from bayesad.tables.cells import Cells
from bayesad.tables.scaling import robust_scale

KNOTS = 9
# A trend is followed this many deviations from the context's centre, and is flat beyond.
FARTHEST = 8.0
# Two contexts interact only if that takes at most this many coefficients, and the whole model at most MOST_COLUMNS.
LARGEST_INTERACTION, MOST_COLUMNS = 60, 400

type Term = tuple[np.ndarray, np.ndarray]
"""A term's (n, b) columns, and the (n,) rows whose context is known for it."""


def _terms(context: Cells, knots: tuple[np.ndarray, ...]) -> list[Term]:
    """A line and a curve for each number, an offset for each level, and the products of two contexts."""
    by_column: list[list[Term]] = []
    for values, places in zip(context.values.T, knots, strict=True):
        known, values = ~np.isnan(values), np.clip(np.nan_to_num(values), -FARTHEST, FARTHEST)
        by_column.append([(values[:, None], known)])
        if len(places) > 2:
            # Ramps from knot to knot make the curve a random walk, which is smooth where rows are few.
            by_column[-1].append((np.clip((values[:, None] - places[:-1]) / np.diff(places), 0, 1), known))
    for codes, size in zip(context.codes.T, context.n_levels, strict=True):
        if size > 1:
            by_column.append([((codes[:, None] == np.arange(size - 1)).astype(float), (codes >= 0) & (codes < size - 1))])
    terms = [term for column in by_column for term in column]
    for first, second in combinations(by_column, 2):
        for (left, left_known), (right, right_known) in [(term, second[0]) for term in first]:
            size = left.shape[1] * right.shape[1]
            if size <= min(LARGEST_INTERACTION, MOST_COLUMNS - sum(term[0].shape[1] for term in terms)):
                terms.append(((left[:, :, None] * right[:, None]).reshape(len(left), size), left_known & right_known))
    return terms


@stored
@dataclass(frozen=True)
class Basis:
    """The design matrix of a context. A term whose context is empty or new takes its average."""

    knots: tuple[np.ndarray, ...]
    averages: tuple[np.ndarray, ...]

    @classmethod
    def fit(cls, context: Cells) -> Self:
        columns = (np.clip(np.nan_to_num(values), -FARTHEST, FARTHEST) for values in context.values.T)
        knots = tuple(np.unique(np.quantile(values, np.linspace(0.01, 0.99, KNOTS)).round(6)) for values in columns)
        return cls(knots, tuple(known @ columns / max(known.sum(), 1) for columns, known in _terms(context, knots)))

    @property
    def term_of_column(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.averages) + 1), [1, *map(len, self.averages)])

    def design(self, context: Cells) -> tuple[np.ndarray, np.ndarray]:
        """The (n, b) design, and which of its entries are unknown."""
        terms = _terms(context, self.knots)
        centred = [(columns - average) * known[:, None] for (columns, known), average in zip(terms, self.averages, strict=True)]
        unknown = np.column_stack([np.zeros(len(context), bool), *(~known for _, known in terms)])
        return np.hstack([np.ones((len(context), 1)), *centred]), unknown[:, self.term_of_column]


@stored
@dataclass(frozen=True)
class Adjustment:
    """The centre and spread of d columns in any context.

    Attributes
    ----------
    centres, log_spreads : (d, b) coefficients
    covariances : (d, b, b) uncertainty of `centres`
    variation : (b, b) covariance of the design over the fitted rows
    """

    centres: np.ndarray
    covariances: np.ndarray
    log_spreads: np.ndarray
    variation: np.ndarray

    @classmethod
    def fit(cls, design: np.ndarray, terms: np.ndarray, cells: Cells, cautious: bool) -> Self:
        d, b = cells.n_numbers, len(terms)
        centres, covariances, log_spreads = np.zeros((d, b)), np.zeros((d, b, b)), np.zeros((d, b))
        for j, (values, sides, step) in enumerate(zip(cells.values.T, cells.sides.T, cells.steps, strict=True)):
            rows = ~np.isnan(values)
            if rows.sum() > 2 and np.ptp(values[rows]) > 0:
                fitted = fit_centre_and_spread(design[rows], terms, values[rows], sides[rows], step / np.sqrt(12), cautious)
                centres[j], covariances[j], log_spreads[j] = fitted
        return cls(centres, covariances, log_spreads, design.T @ design / len(design))

    def predict(self, design: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (n, d) centres and predictive deviations. What an unknown context could have explained is added."""
        # Spreads are not extrapolated past a factor of 20 either way.
        logs = self.log_spreads[:, 0] + np.clip(np.einsum("nb,db->nd", design[:, 1:], self.log_spreads[:, 1:]), -3, 3)
        variances = np.maximum(np.exp(2 * logs), LEAST_DEVIATION**2)
        partial = np.flatnonzero(unknown.any(axis=1))
        for j, (centre, covariance) in enumerate(zip(self.centres, self.covariances, strict=True)):
            variances[:, j] += ((design @ covariance) * design).sum(axis=1)
            absent = unknown[partial] * centre
            variances[partial, j] += ((absent @ self.variation) * absent).sum(axis=1)
        return np.einsum("nb,db->nd", design, self.centres), np.sqrt(variances)

    def apply(self, design: np.ndarray, unknown: np.ndarray, cells: Cells) -> Cells:
        centres, deviations = self.predict(design, unknown)
        steps = cells.steps / np.maximum(np.exp(self.log_spreads[:, 0]), LEAST_DEVIATION)
        return replace(cells, values=(cells.values - centres) / deviations, steps=steps, context=None)


def _as_cells(scores: np.ndarray, centre: float, unit: float) -> Cells:
    """Scores on a scale where they are less skewed, as one column."""
    return Cells.of_numbers(np.arcsinh((scores[:, None] - centre) / unit))


@stored
@dataclass(frozen=True)
class InContext:
    """A scorer of the adjusted columns, whose score is adjusted in turn.

    The second step evens out what the first cannot: correlations and categories that differ between contexts.
    """

    basis: Basis
    columns: Adjustment
    inner: Scorer
    scores: Adjustment
    score_centre: float
    score_unit: float

    def surprise(self, cells: Cells) -> np.ndarray:
        assert cells.context is not None
        design, unknown = self.basis.design(cells.context)
        raw = self.inner.surprise(self.columns.apply(design, unknown, cells))
        centres, deviations = self.scores.predict(design, unknown)
        standard = (_as_cells(raw, self.score_centre, self.score_unit).values - centres) / deviations
        average = self.scores.centres[0, 0] + np.exp(self.scores.log_spreads[0, 0]) * standard[:, 0]
        return self.score_centre + self.score_unit * np.sinh(np.clip(average, -100, 100))


def in_context(fitter: Fitter) -> Fitter:
    def fit(cells: Cells, clean: bool, rng: np.random.Generator) -> Scorer:
        if cells.context is None:
            return fitter(cells, clean, rng)
        basis = Basis.fit(cells.context)
        design, unknown = basis.design(cells.context)
        columns = Adjustment.fit(design, basis.term_of_column, cells, cautious=False)
        adjusted = columns.apply(design, unknown, cells)
        inner = fitter(adjusted, clean, rng)
        raw = inner.surprise(adjusted)
        centre, unit = float(np.quantile(raw, 0.1)), robust_scale(raw) or 1.0
        scores = Adjustment.fit(design, basis.term_of_column, _as_cells(raw, centre, unit), cautious=True)
        return InContext(basis, columns, inner, scores, centre, unit)

    return fit


def innermost(scorer: Scorer) -> Scorer:
    return scorer.inner if isinstance(scorer, InContext) else scorer
