"""A row's score with the surprise of its texts, events and photographs added to it."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from bayesad.records import saved_as
from bayesad.scorers.protocol import CellScorer, Fitter
from bayesad.stats.cells import Cells


@saved_as("scorer/with_oddness")
@dataclass(frozen=True)
class WithOddness:
    """The score of the other columns, plus the surprise of the one-sided coordinates that `places` marks.

    Each of those adds minus the log of its Gaussian upper tail. An empty one adds 1, which is the mean of that. `unit`
    converts the score of the `others` to nats.
    """

    others: CellScorer | None
    places: np.ndarray
    unit: float

    def score(self, cells: Cells) -> np.ndarray:
        surprise = np.nan_to_num(-log_ndtr(-cells.values[:, self.places]), nan=1.0).sum(axis=1)
        if not self.others:
            return surprise
        return surprise + self.unit * np.nan_to_num(self.others.score(cells.of_columns(~self.places)))


def with_oddness(fitter: Fitter | None, places: np.ndarray, in_nats: bool) -> Fitter:
    """Return a fitter of `WithOddness`, given the `fitter` of the other columns, or None if there are none."""

    def fit(cells: Cells, clean: bool, rng: np.random.Generator) -> CellScorer:
        if fitter is None:
            return WithOddness(None, places, 1.0)
        rest = cells.of_columns(~places)
        rest = rest[~rest.is_blank()]
        others = fitter(rest, clean, rng)
        # Scores in nats are taken as exponential, whose 90% quantile lies log(5) above its median.
        spread = np.log(5) if in_nats else np.ptp(np.quantile(others.score(rest[:1000]), [0.5, 0.9]))
        return WithOddness(others, places, float(np.log(5) / spread) if spread > 0 else 1.0)

    return fit
