"""`load`: a saved model of any kind."""

from typing import Any

# Importing the estimators binds every kind of record that their files can hold.
import bayesad.charts.control_chart
import bayesad.detection.detector
import bayesad.models
import bayesad.scorers.builtin.given  # noqa: F401
from bayesad.files.atomic import PathLike
from bayesad.monitoring.migration import converted
from bayesad.store.archive import read_model


def load(path: PathLike) -> Any:
    """Open a saved model. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        A file that `save` wrote.

    Returns
    -------
    Detector, Monitor, ControlChart or a model of `bayesad.models`
        The fitted model.

    Examples
    --------
    >>> import numpy as np
    >>> from tempfile import TemporaryDirectory
    >>> from bayesad import Detector, load
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> with TemporaryDirectory() as folder:
    ...     contents = Detector().fit(X).save(f"{folder}/model")
    ...     detector = load(f"{folder}/model")
    >>> detector.predict([[0, 0], [30, 30]]).shape
    (2,)
    """
    return read_model(path, converted)
