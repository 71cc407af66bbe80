"""Out-of-sample scores for the rows that a scorer was fitted on."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from bayesad.scorers.context import ScoreStandardiser, in_context, innermost
from bayesad.scorers.mixtures import MixtureEnsemble
from bayesad.scorers.one_sided import with_oddness
from bayesad.scorers.protocol import CellScorer, Fitter
from bayesad.scorers.registry import Method
from bayesad.scorers.stacked import Stack
from bayesad.stats.cells import Cells
from bayesad.tables.encoding import Encoding
from bayesad.tables.kinds.oddness import Oddness
from bayesad.workers import in_chunks, run_tasks, serial_blas

FOLDS = 5
# Rows past this many add little to one fit of a model of normal. They are scored, as new rows are, but not fitted.
FOLD_ROWS = 16_000
MAX_FITTED_ROWS = FOLD_ROWS * FOLDS // (FOLDS - 1)
SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Folds:
    """Copies of one scorer, each fitted without a different share of the rows. New rows get their mean score.

    Attributes
    ----------
    alignment : (folds, 2) a shift and a factor, for a method whose scores are on another scale in each copy
    widening : (2, knots) mean scores and what to add to them. A mean varies less than the one copy's score that a
        fitted row gets, and would otherwise raise too few alarms.
    """

    scorers: tuple[CellScorer, ...]
    alignment: np.ndarray | None = None
    widening: np.ndarray | None = None

    def score(self, cells: Cells, n_jobs: int | None = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's score, and the standard deviation of that score between the copies."""
        scores, errors = in_chunks(lambda chunk: self._score_chunk(cells[chunk]), len(cells), n_jobs, "Scoring rows")
        if self.widening is not None:
            scores = scores + np.interp(scores, *self.widening)
        return scores, errors

    @cached_property
    def _stack(self) -> Stack | None:
        ensembles = [scorer for scorer in self.scorers if isinstance(scorer, MixtureEnsemble)]
        return Stack.of(ensembles) if ensembles else None

    def _score_chunk(self, cells: Cells) -> np.ndarray:
        return self._by_each_scorer(cells) if self._stack is None else self._stack.score(cells)

    def _by_each_scorer(self, cells: Cells) -> np.ndarray:
        if not len(cells):
            return np.empty((2, 0))
        with serial_blas():
            by_fold = [scorer.score(cells) for scorer in self.scorers]
        if self.alignment is not None:
            by_fold = [shift + factor * scores for (shift, factor), scores in zip(self.alignment, by_fold, strict=True)]
        mean = sum(by_fold[1:], by_fold[0]) / len(by_fold)
        return np.array([mean, np.sqrt(sum((scores - mean) ** 2 for scores in by_fold) / len(by_fold))])


def _alignment(scores: np.ndarray) -> np.ndarray:
    """Return the shift and factor that give each column of (rows, folds) scores the same median and upper spread."""
    median, high = np.quantile(scores, [0.5, 0.9], axis=0)
    factors = (high - median).mean() / (high - median) if (high > median).all() else np.ones(len(median))
    return np.c_[median.mean() - factors * median, factors]


def _widening(scores: np.ndarray, fold_of: np.ndarray) -> np.ndarray:
    """Return a quantile map, from the mean score of the copies that saw a row to the score of one such copy."""
    in_sample = scores[fold_of[:, None] != np.arange(scores.shape[1])].reshape(len(scores), -1)
    probabilities = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.85, 0.93, 0.97, 0.99])
    means, first = np.unique(np.quantile(in_sample.mean(axis=1), probabilities), return_index=True)
    return np.array([means, np.quantile(in_sample, probabilities[first]) - means])


