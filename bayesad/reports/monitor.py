"""Control charts, and the page of a watched stream."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from bayesad.display.formatting import cell_words
from bayesad.display.html import Block, Gallery, Grid, Heading, write_page
from bayesad.errors import InputError, listing, require_choice
from bayesad.explain.export import levels_grid, levels_verdict
from bayesad.files.atomic import PathLike
from bayesad.monitoring.fitted import FittedMonitor
from bayesad.monitoring.watched import Watched, events_grid
from bayesad.reports.page import picture, provenance
from bayesad.reports.style import BAND, NORMAL, ODD, QUIET, Axes, legend, prepared
from bayesad.streams.clock import DAYS_IN
from bayesad.tables.panel.entities import key_codes

MAX_EVENTS = 100
MAX_SENSORS = 6
MAX_ZOOMED = 6
BUCKETS = 1000
CHANGED = "#7048e8"
MIN_SHOWN = 1e-9
TITLES = {"t2": "T²", "pca_t2": "PCA T²", "pca_q": "PCA Q", "mewma": "MEWMA"}


def _time_axis(watched: Watched, rows: np.ndarray, label: object, ax: Axes) -> tuple[Axes, pd.Index]:
    """Return the prepared axes and the rows' x values: their times if those increase, or else their numbers."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    moments = watched.moments[rows]
    has_times = moments.dtype.kind in "Miuf" and moments.is_monotonic_increasing
    x = moments if has_times else pd.RangeIndex(1, len(rows) + 1)
    ax = prepared(ax, x.name or ("time" if x.dtype.kind == "M" else "row"), label)
    if x.dtype.kind == "M":
        ax.xaxis_date(x.tz)
        ax.xaxis.set_major_locator(AutoDateLocator(x.tz, minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator(), x.tz))
    ax.margins(x=0.005)
    return ax, x


