"""Our own methods, and from what a user gives as `model` to the method that runs."""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import entry_points
from typing import Any

from bayesad.classical import HotellingT2, RobustDistance
from bayesad.errors import InputError, suggestion
from bayesad.models import ContaminationMixture, Gaussian, GaussianMixture, StudentMixture
from bayesad.models.base import DensityModel
from bayesad.models.estimator import BayesianModel
from bayesad.models.priors import PRIOR_RATE
from bayesad.scorers.adversarial import fit_adversarial
from bayesad.scorers.bayesian import bayesian_fitter, custom_fitter
from bayesad.scorers.compression import fit_chow_liu
from bayesad.scorers.distances import fit_classical, fit_hotelling, fit_knn, fit_lof, fit_mahalanobis
from bayesad.scorers.ensemble import ensemble_of
from bayesad.scorers.kernels import fit_kde, fit_ocsvm, gaussian_bandwidth
from bayesad.scorers.mixtures import fit_mixture_ensemble
from bayesad.scorers.reconstruction import fit_autoencoder, fit_hopfield, fit_pca
from bayesad.scorers.registry import ENTRY_POINTS, METHODS, Method, add_method, find_method
from bayesad.scorers.third_party import fit_deep_svdd, fit_iforest, fit_third_party, fit_vae


def _of_model(name: str, model: DensityModel, **traits: Any) -> Method:
    return Method(name, partial(bayesian_fitter, model), in_nats=True, sequential=True, **traits)


def _of_methods(name: str, methods: Sequence[Method]) -> Method:
    if len(priors := {method.rate_prior for method in methods} - {None}) > 1:
        raise InputError("The models of an ensemble have different priors on p. Give them the same one.")
    return Method(
        name,
        lambda encoding: ensemble_of([method.fitter_for(encoding) for method in methods]),
        keeps_rows=any(method.keeps_rows for method in methods),
        sequential=any(method.sequential for method in methods),
        takes_context=all(method.takes_context for method in methods),
        unskew=any(method.unskew for method in methods),
        rate_prior=priors.pop() if priors else None,
    )


# Each fold is sampled anew, so a model that is only named gets a smaller budget than it has by itself.
_QUICK: dict[str, Any] = {"max_sweeps": 2000, "max_rows": 1000}
for _method in [
    Method("auto", lambda _: fit_mixture_ensemble, in_nats=True, has_boundaries=True),
    _of_model("gaussian", Gaussian()),
    _of_model("mixture", GaussianMixture(max_components=6, **_QUICK)),
    _of_model("student", StudentMixture(max_components=6, **_QUICK)),
    _of_model("contamination", ContaminationMixture(**_QUICK)),
    Method.of_points("hotelling", fit_hotelling, in_nats=True),
    Method("mahalanobis", lambda _: fit_mahalanobis, in_nats=True),
    Method.of_points("knn", fit_knn, keeps_rows=True),
    Method.of_points("lof", fit_lof, keeps_rows=True),
    Method.of_points("kde", fit_kde, keeps_rows=True),
    Method.of_points("ocsvm", fit_ocsvm, keeps_rows=True),
    Method.of_points("iforest", fit_iforest),
    Method.of_points("pca", fit_pca, in_nats=True),
    Method.of_points("autoencoder", fit_autoencoder),
    Method.of_points("hopfield", fit_hopfield),
    Method.of_points("vae", fit_vae, sequential=True),
    Method.of_points("deep_svdd", fit_deep_svdd, sequential=True),
    Method.of_points("gan", fit_adversarial, in_nats=True),
    Method("compression", lambda _: fit_chow_liu, in_nats=True, has_boundaries=True),
]:
    add_method(_method)
add_method(_of_methods("ensemble", [METHODS[name] for name in ("auto", "knn", "iforest")]))
NEED_PYTORCH = ("vae", "deep_svdd")


def method_names() -> list[str]:
    """List the names that ``Detector(model=...)`` and ``--model`` take.

    Returns
    -------
    list of str
        Our own, those registered, and those that installed packages offer as entry points.

    Examples
    --------
    >>> from bayesad.scorers import method_names
    >>> "knn" in method_names()
    True
    """
    return list(dict.fromkeys([*METHODS, *(entry.name for entry in entry_points(group=ENTRY_POINTS))]))


def _of_given_model(model: DensityModel) -> Method:
    """A model that is given as an object keeps its settings, its units and its priors."""
    if not isinstance(model, ContaminationMixture):
        return _of_model(type(model).__name__, model, unskew=model.unskew)
    is_stated = model.prior_rate != PRIOR_RATE or model.prior_rate_rows is not None
    traits: dict[str, Any] = {"unskew": model.unskew, "rate_prior": model._rate_prior() if is_stated else None}
    if model.is_custom:
        return Method(
            "custom", partial(custom_fitter, model), in_nats=True, sequential=True, takes_context=False, **traits
        )
    return _of_model(type(model).__name__, model, **traits)


def resolve(model: Any) -> Method:
    """From a name, names joined by +, a list of models, one of our models, or another library's detector."""
    if isinstance(model, str) and "+" not in model:
        if method := find_method(name := model.strip().lower()):
            return method
        raise InputError(f"model cannot be {name!r}. {suggestion(name, method_names())}")
    if isinstance(model, str | list | tuple) and len(model):
        members = [resolve(member) for member in (model.split("+") if isinstance(model, str) else model)]
        return _of_methods("+".join(member.name for member in members), members)
    if isinstance(model, DensityModel):
        return _of_given_model(model)
    if isinstance(model, BayesianModel):
        raise InputError(f"{type(model).__name__} is fitted by itself. To judge rows given covariates, use context.")
    if isinstance(model, HotellingT2 | RobustDistance):
        fit = partial(fit_classical, model)
        return Method(type(model).__name__, lambda _: fit, in_nats=True, sequential=True, unskew=False)
    if not hasattr(model, "fit") or isinstance(model, type):
        raise InputError(
            f"model must be a name, a model of bayesad, or a scikit-learn or PyOD detector, not {model!r}."
        )
    if bandwidth := gaussian_bandwidth(model):
        return Method.of_points("kde", partial(fit_kde, bandwidth=bandwidth), keeps_rows=True)
    return Method.of_points(
        type(model).__name__, lambda points, _, rng: fit_third_party(model, points, rng), sequential=True
    )
