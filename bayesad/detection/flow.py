"""Everything that a Detector learns, and the fit that learns it: columns, model of normal, p-values, probabilities."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesad.calibration.contaminated import ContaminatedCalibration, TailPrior
from bayesad.calibration.evidence import Evidence
from bayesad.calibration.reference import ReferenceCalibration
from bayesad.classical.baseline import Baseline
from bayesad.detection.explainer import Explainer
from bayesad.errors import InputError, counted, listing, warn
from bayesad.scorers.methods import METHODS, Method
from bayesad.scorers.normal import Normal
from bayesad.storage import stored
from bayesad.tables.cells import Cells
from bayesad.tables.encoding import Encoding
from bayesad.tables.frames import row_names
from bayesad.tables.layout import Layout

FEWEST_ROWS = 5
# A Gaussian's log density falls by at least this much for each factor e in tail area.
LEAST_TAIL_IN_NATS = 0.8
# With one column, its tail also starts out heavier than an exponential, by this Pareto shape.
ONE_COLUMN_SHAPE = 0.12
# A row of a reference that is this probably an anomaly is not trusted to be good.
SUSPECT = 0.9
MOST_SCREENED_ROWS = 4000


@dataclass(frozen=True)
class Scored:
    """Rows with their scores, which are NaN for a row that has no cell.

    Attributes
    ----------
    table : the rows, aligned to the layout
    values : (n, d) the numbers in their own units
    errors : (n,) how much each score would vary with other training rows
    were_fitted : (n,) which rows the model of normal and T² rest on
    """

    table: pd.DataFrame
    cells: Cells
    values: np.ndarray
    scores: np.ndarray
    errors: np.ndarray
    were_fitted: np.ndarray


@stored
@dataclass(frozen=True)
class Flow:
    """A fitted detector. It holds no training row unless `keeps_rows`. `seed` makes every later batch reproducible."""

    method: str
    keeps_rows: bool
    layout: Layout
    normal: Normal
    calibration: ContaminatedCalibration | ReferenceCalibration
    baseline: Baseline
    explainer: Explainer
    misfit: bool
    n_rows: int
    n_suspects: int
    seed: int

    @property
    def is_reference(self) -> bool:
        return isinstance(self.calibration, ReferenceCalibration)

    def score(self, table: pd.DataFrame, n_jobs: int | None) -> Scored:
        table = self.layout.align(table)
        cells, values = self.layout.encode(table)
        scores, errors = self.normal.surprise(cells, n_jobs)
        return Scored(table, cells, values, scores, errors, np.zeros(len(cells), bool))

    def given_batch(self, scores: np.ndarray) -> Evidence:
        return self.calibration.given_batch(scores[~np.isnan(scores)], np.random.default_rng(self.seed))


def _tail_prior(method: Method, misfit: bool, cells: Cells) -> TailPrior:
    if not method.in_nats:
        return TailPrior(misfit, least_scale=0.0, gaussian_shape=0.0)
    return TailPrior(misfit, LEAST_TAIL_IN_NATS, ONE_COLUMN_SHAPE if cells.n_numbers == 1 else 0.0)


def _suspects(
    encoding: Encoding, cells: Cells, prior_rate: float, rng: np.random.Generator, n_jobs: int | None
) -> np.ndarray:
    """The rows of a reference that are almost surely anomalies, found as in a table that is not known to be clean."""
    normal, held_out = Normal.fit(METHODS["auto"], encoding, cells, False, rng, n_jobs, MOST_SCREENED_ROWS)
    calibration = ContaminatedCalibration.fit(
        held_out, prior_rate, _tail_prior(METHODS["auto"], normal.misfit, cells), rng
    )
    return calibration.evidence.probability(held_out) > SUSPECT


def fit_flow(
    table: pd.DataFrame,
    layout: Layout,
    method: Method,
    clean: bool,
    prior_rate: float,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Flow, Scored]:
    """Fit to a table, and score each of its rows by folds that did not see it."""
    cells, values = layout.encode(table)
    usable = ~cells.is_blank()
    if usable.sum() < FEWEST_ROWS:
        raise InputError(
            f"At least {FEWEST_ROWS} rows with a value are needed, and there are {usable.sum()} sample(s)."
        )
    screening_rng, scorer_rng, explainer_rng, calibration_rng = rng.spawn(4)

    fitted = usable.copy()
    if clean:
        fitted[usable] = ~_suspects(layout.judged, cells.where(usable), prior_rate, screening_rng, n_jobs)
    if len(suspects := np.flatnonzero(usable & ~fitted)):
        warn(
            f"The reference is not clean: {counted(len(suspects), 'row')} almost surely anomalous, and left out of the "
            f"model of normal ({listing(row_names(table.index, suspects))}). If they are a rare but normal state, "
            "give the column that marks it as context."
        )
    training, training_values = cells.where(fitted), values if fitted.all() else values[fitted]
    normal, held_out = Normal.fit(method, layout.judged, training, clean, scorer_rng, n_jobs)
    explainer = Explainer.fit(training, training_values, clean, explainer_rng)
    misfit = normal.misfit if method.name == "auto" and not clean else explainer.misfit

    calibration: ContaminatedCalibration | ReferenceCalibration
    if clean:
        calibration = ReferenceCalibration.fit(held_out, prior_rate, calibration_rng)
    else:
        calibration = ContaminatedCalibration.fit(
            held_out, prior_rate, _tail_prior(method, misfit, cells), calibration_rng
        )

    scores, errors = normal.surprise(cells, n_jobs)
    scores[fitted] = held_out
    baseline, seed = Baseline.fit(training_values), int(rng.integers(2**53))
    flow = Flow(
        method.name,
        method.keeps_rows,
        layout,
        normal,
        calibration,
        baseline,
        explainer,
        misfit,
        len(training),
        len(suspects),
        seed,
    )
    return flow, Scored(table, cells, values, scores, errors, fitted)
