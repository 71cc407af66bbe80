"""`capability`: how well a process meets its specification, and how sure that is."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesad.charts.charted import Charted
from bayesad.charts.control_chart import ControlChart
from bayesad.charts.fitted import MIN_POINTS
from bayesad.charts.limits import spreads_of
from bayesad.charts.points import MEASURED
from bayesad.charts.posterior import ChartPosterior
from bayesad.charts.words import capability_verdict
from bayesad.classical.shewhart import spread_moments, within_deviation
from bayesad.errors import InputError
from bayesad.files.atomic import PathLike
from bayesad.files.frames import Table, as_frame
from bayesad.randomness import Seed, generator
from bayesad.stats.capability import NAMES, CapabilityPosterior, capability_posterior, weighted_transforms
from bayesad.stats.sampling.credible import LEVEL, credible_quantiles
from bayesad.stats.two_groups import PRIOR_RATE
from bayesad.workers import serial_blas

REQUIRED_CPK = 1.33
# Successive moving ranges share a value, so n of them are worth only this share of n degrees of freedom.
MOVING_RANGE_WORTH = 0.605
# A process is unstable if a point is this probably out of control. Among many points a few such are let pass, as
# chance gives them to a stable process too.
SURE = 0.9
CHANCE_SHARE = 0.002
# It is also unstable if it probably varies this many times more over time than within its subgroups.
MAX_DRIFT = 1.2


@dataclass(frozen=True, repr=False, eq=False)
class Capability:
    """What `capability` returns.

    Attributes
    ----------
    chart : Charted
        The control chart of the same measurements.
    lower, upper : float
        The limits of the specification, with NaN for one that is absent.
    required : float
        The Cpk that a capable process exceeds.
    posterior : CapabilityPosterior
        Draws of the indices, and the probability that the measurements are skewed.
    is_special : ndarray of bool
        By point, whether it almost surely has a special cause, with any skew allowed for.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.monitoring import capability
    >>> study = capability(np.random.default_rng(0).normal(10, 0.1, 100), upper=10.6)
    >>> bool(study.probability > 0.99)
    True
    """

    chart: Charted
    lower: float
    upper: float
    required: float
    posterior: CapabilityPosterior
    is_special: np.ndarray

    @cached_property
    def table(self) -> pd.DataFrame:
        """A DataFrame of cp, cpk, pp, ppk and ppm: the `estimate`, and the 90% credible interval `lower` to `upper`.

        Cp and Cpk use the deviation within subgroups, and the others the overall one. With one limit, Cp and Pp
        are NaN.
        """
        return pd.DataFrame({"estimate": self.posterior.estimates}, list(NAMES)).join(self.interval(LEVEL))

    def interval(self, level: float) -> pd.DataFrame:
        """Give the indices' credible intervals at another level than that of `table`.

        Parameters
        ----------
        level : float
            The share of the posterior that each interval holds, such as 0.95.

        Returns
        -------
        DataFrame
            `lower` and `upper`, indexed like `table`.
        """
        lower, upper = np.quantile(self.posterior.draws, credible_quantiles(level), axis=1)
        return pd.DataFrame({"lower": lower, "upper": upper}, list(NAMES))

    @property
    def probability(self) -> float:
        """The posterior probability that Cpk is above `required`."""
        return float(np.mean(self.posterior.draws[NAMES.index("cpk")] > self.required))

    @cached_property
    def _is_drifting(self) -> bool:
        cpk, ppk = np.abs(self.posterior.draws[[NAMES.index("cpk"), NAMES.index("ppk")]])
        return bool(np.mean(cpk > MAX_DRIFT * ppk) > SURE)

    @cached_property
    def stable(self) -> bool:
        """Whether the process is steady enough for the indices to say anything of future parts."""
        return bool(self.is_special.mean() <= CHANCE_SHARE and not self._is_drifting)

    @property
    def verdict(self) -> str:
        """One sentence that says whether the process is capable."""
        return capability_verdict(self.table, self.probability, self.required, self.stable)

    @property
    def findings(self) -> list[str]:
        """In sentences: whether the measurements are skewed, and whether they drift."""
        findings = []
        if self.posterior.skewed > 0.5:
            findings.append("The measurements are skewed, so the indices are from the percentiles of a skewed curve.")
        if self.stable and (self.chart.judged.probabilities.overall >= SURE)[~self.is_special].any():
            findings.append("That skew explains the points that the chart marks.")
        if self._is_drifting:
            findings.append("The measurements vary more over time than from one part to the next.")
        return findings

    def report(self, path: PathLike) -> None:
        """Write one offline HTML page, which prints on one sheet.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        from bayesad.reports.control_chart import write_page_of

        write_page_of(self.chart, self, path)

    def __repr__(self) -> str:
        lines = [self.verdict, *self.findings] + ([] if self.stable else [self.chart.verdict])
        return "\n".join([*lines, self.table.to_string(float_format="{:.4g}".format)])


def require_specification(lower: float | None, upper: float | None) -> tuple[float, float]:
    """Return the two limits, with NaN for one that is absent."""
    for name, limit in ("lower", lower), ("upper", upper):
        if limit is not None and not isinstance(limit, Real):
            raise InputError(f"{name} must be a number, not {limit!r}.")
    low, high = (float(limit) if limit is not None and np.isfinite(limit) else np.nan for limit in (lower, upper))
    if np.isnan(low) and np.isnan(high):
        raise InputError("Capability needs a limit of the specification. Give lower, upper or both.")
    if low >= high:
        raise InputError(
            f"The lower limit, {low:g}, is not below the upper one, {high:g}. Check that they are not exchanged."
        )
    return low, high


