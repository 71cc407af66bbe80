"""The reason for an alarm, in the sensors' own units."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.display.formatting import format_range, format_seen
from bayesad.errors import listing
from bayesad.explain.clauses import RANGE_Z, expected_range, seen_and_expected
from bayesad.streams.events import Alarm
from bayesad.streams.evidence.network import FLATTER, NOISIER, OFF_CURVE, SHAPE, SHIFT, SILENT, STUCK
from bayesad.streams.process import JudgedRows, Process
from bayesad.tables.encoding import Column
from bayesad.tables.kinds.base import Explained, Numbers

# A sensor is named if its odds are at least this share of the leading sensor's.
NAMED = 0.4
_PHRASES = {
    NOISIER: "is noisier than usual",
    FLATTER: "is flatter than usual",
    SHAPE: "has a shape that the reference lacks",
}


def ranges(process: Process, judged: JudgedRows) -> np.ndarray:
    """Return the (2, 2, n, d) 95% intervals in the sensors' units: by forecast or usual level, then low or high."""
    planes = judged.in_force.bands.transpose(1, 0, 2)
    centres = planes[0::2]
    deviations = planes[1::2]
    ends = expected_range(centres, deviations)[::2].swapaxes(0, 1)
    return process.sensing.in_units(ends, judged.prepared)


class _Row(NamedTuple):
    """One row's (d,) values, log odds and kinds of fault, with its `ViewOutput.details` and its `ranges`."""

    values: np.ndarray
    odds: np.ndarray
    kinds: np.ndarray
    details: np.ndarray
    ranges: np.ndarray


@dataclass(frozen=True)
class AlarmWriter:
    """The writer of one process's alarms.

    `labels` name each coordinate's sensor, and `columns` are those sensors' columns if the table is wide.
    """

    labels: list[str]
    columns: list[Column] | None
    max_named: int

    def _seen_and_usual(self, j: int, values: np.ndarray, ends: np.ndarray) -> tuple[str, str]:
        """Return the words for coordinate j's value, and for the interval between its `ends`."""
        if self.columns is None or isinstance(self.columns[j].kind, Numbers):
            return format_seen(values[j]), format_range(ends[0, j], ends[1, j])
        column = self.columns[j]
        none = np.empty(0)
        low, high = ends[:, column.coordinates]
        centre = (low + high) / 2
        return column.kind.words(
            Explained(column.place, None, values[column.coordinates], none, low, centre, high, none, -1, none)
        )

    def _clause(self, process: Process, row: _Row, j: int) -> str:
        """Return the words for what is wrong with coordinate j."""
        name = self.labels[j]
        kind = int(row.kinds[j])
        values = row.values
        recent, still_rows, silent_rows = row.details[:, j].tolist()
        if kind == SILENT:
            return f"{name} has given no value for {silent_rows:.0f} rows"
        if kind == STUCK and still_rows > 1:
            return f"{name} is frozen: flat for {still_rows + 1:.0f} rows"
        if kind in _PHRASES:
            return f"{name} {_PHRASES[kind]}"
        if kind == SHIFT and not math.isnan(recent):
            return f"{name} has shifted {'up' if recent > 0 else 'down'}"
        by_forecast, by_level = row.ranges
        is_as_forecast = by_forecast[0, j] < values[j] < by_forecast[1, j]
        is_usual = by_level[0, j] < values[j] < by_level[1, j]
        seen, usual = self._seen_and_usual(j, values, by_level if is_as_forecast or kind == OFF_CURVE else by_forecast)
        for curve in process.sensing.adjustment.curves:
            if curve.target == j:
                given = f"{self.labels[curve.source]} {format_seen(values[curve.source])}"
                return seen_and_expected(f"{name} {seen}", usual, given)
        if is_as_forecast and is_usual:
            return f"{name} {seen}, out of step with {'the other sensors' if len(values) > 1 else 'its recent rows'}"
        if is_as_forecast:
            return f"{name} {seen}, outside its usual range of {usual}"
        return seen_and_expected(f"{name} {seen}", usual)

    def _reason(self, process: Process, row: _Row) -> tuple[list[int], str]:
        """Return the coordinates that an alarm names, and its reason."""
        # A sensor that has fallen silent explains whatever else is odd.
        culprits = [j for j, kind in enumerate(row.kinds.tolist()) if kind == SILENT]
        if not culprits:
            odds = [
                -math.inf if math.isnan(value) else odds
                for value, odds in zip(row.values.tolist(), row.odds.tolist(), strict=True)
            ]
            ranked = sorted(range(len(odds)), key=odds.__getitem__, reverse=True)[: self.max_named]
            culprits = [j for j in ranked if odds[j] >= odds[ranked[0]] + math.log(NAMED)]
        by_sensor: dict[str, int] = {}
        for j in culprits:
            by_sensor.setdefault(self.labels[j], j)
        named = list(by_sensor.values())
        if len(named) > self.max_named:
            return named, f"{listing(by_sensor)} have given no value for {row.details[2, named].min():.0f} rows"
        return named, "; ".join(self._clause(process, row, j) for j in named)

    def alarm(self, process: Process, judged: JudgedRows, bands: np.ndarray, position: int) -> Alarm:
        """Return the alarm of the row at `position`. `bands` are the `ranges` of all the rows."""
        output = judged.in_force
        d = len(self.labels)
        row = _Row(
            values=judged.prepared.values[position],
            odds=output.weighed.by_channel[position, :d],
            kinds=output.weighed.kinds[position, :d],
            details=output.details[position],
            ranges=bands[:, :, position],
        )
        culprits, reason = self._reason(process, row)
        j = culprits[0]
        kind = int(row.kinds[j])
        value = float(row.values[j])
        low, high = row.ranges[0, :, j].tolist()
        _, still_rows, silent_rows = row.details[:, j].tolist()
        run = {SILENT: silent_rows - 1, STUCK: still_rows}.get(kind, 0)
        unit = float(judged.prepared.scales[position, j] * process.sensing.scaling.unit[j])
        return Alarm(
            culprits=culprits,
            reason=reason,
            kind=kind,
            run=round(run) if run > 0 else 0,
            jump=(value - (low + high) / 2, (high - low) / 2 / RANGE_Z),
            scale=(value - unit * float(judged.departures[position, j]), unit),
        )
