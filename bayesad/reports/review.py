"""The part of a report in which a reviewer marks the rows, each beside its history and its expected range."""

import numpy as np
import pandas as pd

from bayesad.detection.assessment import Assessment, Outcome
from bayesad.display.formatting import cell_words, format_probability, format_seen, shortened, to_precision
from bayesad.display.html import Block, Review, ReviewItem, Sketch
from bayesad.errors import listing
from bayesad.explain.export import identifying_columns
from bayesad.explain.histories import SHARES, Surroundings, surroundings
from bayesad.files.frames import find_column
from bayesad.tables.labels import ROW_NUMBER

MAX_FLAGGED = 200
# This many of the rows that came closest follow the flagged ones, since labels of both kinds teach the most.
N_CLOSEST = 10
# A history is drawn this many rows each way.
REACH = 15
# Labels on the vertical axis are at least this share of it apart.
CLEARANCE = 0.15


def _sketch(around: Surroundings) -> Sketch:
    value = around.values[around.place]
    if len(around.values) > 1:
        shown = slice(max(around.place - REACH, 0), around.place + REACH + 1)
        times = around.times[shown]
        x = (times - times[0]) / (np.ptp(times) or 1)
        y = around.values[shown]
        x_marked = x[around.place - shown.start]
        x_label = f"{shortened(around.time_label, 22)}, {times[0]:,.0f} to {times[-1]:,.0f}"
    else:
        x = SHARES
        y = around.quantiles
        x_marked = np.interp(value, y, x, left=0, right=1)
        x_label = "all values, from low to high"
    low, high = around.expected
    bottom = min(y.min(), value, low)
    span = max(y.max(), value, high) - bottom or 1
    ticks: list[tuple[float, str]] = []
    for level in value, high, low, bottom, bottom + span:
        height = (level - bottom) / span
        if all(abs(height - other) >= CLEARANCE for other, _ in ticks):
            ticks.append((height, to_precision(level, (high - low) / 5) if ticks else format_seen(value)))
    return Sketch(
        x_label=x_label,
        y_label=shortened(around.label, 36),
        points=list(zip(x.tolist(), ((y - bottom) / span).tolist(), strict=True)),
        marked=(float(x_marked), float((value - bottom) / span)),
        band=(float((low - bottom) / span), float((high - bottom) / span)),
        ticks=ticks,
    )


def _dates_around(found: Assessment, positions: np.ndarray) -> dict[int, str]:
    """Return a sentence on its entity's dates for each of these rows whose date is in doubt."""
    entities = found.fitted.layout.structure.entities
    table = found.rows.table
    if not (entities and found.rows.misentries):
        return {}
    lines = found.rows.misentries.lines
    codes = entities.codes(table)
    sentences = {}
    for row in np.intersect1d(positions, lines["row"][lines["column"] == entities.time]).tolist():
        dates = table[entities.time][codes == codes[row]].drop_duplicates().map(cell_words)
        sentences[row] = f"This {entities.noun}'s dates, as the table has them: {listing(dates, 2 * REACH)}."
    return sentences


def _items(outcome: Outcome, decided: pd.DataFrame, positions: np.ndarray) -> list[ReviewItem]:
    found = outcome.top
    rows = found.rows
    numbers = 1 + (positions if outcome.top_positions is None else outcome.top_positions[positions])
    names = identifying_columns(found.fitted.layout, rows.table, positions, found.kept)
    answers = found.with_reasons(positions, decided).iloc[positions]
    asides = _dates_around(found, positions)
    # The models saw a misentry as it was corrected, and a rule needs no picture.
    is_drawn = ~rows.is_broken if rows.is_by_misentry is None else ~rows.is_broken & ~rows.is_by_misentry
    drawn = positions[is_drawn[positions]]
    sketches = {
        row: _sketch(around) for row, around in zip(drawn, surroundings(found._reasons, drawn), strict=True) if around
    }
    return [
        ReviewItem(
            number=int(numbers[place]),
            title=", ".join(f"{name.strip()} {cells[place]}" for name, cells in names.items() if cells[place] != ""),
            probability=format_probability(answers["probability"].iloc[place]),
            is_flagged=bool(answers["flag"].iloc[place]),
            reason=answers["reason"].iloc[place],
            aside=asides.get(row, ""),
            sketch=sketches.get(row),
        )
        for place, row in enumerate(positions.tolist())
    ]


def review_section(
    outcome: Outcome, decided: pd.DataFrame, order: np.ndarray, asked: np.ndarray | None, digest: str
) -> list[Block]:
    """List the flagged rows, the closest others, and any that were `asked` for. `order` ranks the rows."""
    found = outcome.top
    is_flagged = decided["flag"].to_numpy()[order]
    closest = found._leading(N_CLOSEST, order[~is_flagged][: 100 * N_CLOSEST])
    positions = pd.unique(np.r_[order[is_flagged][:MAX_FLAGGED], closest, order[:0] if asked is None else asked])
    text = "Each picture shows the doubtful value in orange, and the range that was expected in blue. "
    if outcome.totals.n_flagged > MAX_FLAGGED:
        text += f"The first {MAX_FLAGGED} flagged rows are listed, and then those that came closest. "
    text += (
        "Mark each row as wrong or fine. This browser keeps the marks, and Save writes them to labels.csv. Give that "
        "file to --labels, and the next run learns from it."
    )
    key = "row" if find_column("row", found.rows.table.columns) is None else ROW_NUMBER
    return [text, Review(_items(outcome, decided, positions), digest, key)]
