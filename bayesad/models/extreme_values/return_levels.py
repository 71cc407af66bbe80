"""The result of an extreme-value analysis, with periods in years where the table has dates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.base import clone

from bayesad.display.formatting import format_p_value
from bayesad.display.tabular import interval_name
from bayesad.errors import InputError, listing
from bayesad.files.atomic import PathLike
from bayesad.models.extreme_values.maxima import GeneralizedExtremeValue
from bayesad.models.extreme_values.pareto import GeneralizedPareto
from bayesad.models.extreme_values.stationarity import ON_SCALE, SECOND_HARMONIC, SIGNIFICANCE
from bayesad.stats.gibbs.search import is_adequate
from bayesad.stats.sampling.credible import credible_quantiles

# A seasonal cycle is represented by this many observed rows, at even quantiles of the time of year.
SEASON_ROWS = 36


@dataclass(frozen=True, repr=False, eq=False)
class Extremes:
    """What `analyse_extremes` returns.

    Attributes
    ----------
    model : GeneralizedPareto or GeneralizedExtremeValue
        The fitted model.
    series : Series
        The values that it was given, in order, indexed by time where that is known.
    unit : {"years", "observations"}
        The unit of all periods.
    per_unit : float
        Values of `series` in one such unit.
    covariates : DataFrame
        Those of the model, for each value of `series`.
    comparison : DataFrame
        For each term that was tried, its `parameters`, the `deviance` that it removes, its `p_value`, and whether it
        was `fitted`.
    level : float
        The share of the posterior that each interval holds.
    remarks : list of str
        Sentences on how the record was understood.
    """

    model: GeneralizedPareto | GeneralizedExtremeValue
    series: pd.Series
    unit: str
    per_unit: float
    covariates: pd.DataFrame
    comparison: pd.DataFrame
    level: float
    remarks: list[str]
    _values: np.ndarray

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """The generalized extreme value and the Gumbel distribution of block maxima, as a DataFrame.

        Each has its `waic`, the `difference` from the better with its standard error, and whether it is `adequate`.
        """
        if not isinstance(self.model, GeneralizedExtremeValue):
            raise InputError("The Gumbel distribution is for block maxima, and this analysis used peaks. Give block.")
        shape_sds = {"generalized extreme value": GeneralizedExtremeValue().shape_sd, "Gumbel": 0.0}
        covariates = self.covariates if self.covariates.shape[1] else None
        criteria = {}
        for name, shape_sd in shape_sds.items():
            model = self.model
            if shape_sd != model.shape_sd:
                model = clone(model).set_params(shape_sd=shape_sd).fit(self._values, covariate=covariates)
            criteria[name] = model.waic()
        best = min(criteria.values(), key=lambda waic: waic.deviance)
        rows = {
            name: {
                "waic": waic.deviance,
                "difference": waic.deviance - best.deviance,
                "se_difference": waic.error_of_difference(best),
                "adequate": is_adequate(waic, best),
            }
            for name, waic in criteria.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("distribution")

    def _gumbel_verdict(self) -> str:
        gumbel = self.candidates.loc["Gumbel"]
        if not gumbel["adequate"]:
            worse = f"WAIC higher by {gumbel['difference']:.1f}, standard error {gumbel['se_difference']:.1f}"
            return f"A Gumbel distribution fits worse than one with a free shape ({worse})."
        if self.model.shape_sd:
            return "A Gumbel distribution fits as well by WAIC. The shape is left free, so its doubt is in the levels."
        return "The Gumbel distribution fits as well by WAIC, but its intervals leave out all doubt about the shape."

    @property
    def _is_seasonal(self) -> np.ndarray:
        return self.covariates.columns.astype(str).str.fullmatch(r"season (cos|sin)( 2)?")

    @property
    def last_values(self) -> dict[str, float]:
        """The last value of each covariate other than the season. Levels are stated at these values."""
        return {
            str(name): float(column.iloc[-1]) for name, column in self.covariates.loc[:, ~self._is_seasonal].items()
        }

    @property
    def is_stationary(self) -> bool:
        """Whether the data accept the model in which nothing changes."""
        return not (self.comparison["p_value"] < SIGNIFICANCE).any()

    def conditions(self, at: Mapping[str, float] | None = None) -> pd.DataFrame | None:
        """The covariates through one year, if there is a season, with the others at their last values or `at`."""
        if self.covariates.shape[1] == 0 and not at:
            return None
        rows = self.covariates[-1:]
        if self._is_seasonal.any():
            order = np.argsort(np.arctan2(self.covariates["season sin"], self.covariates["season cos"]).to_numpy())
            rows = self.covariates.iloc[order[((np.arange(SEASON_ROWS) + 0.5) * len(order) / SEASON_ROWS).astype(int)]]
        return rows.assign(**(self.last_values | dict(at or {})))

    @property
    def shortest_period(self) -> float:
        """The shortest period for which a level can be given.

        With a season it is at least a year, since the level for a shorter one may lie below some season's threshold.
        """
        return max(1.2 * self.model.spacing_ / self.per_unit, float(self._is_seasonal.any()))

    def usual_periods(self) -> list[float]:
        """Round periods, from a few extremes' worth to about ten times the length of the record."""
        shortest = 1.6 * self.shortest_period
        longest = 10 * len(self.series) / self.per_unit
        round_periods = [step * 10.0**power for power in range(-3, 12) for step in (1, 2, 5)]
        return [period for period in round_periods if shortest <= period <= longest][-7:]

    def return_levels(
        self, periods: Sequence[float] | None = None, at: Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """The posterior median and interval of the level that is passed once in each period."""
        periods = self.usual_periods() if periods is None or not len(periods) else list(periods)
        draws = [self.model.return_level(period * self.per_unit, self.conditions(at)) for period in periods]
        levels = np.quantile(draws, [0.5, *credible_quantiles(self.level)], axis=1).T
        return pd.DataFrame(levels, pd.Index(periods, name=f"period in {self.unit}"), ["level", "lower", "upper"])

    def return_periods(self, levels: Sequence[float], at: Mapping[str, float] | None = None) -> pd.DataFrame:
        """The posterior median and interval of the time between passes of each level."""
        draws = [self.model.return_period(level, self.conditions(at)) / self.per_unit for level in levels]
        periods = np.quantile(draws, [0.5, *credible_quantiles(self.level)], axis=1, method="nearest").T
        return pd.DataFrame(periods, pd.Index(levels, name="level"), [f"period in {self.unit}", "lower", "upper"])

    def _verdict(self) -> list[str]:
        """Return the sentences that say whether the data reject the stationary model."""
        tests = self.comparison.drop([SECOND_HARMONIC, ON_SCALE], errors="ignore")
        significant = tests[tests["p_value"] < SIGNIFICANCE]
        words = [
            f"{name} (p {'' if p < 1e-9 else '= '}{format_p_value(p)})" for name, p in significant["p_value"].items()
        ]
        if not words:
            return [f"The data accept the stationary model, against {' or '.join(tests.index)}."] if len(tests) else []
        if significant["fitted"].all():
            remedy = "The levels allow for that."
        else:
            left_out = significant.index[~significant["fitted"]]
            remedy = f"Do not rely on the levels, which leave out {listing(left_out)} as you asked."
        return [
            f"The data reject the stationary model: the extremes of {self.series.name} show {listing(words)}.",
            remedy,
        ]

    def findings(self) -> list[str]:
        """Return the findings as sentences, the most important first."""
        shape = self.model.summary(self.level).loc["shape"]
        verdict = self._verdict()
        if shape["lower"] > 0:
            kind = "heavy"
        elif shape["upper"] < 0:
            kind = "bounded"
        else:
            kind = "consistent with an exponential one"
        lines = [
            f"The {self.model.tail} tail of {self.series.name} is {kind}: shape {shape['median']:.2f} "
            f"({interval_name(self.level)} {shape['lower']:.2f} to {shape['upper']:.2f}).",
            f"Fitted to {self.model.describe_data()}.",
        ]
        if not self.model.shape_sd:
            lines[0] = f"The {self.model.tail} tail of {self.series.name} is taken as Gumbel's, whose shape is 0."
        if isinstance(self.model, GeneralizedExtremeValue):
            lines.append(self._gumbel_verdict())
        # A rejection, which has two sentences, matters more than the shape.
        lines = [*lines, *verdict] if len(verdict) < 2 else [*verdict, *lines]
        if last := self.last_values:
            values = ", and ".join(f"{name} at its last value, {last_value:.6g}" for name, last_value in last.items())
            lines.append(f"Levels and periods are for {values}.")
        if self._is_seasonal.any():
            lines.append("Levels and periods count the passes in all seasons together.")
        if self.model.bound == "auto" and self.model.bound_ is not None:
            lines.append("No value is negative, so levels stay above 0. To lift that, set bound to none.")
        return [*lines, *self.remarks]

    def report(self, path: PathLike, periods: Sequence[float] | None = None) -> None:
        """Write one HTML file with the levels and the plots that check the fit."""
        from bayesad.reports.extremes import write_report

        write_report(self, path, periods)

    def __repr__(self) -> str:
        return "\n".join([*self.findings(), self.return_levels().to_string(float_format="{:.4g}".format)])
