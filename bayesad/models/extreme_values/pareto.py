"""Peaks over a threshold."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesad.errors import InputError, counted
from bayesad.files.frames import Table
from bayesad.models.extreme_values.covariates import one_column
from bayesad.models.extreme_values.tails import Selected, TailModel
from bayesad.randomness import Seed, generator
from bayesad.stats.extremes import thresholds
from bayesad.stats.extremes.law import Law
from bayesad.stats.extremes.pareto import ParetoPrior, sample_pareto
from bayesad.stats.extremes.posterior import TailPosterior
from bayesad.stats.extremes.thresholds import MIN_EXCEEDANCES
from bayesad.stats.sampling.convergence import CHAINS, Convergence
from bayesad.stats.sampling.metropolis import DRAWS


class GeneralizedPareto(TailModel):
    """A generalized Pareto distribution for the excesses over a threshold.

    It also has the fitted attributes of `TailModel`.

    Parameters
    ----------
    threshold : float or "auto", default="auto"
        A value, or "auto" for the lowest one above which the tail fits and its shape is stable.
    tail : {"upper", "lower"}, default="upper"
        Which tail.
    run_length : int or "auto", default="auto"
        Exceedances at most this many observations apart are one cluster, of which only the peak is fitted. 0 fits them
        all, and "auto" declusters if the extremal index is clearly below 1.
    shape_mean : float, default=0.0
        The mean of the shape's normal prior, which is cut off below -1.
    shape_sd : float, default=0.5
        Its standard deviation.
    effects : sequence of {"threshold", "scale"}, default=None
        What covariates act on, beside the rate of peaks. The default is both, or the scale if a threshold is given.
    bound : float, "auto" or None, default="auto"
        A value that the tail cannot pass. "auto" is 0 for the lower tail of values that are never negative.
    engine : {"direct", "nuts"}, default="direct"
        Independent draws by quadrature, or adaptive Metropolis-Hastings with covariates or a bound; or NUTS in PyMC.
    nuts : dict, default=None
        Arguments for ``pymc.sample`` where NUTS is used, such as `draws`, `tune`, `target_accept` or `nuts_sampler`.
    random_state : int, Generator, RandomState or None, default=0
        The seed.

    Attributes
    ----------
    threshold_ : float
        The threshold in use, at the covariates' means.
    n_exceedances_ : int
        The number of values beyond it.
    extremal_index_ : float
        The intervals estimate [2]_ of 1 over the mean cluster size.
    run_length_ : int
        The run length in use.
    posterior_ : xarray.DataTree
        Has `scale`, `shape`, and `rate`, the number of peaks per observation. With covariates they are at their means,
        and `trend` and `rate_trend` are the changes per unit in the logs of the scale and the rate.

    Notes
    -----
    An excess passes y with the chance (1 + shape y / scale)^(−1 / shape) [1]_.

    References
    ----------
    .. [1] Davison, A. C. and Smith, R. L. (1990). Models for exceedances over high thresholds. Journal of the Royal
       Statistical Society B 52, 393-442.
    .. [2] Ferro, C. A. T. and Segers, J. (2003). Inference for clusters of extreme values. Journal of the Royal
       Statistical Society B 65, 545-556.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import GeneralizedPareto
    >>> x = np.random.default_rng(0).exponential(size=500)
    >>> model = GeneralizedPareto(threshold=2).fit(x)
    >>> list(model.summary().index)
    ['scale', 'shape', 'rate']
    >>> bool(np.median(model.return_level(1000)) > 2)
    True
    """

    _EFFECTS = ("threshold", "scale")
    threshold_: float
    extremal_index_: float
    n_exceedances_: int
    n_peaks_: int
    n_values_: int
    run_length_: int
    bulk_: np.ndarray

    def __init__(
        self,
        threshold: float | str = "auto",
        tail: str = "upper",
        *,
        run_length: int | str = "auto",
        shape_mean: float = 0.0,
        shape_sd: float = 0.5,
        effects: Sequence[str] | None = None,
        bound: float | str | None = "auto",
        engine: str = "direct",
        nuts: dict[str, Any] | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.threshold = threshold
        self.tail = tail
        self.run_length = run_length
        self.shape_mean = shape_mean
        self.shape_sd = shape_sd
        self.effects = effects
        self.bound = bound
        self.engine = engine
        self.nuts = nuts
        self.random_state = random_state

    @property
    def _prior(self) -> ParetoPrior:
        return ParetoPrior(self.shape_mean, self.shape_sd)

    def _usual_effects(self) -> tuple[str, ...]:
        return self._EFFECTS if self.threshold == "auto" else ("scale",)

    def _scan(self, values: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
        on_scale = design if "scale" in self._effects and design.shape[1] > 1 else None
        return thresholds.scan_thresholds(values, self._prior, self._given_run_length, rng, on_scale)

    def _choose_threshold(self, values: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> float:
        present = values[~np.isnan(values)]
        if self.threshold == "auto":
            is_enough = len(present) >= 2 * MIN_EXCEEDANCES
            scan = self._scan(values, design, rng) if is_enough else []
            if not len(scan):
                raise InputError(
                    f"A tail needs {2 * MIN_EXCEEDANCES} values, with {MIN_EXCEEDANCES} separate peaks above the rest, "
                    f"and there are {counted(len(present), 'value')}, {len(np.unique(present))} of them different. "
                    "Give more data, or set the run length to 0 to fit every exceedance."
                )
            return thresholds.lowest_fitting(scan, len(present))
        if not isinstance(self.threshold, Real):
            raise InputError(f'threshold must be a number or "auto", not {self.threshold!r}.')
        threshold = self._sign * float(self.threshold)
        count = int((present > threshold).sum())
        if count < MIN_EXCEEDANCES:
            remedy = "Give more data."
            if len(present) > MIN_EXCEEDANCES:
                workable = thresholds.threshold_leaving(
                    np.sort(present), max(min(30, len(present) // 2), MIN_EXCEEDANCES)
                )
                remedy = (
                    f'A threshold of {self._sign * workable:.6g} leaves {(present > workable).sum()}; or use "auto".'
                )
            raise InputError(
                f"The threshold {self.threshold:g} has {counted(count, 'exceedance')}, and {MIN_EXCEEDANCES} are "
                f"needed. {remedy}"
            )
        return threshold

    def _select(self, values: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> Selected:
        is_moving = "threshold" in self._effects and design.shape[1] > 1
        is_observed = ~np.isnan(values[:, 0])
        slopes = thresholds.threshold_slopes(values[:, 0], design) if is_moving else np.zeros(design.shape[1])
        adjusted = values[:, 0] - design @ slopes
        level = self._choose_threshold(adjusted, design, rng)
        peaks, run_length, extremal_index = thresholds.peaks_over(adjusted, level, self._given_run_length)
        present = np.sort(adjusted[is_observed])
        count = int(np.count_nonzero(adjusted > level))
        if len(peaks) < MIN_EXCEEDANCES:
            raise InputError(
                f"The {count} exceedances form {counted(len(peaks), 'cluster')}, and {MIN_EXCEEDANCES} are needed. "
                "Lower the threshold, or set the run length to 0 to fit every exceedance."
            )
        knots = np.unique(np.minimum(np.quantile(present, np.linspace(0, 1, min(500, len(present) // 4))), level))
        facts = {
            "threshold_": self._sign * level,
            "extremal_index_": extremal_index,
            "run_length_": run_length,
            "n_exceedances_": count,
            "n_peaks_": len(peaks),
            "n_values_": len(present),
            # The empirical survival function up to the threshold, against the distance from the threshold.
            "bulk_": np.array([knots - level, 1 - np.searchsorted(present, knots) / len(present)]),
            "spacing_": len(present) / len(peaks),
        }
        return Selected(peaks, values[peaks], is_observed, threshold=np.r_[level, slopes[1:]], facts=facts)

    def _intercept_priors(self, selected: Selected, design: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        typical = np.median(selected.values[:, 0] - design[:, : len(selected.threshold)] @ selected.threshold)
        return np.array([np.nan, np.log(typical)]), np.array([np.nan, self._prior.log_scale_sd]), typical

    def _sample(self, posterior: TailPosterior, rng: np.random.Generator) -> tuple[Law, Convergence]:
        prior = posterior.prior
        size = CHAINS * DRAWS
        if posterior.design.shape[1] > 1 or np.isfinite(prior.bound):
            return posterior.sample(rng)
        scale, shape = sample_pareto(posterior.values[:, 0] - prior.fixed[0, 0], self._prior, size, rng)
        return prior.law((np.c_[np.log(scale), shape] - prior.means) / prior.sds), Convergence(1.0, size, "none")

    def _require_period(self, period: float) -> None:
        if not period >= self.spacing_:
            raise InputError(
                f"The threshold is itself passed every {self.spacing_:.3g} observations, so the tail says nothing of a "
                f"period of {period:g}. Ask for a longer period, or lower the threshold."
            )

    def threshold_at(self, covariate: Table = None) -> np.ndarray:
        """Compute the threshold.

        Parameters
        ----------
        covariate : float, mapping or DataFrame, default=None
            The covariates' values. The default is their means.

        Returns
        -------
        ndarray of shape (n_rows,)
            For each row of covariates.
        """
        law, design = self._at(covariate)
        return self._sign * design @ law.location[0]

    def p_value(self, X: Table, covariate: Table = None) -> np.ndarray:
        """Compute the chance that one observation is at least as extreme.

        Parameters
        ----------
        X : array-like of shape (n_values,)
            The values, or a table with one numeric column.
        covariate : float, mapping or DataFrame, default=None
            The covariates' values. The default is their means. Give one row, or one for each value.

        Returns
        -------
        ndarray of shape (n_values,)
            By rank up to the threshold, and by the tail beyond it.
        """
        values, design, chances = self._mean_chances(X, covariate, per_observation=True)
        by_rank = np.interp(values - design @ self.fitted_.law.location[0], self.bulk_[0], self.bulk_[1], left=1.0)
        return np.where(np.isnan(chances), by_rank, np.minimum(chances * self.n_exceedances_ / self.n_peaks_, 1))

    def thresholds(self, X: Table, covariate: Table = None) -> pd.DataFrame:
        """Fit the clusters' peaks at each of a ladder of thresholds, as the automatic choice does.

        Parameters
        ----------
        X : array-like of shape (n_values,)
            The values, or a table with one numeric column.
        covariate : array-like or DataFrame of shape (n_values,) or (n_values, n_covariates), default=None
            Those that the model was fitted with.

        Returns
        -------
        DataFrame
            For each `threshold`: the `exceedances`, `run_length` and `peaks`, the peaks' `mean_excess` with its
            standard error, the posterior median and 90% interval of the `shape`, and the `misfit`, which is the
            Anderson-Darling statistic.
        """
        shift = 0 if covariate is None else self.threshold_at(covariate) - self.threshold_
        values = self._sign * (one_column(X) - shift)
        design = np.ones((1, 1)) if covariate is None else self._at(covariate)[1]
        scan = self._scan(values, design, generator(self.random_state))
        return scan.assign(threshold=self._sign * scan["threshold"])

    def describe_data(self) -> str:
        clusters = f", which form {self.n_peaks_:,} clusters" if self.run_length_ else ""
        moves = "a moving threshold whose mean is " if self.fitted_.prior.fixed[0, 1:].any() else ""
        return (
            f"the {self.n_exceedances_:,} of {self.n_values_:,} values beyond {moves}{self.threshold_:.6g}{clusters} "
            f"(extremal index {self.extremal_index_:.2f})"
        )
