"""The result of watching a stream: alarms by row, and merged into events."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesad.display.formatting import cell_words, format_probability
from bayesad.display.html import Grid, fragment
from bayesad.errors import InputError, counted, listing
from bayesad.explain.events import COLUMNS, Limits, read_limits
from bayesad.files.atomic import PathLike
from bayesad.files.frames import find_column, require_columns
from bayesad.monitoring.charts import Charts
from bayesad.monitoring.discords import find_discords
from bayesad.monitoring.fitted import FittedMonitor, MonitorState
from bayesad.monitoring.logbook import LocatedEvent, all_events, pipe_lines
from bayesad.monitoring.ranking import log_mean_surprise, present_states, verdicts
from bayesad.monitoring.running import UNKNOWN_TAG, Answers
from bayesad.tables import unjudged
from bayesad.tables.kinds.angles import Angles
from bayesad.tables.panel.entities import key_codes

ANSWERS = ["alarm", "probability", "p_value", "score", "reason", "change"]


def events_grid(events: pd.DataFrame, most: int) -> Grid:
    """Return a grid of the `most` events with the most alarms, in time order."""
    events = events.loc[sorted(events["alarms"].astype(int).nlargest(most).index)].loc[:, :"reason"]
    cells = events.assign(
        peak_probability=events["peak_probability"].map(format_probability), sensors=events["sensors"].map(listing)
    )
    return Grid(
        cells.rename(columns={"peak_probability": "peak probability"}).reset_index().astype(str), ["sensors", "reason"]
    )


@dataclass(frozen=True, repr=False, eq=False)
class Watched:
    """What `Monitor.run` returns.

    Attributes
    ----------
    fitted : FittedMonitor
        What the monitor learnt.
    rows : DataFrame
        The stream.
    values : ndarray of shape (n_rows, n_sensors)
        The sensors' values.
    times : Series or None
        Each row's time, if known.
    order : ndarray of int of shape (n_rows,)
        The rows' positions in order of time.
    answers : Answers
        What lies behind `table` and `events`.
    settings : dict
        The monitor's parameters.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Monitor
    >>> good, stream = np.random.default_rng(0).normal(size=(2, 300, 2))
    >>> stream[200] = 30
    >>> watched = Monitor().fit(good).run(stream)
    >>> watched.events.nlargest(1, "peak_probability")[["start", "fault"]].to_numpy().tolist()
    [[200, 'spike']]
    """

    fitted: FittedMonitor
    rows: pd.DataFrame
    values: np.ndarray
    times: pd.Series | None
    order: np.ndarray
    answers: Answers
    settings: dict[str, Any]

    @cached_property
    def table(self) -> pd.DataFrame:
        """Indexed like the stream: alarm, probability, p_value, score, reason and change.

        `probability` is that of being out of control now. `change` marks the rows of a lasting change that has been
        reported, which alarm only if something more goes wrong.
        """
        return pd.DataFrame({name: self.answers.columns[name] for name in ANSWERS}, self.rows.index)

    @cached_property
    def unjudged(self) -> list[str]:
        """In sentences, with their shares: the columns, cells and rows that were not judged, or not in full."""
        fitted = self.fitted
        layout = self.fitted.layout
        n = len(self.rows)
        gaps = unjudged.empty_cells(layout, layout.encode(self.rows, quietly=True)[0])
        gaps[unjudged.ROWS] = n
        gaps[unjudged.NO_SCORE, ""] = int(np.isnan(self.answers.columns["score"]).sum())
        lines = unjudged.unused_columns(layout, self.rows) + unjudged.untimed(fitted.clock.step, self.times)
        form = layout.structure.long
        if not (fitted.tags and form and n):
            return lines + unjudged.gap_sentences(gaps)
        unknown_tags = self.rows[form.test][self.answers.columns["reason"] == UNKNOWN_TAG]
        gaps.update((unjudged.UNKNOWN_TEST, cell_words(tag)) for tag in unknown_tags)
        gaps[unjudged.NO_SCORE, ""] -= len(unknown_tags)
        absent = np.delete(fitted.tags.names, [lane.process for lane in self.answers.lanes]).tolist()
        return lines + unjudged.gap_sentences(gaps) + unjudged.lacking("tag", absent, len(fitted.tags.names))

    @property
    def findings(self) -> list[str]:
        """In sentences: what was not judged, the stream's shape, and what the reference lost."""
        fitted = self.fitted
        form = self.fitted.layout.structure.long
        lines = list(self.unjudged)
        if form:
            lines.append(
                f"A long table: each of {counted(len(fitted.processes), 'tag')} in {form.test} is watched by itself."
            )
        if fitted.entity is not None:
            standard = "along the path of its recipe" if fitted.has_batches else "against its own baseline"
            lines.append(f"Each {fitted.entity} is judged {standard}.")
        if fitted.set_aside:
            lines.append(f"Set aside from the reference: {'; '.join(fitted.set_aside)}.")
        return lines

    @cached_property
    def moments(self) -> pd.Index:
        """Each row's time, or else its index label."""
        return self.rows.index if self.times is None else pd.Index(self.times)

    @property
    def _limits(self) -> Limits:
        """The `limits` by sensor. A saved monitor may not know a tag's name yet, so an unknown name is no error."""
        by_sensor = {
            find_column(name, self.sensors): limits for name, limits in read_limits(self.settings["limits"]).items()
        }
        return {name: limits for name, limits in by_sensor.items() if name is not None}

    @cached_property
    def found_events(self) -> list[LocatedEvent]:
        """The events with their positions in the stream, in order of their first alarms."""
        return all_events(self.fitted, self.answers, self.moments, self.order, self._limits)

    @property
    def sensors(self) -> pd.Index:
        """The names of the sensors or tags, as an Index."""
        return self.fitted.sensor_names

    def readings(self, sensor: Hashable, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give one sensor's values, with what was expected of them.

        Parameters
        ----------
        sensor : column name or tag
            One of `sensors`.
        rows : ndarray of int, default=None
            Positions in the stream. The default is all, entity after entity in order of time.

        Returns
        -------
        rows : ndarray of int of shape (n,)
            The positions that have this sensor.
        values : ndarray of shape (n,)
            Its values.
        bands : ndarray of shape (2, 2, n)
            The low and high ends that hold 95% of good rows: by the forecast, and then by the usual level. NaN for an
            angle.
        """
        fitted = self.fitted
        name = require_columns([sensor], self.sensors, "sensor")[0]
        process = next(k for k, names in enumerate(fitted.sensors) if name in names)
        by_lane = [lane.rows for lane in self.answers.lanes if lane.process == process]
        sensor_rows = np.concatenate(by_lane) if by_lane else np.empty(0, int)
        rows = sensor_rows if rows is None else rows[np.isin(rows, sensor_rows)]
        j = fitted.sensors[process].index(name)
        column = fitted.layout.judged.owners[j]
        bands = self.answers.bands[:, :, rows, j]
        if isinstance(column.kind, Angles):
            return rows, column.kind.direction(column.place, self.values[rows, column.coordinates]), np.nan * bands
        return rows, self.values[rows, j], bands

    def _with_entities(self, lines: pd.DataFrame, rows: list[int], position: int) -> pd.DataFrame:
        if (entity := self.entity_column) is not None:
            lines.insert(position, f"input_{entity}" if entity in lines else entity, self.rows[entity].iloc[rows].array)
        return lines

    @cached_property
    def events(self) -> pd.DataFrame:
        """What happened: a row for each run of alarms, with any entity first.

        `fault` is spike, shift, drift, noise, stuck, silent, shape or rule. `start` and `size` are posterior medians,
        with 90% intervals in `start_lower`, `start_upper`, `size_lower` and `size_upper`. `kind` is "change" for an
        event that lasted, which ends when the process returns. The others are `end`, `alarms`, `first_alarm`,
        `peak_probability`, `sensors`, `reason`, and for a drift towards one of the monitor's `limits`, `time_left`.
        """
        events = self.found_events
        lines = pd.DataFrame([event.line for event in events], pd.RangeIndex(1, len(events) + 1, name="event"), COLUMNS)
        return self._with_entities(lines, [event.first for event in events], 0)

    def _event_lines(self, state: MonitorState) -> pd.DataFrame:
        """Return a pipe's lines for the events that open, become a change or close here, and advance `state`."""
        rows_and_lines = pipe_lines(self.fitted, state, self.answers, self.moments, self._limits)
        lines = pd.DataFrame([line for _, line in rows_and_lines], columns=["status", *COLUMNS])
        return self._with_entities(lines, [row for row, _ in rows_and_lines], 1)

    @property
    def entity_column(self) -> Hashable | None:
        """The stream's column of machines or batches, or None."""
        return None if self.fitted.entity is None else find_column(self.fitted.entity, self.rows.columns)

    def by(self, column: Hashable) -> pd.DataFrame:
        """Rank the machines, batches or other levels of a column, with the most probably anomalous first.

        Machines are ranked by their state now, and anything else by how surprising its rows are as a whole.

        Parameters
        ----------
        column : column name
            The entity, or any other column that is not a sensor.

        Returns
        -------
        DataFrame
            Indexed by the column's values: `rows`; `probability`, that the level is anomalous; `p_value`; and `reason`,
            which is that of a machine's open event, or of any other level's longest.
        """
        cells = self.rows[require_columns([column], self.rows.columns, "by")[0]]
        level = key_codes(cells)
        columns = self.answers.columns
        p_values = np.fmin(columns["reference_p_value"], columns["p_value"])
        is_machine = cells.name == self.entity_column and not self.fitted.has_batches
        if is_machine:
            table, latest = present_states(self.answers, level, p_values, self.fitted.max_lull)
            events = [event for event in self.found_events if latest[event.last]]
        else:
            table = verdicts(log_mean_surprise(p_values, level), self.fitted.usual, self.settings["prior_rate"])
            events = self.found_events
        table = table.reindex(range(level.max(initial=-1) + 1)).assign(reason="")
        table.insert(0, "rows", np.bincount(level[level >= 0]))
        is_notable = (table["probability"] >= 0.2) | (table["p_value"] <= 0.05)
        for first, _, line in sorted(events, key=lambda event: event.line["alarms"]):
            if level[first] >= 0 and (is_notable[level[first]] or line["kind"] == "change"):
                since = f"{counted(line['alarms'], 'alarm')} from {cell_words(line['start'])}"
                table.at[level[first], "reason"] = f"{line['reason']} ({since})"
        codes, examples = np.unique(level, return_index=True)
        table.index = pd.Index(cells.iloc[examples[codes >= 0]], name=cells.name)
        return table.sort_values(["probability", "p_value"], ascending=[False, True], kind="stable")

    @property
    def _charts(self) -> Charts:
        if self.fitted.charts is None:
            raise InputError("The classical charts need a wide table, with all the sensors in each row. Pivot it.")
        return self.fitted.charts

    @cached_property
    def charts(self) -> pd.DataFrame:
        """The classical statistics, indexed like the stream: t2, pca_t2, pca_q and mewma."""
        statistics = self._charts.statistics(self.values[self.order])
        return pd.DataFrame(statistics).iloc[np.argsort(self.order)].set_axis(self.rows.index)

    @property
    def limits(self) -> pd.Series:
        """The limit of each of `charts`, at alpha. They assume independent rows."""
        return pd.Series(self._charts.limits(self.settings["alpha"]))

    def stretch_scores(self, window: int = 100, causal: bool = False) -> pd.Series:
        """Give each row the highest score among the rows around it. This looks ahead, unlike `score`.

        Parameters
        ----------
        window : int, default=100
            How many rows, centred on each.
        causal : bool, default=False
            Whether the window ends at each row instead, and so does not look ahead.

        Returns
        -------
        Series
            Indexed like the stream.
        """
        scores = self.answers.columns["score"].copy()
        for lane in self.answers.lanes:
            scores[lane.rows] = pd.Series(scores[lane.rows]).rolling(window, 1, center=not causal).max()
        return pd.Series(scores, self.rows.index, name="stretch_score")

    def discords(self, column: Hashable | None = None, count: int = 3, window: int | str = "auto") -> pd.DataFrame:
        """Find the oddest stretches of a sensor. Unlike the alarms, these look at the whole stream.

        Parameters
        ----------
        column : column name, default=None
            The sensor. The default is each in turn.
        count : int, default=3
            The most stretches for each sensor.
        window : int or "auto", default="auto"
            As for `find_discords`.

        Returns
        -------
        DataFrame
            `sensor` and `rank`, and then the columns of `find_discords`.
        """
        names = self.sensors
        by_sensor = {}
        for name in names if column is None else require_columns([column], names, "column"):
            rows, values, _ = self.readings(name)
            by_sensor[name] = find_discords(pd.Series(values, self.moments[rows]), window, count)
        return pd.concat(by_sensor, names=["sensor", "rank"]).reset_index()

    def headline(self) -> str:
        """Sum up the alarms.

        Returns
        -------
        str
            The events and alarms, beside the alarms that a process in control would give.
        """
        alarms = self.answers.columns["alarm"].sum()
        n = len(self.order)
        changes = sum(event.line["kind"] == "change" for event in self.found_events)
        lasting = ""
        if changes:
            lasting = f", of which {changes:,} {'is a lasting change' if changes == 1 else 'are lasting changes'}"
        return (
            f"{counted(len(self.events), 'event')}{lasting}: {alarms:,} of {counted(n, 'row')} alarmed, where a "
            f"process in control would give about {self.settings['alpha'] * n:,.0f}."
        )

    def report(self, path: PathLike, discords: pd.DataFrame | None = None) -> None:
        """Write one offline HTML file, with the events shaded on the control charts.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        discords : DataFrame, default=None
            A result of `discords`, to include.
        """
        from bayesad.reports.monitor import write_report

        write_report(self, path, discords)

    def __repr__(self) -> str:
        lines = [self.headline(), *self.findings]
        if self.found_events:
            lines.append(self.events.loc[:, :"fault"].to_string(max_rows=20))
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return fragment([self.headline(), *self.findings, events_grid(self.events, 20)])
