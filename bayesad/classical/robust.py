"""Distances from the minimum covariance determinant (MCD) estimate, which outliers cannot mask."""

import warnings
from typing import Self

import numpy as np
from scipy.special import fdtri

from bayesad.classical.moments import Moments
from bayesad.classical.numeric import NumericEstimator
from bayesad.classical.t2 import T2Distribution
from bayesad.errors import InputError, require_share
from bayesad.files.frames import Table, as_frame
from bayesad.randomness import Seed, generator
from bayesad.stats.robust.covariance import consistency_factor, small_sample_factor, wishart_dof

# The share of Gaussian rows that reweighting keeps.
KEPT = 0.975


def _inliers(distances: np.ndarray, d: int, share: float) -> np.ndarray:
    """Return the mask of the rows within Hardin and Rocke's scaled F limit.

    The chi-square limit would drop many good rows of a small table.
    """
    if share == 1:
        return np.ones(len(distances), bool)
    m = max(wishart_dof(len(distances), d, share), d)
    factor = consistency_factor(share, d) * small_sample_factor(len(distances), d)
    return distances <= factor * d * m / (m - d + 1) * fdtri(d, m - d + 1, KEPT)


def mcd_moments(values: np.ndarray, rng: np.random.Generator) -> tuple[Moments, int]:
    """Return Cerioli's reweighted MCD estimate from complete rows, and the number of rows that it keeps."""
    from sklearn.covariance import MinCovDet

    classical = Moments.fit(values)
    if not len(classical.used):
        raise InputError("The robust distance needs a column that varies, and every column is constant.")
    values = values[:, classical.used]
    d = len(classical.used)
    standard = (values - classical.mean) / np.sqrt(np.diag(classical.covariance))
    try:
        with warnings.catch_warnings(action="ignore"):
            mcd = MinCovDet(random_state=rng.integers(2**31)).fit(standard)
    except ValueError as error:
        raise InputError("More than half of the rows are equal, so MCD finds no spread. Use Detector.") from error
    centred = standard - mcd.raw_location_
    distances = (centred @ np.linalg.pinv(mcd.raw_covariance_, hermitian=True) * centred).sum(axis=1)
    kept = values[_inliers(distances, d, mcd.raw_support_.mean())]
    robust = Moments.of(kept.mean(axis=0), consistency_factor(KEPT, d) * np.atleast_2d(np.cov(kept, rowvar=False)))
    return Moments(classical.used[robust.used], robust.mean, robust.whitener), len(kept)


class RobustDistance(NumericEstimator):
    """Squared Mahalanobis distances from the reweighted minimum covariance determinant (MCD) estimate [1]_.

    Parameters
    ----------
    alpha : float, default=0.025
        The false alarm rate of `limit_` on new Gaussian rows.
    random_state : int, Generator, RandomState or None, default=0
        The seed.

    Attributes
    ----------
    limit_ : float
        The limit for a complete row.
    mean_ : ndarray of shape (d,)
        The robust mean of the d columns in use.
    covariance_ : ndarray of shape (d, d)
        Their robust covariance.

    Notes
    -----
    The rows within the 97.5% point of Hardin and Rocke's scaled F distribution of raw MCD distances [2]_, with a factor
    for small samples [3]_, are kept, and give the mean and covariance. For m of them, a new row's squared distance is
    close to d (m + 1)(m − 1) / (m (m − d)) times F(d, m − d) [4]_. With only a few rows for each column, good rows have
    large raw distances too, so only gross outliers are left out and the others can be masked.

    References
    ----------
    .. [1] Rousseeuw, P. J. and Van Driessen, K. (1999). A fast algorithm for the minimum covariance determinant
       estimator. Technometrics 41, 212-223.
    .. [2] Hardin, J. and Rocke, D. M. (2005). The distribution of robust distances. Journal of Computational and
       Graphical Statistics 14, 928-946.
    .. [3] Pison, G., Van Aelst, S. and Willems, G. (2002). Small sample corrections for LTS and MCD. Metrika 55,
       111-123.
    .. [4] Cerioli, A. (2010). Multivariate outlier detection with high-breakdown estimators. Journal of the American
       Statistical Association 105, 147-156.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.classical import RobustDistance
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> X[:20] += 10
    >>> robust = RobustDistance().fit(X)
    >>> bool((robust.statistic(X[:20]) > robust.limit_).all())
    True
    """

    def __init__(self, alpha: float = 0.025, random_state: Seed = 0) -> None:
        self.alpha = alpha
        self.random_state = random_state

    def fit(self, X: Table, y: None = None) -> Self:
        """Estimate the mean and covariance from the complete rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.
        y : None, default=None
            Ignored, as in scikit-learn.

        Returns
        -------
        RobustDistance
            This estimator, fitted.
        """
        require_share("alpha", self.alpha)
        values = self._learn_columns(as_frame(X))
        values = values[~np.isnan(values).any(axis=1)]
        if reason := T2Distribution(len(values)).why_undefined(values.shape[1]):
            raise InputError(f"{reason} complete ones. Give more rows, or use Detector, which takes wide tables.")
        self.moments_, n_kept = mcd_moments(values, generator(self.random_state))
        self.distribution_ = T2Distribution(n_kept)
        self.mean_ = self.moments_.mean
        self.covariance_ = self.moments_.covariance
        self.limit_ = self.distribution_.limit(self.alpha, len(self.mean_), phase=2)
        return self

    def statistic(self, X: Table) -> np.ndarray:
        """Compute each row's squared distance, on the cells that it has.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for a row with no cell.
        """
        return self.moments_.squared_distances(self._values(X))[0]

    def p_value(self, X: Table) -> np.ndarray:
        """Compute the p-value of each squared distance, as that of a new row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN for a row with no cell.
        """
        distances, dims = self.moments_.squared_distances(self._values(X))
        return self.distribution_.p_value(distances, dims, phase=2)
