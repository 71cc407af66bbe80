"""The second stage of the network, which looks at all of a table's rows together.

One table has one kind of F1, so sure errors in some rows make hidden anomalies in the others less probable. This stage
also says how far the rows' labels rise and fall together, which gives the posterior of p.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesad.posterior.amortised import network

# Past the knots the map has slope 1, as far as these log odds.
ENDS = np.array([-1e3, 1e9])
# The loading passes from that of improbable rows to that of probable ones about these log odds.
TURN = -2.0
BINS = np.linspace(-11, 11, 45)
# With more of a table's statistics than these, this stage would learn the real tables by heart.
OF_TABLE = (
    *("rows", "few rows", "columns", "context", "modelled", "measured", "chance of a tie", "rounded", "wide gaps"),
    *("Student over contaminated", "two over one", "best over two, a row", "best: outer misfit", "best: inner misfit"),
    *("contaminated over Gaussian", "Student over contaminated, a row", "tail weight", "skew", "lesser reach"),
)


def counts_in_bins(odds: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Each row is shared between its two nearest `BINS`, so that a slight change in its log odds changes little."""
    places = np.interp(odds, BINS, np.arange(len(BINS)))
    below = np.minimum(places.astype(int), len(BINS) - 2)
    upper_shares = places - below
    counts = np.bincount(below, weights * (1 - upper_shares), len(BINS))
    return counts + np.bincount(below + 1, weights * upper_shares, len(BINS))


def pooled_statistics(by_table: dict[str, float], counts: np.ndarray, is_alone: bool) -> dict[str, float]:
    """Some of the table's statistics, with smooth summaries of how many rows have each first log odds in `BINS`."""
    found = {name: by_table.get(name, 0) for name in OF_TABLE}
    for level in -4, -2, 0, 2, 4:
        count = expit(2 * (BINS - level)) @ counts
        found[f"count above {level}"] = np.log1p(min(count, 300))
        found[f"share above {level}"] = np.sqrt(count / counts.sum())
    return found | {"alone": is_alone, "mean": np.log(expit(BINS) @ counts / counts.sum() + 1e-4)}


def loadings_at(odds: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """From the loadings of improbable and of probable rows."""
    return low + (high - low) * expit(odds - TURN)


class Pooled(NamedTuple):
    """The (2, knots) map from first to final log odds, the two loadings, and the probability that F0 is plain."""

    scale: np.ndarray
    loadings: np.ndarray
    plain: float

    @classmethod
    def of(cls, by_table: dict[str, float], odds: np.ndarray, is_alone: bool, weights: network.Weights) -> Self:
        inputs = network.as_inputs(
            weights["pooled inputs"], pooled_statistics(by_table, counts_in_bins(odds), is_alone)
        )
        heights, loadings, plain_odds = network.pooled_outputs(weights, inputs)
        knots = network.STAGE_KNOTS
        shifts = (heights - knots)[[0, -1]]
        scale = np.array([np.insert(ENDS, 1, knots), np.insert(ENDS + shifts, 1, heights)])
        return cls(scale, loadings, float(expit(plain_odds)))
