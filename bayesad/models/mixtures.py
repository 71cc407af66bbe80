"""The Gaussian, and mixtures of Gaussians and of Student-t distributions."""

from numbers import Integral

from bayesad.errors import InputError
from bayesad.models.base import DensityModel
from bayesad.models.priors import Prior
from bayesad.randomness import Seed

MAX_SWEEPS, MAX_ROWS = 32_000, 20_000


class Gaussian(DensityModel):
    """One multivariate Gaussian. With complete rows its posterior is exact, and its predictive is a Student-t.

    Parameters
    ----------
    covariance : "full", or "diag" for uncorrelated columns
    prior : a `Prior`, to replace the defaults that are scaled to the data
    unskew : whether a skewed column is modelled on a log scale where the evidence favours that. Densities and WAIC
        stay in the table's units.
    engine : "gibbs", which draws exactly where it can, or "nuts" for PyMC
    max_sweeps : where each chain gives up on its convergence targets
    max_rows : a larger table is fitted on a random sample of this many rows
    n_jobs : threads; -1 is one per core. Results do not depend on it.
    """

    def __init__(
        self,
        covariance: str = "full",
        *,
        prior: Prior | None = None,
        unskew: bool = False,
        engine: str = "gibbs",
        max_sweeps: int = MAX_SWEEPS,
        max_rows: int = MAX_ROWS,
        n_jobs: int | None = -1,
        random_state: Seed = 0,
    ) -> None:
        self.covariance, self.prior, self.unskew, self.engine = covariance, prior, unskew, engine
        self.max_sweeps, self.max_rows, self.n_jobs, self.random_state = max_sweeps, max_rows, n_jobs, random_state


class GaussianMixture(DensityModel):
    """A mixture of K Gaussians, by blocked Gibbs sampling.

    Parameters
    ----------
    n_components : K, or "waic" for the smallest K within one standard error of the best WAIC
    max_components : the largest K that "waic" tries

    The other parameters are those of `Gaussian`.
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
        max_sweeps: int = MAX_SWEEPS,
        max_rows: int = MAX_ROWS,
        n_jobs: int | None = -1,
        random_state: Seed = 0,
    ) -> None:
        self.n_components, self.max_components = n_components, max_components
        self.covariance, self.prior, self.unskew, self.engine = covariance, prior, unskew, engine
        self.max_sweeps, self.max_rows, self.n_jobs, self.random_state = max_sweeps, max_rows, n_jobs, random_state

    def _component_counts(self) -> range:
        first, last = (1, self.max_components) if self.n_components == "waic" else (self.n_components,) * 2
        if not isinstance(first, Integral) or not isinstance(last, Integral) or int(last) < 1:
            raise InputError(f'The number of components must be a whole number from 1 up, or "waic", not {last!r}.')
        return range(int(first), int(last) + 1)


class StudentMixture(GaussianMixture):
    """A mixture of K Student-t distributions that share their degrees of freedom. Far rows distort it less.

    The parameters are those of `GaussianMixture`. In `posterior_`, `sd` and `covariance` are the scale parameters.
    """

    _student = True
