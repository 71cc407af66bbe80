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

# There are many folds, so that each fold's fit is nearly the whole table's.
N_FOLDS = 20
# A long table stops once its folds have held out about this many rows.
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
        """Find the components, and cross-validate Q, since fitted rows lie closer to them than new rows will."""
        whole = cls.in_sample(values, n_components)
        theta1, theta2, theta3 = whole._thetas()
        if theta1 < 1e-9:
            return whole
        # The rows are standardised first, so that a column which is constant within a fold keeps a sensible unit.
        standard = (values - whole.mean) / whole.unit
        folds = np.arange(whole.n) % N_FOLDS
        n_folds = min(N_FOLDS, whole.n, -(-N_FOLDS * HELD_OUT_ROWS // whole.n))
        q_terms = []
        for fold in range(n_folds):
            without_fold = cls.in_sample(standard[folds != fold], whole.directions.shape[1])
            q_terms.append(without_fold.contributions(standard[folds == fold])[1])
        q = np.concatenate(q_terms).sum(axis=1)
        q = q[q > 0]  # Q is 0 for a row with no cell.
        h = max(1 - 2 * theta1 * theta3 / (3 * theta2**2), 0.01)
        if len(q) < 2:
            return whole
        return replace(whole, held_out=(float(h), float(np.mean(q**h)), float(np.std(q**h, ddof=1))))

    @classmethod
    def in_sample(cls, values: np.ndarray, n_components: int | None) -> Self:
        """Find the components alone. By default, those are kept that are larger than pure noise would make them."""
        table = pd.DataFrame(values)
        mean = table.mean().to_numpy()
        unit = np.nan_to_num(table.std().to_numpy())
        unit = np.where(unit > 1e-14 * np.abs(mean), unit, 1.0)
        standard = np.nan_to_num((values - mean) / unit)
        n, d = values.shape
        variances, directions = np.linalg.eigh(standard.T @ standard / (n - 1))
        variances = np.maximum(variances[::-1], 1e-12)
        directions = directions[:, ::-1]
        # The limit is the upper edge of the Marchenko-Pastur distribution.
        n_above_noise = np.sum(variances > (1 + np.sqrt(d / n)) ** 2)
        k = n_components or int(np.clip(n_above_noise, 1, max(min(d - 1, n - 3), 1)))
        return cls(mean, unit, np.ascontiguousarray(directions[:, :k]), variances, n)

    def contributions(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's (n, d) term of T² and of Q. An empty cell is taken at its mean."""
        standard = np.nan_to_num((values - self.mean) / self.unit)
        k = self.directions.shape[1]
        scores = standard @ self.directions
        t2_terms = ((scores / np.sqrt(self.variances[:k])) @ self.directions.T) ** 2
        q_terms = (standard - scores @ self.directions.T) ** 2
        return t2_terms, q_terms

    def _thetas(self) -> list[float]:
        """Return the sums of the first three powers of the variances that are left out."""
        return [(self.variances[self.directions.shape[1] :] ** power).sum() for power in (1, 2, 3)]

    def limits(self, alpha: float) -> tuple[float, float]:
        """Return the F limit of T², and the limit of Q.

        Q's is from `held_out` if there is one. Otherwise it is Jackson and Mudholkar's, or Box's where theirs fails.
        """
        t2_limit = T2Distribution(self.n).limit(alpha, self.directions.shape[1], phase=2)
        theta1, theta2, theta3 = self._thetas()
        if theta1 < 1e-9:
            return t2_limit, np.nan
        if self.held_out:
            h, mean, deviation = self.held_out
            bound = mean - stdtrit(self.n - 1, alpha) * deviation * np.sqrt(1 + 1 / self.n)
            return t2_limit, float(max(bound, 0) ** (1 / h))
        h = 1 - 2 * theta1 * theta3 / (3 * theta2**2)
        if h < 0.01:
            return t2_limit, float(theta2 / theta1 * chdtri(theta1**2 / theta2, alpha))
        base = -ndtri(alpha) * h * np.sqrt(2 * theta2) / theta1 + 1 + theta2 * h * (h - 1) / theta1**2
        return t2_limit, float(theta1 * base ** (1 / h))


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
        max_components = min(values.shape[1], len(values) - 2)
        if max_components < 1 or not (asked is None or (isinstance(asked, Integral) and 1 <= asked <= max_components)):
            raise InputError(
                f"{len(values):,} rows of {values.shape[1]:,} columns allow up to {max(max_components, 0)} "
                f"components, not {asked or 1!r}."
            )
        fit_subspace = Subspace.fit if self.limit == "held-out" else Subspace.in_sample
        self.subspace_ = fit_subspace(values, asked)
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
        t2, q = self.subspace_.contributions(self._values(X))
        return pd.DataFrame(q if statistic == "q" else t2, as_frame(X).index, self.columns_)
