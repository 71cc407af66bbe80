"""The methods that `Detector(model=...)` can name, ours and others' alike."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from importlib.metadata import entry_points
from typing import Any, Self

import numpy as np

from bayesad.errors import InputError
from bayesad.records import saved_as
from bayesad.scorers.points import on_points
from bayesad.scorers.protocol import Fitter, PointFitter, SampledPosterior, Scorer
from bayesad.stats.cells import Cells
from bayesad.tables.encoding import Encoding

ENTRY_POINTS = "bayesad.methods"


@dataclass(frozen=True)
class Method:
    """A way to score rows.

    Attributes
    ----------
    fitter_for : gives the function that fits one fold, for a table's encoding
    in_nats : whether the score is minus a log density, up to a constant
    keeps_rows : whether a fitted scorer holds training rows
    sequential : whether folds must be fitted one after another
    unskew : whether skewed columns may be put on a log scale first
    uses_every_axis : whether the tails of the columns, residuals and mixtures count beside its score
    posterior_for : for a model that has a posterior of its own for each row, the function that samples it
    rate_prior : the Beta parameters of p, if the model states its own
    scorer : the class, for a method from outside
    """

    name: str
    fitter_for: Callable[[Encoding], Fitter]
    in_nats: bool = False
    keeps_rows: bool = False
    sequential: bool = False
    takes_context: bool = True
    unskew: bool = True
    uses_every_axis: bool = False
    posterior_for: Callable[[Encoding, Cells, np.random.Generator], SampledPosterior] | None = None
    rate_prior: tuple[float, float] | None = None
    scorer: type[Scorer] | None = None

    @classmethod
    def of_points(cls, name: str, fit: PointFitter, **traits: Any) -> Self:
        return cls(name, lambda _: on_points(fit), **traits)


METHODS: dict[str, Method] = {}


def add_method(method: Method) -> None:
    # A class that is defined again, as in a notebook, replaces its earlier definition.
    before = METHODS.get(method.name)
    if before and not (before.scorer and method.scorer and str(before.scorer) == str(method.scorer)):
        raise InputError(f"There is a method named {method.name!r} already. Choose another name.")
    METHODS[method.name] = method


def find_method(name: str) -> Method | None:
    """Return the method of this name, or None. An installed package that offers it as an entry point is imported."""
    if name not in METHODS:
        for entry in entry_points(group=ENTRY_POINTS, name=name):
            entry.load()
    return METHODS.get(name)


@saved_as("scorer/registered")
@dataclass(frozen=True)
class Registered:
    """A fitted scorer from outside bayesad. `state` holds the fields of a dataclass, or else the scorer itself."""

    method: str
    state: Any

    def __post_init__(self) -> None:
        method = find_method(self.method)
        if not method or method.scorer is None:
            raise InputError(
                f"This model needs the method {self.method!r}, which is not part of bayesad. Install the package that "
                "offers it, or import the module that registers it."
            )
        scorer = method.scorer(**self.state) if isinstance(self.state, dict) else self.state
        object.__setattr__(self, "_scorer", scorer)

    def score(self, points: np.ndarray) -> np.ndarray:
        scores = np.asarray(vars(self)["_scorer"].score(points), float)
        if scores.shape != (len(points),) or not np.isfinite(scores).all():
            raise InputError(f"The method {self.method!r} must give one finite score for each row, and did not.")
        return scores


def register_method[S: type[Scorer]](name: str, *, keeps_rows: bool) -> Callable[[S], S]:
    """Give a `Scorer` class a name, by which a `Detector` can run it, save it and load it.

    Parameters
    ----------
    name : str
        A lower-case letter, and then any of those, digits, _ and -.
    keeps_rows : bool
        Whether a fitted scorer holds training rows, so that saving it needs consent.

    Returns
    -------
    callable
        A decorator that registers the class and returns it unchanged.

    Examples
    --------
    >>> from bayesad.scorers import method_names, register_method
    >>> @register_method("largest", keeps_rows=False)
    ... class Largest:
    ...     @classmethod
    ...     def fit(cls, points, clean, rng):
    ...         return cls()
    ...
    ...     def score(self, points):
    ...         return abs(points).max(axis=1)
    >>> "largest" in method_names()
    True
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise InputError(f"A method's name takes lower-case letters, digits, _ and -, and {name!r} has others.")

    def register(scorer: S) -> S:
        if not all(callable(getattr(scorer, attribute, None)) for attribute in ("fit", "score")):
            raise InputError(f"{scorer!r} needs a class method fit(points, clean, rng), and a method score(points).")

        def fit(points: np.ndarray, clean: bool, rng: np.random.Generator) -> Registered:
            fitted: Any = scorer.fit(points, clean, rng)
            if not is_dataclass(fitted):
                return Registered(name, fitted)
            return Registered(name, {field.name: getattr(fitted, field.name) for field in fields(fitted) if field.init})

        # The scorer may not be thread-safe, so its folds are fitted one after another.
        add_method(Method.of_points(name, fit, keeps_rows=keeps_rows, sequential=True, scorer=scorer))
        return scorer

    return register
