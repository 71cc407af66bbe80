"""Control charts, and the page of a watched stream."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayesad.detection.export import levels_grid, levels_verdict
from bayesad.errors import listing, require_choice
from bayesad.io.files import PathLike
from bayesad.io.formatting import cell_words
from bayesad.io.html import Block, Gallery, Grid, write_page
from bayesad.monitoring.fitted import FittedMonitor
from bayesad.monitoring.process import Process
from bayesad.monitoring.watched import Watched, events_grid
from bayesad.preprocessing.entities import key_codes
from bayesad.reports.page import picture, provenance
from bayesad.reports.style import BAND, NORMAL, ODD, Axes, legend, prepared

MAX_EVENTS, MAX_SENSORS, MAX_ZOOMED, BUCKETS = 100, 6, 6, 1000
CHANGED = "#7048e8"
TITLES = {"t2": "T²", "pca_t2": "PCA T²", "pca_q": "PCA Q", "mewma": "MEWMA"}


def _axis(watched: Watched, rows: np.ndarray, label: object, ax: Axes) -> tuple[Axes, pd.Index]:
    from matplotlib.dates import ConciseDateFormatter

    moments = watched.moments[rows]
    has_times = moments.dtype.kind in "Miuf" and moments.is_monotonic_increasing
    x = moments if has_times else pd.RangeIndex(1, len(rows) + 1)
    ax = prepared(ax, "" if x.dtype.kind == "M" else x.name or "row", label)
    if x.dtype.kind == "M":
        ax.xaxis_date(x.tz)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator(), x.tz))
    ax.margins(x=0.005)
    return ax, x


def _extremes(values: np.ndarray) -> np.ndarray:
    """The places to draw. A long line keeps the extremes of each bucket of rows."""
    if len(values) <= 2 * BUCKETS or np.isnan(values).all():
        return np.arange(len(values))
    present = pd.Series(values).dropna()
    buckets = present.groupby(present.index * BUCKETS // len(values))
    return np.union1d(buckets.idxmin(), buckets.idxmax())


def _trace(watched: Watched, rows: np.ndarray, values: np.ndarray, label: object, ax: Axes) -> Axes:
    """A line through some rows, over their shaded events."""
    (ax, x), shown, places = _axis(watched, rows, label, ax), _extremes(values), pd.Index(rows)
    ax.plot(x[shown], values[shown], color=NORMAL, lw=0.7)
    labels = {"events", "lasting changes"}
    for event in sorted(watched.found_events, key=lambda own: -len(own.alarms))[: 2 * MAX_EVENTS]:
        first, last = places.get_indexer([event.alarms[0], event.last])
        name, colour = ("lasting changes", CHANGED) if event.settled else ("events", ODD)
        if min(first, last) >= 0:
            ax.axvspan(x[first], x[last], color=colour, alpha=0.2, lw=1, label=name if name in labels else None)
            labels.discard(name)
    return ax


def _all_rows(watched: Watched) -> np.ndarray:
    """In order of time, and entity after entity if there are several."""
    return (
        watched.order
        if watched.entity_column is None
        else watched.order[np.argsort(key_codes(watched.rows[watched.entity_column])[watched.order], kind="stable")]
    )


def plot_chart(watched: Watched, chart: str = "score", ax: Axes = None) -> Axes:
    """Plot a control chart, with the events shaded.

    Parameters
    ----------
    watched : Watched
        A result of `Monitor.run`.
    chart : {"score", "probability", "t2", "pca_t2", "pca_q", "mewma"}, default="score"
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
    require_choice("chart", chart, ["score", "probability", *TITLES])
    rows = _all_rows(watched)
    if chart in TITLES:
        ax, limit = (
            _trace(watched, rows, watched.charts[chart].to_numpy()[rows], TITLES[chart], ax),
            watched.limits[chart],
        )
        ax.set_yscale("symlog", linthresh=limit if limit > 0 else 1)
    else:
        ax = _trace(watched, rows, watched.answers[chart][rows], chart, ax)
        limit = (
            0.5
            if chart == "probability"
            else watched.fitted.processes[0].calibration.score_at(watched.settings["alpha"])
        )
        ax.set_yscale("linear") if chart == "probability" else ax.set_yscale("symlog", linthresh=4)
    if chart != "probability":
        ax.axhline(limit, color="black", lw=0.8, ls="--", label="limit")
        ax.yaxis.set_major_formatter(lambda value, _: f"{value:g}")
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
    return _trace(watched, *watched.readings(sensor)[:2], sensor, ax)


