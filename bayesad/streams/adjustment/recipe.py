"""Batches: entities whose rows follow one path, each at its own pace."""

import numpy as np
import pandas as pd
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from bayesad.streams.adjustment.regimes import Regimes, best_path, positions_of
from bayesad.streams.forecasting.seasons import FOLDS

MIN_BATCHES = 4
MIN_ROWS = 10
MAX_POSITIONS = 400
MAX_FITTED = 150
# Entities are batches if the share of their course explains this much of some sensor's variance within them.
EXPLAINED = 0.7
MAX_TURNS = 4
# A batch may skip this share of the path at once, as when a phase ends early.
MAX_SKIP = 0.3
# As shares of a sensor's deviation: its spread about the path in the first alignment, and the least in any later one.
FIRST_SPREAD = 0.2
MIN_SPREAD = 0.01


def _usable(batches: list[np.ndarray]) -> list[np.ndarray]:
    return [batch for batch in batches if len(batch) >= MIN_ROWS][:MAX_FITTED]


def _evenly_placed(batches: list[np.ndarray]) -> tuple[int, list[np.ndarray]]:
    """The number of positions, and each row's position if every batch kept a steady pace."""
    size = int(min(np.median([len(batch) for batch in batches]), MAX_POSITIONS))
    return size, [np.arange(len(batch)) * size // len(batch) for batch in batches]


def follow_a_recipe(batches: list[np.ndarray]) -> bool:
    """Whether entities, each as (rows, d) values, follow a common path."""
    if len(batches := _usable(batches)) < MIN_BATCHES:
        return False
    positions = np.concatenate(_evenly_placed(batches)[1])
    within = pd.concat([(table := pd.DataFrame(batch)) - table.mean() for batch in batches], ignore_index=True)
    left = (within - within.groupby(positions).transform("mean")).var() * len(batches) / (len(batches) - 1)
    # Machines that ran side by side share the day's cycle, which is no recipe: it comes round again.
    path = within.groupby(positions).mean()
    turns = (np.sign(path.where(path.abs() > path.std() / 2)).ffill().diff().abs() > 0).sum()
    return bool(((left < (1 - EXPLAINED) * within.var()) & (turns <= MAX_TURNS)).any())


def path_of(centres: np.ndarray, spreads: np.ndarray, paces: np.ndarray) -> Regimes:
    """`paces` are the chances of moving on by 0, 1, 2, ... positions. A batch cannot pass the last."""
    positions = np.arange(len(centres))
    moves = paces * (positions[:, None] + np.arange(len(paces)) < len(centres))
    start = np.exp(-positions / 0.7) + 1e-9
    return Regimes(
        np.ascontiguousarray(centres),
        np.ascontiguousarray(spreads),
        moves / moves.sum(axis=1, keepdims=True),
        start / start.sum(),
        np.ones(centres.shape[1], bool),
        np.zeros(centres.shape, bool),
    )


def _recipe(
    batches: list[np.ndarray], placed: list[np.ndarray], size: int, paces: np.ndarray, steps: np.ndarray
) -> Regimes:
    """From the batches and their rows' positions."""
    rows = np.vstack(batches)
    positions = np.concatenate(placed)
    medians = pd.DataFrame(rows).groupby(positions).median()
    centres = medians.reindex(range(size)).interpolate(limit_direction="both").fillna(0).to_numpy()
    misses = pd.DataFrame(np.abs(rows - centres[positions])).groupby(positions).quantile(0.9) / 1.645
    squares = misses.reindex(range(size)).interpolate(limit_direction="both").fillna(1).to_numpy() ** 2
    # Where the path is steep, a row may lie anywhere between two positions.
    slopes = maximum_filter1d(np.abs(np.gradient(centres, axis=0)), 3, axis=0)
    pooled = 0.7 * squares + 0.3 * uniform_filter1d(squares, 7, axis=0) + 0.1 * np.median(squares, axis=0)
    spreads = np.sqrt((pooled + slopes**2 / 12 + steps**2 / 48 + MIN_SPREAD**2) * (1 + 3 / len(batches)))
    return path_of(centres, spreads, paces)


def _paces(placed: list[np.ndarray], size: int) -> np.ndarray:
    reach = max(int(MAX_SKIP * size), 6)
    return np.bincount(np.concatenate([np.diff(each) for each in placed]), minlength=reach) + 3 / reach


def _aligned(batches: list[np.ndarray], steps: np.ndarray) -> tuple[int, list[np.ndarray]]:
    """By Viterbi training, from a batch of the usual length: all are aligned to the path, and it is fitted to them."""
    size, placed = _evenly_placed(batches)
    typical = int(np.argsort([len(batch) for batch in batches])[len(batches) // 2])
    centres = _recipe([batches[typical]], [placed[typical]], size, np.ones(1), steps).centres
    recipe = path_of(centres, np.full(centres.shape, FIRST_SPREAD), _paces(placed, size) + 5)
    for _ in range(4):
        placed = [best_path(recipe, np.ascontiguousarray(batch)) for batch in batches]
        recipe = _recipe(batches, placed, size, _paces(placed, size), steps)
    return size, placed


def fit_recipe(batches: list[np.ndarray], steps: np.ndarray) -> tuple[Regimes, np.ndarray, np.ndarray]:
    """The recipe, and the centres and spreads of each batch's rows by a recipe that was fitted without that batch."""
    used = [k for k, batch in enumerate(batches) if len(batch) >= MIN_ROWS][:MAX_FITTED]
    size, placed = _aligned([batches[k] for k in used], steps)
    recipes = []
    for fold in range(FOLDS + 1):
        kept = [place for place, k in enumerate(used) if k % FOLDS != fold] or range(len(used))
        parts = [batches[used[place]] for place in kept], [placed[place] for place in kept]
        recipes.append(_recipe(*parts, size, _paces(placed, size), steps))
    centres = []
    spreads = []
    for k, batch in enumerate(batches):
        recipe = recipes[k % FOLDS]
        positions = positions_of(recipe, batch)
        centres.append(recipe.centres[positions])
        spreads.append(recipe.spreads[positions])
    return recipes[FOLDS], np.vstack(centres), np.vstack(spreads)
