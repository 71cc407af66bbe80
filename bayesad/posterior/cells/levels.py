"""Cells that hold a level: a Dirichlet-multinomial, in which each entity has its own frequencies."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.stats.mixture.em import UNSEEN_ROWS
from bayesad.tables.panel.entries import Entries

CONCENTRATIONS = np.geomspace(1e-3, 1e4, 15)


class LevelVerdicts(NamedTuple):
    """By entry: the log odds that the level is wrong, its share in the series, and the entity's other cells there."""

    log_odds: np.ndarray
    frequency: np.ndarray
    n_same: np.ndarray
    n_others: np.ndarray


def _others(entries: Entries) -> tuple[np.ndarray, np.ndarray]:
    trusted = pd.Series(entries.occasions.is_trusted[entries.row], dtype=float)
    chain = entries.entity * entries.n_series + entries.series
    same, others = (trusted.groupby(keys).transform("sum") - trusted for keys in ([chain, entries.level], chain))
    return same.to_numpy(), others.to_numpy()


@dataclass(frozen=True)
class LevelModel:
    """`frequencies` are those of all levels, series after series. A wrong cell is as often an unseen level as not."""

    frequencies: np.ndarray
    concentrations: np.ndarray
    rate: float = 1e-3

    @classmethod
    def fit(cls, entries: Entries) -> Self:
        sizes = entries.n_levels
        owner = np.repeat(np.arange(len(sizes)), sizes)
        ends = np.cumsum(sizes)
        counts = np.bincount((ends - sizes)[entries.series] + entries.level, minlength=sizes.sum()).astype(float)
        # A level that was seen once is judged as if it had not been, so one of them says nothing of the next.
        unseen = ends[sizes > 0] - 1
        counts[unseen] = np.maximum(counts[unseen] - 1, 0)
        counts += UNSEEN_ROWS
        own = cls(counts / np.bincount(owner, counts)[owner], np.empty(0))
        others = _others(entries)
        fits = []
        for concentration in CONCENTRATIONS:
            right, wrong, _ = replace(own, concentrations=np.full(len(sizes), concentration))._chances(entries, *others)
            fits.append(entries.sum_by_series(np.log(right + wrong)) + 1e-3 * np.log(concentration))
        return replace(own, concentrations=CONCENTRATIONS[np.argmax(fits, axis=0)])

    def _chances(self, entries: Entries, same: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, ...]:
        sizes = entries.n_levels[entries.series]
        concentration = self.concentrations[entries.series]
        frequency = self.frequencies[np.cumsum(entries.n_levels)[entries.series] - sizes + entries.level]
        wrong = self.rate / 2 / np.where(entries.level == sizes - 1, 1, np.maximum(sizes - 1, 1))
        return (concentration * frequency + same) / (concentration + others), wrong, frequency

    def judge(self, entries: Entries) -> LevelVerdicts:
        same, others = _others(entries)
        right, wrong, frequency = self._chances(entries, same, others)
        return LevelVerdicts(np.log(wrong / right), frequency, same, others)
