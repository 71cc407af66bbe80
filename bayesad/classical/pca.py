"""The PCA chart: T² within the principal components, and Q for what they leave."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtri, stdtrit

from bayesad.classical.numeric import NumericEstimator
from bayesad.classical.t2 import T2Distribution
from bayesad.errors import InputError, require_choice, require_share
from bayesad.files.frames import Table, as_frame

# Each fold's fit must be nearly the whole table's. A long table has enough held-out rows after a few folds.
N_FOLDS = 20
HELD_OUT_ROWS = 2000


@dataclass(frozen=True)
class Subspace:
    """The (d, k) leading `directions` of n standardised rows, and the variances along all d.

    `held_out` is a power that makes Q nearly Gaussian, and the mean and standard deviation of held-out Q to that power.
    """

    mean: np.ndarray
    unit: np.ndarray
    directions: np.ndarray
    variances: np.ndarray
    n: int
    held_out: tuple[float, ...] = ()

    @classmethod
    def fit(cls, values: np.ndarray, n_components: int | None = None) -> Self:
        """The components, and Q of held-out rows: those that were fitted lie closer to them than new ones will."""
        whole = cls.in_sample(values, n_components)
        first, second, third = whole._thetas()
        if first < 1e-9:
            return whole
        # Standardised, so that a column which is constant within a fold keeps a sensible unit.
        standard = (values - whole.mean) / whole.unit
        folds = np.arange(whole.n) % N_FOLDS
        residuals = [
            cls.in_sample(standard[folds != fold], whole.directions.shape[1]).contributions(standard[folds == fold])[1]
            for fold in range(min(N_FOLDS, whole.n, -(-N_FOLDS * HELD_OUT_ROWS // whole.n)))
        ]
        q = np.concatenate(residuals).sum(axis=1)
        q, h = q[q > 0], max(1 - 2 * first * third / (3 * second**2), 0.01)  # Q is 0 for a row with no cell.
        if len(q) < 2:
            return whole
        return replace(whole, held_out=(float(h), float(np.mean(q**h)), float(np.std(q**h, ddof=1))))

    @classmethod
    def in_sample(cls, values: np.ndarray, n_components: int | None) -> Self:
        """By default, keep the components that are larger than pure noise would make them."""
        table = pd.DataFrame(values)
        mean = table.mean().to_numpy()
        unit = np.nan_to_num(table.std().to_numpy())
        unit = np.where(unit > 1e-14 * np.abs(mean), unit, 1.0)
        standard = np.nan_to_num((values - mean) / unit)
        n, d = values.shape
        variances, directions = np.linalg.eigh(standard.T @ standard / (n - 1))
        variances = np.maximum(variances[::-1], 1e-12)
        directions = directions[:, ::-1]
        k = n_components or int(np.clip(np.sum(variances > (1 + np.sqrt(d / n)) ** 2), 1, max(min(d - 1, n - 3), 1)))
        return cls(mean, unit, np.ascontiguousarray(directions[:, :k]), variances, n)

    def contributions(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's (n, d) part of T² and of Q. They add up to those; an empty cell is taken at its mean."""
        standard = np.nan_to_num((values - self.mean) / self.unit)
        k = self.directions.shape[1]
        scores = standard @ self.directions
        return ((scores / np.sqrt(self.variances[:k])) @ self.directions.T) ** 2, (
            standard - scores @ self.directions.T
        ) ** 2

    def _thetas(self) -> list[float]:
        """The sums of the first three powers of the variances that are left out."""
        return [(self.variances[self.directions.shape[1] :] ** power).sum() for power in (1, 2, 3)]

    def limits(self, alpha: float) -> tuple[float, float]:
        """The F limit of T², and Q's: from `held_out`, or else Jackson and Mudholkar's, or Box's where theirs fails."""
        t2 = T2Distribution(self.n).limit(alpha, self.directions.shape[1], phase=2)
        first, second, third = self._thetas()
        if first < 1e-9:
            return t2, np.nan
        if self.held_out:
            h, mean, deviation = self.held_out
            bound = mean - stdtrit(self.n - 1, alpha) * deviation * np.sqrt(1 + 1 / self.n)
            return t2, float(max(bound, 0) ** (1 / h))
        if (h := 1 - 2 * first * third / (3 * second**2)) < 0.01:
            return t2, float(second / first * chdtri(first**2 / second, alpha))
        base = -ndtri(alpha) * h * np.sqrt(2 * second) / first + 1 + second * h * (h - 1) / first**2
        return t2, float(first * base ** (1 / h))


