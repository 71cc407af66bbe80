"""Everything that a control chart learns from its history, and the steps that fit it and judge points by it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesad.charts.limits import T2Limits, UnivariateLimits
from bayesad.charts.points import ChartColumns, Points
from bayesad.charts.posterior import ChartPosterior, Probabilities
from bayesad.classical.run_rules import broken_rules
from bayesad.classical.shewhart import Plotted
from bayesad.errors import InputError
from bayesad.posterior.shifts.model import Series
from bayesad.posterior.shifts.onsets import Shift, find_shifts
from bayesad.stats.two_groups import PRIOR_RATE

MIN_POINTS = 10
# A gap between rare events spans weeks, so a change is more probable in one than in a sample of a production line.
GAPS_PRIOR_RATE = 0.15
# The fit behind the posterior of T² is repeated at most this often, each time without the points that it flags.
MAX_REFITS = 5


class ChartSettings(NamedTuple):
    """The arguments of `ControlChart` that are not about its columns."""

    spread: str
    rules: str
    revise: bool
    alpha: float | None
    prior_rate: float | None


class Judged(NamedTuple):
    """The answers for the points that have a value. `phase` is 1 for the history and 2 for new points."""

    points: Points
    phase: int
    plotted: Plotted
    spread: Plotted | None
    rules: np.ndarray
    series: Series
    probabilities: Probabilities


@dataclass(frozen=True)
class FittedChart:
    """A fitted chart, which holds no point. `grounds` say why its kind was chosen, if the user named none."""

    columns: ChartColumns
    grounds: str
    rules: str
    n_points: int
    univariate: UnivariateLimits | None
    multivariate: T2Limits | None
    posterior: ChartPosterior

    @property
    def limits(self) -> UnivariateLimits | T2Limits:
        limits = self.univariate or self.multivariate
        assert limits
        return limits

    def judge(self, points: Points, phase: int, phases: np.ndarray | None = None) -> Judged:
        """Judge points that all have a value. `phases` has 2 for any that the posterior of T² left out of its fit."""
        plotted = self.limits.chart(points, phase)
        series = self.posterior.encoder.level_series(points, phase if phases is None else phases)
        probabilities = self.posterior.judge(points, series, phase)
        rules = broken_rules(plotted, self.rules)
        return Judged(points, phase, plotted, self.limits.spread_chart(points), rules, series, probabilities)

    def shifts(self, judged: Judged) -> list[Shift]:
        """Return the probable shifts of the level, with their levels and sizes in the chart's units."""
        model, nodes = self.posterior.level
        shifts = find_shifts(model, judged.series, nodes, judged.probabilities.of_level)
        return [self._in_units(shift) for shift in shifts]

    def _in_units(self, shift: Shift) -> Shift:
        encoder = self.posterior.encoder
        model, nodes = self.posterior.level
        if encoder.t2:
            # T² has no unit, and a shift of it no single direction.
            return shift._replace(level=shift.level * np.nan, size=shift.size * np.nan)
        usual = nodes.weights @ model.family.mean(nodes.levels, np.array(model.typical_size))
        size = encoder.in_units(usual + shift.size, model.typical_size)
        size -= encoder.in_units(np.array(usual), model.typical_size)
        return shift._replace(level=encoder.in_units(shift.level, model.typical_size), size=size)

    def answers(self, judged: Judged) -> pd.DataFrame:
        """Return the columns of `Charted.table`."""
        plotted = judged.plotted
        lower, centre, upper = self.posterior.limits(judged.series)
        answers = {
            "value": plotted.value,
            "centre": plotted.centre,
            "lower": plotted.lower,
            "upper": plotted.upper,
            "signal": judged.rules != "",
            "rule": judged.rules,
            "probability": judged.probabilities.overall,
            "posterior_centre": centre,
            "posterior_lower": lower,
            "posterior_upper": upper,
        }
        if self.columns.kind in ("cusum", "ewma"):
            answers["observed"] = judged.points.values
        if spread := judged.spread:
            answers |= {"spread": spread.value, "spread_centre": spread.centre, "spread_lower": spread.lower}
            answers |= {"spread_upper": spread.upper, "spread_signal": spread.is_beyond}
        return pd.DataFrame(answers)


def fit_chart(
    columns: ChartColumns, grounds: str, points: Points, settings: ChartSettings
) -> tuple[FittedChart, Judged]:
    """Fit a chart to a history whose points all have a value, and judge that history (Phase I)."""
    n_points = len(points.sizes)
    if n_points < MIN_POINTS:
        noun = "subgroups" if columns.has_subgroups else "points"
        raise InputError(f"A chart needs at least {MIN_POINTS} {noun} with a value, and there are {n_points}.")
    limits = _fit_limits(columns, points, settings)
    prior_rate = settings.prior_rate or (GAPS_PRIOR_RATE if columns.kind in ("g", "t") else PRIOR_RATE)
    phases = None
    if isinstance(limits, T2Limits):
        posterior, phases = _fit_t2_posterior(columns, points, limits, settings.alpha, prior_rate)
    else:
        posterior = ChartPosterior.fit(columns, points, prior_rate)
    if settings.revise:
        limits = _fit_limits(columns, _within_limits(points, limits), settings)
    fitted = FittedChart(columns, grounds, settings.rules, n_points, None, None, posterior)
    fitted = (
        replace(fitted, multivariate=limits) if isinstance(limits, T2Limits) else replace(fitted, univariate=limits)
    )
    return fitted, fitted.judge(points, 1, phases)


def _fit_limits(columns: ChartColumns, points: Points, settings: ChartSettings) -> UnivariateLimits | T2Limits:
    if columns.kind == "t2":
        return T2Limits.fit(columns, points, settings.alpha)
    return UnivariateLimits.fit(columns, points, settings.spread)


def _within_limits(points: Points, limits: UnivariateLimits | T2Limits) -> Points:
    """Drop the points beyond the trial limits, as the textbook does once their causes are found."""
    is_beyond = limits.chart(points, 1).is_beyond
    spread = limits.spread_chart(points)
    if spread and points.sizes.max() > 1:
        is_beyond |= spread.is_beyond
    if 2 * is_beyond.sum() > len(is_beyond):
        raise InputError(
            f"{is_beyond.sum():,} of the {len(is_beyond):,} points lie beyond the trial limits, so the rest are no "
            "basis for revised ones. Leave out revise, and use the posterior limits, which allow for overdispersion."
        )
    return points.where(~is_beyond)


def _fit_t2_posterior(
    columns: ChartColumns, points: Points, limits: T2Limits, alpha: float | None, prior_rate: float
) -> tuple[ChartPosterior, np.ndarray]:
    """Refit T² without the points that are probably out of control. Also returns the phase of each point."""
    phases = np.ones(len(points.sizes), int)
    posterior = ChartPosterior.of_t2(limits, points, phases, prior_rate)
    for _ in range(MAX_REFITS):
        is_out = posterior.judge(points, posterior.encoder.level_series(points, phases), 1).overall >= 0.5
        n_kept = np.count_nonzero(~is_out)
        is_enough = 2 * n_kept >= len(is_out) and n_kept >= len(columns.values) + 2
        if np.array_equal(is_out, phases == 2) or not is_enough:
            break
        phases = 1 + is_out
        refitted = T2Limits.fit(columns, points.where(~is_out), alpha)
        posterior = ChartPosterior.of_t2(refitted, points, phases, prior_rate)
    return posterior, phases
