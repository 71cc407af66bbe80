"""Counts that add up over the partitions of a table."""

from collections import Counter
from typing import NamedTuple, Self

import pandas as pd

from bayesad.errors import counted
from bayesad.posterior.decisions import Rule

T2_ALPHA = 0.01
DRIFTED = "Flags mark rows that differ from the fitted ones, and the usual error rates do not apply."

# The rows that each sentence is about, by its start, the noun after the count, and its end.
type Tally = Counter[tuple[str, str, str]]


def in_words(tally: Tally) -> list[str]:
    return [f"{start}{counted(n, noun) if noun else f'{n:,}'}{end}" for (start, noun, end), n in tally.items() if n]


class Totals(NamedTuple):
    """Of some rows under one rule. `false_alarms` and `missed` are expected numbers."""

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
        expected = (1 - probability[flags]).sum(), probability[~flags].sum()
        n_flagged, *others = (int(own.sum()) for own in (flags, in_doubt, by_t2, by_t2 & flags))
        return cls(len(decided), n_flagged, *expected, *others)

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        return cls._make(map(sum, zip(*parts, strict=True)))

    def expected_errors(self, has_drifted: bool) -> str:
        if has_drifted:
            return DRIFTED
        false, missed = (f"about {own:,.0f}" if own >= 0.5 else "under 1" for own in (self.false_alarms, self.missed))
        return f"Expected false alarms: {false}. " * bool(self.n_flagged) + f"Expected missed anomalies: {missed}."
