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

# The signs of the covariates' weights: first in a row's log odds, then in a cell's. The latter are free, because once a
# row is known to be an anomaly, its other cells can explain that away.
SIGNS = np.r_[list(COVARIATES.values()), np.zeros(N_COVARIATES)]
# The weights whose names have this prefix differ between the members of the ensemble, and are stacked along axis 0.
MEMBER_PREFIX = "own "
# The second stage maps the log odds of the first piecewise linearly, with these knots.
STAGE_KNOTS = np.array([-9.0, -6, -4, -2, 0, 2, 4, 8])


@cache
def trained_weights() -> Weights:
    with files(__package__).joinpath("network.npz").open("rb") as file, np.load(file) as archive:
        return {name: array.astype(float) if array.dtype.kind == "f" else array for name, array in archive.items()}


def members(weights: Weights) -> list[Weights]:
    """Return the weights of each member of the first stage's ensemble. The members' answers are averaged."""
    stacked = {
        name.removeprefix(MEMBER_PREFIX): array for name, array in weights.items() if name.startswith(MEMBER_PREFIX)
    }
    return [{**weights, **dict(zip(stacked, arrays, strict=True))} for arrays in zip(*stacked.values(), strict=True)]


def as_inputs(names: np.ndarray, statistics: Mapping[str, Any], shape: tuple[int, ...] = ()) -> np.ndarray:
    """Stack the named statistics along a last axis. One that a table does not have is 0."""
    inputs = np.zeros((*shape, len(names)))
    for place, name in enumerate(names.tolist()):
        inputs[..., place] = statistics.get(name, 0)
    return inputs


def _squareplus(x: Any) -> Any:
    """Return a smooth version of max(x, 0)."""
    return (x + (x * x + 0.5) ** 0.5) / 2


def _layer(weights: Weights, name: str, inputs: Any) -> Any:
    return inputs @ weights[name] + weights[f"{name} bias"]


def _first_layer(weights: Weights, name: str, inputs: Any) -> Any:
    """Apply a linear layer to inputs that are standardised as in training."""
    return _layer(weights, name, (inputs - weights[f"{name} centre"]) / weights[f"{name} spread"])


def table_code(weights: Weights, by_table: Any) -> Any:
    """Return the table's embedding: a few numbers between −1 and 1 that summarise its statistics."""
    code = _layer(weights, "code", _squareplus(_first_layer(weights, "table", by_table)))
    return code / (1 + code * code) ** 0.5


def tail_outputs(weights: Weights, by_tail: Any, code: Any) -> tuple[Any, Any]:
    """Return each tail's term in its knots' first layer, and its (2, covariates) weights for a row and for a cell."""
    hidden = _squareplus(_first_layer(weights, "tail", by_tail) + code @ weights["tail code"])
    slopes = _layer(weights, "slopes", hidden)
    slopes = slopes * (SIGNS == 0) + _squareplus(4 * slopes - 1) / 2 * SIGNS
    return hidden @ weights["knot tail"], slopes.reshape(-1, 2, N_COVARIATES)


def knot_outputs(weights: Weights, by_knot: Any, from_tail: Any) -> Any:
    """Return each knot's log odds that a row there is anomalous on this account, and that its cell is then wrong."""
    hidden = _squareplus(_first_layer(weights, "knot", by_knot) + from_tail)
    return _layer(weights, "odds", _squareplus(_layer(weights, "hidden", hidden))) - np.array([7.0, 1.0])


def pooled_outputs(weights: Weights, pooled: Any) -> tuple[Any, Any, Any]:
    """Apply the second stage to a table's pooled statistics.

    Return the final log odds at `STAGE_KNOTS`, which rise; the loadings of the improbable and of the probable rows on
    the factor that they share; and the log odds that F0 is plain, which means Gaussian clusters.
    """
    outputs = _layer(weights, "stage", _squareplus(_first_layer(weights, "pooled", pooled)))
    size = len(STAGE_KNOTS)
    middle = np.flatnonzero(STAGE_KNOTS == 0)
    rises = np.diff(STAGE_KNOTS) * (0.1 + 0.9 * _squareplus(outputs[..., 1:size] + 0.875))
    # The heights are cumulative sums of the positive rises, anchored at the middle knot.
    from_start = np.triu(np.ones((size - 1, size)), 1)
    heights = outputs[..., :1] + rises @ (from_start - from_start[:, middle])
    return heights, _squareplus(outputs[..., size : size + 2] + 0.5), outputs[..., -1]
