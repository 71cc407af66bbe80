"""The steps that fit a detector to a table. `fit_detector` is the place to start reading."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit, ndtri

from bayesad.classical.t2 import T2Test
from bayesad.errors import DataWarning, InputError, listing, warn
from bayesad.pipeline.calibration import (
    DOUBTFUL,
    MIN_ROWS,
    TrainingRows,
    calibrate_contaminated,
    calibrate_log_odds,
    calibrate_reference,
)
from bayesad.pipeline.cellwise import MAX_COLUMNS, JudgedCells, entries_of
from bayesad.pipeline.expectations import Explainer
from bayesad.pipeline.fitted import Calibration, FittedDetector, TrainingSummary
from bayesad.pipeline.learning import LabelLearner
from bayesad.pipeline.lines import LongResults
from bayesad.pipeline.proofreading import Proofreader
from bayesad.pipeline.rows import ScoredRows
from bayesad.pipeline.settings import FitSettings
from bayesad.posterior.blend import Blend
from bayesad.posterior.cells.model import CellModel
from bayesad.posterior.contaminated import ContaminatedCalibration
from bayesad.posterior.labels.correction import LabelPrior
from bayesad.posterior.proofreading.misentries import Misentries
from bayesad.posterior.reference import ReferenceCalibration
from bayesad.scorers.registry import Method
from bayesad.stats.cells import Cells
from bayesad.stats.serial import wandering_columns
from bayesad.tables.layout import Layout
from bayesad.tables.panel.entries import Occasions
from bayesad.tables.structure import Shaping

MAX_CELL_MODEL_ROWS = 4000
# Histories count only if at least this many rows have one.
MIN_WITH_HISTORY = 10
# The probabilities of all the lines of a long table may be off together by about this many probits.
LONG_LOADING = 0.3
# A reference has no errors to learn their kinds from, so a wrong sample gets about the odds of all wrong
# cells together.
REFERENCE_SWAP_RATE = 0.01

type DetectorAndRows = tuple[FittedDetector, ScoredRows]


def fit_layout(
    table: pd.DataFrame, shaping: Shaping, method: Method
) -> tuple[Layout, Proofreader | None, Misentries | None]:
    """Settle the columns' roles, levels and scales from the table as it was probably meant, and list its misentries."""
    layout = Layout.shaped(table, shaping, method.unskew, find_codes=True)
    # A method that the user chose has its score alone, so that its ranking stands.
    if not method.uses_every_axis:
        return layout, None, None
    proofreader = Proofreader.fit(layout, table)
    misentries = proofreader.misentries(layout, table)
    if misentries and misentries.lines["is_replaced"].any():
        layout = Layout.shaped(misentries.corrected(table), shaping, method.unskew, find_codes=True)
        misentries = proofreader.misentries(layout, table)
    return layout, proofreader, misentries


def fit_detector(
    settings: FitSettings,
    written: pd.DataFrame,
    misentries: Misentries | None,
    labels: np.ndarray,
    rng: np.random.Generator,
) -> DetectorAndRows:
    """Fit a detector, and score each row by models that did not see it. `labels` are 1, 0 or NaN by row."""
    structure = settings.layout.structure
    table = misentries.corrected(written) if misentries else written
    is_valid = ~structure.breaches(structure.masked(table)).any(axis=1)
    valid_rows = table if is_valid.all() else table[is_valid]

    fit_shape = _fit_long_table if structure.long else _fit_wide_table
    fitted, rows = fit_shape(settings, valid_rows, labels[is_valid], rng)
    if _has_informative_labels(settings, rows):
        fitted, rows = _learn_from_labels(settings, fitted, rows, rng)
    if not is_valid.all():
        fitted, rows = _add_rule_breakers(settings, fitted, rows, table, labels, is_valid)
    rows = rows.as_written(written, misentries, fitted.calibration.posterior)
    return replace(fitted, proofreader=settings.proofreader), rows


def _fit_wide_table(
    settings: FitSettings, table: pd.DataFrame, labels: np.ndarray, rng: np.random.Generator
) -> DetectorAndRows:
    """Encode the columns, model the normal rows, calibrate their scores, and then model the cells."""
    layout = settings.layout
    entities = layout.structure.entities
    occasions = entities.occasions(table) if entities else None
    cells, values = layout.encode(table)
    if occasions is None:
        _warn_if_serial(layout, values)
    training = TrainingRows(cells, values, labels, None if occasions is None else occasions.entity)
    _require_rows(training.may_be_normal)

    calibrate = calibrate_reference if settings.clean else calibrate_contaminated
    calibrated = calibrate(settings, training, rng)
    rows = ScoredRows(
        table=table,
        cells=cells,
        values=values,
        scores=calibrated.scores,
        # Without a reference, the posterior's own draws hold the doubt about F0.
        errors=calibrated.normal.errors * settings.clean,
        were_fitted=calibrated.is_fitted,
        labels=labels,
        is_batch=False,
        is_doubtful=calibrated.is_doubtful,
        breaches=_no_breaches(layout, table),
    )
    fitted = _assemble(
        settings,
        rows,
        calibrated.normal.rows.adjusted,
        calibrated.calibration,
        calibrated.plain,
        rng,
        scorer=calibrated.normal.scorer,
        explainer=calibrated.normal.explainer,
        row_odds=calibrated.row_odds,
        model=calibrated.mixture,
    )

    cell_rng = np.random.default_rng(fitted.seed)
    if occasions is None:
        return _add_cell_model(fitted, rows, cell_rng), rows
    return _add_histories(settings, fitted, rows, occasions, cell_rng)


