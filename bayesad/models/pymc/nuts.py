"""Sampling a PyMC model with NUTS, the same way whatever else is installed."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from bayesad.errors import InputError, listing
from bayesad.stats.sampling.convergence import CHAINS
from bayesad.workers import announce

type NutsSettings = Mapping[str, Any] | None

DEFAULTS = {
    "draws": 1000,
    "tune": 1000,
    "cores": 1,
    "nuts_sampler": "pymc",
    "init": "adapt_diag",
    "target_accept": 0.9,
    "progressbar": False,
}
_RESERVED = ("chains", "initvals", "random_seed", "model", "return_inferencedata", "compute_convergence_checks")


def sample_named(
    model: Any,
    names: Sequence[str] | None,
    rng: np.random.Generator,
    settings: NutsSettings,
    starts: list[dict[str, np.ndarray]] | None = None,
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Run NUTS, and return (chain, draw, ...) arrays by name, and the sampler's statistics likewise.

    The arrays are for those `names` that the model has, or for all its variables if `names` is None.
    Chains run one after another: worker processes would compile again, and would need a script to guard its main.
    """
    if reserved := [name for name in settings or () if name in _RESERVED]:
        raise InputError(
            f"The model sets {listing(reserved)} itself. Leave that out of nuts, or sample to_pymc's model."
        )
    announce("Compiling and sampling with PyMC")
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = pm.sample(
                **{**DEFAULTS, **(settings or {})},
                chains=CHAINS,
                initvals=starts,
                random_seed=int(rng.integers(2**31)),
                compute_convergence_checks=False,
                model=model,
            )
    finally:
        logger.setLevel(level)
    posterior = tree["posterior"]
    draws = {name: posterior[name].to_numpy() for name in names or posterior.data_vars if name in posterior}
    statistics = {str(name): values.to_numpy() for name, values in tree["sample_stats"].data_vars.items()}
    return draws, {name: values for name, values in statistics.items() if values.ndim == 2 and values.dtype != object}
