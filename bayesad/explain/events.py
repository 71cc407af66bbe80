"""The account of an event: its sensor, its kind of fault, its start and size, and the time left to a limit."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bayesad.display.formatting import figures, format_range
from bayesad.errors import InputError, counted
from bayesad.files.frames import require_columns
from bayesad.streams.clock import DAY, Clock
from bayesad.streams.events import RULE, Event
from bayesad.streams.evidence.network import OFF_CURVE, SHAPE, SILENT, SPIKE, STUCK
from bayesad.streams.fault_shapes import ENDS, FAULTS, Diagnosis, Noise, diagnose
from bayesad.streams.process import Process

type Limits = dict[Hashable, tuple[float, ...]]

DETAILS = ["fault", "first_alarm", "start_lower", "start_upper", "size_lower", "size_upper", "time_left"]
COLUMNS = ["start", "end", "alarms", "peak_probability", "sensors", "reason", "kind", "size", *DETAILS]
MOMENTS = ["start", "end", "first_alarm", "start_lower", "start_upper"]
# An event is diagnosed from at most this many rows before its first alarm, and this many after.
BEFORE = 1000
AFTER = 20_000
# In a steady sensor and in a restless one, a fault is expected to start this many rows before its first alarm.
STEADY_LAG = 200.0
RESTLESS_LAG = 15.0
# A longer event is no spike.
MAX_SPIKE_ROWS = 3
_NORMAL_ENDS = ndtri(ENDS)
_NO_SIZE = np.full(len(ENDS), np.nan)


def read_limits(limits: Mapping[Hashable, Any] | None, sensors: pd.Index | None = None) -> Limits:
    """Each sensor's one or two limits, under the names of the `sensors` if those are given."""
    remedy = "limits maps a sensor to a number or to a pair, as in {'heat': 80, 'flow': (20, 60)}"
    if not isinstance(limits or {}, Mapping):
        raise InputError(f"{remedy}, and is not {limits!r}.")
    read = {}
    for name, given in (limits or {}).items():
        numbers = pd.to_numeric(pd.Series(np.ravel(given)).dropna(), errors="coerce")
        if not 1 <= len(numbers) <= 2 or numbers.isna().any():
            raise InputError(f"{remedy}, but {name!r} has {given!r}.")
        read[name if sensors is None else require_columns([name], sensors, "limits")[0]] = tuple(map(float, numbers))
    return read


def _duration(steps: float, clock: Clock) -> str:
    if not clock.is_calendar:
        return counted(round(steps), "row")
    seconds = steps * clock.step
    units = [("day", DAY), ("hour", 3600), ("minute", 60)]
    name, length = next((unit for unit in units if seconds >= 3 * unit[1]), ("second", 1))
    return counted(round(seconds / length), name)


def _estimate(ends: np.ndarray) -> str:
    return f"{figures(float(f'{ends[0]:.3g}'))} ({format_range(*np.sort(ends[1:]))})"


