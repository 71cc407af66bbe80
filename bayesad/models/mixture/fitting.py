"""Fitting a mixture: exactly where that is possible, else by sampling, with the number of components chosen by WAIC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesad.stats.cells import Cells
from bayesad.stats.gibbs import conjugate
from bayesad.stats.gibbs.chains import DRAWS, GibbsChains, advance
from bayesad.stats.gibbs.draws import Draws
from bayesad.stats.gibbs.kernel import MixtureModel
from bayesad.stats.gibbs.prior import independent_draws
from bayesad.stats.gibbs.search import search_components
from bayesad.stats.mixture.clusters import is_large
from bayesad.stats.mixture.core import Core
from bayesad.stats.sampling import criteria
from bayesad.stats.sampling.convergence import CHAINS, Convergence
from bayesad.tables.encoding import Encoding
from bayesad.workers import run_tasks

DRAWS_FOR_WAIC = 1000


@dataclass(frozen=True)
class MixturePosterior:
    """A mixture's posterior, on the models' scale. `exact` is its closed form, if it has one."""

    model: MixtureModel
    draws: Draws
    convergence: Convergence
    n_rows: int
    comparison: dict[str, np.ndarray]
    exact: conjugate.NormalWishart | None = None

    def log_predictive(self, cells: Cells) -> np.ndarray:
        if self.exact and not cells.censoring.any():
            return conjugate.log_predictive(self.exact, self.model.diagonal, cells.values)
        unrounded = replace(cells, steps=np.zeros(cells.n_numbers))
        chunks = self.draws.thinned(500).log_likelihoods(unrounded)
        return np.concatenate([criteria.log_mean(chunk) for chunk in chunks])


@dataclass(frozen=True)
class _Candidate:
    """One model in the search over the number of components, with its latest draws."""

    model: MixtureModel
    draws: Draws
    convergence: Convergence
    waic: criteria.Criterion
    is_settled: bool

    @property
    def n_components(self) -> int:
        return self.model.n_normal

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters

    @property
    def is_eligible(self) -> bool:
        """Whether the model may be chosen. Under contamination, a small component is anomalies that F0 has absorbed."""
        n = len(self.waic.pointwise)
        weights = np.sort(self.draws.normal_only().weights).mean(axis=0)
        prior_rows = self.model.concentration
        sizes = weights * (n * (1 - self.draws.rates.mean()) + len(weights) * prior_rows) - prior_rows
        # Half a row is subtracted, so that Monte Carlo error cannot decide for a group whose size is exactly the limit.
        return not self.model.contaminated or bool(is_large(sizes - 0.5, n).all())


def _waic(draws: Draws, cells: Cells) -> criteria.Criterion:
    return criteria.waic(draws.thinned(DRAWS_FOR_WAIC).log_likelihoods(cells))


def _comparison(candidates: Sequence[_Candidate], chosen: _Candidate) -> dict[str, np.ndarray]:
    """Return the columns of the table that compares the candidates by WAIC."""
    best = min((candidate.waic for candidate in candidates), key=lambda waic: waic.deviance)
    rows = [
        {
            "K": candidate.model.n_normal,
            "waic": candidate.waic.deviance,
            "mcse": candidate.waic.monte_carlo_error,
            "p_waic": candidate.waic.parameters,
            "difference": candidate.waic.deviance - best.deviance,
            "se_difference": candidate.waic.error_of_difference(best),
            "unreliable_rows": len(candidate.waic.unreliable),
            "r_hat": candidate.convergence.r_hat,
            "ess": candidate.convergence.ess,
            "converged": candidate.convergence.met,
            "eligible": candidate.is_eligible,
            "chosen": candidate is chosen,
        }
        for candidate in candidates
    ]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def sample_model(
    models: Sequence[MixtureModel],
    cells: Cells,
    core: Core | None,
    max_sweeps: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> MixturePosterior:
    """Fit the models, simplest first, and keep the simplest that WAIC cannot tell from the best."""
    first = models[0]
    if (
        len(models) == first.n_normal == 1
        and not (first.student or first.contaminated or first.spherical)
        and cells.is_exact.all()
    ):
        exact = conjugate.posterior_of(first.normal, cells)
        draws = independent_draws(first, exact, CHAINS * DRAWS, rng)
        only = _Candidate(first, draws, Convergence(1.0, len(draws), "none"), _waic(draws, cells), is_settled=True)
        return MixturePosterior(first, draws, only.convergence, len(cells), _comparison([only], only), exact)

    generators = rng.spawn(len(models))
    chains = {
        model.n_normal: GibbsChains(model, cells, model_rng, core=core).within(max_sweeps)
        for model, model_rng in zip(models, generators, strict=True)
    }

    def candidate(sampler: GibbsChains) -> _Candidate:
        is_settled = sampler.convergence.met or sampler.sweeps + sampler.cost > max_sweeps
        return _Candidate(sampler.model, sampler.draws, sampler.convergence, _waic(sampler.draws, cells), is_settled)

    def run(counts: Sequence[int]) -> list[_Candidate]:
        group = [chains[count] for count in counts]
        advance(group, n_jobs)
        return run_tasks(candidate, group, n_jobs)

    candidates, chosen = search_components(run, lambda chosen: run([chosen.n_components])[0], list(chains))
    draws = chosen.draws.relabelled(chains[chosen.n_components].best_draw)
    return MixturePosterior(chosen.model, draws, chosen.convergence, len(cells), _comparison(candidates, chosen))


def sample_by_nuts(
    fit: MixturePosterior,
    cells: Cells,
    encoding: Encoding,
    rng: np.random.Generator,
    settings: Mapping[str, Any] | None,
) -> MixturePosterior:
    """The same posterior by PyMC's NUTS. Chains start at draws of `fit`, because NUTS cannot leave a poor mode."""
    from bayesad.models.pymc.mixture import sample_mixture

    draws, convergence = sample_mixture(fit.model, cells, encoding, fit.draws, rng, settings)
    return replace(fit, draws=draws.relabelled(0), convergence=convergence, exact=None)
