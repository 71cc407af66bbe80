"""Judging any detector against known outcomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import betaincinv, chdtri

from bayesad.checks.arrays import LEVEL, shares
from bayesad.checks.diagnostic import Diagnostic
from bayesad.checks.metrics import BINS, Outcomes, bin_of
from bayesad.display.html import Checks, Grid, fragment
from bayesad.errors import InputError, counted
from bayesad.files.atomic import PathLike
from bayesad.posterior.decisions import Rule
from bayesad.posterior.probabilities import CREDIBLE_QUANTILES
from bayesad.tables.labels import labels_by_position

OURS = "probability"
CLASSICAL = "T² test"
RESAMPLES = 300
MAX_RESAMPLED_ROWS = 10_000
THRESHOLDS = np.linspace(0.01, 0.99, 99)


def _with_intervals(outcomes: Outcomes) -> pd.DataFrame:
    """Return each measure with its 90% interval from a Poisson bootstrap.

    A large table is bootstrapped on a subsample, whose departures are scaled by the root of the ratio of the sizes.
    """
    rng = np.random.default_rng(0)
    n = len(outcomes.labels)
    # The subsample must hold enough anomalies to vary as the whole table does.
    size = min(n, max(MAX_RESAMPLED_ROWS, int(min(200 / outcomes.labels.mean(), 20 * MAX_RESAMPLED_ROWS))))
    subsample = outcomes[rng.permutation(n)[:size]]
    values = pd.Series(outcomes.measure(np.ones(n)))
    draws = pd.DataFrame([subsample.measure(rng.poisson(1, size).astype(float)) for _ in range(RESAMPLES)])
    draws = draws.replace([np.inf, -np.inf], np.nan)
    departures = draws.quantile(list(CREDIBLE_QUANTILES)) - pd.Series(subsample.measure(np.ones(size)))
    ends = values + departures * np.sqrt(size / n)
    lower = np.fmin(ends.iloc[0], values)
    upper = np.fmax(ends.iloc[1], values)
    return pd.DataFrame({"value": values, "lower": lower, "upper": upper})


def _count_at_thresholds(probabilities: np.ndarray) -> np.ndarray:
    """Return how many of the probabilities reach each of `THRESHOLDS`."""
    return len(probabilities) - np.searchsorted(np.sort(probabilities), THRESHOLDS)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """What `evaluate` returns. Intervals are 90%.

    Attributes
    ----------
    methods : dict of str to Outcomes
        The labels, scores and flags of "probability" and, if given, of "T² test".
    index : Index
        The rows that were evaluated.
    costs : (float, float)
        The cost of a missed anomaly, and of a false alarm.

    Notes
    -----
    `metrics` holds the Brier score [1]_ among others, with intervals from a Poisson bootstrap. The net benefit in
    `by_threshold` is (TP − FP t / (1 − t)) / n at the threshold t [2]_.

    References
    ----------
    .. [1] Brier, G. W. (1950). Verification of forecasts expressed in terms of probability. Monthly Weather Review 78,
       1-3.
    .. [2] Vickers, A. J. and Elkin, E. B. (2006). Decision curve analysis: a novel method for evaluating prediction
       models. Medical Decision Making 26, 565-574.

    Examples
    --------
    >>> from bayesad.diagnostics import evaluate
    >>> evaluation = evaluate([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9])
    >>> evaluation.headline()
    'Found 2 of 2 anomalies in 4 rows, with 1 false alarm.'
    """

    methods: dict[str, Outcomes]
    index: pd.Index
    costs: tuple[float, float]

    @property
    def _labels(self) -> np.ndarray:
        return self.methods[OURS].labels

    @property
    def _stated(self) -> np.ndarray:
        return np.asarray(self.methods[OURS].probabilities)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Each measure's value, lower and upper bound, indexed by method and measure."""
        by_method = {name: _with_intervals(outcomes) for name, outcomes in self.methods.items()}
        return pd.concat(by_method, names=["method", "measure"])

    @property
    def confusion(self) -> pd.DataFrame:
        """By method, the counts of rows that were found, missed, false alarms and rightly passed."""
        columns = {"found": (1, True), "missed": (1, False), "false alarms": (0, True), "rightly passed": (0, False)}
        counts = {
            column: [
                np.count_nonzero((outcomes.labels == label) & (outcomes.flags == flag))
                for outcomes in self.methods.values()
            ]
            for column, (label, flag) in columns.items()
        }
        return pd.DataFrame(counts, pd.Index(self.methods, name="method"))

    @property
    def reliability(self) -> pd.DataFrame:
        """By bin of stated probability: the rows, their mean probability, and the observed share with its interval."""
        bins = bin_of(self._stated)
        n_bins = len(BINS) - 1
        rows = np.bincount(bins, minlength=n_bins)
        stated = np.bincount(bins, self._stated, n_bins)
        hits = np.bincount(bins, self._labels, n_bins)
        # The Jeffreys interval of a binomial share.
        lower, upper = (betaincinv(hits + 0.5, rows - hits + 0.5, tail) for tail in CREDIBLE_QUANTILES)
        table = pd.DataFrame(
            {
                "rows": rows,
                "stated": stated,
                "observed": hits,
                "lower": lower * (hits > 0),
                "upper": np.where(hits < rows, upper, 1),
            }
        )
        table[["stated", "observed"]] = table[["stated", "observed"]].div(table["rows"], axis=0)
        return table.set_axis(pd.IntervalIndex.from_breaks(BINS, "left"))[rows > 0]

    @property
    def calibration(self) -> Diagnostic:
        """Whether the stated probabilities match the observed shares, by a chi-square over the bins."""
        bins = self.reliability
        variances = bins["rows"] * bins["stated"] * (1 - bins["stated"]) + 0.5
        squares = (bins["rows"] * (bins["observed"] - bins["stated"])) ** 2 / variances
        limit = chdtri(len(bins), LEVEL)
        gaps = (bins["observed"] - bins["stated"]).abs()
        worst = bins.loc[(squares * (gaps > 0.02)).idxmax()]
        failed = squares.sum() > limit and (squares[gaps > 0.02] > 4).any()
        findings = (
            "Stated probabilities match the observed shares.",
            f"Where {worst['stated']:.2f} was stated, {worst['observed']:.2f} was observed.",
        )
        remedy = "Fit again with some of the labels, or with a clean reference."
        return Diagnostic.of("calibration", "chi-square", squares.sum(), limit, failed, findings, remedy)

    def curves(self, method: str = OURS) -> pd.DataFrame:
        """Compute the points of the ROC and precision-recall curves.

        Parameters
        ----------
        method : {"probability", "T² test"}, default="probability"
            Whose curves.

        Returns
        -------
        DataFrame
            `false_alarm_rate`, `recall` and `precision`, from the highest threshold down.
        """
        from sklearn.metrics import roc_curve

        outcomes = self.methods[method]
        prevalence = self._labels.mean()
        false_alarm_rate, recall, _ = roc_curve(
            outcomes.labels, np.nan_to_num(outcomes.scores), drop_intermediate=False
        )
        precision = np.r_[1, prevalence * recall[1:] / (prevalence * recall + (1 - prevalence) * false_alarm_rate)[1:]]
        return pd.DataFrame({"false_alarm_rate": false_alarm_rate, "recall": recall, "precision": precision})

    @property
    def by_threshold(self) -> pd.DataFrame:
        """At each threshold: the cost per row, and Vickers and Elkin's net benefit beside that of flagging all."""
        n = len(self.index)
        anomalies = self._labels.sum()
        hits = _count_at_thresholds(self._stated[self._labels == 1])
        false_alarms = _count_at_thresholds(self._stated[self._labels == 0])
        miss_cost, alarm_cost = self.costs
        odds = THRESHOLDS / (1 - THRESHOLDS)
        columns = {
            "cost": (miss_cost * (anomalies - hits) + alarm_cost * false_alarms) / n,
            "net_benefit": (hits - odds * false_alarms) / n,
            "net_benefit_of_all": (anomalies - odds * (n - anomalies)) / n,
        }
        if CLASSICAL in self.methods:
            counts = self.confusion.loc[CLASSICAL]
            columns["cost_of_t2"] = np.full(
                len(odds), (miss_cost * counts["missed"] + alarm_cost * counts["false alarms"]) / n
            )
            columns["net_benefit_of_t2"] = (counts["found"] - odds * counts["false alarms"]) / n
        return pd.DataFrame(columns, pd.Index(THRESHOLDS, name="threshold"))

    @property
    def disagreements(self) -> pd.DataFrame:
        """The rows that only one of the probability and the T² test flags."""
        ours = self.methods[OURS]
        classical = self.methods.get(CLASSICAL, self.methods[OURS])
        columns = {
            "label": ours.labels.astype(int),
            "probability": self._stated,
            "flag": ours.flags,
            "t2_flag": classical.flags,
        }
        return pd.DataFrame(columns, self.index)[ours.flags != classical.flags]

    def formatted(self) -> pd.DataFrame:
        """Format the measures as text.

        Returns
        -------
        DataFrame
            One row per measure, and one column per method.
        """
        text = self.metrics.apply(
            lambda row: "undefined" if np.isnan(row["value"]) else "{:.3f} ({:.3f} to {:.3f})".format(*row), axis=1
        )
        by_method = pd.DataFrame({name: text[name] for name in self.methods})
        return by_method.reindex(text[OURS].index).fillna("").reset_index()

    def headline(self) -> str:
        """Sum up the decisions.

        Returns
        -------
        str
            The anomalies found, and the false alarms.
        """
        counts = self.confusion.loc[OURS]
        n = len(self.index)
        return (
            f"Found {counts['found']:,} of {self._labels.sum():,.0f} anomalies in {n:,} rows, with "
            f"{counted(counts['false alarms'], 'false alarm')}."
        )

    def report(self, path: PathLike) -> None:
        """Write one HTML file with the measures and their figures.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        from bayesad.reports.evaluation import write_report

        write_report(self, path)

    def __repr__(self) -> str:
        return "\n".join([self.headline(), str(self.calibration), self.formatted().to_string(index=False)])

    def _repr_html_(self) -> str:
        return fragment([self.headline(), Checks([self.calibration]), Grid(self.formatted(), ["measure"])])


def evaluate(
    labels: Any,
    probabilities: ArrayLike,
    scores: ArrayLike | None = None,
    flags: ArrayLike | None = None,
    t2_p_values: ArrayLike | None = None,
    *,
    costs: tuple[float, float] | None = None,
    alpha: float = 0.01,
) -> Evaluation:
    """Measure calibration, ranking and decisions. Rows without a label or a probability are left out.

    Parameters
    ----------
    labels : array-like of shape (n_rows,) or Series
        1 for an anomaly and 0 for a normal row. A Series is matched by index if `probabilities` is a Series.
    probabilities : array-like of shape (n_rows,)
        Each row's probability of being an anomaly.
    scores : array-like of shape (n_rows,), default=None
        What ranks the rows, if not the probabilities.
    flags : array-like of bool of shape (n_rows,), default=None
        The decisions. By default, those with the least expected cost.
    t2_p_values : array-like of shape (n_rows,), default=None
        The T² test's p-values, to set beside the probabilities.
    costs : (float, float), default=None
        The cost of a missed anomaly, and of a false alarm. They are equal by default.
    alpha : float, default=0.01
        The level at which the T² test flags.

    Returns
    -------
    Evaluation
        The measures, with their intervals and curves.

    Examples
    --------
    >>> from bayesad.diagnostics import evaluate
    >>> evaluate([0, 0, 1, 1], [0.1, 0.6, 0.7, 0.9]).confusion.loc["probability"].to_dict()
    {'found': 2, 'missed': 0, 'false alarms': 1, 'rightly passed': 1}
    """
    rule = Rule(costs=costs)
    stated = shares("probabilities", probabilities)
    index = probabilities.index if isinstance(probabilities, pd.Series) else pd.RangeIndex(len(stated))
    known = labels_by_position(labels if isinstance(probabilities, pd.Series) else np.asarray(labels), index)
    ranking = np.asarray(stated if scores is None else scores, float).ravel()
    decisions = np.asarray(stated >= rule.threshold if flags is None else flags, float).ravel()
    classical = np.asarray(stated if t2_p_values is None else t2_p_values, float).ravel()
    if any(len(values) != len(stated) for values in (ranking, decisions, classical)):
        raise InputError(f"scores, flags and p-values need one value for each of the {len(stated):,} probabilities.")
    rows = ~np.isnan(known + stated + ranking)
    if not 0 < known[rows].sum() < rows.sum():
        raise InputError(
            f"Both kinds of row are needed, and {known[rows].sum():.0f} of the {rows.sum():,} labelled rows are "
            "anomalies."
        )
    methods = {OURS: Outcomes(known, scores=ranking, flags=decisions == 1, probabilities=stated)[rows]}
    if t2_p_values is not None and not np.isnan(classical[rows]).all():
        classical = np.nan_to_num(classical, nan=1.0)
        methods[CLASSICAL] = Outcomes(known, scores=-classical, flags=classical <= alpha, probabilities=None)[rows]
    return Evaluation(methods, index[rows], (1, 1) if costs is None else (costs[0], costs[1]))


def evaluate_table(table: pd.DataFrame, labels: Any, rule: Rule) -> Evaluation:
    """Apply `evaluate` to a table of results, which needs no column but `probability`."""
    classical = table.get("t2_p_exact")
    if classical is not None and "t2" in table:
        # P-values underflow far out, where T² itself still tells the rows apart.
        classical = classical.mask(classical < 1e-200, 1e-200 / (1 + table["t2"]))
    costs = None if rule.costs is None else (rule.costs[0], rule.costs[1])
    return evaluate(
        labels,
        table["probability"],
        scores=table.get("score"),
        flags=table.get("flag"),
        t2_p_values=classical,
        costs=costs,
        alpha=rule.alpha or 0.01,
    )
