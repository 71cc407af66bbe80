"""What was expected in each cell of a row, given its context and its other cells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from bayesad.inference.components import Components
from bayesad.scorers.committee import Committee, fit_portrait
from bayesad.scorers.context import InContext, in_context, innermost
from bayesad.scorers.crossfit import Scorer
from bayesad.storage import stored
from bayesad.tables.cells import Cells

MOST_FITTED_ROWS = 5000
MOST_NAMED = 3
# A cell this close to its column's centre is odd only in relation to another.
ORDINARY = 3.0
WILD = 3.5
CHUNK_ROWS = 256


@dataclass(frozen=True)
class Expectation:
    """One row's numeric cells, on the models' scale, and its categories.

    Attributes
    ----------
    centres, deviations : (d,) of each cell, given the cells that are not `named`
    named : the columns that account for the row's oddness, most telling first
    strengths : for each of those, its squared departure in deviations when it was named
    partners : for each of those, the column whose relation to it is broken, or -1
    level_chances : for each category column, the probabilities of its levels among similar rows
    """

    centres: np.ndarray
    deviations: np.ndarray
    named: list[int]
    strengths: list[float]
    partners: list[int]
    level_chances: list[np.ndarray]


def _conditionals(precision: np.ndarray, offsets: np.ndarray, hidden: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each coordinate of a centred Gaussian, given all the others that are not `hidden`."""
    offsets = offsets.copy()
    offsets[hidden] = 0
    pull, diagonal = precision @ offsets, precision.diagonal()
    if not hidden:
        return offsets - pull / diagonal, 1 / diagonal
    cross = precision[:, hidden]
    block = np.linalg.inv(cross[hidden])
    shift = -block @ pull[hidden]
    variances = 1 / np.maximum(diagonal - ((cross @ block) * cross).sum(axis=1), 1e-12 * diagonal)
    means = offsets - (pull + cross @ shift) * variances
    means[hidden], variances[hidden] = shift, block.diagonal()
    return means, variances


def _expect(offsets: np.ndarray, sides: np.ndarray, precision: np.ndarray, spreads: np.ndarray) -> Expectation:
    """Set aside the most surprising cell until the rest are ordinary, so that one wild value spoils no expectation."""
    hidden = np.flatnonzero(np.isnan(offsets) | (sides != 0)).tolist()
    means, variances = _conditionals(precision, offsets, hidden)
    # A censored cell is evidence only if its expected value lies on the wrong side of the limit.
    if against := np.flatnonzero(sides * (offsets - means) > 0).tolist():
        hidden = [j for j in hidden if j not in against]
        means, variances = _conditionals(precision, offsets, hidden)
    # Cells that are far out together must not vouch for each other, or an expected value would be an extrapolation.
    wild = [j for j in np.flatnonzero(np.abs(offsets) > WILD * spreads).tolist() if j not in hidden]
    if wild:
        means, variances = _conditionals(precision, offsets, hidden + wild)
    named: list[int] = []
    strengths: list[float] = []
    while len(named) < min(MOST_NAMED, len(offsets) - len(hidden)):
        squares = (offsets - means) ** 2 / variances
        squares[hidden + named] = -1
        worst = int(squares.argmax())
        if named and squares[worst] < 5 + 2 * np.log(len(offsets)):
            break
        named.append(worst)
        strengths.append(float(squares[worst]))
        if worst not in wild:
            means, variances = _conditionals(precision, offsets, sorted({*hidden, *wild, *named}))

    sizes = np.maximum(np.abs(offsets), spreads)
    sizes[hidden + wild + named] = 0
    partners = [
        int((np.abs(precision[j]) * sizes).argmax())
        if abs(offsets[j]) < ORDINARY * spreads[j] and variances[j] < 0.75 * spreads[j] ** 2 and sizes.any()
        else -1
        for j in named
    ]
    return Expectation(means, np.sqrt(variances), named, strengths, partners, [])


@stored
@dataclass(frozen=True)
class Explainer:
    """A plain mixture of the normal rows, whatever method scores them. `never_negative` is by numeric column."""

    portrait: Scorer
    never_negative: np.ndarray

    @classmethod
    def fit(cls, cells: Cells, values: np.ndarray, clean: bool, rng: np.random.Generator) -> Self:
        rows = np.sort(rng.permutation(len(cells))[:MOST_FITTED_ROWS])
        return cls(in_context(fit_portrait)(cells[rows], clean, rng), ~(values < 0).any(axis=0))

    @property
    def misfit(self) -> bool:
        return cast(Committee, innermost(self.portrait)).misfit

    @property
    def mixture(self) -> Components:
        return cast(Committee, innermost(self.portrait)).members[0]

    def adjusted(self, cells: Cells) -> tuple[Cells, np.ndarray, np.ndarray]:
        """The cells with their context taken out, and the (n, d) centres and deviations that did it."""
        if not isinstance(self.portrait, InContext) or cells.context is None:
            return cells, np.broadcast_to(0.0, cells.values.shape), np.broadcast_to(1.0, cells.values.shape)
        basis, columns = self.portrait.basis, self.portrait.columns
        starts = range(0, max(len(cells), 1), 16 * CHUNK_ROWS)
        parts = [columns.predict(*basis.design(cells.context[start : start + 16 * CHUNK_ROWS])) for start in starts]
        centres, deviations = (np.concatenate(part) for part in zip(*parts, strict=True))
        return columns.standardise(cells, centres, deviations), centres, deviations

    def expectations(self, cells: Cells) -> Iterator[Expectation]:
        model = self.mixture
        for start in range(0, len(cells), CHUNK_ROWS):
            rows, shifts, stretches = self.adjusted(cells[start : start + CHUNK_ROWS])
            # Judging column by column, with heavy tails, finds the row's own component despite a few wild cells.
            misfits = np.log1p(((rows.values[:, None] - model.means) / model.spreads) ** 2 / 4)
            fits = np.log(model.weights) - np.nansum(2.5 * misfits + np.log(model.spreads), axis=2)
            for i, k in enumerate(fits.argmax(axis=1)):
                offsets = rows.values[i] - model.means[k]
                own = _expect(offsets, rows.sides[i], model.precisions[k], model.spreads[k])
                yield replace(
                    own,
                    centres=shifts[i] + stretches[i] * (model.means[k] + own.centres),
                    deviations=stretches[i] * own.deviations,
                    level_chances=[table[k] for table in model.levels],
                )