def _special_points(chart: Charted) -> np.ndarray:
    """Mark the points that are almost surely out of control. If the others are skewed, judge all on their scale."""
    points = chart.judged.points
    is_special = chart.judged.probabilities.overall >= SURE
    if not is_special.any() or np.count_nonzero(~is_special) < MIN_POINTS:
        return is_special
    transforms, probabilities = weighted_transforms(points.readings, points.where(~is_special).readings)
    if probabilities[0] >= 0.5:
        return is_special
    points = points.with_readings(transforms[1 + probabilities[1:].argmax()].forward(points.readings))
    posterior = ChartPosterior.fit(chart.fitted.columns, points, PRIOR_RATE)
    return is_special & (posterior.judge(points, posterior.encoder.level_series(points), phase=1).overall >= SURE)


def capability_of(
    chart: Charted, lower: float | None, upper: float | None, required: float = REQUIRED_CPK, random_state: Seed = 0
) -> Capability:
    """Study the measurements of a chart."""
    low, high = require_specification(lower, upper)
    limits = chart.fitted.univariate
    if limits is None or limits.kind not in MEASURED:
        raise InputError(f"A specification applies to measurements, and not to the chart {chart.fitted.columns.kind}.")
    points = chart.judged.points
    spreads, sizes = spreads_of(points, limits.has_subgroups, limits.is_range)
    if len(points.readings) < 5 or not np.nansum(spreads) > 0:
        raise InputError("Capability needs at least five measurements that vary. Give more of them.")

    def deviation_of(readings: np.ndarray) -> float:
        spreads, sizes = spreads_of(points.with_readings(readings), limits.has_subgroups, limits.is_range)
        return within_deviation(spreads, sizes, limits.is_range)

    # Patnaik's approximation gives the estimate of σ the degrees of freedom that match its relative variance.
    mean, deviation = spread_moments(sizes[~np.isnan(spreads)], limits.is_range)
    dof = (
        len(mean) ** 2 / np.sum((deviation / mean) ** 2) / 2 if limits.has_subgroups else MOVING_RANGE_WORTH * len(mean)
    )
    with serial_blas():
        is_special = _special_points(chart)
        usual = points.where(~is_special).readings
        if 2 * len(usual) < len(points.readings) or not np.ptp(usual):
            usual = points.readings
        posterior = capability_posterior(points.readings, usual, deviation_of, dof, low, high, generator(random_state))
    return Capability(chart, low, high, required, posterior, is_special)


def capability(
    values: Table,
    lower: float | None = None,
    upper: float | None = None,
    *,
    subgroup: Any = None,
    spread: str = "auto",
    required: float = REQUIRED_CPK,
    random_state: Seed = 0,
) -> Capability:
    """Estimate Cp, Cpk, Pp, Ppk and the parts per million outside a specification, with credible intervals.

    Parameters
    ----------
    values : array-like of shape (n,) or (n_subgroups, size)
        The measurements, in order of time. A table has one subgroup in each row.
    lower, upper : float, default=None
        The limits of the specification. One is enough.
    subgroup : array-like of shape (n,) or int, default=None
        Each measurement's subgroup, or the number of consecutive measurements in one.
    spread : {"auto", "range", "sd"}, default="auto"
        How the deviation within subgroups is estimated, as for `ControlChart`.
    required : float, default=1.33
        The Cpk that a capable process exceeds.
    random_state : int, Generator, RandomState or None, default=0
        The seed.

    Returns
    -------
    Capability
        The indices, the probability that Cpk is above `required`, and whether the process is stable.

    Notes
    -----
    The posterior averages over the normal distribution and a set of Box-Cox [1]_ and Weibull transforms of it, so that
    skewed measurements get a tail of their own shape. The estimates are the classical ones unless skew is the more
    probable.

    References
    ----------
    .. [1] Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. Journal of the Royal Statistical
       Society B 26, 211-252.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.monitoring import capability
    >>> diameters = np.random.default_rng(0).normal(74, 0.01, 125)
    >>> list(capability(diameters, 73.95, 74.05, subgroup=5).table.index)
    ['cp', 'cpk', 'pp', 'ppk', 'ppm']
    """
    require_specification(lower, upper)
    if not isinstance(required, Real) or not 0 < required < np.inf:
        raise InputError(f"required must be a positive number, such as 1.33, not {required!r}.")
    table = as_frame(values)
    table = table.set_axis([name if isinstance(name, str) else f"value {name}" for name in table], axis=1)
    if table.shape[1] == 1:
        table = table.rename(columns={"value 0": "the value"})
    if np.ndim(subgroup):
        if np.shape(subgroup) != (len(table),):
            raise InputError(f"subgroup needs one label for each of the {len(table):,} measurements.")
        name = getattr(subgroup, "name", None)
        name = name if isinstance(name, str) and name not in table else "subgroup"
        table = table.assign(**{name: np.asarray(subgroup)})
        subgroup = name
    measured = [name for name in table if name != subgroup]
    kind = "individuals" if subgroup is None and len(measured) == 1 else "xbar"
    chart = ControlChart(kind, value=measured, subgroup=subgroup, spread=spread).fit(table)
    return capability_of(chart.assess(), lower, upper, required, random_state)
