"""Each machine's own baseline, partly pooled: it starts from the fleet's, and is learnt from its first rows."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.linalg import eigh

from bayesad.records import saved_as
from bayesad.streams.forecasting.autoregression import lag_one_correlations

# Learning stops after this many independent rows, so that slow wear does not pass for the machine's own level.
LEARNT = 25.0


@saved_as("fleet")
class Fleet(NamedTuple):
    """Levels are `centre` plus a machine's offset plus noise.

    Attributes
    ----------
    axes, loadings : (d, d) to and from coordinates in which the noise is white and the offsets are independent
    between : (d,) the offsets' variances there
    memory : how many rows are worth one independent row
    """

    centre: np.ndarray
    axes: np.ndarray
    loadings: np.ndarray
    between: np.ndarray
    memory: float
    learnt: float = LEARNT

    @classmethod
    def fit(cls, rows: np.ndarray, entity: np.ndarray) -> Self:
        """From complete rows. With few machines, their offsets' correlations are shrunk and their spread is widened."""
        groups = pd.DataFrame(rows).groupby(entity)
        d = rows.shape[1]
        means = groups.mean().to_numpy()
        within = rows - groups.transform("mean").to_numpy()
        m = len(means)
        noise = within.T @ within / max(len(rows) - len(means), 1)
        noise = 0.97 * noise + np.diag(0.03 * noise.diagonal() + 1e-6)
        carried = np.clip(lag_one_correlations(within), 0, 0.97)
        memory = float(np.mean((1 + carried) / (1 - carried)))
        offsets = (means - means.mean(axis=0)).T @ (means - means.mean(axis=0)) / max(m - 1, 1)
        shrinkage = d / (d + 2 * m) if m < 3 * d else 0.05
        offsets = ((1 - shrinkage) * offsets + shrinkage * np.diag(offsets.diagonal())) * (1 + 4 / m)
        between, axes = eigh(offsets + noise * 4 / m**2, noise)
        between = np.maximum(between - memory * np.mean(1 / groups.size()), between / 5)
        return cls(means.mean(axis=0), axes, np.linalg.inv(axes), between, memory)

    def at_rest(self) -> np.ndarray:
        """The (2, d) sums and counts of the rows that a baseline rests on."""
        return np.zeros((2, len(self.centre)))

    def _posterior(self, learnt: np.ndarray) -> tuple[np.ndarray, float]:
        sums, counts = learnt
        worth = counts.max() / (1 + (self.memory - 1) * counts.max() / (counts.max() + self.memory))
        doubts = self.between / (1 + worth * self.between)
        offset = (sums / np.maximum(counts, 1)) @ self.axes * (1 - doubts / self.between) @ self.loadings
        return self.centre + offset, 1 + float(doubts.max() + doubts.mean()) / 2 * (
            counts.max() < self.learnt * self.memory
        )

    def baselines(self, learnt: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's (n, d) baseline from the rows before it, and the (n,) factor of its doubt on the variances."""
        baselines = np.empty(rows.shape)
        widening = np.empty(len(rows))
        spreads = np.sqrt((self.loadings**2).sum(axis=0))
        for t, row in enumerate(rows):
            if learnt[1].max() >= self.learnt * self.memory:
                baselines[t:], widening[t:] = self._posterior(learnt)
                break
            baselines[t], widening[t] = self._posterior(learnt)
            reach = 3 * spreads * np.sqrt(widening[t])
            own = np.clip(row, baselines[t] - reach, baselines[t] + reach) - self.centre
            learnt += np.nan_to_num(own), ~np.isnan(own)
        return baselines, widening
