"""Rows as complete points, for methods that know nothing of empty cells or categories."""

from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np

from bayesad.records import saved_as
from bayesad.scorers.protocol import CellScorer, Fitter, PointFitter, PointScorer
from bayesad.scorers.screening import without_gross_rows
from bayesad.stats.cells import Cells
from bayesad.stats.missing_cells import expected_rows
from bayesad.stats.mixture.em import EMConfig, fit_mixture
from bayesad.stats.mixture.mixture import Mixture

IMPUTATION = EMConfig(dof=5, shrinkage=0.5, iterations=3)


@runtime_checkable
class Reconstructing(Protocol):
    def reconstruct(self, points: np.ndarray) -> np.ndarray: ...


def some_rows(points: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """Return a random sample of at most `most` rows, which keeps a method of quadratic cost usable on a large table."""
    return points if len(points) <= most else points[rng.choice(len(points), most, replace=False)]


@dataclass(frozen=True)
class Imputer:
    """Turns cells into complete points.

    Two levels of a category lie `level_distance` deviations apart, and the rare levels share one indicator.
    """

    mixture: Mixture
    level_distance: float = 2.0
    max_levels: int = 30

    @classmethod
    def fit(cls, cells: Cells) -> Self:
        return cls(fit_mixture(cells, np.ones((1, len(cells))), IMPUTATION)[0])

    def points(self, cells: Cells) -> np.ndarray:
        """Return the numbers, with hidden cells at their conditional means, and an indicator for each level."""
        values = cells.values
        if not cells.is_exact.all():
            values = expected_rows(
                values, cells.censoring, self.mixture.means[0], self.mixture.precisions[0], np.zeros(len(cells))
            )[0]
        columns = [values]
        for codes, frequencies in zip(cells.codes.T, self.mixture.levels, strict=True):
            ranks = np.minimum(np.argsort(np.argsort(-frequencies[0], kind="stable")), self.max_levels)
            # The last row, which the code -1 of an empty cell selects, is the mean of the indicators.
            indicators = np.vstack([np.eye(ranks.max() + 1)[ranks], np.bincount(ranks, frequencies[0])])
            columns.append(indicators[codes] * self.level_distance / np.sqrt(2))
        return np.hstack(columns)


@saved_as("scorer/on_points")
@dataclass(frozen=True)
class OnPoints:
    """A scorer of complete points, applied to cells."""

    imputer: Imputer
    inner: PointScorer

    def score(self, cells: Cells) -> np.ndarray:
        return self.inner.score(self.imputer.points(cells))


def on_points(fit_points: PointFitter) -> Fitter:
    """Wrap a fitter of points so that it takes cells, less their gross outliers."""

    def fit(cells: Cells, clean: bool, rng: np.random.Generator) -> CellScorer:
        cells = without_gross_rows(cells, clean, rng)
        imputer = Imputer.fit(cells[:2000])
        return OnPoints(imputer, fit_points(imputer.points(cells), clean, rng))

    return fit
