"""Columns of a DataFrame to the arrays that models take."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.stats.cells import Cells
from bayesad.tables.basis import Basis
from bayesad.tables.kinds.base import ColumnKind, Learning, Numbers, Readings
from bayesad.tables.kinds.oddness import Oddness
from bayesad.tables.kinds.registry import KINDS
from bayesad.tables.scaling import Scaling

MAX_SCALED_ROWS = 50_000


class Column(NamedTuple):
    """A column's position among the columns of its kind, among the coordinates, and among the codes if it has one."""

    name: Hashable
    kind: ColumnKind
    place: int
    coordinates: slice
    code: int | None


def _read(kinds: Sequence[ColumnKind], table: pd.DataFrame, quietly: bool) -> Readings:
    """Read the columns of every kind, and join the results side by side."""
    if not kinds:
        return Readings.of_values(np.empty((len(table), 0)))
    by_kind = [kind.read(table[list(kind.needed)], quietly) for kind in kinds]
    return by_kind[0] if len(by_kind) == 1 else Readings(*map(np.hstack, zip(*by_kind, strict=True)))


@dataclass(frozen=True)
class Encoding:
    """The conversion of some columns to `Cells`: each kind reads its columns, and all coordinates are then scaled."""

    kinds: tuple[ColumnKind, ...]
    scaling: Scaling

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        roles: Mapping[Hashable, str],
        transform: bool,
        is_context: bool,
        context: Cells | None = None,
        find_codes: bool = False,
        learning: Learning | None = None,
    ) -> Self:
        """Learn to encode the columns that `roles` names, which keep its order within each kind."""
        by_kind = {kind: [name for name in roles if roles[name] == role] for role, kind in KINDS.items()}
        kinds = tuple(
            kind.fit(table[names], is_context).learnt(table, learning or Learning())
            for kind, names in by_kind.items()
            if names
        )
        if find_codes:
            kinds = tuple(kind.with_codes(table[list(kind.names)]) for kind in kinds)
        values, censoring, _ = _read([kind for kind in kinds if kind.parts], table, quietly=True)
        if (empty := np.isnan(values).all(axis=0)).any():
            name = [name for kind in kinds for name in kind.names for _ in kind.parts][empty.argmax()]
            raise InputError(f"Column {name!r} holds no number. Give it another role, or ignore it.")
        # The scales are fitted on a sample. Each coordinate's first filled row is added, so that none is empty in it.
        sample = np.random.default_rng(0).permutation(len(table))[:MAX_SCALED_ROWS]
        rows = np.union1d(sample, np.isnan(values).argmin(axis=0))
        design = Basis.fit(context).design(context[rows])[0] if context else None
        encoding = cls(kinds, Scaling.fit(values[rows], censoring[rows], transform, design))
        return cls(kinds, encoding.scaling.unchanged_at(encoding.one_sided))

    @classmethod
    def of_numbers(cls, names: Iterable[Hashable], scaling: Scaling) -> Self:
        return cls((Numbers(tuple(names)),), scaling)

    @cached_property
    def columns(self) -> list[Column]:
        columns = []
        start = 0
        n_codes = 0
        for kind in self.kinds:
            for place, name in enumerate(kind.names):
                coordinates = slice(start, start + len(kind.parts))
                columns.append(Column(name, kind, place, coordinates, code=None if kind.parts else n_codes))
                start += len(kind.parts)
                if not kind.parts:
                    n_codes += 1
        return columns

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def codes(self) -> dict[Hashable, float]:
        """The value that is read as missing, for each column that has one."""
        return {
            kind.names[place]: code
            for kind in self.kinds
            if isinstance(kind, Numbers)
            for place, code in kind.codes.items()
        }

    @cached_property
    def continuous(self) -> tuple[Hashable, ...]:
        """The columns that give coordinates."""
        return tuple(column.name for column in self.columns if column.code is None)

    @cached_property
    def owners(self) -> list[Column]:
        """The column of each coordinate."""
        return [column for column in self.columns for _ in column.kind.parts]

    @cached_property
    def one_sided(self) -> np.ndarray:
        """A mask of the oddness scores of texts, events and photographs, of which only high values are evidence."""
        return np.array([isinstance(column.kind, Oddness) for column in self.owners], bool)

    @cached_property
    def coordinates(self) -> tuple[Hashable, ...]:
        """A label for each coordinate. A plain number's is its column's name."""
        return tuple(
            f"{column.name} ({part})" if part else column.name for column in self.columns for part in column.kind.parts
        )

    def encode(self, table: pd.DataFrame, quietly: bool = False) -> tuple[Cells, np.ndarray]:
        """Return the scaled cells, and the (n, d) coordinates in their original units."""
        values, censoring, codes = _read(self.kinds, table, quietly)
        n_levels = tuple(size for kind in self.kinds for size in kind.n_levels)
        return Cells(self.scaling.forward(values), censoring, codes, steps=self.scaling.step, n_levels=n_levels), values
