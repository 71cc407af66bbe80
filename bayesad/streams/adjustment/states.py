"""Operating states, such as off, idle and running: levels that a sensor jumps between and then stays at."""

from itertools import pairwise

import numpy as np
import pandas as pd

from bayesad.stats.robust.scale import quantile_scale
from bayesad.streams.adjustment.regimes import Regimes, positions_of
from bayesad.tables.panel.entries import run_starts

MAX_STATES = 4
# Neighbouring states lie this many times the sum of their deviations apart.
SEPARATION = 3.0
# A state holds the first share of the rows in several visits, or the second in one.
MIN_SHARE = 0.04
MIN_SHARE_OF_ONE_VISIT = 0.2
# A visit has this many rows, and all but this share of the rows lie in visits.
MIN_STAY = 5
MAX_PASSING = 0.1
# Within three rows, the usual switch covers this share of the way between its states.
MIN_JUMP = 0.6
# A sensor is at rest in a state in which it has less than this share of its largest spread.
RESTING = 0.25


def _centre_and_spread(values: np.ndarray) -> tuple[float, float]:
    """Return the median, and the standard deviation that the interdecile range implies."""
    centre, spread = quantile_scale(values[:, None], 0.1, 0.9)
    return centre[0], spread[0]


def _cuts(column: np.ndarray) -> np.ndarray:
    """Return the values that divide a column into well-separated groups, from the widest gaps between quantiles."""
    quantiles = np.quantile(column, np.linspace(0.03, 0.97, 48))
    widest = np.argsort(np.diff(quantiles))[1 - MAX_STATES :]
    cuts = np.unique([(quantiles[k] + quantiles[k + 1]) / 2 for k in widest if quantiles[k + 1] > quantiles[k]])
    while len(cuts):
        groups = [column[(low < column) & (column <= high)] for low, high in pairwise([-np.inf, *cuts, np.inf])]
        sizes = np.array([len(group) for group in groups])
        if sizes.min() < MIN_SHARE * len(column):
            cuts = np.delete(cuts, min(int(sizes.argmin()), len(cuts) - 1))
            continue
        centres, spreads = np.transpose([_centre_and_spread(group) for group in groups])
        separations = np.diff(centres) / (spreads[1:] + spreads[:-1] + 1e-9)
        if separations.min() >= SEPARATION:
            break
        cuts = np.delete(cuts, separations.argmin())
    return cuts


def _states_of(column: np.ndarray, entity: np.ndarray) -> np.ndarray | None:
    """Return each row's state as one sensor shows it, or None if that sensor has no states."""
    present = column[~np.isnan(column)]
    if len(present) < MIN_STAY / MIN_SHARE / 2:
        return None
    cuts = _cuts(present)
    if not len(cuts):
        return None
    complete = pd.Series(column).ffill().bfill().to_numpy()
    states = np.searchsorted(cuts, complete)
    starts = run_starts(states + MAX_STATES * entity)
    lengths = np.diff(starts)
    is_stay = lengths >= MIN_STAY
    visits = np.bincount(states[starts[:-1]], is_stay, len(cuts) + 1)
    shares = np.bincount(states[starts[:-1]], lengths * is_stay, len(cuts) + 1) / len(states)
    is_shown = shares >= np.where(visits > 1, MIN_SHARE, MIN_SHARE_OF_ONE_VISIT)
    # Machines that each keep their own level have baselines, and not states.
    switches = np.flatnonzero((np.diff(states) != 0) & (np.diff(entity) == 0))
    if not (is_shown.all() and shares.sum() >= 1 - MAX_PASSING and len(switches) > entity[-1]):
        return None
    # A sensor that merely lingers at its two ends, as a turbine's power does, passes between them slowly.
    centres = np.array([np.median(complete[states == state]) for state in range(len(cuts) + 1)])
    before = np.maximum(switches - 1, 0)
    after = np.minimum(switches + 2, len(states) - 1)
    covered = (complete[after] - complete[before]) / (centres[states[switches + 1]] - centres[states[switches]])
    return states if np.median(covered) >= MIN_JUMP else None


def _regimes(rows: np.ndarray, states: np.ndarray, leader: int, is_free: np.ndarray) -> Regimes:
    """Fit a hidden Markov model to the `leader`'s states, for each free sensor that switches with it."""
    n_states = states.max() + 1
    d = rows.shape[1]
    centres = np.zeros((n_states, d))
    spreads = np.ones((n_states, d))
    guides = np.zeros(d, bool)
    rests = np.zeros((n_states, d), bool)
    is_switch = np.diff(states, prepend=states[0]) != 0
    for j in np.flatnonzero(is_free):
        groups = [rows[(states == state) & ~np.isnan(rows[:, j]), j] for state in range(n_states)]
        if min(map(len, groups)) < MIN_STAY:
            continue
        centre, spread = np.transpose([_centre_and_spread(group) for group in groups])
        # A sensor goes with the states if it jumps when they do. One that lags behind is left to the forecast.
        jumps = np.abs(np.diff([rows[:, j], rows[:, j] - centre[states]], prepend=np.nan))[:, is_switch]
        if j == leader or np.nansum(jumps[1]) < 0.8 * np.nansum(jumps[0]):
            floor = RESTING * (spread.max() or np.ptp(centre) / MIN_STAY)
            centres[:, j] = centre
            spreads[:, j] = np.maximum(spread, floor)
            rests[:, j] = spread < floor
            guides[j] = j == leader or np.ptp(centre) > SEPARATION * spread.max()
    moves = np.full((n_states, n_states), 0.5)
    np.add.at(moves, (states[:-1], np.diff(states) % n_states), 1)
    start = np.bincount(states) / len(states)
    return Regimes(
        centres=centres,
        spreads=spreads,
        moves=moves / moves.sum(axis=1, keepdims=True),
        start=start,
        guides=guides,
        rests=rests,
    )


def find_states(rows: np.ndarray, entity: np.ndarray) -> list[tuple[Regimes, np.ndarray]]:
    """Return the model and each row's state for each set of sensors that switch together, most states first."""
    by_sensor = {j: states for j, column in enumerate(rows.T) if (states := _states_of(column, entity)) is not None}
    is_free = np.ones(rows.shape[1], bool)
    state_sets = []
    for leader in sorted(by_sensor, key=lambda j: -by_sensor[j].max()):
        if is_free[leader]:
            regimes = _regimes(rows, by_sensor[leader], leader, is_free)
            is_free &= (regimes.spreads == 1).all(axis=0)
            state_sets.append((regimes, positions_of(regimes, rows)))
    return state_sets
