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
from bayesad.files.parsing.dates import DAY
from bayesad.streams.clock import Clock
from bayesad.streams.events import RULE, Event
from bayesad.streams.evidence.network import OFF_CURVE, SHAPE, SILENT, SPIKE, STUCK
from bayesad.streams.fault_shapes import FAULTS, QUANTILES, FaultEstimate, NoiseModel, diagnose, rows_before_return
from bayesad.streams.process import Process

type Limits = dict[Hashable, tuple[float, ...]]

DETAILS = ["fault", "first_alarm", "start_lower", "start_upper", "size_lower", "size_upper", "time_left"]
COLUMNS = ["start", "end", "alarms", "peak_probability", "sensors", "reason", "kind", "size", *DETAILS]
TIME_COLUMNS = ["start", "end", "first_alarm", "start_lower", "start_upper"]
# An event is diagnosed from at most this many rows before its first alarm, and this many after.
BEFORE = 1000
AFTER = 20_000
# In a steady sensor and in a restless one, a fault is expected to start this many rows before its first alarm.
STEADY_LAG = 200.0
RESTLESS_LAG = 15.0
# A longer event is no spike.
MAX_SPIKE_ROWS = 3
_NORMAL_QUANTILES = ndtri(QUANTILES)
_NO_SIZE = np.full(len(QUANTILES), np.nan)


def read_limits(limits: Mapping[Hashable, Any] | None, sensors: pd.Index | None = None) -> Limits:
    """Return each sensor's one or two limits, under its name among the `sensors` if those are given."""
    remedy = "limits maps a sensor to a number or to a pair, as in {'heat': 80, 'flow': (20, 60)}"
    if not isinstance(limits or {}, Mapping):
        raise InputError(f"{remedy}, and is not {limits!r}.")
    by_sensor = {}
    for name, given in (limits or {}).items():
        numbers = pd.to_numeric(pd.Series(np.ravel(given)).dropna(), errors="coerce")
        if not 1 <= len(numbers) <= 2 or numbers.isna().any():
            raise InputError(f"{remedy}, but {name!r} has {given!r}.")
        by_sensor[name if sensors is None else require_columns([name], sensors, "limits")[0]] = tuple(
            map(float, numbers)
        )
    return by_sensor


def _duration(steps: float, clock: Clock) -> str:
    if not clock.is_calendar:
        return counted(round(steps), "row")
    seconds = steps * clock.step
    units = [("day", DAY), ("hour", 3600), ("minute", 60)]
    name, length = next((unit for unit in units if seconds >= 3 * unit[1]), ("second", 1))
    return counted(round(seconds / length), name)


def _with_interval(quantiles: np.ndarray) -> str:
    return f"{figures(float(f'{quantiles[0]:.3g}'))} ({format_range(*np.sort(quantiles[1:]))})"


