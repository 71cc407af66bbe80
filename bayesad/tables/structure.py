"""The shape of a table beyond its columns' roles: entities, a long form, and what experts declare."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.files.frames import require_columns
from bayesad.files.parsing import names
from bayesad.files.parsing.numbers import read_numbers
from bayesad.tables.declared import Codes, Declared
from bayesad.tables.kinds.angles import is_angle
from bayesad.tables.kinds.base import Learning
from bayesad.tables.panel.entities import MAX_TRIED_COLUMNS, Entities, repeating_keys
from bayesad.tables.panel.long import LongForm, numbers_of
from bayesad.tables.roles import Assigned, GivenRoles
from bayesad.tables.rules import RuleSource
from bayesad.tables.semantic_roles import semantic_roles

MAX_TRIED_TESTS = 20


@dataclass(frozen=True)
class Structure:
    """A table's declared codes and rules, its entities and its long form.

    `hints` are sentences that suggest options which the fitted table may have needed.
    """

    declared: Declared = field(default_factory=Declared)
    entities: Entities | None = None
    long: LongForm | None = None
    hints: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.declared or self.entities or self.long)

    @property
    def keys(self) -> tuple[Hashable, ...]:
        """The columns that are equal in all rows that are judged together: the entity's, or else a specimen's."""
        if self.entities:
            return (self.entities.column,)
        return self.long.specimen if self.long else ()

    def masked(self, table: pd.DataFrame) -> pd.DataFrame:
        return self.declared.masked(table, self.long)

    def breaches(self, masked: pd.DataFrame) -> np.ndarray:
        return self.declared.breaches(masked, self.long)

    @property
    def settings(self) -> dict[str, Any]:
        """The estimator's parameters that would give this structure again."""
        entity = self.entities and self.entities.column
        long = self.long and self.long.columns
        return self.declared.settings | {"entity": entity if self.entities else False, "long": long or False}

    def announcements(self) -> list[str]:
        """Return sentences that tell the user of a long form or of entities."""
        lines = [self.long.describe()] if self.long else []
        if self.entities:
            column = self.entities.column
            order = "" if self.entities.time is None else f", in order of {self.entities.time}"
            lines.append(f"Each row is judged against all rows, and against the others with its {column}{order}.")
        return lines


