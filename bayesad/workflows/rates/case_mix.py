"""The events that each unit would have with its own patients and the risk of an average unit."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayesad.posterior.providers import Counts
from bayesad.randomness import sample_rows
from bayesad.stats.logistic import fit_logistic
from bayesad.tables.covariates import Covariates
from bayesad.workers import in_chunks
from bayesad.workflows.rates.events import Events

# A Poisson count is treated as a binomial one with this many trials for each event, which changes its variance by 0.1%.
TRIALS_PER_EVENT = 1000
# The regression uses at most this many rows with an event, and as many without, each weighted for the others.
MAX_FITTED_ROWS = 30_000
# While the risks are fitted, a unit's own effect has a prior that is worth this many events.
PRIOR_EVENTS = 10.0
# A curve in a context needs this many rows for each unit. With fewer, it could follow the units' own departures.
ROWS_FOR_CURVES = 3
TERM_VARIANCE = 0.25
ROUNDS = 3


def _fitted_log_odds(
    table: pd.DataFrame, context: Sequence[Hashable], events: Events, trials: np.ndarray
) -> np.ndarray:
    """Return each row's log odds from a logistic regression, up to a constant.

    The units' own effects are fitted in turn with it, so that a poor unit's older patients do not make age look worse.
    """
    groups = [rows for rows in (np.flatnonzero(events.counts), np.flatnonzero(events.counts == 0)) if len(rows)]
    samples = [rows[sample_rows(len(rows), MAX_FITTED_ROWS)] for rows in groups]
    weights = np.concatenate(
        [np.full(len(part), len(rows) / len(part)) for rows, part in zip(groups, samples, strict=True)]
    )
    sample = np.concatenate(samples)
    fitted_rows = table.iloc[events.positions[sample]]
    covariates = Covariates.fit(fitted_rows, context, curved=len(trials) >= ROWS_FOR_CURVES * len(events.names))
    design = covariates.design(fitted_rows)
    terms = covariates.basis.term_of_column
    variances = np.full(terms.max() + 1, TERM_VARIANCE)
    counts = weights * events.counts[sample]
    sizes = weights * trials[sample]
    unit = events.unit[sample]
    offsets = np.full(len(sample), logit(counts.sum() / sizes.sum()))
    effects = np.zeros(len(events.names))
    for _ in range(ROUNDS):
        fit = fit_logistic(design, offsets + effects[unit], counts, terms, variances, worth=1, rounds=2, trials=sizes)
        risks = expit(offsets + effects[unit] + design @ fit.mean)
        # This is a Newton step, with the events taken for the curvature where they are more, so that it is cautious.
        observed, expected = (np.bincount(unit, by_row, len(effects)) for by_row in (counts, sizes * risks))
        curvatures = np.bincount(unit, sizes * risks * (1 - risks), len(effects)) + np.maximum(observed - expected, 0)
        effects += (observed - expected - PRIOR_EVENTS * effects) / (curvatures + PRIOR_EVENTS)
    contexts = table[list(context)]
    return in_chunks(lambda rows: covariates.design(contexts.iloc[events.positions[rows]]) @ fit.mean, len(trials), -1)


def expected_counts(table: pd.DataFrame, context: Sequence[Hashable], events: Events, is_exposure: bool) -> Counts:
    """Standardise indirectly, so that the expected events add up to the observed ones."""
    total = events.counts.sum()
    trials = events.sizes
    if is_exposure:
        trials = trials * TRIALS_PER_EVENT * total / trials.sum()
    log_odds = logit(total / trials.sum()) + np.zeros(len(trials))
    if context:
        log_odds += _fitted_log_odds(table, context, events, np.maximum(trials, events.counts))
        for _ in range(8):
            risks = expit(log_odds)
            log_odds += np.clip((total - trials @ risks) / (trials @ (risks * (1 - risks))), -2, 2)
    risks = expit(log_odds)
    observed = events.totals(events.counts)
    expected = events.totals(trials * risks)
    if is_exposure:
        return Counts(observed, expected, np.ceil(TRIALS_PER_EVENT * np.maximum(observed, expected)))
    # A sum of unequal risks varies less than a binomial of its own size, so the size that has its variance is taken.
    matched = np.round(expected**2 / events.totals(trials * risks**2))
    return Counts(observed, expected, np.maximum.reduce([matched, observed, np.floor(expected) + 1]))
