"""Explaining an image by its reconstruction, and a photograph by its likeness to the normal ones."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.rows import ScoredRows
from bayesad.scorers.points import OnPoints, Reconstructing
from bayesad.tables.kinds.photographs import Likeness, Photographs
from bayesad.tables.layout import Layout

CHUNK_ROWS = 256


class Reconstruction(NamedTuple):
    """An image, what the model rebuilds of it, and the first minus the second."""

    input: np.ndarray
    reconstruction: np.ndarray
    difference: np.ndarray


def reconstruct(fitted: FittedDetector, rows: ScoredRows, positions: np.ndarray) -> Reconstruction:
    """Reconstruct some images, as stacks. A method that rebuilds nothing gives the likeliest normal centre."""
    assert fitted.scorer
    cells = rows.cells[positions]
    model = fitted.explainer.mixture
    rebuilt = [
        scorer.inner.reconstruct(scorer.imputer.points(cells))
        for scorer in fitted.scorer.folds.scorers
        if isinstance(scorer, OnPoints) and isinstance(scorer.inner, Reconstructing)
    ]
    scaled = np.mean(rebuilt, axis=0) if rebuilt else model.means[model.log_joint(cells)[0].argmax(axis=0)]
    shape = len(positions), *fitted.layout.image_shape
    seen = rows.values[positions].reshape(shape)
    expected = fitted.layout.judged.scaling.backward(scaled).reshape(shape)
    return Reconstruction(seen, expected, seen - expected)


def image_reasons(fitted: FittedDetector, rows: ScoredRows, positions: np.ndarray) -> list[str]:
    from scipy.ndimage import uniform_filter

    reasons = []
    for start in range(0, len(positions), CHUNK_ROWS):
        for difference in reconstruct(fitted, rows, positions[start : start + CHUNK_ROWS]).difference:
            errors = np.abs(np.nan_to_num(difference)).reshape(*difference.shape[:2], -1).mean(axis=2)
            smoothed = uniform_filter(errors, max(min(errors.shape) // 7, 1))
            row, column = np.unravel_index(smoothed.argmax(), errors.shape)
            reasons.append(f"differs most from its reconstruction around pixel ({row}, {column})")
    return reasons


def likeness_of(layout: Layout, table: pd.DataFrame, position: int) -> Likeness | None:
    """Return the likeness of a row's first photograph, or None if the table has no photographs."""
    for column in layout.judged.columns:
        if isinstance(column.kind, Photographs):
            return column.kind.models[column.place].likeness(table[column.name].iloc[position])
    return None
