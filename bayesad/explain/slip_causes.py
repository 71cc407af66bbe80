"""The recording errors that would explain wrong cells: a factor, or an exchange with another cell of the row."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.posterior.cells.model import Verdicts
from bayesad.posterior.cells.slips import Slips
from bayesad.tables.panel.entries import Entries

# A slip is sought for a cell whose log odds of being wrong reach this.
PROBABLE = -0.5
# Two cells may be exchanged if both are this many deviations out, and neither would be in the place of the other.
FAR = 3.0


class SlipCauses(NamedTuple):
    """For each entry, the factor by which it may be wrong, or 1, and the series it may be exchanged with, or -1."""

    factors: np.ndarray
    partners: np.ndarray

    @classmethod
    def of(cls, entries: Entries, verdicts: Verdicts, most: int) -> Self:
        """Find the likely slips. Exchanges are sought only for the `most` oddest cells of each row."""
        factors = np.ones(len(entries))
        partners = np.full(len(entries), -1)
        odd = np.flatnonzero(verdicts.by_itself >= PROBABLE)
        departures = (entries.standard - verdicts.centre) / verdicts.deviation
        factors[odd] = Slips().likely_factors(entries[odd], verdicts.centre[odd], verdicts.deviation[odd])
        far = np.flatnonzero(np.abs(departures) > FAR)
        if len(far) < 2:
            return cls(factors, partners)
        listed = pd.DataFrame({"row": entries.row[far], "cell": far, "odds": verdicts.by_itself[far]})
        oddest = listed[listed["odds"] >= PROBABLE].sort_values("odds").groupby("row").tail(most)
        cells, others = oddest.merge(listed, on="row")[["cell_x", "cell_y"]].to_numpy().T

        def departures_if_moved(source: np.ndarray, target: np.ndarray) -> np.ndarray:
            return (entries[target].forward(entries.value[source]) - verdicts.centre[target]) / verdicts.deviation[
                target
            ]

        theirs = departures_if_moved(cells, others)
        ours = departures_if_moved(others, cells)
        fits = np.flatnonzero((np.abs(theirs) < FAR) & (np.abs(ours) < FAR) & (cells != others))
        # The pair that gains most is written last, and so is the one that stays.
        gains = np.minimum(departures[others] ** 2, 50) - theirs**2 - ours**2
        fits = fits[np.argsort(gains[fits])]
        partners[cells[fits]] = entries.series[others[fits]]
        return cls(factors, partners)
