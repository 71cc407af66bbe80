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
# Entities are batches if relative position along their rows explains this share of some sensor's variance within them,
# and that sensor's mean path crosses between high and low at most MAX_TURNS times.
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
    """Return the number of positions, and each row's position if every batch kept a steady pace."""
    n_positions = int(min(np.median([len(batch) for batch in batches]), MAX_POSITIONS))
    return n_positions, [np.arange(len(batch)) * n_positions // len(batch) for batch in batches]


def follow_a_recipe(batches: list[np.ndarray]) -> bool:
    """Whether entities, each as (rows, d) values, follow a common path."""
    batches = _usable(batches)
    if len(batches) < MIN_BATCHES:
        return False
    positions = np.concatenate(_evenly_placed(batches)[1])
    within = pd.concat([table - table.mean() for table in map(pd.DataFrame, batches)], ignore_index=True)
    unexplained = (within - within.groupby(positions).transform("mean")).var() * len(batches) / (len(batches) - 1)
    # Machines that ran side by side share the day's cycle, which is no recipe: it comes round again.
    path = within.groupby(positions).mean()
    turns = (np.sign(path.where(path.abs() > path.std() / 2)).ffill().diff().abs() > 0).sum()
    return bool(((unexplained < (1 - EXPLAINED) * within.var()) & (turns <= MAX_TURNS)).any())


def path_of(centres: np.ndarray, spreads: np.ndarray, paces: np.ndarray) -> Regimes:
    """Return a left-to-right hidden Markov model along the positions. A batch cannot pass the last.

    `paces` are proportional to the probabilities of moving on by 0, 1, 2, ... positions.
    """
    positions = np.arange(len(centres))
    moves = paces * (positions[:, None] + np.arange(len(paces)) < len(centres))
    start = np.exp(-positions / 0.7) + 1e-9
    return Regimes(
        centres=np.ascontiguousarray(centres),
        spreads=np.ascontiguousarray(spreads),
        moves=moves / moves.sum(axis=1, keepdims=True),
        start=start / start.sum(),
        guides=np.ones(centres.shape[1], bool),
        rests=np.zeros(centres.shape, bool),
    )


def _recipe_from(
    batches: list[np.ndarray],
    alignments: list[np.ndarray],
    n_positions: int,
    paces: np.ndarray,
    rounding_steps: np.ndarray,
) -> Regimes:
    """Estimate a robust centre and spread at each position, given the position of every row of the batches."""
    rows = np.vstack(batches)
    positions = np.concatenate(alignments)
    medians = pd.DataFrame(rows).groupby(positions).median()
    centres = medians.reindex(range(n_positions)).interpolate(limit_direction="both").fillna(0).to_numpy()
    deviations = pd.DataFrame(np.abs(rows - centres[positions])).groupby(positions).quantile(0.9) / 1.645
    variances = deviations.reindex(range(n_positions)).interpolate(limit_direction="both").fillna(1).to_numpy() ** 2
    # Where the path is steep, a row may lie anywhere between two positions.
    slopes = maximum_filter1d(np.abs(np.gradient(centres, axis=0)), 3, axis=0)
    pooled = 0.7 * variances + 0.3 * uniform_filter1d(variances, 7, axis=0) + 0.1 * np.median(variances, axis=0)
    spreads = np.sqrt((pooled + slopes**2 / 12 + rounding_steps**2 / 48 + MIN_SPREAD**2) * (1 + 3 / len(batches)))
    return path_of(centres, spreads, paces)


def _pace_counts(alignments: list[np.ndarray], n_positions: int) -> np.ndarray:
    """Return how often the batches moved on by 0, 1, 2, ... positions, with a small prior count for each."""
    n_paces = max(int(MAX_SKIP * n_positions), 6)
    return (
        np.bincount(np.concatenate([np.diff(positions) for positions in alignments]), minlength=n_paces) + 3 / n_paces
    )


def _aligned(batches: list[np.ndarray], steps: np.ndarray) -> tuple[int, list[np.ndarray]]:
    """Return the number of positions and each batch's alignment, by Viterbi training from a batch of median length."""
    n_positions, alignments = _evenly_placed(batches)
    typical = int(np.argsort([len(batch) for batch in batches])[len(batches) // 2])
    centres = _recipe_from([batches[typical]], [alignments[typical]], n_positions, np.ones(1), steps).centres
    recipe = path_of(centres, np.full(centres.shape, FIRST_SPREAD), _pace_counts(alignments, n_positions) + 5)
    for _ in range(4):
        alignments = [best_path(recipe, np.ascontiguousarray(batch)) for batch in batches]
        recipe = _recipe_from(batches, alignments, n_positions, _pace_counts(alignments, n_positions), steps)
    return n_positions, alignments


def fit_recipe(batches: list[np.ndarray], steps: np.ndarray) -> tuple[Regimes, np.ndarray, np.ndarray]:
    """Return the recipe, and the centres and spreads of each batch's rows by a recipe fitted without that batch."""
    used = [k for k, batch in enumerate(batches) if len(batch) >= MIN_ROWS][:MAX_FITTED]
    n_positions, alignments = _aligned([batches[k] for k in used], steps)
    recipes = []
    for fold in range(FOLDS + 1):
        # No batch is in the last fold, so that recipe is fitted to them all.
        kept = [i for i, k in enumerate(used) if k % FOLDS != fold] or range(len(used))
        kept_batches = [batches[used[i]] for i in kept]
        kept_alignments = [alignments[i] for i in kept]
        recipes.append(
            _recipe_from(kept_batches, kept_alignments, n_positions, _pace_counts(alignments, n_positions), steps)
        )
    centres = []
    spreads = []
    for k, batch in enumerate(batches):
        recipe = recipes[k % FOLDS]
        positions = positions_of(recipe, batch)
        centres.append(recipe.centres[positions])
        spreads.append(recipe.spreads[positions])
    return recipes[FOLDS], np.vstack(centres), np.vstack(spreads)
