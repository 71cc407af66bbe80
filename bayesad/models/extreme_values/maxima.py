"""Block maxima."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.files.frames import Table, as_frame
from bayesad.files.parsing.numbers import read_numbers
from bayesad.models.extreme_values.tails import Selected, TailModel
from bayesad.randomness import Seed
from bayesad.stats.extremes.law import Law
from bayesad.stats.extremes.posterior import LOCATION_SD, LOG_SCALE_SD, TailPosterior
from bayesad.stats.extremes.thresholds import MIN_EXCEEDANCES, largest_apart, peaks_over
from bayesad.stats.robust.scale import winsorised_scale
from bayesad.stats.sampling.convergence import Convergence
from bayesad.tables.layout import Layout

# A block with less than this share of its values would give too low a maximum.
MIN_FILLED = 0.8


class GeneralizedExtremeValue(TailModel):
    """The generalized extreme value distribution for the maxima or minima of blocks, or for their r largest values.

    It also has the fitted attributes of `TailModel`.

    Parameters
    ----------
    block_size : int, default=1
        Observations per block. The default takes each value as a block's maximum already.
    tail : {"upper", "lower"}, default="upper"
        "upper" for maxima, or "lower" for minima.
    shape_mean : float, default=0.0
        The mean of the shape's normal prior, which is cut off below -1.
    shape_sd : float, default=0.5
        Its standard deviation. 0 fixes the shape at `shape_mean`, which by default gives the Gumbel distribution.
    r : int, default=1
        How many of each block's largest values to fit. If `block_size` is 1, the table has them as its columns.
    run_length : int or "auto", default="auto"
        Those values are more than this many observations apart. "auto" takes it from the clusters of high values.
    effects : sequence of {"location", "scale"}, default=None
        What covariates act on. The default is the location.
    bound : float, "auto" or None, default="auto"
        A value that the tail cannot pass. "auto" is 0 for the lower tail of values that are never negative.
    engine : {"direct", "nuts"}, default="direct"
        Adaptive Metropolis-Hastings, or NUTS in PyMC.
    nuts : dict, default=None
        Arguments for ``pymc.sample`` where NUTS is used, such as `draws`, `tune`, `target_accept` or `nuts_sampler`.
    n_jobs : int or None, default=-1
        Threads for the p-values of a long series; -1 is one per core. Results do not depend on it.
    random_state : int, Generator, RandomState or None, default=0
        The seed.

    Attributes
    ----------
    posterior_ : xarray.DataTree
        Has `location`, `scale` and `shape`. With covariates they are at their means. `trend` is the change per unit in
        the first of the `effects`, and `scale_trend` that in the log of the scale, if it is the second. `summary` calls
        these `effect` and `scale_effect`, with the covariate's name, unless it only rises or falls as time does.

    Notes
    -----
    The distribution function is exp(−(1 + shape (x − location) / scale)^(−1 / shape)) [1]_.

    References
    ----------
    .. [1] Coles, S. (2001). An Introduction to Statistical Modeling of Extreme Values. Springer.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import GeneralizedExtremeValue
    >>> x = np.random.default_rng(0).exponential(size=500)
    >>> model = GeneralizedExtremeValue(block_size=10).fit(x)
    >>> model.describe_data(), list(model.summary().index)
    ('50 block maxima', ['location', 'scale', 'shape'])
    """

    _EFFECTS = ("location", "scale")
    _MAY_FIX_SHAPE = True
    n_blocks_: int

    def __init__(
        self,
        block_size: int = 1,
        tail: str = "upper",
        *,
        shape_mean: float = 0.0,
        shape_sd: float = 0.5,
        r: int = 1,
        run_length: int | str = "auto",
        effects: Sequence[str] | None = None,
        bound: float | str | None = "auto",
        engine: str = "direct",
        nuts: dict[str, Any] | None = None,
        n_jobs: int | None = -1,
        random_state: Seed = 0,
    ) -> None:
        self.block_size = block_size
        self.tail = tail
        self.shape_mean = shape_mean
        self.shape_sd = shape_sd
        self.r = r
        self.run_length = run_length
        self.effects = effects
        self.bound = bound
        self.engine = engine
        self.nuts = nuts
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _usual_effects(self) -> tuple[str, ...]:
        return ("location",)

    def _values(self, X: Table) -> np.ndarray:
        for name in "block_size", "r":
            setting = getattr(self, name)
            if not isinstance(setting, Integral) or int(setting) < 1:
                raise InputError(f"{name} must be a whole number from 1 up, not {setting!r}.")
        if self.r == 1 or self.block_size > 1:
            return super()._values(X)
        table = as_frame(X)
        table = table[list(Layout.fit(table, transform=False, sort=False).judged.continuous)]
        if table.shape[1] < self.r:
            raise InputError(
                f"The {self.r} largest values need as many numeric columns, with a row for each block, and there are "
                f"{table.shape[1]}. For a single series, give the size of its blocks."
            )
        return -np.sort(-self._sign * read_numbers(table)[0], axis=1)[:, : self.r]

    def _select(self, values: np.ndarray, design: np.ndarray, rng: np.random.Generator) -> Selected:
        is_observed = ~np.isnan(values[:, 0])
        positions = np.flatnonzero(is_observed)
        largest = values[is_observed]
        if self.block_size > 1:
            blocks = pd.Series(positions).groupby(positions // self.block_size).indices.values()
            filled = [positions[block] for block in blocks if len(block) >= MIN_FILLED * self.block_size]
            positions, largest = largest_by_block(values[:, 0], filled, self.r, self._given_run_length)
        if len(positions) < MIN_EXCEEDANCES or len(np.unique(largest[:, 0])) < 4:
            raise InputError(
                f"There are {len(positions)} block maxima, {len(np.unique(largest[:, 0]))} of them different, and "
                f"{MIN_EXCEEDANCES} are needed, 4 of them different. Use shorter blocks, or peaks over a threshold."
            )
        facts = {"spacing_": float(self.block_size), "n_blocks_": len(positions)}
        return Selected(positions, largest, is_observed, threshold=np.zeros(1), facts=facts)

    def _intercept_priors(self, selected: Selected, design: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        centre = np.median(selected.values[:, 0])
        unit = winsorised_scale(selected.values[:, 0])
        return np.array([centre, np.log(unit)]), np.array([LOCATION_SD * unit, LOG_SCALE_SD]), unit

    def _sample(self, posterior: TailPosterior, rng: np.random.Generator) -> tuple[Law, Convergence]:
        return posterior.sample(rng)

    def _require_period(self, period: float) -> None:
        if not period > self.block_size:
            raise InputError(f"The period must be longer than a block, {self.block_size}, and is {period:g}.")

    def p_value(self, X: Table, covariate: Table = None) -> np.ndarray:
        """Compute the chance that a block's maximum is at least as extreme.

        Parameters
        ----------
        X : array-like of shape (n_values,)
            The values, or a table with one numeric column.
        covariate : float, mapping or DataFrame, default=None
            The covariates' values. The default is their means. Give one row, or one for each value.

        Returns
        -------
        ndarray of shape (n_values,)
            The posterior predictive chance.
        """
        _, _, chances = self._mean_chances(X, covariate, per_observation=False, n_jobs=self.n_jobs)
        return chances

    def describe_data(self) -> str:
        if self.r > 1:
            return (
                f"the {self.r} {'largest' if self.tail == 'upper' else 'smallest'} values of {self.n_blocks_:,} blocks"
            )
        return f"{self.n_blocks_:,} block {'maxima' if self.tail == 'upper' else 'minima'}"


def largest_by_block(
    values: np.ndarray, blocks: list[np.ndarray], r: int, run_length: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of each block's maximum, and its r largest separate values, padded with NaN.

    Each block is an array of positions. If `run_length` is None, it is chosen from the clusters of high values.
    """
    if run_length is None:
        high = np.nanquantile(values, 0.95)
        is_tied = np.count_nonzero(values > high) < MIN_EXCEEDANCES
        run_length = 0 if r == 1 or is_tied else peaks_over(values, high, None)[1]
    picks = [block[largest_apart(values[block], r, run_length)] for block in blocks]
    largest = [np.pad(values[positions], (0, r - len(positions)), constant_values=np.nan) for positions in picks]
    return np.array([positions[0] for positions in picks], int), np.array(largest).reshape(-1, r)
