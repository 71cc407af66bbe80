"""The small network that maps evidence to log odds. It was trained on draws from the prior (amortised inference).

The functions use only arithmetic and indexing, so the same lines run here on NumPy arrays and in training on JAX's.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from bayesad.posterior.amortised.curves import COVARIATES, N_COVARIATES

type Weights = Mapping[str, Any]

# Once a row is known to be an anomaly, its other cells can explain that away, so a cell's weights have no set signs.
SIGNS = np.r_[list(COVARIATES.values()), np.zeros(N_COVARIATES)]
OWN = "own "
# The second stage is a line through its heights at these log odds of the first.
STAGE_KNOTS = np.array([-9.0, -6, -4, -2, 0, 2, 4, 8])


@cache
def trained_weights() -> Weights:
    with files(__package__).joinpath("network.npz").open("rb") as file, np.load(file) as archive:
        return {name: part.astype(float) if part.dtype.kind == "f" else part for name, part in archive.items()}


def members(weights: Weights) -> list[Weights]:
    """The copies of the first stage, whose answers are averaged. Their weights are stacked under "own" names."""
    stacked = {name.removeprefix(OWN): part for name, part in weights.items() if name.startswith(OWN)}
    return [{**weights, **dict(zip(stacked, parts, strict=True))} for parts in zip(*stacked.values(), strict=True)]


def as_inputs(names: np.ndarray, statistics: Mapping[str, Any], shape: tuple[int, ...] = ()) -> np.ndarray:
    """The named statistics along a last axis. One that a table does not have is 0."""
    inputs = np.zeros((*shape, len(names)))
    for place, name in enumerate(names.tolist()):
        inputs[..., place] = statistics.get(name, 0)
    return inputs


def _positive(x: Any) -> Any:
    """The squareplus function, a smooth version of max(x, 0)."""
    return (x + (x * x + 0.5) ** 0.5) / 2


def _layer(weights: Weights, name: str, inputs: Any) -> Any:
    return inputs @ weights[name] + weights[f"{name} bias"]


def _first_layer(weights: Weights, name: str, inputs: Any) -> Any:
    return _layer(weights, name, (inputs - weights[f"{name} centre"]) / weights[f"{name} spread"])


def table_code(weights: Weights, by_table: Any) -> Any:
    """A few numbers that say what kind of table this is."""
    code = _layer(weights, "code", _positive(_first_layer(weights, "table", by_table)))
    return code / (1 + code * code) ** 0.5


def tail_outputs(weights: Weights, by_tail: Any, code: Any) -> tuple[Any, Any]:
    """For each tail, what it passes to its knots, and the (2, covariates) weights for a row and for a cell."""
    hidden = _positive(_first_layer(weights, "tail", by_tail) + code @ weights["tail code"])
    slopes = _layer(weights, "slopes", hidden)
    slopes = slopes * (SIGNS == 0) + _positive(4 * slopes - 1) / 2 * SIGNS
    return hidden @ weights["knot tail"], slopes.reshape(-1, 2, N_COVARIATES)


def knot_outputs(weights: Weights, by_knot: Any, from_tail: Any) -> Any:
    """For each knot, the log odds that a row there is anomalous on this account, and that its cell is then wrong."""
    hidden = _positive(_first_layer(weights, "knot", by_knot) + from_tail)
    return _layer(weights, "odds", _positive(_layer(weights, "hidden", hidden))) - np.array([7.0, 1.0])


def pooled_outputs(weights: Weights, pooled: Any) -> tuple[Any, Any, Any]:
    """From a table's statistics and its rows' first log odds: the final log odds at `STAGE_KNOTS`, which rise; how
    much the improbable and the probable rows load on the factor that they share; and the log odds that F0 is plain."""
    outputs = _layer(weights, "stage", _positive(_first_layer(weights, "pooled", pooled)))
    size = len(STAGE_KNOTS)
    middle = np.flatnonzero(STAGE_KNOTS == 0)
    rises = np.diff(STAGE_KNOTS) * (0.1 + 0.9 * _positive(outputs[..., 1:size] + 0.875))
    from_start = np.triu(np.ones((size - 1, size)), 1)
    heights = outputs[..., :1] + rises @ (from_start - from_start[:, middle])
    return heights, _positive(outputs[..., size : size + 2] + 0.5), outputs[..., -1]
