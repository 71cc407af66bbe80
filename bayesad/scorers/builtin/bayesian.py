"""A Bayesian model as a scorer: minus the log posterior predictive density of its normal part."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from bayesad.errors import ConvergenceWarning, InputError, warn
from bayesad.models.mixture.contamination import ContaminationMixture
from bayesad.models.mixture.custom import columns_of
from bayesad.models.mixture.density import DensityModel
from bayesad.models.mixture.fitting import MixturePosterior
from bayesad.records import saved_as
from bayesad.scorers.mixtures import MAX_ENTRIES
from bayesad.scorers.points import Imputer
from bayesad.scorers.protocol import CellScorer, Fitter
from bayesad.scorers.screening import without_gross_rows
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.em import level_frequencies
from bayesad.stats.mixture.mixture import Mixture, whitener_of
from bayesad.stats.sampling.convergence import Convergence
from bayesad.tables.encoding import Encoding
from bayesad.tables.scaling import Scaling

DRAWS_KEPT = 20
# With more columns than MAX_SAMPLED, the model is fitted to the LEADING principal components, and the other
# components are taken as Gaussian.
MAX_SAMPLED = 20
LEADING = 12


@saved_as("scorer/posterior_predictive")
@dataclass(frozen=True)
class PosteriorPredictive:
    """Some posterior draws pooled into one mixture, and how well their chains converged."""

    mixture: Mixture
    convergence: Convergence | None

    @property
    def normal(self) -> Mixture:
        return replace(self.mixture, levels=())

    def score(self, cells: Cells) -> np.ndarray:
        return self.mixture.score(cells)


@dataclass(frozen=True)
class _PrincipalAxes:
    """The principal axes of one Gaussian, as the columns of `root`, each as long as its deviation."""

    gaussian: Mixture
    root: np.ndarray

    @classmethod
    def fit(cls, numbers: Cells) -> "_PrincipalAxes":
        gaussian = Imputer.fit(numbers).mixture
        precisions, directions = np.linalg.eigh(gaussian.precisions[0])
        return cls(gaussian, directions / np.sqrt(precisions))

    def leading(self, numbers: Cells) -> tuple[Cells, Encoding]:
        """Return the standardised scores on the leading axes, and an encoding of them."""
        centred = Imputer(self.gaussian).points(numbers) - self.gaussian.means
        scores = np.linalg.solve(self.root, centred.T)[:LEADING].T
        return Cells.of_numbers(scores), Encoding.of_numbers(range(LEADING), Scaling.linear(np.zeros(LEADING), 1.0))

    def restore(self, mixture: Mixture) -> Mixture:
        """Map a mixture over the leading axes back to the columns, with the Gaussian along the other axes."""
        leading = self.root[:, :LEADING]
        rest = self.root[:, LEADING:]
        covariances = leading @ np.linalg.inv(mixture.precisions) @ leading.T + rest @ rest.T
        return Mixture(
            weights=mixture.weights,
            means=self.gaussian.means + mixture.means @ leading.T,
            whiteners=np.array([whitener_of(covariance) for covariance in covariances]),
            dofs=mixture.dofs,
        )


def require_sampleable(model: DensityModel, encoding: Encoding) -> None:
    if not encoding.coordinates:
        raise InputError(f'{type(model).__name__} needs a numeric column. For categories alone, use model="auto".')
    priors = (
        getattr(model, "prior", None),
        getattr(model, "anomaly", None),
        getattr(getattr(model, "normal", None), "prior", None),
    )
    is_stated = any(prior and (prior.mean is not None or prior.sd is not None) for prior in priors)
    if len(encoding.coordinates) > MAX_SAMPLED and is_stated:
        raise InputError(
            f"Past {MAX_SAMPLED} columns Detector fits the model to principal components, where a prior's mean and "
            "sd have no meaning. Leave those out, or fit the model by itself."
        )


def sample_model(
    model: DensityModel, encoding: Encoding, cells: Cells, rng: np.random.Generator, k: int | None
) -> tuple[MixturePosterior, Callable[[Mixture], Mixture]]:
    """Sample the model on the numbers. Return the posterior, and a map of its mixtures to the table's columns."""
    numbers = cells.numbers_only()
    numbers = numbers[~numbers.is_blank()]
    if cells.n_numbers <= MAX_SAMPLED:
        return model.fit_cells(numbers, encoding, rng, k), lambda mixture: mixture
    axes = _PrincipalAxes.fit(numbers)
    leading, leading_encoding = axes.leading(numbers)
    return model.fit_cells(leading, leading_encoding, rng, k), axes.restore


def bayesian_fitter(model: DensityModel, encoding: Encoding) -> Fitter:
    """Return a fitter that samples the model. K is chosen on the first fold, so that all score with the same model."""
    require_sampleable(model, encoding)
    chosen_k: list[int] = []

    def fit(cells: Cells, clean: bool, rng: np.random.Generator) -> CellScorer:
        # A contamination mixture needs the gross rows, which are what its F1 describes.
        if not isinstance(model, ContaminationMixture):
            cells = without_gross_rows(cells, clean, rng)
        is_first = not chosen_k
        # Later folds only rank rows, so their chains stop after one run, converged or not.
        sampler = model if is_first else clone(model).set_params(max_sweeps=0)
        result, restore = sample_model(sampler, encoding, cells, rng, None if is_first else chosen_k[0])
        if is_first:
            chosen_k.append(result.draws.n_normal)
            if not result.convergence.met:
                warn(
                    f"{type(model).__name__} has {result.convergence}. P-values hold all the same.", ConvergenceWarning
                )
        n_draws = int(np.clip(MAX_ENTRIES // (result.draws.n_normal * cells.n_numbers**2), 1, DRAWS_KEPT))
        pooled = restore(result.draws.normal_only().thinned(n_draws).pooled())
        levels = tuple(np.tile(table, (len(pooled.weights), 1)) for table in level_frequencies(cells))
        return PosteriorPredictive(replace(pooled, levels=levels), result.convergence if is_first else None)

    return fit


def in_original_units(cells: Cells, encoding: Encoding) -> dict[str, np.ndarray]:
    values = encoding.scaling.backward(cells.values)
    # Counts must come back exactly whole.
    is_whole = np.isclose(values, values.round(), rtol=1e-11, atol=1e-9)
    return columns_of(cells, np.where(is_whole, values.round(), values), encoding)


@dataclass(frozen=True)
class CustomScorer:
    """The log ratio of F1's posterior predictive to F0's, so that a known failure mode counts as evidence."""

    posterior: Any
    encoding: Encoding

    def score(self, cells: Cells) -> np.ndarray:
        normal, anomalous = self.posterior.log_predictives(in_original_units(cells, self.encoding))
        return np.clip(anomalous - normal, -1e12, 1e12)


def custom_fitter(model: ContaminationMixture, encoding: Encoding) -> Fitter:
    return lambda cells, clean, rng: CustomScorer(
        model._sample_custom(in_original_units(cells, encoding), rng), encoding
    )
