"""Hotelling's T² test, for single rows and for subgroups."""

from collections.abc import Hashable, Sequence
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import chdtrc, chdtri

from bayesad.classical.moments import Moments
from bayesad.classical.numeric import NumericEstimator
from bayesad.classical.t2 import T2Distribution
from bayesad.errors import InputError, require_choice, require_share
from bayesad.files.frames import Table, as_frame, require_columns

type Subgroups = Hashable | Sequence[Hashable] | np.ndarray | None


class HotellingT2(NumericEstimator):
    """The classical multivariate control chart.

    Parameters
    ----------
    alpha : float, default=0.01
        The false alarm rate of the limits.
    limit : {"exact", "chi2"}, default="exact"
        "exact" allows for the estimated mean and covariance. "chi2" takes them as known, and alarms far too often
        unless the rows greatly outnumber the columns.

    Attributes
    ----------
    phase1_limit_ : float
        The limit for the rows or subgroups that were fitted.
    phase2_limit_ : float
        The limit for new ones.
    mean_ : ndarray of shape (d,)
        Over the d columns in use, which leave out constant and redundant ones.
    covariance_ : ndarray of shape (d, d)
        Over the same columns.

    Notes
    -----
    For m single rows, T² is (m − 1)² / m times Beta(d / 2, (m − d − 1) / 2) in Phase I, and d (m + 1)(m − 1) / (m (m −
    d)) times F(d, m − d) in Phase II [1]_. For subgroups both limits are F quantiles [2]_.

    With empty cells the estimates are by EM, and Phase II takes an effective sample size for m: the one whose F
    distribution has the tail of a seeded parametric bootstrap with the same cells empty. In a long table it is the
    harmonic mean of the number of rows that have each pair of columns. `phase2_limit_` is for complete rows, and
    `p_value` allows for the cells that a row has.

    References
    ----------
    .. [1] Tracy, N. D., Young, J. C. and Mason, R. L. (1992). Multivariate control charts for individual observations.
       Journal of Quality Technology 24, 88-95.
    .. [2] Alt, F. B. (1985). Multivariate quality control. Encyclopedia of Statistical Sciences, volume 6. Wiley.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.classical import HotellingT2
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> chart = HotellingT2().fit(X)
    >>> (chart.statistic([[0, 0], [6, 6]]) > chart.phase2_limit_).tolist()
    [False, True]
    """

    def __init__(self, alpha: float = 0.01, limit: str = "exact") -> None:
        self.alpha = alpha
        self.limit = limit

    def fit(self, X: Table, y: None = None, subgroups: Subgroups = None) -> Self:
        """Estimate the mean, the covariance and the limits.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.
        y : None, default=None
            Ignored, as in scikit-learn.
        subgroups : str or array-like of shape (n_rows,), default=None
            A column's name, or one label per row. Subgroups must be of equal size.

        Returns
        -------
        HotellingT2
            This chart, fitted.
        """
        require_share("alpha", self.alpha)
        require_choice("limit", self.limit, ["exact", "chi2"])
        table = as_frame(X)
        named = require_columns([subgroups], table.columns, "subgroups") if isinstance(subgroups, str) else []
        values = self._learn_columns(table, tuple(named))
        self._subgroup_column = named[0] if named else None
        if subgroups is None:
            values = values[~np.isnan(values).all(axis=1)]
            self.distribution_ = T2Distribution(len(values))
        else:
            means, size, residuals = self._by_subgroup(table, values, subgroups)
            self.distribution_ = T2Distribution(len(means), size)
        n_varying = np.count_nonzero(np.nanmax(values, axis=0) > np.nanmin(values, axis=0))
        if reason := self.distribution_.why_undefined(n_varying):
            raise InputError(f"{reason}. Give more rows, or use Detector, which takes wide tables.")
        if subgroups is None:
            self.moments_ = Moments.fit(values)
            self.distribution_ = T2Distribution.of(self.moments_, values)
        else:
            self.moments_ = Moments.pooled(means.to_numpy(), residuals)
        d = len(self.moments_.used)
        if not d:
            raise InputError("T² needs a column that varies, and every column is constant.")
        self.mean_ = self.moments_.mean
        self.covariance_ = self.moments_.covariance
        if self.limit == "exact":
            self.phase1_limit_ = self.distribution_.limit(self.alpha, d, phase=1)
            self.phase2_limit_ = self.distribution_.limit(self.alpha, d, phase=2)
        else:
            self.phase1_limit_ = self.phase2_limit_ = float(chdtri(d, self.alpha))
        return self

    def _by_subgroup(self, X: Table, values: np.ndarray, subgroups: Subgroups) -> tuple[pd.DataFrame, int, np.ndarray]:
        """Return the subgroups' means, their size, and each row's departure from its subgroup's mean."""
        if isinstance(subgroups, str):
            table = as_frame(X)
            subgroups = table[require_columns([subgroups], table.columns, "subgroups")[0]]
        if np.shape(subgroups) != (len(values),):  # type: ignore[arg-type]
            raise InputError(f"subgroups must name a column or give one label for each of the {len(values):,} rows.")
        groups = pd.DataFrame(self._complete(values)).groupby(np.asarray(subgroups), sort=False, dropna=False)
        sizes = groups.size()
        if sizes.nunique() > 1 or sizes.min() < 2:
            raise InputError(
                f"Subgroups must be of one size, 2 or more, but {sizes.idxmin()} has {sizes.min()} rows and "
                f"{sizes.idxmax()} has {sizes.max()}. Complete or drop the odd ones."
            )
        return groups.mean(), int(sizes.min()), values - groups.transform("mean").to_numpy()

    def _t2_and_dims(self, X: Table, subgroups: Subgroups) -> tuple[np.ndarray | pd.Series, np.ndarray]:
        values = self._values(X)
        if self.distribution_.n == 1:
            return self.moments_.squared_distances(values)
        means, size, _ = self._by_subgroup(X, values, self._subgroup_column if subgroups is None else subgroups)
        if size != self.distribution_.n:
            raise InputError(
                f"The chart was fitted on subgroups of {self.distribution_.n} rows, and these have {size}."
            )
        distances, dims = self.moments_.squared_distances(means.to_numpy())
        return pd.Series(size * distances, means.index, name="t2"), dims

    def statistic(self, X: Table, subgroups: Subgroups = None) -> np.ndarray | pd.Series:
        """Compute T² of each row, on the cells that it has.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.
        subgroups : str or array-like of shape (n_rows,), default=None
            A column's name, or one label per row. Subgroups must be of equal size.

        Returns
        -------
        ndarray of shape (n_rows,) or Series
            A Series by subgroup, if the chart was fitted on subgroups.
        """
        return self._t2_and_dims(X, subgroups)[0]

    def p_value(self, X: Table, subgroups: Subgroups = None, phase: int = 2) -> np.ndarray | pd.Series:
        """Compute the p-value of each T².

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.
        subgroups : str or array-like of shape (n_rows,), default=None
            A column's name, or one label per row. Subgroups must be of equal size.
        phase : {1, 2}, default=2
            1 for the rows or subgroups that were fitted, and 2 for new ones.

        Returns
        -------
        ndarray of shape (n_rows,) or Series
            Shaped like `statistic`.
        """
        require_choice("phase", phase, [1, 2])
        t2, dims = self._t2_and_dims(X, subgroups)
        return chdtrc(dims, t2) if self.limit == "chi2" else self.distribution_.p_value(t2, dims, phase)

    def contributions(self, X: Table) -> pd.DataFrame:
        """Compute how far each row's T² falls when one column is left out [1]_.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        DataFrame
            By row and numeric column.

        References
        ----------
        .. [1] Mason, R. L., Tracy, N. D. and Young, J. C. (1995). Decomposition of T² for multivariate control chart
           interpretation. Journal of Quality Technology 27, 99-108.
        """
        return pd.DataFrame(self.moments_.contributions(self._values(X)), as_frame(X).index, self.columns_)
