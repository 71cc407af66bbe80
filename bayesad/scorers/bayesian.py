"""A Bayesian model as a scorer: the surprise of a row under the posterior predictive of its normal part."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesad.errors import ConvergenceWarning, InputError, warn
from bayesad.inference.components import Components
from bayesad.inference.convergence import Convergence
from bayesad.inference.em import level_frequencies
from bayesad.models.base import DensityModel
from bayesad.models.custom import CustomContamination, columns_of
from bayesad.scorers.crossfit import Fitter, Scorer
from bayesad.storage import stored
from bayesad.tables.cells import Cells
from bayesad.tables.encoding import Encoding

DRAWS_KEPT = 20


@stored
@dataclass(frozen=True)
class Sampled:
    """Some posterior draws pooled into one mixture, and how well their chains converged."""

    mixture: Components
    convergence: Convergence

    def surprise(self, cells: Cells) -> np.ndarray:
        return self.mixture.surprise(cells)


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
        return Sampled(replace(pooled, levels=levels), result.convergence)

    return fit


def _in_own_units(cells: Cells, encoding: Encoding) -> dict[str, np.ndarray]:
    values = encoding.scaling.backward(cells.values)
    # Counts must come back exactly whole.
    return columns_of(
        cells, np.where(np.isclose(values, values.round(), rtol=1e-11, atol=1e-9), values.round(), values), encoding
    )


@dataclass(frozen=True)
class CustomScorer:
    """The log ratio of F1's posterior predictive to F0's, so that a known failure mode counts as evidence."""

    posterior: Any
    encoding: Encoding

    def surprise(self, cells: Cells) -> np.ndarray:
        normal, anomalous = self.posterior.log_predictives(_in_own_units(cells, self.encoding))
        return np.clip(anomalous - normal, -1e12, 1e12)


def custom_fitter(model: CustomContamination, encoding: Encoding) -> Fitter:
    return lambda cells, clean, rng: CustomScorer(model.sample(_in_own_units(cells, encoding), rng), encoding)
