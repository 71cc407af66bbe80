"""Fitting a mixture: exactly where that is possible, else by sampling, with the number of components chosen by WAIC."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesad.inference import conjugate, criteria
from bayesad.inference.chains import CHAINS, DRAWS, Chains, advance, independent_draws
from bayesad.inference.clusters import is_large
from bayesad.inference.convergence import Convergence
from bayesad.inference.draws import Draws
from bayesad.inference.gibbs import Mixture
from bayesad.tables.cells import Cells
from bayesad.tables.encoding import Encoding
from bayesad.workers import run_tasks

# This many values of K are always compared. Past them, K grows only while the largest so far is the choice.
FIRST_BATCH = 3
DRAWS_FOR_WAIC = 1000


@dataclass(frozen=True)
class Fit:
    """A posterior on the models' scale. `exact` is its closed form, if it has one."""

    model: Mixture
    draws: Draws
    convergence: Convergence
    waic: criteria.Criterion
    comparison: pd.DataFrame
    exact: conjugate.NormalWishart | None = None

    def log_predictive(self, cells: Cells) -> np.ndarray:
        if self.exact and not cells.sides.any():
            return conjugate.log_predictive(self.exact, self.model.diagonal, cells.values)
        unrounded = replace(cells, steps=np.zeros(cells.n_numbers))
        return np.concatenate(
            [criteria.log_mean(chunk) for chunk in self.draws.thinned(500).log_likelihoods(unrounded)]
        )


@dataclass(frozen=True)
class _Candidate:
    model: Mixture
    draws: Draws
    convergence: Convergence
    waic: criteria.Criterion

    @property
    def is_eligible(self) -> bool:
        """With contamination, a small component is a group of anomalies that F0 must not absorb."""
        n = len(self.waic.pointwise)
        weights, prior_rows = np.sort(self.draws.normal_only().weights).mean(axis=0), self.model.concentration
        sizes = weights * (n * (1 - self.draws.rates.mean()) + len(weights) * prior_rows) - prior_rows
        return not self.model.contaminated or bool(is_large(sizes, n).all())


def _waic(draws: Draws, cells: Cells) -> criteria.Criterion:
    return criteria.waic(draws.thinned(DRAWS_FOR_WAIC).log_likelihoods(cells))


def _choose(candidates: Sequence[_Candidate]) -> int:
    eligible = [place for place, candidate in enumerate(candidates) if not place or candidate.is_eligible]
    return eligible[criteria.first_within_one_error([candidates[place].waic for place in eligible])]


def _wins_clearly(larger: _Candidate, smaller: _Candidate) -> bool:
    """Whether the lead is too great to be Monte Carlo error."""
    return smaller.waic.deviance - larger.waic.deviance > 2 * larger.waic.error_of_difference(smaller.waic)


def _comparison(candidates: Sequence[_Candidate], chosen: int) -> pd.DataFrame:
    best = min((candidate.waic for candidate in candidates), key=lambda waic: waic.deviance)
    rows = [
        {
            "waic": own.waic.deviance,
            "p_waic": own.waic.parameters,
            "difference": own.waic.deviance - best.deviance,
            "se_difference": own.waic.error_of_difference(best),
            "unreliable_rows": len(own.waic.unreliable),
            "r_hat": own.convergence.r_hat,
            "ess": own.convergence.ess,
            "converged": own.convergence.met,
            "eligible": own.is_eligible,
            "chosen": place == chosen,
        }
        for place, own in enumerate(candidates)
    ]
    return pd.DataFrame(rows, pd.Index([candidate.model.n_normal for candidate in candidates], name="K"))


def sample_model(
    models: Sequence[Mixture], cells: Cells, max_sweeps: int, rng: np.random.Generator, n_jobs: int | None
) -> Fit:
    """Fit the models, simplest first, and keep the simplest within one standard error of the best WAIC.

    Each gets a first run. Only the one that is chosen is then run until it converges, which may change the choice.
    """
    first = models[0]
    if len(models) == first.n_normal == 1 and not (first.student or first.contaminated) and cells.is_exact.all():
        exact = conjugate.posterior_of(first.normal, cells)
        draws = independent_draws(first, exact, CHAINS * DRAWS, rng)
        only = _Candidate(first, draws, Convergence(1.0, len(draws), "none"), _waic(draws, cells))
        return Fit(first, draws, only.convergence, only.waic, _comparison([only], 0), exact)

    chains = [Chains(model, cells, own_rng) for model, own_rng in zip(models, rng.spawn(len(models)), strict=True)]

    def run(group: Sequence[Chains]) -> list[_Candidate]:
        advance(group, n_jobs)
        return run_tasks(
            lambda own: _Candidate(own.model, own.draws, own.convergence, _waic(own.draws, cells)), group, n_jobs
        )

    candidates = run(chains[:FIRST_BATCH])
    while True:
        chosen = _choose(candidates)
        own, more = candidates[chosen], chains[len(candidates) : chosen + 2]
        is_settled = own.convergence.met or chains[chosen].sweeps + DRAWS * chains[chosen].thin > max_sweeps
        if more and (is_settled or _wins_clearly(own, candidates[chosen - 1])):
            candidates += run(more)
        elif not is_settled:
            candidates[chosen] = run([chains[chosen]])[0]
        else:
            draws = own.draws.relabelled(chains[chosen].best_draw)
            return Fit(own.model, draws, own.convergence, own.waic, _comparison(candidates, chosen))


def sample_by_nuts(fit: Fit, cells: Cells, encoding: Encoding, rng: np.random.Generator) -> Fit:
    """The same posterior by PyMC's NUTS. Chains start at draws of `fit`, because NUTS cannot leave a poor mode."""
    from bayesad.inference.pymc_mixture import sample_mixture

    draws, convergence = sample_mixture(fit.model, cells, encoding, fit.draws, rng)
    return replace(fit, draws=draws.relabelled(0), convergence=convergence, waic=_waic(draws, cells), exact=None)