class PCAChart(NumericEstimator):
    """T² and Q on the principal components of the standardised columns.

    Parameters
    ----------
    n_components : int, default=None
        How many to keep; by default those that are larger than noise would make them.
    alpha : float, default=0.01
        The false alarm rate of each of `t2_limit_` and `q_limit_`.
    limit : {"held-out", "textbook"}, default="held-out"
        The limit of Q. "held-out" allows for the estimated components. "textbook" is Jackson and Mudholkar's [1]_, or
        Box's [2]_ where theirs breaks down. It takes them as known, and alarms too often unless the rows greatly
        outnumber the columns.

    Attributes
    ----------
    n_components_ : int
        The number kept.
    t2_limit_ : float
        The Phase II F limit of T². It is conservative if components are kept that hardly stand out from the rest.
    q_limit_ : float
        The limit of Q. NaN if no variance is left.

    Notes
    -----
    Q to Jackson and Mudholkar's power h is nearly Gaussian [1]_. The held-out limit is Student's prediction limit for
    that power, from its mean and standard deviation under 20-fold cross-validation. An empty cell is taken at its mean,
    which changes Q, so the limit is for new rows that have empty cells as often as the fitted ones.

    References
    ----------
    .. [1] Jackson, J. E. and Mudholkar, G. S. (1979). Control procedures for residuals associated with principal
       component analysis. Technometrics 21, 341-349.
    .. [2] Box, G. E. P. (1954). Some theorems on quadratic forms applied in the study of analysis of variance problems,
       I. Annals of Mathematical Statistics 25, 290-302.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.classical import PCAChart
    >>> rng = np.random.default_rng(0)
    >>> chart = PCAChart(1).fit(rng.normal(size=(100, 1)) + 0.1 * rng.normal(size=(100, 3)))
    >>> (chart.statistic([[1, 1, 1], [1, -1, 1]])["q"] > chart.q_limit_).tolist()
    [False, True]
    """

    def __init__(self, n_components: int | None = None, alpha: float = 0.01, limit: str = "held-out") -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.limit = limit

    def fit(self, X: Table, y: None = None) -> Self:
        """Find the components and the limits from good rows.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.
        y : None, default=None
            Ignored, as in scikit-learn.

        Returns
        -------
        PCAChart
            This chart, fitted.
        """
        require_share("alpha", self.alpha)
        require_choice("limit", self.limit, ["held-out", "textbook"])
        values = self._learn_columns(as_frame(X))
        asked = self.n_components
        most = min(values.shape[1], len(values) - 2)
        if most < 1 or not (asked is None or (isinstance(asked, Integral) and 1 <= asked <= most)):
            raise InputError(
                f"{len(values):,} rows of {values.shape[1]:,} columns allow up to {max(most, 0)} components, not "
                f"{asked or 1!r}."
            )
        self.subspace_ = (Subspace.fit if self.limit == "held-out" else Subspace.in_sample)(values, asked)
        self.n_components_ = self.subspace_.directions.shape[1]
        self.t2_limit_, self.q_limit_ = self.subspace_.limits(self.alpha)
        return self

    def statistic(self, X: Table) -> pd.DataFrame:
        """Compute T² within the components, and Q for what they leave.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.

        Returns
        -------
        DataFrame of shape (n_rows, 2)
            The columns `t2` and `q`.
        """
        t2, q = self.subspace_.contributions(self._values(X))
        return pd.DataFrame({"t2": t2.sum(axis=1), "q": q.sum(axis=1)}, as_frame(X).index)

    def contributions(self, X: Table, statistic: str = "q") -> pd.DataFrame:
        """Split a statistic among the columns.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The table.
        statistic : {"q", "t2"}, default="q"
            Which statistic.

        Returns
        -------
        DataFrame
            By row and numeric column. Each row sums to the statistic.
        """
        require_choice("statistic", statistic, ["t2", "q"])
        return pd.DataFrame(
            self.subspace_.contributions(self._values(X))[statistic == "q"], as_frame(X).index, self.columns_
        )
