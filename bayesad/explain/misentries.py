"""Words for the entries that seem to have been written wrongly."""

from collections import Counter

import numpy as np
import pandas as pd

from bayesad.display.formatting import cell_words
from bayesad.explain.clauses import perhaps
from bayesad.explain.totals import Tally
from bayesad.pipeline.rows import ScoredRows
from bayesad.posterior.proofreading.misentries import NOTABLE_MISENTRY
from bayesad.posterior.proofreading.units import IN_UNIT
from bayesad.tables.layout import Layout

# A cause is summed up if this many rows have it.
NOTABLE_COUNT = 3


def _with_seen(lines: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    columns = {name: table[name].array for name in lines["column"].unique()}
    seen = [columns[name][row] for row, name in zip(lines["row"], lines["column"], strict=True)]
    return lines.assign(seen=pd.Series(seen, lines.index, object))


def suggestion_table(rows: ScoredRows, slips: pd.DataFrame, probabilities: np.ndarray) -> pd.DataFrame:
    """Build `Assessment.suggestions` from the misentries, and the `slips` in rows that have these probabilities."""
    names = ["row", "column", "suggested", "cause", "probability"]
    lines = rows.misentries.lines[names] if rows.misentries else pd.DataFrame(columns=names)
    if len(slips):
        slips = slips.assign(probability=slips["probability"] * probabilities[slips["row"].to_numpy()])
        lines = pd.concat([lines, slips[names].astype({"suggested": object})], ignore_index=True)
    lines = lines.astype({"row": int, "probability": float}).drop_duplicates(["row", "column"])
    lines = lines[(lines["probability"] >= NOTABLE_MISENTRY) & (rows.labels[lines["row"]] != 0)]
    lines = _with_seen(lines, rows.table).sort_values(["probability", "row"], ascending=[False, True])
    return lines[["column", "seen", "suggested", "cause", "probability"]].set_axis(rows.table.index[lines["row"]])


def suspected(rows: ScoredRows, positions: np.ndarray, least: float) -> pd.DataFrame:
    """Return the lines of `Misentries` in these rows from the probability `least` on, with each cell as `seen`."""
    assert rows.misentries
    lines = rows.misentries.lines
    return _with_seen(lines[lines["row"].isin(positions) & (lines["probability"] >= least)], rows.table)


def misentry_reasons(layout: Layout, rows: ScoredRows, positions: np.ndarray, least: float) -> dict[int, str]:
    """Return the reason of each of these rows that has a misentry, by its position."""
    if not rows.misentries:
        return {}
    reasons: dict[int, str] = {}
    for line in suspected(rows, positions, least).itertuples():
        clause = f"{layout.label(line.column)} {cell_words(line.seen)} {line.cause}{perhaps(line.suggested)}"
        reasons[line.row] = f"{reasons[line.row]}; {clause}" if line.row in reasons else clause
    return reasons


def misentry_tally(layout: Layout, rows: ScoredRows) -> Tally:
    """Count the probable misentries that share a column and a cause."""
    if not rows.misentries:
        return Counter()
    lines = rows.misentries.lines
    # The rows that are in one other unit are reported as a group.
    is_counted = (lines["probability"] >= 0.5) & ~lines["cause"].str.startswith(IN_UNIT)
    counts = lines[is_counted].groupby(["column", "cause"], sort=False).size()
    common = counts[counts >= NOTABLE_COUNT].sort_values(ascending=False, kind="stable")
    return Counter({(f"{layout.label(name)} {cause} in ", "row", "."): n for (name, cause), n in common.items()})
