"""Several scorers as one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesad.records import saved_as
from bayesad.scorers.protocol import CellScorer, Fitter
from bayesad.stats.cells import Cells

SAMPLE_ROWS = 1000


@saved_as("scorer/ensemble")
@dataclass(frozen=True)
class Ensemble:
    """The mean of the members' standardised scores, taken on the arcsinh scale so that no long tail dominates."""

    members: tuple[CellScorer, ...]
    centres: np.ndarray
    units: np.ndarray

    def score(self, cells: Cells) -> np.ndarray:
        standardised = [
            (member.score(cells) - centre) / unit
            for member, centre, unit in zip(self.members, self.centres, self.units, strict=True)
        ]
        return np.sinh(np.mean([np.arcsinh(scores) for scores in standardised], axis=0))


def ensemble_of(fitters: Sequence[Fitter]) -> Fitter:
    def fit(cells: Cells, clean: bool, rng: np.random.Generator) -> CellScorer:
        members = tuple(fitter(cells, clean, rng) for fitter in fitters)
        scores = [member.score(cells[:SAMPLE_ROWS]) for member in members]
        low, median, high = np.quantile(scores, [0.1, 0.5, 0.9], axis=1)
        return Ensemble(members, median, np.where(high > low, high - low, 1))

    return fit
