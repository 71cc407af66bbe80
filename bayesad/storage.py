"""The file format of saved models: a NumPy .npz archive of arrays, and a JSON description that refers to them.

Only classes marked `@stored` can be written or rebuilt, and rebuilding runs no code from the file. Their names and
fields are the format: to change one, raise FORMAT and add a migration. docs/saved-models.md describes it.
"""

import json
import zipfile
import zlib
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import numpy as np

from bayesad.errors import InputError
from bayesad.files import PathLike, replacing
from bayesad.tables.limits import MOST_BYTES

FORMAT = 1
_CLASSES: dict[str, type] = {}


def stored[T: type](cls: T) -> T:
    """Let a dataclass or named tuple be saved and loaded."""
    if _CLASSES.setdefault(cls.__name__, cls).__module__ != cls.__module__:
        raise TypeError(f"Two stored classes are named {cls.__name__}.")
    return cls


def _describe(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"a{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in (tuple, list):
        return [_describe(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"pairs": _describe(list(value.items()), arrays)}
    if _CLASSES.get(type(value).__name__) is not type(value):
        raise InputError(
            f"This model holds a {type(value).__name__}, which could only be saved as a pickle, and a pickle runs code "
            "when it is opened. Choose a model that can be saved, or fit this one again where it is needed."
        )
    names = getattr(value, "_fields", None) or [field.name for field in fields(cast(Any, value))]
    parts = {name: _describe(getattr(value, name), arrays) for name in names}
    return {"class": type(value).__name__, "fields": parts}


def _rebuild(description: Any, arrays: Any) -> Any:
    if isinstance(description, list):
        return tuple(_rebuild(item, arrays) for item in description)
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return arrays[description["array"]]
    if "pairs" in description:
        return dict(_rebuild(description["pairs"], arrays))
    return _CLASSES[description["class"]](
        **{name: _rebuild(part, arrays) for name, part in description["fields"].items()}
    )


def write_model(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}
    parts = {name: _describe(part, arrays) for name, part in content.items()}
    description = {"format": FORMAT, "bayesad": version("bayesad"), "kind": kind, "content": parts}
    with replacing(path) as file:
        np.savez_compressed(file, allow_pickle=False, description=np.array(json.dumps(description).encode()), **arrays)


def read_model(path: PathLike) -> tuple[str, dict[str, Any]]:
    """The kind of model in a file, and its parts. The modules of the stored classes must have been imported."""
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist. Give the path of a saved model.")
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MOST_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MOST_BYTES / 1024**3:g} GiB.")
            description = json.loads(archive["description"].item())
            if description["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {description['format']}, from a newer bayesad ({description['bayesad']}). "
                    f"This one reads formats up to {FORMAT}. Upgrade bayesad."
                )
            return description["kind"], {name: _rebuild(part, archive) for name, part in description["content"].items()}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError, OSError) as error:
        raise InputError(f"{path} is damaged or is not a bayesad model. Get a new copy, or fit it again.") from error
