"""The contamination model (1 − p) F0 + p F1."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.base import clone

from bayesad.errors import ConvergenceWarning, InputError, listing, require_share, warn
from bayesad.files.frames import Table, as_frame
from bayesad.models.estimator import FittedRows, Named, Simulation, require_rows
from bayesad.models.methods import Method
from bayesad.models.mixture.custom import columns_of, layout_for_pymc
from bayesad.models.mixture.delegation import RegressionBacked, estimates_and_errors, or_regression
from bayesad.models.mixture.density import DensityModel
from bayesad.models.mixture.mixtures import MAX_ROWS, MAX_SWEEPS, Gaussian, GaussianMixture
from bayesad.models.priors import CORE_BREADTH, Prior
from bayesad.models.regression import Regression
from bayesad.randomness import Seed, generator
from bayesad.stats.cells import Cells
from bayesad.stats.gibbs.kernel import MixtureModel
from bayesad.stats.mixture.core import Core
from bayesad.stats.sampling.credible import credible_quantiles
from bayesad.stats.sampling.criteria import log_mean
from bayesad.stats.two_groups import PRIOR_RATE
from bayesad.tables.encoding import Encoding
from bayesad.tables.layout import Layout

DRAWS_FOR_PROBABILITY = 1000


class ContaminationMixture(RegressionBacked):
    """Normal rows from F0 and a share p < 1/2 of anomalies from F1, fitted jointly so that anomalies do not distort F0.

    It also has the fitted attributes of `DensityModel`.

    Parameters
    ----------
    normal : Gaussian, GaussianMixture, StudentMixture, Regression or callable, default=None
        F0, as an unfitted model or a function that defines it in PyMC. The default is a Gaussian mixture with K by
        WAIC, among those whose components are too large to be anomalies.
    anomaly : Prior or callable, default=None
        The prior of F1, which is a broad Student-t, or a function that defines F1 in PyMC.
    prior_rate : float, default=0.05
        The prior mean of p.
    prior_rate_rows : float, default=None
        How many rows that guess is worth. The default, 1 / prior_rate, is one anomaly's worth.
    engine : {"gibbs", "nuts"}, default="gibbs"
        Gibbs sampling, which draws exactly where it can, or NUTS in PyMC.
    nuts : dict, default=None
        Arguments for ``pymc.sample`` where NUTS is used, such as `draws`, `tune`, `target_accept` or `nuts_sampler`.
    max_sweeps : int, default=32000
        Where each chain gives up on its convergence targets.
    max_rows : int, default=20000
        A larger table is fitted on a random sample of this many rows.
    n_jobs : int or None, default=-1
        Threads; -1 is one per core. Results do not depend on it.
    random_state : int, Generator, RandomState or None, default=0
        The seed.

    Attributes
    ----------
    contamination_ : ndarray of shape (n_draws,)
        Posterior draws of p, also `p` in `posterior_`.
    probability_ : ndarray of shape (n_rows,)
        Each fitted row's posterior probability of being an anomaly.

    Notes
    -----
    This is the two-groups model [1]_ on the rows themselves.

    With a `Regression`, F1 is fixed and ignores the covariates, so that a bad leverage point has no pull. Rows with
    remote covariates have a further share of anomalies, `leverage_rate`, which is learnt. The methods
    then take the response and the other arguments as the regression's do, and `regression_` is the fitted F0.

    With a function, the model is fitted by NUTS. The function is called inside a `pymc.Model` with a mapping from
    column names to data. It creates its priors, and returns a mapping from each column that it describes, or a tuple of
    them, to a ``.dist()`` distribution::

        def defects(data):
            base, slope = pm.Normal("base", 0, 2), pm.Normal("slope", 0, 1)
            return {"defects": pm.Poisson.dist(pm.math.exp(base + slope * data["speed"]))}

    The other part covers the same columns: a broad Student-t for F1, and for F0 the given model or a `Gaussian`. A
    category arrives as whole numbers, in order of first appearance.

    References
    ----------
    .. [1] Efron, B. (2008). Microarrays, empirical Bayes and the two-groups model. Statistical Science 23, 1-22.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import ContaminationMixture, Gaussian
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> X[0] = 30
    >>> int(ContaminationMixture(Gaussian()).fit(X).probability_.argmax())
    0
    """

    def __init__(
        self,
        normal: Any = None,
        anomaly: Any = None,
        *,
        prior_rate: float = PRIOR_RATE,
        prior_rate_rows: float | None = None,
        engine: str = "gibbs",
        nuts: dict[str, Any] | None = None,
        max_sweeps: int = MAX_SWEEPS,
        max_rows: int = MAX_ROWS,
        n_jobs: int | None = -1,
        random_state: Seed = 0,
    ) -> None:
        self.normal = normal
        self.anomaly = anomaly
        self.prior_rate = prior_rate
        self.prior_rate_rows = prior_rate_rows
        self.engine = engine
        self.nuts = nuts
        self.max_sweeps = max_sweeps
        self.max_rows = max_rows
        self.n_jobs = n_jobs
        self.random_state = random_state

    @property
    def _normal(self) -> DensityModel:
        normal = GaussianMixture() if self.normal is None else self.normal
        if isinstance(normal, Regression):
            raise InputError(
                "A regression is fitted with its response, by fit(X, y). In a Detector, use context instead."
            )
        if not isinstance(normal, DensityModel) or isinstance(normal, ContaminationMixture):
            raise InputError(
                f"normal must be Gaussian(), GaussianMixture(), StudentMixture() or Regression(), not {normal!r}."
            )
        return normal

    @property
    def unskew(self) -> bool:  # type: ignore[override]
        """Whether F0 may put skewed columns on a log scale."""
        return not self.is_custom and self._normal.unskew

    def _component_counts(self) -> range:
        return self._normal._component_counts()

    def _rate_prior(self) -> tuple[float, float]:
        """Return the two parameters of the Beta prior of p."""
        require_share("prior_rate", self.prior_rate, below=0.5)
        rows = 1 / self.prior_rate if self.prior_rate_rows is None else self.prior_rate_rows
        if rows <= 0:
            raise InputError(f"prior_rate_rows must be above 0, not {rows!r}.")
        return float(self.prior_rate * rows), float((1 - self.prior_rate) * rows)

    def _core(self, cells: Cells) -> Core:
        if len(cells) < 3:
            raise InputError(f"{len(cells)} sample(s) hold no minority. Give at least 3 rows with a number in them.")
        return Core.fit(cells)

    def _mixture(self, k: int, encoding: Encoding, core: Core | None = None) -> MixtureModel:
        """Return F0's model with F1 added.

        F1 is shaped like the normal rows. A spherical one would waste its mass where correlated columns never go.
        """
        assert core is not None
        model = self._normal._mixture(k, encoding, core)
        mean, covariance = core.moments(k, model.diagonal)
        # F0's prior counts too, or it could make F0 wider than F1 in a direction in which the rows hardly vary.
        prior_rows = model.normal.dof - len(mean) - 1
        covariance = (core.n_rows * covariance + model.normal.scatter) / (core.n_rows + prior_rows)
        prior = (self.anomaly or Prior()).for_anomalies()
        anomaly = prior.on_model_scale(encoding, mean, CORE_BREADTH**2 * covariance)
        a, b = self._rate_prior()
        return model._replace(contaminated=True, anomaly=anomaly, rate_a=a, rate_b=b)

    @property
    def is_custom(self) -> bool:
        """Whether F0 or F1 is the user's own PyMC code."""
        return callable(self.normal) or callable(self.anomaly)

    def _build_custom(self, columns: dict[str, np.ndarray], rng: np.random.Generator) -> Any:
        from bayesad.models.pymc.custom import build_custom

        def built_in_for(names: list[str]) -> tuple[MixtureModel, Encoding]:
            table = pd.DataFrame({name: columns[name] for name in names})
            encoding = Layout.fit(table, roles=dict.fromkeys(names, "number"), transform=False, sort=False).judged
            normal = Gaussian() if callable(self.normal) or self.normal is None else self.normal
            built_in = clone(self).set_params(
                normal=normal, anomaly=None if callable(self.anomaly) else self.anomaly, engine="gibbs"
            )
            counts = built_in._component_counts()
            cells = encoding.encode(table)[0]
            k = counts[0] if len(counts) == 1 else built_in.fit_cells(cells, encoding, rng).draws.n_normal
            return built_in._mixture(k, encoding, built_in._core(cells)), encoding

        normal = self.normal if callable(self.normal) else None
        anomaly = self.anomaly if callable(self.anomaly) else None
        return build_custom(normal, anomaly, columns, self._rate_prior(), built_in_for)

    def _sample_custom(self, columns: dict[str, np.ndarray], rng: np.random.Generator) -> Any:
        posterior = self._build_custom(columns, rng)
        posterior.sample(rng, self.nuts)
        if not posterior.convergence.met:
            remedy = "Scale its covariates, or tighten its priors."
            warn(f"The PyMC model has {posterior.convergence}. {remedy}", ConvergenceWarning)
        return posterior

    @staticmethod
    def _columns(layout: Layout, X: Table) -> dict[str, np.ndarray]:
        cells, values = layout.encode(layout.align(as_frame(X)))
        return columns_of(cells, values, layout.judged)

    def _fit_custom(self, table: pd.DataFrame) -> None:
        self.layout_ = layout_for_pymc(table)
        self.n_features_in_ = table.shape[1]
        self.n_rows_ = len(table)
        self.custom_ = self._sample_custom(self._columns(self.layout_, table), generator(self.random_state))
        self.contamination_ = self.custom_.flat["p"]
        self.convergence_ = self.custom_.convergence
        self._table = table

    @property
    def _is_regression(self) -> bool:
        return isinstance(self.normal, Regression)

    def _regression(self) -> Regression:
        """Return an unfitted copy of the regression that is F0, with this model's contamination added."""
        if callable(self.anomaly):
            raise InputError("With a Regression as F0, F1 cannot be PyMC code. Write both in PyMC, or give a Prior.")
        normal = Gaussian() if self.normal is None else self.normal
        if not isinstance(normal, Regression | Gaussian):
            raise InputError("se is for a single Gaussian or a regression. Give normal=Gaussian(), or leave se out.")
        regression = normal._regression() if isinstance(normal, Gaussian) else clone(normal)
        regression.set_params(random_state=self.random_state)
        rate_a, rate_b = self._rate_prior()
        regression._contamination = rate_a, rate_b, self.anomaly or Prior()
        return (
            regression.set_params(engine="nuts", nuts=self.nuts or regression.nuts)
            if self.engine == "nuts"
            else regression
        )

    def _adopt(self, regression: Regression) -> None:
        super()._adopt(regression)
        self.contamination_ = regression.fitted_.draws.scalars["p"]

    def _restore(self, fitted: Any) -> None:
        super()._restore(fitted)
        if hasattr(self, "fit_"):
            self.contamination_ = self._draws.rates

    def fit(self, X: Table, y: Any = None, log_likelihood: bool = False, **columns: Any) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table, or a regression's covariates.
        y : column name or array-like of shape (n_rows,), default=None
            A regression's response. Other models ignore it.
        log_likelihood : bool, default=False
            Whether `posterior_` holds the pointwise log-likelihood however large that is.
        **columns : dict
            A regression's `entity`, `exposure`, `trials` or `se`. With `se`, F0 may also be a `Gaussian`.

        Returns
        -------
        self
            This model, fitted.
        """
        self._forget(log_likelihood)
        if self._is_regression or list(columns) == ["se"]:
            arguments = {"X": X, "y": y, **columns} if self._is_regression else estimates_and_errors(X, columns["se"])
            self._adopt(self._regression().fit(**arguments))
            self.probability_ = self.regression_._anomaly_probability()
            return self
        if columns:
            raise InputError(f"{listing(columns)} is for a regression. Give normal=Regression(), or leave it out.")
        if self.is_custom:
            self._fit_custom(as_frame(X))
        else:
            super().fit(X, y, log_likelihood)
        self.probability_ = self._probability(X, quietly=True)
        return self

    @property
    def entities_(self) -> pd.DataFrame:
        """The regression's entities, as a DataFrame, if F0 is a regression."""
        return self.regression_.entities_

    @property
    def leverage_(self) -> np.ndarray:
        """Each fitted row's robust Mahalanobis distance in the continuous covariates, if F0 is a regression."""
        return self.regression_.leverage_

    def _saved(self, keep_levels: bool) -> tuple[Any, str]:
        if hasattr(self, "custom_"):
            raise InputError(
                "PyMC code could only be saved as a pickle, which runs code when it is opened. Keep your function, and "
                "export the draws with to_netcdf."
            )
        return super()._saved(keep_levels)

    def _simulation(self, rng: np.random.Generator, prior: bool) -> Simulation:
        if not hasattr(self, "custom_"):
            return super()._simulation(rng, prior)
        posterior = self.custom_
        draws = posterior.prior_draws(len(self.contamination_), rng) if prior else posterior.flat
        dims = {name: list(labels) for name, labels in posterior.model.named_vars_to_dims.items()}
        coords = {name: list(labels) for name, labels in posterior.model.coords.items() if labels is not None}

        def rows() -> np.ndarray:
            values = posterior.simulate(draws, self._columns(self.layout_, self._table), rng)
            return values if len(posterior.described) > 1 else values[..., 0]

        return Simulation(Named(draws, dims, coords | {"column": posterior.described}), rows)

    def _log_prior(self) -> np.ndarray:
        return self.custom_.log_prior() if hasattr(self, "custom_") else super()._log_prior()

    def _fitted_rows(self) -> FittedRows | None:
        if not hasattr(self, "custom_"):
            return super()._fitted_rows()
        table = require_rows(self._table)
        described = pd.DataFrame(self._columns(self.layout_, table))[self.custom_.described]
        values = described.squeeze(axis=1).to_numpy(float)
        return FittedRows(table.index, values, lambda: self.log_likelihood(table))

    @or_regression
    def sample_predictive(
        self, n_rows: int, n_tables: int = 1, prior: bool = False, random_state: Seed = 0
    ) -> pd.DataFrame:
        if not hasattr(self, "custom_"):
            return super().sample_predictive(n_rows, n_tables, prior, random_state)
        posterior = self.custom_
        rng = generator(random_state)
        which = np.resize(rng.permutation(len(self.contamination_)), n_tables)
        draws = (
            posterior.prior_draws(n_tables, rng)
            if prior
            else {name: array[which] for name, array in posterior.flat.items()}
        )
        # The covariates are those of the fitted rows, in turn.
        columns = {name: np.resize(array, n_rows) for name, array in self._columns(self.layout_, self._table).items()}
        table = pd.DataFrame({name: np.tile(columns[name], n_tables) for name in columns if name in posterior.data})
        table[posterior.described] = posterior.simulate(draws, columns, rng).reshape(len(table), -1)
        return table.set_axis(pd.MultiIndex.from_product([range(n_tables), range(n_rows)], names=["table", "row"]))

    def to_pymc(self, X: Table, *arguments: Any, **columns: Any) -> Any:
        if self._is_regression or not self.is_custom:
            return super().to_pymc(X, *arguments, **columns)
        return self._build_custom(self._columns(layout_for_pymc(as_frame(X)), X), generator(self.random_state)).model

    def _log_likelihoods(self, X: Table) -> Iterator[np.ndarray]:
        if not hasattr(self, "custom_"):
            return super()._log_likelihoods(X)
        chunks = self.custom_.by_draw(self._columns(self.layout_, X))
        return (np.logaddexp(np.log1p(-p) + normal, np.log(p) + anomalous) for normal, anomalous, p in chunks)

    @or_regression
    def score_samples(self, X: Table) -> np.ndarray:
        if not hasattr(self, "custom_"):
            return super().score_samples(X)
        return np.concatenate([log_mean(chunk) for chunk in self._log_likelihoods(X)])

    def _probability(self, X: Table, quietly: bool) -> np.ndarray:
        if hasattr(self, "custom_"):
            chunks = self.custom_.by_draw(self._columns(self.layout_, X), DRAWS_FOR_PROBABILITY)
            return np.concatenate(
                [expit(logit(p) + anomalous - normal).mean(axis=0) for normal, anomalous, p in chunks]
            )
        cells = self._encode(X, quietly)[0]
        return np.where(cells.is_blank(), np.nan, self._draws.thinned(DRAWS_FOR_PROBABILITY).memberships(cells)[:, -1])

    @partial(or_regression, name="_anomaly_probability")
    def anomaly_probability(self, X: Table) -> np.ndarray:
        """Compute the posterior probability that each row comes from F1.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for a row with no cell.
        """
        return self._probability(X, quietly=False)

    def _method(self) -> Method:
        if not hasattr(self, "custom_"):
            return super()._method()
        priors = [line.strip() for line in self.custom_.model.str_repr().splitlines() if "~" in line]
        return Method("a contamination mixture that was written in PyMC", self.n_rows_, priors, "nuts", ["two groups"])

    def _description(self) -> list[str]:
        low, high = np.quantile(self.contamination_, credible_quantiles())
        rate = f"p = {self.contamination_.mean():.3g} (90% interval {low:.3g} to {high:.3g})"
        if hasattr(self, "custom_"):
            return [rate, str(self.convergence_), *self._method().priors]
        return [rate, *super()._description()]
