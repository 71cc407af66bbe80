"""The axes along which a row can be extreme, and each row's position on them.

A table with d numeric columns, r relations and m contrasts has 3 d + r + m axes. The whole package addresses them by
these indices, where j counts columns, k relations and c contrasts:

=============  =========================================================================================================
Index          Position of a row on that axis
=============  =========================================================================================================
j              The value in column j, in its original units.
d + j          The residual: the absolute standardised difference between that cell and its conditional mean given the
               row's other cells, under the largest cluster.
2 * d + j      The mismatch: the absolute difference between the row's ranks in column j and in that column's partner.
               Ranks span one unit, and the partner's are reversed if the two are negatively correlated.
3 * d + k      The departure from relation k, such as a sum that nearly every row meets.
3 * d + r + c  The log odds of F1 against F0 in contrast c of the contamination mixtures.
=============  =========================================================================================================

Every column has its three indices. A position is NaN where it is undefined, as for an empty cell, a column without a
partner, or a column outside the mixtures.
"""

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
    """Rows in three forms: scaled cells, those cells adjusted for any context, and (n, d) numbers in original units."""

    cells: Cells
    adjusted: Cells
    values: np.ndarray

    def at(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(self.cells[rows], self.adjusted[rows], self.values[rows])

    def where(self, mask: np.ndarray) -> "Rows":
        return self if mask.all() else self.at(mask)

    def without_cells(self, is_dropped: np.ndarray) -> "Rows":
        """Return the rows with the cells that the (n, d) mask marks made empty."""
        cells = replace(self.cells, values=np.where(is_dropped, np.nan, self.cells.values))
        adjusted = replace(self.adjusted, values=np.where(is_dropped, np.nan, self.adjusted.values))
        return Rows(cells, adjusted, np.where(is_dropped, np.nan, self.values))

    def without_numbers(self) -> "Rows":
        none = np.arange(0)
        return Rows(self.cells.of_columns(none), self.adjusted.of_columns(none), self.values[:, none])

    @property
    def exact_values(self) -> np.ndarray:
        """The values, with NaN for the censored ones."""
        return np.where(self.cells.censoring, np.nan, self.values) if self.cells.censoring.any() else self.values


class Coordinates(NamedTuple):
    """The positions of n rows on the axes, and what else the covariates of a tail are computed from.

    Attributes
    ----------
    on_axes : (n, axes) the positions, in the order that the module's docstring gives
    normal_scores : (n, d) each cell's normal score within its column
    distances : (2, n) the squared Mahalanobis distance from the largest cluster, and its degrees of freedom
    in_context : (n, d) the cells adjusted for their context, or (n, 0) without one
    """

    on_axes: np.ndarray
    normal_scores: np.ndarray
    distances: np.ndarray
    in_context: np.ndarray


@dataclass(frozen=True)
class Axes:
    """The fitted models that give a row its position on each axis.

    Attributes
    ----------
    partners, signs : (d,) the column whose ranks follow each one's most closely, or -1, and their correlation's sign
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
        """The normal score and the centred rank at each knot, stacked so that one interpolation gives both."""
        return np.stack([self.normal_scores.scores, ndtr(self.normal_scores.scores) - 0.5], axis=2)

    def of_columns_alone(self) -> Self:
        """Return a copy with only the axes of columns and relations, on which rows are quicker to place."""
        unpaired = np.full(len(self.partners), -1)
        return replace(self, partners=unpaired, modelled=self.modelled[:0], mixture=None, contrasts=self.contrasts[:0])

    def log_odds(self, log_joint: np.ndarray) -> np.ndarray:
        """Return the (n, contrasts) log odds of the likeliest component of F1 against the likeliest of F0."""
        odds = [log_joint[sides > 0].max(axis=0) - log_joint[sides < 0].max(axis=0) for sides in self.contrasts]
        return np.transpose(odds)

    def _residuals(self, numbers: Cells) -> np.ndarray:
        """Return each cell's absolute standardised residual given the row's other cells, under the largest cluster."""
        assert self.mixture
        offsets = numbers.values - self.mixture.means[0]
        precision = self.mixture.precisions[0]
        residuals = offsets @ (precision / np.sqrt(precision.diagonal()))
        is_hidden = ~numbers.is_exact
        if is_hidden.any():
            is_incomplete = is_hidden.any(axis=1)
            means, variances = self.mixture.conditionals(0, offsets[is_incomplete], is_hidden[is_incomplete])
            residuals[is_incomplete] = np.where(
                is_hidden[is_incomplete], np.nan, (offsets[is_incomplete] - means) / np.sqrt(variances)
            )
        return np.abs(residuals)

    def as_written(self, rows: Rows) -> np.ndarray:
        """Return the rows' positions on the axes of columns and relations, which need no model, and NaN on the rest."""
        cells, _, values = rows
        n, d = values.shape
        on_axes = np.full((n, 3 * d + len(self.relations) + len(self.contrasts)), np.nan)
        on_axes[:, :d] = values
        if cells.censoring.any():
            # A censoring limit tells how extreme a cell is only if it points away from the column's centre.
            on_axes[:, :d][cells.censoring * cells.values < 0] = np.nan
        for k, relation in enumerate(self.relations):
            on_axes[:, 3 * d + k] = relation.departures(rows.exact_values, cells.codes)
        return on_axes

    def place(self, rows: Rows) -> Coordinates:
        """Return the rows' positions on every axis."""
        cells, adjusted, values = rows
        n, d = values.shape
        on_axes = self.as_written(rows)
        scores, ranks = interpolate_columns(cells.values, self.normal_scores.knots, self._scores_and_ranks)
        paired = np.flatnonzero(self.partners >= 0)
        if len(paired):
            ranks[cells.censoring != 0] = np.nan
            on_axes[:, 2 * d + paired] = np.abs(ranks[:, paired] - self.signs[paired] * ranks[:, self.partners[paired]])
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
