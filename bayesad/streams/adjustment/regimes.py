"""A hidden Markov model of where a process is: a batch's place on its recipe, or a machine's state."""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.records import saved_as


@saved_as("regimes")
class Regimes(NamedTuple):
    """The positions that a process can be in, and what its d sensors read there.

    Attributes
    ----------
    centres, spreads : (positions, d)
    moves : (positions, m) the chances of moving on by 0, 1, 2, ... positions. The first position follows the last.
    start : (positions,) the chances for an entity's first row
    guides : (d,) whether the position is read from a sensor
    rests : (positions, d) whether a sensor is at rest there, with next to no noise
    """

    centres: np.ndarray
    spreads: np.ndarray
    moves: np.ndarray
    start: np.ndarray
    guides: np.ndarray
    rests: np.ndarray


@innermost
def _log_likelihood(regimes: Regimes, log_spreads: np.ndarray, position: int, row: np.ndarray) -> float:
    """Each sensor has a Student-t, so that one faulty sensor cannot move the process."""
    total = 0.0
    for j in range(len(row)):
        if regimes.guides[j] and not math.isnan(row[j]):
            z = (row[j] - regimes.centres[position, j]) / regimes.spreads[position, j]
            total -= 2 * math.log1p(z * z / 3) + log_spreads[position, j]
    return total


@compiled
def align(regimes: Regimes, chances: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Advance `chances` through (n, d) rows by the forward filter, and return each row's likeliest position."""
    size = len(chances)
    log_spreads = np.log(regimes.spreads)
    positions = np.empty(len(rows), np.int64)
    fits = np.empty(size)
    for t in range(len(rows)):
        for k in range(size):
            fits[k] = -math.inf
            if chances[k] > 1e-14:
                fits[k] = math.log(chances[k]) + _log_likelihood(regimes, log_spreads, k, rows[t])
        positions[t] = fits.argmax()
        # Errors of successive rows are alike, so each counts for less than a new one would.
        weights = np.exp(0.7 * (fits - fits[positions[t]]))
        weights /= weights.sum()
        chances[:] = 0
        for k in range(size):
            for move in range(regimes.moves.shape[1] if weights[k] > 1e-14 else 0):
                chances[(k + move) % size] += weights[k] * regimes.moves[k, move]
    return positions


def positions_of(regimes: Regimes, rows: np.ndarray) -> np.ndarray:
    """For all the rows of one entity."""
    return align(regimes, regimes.start.copy(), np.ascontiguousarray(rows))


@compiled
def best_path(regimes: Regimes, rows: np.ndarray) -> np.ndarray:
    """By Viterbi's algorithm, the likeliest positions of a whole batch, which ends near the last."""
    size, n_moves = regimes.moves.shape
    log_spreads = np.log(regimes.spreads)
    log_moves = np.log(regimes.moves)
    fits = np.log(regimes.start)
    origins = np.empty((len(rows), size), np.int64)
    for t in range(len(rows)):
        for k in range(size - 1, -1, -1):
            best = fits[k] + log_moves[k, 0]
            origins[t, k] = k
            for move in range(1, min(n_moves, k + 1) if t else 0):
                if fits[k - move] + log_moves[k - move, move] > best:
                    best = fits[k - move] + log_moves[k - move, move]
                    origins[t, k] = k - move
            fits[k] = best + _log_likelihood(regimes, log_spreads, k, rows[t])
    positions = np.empty(len(rows), np.int64)
    positions[-1] = np.argmax(fits + np.log(regimes.start[::-1]))
    for t in range(len(rows) - 1, 0, -1):
        positions[t - 1] = origins[t, positions[t]]
    return positions
