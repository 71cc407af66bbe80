"""Regression of a measurement, a count or a proportion on covariates."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bayesad.errors import ConvergenceWarning, InputError, counted, listing, require_choice, warn
from bayesad.files.frames import Table, as_frame
from bayesad.models.estimator import BayesianModel, FittedRows, Named, Simulation, require_rows
from bayesad.models.methods import Method
from bayesad.models.priors import Prior
from bayesad.models.regression_priors import coefficient_priors, describe_priors, in_user_units
from bayesad.models.responses import Arguments, FittedRegression, Response, is_complete
from bayesad.randomness import Seed, generator
from bayesad.stats.glm.families import ANOMALY_BREADTH, FAMILIES, KNOWN_ERRORS, Anomalies
from bayesad.stats.glm.model import GLM, PRIOR_SD, GLMDraws, Observed
from bayesad.stats.glm.sampling import sample_glm
from bayesad.stats.robust.leverage import Leverage
from bayesad.stats.robust.scale import core_spread
from bayesad.stats.sampling import criteria
from bayesad.stats.sampling.convergence import CHAINS
from bayesad.tables.design import require_independent
from bayesad.tables.disclosure import contents, sealed
from bayesad.tables.formula import Formula
from bayesad.workers import announce, serial_blas

MAX_ROWS = 50_000
MAX_ENTITIES = 5000


class Regression(RegressorMixin, BayesianModel):
    """A generalized linear model [1]_, with partly pooled intercepts by entity if there are any.

    As the F0 of a `ContaminationMixture`, it is fitted jointly with p and each row's probability of being an anomaly.

    Parameters
    ----------
    family : {"gaussian", "student", "poisson", "negative_binomial", "binomial"}, default="gaussian"
        The likelihood. Counts have a log link, and the binomial a logit.
    formula : str, default=None
        The response and the terms, as in ``"log(y) ~ bs(age, df=4) + dose * C(sex, Treatment('m'))"``. `fit` then takes
        the table alone.
    prior_sd : float or mapping, default=5.0
        The prior standard deviation of each coefficient, per robust spread of its covariate. For a measurement it is
        in spreads of the response. A mapping gives it for some terms or columns, in the units of `coef_`.
    prior_mean : mapping, default=None
        The prior means of some coefficients, likewise. The default is 0. In both, "intercept" stands for the linear
        predictor at the covariates' medians.
    engine : {"direct", "nuts"}, default="direct"
        Adaptive Metropolis-Hastings, or NUTS in PyMC.
    nuts : dict, default=None
        Arguments for ``pymc.sample`` where NUTS is used, such as `draws`, `tune`, `target_accept` or `nuts_sampler`.
    random_state : int, Generator, RandomState or None, default=0
        The seed.

    Attributes
    ----------
    posterior_ : xarray.DataTree
        Has `intercept` and `coefficients`, for the covariates in their own units, and as far as they apply `sigma`,
        `dof`, `overdispersion`, `tau`, `entity_sd` and `entity_intercepts`.
    intercept_ : float
        The posterior mean of the intercept.
    coef_ : Series
        The posterior means of the coefficients, by term.
    leverage_ : ndarray of shape (n_rows,)
        Each fitted row's robust Mahalanobis distance in the continuous covariates, or NaN if there are none.
    entities_ : DataFrame
        The entities, with the one that stands out most first.

    Notes
    -----
    The negative binomial's variance is mean + (overdispersion × mean)². With entities, WAIC and LOO are for a further
    row of a known entity. With standard errors, a row's variance is se² + tau², as in a random-effects meta-analysis.

    References
    ----------
    .. [1] McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models, second edition. Chapman and Hall.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import Regression
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 1))
    >>> model = Regression("poisson").fit(X, rng.poisson(np.exp(2 + 0.5 * X[:, 0])))
    >>> model.coef_.round(1).tolist()
    [0.5]
    """

    # A `ContaminationMixture` sets these on its copy: the two Beta parameters of p's prior, and the prior of F1.
    _contamination: tuple[float, float, Prior] | None = None

    def __init__(
        self,
        family: str = "gaussian",
        *,
        formula: str | None = None,
        prior_sd: float | Mapping[str, float] = PRIOR_SD,
        prior_mean: Mapping[str, float] | None = None,
        engine: str = "direct",
        nuts: dict[str, Any] | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.family = family
        self.formula = formula
        self.prior_sd = prior_sd
        self.prior_mean = prior_mean
        self.engine = engine
        self.nuts = nuts
        self.random_state = random_state

    def _anomalies(self, response: Response, typical: float, y: np.ndarray) -> Anomalies | None:
        """Return the model of the anomalies on the standardised scale, or None if there is no contamination."""
        if self._contamination is None:
            return None
        a, b, prior = self._contamination
        is_measured = FAMILIES[self.family].link == "identity"
        stated = [setting for setting in (prior.mean, prior.sd) if setting is not None]
        if not all(is_measured and np.isscalar(setting) for setting in stated):
            raise InputError(
                "For a regression, the anomalies' mean and sd are single numbers, and counts take only widen."
            )
        if not is_measured:
            return Anomalies(a, b, centre=typical, breadth=prior.widen)
        centre = 0 if prior.mean is None else (np.asarray(prior.mean, float) - response.centre) / response.unit
        breadth = ANOMALY_BREADTH * core_spread(y) if prior.sd is None else np.asarray(prior.sd, float) / response.unit
        return Anomalies(a, b, centre=float(centre), breadth=float(prior.widen * breadth))

    def _first_arguments(self, X: Table, given: dict[str, Any]) -> tuple[Arguments, Formula | None]:
        if (given["y"] is None) == (self.formula is None):
            raise InputError(
                "A regression needs a response. Give y, as values or as the name of a column of X, or else a formula."
            )
        arguments = Arguments.of(X, given, {})
        if self.formula is None:
            return arguments, None
        # A dot in the formula stands for the columns that no other argument has taken.
        formula = Formula.fit(self.formula, as_frame(X), arguments.covariates.columns)
        return arguments.through(formula, X, needs_y=True), formula

    def _prepare(self, X: Table, given: dict[str, Any]) -> tuple[Response, GLM, Observed, pd.Index, np.ndarray]:
        """Check the arguments, and return the response, the model, the usable rows, the index, and a mask of those."""
        require_choice("family", self.family, FAMILIES)
        require_choice("engine", self.engine, ["direct", "nuts"])
        arguments, formula = self._first_arguments(X, given)
        index = arguments.covariates.index
        response = Response.fit(self.family, arguments, formula)
        rows = response.read(arguments)
        has_entities = "entity" in arguments.columns
        is_used = is_complete(rows) & ((rows.entity >= 0) | (not has_entities))
        if is_used.sum() < 3:
            raise InputError(
                f"A regression needs 3 rows with no empty cell, and has {is_used.sum()}. Give more, or fewer columns."
            )
        if not is_used.all():
            warn(f"{counted((~is_used).sum(), 'row')} with an empty or censored cell played no part in the regression.")
        rows = rows.part(is_used)
        if has_entities:
            present, numbers = np.unique(rows.entity, return_inverse=True)
            if not 2 <= len(present) <= MAX_ENTITIES:
                raise InputError(
                    f"entity must have 2 to {MAX_ENTITIES:,} values, and has {len(present):,}. Check the column."
                )
            response = replace(response, entities=tuple(response.entities[number] for number in present))
            rows = rows._replace(entity=numbers)
        typical = float(np.median(FAMILIES[self.family].linked(rows.y, rows.size)))
        require_independent(rows.design, response.design.terms)
        means, sds = coefficient_priors(response, typical, self.prior_mean, self.prior_sd)
        leverage = Leverage.fit(rows.design) if self._contamination else None
        model = GLM(
            family_name=response.family,
            prior_means=means,
            prior_sd=sds,
            has_entities=has_entities,
            anomalies=self._anomalies(response, typical, rows.y),
            leverage=leverage if leverage and leverage.is_remote(rows.design).any() else None,
        )
        return response, model, rows, index, is_used

    def fit(
        self,
        X: Table,
        y: Any = None,
        entity: Any = None,
        *,
        exposure: Any = None,
        trials: Any = None,
        se: Any = None,
        log_likelihood: bool = False,
    ) -> Self:
        """Sample the posterior. Rows with an empty cell are left out, with a warning.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), or None
            The covariates. Text is a category. Columns that the next arguments name are not covariates.
        y : column name or array-like of shape (n_rows,), default=None
            The response.
        entity : column name or array-like of shape (n_rows,), default=None
            The patient, site or batch of each row.
        exposure : column name or array-like of shape (n_rows,), default=None
            For counts: the time, area or other amount that each was counted in.
        trials : column name or array-like of shape (n_rows,), default=None
            For the binomial: each row's number of trials. The default is 1.
        se : column name or array-like of shape (n_rows,), default=None
            For the Gaussian: the known standard error of each response.
        log_likelihood : bool, default=False
            Whether `posterior_` holds the pointwise log-likelihood however large that is.

        Returns
        -------
        self
            This model, fitted.
        """
        self._forget(log_likelihood)
        given = {"y": y, "entity": entity, "exposure": exposure, "trials": trials, "se": se}
        response, model, rows, index, is_used = self._prepare(X, given)
        rng = generator(self.random_state)
        if len(index) > MAX_ROWS:
            raise InputError(
                f"A regression takes up to {MAX_ROWS:,} rows, and there are {len(index):,}. Give a sample."
            )
        announce("Sampling")
        with serial_blas():
            draws, convergence = sample_glm(model, rows, response.design.terms, rng)
        if self.engine == "nuts":
            from bayesad.models.pymc.glm import sample_by_nuts

            draws, convergence = sample_by_nuts(model, rows, response.design.terms, draws, rng, self.nuts)
        self._restore(FittedRegression(response, model, draws, convergence, len(rows.y)))
        self._rows: tuple[Observed, pd.Index, np.ndarray] | None = rows, index, is_used
        if not convergence.met:
            remedy = 'Try engine="nuts", or fewer covariates.' if self.engine == "direct" else "Try fewer covariates."
            warn(f"The regression has {convergence}. {remedy}", ConvergenceWarning)
        return self

    def _restore(self, fitted: FittedRegression) -> None:
        self.fitted_ = fitted
        self.convergence_ = fitted.convergence
        self.n_rows_ = fitted.n_rows
        self._rows = None
        self.n_parameters_ = len(fitted.model.prior_means) + len(fitted.model.scalar_names)
        named = self._named(fitted.draws)
        self.intercept_ = float(named.draws["mean" if "mean" in named.draws else "intercept"].mean())
        slopes = named.draws["coefficients"].mean(axis=0) if "coefficients" in named.draws else np.empty(0)
        self.coef_ = pd.Series(slopes, fitted.response.design.terms[1:], float)

    @property
    def leverage_(self) -> np.ndarray:
        """Each fitted row's robust Mahalanobis distance in the continuous covariates, as an ndarray."""
        check_is_fitted(self, "fitted_")
        if self._rows is None:
            raise AttributeError("A saved model holds no rows, and so no leverages. Fit it again.")
        rows, _, is_used = self._rows
        distances = np.full(len(is_used), np.nan)
        if leverage := self.fitted_.model.leverage or Leverage.fit(rows.design):
            distances[is_used] = leverage.distances(rows.design)
        return distances

    def _saved(self, keep_levels: bool) -> tuple[Any, str]:
        fitted = self.fitted_
        formula = fitted.response.formula
        if formula and formula.categories and not keep_levels:
            raise InputError(
                f"The terms hold the levels of {listing(formula.categories)} as text. Save with keep_levels=True."
            )
        layout = self.fitted_.response.design.layout
        if not keep_levels:
            design = replace(fitted.response.design, layout=layout and sealed(layout))
            response = replace(fitted.response, entities=(), design=design)
            # The name of the slowest term may hold a level's text.
            sealed_terms = dict(zip(fitted.response.design.terms, design.terms, strict=True))
            slowest = fitted.convergence.slowest
            convergence = replace(fitted.convergence, slowest=sealed_terms.get(slowest, slowest))
            fitted = replace(fitted, response=response, draws=fitted.draws.without_entities(), convergence=convergence)
        held = "draws of the parameters"
        if formula:
            held += ", the formula with its knots and levels"
        if fitted.response.entities:
            held += ", the entities' names and intercepts"
        return fitted, contents(layout, held, keep_levels) if layout else f"The file holds {held}."

    def _named(self, draws: GLMDraws) -> Named:
        """Return the draws by name, in the data's units."""
        response = self.fitted_.response
        coefficients = draws.coefficients @ response.design.to_original_units * response.unit
        named = {"intercept": coefficients[:, 0] + response.centre, "coefficients": coefficients[:, 1:]}
        named |= dict(in_user_units(name, array, response) for name, array in draws.scalars.items())
        if response.family == KNOWN_ERRORS and response.design.layout is None:
            named = {"mean": named.pop("intercept")} | named
        if draws.intercepts is not None:
            named["entity_intercepts"] = draws.intercepts[:, :-1] * response.unit
        return Named(
            {name: array for name, array in named.items() if array.size},
            {"coefficients": ["term"], "entity_intercepts": ["entity"]},
            {"term": response.design.terms[1:], "entity": list(response.entities)},
        )

    def _read(
        self, X: Table, y: Any, columns: dict[str, Any], needs_y: bool = True, needs_se: bool = False
    ) -> tuple[Observed, pd.Index, np.ndarray]:
        """Return the complete rows, the index of all rows, and a mask of the complete ones."""
        check_is_fitted(self, "fitted_")
        if X is None and y is None:
            return require_rows(self._rows)
        for name in columns:
            require_choice("The further argument", name, ["entity", "exposure", "trials", "se"])
        response = self.fitted_.response
        usual = {key: name for key, name in response.names.items() if needs_y or key != "y"}
        arguments = Arguments.of(X, {"y": y} | columns, usual)
        if response.formula:
            arguments = arguments.through(response.formula, X, needs_y)
        if needs_y and "y" not in arguments.columns:
            raise InputError("These rows need their response. Give y.")
        rows = response.read(arguments, needs_se=needs_y or needs_se)
        is_used = is_complete(rows)
        return rows.part(is_used), arguments.covariates.index, is_used

    def _by_row(self, function: Any, X: Table, y: Any, columns: dict[str, Any], needs_y: bool = True) -> np.ndarray:
        """Apply `function(draws, rows)` to the complete rows in chunks, and give NaN for the other rows."""
        rows, _, is_used = self._read(X, y, columns, needs_y)
        out = np.full(len(is_used), np.nan)
        draws = self.fitted_.draws
        out[is_used] = np.concatenate([[], *(function(draws, chunk) for chunk in rows.chunks(len(draws.coefficients)))])
        return out

    def _pointwise(self, draws: GLMDraws, rows: Observed) -> np.ndarray:
        return self.fitted_.model.log_likelihood(draws, rows) - np.log(self.fitted_.response.unit)

    def _log_likelihoods(self, X: Table, y: Any, columns: dict[str, Any]) -> Iterator[np.ndarray]:
        rows = self._read(X, y, columns)[0]
        draws = self.fitted_.draws
        return (self._pointwise(draws, chunk) for chunk in rows.chunks(len(draws.coefficients)))

    def _anomaly_probability(self, X: Table = None, y: Any = None, **columns: Any) -> np.ndarray:
        return self._by_row(lambda draws, rows: self.fitted_.model.memberships(draws, rows).mean(axis=0), X, y, columns)

    def log_likelihood(self, X: Table = None, y: Any = None, **columns: Any) -> np.ndarray:
        """Compute the pointwise log-likelihood of the complete rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), default=None
            The covariates. The default is the fitted rows.
        y : column name or array-like of shape (n_rows,), default=None
            The response. The default is its column, if it was fitted by name.
        **columns : dict
            `entity`, `exposure`, `trials` or `se`, likewise.

        Returns
        -------
        ndarray of shape (n_chains, n_draws, n_rows)
            In the response's units.
        """
        by_draw = np.hstack(list(self._log_likelihoods(X, y, columns)))
        return by_draw.reshape(CHAINS, -1, by_draw.shape[1])

    def waic(self, X: Table = None, y: Any = None, **columns: Any) -> criteria.Criterion:
        """Compute WAIC.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), default=None
            The covariates. The default is the fitted rows.
        y : column name or array-like of shape (n_rows,), default=None
            The response. The default is its column, if it was fitted by name.
        **columns : dict
            `entity`, `exposure`, `trials` or `se`, likewise.

        Returns
        -------
        Criterion
            As for `DensityModel.waic`.
        """
        return criteria.waic(self._log_likelihoods(X, y, columns))

    def loo(self, X: Table = None, y: Any = None, **columns: Any) -> criteria.Criterion:
        """Compute PSIS-LOO.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), default=None
            The covariates. The default is the fitted rows.
        y : column name or array-like of shape (n_rows,), default=None
            The response. The default is its column, if it was fitted by name.
        **columns : dict
            `entity`, `exposure`, `trials` or `se`, likewise.

        Returns
        -------
        Criterion
            As for `DensityModel.loo`.
        """
        return criteria.loo(self._log_likelihoods(X, y, columns))

    def bic(self, X: Table = None, y: Any = None, **columns: Any) -> float:
        """Compute BIC at the best draw.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), default=None
            The covariates. The default is the fitted rows.
        y : column name or array-like of shape (n_rows,), default=None
            The response. The default is its column, if it was fitted by name.
        **columns : dict
            `entity`, `exposure`, `trials` or `se`, likewise.

        Returns
        -------
        float
            Lower is better. It is NaN with entities, whose intercepts have no fixed count of parameters.
        """
        log_likelihoods = np.zeros(len(self.fitted_.draws.coefficients))
        n = 0
        for chunk in self._log_likelihoods(X, y, columns):
            log_likelihoods += chunk.sum(axis=1)
            n += chunk.shape[1]
        best = log_likelihoods.max()
        return np.nan if self.fitted_.model.has_entities else float(self.n_parameters_ * np.log(n) - 2 * best)

    def score_samples(self, X: Table = None, y: Any = None, **columns: Any) -> np.ndarray:
        """Compute the log posterior predictive density of each row's response.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), default=None
            The covariates. The default is the fitted rows.
        y : column name or array-like of shape (n_rows,), default=None
            The response. The default is its column, if it was fitted by name.
        **columns : dict
            `entity`, `exposure`, `trials` or `se`, likewise.

        Returns
        -------
        ndarray of shape (n_rows,)
            Lower is more anomalous.
        """
        return self._by_row(lambda draws, rows: criteria.log_mean(self._pointwise(draws, rows)), X, y, columns)

    def predict(self, X: Table = None, **columns: Any) -> np.ndarray:
        """Compute the posterior mean of a normal row's expected response. An unknown entity is taken as a new one.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), default=None
            The covariates. The default is the fitted rows.
        **columns : dict
            `entity`, `exposure`, `trials` or `se`. The default is the column, for one that was fitted by name.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for a row with an empty cell or an unknown level.
        """
        family = FAMILIES[self.family]
        means = self._by_row(
            lambda draws, rows: family.mean(draws.eta(rows), rows.size).mean(axis=0), X, None, columns, needs_y=False
        )
        return self.fitted_.response.centre + self.fitted_.response.unit * means

    def _simulate(self, draws: GLMDraws, rows: Observed, rng: np.random.Generator) -> np.ndarray:
        model = self.fitted_.model
        response = self.fitted_.response
        return response.centre + response.unit * model.simulate(draws, rows, rng)

    def _prior_draws(self, size: int, rng: np.random.Generator) -> GLMDraws:
        return self.fitted_.model.prior_draws(size, len(self.fitted_.response.entities), rng)

    def sample_predictive(
        self, X: Table = None, n_tables: int = 1, prior: bool = False, random_state: Seed = 0, **columns: Any
    ) -> pd.DataFrame:
        """Simulate the response, each time from one draw of the parameters.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), default=None
            The covariates. The default is the fitted rows.
        n_tables : int, default=1
            The number of simulated responses for each row.
        prior : bool, default=False
            Whether the parameters come from the prior instead of the posterior.
        random_state : int, Generator, RandomState or None, default=0
            The seed.
        **columns : dict
            As for `predict`.

        Returns
        -------
        DataFrame of shape (n_rows, n_tables)
            Indexed like X.
        """
        rows, index, is_used = self._read(X, None, columns, needs_y=False, needs_se=True)
        rng = generator(random_state)
        which = np.resize(rng.permutation(len(self.fitted_.draws.coefficients)), n_tables)
        out = np.full((len(index), n_tables), np.nan)
        draws = self._prior_draws(n_tables, rng) if prior else self.fitted_.draws[which]
        out[is_used] = self._simulate(draws, rows, rng).T
        return pd.DataFrame(out, index).rename_axis(columns="table")

    @property
    def entities_(self) -> pd.DataFrame:
        """A DataFrame of each entity's `intercept`, `lower` to `upper`, and `z`, its ratio to `entity_sd`."""
        check_is_fitted(self, "fitted_")
        draws, _, coords = self._named(self.fitted_.draws)
        if "entity_intercepts" not in draws:
            raise AttributeError("The model has no entities. Give entity to fit, and keep_levels=True to save.")
        quantiles = np.quantile(draws["entity_intercepts"], [0.5, 0.05, 0.95], axis=0).T
        table = pd.DataFrame(quantiles, pd.Index(coords["entity"], name="entity"), ["intercept", "lower", "upper"])
        table["z"] = (draws["entity_intercepts"] / draws["entity_sd"][:, None]).mean(axis=0)
        return table.sort_values("z", key=np.abs, ascending=False)

    def to_pymc(
        self, X: Table, y: Any = None, entity: Any = None, *, exposure: Any = None, trials: Any = None, se: Any = None
    ) -> Any:
        """Write this model and its priors in PyMC.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), or None
            The covariates.
        y : column name or array-like of shape (n_rows,), default=None
            The response.
        entity : column name or array-like of shape (n_rows,), default=None
            As for `fit`.
        exposure : column name or array-like of shape (n_rows,), default=None
            As for `fit`.
        trials : column name or array-like of shape (n_rows,), default=None
            As for `fit`.
        se : column name or array-like of shape (n_rows,), default=None
            As for `fit`.

        Returns
        -------
        pymc.Model
            Its free variables are on the standardised scale, and `intercept` and `coefficients` in the data's units.
        """
        import pymc as pm

        from bayesad.models.pymc.glm import build_glm

        given = {"y": y, "entity": entity, "exposure": exposure, "trials": trials, "se": se}
        response, model, rows, _, _ = self._prepare(X, given)
        with build_glm(model, rows, response.design.terms) as built:
            coefficients = built["scaled_coefficients"] @ response.design.to_original_units * response.unit
            pm.Deterministic("intercept", coefficients[0] + response.centre)
            pm.Deterministic("coefficients", coefficients[1:])
        return built

    def _simulation(self, rng: np.random.Generator, prior: bool) -> Simulation:
        draws = self._prior_draws(len(self.fitted_.draws.coefficients), rng) if prior else self.fitted_.draws
        return Simulation(self._named(draws), lambda: self._simulate(draws, require_rows(self._rows)[0], rng))

    def _log_prior(self) -> np.ndarray:
        return self.fitted_.model.log_prior(self.fitted_.draws)

    def _fitted_rows(self) -> FittedRows | None:
        if self._rows is None:
            return None
        rows, index, is_used = self._rows
        response = self.fitted_.response
        return FittedRows(index[is_used], response.centre + response.unit * rows.y, self.log_likelihood)

    def _method(self) -> Method:
        model = self.fitted_.model
        response = self.fitted_.response
        terms = response.formula.text if response.formula else listing(response.design.terms, 30)
        sentence = f"a regression with a {model.family.title} likelihood and the {model.family.link} link ({terms})"
        sources = ["glm"]
        if response.family == KNOWN_ERRORS:
            kind = "meta-analysis" if response.design.layout is None else f"meta-regression ({terms})"
            sentence = f"a random-effects {kind}, in which each estimate has its known variance and a further tau²"
            sources = ["meta-analysis"]
        if model.has_entities:
            sentence += ", with a normally distributed intercept for each entity"
        if model.anomalies:
            sentence += ", mixed with a share p of anomalies"
            sources.append("two groups")
        if model.leverage:
            sentence += " and a further share among the leverage points, which robust distances marked"
            sources.append("leverage")
        return Method(sentence, self.n_rows_, describe_priors(model, response), "metropolis", sources)

    def _description(self) -> list[str]:
        family = self.fitted_.model.family
        return [
            f"{family.title} likelihood with the {family.link} link; fitted to {self.n_rows_:,} rows",
            str(self.convergence_),
            *self._method().priors,
            *self.summary().to_string(float_format="{:.4g}".format).splitlines(),
        ]
