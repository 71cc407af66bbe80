"""Fitting the flow: screen the reference, model the normal rows, calibrate, and learn from any labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesad.calibration.contaminated import ContaminatedCalibration, TailPrior
from bayesad.calibration.lessons import Lessons, evidence_after
from bayesad.calibration.reference import ReferenceCalibration
from bayesad.classical.baseline import Baseline
from bayesad.detection.explainer import Explainer
from bayesad.detection.flow import Calibration, Flow, Record, Scored
from bayesad.errors import InputError, counted, listing, warn
from bayesad.inference.serial import wandering_columns
from bayesad.scorers.methods import METHODS, Method
from bayesad.scorers.normal import Normal
from bayesad.tables.cells import Cells
from bayesad.tables.frames import row_names
from bayesad.tables.layout import Layout
from bayesad.tables.spread import trimmed_moments

FEWEST_ROWS = 5
# A Gaussian's log density falls by at least this much for each factor e in tail area.
LEAST_TAIL_IN_NATS = 0.8
# With one column, its tail also starts out heavier than an exponential, by this Pareto shape.
ONE_COLUMN_SHAPE = 0.12
# A row of a reference that is this probably an anomaly is not trusted to be good.
SUSPECT = 0.9
MOST_SCREENED_ROWS = 4000


def tail_prior(in_nats: bool, misfit: bool, cells: Cells) -> TailPrior:
    if not in_nats:
        return TailPrior(misfit, least_scale=0.0, gaussian_shape=0.0)
    return TailPrior(misfit, LEAST_TAIL_IN_NATS, ONE_COLUMN_SHAPE if cells.n_numbers == 1 else 0.0)


@dataclass(frozen=True)
class Fitting:
    """The settings of one fit."""

    layout: Layout
    method: Method
    clean: bool
    prior_rate: float
    n_jobs: int | None

    def _suspects(self, cells: Cells, rng: np.random.Generator) -> np.ndarray:
        """The rows of a reference that are almost surely anomalies, found as if it were not known to be clean."""
        normal, scores, _ = Normal.fit(
            METHODS["auto"], self.layout.judged, cells, False, rng, self.n_jobs, MOST_SCREENED_ROWS
        )
        calibration = ContaminatedCalibration.fit(scores, self.prior_rate, tail_prior(True, normal.misfit, cells), rng)
        return calibration.evidence.probability(scores) > SUSPECT

    def _choose_rows(
        self, cells: Cells, labels: np.ndarray, index: pd.Index, rng: np.random.Generator
    ) -> tuple[np.ndarray, int]:
        """Which rows may shape the model of normal, and how many were left out as suspects."""
        fitted = ~cells.is_blank() & (labels != 1)
        if fitted.sum() < FEWEST_ROWS:
            raise InputError(
                f"At least {FEWEST_ROWS} rows with a value that may be normal are needed, and there are {fitted.sum()}."
            )
        if not self.clean or self.layout.image_shape:
            return fitted, 0
        suspects = np.flatnonzero(fitted)[self._suspects(cells.where(fitted), rng) & (labels[fitted] != 0)]
        if len(suspects):
            warn(
                f"The reference is not clean: {counted(len(suspects), 'row')} almost surely anomalous, and left out of "
                f"the model of normal ({listing(row_names(index, suspects))}). If they are a rare but normal state, "
                "give the column that marks it as context, or label them 0."
            )
        fitted[suspects] = False
        return fitted, len(suspects)

    def _point_to_monitor(self, values: np.ndarray) -> None:
        if not self.layout.image_shape and len(wandering := wandering_columns(values)):
            warn(
                "Neighbouring rows are strongly correlated in "
                f"{listing(self.layout.judged.numbers[j] for j in wandering)}. "
                "Detector takes rows as independent, so on new rows it may alarm more often than it says. For a "
                "running "
                "process use Monitor (bayesad monitor)."
            )

    def _learn(
        self, first: Calibration, rows: Scored, adjusted: Cells, rng: np.random.Generator
    ) -> tuple[Lessons, Calibration]:
        """Correct the scores of `rows` in place by their labels, and calibrate again."""
        usable = ~np.isnan(rows.scores)
        labels = np.where(rows.were_fitted, 0, rows.labels) if self.clean else rows.labels
        scores, cells, labels = rows.scores[usable], adjusted.where(usable), labels[usable]
        lessons, taught, left_out = Lessons.fit(first.evidence, scores, cells, labels, rng)
        odds, rows.errors[usable] = lessons.apply(scores, cells)
        odds[taught] = left_out
        rows.scores[usable] = odds
        if self.clean:
            return lessons, ReferenceCalibration.fit(rows.scores[rows.were_fitted], self.prior_rate, rng)
        evidence = evidence_after(lessons, scores, cells, labels, rng)
        return lessons, ContaminatedCalibration.given(evidence, odds, rng, labels)

    def run(self, table: pd.DataFrame, labels: np.ndarray, rng: np.random.Generator) -> tuple[Flow, Scored]:
        """Fit to a table, and score each of its rows by folds that did not see it."""
        cells, values = self.layout.encode(table)
        self._point_to_monitor(values)
        screening_rng, scorer_rng, explainer_rng, calibration_rng = rng.spawn(4)
        fitted, n_suspects = self._choose_rows(cells, labels, table.index, screening_rng)
        training, training_values = cells.where(fitted), values if fitted.all() else values[fitted]
        normal, held_out, spread = Normal.fit(
            self.method, self.layout.judged, training, self.clean, scorer_rng, self.n_jobs
        )
        explainer = Explainer.fit(training, training_values, self.clean, explainer_rng)
        misfit = normal.misfit if self.method.name == "auto" and not self.clean else explainer.misfit
        scores, errors = np.empty((2, len(cells)))
        scores[fitted], errors[fitted] = held_out, spread
        scores[~fitted], errors[~fitted] = normal.surprise(cells[~fitted], self.n_jobs)
        rows = Scored(table, cells, values, scores, errors, fitted, labels, is_batch=False)

        calibration: Calibration
        if self.clean:
            calibration = ReferenceCalibration.fit(held_out, self.prior_rate, calibration_rng)
        else:
            prior = tail_prior(self.method.in_nats, misfit, cells)
            calibration = ContaminatedCalibration.fit(
                scores[~np.isnan(scores)], self.prior_rate, prior, calibration_rng
            )
        adjusted, lessons = explainer.adjusted(cells)[0], None
        if (labels[~np.isnan(scores)] >= self.clean).any():
            lessons, calibration = self._learn(calibration, rows, adjusted, calibration_rng)

        flagged = ~fitted & ~np.isnan(scores) if self.clean else calibration.evidence.probability(scores) >= 0.5
        anomaly_scores = (
            np.quantile(scores[flagged], np.linspace(0, 1, min(flagged.sum(), 50))) if flagged.any() else np.empty(0)
        )
        typical = trimmed_moments(adjusted.values, fitted & ~flagged)
        record = Record(
            len(training), n_suspects, typical, anomaly_scores, self.prior_rate, misfit, self.method.in_nats
        )
        method, baseline, seed = self.method, Baseline.fit(training_values), int(rng.integers(2**53))
        return Flow(
            method.name, method.keeps_rows, self.layout, normal, lessons, calibration, baseline, explainer, record, seed
        ), rows
