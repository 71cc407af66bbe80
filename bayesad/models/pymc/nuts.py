"""Sampling a PyMC model with NUTS, the same way whatever else is installed."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm

from bayesad.stats.sampling.convergence import CHAINS
from bayesad.workers import announce

DRAWS = 1000
TUNE = 1000


def sample_named(
    model: Any,
    names: Sequence[str] | None,
    rng: np.random.Generator,
    starts: list[dict[str, np.ndarray]] | None = None,
) -> tuple[dict[str, np.ndarray], int]:
    """Run NUTS, and return (chain, draw, ...) arrays by name and the number of divergences.

    The arrays are for those `names` that the model has, or for all its variables if `names` is None.
    Chains run one after another: worker processes would compile again, and would need a script to guard its main.
    """
    announce("Compiling and sampling with PyMC")
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = pm.sample(
                DRAWS,
                tune=TUNE,
                chains=CHAINS,
                cores=1,
                nuts_sampler="pymc",
                init="adapt_diag",
                initvals=starts,
                target_accept=0.9,
                random_seed=int(rng.integers(2**31)),
                progressbar=False,
                compute_convergence_checks=False,
                model=model,
            )
    finally:
        logger.setLevel(level)
    posterior = tree["posterior"]
    draws = {name: posterior[name].to_numpy() for name in names or posterior.data_vars if name in posterior}
    return draws, int(tree["sample_stats"]["diverging"].sum())
