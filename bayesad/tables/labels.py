"""Conversion of labels, as people write them, to 1 for an anomaly, 0 for a normal row and NaN for unknown."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesad.errors import InputError, listing
from bayesad.files.frames import find_column
from bayesad.files.parsing.numbers import NOT_AVAILABLE, as_text, is_empty

# In a file of labels, this column counts the rows from 1 even if the table has a column named row.
ROW_NUMBER = "bayesad row"
_ANOMALY = [
    "1",
    "1.0",
    "true",
    "t",
    "yes",
    "y",
    "anomaly",
    "anomalous",
    "abnormal",
    "outlier",
    "confirmed",
    "bad",
    "fault",
]
_NORMAL = ["0", "0.0", "false", "f", "no", "n", "normal", "inlier", "cleared", "good", "ok"]
_MEANINGS = dict.fromkeys(_ANOMALY, 1.0) | dict.fromkeys(_NORMAL, 0.0) | {"unknown": np.nan, "unsure": np.nan}


def read_labels(column: pd.Series, normal: Iterable[str] = ()) -> np.ndarray:
    """Convert a column of labels. If `normal` is given, its values mean a normal row, and all others an anomaly."""
    text = as_text(column).str.lower()
    if normal := [word.strip().lower() for word in normal]:
        text = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
        if absent := [word for word in normal if not (text == word).any()]:
            raise InputError(f"No label is {absent[0]!r}. The labels are {listing(map(repr, text.unique()))}.")
        return np.where(text.isin(normal), 0.0, np.where(is_empty(text, NOT_AVAILABLE), np.nan, 1.0))
    unrecognised = text[~text.isin(_MEANINGS) & ~is_empty(text, NOT_AVAILABLE)].unique()
    if len(unrecognised):
        raise InputError(
            "A label must be 1 for an anomaly, 0 for a normal row, or empty, and these are not: "
            f"{listing(map(repr, unrecognised))}. "
            "Recode them, or on the command line name the values that mean normal with --normal."
        )
    return text.map(_MEANINGS).to_numpy(float)


def labels_by_position(labels: Any, index: pd.Index) -> np.ndarray:
    """Return one label for each row of `index`.

    `labels` is a Series or mapping by index label, which may leave rows out, or else one value per row.
    """
    if isinstance(labels, Mapping):
        labels = pd.Series(labels, dtype=object)
    if not isinstance(labels, pd.Series) or labels.index.equals(index):
        if np.shape(labels) != (len(index),):
            raise InputError(
                f"labels has shape {np.shape(labels)} for {len(index):,} rows. Give one per row, or a Series by row."
            )
        return read_labels(pd.Series(np.asarray(labels)))
    if not index.is_unique:
        raise InputError(
            "The table's index repeats labels, so a Series cannot be matched to it. Give one label per row."
        )
    known = pd.Series(read_labels(labels), labels.index)
    absent = known.index.difference(index, sort=False)
    if len(absent):
        raise InputError(f"labels names rows that the table lacks: {listing(absent)}. Use the table's index labels.")
    by_row = known.groupby(level=list(range(known.index.nlevels)))
    disputed = by_row.nunique() > 1
    if disputed.any():
        raise InputError(
            f"These rows are labelled both ways: {listing(disputed.index[disputed])}. Keep one label each."
        )
    return by_row.max().reindex(index).to_numpy(float)


def loosely(keys: pd.Series) -> pd.Series:
    """Return the keys in lower case and without leading zeros, since a spreadsheet may have changed either."""
    return as_text(keys).str.lower().str.replace(r"^\+?0*(\d+)(?:\.0)?$", r"\1", regex=True)


def labels_from_table(reviewed: pd.DataFrame, table: pd.DataFrame, normal: Iterable[str] = ()) -> pd.Series:
    """Return the labels of a reviewed table, indexed like `table`.

    `reviewed` has a column of labels and one that identifies rows: a column of `table`, or `row`, counted from 1.
    """
    label = find_column("label", reviewed.columns) or (reviewed.columns[-1] if reviewed.shape[1] == 2 else None)
    keys = [(name, find_column(name, table.columns)) for name in reviewed.columns if name != label]
    matches = [
        (name, as_text(table[column]))
        for name, column in keys
        if column is not None and as_text(table[column]).is_unique
    ]
    row = find_column(ROW_NUMBER if "row" in table or ROW_NUMBER in reviewed else "row", reviewed.columns)
    if row is not None:
        matches.append((row, pd.Series(np.arange(1, len(table) + 1)).astype("str")))
    if label is None or not matches:
        raise InputError(
            "A file of labels needs a column named label, and one that identifies the rows: a column that the table "
            f"has too, with no repeats, or row, counted from 1. It has {listing(map(repr, reviewed.columns))}."
        )
    name, identifiers = matches[0]
    wanted = loosely(reviewed[name])
    offered = loosely(identifiers)
    positions = pd.Index(identifiers).get_indexer(as_text(reviewed[name]))
    if offered.is_unique:
        positions = np.where(positions < 0, pd.Index(offered).get_indexer(wanted), positions)
    if (positions < 0).any():
        raise InputError(f"The labels name rows that the table lacks: {name} {listing(reviewed[name][positions < 0])}.")
    return pd.Series(read_labels(reviewed[label], normal), table.index[positions])
