"""Words for the groups of rows that stand apart together."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayesad.display.formatting import format_probability
from bayesad.errors import listing
from bayesad.explain.clauses import in_another_unit, times_too
from bayesad.pipeline.findings import Findings
from bayesad.pipeline.groups import Exchanged, Group, OneValue, OtherUnit
from bayesad.stats.units import Rescaling
from bayesad.tables.kinds.missing_codes import is_code
from bayesad.tables.layout import Layout

MAX_TOLD = 5
# A group with this probability is settled, so no label is asked for.
SETTLED = 0.95


def _columns(layout: Layout, group: Group) -> list[Hashable]:
    return list(dict.fromkeys(layout.judged.owners[j].name for j in group.coordinates))


def _cause(layout: Layout, group: Group) -> str:
    labels = [layout.label(layout.judged.coordinates[j]) for j in group.coordinates]
    match group.cause:
        case OneValue(value):
            meaning = ", which may stand for a missing value" if value == 0 or is_code(np.array(value)) else ""
            return f"{labels[0]} is {value:.10g} in all of them{meaning}"
        case Exchanged():
            return f"{labels[0]} and {labels[1]} seem to be exchanged"
        case OtherUnit(unit, factor):
            size = f" is about {times_too(factor)}, and" if factor else ""
            return f"{labels[0]}{size} seems to be in {unit}"
        case Rescaling(factor, is_unit=True):
            return in_another_unit(labels[0], factor)
        case Rescaling(factor):
            return f"{labels[0]} is about {float(f'{factor:.2g}'):,.10g} times its usual size"
    return ""


def group_table(findings: Findings, typical_reasons: list[str]) -> pd.DataFrame:
    """Build `Assessment.groups`, given the reason of each group's typical row."""
    layout = findings.fitted.layout
    index = findings.rows.table.index
    lines = [
        (
            len(group.rows),
            list(index[group.rows]),
            reason,
            _columns(layout, group),
            _cause(layout, group),
            group.probability,
        )
        for group, reason in zip(findings.groups, typical_reasons, strict=True)
    ]
    columns = ["size", "rows", "typical_reason", "columns", "cause", "probability"]
    return pd.DataFrame(lines, pd.RangeIndex(1, len(lines) + 1, name="group"), columns)


def _sentence(findings: Findings, number: int, group: Group) -> str:
    layout = findings.fitted.layout
    text = f"Group {number}: {len(group.rows):,} rows stand apart together"
    if columns := listing(map(layout.label, _columns(layout, group))):
        text += f" in {columns}"
    if cause := _cause(layout, group):
        text += f"; {cause}"
    probability = format_probability(group.probability)
    text += f". The probability that they are anomalies, and not a rare normal state, is {probability}."
    is_unlabelled = np.isnan(findings.rows.labels[group.rows]).all()
    if is_unlabelled and findings.is_homogeneous(group) and group.probability < SETTLED:
        text += " One label would settle it."
    return text


def group_sentences(findings: Findings) -> list[str]:
    return [_sentence(findings, number, group) for number, group in enumerate(findings.groups[:MAX_TOLD], 1)]
