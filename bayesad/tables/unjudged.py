"""What a table has that a model does not judge, and what it lacks that the model had."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from bayesad.display.formatting import percent
from bayesad.errors import counted, listing
from bayesad.files.frames import find_column
from bayesad.stats.cells import Cells
from bayesad.tables.layout import Layout
from bayesad.tables.roles import CARRIED

# Counts of rows, keyed by the kind of gap and the column or test that has it. They add up over a table's partitions.
type Gaps = Counter[tuple[str, Hashable]]

# The key of `Gaps` under which all rows are counted.
ROWS = "", ""
EMPTY = "Cells that are empty or unreadable, and so not judged"
NO_CONTEXT = "Rows that are judged without their context, since it is empty"
NO_SCORE = "Rows with nothing to judge, which get no probability"
NO_HISTORY = "Rows that have no history, and so are judged against the population alone"
UNKNOWN_TEST = "Lines that get no probability, since their test or tag had too few results in fitting"
MOST_NAMED = 12


def unused_columns(layout: Layout, aligned: pd.DataFrame, checked: Sequence[Hashable] = ()) -> list[str]:
    """Return sentences on the columns that are neither judged nor `checked`, and on those that the table lacks."""
    roles = dict(zip(layout.names, layout.roles, strict=True))
    known = pd.Index(layout.names, tupleize_cols=False)
    unused = defaultdict(list)
    for name, column in aligned.items():
        if name in checked:
            continue
        role = roles.get(find_column(name, known), "not in the model")
        if role in (*CARRIED, "carried", "not in the model"):
            unused[role].append(layout.label(name))
        elif role == "empty":
            unused["empty" if column.isna().all() else "empty in fitting"].append(layout.label(name))
        elif len(column) and column.isna().all():
            unused["empty"].append(layout.label(name))
    listed = "; ".join(f"{listing(names, MOST_NAMED)} ({why})" for why, names in unused.items())
    sentences = [f"Not judged: {listed}."] if unused else []
    return sentences + _absent_columns(layout, aligned)


def _absent_columns(layout: Layout, aligned: pd.DataFrame) -> list[str]:
    """Return a sentence on the effect of each entity, time or specimen column that the table lacks."""
    entities = layout.structure.entities
    form = layout.structure.long
    effects = dict.fromkeys(form.specimen if form else (), "each line is taken as a specimen by itself")
    if entities:
        effects[entities.time] = "rows are taken in the order in which they come"
        effects[entities.column] = f"no row is matched to its {entities.noun}"
    return [
        f"The table lacks {layout.label(name)}, which the model had, so {effect}."
        for name, effect in effects.items()
        if name is not None and find_column(name, aligned.columns) is None
    ]


def untimed(step: float, times: pd.Series | None) -> list[str]:
    """Return a sentence if a stream has no times although its reference had a usual `step` between them."""
    if step and times is None:
        return ["The stream lacks the times that its reference had, so its rows are taken as one step apart."]
    return []


def empty_cells(layout: Layout, cells: Cells) -> Gaps:
    """Count the empty cells in each context column and, in a wide table, each judged column."""
    gaps: Gaps = Counter()
    wide = None if layout.structure.long else layout.judged
    for kind, encoding, encoded in (EMPTY, wide, cells), (NO_CONTEXT, layout.context, cells.context):
        if encoding and encoded is not None:
            by_coordinate = np.isnan(encoded.values).sum(axis=0)
            by_code = (encoded.codes < 0).sum(axis=0)
            for column in encoding.columns:
                count = by_coordinate[column.coordinates].min() if column.code is None else by_code[column.code]
                gaps[kind, layout.label(column.name)] = int(count)
    return gaps


def gap_sentences(gaps: Gaps) -> list[str]:
    """Return a sentence for each kind of gap, with its count and its share of the rows."""
    by_kind = defaultdict(list)
    for (kind, name), count in gaps.most_common():
        if count and kind:
            share = f"{counted(count, 'row')}, {percent(count / gaps[ROWS])}"
            by_kind[kind].append(f"{name} ({share})" if name else share)
    return [f"{kind}: {listing(parts, MOST_NAMED)}." for kind, parts in sorted(by_kind.items())]


def lacking(noun: str, absent: list[str], total: int) -> list[str]:
    """Return a sentence on the model's tests or tags for which a table has no result, if there are any."""
    share = f"{len(absent):,} of the model's {counted(total, noun)} ({percent(len(absent) / max(total, 1))})"
    return [f"The table has no result for {share}: {listing(absent, MOST_NAMED)}."] if absent else []
