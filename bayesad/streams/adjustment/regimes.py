"""A hidden Markov model of where a process is: a batch's place on its recipe, or a machine's state."""

import math
from typing import NamedTuple

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.stats.student import log_kernel


class Regimes(NamedTuple):
    """The positions that a process can be in, and what its d sensors read there.

    Attributes
    ----------
    centres, spreads : (positions, d)
    moves : (positions, m) the probabilities of moving on by 0, 1, 2, ... positions. The first position follows the
        last.
    start : (positions,) the probabilities for an entity's first row
    guides : (d,) whether a sensor is used to infer the position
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
    """Return a row's log likelihood at a position, by a Student-t(3) that one faulty sensor cannot dominate."""
    total = 0.0
    for j in range(len(row)):
        if regimes.guides[j] and not math.isnan(row[j]):
            z = (row[j] - regimes.centres[position, j]) / regimes.spreads[position, j]
            total += log_kernel(z * z, 3.0, 1) - log_spreads[position, j]
    return total


@compiled
def align(regimes: Regimes, probabilities: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Advance `probabilities` through (n, d) rows by the forward filter, and return each row's likeliest position."""
    n_positions = len(probabilities)
    log_spreads = np.log(regimes.spreads)
    positions = np.empty(len(rows), np.int64)
    log_posterior = np.empty(n_positions)
    for t in range(len(rows)):
        for k in range(n_positions):
            log_posterior[k] = -math.inf
            if probabilities[k] > 1e-14:
                log_posterior[k] = math.log(probabilities[k]) + _log_likelihood(regimes, log_spreads, k, rows[t])
        positions[t] = log_posterior.argmax()
        # Successive errors are correlated, so the posterior is tempered.
        weights = np.exp(0.7 * (log_posterior - log_posterior[positions[t]]))
        weights /= weights.sum()
        probabilities[:] = 0
        for k in range(n_positions):
            for move in range(regimes.moves.shape[1] if weights[k] > 1e-14 else 0):
                probabilities[(k + move) % n_positions] += weights[k] * regimes.moves[k, move]
    return positions


def positions_of(regimes: Regimes, rows: np.ndarray) -> np.ndarray:
    """Return the filtered position of every row of one entity, from its start."""
    return align(regimes, regimes.start.copy(), np.ascontiguousarray(rows))


@compiled
def best_path(regimes: Regimes, rows: np.ndarray) -> np.ndarray:
    """Return the likeliest positions of a whole batch by Viterbi's algorithm, given that it ends near the last."""
    n_positions, n_moves = regimes.moves.shape
    log_spreads = np.log(regimes.spreads)
    log_moves = np.log(regimes.moves)
    log_posterior = np.log(regimes.start)
    backpointers = np.empty((len(rows), n_positions), np.int64)
    for t in range(len(rows)):
        for k in range(n_positions - 1, -1, -1):
            best = log_posterior[k] + log_moves[k, 0]
            backpointers[t, k] = k
            for move in range(1, min(n_moves, k + 1) if t else 0):
                if log_posterior[k - move] + log_moves[k - move, move] > best:
                    best = log_posterior[k - move] + log_moves[k - move, move]
                    backpointers[t, k] = k - move
            log_posterior[k] = best + _log_likelihood(regimes, log_spreads, k, rows[t])
    positions = np.empty(len(rows), np.int64)
    positions[-1] = np.argmax(log_posterior + np.log(regimes.start[::-1]))
    for t in range(len(rows) - 1, 0, -1):
        positions[t - 1] = backpointers[t, positions[t]]
    return positions
