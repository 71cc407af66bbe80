"""Groups as boxes, so that a label for one row speaks for its group, and for new rows like it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# A box stands for a group if this share of the rows inside are the group's.
MIN_PURITY = 0.8


def _ends(inside: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """Return limits that lie beyond a group's values by their range plus 0.5, but at most halfway to another row."""
    low = inside.min()
    high = inside.max()
    margin = np.ptp(inside) + 0.5
    below = others[others < low].max(initial=-np.inf)
    above = others[others > high].min(initial=np.inf)
    return max(low - margin, (low + below) / 2), min(high + margin, (high + above) / 2)


@dataclass(frozen=True)
class GroupBoxes:
    """A box around each group of anomalies.

    `low` and `high` are (groups, d + 1) limits on the scaled coordinates and then on the first score. `is_labelled`
    says which boxes hold a labelled row.
    """

    low: np.ndarray
    high: np.ndarray
    is_labelled: np.ndarray

    @staticmethod
    def _points(values: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.column_stack([np.nan_to_num(values), scores])

    @classmethod
    def around(
        cls, groups: list[tuple[np.ndarray, list[int]]], values: np.ndarray, scores: np.ndarray, is_labelled: np.ndarray
    ) -> Self:
        """Fit a box to each group, given its rows and the coordinates that set it apart.

        The score is limited too only if the box would otherwise be impure. A group whose box stays impure gets none.
        """
        points = cls._points(values, scores)
        boxes = []
        labelled = []
        for rows, coordinates in groups:
            box = np.array([[-np.inf], [np.inf]]).repeat(points.shape[1], axis=1)
            for sides in coordinates, [-1]:
                for j in sides:
                    box[:, j] = _ends(points[rows, j], points[:, j])
                inside = ((box[0] <= points) & (points <= box[1])).all(axis=1)
                if len(rows) >= MIN_PURITY * inside.sum():
                    boxes.append(box)
                    labelled.append(is_labelled[inside].any())
                    break
        low, high = np.reshape(boxes, (-1, 2, points.shape[1])).swapaxes(0, 1)
        return cls(low, high, np.array(labelled, bool))

    def members(self, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the (rows, groups) mask of the boxes that each row lies in."""
        is_limited = np.isfinite(self.low).any(axis=0)
        points = self._points(values, scores)[:, None, is_limited]
        return ((self.low[:, is_limited] <= points) & (points <= self.high[:, is_limited])).all(axis=2)