def _thinned(values: np.ndarray) -> np.ndarray:
    """Return the positions to draw. A long line keeps only the minimum and maximum of each bucket of rows."""
    if len(values) <= 2 * BUCKETS or np.isnan(values).all():
        return np.arange(len(values))
    present = pd.Series(values).dropna()
    buckets = present.groupby(present.index * BUCKETS // len(values))
    return np.union1d(buckets.idxmin(), buckets.idxmax())


def _trace(watched: Watched, rows: np.ndarray, values: np.ndarray, label: object, ax: Axes) -> Axes:
    """Plot a line through some rows, over their shaded events."""
    ax, x = _time_axis(watched, rows, label, ax)
    shown = _thinned(values)
    places = pd.Index(rows)
    ax.plot(x[shown], values[shown], color=NORMAL, lw=0.7)
    unlabelled = {"events", "lasting changes"}
    for event in sorted(watched.found_events, key=lambda event: -event.line["alarms"])[: 2 * MAX_EVENTS]:
        first, last = places.get_indexer([event.first, event.last])
        name, colour = ("lasting changes", CHANGED) if event.line["kind"] == "change" else ("events", ODD)
        if min(first, last) >= 0:
            ax.axvspan(x[first], x[last], color=colour, alpha=0.2, lw=1, label=name if name in unlabelled else None)
            unlabelled.discard(name)
    return ax


def _all_rows(watched: Watched) -> np.ndarray:
    """Return the rows' positions in order of time, and entity after entity if there are several."""
    if watched.entity_column is None:
        return watched.order
    entities = key_codes(watched.rows[watched.entity_column])
    return watched.order[np.argsort(entities[watched.order], kind="stable")]


def plot_chart(watched: Watched, chart: str = "score", ax: Axes = None) -> Axes:
    """Plot a control chart, with the events shaded.

    Parameters
    ----------
    watched : Watched
        A result of `Monitor.run`.
    chart : {"score", "probability", "p_value", "t2", "pca_t2", "pca_q", "mewma"}, default="score"
        The monitor's own answers, or a column of ``watched.charts``.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Monitor
    >>> from bayesad.reports import plot_chart
    >>> good, stream = np.random.default_rng(0).normal(size=(2, 300, 2))
    >>> watched = Monitor().fit(good).run(stream)
    >>> ax = plot_chart(watched, "t2")
    """
    require_choice("chart", chart, ["score", "probability", "p_value", *TITLES])
    rows = _all_rows(watched)
    if chart in TITLES:
        ax = _trace(watched, rows, watched.charts[chart].to_numpy()[rows], TITLES[chart], ax)
        limit = watched.limits[chart]
        ax.set_yscale("symlog", linthresh=limit if limit > 0 else 1)
    elif chart == "p_value":
        p_values = watched.answers.columns[chart][rows].clip(MIN_SHOWN)
        limit = watched.settings["alpha"]
        ax = _trace(watched, rows, p_values, "chance, if all is well", ax)
        ax.set(yscale="log", ylim=(1.5, np.nanmin([*p_values, limit]) / 3))
    else:
        ax = _trace(watched, rows, watched.answers.columns[chart][rows], chart, ax)
        limit = None
    if limit is not None:
        ax.axhline(limit, color="black", lw=0.8, ls="--", label="limit")
        ax.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
    if ax.get_legend_handles_labels()[1]:
        legend(ax)
    return ax


def plot_sensor(watched: Watched, sensor: Hashable, ax: Axes = None) -> Axes:
    """Plot one sensor's values, with the events shaded.

    Parameters
    ----------
    watched : Watched
        A result of `Monitor.run`.
    sensor : column name
        The sensor.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Monitor
    >>> from bayesad.reports import plot_sensor
    >>> good, stream = np.random.default_rng(0).normal(size=(2, 300, 2))
    >>> watched = Monitor().fit(good).run(stream)
    >>> ax = plot_sensor(watched, sensor=0)
    """
    rows, values, _ = watched.readings(sensor)
    return _trace(watched, rows, values, sensor, ax)


def plot_event(watched: Watched, event: int, ax: Axes = None) -> Axes:
    """Plot one event in its first sensor, with the interval of its start and the band of 95% of good rows.

    Parameters
    ----------
    watched : Watched
        A result of `Monitor.run`.
    event : int
        A number from the index of ``watched.events``.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Monitor
    >>> from bayesad.reports import plot_event
    >>> good, stream = np.random.default_rng(0).normal(size=(2, 300, 2))
    >>> stream[200] = 30
    >>> ax = plot_event(Monitor().fit(good).run(stream), 1)
    """
    require_choice("event", event, watched.events.index)
    chosen = watched.found_events[event - 1]
    lane = next(lane for lane in watched.answers.lanes if chosen.first in lane.rows)
    sensor = next(iter(chosen.line["sensors"]), watched.fitted.sensors[lane.process][0])
    rows = watched.readings(sensor, watched.order)[0]
    if watched.entity_column is not None:
        entity = key_codes(watched.rows[watched.entity_column])
        rows = rows[entity[rows] == entity[chosen.first]]
    places = np.argsort(watched.order)
    first, last = np.searchsorted(places[rows], places[[chosen.first, chosen.last]])
    starts = np.flatnonzero(watched.moments[rows].isin([chosen.line[name] for name in ("start_lower", "start_upper")]))
    earliest = min([first, *starts[-2:]])
    margin = max((last - earliest) // 2, 40)
    shown = slice(max(earliest - min(margin, BUCKETS), 0), min(last + margin, first + BUCKETS) + 1)
    ax, x = _over_band(watched, sensor, rows[shown], chosen.line["fault"] == "spike", ax)
    starts = starts[(shown.start <= starts) & (starts < shown.start + len(x))] - shown.start
    if len(starts):
        ax.axvspan(x[starts[0]], x[starts[-1]], color=QUIET, alpha=0.35, lw=1.5, label="its start")
    legend(ax)
    return ax


def _over_band(watched: Watched, sensor: Hashable, rows: np.ndarray, is_jump: bool, ax: Axes) -> tuple[Axes, pd.Index]:
    """Plot a sensor and its alarms over its expected band, and return the axes and the x values.

    The forecast adapts to a lasting fault, so its band is used only for a jump. The usual level's shows the rest.
    """
    rows, values, bands = watched.readings(sensor, rows)
    ax, x = _time_axis(watched, rows, sensor, ax)
    names = watched.fitted.sensors[0]
    alarms = watched.answers.alarms
    # Where each row holds one tag, an alarm on a row is always about that tag.
    is_alarm = np.array(
        [
            row in alarms and bool(watched.fitted.tags or any(names[j] == sensor for j in alarms[row].culprits))
            for row in rows.tolist()
        ],
        bool,
    )
    if is_jump:
        low, high = bands[0]
        label = "forecast"
    else:
        low, high = bands[1]
        label = "good batches" if watched.fitted.has_batches else "usual level"
    ax.fill_between(x, low, high, color=BAND, lw=0, label=label)
    ax.plot(x, values, color=NORMAL, lw=0.9)
    ax.plot(x[is_alarm], values[is_alarm], ".", color=ODD, ms=4, label="alarms")
    return ax, x


def plot_batch(watched: Watched, batch: Any, sensor: Hashable | None = None, ax: Axes = None) -> Axes:
    """Lay one batch over the band of 95% of good batches, each row at its place on the recipe.

    Parameters
    ----------
    watched : Watched
        A result of `Monitor.run`, for a monitor with an `entity`.
    batch : hashable
        The batch's name.
    sensor : column name, default=None
        The sensor. The default is the one that lies furthest outside its band.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from bayesad import Monitor
    >>> from bayesad.reports import plot_batch
    >>> heat = np.tile(np.arange(50), 12) + np.random.default_rng(0).normal(size=600)
    >>> rows = pd.DataFrame({"batch": np.arange(600) // 50, "heat": heat})
    >>> ax = plot_batch(Monitor(entity="batch").fit(rows[:500]).run(rows[500:]), 11)
    """
    if watched.entity_column is None:
        raise InputError("This stream has no batches. Name their column with Monitor(entity=...).")
    names = watched.rows[watched.entity_column]
    require_choice("batch", batch, names.dropna().unique().tolist())
    rows = watched.order[(names == batch).to_numpy(bool, na_value=False)[watched.order]]

    def excess(name: Hashable) -> float:
        _, values, bands = watched.readings(name, rows)
        low, high = bands[1]
        return float(np.nansum(np.maximum(np.maximum(low - values, values - high), 0) / (high - low + 1e-300)))

    if sensor is None:
        sensor = max(watched.sensors, key=excess)
    ax, _ = _over_band(watched, sensor, rows, is_jump=False, ax=ax)
    legend(ax)
    return ax


def model_in_words(fitted: FittedMonitor) -> list[str]:
    """Describe what the reference showed: its cycles, states, counters and curves, and the restless sensors."""
    cycles = [cycle for process in fitted.processes for cycle in process.sensing.adjustment.cycles]
    periods = list(
        dict.fromkeys("a month" if cycle.calendar in DAYS_IN else f"{cycle.period:.4g} rows" for cycle in cycles)
    )
    lines = []
    if periods:
        lines.append(f"The reference has {'a cycle' if len(periods) == 1 else 'cycles'} of {listing(periods)}.")
    counters = []
    restless = []
    for process, sensors in zip(fitted.processes, fitted.sensors, strict=True):
        names = np.array([fitted.layout.label(name) for name in sensors])
        adjustment = process.sensing.adjustment
        for states in adjustment.states:
            guides = listing(dict.fromkeys(names[states.guides]))
            lines.append(f"There are {len(states.start)} normal states, which show in {guides}.")
        lines += [f"{names[curve.target]} follows {names[curve.source]} along a curve." for curve in adjustment.curves]
        counters += names[process.sensing.counters.sensors].tolist()
        restless += names[process.channels.steadiness[: len(names), 0] < 0.5].tolist()
    if counters:
        lines.append(f"Running totals are watched by how fast they rise: {listing(counters)}.")
    if restless:
        lines.append(f"Restless sensors are judged by the stream's own past too: {listing(dict.fromkeys(restless))}.")
    return lines


def discords_grid(discords: pd.DataFrame) -> Grid:
    distances = discords["distance"].map(lambda distance: "" if np.isnan(distance) else f"{distance:.2f}")
    return Grid(discords.assign(distance=distances).astype(str), ["sensor", "kind"])


def _event_pictures(watched: Watched) -> list[Block]:
    """Plot the events that matter most: lasting changes, then those with the most expected rows out of control."""
    events = watched.events[(watched.events["peak_probability"] >= 0.5) | (watched.events["kind"] == "change")]
    weights = events["alarms"] * events["peak_probability"] + 1e9 * (events["kind"] == "change")
    shown = events.loc[weights.astype(float).nlargest(MAX_ZOOMED).index].sort_index()
    heading = "The events that matter most:"
    if watched.events.empty:
        return []
    if shown.empty:
        heading = "No event is more probably a fault than not. These come nearest:"
        shown = watched.events.nlargest(2, "peak_probability").sort_index()
    pictures = []
    for number, event in shown.iterrows():
        whose = "" if watched.entity_column is None else f"{watched.entity_column} {cell_words(event.iloc[0])}, "
        caption = f"Event {number}, {whose}from {cell_words(event['start'])}: {event['reason']}"
        pictures.append(picture(caption, plot_event, watched, number, height=2.5))
    return [heading, Gallery(pictures)]


def _classical_section(watched: Watched) -> list[Block]:
    pictures = [
        picture(
            f"{title}: {(watched.charts[chart] > watched.limits[chart]).mean():.1%} of rows are above its limit.",
            plot_chart,
            watched,
            chart,
            wide=True,
        )
        for chart, title in TITLES.items()
        if watched.limits[chart] > 0
    ]
    return ["Their limits assume independent rows, so on slow sensors they alarm too often.", Gallery(pictures)]


def _entity_section(watched: Watched, entity: Hashable) -> list[Block]:
    """Return the ranking of the entities and, if they are batches, plots of the most doubtful."""
    ranked = watched.by(entity)
    blocks: list[Block] = [levels_verdict(ranked), levels_grid(ranked, 20)]
    if watched.fitted.has_batches:
        n_shown = np.clip((ranked["probability"] >= 0.5).sum(), 1, MAX_ZOOMED)
        pictures = [
            picture(f"{entity} {cell_words(batch)}, over the band of good batches.", plot_batch, watched, batch)
            for batch in ranked.index[:n_shown]
        ]
        blocks.append(Gallery(pictures))
    return blocks


def _normal_section(watched: Watched) -> list[Block]:
    """Return the sentences on what is normal, without those on unjudged data, which open the report."""
    limits = (
        f"The limit starts from a reference of {watched.fitted.n_rows:,} rows, and keeps learning from the stream so "
        f"that {100 * watched.settings['alpha']:.2g}% of good rows alarm. Short events with a low peak probability are "
        "most likely false alarms."
    )
    unjudged = watched.unjudged
    sentences = [limits, *watched.findings, *model_in_words(watched.fitted)]
    return [sentence for sentence in sentences if sentence not in unjudged]


def _sensors_section(watched: Watched) -> list[Block]:
    """Return plots of the probability, and of the sensors that are blamed for the events with the most alarms."""
    blamed = watched.events.sort_values("alarms", ascending=False)["sensors"].explode().dropna()
    n_shown = max(min(blamed.nunique(), MAX_SENSORS), 2)
    sensors = list(dict.fromkeys([*blamed, *watched.sensors]))[:n_shown]
    caption = "The probability that the process is out of control."
    pictures = [picture(caption, plot_chart, watched, "probability", wide=True)]
    pictures += [picture(str(name), plot_sensor, watched, name, wide=True) for name in sensors]
    return [Gallery(pictures)]


def write_report(watched: Watched, path: PathLike, discords: pd.DataFrame | None) -> None:
    events = watched.events
    entity = watched.entity_column
    caption = "A row alarms above the limit."
    sections: dict[str, list[Block]] = {}
    if entity is not None:
        caption += f" Each {entity} follows the last."
        sections[f"By {entity}"] = _entity_section(watched, entity)
    if len(events):
        note = [f"These are the {MAX_EVENTS} longest."] if len(events) > MAX_EVENTS else []
        sections["Events"] = [*note, events_grid(events, MAX_EVENTS)]
    sections["What is normal"] = _normal_section(watched)
    sections["Sensors"] = _sensors_section(watched)
    if discords is not None:
        sections["Oddest stretches"] = [discords_grid(discords)]
    classical = [] if watched.fitted.charts is None else [Heading("Classical charts"), *_classical_section(watched)]
    sections["Methods"] = [*classical, Heading("To reproduce"), provenance(watched.rows, watched.settings)]
    chart = picture(caption, plot_chart, watched, "p_value", wide=True)
    opening = [*watched.unjudged, Gallery([chart]), *_event_pictures(watched)]
    write_page(path, "bayesad: process report", watched.headline(), opening, sections)
