"""Rows as complete points, for methods that know nothing of empty cells or categories."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from bayesad.inference.components import Components
from bayesad.inference.distances import expected_rows
from bayesad.inference.em import Recipe, fit_mixture
from bayesad.scorers.crossfit import Fitter, Scorer
from bayesad.storage import stored
from bayesad.tables.cells import Cells

FILLING = Recipe(dof=5, shrinkage=0.5, iterations=3)
# A different level counts as much as this many deviations of a number. Rarer levels than the first few share a column.
LEVEL_DISTANCE, MOST_LEVELS = 2.0, 30


class PointScorer(Protocol):
    def score(self, points: np.ndarray) -> np.ndarray:
        """One score per row, higher for more anomalous."""


@runtime_checkable
class Reconstructing(Protocol):
    def reconstruct(self, points: np.ndarray) -> np.ndarray: ...


type PointFitter = Callable[[np.ndarray, bool, np.random.Generator], PointScorer]


def some_rows(points: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """A random part, which keeps a method whose cost is quadratic usable on a large table."""
    return points if len(points) <= most else points[rng.choice(len(points), most, replace=False)]


def as_points(cells: Cells, filler: Components) -> np.ndarray:
    """Hidden cells at their expected values given the others, and an indicator for each level."""
    values = cells.values
    if not cells.is_exact.all():
        values = expected_rows(values, cells.sides, filler.means[0], filler.precisions[0], np.zeros(len(cells)))[0]
    columns = [values]
    for codes, chances in zip(cells.codes.T, filler.levels, strict=True):
        places = np.minimum(np.argsort(np.argsort(-chances[0], kind="stable")), MOST_LEVELS)
        table = np.vstack([np.eye(places.max() + 1)[places], np.bincount(places, chances[0])])
        columns.append(table[codes] * LEVEL_DISTANCE / np.sqrt(2))
    return np.hstack(columns)


@stored
@dataclass(frozen=True)
class OnPoints:
    filler: Components
    inner: PointScorer

    def surprise(self, cells: Cells) -> np.ndarray:
        return self.inner.score(as_points(cells, self.filler))


def on_points(fit_points: PointFitter) -> Fitter:
    def fit(cells: Cells, clean: bool, rng: np.random.Generator) -> Scorer:
        filler = fit_mixture(cells[:2000], np.ones((1, min(len(cells), 2000))), FILLING)[0]
        return OnPoints(filler, fit_points(as_points(cells, filler), clean, rng))

    return fit
