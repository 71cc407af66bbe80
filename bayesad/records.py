"""Objects as tagged records. schema.toml fixes the tags and fields, so the code's own names are free to change."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from bayesad.errors import InputError


@dataclass
class Record:
    """What a file says of one object. Values are arrays, plain values, tuples, dictionaries and other records."""

    tag: str
    fields: dict[str, Any]


@dataclass(frozen=True)
class _Binding:
    tag: str
    kind: Any
    attributes: dict[str, str]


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
_BY_TAG: dict[str, _Binding] = {}
_BY_CLASS: dict[type, _Binding] = {}


@cache
def schema() -> dict[str, dict[str, str]]:
    """The type of each field of each tag."""
    tags = tomllib.loads(files("bayesad.store").joinpath("schema.toml").read_text("utf-8"))
    return {tag: {name: text.partition(":")[0] for name, text in own.items()} for tag, own in tags.items()}


def saved_as[T: type](tag: str, **renamed: str) -> Callable[[T], T]:
    """Bind a dataclass or named tuple to a tag. `renamed` maps an attribute to its field, if their names differ."""

    def bind(kind: Any) -> Any:
        names = getattr(kind, "_fields", None) or [field.name for field in fields(kind)]
        _BY_TAG[tag] = _BY_CLASS[kind] = _Binding(tag, kind, {renamed.get(name, name): name for name in names})
        return kind

    return bind


def _check(record: Record) -> Record:
    types = schema()[record.tag]
    if record.fields.keys() != types.keys():
        raise TypeError(f"{record.tag} has the fields {list(record.fields)}, and schema.toml says {list(types)}.")
    for name, value in record.fields.items():
        if not (isinstance(value, _TYPES[types[name].rstrip("?")]) or (value is None and types[name].endswith("?"))):
            raise TypeError(f"{record.tag}.{name} is a {type(value).__name__}, and schema.toml says {types[name]}.")
    return record


def to_records(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if (
        value is None
        or isinstance(value, str | int | float)
        or (isinstance(value, np.ndarray) and value.dtype != object)
    ):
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
    parts = {name: to_records(getattr(value, attribute)) for name, attribute in binding.attributes.items()}
    return _check(Record(binding.tag, parts))


def from_records(value: Any) -> Any:
    """The objects of some records. The modules that bind their tags must have been imported."""
    if isinstance(value, tuple):
        return tuple(map(from_records, value))
    if isinstance(value, dict):
        return {key: from_records(part) for key, part in value.items()}
    if not isinstance(value, Record):
        return value
    binding = _BY_TAG[_check(value).tag]
    return binding.kind(**{binding.attributes[name]: from_records(part) for name, part in value.fields.items()})
