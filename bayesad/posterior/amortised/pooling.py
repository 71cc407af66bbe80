"""The second stage of the network, which looks at all of a table's rows together.

One table has one kind of F1, so sure errors in some rows make hidden anomalies in the others less probable. This stage
also says how strongly the rows' labels are correlated, which gives the posterior of p.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesad.posterior.amortised import network

# Past the knots the map has slope 1, as far as these log odds.
ENDS = np.array([-1e3, 1e9])
# At these log odds a row's loading is halfway between that of improbable rows and that of probable ones.
TURN = -2.0
# The rows' first log odds are summarised by their counts at these values.
BINS = np.linspace(-11, 11, 45)
# The statistics of the whole table that this stage sees. With more, it would overfit the real tables in training.
OF_TABLE = (
    *("rows", "few rows", "columns", "context", "modelled", "measured", "chance of a tie", "rounded", "wide gaps"),
    *("Student over contaminated", "two over one", "best over two, a row", "best: outer misfit", "best: inner misfit"),
    *("contaminated over Gaussian", "Student over contaminated, a row", "tail weight", "skew", "lesser reach"),
)


def counts_in_bins(odds: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Count the rows at `BINS` by linear binning, so that a slight change in a row's log odds changes little."""
    places = np.interp(odds, BINS, np.arange(len(BINS)))
    below = np.minimum(places.astype(int), len(BINS) - 2)
    upper_shares = places - below
    counts = np.bincount(below, weights * (1 - upper_shares), len(BINS))
    return counts + np.bincount(below + 1, weights * upper_shares, len(BINS))


def pooled_statistics(by_table: dict[str, float], counts: np.ndarray, is_alone: bool) -> dict[str, float]:
    """Return the second stage's inputs: some statistics of the table, and smooth summaries of the binned `counts`."""
    statistics = {name: by_table.get(name, 0) for name in OF_TABLE}
    for level in -4, -2, 0, 2, 4:
        count = expit(2 * (BINS - level)) @ counts
        statistics[f"count above {level}"] = np.log1p(min(count, 300))
        statistics[f"share above {level}"] = np.sqrt(count / counts.sum())
    return statistics | {"alone": is_alone, "mean": np.log(expit(BINS) @ counts / counts.sum() + 1e-4)}


def loadings_at(odds: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the loading at each log odds, between `low` for improbable rows and `high` for probable ones."""
    return low + (high - low) * expit(odds - TURN)


class Pooled(NamedTuple):
    """The second stage's answer for one table.

    Attributes
    ----------
    scale : (2, knots) the map from first to final log odds
    loadings : the loadings of improbable and of probable rows on their shared factor
    plain : the probability that F0 is Gaussian clusters
    """

    scale: np.ndarray
    loadings: np.ndarray
    plain: float

    @classmethod
    def of(cls, by_table: dict[str, float], odds: np.ndarray, is_alone: bool, weights: network.Weights) -> Self:
        statistics = pooled_statistics(by_table, counts_in_bins(odds), is_alone)
        inputs = network.as_inputs(weights["pooled inputs"], statistics)
        heights, loadings, plain_odds = network.pooled_outputs(weights, inputs)
        knots = network.STAGE_KNOTS
        shifts = (heights - knots)[[0, -1]]
        scale = np.array([np.insert(ENDS, 1, knots), np.insert(ENDS + shifts, 1, heights)])
        return cls(scale, loadings, float(expit(plain_odds)))
