"""How nearly a table's bulk is made of Gaussian clusters, which decides how far its Gaussian fit is trusted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import chdtri, ndtri

from bayesad.inference.mixture.mixture import Components
from bayesad.preprocessing.cells import Cells
from bayesad.preprocessing.spread import column_quantiles
from bayesad.scorers.mixtures import fit_clusters

MAX_ROWS = 5000
FLOOR = 0.03
BULK = np.array([0.15, 0.3, 0.5, 0.7, 0.85])
# The log ratio of the 90% to the 50% absolute deviation has this standard error for one Gaussian cell, and is this
# much higher for a Student-t with 5 degrees of freedom.
PEAK_ERROR, STUDENT_PEAK = 1.2, 0.125
# The lesser of two sides is lower than either by this, over the root of the number of cells.
LESSER_BIAS = 0.8
STUDENT_DISPERSION = 0.36


def _chance_of_tie(values: np.ndarray) -> float:
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return float(counts @ (counts - 1)) / max(int(counts.sum() * (counts.sum() - 1)), 1)


@dataclass(frozen=True)
class Shape:
    """The large clusters of some `rows` of a table.

    Attributes
    ----------
    core : the positions among `rows` of those that the clusters rest on
    residuals, steps : (rows, d) departures from the cluster, and (d,) rounding steps, in its standard deviations
    distances : (rows,) squared Mahalanobis distances from the cluster, NaN unless the row is complete
    ties : the mean over columns of the root of the chance that two cells are equal
    gain : nats a row that a finer mixture would add
    """

    clusters: Components
    rows: np.ndarray
    core: np.ndarray
    residuals: np.ndarray
    steps: np.ndarray
    distances: np.ndarray
    ties: float
    gain: float

    @classmethod
    def of(cls, cells: Cells, rng: np.random.Generator) -> Self:
        rows = np.arange(len(cells))[:: -(-len(cells) // MAX_ROWS)]
        cells = cells[rows].numbers_only()
        clusters, core, gain = fit_clusters(cells, rng)
        log_joint, distances, _ = clusters.log_joint(cells)
        owners = log_joint.argmax(axis=0)
        distances = np.where(cells.is_exact.all(axis=1), distances[owners, np.arange(len(cells))], np.nan)
        exact, used = np.where(cells.is_exact, cells.values, np.nan), cells.is_exact[core].sum(axis=0) > 1
        residuals = ((exact - clusters.means[owners]) / clusters.spreads[owners])[:, used]
        ties = np.mean([np.sqrt(_chance_of_tie(column)) for column in exact.T[used]] or [1])
        steps = (cells.steps / np.median(clusters.spreads, axis=0))[used]
        return cls(clusters, rows, core, residuals, steps, distances, float(ties), gain)

    def as_irregular(self) -> Self:
        """As flawed as a table can be, so that no Gaussian tail is trusted."""
        return replace(self, ties=1.0, gain=max(self.gain, 1.0))

    def regularity(self) -> dict[str, float]:
        """Ties, the bend of the normal quantile plot beyond its sampling noise, and the gain from finer structure."""
        quantiles, z = column_quantiles(self.residuals[self.core], BULK), ndtri(BULK)
        quantiles = quantiles - quantiles.mean(axis=0)
        explained = (z @ quantiles) ** 2 / np.maximum((z @ z) * (quantiles**2).sum(axis=0), 1e-18)
        bend = np.sqrt(np.maximum(1 - explained, 0)).mean() if explained.size else 1.0
        flaws = {
            "ties": np.log(self.ties + FLOOR),
            "misshape": np.log(max(bend - 0.6 / np.sqrt(len(self.core)), 0) + FLOOR),
            "structure": np.log1p(max(self.gain, 0) / 0.1),
        }
        # It is 1 for a table with none of the three, which they could not otherwise make near certain.
        return flaws | {"flawless": np.exp(2 * np.log(FLOOR) - sum(flaws.values()))}

    def peakedness(self, is_inlier: np.ndarray) -> dict[str, float]:
        """The log likelihood ratio of Student-t to Gaussian columns among the inliers, from their shoulders.

        Anomalies mostly lie to one side of a column and a heavy tail on both, so the lighter side is used.
        """
        residuals = self.residuals[is_inlier[self.rows]][:, self.steps < 0.5]
        # An even spread over each rounding interval keeps the quantiles off the steps.
        dither = (np.arange(len(residuals))[:, None] * 0.6180339887 % 1 - 0.5) * self.steps[self.steps < 0.5]
        residuals = (residuals + dither)[:, np.isfinite(residuals).sum(axis=0) > 3]
        if not residuals.size:
            return {"peakedness": 0.0}
        residuals = residuals - column_quantiles(residuals, [0.5])
        middle, shoulders = (
            column_quantiles(np.abs(residuals), [0.5])[0],
            np.abs(column_quantiles(residuals, [0.05, 0.95])),
        )
        ratios = (shoulders.min(axis=0) + 1e-9) / (middle + 1e-9) * ndtri(0.75) / ndtri(0.95)
        peak = np.clip(np.log(ratios) + LESSER_BIAS / np.sqrt(np.isfinite(residuals).sum(axis=0)), -0.5, 1).mean()
        log_ratio = (peak - STUDENT_PEAK / 2) * STUDENT_PEAK * np.isfinite(residuals).sum() / PEAK_ERROR**2
        return {"peakedness": float(np.clip(log_ratio, -24, 24))}

    def dispersion(self, is_inlier: np.ndarray) -> dict[str, float]:
        """How much wider the inliers' distances spread than a chi-square's, as they do if rows differ in scale."""
        distances, d = self.distances[is_inlier[self.rows] & ~np.isnan(self.distances)], self.residuals.shape[1]
        if len(distances) < 10 or not d:
            return {"dispersion": 0.0}
        (low, high), usual = np.quantile(distances, [0.2, 0.75]) + 1e-9, np.log(chdtri(d, 0.25) / chdtri(d, 0.8))
        # In standard errors, from halfway to what a multivariate t with 4 degrees of freedom gives.
        excess = (np.log(high / low) - usual - STUDENT_DISPERSION / 2) * np.sqrt(len(distances)) / (1.3 * usual)
        return {"dispersion": float(np.clip(excess, -3, 3))}
