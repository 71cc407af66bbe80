"""The result of assessing a table: probabilities, decisions and reasons."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesad.calibration.evidence import TAILS, Evidence
from bayesad.detection.decisions import Rule
from bayesad.detection.flow import Flow, Scored
from bayesad.detection.reasons import NO_CELLS, Reasons
from bayesad.errors import InputError
from bayesad.workers import serial_blas

# Rows past either of these get a reason in `table`.
NOTABLE_PROBABILITY, NOTABLE_P_VALUE = 0.2, 0.01


def percent(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{100 * share:.{2 if share < 0.0995 else 3}g}%"


@dataclass(frozen=True, repr=False, eq=False)
class Assessment:
    """What `Detector.assess` returns.

    Attributes
    ----------
    table : DataFrame, indexed like the input
        probability, with its 90% credible interval lower and upper; score, higher for more anomalous; p_value; t2 with
        t2_p_chi2 and t2_p_exact; flag, for a probability of 0.5 or more; and reason, for rows that are notable.
    contamination : posterior draws of p, the share of anomalies
    columns : DataFrame of each column's role
    notes : what else a reader should know, such as why T² is undefined
    """

    flow: Flow
    rows: Scored
    evidence: Evidence
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def contamination(self) -> np.ndarray:
        return self.evidence.rates.copy()

    @property
    def columns(self) -> pd.DataFrame:
        return self.flow.layout.describe()

    @cached_property
    def _reasons(self) -> Reasons:
        return Reasons(self.flow.layout, self.flow.explainer, self.rows.table, self.rows.cells, self.rows.values)

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = self.rows
        probability, p_value = self.evidence.probability(rows.scores), self.flow.calibration.null.p_value(rows.scores)
        lower, upper = self.evidence.interval(rows.scores, rows.errors)
        notable = (probability >= NOTABLE_PROBABILITY) | (p_value <= NOTABLE_P_VALUE) | rows.cells.has_unseen_level()
        reason = np.full(len(probability), "", object)
        with serial_blas():
            reason[notable] = self._reasons.sentences(np.flatnonzero(notable))
        reason[np.isnan(rows.scores)] = NO_CELLS
        answers = {"probability": probability, "lower": lower, "upper": upper, "score": rows.scores, "p_value": p_value}
        answers |= self.flow.baseline.test(rows.values, rows.were_fitted)
        table = pd.DataFrame(answers | {"flag": Rule().flags(probability, p_value), "reason": reason}, rows.table.index)
        table.attrs["notes"] = self.notes
        return table

    @property
    def notes(self) -> list[str]:
        notes = [f"T² is undefined: {self.flow.baseline.note}."] if self.flow.baseline.note else []
        if n_blank := np.isnan(self.rows.scores).sum():
            notes.append(f"Rows with no judged cell get no probability: {n_blank:,}.")
        if n_unseen := (self.rows.cells.has_unseen_level() & ~self.rows.were_fitted).sum():
            notes.append(f"Rows with a level that was unseen in fitting: {n_unseen:,}. Their reasons name it.")
        if self.flow.n_suspects:
            notes.append(f"Rows of the reference that were left out as anomalies: {self.flow.n_suspects:,}.")
        return notes

    def flag(
        self,
        probability: float | None = None,
        *,
        alpha: float | None = None,
        fdr: float | None = None,
        costs: Sequence[float] | None = None,
    ) -> pd.Series:
        """Which rows to flag, by one rule. The default is a probability of 0.5 or more.

        Parameters
        ----------
        probability : the least probability that is flagged
        alpha : the share of normal rows that may be flagged
        fdr : the expected share of the flagged rows that may be normal
        costs : (missed, false_alarm), the cost of each kind of error
        """
        return self.flag_by(Rule(probability, alpha, fdr, costs))

    def flag_by(self, rule: Rule) -> pd.Series:
        flags = rule.flags(self.table["probability"].to_numpy(), self.table["p_value"].to_numpy())
        return pd.Series(flags, self.table.index, name="flag")

    def decided(self, rule: Rule) -> pd.DataFrame:
        """`table` with the flags of another rule, and a reason for each flagged row."""
        flags = self.flag_by(rule).to_numpy()
        return self.with_reasons(np.flatnonzero(flags), self.table.assign(flag=flags))

    def with_reasons(self, positions: np.ndarray, table: pd.DataFrame) -> pd.DataFrame:
        reason = table["reason"].to_numpy(object, copy=True)
        absent = positions[reason[positions] == ""]
        reason[absent] = self._reasons.sentences(absent)
        return table.assign(reason=reason)

    def ranking(self, most: int) -> np.ndarray:
        """The positions of the highest scores, highest first."""
        scores = self.rows.scores
        return np.argsort(-scores, kind="stable")[: min(most, np.count_nonzero(~np.isnan(scores)))]

    def position_of(self, row: Hashable) -> int:
        positions = self.table.index.get_indexer_for([row])
        if len(positions) != 1 or positions[0] < 0:
            problem = "More than one row" if len(positions) > 1 else "No row"
            raise InputError(f"{problem} has the index label {row!r}. Give a label that is once in found.table.index.")
        return int(positions[0])

    def explain(self, row: Hashable) -> pd.DataFrame:
        """For the row with this index label, each column's seen and expected value, the most telling first.

        `low` to `high` holds 95% of normal rows that have the same context and the same other values. `deviations` is
        the departure from `expected`, and `t2_contribution` is how far T² falls without the column.
        """
        position = self.position_of(row)
        explanation, moments = self._reasons.by_column(position), self.flow.baseline.moments
        drops = np.nan if moments is None else moments.contributions(self.rows.values[[position]])[0]
        numbers = pd.Index(self.flow.layout.judged.numbers, tupleize_cols=False)
        return explanation.assign(t2_contribution=pd.Series(drops, numbers, float))

    def headline(self) -> str:
        low, high = np.quantile(self.evidence.rates, TAILS)
        share = percent(self.evidence.rates.mean())
        return f"Estimated share of anomalies: {share} (90% interval {percent(low)} to {percent(high)})"

    def __repr__(self) -> str:
        top = self.table.iloc[self.ranking(5)][["probability", "lower", "upper", "t2", "reason"]]
        counts = f"{self.table['flag'].sum():,} of {len(self.table):,} rows flagged"
        return "\n".join([f"{counts}. {self.headline()}.", *self.notes, top.to_string(float_format="{:.3g}".format)])
