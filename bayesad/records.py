"""A fitted object as a few flat records of named entries, and back.

A class that is marked `@saved_as` is one record. The plain dataclasses and named tuples inside it are not seen in a
file: their fields become entries of that record, under dotted names. store/schema.toml fixes the kinds of record and
the names of their entries, so classes can be renamed, split and merged without a change of format.
"""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from importlib.resources import files
from inspect import isabstract
from itertools import count, takewhile
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from bayesad.errors import InputError

type Entries = dict[str, Any]


@dataclass
class Record:
    """What a file says of one object. An entry is an array, a plain value, a tuple, a dictionary or another record."""

    kind: str
    entries: Entries


class _Binding(NamedTuple):
    kind: str
    record_class: type
    entry_names: Mapping[str, str]


class _Field(NamedTuple):
    """A field of a class. If it holds a part of the same record, or a tuple of parts, `part_class` is their class."""

    name: str
    part_class: type | None
    is_tuple: bool
    is_optional: bool


_TYPES: dict[str, Any] = {
    "array": np.ndarray,
    "number": int | float,
    "bool": bool,
    "text": str,
    "list": tuple,
    "mapping": dict,
    "record": Record,
    "any": object,
}
_BY_KIND: dict[str, _Binding] = {}
_BY_CLASS: dict[type, _Binding] = {}


def saved_as[T: type](kind: str, entry_names: Mapping[str, str] | None = None) -> Callable[[T], T]:
    """Bind a dataclass or named tuple to a kind of record.

    An entry's name is the dotted path of its attribute, unless `entry_names` maps that path, or the path of a part
    that holds it, to another. So a field that moves in the code keeps its name in the file by one more line there.
    """

    def bind(record_class: T) -> T:
        _BY_KIND[kind] = _BY_CLASS[record_class] = _Binding(kind, record_class, entry_names or {})
        return record_class

    return bind


@cache
def schema() -> dict[str, dict[str, str]]:
    """Return the type of each entry of each kind of record. A star in a name stands for a position in a tuple."""
    tables = tomllib.loads(files("bayesad.store").joinpath("schema.toml").read_text("utf-8"))
    types: dict[str, dict[str, str]] = {kind: {} for kind in tables}
    for kind, table in tables.items():
        for key, value in table.items():
            if isinstance(value, dict):
                texts = {f"{prefix}.{name}": text for prefix in key.split("|") for name, text in value.items()}
            else:
                texts = {key: value}
            types[kind] |= {name: text.partition(":")[0] for name, text in texts.items()}
    return types


def declared_type(kind: str, entry: str) -> str | None:
    """Return the type that the schema gives an entry, or None if it has no such entry."""
    return schema()[kind].get(re.sub(r"\.\d+\.", ".*.", entry))


def _checked(record: Record) -> Record:
    for name, value in record.entries.items():
        declared = declared_type(record.kind, name)
        if declared is None:
            raise TypeError(f"schema.toml has no entry {name} in {record.kind}.")
        if not (isinstance(value, _TYPES[declared.rstrip("?")]) or (value is None and declared.endswith("?"))):
            raise TypeError(f"{name} of {record.kind} is a {type(value).__name__}, and schema.toml says {declared}.")
    return record


def _is_part_class(hint: Any) -> bool:
    has_fields = isinstance(hint, type) and (is_dataclass(hint) or hasattr(hint, "_fields"))
    # An abstract class stands for the variants of a record, as that of the kinds of column does.
    return has_fields and not isabstract(hint) and hint not in _BY_CLASS


@cache
def _fields_of(owner: Any) -> list[_Field]:
    """The annotations say which fields hold parts, so that a file never names a class."""
    hints = get_type_hints(owner)
    found = []
    for name in getattr(owner, "_fields", None) or [field.name for field in fields(owner)]:
        hint = hints[name]
        options = get_args(hint) if get_origin(hint) in (UnionType, Union) else (hint,)
        is_tuple = get_origin(options[0]) is tuple
        held = get_args(options[0])[0] if is_tuple else options[0]
        found.append(_Field(name, held if _is_part_class(held) else None, is_tuple, NoneType in options))
    return found


class _Place(NamedTuple):
    """Where a value lies in its record: by attributes in the code, and by its entry's name in a file."""

    entry_names: Mapping[str, str]
    attribute: str = ""
    entry: str = ""

    def child(self, name: str | int) -> "_Place":
        attribute = f"{self.attribute}.{name}".lstrip(".")
        entry = self.entry_names.get(attribute, f"{self.entry}.{name}".lstrip("."))
        return _Place(self.entry_names, attribute, entry)


def _flattened(owner: Any, place: _Place) -> Iterator[tuple[str, Any]]:
    for field in _fields_of(owner.__class__):
        value = getattr(owner, field.name)
        child = place.child(field.name)
        if field.part_class is None:
            yield child.entry, to_records(value)
        elif field.is_tuple:
            for position, part in enumerate(value or ()):
                yield from _flattened(part, child.child(position))
        elif value is not None:
            yield from _flattened(value, child)


def to_records(value: Any) -> Any:
    """Return the value with a `Record` in place of each object, and with tuples in place of lists."""
    if isinstance(value, np.generic):
        return value.item()
    is_array = isinstance(value, np.ndarray) and value.dtype != object
    if is_array or value is None or isinstance(value, str | int | float):
        return value
    if type(value) in (tuple, list):
        return tuple(map(to_records, value))
    if isinstance(value, dict):
        return dict(to_records(list(value.items())))
    if (binding := _BY_CLASS.get(type(value))) is None:
        raise InputError(
            f"This model holds a {type(value).__name__}, which could only be saved as a pickle, and a pickle runs code "
            "when it is opened. Choose a model that can be saved, or fit this one again where it is needed."
        )
    return _checked(Record(binding.kind, dict(_flattened(value, _Place(binding.entry_names)))))


def from_entries(owner: type, entries: Entries, entry_names: Mapping[str, str] | None = None) -> Any:
    """Build an object of the class `owner`. Every field must have its entry, so no default of the code creeps in."""
    prefixes = {name[: dot.start()] for name in entries for dot in re.finditer(r"\.", name)}

    def build(part_class: type, place: _Place) -> Any:
        values: dict[str, Any] = {}
        for field in _fields_of(part_class):
            child = place.child(field.name)
            if field.part_class is None:
                values[field.name] = from_records(entries[child.entry])
            elif field.is_optional and child.entry not in prefixes:
                values[field.name] = None
            elif field.is_tuple:
                places = takewhile(lambda at: at.entry in prefixes, map(child.child, count()))
                values[field.name] = tuple(build(field.part_class, at) for at in places)
            else:
                values[field.name] = build(field.part_class, child)
        return part_class(**values)

    return build(owner, _Place(entry_names or {}))


def from_records(value: Any) -> Any:
    """Undo `to_records`. The modules that bind the kinds of record must have been imported."""
    if isinstance(value, tuple):
        return tuple(map(from_records, value))
    if isinstance(value, dict):
        return {key: from_records(item) for key, item in value.items()}
    if not isinstance(value, Record):
        return value
    binding = _BY_KIND[_checked(value).kind]
    return from_entries(binding.record_class, value.entries, binding.entry_names)