def plot_event(watched: Watched, event: int, ax: Axes = None) -> Axes:
    """Plot the start of one event in its first sensor, with the band in which 95% of good rows lie.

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
    alarms, named = watched.found_events[event - 1].alarms, watched.events.at[event, "sensors"]
    lane = next(own for own in watched.answers["lanes"] if alarms[0] in own.rows)
    first, last = pd.Index(lane.rows).get_indexer(alarms[[0, -1]])
    margin, sensor = max((last - first) // 2, 40), named[0] if named else watched.fitted.sensors[lane.process][0]
    rows, values, bands = watched.readings(
        sensor, lane.rows[max(first - margin, 0) : min(last, first + BUCKETS) + margin + 1]
    )
    (ax, x), is_alarm = _axis(watched, rows, sensor, ax), np.isin(rows, alarms)
    # A forecast follows a fault, so it shows only a jump. The usual level shows the rest.
    is_outside = (values < bands[:, 0]) | (values > bands[:, 1])
    band = int(is_outside[1, is_alarm].sum() >= is_outside[0, is_alarm].sum())
    ax.fill_between(x, *bands[band], color=BAND, lw=0, label=["forecast", "usual level"][band])
    ax.plot(x, values, color=NORMAL, lw=0.9)
    ax.plot(x[is_alarm], values[is_alarm], ".", color=ODD, ms=4, label="alarms")
    legend(ax)
    return ax


def model_in_words(fitted: FittedMonitor) -> list[str]:
    """What the reference showed: its cycles, drift and curves."""
    periods = list(dict.fromkeys(f"{period:.4g}" for own in fitted.processes for period in own.periods))
    lines = [f"The reference has {'a cycle' if len(periods) == 1 else 'cycles'} of {listing(periods)} rows."] * bool(
        periods
    )
    drifting = []
    for process, names in zip(fitted.processes, fitted.sensors, strict=True):
        if isinstance(process, Process):
            drifting += [fitted.layout.label(names[j]) for j in np.flatnonzero(process.forecaster.drift_rates)]
            lines += [
                f"{names[own.target]} follows {names[own.source]} along a curve." for own in process.adjustment.curves
            ]
    return lines + [f"Slow drift is ordinary, and is followed, in {listing(dict.fromkeys(drifting))}."] * bool(drifting)


def discords_grid(discords: pd.DataFrame) -> Grid:
    distances = discords["distance"].map(lambda distance: "" if np.isnan(distance) else f"{distance:.2f}")
    return Grid(discords.assign(distance=distances).astype(str), ["sensor", "kind"])


def _zoomed(watched: Watched) -> list[Block]:
    """The events that matter most: the changes, and then those with the most expected rows out of control."""
    events, chances = watched.events, watched.answers["probability"]
    weights = [chances[own.alarms].sum() + 1e9 * bool(own.settled) for own in watched.found_events]
    first = events.iloc[np.argsort(np.negative(weights), kind="stable")[:MAX_ZOOMED]]
    first = first[first["peak_probability"] >= 0.5].sort_index()
    if first.empty:
        return ["No event is more probably a fault than not."]
    pictures = []
    for number, event in first.iterrows():
        whose = "" if watched.entity_column is None else f"{watched.entity_column} {cell_words(event.iloc[0])}, "
        caption = f"Event {number}, {whose}from {cell_words(event['start'])}: {event['reason']}"
        pictures.append(picture(caption, plot_event, watched, number, height=2.5))
    return ["The events that matter most:", Gallery(pictures)]


def _classical(watched: Watched) -> list[Block]:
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


def write_report(watched: Watched, path: PathLike, discords: pd.DataFrame | None) -> None:
    fitted, events, entity = watched.fitted, watched.events, watched.entity_column
    blamed = events.sort_values("alarms", ascending=False)["sensors"].explode().dropna()
    sensors = list(dict.fromkeys([*blamed, *watched.sensors]))[: max(min(blamed.nunique(), MAX_SENSORS), 2)]
    caption = "A row alarms above the limit." + f" Each {entity} follows the last." * (entity is not None)
    limits = (
        f"Limits come from a reference of {fitted.n_rows:,} rows, and are set so that "
        f"{100 * watched.settings['alpha']:.2g}% "
        "of good rows alarm. Short events with a low peak probability are most likely false alarms."
    )
    sections: dict[str, list[Block]] = {}
    if entity is not None:
        sections[f"By {entity}"] = [levels_verdict(ranked := watched.by(entity)), levels_grid(ranked, 20)]
    if len(events):
        sections["Events"] = [
            *[f"These are the {MAX_EVENTS} longest."] * (len(events) > MAX_EVENTS),
            events_grid(events, MAX_EVENTS),
        ]
    chances = picture(
        "The probability that the process is out of control.", plot_chart, watched, "probability", wide=True
    )
    sections["What is normal"] = [limits, *watched.findings, *model_in_words(fitted)]
    sections["Sensors"] = [
        Gallery([chances, *(picture(str(name), plot_sensor, watched, name, wide=True) for name in sensors)])
    ]
    sections |= {} if discords is None else {"Oddest stretches": [discords_grid(discords)]}
    sections |= {} if fitted.charts is None else {"Classical charts": _classical(watched)}
    sections["To reproduce"] = [provenance(watched.rows, watched.settings)]
    unjudged = watched.unjudged
    sections["What is normal"] = [own for own in sections["What is normal"] if own not in unjudged]
    opening = [*unjudged, Gallery([picture(caption, plot_chart, watched, "score", wide=True)]), *_zoomed(watched)]
    write_page(path, "bayesad: process report", watched.headline(), opening, sections)
