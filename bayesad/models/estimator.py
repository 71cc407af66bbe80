"""What every Bayesian model shares: its draws for ArviZ, a summary of them, and saving."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayesad.display.tabular import as_latex, estimate_cells
from bayesad.errors import InputError
from bayesad.files.atomic import PathLike, replacing
from bayesad.models.methods import Method, methods_text
from bayesad.models.priors import Prior
from bayesad.records import saved_as
from bayesad.stats.sampling.convergence import CHAINS, Convergence
from bayesad.stats.sampling.credible import LEVEL, credible_quantiles
from bayesad.store.archive import write_model

# Groups with an entry for each draw and cell are left out of `posterior_` past this size, unless they are asked for.
MAX_ENTRIES = 20_000_000


class Named(NamedTuple):
    """Draws in ArviZ's terms: (draws, ...) arrays by name, their further dimensions, and the labels along those."""

    draws: dict[str, np.ndarray]
    dims: dict[str, list[str]]
    coords: dict[str, Any]


class Simulation(NamedTuple):
    """Draws of the parameters, and a function that simulates the fitted rows once from each."""

    parameters: Named
    rows: Callable[[], np.ndarray]


class FittedRows(NamedTuple):
    """The fitted rows' labels and (n,) or (n, columns) values, and a function for their (draws, n) log-likelihood."""

    index: pd.Index
    values: np.ndarray
    log_likelihood: Callable[[], np.ndarray]

    def one_number(self, tables: np.ndarray) -> np.ndarray:
        """Reduce each row of `tables`, which are shaped like `values`, to one number for ArviZ's checks.

        With several columns, it is the Mahalanobis distance from the fitted rows' mean. Cells that are empty in
        `values` count as the mean.
        """
        if self.values.ndim == 1:
            return tables
        centre = np.nanmean(self.values, axis=0)
        unit = np.nanstd(self.values, axis=0) + 1e-300
        is_empty = np.isnan(self.values)
        fitted = np.where(is_empty, 0, (self.values - centre) / unit)
        standard = np.where(is_empty, 0, (tables - centre) / unit)
        precision = np.linalg.pinv(fitted.T @ fitted / len(fitted), 1e-10)
        return np.sqrt(np.abs((standard @ precision * standard).sum(axis=-1)))


