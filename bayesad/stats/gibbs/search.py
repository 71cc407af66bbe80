"""The search over the number of components K, by WAIC and the one-standard-error rule."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Protocol

from bayesad.stats.sampling.criteria import Criterion

# This many values of K are always compared. Past them, K grows only while the largest so far is the choice.
FIRST_BATCH = 3
# A smaller difference in deviance is no evidence (Burnham and Anderson, 2002). Between nested models its standard error
# is also too small (Sivula and others, 2020), and a choice on that alone would rest on Monte Carlo error.
NEGLIGIBLE_DEVIANCE = 4.0


class ComparableFit(Protocol):
    """A fitted model. It is settled once its chains have converged, or have used up their sweeps."""

    @property
    def n_components(self) -> int: ...
    @property
    def n_parameters(self) -> int: ...
    @property
    def waic(self) -> Criterion: ...
    @property
    def is_eligible(self) -> bool: ...
    @property
    def is_settled(self) -> bool: ...


def tolerance(estimate: Criterion, best: Criterion) -> float:
    """Return by how much a model's deviance may exceed the best one's, and the two still count as equally good."""
    return max(estimate.error_of_difference(best), NEGLIGIBLE_DEVIANCE)


def is_adequate(estimate: Criterion, best: Criterion) -> bool:
    return estimate.deviance - best.deviance <= tolerance(estimate, best)


def simplest_adequate[C: ComparableFit](candidates: Sequence[C], criterion: str = "waic") -> C:
    """The eligible model with the fewest parameters that is within the tolerance of the best."""
    eligible = [candidate for candidate in candidates if candidate.is_eligible] or candidates
    criterion_of = attrgetter(criterion)
    best = min(map(criterion_of, eligible), key=attrgetter("deviance"))
    adequate = [candidate for candidate in eligible if is_adequate(criterion_of(candidate), best)]
    return min(adequate, key=lambda candidate: (candidate.n_parameters, candidate.waic.deviance))


def _wins_clearly(larger: ComparableFit, candidates: Sequence[ComparableFit]) -> bool:
    """Return whether `larger` beats the models with one component fewer by over two standard errors of WAIC."""
    smaller = [candidate.waic for candidate in candidates if candidate.n_components == larger.n_components - 1]
    return all(waic.deviance - larger.waic.deviance > 2 * larger.waic.error_of_difference(waic) for waic in smaller)


def search_components[C: ComparableFit](
    fit: Callable[[Sequence[int]], list[C]],
    run_longer: Callable[[C], C],
    counts: Sequence[int],
) -> tuple[list[C], C]:
    """Return all the candidates that were fitted, and the one chosen among them.

    `fit` takes some of the `counts` of components, and gives each of those models a short run. Only the chosen model is
    then run until it is settled, which may change the choice.
    """
    candidates = fit(counts[:FIRST_BATCH])
    n_tried = min(FIRST_BATCH, len(counts))
    while True:
        chosen = simplest_adequate(candidates)
        may_grow = n_tried < len(counts) and chosen.n_components == counts[n_tried - 1]
        if may_grow and (chosen.is_settled or _wins_clearly(chosen, candidates)):
            candidates += fit([counts[n_tried]])
            n_tried += 1
        elif not chosen.is_settled:
            candidates = [run_longer(candidate) if candidate is chosen else candidate for candidate in candidates]
        else:
            return candidates, chosen
