"""The Gaussian, and mixtures of Gaussians and of Student-t distributions."""

from numbers import Integral
from typing import Any, Self

from bayesad.errors import InputError
from bayesad.files.frames import Table
from bayesad.models.mixture.delegation import RegressionBacked, estimates_and_errors
from bayesad.models.mixture.density import DensityModel
from bayesad.models.priors import Prior
from bayesad.randomness import Seed

MAX_SWEEPS = 32_000
MAX_ROWS = 20_000


class Gaussian(RegressionBacked):
    """One multivariate Gaussian. With complete rows its posterior is exact, and its predictive is a Student-t.

    The fitted attributes, such as `posterior_` and `convergence_`, are those of `DensityModel`.

    Parameters
    ----------
    covariance : {"full", "diag", "tied", "spherical"}, default="full"
        With "diag", columns are uncorrelated within a component. With "spherical" they also have one variance, in the
        table's units. With "tied", all components share one full covariance.
    prior : Prior, default=None
        Replaces the defaults, which are scaled to the data.
    unskew : bool, default=False
        Whether a skewed column is modelled on a log scale where the evidence favours that. Densities and WAIC stay in
        the table's units.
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

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import Gaussian
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> Gaussian().fit(X).posterior_["posterior"]["mean"].dims
    ('chain', 'draw', 'column')
    """

    def __init__(
        self,
        covariance: str = "full",
        *,
        prior: Prior | None = None,
        unskew: bool = False,
        engine: str = "gibbs",
        nuts: dict[str, Any] | None = None,
        max_sweeps: int = MAX_SWEEPS,
        max_rows: int = MAX_ROWS,
        n_jobs: int | None = -1,
        random_state: Seed = 0,
    ) -> None:
        self.covariance = covariance
        self.prior = prior
        self.unskew = unskew
        self.engine = engine
        self.nuts = nuts
        self.max_sweeps = max_sweeps
        self.max_rows = max_rows
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Table, y: None = None, log_likelihood: bool = False, *, se: Any = None) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.
        y : None, default=None
            Ignored, as in scikit-learn.
        log_likelihood : bool, default=False
            Whether `posterior_` holds the pointwise log-likelihood however large that is.
        se : column name or array-like of shape (n_rows,), default=None
            The known standard errors of a single column of estimates. The model is then a random-effects meta-analysis,
            with a `mean` and a standard deviation `tau` between the rows' true values.

        Returns
        -------
        self
            This model, fitted.
        """
        if se is None:
            return super().fit(X, y, log_likelihood)
        self._forget(log_likelihood)
        self._adopt(self._regression().fit(**estimates_and_errors(X, se)))
        return self


class GaussianMixture(DensityModel):
    """A mixture of K Gaussians, by blocked Gibbs sampling [1]_.

    The fitted attributes, such as `posterior_` and `n_components_`, are those of `DensityModel`.

    Parameters
    ----------
    n_components : int or "waic", default="waic"
        K, or "waic" for the smallest K whose WAIC is within one standard error of the best, or within 4.
    covariance : {"full", "diag", "tied", "spherical"}, default="full"
        With "diag", columns are uncorrelated within a component. With "spherical" they also have one variance, in the
        table's units. With "tied", all components share one full covariance.
    max_components : int, default=8
        The largest K that "waic" tries.
    prior : Prior, default=None
        Replaces the defaults, which are scaled to the data.
    unskew : bool, default=False
        Whether a skewed column is modelled on a log scale where the evidence favours that. Densities and WAIC stay in
        the table's units.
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

    References
    ----------
    .. [1] Diebolt, J. and Robert, C. P. (1994). Estimation of finite mixture distributions through Bayesian sampling.
       Journal of the Royal Statistical Society B 56, 363-375.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import GaussianMixture
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> X[:50] += 10
    >>> GaussianMixture(2).fit(X).predict([[0, 0], [10, 10]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        n_components: int | str = "waic",
        covariance: str = "full",
        *,
        max_components: int = 8,
        prior: Prior | None = None,
        unskew: bool = False,
        engine: str = "gibbs",
        nuts: dict[str, Any] | None = None,
        max_sweeps: int = MAX_SWEEPS,
        max_rows: int = MAX_ROWS,
        n_jobs: int | None = -1,
        random_state: Seed = 0,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.covariance = covariance
        self.prior = prior
        self.unskew = unskew
        self.engine = engine
        self.nuts = nuts
        self.max_sweeps = max_sweeps
        self.max_rows = max_rows
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _component_counts(self) -> range:
        is_searched = self.n_components == "waic"
        first = 1 if is_searched else self.n_components
        last = self.max_components if is_searched else self.n_components
        if not isinstance(first, Integral) or not isinstance(last, Integral) or int(last) < 1:
            raise InputError(f'The number of components must be a whole number from 1 up, or "waic", not {last!r}.')
        return range(int(first), int(last) + 1)


class StudentMixture(GaussianMixture):
    """A mixture of K Student-t distributions [1]_ that share their degrees of freedom. Far rows distort it less.

    The fitted attributes are those of `DensityModel`. In `posterior_`, `sd` and `covariance` are the scale parameters.

    Parameters
    ----------
    n_components : int or "waic", default="waic"
        K, or "waic" for the smallest K whose WAIC is within one standard error of the best, or within 4.
    covariance : {"full", "diag", "tied", "spherical"}, default="full"
        With "diag", columns are uncorrelated within a component. With "spherical" they also have one variance, in the
        table's units. With "tied", all components share one full covariance.
    max_components : int, default=8
        The largest K that "waic" tries.
    prior : Prior, default=None
        Replaces the defaults, which are scaled to the data.
    unskew : bool, default=False
        Whether a skewed column is modelled on a log scale where the evidence favours that. Densities and WAIC stay in
        the table's units.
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

    References
    ----------
    .. [1] Peel, D. and McLachlan, G. J. (2000). Robust mixture modelling using the t distribution. Statistics and
       Computing 10, 339-348.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import StudentMixture
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> X[:50] += 10
    >>> StudentMixture(2).fit(X).predict_proba(X).shape
    (100, 2)
    """

    _student = True
