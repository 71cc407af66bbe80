"""The forward and backward passes of a hidden Markov model in which state 0 is in control and the others are shifts.

At each point, a state gives way to state 0 with its probability in `endings`, and a new shift begins from any state
with the probabilities `onsets`. Both passes therefore take time linear in the number of states. `emissions` is
(nodes, points, states), and each node is one value of the in-control parameters.
"""

import math

import numpy as np

from bayesad.compiling import compiled


@compiled
def forward(
    emissions: np.ndarray, onsets: np.ndarray, endings: np.ndarray, state: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the filtered probabilities, shaped like `emissions`, and the (nodes, points) log predictive densities.

    `state` holds the (nodes, states) probabilities before the first point, and is advanced in place.
    """
    n_nodes, n_points, n_states = emissions.shape
    filtered = np.empty(emissions.shape, np.float32)
    log_densities = np.empty((n_nodes, n_points))
    no_onset = 1 - onsets.sum()
    for node in range(n_nodes):
        current = state[node]
        for t in range(n_points):
            total = 0.0
            for k in range(1, n_states):
                current[0] += endings[k] * current[k]
                current[k] = (no_onset * (1 - endings[k]) * current[k] + onsets[k]) * emissions[node, t, k]
                total += current[k]
            current[0] *= no_onset * emissions[node, t, 0]
            total += current[0]
            for k in range(n_states):
                current[k] /= total
                filtered[node, t, k] = current[k]
            log_densities[node, t] = math.log(total)
    return filtered, log_densities


@compiled
def smooth(emissions: np.ndarray, onsets: np.ndarray, endings: np.ndarray, filtered: np.ndarray) -> None:
    """Turn the `filtered` probabilities, in place, into those given the later points too."""
    n_nodes, n_points, n_states = emissions.shape
    no_onset = 1 - onsets.sum()
    for node in range(n_nodes):
        backward = np.ones(n_states)
        for t in range(n_points - 2, -1, -1):
            after_onset = 0.0
            for k in range(n_states):
                backward[k] *= emissions[node, t + 1, k]
                after_onset += onsets[k] * backward[k]
            in_control = backward[0]
            total = 0.0
            for k in range(n_states):
                backward[k] = after_onset + no_onset * (endings[k] * in_control + (1 - endings[k]) * backward[k])
                total += filtered[node, t, k] * backward[k]
            for k in range(n_states):
                backward[k] /= total
                filtered[node, t, k] *= backward[k]
