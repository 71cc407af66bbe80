"""The result of assessing a table: probabilities, decisions and reasons."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.checks.diagnostic import Diagnostics
from bayesad.checks.evaluation import Evaluation, evaluate_table
from bayesad.detection.diagnosis import Diagnosis
from bayesad.detection.sampling import is_sampled
from bayesad.display.html import Grid, fragment
from bayesad.errors import InputError, warn
from bayesad.explain.export import formatted_answers, identifying_columns, levels_verdict, site_columns, with_carried
from bayesad.explain.groups import group_table
from bayesad.explain.images import Reconstruction, likeness_of, reconstruct
from bayesad.explain.levels import ByLevel
from bayesad.explain.long_tables import LongExplanations
from bayesad.explain.misentries import suggestion_table, suspected
from bayesad.explain.overview import Overview, why_none_flagged
from bayesad.explain.rows import NOTABLE_PROBABILITY, RowReasons
from bayesad.explain.totals import Totals
from bayesad.explain.wide_tables import WideExplanations
from bayesad.files.atomic import PathLike
from bayesad.files.frames import require_columns
from bayesad.pipeline.findings import Findings
from bayesad.pipeline.fitted import CorrectedScores, FittedDetector
from bayesad.pipeline.learning import LabelLearner
from bayesad.pipeline.review import split_uncertainty
from bayesad.pipeline.rows import ScoredRows
from bayesad.posterior.cells.model import CellModel
from bayesad.posterior.decisions import Rule
from bayesad.posterior.labels.correction import LabelCorrection
from bayesad.posterior.probabilities import TwoGroupsPosterior
from bayesad.posterior.proofreading.misentries import NOTABLE_MISENTRY
from bayesad.stats.sampling.credible import LEVEL
from bayesad.workers import at_most_jobs


@dataclass(frozen=True, repr=False, eq=False)
class Assessment:
    """What `Detector.assess` returns.

    Attributes
    ----------
    table : DataFrame
        Indexed like the input: `probability`, with its 90% credible interval `lower` and `upper`; `score`, higher for
        more anomalous; `p_value`; `model_probability`, from the contamination mixture with its assumptions taken as
        true; `t2` with `t2_p_chi2` and `t2_p_exact`; `flag`, for a probability of 0.5 or more; and `reason`, for rows
        that are notable.
    fitted : FittedDetector
        What the detector learnt.
    rows : ScoredRows
        The rows that were judged, with their scores and labels.
    posterior : TwoGroupsPosterior
        The posterior that turns scores into probabilities.
    settings : dict
        The detector's parameters.
    correction : LabelCorrection or None
        What the labels of a batch add to its scores. `posterior` is then over the corrected ones.
    kept : tuple
        Columns that are shown beside each row, in addition to its identifiers and context. See `keeping`.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> X[0] = 30
    >>> found = Detector().fit(X).assess()
    >>> list(found.table.columns[:5])
    ['probability', 'lower', 'upper', 'score', 'p_value']
    >>> found.flag(fdr=0.1).shape
    (100,)
    """

    fitted: FittedDetector
    rows: ScoredRows
    posterior: TwoGroupsPosterior
    settings: dict[str, Any] = field(default_factory=dict)
    correction: LabelCorrection | None = None
    kept: tuple[Hashable, ...] = ()

    @property
    def contamination(self) -> np.ndarray:
        """Posterior draws of p, the share of anomalies, of shape (n_draws,)."""
        return self.posterior.rates.copy()

    @property
    def columns(self) -> pd.DataFrame:
        """Each column's role, as a DataFrame."""
        return self.fitted.layout.describe()

    @property
    def _n_jobs(self) -> int | None:
        return self.settings.get("n_jobs", -1)

    @cached_property
    def _reasons(self) -> RowReasons:
        return RowReasons(self.fitted, self.rows, self._n_jobs)

    @property
    def _explanations(self) -> WideExplanations | LongExplanations:
        return self._reasons.explanations

    @cached_property
    def _overview(self) -> Overview:
        return Overview(self._findings, self._reasons)

    @cached_property
    def _corrected(self) -> CorrectedScores:
        return self.fitted.corrected(self.rows, self.correction)

    @cached_property
    def _findings(self) -> Findings:
        labels = self.rows.known
        probabilities = np.where(np.isnan(labels), self.posterior.probability(self._corrected.scores), labels)
        return Findings(self.fitted, self.rows, probabilities, self._n_jobs)

    def interval(self, level: float) -> pd.DataFrame:
        """Give the probabilities' credible intervals at another level than that of `table`.

        Parameters
        ----------
        level : float
            The share of the posterior that each interval holds, such as 0.95.

        Returns
        -------
        DataFrame
            `lower` and `upper`, indexed like `table`.
        """
        known = self.rows.known
        lower, upper = np.where(np.isnan(known), self.posterior.interval(*self._corrected, level), known)
        return pd.DataFrame({"lower": lower, "upper": upper}, self.rows.table.index)

    @cached_property
    def _figures(self) -> pd.DataFrame:
        """`table` without the reasons, which take most of its time."""
        rows = self.rows
        probability = self._findings.probabilities
        p_value = self._findings.p_values
        lower, upper = self.interval(LEVEL).to_numpy().T
        answers = {"probability": probability, "lower": lower, "upper": upper, "score": rows.scores, "p_value": p_value}
        answers["model_probability"] = self._findings.model_probabilities
        with at_most_jobs(self._n_jobs):
            answers |= self.fitted.t2_test.test(rows.values, rows.were_fitted)
        return pd.DataFrame(answers | {"flag": Rule().flags(probability, p_value)}, rows.table.index, copy=False)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The answers for each row, as a DataFrame that is indexed like the input."""
        reasons = self._reasons.column(self._findings.probabilities, self._findings.p_values)
        table = self._figures.assign(reason=reasons)
        table.attrs["notes"] = self.unjudged + self.notes
        return table

    @cached_property
    def _sample(self) -> Self:
        """This assessment, or that of a sample of its rows if it is large."""
        in_sample = is_sampled(self.rows.table, self.fitted.layout.structure.keys)
        return self if in_sample.all() else replace(self, rows=self.rows.only(in_sample))

    def _checks(self) -> Diagnostics:
        with at_most_jobs(self._n_jobs):
            return Diagnosis(self.fitted, self.rows, self.posterior, self._figures, self._findings).checks()

    @property
    def unjudged(self) -> list[str]:
        """Sentences that name the columns, cells and rows that were not judged in full, with their shares."""
        return self._overview.not_judged(self._overview.counts)

    def _flags(self, rule: Rule) -> np.ndarray:
        flags = rule.flags(self._findings.probabilities, self._findings.p_values)
        return (flags & (self.rows.labels != 0)) | (self.rows.labels == 1)

    @property
    def findings(self) -> list[str]:
        """Sentences on broken rules, wrong entries, groups, what was not judged, and the table's shape."""
        return self._overview.sentences(self._overview.counts)

    @property
    def has_drifted(self) -> bool:
        """Whether these rows are a batch that differs as a whole from the fitted rows."""
        return self.rows.is_batch and self._sample._findings.has_drifted

    @property
    def notes(self) -> list[str]:
        """What else a reader should know, such as why T² is undefined."""
        return self._overview.notes(self._overview.counts)

    def flag(
        self,
        probability: float | None = None,
        *,
        alpha: float | None = None,
        fdr: float | None = None,
        costs: Sequence[float] | None = None,
    ) -> pd.Series:
        """Choose the rows to flag, by one rule. The default is a probability of 0.5 or more.

        Parameters
        ----------
        probability : float, default=None
            The least probability that is flagged.
        alpha : float, default=None
            The share of normal rows that may be flagged.
        fdr : float, default=None
            The posterior expected share of the flagged rows that may be normal [1]_.
        costs : (float, float), default=None
            The cost of a missed anomaly, and of a false alarm.

        Returns
        -------
        Series of bool
            Indexed like `table`. If no row is flagged, ``attrs["why_empty"]`` says why.

        References
        ----------
        .. [1] Newton, M. A., Noueiry, A., Sarkar, D. and Ahlquist, P. (2004). Detecting differential gene expression
           with a semiparametric hierarchical mixture method. Biostatistics 5, 155-176.
        """
        return self.flag_by(Rule(probability, alpha, fdr, costs))

    def flag_by(self, rule: Rule) -> pd.Series:
        """Do what `flag` does, with its arguments as one object.

        Parameters
        ----------
        rule : Rule
            The rule for flagging.

        Returns
        -------
        Series of bool
            Indexed like `table`. A labelled row follows its label.
        """
        flagged = pd.Series(self._flags(rule), self.rows.table.index, name="flag")
        if not flagged.any():
            flagged.attrs["why_empty"] = self._why_empty(rule)
        return flagged

    def _why_empty(self, rule: Rule) -> str:
        return why_none_flagged(self._figures[self.rows.labels != 0], rule)

    def to_review(self, n: int = 20) -> pd.Index:
        """Choose the unlabelled rows whose labels would teach the most, with one from each group that has none.

        Parameters
        ----------
        n : int, default=20
            How many rows.

        Returns
        -------
        Index
            Their index labels, most anomalous first.
        """
        return self.rows.table.index[self.positions_to_review(n)]

    def positions_to_review(self, n: int) -> np.ndarray:
        """Do what `to_review` does, by position.

        Parameters
        ----------
        n : int
            How many rows.

        Returns
        -------
        ndarray of int
            At most `n` positions, most anomalous first.
        """
        if not isinstance(n, int | np.integer) or n < 0:
            raise InputError(f"The number of rows to review must be a whole number from 0 up, not {n!r}.")
        is_open = np.isnan(self.rows.known) & ~np.isnan(self.rows.scores)
        if n and not is_open.any():
            warn("There is nothing to review: every row has a label already, or has no cell to judge.")
        with at_most_jobs(self._n_jobs):
            rng = np.random.default_rng(self.fitted.seed)
            return LabelLearner(self._findings, self.posterior, self._corrected.scores, rng).to_review(n)

    @cached_property
    def uncertainty(self) -> pd.DataFrame:
        """Each row's uncertainty in bits: `reducible`, which more data would remove, and `inherent`, which stays.

        `in_doubt` marks the rows whose credible interval spans 0.5, so that more data could change their flag.
        """
        reducible, inherent = split_uncertainty(self.posterior, *self._corrected)
        is_open = np.isnan(self.rows.known)
        reducible = np.where(is_open, reducible, 0)
        inherent = np.where(is_open, inherent, 0)
        in_doubt = (self._figures["lower"] < 0.5) & (self._figures["upper"] >= 0.5)
        return pd.DataFrame(
            {"reducible": reducible, "inherent": inherent, "in_doubt": in_doubt.to_numpy()}, self.rows.table.index
        )

    @cached_property
    def groups(self) -> pd.DataFrame:
        """Rows that stand apart together, which may be a fault or a rare normal state, as a DataFrame.

        Each has its `size`, `rows`, `typical_reason`, telling `columns`, any evident `cause`, and `probability`.
        """
        typical = np.array([group.typical for group in self._findings.groups], int)
        return group_table(self._findings, self._reasons.at(typical) if len(typical) else [])

    def _adapted_model(self) -> CellModel | None:
        """Return the model of cells at the rates of error that these rows show, if they are a batch."""
        if not self.rows.is_batch or not isinstance(self._explanations, WideExplanations):
            return None
        with at_most_jobs(self._n_jobs):
            return self._explanations.adapted_model()

    def _cells(self, positions: np.ndarray, adapted: CellModel | None = None) -> pd.DataFrame:
        if self.fitted.layout.image_shape:
            raise InputError("Images have no cells to judge. explain(row) shows where an image departs.")
        by_models = self._findings.probabilities
        if self.rows.is_by_misentry is not None and not self.fitted.results:
            by_models = by_models * ~self.rows.is_by_misentry
        with at_most_jobs(self._n_jobs):
            chances = self._explanations.cells(positions, by_models, adapted)
        names = pd.Index(self.fitted.layout.judged.names, tupleize_cols=False)
        if self.rows.misentries:
            lines = suspected(self.rows, positions, NOTABLE_MISENTRY)
            cells = pd.Index(positions).get_indexer(lines["row"]), names.get_indexer(lines["column"])
            np.fmax.at(chances, tuple(part[cells[1] >= 0] for part in cells), lines["probability"][cells[1] >= 0])
        chances[self.rows.labels[positions] == 0] *= 0
        in_order = [name for name in self.rows.table if name in names]
        return pd.DataFrame(chances, self.rows.table.index[positions], names)[in_order]

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The probability that each judged cell is wrong, as a DataFrame that is indexed like the input.

        An empty cell has NaN. A batch's cells are judged at the rates of error that the batch shows.
        """
        return self._cells(np.arange(len(self.rows.table)), self._sample._adapted_model())

    @cached_property
    def suggestions(self) -> pd.DataFrame:
        """The entries whose error has a likely cause, as a DataFrame that is indexed by row, the most probable first.

        Each has its `column`, what was `seen`, any `suggested` value, the `cause` in words, and its `probability`.
        """
        probabilities = np.nan_to_num(self._findings.probabilities)
        with at_most_jobs(self._n_jobs):
            slips = self._explanations.causes(np.flatnonzero(probabilities >= NOTABLE_PROBABILITY))
        return suggestion_table(self.rows, slips, probabilities)

    @cached_property
    def _levels(self) -> dict[Hashable, ByLevel]:
        return {}

    def _by_level(self, column: Hashable) -> ByLevel:
        names = require_columns([column], self.rows.table.columns, "by")
        if len(names) != 1:
            raise InputError("by takes one column at a time.")
        if names[0] not in self._levels:
            with at_most_jobs(self._n_jobs):
                self._levels[names[0]] = ByLevel.of(self.fitted, self.rows, names[0])
        return self._levels[names[0]]

    def by(self, column: Hashable) -> pd.DataFrame:
        """Judge each site, patient or other level of a column as a whole, against the other levels.

        A level can be anomalous although none of its rows is: by a shifted centre, too little or too much spread, lost
        correlations, digit preference, copied rows or odd missingness. An entity is also anomalous if any row is.

        Parameters
        ----------
        column : column name
            Any carried or category column.

        Returns
        -------
        DataFrame
            Indexed by the column's values, the most probable first: `rows`, `probability`, `p_value` and, for levels
            that are notable, `reason`.
        """
        return self._by_level(column).table(self.table)

    def compared_columns(self, by: Any = None) -> list[Hashable]:
        """Find the columns whose levels a report compares.

        Parameters
        ----------
        by : column name or list of them, default=None
            The columns that were asked for.

        Returns
        -------
        list
            Those, under the table's own names, or else a column that evidently names sites.
        """
        table = self.rows.table
        return site_columns(self.fitted.layout, table) if by is None else require_columns(by, table.columns, "by")

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Every check that needs no labels. Past 100,000 rows they rest on a sample."""
        return self._sample._checks()

    def evaluate(self, labels: Any, **rule: Any) -> Evaluation:
        """Compare the answers, and the T² test beside them, with known outcomes.

        Parameters
        ----------
        labels : Series or array-like of shape (n_rows,)
            1 for an anomaly and 0 for a normal row.
        **rule
            The keywords of `flag`.

        Returns
        -------
        Evaluation
            Measures of calibration, ranking and decisions.
        """
        return evaluate_table(self.table.assign(flag=self.flag(**rule)), labels, Rule(**rule))

    def report(self, path: PathLike, by: Any = None, **rule: Any) -> None:
        """Write one offline HTML file.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        by : column name or list of them, default=None
            Columns whose levels get a verdict and a funnel plot. The default is a column that evidently names sites.
        **rule
            The keywords of `flag`.
        """
        from bayesad.reports.assessment import write_report

        write_report(self._outcome(Rule(**rule)), path, by)

    def _outcome(self, rule: Rule) -> "Outcome":
        totals = Totals.of(self._figures.assign(flag=self._flags(rule)), rule)
        return Outcome(whole=self, rule=rule, applied=rule, totals=totals, top=self, sample=self)

    def _opening(self) -> str:
        share = [] if self.has_drifted else [f"{self.headline()}."]
        return " ".join([*self._outcome(Rule()).verdicts(), *share])

    def _repr_html_(self) -> str:
        totals = Totals.of(self.table, Rule())
        summary = f"{self._opening()} {totals.expected_errors(self.has_drifted)}"
        top = self.top_rows(self.table, 10)
        # In a notebook, rows are looked up by index label.
        top = replace(top, cells=top.cells.assign(row=self.table.index[self._leading(10)].to_numpy()))
        return fragment([summary, *self.findings, *self.notes, top])

    def top_rows(self, decided: pd.DataFrame, most: int, positions: np.ndarray | None = None) -> Grid:
        """Format the highest-scoring rows as text.

        Parameters
        ----------
        decided : DataFrame
            `table`, or a result of `decided`.
        most : int
            The largest number of rows to give.
        positions : ndarray of int, default=None
            Rows to show instead of the highest-scoring ones.

        Returns
        -------
        Grid
            The cells, for a terminal or a report.
        """
        positions = self._leading(most) if positions is None else positions[:most]
        names = identifying_columns(self.fitted.layout, self.rows.table, positions, self.kept)
        cells = names | formatted_answers(self.with_reasons(positions, decided).iloc[positions])
        return Grid(pd.DataFrame(cells), ["reason", *list(names)[1:]])

    def with_identifiers(self, decided: pd.DataFrame) -> pd.DataFrame:
        """Put the columns that were not judged before the answers.

        Parameters
        ----------
        decided : DataFrame
            `table`, or a result of `decided`.

        Returns
        -------
        DataFrame
            One row for each row of the input.
        """
        # The judged column of a long table holds its results, which are kept.
        judged = [] if self.fitted.results else self.fitted.layout.judged.names
        dropped = [name for name in judged if name not in self.kept]
        return with_carried(self.rows.table.drop(columns=dropped), decided)

    def keeping(self, columns: Iterable[Hashable]) -> Self:
        """Show more of each row in the report, the printed rows and `with_identifiers`.

        Parameters
        ----------
        columns : iterable of column names
            Any of the table's columns, judged or not.

        Returns
        -------
        Assessment
            The same answers.
        """
        return replace(self, kept=tuple(require_columns(columns, self.rows.table.columns, "keep")))

    def decided(self, rule: Rule) -> pd.DataFrame:
        """Apply another rule to `table`.

        Parameters
        ----------
        rule : Rule
            The rule for flagging.

        Returns
        -------
        DataFrame
            `table` with that rule's flags, and a reason for each flagged row.
        """
        flags = self.flag_by(rule).to_numpy()
        return self.with_reasons(np.flatnonzero(flags), self.table.assign(flag=flags))

    def with_reasons(self, positions: np.ndarray, table: pd.DataFrame) -> pd.DataFrame:
        """Fill in the reasons that some rows lack.

        Parameters
        ----------
        positions : ndarray of int
            The rows that need a reason.
        table : DataFrame
            `table`, or a result of `decided`.

        Returns
        -------
        DataFrame
            A copy with those reasons.
        """
        reasons = table["reason"].copy(deep=False)
        absent = positions[(reasons.iloc[positions] == "").to_numpy()]
        if len(absent):
            reasons.iloc[absent] = self._reasons.at(absent)
        return table.assign(reason=reasons.array)

    def ranking(self, most: int) -> np.ndarray:
        """Rank the rows that have a score.

        Parameters
        ----------
        most : int
            The largest number of rows to give.

        Returns
        -------
        ndarray of int
            The positions of the highest scores, highest first.
        """
        return self._order[:most].copy()

    @cached_property
    def _order(self) -> np.ndarray:
        scores = self._corrected.scores
        return np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]

    def _leading(self, most: int, among: np.ndarray | None = None) -> np.ndarray:
        """Return the first rows to show. One wrong specimen of a long table must not fill the list with its lines."""
        form = self.fitted.layout.structure.long
        if not form:
            return self.ranking(most) if among is None else among[:most]
        among = self.ranking(100 * most) if among is None else among
        return among[~pd.Index(form.specimens(self.rows.table)[among]).duplicated()][:most]

    def position_of(self, row: Hashable) -> int:
        """Find a row by its index label.

        Parameters
        ----------
        row : hashable
            A label that is once in the index of `table`.

        Returns
        -------
        int
            Its position, from 0.
        """
        positions = self.rows.table.index.get_indexer_for([row])
        if len(positions) != 1 or positions[0] < 0:
            problem = "More than one row" if len(positions) > 1 else "No row"
            raise InputError(f"{problem} has the index label {row!r}. Give a label that is once in found.table.index.")
        return int(positions[0])

    def explain(self, row: Hashable) -> Any:
        """Set each of a row's values beside what was expected.

        Parameters
        ----------
        row : hashable
            A label that is once in the index of `table`.

        Returns
        -------
        DataFrame, Reconstruction or Likeness
            By column, the most telling first: `seen` and `expected`; `low` to `high`, which holds 95% of normal rows
            that have the same context and the same other values; `deviations`, the departure from `expected`; and
            `t2_contribution`, how far T² falls without the column [1]_. With an entity, `usual_low` and `usual_high`
            are from its other rows. For a long table it is by test of the row's specimen. For an image, it has the
            arrays `input`, `reconstruction` and `difference`. For a photograph it has `input`, the `heat` of its
            patches, and the `nearest` normal one with its `nearest_name`.

        References
        ----------
        .. [1] Mason, R. L., Tracy, N. D. and Young, J. C. (1995). Decomposition of T² for multivariate control chart
           interpretation. Journal of Quality Technology 27, 99-108.
        """
        position = self.position_of(row)
        if self.fitted.layout.image_shape:
            stacks = reconstruct(self.fitted, self.rows, np.array([position]))
            return Reconstruction(*(stack[0] for stack in stacks))
        if (likeness := likeness_of(self.fitted.layout, self.rows.table, position)) is not None:
            return likeness
        return self._explanations.by_column(position)

    def headline(self) -> str:
        """State the share of anomalies, or that a batch has changed as a whole.

        Returns
        -------
        str
            The share's posterior mean and 90% interval, or the columns that have changed.
        """
        return self._sample._overview.headline(self.posterior.rates)

    def __repr__(self) -> str:
        positions = self._leading(5)
        _, *names = identifying_columns(self.fitted.layout, self.rows.table, positions, self.kept).items()
        top = self.table.iloc[positions][["probability", "lower", "upper", "t2", "reason"]]
        top = pd.concat([pd.DataFrame(dict(names), top.index), top], axis=1)
        return "\n".join([self._opening(), *self.findings, *self.notes, top.to_string(float_format="{:.3g}".format)])