def _fit_long_table(
    settings: FitSettings, table: pd.DataFrame, labels: np.ndarray, rng: np.random.Generator
) -> DetectorAndRows:
    """Each line of a long table is one cell, so the model of cells gives the scores."""
    layout = settings.layout
    masked = layout.structure.masked(table)
    results = LongResults.fit(layout, masked[labels != 1], rng)
    entries, line = results.entries(layout, masked)
    cell_model = CellModel.fit(entries[labels[line] != 1], rng)
    judged = JudgedCells.of(cell_model, entries, settings.n_jobs, line)
    scores, cells, values = results.scored(layout, masked, cell_model, judged)

    is_doubtful = (scores > logit(DOUBTFUL)) & np.isnan(labels) & settings.clean
    is_fitted = ~np.isnan(scores) & (labels != 1) & ~is_doubtful
    is_fitted_number = is_fitted & ~cells.is_blank()
    _require_rows(is_fitted_number)
    rows = ScoredRows(
        table=table,
        cells=cells,
        values=values,
        scores=scores,
        errors=np.full(len(table), results.error),
        were_fitted=is_fitted,
        labels=labels,
        is_batch=False,
        is_doubtful=is_doubtful,
        breaches=_no_breaches(layout, table),
        judged=judged,
    )
    explainer = Explainer.fit(cells[is_fitted_number], values[is_fitted_number], settings.clean, rng)
    calibration = calibrate_log_odds(settings, scores, is_fitted, 0.0, LONG_LOADING, rng)
    parts = {"scorer": None, "row_odds": None, "explainer": explainer, "cell_model": cell_model, "results": results}
    return _assemble(settings, rows, cells, calibration, 0.0, rng, **parts), rows


def _add_cell_model(fitted: FittedDetector, rows: ScoredRows, rng: np.random.Generator) -> FittedDetector:
    """Fit the model of cells to a sample of unrelated rows. It serves their reasons, and moves no score."""
    layout = fitted.layout
    if layout.image_shape or len(layout.judged.names) > MAX_COLUMNS:
        return fitted
    sample = np.sort(rng.permutation(np.flatnonzero(rows.were_fitted))[:MAX_CELL_MODEL_ROWS])
    occasions = Occasions.unrelated(len(sample))
    entries = entries_of(layout, fitted.explainer, rows.cells[sample], rows.values[sample], occasions)
    return replace(fitted, cell_model=CellModel.fit(entries, rng))


def _add_histories(
    settings: FitSettings, fitted: FittedDetector, rows: ScoredRows, occasions: Occasions, rng: np.random.Generator
) -> DetectorAndRows:
    """Fit the model of cells with entities, and judge each row against its entity's other rows as well."""
    is_fitted = rows.were_fitted
    occasions = occasions._replace(is_trusted=rows.labels != 1)
    entries = entries_of(fitted.layout, fitted.explainer, rows.cells, rows.values, occasions)
    cell_model = CellModel.fit(entries[is_fitted[entries.row]], rng)
    if settings.clean:
        cell_model = replace(cell_model, swap_rate=max(cell_model.swap_rate, REFERENCE_SWAP_RATE))
    fitted = replace(fitted, cell_model=cell_model)
    judged = JudgedCells.of(cell_model, entries, settings.n_jobs)
    history_odds, n_others = judged.history(len(rows.cells))
    if np.isfinite(history_odds[is_fitted]).sum() < MIN_WITH_HISTORY:
        return fitted, rows

    posterior = fitted.calibration.posterior
    share = cell_model.population_share
    if settings.clean:
        n_entities = len(np.unique(occasions.entity))
        blend = Blend.of_reference(rows.scores[is_fitted], history_odds[is_fitted], n_entities, share, rng)
        blend = blend.with_pairs(judged.in_pairs(cell_model), float(np.median(n_others[n_others > 0])))
    else:
        blend = Blend.of_table(rows.scores[is_fitted], posterior, history_odds[is_fitted], share)
    scores, errors, is_by_history = blend.apply(rows.scores, rows.errors, history_odds, n_others)
    rows = replace(rows, scores=scores, errors=errors, judged=judged, is_by_history=is_by_history)
    loading = float(ndtri(posterior.rates).std())
    calibration = calibrate_log_odds(settings, scores, is_fitted, fitted.summary.plain, loading, rng)
    return _recalibrated(replace(fitted, blend=blend), rows, calibration), rows


