"""The reason for an alarm, in the sensors' own units."""

from dataclasses import dataclass

import numpy as np

from bayesad.detection.reasons import RANGE_Z
from bayesad.errors import listing
from bayesad.io.formatting import format_range, format_seen
from bayesad.monitoring.faults import DEAD, FROZEN, OFF_CURVE, OUT_OF_RANGE, SHAPE, SHIFTED, SPREAD
from bayesad.monitoring.process import Judged, Process
from bayesad.preprocessing.encoding import Column
from bayesad.preprocessing.kinds import Explained, Numbers

# A sensor is named if it has this share of the first one's part in an alarm.
NAMED = 0.4


def ranges(process: Process, centres: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The low ends, centres and high ends that hold 95% of good rows, stacked on a first axis."""
    return process.scaling.backward(np.array([centres - RANGE_Z * deviations, centres, centres + RANGE_Z * deviations]))


@dataclass(frozen=True)
class Words:
    """`labels` name each coordinate's sensor. `columns` are those sensors' columns, in a wide table."""

    labels: list[str]
    columns: list[Column] | None
    max_named: int

    def _seen_and_usual(self, j: int, values: np.ndarray, ends: np.ndarray) -> tuple[str, str]:
        if self.columns is None or isinstance(self.columns[j].kind, Numbers):
            return format_seen(values[j]), format_range(ends[0, j], ends[2, j])
        column, none = self.columns[j], np.empty(0)
        low, centre, high = ends[:, column.coordinates]
        return column.kind.words(
            Explained(column.place, None, values[column.coordinates], none, low, centre, high, none, -1, none)
        )

    def _clause(self, process: Process, judged: Judged, row: int, j: int, values: np.ndarray) -> str:
        name, kind, blame = self.labels[j], judged.kinds[row], judged.blames[row, j]
        if kind == DEAD:
            return f"{name} has given no value for {blame:.0f} rows"
        if kind == FROZEN:
            return f"{name} is frozen: flat for {blame + 1:.0f} rows"
        if kind == SHAPE:
            return f"{name} has a shape that the reference lacks"
        if kind == SHIFTED or (kind != OFF_CURVE and abs(judged.recent[row, j]) > 2):
            return f"{name} has shifted {'up' if (blame if kind == SHIFTED else judged.recent[row, j]) > 0 else 'down'}"
        if kind == SPREAD:
            return f"{name} is {'noisier' if blame > 0 else 'flatter'} than usual"
        ends = ranges(process, *judged.bands[2 * (kind in (OUT_OF_RANGE, OFF_CURVE)) :, row][:2])
        seen, usual = self._seen_and_usual(j, values, ends)
        for curve in process.adjustment.curves:
            if curve.target == j:
                given = f"{self.labels[curve.source]} {format_seen(values[curve.source])}"
                return f"{name} {seen}, expected {usual} given {given}"
        if ends[0, j] < values[j] < ends[2, j]:
            return f"{name} {seen}, out of step with the other sensors"
        return f"{name} {seen}, {'outside its usual range of' if kind == OUT_OF_RANGE else 'expected'} {usual}"

    def of(self, process: Process, judged: Judged, row: int, values: np.ndarray) -> tuple[list[int], str]:
        """The coordinates to blame for one row, and the reason."""
        sizes, by_sensor = np.abs(judged.blames[row]), dict[str, int]()
        most = len(sizes) if judged.kinds[row] == DEAD else self.max_named
        for j in np.argsort(-sizes, kind="stable")[:most].tolist():
            if sizes[j] >= NAMED * sizes.max():
                by_sensor.setdefault(self.labels[j], j)
        culprits = list(by_sensor.values())
        if len(culprits) > self.max_named:
            return culprits, f"{listing(by_sensor)} have given no value for {sizes[culprits].min():.0f} rows"
        return culprits, "; ".join(self._clause(process, judged, row, j, values) for j in culprits)
