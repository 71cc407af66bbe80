"""Converting monitors that were saved in formats 1 and 2 to the current format.

Their files hold a forecast but no statistics of the reference, so those come from rows that the forecast simulates. The
stream's own past soon outweighs them.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesad.monitoring.charts import Charts
from bayesad.monitoring.fitted import FittedMonitor, MonitorState
from bayesad.monitoring.fitting import network_for
from bayesad.monitoring.monitor import SavedMonitor
from bayesad.monitoring.ranking import usual_surprise
from bayesad.records import from_records
from bayesad.store.tagged import Fields, Tagged, as_part, as_records
from bayesad.streams.adjustment.adjustment import Adjustment
from bayesad.streams.adjustment.counters import Counters
from bayesad.streams.adjustment.curves import SensorCurve
from bayesad.streams.adjustment.cycles import Cycle
from bayesad.streams.adjustment.recipe import path_of
from bayesad.streams.adjustment.rounding import Rounding
from bayesad.streams.clock import CLOCK, Clock
from bayesad.streams.events import Event, EventLog
from bayesad.streams.evidence import changes, statistics
from bayesad.streams.evidence.limit import bin_at
from bayesad.streams.evidence.network import Network, trained_weights
from bayesad.streams.evidence.shapes import Shapes
from bayesad.streams.fitting import fit_process
from bayesad.streams.forecasting.fleet import Fleet
from bayesad.streams.forecasting.forecast import Forecaster, History, UsualLevel, forecast_rows
from bayesad.streams.process import Process, Track
from bayesad.streams.reference import FittedReference
from bayesad.streams.sensing import SensorModel

SIMULATED_ROWS = 1500
# The simulated errors are Student-t, with these degrees of freedom.
DOF = 8
# These statistics depend on the shape of the errors' distribution, which the files do not record.
UNKNOWN = [name.startswith(("roughness", "swing")) for name in statistics.NAMES]
# Simulated rows are steadier than real ones, so they count for only WORTH rows, and the steadiness is capped.
WORTH = 200.0
MAX_STEADINESS = 0.5


def _parts_of_format_1(old: Fields) -> tuple[SensorModel, np.ndarray]:
    """Return a process's sensor model, and the most rows that each sensor may go without a value."""
    forecast = old["forecaster"].fields
    scaling = from_records(as_records(old["scaling"]))
    d = len(forecast["centre"])
    # The calendar of format 1 was that of UTC, which the ticks keep.
    calendar = "" if forecast["tracks_phase"] else "ticks"
    cycle = Cycle(forecast["template"], forecast["period"], calendar, forecast["spread"], forecast["phase_stride"])
    adjustment = Adjustment(
        context=from_records(as_records(old["context"])),
        recipe=None,
        states=(),
        curves=(),
        cycles=(cycle,) if cycle.period else (),
    )
    forecaster = Forecaster(
        centre=forecast["centre"],
        weights=forecast["weights"],
        variances=np.array([forecast["noise"], forecast["spread"]]),
        precisions=np.array([forecast["precision"], forecast["level_precision"]]),
        worths=np.zeros(d),
        gross=np.full(d, 6.0),
        max_levels=np.full(d, np.inf),
        bridged=2.5,
        follows=np.full(d, forecast["follow_rate"] > 0),
    )
    checks = old["checks"].fields
    sensing = SensorModel(
        counters=Counters.none(),
        scaling=scaling,
        rounding=Rounding(np.ones(d), np.ones(d)),
        clock=as_part(Clock, old["clock"]),
        next_tick=old["next_tick"],
        adjustment=adjustment,
        fleet=None,
        forecaster=forecaster,
        shapes=Shapes.none(),
        still=np.where(np.isfinite(checks["max_still"]), checks["still"], -1.0),
    )
    # Format 1 never took an empty stretch for a fault, and did not record how long the reference's were.
    return sensing, np.full(d, np.inf)


def _adjustment_of_format_2(old: Fields) -> Adjustment:
    recipe = None
    if old["recipe"]:
        path = old["recipe"].fields
        recipe = path_of(path["centres"], path["spreads"], path["moves"])
    cycles = []
    for record in old["cycles"]:
        cycle = record.fields
        calendar = CLOCK if cycle["on_calendar"] else ""
        cycles.append(Cycle(cycle["template"], cycle["period"], calendar, cycle["spread"], cycle["stride"]))
    return Adjustment(
        context=from_records(as_records(old["context"])),
        recipe=recipe,
        states=(),
        curves=tuple(as_part(SensorCurve, curve) for curve in old["curves"]),
        cycles=tuple(cycles),
    )


def _parts_of_format_2(old: Fields) -> tuple[SensorModel, np.ndarray]:
    forecast = old["forecaster"].fields
    still, max_still, silences, max_levels = old["evidence"].fields["limits"]
    kept = {name: part for name, part in forecast.items() if name in Forecaster._fields}
    forecaster = Forecaster(
        **kept, worths=np.zeros(len(still)), max_levels=max_levels, follows=forecast["drift_rates"] > 0
    )
    sensing = SensorModel(
        counters=Counters.none(),
        scaling=from_records(as_records(old["scaling"])),
        rounding=as_part(Rounding, old["rounding"]),
        clock=as_part(Clock, old["clock"]),
        next_tick=old["next_tick"],
        adjustment=_adjustment_of_format_2(old["adjustment"].fields),
        fleet=as_part(Fleet, old["fleet"]),
        forecaster=forecaster,
        shapes=Shapes.none(),
        still=np.where(np.isfinite(max_still), still, -1.0),
    )
    return sensing, silences