@dataclass(frozen=True)
class Shaping:
    """What the user said of a table's shape. For `entity` and `long`, None means detect it, and False rules it out."""

    given: GivenRoles
    entity: Any = False
    long: Any = False
    missing: Codes = None
    rules: RuleSource = None
    guesses_angles: bool = False
    learning: Learning | None = None
    compresses: bool = False

    def _with_context(self, assigned: Assigned) -> dict[Hashable, str]:
        """Return each column's role, with "context" for the context columns."""
        return {name: "context" if name in self.given.context else role for name, (role, _) in assigned.items()}

    def _long_form(self, table: pd.DataFrame) -> tuple[LongForm | None, list[str]]:
        """Return the long form, if it is given or evident, and a hint if it is only possible."""
        free = [name for name in table if name not in self.given.context and self.given.roles.get(name) != "ignored"]
        if self.long is False:
            return None, []
        if self.long is not None:
            return LongForm.given(table, self.long, free), []
        possible = LongForm.possible([name for name in free if name != self.entity])
        if not possible:
            return None, []
        roles = self._with_context(self.given.of(table))
        if evident := [
            form for form in possible if form.test not in self.given.roles and form.is_evident(table, roles)
        ]:
            return evident[0], []
        return None, [
            f"If each row is one result, with its test in {form.test}, give long=({form.test!r}, {form.value!r}) or "
            f"--long {form.test},{form.value}."
            for form in possible
            if 1 < table[form.test].nunique() < len(table) / 3
        ][:1]

    def _entities(
        self, table: pd.DataFrame, assigned: Assigned, long: LongForm | None
    ) -> tuple[Entities | None, list[str]]:
        """Return the entities, if they are given or evident, and a hint if a key merely repeats."""
        roles = self._with_context(assigned)
        others = table.drop(columns=list(long.columns)) if long else table
        if self.entity is False:
            return None, []
        if self.entity is not None:
            return Entities.given(others, self.entity, roles, bool(long)), []
        # A column that the user calls a number or a category is to be judged.
        judged = [name for name, role in self.given.roles.items() if role != "identifier" and name in others]
        keys = repeating_keys(others.drop(columns=judged), roles)
        if not keys:
            return None, []
        if long:
            values = long.spread_out(table, numbers_of(table[long.value])[0], MAX_TRIED_TESTS)
        else:
            numbers = [name for name in table if roles[name] == "number"][:MAX_TRIED_COLUMNS]
            values = pd.DataFrame(read_numbers(table[numbers], quietly=True)[0], columns=pd.Index(numbers, object))
        if entities := Entities.evident(others, keys, values, roles, bool(long)):
            return entities, []
        name = max(keys, key=lambda key: names.is_entity(key) or names.is_personal(key))
        hint = (
            f"{name} repeats. To judge each row against the others with its {name}, give entity={name!r} or --entity."
        )
        return None, ([hint] if not long or names.is_entity(name) else [])

    def of(self, table: pd.DataFrame) -> tuple[Structure, Assigned, pd.DataFrame]:
        """Return the structure, each column's role, and the table with its missing-value codes as empty cells."""
        long, hints = self._long_form(table)
        declared = Declared.of(table, self.missing, self.rules, long)
        table = declared.masked(table, long)
        assigned = self.given.of(table)
        if not long:
            self._assign_special_kinds(table, assigned)
        entities, entity_hints = self._entities(table, assigned, long)
        if entities:
            self._assign_entity_roles(table, assigned, entities)
        if long:
            usable = [name for name, (role, _) in assigned.items() if role != "ignored" and not names.is_result(name)]
            long = long.with_specimens(table, usable, entities and entities.column)
            self._assign_long_roles(assigned, long)
        return Structure(declared, entities, long, (*hints, *entity_hints)), assigned, table

    def _assign_special_kinds(self, table: pd.DataFrame, assigned: Assigned) -> None:
        """Mark the columns of angles, texts, events and photographs in `assigned`."""
        if self.guesses_angles:
            for name, (role, _) in assigned.items():
                if role == "number" and name not in self.given.roles and is_angle(name, table[name]):
                    assigned[name] = "angle", ""
        if self.learning:
            # A column may be named 0, which equals False.
            is_named = self.entity is not None and self.entity is not False
            entity = require_columns([self.entity], table.columns, "entity")[0] if is_named else None
            roles = {name: role for name, (role, _) in assigned.items()}
            learning = self.learning._replace(entity=entity, roles=roles)
            assigned |= semantic_roles(table, assigned, self.given, learning, self.compresses)

    def _assign_entity_roles(self, table: pd.DataFrame, assigned: Assigned, entities: Entities) -> None:
        """Mark the columns of the entity, its time and its site in `assigned`, so that they are not judged."""
        if entities.column in self.given.context:
            raise InputError(f"Column {entities.column!r} is given as context and as the entity. Choose one.")
        assigned[entities.column] = "identifier", "the entity"
        if entities.time is not None:
            assigned[entities.time] = "timestamp", "orders an entity's rows"
        for name in [name for name in assigned if name not in [*self.given.context, *self.given.roles]]:
            # New entities come from new sites, and that is no anomaly.
            if assigned[name][0] == "category" and names.is_site(name):
                assigned[name] = "identifier", "groups the entities"
            elif assigned[name][0] == "number" and names.is_counter(name) and entities.are_numbered_by(table, name):
                assigned[name] = "identifier", "numbers an entity's rows"

    def _assign_long_roles(self, assigned: Assigned, long: LongForm) -> None:
        """Mark the columns of a long table in `assigned`. Only its values are judged."""
        for name, (role, _) in assigned.items():
            if role in ("number", "category") and name not in self.given.context:
                assigned[name] = "carried", ""
        assigned |= zip(long.columns, [("test", ""), ("number", "judged by test"), ("unit", "")], strict=False)
