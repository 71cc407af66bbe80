"""The distribution of Hotelling's T², and the test that stands beside every Bayesian result."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from scipy import special
from scipy.special import chdtrc

from bayesad.classical.moments import EM_ROWS, Moments
from bayesad.randomness import sample_rows
from bayesad.records import saved_as
from bayesad.workers import in_chunks

type Dimensions = np.ndarray | int

# The bootstrap's error depends on the rows that it fits in all, and not on how many tables they make.
BOOTSTRAP_ROWS = 2000
MAX_TABLES = 50
NEW_ROWS = 10_000
# The tail area at which the F distribution is matched to the bootstrap.
MATCHED_TAIL = 0.02
# Where empty cells raise the mean of T² by less than this share, first-order theory is close enough.
SLIGHT_INFLATION = 0.02
T2_ANSWERS = ("t2", "t2_p_chi2", "t2_p_exact")


@dataclass(frozen=True)
class T2Distribution:
    """The null distribution of T² after a fit to m rows, or to m subgroups of n rows.

    Phase I is for the rows that were fitted, and Phase II for new ones. A fit with empty cells is worth fewer than m
    rows in Phase II: `effective_m` for a new row with `effective_d` cells, and in between by interpolation.
    """

    m: int
    n: int = 1
    effective_d: tuple[float, ...] = ()
    effective_m: tuple[float, ...] = ()

    @classmethod
    def of(cls, moments: Moments, values: np.ndarray) -> Self:
        """Return the distribution for the `moments` that were fitted to these single rows."""
        m = len(values)
        d = len(moments.used)
        empty = np.isnan(values)
        if empty.any():
            empty = empty[:, moments.used]
        if not empty.any():
            return cls(m)
        # To first order, a covariance is worth the rows that have both of its columns.
        present = (~empty[sample_rows(m, EM_ROWS)]).astype(float)
        pairwise = float(1 / np.mean(1 / np.maximum(present.T @ present, 1)))
        if pairwise > d and d / (pairwise - d) - d / (len(present) - d) < SLIGHT_INFLATION:
            return cls(m, effective_d=(float(d),), effective_m=(pairwise,))
        effective_d, effective_m = _bootstrap_sizes(moments, empty)
        return cls(m, effective_d=effective_d, effective_m=effective_m)

    def _f_form(self, d: Dimensions, phase: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the factor c and the degrees of freedom ν for which T² is distributed as c F(d, ν)."""
        m = self.m
        n = self.n
        d = np.maximum(d, 1)
        if n == 1:
            size = np.maximum(np.interp(d, self.effective_d, self.effective_m), d + 0.5) if self.effective_m else m
            return d * (size + 1) * (size - 1) / (size * (size - d)), size - d
        dof = m * (n - 1) - d + 1
        return d * (m - 1 if phase == 1 else m + 1) * (n - 1) / dof, dof

    def p_value(self, t2: np.ndarray, d: Dimensions, phase: int) -> np.ndarray:
        if self.n == 1 and phase == 1:
            return special.betainc((self.m - d - 1) / 2, d / 2, np.maximum(1 - t2 * self.m / (self.m - 1) ** 2, 0))
        factor, dof = self._f_form(d, phase)
        return special.fdtrc(d, dof, t2 / factor)

    def limit(self, alpha: float, d: int, phase: int) -> float:
        if self.n == 1 and phase == 1:
            return float((self.m - 1) ** 2 / self.m * special.betainccinv(d / 2, (self.m - d - 1) / 2, alpha))
        factor, dof = self._f_form(d, phase)
        return float(factor * dof / d * (1 / special.betaincinv(dof / 2, d / 2, alpha) - 1))

    def why_undefined(self, d: int | np.integer) -> str:
        """Return why there are too few rows for d columns, or "" if there are enough."""
        if self.n == 1 and self.m < d + 2:
            return f"T² needs at least {d + 2:,} rows for {d:,} columns, and there are {self.m:,}"
        if self.n > 1 and (self.m < 2 or self.m * (self.n - 1) < d):
            return f"T² for {d:,} columns needs more than {self.m:,} subgroups of {self.n:,} rows"
        return ""


