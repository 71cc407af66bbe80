"""The methods that `Detector(model=...)` can name. A method supplies a score, and inherits everything else."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from bayesad.errors import InputError, require_choice
from bayesad.models import ContaminationMixture, Gaussian, GaussianMixture, StudentMixture
from bayesad.models.base import DensityModel
from bayesad.models.custom import CustomContamination
from bayesad.scorers import distances, foreign, kernels, reconstruction
from bayesad.scorers.bayesian import bayesian_fitter, custom_fitter
from bayesad.scorers.committee import fit_committee
from bayesad.scorers.crossfit import Fitter
from bayesad.scorers.ensemble import ensemble_of
from bayesad.scorers.points import PointFitter, on_points
from bayesad.tables.encoding import Encoding


@dataclass(frozen=True)
class Method:
    """A way to score rows.

    Attributes
    ----------
    fitter_for : gives the function that fits one fold, for a table's encoding
    in_nats : whether the score is minus a Gaussian log density, up to a constant
    keeps_rows : whether a fitted scorer holds training rows
    sequential : whether folds must be fitted one after another
    """

    name: str
    fitter_for: Callable[[Encoding], Fitter]
    in_nats: bool = False
    keeps_rows: bool = False
    sequential: bool = False
    takes_context: bool = True


def _of_model(name: str, model: DensityModel) -> Method:
    return Method(name, lambda encoding: bayesian_fitter(model, encoding), in_nats=True, sequential=True)


def _of_points(name: str, fit: PointFitter, **traits: bool) -> Method:
    return Method(name, lambda _: on_points(fit), **traits)


def _of_methods(name: str, methods: Sequence[Method]) -> Method:
    return Method(
        name,
        lambda encoding: ensemble_of([method.fitter_for(encoding) for method in methods]),
        keeps_rows=any(method.keeps_rows for method in methods),
        sequential=any(method.sequential for method in methods),
        takes_context=all(method.takes_context for method in methods),
    )


# Each fold is sampled anew, so a model that is only named gets a smaller budget than it has by itself.
_QUICK: dict[str, Any] = {"max_sweeps": 2000, "max_rows": 1000}
METHODS = {
    method.name: method
    for method in [
        Method("auto", lambda _: fit_committee, in_nats=True),
        _of_model("gaussian", Gaussian()),
        _of_model("mixture", GaussianMixture(max_components=6, **_QUICK)),
        _of_model("student", StudentMixture(max_components=6, **_QUICK)),
        _of_model("contamination", ContaminationMixture(**_QUICK)),
        _of_points("hotelling", distances.fit_hotelling, in_nats=True),
        Method("mahalanobis", lambda _: distances.fit_mahalanobis, in_nats=True),
        _of_points("knn", distances.fit_knn, keeps_rows=True),
        _of_points("lof", distances.fit_lof, keeps_rows=True),
        _of_points("kde", kernels.fit_kde, keeps_rows=True),
        _of_points("ocsvm", kernels.fit_ocsvm, keeps_rows=True),
        _of_points("iforest", foreign.fit_iforest),
        _of_points("pca", reconstruction.fit_pca, in_nats=True),
        _of_points("autoencoder", reconstruction.fit_autoencoder),
        _of_points("hopfield", reconstruction.fit_hopfield),
        _of_points("vae", foreign.fit_vae, sequential=True),
        _of_points("deep_svdd", foreign.fit_deep_svdd, sequential=True),
        _of_points("gan", foreign.fit_gan, sequential=True),
    ]
}
METHODS["ensemble"] = _of_methods("ensemble", [METHODS[name] for name in ("auto", "knn", "iforest")])
NEED_PYTORCH = ("vae", "deep_svdd", "gan")


def resolve(model: Any) -> Method:
    """From a name, names joined by +, a list of models, one of our models, or another library's detector."""
    if isinstance(model, str) and "+" not in model:
        require_choice("model", model := model.strip().lower(), METHODS)
        return METHODS[model]
    if isinstance(model, str | list | tuple) and len(model):
        members = [resolve(member) for member in (model.split("+") if isinstance(model, str) else model)]
        return _of_methods("+".join(member.name for member in members), members)
    name = type(model).__name__
    if isinstance(model, CustomContamination):
        return Method(
            "custom", lambda encoding: custom_fitter(model, encoding), True, sequential=True, takes_context=False
        )
    if isinstance(model, DensityModel):
        return _of_model(name, model)
    if name == "HotellingT2" or name == "RobustDistance":
        return METHODS["hotelling" if name == "HotellingT2" else "mahalanobis"]
    if name == "KernelDensity" and model.kernel == "gaussian" and not isinstance(model.bandwidth, str):
        return _of_points("kde", partial(kernels.fit_kde, bandwidth=model.bandwidth), keeps_rows=True)
    if hasattr(model, "fit") and not isinstance(model, type):
        return _of_points(name, lambda points, _, rng: foreign.fit_foreign(model, points, rng), sequential=True)
    raise InputError(f"model must be a name, a model of bayesad, or a scikit-learn or PyOD detector, not {model!r}.")
