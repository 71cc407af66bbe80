"""Misspelt levels: a rare spelling that is one keystroke away from a commoner level.

Real levels are often that close too, as "Stage I" and "Stage II" are. The odds come from a logistic regression, which
tests/benchmarks/proofreading.py fits to the levels of real tables with planted misspellings.
"""

import re
from collections.abc import Iterator, Mapping
from string import ascii_lowercase

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad.files.parsing.numbers import as_text
from bayesad.posterior.cells.causes import NAMED
from bayesad.posterior.proofreading.misentries import Misentries
from bayesad.tables.kinds.levels import Levels, level_keys

# Only this many spellings are tried, the rarest first, and only those of these lengths.
TRIED = (200, 3, 40)
MISSPELT = "seems to be misspelt"


def edits(key: str) -> Iterator[tuple[str, int]]:
    """Yield each text that is one keystroke from a key, and where it differs. Digits are never changed."""
    letters = sorted({*ascii_lowercase, *filter(str.isalpha, key), " ", "-"})
    for place in range(len(key) + 1):
        head = key[:place]
        tail = key[place:]
        yield from ((head + letter + tail, place) for letter in letters)
        if tail and not tail[0].isdigit():
            yield from ((head + letter + tail[1:], place) for letter in ["", *letters] if letter != tail[0])
            if tail[1:2].isalpha() and tail[0] != tail[1]:
                yield head + tail[1] + tail[0] + tail[2:], place


def _length_of_word(key: str, place: int) -> int:
    words = re.finditer(r"[^\W\d_]+", key)
    return max((len(word[0]) for word in words if word.start() <= place <= word.end()), default=0)


def near_levels(counts: pd.Series, levels: Levels) -> pd.DataFrame:
    """Pair each spelling with the known levels that it may stand for, and give the regression's features.

    `counts` has the rows of each of a column's `level_keys`. The result is indexed by spelling and level.
    """
    most, shortest, longest = TRIED
    tried = [key for key in counts.sort_values(kind="stable").index if shortest <= len(key) <= longest][:most]
    pairs = pd.DataFrame([(key, *edit) for key in tried for edit in edits(key)], columns=["key", "level", "place"])
    pairs = pairs[levels.positions(pairs["level"]) >= 0].drop_duplicates(["key", "level"])
    # A word of one or two letters is a code, as in "Type B".
    lengths = [list(map(_length_of_word, pairs[side], pairs["place"])) for side in ("key", "level")]
    word_lengths = np.min(lengths, axis=0)
    own = counts[pairs["key"]].to_numpy()
    # A level that was known in fitting had two rows at least.
    others = counts.reindex(pairs["level"], fill_value=0).clip(lower=2).to_numpy()
    is_known = levels.positions(pairs["key"]) >= 0
    is_rarer = ~is_known | (own <= others / 4)
    n_close = pairs["key"][is_known & ~is_rarer].nunique()
    features = {
        "intercept": 1.0,
        "own rows": np.log(own),
        "many own rows": np.log(np.maximum(own / 3, 1)),
        "first letter": pairs["place"] == 0,
        "level's rows": np.log(others),
        "word's length": np.log1p(word_lengths),
        "same length": pairs["key"].map(len) == pairs["level"].map(len),
        "close levels": n_close / max(len(levels.names), 1),
        "any close level": n_close > 0,
        "levels": np.log(max(len(levels.names), 1)),
    }
    return pd.DataFrame(features, pairs.index, dtype=float).set_axis(pd.MultiIndex.from_frame(pairs.iloc[:, :2]))[
        is_rarer & (word_lengths >= shortest)
    ]


def misspelt(column: pd.Series, levels: Levels, weights: Mapping[str, float]) -> Misentries:
    """List the cells whose spelling may stand for one of the known `levels`."""
    codes, spellings = pd.factorize(as_text(column))
    written = pd.DataFrame({"key": level_keys(pd.Series(spellings)), "text": spellings, "rows": np.bincount(codes)})
    features = near_levels(written.groupby("key")["rows"].sum(), levels)
    if features.empty:
        return Misentries.of_column(column.name, np.arange(0), np.empty(0), MISSPELT, [])
    odds = np.exp(features @ pd.Series(weights)).rename("odds").reset_index().sort_values("odds")
    by_key = odds.groupby("key").agg(total=("odds", "sum"), best=("odds", "last"), level=("level", "last"))
    commonest = written.sort_values("rows", kind="stable").groupby("key")["text"].last()
    by_key["suggested"] = by_key["level"].map(lambda key: commonest.get(key, key))
    by_key["suggested"] = by_key["suggested"].where(by_key["best"] > NAMED * by_key["total"]).astype(object)
    places = by_key.index.get_indexer(written["key"])[codes]
    rows = np.flatnonzero(places >= 0)
    found = by_key.iloc[places[rows]]
    probability = expit(np.log(found["total"].to_numpy(float)))
    return Misentries.of_column(column.name, rows, probability, MISSPELT, found["suggested"])
