"""A row's most doubtful number, among the other values of its entity or of its column."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesad.explain.clauses import expected_range
from bayesad.explain.rows import RowReasons
from bayesad.files.parsing.dates import DAY
from bayesad.randomness import sample_rows
from bayesad.tables.panel.long import numbers_of

# A column is summed up by these quantiles of at most so many values.
SHARES = np.linspace(0.025, 0.975, 20)
MAX_SAMPLED = 20_000


class Surroundings(NamedTuple):
    """What a number is seen beside.

    `values` are the entity's in order of `times`, and the doubtful one is at `place`. Without an entity it is alone
    there. `expected` is its range given the history, or else given its row. `quantiles` are its column's at `SHARES`.
    """

    label: str
    values: np.ndarray
    place: int
    expected: np.ndarray
    quantiles: np.ndarray
    times: np.ndarray = np.zeros(1)
    time_label: str = ""


def _quantiles(values: np.ndarray) -> np.ndarray:
    return np.nanquantile(values[sample_rows(len(values), MAX_SAMPLED)], SHARES)


def _in_table(reasons: RowReasons, positions: np.ndarray) -> Iterator[Surroundings | None]:
    """Use the same expected ranges as the reasons of unrelated rows do."""
    layout = reasons.fitted.layout
    numbers = {column.name: j for j, column in enumerate(layout.judged.owners) if column.kind.role == "number"}
    quantiles: dict[int, np.ndarray] = {}
    for position in positions:
        oddest = reasons.explanations.by_column(position).iloc[0] if numbers and not layout.image_shape else None
        j = None if oddest is None else numbers.get(oddest.name)
        if oddest is None or j is None or np.isnan(oddest["deviations"]):
            yield None
            continue
        if j not in quantiles:
            quantiles[j] = _quantiles(reasons.rows.values[:, j])
        expected = np.array([oddest["low"], oddest["high"]], float)
        yield Surroundings(layout.label(oddest.name), reasons.rows.values[[position], j], 0, expected, quantiles[j])


def _times(reasons: RowReasons, position: int, times: np.ndarray) -> tuple[np.ndarray, str]:
    entities = reasons.fitted.layout.structure.entities
    table = reasons.rows.table
    if not entities or entities.time is None:
        return times + 1, "row"
    if entities.time in table and np.isnan(numbers_of(table[entities.time].iloc[[position]].astype("str"))[0][0]):
        return (times - times[0]) / DAY, "days from the first"
    return times, str(entities.time)


def surroundings(reasons: RowReasons, positions: np.ndarray) -> Iterator[Surroundings | None]:
    """Yield those of each row's most doubtful number, or None if the row has no number."""
    judged = reasons.rows.judged
    if judged is None:
        yield from _in_table(reasons, positions)
        return
    is_number = ~np.isnan(judged.entries.value)
    is_nearby = np.isin(judged.entries.entity, judged.entries.entity[np.isin(judged.line, positions)]) & is_number
    entries = judged.entries[is_nearby]
    verdicts = judged.verdicts[is_nearby]
    lines = judged.line[is_nearby]
    quantiles: dict[int, np.ndarray] = {}
    for position in positions:
        cells = np.flatnonzero(lines == position)
        if not len(cells):
            yield None
            continue
        cell = cells[np.argmax(verdicts[cells].log_odds)]
        series = entries.series[cell]
        if series not in quantiles:
            quantiles[series] = _quantiles(judged.entries.value[(judged.entries.series == series) & is_number])
        history = np.flatnonzero((entries.series == series) & (entries.entity == entries.entity[cell]))
        history = history[np.argsort(entries.occasions.time[entries.row[history]], kind="stable")]
        own = verdicts[[cell]]
        usual = (own.usual_centre, own.usual_deviation) if own.n_others[0] else (own.centre, own.deviation)
        expected = entries[np.array([cell])].backward(expected_range(*usual))[[0, 2], 0]
        if quantiles[series][0] >= 0:
            expected = np.maximum(expected, 0)
        times = _times(reasons, position, entries.occasions.time[entries.row[history]])
        place = int(np.argmax(history == cell))
        label = reasons.explanations.labels[series]
        yield Surroundings(label, entries.value[history], place, expected, quantiles[series], *times)
