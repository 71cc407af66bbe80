"""The built-in methods, and the step from a user's `model` argument to the method that runs."""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import entry_points
from typing import Any

from bayesad.errors import InputError, suggestion
from bayesad.scorers.builtin.adversarial import fit_adversarial
from bayesad.scorers.builtin.compression import fit_chow_liu
from bayesad.scorers.builtin.distances import fit_hotelling, fit_knn, fit_lof, fit_mahalanobis
from bayesad.scorers.builtin.ensemble import ensemble_of
from bayesad.scorers.builtin.kernels import fit_kde, fit_ocsvm, gaussian_bandwidth
from bayesad.scorers.builtin.reconstruction import fit_autoencoder, fit_hopfield, fit_pca
from bayesad.scorers.builtin.third_party import fit_deep_svdd, fit_iforest, fit_third_party, fit_vae
from bayesad.scorers.mixtures import fit_mixture_ensemble
from bayesad.scorers.protocol import Fitter
from bayesad.scorers.registry import ENTRY_POINTS, METHODS, Method, add_method, find_method
from bayesad.tables.encoding import Encoding


def _ensemble_method(name: str, methods: Sequence[Method]) -> Method:
    priors = {method.rate_prior for method in methods} - {None}
    if len(priors) > 1:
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


def _named_model_fitter(name: str, encoding: Encoding) -> Fitter:
    from bayesad.scorers.builtin.bayesian import bayesian_fitter
    from bayesad.scorers.builtin.given import NAMED_MODELS

    return bayesian_fitter(NAMED_MODELS[name], encoding)


for _method in [
    Method("auto", lambda _: fit_mixture_ensemble, in_nats=True, uses_every_axis=True),
    *(
        Method(name, partial(_named_model_fitter, name), in_nats=True, sequential=True)
        for name in ("gaussian", "mixture", "student", "contamination")
    ),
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
    Method("compression", lambda _: fit_chow_liu, in_nats=True, uses_every_axis=True),
]:
    add_method(_method)
add_method(_ensemble_method("ensemble", [METHODS[name] for name in ("auto", "knn", "iforest")]))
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


def resolve(model: Any) -> Method:
    """Return the method for a name, names joined by +, a list, one of our models, or another library's detector."""
    if isinstance(model, str) and "+" not in model:
        name = model.strip().lower()
        if method := find_method(name):
            return method
        raise InputError(f"model cannot be {name!r}. {suggestion(name, method_names())}")
    if isinstance(model, str | list | tuple) and len(model):
        members = [resolve(member) for member in (model.split("+") if isinstance(model, str) else model)]
        return _ensemble_method("+".join(member.name for member in members), members)
    from bayesad.scorers.builtin.given import method_of

    if method := method_of(model):
        return method
    if not hasattr(model, "fit") or isinstance(model, type):
        raise InputError(
            f"model must be a name, a model of bayesad, or a scikit-learn or PyOD detector, not {model!r}."
        )
    if bandwidth := gaussian_bandwidth(model):
        return Method.of_points("kde", partial(fit_kde, bandwidth=bandwidth), keeps_rows=True)
    return Method.of_points(
        type(model).__name__, lambda points, _, rng: fit_third_party(model, points, rng), sequential=True
    )
