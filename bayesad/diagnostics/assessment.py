"""Running every check that needs no labels on an assessment."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtr, chdtri

from bayesad.calibration.contaminated import ContaminatedCalibration
from bayesad.calibration.null import Null
from bayesad.detection.assessment import Assessment
from bayesad.detection.fitting import tail_prior
from bayesad.diagnostics import assumptions, change, fit
from bayesad.diagnostics.diagnostic import Diagnostic, Diagnostics
from bayesad.inference.convergence import Convergence
from bayesad.scorers.context import innermost
from bayesad.tables.cells import Cells
from bayesad.tables.spread import trimmed_moments
from bayesad.workers import serial_blas

MOST_CHECKED_ROWS, REPLICATES = 3000, 400


def _rates_again(found: Assessment, run: int) -> np.ndarray:
    """Draws of p from the same scores, with other random numbers."""
    flow, scores = found.flow, fit.present(found.rows.scores)
    if flow.is_reference or found.rows.is_batch:
        return flow.given_batch(scores, run).rates
    prior = tail_prior(flow.record.in_nats, flow.record.misfit, found.rows.cells)
    rng = np.random.default_rng([flow.seed, run])
    return ContaminatedCalibration.fit(scores, flow.record.prior_rate, prior, rng).evidence.rates


def _convergence(found: Assessment) -> Diagnostic:
    sampled = [getattr(innermost(scorer), "convergence", None) for scorer in found.flow.normal.folds.scorers]
    if unsettled := [own for own in sampled if own and not own.met]:
        return fit.convergence(unsettled[0])
    if (found.flow.lessons and not found.flow.is_reference) or np.ptp(found.evidence.rates) == 0:
        return Diagnostic.skipped("convergence", "The share of anomalies was not found by sampling.")
    runs = [found.evidence.rates, _rates_again(found, 1), _rates_again(found, 2)]
    return fit.convergence(Convergence.of_particles("the share of anomalies", np.array(runs)))


def _uniformity(found: Assessment, is_ordinary: np.ndarray) -> Diagnostic:
    if found.rows.is_batch:
        return fit.uniformity(found.table["p_value"], found.flow.calibration.null.size)
    # A table's own ranks are uniform by construction, so its later half is judged by its earlier half.
    earlier, later = np.array_split(found.rows.scores[is_ordinary], 2)
    if len(later) < fit.FEWEST_ROWS:
        return fit.uniformity(later[:0])
    return fit.uniformity(Null.fit(earlier, np.random.default_rng(0)).p_value(later), len(earlier))


def _predictive(found: Assessment, adjusted: Cells, is_ordinary: np.ndarray) -> tuple[list[Diagnostic], np.ndarray]:
    """The two predictive checks, and the model's p-values. A row's discrepancy is its distance from its component."""
    rng, model = np.random.default_rng(0), found.flow.explainer.mixture
    p_values = np.full(len(adjusted), np.nan)
    # Each row is kept with its probability of being normal.
    kept = (
        is_ordinary & (rng.random(len(adjusted)) > found.table["probability"].to_numpy()) & ~adjusted.sides.any(axis=1)
    )
    rows = np.sort(rng.permutation(np.flatnonzero(kept & adjusted.is_exact.any(axis=1)))[:MOST_CHECKED_ROWS])
    if min(len(rows), found.flow.record.n_rows) < max(fit.FEWEST_ROWS, 10 * adjusted.n_numbers):
        why = "It needs ten rows for each numeric column."
        return [Diagnostic.skipped(f"predictive {part}", why) for part in ("bulk", "tail")], p_values
    log_joint, distances, dims = model.log_joint(adjusted[rows], np.inf)
    distances = np.take_along_axis(distances, log_joint.argmax(axis=0)[None], axis=0)[0]
    dims = np.maximum(dims - found.flow.layout.judged.scaling.is_constant.sum(), 1)
    observed = chdtr(dims, distances / max(np.median(distances / chdtri(dims, 0.5)), 1e-12))
    p_values[rows] = 1 - observed
    replicated = rng.random((REPLICATES, len(rows)))
    tail = fit.predictive_tail(observed, replicated)
    return [fit.predictive_bulk(observed, replicated), replace(tail, rows=rows[list(tail.rows)].tolist())], p_values


def _group_numbers(found: Assessment, adjusted: Cells) -> np.ndarray:
    model = found.flow.explainer.mixture
    return assumptions.find_groups(adjusted.values / (model.weights @ model.spreads), found.table["flag"].to_numpy())


def groups_of(found: Assessment) -> pd.DataFrame:
    adjusted = found.flow.explainer.adjusted(found.rows.cells)[0]
    numbers, lines = _group_numbers(found, adjusted), []
    for number in range(numbers.max(initial=-1) + 1):
        members = np.flatnonzero(numbers == number)
        points = np.nan_to_num(adjusted.values[members])
        central = members[np.abs(points - np.median(points, axis=0)).sum(axis=1).argmin()]
        lines.append((len(members), list(found.table.index[members]), found.table["reason"].iloc[central]))
    return pd.DataFrame(lines, pd.RangeIndex(1, len(lines) + 1, name="group"), ["size", "rows", "typical_reason"])


def diagnose(found: Assessment) -> Diagnostics:
    """Every check that applies to this assessment."""
    flow, rows, table = found.flow, found.rows, found.table
    flags, names = table["flag"].to_numpy(), flow.layout.judged.numbers
    is_ordinary, record = ~flags & ~np.isnan(rows.scores), flow.record
    with serial_blas():
        adjusted = flow.explainer.adjusted(rows.cells)[0]
        predictive, model_p_values = _predictive(found, adjusted, is_ordinary)
        checks = [
            _convergence(found),
            _uniformity(found, is_ordinary),
            *predictive,
            assumptions.few(found.contamination),
            assumptions.outlying(table["probability"], found.contamination),
            assumptions.sparse_given(_group_numbers(found, adjusted), int(flags.sum())),
            assumptions.determined_by_data(found.contamination, record.prior_rate),
            fit.autocorrelation(adjusted.values[is_ordinary], names),
            change.anomaly_drift(
                rows.scores[flags], record.anomaly_scores if rows.is_batch and not flow.is_reference else ()
            ),
        ]
    if rows.is_batch:
        checks.append(change.excess(table["p_value"].mask(flags), flow.calibration.null.size))
        checks.append(change.drift_of_moments(record.typical, trimmed_moments(adjusted.values, is_ordinary), names))
    elif not any(check.failed for check in predictive):
        checks.append(change.excess(model_p_values))
    else:
        checks.append(
            Diagnostic.skipped("no hidden excess", "Without a reference, it needs a model that fits the bulk.")
        )
    if flow.is_reference:
        suspects = (
            []
            if rows.is_batch
            else np.flatnonzero(~rows.were_fitted & ~np.isnan(rows.scores) & (rows.labels != 1)).tolist()
        )
        checks.append(fit.suspects_found(record.n_suspects, suspects))
    return Diagnostics(tuple(check.with_labels(table.index) for check in checks))
