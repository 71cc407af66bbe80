"""The recording errors that would explain wrong cells: a factor, or an exchange with another cell of the row."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.posterior.cells.model import Verdicts
from bayesad.posterior.cells.slips import Slips
from bayesad.tables.panel.entries import Entries

# A slip is sought from these log odds. Two cells may be exchanged if both are FAR deviations out, and would not be.
PROBABLE = -0.5
FAR = 3.0


class SlipCauses(NamedTuple):
    """For each entry, a factor or 1, and the series that it may be exchanged with or -1."""

    factors: np.ndarray
    partners: np.ndarray

    @classmethod
    def of(cls, entries: Entries, own: Verdicts, most: int) -> Self:
        """Exchanges are sought for the `most` oddest cells of each row."""
        factors = np.ones(len(entries))
        partners = np.full(len(entries), -1)
        odd = np.flatnonzero(own.by_itself >= PROBABLE)
        departures = (entries.standard - own.centre) / own.deviation
        factors[odd] = Slips().likely_factors(entries[odd], own.centre[odd], own.deviation[odd])
        far = np.flatnonzero(np.abs(departures) > FAR)
        if len(far) < 2:
            return cls(factors, partners)
        listed = pd.DataFrame({"row": entries.row[far], "cell": far, "odds": own.by_itself[far]})
        oddest = listed[listed["odds"] >= PROBABLE].sort_values("odds").groupby("row").tail(most)
        cells, others = oddest.merge(listed, on="row")[["cell_x", "cell_y"]].to_numpy().T
        theirs, ours = (
            (entries[place].forward(entries.value[source]) - own.centre[place]) / own.deviation[place]
            for place, source in [(others, cells), (cells, others)]
        )
        fits = np.flatnonzero((np.abs(theirs) < FAR) & (np.abs(ours) < FAR) & (cells != others))
        # The pair that gains most is written last.
        fits = fits[np.argsort((np.minimum(departures[others] ** 2, 50) - theirs**2 - ours**2)[fits])]
        partners[cells[fits]] = entries.series[others[fits]]
        return cls(factors, partners)
