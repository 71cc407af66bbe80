"""A `ContaminationMixture` that is given to a detector answers with its own posterior. Its score is the log odds."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit, logsumexp

from bayesad.errors import ConvergenceWarning, warn
from bayesad.models.mixture.contamination import ContaminationMixture
from bayesad.randomness import sample_rows
from bayesad.records import saved_as
from bayesad.scorers.builtin.bayesian import in_original_units, require_sampleable, sample_model
from bayesad.scorers.mixtures import MAX_ENTRIES
from bayesad.scorers.protocol import SampledPosterior
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.mixture import Mixture
from bayesad.stats.sampling.convergence import Convergence
from bayesad.tables.encoding import Encoding

MAX_DRAWS = 400
MAX_COMPARED_ROWS = 2000
CHUNK_ROWS = 512


def _log_odds_of_mean(log_odds: np.ndarray) -> np.ndarray:
    """Return the log odds of the mean probability over the first axis, without rounding a sure one to 1."""
    return logsumexp(log_expit(log_odds), axis=0) - logsumexp(log_expit(-log_odds), axis=0)


@saved_as("scorer/contamination_odds")
@dataclass(frozen=True)
class ContaminationOdds:
    """The posterior log odds of an anomaly under a contamination mixture.

    `mixture` holds some posterior draws one after another. The first `n_normal` components of each are F0.
    """

    mixture: Mixture
    n_components: int
    n_normal: int
    convergence: Convergence

    @property
    def normal(self) -> Mixture:
        """The posterior predictive of F0."""
        mixture = self.mixture
        is_normal = np.arange(len(mixture.weights)) % self.n_components < self.n_normal
        return mixture.only(is_normal)

    def by_draw(self, cells: Cells) -> np.ndarray:
        """Return the (draws, rows) log odds."""
        log_joint = self.mixture.rounded_log_joint(cells.numbers_only()).reshape(-1, self.n_components, len(cells))
        return logsumexp(log_joint[:, self.n_normal :], axis=1) - logsumexp(log_joint[:, : self.n_normal], axis=1)

    def score(self, cells: Cells) -> np.ndarray:
        chunks = (cells[start : start + CHUNK_ROWS] for start in range(0, len(cells), CHUNK_ROWS))
        return np.concatenate([[], *(_log_odds_of_mean(self.by_draw(chunk)) for chunk in chunks)])


@dataclass(frozen=True)
class CustomOdds:
    """The posterior log odds of an anomaly under a contamination mixture that is written in PyMC."""

    posterior: Any
    encoding: Encoding

    def by_draw(self, cells: Cells) -> np.ndarray:
        parts = self.posterior.by_draw(in_original_units(cells, self.encoding), MAX_DRAWS)
        return np.hstack([logit(rates) + anomalous - normal for normal, anomalous, rates in parts])

    def score(self, cells: Cells) -> np.ndarray:
        return _log_odds_of_mean(self.by_draw(cells))


def sample_posterior(
    model: ContaminationMixture, encoding: Encoding, cells: Cells, rng: np.random.Generator
) -> SampledPosterior:
    scorer: ContaminationOdds | CustomOdds
    if model.is_custom:
        posterior = model._sample_custom(in_original_units(cells, encoding), rng)
        scorer = CustomOdds(posterior, encoding)
        rates = posterior.flat["p"]
        convergence = posterior.convergence
    else:
        require_sampleable(model, encoding)
        fit, restore = sample_model(model, encoding, cells, rng, None)
        rates = fit.draws.rates
        convergence = fit.convergence
        n_components = fit.draws.weights.shape[1]
        if not convergence.met:
            warn(f"{type(model).__name__} has {convergence}.", ConvergenceWarning)
        n_draws = int(np.clip(4 * MAX_ENTRIES // (n_components * cells.n_numbers**2), 1, MAX_DRAWS))
        draws = fit.draws.thinned(n_draws)
        mixture = restore(replace(draws.pooled(), weights=draws.weights.ravel()))
        scorer = ContaminationOdds(mixture, n_components, draws.n_normal, convergence)
    chances = expit(scorer.by_draw(cells[sample_rows(len(cells), MAX_COMPARED_ROWS, rng)]))
    return SampledPosterior(scorer, chances, rates[sample_rows(len(rates), 1000, rng)], convergence.ess)
