"""What the two extreme-value models share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from bayesad.errors import ConvergenceWarning, InputError, listing, require_choice, warn
from bayesad.files.frames import Table
from bayesad.models.estimator import BayesianModel, FittedRows, Named, Simulation, require_rows
from bayesad.models.extreme_values.covariates import Covariates, one_column
from bayesad.models.methods import Method
from bayesad.randomness import Seed, generator
from bayesad.records import saved_as
from bayesad.stats.extremes.law import Law
from bayesad.stats.extremes.posterior import BOUND_BLOCKS, TREND_SD, RatePosterior, TailPosterior, TailPrior
from bayesad.stats.sampling import criteria
from bayesad.stats.sampling.convergence import Convergence
from bayesad.workers import announce, run_tasks, serial_blas


class Selected(NamedTuple):
    """The peaks or block maxima of a series, oriented as an upper tail.

    Attributes
    ----------
    positions, values : (m,) and (m, r)
    is_observed : (n,) which positions have a value
    threshold : (1 + q,) coefficients, which are 0 for maxima
    facts : fitted attributes that a saved model keeps
    """

    positions: np.ndarray
    values: np.ndarray
    is_observed: np.ndarray
    threshold: np.ndarray
    facts: dict[str, Any]


@saved_as("fit/extremes")
@dataclass(frozen=True)
class FittedTail:
    """Everything that a fitted model of extremes keeps and saves."""

    covariates: Covariates
    prior: TailPrior
    law: Law
    convergence: Convergence
    facts: dict[str, Any]


class TailModel(BayesianModel):
    """The base of the Bayesian models of one tail. A lower tail is fitted as the upper tail of the negated values.

    Attributes
    ----------
    posterior_ : xarray.DataTree
        The draws, for ArviZ, in the values' units. A positive `shape` is a heavy tail. With several covariates, the
        trends have the dimension `covariate`.
    extremes_ : Series
        The peaks or maxima that were fitted, by position.
    spacing_ : float
        The mean number of observations for each of those.
    bound_ : float or None
        The value that the tail cannot pass.
    """

    tail: str
    shape_mean: float
    shape_sd: float
    run_length: int | str
    effects: Sequence[str] | None
    bound: float | str | None
    engine: str
    nuts: dict[str, Any] | None
    random_state: Seed
    spacing_: float
    # What covariates may act on.
    _EFFECTS: ClassVar[tuple[str, str]]
    _MAY_FIX_SHAPE: ClassVar[bool] = False

    @property
    def _sign(self) -> int:
        return 1 if self.tail == "upper" else -1

    @property
    def _given_run_length(self) -> int | None:
        if self.run_length != "auto" and not (isinstance(self.run_length, Integral) and int(self.run_length) >= 0):
            raise InputError(f'run_length must be a whole number from 0 up, or "auto", not {self.run_length!r}.')
        return None if self.run_length == "auto" else int(self.run_length)

    @abstractmethod
    def _usual_effects(self) -> tuple[str, ...]: ...

    @property
    def _effects(self) -> list[str]:
        given = self._usual_effects() if self.effects is None else self.effects
        listed = given.split(",") if isinstance(given, str) else given
        names = [name.strip() for name in listed]
        for effect in names:
            require_choice("An effect", effect, self._EFFECTS)
        return names

    def _values(self, X: Table) -> np.ndarray:
        """Return the values as an (n, columns) array, negated for a lower tail."""
        return self._sign * one_column(X)[:, None]

    @abstractmethod
    def _select(self, values: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> Selected:
        """Pick the extremes that the model is fitted to."""

    @abstractmethod
    def _intercept_priors(self, selected: Selected, design: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the intercepts' prior means and standard deviations, and the extremes' spread.

        The intercepts are those of the location and the log scale. NaN marks one that is fixed.
        """

    def _upward_bound(self, values: np.ndarray) -> float:
        """Return the bound, negated for a lower tail, or infinity if there is none."""
        if self.bound is None or self.bound == "auto":
            return 0.0 if self.bound and self.tail == "lower" and np.nanmax(values) <= 0 else np.inf
        if not isinstance(self.bound, Real):
            raise InputError(f'bound must be a number, "auto" or None, not {self.bound!r}.')
        if np.nanmax(values) > self._sign * float(self.bound):
            raise InputError(
                f"The value {self._sign * np.nanmax(values):g} lies past the bound, {self.bound:g}. Mend one of them."
            )
        return self._sign * float(self.bound)

    def _prepare(
        self, X: Table, covariate: Table, rng: np.random.Generator
    ) -> tuple[Covariates, np.ndarray, Selected, float]:
        """Check the settings, and return the covariates, the design matrix, the extremes and the bound."""
        require_choice("tail", self.tail, ["upper", "lower"])
        require_choice("engine", self.engine, ["direct", "nuts"])
        if not (self.shape_sd > 0 or (self.shape_sd == 0 and self._MAY_FIX_SHAPE)):
            raise InputError(f"shape_sd must be above 0, not {self.shape_sd!r}.")
        values = self._values(X)
        covariates, design = Covariates.fit(covariate, ~np.isnan(values[:, 0]))
        return covariates, design, self._select(values, design, rng), self._upward_bound(values)

    def _posterior(self, selected: Selected, design: np.ndarray, bound: float, effects: Sequence[str]) -> TailPosterior:
        """Return the posterior given these extremes. `design` may have more columns than the threshold depends on."""
        at_extremes = design[selected.positions]
        q = design.shape[1] - 1
        fixed = np.array([np.pad(selected.threshold, (0, 1 + q - len(selected.threshold))), np.zeros(1 + q)])
        means, sds, spread = self._intercept_priors(selected, at_extremes)
        is_free = np.c_[~np.isnan(means), np.repeat([["location" in effects], ["scale" in effects]], q, axis=1)]
        means = np.c_[means, np.zeros((2, q))]
        sds = np.c_[sds, np.outer([spread, 1], np.full(q, TREND_SD))]
        means = np.r_[means[is_free], self.shape_mean]
        sds = np.r_[sds[is_free], self.shape_sd]
        prior = TailPrior(is_pareto=not is_free[0, 0], is_free=is_free, fixed=fixed, means=means, sds=sds, bound=bound)
        return TailPosterior(prior, selected.values, at_extremes)

    def _greatest_log_likelihood(
        self, selected: Selected, design: np.ndarray, bound: float, effects: Sequence[str]
    ) -> tuple[float, int]:
        """Return the log-likelihood at the posterior mode, and the number of parameters."""
        posterior = self._posterior(selected, design, bound, effects)
        factors: list[TailPosterior | RatePosterior] = [posterior]
        if posterior.prior.is_pareto:
            factors.append(RatePosterior(posterior.design, design[selected.is_observed]))
        log_likelihood = sum(factor.log_likelihood(factor.mode.centre[None])[0] for factor in factors)
        n_parameters = sum(len(factor.mode.centre) for factor in factors)
        return log_likelihood, n_parameters

    @abstractmethod
    def _sample(self, posterior: TailPosterior, rng: np.random.Generator) -> tuple[Law, Convergence]: ...

    def fit(self, X: Table, y: None = None, covariate: Table = None, log_likelihood: bool = False) -> Self:
        """Fit to a series in time order.

        Parameters
        ----------
        X : array-like of shape (n_values,)
            The values, or a table with one numeric column.
        y : None, default=None
            Ignored, as in scikit-learn.
        covariate : array-like or DataFrame of shape (n_values,) or (n_values, n_covariates), default=None
            Variables, such as the year, on which the model's `effects` depend linearly.
        log_likelihood : bool, default=False
            Whether `posterior_` holds the pointwise log-likelihood however large that is.

        Returns
        -------
        self
            This model, fitted.
        """
        self._forget(log_likelihood)
        rng = generator(self.random_state)
        with serial_blas():
            covariates, design, selected, bound = self._prepare(X, covariate, rng)
            posterior = self._posterior(selected, design, bound, self._effects)
            announce("Sampling")
            if self.engine == "nuts":
                from bayesad.models.pymc.tails import sample_by_nuts

                law, convergence = sample_by_nuts(posterior, covariates.units, rng, self.nuts)
            else:
                law, convergence = self._sample(posterior, rng)
            log_rate = law.log_rate - np.eye(1, design.shape[1]) * np.log(selected.facts["spacing_"])
            if law.is_pareto:
                log_rate = RatePosterior(posterior.design, design[selected.is_observed]).sample(len(law.shape), rng)
        self._restore(
            FittedTail(covariates, posterior.prior, replace(law, log_rate=log_rate), convergence, selected.facts)
        )
        self.extremes_ = pd.Series(self._sign * selected.values[:, 0], selected.positions)
        self._data: TailPosterior | None = posterior
        if not convergence.met:
            warn(f"{type(self).__name__} has {convergence}. More extremes would help.", ConvergenceWarning)
        return self

    def _restore(self, fitted: FittedTail) -> None:
        self.fitted_ = fitted
        self.convergence_ = fitted.convergence
        self._data = None
        # Adding 0.0 turns a negated zero into a plain one.
        self.bound_ = self._sign * fitted.law.bound + 0.0 if np.isfinite(fitted.law.bound) else None
        for name, value in fitted.facts.items():
            setattr(self, name, value)

    def _saved(self, keep_levels: bool) -> tuple[Any, str]:
        return (
            self.fitted_,
            "The file holds draws of the parameters, the covariates' names, and summaries of the numbers.",
        )

    def to_pymc(self, X: Table, covariate: Table = None) -> Any:
        """Write the same model of the extremes, with the same priors, in PyMC.

        Parameters
        ----------
        X : array-like of shape (n_values,)
            The values, or a table with one numeric column.
        covariate : array-like or DataFrame of shape (n_values,) or (n_values, n_covariates), default=None
            As for `fit`.

        Returns
        -------
        pymc.Model
            With the excesses, the maxima or the negated minima as its observed data.
        """
        from bayesad.models.pymc.tails import build_tail

        covariates, design, selected, bound = self._prepare(X, covariate, generator(self.random_state))
        return build_tail(self._posterior(selected, design, bound, self._effects), covariates.units)

    def _at(self, covariate: Table) -> tuple[Law, np.ndarray]:
        """Return the fitted law, and the design matrix at these values of the covariates."""
        check_is_fitted(self, "fitted_")
        return self.fitted_.law, self.fitted_.covariates.design(covariate)

    def _named(self, law: Law) -> Named:
        """Return the draws by name, in the units of the values and the covariates."""
        prior = self.fitted_.prior
        covariates = self.fitted_.covariates
        named = {} if law.is_pareto else {"location": self._sign * law.location[:, 0]}
        named |= {"scale": np.exp(law.log_scale[:, 0]), "shape": law.shape[:, 0]}
        coefficients = [self._sign * law.location, law.log_scale]
        with_slopes = [coefficients[row] for row in np.flatnonzero(prior.is_free[:, 1:].any(axis=1))]
        trends = dict(zip(["trend", "scale_trend"], with_slopes, strict=False))
        if law.is_pareto and covariates.names:
            trends["rate_trend"] = law.log_rate
        named |= {name: draws[:, 1:] / covariates.units for name, draws in trends.items()}
        if len(covariates.names) == 1:
            named = {name: draws.ravel() for name, draws in named.items()}
            trends = {}
        if law.is_pareto:
            named["rate"] = np.exp(law.log_rate[:, 0])
        return Named(named, {name: ["covariate"] for name in trends}, {"covariate": list(covariates.names)})

    def _scalar_draws(self) -> dict[str, np.ndarray]:
        """Label the slope of a covariate that is not time as that covariate's effect."""
        covariates = self.fitted_.covariates
        renamed = {}
        for name, is_time in zip(covariates.names, covariates.is_time, strict=True):
            suffix = f"[{name}]" if len(covariates.names) > 1 else ""
            for prefix in () if is_time else ("", "scale_", "rate_"):
                renamed[f"{prefix}trend{suffix}"] = f"{prefix}effect[{name}]"
        return {renamed.get(label, label): draws for label, draws in super()._scalar_draws().items()}

    def _simulation(self, rng: np.random.Generator, prior: bool) -> Simulation:
        law = self.fitted_.prior.draws(len(self.fitted_.law.shape), rng) if prior else self.fitted_.law
        named = self._named(law)
        if prior:
            # Jeffreys' prior on the rate is no part of the model of the extremes' sizes.
            named = named._replace(
                draws={name: draws for name, draws in named.draws.items() if not name.startswith("rate")}
            )

        def rows() -> np.ndarray:
            design = require_rows(self._data).design
            return self._sign * law.level_at(rng.random((len(law.shape), len(design))), design)

        return Simulation(named, rows)

    def _log_prior(self) -> np.ndarray:
        prior = self.fitted_.prior
        return prior.log_density(prior.points(self.fitted_.law))

    def _fitted_rows(self) -> FittedRows | None:
        return FittedRows(self.extremes_.index, self.extremes_.to_numpy(), self.log_likelihood) if self._data else None

    def log_likelihood(self) -> np.ndarray:
        """Compute the log density of the fitted extremes.

        Returns
        -------
        ndarray of shape (n_draws, n_extremes)
            With the chains one after another.
        """
        law = self._at(None)[0]
        data = require_rows(self._data)
        return law.log_density(data.values, data.design)

    def waic(self) -> criteria.Criterion:
        """Compute WAIC for the fitted extremes. It compares only models of the same extremes.

        Returns
        -------
        Criterion
            As for `DensityModel.waic`.
        """
        return criteria.waic([self.log_likelihood()])

    def loo(self) -> criteria.Criterion:
        """Compute PSIS-LOO for the fitted extremes.

        Returns
        -------
        Criterion
            As for `DensityModel.loo`.
        """
        return criteria.loo([self.log_likelihood()])

    def fitted_survivals(self) -> np.ndarray:
        """Compute the predictive chance that an extreme passes each fitted one.

        Returns
        -------
        ndarray of shape (n_extremes,)
            These are uniform if the model fits.
        """
        law = self._at(None)[0]
        data = require_rows(self._data)
        return law.chance_beyond(data.values[:, 0], data.design).mean(axis=0)

    def level_at(self, chance: np.ndarray | float, covariate: Table = None) -> np.ndarray:
        """Find the level that a peak or maximum passes with a given chance.

        Parameters
        ----------
        chance : float or ndarray of shape (n_draws,)
            The chance, or one for each draw.
        covariate : float, mapping or DataFrame, default=None
            The covariates' values. The default is their means.

        Returns
        -------
        ndarray of shape (n_draws,), or (n_rows, n_draws) for several rows of covariates
            Posterior draws of the level.
        """
        law, design = self._at(covariate)
        levels = self._sign * law.level_at(np.asarray(chance)[..., None], design).T
        return levels[0] if len(design) == 1 else levels

    @abstractmethod
    def _require_period(self, period: float) -> None: ...

    def return_level(self, period: float, covariate: Table = None) -> np.ndarray:
        """Find the level that is passed once in a period, on average. A cluster counts once.

        Parameters
        ----------
        period : float
            The period, in observations.
        covariate : float, mapping or DataFrame, default=None
            The covariates' values. The default is their means. Several rows stand for a cycle through them.

        Returns
        -------
        ndarray of shape (n_draws,)
            Posterior draws of the level.
        """
        law, design = self._at(covariate)
        self._require_period(period)
        return self._sign * law.return_level(period, design)

    def return_period(self, level: float, covariate: Table = None) -> np.ndarray:
        """Find the mean number of observations between passes of a level.

        Parameters
        ----------
        level : float
            The level, in the values' units.
        covariate : float, mapping or DataFrame, default=None
            The covariates' values. The default is their means. Several rows stand for a cycle through them.

        Returns
        -------
        ndarray of shape (n_draws,)
            Posterior draws of the period, which is infinite past the end of a short tail.
        """
        law, design = self._at(covariate)
        highest = (design @ law.location[0]).max()
        if law.is_pareto and not self._sign * level >= highest:
            raise InputError(
                f"The level {level:g} is short of the threshold, {self._sign * highest:g}. Ask for one beyond it."
            )
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / law.passes(self._sign * level, design)

    def _mean_chances(
        self, X: Table, covariate: Table, per_observation: bool, n_jobs: int | None = 1
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the values oriented as an upper tail, their design matrix, and their predictive exceedance chances.

        A chance is per observation if `per_observation`, and otherwise per peak or block. It is NaN for a value that
        does not pass the threshold.
        """
        law, design = self._at(covariate)
        values = self._sign * one_column(X)
        if len(design) not in (1, len(values)):
            raise InputError(f"Give one row of covariates, or one for each of the {len(values):,} values.")
        law = law[::4]
        design = np.broadcast_to(design, (len(values), design.shape[1]))
        chances = np.full(len(values), np.nan)
        wanted = np.flatnonzero(values > (design @ law.location[0] if law.is_pareto else -np.inf))

        def mean_chance(rows: np.ndarray) -> np.ndarray:
            weights = law.rate(design[rows]) if per_observation else 1
            return np.maximum((weights * law.chance_beyond(values[rows], design[rows])).mean(axis=0), 1e-300)

        chunks = np.array_split(wanted, len(wanted) // 1000 + 1)
        chances[wanted] = np.concatenate(run_tasks(mean_chance, chunks, n_jobs))
        return values, design, chances

    def sample_predictive(self, size: int, prior: bool = False, random_state: Seed = 0) -> np.ndarray:
        """Simulate peaks or maxima at the covariates' means, each from its own draw of the parameters.

        Parameters
        ----------
        size : int
            The number of values to simulate.
        prior : bool, default=False
            Whether the parameters come from the prior instead of the posterior.
        random_state : int, Generator, RandomState or None, default=0
            The seed.

        Returns
        -------
        ndarray of shape (size,)
            In the values' units.
        """
        law, design = self._at(None)
        rng = generator(random_state)
        law = self.fitted_.prior.draws(size, rng) if prior else law[rng.integers(len(law.shape), size=size)]
        return self._sign * law.level_at(rng.random((size, 1)), design)[:, 0]

    @abstractmethod
    def describe_data(self) -> str:
        """Say which values were fitted.

        Returns
        -------
        str
            A phrase, such as "50 block maxima".
        """

    def describe_method(self) -> list[str]:
        """Describe the priors and the convergence.

        Returns
        -------
        list of str
            One line for each.
        """
        prior = self.fitted_.prior
        covariates = self.fitted_.covariates
        lines = []
        for (row, j), mean, sd in zip(np.argwhere(prior.is_free), prior.means, prior.sds, strict=False):
            name = ("location", "log of the scale")[row]
            if j:
                lines.append(
                    f"prior of the effect of {covariates.names[j - 1]} on the {name}: Normal(0, "
                    f"{sd / covariates.units[j - 1]:.4g})"
                )
            elif row:
                lines.append(f"prior of the scale: log-normal with median {np.exp(mean):.4g} and log sd {sd:g}")
            else:
                lines.append(f"prior of the location: Normal({self._sign * mean:.4g}, {sd:.4g})")
        if self.shape_sd:
            lines.append(f"prior of the shape: Normal({self.shape_mean:g}, {self.shape_sd:g}) above -1")
        else:
            lines.append(f"the shape is fixed at {self.shape_mean:g}")
        if self.bound_ is not None:
            lines.append(f"the tail is cut off at {self.bound_:g}")
            if not prior.is_pareto:
                lines.append(
                    f"the prior falls by a factor of e for each 1 in {BOUND_BLOCKS:g} blocks that would pass it"
                )
        return [*lines, str(self.convergence_)]

    def _method(self) -> Method:
        prior = self.fitted_.prior
        name = "generalized Pareto" if prior.is_pareto else "generalized extreme value"
        if not (self.shape_sd or self.shape_mean):
            name = "Gumbel"
        sentence = f"a {name} distribution for {self.describe_data()}"
        if covariates := self.fitted_.covariates.names:
            sentence += f", with linear effects of {listing(covariates, 12)}"
        sampler = "exact" if self.convergence_.slowest == "none" else "metropolis"
        n_rows = self.fitted_.facts["n_peaks_" if prior.is_pareto else "n_blocks_"]
        return Method(sentence, n_rows, self.describe_method()[:-1], sampler, ["extremes"])

    def _description(self) -> list[str]:
        table = self.summary().to_string(float_format="{:.4g}".format)
        return [self.describe_data(), *self.describe_method(), *table.splitlines()]
