"""The Bayesian side of a chart: which family each kind has, and the posterior of its level and of its spread."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from bayesad.charts.limits import FALSE_ALARMS, T2Limits
from bayesad.charts.points import MEASURED, ChartColumns, Points
from bayesad.errors import InputError
from bayesad.posterior.shifts.in_control import MAX_SEARCHED, fit_in_control, predictive_limits, shift_model
from bayesad.posterior.shifts.model import PointProbabilities, Series, ShiftModel, ShiftPrior
from bayesad.stats.quadrature import Nodes
from bayesad.stats.rounding import rounding_step
from bayesad.tables.scaling import Scaling

# With subgroups, this share of the special causes are changes of their spread.
SPREAD_SHARE = 0.2
# Measurements count as rounded to this share of their spread at least, so that ties cannot make a spread vanish.
MIN_STEP = 1e-4


class FittedSeries(NamedTuple):
    """A series' model, and the posterior of its in-control parameters."""

    model: ShiftModel
    nodes: Nodes

    @classmethod
    def fit(cls, family_name: str, series: Series, prior: ShiftPrior, has_own_spread: bool = False) -> Self:
        model = shift_model(family_name, series, prior)
        return cls(model, fit_in_control(model, series, has_own_spread))

    def judge(self, series: Series, phase: int) -> PointProbabilities:
        return (self.model.in_hindsight if phase == 1 else self.model.in_sequence)(series, self.nodes)


class Probabilities(NamedTuple):
    """Each point's probability of being out of control in any way, in its spread alone, and in its level."""

    overall: np.ndarray
    of_spread: np.ndarray
    of_level: PointProbabilities


@dataclass(frozen=True)
class Encoder:
    """Turns points into the series of a family.

    Attributes
    ----------
    scaling : of measurements, with a shifted logarithm if single ones are skewed
    variance : of one scaled measurement, within its subgroup or from its rounding; or the least time that is not 0
    t2 : for T², a fit without the points that are out of control, whose p-values give the series
    """

    kind: str
    scaling: Scaling | None = None
    variance: float = 0.0
    t2: T2Limits | None = None

    def level_series(self, points: Points, phase: int | np.ndarray = 2) -> Series:
        if self.t2:
            return Series(self.t2.normal_scores(points, phase), np.ones(len(points.sizes)))
        if self.scaling:
            return Series(self.scaling.forward(points.values[:, None])[:, 0], points.sizes / self.variance)
        return Series(np.maximum(points.values, self.variance), points.sizes)

    def in_units(self, values: np.ndarray, sizes: np.ndarray | float) -> np.ndarray:
        """Return values of the series in the units that the chart plots."""
        if self.scaling:
            return self.scaling.backward(values[..., None])[..., 0]
        return values / sizes if self.kind in ("p", "u") else values


def _variance_series(scaling: Scaling, points: Points, step: float) -> Series:
    """Return the scaled variances of the subgroups of two or more, which are Gamma variables."""
    is_usable = points.sizes > 1
    variances = (points.spreads(is_range=False)[is_usable] / scaling.unit[0]) ** 2
    return Series(np.maximum(variances, step**2 / 12), (points.sizes[is_usable] - 1) / 2)


