"""What a method must supply. It gives a score, and inherits p-values, probabilities, reasons and reports."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import numpy as np

from bayesad.stats.cells import Cells


class Scorer(Protocol):
    """A method of your own, for `register_method`.

    It sees complete points: scaled columns with hidden cells at their expected values, and an indicator for each level
    of a category. To be saved, it must be a dataclass whose fields are arrays, numbers, text, or tuples of those.

    Examples
    --------
    >>> import numpy as np
    >>> from dataclasses import dataclass
    >>> @dataclass
    ... class Manhattan:
    ...     centre: np.ndarray
    ...
    ...     @classmethod
    ...     def fit(cls, points, clean, rng):
    ...         return cls(np.median(points, axis=0))
    ...
    ...     def score(self, points):
    ...         return np.abs(points - self.centre).sum(axis=1)
    >>> Manhattan.fit(np.zeros((5, 2)), True, np.random.default_rng(0)).score(np.ones((1, 2)))
    array([2.])
    """

    @classmethod
    def fit(cls, points: np.ndarray, clean: bool, rng: np.random.Generator) -> Self:
        """Learn what is normal.

        Parameters
        ----------
        points : ndarray of shape (n_rows, n_dimensions)
            The training points.
        clean : bool
            Whether all are known to be normal. Otherwise some may be anomalies, though gross ones are left out.
        rng : Generator
            The source of all randomness.

        Returns
        -------
        Scorer
            A fitted instance.
        """

    def score(self, points: np.ndarray) -> np.ndarray:
        """Score each row, without regard to the other rows.

        Parameters
        ----------
        points : ndarray of shape (n_rows, n_dimensions)
            The points to judge.

        Returns
        -------
        ndarray of shape (n_rows,)
            Finite scores, higher for more anomalous.
        """


class PointScorer(Protocol):
    """A fitted method that scores complete points."""

    def score(self, points: np.ndarray) -> np.ndarray: ...


class CellScorer(Protocol):
    """A fitted method that handles hidden cells and categories itself."""

    def score(self, cells: Cells) -> np.ndarray: ...


class SampledPosterior(NamedTuple):
    """The result of sampling a contamination mixture: a scorer of its log odds, and its draws.

    `chances` holds the (draws, rows) anomaly probabilities of some of the fitted rows. `rates` are draws of p, and
    `ess` is their effective sample size.
    """

    scorer: CellScorer
    chances: np.ndarray
    rates: np.ndarray
    ess: float


# Called with the rows, whether they are known to be normal, and the source of randomness.
type PointFitter = Callable[[np.ndarray, bool, np.random.Generator], PointScorer]
type Fitter = Callable[[Cells, bool, np.random.Generator], CellScorer]
