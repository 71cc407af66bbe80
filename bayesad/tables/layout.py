"""The roles of a table's columns, kept so that later tables are read the same way."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, listing, warn
from bayesad.files.frames import BY_POSITION, find_column, is_unnamed
from bayesad.files.parsing.conversion import Conventions
from bayesad.files.parsing.numbers import MAX_VALUE, read_numbers
from bayesad.records import saved_as
from bayesad.stats.cells import Cells
from bayesad.tables.encoding import Encoding
from bayesad.tables.kinds.base import Categories, Learning, Numbers
from bayesad.tables.kinds.levels import Levels
from bayesad.tables.kinds.registry import KINDS
from bayesad.tables.roles import GivenRoles
from bayesad.tables.scaling import Scaling
from bayesad.tables.structure import Shaping, Structure


@saved_as("layout")
@dataclass(frozen=True)
class Layout:
    """Every column's name, role and the grounds for it, and the encodings of the judged and the context columns."""

    names: tuple[Hashable, ...]
    roles: tuple[str, ...]
    grounds: tuple[str, ...]
    judged: Encoding
    context: Encoding | None
    image_shape: tuple[int, ...] = ()
    conventions: Conventions = field(default_factory=Conventions)
    structure: Structure = field(default_factory=Structure)

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        context: Iterable[Hashable] = (),
        ignore: Iterable[Hashable] = (),
        roles: Mapping[Hashable, str] | None = None,
        transform: bool = True,
        sort: bool = True,
    ) -> Self:
        """Learn the layout of a table whose rows are unrelated, with no entities and no long form."""
        return cls.shaped(table, Shaping(GivenRoles.read(table.columns, context, ignore, roles)), transform, sort)

    @classmethod
    def shaped(
        cls, table: pd.DataFrame, shaping: Shaping, transform: bool, sort: bool = True, find_codes: bool = False
    ) -> Self:
        """Learn the layout of a table that may have entities, a long form, rules or missing-value codes.

        Rows that break a rule are left out. `sort` puts the columns in order of name, so that their order in the table
        cannot change any result.
        """
        conventions = Conventions.of(table)
        context = shaping.given.context
        structure, assigned, table = shaping.of(table)
        breaches = structure.breaches(table)
        if breaches.any():
            table = table[~structure.declared.broken_rows(breaches)]
        roles = {name: role for name, (role, _) in assigned.items()}
        names = list(roles)
        if sort and not is_unnamed(assigned):
            names.sort(key=lambda name: str(name).casefold())
        context_roles = {name: roles[name] for name in names if name in context}
        context_encoding = Encoding.fit(table, context_roles, transform=False, is_context=True, find_codes=find_codes)
        if structure.long:
            judged = Encoding.of_numbers([structure.long.value], Scaling.linear(np.zeros(1), 1))
        else:
            context_cells = context_encoding.encode(table, quietly=True)[0] if context else None
            other_roles = {name: roles[name] for name in names if name not in context}
            entity = structure.entities and structure.entities.column
            learning = (shaping.learning or Learning())._replace(entity=entity, roles=roles)
            judged = Encoding.fit(
                table,
                other_roles,
                transform,
                is_context=False,
                context=context_cells,
                find_codes=find_codes,
                learning=learning,
            )
        stated_roles = {name: "context" if name in context else role for name, role in roles.items()}
        if not judged.names:
            listed = listing(f"{name!r} is {role}" for name, role in stated_roles.items())
            raise InputError(f"No column is left to judge: {listed}. Give a column one of the roles {listing(KINDS)}.")
        return cls(
            names=tuple(assigned),
            roles=tuple(stated_roles.values()),
            grounds=tuple(why for _, why in assigned.values()),
            judged=judged,
            context=context_encoding if context else None,
            conventions=conventions,
            structure=structure,
        )

    @classmethod
    def of_images(cls, table: pd.DataFrame, shape: tuple[int, ...]) -> Self:
        """Learn the layout of a table of pixels.

        Pixels share one scale, since one that is nearly always dark must not count for more than the others.
        """
        names = tuple(table.columns)
        values, _ = read_numbers(table)
        centre = np.nan_to_num(table.mean().to_numpy(float))
        scaling = Scaling.linear(centre, float(np.nanstd(values - centre)) or 1.0)
        grounds = (f"pixel of a {' × '.join(map(str, shape))} image",) * len(names)
        roles = (Numbers.role,) * len(names)
        return cls(names, roles, grounds, judged=Encoding.of_numbers(names, scaling), context=None, image_shape=shape)

    @property
    def needed(self) -> tuple[Hashable, ...]:
        """The columns that every table must have."""
        structure = self.structure
        entities = self.structure.entities
        needed = [
            *self.judged.names,
            *(name for kind in self.judged.kinds for name in kind.needed),
            *(self.context.names if self.context else ()),
            *(structure.long.columns if structure.long else ()),
        ]
        needed += [name for name in structure.declared.ruled if name in self.names]
        if entities and entities.is_given:
            needed.append(entities.column)
        return tuple(dict.fromkeys(needed))

    @property
    def time_column(self) -> Hashable | None:
        """The first timestamp column, if there is one."""
        return next((name for name, role in zip(self.names, self.roles, strict=True) if role == "timestamp"), None)

    def require_numbers(self, owner: str, remedy: str = "") -> Self:
        """Check the layout for an estimator that takes only numbers: fail if it has none, and warn of categories."""
        if not self.judged.continuous:
            raise InputError(
                f"{owner} needs a numeric column, and the table has none. For categories alone, use Detector."
            )
        if others := [column.name for column in self.judged.columns if column.code is not None]:
            warn(f"{owner} takes numbers only, and left out {listing(others)}. {remedy}".strip())
        return self

    def without_categories(self) -> Self:
        """Return a copy in which the judged categories are only carried along, and their levels are dropped."""
        judged = replace(self.judged, kinds=tuple(kind for kind in self.judged.kinds if kind.parts))
        dropped = set(self.judged.names) - set(judged.names)
        grounds = tuple(
            "not numbers" if name in dropped else why for name, why in zip(self.names, self.grounds, strict=True)
        )
        roles = tuple(
            "identifier" if name in dropped else role for name, role in zip(self.names, self.roles, strict=True)
        )
        return replace(self, judged=judged, roles=roles, grounds=grounds)

    def with_levels(self, change: Callable[[Hashable, Levels], Levels]) -> Self:
        """Return a copy in which each category's levels are replaced by `change(name, levels)`."""

        def changed(encoding: Encoding) -> Encoding:
            kinds = (
                replace(kind, levels=tuple(map(change, kind.names, kind.levels)))
                if isinstance(kind, Categories)
                else kind
                for kind in encoding.kinds
            )
            return replace(encoding, kinds=tuple(kinds))

        return replace(self, judged=changed(self.judged), context=self.context and changed(self.context))

    def label(self, name: Hashable) -> str:
        """Return a column's name as it appears in a sentence."""
        return f"column {name}" if isinstance(name, int) else str(name)

    def settings(self, roles: Mapping[Hashable, str] | None, seed: object) -> dict[str, object]:
        """Return the estimator's parameters that may have been given in other forms, as plain values to save."""
        roles_by_name = dict(zip(self.names, self.roles, strict=True))
        return {
            "context": tuple(name for name, role in roles_by_name.items() if role == "context"),
            "ignore": tuple(name for name, role in roles_by_name.items() if role == "ignored"),
            **self.structure.settings,
            "roles": dict(roles) if roles else None,
            "random_state": seed if isinstance(seed, Integral) else None,
        }

    def align(self, table: pd.DataFrame, owner: str = "the model") -> pd.DataFrame:
        """Return the table with the needed columns under their fitted names. Unnamed columns match by position."""
        lacks_some = any(name not in table for name in self.needed)
        if table.attrs.get(BY_POSITION) or (lacks_some and (is_unnamed(table.columns) or is_unnamed(self.names))):
            if table.shape[1] != len(self.names):
                raise InputError(
                    f"X has {table.shape[1]} features, but {owner} is expecting {len(self.names)} features as input. "
                    "Give the columns that it was fitted on. Reshape your data with X.reshape(1, -1) if it is one row."
                )
            return table.set_axis(pd.Index(self.names, tupleize_cols=False), axis=1)
        matches = {name: find_column(name, table.columns) for name in self.needed}
        if absent := [name for name, column in matches.items() if column is None]:
            raise InputError(
                f"The table lacks {listing(map(repr, absent))}, which the model was fitted on. Its columns are "
                f"{listing(map(repr, table.columns))}. Add what is absent; a column may be left empty."
            )
        renamed = {column: name for name, column in matches.items() if column != name}
        return self._on_fitted_scale(table.rename(columns=renamed) if renamed else table)

    def _on_fitted_scale(self, table: pd.DataFrame) -> pd.DataFrame:
        """Convert between per cent and fractions, where only one of this table and the fitted one has % signs.

        40% is read as 40, but a file without the sign may have 40 or 0.4. A column is converted if that brings its
        median size nearer to the fitted one.
        """
        if "conventions" not in table.attrs:
            return table
        in_per_cent = {find_column(name, table.columns) for name in Conventions.of(table).per_cent}
        for name in in_per_cent ^ set(self.conventions.per_cent):
            for encoding in filter(None, [self.judged, self.context]):
                if name not in encoding.coordinates or self.structure.long:
                    continue
                j = encoding.coordinates.index(name)
                fitted_size = abs(encoding.scaling.centre[j]) or encoding.scaling.scale[j]
                values = read_numbers(table[[name]], quietly=True)[0][:, 0]
                factor = 0.01 if name in in_per_cent else 100
                size = pd.Series(np.abs(values[values != 0])).median()
                if fitted_size and abs(np.log(size * factor / fitted_size)) < abs(np.log(size / fitted_size)):
                    warn(f"{self.label(name)} is in per cent in one table and in fractions in the other: converted.")
                    table = table.copy(deep=False)
                    table[name] = values * 100 if factor > 1 else values / 100
        return table

    @cached_property
    def _plain_places(self) -> np.ndarray | None:
        """The judged columns' positions in the table if all are plain numbers that need only scaling, or else None."""
        is_plain = not self.context and self.judged.coordinates == self.judged.names and not self.judged.codes
        is_plain &= not self.judged.one_sided.any()
        places = {name: place for place, name in enumerate(self.names)}
        return np.array([places[name] for name in self.judged.names]) if is_plain and not self.structure else None

    def plain_rows(self, table: object) -> np.ndarray | None:
        """Return the table as an array if it is all numbers in the fitted order, or else None.

        This is a fast path that spares the overhead of pandas.
        """
        if isinstance(table, pd.DataFrame) and tuple(table.columns.tolist()) == self.names:
            table = table.to_numpy() if len(table) < 100 or all(dtype.kind in "iuf" for dtype in table.dtypes) else None
        if self._plain_places is None or type(table) is not np.ndarray or table.shape[1:] != (len(self.names),):
            return None
        if table.dtype.kind not in "iuf" or not len(table):
            return None
        low = float(np.fmin.reduce(table, axis=None))
        high = float(np.fmax.reduce(table, axis=None))
        return table if -MAX_VALUE <= low <= high <= MAX_VALUE else None

    def encode_plain(self, rows: np.ndarray) -> tuple[Cells, np.ndarray]:
        """Do what `encode` does, for an array from `plain_rows`."""
        assert self._plain_places is not None
        values = rows.take(self._plain_places, axis=1).astype(float, copy=False)
        scaling = self.judged.scaling
        return Cells.of_numbers(scaling.forward(values), steps=scaling.step), values

    def encode(self, aligned: pd.DataFrame, quietly: bool = False) -> tuple[Cells, np.ndarray]:
        """Return the cells of an aligned table, and its judged numbers in their original units."""
        aligned = self.structure.masked(aligned)
        cells, values = self.judged.encode(aligned, quietly)
        if self.context:
            cells = replace(cells, context=self.context.encode(aligned, quietly)[0])
        return cells, values

    def without_breaches(self, aligned: pd.DataFrame, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (n, rules) mask of broken rules, and `values` with NaN in the cells that those rules name."""
        breaches = self.structure.breaches(self.structure.masked(aligned))
        if not breaches.any():
            return breaches, values
        is_named = [
            [column.name in rule.columns.values() for column in self.judged.owners]
            for rule in self.structure.declared.rules
        ]
        return breaches, np.where(breaches @ np.array(is_named), np.nan, values)

    def describe(self) -> pd.DataFrame:
        """Return a table of each column's role, with a note on how it is used."""
        notes = dict(zip(self.names, self.grounds, strict=True))
        roles = dict(zip(self.names, self.roles, strict=True))
        scaling = self.judged.scaling
        for j, column in enumerate(self.judged.owners):
            if scaling.is_constant[column.coordinates].all():
                roles[column.name] = "constant"
                notes[column.name] = f"any value but {scaling.centre[j]:g} is an anomaly"
            elif scaling.bend[j] and len(column.kind.parts) == 1:
                notes[column.name] = "skewed, so judged on a log scale"
        for column in self.judged.columns + (self.context.columns if self.context else []):
            notes[column.name] = column.kind.note(column.place) or notes[column.name]
        index = pd.Index(self.names, name="column", tupleize_cols=False)
        return pd.DataFrame({"role": list(roles.values()), "note": list(notes.values())}, index)
