"""What the Gaussian, the mixtures and the contamination model share: fitting, prediction and description."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from bayesad.errors import ConvergenceWarning, InputError, counted, require_choice, warn
from bayesad.files.frames import Table, as_frame
from bayesad.models.estimator import BayesianModel, FittedRows, Named, Simulation
from bayesad.models.methods import Method
from bayesad.models.mixture.fitting import MixturePosterior, sample_by_nuts, sample_model
from bayesad.models.mixture.posterior import DIMENSIONS, parameters_of
from bayesad.models.priors import SHARED_SD_ROWS, Prior, describe_prior
from bayesad.randomness import Seed, generator
from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.stats.gibbs.draws import Draws
from bayesad.stats.gibbs.kernel import DOF_RATE, DOF_SHAPE, MixtureModel
from bayesad.stats.gibbs.prior import independent_draws, log_prior
from bayesad.stats.missing_cells import marginal_distances
from bayesad.stats.mixture.core import Core
from bayesad.stats.sampling import criteria
from bayesad.stats.sampling.convergence import CHAINS
from bayesad.tables.disclosure import contents, sealed
from bayesad.tables.encoding import Encoding
from bayesad.tables.layout import Layout
from bayesad.workers import serial_blas

# Every draw holds a covariance matrix for each component, so sampled models stop here.
MAX_SAMPLED_COLUMNS = 100
COVARIANCES = ("full", "diag", "tied", "spherical")


@saved_as("fit/density")
@dataclass(frozen=True)
class FittedDensity:
    """Everything that a fitted density model keeps and saves. `log_jacobian` is summed over the fitted rows."""

    layout: Layout
    fit: MixturePosterior
    rows_given: int
    log_jacobian: float


class DensityModel(DensityMixin, BayesianModel):
    """The base of the Bayesian models of a table's numeric columns. Empty and censored cells are integrated out.

    Attributes
    ----------
    posterior_ : xarray.DataTree
        The draws, for ArviZ, in the table's units and with components in order of their first mean.
    n_components_ : int
        The number of normal components.
    comparison_ : DataFrame
        WAIC by number of components.
    n_rows_ : int
        The rows that the posterior rests on, which are a random sample if the table had more than `max_rows`.
    """

    covariance: str
    prior: Prior | None
    unskew: bool
    engine: str
    nuts: dict[str, Any] | None
    max_sweeps: int
    max_rows: int
    n_jobs: int | None
    random_state: Seed
    _student = False

    def _component_counts(self) -> range:
        return range(1, 2)

    def _core(self, cells: Cells) -> Core | None:
        """The robust fit that a model with contamination starts from."""
        return None

    def _mixture(self, k: int, encoding: Encoding, core: Core | None = None) -> MixtureModel:
        """Return the model with `k` normal components, with its priors on the models' scale."""
        require_choice("covariance", self.covariance, COVARIANCES)
        prior = self.prior or Prior()
        tied = self.covariance == "tied" and k > 1
        spherical = self.covariance == "spherical" and len(encoding.coordinates) > 1
        shared_scale = k > 1 and prior.sd is None and not tied
        if shared_scale and prior.sd_rows is None:
            prior = replace(prior, sd_rows=SHARED_SD_ROWS)
        diagonal = self.covariance in ("diag", "spherical")
        concentration = float(prior.concentration)
        if core is not None and k == 1:
            mean, covariance = core.moments(k, diagonal)
            distribution = prior._anchored().on_model_scale(encoding, mean, covariance)
        else:
            distribution = prior.on_model_scale(encoding, None, np.diag((encoding.scaling.core / k) ** 2))
        if spherical:
            # The columns were scaled one by one, so a sphere in the table's units has a width of its own in each.
            units = np.exp(-encoding.scaling.log_jacobian(encoding.scaling.backward(distribution.centre)))
            variance = np.mean(distribution.scatter.diagonal() * units**2)
            distribution = distribution._replace(scatter=np.diag(variance / units**2))
        return MixtureModel(
            n_normal=k,
            student=self._student,
            diagonal=diagonal,
            concentration=concentration,
            normal=distribution,
            shared_scale=shared_scale,
            # Without contamination, the anomalies' prior and that of p are placeholders.
            contaminated=False,
            anomaly=distribution,
            rate_a=1.0,
            rate_b=1.0,
            tied=tied,
            spherical=spherical,
        )

    def fit_cells(
        self, cells: Cells, encoding: Encoding, rng: np.random.Generator, k: int | None = None
    ) -> MixturePosterior:
        """Fit at the level of arrays, as `Detector` does, and leave this object as it is.

        Parameters
        ----------
        cells : Cells
            The encoded rows.
        encoding : Encoding
            How they were encoded.
        rng : Generator
            The source of randomness.
        k : int, default=None
            A number of components to fix.

        Returns
        -------
        MixturePosterior
            The draws, with their convergence and WAIC.
        """
        require_choice("engine", self.engine, ["gibbs", "nuts"])
        if cells.n_numbers > MAX_SAMPLED_COLUMNS:
            raise InputError(
                f"{type(self).__name__} takes at most {MAX_SAMPLED_COLUMNS} columns, and there are {cells.n_numbers}. "
                "Keep fewer, or use the default Detector, which takes wide tables."
            )
        counts = self._component_counts() if k is None else range(k, k + 1)
        if len(cells) < 2 * counts[0]:
            raise InputError(
                f"{counted(counts[0], 'component')} cannot be fitted to {len(cells)} sample(s). "
                f"Give at least {2 * counts[0]} rows with a number in them."
            )
        if len(cells) > self.max_rows:
            cells = cells[np.sort(rng.choice(len(cells), self.max_rows, replace=False))]
        core = self._core(cells)
        models = [
            self._mixture(count, encoding, core) for count in counts if count == counts[0] or 5 * count <= len(cells)
        ]
        fit = sample_model(models, cells, core, self.max_sweeps, rng, self.n_jobs)
        return sample_by_nuts(fit, cells, encoding, rng, self.nuts) if self.engine == "nuts" else fit

    def _learn_layout(self, table: pd.DataFrame) -> Layout:
        return Layout.fit(table, transform=self.unskew, sort=False).require_numbers(type(self).__name__)

    def fit(self, X: Table, y: None = None, log_likelihood: bool = False) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.
        y : None, default=None
            Ignored, as in scikit-learn.
        log_likelihood : bool, default=False
            Whether `posterior_` holds the pointwise log-likelihood however large that is.

        Returns
        -------
        self
            This model, fitted.
        """
        self._forget(log_likelihood)
        table = as_frame(X)
        self.layout_ = self._learn_layout(table)
        cells, jacobians = self._encode(table)
        present = ~cells.is_blank()
        with serial_blas():
            fit = self.fit_cells(cells[present], self.layout_.judged, generator(self.random_state))
        log_jacobian = float(jacobians[present].mean() * fit.n_rows)
        self._restore(FittedDensity(self.layout_, fit, rows_given=int(present.sum()), log_jacobian=log_jacobian))
        self._table: pd.DataFrame | None = table if present.all() else table[present]
        if not self.convergence_.met:
            remedy = "Raise max_sweeps, or try fewer components." if self.engine == "gibbs" else 'Try engine="gibbs".'
            warn(f"{type(self).__name__} has {self.convergence_}. {remedy}", ConvergenceWarning)
        return self

    def _restore(self, fitted: FittedDensity) -> None:
        self.fitted_ = fitted
        self.layout_ = fitted.layout
        self.fit_ = fitted.fit
        self._table = None
        self.n_components_ = fitted.fit.draws.n_normal
        self.convergence_ = fitted.fit.convergence
        self.n_rows_ = fitted.fit.n_rows
        self.n_features_in_ = len(fitted.layout.names)

    def _saved(self, keep_levels: bool) -> tuple[Any, str]:
        layout = self.layout_.without_categories()
        layout = layout if keep_levels else sealed(layout)
        held = contents(layout, "draws of the parameters", keep_levels)
        return replace(self.fitted_, layout=layout, fit=self._fit), held

    @property
    def _fit(self) -> MixturePosterior:
        check_is_fitted(self, "fit_")
        return self.fit_

    @property
    def _draws(self) -> Draws:
        return self._fit.draws

    def _encode(self, X: Table, quietly: bool = False) -> tuple[Cells, np.ndarray]:
        """The cells, and each row's log Jacobian."""
        check_is_fitted(self, "layout_")
        cells, values = self.layout_.encode(self.layout_.align(as_frame(X)), quietly)
        jacobians = np.where(cells.is_exact, self.layout_.judged.scaling.log_jacobian(values), 0)
        return cells.numbers_only(), jacobians.sum(axis=1)

    def _simulate(self, draws: Draws, which: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.layout_.judged.scaling.backward(draws.simulate(which, rng)[0])

    def _simulation(self, rng: np.random.Generator, prior: bool) -> Simulation:
        draws = self._draws
        model = self.fit_.model
        encoding = self.layout_.judged
        if prior:
            draws = independent_draws(model, model.normal, len(draws), rng).in_order()
        named = parameters_of(draws, encoding)
        dims = DIMENSIONS
        columns = [str(name) for name in encoding.coordinates]
        if model.diagonal:
            del named["covariance"]
        if self._component_counts() == range(1, 2) and not hasattr(self, "n_components"):
            # A model that can only have one component needs no dimension for components.
            named = {
                name: array[:, 0] if "mixture_component" in dims.get(name, ()) else array
                for name, array in named.items()
            }
            dims = {name: [dim for dim in axes if dim != "mixture_component"] for name, axes in dims.items()}

        def rows() -> np.ndarray:
            n = self.fitted_.rows_given
            values = self._simulate(draws, np.repeat(np.arange(len(draws)), n), rng).reshape(len(draws), n, -1)
            return values if len(columns) > 1 else values[..., 0]

        return Simulation(Named(named, dims, {"column": columns, "column_2": columns}), rows)

    def _log_prior(self) -> np.ndarray:
        return log_prior(self._fit.model, self._draws)

    def _fitted_rows(self) -> FittedRows | None:
        table = self._table
        if table is None:
            return None
        values = self.layout_.encode(table, quietly=True)[1]
        return FittedRows(
            table.index, values if values.shape[1] > 1 else values[:, 0], lambda: self.log_likelihood(table)
        )

    def _attributes(self) -> dict[str, Any]:
        return {"rows_fitted": self.n_rows_, "rows_given": self.fitted_.rows_given}

    @property
    def comparison_(self) -> pd.DataFrame:
        """WAIC by number of components, as a DataFrame."""
        table = pd.DataFrame(self._fit.comparison).set_index("K")
        return table.assign(waic=table["waic"] - 2 * self.fitted_.log_jacobian)

    def _log_likelihoods(self, X: Table) -> Iterator[np.ndarray]:
        cells, jacobians = self._encode(X, quietly=True)
        start = 0
        for chunk in self._draws.log_likelihoods(cells):
            end = start + chunk.shape[1]
            yield chunk + jacobians[start:end]
            start = end

    def log_likelihood(self, X: Table) -> np.ndarray:
        """Compute the pointwise log-likelihood.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        ndarray of shape (n_chains, n_draws, n_rows)
            In the table's units.
        """
        by_draw = np.hstack(list(self._log_likelihoods(X)))
        return by_draw.reshape(CHAINS, -1, by_draw.shape[1])

    def waic(self, X: Table) -> criteria.Criterion:
        """Compute WAIC [1]_, with the variance form of its penalty [2]_.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The fitted table.

        Returns
        -------
        Criterion
            With `deviance`, its standard `error` and `monte_carlo_error`, the effective `parameters` and the
            `pointwise` elpd. `unreliable` gives the positions of the rows that put it in doubt, whose `p_waic` is above
            0.4.

        References
        ----------
        .. [1] Watanabe, S. (2010). Asymptotic equivalence of Bayes cross validation and widely applicable information
           criterion in singular learning theory. Journal of Machine Learning Research 11, 3571-3594.
        .. [2] Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using leave-one-out
           cross-validation and WAIC. Statistics and Computing 27, 1413-1432.
        """
        return criteria.waic(self._log_likelihoods(X))

    def loo(self, X: Table) -> criteria.Criterion:
        """Compute PSIS-LOO [1]_ [2]_.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The fitted table.

        Returns
        -------
        Criterion
            As for `waic`. The `unreliable` rows are those whose `pareto_k` is above 0.7.

        References
        ----------
        .. [1] Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using leave-one-out
           cross-validation and WAIC. Statistics and Computing 27, 1413-1432.
        .. [2] Vehtari, A., Simpson, D., Gelman, A., Yao, Y. and Gabry, J. (2024). Pareto smoothed importance sampling.
           Journal of Machine Learning Research 25(72), 1-58.
        """
        return criteria.loo(self._log_likelihoods(X))

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters."""
        return self._fit.model.n_parameters

    def bic(self, X: Table) -> float:
        """Compute BIC [1]_, at the posterior mean or the best draw, whichever fits better.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The fitted table.

        Returns
        -------
        float
            Lower is better.

        References
        ----------
        .. [1] Schwarz, G. (1978). Estimating the dimension of a model. Annals of Statistics 6, 461-464.
        """
        cells, jacobians = self._encode(X, quietly=True)
        candidates = self._draws.averaged(), self._draws.thinned(200)
        best = max(np.max(sum(chunk.sum(axis=1) for chunk in draws.log_likelihoods(cells))) for draws in candidates)
        return float(self.n_parameters_ * np.log(np.count_nonzero(~cells.is_blank())) - 2 * (best + jacobians.sum()))

    def score_samples(self, X: Table) -> np.ndarray:
        """Compute the log posterior predictive density of each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        ndarray of shape (n_rows,)
            In the table's units. Lower is more anomalous.
        """
        cells, jacobians = self._encode(X)
        return self.fit_.log_predictive(cells) + jacobians

    def score(self, X: Table, y: None = None) -> float:
        """Average `score_samples` over the rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.
        y : None, default=None
            Ignored, as in scikit-learn.

        Returns
        -------
        float
            The mean log posterior predictive density.
        """
        return float(self.score_samples(X).mean())

    def predict_proba(self, X: Table) -> np.ndarray:
        """Compute the probability of each normal component, given that the row is normal.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            Each row sums to 1.
        """
        return self._draws.normal_only().memberships(self._encode(X)[0])

    def predict(self, X: Table) -> np.ndarray:
        """Find each row's likeliest normal component.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        ndarray of int of shape (n_rows,)
            Components are numbered from 0.
        """
        return self.predict_proba(X).argmax(axis=1)

    def distance(self, X: Table) -> np.ndarray:
        """Compute the Mahalanobis distance of each row to its nearest normal component.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        ndarray of shape (n_rows,)
            The distance, not squared, averaged over the posterior.
        """
        draws = self._draws.normal_only().thinned(100)
        cells = self._encode(X)[0]
        total = np.zeros(len(cells))
        for means, whiteners in zip(draws.means, draws.whiteners, strict=True):
            total += np.sqrt(marginal_distances(cells.values, cells.censoring, means, whiteners)[0].min(axis=0))
        return total / len(draws)

    def sample_predictive(
        self, n_rows: int, n_tables: int = 1, prior: bool = False, random_state: Seed = 0
    ) -> pd.DataFrame:
        """Simulate tables, each from one draw of the parameters.

        Parameters
        ----------
        n_rows : int
            Rows per table.
        n_tables : int, default=1
            The number of tables.
        prior : bool, default=False
            Whether the parameters come from the prior instead of the posterior.
        random_state : int, Generator, RandomState or None, default=0
            The seed.

        Returns
        -------
        DataFrame of shape (n_tables * n_rows, n_columns)
            The index is (table, row).
        """
        rng = generator(random_state)
        draws = self._draws
        model = self.fit_.model
        if prior:
            draws = independent_draws(model, model.normal, n_tables, rng)
        which = np.repeat(np.resize(rng.permutation(len(draws)), n_tables), n_rows)
        values = self._simulate(draws, which, rng)
        index = pd.MultiIndex.from_product([range(n_tables), range(n_rows)], names=["table", "row"])
        return pd.DataFrame(values, index, list(self.layout_.judged.coordinates))

    def to_pymc(self, X: Table) -> Any:
        """Write this model and its priors in PyMC. If WAIC is to choose K, it is fitted first.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        pymc.Model
            With X as its observed data.
        """
        from bayesad.models.pymc.mixture import build_model

        table = as_frame(X)
        if len(self._component_counts()) > 1 and not hasattr(self, "fit_"):
            self.fit(table)
        layout = self.layout_ if hasattr(self, "fit_") else self._learn_layout(table)
        cells = layout.encode(layout.align(table))[0].numbers_only()
        k = self.n_components_ if hasattr(self, "fit_") else self._component_counts()[0]
        cells = cells[~cells.is_blank()]
        return build_model(self._mixture(k, layout.judged, self._core(cells)), cells, layout.judged)

    def _description(self) -> list[str]:
        model = self.fit_.model
        sampled = f", a random sample of {self.fitted_.rows_given:,}" if self.fitted_.rows_given > self.n_rows_ else ""
        chosen = ", chosen by WAIC" if len(self.fit_.comparison["K"]) > 1 else ""
        return [
            f"{counted(model.n_normal, 'normal component')}{chosen}; fitted to {self.n_rows_:,} rows{sampled}",
            "exact posterior" if self.fit_.exact else str(self.convergence_),
            *self._priors(),
        ]

    def _method(self) -> Method:
        model = self._fit.model
        likelihood = "Student-t" if model.student else "Gaussian"
        form = {"diag": "diagonal"}.get(model.covariance, model.covariance)
        sentence = f"a mixture of {model.n_normal} {likelihood} components with {form} covariances"
        if model.n_normal == 1:
            sentence = f"a {likelihood} distribution with a {form} covariance"
        sources = []
        if len(tried := self.fit_.comparison["K"]) > 1:
            sentence += f", whose number of components WAIC chose from 1 to {tried.max()}"
            sources.append("waic")
        if self.layout_.judged.scaling.bend.any():
            sentence += ", with skewed columns on a shifted log scale"
        if model.contaminated:
            sentence += ", mixed with a share p of anomalies"
            sources.append("two groups")
        return Method(sentence, self.n_rows_, self._priors(), "exact" if self.fit_.exact else "gibbs", sources)

    def _priors(self) -> list[str]:
        model = self.fit_.model
        encoding = self.layout_.judged
        lines = [f"prior of a normal component: {describe_prior(model.normal, encoding)}"]
        if model.n_normal > 1:
            lines.append(f"prior of the weights: Dirichlet({model.concentration:g})")
        if model.shared_scale:
            columns = "in all columns together" if model.spherical else "in each column"
            lines.append(f"{columns}, all components' prior variances are multiplied by one Gamma(1, 1) factor")
        if model.student or model.contaminated:
            lines.append(f"prior of the degrees of freedom: 1 + Gamma({DOF_SHAPE:g}, rate {DOF_RATE:g})")
        if model.contaminated:
            lines.append(f"prior of the anomalies, a Student-t: {describe_prior(model.anomaly, encoding)}")
            lines.append(f"prior of p: Beta({model.rate_a:g}, {model.rate_b:.4g}) below 1/2")
        return lines

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