class Outcome(NamedTuple):
    """What a summary or a report needs of a `whole` assessment, in memory or in partitions, under one `rule`.

    `top` holds at least the highest-scoring rows, and `sample` a fair sample of all. `applied` is a rule that flags
    the rows of those two as `rule` does in the whole table. `top_positions` are the places of `top`'s rows in the
    whole table, or None if it has them all.
    """

    whole: Any
    rule: Rule
    applied: Rule
    totals: Totals
    top: Assessment
    sample: Assessment
    top_positions: np.ndarray | None = None

    def verdicts(self, by: Any = None) -> list[str]:
        """State what was found, the most important first: a changed batch, any odd sites, then the flagged rows."""
        tables = [self.sample.by(name) for name in self.sample.compared_columns(by)]
        has_odd_level = [(table["probability"] >= 0.5).any() for table in tables]
        of_levels = [levels_verdict(table) for table in tables]
        changed = [f"{self.whole.headline()}."] if self.whole.has_drifted else []
        first = [verdict for verdict, is_odd in zip(of_levels, has_odd_level, strict=True) if is_odd]
        return [*changed, *first, self.totals.verdict, *(verdict for verdict in of_levels if verdict not in first)]

    @property
    def why_empty(self) -> str:
        return self.top._why_empty(self.rule)


def diagnose(found: Assessment) -> Diagnostics:
    """Run every check that applies to an assessment.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`.

    Returns
    -------
    Diagnostics
        The same object as ``found.diagnostics``.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> from bayesad.diagnostics import diagnose
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> list(diagnose(Detector().fit(X).assess()).table.columns[:3])
    ['value', 'limit', 'verdict']
    """
    return found.diagnostics
