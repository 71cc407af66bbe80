"""The result of judging points by a control chart."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesad.charts.fitted import FittedChart, Judged
from bayesad.charts.points import Points
from bayesad.charts.words import ChartWords, announcement
from bayesad.errors import counted
from bayesad.files.atomic import PathLike

SHIFT_COLUMNS = [
    *("start", "start_lower", "start_upper", "noticed", "end", "probability"),
    *("size", "size_lower", "size_upper", "level", "level_lower", "level_upper"),
]


@dataclass(frozen=True, repr=False, eq=False)
class Charted:
    """What `ControlChart.assess` returns.

    Attributes
    ----------
    fitted : FittedChart
        What the chart learnt.
    points : Points
        Every point, in order of time, with those that have no value.
    judged : Judged
        The answers for those that have one.
    settings : dict
        The chart's parameters.
    history : Charted or None
        For new points, the history that they follow, if the chart still holds it.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.monitoring import ControlChart
    >>> values = np.random.default_rng(0).normal(10, 1, 30)
    >>> charted = ControlChart("individuals").fit(values).assess()
    >>> list(charted.table.columns[:7])
    ['value', 'centre', 'lower', 'upper', 'signal', 'rule', 'probability']
    """

    fitted: FittedChart
    points: Points
    judged: Judged
    settings: dict[str, Any] = field(default_factory=dict)
    history: "Charted | None" = None

    @cached_property
    def table(self) -> pd.DataFrame:
        """A DataFrame with a row for each point, in order of time.

        `value` is what the chart plots, and `centre`, `lower` and `upper` are its classical lines. `signal` says
        whether a run rule is broken, and `rule` which. `probability` is the posterior probability that the point is out
        of control, and the columns `posterior_` are limits that allow for a short history and for overdispersion.
        Measurements also have the columns `spread`, of the range or the standard deviation.
        """
        answers = self.fitted.answers(self.judged)
        is_present = self.points.is_present
        if not is_present.all():
            answers = answers.set_axis(np.flatnonzero(is_present)).reindex(range(len(is_present)))
            signals = [name for name in answers if name.endswith("signal")]
            answers[signals] = answers[signals].eq(True)
            answers["rule"] = answers["rule"].fillna("")
        return answers.set_axis(self.points.labels)

    @cached_property
    def _words(self) -> ChartWords:
        return ChartWords(self.fitted, self.judged, self.fitted.shifts(self.judged))

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """A DataFrame with a row for each probable shift of the level.

        `start`, `size` and the new `level` are posterior medians, with 90% credible intervals. The shift was probable
        from `noticed` to `end`, with at most this `probability`. Points are named by their labels in `table`.
        """
        labels = self.judged.points.labels
        lines = [
            (*labels[[*shift.start.astype(int), shift.first, shift.last]], shift.probability, *shift.size, *shift.level)
            for shift in self._words.shifts
        ]
        return pd.DataFrame(lines, columns=SHIFT_COLUMNS)

    @property
    def verdict(self) -> str:
        """One sentence that says whether the process is in control."""
        return self._words.verdict()

    @property
    def findings(self) -> list[str]:
        """In sentences: which chart this is, past shifts, the classical signals, and points that were not judged."""
        findings = [announcement(self.fitted), *self._words.findings()]
        # The first of a list of dates has no gap before it, which is no news.
        n_empty = np.count_nonzero(~self.points.is_present) - (not self.fitted.columns.values)
        if n_empty > 0:
            findings.append(f"Not judged: {counted(n_empty, 'point')} with no value.")
        return findings

    def report(self, path: PathLike, lower: float | None = None, upper: float | None = None) -> None:
        """Write one offline HTML page, which prints on one sheet.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        lower, upper : float, default=None
            Limits of the specification. With either, the page also has the capability of these points.
        """
        from bayesad.reports.control_chart import write_report

        write_report(self, path, lower, upper)

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *self.findings])