@dataclass(frozen=True)
class Accounts:
    """Of one process's events. `names` and `labels` are by coordinate, and those of an angle are not `measured`."""

    process: Process
    names: list[Hashable]
    labels: list[str]
    measured: np.ndarray
    limits: Limits
    max_named: int

    def _noise(self, j: int, event: Event) -> Noise:
        sensing = self.process.sensing
        carried = float(self.process.carried[j])
        deviation = math.sqrt(sensing.forecaster.variances[1, j])
        if sensing.adjustment.recipe:
            return Noise(deviation, carried, deviation / 2, STEADY_LAG)
        if self.process.channels.steadiness[j, 0] < 0.5 or event.is_within_change or sensing.forecaster.follows[j]:
            return Noise(deviation, carried, 100 * deviation, RESTLESS_LAG)
        independent = self.process.usual.worth * (1 - carried) / (1 + carried)
        return Noise(
            deviation, carried, deviation / min(independent, 25 if sensing.fleet else np.inf) ** 0.5, STEADY_LAG
        )

    def _drift(self, j: int, event: Event, found: Diagnosis) -> tuple[str, Any]:
        """Its words, and the time from the event's end until it reaches a limit."""
        clock = self.process.sensing.clock
        direction = np.sign(found.slope[0])
        words = (
            f"{self.labels[j]} has drifted {'up' if direction > 0 else 'down'} by {_estimate(direction * found.size)}"
        )
        origin = event.scales[j, 0] + found.baseline
        ahead = [limit for limit in self.limits.get(self.names[j], ()) if direction * (limit - origin) > 0]
        if not ahead:
            return words, None
        limit = min(ahead, key=lambda each: abs(each - origin))
        distance = max(direction * (limit - origin - found.size[0]), 0)
        slowest, usual, fastest = np.sort(direction * found.slope)
        steps = min(distance / usual, 1e9 / (clock.step or 1))
        if not distance:
            words += f", and has reached {figures(limit)}"
        else:
            latest = f"to {_duration(distance / slowest, clock)}" if slowest > 0 else "or more"
            earliest = _duration(distance / fastest, clock)
            words += f", and will reach {figures(limit)} in {_duration(steps, clock)} ({earliest} {latest})"
        return words, pd.Timedelta(seconds=round(steps * clock.step)) if clock.is_calendar else steps * (
            clock.step or 1
        )

    def _diagnosed(self, j: int, event: Event, departures: np.ndarray, offset: int) -> dict[str, Any]:
        low = max(event.first - BEFORE, min(event.floor, event.first), offset)
        window = departures[low - offset : min(event.last, event.first + AFTER) + 1 - offset, j].astype(float)
        first_alarm = max(event.first - low, 0)
        if np.isnan(window[first_alarm:]).all():
            return {}
        found = diagnose(window, first_alarm, self._noise(j, event))
        fault = FAULTS[found.fault]
        label = self.labels[j]
        unit = event.scales[j, 1]
        if fault != "noise":
            found = found._replace(size=unit * found.size, slope=unit * found.slope, baseline=unit * found.baseline)
        size = found.size
        account = {"fault": fault, "start": low + found.start, "size": size}
        if not self.measured[j] or np.isnan(unit):
            return account | {"size": _NO_SIZE}
        if fault == "drift":
            account["reason"], account["time_left"] = self._drift(j, event, found)
        elif fault == "shift":
            account["reason"] = (
                f"{label} has shifted {'up' if size[0] > 0 else 'down'} by {_estimate(np.sign(size[0]) * size)}"
            )
        else:
            words = "noisier" if size[0] > 1 else "flatter"
            account["reason"] = f"{label} is {words} than usual, at {_estimate(size)} times its deviation"
        return account

    def _what_happened(self, j: int, event: Event, departures: np.ndarray, offset: int) -> dict[str, Any]:
        shares = event.votes[j] / event.votes[j].sum()
        if shares[RULE] > 0.5:
            return {"fault": "rule"}
        # A sensor that has stopped explains whatever else is odd in its event.
        for kind, fault in (SILENT, "silent"), (STUCK, "stuck"):
            if shares[kind] > 0.3:
                return {"fault": fault, "start": np.full(len(ENDS), max(event.first - max(event.run, 0), 0))}
        if event.last - event.first < MAX_SPIKE_ROWS and shares[[SPIKE, OFF_CURVE]].any():
            error, deviation = event.jump
            return {"fault": "spike", "size": error + deviation * _NORMAL_ENDS if self.measured[j] else _NO_SIZE}
        account = self._diagnosed(j, event, departures, offset)
        if shares[SHAPE] > 0.5:
            return account | {"fault": "shape", "size": _NO_SIZE, "reason": event.reason, "time_left": None}
        return account | {"reason": event.reason} if shares[OFF_CURVE] > 0.5 else account

    def of(self, event: Event, departures: np.ndarray, offset: int = 0) -> dict[str, Any]:
        """The `COLUMNS`, with rows of the lane for the `MOMENTS`. The lane's `departures` start at row `offset`."""
        culprits = event.culprits(self.max_named)
        account: dict[str, Any] = {
            "fault": "",
            "start": np.full(len(ENDS), event.first),
            "size": _NO_SIZE,
            "reason": event.reason,
        }
        account |= {"time_left": None} | (
            self._what_happened(culprits[0], event, departures, offset) if culprits else {}
        )
        account["start"], account["start_lower"], account["start_upper"] = np.ravel(account["start"]).tolist()
        account["size"], account["size_lower"], account["size_upper"] = np.ravel(account["size"]).tolist()
        return account | {
            "end": event.last,
            "first_alarm": event.first,
            "alarms": event.alarms,
            "peak_probability": event.peak_probability,
            "sensors": list(dict.fromkeys(self.names[j] for j in culprits)),
            "reason": f"lasting change: {account['reason']}" if event.is_change else account["reason"],
            "kind": "change" if event.is_change else "alarm",
        }
