"""A chart and a capability study in plain sentences."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesad.charts.fitted import FittedChart, Judged
from bayesad.display.formatting import cell_words, format_probability, format_range, to_precision
from bayesad.errors import counted, listing
from bayesad.posterior.shifts.onsets import Shift

TITLES = {
    "individuals": "Individuals chart",
    "xbar": "X-bar chart",
    "p": "p chart",
    "np": "np chart",
    "c": "c chart",
    "u": "u chart",
    "g": "g chart",
    "t": "t chart",
    "cusum": "CUSUM chart",
    "ewma": "EWMA chart",
    "t2": "T² chart",
}
# From this factor on, the classical limits give several times their stated false alarms.
NOTABLE_OVERDISPERSION = 1.3
MAX_LISTED = 6


def title_of(fitted: FittedChart) -> str:
    return f"{TITLES[fitted.columns.kind]} of {fitted.columns.quantity.removeprefix('T² of ')}"


def announcement(fitted: FittedChart) -> str:
    """Say which chart this is, on how long a history, and why it was chosen if the user named none."""
    columns = fitted.columns
    text = title_of(fitted)
    if columns.size is not None:
        text += f" by {columns.size}"
    text += f", with limits from {counted(fitted.n_points, 'subgroup' if columns.has_subgroups else 'point')}."
    return f"{text} It was chosen because {fitted.grounds}." if fitted.grounds else text


@dataclass(frozen=True)
class ChartWords:
    """Words the answers for some points, with the `shifts` among them."""

    fitted: FittedChart
    judged: Judged
    shifts: list[Shift]

    def _names(self, positions: np.ndarray) -> str:
        """Name some points, as in "sample 37" or "rows 6, 20"."""
        names = self.judged.points.names
        words = listing(map(cell_words, names[positions]), MAX_LISTED)
        if isinstance(names, pd.DatetimeIndex):
            return words
        noun = names.name if isinstance(names.name, str) else "point"
        return f"{noun}{'s' if len(positions) > 1 and noun in ('row', 'point', 'sample', 'subgroup') else ''} {words}"

    def _change(self, shift: Shift) -> str:
        since = f"from about {self._names(shift.start[:1].astype(int))}"
        quantity = self.fitted.columns.quantity
        if np.isnan(shift.level[0]):
            return f"{quantity} rose {since}"
        level = to_precision(shift.level[0], np.ptp(shift.level) / 10)
        direction = "rose" if shift.size[0] > 0 else "fell"
        if self.fitted.columns.kind in ("p", "u"):
            quantity = f"the rate of {quantity}"
        return f"{quantity} {direction} to {level} {since}"

    def _intervals(self, shift: Shift) -> str:
        earliest, latest = shift.start[1:].astype(int)
        start = f"at {self._names(np.array([earliest]))}"
        if earliest < latest:
            start = f"between {self._names(np.array([earliest]))} and {self._names(np.array([latest]))}"
        if np.isnan(shift.level[0]):
            return f"The change most likely began {start}."
        return f"The change most likely began {start}, and the new level is {format_range(*shift.level[1:])}."

    @property
    def _flagged(self) -> np.ndarray:
        return np.flatnonzero(self.judged.probabilities.overall >= 0.5)

    @property
    def _is_overdispersed(self) -> bool:
        """The limits of a t chart come from the times' own spread, so they allow for any overdispersion already."""
        return self.fitted.posterior.overdispersion >= NOTABLE_OVERDISPERSION and self.fitted.columns.kind != "t"

    def verdict(self) -> str:
        """Say in one sentence whether the process is in control."""
        probabilities = self.judged.probabilities.overall
        if not len(probabilities):
            return "There is no point with a value to judge."
        if self.shifts and self.shifts[-1].last == len(probabilities) - 1:
            probability = format_probability(probabilities[-1])
            return f"The process has probably changed (probability {probability}): {self._change(self.shifts[-1])}."
        n_points = counted(len(probabilities), "point")
        flagged = self._flagged
        if not len(flagged) and self._is_overdispersed and self.judged.plotted.is_beyond.any():
            factor = f"{self.fitted.posterior.overdispersion:.1f}"
            return (
                f"No single point stands out, but the process varies {factor} times as much as chance alone explains."
            )
        if not len(flagged):
            return f"The process appears to be in control: no special cause is probable in {n_points}."
        count = f"{len(flagged):,} of {n_points} {'is' if len(flagged) == 1 else 'are'} probably out of control"
        latest = "including" if flagged[-1] == len(probabilities) - 1 else "but not"
        return f"{count}, {latest} the latest: {self._names(flagged)}."

    def findings(self) -> list[str]:
        """Describe the past shifts, the classical signals, and what makes those differ from the posterior."""
        judged = self.judged
        past = [shift for shift in self.shifts if shift.last < len(judged.rules) - 1]
        findings = [
            f"For a time, {self._change(shift)}, until {self._names(np.array([shift.last]))}."
            for shift in past[-MAX_LISTED:]
        ]
        if len(past) < len(self.shifts):
            findings.append(self._intervals(self.shifts[-1]))
        if len(changed := np.flatnonzero(judged.probabilities.of_spread >= 0.5)):
            findings.append(f"The spread within the subgroup is probably not the usual one at {self._names(changed)}.")
        signals = np.flatnonzero(judged.rules != "")
        findings.append(
            f"The classical rules signal at {self._names(signals)}." if len(signals) else "No classical rule signals."
        )
        if judged.spread and len(wide := np.flatnonzero(judged.spread.is_beyond)):
            findings.append(f"The {spread_name(self.fitted)} is beyond its limits at {self._names(wide)}.")
        posterior = self.fitted.posterior
        if self._is_overdispersed:
            findings.append(
                f"In control, the points vary {posterior.overdispersion:.1f} times as much as the classical limits "
                "assume, so those signal too often. The probabilities allow for that."
            )
        if posterior.encoder.scaling and posterior.encoder.scaling.bend.any():
            findings.append("The values are skewed, which the probabilities allow for and the classical limits do not.")
        return findings


def spread_name(fitted: FittedChart) -> str:
    assert fitted.univariate
    if not fitted.columns.has_subgroups:
        return "moving range"
    return "range" if fitted.univariate.is_range else "standard deviation"


def capability_verdict(table: pd.DataFrame, probability: float, required: float, is_stable: bool) -> str:
    """Say in one sentence whether the process is capable, or that it is too unstable to tell."""
    cpk = table.loc["cpk"]
    stated = f"Cpk is {cpk['estimate']:.2f} ({cpk['lower']:.2f} to {cpk['upper']:.2f})"
    if not is_stable:
        return f"The process is not stable, so its capability says nothing of future parts; for these, {stated}."
    if probability >= 0.9:
        judgement = "The process is capable"
    elif probability <= 0.1:
        judgement = "The process is not capable"
    else:
        judgement = "It is not yet clear whether the process is capable"
    return f"{judgement}: {stated}, and above {required:g} with probability {format_probability(probability)}."
