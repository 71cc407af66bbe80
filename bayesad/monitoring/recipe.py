"""Batches: entities whose rows follow one path, each at its own pace. A hidden Markov model aligns them."""

import math
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from bayesad.compiling import compiled
from bayesad.io.records import saved_as

MIN_BATCHES, MIN_ROWS, MAX_POSITIONS, MAX_FITTED = 4, 10, 400, 150
# Entities are batches if the share of their course explains this much of some sensor's variance within them.
EXPLAINED, MAX_TURNS = 0.7, 4


@saved_as("recipe")
class Recipe(NamedTuple):
    """The (positions, d) centres and spreads along the path, and the chances of moving on by 0, 1, 2, ... positions."""

    centres: np.ndarray
    spreads: np.ndarray
    moves: np.ndarray

    def at_rest(self) -> np.ndarray:
        """The chance of each position for the next row."""
        start = np.exp(-np.arange(len(self.centres)) / 0.7) + 1e-9
        return start / start.sum()

    @classmethod
    def _of_aligned(
        cls, rows: np.ndarray, positions: np.ndarray, size: int, moves: np.ndarray, steps: np.ndarray
    ) -> Self:
        groups = pd.DataFrame(rows).groupby(positions)
        centres = groups.median().reindex(range(size)).interpolate(limit_direction="both").fillna(0).to_numpy()
        misses = pd.DataFrame(np.abs(rows - centres[positions])).groupby(positions).quantile(0.9) / 1.645
        squares = misses.reindex(range(size)).interpolate(limit_direction="both").fillna(1).to_numpy() ** 2
        # Where the path is steep, a row may lie anywhere between two positions.
        slopes = maximum_filter1d(np.abs(np.gradient(centres, axis=0)), 3, axis=0)
        pooled = 0.7 * squares + 0.3 * uniform_filter1d(squares, 7, axis=0) + 0.1 * np.median(squares, axis=0)
        return cls(centres, np.sqrt(pooled + slopes**2 / 12 + steps**2 / 48 + 1e-6), moves)

    @staticmethod
    def is_evident(batches: list[np.ndarray]) -> bool:
        """Whether entities, each as (rows, d) values, follow a common path."""
        if len(batches := [own for own in batches if len(own) >= MIN_ROWS][:MAX_FITTED]) < MIN_BATCHES:
            return False
        size = int(min(np.median([len(own) for own in batches]), MAX_POSITIONS))
        positions = np.concatenate([np.arange(len(own)) * size // len(own) for own in batches])
        within = pd.concat([(table := pd.DataFrame(own)) - table.mean() for own in batches], ignore_index=True)
        left = (within - within.groupby(positions).transform("mean")).var() * len(batches) / (len(batches) - 1)
        # Machines that ran side by side share the day's cycle, which is no recipe: it comes round again.
        path = within.groupby(positions).mean()
        turns = (np.sign(path.where(path.abs() > path.std() / 2)).ffill().diff().abs() > 0).sum()
        return bool(((left < (1 - EXPLAINED) * within.var()) & (turns <= MAX_TURNS)).any())

    @classmethod
    def find(cls, batches: list[np.ndarray], steps: np.ndarray) -> Self | None:
        """From each entity's (rows, d) values, or None if they follow no common path."""
        batches = [own for own in batches if len(own) >= MIN_ROWS][:MAX_FITTED]
        if not cls.is_evident(batches):
            return None
        length = np.median([len(own) for own in batches])
        size, rows = int(min(length, MAX_POSITIONS)), np.vstack(batches)
        positions = np.concatenate([np.arange(len(own)) * size // len(own) for own in batches])
        pace = size / length
        recipe = cls._of_aligned(
            rows, positions, size, np.array([1 - 0.9 * pace, 0.8 * pace, 0.09 * pace, 0.01 * pace]), steps
        )
        for _ in range(3):
            aligned = [align(recipe, recipe.at_rest(), np.ascontiguousarray(own))[0] for own in batches]
            moves = np.bincount(np.clip(np.concatenate([np.diff(own) for own in aligned]), 0, 5), minlength=6) + 1.0
            recipe = cls._of_aligned(rows, np.concatenate(aligned), size, moves / moves.sum(), steps)
        return recipe._replace(spreads=recipe.spreads * np.sqrt(1 + 3 / len(batches)))


@compiled
def align(recipe: Recipe, chances: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Advance `chances` through the rows. Returns each one's likeliest position, and its centres and spreads there.

    Each sensor has a Student-t, so that one faulty sensor cannot move the batch along its path.
    """
    (n, d), size = rows.shape, len(chances)
    positions, fits, log_spreads = np.empty(n, np.int64), np.empty(size), np.log(recipe.spreads)
    for t in range(n):
        for k in range(size):
            fits[k] = math.log(chances[k] + 1e-300)
            for j in range(d if chances[k] > 1e-14 else 0):
                if not math.isnan(rows[t, j]):
                    z = (rows[t, j] - recipe.centres[k, j]) / recipe.spreads[k, j]
                    fits[k] -= 2 * math.log1p(z * z / 3) + log_spreads[k, j]
            fits[k] -= 1e6 * (chances[k] <= 1e-14)
        positions[t] = fits.argmax()
        # Errors of successive rows are alike, so each counts for less than a new one would.
        weights = np.exp(0.7 * (fits - fits[positions[t]]))
        weights /= weights.sum()
        chances[:] = 0
        for k in range(size):
            for move in range(len(recipe.moves)):
                chances[min(k + move, size - 1)] += weights[k] * recipe.moves[move]
    return positions, recipe.centres[positions], recipe.spreads[positions]
