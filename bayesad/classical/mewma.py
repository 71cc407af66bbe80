"""The multivariate exponentially weighted moving average chart of Lowry, Woodall, Champ and Rigdon."""

from typing import Self

import numpy as np
from scipy.special import chdtri

from bayesad.classical.moments import Moments
from bayesad.classical.numeric import NumericEstimator
from bayesad.classical.t2 import T2Test
from bayesad.errors import InputError, require_share
from bayesad.files.frames import Table, as_frame

SMOOTHING = 0.1


def mewma(moments: Moments, values: np.ndarray, smoothing: float = SMOOTHING) -> np.ndarray:
    """Return the MEWMA statistic of rows in time order, with the exact variance of the first ones.

    An empty cell is taken at its mean.
    """
    from scipy.signal import lfilter

    whitened = np.nan_to_num(values[:, moments.used] - moments.mean) @ moments.whitener.T
    variances = smoothing / (2 - smoothing) * (1 - (1 - smoothing) ** (2 * np.arange(1, len(values) + 1)))
    return (lfilter([smoothing], [1, smoothing - 1], whitened, axis=0) ** 2).sum(axis=1) / variances


class MEWMA(NumericEstimator):
    """The multivariate EWMA chart [1]_, for small lasting shifts of the mean in independent rows.

    Parameters
    ----------
    smoothing : float, default=0.1
        The weight of the newest row.
    alpha : float, default=0.01
        The share of good rows above `limit_`.

    Attributes
    ----------
    limit_ : float
        The chi-square limit, which takes the mean and covariance as known.

    References
    ----------
    .. [1] Lowry, C., Woodall, W., Champ, C. and Rigdon, S. (1992). A multivariate exponentially weighted moving average
       control chart. Technometrics 34, 46-53.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.classical import MEWMA
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> chart = MEWMA().fit(X)
    >>> bool(chart.statistic(X + 2)[-1] > chart.limit_)
    True
    """

    def __init__(self, smoothing: float = SMOOTHING, alpha: float = 0.01) -> None:
        self.smoothing = smoothing
        self.alpha = alpha

    def fit(self, X: Table, y: None = None) -> Self:
        """Estimate the mean and covariance from good rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.
        y : None, default=None
            Ignored, as in scikit-learn.

        Returns
        -------
        MEWMA
            This chart, fitted.
        """
        require_share("smoothing", self.smoothing)
        require_share("alpha", self.alpha)
        t2_test = T2Test.fit(self._learn_columns(as_frame(X)))
        if t2_test.moments is None:
            raise InputError(f"{t2_test.note}. Give more rows, or use Monitor.")
        self.moments_ = t2_test.moments
        self.limit_ = float(chdtri(len(t2_test.moments.used), self.alpha))
        return self

    def statistic(self, X: Table) -> np.ndarray:
        """Compute the statistic of rows in time order, with the exact variance of the first ones.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        ndarray of shape (n_rows,)
            The average starts anew at each call. An empty cell is taken at its mean.
        """
        return mewma(self.moments_, self._values(X), self.smoothing)
