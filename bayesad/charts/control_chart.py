"""`ControlChart`: the textbook's limits and run rules, with a posterior beside them."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayesad.charts.charted import Charted
from bayesad.charts.choice import choose_columns
from bayesad.charts.fitted import ChartSettings, FittedChart, fit_chart
from bayesad.charts.points import KINDS
from bayesad.classical.run_rules import RULE_SETS
from bayesad.errors import InputError, require_choice, require_share
from bayesad.files.atomic import PathLike
from bayesad.files.frames import Table, as_frame
from bayesad.records import saved_as
from bayesad.store.archive import write_model
from bayesad.workers import serial_blas


class ControlChart(BaseEstimator):
    """A control chart that also says how probable it is that each point is out of control.

    Parameters
    ----------
    kind : str, default="auto"
        "individuals", "xbar", "p", "np", "c", "u", "g", "t", "cusum", "ewma" or "t2". With "auto", the shape of the
        data chooses one, and the result's findings say which.
    value : column name or list of them, default=None
        What to chart, if the table has several columns of numbers. Several are the variables of T², or else the
        measurements of a subgroup that fills one row. For "t" or "g", the table may hold only the dates of the events.
    size : column name or number, default=None
        For "p", "np" and "u": the items inspected, or the exposure, behind each count.
    subgroup : column name or int, default=None
        The column that names each row's subgroup, or the number of consecutive rows in one.
    time : column name, default=None
        The column that orders the points. The default is the first column of dates, or else the order of the rows.
    spread : {"auto", "range", "sd"}, default="auto"
        The R chart or the S chart beside subgroups' means. "auto" takes ranges for equal subgroups of up to ten.
    rules : {"western electric", "nelson", "limits"}, default="western electric"
        The run rules. With "limits", only a point beyond the limits signals.
    revise : bool, default=False
        Whether the classical limits are set again without the points that lie beyond them. The posterior always
        discounts the points that are out of control.
    alpha : float, default=None
        For "t2", the false alarm rate. The default is that of one three-sigma chart for each column.
    prior_rate : float, default=None
        The share of points that are expected to be out of control, before the data are seen. The default is 0.05, and
        0.15 for the gaps between rare events, each of which spans a long time.

    Attributes
    ----------
    kind_ : str
        The kind of chart that was fitted.
    out_of_control_ : Index
        The labels of the points of the history that are more probably out of control than not.

    Notes
    -----
    The classical limits are Montgomery's [1]_. The posterior is that of a hidden Markov model with isolated anomalies
    and lasting shifts, which for new points is Shiryaev's [2]_ rule with an unknown size of shift and unknown
    in-control parameters. docs/charts.md has its equations.

    References
    ----------
    .. [1] Montgomery, D. C. (2013). Introduction to Statistical Quality Control, 7th edition. Wiley.
    .. [2] Shiryaev, A. N. (1963). On optimum methods in quickest detection problems. Theory of Probability and Its
       Applications 8, 22-46.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.monitoring import ControlChart
    >>> rng = np.random.default_rng(0)
    >>> chart = ControlChart("p", size=200).fit(rng.binomial(200, 0.05, 30))
    >>> bool(chart.assess(rng.binomial(200, 0.15, 5)).table["probability"].iloc[-1] > 0.9)
    True
    """

    def __init__(
        self,
        kind: str = "auto",
        *,
        value: Any = None,
        size: Hashable | None = None,
        subgroup: Hashable | None = None,
        time: Hashable | None = None,
        spread: str = "auto",
        rules: str = "western electric",
        revise: bool = False,
        alpha: float | None = None,
        prior_rate: float | None = None,
    ) -> None:
        self.kind = kind
        self.value = value
        self.size = size
        self.subgroup = subgroup
        self.time = time
        self.spread = spread
        self.rules = rules
        self.revise = revise
        self.alpha = alpha
        self.prior_rate = prior_rate

    def _checked_settings(self) -> ChartSettings:
        require_choice("kind", self.kind, ["auto", *KINDS])
        require_choice("spread", self.spread, ["auto", "range", "sd"])
        require_choice("rules", self.rules, RULE_SETS)
        require_choice("revise", self.revise, [False, True])
        if self.prior_rate is not None:
            require_share("prior_rate", self.prior_rate, below=0.5)
        if self.alpha is not None:
            require_share("alpha", self.alpha)
        return ChartSettings(self.spread, self.rules, self.revise, self.alpha, self.prior_rate)

    def fit(self, X: Table, y: None = None) -> Self:
        """Set the limits from a history of ten points or more (Phase I).

        Parameters
        ----------
        X : array-like, Series or DataFrame
            The history.
        y : None, default=None
            Ignored, as in scikit-learn.

        Returns
        -------
        ControlChart
            This chart, fitted.
        """
        settings = self._checked_settings()
        table = as_frame(X)
        columns, grounds = choose_columns(table, self.kind, self.value, self.size, self.subgroup, self.time)
        if self.alpha is not None and columns.kind != "t2":
            raise InputError(
                f"alpha is for T² only, and the chart {columns.kind} has three-sigma limits. Leave it out."
            )
        points = columns.read(table)
        with serial_blas():
            self.fitted_, judged = fit_chart(columns, grounds, points.where(points.is_present), settings)
        self._history = Charted(self.fitted_, points, judged, self._settings())
        return self

    @property
    def kind_(self) -> str:
        """The kind of chart that was fitted."""
        check_is_fitted(self, "fitted_")
        return self.fitted_.columns.kind

    @property
    def out_of_control_(self) -> pd.Index:
        """The labels of the history's points that are more probably out of control than not, as an Index."""
        judged = self.assess().judged
        return judged.points.labels[judged.probabilities.overall >= 0.5]

    def assess(self, X: Table = None) -> Charted:
        """Judge new points (Phase II), or with no argument the history.

        Parameters
        ----------
        X : array-like, Series or DataFrame, default=None
            All the points since the history. Each is judged by those up to it, so later ones never change its answers.

        Returns
        -------
        Charted
            The limits, signals and probabilities.
        """
        check_is_fitted(self, "fitted_")
        history = getattr(self, "_history", None)
        if X is None:
            if history is None:
                raise InputError("A saved or copied chart holds no points. Pass the table to judge: assess(table).")
            return history
        table = as_frame(X)
        points = self.fitted_.columns.as_named_in(table).read(table)
        with serial_blas():
            judged = self.fitted_.judge(points.where(points.is_present), phase=2)
        return Charted(self.fitted_, points, judged, self._settings(), history)

    def _settings(self) -> dict[str, Any]:
        """Return the parameters as plain values."""
        settings = self.get_params(deep=False)
        return settings | {"value": self.value if np.ndim(self.value) == 0 else list(self.value)}

    def save(self, path: PathLike) -> str:
        """Write one file that `bayesad.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file to write.

        Returns
        -------
        str
            What the file holds.
        """
        check_is_fitted(self, "fitted_")
        write_model(path, SavedChart(self._settings(), self.fitted_))
        return "The file holds the names of the chart's columns, its limits and its posterior, and no point."

    def __getstate__(self) -> dict[str, Any]:
        """Like a saved chart, a pickle leaves out the history."""
        return {name: value for name, value in super().__getstate__().items() if name != "_history"}


@saved_as("chart", entry_names={"fitted": ""})
@dataclass(frozen=True)
class SavedChart:
    parameters: dict[str, Any]
    fitted: FittedChart

    def estimator(self) -> ControlChart:
        chart = ControlChart(**self.parameters)
        chart.fitted_ = self.fitted
        return chart