def _has_informative_labels(settings: FitSettings, rows: ScoredRows) -> bool:
    """The rows of a reference are taken as normal anyway, so there only a confirmed anomaly teaches anything."""
    labels = rows.labels[~np.isnan(rows.scores)]
    return bool((labels == 1).any() if settings.clean else np.isfinite(labels).any())


def _learn_from_labels(
    settings: FitSettings, fitted: FittedDetector, rows: ScoredRows, rng: np.random.Generator
) -> DetectorAndRows:
    """Correct the scores by the labels, and calibrate them again."""
    labels = np.where(rows.were_fitted, 0, rows.labels) if settings.clean else rows.labels
    learner = LabelLearner.of(fitted, rows, fitted.calibration.posterior, rng)
    correction, odds, errors = learner.correction(labels, is_reference=settings.clean)
    calibration: Calibration
    if settings.clean:
        calibration = ReferenceCalibration.fit(odds[rows.were_fitted], settings.rate_prior, fitted.summary.plain, rng)
    else:
        is_scored = ~np.isnan(rows.scores)
        posterior = learner.posterior_after(correction, labels)
        calibration = ContaminatedCalibration.given(posterior, odds[is_scored], rng, labels[is_scored])
    rows = replace(rows, scores=odds, errors=errors)
    return _recalibrated(replace(fitted, correction=correction), rows, calibration), rows


def _add_rule_breakers(
    settings: FitSettings,
    fitted: FittedDetector,
    valid_rows: ScoredRows,
    table: pd.DataFrame,
    labels: np.ndarray,
    is_valid: np.ndarray,
) -> DetectorAndRows:
    """Score the rows that break a rule as new rows, and put them back among the fitted ones."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        rows = replace(fitted.score_table(table, settings.n_jobs), labels=labels, is_batch=False)
    for name in "scores", "errors", "were_fitted", "is_doubtful":
        merged = getattr(rows, name).copy()
        merged[is_valid] = getattr(valid_rows, name)
        rows = replace(rows, **{name: merged})
    summary = replace(fitted.summary, suspects=np.flatnonzero(rows.is_doubtful))
    return replace(fitted, summary=summary), rows


def _assemble(
    settings: FitSettings,
    rows: ScoredRows,
    adjusted: Cells,
    calibration: Calibration,
    plain: float,
    rng: np.random.Generator,
    **parts: Any,
) -> FittedDetector:
    """Join the `parts` that depend on the table's shape with those that every detector has."""
    return FittedDetector(
        method=settings.method.name,
        keeps_rows=settings.method.keeps_rows or bool(settings.layout.judged.one_sided.any()),
        layout=settings.layout,
        correction=None,
        calibration=calibration,
        t2_test=T2Test.fit(rows.values if rows.were_fitted.all() else rows.values[rows.were_fitted]),
        summary=TrainingSummary.of(rows, adjusted, calibration, settings.rate_prior, plain),
        seed=int(rng.integers(2**53)),
        label_prior=LabelPrior(),
        **parts,
    )


def _recalibrated(fitted: FittedDetector, rows: ScoredRows, calibration: Calibration) -> FittedDetector:
    """Put in a new calibration, with the summary that follows from the rows which it flags."""
    adjusted = fitted.explainer.adjusted(rows.cells)[0]
    summary = TrainingSummary.of(rows, adjusted, calibration, fitted.summary.rate_prior, fitted.summary.plain)
    return replace(fitted, calibration=calibration, summary=summary)


def _no_breaches(layout: Layout, table: pd.DataFrame) -> np.ndarray:
    return np.zeros((len(table), len(layout.structure.declared.rules)), bool)


def _require_rows(may_be_normal: np.ndarray) -> None:
    if (count := may_be_normal.sum()) < MIN_ROWS:
        raise InputError(
            f"At least {MIN_ROWS} rows with a value that may be normal are needed, and there are {count}. If the "
            "filled columns are named like identifiers, give those to be judged the role number or category."
        )


def _warn_if_serial(layout: Layout, values: np.ndarray) -> None:
    """Point to `Monitor` if the rows look like the readings of a running process."""
    if layout.image_shape:
        return
    wandering = np.setdiff1d(wandering_columns(values), np.flatnonzero(layout.judged.one_sided))
    if len(wandering):
        warn(
            f"Neighbouring rows are strongly correlated in {listing(layout.judged.coordinates[j] for j in wandering)}. "
            "Detector takes rows as independent, so on new rows it may alarm more often than it says. For a "
            "running process use Monitor (bayesad monitor)."
        )
