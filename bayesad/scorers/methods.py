"""The methods that `Detector(model=...)` can name. A method supplies a score, and inherits everything else."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bayesad.errors import InputError, require_choice
from bayesad.models import ContaminationMixture, Gaussian, GaussianMixture, StudentMixture
from bayesad.models.base import DensityModel
from bayesad.models.custom import CustomContamination
from bayesad.scorers.bayesian import bayesian_fitter, custom_fitter
from bayesad.scorers.committee import fit_committee
from bayesad.scorers.crossfit import Fitter
from bayesad.tables.encoding import Encoding


@dataclass(frozen=True)
class Method:
    """A way to score rows.

    Attributes
    ----------
    fitter_for : gives the function that fits one fold, for a table's encoding
    in_nats : whether the score is minus a log density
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


METHODS = {
    method.name: method
    for method in [
        Method("auto", lambda _: fit_committee, in_nats=True),
        _of_model("gaussian", Gaussian()),
        _of_model("mixture", GaussianMixture()),
        _of_model("student", StudentMixture()),
        _of_model("contamination", ContaminationMixture()),
    ]
}


def resolve(model: Any) -> Method:
    if isinstance(model, str):
        require_choice("model", model, METHODS)
        return METHODS[model]
    if isinstance(model, CustomContamination):
        return Method(
            "custom",
            lambda encoding: custom_fitter(model, encoding),
            in_nats=True,
            sequential=True,
            takes_context=False,
        )
    if isinstance(model, DensityModel):
        return _of_model(type(model).__name__, model)
    raise InputError(f"model must be a name, a model of bayesad, or a scikit-learn or PyOD detector, not {model!r}.")
