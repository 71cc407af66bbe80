"""How much p and the flags move with the prior."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesad.detection.detector import Detector
from bayesad.errors import InputError
from bayesad.files.frames import Table
from bayesad.models import ContaminationMixture, Prior
from bayesad.models.regression import Regression
from bayesad.posterior.two_groups import TAILS
from bayesad.stats.prior_rate import PRIOR_RATE

FACTOR = 4


def _variants(model: Any) -> dict[str, dict[str, Any]]:
    # A Detector and the model that it was given share one prior on p, so both are changed.
    settings = {name: own for name, own in model.get_params().items() if name.rpartition("__")[2] == "prior_rate"}
    given = next((own for own in settings.values() if own != PRIOR_RATE), PRIOR_RATE)
    variants: dict[str, dict[str, Any]] = {"as given": {}}
    for rate in given / FACTOR, min(given * FACTOR, 0.45):
        variants[f"prior_rate {rate:g}"] = dict.fromkeys(settings, rate)
    if isinstance(model, ContaminationMixture) and not callable(model.anomaly):
        prior = (model.anomaly or Prior()).for_anomalies()
        for name, factor in ("narrower", 0.5), ("broader", 2):
            variants[f"anomalies {name}"] = {"anomaly": replace(prior, widen=prior.widen * factor)}
    return variants


def prior_sensitivity(model: Detector | ContaminationMixture, X: Table, batch: Table = None) -> pd.DataFrame:
    """Refit under other priors: p's prior mean a quarter and four times as large, and F1 half and twice as broad.

    Parameters
    ----------
    model : Detector or ContaminationMixture
        The model, which is left as it is. F1 is varied only for a `ContaminationMixture`, unless written in PyMC.
    X : array-like or DataFrame of shape (n_rows, n_columns)
        The rows to fit.
    batch : array-like or DataFrame of shape (n_new, n_columns), default=None
        Rows to judge in place of X.

    Returns
    -------
    DataFrame
        For each prior: `p` with its 90% interval `lower` to `upper`, the rows `flagged`, the `flags_changed`, and the
        `largest_change` in a row's probability.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> from bayesad.diagnostics import prior_sensitivity
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> list(prior_sensitivity(Detector("hotelling"), X).index)
    ['as given', 'prior_rate 0.0125', 'prior_rate 0.2']
    """
    if not isinstance(model, Detector | ContaminationMixture):
        raise InputError(f"prior_sensitivity takes a Detector or a ContaminationMixture, not {type(model).__name__}.")
    if isinstance(getattr(model, "normal", None), Regression):
        raise InputError("prior_sensitivity does not take a regression. Refit it with other values of prior_rate.")
    rows = {}
    first = None
    for name, change in _variants(model).items():
        fitted = clone(model).set_params(**change).fit(X)
        if isinstance(fitted, Detector):
            found = fitted.assess(batch)
            draws = found.contamination
            probabilities = found.table["probability"].to_numpy()
        else:
            draws = fitted.contamination_
            probabilities = fitted.probability_ if batch is None else fitted.anomaly_probability(batch)
        first = probabilities if first is None else first
        changed = np.count_nonzero((probabilities >= 0.5) != (first >= 0.5))
        rows[name] = (
            draws.mean(),
            *np.quantile(draws, TAILS),
            np.sum(probabilities >= 0.5),
            changed,
            np.nanmax(np.abs(probabilities - first)),
        )
    columns = ["p", "lower", "upper", "flagged", "flags_changed", "largest_change"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("prior")
