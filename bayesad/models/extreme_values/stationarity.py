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
    angles = 2 * np.pi * order * years
    suffix = f" {order}" * (order > 1)
    return pd.DataFrame({f"season cos{suffix}": np.cos(angles), f"season sin{suffix}": np.sin(angles)})


@dataclass
class Terms:
    """Builds up a model's covariates. A term is tested on the extremes that the model without it would fit."""

    model: TailModel
    values: np.ndarray
    kept: pd.DataFrame
    tests: dict[str, dict[str, Any]] = field(default_factory=dict)
    _prepared: Any = None

    @property
    def covariates(self) -> pd.DataFrame | None:
        return self.kept if self.kept.shape[1] else None

    def _test(self, name: str, columns: pd.DataFrame, effects: list[str], is_wanted: bool | None) -> bool:
        model = self.model
        if self._prepared is None:
            self._prepared = model._prepare(self.values, self.covariates, generator(model.random_state))
        _, design, selected, bound = self._prepared
        wider = Covariates.fit(self.kept.join(columns), selected.is_observed)[1]
        before, fewer = model._greatest_log_likelihood(selected, design, bound, model._effects)
        after, more = model._greatest_log_likelihood(selected, wider, bound, effects)
        gain = max(2 * (after - before), 0.0)
        p_value = float(chdtrc(more - fewer, gain))
        is_kept = p_value < SIGNIFICANCE if is_wanted is None else is_wanted
        self.tests[name] = {"parameters": more - fewer, "deviance": gain, "p_value": p_value, "fitted": is_kept}
        return is_kept

    def offer(self, name: str, columns: pd.DataFrame | Mapping[str, np.ndarray], is_wanted: bool | None) -> bool:
        """Add the term if it is wanted or, where that is None, if the data call for it."""
        if is_kept := self._test(name, columns := pd.DataFrame(columns), self.model._effects, is_wanted):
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
