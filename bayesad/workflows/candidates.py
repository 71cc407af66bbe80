"""The models that a selection compares, and a search that extends the chains of those that could change the choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesad.models import ContaminationMixture, GaussianMixture, Regression, StudentMixture
from bayesad.stats.gibbs.chains import MAX_COLLAPSED_ROWS
from bayesad.stats.gibbs.search import FIRST_BATCH, simplest_adequate, tolerance
from bayesad.stats.glm.families import FAMILIES
from bayesad.stats.sampling.criteria import Criterion
from bayesad.workers import run_tasks

MAX_COMPONENTS = 8
# Each pair has the most Gibbs sweeps of a first fit and of an extended one. A small table can afford more at first.
SWEEPS_IF_SMALL = (13_500, 32_000)
SWEEPS = (1500, 32_000)
# The collapsed moves of a small table cost the cube of its columns, so with more only the contenders get them.
MAX_SMALL_COLUMNS = 4
# A criterion's exact value is taken to lie within this many Monte Carlo standard errors of its estimate.
MCSE_MULTIPLE = 3.0
# A contender's Monte Carlo error may be at most this share of the standard error of its difference in WAIC.
MAX_MCSE_SHARE = 0.2
# A structure of covariance is dropped if its best WAIC is this many standard errors behind.
FAR_BEHIND = 3.0


@dataclass(frozen=True)
class ModelFamily:
    """A family of mixtures, for any number of components or, if it has a `likelihood`, a regression."""

    student: bool = False
    covariance: str = ""
    contaminated: bool = False
    unskew: bool = False
    likelihood: str = ""

    def model(self, k: int, sweeps: int, seed: int) -> Any:
        settings: dict[str, Any] = {"max_sweeps": sweeps, "random_state": seed}
        normal: Any
        if self.likelihood:
            normal = Regression(self.likelihood, random_state=seed)
        else:
            mixture = StudentMixture if self.student else GaussianMixture
            normal = mixture(k, self.covariance, unskew=self.unskew, **settings)
        return ContaminationMixture(normal, **settings) if self.contaminated else normal

    @property
    def is_probe(self) -> bool:
        return self.student and not (self.contaminated or self.likelihood)

    def has(self, k: int) -> bool:
        """Whether the family has a model of its own with k components. One tied component is a full one."""
        return k == 1 if self.likelihood else k > 1 or self.covariance != "tied"

    def __str__(self) -> str:
        title = FAMILIES[self.likelihood or ("student" if self.student else "gaussian")].title
        words = [title]
        if self.covariance not in ("", "full"):
            words.append("diagonal" if self.covariance == "diag" else self.covariance)
        if self.unskew:
            words.append("log scale")
        if self.contaminated:
            words.append("contaminated")
        return ", ".join(words)


@dataclass(frozen=True, eq=False)
class ComparedModel:
    """A fitted model and its information criteria. It `was_extended` if it was fitted again with longer chains."""

    family: ModelFamily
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
        """Whether longer chains are either not needed or not on offer."""
        return self.is_converged or self.was_extended or bool(self.family.likelihood)

    @property
    def is_eligible(self) -> bool:
        """Whether it may be chosen. A mixture may not if a normal component is small enough to be the anomalies."""
        return bool(self.family.likelihood or self.model.comparison_["eligible"].item())


def rankable(candidates: Sequence[ComparedModel]) -> list[ComparedModel]:
    """Return the models that take part in the choice: those that are eligible, converged and precise enough.

    Precision is judged against an anchor, the model with the lowest upper bound on its WAIC. A model passes if its
    Monte Carlo error is small, or if it loses to the anchor in spite of that error.
    """
    converged = [fit for fit in candidates if fit.is_eligible and fit.is_converged] or list(candidates)
    anchor = min(converged, key=lambda fit: fit.waic.deviance + MCSE_MULTIPLE * fit.waic.monte_carlo_error).waic

    def is_precise(waic: Criterion) -> bool:
        standard_error = tolerance(waic, anchor)
        mcse = waic.monte_carlo_error
        is_beaten = waic.deviance - anchor.deviance - MCSE_MULTIPLE * mcse > standard_error
        return waic is anchor or is_beaten or mcse <= max(MAX_MCSE_SHARE * standard_error, 1)

    return [fit for fit in converged if is_precise(fit.waic)]


def best_of(candidates: Sequence[ComparedModel], criterion: str = "waic") -> ComparedModel:
    return min(rankable(candidates), key=lambda fit: getattr(fit, criterion).deviance)


def could_change_choice(candidates: Sequence[ComparedModel]) -> list[ComparedModel]:
    """Return the eligible models that are not ranked, but that longer chains might show to change the choice.

    Within its Monte Carlo error, such a model may be simpler and adequate, or beat the choice by more than one standard
    error.
    """
    ranked = rankable(candidates)
    chosen = simplest_adequate(ranked)
    best = best_of(candidates)

    def could_win(rival: ComparedModel) -> bool:
        lower_bound = rival.waic.deviance - MCSE_MULTIPLE * rival.waic.monte_carlo_error
        is_simpler = (rival.n_parameters, lower_bound) < (chosen.n_parameters, chosen.waic.deviance)
        is_adequate = lower_bound - best.waic.deviance <= tolerance(rival.waic, best.waic)
        beats_choice = chosen.waic.deviance - lower_bound > tolerance(chosen.waic, rival.waic)
        return (is_simpler and is_adequate) or beats_choice

    return [rival for rival in candidates if rival.is_eligible and rival not in ranked and could_win(rival)]


@dataclass(frozen=True)
class Search:
    """A search over model families and numbers of components K.

    `columns` gives a regression the names of its response, and of any entity, exposure or trials.
    """

    families: list[ModelFamily]
    table: pd.DataFrame
    columns: dict[str, Any]
    seed: int
    n_jobs: int | None

    def _fit(self, family: ModelFamily, k: int, is_extended: bool) -> ComparedModel:
        is_small = len(self.table) <= MAX_COLLAPSED_ROWS and self.table.shape[1] <= MAX_SMALL_COLUMNS
        sweeps = (SWEEPS_IF_SMALL if is_small else SWEEPS)[is_extended]
        model = family.model(k, sweeps, self.seed).fit(self.table, **(self.columns if family.likelihood else {}))
        rows = None if family.likelihood else self.table
        return ComparedModel(
            family=family,
            n_components=k,
            model=model,
            waic=model.waic(rows),
            loo=model.loo(rows),
            bic=model.bic(rows),
            was_extended=is_extended,
        )

    def _fit_all(self, tasks: list[tuple[ModelFamily, int]], is_extended: bool = False) -> list[ComparedModel]:
        return run_tasks(lambda task: self._fit(*task, is_extended), tasks, self.n_jobs, "Comparing models")

    def _promising(self, probes: list[ComparedModel]) -> list[ModelFamily]:
        """Return the families whose structure of covariance has not already lost by far."""
        best = min((probe.waic for probe in probes), key=lambda waic: waic.deviance, default=None)
        structures = {
            probe.family.covariance
            for probe in probes
            if best and probe.waic.deviance - best.deviance <= FAR_BEHIND * tolerance(probe.waic, best)
        }
        return [family for family in self.families if family.likelihood or family.covariance in structures]

    def run(self, counts: list[int] | None) -> list[ComparedModel]:
        """Fit the families for each K in `counts`. By default, K grows while the choice has the largest so far.

        Each structure of covariance is first tried with Student-t components, which outliers distort least. Only those
        structures that stay in contention get their other families.
        """
        max_k = 0 if counts else max(min(MAX_COMPONENTS, len(self.table) // 5), 1)
        counts = counts or list(range(1, min(FIRST_BATCH, max_k) + 1))

        def tasks(families: list[ModelFamily]) -> list[tuple[ModelFamily, int]]:
            return [(family, k) for family in families for k in ([1] if family.likelihood else counts) if family.has(k)]

        candidates = self._fit_all(tasks([family for family in self.families if family.is_probe]))
        families = self._promising(candidates)
        candidates += self._fit_all(tasks([family for family in families if not family.is_probe]))
        while True:
            k = max(candidate.n_components for candidate in candidates)
            unsettled = [rival for rival in could_change_choice(candidates) if not rival.is_settled]
            if unsettled:
                refits = self._fit_all([(rival.family, rival.n_components) for rival in unsettled], is_extended=True)
                by_name = {refit.name: refit for refit in refits}
                candidates = [by_name.get(candidate.name, candidate) for candidate in candidates]
            elif 1 < k < max_k and simplest_adequate(rankable(candidates)).n_components == k:
                candidates += self._fit_all([(family, k + 1) for family in families if family.has(k + 1)])
            else:
                return candidates
