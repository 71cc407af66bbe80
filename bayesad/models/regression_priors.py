"""A regression's priors, between the user's units and the standardised scale on which it is sampled."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from bayesad.errors import InputError, listing
from bayesad.models.responses import Response
from bayesad.stats.glm.families import GAMMA_PRIORS, KNOWN_ERRORS
from bayesad.stats.glm.model import GLM, LEVERAGE_RATE_B, PRIOR_SD


def _units(response: Response) -> np.ndarray:
    """Return what one standardised unit of each coefficient is in the user's units."""
    return response.unit * response.design.to_original_units.diagonal()


def _by_term(given: Any, response: Response, setting: str) -> np.ndarray:
    """Return a mapping's number for each term, or NaN. A key is a term, or a column that has several."""
    terms = response.design.terms
    numbers = np.full(len(terms), np.nan)
    if not hasattr(given, "items"):
        raise InputError(f"{setting} must be a mapping from terms to numbers, such as {{{terms[-1]!r}: 2}}.")
    for key, number in given.items():
        name = str(key).casefold()
        is_named = [
            term.casefold() == name or (term.casefold().startswith((f"{name}=", f"{name}[")) and ":" not in term)
            for term in terms
        ]
        if not any(is_named):
            raise InputError(f"{setting} names {key!r}, which is not a term. The terms are {listing(terms, 30)}.")
        if not (isinstance(number, Real) and np.isfinite(float(number))):
            raise InputError(f"{setting} must give a number for {key!r}, not {number!r}.")
        numbers[is_named] = float(number)
    return numbers


def coefficient_priors(
    response: Response, typical: float, mean: Mapping[str, float] | None, sd: float | Mapping[str, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardised coefficients' prior means and deviations. The intercept's default mean is `typical`."""
    units = _units(response)
    is_intercept = np.arange(len(units)) == 0
    means = (_by_term({} if mean is None else mean, response, "prior_mean") - response.centre * is_intercept) / units
    sds = np.full(len(units), float(sd)) if isinstance(sd, Real) else _by_term(sd, response, "prior_sd") / units
    if (sds <= 0).any() or (isinstance(sd, Real) and np.isnan(float(sd))):
        raise InputError(f"prior_sd must be above 0, not {sd!r}.")
    return np.where(np.isnan(means), typical * is_intercept, means), np.nan_to_num(sds, nan=PRIOR_SD)


def in_user_units(name: str, values: Any, response: Response) -> tuple[str, Any]:
    """Return a scalar parameter's name for users, and its values in the response's units."""
    if name == "overdispersion" and response.family == KNOWN_ERRORS:
        name = "tau"
    if name == "leverage_level":
        return name, response.centre + response.unit * values
    return name, values * (response.unit if name in ("sigma", "tau", "entity_sd") else 1)


def describe_priors(model: GLM, response: Response) -> list[str]:
    """Return a line on each prior, in the user's units."""
    unit = response.unit
    means = model.prior_means * _units(response)
    means[0] += response.centre
    sds = model.prior_sd * _units(response)
    names = ["the linear predictor at the covariates' medians", *response.design.terms[1:]]
    if response.design.layout is None:
        names = ["the mean" if model.family.link == "identity" else "the intercept"]
    lines = [f"prior of {name}: Normal({mean:.4g}, {sd:.4g})" for name, mean, sd in zip(names, means, sds, strict=True)]
    for name in [name for name in model.scalar_names if name in GAMMA_PRIORS]:
        shape, rate = GAMMA_PRIORS[name]
        label, scale = in_user_units(name, 1 / rate, response)
        shift = "1 + " if name == "dof" else ""
        lines.append(f"prior of {label}: {shift}Gamma({shape:g}, rate {1 / scale:.4g})")
    if anomalies := model.anomalies:
        by_link = {
            "identity": f"Student-t({anomalies.dof:g}) about {response.centre + unit * anomalies.centre:.4g} "
            f"with scale {unit * anomalies.breadth:.4g}",
            "log": f"log-logistic with median {anomalies.breadth:g} × (1 + {np.exp(anomalies.centre):.4g} × exposure)",
            "logit": "uniform from 0 to the trials",
        }
        lines += [
            f"the anomalies are {by_link[model.family.link]}",
            f"prior of p: Beta({anomalies.rate_a:g}, {anomalies.rate_b:.4g}) below 1/2",
        ]
    if model.leverage:
        lines += [
            f"prior of leverage_rate, the further share of bad leverage points: Beta(1, {LEVERAGE_RATE_B:g})",
            f"prior of leverage_level, where half of those lie: Normal({means[0]:.4g}, {PRIOR_SD * unit:.4g})",
        ]
    return lines
