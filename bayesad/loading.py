"""`load`: a saved model of any kind."""

from typing import Any

from bayesad.detection.detector import Detector
from bayesad.errors import InputError
from bayesad.files import PathLike
from bayesad.monitoring.monitor import Monitor
from bayesad.storage import read_model

_KINDS: dict[str, Any] = {"Detector": Detector.from_saved, "Monitor": Monitor.from_saved}


def load(path: PathLike) -> Any:
    """Open a saved `Detector` or `Monitor`. No code in the file is run."""
    kind, content = read_model(path)
    try:
        return _KINDS[kind](**content)
    except (KeyError, TypeError, AttributeError, ValueError, IndexError) as error:
        raise InputError(f"{path} is damaged or is not a bayesad model. Get a new copy, or fit it again.") from error
