"""The file of a saved model: a NumPy .npz archive of arrays, and a JSON description of records that refers to them."""

import json
import zipfile
import zlib
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from bayesad.errors import InputError
from bayesad.files.atomic import PathLike, replacing
from bayesad.files.limits import MAX_BYTES
from bayesad.records import Record, from_records, to_records
from bayesad.store.migrations import migrated
from bayesad.store.tagged import Tagged, as_records

FORMAT = 3
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
    OSError,
)


def _encode(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """Return the value as JSON. Each array goes into `arrays`, named by the entries and positions that lead to it."""
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if isinstance(value, tuple):
        return [_encode(item, f"{name}/{position}", arrays) for position, item in enumerate(value)]
    if isinstance(value, dict):
        return {"pairs": _encode(tuple(value.items()), name, arrays)}
    if isinstance(value, Record):
        entries = {key: _encode(entry, f"{name}/{key}", arrays) for key, entry in value.entries.items()}
        return {"record": value.kind, "entries": entries}
    return value


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "pairs" in value:
        return dict(_decode(value["pairs"], arrays))
    if "tag" in value:
        return Tagged(value["tag"], {name: _decode(field, arrays) for name, field in value["fields"].items()})
    return Record(value["record"], {name: _decode(entry, arrays) for name, entry in value["entries"].items()})


def write_model(path: PathLike, model: object) -> None:
    arrays: dict[str, Any] = {}
    encoded = _encode(to_records(model), "model", arrays)
    description = {"format": FORMAT, "bayesad": version("bayesad"), "model": encoded}
    with replacing(path) as file:
        np.savez_compressed(file, allow_pickle=False, description=np.array(json.dumps(description).encode()), **arrays)


def read_model(path: PathLike, convert_monitor: Callable[[Tagged], Any]) -> Any:
    """Return the estimator in a file of any released format.

    A monitor of format 1 or 2 needs the stream engine to be converted, so the caller supplies that step.
    """
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist. Give the path of a saved model.")
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES / 1024**3:g} GiB.")
            description = json.loads(archive["description"].item())
            if description["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {description['format']}, from a newer bayesad ({description['bayesad']}). "
                    f"This one reads formats up to {FORMAT}. Upgrade bayesad."
                )
            if description["format"] == FORMAT:
                return from_records(_decode(description["model"], archive)).estimator()
            old = migrated(description, lambda part: _decode(part, archive))
            saved = convert_monitor(old) if old.tag == "monitor" else from_records(as_records(old))
            return saved.estimator()
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged or is not a bayesad model. Get a new copy, or fit it again.") from error
