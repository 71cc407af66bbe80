"""The models that a selection compares, and the search that runs longer those which could change the choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesad.models import ContaminationMixture, GaussianMixture, Regression, StudentMixture
from bayesad.stats.gibbs.chains import MAX_COLLAPSED_ROWS
from bayesad.stats.gibbs.search import FIRST_BATCH, simplest_adequate
from bayesad.stats.glm.families import FAMILIES
from bayesad.stats.sampling.criteria import Criterion
from bayesad.workers import run_tasks

MAX_COMPONENTS = 8
# The sweeps of a first fit and of a longer one. A small table can afford more at first.
SWEEPS_IF_SMALL = (13_500, 32_000)
SWEEPS = (1500, 32_000)
# A criterion is taken to lie within this many of its Monte Carlo errors.
ERRORS = 3.0
# A contender's Monte Carlo error may be this share of the standard error of its difference.
PRECISION = 0.2


@dataclass(frozen=True)
class Family:
    """A kind of mixture or, if it has a `likelihood`, of regression."""

    student: bool = False
    covariance: str = ""
    contaminated: bool = False
    unskew: bool = False
    likelihood: str = ""

    def model(self, k: int, sweeps: int, seed: int) -> Any:
        settings: dict[str, Any] = {"max_sweeps": sweeps, "random_state": seed}
        kind = StudentMixture if self.student else GaussianMixture
        normal = (
            Regression(self.likelihood, random_state=seed)
            if self.likelihood
            else kind(k, self.covariance, unskew=self.unskew, **settings)
        )
        return ContaminationMixture(normal, **settings) if self.contaminated else normal

    def __str__(self) -> str:
        title = FAMILIES[self.likelihood or ("student" if self.student else "gaussian")].title
        words = [title, "diagonal" * (self.covariance == "diag"), "log scale" * self.unskew]
        return ", ".join(filter(None, [*words, "contaminated" * self.contaminated]))


@dataclass(frozen=True, eq=False)
class Candidate:
    family: Family
    n_components: int
    model: Any
    waic: Criterion
    loo: Criterion
    bic: float
    was_extended: bool

    @property
    def name(self) -> str:
        return str(self.family) if self.family.likelihood else f"{self.family}, K={self.n_components}"

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters_

    @property
    def is_converged(self) -> bool:
        return self.model.convergence_.met

    @property
    def is_settled(self) -> bool:
        return self.is_converged or self.was_extended or bool(self.family.likelihood)

    @property
    def is_eligible(self) -> bool:
        return bool(self.family.likelihood or self.model.comparison_["eligible"].item())


def deciding(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that can be chosen, or be the best: eligible, converged, and precise beside the surest good model."""
    converged = [own for own in candidates if own.is_eligible and own.is_converged] or list(candidates)
    anchor = min(converged, key=lambda own: own.waic.deviance + ERRORS * own.waic.monte_carlo_error).waic

    def is_precise(own: Criterion) -> bool:
        error = own.error_of_difference(anchor)
        noise = own.monte_carlo_error
        is_beaten = own.deviance - anchor.deviance - ERRORS * noise > error
        return own is anchor or is_beaten or noise <= max(PRECISION * error, 1)

    return [own for own in converged if is_precise(own.waic)]


def best_of(candidates: Sequence[Candidate], criterion: str = "waic") -> Candidate:
    return min(deciding(candidates), key=lambda own: getattr(own, criterion).deviance)


def could_change_choice(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The other eligible models that might prove simpler and adequate, or too much better than the choice."""
    chosen = simplest_adequate(ranked := deciding(candidates))
    best = best_of(candidates)

    def could(own: Candidate) -> bool:
        least = own.waic.deviance - ERRORS * own.waic.monte_carlo_error
        is_simpler = (own.n_parameters, least) < (chosen.n_parameters, chosen.waic.deviance)
        is_adequate = least - best.waic.deviance <= own.waic.error_of_difference(best.waic)
        return (is_simpler and is_adequate) or chosen.waic.deviance - least > chosen.waic.error_of_difference(own.waic)

    return [own for own in candidates if own.is_eligible and own not in ranked and could(own)]


@dataclass(frozen=True)
class Search:
    """`columns` gives a regression the names of its response, and of any entity, exposure or trials."""

    families: list[Family]
    table: pd.DataFrame
    columns: dict[str, Any]
    seed: int
    n_jobs: int | None

    def _fit(self, family: Family, k: int, is_extended: bool) -> Candidate:
        sweeps = (SWEEPS_IF_SMALL if len(self.table) <= MAX_COLLAPSED_ROWS else SWEEPS)[is_extended]
        model = family.model(k, sweeps, self.seed).fit(self.table, **(self.columns if family.likelihood else {}))
        rows = None if family.likelihood else self.table
        return Candidate(family, k, model, model.waic(rows), model.loo(rows), model.bic(rows), is_extended)

    def _fit_all(self, tasks: list[tuple[Family, int, bool]]) -> list[Candidate]:
        return run_tasks(lambda task: self._fit(*task), tasks, self.n_jobs, "Comparing models")

    def run(self, counts: list[int] | None) -> list[Candidate]:
        """K grows while the choice has the largest, unless the values to try are given."""
        largest = 0 if counts else max(min(MAX_COMPONENTS, len(self.table) // 5), 1)
        counts = counts or list(range(1, min(FIRST_BATCH, largest) + 1))
        candidates = self._fit_all(
            [(own, k, False) for own in self.families for k in ([1] if own.likelihood else counts)]
        )
        while True:
            k = max(own.n_components for own in candidates)
            if pending := [own for own in could_change_choice(candidates) if not own.is_settled]:
                longer = {
                    own.name: own for own in self._fit_all([(own.family, own.n_components, True) for own in pending])
                }
                candidates = [longer.get(own.name, own) for own in candidates]
            elif 1 < k < largest and simplest_adequate(deciding(candidates)).n_components == k:
                candidates += self._fit_all([(own, k + 1, False) for own in self.families if not own.likelihood])
            else:
                return candidates
