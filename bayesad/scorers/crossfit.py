"""Out-of-sample scores for the rows that a scorer was fitted on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bayesad.storage import stored
from bayesad.tables.cells import Cells
from bayesad.workers import run_tasks

FOLDS = 5
# Rows past this many add little to a model of normal. They are scored, as new rows are, but not fitted.
MOST_FITTED_ROWS = 20_000
CHUNK_ROWS = 4096


class Scorer(Protocol):
    def surprise(self, cells: Cells) -> np.ndarray:
        """One score per row, higher for more anomalous, that does not depend on the other rows."""


# Called with the rows, whether they are known to be normal, and the source of randomness.
type Fitter = Callable[[Cells, bool, np.random.Generator], Scorer]


@stored
@dataclass(frozen=True)
class Folds:
    """Copies of one scorer, each fitted without a different share of the rows. New rows get their mean score."""

    scorers: tuple[Scorer, ...]

    def surprise(self, cells: Cells, n_jobs: int | None = 1) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score, and the standard deviation of that score between the copies."""

        def score_chunk(start: int) -> tuple[np.ndarray, np.ndarray]:
            return _mean_and_error([scorer.surprise(cells[start : start + CHUNK_ROWS]) for scorer in self.scorers])

        chunks = run_tasks(score_chunk, range(0, max(len(cells), 1), CHUNK_ROWS), n_jobs, "Scoring rows")
        scores, errors = zip(*chunks, strict=True)
        return np.concatenate(scores), np.concatenate(errors)


def _mean_and_error(by_fold: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    mean = sum(by_fold[1:], by_fold[0]) / len(by_fold)
    return mean, np.sqrt(sum((scores - mean) ** 2 for scores in by_fold) / len(by_fold))


def cross_fit(
    fitter: Fitter,
    cells: Cells,
    clean: bool,
    rng: np.random.Generator,
    n_jobs: int | None,
    sequential: bool = False,
    most_rows: int = MOST_FITTED_ROWS,
) -> tuple[Folds, np.ndarray, np.ndarray]:
    """Fit the folds, and score every row by copies that never saw it. Also returns the spread between all copies."""
    fitted = rng.permutation(len(cells))[:most_rows]
    n_folds = min(FOLDS, len(fitted))
    fold_of, generators = np.arange(len(fitted)) % n_folds, rng.spawn(n_folds)
    held_out = np.empty(len(fitted))

    def fit_fold(fold: int) -> Scorer:
        scorer = fitter(cells[fitted[fold_of != fold]], clean, generators[fold])
        held_out[fold_of == fold] = scorer.surprise(cells[fitted[fold_of == fold]])
        return scorer

    numbers = range(n_folds)
    scorers = (
        map(fit_fold, numbers) if sequential else run_tasks(fit_fold, numbers, n_jobs, "Fitting the model of normal")
    )
    folds = Folds(tuple(scorers))
    scores, errors = folds.surprise(cells, n_jobs)
    scores[fitted] = held_out
    return folds, scores, errors
