"""What every Bayesian model shares: its draws for ArviZ, a summary of them, and saving."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayesad.errors import InputError
from bayesad.files.atomic import PathLike, replacing
from bayesad.models.priors import Prior
from bayesad.records import saved_as
from bayesad.stats.sampling.convergence import CHAINS, Convergence
from bayesad.store.archive import write_model

# Groups with an entry for each draw and cell are left out of `posterior_` past this size, unless they are asked for.
MAX_ENTRIES = 20_000_000


class Named(NamedTuple):
    """(draws, ...) arrays by name, the dimensions after the first, and the labels along those."""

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
        """For each row of tables like `values`. Cells that were empty there count as the mean."""
        if self.values.ndim == 1:
            return tables
        centre = np.nanmean(self.values, axis=0)
        unit = np.nanstd(self.values, axis=0) + 1e-300
        seen, standard = (np.where(np.isnan(self.values), 0, (own - centre) / unit) for own in (self.values, tables))
        return np.sqrt(np.abs((standard @ np.linalg.pinv(seen.T @ seen / len(seen), 1e-10) * standard).sum(axis=-1)))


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
            cls._kind, cls._kinds[cls.__name__] = cls.__name__, cls

    @abstractmethod
    def _simulation(self, rng: np.random.Generator, prior: bool) -> Simulation: ...

    @abstractmethod
    def _log_prior(self) -> np.ndarray:
        """Of each posterior draw, up to a constant."""

    @abstractmethod
    def _fitted_rows(self) -> FittedRows | None:
        """None for a model that was loaded."""

    @abstractmethod
    def _saved(self, keep_levels: bool) -> tuple[Any, str]:
        """The record that `_restore` takes, and a sentence on what it holds."""

    @abstractmethod
    def _restore(self, fitted: Any) -> None: ...

    @abstractmethod
    def _description(self) -> list[str]: ...

    def _forget(self, log_likelihood: bool) -> None:
        """Nothing may be left over from an earlier fit."""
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

        ArviZ checks one number for each row. With several columns that is the row's Mahalanobis distance from the
        table's mean, and the cells themselves are in `constant_data` and `predictions`.
        """
        from arviz_base import from_dict

        check_is_fitted(self, "convergence_")
        rng = np.random.default_rng(0)
        rows = self._fitted_rows()
        with np.errstate(over="ignore", invalid="ignore"):
            posterior = self._simulation(rng, False)
            prior = self._simulation(rng, True)
            draws, dims, coords = posterior.parameters
            log_prior = self._log_prior()
            groups = {"posterior": draws, "prior": prior.parameters.draws, "log_prior": {"parameters": log_prior}}
            is_small = rows is not None and rows.values.size * len(log_prior) <= MAX_ENTRIES
            if rows is not None and is_small:
                groups["posterior_predictive"] = {"rows": rows.one_number(simulated := posterior.rows())}
                groups["prior_predictive"] = {"rows": rows.one_number(prior.rows())}
                groups |= {"predictions": {"cells": simulated}} if rows.values.ndim > 1 else {}
        given = {}
        if rows is not None and (is_small or self._wants_log_likelihood):
            groups["log_likelihood"] = {"rows": rows.log_likelihood().reshape(len(log_prior), -1)}
            given["observed_data"] = {"rows": rows.one_number(rows.values)}
            given |= {"constant_data": {"cells": rows.values}} if rows.values.ndim > 1 else {}
            is_plain = rows.index.is_unique and rows.index.nlevels == 1
            coords = coords | {"row": rows.index.tolist() if is_plain else range(len(rows.index))}
        by_chain = {
            group: {name: own.reshape(CHAINS, -1, *own.shape[1:]) for name, own in named.items()}
            for group, named in groups.items()
        }
        dims = dims | {"rows": ["row"], "cells": ["row", "column"]}
        tree = from_dict(by_chain | given, dims=dims, pred_dims=dims, coords=coords, pred_coords=coords)
        tree["posterior"].attrs.update(self._attributes())
        return tree

    def summary(self) -> pd.DataFrame:
        """Summarise the posterior.

        Returns
        -------
        DataFrame
            Each parameter's `median`, and its 90% interval `lower` to `upper`.
        """
        check_is_fitted(self, "convergence_")
        draws, dims, coords = self._simulation(np.random.default_rng(0), False).parameters
        rows = {}
        for name in [name for name in draws if not {"column_2", "entity"} & set(dims.get(name, ()))]:
            ends = np.moveaxis(np.quantile(draws[name], [0.5, 0.05, 0.95], axis=0), 0, -1)
            for place in np.ndindex(ends.shape[:-1]):
                along = [*dims.get(name, ()), *[""] * len(place)]
                labels = [str(coords[dim][at] if dim in coords else at) for dim, at in zip(along, place, strict=False)]
                rows[f"{name}[{', '.join(labels)}]" if labels else name] = ends[place]
        return pd.DataFrame.from_dict(rows, orient="index", columns=["median", "lower", "upper"])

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
        tree = self.posterior_.map_over_datasets(
            lambda own: own.assign_coords(
                {name: own[name].astype(str) for name in own.coords if own[name].dtype == object}
            )
        )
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
    """`fitted` is None for a model that is only another's parameter."""

    kind: str
    parameters: dict[str, Any]
    fitted: Any

    @classmethod
    def of(cls, model: BayesianModel, fitted: Any = None) -> "SavedModel":
        parameters = {
            name: cls.of(own) if isinstance(own, BayesianModel) else own._plain() if isinstance(own, Prior) else own
            for name, own in model.get_params(deep=False).items()
        }
        if not isinstance(parameters["random_state"], int | np.integer):
            parameters["random_state"] = None
        return cls(model._kind, parameters, fitted)

    def estimator(self) -> BayesianModel:
        parameters = {
            name: own.estimator() if isinstance(own, SavedModel) else own for name, own in self.parameters.items()
        }
        model = BayesianModel._kinds[self.kind](**parameters)
        if self.fitted is not None:
            model._restore(self.fitted)
        return model
