"""Everything that a Detector learns: columns, the model of normal, and the way from scores to probabilities."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesad.calibration.contaminated import ContaminatedCalibration
from bayesad.calibration.evidence import Evidence, count_on_grid
from bayesad.calibration.lessons import Lessons
from bayesad.calibration.reference import ReferenceCalibration
from bayesad.classical.baseline import Baseline
from bayesad.detection.explainer import Explainer
from bayesad.scorers.normal import Normal
from bayesad.storage import stored
from bayesad.tables.cells import Cells
from bayesad.tables.layout import Layout

type Calibration = ContaminatedCalibration | ReferenceCalibration


@dataclass(frozen=True)
class Scored:
    """Rows with their scores, which are NaN for a row that has no cell.

    Attributes
    ----------
    table : the rows, aligned to the layout
    values : (n, d) the numbers in their own units
    errors : (n,) how much each score would vary with other training rows
    were_fitted : (n,) which rows the model of normal and T² rest on
    labels : (n,) 1, 0 or NaN
    is_batch : whether these are new rows, and not the fitted table
    """

    table: pd.DataFrame
    cells: Cells
    values: np.ndarray
    scores: np.ndarray
    errors: np.ndarray
    were_fitted: np.ndarray
    labels: np.ndarray
    is_batch: bool


@stored
@dataclass(frozen=True)
class Record:
    """What diagnostics need to know about the fitted table.

    Attributes
    ----------
    n_rows, n_suspects : the rows that were fitted, and those of a reference that were left out
    typical : (3, d) the count, mean and variance of each column's scaled and trimmed cells, over the normal rows
    anomaly_scores : up to 50 quantiles of the flagged rows' scores
    misfit : whether the normal rows proved not to be plain Gaussian clusters
    in_nats : whether the scores are log densities
    """

    n_rows: int
    n_suspects: int
    typical: np.ndarray
    anomaly_scores: np.ndarray
    prior_rate: float
    misfit: bool
    in_nats: bool


@stored
@dataclass(frozen=True)
class Flow:
    """A fitted detector. It holds no training row unless `keeps_rows`. `seed` makes every later batch reproducible."""

    method: str
    keeps_rows: bool
    layout: Layout
    normal: Normal
    lessons: Lessons | None
    calibration: Calibration
    baseline: Baseline
    explainer: Explainer
    record: Record
    seed: int

    @property
    def is_reference(self) -> bool:
        return isinstance(self.calibration, ReferenceCalibration)

    def surprise(self, cells: Cells, n_jobs: int | None) -> tuple[np.ndarray, np.ndarray]:
        scores, errors = self.normal.surprise(cells, n_jobs)
        return self.lessons.apply(scores, self.explainer.adjusted(cells)[0]) if self.lessons else (scores, errors)

    def score(self, table: pd.DataFrame, n_jobs: int | None) -> Scored:
        table, n = self.layout.align(table, "Detector"), len(table)
        cells, values = self.layout.encode(table)
        return Scored(table, cells, values, *self.surprise(cells, n_jobs), np.zeros(n, bool), np.full(n, np.nan), True)

    def given_batch(self, scores: np.ndarray, run: int = 0) -> Evidence:
        return self.given_counts(count_on_grid(self.calibration.evidence.scores, scores[~np.isnan(scores)]), run)

    def given_counts(self, counts: np.ndarray, run: int = 0) -> Evidence:
        """The posterior, from how many of a batch's scores are nearest to each point of the evidence's grid."""
        return self.calibration.given_batch(counts, np.random.default_rng([self.seed, run]))
