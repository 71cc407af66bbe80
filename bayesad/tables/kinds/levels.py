"""The levels of a category, whatever their spelling."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.files.parsing.numbers import as_text, is_empty
from bayesad.records import saved_as
from bayesad.tables.kinds.fingerprints import Fingerprints, numbered


def distinct_levels(column: pd.Series) -> list[str]:
    """Return each level of a column as it was first written."""
    text = as_text(column)
    keys = level_keys(text)
    return text[~keys.duplicated() & keys.notna()].tolist()


def positions_among(levels: Iterable[str], column: pd.Series) -> np.ndarray:
    """Return each cell's position among some distinct levels, or -1 if it is none of them."""
    known = pd.Index(level_keys(pd.Series(list(levels), dtype="str")))
    return known.get_indexer(level_keys(as_text(column)))


def level_keys(text: pd.Series) -> pd.Series:
    """Normalise text, so that spellings which differ in case, spacing or Unicode form, or as 2 and 2.0, are equal."""
    keys = text.str.normalize("NFKC").str.lower().str.replace(r"\s+", " ", regex=True)
    return keys.str.replace(r"^0*(\d+)(?:\.0+)?$", r"\1", regex=True).mask(is_empty(text))


@saved_as("levels")
@dataclass(frozen=True)
class Levels:
    """The levels of a category.

    Those that one row alone had could identify it, so they are only counted, in `n_single`. Levels that were saved
    without consent are known by their `fingerprints`, and their `names` are stand-ins.
    """

    names: tuple[str, ...]
    n_single: int
    fingerprints: Fingerprints | None = None

    @classmethod
    def fit(cls, column: pd.Series, most: int) -> Self:
        spellings = as_text(column).value_counts(sort=False)
        keys = level_keys(spellings.index.to_series()).to_numpy()
        counts = spellings.groupby(keys, sort=False).sum()
        if len(counts) > most:
            raise InputError(
                f"Column {column.name!r} has {len(counts):,} different levels, and the limit here is {most:,}. "
                "Merge rare levels, or ignore the column."
            )
        commonest = spellings.groupby(keys, sort=False).idxmax()
        return cls(names=tuple(commonest[counts > 1]), n_single=int((counts == 1).sum()))

    def _keys(self) -> pd.Series:
        return level_keys(pd.Series(self.names, dtype="str"))

    def sealed(self, noun: str = "level") -> Self:
        """Return a copy that holds fingerprints and stand-ins in place of the levels' text."""
        if self.fingerprints:
            return replace(self, names=self.fingerprints.stand_ins)
        fingerprints = Fingerprints.of(self._keys(), numbered(noun, self.names))
        return replace(self, names=fingerprints.stand_ins, fingerprints=fingerprints)

    def named_by(self, column: pd.Series) -> Self:
        """Return a copy in which each sealed level that the column has is named by its commonest spelling there."""
        if not self.fingerprints:
            return self
        spellings = as_text(column).value_counts().index.to_series()
        return replace(self, names=self.fingerprints.named(self.names, spellings.tolist(), level_keys(spellings)))

    def positions(self, keys: Iterable[str]) -> np.ndarray:
        """Return the position of each of some `level_keys` among the levels, or -1 if it is unknown."""
        if self.fingerprints:
            return pd.Index(self.fingerprints.digests).get_indexer(self.fingerprints.taken_of(keys))
        return pd.Index(self._keys()).get_indexer(keys)

    def codes(self, column: pd.Series) -> np.ndarray:
        """Return the position of each cell's level: one past the last if it is unknown, and -1 for an empty cell."""
        places, spellings = pd.factorize(as_text(column))
        keys = level_keys(spellings.to_series())
        known = self.positions(keys)
        codes = np.where(known < 0, len(self.names), known)
        return np.where(keys.isna(), -1, codes)[places]