def _matching_size(m: int, by_em: np.ndarray, by_all: np.ndarray, dims: np.ndarray) -> float:
    """Return the sample size under which the T² values `by_em` have the tail that `by_all` have under m."""

    def tail(size: float, t2: np.ndarray) -> float:
        distribution = T2Distribution(m, effective_d=(1.0,), effective_m=(size,))
        return float(np.quantile(distribution.p_value(t2, dims, phase=2), MATCHED_TAIL))

    target = tail(m, by_all)
    least = 1.0
    if tail(m, by_em) >= target:
        return float(m)
    if tail(least, by_em) <= target:
        return least
    return float(scipy.optimize.brentq(lambda size: tail(size, by_em) - target, least, m, rtol=1e-3))


def _bootstrap_sizes(moments: Moments, empty: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return `effective_d` and `effective_m`, for new rows with the table's empty cells and for complete ones.

    They come from a parametric bootstrap, since EM overfits by more than first-order theory says. Each table is fitted
    with and without its `empty` cells. The second fit, whose distribution is known, cancels most of the Monte Carlo
    error.
    """
    rng = np.random.default_rng(0)
    m, d = empty.shape
    root = np.linalg.inv(moments.whitener)
    n_tables = min(-(-BOOTSTRAP_ROWS // m), MAX_TABLES)
    patterns = empty[~empty.all(axis=1)]
    gapped_draws = []
    complete_draws = []
    for _ in range(n_tables):
        rows = rng.standard_normal((m, d)) @ root.T
        new = rng.standard_normal((NEW_ROWS // n_tables, d)) @ root.T
        gapped = np.where(rng.choice(patterns, len(new)), np.nan, new)
        by_em = Moments.fit(np.where(empty, np.nan, rows))
        by_all = Moments.fit(rows)
        gapped_draws.append((by_em.squared_distances(gapped)[0], *by_all.squared_distances(gapped)))
        complete_draws.append((by_em.squared_distances(new)[0], *by_all.squared_distances(new)))
    effective_d = []
    effective_m = []
    for draws in gapped_draws, complete_draws:
        t2_by_em, t2_by_all, dims = np.nan_to_num(np.concatenate(draws, axis=-1))
        effective_d.append(float(dims.mean()))
        effective_m.append(_matching_size(m, t2_by_em, t2_by_all, dims))
    return tuple(effective_d), tuple(effective_m)


@saved_as("t2_test")
@dataclass(frozen=True)
class T2Test:
    """T² on the numeric columns in their own units. Without `moments` it is undefined, and `note` says why."""

    distribution: T2Distribution
    moments: Moments | None
    note: str = ""

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        is_blank = np.isnan(values).all(axis=1)
        if is_blank.any():
            values = values[~is_blank]
        distribution = T2Distribution(len(values))
        n_varying = np.count_nonzero(np.nanmax(values, axis=0) > np.nanmin(values, axis=0)) if len(values) else 0
        nothing_varies = cls(distribution, None, "T² needs a numeric column that varies")
        if not n_varying:
            return nothing_varies
        if note := distribution.why_undefined(n_varying):
            return cls(distribution, None, note)
        moments = Moments.fit(values)
        return cls(T2Distribution.of(moments, values), moments) if len(moments.used) else nothing_varies

    def test(self, values: np.ndarray, were_fitted: bool | np.ndarray) -> dict[str, np.ndarray]:
        """Return T² with its chi-square and exact p-values: Phase I for fitted rows, and Phase II for others."""
        if self.moments is None:
            return {name: np.full(len(values), np.nan) for name in T2_ANSWERS}
        moments = self.moments
        is_fitted = np.broadcast_to(were_fitted, len(values))

        def tested(chunk: slice) -> np.ndarray:
            t2, dims = moments.squared_distances(values[chunk])
            exact = np.empty(len(t2))
            for phase, rows in (1, is_fitted[chunk]), (2, ~is_fitted[chunk]):
                exact[rows] = self.distribution.p_value(t2[rows], dims[rows], phase)
            return np.array([t2, chdtrc(dims, t2), exact])

        return dict(zip(T2_ANSWERS, in_chunks(tested, len(values), -1), strict=True))
