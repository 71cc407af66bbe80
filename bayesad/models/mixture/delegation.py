"""A density model that hands its work to a regression, when F0 is one or the rows have known errors."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from bayesad.errors import InputError, listing
from bayesad.files.frames import Table, as_frame, require_columns
from bayesad.models.mixture.density import DensityModel
from bayesad.models.mixture.fitting import MixturePosterior
from bayesad.models.regression import Regression
from bayesad.models.responses import FittedRegression
from bayesad.tables.design import category_columns, column_of, is_name


def estimates_and_errors(X: Table, se: Any) -> dict[str, Any]:
    """Return a regression's arguments for a table with one column of estimates. A column of text names its rows."""
    table = as_frame(X)
    if se is None:
        raise InputError("The model was fitted with standard errors. Give se for these rows too.")
    errors = column_of(table, se, "se")
    if is_name(se) or errors.name in table:
        table = table.drop(columns=require_columns([errors.name], table.columns, "se"))
    labels = category_columns(table) if table.shape[1] > 1 else []
    numbers = [name for name in table if name not in labels]
    if len(numbers) != 1:
        raise InputError(
            f"With se, one column of estimates is needed, and there are {len(numbers)}: {listing(numbers)}. "
            "Choose one, or use Regression for covariates."
        )
    estimates = table[numbers[0]].set_axis(pd.Index(table[labels[0]]) if labels else table.index)
    return {"X": None, "y": estimates, "se": errors.to_numpy()}


def or_regression(method: Callable[..., Any], name: str = "") -> Any:
    """Wrap a method so that, if a regression was fitted, the call goes to that regression's method of this `name`."""
    takes_rows = "X" in signature(method).parameters

    @wraps(method)
    def either(self: "RegressionBacked", *arguments: Any, **options: Any) -> Any:
        if not hasattr(self, "regression_"):
            return method(self, *arguments, **options)
        delegate = getattr(self.regression_, name or method.__name__)
        if takes_rows and not self._is_regression and (arguments or "X" in options):
            X = arguments[0] if arguments else options["X"]
            return delegate(
                **estimates_and_errors(X, options.get("se", self.regression_.fitted_.response.names.get("se")))
            )
        return delegate(*arguments, **options)

    either.__doc__ = None if method.__qualname__.startswith("DensityModel") else method.__doc__
    return either


class RegressionBacked(DensityModel):
    """The base of the density models that may be fitted as a regression, which is then `regression_`."""

    @property
    def _is_regression(self) -> bool:
        """Whether the user chose a regression, whose methods take covariates and a response."""
        return False

    def _regression(self) -> Regression:
        """Return the unfitted regression that does the work."""
        if self.prior is not None or self.unskew:
            raise InputError("With se, prior and unskew do not apply. Use Regression, with prior_mean and prior_sd.")
        engine = "nuts" if self.engine == "nuts" else "direct"
        return Regression(engine=engine, nuts=self.nuts, random_state=self.random_state)

    def _adopt(self, regression: Regression) -> None:
        self.regression_ = regression
        for name in "convergence_", "n_rows_", "intercept_", "coef_":
            setattr(self, name, getattr(regression, name))

    def _restore(self, fitted: Any) -> None:
        if isinstance(fitted, FittedRegression):
            regression = self._regression()
            regression._restore(fitted)
            self._adopt(regression)
        else:
            super()._restore(fitted)

    log_likelihood = or_regression(DensityModel.log_likelihood)
    predict = or_regression(DensityModel.predict)
    waic = or_regression(DensityModel.waic)
    loo = or_regression(DensityModel.loo)
    bic = or_regression(DensityModel.bic)
    score_samples = or_regression(DensityModel.score_samples)
    sample_predictive = or_regression(DensityModel.sample_predictive)
    _saved = or_regression(DensityModel._saved)
    _simulation = or_regression(DensityModel._simulation)
    _log_prior = or_regression(DensityModel._log_prior)
    _fitted_rows = or_regression(DensityModel._fitted_rows)
    _method = or_regression(DensityModel._method)
    _description = or_regression(DensityModel._description)

    @property
    def n_parameters_(self) -> int:
        return self.regression_.n_parameters_ if hasattr(self, "regression_") else super().n_parameters_

    def score(self, X: Table, y: Any = None) -> float:
        return float(np.nanmean(self.score_samples(X, y))) if hasattr(self, "regression_") else super().score(X)

    def _attributes(self) -> dict[str, Any]:
        return super()._attributes() if hasattr(self, "fit_") else {}

    @property
    def _fit(self) -> MixturePosterior:
        if hasattr(self, "convergence_") and not hasattr(self, "fit_"):
            raise InputError("This F0 is not a mixture, and has no components. Work with its posterior_ and to_pymc.")
        return super()._fit

    def to_pymc(self, X: Table, *arguments: Any, **columns: Any) -> Any:
        if self._is_regression:
            return self._regression().to_pymc(X, *arguments, **columns)
        if "se" in columns:
            return self._regression().to_pymc(**estimates_and_errors(X, columns["se"]))
        return super().to_pymc(X)
