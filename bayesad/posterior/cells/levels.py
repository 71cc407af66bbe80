"""Cells that hold a level: a Dirichlet-multinomial, in which each entity has its own frequencies."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.stats.mixture.em import UNSEEN_ROWS
from bayesad.tables.panel.entries import Entries

CONCENTRATIONS = np.geomspace(1e-3, 1e4, 15)


class LevelVerdicts(NamedTuple):
    """What the model says of each entry that holds a level.

    Attributes
    ----------
    log_odds : that the level is wrong
    frequency : the level's share of its series
    n_same, n_others : the numbers of the entity's other trusted cells in the series, with this level and in all
    """

    log_odds: np.ndarray
    frequency: np.ndarray
    n_same: np.ndarray
    n_others: np.ndarray


def _count_others(entries: Entries) -> tuple[np.ndarray, np.ndarray]:
    """Count, for each entry, its entity's other trusted cells in its series: with the same level, and in all."""
    trusted = pd.Series(entries.occasions.is_trusted[entries.row], dtype=float)
    chain = entries.entity * entries.n_series + entries.series
    same = trusted.groupby([chain, entries.level]).transform("sum") - trusted
    others = trusted.groupby(chain).transform("sum") - trusted
    return same.to_numpy(), others.to_numpy()


@dataclass(frozen=True)
class LevelModel:
    """The Dirichlet-multinomial of each series. A wrong cell is as often an unseen level as not.

    Attributes
    ----------
    frequencies : of all levels, series after series. The last level of each series stands for the unseen ones.
    concentrations : by series, how many rows those frequencies are worth within an entity
    rate : the share of cells whose level is wrong
    """

    frequencies: np.ndarray
    concentrations: np.ndarray
    rate: float = 1e-3

    @classmethod
    def fit(cls, entries: Entries) -> Self:
        """Count the levels, and choose each series' concentration by its leave-one-out likelihood."""
        sizes = entries.n_levels
        series_of_level = np.repeat(np.arange(len(sizes)), sizes)
        ends = np.cumsum(sizes)
        counts = np.bincount((ends - sizes)[entries.series] + entries.level, minlength=sizes.sum()).astype(float)
        # A level that was seen once is judged as if it had not been, so one of them says nothing of the next.
        unseen = ends[sizes > 0] - 1
        counts[unseen] = np.maximum(counts[unseen] - 1, 0)
        counts += UNSEEN_ROWS
        frequencies = counts / np.bincount(series_of_level, counts)[series_of_level]
        same, others = _count_others(entries)
        log_likelihoods = []
        for concentration in CONCENTRATIONS:
            candidate = cls(frequencies, np.full(len(sizes), concentration))
            right, wrong, _ = candidate._chances(entries, same, others)
            # The small second term breaks ties in favour of the population's frequencies.
            log_likelihoods.append(entries.sum_by_series(np.log(right + wrong)) + 1e-3 * np.log(concentration))
        return cls(frequencies, CONCENTRATIONS[np.argmax(log_likelihoods, axis=0)])

    def _chances(self, entries: Entries, same: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each level's predictive probability if right, its probability as an error, and its frequency."""
        sizes = entries.n_levels[entries.series]
        concentration = self.concentrations[entries.series]
        frequency = self.frequencies[np.cumsum(entries.n_levels)[entries.series] - sizes + entries.level]
        wrong = self.rate / 2 / np.where(entries.level == sizes - 1, 1, np.maximum(sizes - 1, 1))
        return (concentration * frequency + same) / (concentration + others), wrong, frequency

    def judge(self, entries: Entries) -> LevelVerdicts:
        same, others = _count_others(entries)
        right, wrong, frequency = self._chances(entries, same, others)
        return LevelVerdicts(np.log(wrong / right), frequency, same, others)
