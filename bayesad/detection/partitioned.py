"""Assessing a Dask DataFrame. Workers score the partitions, and only small summaries come back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesad.calibration.decisions import Rule, fdr_threshold
from bayesad.calibration.posterior import TwoGroupsPosterior
from bayesad.detection.assessment import Assessment, share_in_words
from bayesad.detection.fitted import FittedDetector

SAMPLE_ROWS, BINS = 100_000, 4096


def is_partitioned(table: object) -> bool:
    return type(table).__module__.startswith("dask.dataframe")


def sample_of(table: Any, rng: np.random.Generator) -> pd.DataFrame:
    """A random sample from all partitions, which is the whole table if that is small."""
    n = len(table)
    return (
        table if n <= SAMPLE_ROWS else table.sample(frac=SAMPLE_ROWS / n, random_state=int(rng.integers(2**31)))
    ).compute()


def _probabilities(part: pd.DataFrame, fitted: FittedDetector, posterior: TwoGroupsPosterior) -> np.ndarray:
    rows = fitted.score_table(part, 1)
    return np.where(rows.is_broken, 1, posterior.probability(rows.scores))[~np.isnan(rows.scores)]


def _counts(part: pd.DataFrame, fitted: FittedDetector) -> np.ndarray:
    return fitted.counts_of(fitted.score_table(part, 1))


def _bin_of(probabilities: np.ndarray) -> np.ndarray:
    return np.minimum((probabilities * BINS).astype(int), BINS - 1)


def _histogram(part: pd.DataFrame, fitted: FittedDetector, posterior: TwoGroupsPosterior) -> np.ndarray:
    probabilities = _probabilities(part, fitted, posterior)
    return np.array([np.bincount(_bin_of(probabilities), weights, BINS) for weights in (None, probabilities)])


def _within_bin(part: pd.DataFrame, fitted: FittedDetector, posterior: TwoGroupsPosterior, number: int) -> np.ndarray:
    probabilities = _probabilities(part, fitted, posterior)
    return np.array(np.unique(probabilities[_bin_of(probabilities) == number], return_counts=True))


def _answers(
    part: pd.DataFrame,
    fitted: FittedDetector,
    posterior: TwoGroupsPosterior,
    rule: Rule,
    with_identifiers: bool,
    kept: tuple,
) -> pd.DataFrame:
    found = Assessment(fitted, fitted.score_table(part, 1), posterior)
    decided = found.decided(rule).astype({"reason": "str"})
    decided.attrs = {}
    if not with_identifiers:
        return decided
    # Positions within a partition mean nothing to the reader.
    return (
        found.keeping(kept).with_identifiers(decided).drop(columns=[] if "row" in part else "row").set_axis(part.index)
    )


def _on_partitions(table: Any, function: Any, *arguments: Any) -> tuple:
    import dask

    shared = [dask.delayed(argument, traverse=False) for argument in arguments]
    return dask.compute(*(dask.delayed(function)(part, *shared) for part in table.to_delayed()))


def posterior_of_partitions(fitted: FittedDetector, table: Any) -> TwoGroupsPosterior:
    return fitted.given_counts(np.sum(_on_partitions(table, _counts, fitted), axis=0))


@dataclass(frozen=True, repr=False, eq=False)
class PartitionedAssessment:
    """What `Detector.assess` returns for a Dask DataFrame. `table` and `flag` are lazy, and as in `Assessment`."""

    fitted: FittedDetector
    rows: Any
    posterior: TwoGroupsPosterior

    @property
    def contamination(self) -> np.ndarray:
        return self.posterior.rates.copy()

    @property
    def findings(self) -> list[str]:
        return self.fitted.layout.unjudged(self.fitted.layout.align(self.rows._meta))

    @cached_property
    def table(self) -> Any:
        return self.decided(Rule())

    def _fdr_threshold(self, fdr: float) -> float:
        """Bins of probability locate the end of the list, and the rows of the last bin then settle it exactly."""
        counts, sums = np.sum(_on_partitions(self.rows, _histogram, self.fitted, self.posterior), axis=0)
        used = np.flatnonzero(counts)
        means = sums[used] / counts[used]
        reached = means >= fdr_threshold(means, fdr, counts[used])
        # A floor on the probability may end the list within the last whole bin, or within the next.
        edge = used[max(len(used) - reached.sum() - 1, 0) :][:2]
        parts = [
            part
            for number in edge
            for part in _on_partitions(self.rows, _within_bin, self.fitted, self.posterior, int(number))
        ]
        above = used > edge.max(initial=0)
        probabilities, weights = np.hstack([*parts, [means[above], counts[used][above]]])
        return fdr_threshold(probabilities, fdr, weights)

    def decided(self, rule: Rule, with_identifiers: bool = False, kept: tuple = ()) -> Any:
        import dask

        if rule.fdr is not None:
            # No probability reaches the last figure, which therefore stands for an empty list.
            rule = Rule(min(self._fdr_threshold(rule.fdr), 1 - 1e-15))
        meta = _answers(self.rows._meta, self.fitted, self.posterior, rule, with_identifiers, kept)
        shared = (dask.delayed(argument, traverse=False) for argument in (self.fitted, self.posterior, rule))
        return self.rows.map_partitions(_answers, *shared, with_identifiers, kept, meta=meta)

    def flag(
        self,
        probability: float | None = None,
        *,
        alpha: float | None = None,
        fdr: float | None = None,
        costs: Sequence[float] | None = None,
    ) -> Any:
        return self.decided(Rule(probability, alpha, fdr, costs))["flag"]

    def headline(self) -> str:
        return share_in_words(self.posterior)

    def __repr__(self) -> str:
        return f"{self.rows.npartitions:,} partitions. {self.headline()}.{''.join(f' {own}' for own in self.findings)}"
