"""Context columns as a design matrix: curves and steps in numbers, with an offset for each level."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.stats.robust.changepoints import find_steps
from bayesad.stats.robust.regression import MIN_DEVIATION, line_columns

# The curves together have at most one piece for every so many rows.
ROWS_PER_PIECE = 8
# The curves share MAX_PIECES, but that limit never leaves one with fewer than ENOUGH_PIECES.
MAX_PIECES = 12
ENOUGH_PIECES = 7
# Products of contexts are added until the design has a column for every so many rows.
ROWS_PER_COLUMN = 3
MAX_COLUMNS = 400
# At most this share of the fitted rows, at each end of a context, can be far outside its range.
MAX_FAR_SHARE = 0.05
# A value is far if it lies beyond the range by more than the range's width, and by more than this many times the
# length of the range's outer tenth. That tenth is long if the context is skewed.
TAIL_LENGTHS = 4.0
# The search for steps uses between these numbers of rows.
MIN_SEARCHED_ROWS = 15
MAX_SEARCHED_ROWS = 2000
MAX_STEPS_PER_CONTEXT = 16


class Term(NamedTuple):
    """The (n, b) columns of one term of the design.

    `known` marks the rows whose context is known for this term. `certain` also leaves out those that lie within the
    interval of a step.
    """

    columns: np.ndarray
    known: np.ndarray
    certain: np.ndarray

    def times(self, other: "Term") -> "Term":
        size = self.columns.shape[1] * other.columns.shape[1]
        columns = (self.columns[:, :, None] * other.columns[:, None]).reshape(len(self.columns), size)
        return Term(columns, self.known & other.known, self.certain & other.certain)


def _limits(values: np.ndarray) -> tuple[float, float]:
    """Return the limits beyond which a context is far. The range grows from the bulk until the next value is far."""
    ordered = np.sort(values[~np.isnan(values)])
    n = len(ordered)
    trimmed = min(max(int(MAX_FAR_SHARE * n), 2), n // 8)
    width = ordered[-1 - trimmed] - ordered[trimmed] if n else 0.0
    if not width:
        return -np.inf, np.inf

    def upper(ascending: np.ndarray) -> float:
        tops = ascending[n - 1 - trimmed :]
        fences = tops + np.maximum(
            width + tops - tops[0], TAIL_LENGTHS * (tops - ascending[int(0.9 * (n - 1 - trimmed))])
        )
        return fences[np.argmax(np.r_[tops[1:], np.inf] > fences)]

    return -upper(-ordered[::-1]), upper(ordered)


def _knots(values: np.ndarray, n_contexts: int) -> np.ndarray:
    values = values[~np.isnan(values)]
    pieces = min(len(values) // (ROWS_PER_PIECE * n_contexts), max(MAX_PIECES // n_contexts, ENOUGH_PIECES))
    return np.unique(np.quantile(values, np.linspace(0, 1, pieces + 1)).round(6)) if pieces else np.empty(0)


def _merged(intervals: list[tuple[float, float]]) -> np.ndarray:
    """Return the (s, 2) steps of one context. Columns whose intervals overlap share a step, in their intersection."""
    steps: list[tuple[float, float]] = []
    for low, high in intervals:
        shared = next((i for i, step in enumerate(steps) if low < step[1] and step[0] < high), None)
        if shared is None:
            steps.append((low, high))
        else:
            steps[shared] = max(low, steps[shared][0]), min(high, steps[shared][1])
    return np.reshape(steps[:MAX_STEPS_PER_CONTEXT], (-1, 2))


@saved_as("basis")
@dataclass(frozen=True)
class Basis:
    """The design matrix of a context. A term whose context is empty, new or far outside its range takes its average.

    Attributes
    ----------
    knots : for each of the k numeric contexts, where the pieces of its curve meet
    averages : for each term, the means of its columns
    limits : (k, 2) beyond which a context is far
    steps : (s, 3) a numeric context, and the two values of it between which some judged column jumps
    degree : of a curve's pieces, 1 or 2
    """

    knots: tuple[np.ndarray, ...]
    averages: tuple[np.ndarray, ...]
    limits: np.ndarray
    steps: np.ndarray
    degree: int = 2
    # A trend is followed this many deviations from the context's centre, and is flat beyond.
    max_scaled: float = 100.0
    # Two contexts interact only if that takes at most `max_interaction` columns, and the design at most `max_columns`.
    max_interaction: int = 84
    max_columns: int = MAX_COLUMNS

    def is_far(self, context: Cells) -> np.ndarray:
        """Return which of the (n, k) numeric contexts are far outside the fitted range."""
        return (context.values < self.limits[:, 0]) | (context.values > self.limits[:, 1])

    def _numbers(self, context: Cells) -> np.ndarray:
        return np.where(self.is_far(context), np.nan, np.clip(context.values, -self.max_scaled, self.max_scaled))

    def _curve(self, values: np.ndarray, knots: np.ndarray) -> np.ndarray:
        """Return a column for each piece. Ramps make the curve a random walk, and their integrals make its slope one.

        Both are in units of the piece's own width, so the curve is stiff where rows are few.
        """
        positions = (values[:, None] - knots[:-1]) / np.diff(knots)
        ramps = np.clip(positions, 0, 1)
        return ramps if self.degree == 1 else (np.abs(positions - ramps) + (ramps - 0.5) ** 2) / 2

    def _terms(self, context: Cells) -> list[Term]:
        """Return a line, steps and a curve for each number, an offset for each level, and products of two contexts."""
        by_column: list[list[Term]] = []
        for k, (values, places) in enumerate(zip(self._numbers(context).T, self.knots, strict=True)):
            known = ~np.isnan(values)
            values = np.nan_to_num(values)
            by_column.append([Term(values[:, None], known, known)])
            for _, low, high in self.steps[self.steps[:, 0] == k]:
                # Between the last row below a step and the first above it, either side is as likely.
                sides = np.where(values <= low, 0, np.where(values < high, 0.5, 1))
                by_column[-1].append(Term(sides[:, None], known, known & (sides != 0.5)))
            if len(places) > 2:
                by_column[-1].append(Term(self._curve(values, places), known, known))
        for codes, size in zip(context.codes.T, context.n_levels, strict=True):
            if size > 1:
                known = (codes >= 0) & (codes < size - 1)
                by_column.append([Term((codes[:, None] == np.arange(size - 1)).astype(float), known, known)])
        terms = [term for column in by_column for term in column]
        for first, (right, *_) in combinations(by_column, 2):
            for left in first:
                room = min(self.max_interaction, self.max_columns - sum(term.columns.shape[1] for term in terms))
                if left.columns.shape[1] * right.columns.shape[1] <= room:
                    terms.append(left.times(right))
        return terms

    def _centred(self, context: Cells) -> Self:
        averages = tuple(known @ columns / max(known.sum(), 1) for columns, known, _ in self._terms(context))
        return replace(self, averages=averages)

    def _steps_of(self, context: Cells, judged: Cells) -> np.ndarray:
        """Search each judged column for jumps along the numeric contexts, and return them in the form of `steps`."""
        design, unknown = self.design(context)
        numbers = self._numbers(context)
        is_line = line_columns(self.term_of_column)
        is_complete = ~unknown.any(axis=1)
        column_steps = []
        for values, is_exact, rounding in zip(judged.values.T, judged.is_exact.T, judged.steps, strict=True):
            rows = is_exact & is_complete
            if rows.sum() >= max(MIN_SEARCHED_ROWS, 2 * design.shape[1]):
                column_steps += find_steps(
                    design[rows], is_line, numbers[rows], values[rows], max(rounding, MIN_DEVIATION)
                )
        steps = []
        for k in range(context.n_numbers):
            intervals = _merged([(low, high) for position, low, high in column_steps if position == k])
            steps.append(np.c_[np.full(len(intervals), k), intervals])
        return np.vstack(steps)

    @classmethod
    def fit(cls, context: Cells, judged: Cells | None = None, curved: bool = True) -> Self:
        """Fit the basis of a context. Given the `judged` cells of the same rows, it has steps where those jump."""
        limits = np.reshape([_limits(values) for values in context.values.T], (-1, 2))
        max_columns = min(len(context) // ROWS_PER_COLUMN, MAX_COLUMNS)
        basis = cls(knots=(), averages=(), limits=limits, steps=np.empty((0, 3)), max_columns=max_columns)
        knots = tuple(
            _knots(values, context.n_numbers) if curved else np.empty(0) for values in basis._numbers(context).T
        )
        basis = replace(basis, knots=knots)._centred(context)
        if judged is None or not context.n_numbers:
            return basis
        rows = np.random.default_rng(0).permutation(len(context))[:MAX_SEARCHED_ROWS]
        steps = basis._steps_of(context[rows], judged[rows])
        return replace(basis, steps=steps)._centred(context) if len(steps) else basis

    @property
    def term_of_column(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.averages) + 1), [1, *map(len, self.averages)])

    def design(self, context: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, b) design, and the mask of its entries that are unknown."""
        terms = self._terms(context)
        centred = [(term.columns - mean) * term.known[:, None] for term, mean in zip(terms, self.averages, strict=True)]
        unknown = np.column_stack([np.zeros(len(context), bool), *(~term.certain for term in terms)])
        return np.hstack([np.ones((len(context), 1)), *centred]), unknown[:, self.term_of_column]
