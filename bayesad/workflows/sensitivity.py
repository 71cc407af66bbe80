"""How much the share of anomalies p, and the flags, move with the prior."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesad.detection.detector import Detector
from bayesad.errors import InputError
from bayesad.files.frames import Table
from bayesad.models import ContaminationMixture, Prior
from bayesad.stats.sampling.credible import LEVEL, credible_quantiles
from bayesad.stats.two_groups import PRIOR_RATE

# The prior mean of p is divided and multiplied by this.
FACTOR = 4


def _variants(model: Any) -> dict[str, dict[str, Any]]:
    """Return the changes to the model's parameters for each prior to try, by its label. The first changes nothing."""
    # A Detector and the model that it was given share one prior on p, so both are changed.
    settings = {name: rate for name, rate in model.get_params().items() if name.rpartition("__")[2] == "prior_rate"}
    given = next((rate for rate in settings.values() if rate != PRIOR_RATE), PRIOR_RATE)
    variants: dict[str, dict[str, Any]] = {"as given": {}}
    for rate in given / FACTOR, min(given * FACTOR, 0.45):
        variants[f"prior_rate {rate:g}"] = dict.fromkeys(settings, rate)
    if isinstance(model, ContaminationMixture) and not callable(model.anomaly):
        prior = (model.anomaly or Prior()).for_anomalies()
        for name, factor in ("narrower", 0.5), ("broader", 2):
            variants[f"anomalies {name}"] = {"anomaly": replace(prior, widen=prior.widen * factor)}
    return variants


def prior_sensitivity(
    model: Detector | ContaminationMixture, X: Table, batch: Table = None, *, level: float = LEVEL, **columns: Any
) -> pd.DataFrame:
    """Refit under other priors: p's prior mean a quarter and four times as large, and F1 half and twice as broad.

    Parameters
    ----------
    model : Detector or ContaminationMixture
        The model, which is left as it is. F1 is varied only for a `ContaminationMixture`, unless written in PyMC.
    X : array-like or DataFrame of shape (n_rows, n_columns)
        The rows to fit.
    batch : array-like or DataFrame of shape (n_new, n_columns), default=None
        Rows to judge in place of X.
    level : float, default=0.9
        The level of p's interval.
    **columns : dict
        Further arguments of `fit`, such as a regression's `y` or `se`.

    Returns
    -------
    DataFrame
        For each prior: `p` with its interval `lower` to `upper`, the rows `flagged`, the `flags_changed`, and the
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
    rows = {}
    as_given = None
    for name, change in _variants(model).items():
        fitted = clone(model).set_params(**change).fit(X, **columns)
        if isinstance(fitted, Detector):
            assessment = fitted.assess(batch)
            draws = assessment.contamination
            probabilities = assessment.table["probability"].to_numpy()
        else:
            draws = fitted.contamination_
            probabilities = fitted.probability_ if batch is None else fitted.anomaly_probability(batch)
        as_given = probabilities if as_given is None else as_given
        lower, upper = np.quantile(draws, credible_quantiles(level))
        rows[name] = {
            "p": draws.mean(),
            "lower": lower,
            "upper": upper,
            "flagged": np.sum(probabilities >= 0.5),
            "flags_changed": np.count_nonzero((probabilities >= 0.5) != (as_given >= 0.5)),
            "largest_change": np.nanmax(np.abs(probabilities - as_given)),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("prior")
