"""Running every check that needs no labels on an assessment."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import chdtri, fdtr

from bayesad.checks import assumptions, change, fit
from bayesad.checks.arrays import MIN_ROWS
from bayesad.checks.diagnostic import Diagnostic, Diagnostics
from bayesad.pipeline.findings import Findings
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.rows import ScoredRows
from bayesad.posterior.p_values import NullDistribution
from bayesad.posterior.probabilities import TwoGroupsPosterior
from bayesad.scorers.context import innermost
from bayesad.stats.cells import Cells
from bayesad.stats.serial import wandering_columns
from bayesad.workers import serial_blas

MAX_CHECKED_ROWS = 3000
REPLICATES = 400
# If a table is this probably plain, its probabilities rely on Gaussian clusters, so a misfit of those matters.
TRUSTED = 0.9
SORTED = "The table has no times, so it may only be sorted, which does no harm."


@dataclass(frozen=True)
class Diagnosis:
    """The checks of some judged rows. `table` holds their answers. A check fails only if the reader should act."""

    fitted: FittedDetector
    rows: ScoredRows
    posterior: TwoGroupsPosterior
    table: pd.DataFrame
    findings: Findings

    @cached_property
    def _is_independent(self) -> np.ndarray:
        """A mask of the rows that break no rule, with only one, at random, from each entity."""
        if (entity := self.rows.entity) is None:
            return ~self.rows.is_broken
        order = np.random.default_rng(0).permutation(np.flatnonzero(~self.rows.is_broken))
        return np.isin(np.arange(len(entity)), order[np.unique(entity[order], return_index=True)[1]])

    @property
    def _null_size(self) -> int:
        """The number of independent rows behind the null distribution."""
        size = self.fitted.calibration.null.size
        return size if self.rows.entity is None else max(round(self.fitted.summary.typical[0].max(initial=1)), 1)

    def _convergence(self) -> Diagnostic:
        scorers = self.fitted.scorer.folds.scorers if self.fitted.scorer else ()
        sampled = [getattr(innermost(scorer), "convergence", None) for scorer in scorers]
        for convergence in sampled:
            if convergence and not convergence.met:
                return fit.convergence(convergence)
        return fit.enough_draws(np.nan if np.ptp(self.posterior.rates) == 0 else self.posterior.ess)

    def _uniformity(self, is_ordinary: np.ndarray) -> Diagnostic:
        if self.rows.is_batch:
            return fit.uniformity(self.table["p_value"][self._is_independent], self._null_size)
        # A table's own ranks are uniform by construction, so its later half is judged by its earlier half.
        earlier, later = np.array_split(self.rows.scores[is_ordinary & self._is_independent], 2)
        if len(later) < MIN_ROWS:
            return fit.uniformity(later[:0])
        check = fit.uniformity(NullDistribution.fit(earlier, np.random.default_rng(0)).p_value(later), len(earlier))
        return check.unless(not self._is_timed, SORTED)

    def _predictive(self, adjusted: Cells, is_ordinary: np.ndarray) -> tuple[list[Diagnostic], np.ndarray]:
        """Return the two predictive checks, and the model's p-value of each row's distance from its component.

        The model is the one that the user chose, if that is a mixture.
        """
        rng = np.random.default_rng(0)
        chosen = self.fitted.sampled_model
        model = chosen.normal if chosen else self.fitted.explainer.mixture
        p_values = np.full(len(adjusted), np.nan)
        # Each row is kept with its probability of being normal.
        is_kept = is_ordinary & (rng.random(len(adjusted)) > self.table["probability"].to_numpy())
        is_kept &= ~adjusted.censoring.any(axis=1) & adjusted.is_exact.any(axis=1)
        rows = np.sort(rng.permutation(np.flatnonzero(is_kept))[:MAX_CHECKED_ROWS])
        if min(len(rows), self.fitted.summary.n_rows) < max(MIN_ROWS, 10 * adjusted.n_numbers):
            why = "It needs ten rows for each numeric column."
            return [Diagnostic.skipped(f"predictive {part}", why) for part in ("bulk", "tail")], p_values
        log_joint, distances, dims = model.log_joint(adjusted[rows].numbers_only() if chosen else adjusted[rows])
        # For pooled posterior draws the component is sampled by responsibility (the Gumbel-max trick), since the
        # nearest of many draws would be too near.
        noise = rng.gumbel(size=log_joint.shape)
        assigned = (log_joint + noise if chosen else log_joint).argmax(axis=0)
        distances = distances[assigned, np.arange(len(rows))]
        dims = np.maximum(dims - self.fitted.layout.judged.scaling.is_constant.sum(), 1)
        dofs = np.minimum(model.dofs[assigned], 1e6)
        if not chosen:
            # The explainer's mixture was fitted to a trimmed core, so its scale is set by the median.
            distances /= max(np.median(distances / chdtri(dims, 0.5)), 1e-12)
        observed = fdtr(dims, dofs, distances / dims)
        p_values[rows] = 1 - observed
        replicated = rng.random((REPLICATES, len(rows)))
        tail = fit.predictive_tail(observed, replicated)
        return [fit.predictive_bulk(observed, replicated), replace(tail, rows=rows[list(tail.rows)].tolist())], p_values

    @property
    def _is_timed(self) -> bool:
        """Whether the order of the rows may be that of time. Rows that belong together are usually sorted by entity."""
        return "timestamp" in self.fitted.layout.roles and self.rows.entity is None

    def _assumptions(self, flags: np.ndarray) -> list[Diagnostic]:
        table = self.table
        rates = self.posterior.rates
        labels = self.rows.known
        # The rows whose flag would change if the prior odds were halved or doubled.
        n_marginal = table["probability"].between(1 / 3, 2 / 3).sum()
        determined = assumptions.determined_by_data(rates, self.fitted.summary.rate_prior.mean)
        group_numbers = self.fitted.explainer.group_numbers(
            self.findings.adjusted, flags & ~self.rows.is_broken & (self.rows.judged is None)
        )
        sparse = assumptions.sparse_given(group_numbers, int(flags.sum()))
        sparse = sparse.unless(not np.isnan(labels[group_numbers == 0]).all(), "A label has settled it.")
        return [
            assumptions.few(rates),
            assumptions.outlying(table["probability"], rates).unless(
                self.fitted.summary.plain < 0.5 and not self.fitted.is_reference,
                "That is what the prior expects of an irregular table, and no finding about this one.",
            ),
            sparse.unless(sparse.value < 0.8, "Many others are scattered, so they do not all hang on that group."),
            determined.unless(n_marginal <= max(flags.sum(), 5), "Few flags depend on it."),
        ]

    def _serial_checks(self, flags: np.ndarray, is_ordinary: np.ndarray) -> list[Diagnostic]:
        """Check for autocorrelation among the ordinary rows, and for drift in the scores of the flagged ones."""
        rows = self.rows
        values = self.findings.adjusted.values[is_ordinary & self._is_independent]
        earlier = self.fitted.summary.anomaly_scores if rows.is_batch and not self.fitted.is_reference else ()
        return [
            fit.autocorrelation(values, self.fitted.layout.judged.coordinates).unless(
                not self._is_timed and not len(wandering_columns(values)), SORTED
            ),
            change.anomaly_drift(rows.scores[flags & ~rows.is_broken], earlier).unless(
                not self._is_timed and not rows.is_batch, SORTED
            ),
        ]

    def checks(self) -> Diagnostics:
        """Run every check that applies to this assessment."""
        fitted = self.fitted
        rows = self.rows
        table = self.table
        flags = table["flag"].to_numpy()
        is_ordinary = ~flags & ~np.isnan(rows.scores)
        is_trusted = fitted.summary.plain >= TRUSTED and not (
            fitted.is_reference or rows.is_batch or fitted.correction or rows.judged
        )
        with serial_blas():
            predictive, model_p_values = self._predictive(self.findings.adjusted, is_ordinary)
            checks = [
                self._convergence(),
                self._uniformity(is_ordinary),
                *(check.unless(not is_trusted, "These probabilities allow for that.") for check in predictive),
                *self._assumptions(flags),
                *self._serial_checks(flags, is_ordinary),
            ]
        if rows.is_batch:
            checks += [
                change.excess(table["p_value"].mask(flags)[self._is_independent], self._null_size),
                self.findings.drift,
            ]
        elif is_trusted and not any(check.failed for check in predictive):
            checks.append(change.excess(model_p_values))
        else:
            checks.append(
                Diagnostic.skipped("no hidden excess", "Without a batch, it needs a model that fits the bulk.")
            )
        if fitted.is_reference:
            checks.append(fit.suspects_found(fitted.summary.n_suspects, np.flatnonzero(rows.is_doubtful).tolist()))
        return Diagnostics(tuple(check.with_labels(table.index) for check in checks))