@dataclass(frozen=True)
class Accounts:
    """The writer of the accounts of one process's events.

    `names`, `labels` and `is_angle` are by coordinate. A fault in an angle is given no size.
    """

    process: Process
    names: list[Hashable]
    labels: list[str]
    is_angle: np.ndarray
    limits: Limits
    max_named: int

    def _noise(self, j: int, event: Event) -> NoiseModel:
        """Return coordinate j's noise model. Its baseline is vague if it is restless, has changed or is followed."""
        sensing = self.process.sensing
        autocorrelation = float(self.process.carried[j])
        deviation = math.sqrt(sensing.forecaster.variances[1, j])
        if sensing.adjustment.recipe:
            return NoiseModel(deviation, autocorrelation, baseline_deviation=deviation / 2, mean_lag=STEADY_LAG)
        if self.process.channels.steadiness[j, 0] < 0.5 or event.is_within_change or sensing.forecaster.follows[j]:
            return NoiseModel(deviation, autocorrelation, baseline_deviation=100 * deviation, mean_lag=RESTLESS_LAG)
        n_effective = self.process.usual.worth * (1 - autocorrelation) / (1 + autocorrelation)
        if sensing.fleet:
            n_effective = min(n_effective, 25)
        standard_error = deviation / n_effective**0.5
        return NoiseModel(deviation, autocorrelation, baseline_deviation=standard_error, mean_lag=STEADY_LAG)

    def _drift(self, j: int, event: Event, estimate: FaultEstimate, is_over: bool) -> tuple[str, Any]:
        """Return a drift's reason, and the time from the event's end until it reaches a limit, or None."""
        clock = self.process.sensing.clock
        direction = np.sign(estimate.slope[0])
        size = _with_interval(direction * estimate.size)
        words = f"{self.labels[j]} has drifted {'up' if direction > 0 else 'down'} by {size}"
        origin = event.scales[j, 0] + estimate.baseline
        ahead = [limit for limit in self.limits.get(self.names[j], ()) if direction * (limit - origin) > 0]
        if is_over or not ahead:
            return words, None
        limit = min(ahead, key=lambda candidate: abs(candidate - origin))
        distance = max(direction * (limit - origin - estimate.size[0]), 0)
        slowest, median_slope, fastest = np.sort(direction * estimate.slope)
        steps = min(distance / median_slope, 1e9 / (clock.step or 1))
        if not distance:
            words += f", and has reached {figures(limit)}"
        else:
            latest = f"to {_duration(distance / slowest, clock)}" if slowest > 0 else "or more"
            earliest = _duration(distance / fastest, clock)
            words += f", and will reach {figures(limit)} in {_duration(steps, clock)} ({earliest} {latest})"
        if clock.is_calendar:
            return words, pd.Timedelta(seconds=round(steps * clock.step))
        return words, steps * (clock.step or 1)

    def _diagnosed(self, j: int, event: Event, departures: np.ndarray, offset: int) -> dict[str, Any]:
        """Return the columns that `diagnose` gives for a shift, a drift or a change of noise in coordinate j."""
        window_start = max(event.first - BEFORE, min(event.floor, event.first), offset)
        window = departures[window_start - offset : min(event.last, event.first + AFTER) + 1 - offset, j].astype(float)
        first_alarm = max(event.first - window_start, 0)
        if np.isnan(window[first_alarm:]).all():
            return {}
        noise = self._noise(j, event)
        n_rows = rows_before_return(window, first_alarm, noise)
        estimate = diagnose(window[:n_rows], first_alarm, noise)
        fault = FAULTS[estimate.fault]
        label = self.labels[j]
        unit = event.scales[j, 1]
        if fault != "noise":
            estimate = estimate._replace(
                size=unit * estimate.size, slope=unit * estimate.slope, baseline=unit * estimate.baseline
            )
        size = estimate.size
        account = {"fault": fault, "start": window_start + estimate.start, "size": size}
        if self.is_angle[j] or np.isnan(unit):
            return account | {"size": _NO_SIZE}
        if fault == "drift":
            account["reason"], account["time_left"] = self._drift(j, event, estimate, n_rows < len(window))
        elif fault == "shift":
            account["reason"] = (
                f"{label} has shifted {'up' if size[0] > 0 else 'down'} by {_with_interval(np.sign(size[0]) * size)}"
            )
        else:
            words = "noisier" if size[0] > 1 else "flatter"
            account["reason"] = f"{label} is {words} than usual, at {_with_interval(size)} times its deviation"
        return account

    def _what_happened(self, j: int, event: Event, departures: np.ndarray, offset: int) -> dict[str, Any]:
        """Return the columns for coordinate j's fault, from the alarms' votes or else from a diagnosis."""
        shares = event.votes[j] / event.votes[j].sum()
        if shares[RULE] > 0.5:
            return {"fault": "rule"}
        # A sensor that has stopped explains whatever else is odd in its event.
        for kind, fault in (SILENT, "silent"), (STUCK, "stuck"):
            if shares[kind] > 0.3:
                return {"fault": fault, "start": np.full(len(QUANTILES), max(event.first - max(event.run, 0), 0))}
        if event.last - event.first < MAX_SPIKE_ROWS and shares[[SPIKE, OFF_CURVE]].any():
            error, deviation = event.jump
            return {"fault": "spike", "size": _NO_SIZE if self.is_angle[j] else error + deviation * _NORMAL_QUANTILES}
        account = self._diagnosed(j, event, departures, offset)
        if shares[SHAPE] > 0.5:
            return account | {"fault": "shape", "size": _NO_SIZE, "reason": event.reason, "time_left": None}
        return account | {"reason": event.reason} if shares[OFF_CURVE] > 0.5 else account

    def of(self, event: Event, departures: np.ndarray, offset: int = 0) -> dict[str, Any]:
        """Return an event's `COLUMNS`, in which the `TIME_COLUMNS` hold rows of its lane.

        The lane's `departures` start at row `offset`.
        """
        culprits = event.culprits(self.max_named)
        account: dict[str, Any] = {
            "fault": "",
            "start": np.full(len(QUANTILES), event.first),
            "size": _NO_SIZE,
            "reason": event.reason,
            "time_left": None,
        }
        if culprits:
            account |= self._what_happened(culprits[0], event, departures, offset)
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
