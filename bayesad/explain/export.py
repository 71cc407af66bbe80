"""An assessment as tables for people: the user's identifiers first, then the answers."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesad.display.formatting import cell_words, format_p_value, format_probability
from bayesad.display.html import Grid
from bayesad.errors import listing
from bayesad.files.frames import find_column
from bayesad.files.parsing.names import is_site
from bayesad.tables.layout import Layout
from bayesad.tables.roles import guess_role

MAX_IDENTIFIERS = 3
ANSWER_NAMES = [
    "row",
    "probability",
    "lower",
    "upper",
    "score",
    "p_value",
    "model_probability",
    "t2",
    "t2_p_chi2",
    "t2_p_exact",
    "flag",
    "reason",
    "review",
]


def _tidy(column: pd.Series) -> pd.Series:
    """Return whole numbers as integers for display, if an empty cell has made them floats."""
    is_whole = column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53) | column.isna()).all()
    return column.astype("Int64") if is_whole else column


def with_carried(carried: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """Join a row number counted from 1, the carried columns and the answers. A carried name that clashes is changed."""
    columns: dict[Hashable, object] = {} if "row" in carried else {"row": np.arange(1, len(answers) + 1)}
    for name, column in carried.items():
        while name in answers or name in columns:
            name = f"input_{name}"
        columns[name] = column.array
    return pd.concat([pd.DataFrame(columns), answers.reset_index(drop=True)], axis=1)


def with_index(answers: pd.DataFrame) -> pd.DataFrame:
    """Return answers that are about units or analytes, with their index as the first column."""
    name = answers.index.name
    return answers.reset_index(names=[f"input_{name}" if name in answers else name])


def _identifiers_and_context(layout: Layout, table: pd.DataFrame) -> list[Hashable]:
    """Return the names of any entity and its time, the first identifiers and timestamp, and the context."""
    roles = [(find_column(name, table.columns), role) for name, role in zip(layout.names, layout.roles, strict=True)]
    unknown = table.columns.difference([name for name, _ in roles], sort=False)
    roles += [(name, guess_role(name, table[name], True)[0]) for name in unknown[:20]]
    shown: list[Hashable] = []
    for wanted, most in ("identifier", MAX_IDENTIFIERS), ("timestamp", 1), ("context", None):
        shown += [name for name, role in roles if role == wanted and name is not None][:most]
    entities = layout.structure.entities
    if not entities:
        return shown
    in_table = [find_column(name, table.columns) for name in (entities.column, entities.time, *shown)]
    return [name for name in in_table if name is not None]


def identifying_columns(
    layout: Layout, table: pd.DataFrame, positions: np.ndarray, kept: Sequence[Hashable]
) -> dict[str, np.ndarray]:
    """Return the rows' numbers or index labels, and as text their identifiers, context, texts and `kept` columns."""
    is_counted = table.index.equals(pd.RangeIndex(len(table)))
    columns = {"row": positions + 1 if is_counted else table.index[positions].to_numpy()}
    texts = [column.name for column in layout.judged.columns if column.kind.role == "text"]
    for name in dict.fromkeys([*_identifiers_and_context(layout, table), *texts, *kept]):
        cells = _tidy(table[name].iloc[positions]).astype(object).map(cell_words, "ignore").fillna("").to_numpy()
        if name in kept or (cells != columns["row"].astype(str)).any():
            columns[f"{name} "] = cells
    return columns


def _format_t2(t2: float) -> str:
    if np.isnan(t2):
        return ""
    return f"{t2:.1f}" if t2 < 1e5 else f"{t2:.2g}"


def formatted_answers(rows: pd.DataFrame) -> dict[str, Any]:
    return {
        "flag": np.where(rows["flag"], "yes", "no"),
        "probability": rows["probability"].map(format_probability).to_numpy(),
        "90% interval": [f"{low:.2f}-{high:.2f}" for low, high in zip(rows["lower"], rows["upper"], strict=True)],
        "T²": [_format_t2(t2) for t2 in rows["t2"]],
        "T² p": rows["t2_p_exact"].map(format_p_value).to_numpy(),
        "reason": rows["reason"].to_numpy(),
    }


def levels_grid(table: pd.DataFrame, most: int) -> Grid:
    """Format the first lines of `Assessment.by`."""
    rows = table.iloc[:most]
    name = f"{table.index.name} "
    cells = {
        name: rows.index.map(cell_words),
        "rows": rows["rows"].map("{:,}".format).to_numpy(),
        "probability": rows["probability"].map(format_probability).to_numpy(),
        "reason": rows["reason"].to_numpy(),
    }
    return Grid(pd.DataFrame(cells), [name, "reason"])


def levels_verdict(table: pd.DataFrame) -> str:
    odd = table[table["probability"] >= 0.5]
    verb = "stands" if len(odd) < 2 else "stand"
    start = f"By {table.index.name}: {len(odd) or 'none'} of {len(table):,} {verb} out"
    return f"{start} ({listing(map(cell_words, odd.index), 6)})." if len(odd) else f"{start}."


def site_columns(layout: Layout, table: pd.DataFrame) -> list[Hashable]:
    """Return the first column that evidently names sites, if any. Sites are compared without being asked for."""
    eligible = [
        name for name, role in zip(layout.names, layout.roles, strict=True) if role not in ("ignored", "number")
    ]
    sites = [
        name for name in eligible if is_site(name) and name in table and 3 <= table[name].nunique() <= len(table) / 5
    ]
    return sites[:1] if layout.judged.continuous else []


def with_cells(answers: pd.DataFrame, table: pd.DataFrame, chances: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Append to the answers the judged columns that they lack, and rename the cells' `chances` to match."""
    names = {name: f"input_{name}" if f"input_{name}" in answers else name for name in chances}
    for name in chances:
        if names[name] not in answers or (name in ANSWER_NAMES and names[name] == name):
            while names[name] in answers:
                names[name] = f"input_{names[name]}"
            answers = pd.concat([answers, pd.DataFrame({names[name]: table[name].array})], axis=1)
    return answers, chances.rename(columns=names)
