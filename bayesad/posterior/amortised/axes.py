"""The axes along which a row can be extreme: its cells, their residuals, relations, and the mixtures' log odds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from bayesad.stats.cells import Cells
from bayesad.stats.mixture.mixture import Mixture
from bayesad.stats.normal_scores import NormalScores, interpolate_columns
from bayesad.tables.relations import Relation


class Rows(NamedTuple):
    """Some rows: their cells, those cells with any context taken out, and the (n, d) numbers in their own units."""

    cells: Cells
    adjusted: Cells
    values: np.ndarray

    def at(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.cells[rows], self.adjusted[rows], self.values[rows])

    def where(self, mask: np.ndarray) -> "Rows":
        return self if mask.all() else self.at(mask)

    def without_cells(self, is_dropped: np.ndarray) -> "Rows":
        cells, adjusted = (replace(part, values=np.where(is_dropped, np.nan, part.values)) for part in self[:2])
        return Rows(cells, adjusted, np.where(is_dropped, np.nan, self.values))

    def without_numbers(self) -> "Rows":
        none = np.arange(0)
        return Rows(self.cells.of_columns(none), self.adjusted.of_columns(none), self.values[:, none])

    @property
    def exact_values(self) -> np.ndarray:
        return np.where(self.cells.censoring, np.nan, self.values) if self.cells.censoring.any() else self.values


class Coordinates(NamedTuple):
    """Where n rows lie.

    Attributes
    ----------
    on_axes : (n, 3 d + relations + contrasts) the values, residuals, rank mismatches, departures and log odds
    normal_scores : (n, d)
    distances : (2, n) the squared distance from the largest cluster, and the number of cells that it is over
    in_context : (n, d) the cells given their context, or (n, 0) without one
    """

    on_axes: np.ndarray
    normal_scores: np.ndarray
    distances: np.ndarray
    in_context: np.ndarray


@dataclass(frozen=True)
class Axes:
    """How rows are placed along the axes.

    Attributes
    ----------
    partners, signs : (d,) the column whose ranks follow each one's most closely, or -1, and their direction
    mixture : the components of all the contamination mixtures, over the `modelled` columns. The first is the largest
        cluster, which gives each cell's residual given the others.
    contrasts : (m, components) for each log odds, 1 for the components of F1 and -1 for those of F0
    """

    normal_scores: NormalScores
    partners: np.ndarray
    signs: np.ndarray
    relations: tuple[Relation, ...]
    modelled: np.ndarray
    mixture: Mixture | None
    contrasts: np.ndarray

    @cached_property
    def _scores_and_ranks(self) -> np.ndarray:
        return np.stack([self.normal_scores.scores, ndtr(self.normal_scores.scores) - 0.5], axis=2)

    def of_columns_alone(self) -> Self:
        """With only the columns and the relations, which are quicker to place rows on."""
        unpaired = np.full(len(self.partners), -1)
        return replace(self, partners=unpaired, modelled=self.modelled[:0], mixture=None, contrasts=self.contrasts[:0])

    def log_odds(self, log_joint: np.ndarray) -> np.ndarray:
        """Of shape (n, contrasts), between the likeliest component of F1 and the likeliest of F0."""
        odds = [log_joint[sides > 0].max(axis=0) - log_joint[sides < 0].max(axis=0) for sides in self.contrasts]
        return np.transpose(odds)

    def _residuals(self, numbers: Cells) -> np.ndarray:
        assert self.mixture
        offsets = numbers.values - self.mixture.means[0]
        precision = self.mixture.precisions[0]
        residuals = offsets @ (precision / np.sqrt(precision.diagonal()))
        is_hidden = ~numbers.is_exact
        if is_hidden.any():
            partial = is_hidden.any(axis=1)
            means, variances = self.mixture.conditionals(0, offsets[partial], is_hidden[partial])
            residuals[partial] = np.where(is_hidden[partial], np.nan, (offsets[partial] - means) / np.sqrt(variances))
        return np.abs(residuals)

    def place(self, rows: Rows) -> Coordinates:
        cells, adjusted, values = rows
        n, d = values.shape
        on_axes = np.full((n, 3 * d + len(self.relations) + len(self.contrasts)), np.nan)
        on_axes[:, :d] = values
        if cells.censoring.any():
            # A limit tells how extreme a cell is only if it points away from the column's centre.
            on_axes[:, :d][cells.censoring * cells.values < 0] = np.nan
        scores, ranks = interpolate_columns(cells.values, self.normal_scores.knots, self._scores_and_ranks)
        if len(paired := np.flatnonzero(self.partners >= 0)):
            ranks[cells.censoring != 0] = np.nan
            on_axes[:, 2 * d + paired] = np.abs(ranks[:, paired] - self.signs[paired] * ranks[:, self.partners[paired]])
        for place, relation in enumerate(self.relations):
            on_axes[:, 3 * d + place] = relation.departures(rows.exact_values, cells.codes)
        distances = np.zeros((2, n))
        if self.mixture:
            numbers = adjusted.numbers_only()
            numbers = numbers if len(self.modelled) == d else numbers.of_columns(self.modelled)
            log_joint, squares, n_exact = self.mixture.log_joint(numbers)
            distances[0] = squares[0]
            distances[1] = numbers.n_present if (n_exact < d).any() else n_exact
            on_axes[:, d + self.modelled] = self._residuals(numbers)
            on_axes[:, 3 * d + len(self.relations) :] = self.log_odds(log_joint)
        in_context = np.empty((n, 0)) if cells.context is None else np.ascontiguousarray(adjusted.values)
        return Coordinates(on_axes, scores, distances, in_context)
