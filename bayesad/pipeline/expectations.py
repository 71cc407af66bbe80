"""What was expected in each cell of a row, given its context and its other cells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import scipy

from bayesad.checks.assumptions import find_groups
from bayesad.randomness import sample_rows
from bayesad.scorers.context import InContext, in_context, innermost
from bayesad.scorers.mixtures import fit_surrogate
from bayesad.scorers.protocol import CellScorer
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.mixture import Components
from bayesad.stats.student import student_log_kernel

MAX_FITTED_ROWS = 5000
MAX_COMPARED_ROWS = 20_000
CHUNK_ROWS = 256


@dataclass(frozen=True)
class Expectation:
    """What was expected of one row's numeric cells, on the models' scale, and of its categories.

    Attributes
    ----------
    centres, deviations : (d,) the mean and deviation of each cell, given the cells that are not `named`
    named : the columns that account for the row's oddness, most telling first
    strengths : for each of those, its squared departure in deviations when it was named
    partners : for each of those, the column whose relation to it is broken, or -1
    level_probabilities : for each category column, the probabilities of its levels among similar rows
    """

    centres: np.ndarray
    deviations: np.ndarray
    named: list[int]
    strengths: list[float]
    partners: list[int]
    level_probabilities: list[np.ndarray]


@dataclass(frozen=True)
class Explainer:
    """A plain mixture of the normal rows, whatever method scores them.

    Attributes
    ----------
    never_negative : for each coordinate, whether no fitted value was negative
    max_named : the most cells that a reason names
    ordinary_within : within this many deviations of its column's centre, a cell is odd only in relation to another
    far_beyond : beyond this many deviations, a cell is not used to predict the others
    rare_level : a level is named if its probability is under this share of the likeliest one's
    """

    surrogate: CellScorer
    never_negative: np.ndarray
    max_named: int = 3
    ordinary_within: float = 3.0
    far_beyond: float = 3.5
    rare_level: float = 0.02

    @classmethod
    def fit(cls, cells: Cells, values: np.ndarray, clean: bool, rng: np.random.Generator) -> Self:
        rows = np.sort(rng.permutation(len(cells))[:MAX_FITTED_ROWS])
        return cls(in_context(fit_surrogate)(cells[rows], clean, rng), ~(values < 0).any(axis=0))

    @property
    def mixture(self) -> Components:
        return cast(Components, innermost(self.surrogate))

    def adjusted(self, cells: Cells) -> tuple[Cells, np.ndarray, np.ndarray]:
        """Return the cells standardised for their context, and the (n, d) centres and deviations that were used."""
        if not isinstance(self.surrogate, InContext) or cells.context is None:
            return cells, np.broadcast_to(0.0, cells.values.shape), np.broadcast_to(1.0, cells.values.shape)
        basis = self.surrogate.basis
        columns = self.surrogate.columns
        size = 16 * CHUNK_ROWS
        chunks = (cells.context[start : start + size] for start in range(0, max(len(cells), 1), size))
        predictions = [columns.predict(*basis.design(chunk)) for chunk in chunks]
        centres = np.concatenate([centres for centres, _ in predictions])
        deviations = np.concatenate([deviations for _, deviations in predictions])
        return columns.standardise(cells, centres, deviations), centres, deviations

    def group_numbers(self, adjusted: Cells, flags: np.ndarray) -> np.ndarray:
        """Number the groups of flagged rows as `find_groups` does, in units of the normal rows' spread."""
        # The other rows serve only to say how dense normal rows are.
        is_used = flags.copy()
        numbers = np.full(len(flags), -1)
        is_used[sample_rows(len(flags), MAX_COMPARED_ROWS)] = True
        numbers[is_used] = find_groups(
            adjusted.values[is_used] / (self.mixture.weights @ self.mixture.spreads), flags[is_used]
        )
        return numbers

    def has_company(self, adjusted: Cells, among: np.ndarray) -> np.ndarray:
        """Mark the rows `among` that have three others of them about as near as two normal rows are to each other."""
        points = np.nan_to_num(adjusted.values[among] / (self.mixture.weights @ self.mixture.spreads))
        is_near = among.copy()
        if points.size:
            # A point is its own nearest neighbour, so the third of the others comes fourth.
            distances = scipy.spatial.KDTree(points).query(points, [4])[0][:, 0]
            is_near[among] = distances < 1.2 * np.sqrt(2 * points.shape[1])
        return is_near

    def _expect(self, k: int, offsets: np.ndarray, censoring: np.ndarray) -> Iterator[Expectation]:
        """Yield the expectations of rows of component k, given their offsets from its mean.

        The oddest cell is set aside until the rest are ordinary, so that one wild value spoils no expectation.
        """
        model = self.mixture
        n, d = offsets.shape
        spreads = model.spreads[k]
        is_hidden = np.isnan(offsets) | (censoring != 0)
        is_named = np.zeros((n, d), bool)
        if censoring.any():
            # A censored cell is evidence only if its expected value lies on the wrong side of the limit.
            is_hidden &= ~(censoring * (offsets - model.conditionals(k, offsets, is_hidden)[0]) > 0)
        # Cells that are far out together must not vouch for each other: that would be extrapolation.
        is_aside = is_hidden | (np.abs(offsets) > self.far_beyond * spreads)
        means, variances = model.conditionals(k, offsets, is_aside)
        named = np.full((n, self.max_named), -1)
        strengths = np.zeros((n, self.max_named))
        rows = np.arange(n)
        for turn in range(self.max_named if d else 0):
            squares = np.where((is_hidden | is_named)[rows], -1, (offsets - means)[rows] ** 2 / variances[rows])
            is_odd = squares.max(axis=1) >= (5 + 2 * np.log(d) if turn else 0)
            rows = rows[is_odd]
            worst = squares[is_odd].argmax(axis=1)
            named[rows, turn] = worst
            strengths[rows, turn] = squares[is_odd].max(axis=1)
            is_aside[rows, worst] = is_named[rows, worst] = True
            means[rows], variances[rows] = model.conditionals(k, offsets[rows], is_aside[rows])

        partners = self._partners(k, offsets, variances, is_aside, named)
        centres = means + model.means[k]
        deviations = np.sqrt(variances)
        levels = [table[k] for table in model.levels]
        for row, count in enumerate((named >= 0).sum(axis=1).tolist()):
            yield Expectation(
                centres=centres[row],
                deviations=deviations[row],
                named=named[row, :count].tolist(),
                strengths=strengths[row, :count].tolist(),
                partners=partners[row, :count].tolist(),
                level_probabilities=levels,
            )

    def _partners(
        self, k: int, offsets: np.ndarray, variances: np.ndarray, is_aside: np.ndarray, named: np.ndarray
    ) -> np.ndarray:
        """Return, for each named cell that is odd only given the others, the column that bears most on it, or -1."""
        spreads = self.mixture.spreads[k]
        sizes = np.where(is_aside, 0, np.maximum(np.abs(offsets), spreads))
        is_relative = (np.abs(offsets) < self.ordinary_within * spreads) & (variances < 0.75 * spreads**2)
        partners = np.full(named.shape, -1)
        rows, turns = np.nonzero(named >= 0)
        columns = named[rows, turns]
        if len(columns):
            closest = (np.abs(self.mixture.precision_rows(k, columns)) * sizes[rows]).argmax(axis=1)
            partners[rows, turns] = np.where(is_relative[rows, columns] & sizes[rows].any(axis=1), closest, -1)
        return partners

    def expectations(self, cells: Cells) -> Iterator[Expectation]:
        model = self.mixture
        for start in range(0, len(cells), CHUNK_ROWS):
            rows, shifts, stretches = self.adjusted(cells[start : start + CHUNK_ROWS])
            # Judging column by column, with heavy tails, finds the row's component despite a few wild cells.
            squares = ((rows.values[:, None] - model.means) / model.spreads) ** 2
            log_densities = student_log_kernel(squares, dof=4) - np.log(model.spreads)
            log_joint = np.log(model.weights) + np.nansum(log_densities, axis=2)
            assigned = log_joint.argmax(axis=1)
            by_component = {
                k: self._expect(k, rows.values[assigned == k] - model.means[k], rows.censoring[assigned == k])
                for k in np.unique(assigned).tolist()
            }
            for k, shift, stretch in zip(assigned.tolist(), shifts, stretches, strict=True):
                expected = next(by_component[k])
                if cells.context:
                    centres = shift + stretch * expected.centres
                    expected = replace(expected, centres=centres, deviations=stretch * expected.deviations)
                yield expected