def _cross_fit(
    fitter: Fitter,
    cells: Cells,
    clean: bool,
    rng: np.random.Generator,
    n_jobs: int | None,
    sequential: bool,
    entity: np.ndarray | None,
) -> tuple[Folds, np.ndarray, np.ndarray]:
    """Return the fitted folds, each row's score by copies that never saw it, and the spread between all copies."""
    # Two halves of a large table are each as large as a fit needs, and are quicker to fit and to score by than five.
    n_folds = 2 if len(cells) > 2 * FOLD_ROWS else min(FOLDS, len(cells))
    fitted = rng.permutation(len(cells))[: 2 * FOLD_ROWS if n_folds == 2 else MAX_FITTED_ROWS]
    fold_of = np.arange(len(fitted)) % n_folds
    generators = rng.spawn(n_folds)
    if entity is not None and len(np.unique(entity[fitted])) >= FOLDS:
        fold_of = pd.factorize(entity[fitted])[0] % n_folds
    held_out = np.empty(len(fitted))

    def fit_fold(fold: int) -> CellScorer:
        scorer = fitter(cells[fitted[fold_of != fold]], clean, generators[fold])
        held_out[fold_of == fold] = scorer.score(cells[fitted[fold_of == fold]])
        return scorer

    if sequential:
        scorers = [fit_fold(fold) for fold in range(n_folds)]
    else:
        scorers = list(run_tasks(fit_fold, range(n_folds), n_jobs, "Fitting the model of normal"))
    folds = Folds(tuple(scorers))
    if not isinstance(innermost(folds.scorers[0]), MixtureEnsemble):
        sample = np.array([scorer.score(cells[fitted[:SAMPLE_ROWS]]) for scorer in folds.scorers]).T
        alignment = _alignment(sample)
        shifts, factors = alignment.T
        held_out = shifts[fold_of] + factors[fold_of] * held_out
        folds = Folds(folds.scorers, alignment, _widening(shifts + factors * sample, fold_of[:SAMPLE_ROWS]))
    scores, errors = folds.score(cells, n_jobs)
    # Equal rows must tie, or their p-values would be too small. Every copy has seen a row that is there several times.
    _, inverse, counts = np.unique(scores[fitted], return_inverse=True, return_counts=True)
    scores[fitted] = np.where(counts[inverse] >= FOLDS, scores[fitted], held_out)
    return folds, scores, errors


def _fitter_of(method: Method, encoding: Encoding) -> Fitter:
    """Return the method's fitter, with any texts, events and photographs scored apart from the other columns."""
    is_one_sided = encoding.one_sided
    if not is_one_sided.any():
        return method.fitter_for(encoding)
    rest = Encoding(
        tuple(kind for kind in encoding.kinds if not isinstance(kind, Oddness)),
        encoding.scaling.of_columns(np.flatnonzero(~is_one_sided)),
    )
    return with_oddness(method.fitter_for(rest) if rest.names else None, is_one_sided, method.in_nats)


@dataclass(frozen=True)
class CrossFittedScorer:
    """The model of normal: folds of one scorer, judged in context where there is one."""

    folds: Folds
    standardiser: ScoreStandardiser | None

    @classmethod
    def fit(
        cls,
        method: Method,
        encoding: Encoding,
        cells: Cells,
        clean: bool,
        rng: np.random.Generator,
        n_jobs: int | None,
        entity: np.ndarray | None = None,
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """Return the model, the out-of-sample score of every row, and how much that varies between folds.

        The rows of an `entity` stay in one fold, so that they are scored as a new entity's would be.
        """
        fitter = in_context(_fitter_of(method, encoding))
        # Networks and k-means get a fixed budget on purpose, and held-out scores are valid wherever they stop.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            folds, held_out, errors = _cross_fit(fitter, cells, clean, rng, n_jobs, method.sequential, entity)
        if cells.context is None:
            return cls(folds, None), held_out, errors
        standardiser = ScoreStandardiser.fit(held_out, cells.context)
        return cls(folds, standardiser), standardiser.apply(held_out, cells.context), errors

    def score(self, cells: Cells, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's score, NaN if it has no cell, and how much that score varies between folds."""
        scores, errors = self.folds.score(cells, n_jobs)
        if self.standardiser and cells.context is not None:
            scores = self.standardiser.apply(scores, cells.context)
        scores[cells.is_blank()] = np.nan
        return scores, errors
