"""Our estimators as methods. It is imported only when one is asked for, so that the default starts sooner."""

from functools import partial
from typing import Any

from bayesad.classical import HotellingT2, RobustDistance
from bayesad.errors import InputError
from bayesad.models import ContaminationMixture, Gaussian, GaussianMixture, StudentMixture
from bayesad.models.estimator import BayesianModel
from bayesad.models.mixture.density import DensityModel
from bayesad.scorers.builtin.bayesian import bayesian_fitter, custom_fitter
from bayesad.scorers.builtin.distances import fit_classical
from bayesad.scorers.builtin.own_posterior import sample_posterior
from bayesad.scorers.registry import Method
from bayesad.stats.two_groups import PRIOR_RATE

# Each fold is sampled anew, so a model that is only named gets a smaller budget than it has by itself.
_QUICK: dict[str, Any] = {"max_sweeps": 2000, "max_rows": 1000}
NAMED_MODELS = {
    "gaussian": Gaussian(),
    "mixture": GaussianMixture(max_components=6, **_QUICK),
    "student": StudentMixture(max_components=6, **_QUICK),
    "contamination": ContaminationMixture(**_QUICK),
}


def _of_model(model: DensityModel, **traits: Any) -> Method:
    return Method(type(model).__name__, partial(bayesian_fitter, model), in_nats=True, sequential=True, **traits)


def _of_given_model(model: DensityModel) -> Method:
    """Return the method for a model that is given as an object, which keeps its settings, units and priors."""
    if not isinstance(model, ContaminationMixture):
        return _of_model(model, unskew=model.unskew)
    is_stated = model.prior_rate != PRIOR_RATE or model.prior_rate_rows is not None
    traits: dict[str, Any] = {"unskew": model.unskew, "rate_prior": model._rate_prior() if is_stated else None}
    traits["posterior_for"] = partial(sample_posterior, model)
    if model.is_custom:
        return Method(
            "custom", partial(custom_fitter, model), in_nats=True, sequential=True, takes_context=False, **traits
        )
    return _of_model(model, **traits)


def method_of(model: Any) -> Method | None:
    """Return the method for one of bayesad's estimators, or None for any other object."""
    if isinstance(model, DensityModel):
        return _of_given_model(model)
    if isinstance(model, BayesianModel):
        raise InputError(f"{type(model).__name__} is fitted by itself. To judge rows given covariates, use context.")
    if isinstance(model, HotellingT2 | RobustDistance):
        fit = partial(fit_classical, model)
        return Method(type(model).__name__, lambda _: fit, in_nats=True, sequential=True, unskew=False)
    return None
