"""Judging a row against its context: any scorer is run on the standardised residuals of a regression on that."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesad.randomness import sample_rows
from bayesad.records import saved_as
from bayesad.scorers.protocol import CellScorer, Fitter
from bayesad.stats.cells import Cells
from bayesad.stats.glm.bad_leverage import without_bad_leverage
from bayesad.stats.robust.location_scale import fit_centre_and_spread
from bayesad.stats.robust.regression import MIN_DEVIATION
from bayesad.stats.robust.scale import winsorised_scale
from bayesad.tables.basis import Basis

MAX_STANDARDISED_ROWS = 20_000
CHUNK_ROWS = 4096
# Fewer scores than this cannot show that contexts differ, and a few outliers among them would seem to.
MIN_STANDARDISED_ROWS = 100
# Scores count as rounded to this share of their spread, so that near ties cannot make a context seem narrow.
SCORE_STEP = 0.1
# A log spread that varies is followed this far above the highest that was fitted.
SPREAD_MARGIN = 0.7


@saved_as("location_scale")
@dataclass(frozen=True)
class LocationScale:
    """A robust regression of the centre and the log spread of each of d columns on b terms of the context.

    Attributes
    ----------
    centres, log_spreads : (d, b) coefficients
    covariances : (d, b, b) the covariance of the estimates in `centres`
    variation : (b, b) covariance of the design over the fitted rows
    spread_limits : (d, 2) the least and most that a context adds to the log spread, so that it is not extrapolated
    unknown_spread : the share of an unknown context's variance in log spread that is added to it. At 1, the variance
        is the mean over contexts, and at 0 their geometric mean.
    spread_doubt : where few rows settle the centre, few settle the spread. At leverage h, the predictive variance is
        1 + h times the spread's square if this is 0, and (1 + h)² times if it is 1.
    """

    centres: np.ndarray
    covariances: np.ndarray
    log_spreads: np.ndarray
    variation: np.ndarray
    spread_limits: np.ndarray
    unknown_spread: float = 1.0
    spread_doubt: float = 1.0
    min_deviation: float = MIN_DEVIATION

    @classmethod
    def fit(
        cls, design: np.ndarray, terms: np.ndarray, cells: Cells, cautious: bool, unknown: np.ndarray | None = None
    ) -> Self:
        """Fit each column by itself.

        Rows with some `unknown` context would pass for noise, so they are left out unless they are the majority.
        """
        d = cells.n_numbers
        b = len(terms)
        centres = np.zeros((d, b))
        covariances = np.zeros((d, b, b))
        log_spreads = np.zeros((d, b))
        limits = np.zeros((d, 2))
        is_known = True if unknown is None else ~unknown.any(axis=1)
        for j, (values, censoring, step) in enumerate(zip(cells.values.T, cells.censoring.T, cells.steps, strict=True)):
            rows = ~np.isnan(values)
            min_deviation = max(step / np.sqrt(12), MIN_DEVIATION)
            if 2 * (rows & is_known).sum() >= rows.sum():
                rows &= is_known
            if rows.sum() > 2 and np.ptp(values[rows]) > 0:
                fitted = fit_centre_and_spread(
                    design[rows], terms, values[rows], censoring[rows], min_deviation, cautious
                )
                centres[j], covariances[j], log_spreads[j] = fitted
                log_effects = np.maximum(design[rows] @ log_spreads[j], np.log(min_deviation)) - log_spreads[j, 0]
                limits[j] = log_effects.min(), log_effects.max() + min(np.ptp(log_effects), SPREAD_MARGIN)
        return cls(centres, covariances, log_spreads, design.T @ design / len(design), limits)

    def _variance(self, unknown: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return, for each row, the variance over the fitted rows of the sum of the terms that it does not know."""
        absent = unknown * coefficients
        return ((absent @ self.variation) * absent).sum(axis=1)

    def predict(self, design: np.ndarray, unknown: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, d) centres and predictive deviations, which include the variance of any unknown context."""
        logs = np.einsum("nb,db->nd", design[:, 1:], self.log_spreads[:, 1:])
        incomplete = np.flatnonzero(unknown.any(axis=1))
        if len(incomplete):
            for j, log_spread in enumerate(self.log_spreads):
                logs[incomplete, j] += self.unknown_spread * self._variance(unknown[incomplete], log_spread)
        logs = self.log_spreads[:, 0] + np.clip(logs, *self.spread_limits.T)
        variances = np.maximum(np.exp(2 * logs), self.min_deviation**2)
        for j, (centre, covariance) in enumerate(zip(self.centres, self.covariances, strict=True)):
            centre_variance = np.maximum(((design @ covariance) * design).sum(axis=1), 0)
            variances[:, j] += centre_variance * (1 + self.spread_doubt * (1 + centre_variance / variances[:, j]))
            variances[incomplete, j] += self._variance(unknown[incomplete], centre)
        return np.einsum("nb,db->nd", design, self.centres), np.sqrt(variances)

    def apply(self, design: np.ndarray, unknown: np.ndarray, cells: Cells) -> Cells:
        return self.standardise(cells, *self.predict(design, unknown))

    def standardise(self, cells: Cells, centres: np.ndarray, deviations: np.ndarray) -> Cells:
        steps = cells.steps / np.maximum(np.exp(self.log_spreads[:, 0]), self.min_deviation)
        return replace(cells, values=(cells.values - centres) / deviations, steps=steps, context=None)


@saved_as("scorer/in_context")
@dataclass(frozen=True)
class InContext:
    """A scorer of the columns after their context is taken out."""

    basis: Basis
    columns: LocationScale
    inner: CellScorer

    def score(self, cells: Cells) -> np.ndarray:
        assert cells.context is not None
        return self.inner.score(self.columns.apply(*self.basis.design(cells.context), cells))


def in_context(fitter: Fitter) -> Fitter:
    """Wrap a fitter so that it is fitted to the residuals from the context, where the table has one."""

    def fit(cells: Cells, clean: bool, rng: np.random.Generator) -> CellScorer:
        if cells.context is None:
            return fitter(cells, clean, rng)
        trusted = cells if clean else without_bad_leverage(cells)
        # Beyond bad leverage points only lines can say what is expected, as they do in the regression that found them.
        basis = Basis.fit(cells.context, cells) if trusted is cells else Basis.fit(cells.context, curved=False)
        design, unknown = basis.design(cells.context)
        columns = LocationScale.fit(design, basis.term_of_column, trusted, cautious=False, unknown=unknown)
        return InContext(basis, columns, fitter(columns.apply(design, unknown, cells), clean, rng))

    return fit


def innermost(scorer: CellScorer) -> CellScorer:
    return scorer.inner if isinstance(scorer, InContext) else scorer


@dataclass(frozen=True)
class ScoreStandardiser:
    """Gives held-out scores the same centre and spread in every context.

    It evens out what adjusting the columns cannot: correlations and categories that differ between contexts, and the
    larger errors of a small group.
    """

    basis: Basis
    adjustment: LocationScale
    centre: float
    unit: float

    @classmethod
    def fit(cls, scores: np.ndarray, context: Cells) -> Self:
        rows = sample_rows(len(scores), MAX_STANDARDISED_ROWS)
        scores = scores[rows]
        context = context[rows]
        # A curve would level away the anomalies of a stretch that has many.
        basis = Basis.fit(context, curved=False)
        centre = float(np.median(scores))
        unit = winsorised_scale(scores) or 1.0
        column = Cells.of_numbers(np.minimum((scores[:, None] - centre) / unit, 1e6), steps=np.array([SCORE_STEP]))
        if len(scores) < MIN_STANDARDISED_ROWS:
            column = Cells.of_numbers(np.zeros((len(scores), 1)))
        adjustment = LocationScale.fit(basis.design(context)[0], basis.term_of_column, column, cautious=True)
        return cls(basis, adjustment, centre, unit)

    def apply(self, scores: np.ndarray, context: Cells) -> np.ndarray:
        levelled = np.empty(len(scores))
        usual_centre = self.adjustment.centres[0, 0]
        usual_spread = np.exp(self.adjustment.log_spreads[0, 0])
        for start in range(0, len(scores), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            centres, deviations = self.adjustment.predict(*self.basis.design(context[rows]))
            standard = ((scores[rows] - self.centre) / self.unit - centres[:, 0]) / deviations[:, 0]
            levelled[rows] = self.centre + self.unit * (usual_centre + usual_spread * standard)
        return levelled