class BayesianModel(BaseEstimator, ABC):
    """The base of all the Bayesian models.

    Attributes
    ----------
    posterior_ : xarray.DataTree
        The draws, for ArviZ.
    convergence_ : Convergence
        R-hat and effective sample size [1]_, and whether they met their targets.

    References
    ----------
    .. [1] Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Bürkner, P.-C. (2021). Rank-normalization, folding,
       and localization: an improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16, 667-718.
    """

    convergence_: Convergence
    _kinds: ClassVar[dict[str, type["BayesianModel"]]] = {}
    _kind: ClassVar[str]
    _wants_log_likelihood = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("bayesad."):
            cls._kind = cls.__name__
            cls._kinds[cls.__name__] = cls

    @abstractmethod
    def _simulation(self, rng: np.random.Generator, prior: bool) -> Simulation:
        """Return draws from the prior or the posterior, with a way to simulate the fitted rows from them."""

    @abstractmethod
    def _log_prior(self) -> np.ndarray:
        """Return the log prior density of each posterior draw, up to a constant."""

    @abstractmethod
    def _fitted_rows(self) -> FittedRows | None:
        """Return the fitted rows, or None for a model that was loaded from a file."""

    @abstractmethod
    def _saved(self, keep_levels: bool) -> tuple[Any, str]:
        """The record that `_restore` takes, and a sentence on what it holds."""

    @abstractmethod
    def _restore(self, fitted: Any) -> None: ...

    @abstractmethod
    def _method(self) -> Method: ...

    @abstractmethod
    def _description(self) -> list[str]: ...

    def _forget(self, log_likelihood: bool) -> None:
        """Delete the attributes of an earlier fit, and note whether the pointwise log-likelihood is wanted."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._wants_log_likelihood = log_likelihood

    def _attributes(self) -> dict[str, Any]:
        return {}

    @cached_property
    def posterior_(self) -> Any:
        """The draws in the data's units, as a DataTree for ArviZ.

        Its groups are `posterior`, `prior` and `log_prior`, and for the fitted rows `observed_data`, `log_likelihood`,
        `posterior_predictive` and `prior_predictive`. A loaded model has only the first three. So has one with over
        20 million draws × cells, unless `log_likelihood=True` was given to `fit`, which adds the next two.

        `sample_stats` has everything that NUTS records. For the other samplers it comes with `log_likelihood`, and has
        `lp`, the log posterior density up to a constant, and `diverging`, which is never true.

        ArviZ checks one number for each row. With several columns that is the row's Mahalanobis distance from the
        table's mean, and the cells themselves are in `constant_data` and `predictions`.
        """
        from arviz_base import from_dict

        check_is_fitted(self, "convergence_")
        rng = np.random.default_rng(0)
        rows = self._fitted_rows()
        with np.errstate(over="ignore", invalid="ignore"):
            posterior = self._simulation(rng, prior=False)
            prior = self._simulation(rng, prior=True)
            draws, dims, coords = posterior.parameters
            log_prior = self._log_prior()
            groups = {"posterior": draws, "prior": prior.parameters.draws, "log_prior": {"parameters": log_prior}}
            is_small = rows is not None and rows.values.size * len(log_prior) <= MAX_ENTRIES
            if rows is not None and is_small:
                simulated = posterior.rows()
                groups["posterior_predictive"] = {"rows": rows.one_number(simulated)}
                groups["prior_predictive"] = {"rows": rows.one_number(prior.rows())}
                if rows.values.ndim > 1:
                    groups["predictions"] = {"cells": simulated}
        data_groups = {}
        if rows is not None and (is_small or self._wants_log_likelihood):
            groups["log_likelihood"] = {"rows": rows.log_likelihood().reshape(len(log_prior), -1)}
            log_posterior = log_prior + groups["log_likelihood"]["rows"].sum(axis=1)
            groups["sample_stats"] = {"lp": log_posterior, "diverging": np.zeros(len(log_prior), bool)}
            data_groups["observed_data"] = {"rows": rows.one_number(rows.values)}
            if rows.values.ndim > 1:
                data_groups["constant_data"] = {"cells": rows.values}
            is_plain = rows.index.is_unique and rows.index.nlevels == 1
            coords = coords | {"row": rows.index.tolist() if is_plain else range(len(rows.index))}
        if by_nuts := self.convergence_.sample_stats:
            groups["sample_stats"] = {name: values.ravel() for name, values in by_nuts.items()}
        by_chain = {
            group: {name: array.reshape(CHAINS, -1, *array.shape[1:]) for name, array in named.items()}
            for group, named in groups.items()
        }
        dims = dims | {"rows": ["row"], "cells": ["row", "column"]}
        tree = from_dict(by_chain | data_groups, dims=dims, pred_dims=dims, coords=coords, pred_coords=coords)
        tree["posterior"].attrs.update(self._attributes())
        return tree

    def _scalar_draws(self) -> dict[str, np.ndarray]:
        """Return the draws of each number in `summary`, by its label."""
        check_is_fitted(self, "convergence_")
        draws, dims, coords = self._simulation(np.random.default_rng(0), prior=False).parameters
        by_label = {}
        for name in [name for name in draws if not {"column_2", "entity"} & set(dims.get(name, ()))]:
            for index in np.ndindex(draws[name].shape[1:]):
                dim_names = [*dims.get(name, ()), *[""] * len(index)]
                labels = [
                    str(coords[dim][position] if dim in coords else position)
                    for dim, position in zip(dim_names, index, strict=False)
                ]
                by_label[f"{name}[{', '.join(labels)}]" if labels else name] = draws[name][:, *index]
        return by_label

    def summary(self, level: float = LEVEL) -> pd.DataFrame:
        """Summarise the posterior.

        Parameters
        ----------
        level : float, default=0.9
            The share of the posterior that each interval holds.

        Returns
        -------
        DataFrame
            Each parameter's `median`, and its central interval `lower` to `upper`.
        """
        shares = [0.5, *credible_quantiles(level)]
        rows = {label: np.quantile(draws, shares) for label, draws in self._scalar_draws().items()}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["median", "lower", "upper"])

    def sensitivity(self) -> pd.Series:
        """Estimate how far each posterior mean would move if the prior counted twice, without fitting again.

        Returns
        -------
        Series
            The shift in posterior standard deviations. It is the derivative by the power of the prior, which is the
            parameter's covariance with the log prior [1]_.

        References
        ----------
        .. [1] Kallioinen, N., Paananen, T., Bürkner, P.-C. and Vehtari, A. (2024). Detecting and diagnosing prior and
           likelihood sensitivity with power-scaling. Statistics and Computing 34, 57.
        """
        draws = pd.DataFrame(self._scalar_draws())
        log_prior = self._log_prior()
        return ((draws - draws.mean()) / draws.std()).mul(log_prior - log_prior.mean(), axis=0).mean().fillna(0.0)

    def methods(self, level: float = LEVEL) -> str:
        """Write a Methods paragraph on the model, priors, sampler, convergence and versions of this fit.

        Parameters
        ----------
        level : float, default=0.9
            The level of the intervals that the paragraph mentions.

        Returns
        -------
        str
            The paragraph, an empty line, and a line for each reference.
        """
        check_is_fitted(self, "convergence_")
        n_draws = len(self._log_prior())
        return methods_text(self._method(), self.convergence_, n_draws, self.get_params()["random_state"], level)

    def to_latex(self, level: float = LEVEL) -> str:
        """Format `summary` as LaTeX.

        Parameters
        ----------
        level : float, default=0.9
            The share of the posterior that each interval holds.

        Returns
        -------
        str
            A tabular for the booktabs package.
        """
        return as_latex(estimate_cells(self.summary(level), level))

    def report(self, path: PathLike, level: float = LEVEL) -> None:
        """Write one HTML file with the estimates, priors, trace and rank plots, sensitivity and a Methods paragraph.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        level : float, default=0.9
            The share of the posterior that each interval holds.
        """
        from bayesad.reports.appendix import write_report

        write_report(self, path, level)

    def save(self, path: PathLike, keep_levels: bool = False) -> str:
        """Write the fitted model, without its rows, to one file that `bayesad.load` opens.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        keep_levels : bool, default=False
            Consent to saving a regression's levels as text, and its entities with their intercepts.

        Returns
        -------
        str
            What the file holds.
        """
        check_is_fitted(self, "convergence_")
        fitted, contents = self._saved(keep_levels)
        write_model(path, SavedModel.of(self, fitted))
        return contents

    def to_netcdf(self, path: PathLike) -> None:
        """Export `posterior_`, which includes the fitted rows, for ArviZ and other tools.

        Parameters
        ----------
        path : str or path-like
            The file to write. `arviz.from_netcdf` opens it.
        """

        def with_text_labels(group: Any) -> Any:
            labels = {name: group[name].astype(str) for name in group.coords if group[name].dtype == object}
            return group.assign_coords(labels)

        tree = self.posterior_.map_over_datasets(with_text_labels)
        with replacing(path) as file:
            file.write(tree.to_netcdf(engine="h5netcdf"))

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        lines = self._description() if hasattr(self, "convergence_") else []
        return "\n  ".join([super().__repr__(N_CHAR_MAX), *lines])


def require_rows[T](rows: T | None) -> T:
    if rows is None:
        raise InputError("A saved model holds no rows. Pass them again where that is possible, or fit it again.")
    return rows


@saved_as("bayesian_model")
@dataclass(frozen=True)
class SavedModel:
    """A model as it is saved. `fitted` is None for an unfitted model that is a parameter of another."""

    kind: str
    parameters: dict[str, Any]
    fitted: Any

    @classmethod
    def of(cls, model: BayesianModel, fitted: Any = None) -> "SavedModel":
        parameters = model.get_params(deep=False)
        for name, setting in parameters.items():
            if isinstance(setting, BayesianModel):
                parameters[name] = cls.of(setting)
            elif isinstance(setting, Prior):
                parameters[name] = setting._plain()
            elif isinstance(setting, Mapping | pd.Series):
                parameters[name] = dict(setting.items())
        if not isinstance(parameters["random_state"], int | np.integer):
            parameters["random_state"] = None
        return cls(model._kind, parameters, fitted)

    def estimator(self) -> BayesianModel:
        parameters = {
            name: setting.estimator() if isinstance(setting, SavedModel) else setting
            for name, setting in self.parameters.items()
        }
        model = BayesianModel._kinds[self.kind](**parameters)
        if self.fitted is not None:
            model._restore(self.fitted)
        return model
