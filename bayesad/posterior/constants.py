"""The constants that the scripts in tests/benchmarks fit, and write as JSON beside the models that use them."""

import json
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def fitted_constants(name: str) -> dict[str, Any]:
    """Load a file by its path under this package, without the ending, as in "cells/trust"."""
    return json.loads(files(__package__).joinpath(f"{name}.json").read_text("utf-8"))
