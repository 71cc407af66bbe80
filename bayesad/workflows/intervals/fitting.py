"""The steps that fit one analyte: which contexts matter, how its centiles follow them, and its healthy distribution."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesad.posterior.healthy.centiles import Centiles
from bayesad.posterior.healthy.mixture import N_PARAMETERS, Healthy, HealthyPosterior, Results, Shape, rough_healthy
from bayesad.randomness import sample_rows
from bayesad.stats.sampling.smc import SMC
from bayesad.tables.covariates import Covariates
from bayesad.workflows.intervals.analytes import Analyte

LIMIT_Z = float(ndtri(0.975))
# The mixture is fitted to at most the first number of results, and the regression on the context to the second.
MAX_RESULTS = 100_000
MAX_REGRESSED = 15_000
SAMPLER = SMC(particles=500, moves=10)
ROUGH_SAMPLER = SMC(particles=150, moves=4)
ROUGH_POWER = 0.25
# A context matters if it probably moves a limit this many deviations from its average. Between two groups that is
# twice as far, which is the customary quarter of a deviation of allowable bias.
MIN_EFFECT = 0.125
SURE = 0.8


def _matters(name: Hashable, contexts: pd.DataFrame, covariates: Covariates, centiles: Centiles) -> bool:
    """Whether knowing this context moves a limit materially, as a root mean square over the patients."""
    contexts = contexts.iloc[sample_rows(len(contexts), 300)]
    unknown = contexts.copy()
    unknown[name] = unknown[name].mask(np.ones(len(contexts), bool))
    draws = centiles.draws(200, np.random.default_rng(0))
    shift, log_stretch = centiles.effects(covariates.design(contexts) - covariates.design(unknown), draws)
    shift /= np.exp(centiles.coefficients[1, 0] + centiles.effects(covariates.design(contexts))[1])
    moves = np.array([shift - LIMIT_Z * log_stretch, shift + LIMIT_Z * log_stretch])
    # Each draw's size is its projection on the mean pattern, so that noise does not add to it.
    patterns = moves.mean(axis=1, keepdims=True)
    sizes = np.mean(moves * patterns, axis=2) / np.sqrt(np.mean(patterns**2, axis=2) + 1e-12)
    return bool(np.mean(sizes > MIN_EFFECT, axis=1).max() > SURE)


def _regression(results: Results, contexts: pd.DataFrame, scale: Healthy, shape: Shape) -> tuple[Covariates, Centiles]:
    rows = sample_rows(len(contexts), MAX_REGRESSED)
    contexts = contexts.iloc[rows]
    covariates = Covariates.fit(contexts, list(contexts))
    design = covariates.design(contexts)
    return covariates, Centiles.fit(results.at(rows), design, covariates.basis.term_of_column, scale, shape)


def _in_average_context(results: Results, design: np.ndarray, centiles: Centiles) -> Results:
    low, high = (centiles.to_average(end, design) for end in results)
    return Results(low, np.maximum(high, high[high > 0].min()))


@dataclass(frozen=True)
class FittedAnalyte:
    """One analyte's posterior. `results` are in the average context, and `covariates` has the contexts that matter."""

    analyte: Analyte
    results: Results
    posterior: HealthyPosterior
    covariates: Covariates | None
    centiles: Centiles | None

    @classmethod
    def fit(cls, analyte: Analyte, table: pd.DataFrame, context: Sequence[Hashable], rng: np.random.Generator) -> Self:
        sample = sample_rows(len(analyte.rows), MAX_RESULTS)
        results = analyte.results().at(sample)
        contexts = table[list(context)].iloc[analyte.rows[sample]]
        contexts = contexts.loc[:, contexts.nunique() > 1]
        if contexts.shape[1]:
            # The mixture's shape and the context's effects each depend on the other, so both are fitted twice.
            typical_shape = Shape.of(np.zeros((1, N_PARAMETERS - 3)))
            covariates, centiles = _regression(results, contexts, rough_healthy(results, ROUGH_POWER), typical_shape)
            contexts = contexts[[name for name in contexts if _matters(name, contexts, covariates, centiles)]]
        if not contexts.shape[1]:
            return cls(analyte, results, HealthyPosterior.fit(results, SAMPLER, rng), None, None)
        rows = sample_rows(len(contexts), MAX_REGRESSED)
        adjusted = _in_average_context(
            results.at(rows), covariates.design(table.iloc[analyte.rows[sample[rows]]]), centiles
        )
        covariates, centiles = _regression(
            results, contexts, *HealthyPosterior.fit(adjusted, ROUGH_SAMPLER, rng).likeliest()
        )
        adjusted = _in_average_context(results, covariates.design(contexts), centiles)
        return cls(analyte, adjusted, HealthyPosterior.fit(adjusted, SAMPLER, rng), covariates, centiles)

    @property
    def context(self) -> list[Hashable]:
        return list(self.covariates.roles) if self.covariates else []

    def centile_draws(self, deviations: Sequence[float], contexts: pd.DataFrame) -> np.ndarray:
        """Return (centiles, draws, rows) healthy values, in the analyte's units, at these standard normal scores."""
        averages = self.posterior.healthy.values(np.array(deviations)).T[..., None]
        if not (self.covariates and self.centiles):
            return self.analyte.origin + averages * np.ones(len(contexts))
        design = self.covariates.design(contexts)
        draws = [self.centiles.from_average(average, design, np.random.default_rng(0)) for average in averages]
        return self.analyte.origin + np.array(draws)
