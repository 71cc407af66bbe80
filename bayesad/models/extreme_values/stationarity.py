"""Which changes a series' extremes show, by likelihood-ratio tests that each add one term to the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bayesad.models.extreme_values.covariates import Covariates
from bayesad.models.extreme_values.tails import TailModel
from bayesad.randomness import generator

# Several terms are tried on every series, so each must pass a strict test.
SIGNIFICANCE = 0.01
SEASON = "a seasonal cycle"
SECOND_HARMONIC = "its second harmonic"
ON_SCALE = "these acting on the scale too"


def harmonic(years: np.ndarray, order: int) -> pd.DataFrame:
    """Return the cosine and sine of the given harmonic of the yearly cycle."""
    angles = 2 * np.pi * order * years
    suffix = f" {order}" if order > 1 else ""
    return pd.DataFrame({f"season cos{suffix}": np.cos(angles), f"season sin{suffix}": np.sin(angles)})


@dataclass
class Terms:
    """Forward selection of a model's covariates. A term is tested on the extremes that the model without it fits."""

    model: TailModel
    values: np.ndarray
    kept: pd.DataFrame
    tests: dict[str, dict[str, Any]] = field(default_factory=dict)
    _prepared: Any = None

    @property
    def covariates(self) -> pd.DataFrame | None:
        return self.kept if self.kept.shape[1] else None

    def _test(self, name: str, columns: pd.DataFrame, effects: list[str], is_wanted: bool | None) -> bool:
        """Record the likelihood-ratio test of adding `columns` with these `effects`, and return whether to keep it."""
        model = self.model
        if self._prepared is None:
            self._prepared = model._prepare(self.values, self.covariates, generator(model.random_state))
        _, design, selected, bound = self._prepared
        wider_design = Covariates.fit(self.kept.join(columns), selected.is_observed)[1]
        null_log_likelihood, n_null_parameters = model._greatest_log_likelihood(selected, design, bound, model._effects)
        log_likelihood, n_parameters = model._greatest_log_likelihood(selected, wider_design, bound, effects)
        deviance = max(2 * (log_likelihood - null_log_likelihood), 0.0)
        p_value = float(chdtrc(n_parameters - n_null_parameters, deviance))
        is_kept = p_value < SIGNIFICANCE if is_wanted is None else is_wanted
        self.tests[name] = {
            "parameters": n_parameters - n_null_parameters,
            "deviance": deviance,
            "p_value": p_value,
            "fitted": is_kept,
        }
        return is_kept

    def offer(self, name: str, columns: pd.DataFrame | Mapping[str, np.ndarray], is_wanted: bool | None) -> bool:
        """Add the term if it is wanted or, where that is None, if the data call for it."""
        columns = pd.DataFrame(columns)
        is_kept = self._test(name, columns, self.model._effects, is_wanted)
        if is_kept:
            self.kept = self.kept.join(columns)
            self._prepared = None
        return is_kept

    def offer_scale(self) -> None:
        """Let the covariates act on the scale too, if they do not yet and the data call for it."""
        effects = [*self.model._effects, "scale"]
        is_open = self.model.effects is None and effects.count("scale") == 1 and self.covariates is not None
        if is_open and self._test(ON_SCALE, self.kept.iloc[:, :0], effects, None):
            self.model.set_params(effects=tuple(effects))

    @property
    def table(self) -> pd.DataFrame:
        index = pd.Index(list(self.tests), name="term")
        return pd.DataFrame(list(self.tests.values()), index, ["parameters", "deviance", "p_value", "fitted"])