@dataclass(frozen=True)
class ChartPosterior:
    """The posterior of the level, and with subgroups that of the spread. `step` is the scaled rounding step."""

    encoder: Encoder
    level: FittedSeries
    spread: FittedSeries | None = None
    step: float = 0.0

    @classmethod
    def fit(cls, columns: ChartColumns, points: Points, prior_rate: float) -> Self:
        """Fit any kind but T²."""
        if columns.kind in MEASURED:
            return cls._of_measurements(columns, points, prior_rate)
        encoder = Encoder(columns.kind)
        family_name = "beta_binomial" if columns.kind in ("p", "np") else "negative_binomial"
        if columns.kind in ("g", "t"):
            if not points.values.any():
                raise InputError("Every gap between events is 0, so no limit can be set. Use a finer unit.")
            # A gap of 0 is one that was too short for the unit of the record.
            encoder = Encoder(columns.kind, variance=min(points.values[points.values > 0].min(), 1) / 3)
            family_name = "gamma"
        return cls(encoder, FittedSeries.fit(family_name, encoder.level_series(points), ShiftPrior.of(prior_rate)))

    @classmethod
    def _of_measurements(cls, columns: ChartColumns, points: Points, prior_rate: float) -> Self:
        readings = points.readings[:, None]
        scaling = Scaling.fit(readings, np.zeros(readings.shape, np.int8), transform=not columns.has_subgroups)
        if scaling.is_constant[0]:
            # All values but one are equal, so that one sets the unit.
            scaling = Scaling.linear(scaling.centre, readings.std())
        step = max(rounding_step(scaling.forward(readings)[:, 0]), MIN_STEP)
        spread = None
        variance = step**2 / 12
        if columns.has_subgroups:
            variances = _variance_series(scaling, points, step)
            spread = FittedSeries.fit("gamma", variances, ShiftPrior.of(SPREAD_SHARE * prior_rate))
            variance = float(spread.nodes.weights @ np.exp(spread.nodes.levels))
            prior_rate *= 1 - SPREAD_SHARE
        encoder = Encoder(columns.kind, scaling, variance)
        level = FittedSeries.fit("mean", encoder.level_series(points), ShiftPrior.of(prior_rate), spread is None)
        return cls(encoder, level, spread, step)

    @classmethod
    def of_t2(cls, limits: T2Limits, points: Points, phases: np.ndarray, prior_rate: float) -> Self:
        """The normal scores of exact p-values are standard normal, so only p is left to estimate."""
        encoder = Encoder("t2", t2=limits)
        standard = Series(np.linspace(-1.7, 1.7, 21), np.ones(21))
        model = shift_model("mean", standard, ShiftPrior.of(prior_rate, is_one_sided=True))
        nodes = model.prior.nodes_at(np.zeros(1), np.zeros(1))
        log_likelihoods = model.log_likelihoods(encoder.level_series(points, phases).thinned(MAX_SEARCHED), nodes)
        nodes = nodes._replace(weights=softmax(np.log(nodes.weights) + log_likelihoods))
        return cls(encoder, FittedSeries(model, nodes.mean()))

    def judge(self, points: Points, series: Series, phase: int) -> Probabilities:
        of_level = self.level.judge(series, phase)
        of_spread = np.zeros(len(points.sizes))
        if self.spread and self.encoder.scaling:
            variances = _variance_series(self.encoder.scaling, points, self.step)
            of_spread[points.sizes > 1] = self.spread.judge(variances, phase).out_of_control
        # The mean and the variance of a normal sample are independent.
        return Probabilities(1 - (1 - of_level.out_of_control) * (1 - of_spread), of_spread, of_level)

    def limits(self, series: Series) -> np.ndarray:
        """Return the (3, n) predictive lower limits, means and upper limits, in the chart's units."""
        if self.encoder.kind in ("cusum", "ewma", "t2"):
            return np.full((3, len(series.values)), np.nan)
        limits = predictive_limits(*self.level, series.sizes, FALSE_ALARMS / 2)
        return self.encoder.in_units(limits, series.sizes)

    @property
    def overdispersion(self) -> float:
        """How many times the deviation of a typical point exceeds what the classical limits assume, or NaN."""
        if self.encoder.kind == "t2" or (self.encoder.kind in MEASURED and self.spread is None):
            return np.nan
        model, nodes = self.level
        size = np.array(model.typical_size)
        informations = (
            model.family.information(nodes.levels, size, {"overdispersion": added})
            for added in (0 * nodes.overdispersions, nodes.overdispersions)
        )
        return float(nodes.weights @ np.sqrt(np.divide(*informations)))
