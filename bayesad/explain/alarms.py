"""The reason for an alarm, in the sensors' own units."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesad.display.formatting import format_range, format_seen
from bayesad.errors import listing
from bayesad.explain.clauses import RANGE_Z
from bayesad.streams.events import Alarm
from bayesad.streams.evidence.network import FLATTER, NOISIER, OFF_CURVE, SHAPE, SHIFT, SILENT, STUCK
from bayesad.streams.process import Judged, Process
from bayesad.tables.encoding import Column
from bayesad.tables.kinds.base import Explained, Numbers

# A sensor is named if it has this share of the odds of the first.
NAMED = 0.4
_PHRASES = {NOISIER: "is noisier than usual", FLATTER: "is flatter than usual"}
_PHRASES[SHAPE] = "has a shape that the reference lacks"


def ranges(process: Process, judged: Judged) -> np.ndarray:
    """The (2, 2, n, d) low and high ends that hold 95% of good rows: by the forecast, and then by the usual level."""
    centres, deviations = judged.seen.bands.transpose(1, 0, 2).reshape(2, 2, *judged.prepared.rows.shape).swapaxes(0, 1)
    ends = centres[:, None] + np.array([-RANGE_Z, RANGE_Z])[:, None, None] * deviations[:, None]
    return process.sensing.in_units(ends, judged.prepared)


class _Row(NamedTuple):
    """One row's (d,) values, odds and kinds of fault; its `Seen.details`; and its `ranges`."""

    values: np.ndarray
    odds: np.ndarray
    kinds: np.ndarray
    details: np.ndarray
    ranges: np.ndarray


@dataclass(frozen=True)
class Words:
    """`labels` name each coordinate's sensor. `columns` are those sensors' columns, in a wide table."""

    labels: list[str]
    columns: list[Column] | None
    max_named: int

    def _seen_and_usual(self, j: int, values: np.ndarray, ends: np.ndarray) -> tuple[str, str]:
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
        is_as_forecast, is_usual = (bool(low < values[j] < high) for low, high in row.ranges[:, :, j].tolist())
        seen, usual = self._seen_and_usual(j, values, row.ranges[int(is_as_forecast or kind == OFF_CURVE)])
        for curve in process.sensing.adjustment.curves:
            if curve.target == j:
                given = f"{self.labels[curve.source]} {format_seen(values[curve.source])}"
                return f"{name} {seen}, expected {usual} given {given}"
        if is_as_forecast and is_usual:
            return f"{name} {seen}, out of step with {'the other sensors' if len(values) > 1 else 'its recent rows'}"
        return f"{name} {seen}, {'outside its usual range of' if is_as_forecast else 'expected'} {usual}"

    def _reason(self, process: Process, row: _Row) -> tuple[list[int], str]:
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

    def alarm(self, process: Process, judged: Judged, ends: np.ndarray, place: int) -> Alarm:
        """For one row. `ends` are the `ranges`."""
        seen = judged.seen
        d = len(self.labels)
        by_sensor = seen.by_channel[place, :d], seen.kinds[place, :d], seen.details[place], ends[:, :, place]
        row = _Row(judged.prepared.values[place], *by_sensor)
        culprits, reason = self._reason(process, row)
        j = culprits[0]
        kind = int(row.kinds[j])
        value = float(row.values[j])
        low, high = row.ranges[0, :, j].tolist()
        _, still_rows, silent_rows = row.details[:, j].tolist()
        run = silent_rows - 1 if kind == SILENT else still_rows if kind == STUCK else 0
        jump = value - (low + high) / 2, (high - low) / 2 / RANGE_Z
        unit = float(judged.prepared.stretches[place, j] * process.sensing.scaling.unit[j])
        scale = value - unit * float(judged.departures[place, j]), unit
        return Alarm(culprits, reason, kind, round(run) if run > 0 else 0, jump, scale)
