"""The shape of a table beyond its columns' roles: entities, a long form, and what experts declare."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.files.frames import require_columns
from bayesad.files.parsing import names
from bayesad.files.parsing.numbers import read_numbers
from bayesad.records import saved_as
from bayesad.tables.declared import Codes, Declared
from bayesad.tables.kinds.angles import is_angle
from bayesad.tables.kinds.base import Learning
from bayesad.tables.panel.entities import MAX_TRIED_COLUMNS, Entities, repeating_keys
from bayesad.tables.panel.long import LongForm, numbers_of
from bayesad.tables.roles import Assigned, GivenRoles
from bayesad.tables.rules import RuleSource
from bayesad.tables.semantic_roles import semantic_roles

MAX_TRIED_TESTS = 20


@saved_as("structure")
@dataclass(frozen=True)
class Structure:
    """`hints` name the options that the fitted table might have wanted."""

    declared: Declared = field(default_factory=Declared)
    entities: Entities | None = None
    long: LongForm | None = None
    hints: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.declared or self.entities or self.long)

    def masked(self, table: pd.DataFrame) -> pd.DataFrame:
        return self.declared.masked(table, self.long)

    def breaches(self, masked: pd.DataFrame) -> np.ndarray:
        return self.declared.breaches(masked, self.long)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that would give this structure again."""
        entity = self.entities and self.entities.column
        long = self.long and self.long.columns
        return self.declared.settings | {"entity": entity if self.entities else False, "long": long or False}

    def announcements(self) -> list[str]:
        lines = [self.long.describe()] if self.long else []
        if own := self.entities:
            order = "" if own.time is None else f", in order of {own.time}"
            lines.append(f"Each row is judged against all rows, and against the others with its {own.column}{order}.")
        return lines


@dataclass(frozen=True)
class Shaping:
    """What the user said of a table's shape. None leaves a thing to be recognised, and False rules it out."""

    given: GivenRoles
    entity: Any = False
    long: Any = False
    missing: Codes = None
    rules: RuleSource = None
    guesses_angles: bool = False
    learning: Learning | None = None
    compresses: bool = False

    def _long_form(self, table: pd.DataFrame) -> tuple[LongForm | None, list[str]]:
        free = [name for name in table if name not in self.given.context and self.given.roles.get(name) != "ignored"]
        if self.long is not None:
            return None if self.long is False else LongForm.given(table, self.long, free), []
        if not (possible := LongForm.possible([name for name in free if name != self.entity])):
            return None, []
        roles = {
            name: "context" if name in self.given.context else own for name, (own, _) in self.given.of(table).items()
        }
        if evident := [own for own in possible if own.test not in self.given.roles and own.is_evident(table, roles)]:
            return evident[0], []
        return None, [
            f"If each row is one result, with its test in {own.test}, give long=({own.test!r}, {own.value!r}) or "
            f"--long {own.test},{own.value}."
            for own in possible
            if 1 < table[own.test].nunique() < len(table) / 3
        ][:1]

    def _entities(
        self, table: pd.DataFrame, assigned: Assigned, long: LongForm | None
    ) -> tuple[Entities | None, list[str]]:
        roles = {name: "context" if name in self.given.context else role for name, (role, _) in assigned.items()}
        others = table.drop(columns=list(long.columns)) if long else table
        if self.entity is not None:
            return None if self.entity is False else Entities.given(others, self.entity, roles, bool(long)), []
        # A column that the user calls a number or a category is to be judged.
        judged = [name for name, role in self.given.roles.items() if role != "identifier" and name in others]
        if not (keys := repeating_keys(others.drop(columns=judged), roles)):
            return None, []
        if long:
            values = long.spread_out(table, numbers_of(table[long.value])[0], MAX_TRIED_TESTS)
        else:
            numbers = [name for name in table if roles[name] == "number"][:MAX_TRIED_COLUMNS]
            values = pd.DataFrame(read_numbers(table[numbers], quietly=True)[0], columns=pd.Index(numbers, object))
        if found := Entities.evident(others, keys, values, roles, bool(long)):
            return found, []
        name = max(keys, key=lambda own: names.is_entity(own) or names.is_personal(own))
        hint = (
            f"{name} repeats. To judge each row against the others with its {name}, give entity={name!r} or --entity."
        )
        return None, [hint] * (not long or names.is_entity(name))

    def of(self, table: pd.DataFrame) -> tuple[Structure, Assigned, pd.DataFrame]:
        """The structure, each column's role, and the table with its missing codes as empty cells."""
        long, hints = self._long_form(table)
        declared = Declared.of(table, self.missing, self.rules, long)
        table = declared.masked(table, long)
        assigned = self.given.of(table)
        for name, (role, _) in assigned.items() if self.guesses_angles and not long else ():
            if role == "number" and name not in self.given.roles and is_angle(name, table[name]):
                assigned[name] = "angle", ""
        if self.learning and not long:
            entity = require_columns([self.entity], table.columns, "entity")[0] if self.entity else None
            learning = self.learning._replace(entity=entity, roles={name: own[0] for name, own in assigned.items()})
            assigned |= semantic_roles(table, assigned, self.given, learning, self.compresses)
        entities, more_hints = self._entities(table, assigned, long)
        if entities:
            if entities.column in self.given.context:
                raise InputError(f"Column {entities.column!r} is given as context and as the entity. Choose one.")
            assigned[entities.column] = "identifier", "the entity"
            if entities.time is not None:
                assigned[entities.time] = "timestamp", "orders an entity's rows"
            # New entities come from new sites, and that is no anomaly.
            for name in filter(names.is_site, assigned):
                if assigned[name][0] == "category" and name not in [*self.given.context, *self.given.roles]:
                    assigned[name] = "identifier", "groups the entities"
        if long:
            usable = [name for name, (role, _) in assigned.items() if role != "ignored" and not names.is_result(name)]
            long = long.with_specimens(table, usable, entities and entities.column)
            for name, (role, _) in assigned.items():
                if role in ("number", "category") and name not in self.given.context:
                    assigned[name] = "carried", ""
            assigned |= zip(long.columns, [("test", ""), ("number", "judged by test"), ("unit", "")], strict=False)
        return Structure(declared, entities, long, (*hints, *more_hints)), assigned, table
