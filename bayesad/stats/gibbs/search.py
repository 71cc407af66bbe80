"""The search over the number of components K, by WAIC and the one-standard-error rule."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Protocol

from bayesad.stats.sampling.criteria import Criterion

# This many values of K are always compared. Past them, K grows only while the largest so far is the choice.
FIRST_BATCH = 3


class Candidate(Protocol):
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


def simplest_adequate[C: Candidate](candidates: Sequence[C], criterion: str = "waic") -> C:
    """The eligible model with the fewest parameters that is within one standard error of the best."""
    eligible = [own for own in candidates if own.is_eligible] or candidates
    value = attrgetter(criterion)
    best = min(map(value, eligible), key=attrgetter("deviance"))
    adequate = (own for own in eligible if value(own).deviance - best.deviance <= value(own).error_of_difference(best))
    return min(adequate, key=lambda own: (own.n_parameters, own.waic.deviance))


def _wins_clearly(larger: Candidate, candidates: Sequence[Candidate]) -> bool:
    """Whether its lead over the models with one component fewer is too great to be Monte Carlo error."""
    smaller = [own.waic for own in candidates if own.n_components == larger.n_components - 1]
    return all(own.deviance - larger.waic.deviance > 2 * larger.waic.error_of_difference(own) for own in smaller)


def search_components[C: Candidate](
    fit: Callable[[Sequence[int]], list[C]],
    run_longer: Callable[[C], C],
    counts: Sequence[int],
) -> tuple[list[C], C]:
    """All the candidates that were fitted, and the choice among them.

    `fit` gives the models with some of the `counts` of components a short run. Only the one that is chosen is then run
    until it is settled, which may change the choice.
    """
    candidates = fit(counts[:FIRST_BATCH])
    tried = min(FIRST_BATCH, len(counts))
    while True:
        chosen = simplest_adequate(candidates)
        may_grow = tried < len(counts) and chosen.n_components == counts[tried - 1]
        if may_grow and (chosen.is_settled or _wins_clearly(chosen, candidates)):
            candidates += fit([counts[tried]])
            tried += 1
        elif not chosen.is_settled:
            candidates = [run_longer(own) if own is chosen else own for own in candidates]
        else:
            return candidates, chosen
