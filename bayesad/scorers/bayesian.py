"""A Bayesian model as a scorer: the surprise of a row under the posterior predictive of its normal part."""

from dataclasses import replace

import numpy as np

from bayesad.errors import ConvergenceWarning, InputError, warn
from bayesad.inference.em import level_frequencies
from bayesad.models.base import DensityModel
from bayesad.scorers.crossfit import Fitter, Scorer
from bayesad.tables.cells import Cells
from bayesad.tables.encoding import Encoding

DRAWS_KEPT = 20


def bayesian_fitter(model: DensityModel, encoding: Encoding) -> Fitter:
    """K is chosen once, on the first rows that are offered, so that every fold scores with the same model."""
    if not encoding.numbers:
        raise InputError(f'{type(model).__name__} needs a numeric column. For categories alone, use model="auto".')
    chosen: list[int] = []

    def fit(cells: Cells, clean: bool, rng: np.random.Generator) -> Scorer:
        numbers = cells.numbers_only()
        result = model.fit_cells(numbers[~numbers.is_blank()], encoding, rng, chosen[0] if chosen else None)
        if not chosen:
            chosen.append(result.draws.n_normal)
            if not result.convergence.met:
                warn(f"{type(model).__name__} has {result.convergence}. Raise max_sweeps.", ConvergenceWarning)
        pooled = result.draws.normal_only().thinned(DRAWS_KEPT).pooled()
        levels = tuple(np.tile(table, (len(pooled.weights), 1)) for table in level_frequencies(cells))
        return replace(pooled, levels=levels)

    return fit
