"""The file of a saved model: a NumPy .npz archive of arrays, and a JSON description of records that refers to them."""

import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from bayesad.errors import InputError
from bayesad.files.atomic import PathLike, replacing
from bayesad.files.limits import MAX_BYTES
from bayesad.records import Record, from_records, to_records
from bayesad.store.migrations import migrated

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


def _encode(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"a{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, tuple):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict):
        return {"pairs": _encode(tuple(value.items()), arrays)}
    if isinstance(value, Record):
        return {"tag": value.tag, "fields": {name: _encode(part, arrays) for name, part in value.fields.items()}}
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
    return Record(value["tag"], {name: _decode(part, arrays) for name, part in value["fields"].items()})


def write_model(path: PathLike, model: object) -> None:
    arrays: dict[str, Any] = {}
    description = {"format": FORMAT, "bayesad": version("bayesad"), "model": _encode(to_records(model), arrays)}
    with replacing(path) as file:
        np.savez_compressed(file, allow_pickle=False, description=np.array(json.dumps(description).encode()), **arrays)


def read_model(path: PathLike, older: Mapping[str, Callable[[Record], Any]]) -> Any:
    """The estimator in a file of any released format. By tag, `older` builds a model whose older records need more
    than `migrated` can do."""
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
            model = migrated(description, lambda part: _decode(part, archive))
            build = older.get(model.tag, from_records) if description["format"] < FORMAT else from_records
            return build(model).estimator()
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged or is not a bayesad model. Get a new copy, or fit it again.") from error
