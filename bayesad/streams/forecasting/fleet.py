"""Each machine's own baseline, partly pooled: it starts from the fleet's, and is learnt from its first rows."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.linalg import eigh

from bayesad.streams.forecasting.autoregression import lag_one_correlations

# Learning stops after this many independent rows, so that slow wear does not pass for the machine's own level.
LEARNT = 25.0


class Fleet(NamedTuple):
    """A normal random-effects model, in which a level is `centre` plus its machine's offset plus noise.

    Attributes
    ----------
    axes, loadings : (d, d) to and from coordinates in which the noise is white and the offsets are independent
    between : (d,) the offsets' variances there
    memory : how many rows are worth one independent row
    learnt : the number of independent rows after which a baseline stops learning
    """

    centre: np.ndarray
    axes: np.ndarray
    loadings: np.ndarray
    between: np.ndarray
    memory: float
    learnt: float = LEARNT

    @classmethod
    def fit(cls, rows: np.ndarray, entity: np.ndarray) -> Self:
        """Fit to complete rows by moments. With few machines, the offsets' covariance is shrunk and widened."""
        groups = pd.DataFrame(rows).groupby(entity)
        d = rows.shape[1]
        means = groups.mean().to_numpy()
        within = rows - groups.transform("mean").to_numpy()
        n_machines = len(means)
        noise = within.T @ within / max(len(rows) - len(means), 1)
        noise = 0.97 * noise + np.diag(0.03 * noise.diagonal() + 1e-6)
        autocorrelations = np.clip(lag_one_correlations(within), 0, 0.97)
        memory = float(np.mean((1 + autocorrelations) / (1 - autocorrelations)))
        offset_covariance = (means - means.mean(axis=0)).T @ (means - means.mean(axis=0)) / max(n_machines - 1, 1)
        shrinkage = d / (d + 2 * n_machines) if n_machines < 3 * d else 0.05
        offset_covariance = (
            (1 - shrinkage) * offset_covariance + shrinkage * np.diag(offset_covariance.diagonal())
        ) * (1 + 4 / n_machines)
        between, axes = eigh(offset_covariance + noise * 4 / n_machines**2, noise)
        between = np.maximum(between - memory * np.mean(1 / groups.size()), between / 5)
        return cls(centre=means.mean(axis=0), axes=axes, loadings=np.linalg.inv(axes), between=between, memory=memory)

    def initial_state(self) -> np.ndarray:
        """Return the (2, d) sums and counts of the rows that a baseline rests on, for a new machine."""
        return np.zeros((2, len(self.centre)))

    def _posterior(self, learnt: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the posterior mean of a machine's baseline, and the factor by which its doubt inflates variances."""
        sums, counts = learnt
        n_rows = counts.max()
        n_effective = n_rows / (1 + (self.memory - 1) * n_rows / (n_rows + self.memory))
        variances = self.between / (1 + n_effective * self.between)
        offset = (sums / np.maximum(counts, 1)) @ self.axes * (1 - variances / self.between) @ self.loadings
        is_learning = n_rows < self.learnt * self.memory
        widening = 1 + float(variances.max() + variances.mean()) / 2 if is_learning else 1.0
        return self.centre + offset, widening

    def baselines(self, learnt: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, d) baselines and (n,) variance inflations, each from earlier rows. This advances `learnt`."""
        baselines = np.empty(rows.shape)
        widening = np.empty(len(rows))
        spreads = np.sqrt((self.loadings**2).sum(axis=0))
        for t, row in enumerate(rows):
            if learnt[1].max() >= self.learnt * self.memory:
                baselines[t:], widening[t:] = self._posterior(learnt)
                break
            baselines[t], widening[t] = self._posterior(learnt)
            reach = 3 * spreads * np.sqrt(widening[t])
            offsets = np.clip(row, baselines[t] - reach, baselines[t] + reach) - self.centre
            learnt += np.nan_to_num(offsets), ~np.isnan(offsets)
        return baselines, widening