def _simulated_statistics(model: Forecaster, is_constant: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the running statistics of rows that are simulated from the autoregression."""
    lags, d, _ = model.weights.shape
    n = SIMULATED_ROWS
    errors = rng.multivariate_normal(np.zeros(d), np.linalg.inv(model.precisions[0]), n, method="eigh")
    errors *= np.sqrt((DOF - 2) / rng.chisquare(DOF, (n, 1)))
    rows = errors * np.sqrt(model.variances[0])
    reach = 5 * np.sqrt(model.variances[1])
    for t in range(lags, n):
        rows[t] = np.clip(rows[t] + np.tensordot(rows[t - lags : t][::-1], model.weights), -reach, reach)
    rows = rows * ~is_constant + model.centre
    zeros = np.zeros((n, d))
    ones = np.ones(n)
    planes = forecast_rows(model, History.empty(model), UsualLevel.of(model), rows, ones, zeros, ones, zeros)
    # The readings before their adjustment cannot be simulated, so their statistics are left out.
    unknown = zeros + np.nan
    no_shapes = np.empty((n, 0, 0), np.float32)
    return statistics.running_statistics(
        statistics.initial_state(planes.shape[2]), planes, unknown, rows, zeros - 1, no_shapes
    )


def _process(old: Tagged, network: Network, rng: np.random.Generator) -> tuple[Process, np.ndarray]:
    read_parts = _parts_of_format_2 if old.tag == "process" else _parts_of_format_1
    sensing, silences = read_parts(old.fields)
    simulated = _simulated_statistics(sensing.forecaster, sensing.scaling.is_constant, rng)
    simulated[:, :, UNKNOWN] = np.nan
    reference = FittedReference(
        sensing=sensing,
        allowed_silences=silences,
        statistics=simulated,
        entity_rows=[slice(0, SIMULATED_ROWS)],
        baselines=[],
        set_aside=[],
    )
    process, p_values = fit_process(trained_weights(), network, reference)
    process.channels.steadiness.clip(max=MAX_STEADINESS, out=process.channels.steadiness)
    process.limit.counts[:] *= WORTH / SIMULATED_ROWS
    return replace(process, usual=process.usual._replace(worth=WORTH)), p_values


def _resume_format_1(track: Track, process: Process, old: Fields) -> None:
    history = old["history"].fields
    track.place.tick = float(history["tick"][0])
    track.place.phases = (history["phase_misfits"],) * len(process.periods)
    track.view.memory.history.rows[:] = history["rows"] + process.sensing.forecaster.centre + history["drift"]
    track.view.memory.history.doubts[:] = history["doubts"]
    track.view.memory.history.means[0] = process.sensing.forecaster.centre + history["drift"]


def _resume_format_2(track: Track, process: Process, old: Fields) -> None:
    track.place = replace(track.place, **{name: old[name] for name in ("tick", "phases", "learnt", "grains")})
    track.is_accepted = old["is_accepted"]
    history = old["view"].fields["history"].fields
    memory = track.view.memory
    memory.level.offsets[:] = history["drift"]
    memory.level.counts[:] = history["counts"]
    memory.history.rows[:] = history["rows"]
    memory.history.doubts[:] = history["doubts"]
    memory.history.means[0] = np.nan_to_num(history["rows"].mean(axis=0))
    track.view.silences[:] = old["view"].fields["running"].fields["runs"][2].clip(0)
    if old["changed"]:
        # The old record does not say which sensors changed, so all learn their levels anew.
        track.lasting.is_changed[:] = True
        track.changed = process.changed_view(track)
        track.lasting.counts[changes.CALM_BIN_IN_CHANGE] = bin_at(track.limit, process.rule.calm)


def _event_log(old: Fields, sensors: list[Any]) -> EventLog:
    """Convert a lane's open events. Their rows are not known, so each goes on from its last written line."""
    log = EventLog.empty(len(sensors))
    if old["alarms"]:
        log.event = log.new_event(-1 - old["quiet"])
        log.event.told = {"start": old["start"], "first_alarm": old["start"]}
        log.event.votes[:, 0] = [old["votes"].get(name, 0) for name in sensors]
        log.event = replace(log.event, **{name: old[name] for name in ("alarms", "peak_probability", "reason")})
    if old["change"]:
        last_line = old["change"] | {"first_alarm": old["change"]["start"], "start_lower": "", "start_upper": ""}
        change: Event = log.new_event(-1)
        log.change = replace(change, alarms=last_line["alarms"], is_change=True, told=last_line)
    return log


def converted(old: Tagged) -> SavedMonitor:
    """Convert the record of an old monitor, whose layout must be in the current format already."""
    fitted = old.fields["fitted"].fields
    state = old.fields["state"].fields
    parameters = old.fields["parameters"]
    network = network_for(parameters["prior_rate"])
    rng = np.random.default_rng(0)
    processes, p_values = zip(*(_process(record, network, rng) for record in fitted["processes"]), strict=True)
    new = {"network": network, "processes": processes, "patience": None, "series": None}
    new["usual"] = usual_surprise([(p, np.zeros(len(p), int)) for p in p_values])
    new["clock"] = as_part(Clock, fitted["clock"])
    new["charts"] = as_part(Charts, fitted["charts"])
    unchanged = from_records(as_records({name: field for name, field in fitted.items() if name not in new}))
    monitor = FittedMonitor(**unchanged, **new)
    resumed = MonitorState(**{name: part for name, part in state.items() if name not in ("tracks", "events")})
    for key, track in state["tracks"].items():
        resume = _resume_format_2 if track.tag == "track" else _resume_format_1
        resume(monitor.track_of(resumed, key), processes[key[0]], track.fields)
    resumed.logs = {key: _event_log(event.fields, monitor.sensors[key[0]]) for key, event in state["events"].items()}
    return SavedMonitor(parameters, monitor, resumed, old.fields["keeps_levels"])
