"""Counts that add up over the partitions of a table."""

from collections import Counter
from typing import NamedTuple, Self

import pandas as pd

from bayesad.errors import counted
from bayesad.posterior.decisions import Rule

T2_ALPHA = 0.01
DRIFTED = "Flags mark rows that differ from the fitted ones, and the usual error rates do not apply."

# Counts of rows, each keyed by its sentence: the text before the count, the noun after it, and the rest.
type Tally = Counter[tuple[str, str, str]]


def in_words(tally: Tally) -> list[str]:
    return [f"{start}{counted(n, noun) if noun else f'{n:,}'}{end}" for (start, noun, end), n in tally.items() if n]


def _roughly(count: float) -> str:
    return f"about {count:,.0f}" if count >= 0.5 else "under 1"


class Totals(NamedTuple):
    """The counts among some rows under one rule. `false_alarms` and `missed` are posterior expected numbers."""

    n_rows: int
    n_flagged: int
    false_alarms: float
    missed: float
    n_in_doubt: int
    n_by_t2: int
    n_by_both: int

    @classmethod
    def of(cls, decided: pd.DataFrame, rule: Rule) -> Self:
        probability = decided["probability"]
        flags = decided["flag"]
        by_t2 = decided["t2_p_exact"] <= T2_ALPHA
        in_doubt = (decided["lower"] < rule.threshold) & (decided["upper"] >= rule.threshold)
        return cls(
            n_rows=len(decided),
            n_flagged=int(flags.sum()),
            false_alarms=(1 - probability[flags]).sum(),
            missed=probability[~flags].sum(),
            n_in_doubt=int(in_doubt.sum()),
            n_by_t2=int(by_t2.sum()),
            n_by_both=int((by_t2 & flags).sum()),
        )

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        return cls._make(map(sum, zip(*parts, strict=True)))

    @property
    def verdict(self) -> str:
        rows = counted(self.n_rows, "row")
        if not self.n_flagged:
            return f"None of the {rows} is flagged."
        return f"{self.n_flagged:,} of {rows} {'is' if self.n_flagged == 1 else 'are'} flagged."

    def expected_errors(self, has_drifted: bool) -> str:
        if has_drifted:
            return DRIFTED
        missed = f"Expected missed anomalies: {_roughly(self.missed)}."
        return f"Expected false alarms: {_roughly(self.false_alarms)}. {missed}" if self.n_flagged else missed
