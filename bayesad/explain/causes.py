"""Words for the slip that would explain a wrong number, with the value that was probably meant."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesad.explain.clauses import perhaps, times_too
from bayesad.pipeline.cellwise import JudgedCells
from bayesad.posterior.cells.causes import likely_causes
from bayesad.posterior.cells.model import CellModel
from bayesad.stats.units import DECIMAL_FACTORS
from bayesad.tables.quantities import unit_by_factor


def _of_factor(label: str, factor: float, median: float) -> str:
    if round(max(factor, 1 / factor), 2) in DECIMAL_FACTORS:
        return f"may be {times_too(factor)}, as from a slipped decimal point"
    if unit := unit_by_factor(label, median, factor):
        return f"seems to be in {unit}"
    return f"may be {times_too(factor)}, as from another unit"


def worded_causes(model: CellModel, judged: JudgedCells, rows: np.ndarray, labels: Sequence[str]) -> pd.DataFrame:
    """Return the likely causes in some of the judged `rows`, indexed by entry.

    Each has its `row`, its `series` and `other` series, `probability`, `cause` and `suggested` value. `clause` is all
    that in words, and is the same for both cells of an exchange.
    """
    places = np.flatnonzero(np.isin(judged.entries.row, rows))
    entries = judged.entries[places].compact()[0]
    causes = likely_causes(model, entries, judged.verdicts[places])
    medians = entries.scaling.backward(model.moments[0])
    lines = []
    for cell, probability, suggested, factor, partner in causes.itertuples():
        series = entries.series[cell]
        other = entries.series[partner] if partner >= 0 else series
        if partner >= 0:
            cause = f"may be exchanged with {labels[other]}"
            clause = f"{labels[min(series, other)]} and {labels[max(series, other)]} may be exchanged"
        else:
            suggested = float(f"{suggested:.{9 if round(np.log10(factor), 6) % 1 == 0 else 3}g}")
            cause = _of_factor(labels[series], factor, medians[series])
            clause = f"{labels[series]} {cause}{perhaps(suggested)}"
        lines.append((judged.entries.row[places[cell]], series, other, probability, cause, suggested, clause))
    names = ["row", "series", "other", "probability", "cause", "suggested", "clause"]
    return pd.DataFrame(lines, places[causes.index], names)
