"""`load`: a saved model of any kind."""

from bayesad.detection.detector import Detector
from bayesad.errors import InputError
from bayesad.files import PathLike
from bayesad.storage import read_model


def load(path: PathLike) -> Detector:
    """Open a file written by `save` or `bayesad fit`. No code in the file is run."""
    kind, content = read_model(path)
    try:
        return {"Detector": Detector}[kind].from_saved(**content)
    except (KeyError, TypeError, AttributeError, ValueError, IndexError) as error:
        raise InputError(f"{path} is damaged or is not a bayesad model. Get a new copy, or fit it again.") from error
