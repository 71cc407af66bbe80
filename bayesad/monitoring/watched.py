"""The result of watching a stream: alarms by row, and merged into events."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesad.errors import InputError, counted, listing
from bayesad.io.files import PathLike
from bayesad.io.formatting import cell_words, format_probability
from bayesad.io.frames import find_column, require_columns
from bayesad.io.html import Grid, fragment
from bayesad.monitoring.charts import Charts
from bayesad.monitoring.discords import find_discords
from bayesad.monitoring.events import Event, events_of, most_named
from bayesad.monitoring.fitted import FittedMonitor
from bayesad.monitoring.process import Process
from bayesad.monitoring.ranking import log_mean_surprise, verdicts
from bayesad.monitoring.running import UNKNOWN_TAG
from bayesad.preprocessing import unjudged
from bayesad.preprocessing.angles import Angles
from bayesad.preprocessing.entities import key_codes

ANSWERS = ["alarm", "probability", "p_value", "score", "reason", "change"]


def events_grid(events: pd.DataFrame, most: int) -> Grid:
    """The longest events, in order of time."""
    events = events.loc[sorted(events["alarms"].astype(int).nlargest(most).index)].drop(columns=["kind", "size"])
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
    answers : dict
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
    >>> list(watched.events.columns)
    ['start', 'end', 'alarms', 'peak_probability', 'sensors', 'reason', 'kind', 'size']
    """

    fitted: FittedMonitor
    rows: pd.DataFrame
    values: np.ndarray
    times: pd.Series | None
    order: np.ndarray
    answers: dict[str, Any]
    settings: dict[str, Any]

    @cached_property
    def table(self) -> pd.DataFrame:
        """Indexed like the stream: alarm, probability, p_value, score, reason and change.

        `probability` is that of being out of control now. `change` marks the rows of a lasting change that has been
        reported, which alarm only if something more goes wrong.
        """
        return pd.DataFrame({name: self.answers[name] for name in ANSWERS}, self.rows.index)

    @cached_property
    def unjudged(self) -> list[str]:
        """In sentences, with their shares: the columns, cells and rows that were not judged, or not in full."""
        fitted, layout, n = self.fitted, self.fitted.layout, len(self.rows)
        gaps = unjudged.empty_cells(layout, layout.encode(self.rows, quietly=True)[0])
        gaps[unjudged.ROWS], gaps[unjudged.NO_SCORE, ""] = n, int(np.isnan(self.answers["score"]).sum())
        lines = unjudged.unused_columns(layout, self.rows) + unjudged.untimed(fitted.clock.step, self.times)
        if not (fitted.tags and (form := layout.structure.long) and n):
            return lines + unjudged.gap_sentences(gaps)
        strangers = self.rows[form.test][self.answers["reason"] == UNKNOWN_TAG]
        gaps.update((unjudged.UNKNOWN_TEST, cell_words(tag)) for tag in strangers)
        gaps[unjudged.NO_SCORE, ""] -= len(strangers)
        absent = np.delete(fitted.tags.names, [lane.process for lane in self.answers["lanes"]]).tolist()
        return lines + unjudged.gap_sentences(gaps) + unjudged.lacking("tag", absent, len(fitted.tags.names))

    @property
    def findings(self) -> list[str]:
        """In sentences: what was not judged, the stream's shape, and what the reference lost."""
        fitted, form = self.fitted, self.fitted.layout.structure.long
        lines = list(self.unjudged)
        if form:
            lines.append(
                f"A long table: each of {counted(len(fitted.processes), 'tag')} in {form.test} is watched by itself."
            )
        if fitted.entity is not None:
            is_batch = any(isinstance(own, Process) and own.adjustment.recipe for own in fitted.processes)
            lines.append(
                f"Each {fitted.entity} is judged "
                f"{'along the path of its recipe' if is_batch else 'against its own baseline'}."
            )
        return lines + [f"Set aside from the reference: {'; '.join(fitted.set_aside)}."] * bool(fitted.set_aside)

    @cached_property
    def moments(self) -> pd.Index:
        """Each row's time, or else its index label."""
        return self.rows.index if self.times is None else pd.Index(self.times)

    @cached_property
    def found_events(self) -> list[Event]:
        """The events as positions in the stream, in order of their starts."""
        alarms, in_change, settled = (self.answers[name] for name in ("alarm", "change", "settled"))
        found = [
            own
            for lane in self.answers["lanes"]
            for own in events_of(lane.rows, alarms[lane.rows], in_change[lane.rows], settled, self.fitted.max_lull)
        ]
        places = np.argsort(self.order)
        return sorted(found, key=lambda own: places[own.alarms[0]])

    @property
    def sensors(self) -> pd.Index:
        """The names of the sensors or tags, as an Index."""
        return pd.Index([name for own in self.fitted.sensors for name in own], tupleize_cols=False).unique()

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
        fitted, name = self.fitted, require_columns([sensor], self.sensors, "sensor")[0]
        process = next(place for place, own in enumerate(fitted.sensors) if name in own)
        own = np.concatenate(
            [lane.rows for lane in self.answers["lanes"] if lane.process == process] or [np.empty(0, int)]
        )
        rows, j = own if rows is None else rows[np.isin(rows, own)], fitted.sensors[process].index(name)
        column, bands = fitted.layout.judged.owners[j], self.answers["bands"][:, :, rows, j]
        if isinstance(column.kind, Angles):
            return rows, column.kind.direction(column.place, self.values[rows, column.coordinates]), np.nan * bands
        return rows, self.values[rows, j], bands

    def _line(self, event: Event) -> dict[str, Any]:
        rows, settled = event.alarms, event.settled
        # A sensor that has stopped explains whatever else is odd in its event.
        telling = rows[self.answers["stopped"][rows]] if self.answers["stopped"][rows].mean() > 0.2 else rows
        sensors = most_named(self.answers["sensors"][rows], self.fitted.max_named)
        reason = self.answers["reason"][telling[self.answers["score"][telling].argmax()]]
        if settled:
            sensors, reason = list(settled.shifts) or sensors, settled.words + f": {reason}" * (not settled.shifts)
        line = {"start": self.moments[rows[0]], "end": self.moments[event.last], "alarms": len(rows)}
        line |= {"peak_probability": self.answers["probability"][rows].max(), "sensors": sensors, "reason": reason}
        return line | {
            "kind": "change" if settled else "alarm",
            "size": next(iter(settled.shifts.values()), np.nan) if settled else np.nan,
        }

    @cached_property
    def events(self) -> pd.DataFrame:
        """Runs of alarms: any entity, start, end, alarms, peak_probability, sensors, reason, kind and size.

        `kind` is "change" for one that lasted. It ends when the process returns, and `size` is its first sensor's
        shift.
        """
        found = self.found_events
        columns = ["start", "end", "alarms", "peak_probability", "sensors", "reason", "kind", "size"]
        table = pd.DataFrame(map(self._line, found), pd.RangeIndex(1, len(found) + 1, name="event"), columns)
        if (entity := self.entity_column) is not None:
            names = self.rows[entity].iloc[[own.alarms[0] for own in found]].array
            table.insert(0, f"input_{entity}" if entity in columns else entity, names)
        return table

    @property
    def entity_column(self) -> Hashable | None:
        """The stream's column of machines or batches, or None."""
        return None if self.fitted.entity is None else find_column(self.fitted.entity, self.rows.columns)

    def by(self, column: Hashable) -> pd.DataFrame:
        """Rank the machines, batches or other levels of a column, by how surprising their rows are as a whole.

        Parameters
        ----------
        column : column name
            The entity, or any other column that is not a sensor.

        Returns
        -------
        DataFrame
            Indexed by the column's values, the most probable first: `rows`; `probability`, that the level is anomalous
            beside the reference's; `p_value`; and `reason`, which is that of its longest event.
        """
        cells = self.rows[require_columns([column], self.rows.columns, "by")[0]]
        level = key_codes(cells)
        surprise = log_mean_surprise(np.fmin(self.answers["first_p_value"], self.answers["p_value"]), level).drop(
            -1, errors="ignore"
        )
        table = verdicts(surprise, self.fitted.usual, self.settings["prior_rate"]).assign(reason="")
        table.insert(0, "rows", np.bincount(level[level >= 0]))
        for event in sorted(self.found_events, key=lambda own: len(own.alarms)):
            if (own := level[event.alarms[0]]) >= 0 and (
                table.at[own, "probability"] >= 0.2 or table.at[own, "p_value"] <= 0.05
            ):
                line = self._line(event)
                table.at[own, "reason"] = (
                    f"{line['reason']} ({counted(line['alarms'], 'alarm')} from {cell_words(line['start'])})"
                )
        codes, first = np.unique(level, return_index=True)
        table.index = pd.Index(cells.iloc[first[codes >= 0]], name=cells.name)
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
        scores = self.answers["score"].copy()
        for lane in self.answers["lanes"]:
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
        found = {
            name: find_discords(pd.Series(self.readings(name)[1], self.moments[self.readings(name)[0]]), window, count)
            for name in (names if column is None else require_columns([column], names, "column"))
        }
        return pd.concat(found, names=["sensor", "rank"]).reset_index()

    def headline(self) -> str:
        """Sum up the alarms.

        Returns
        -------
        str
            The events and alarms, beside the alarms that a process in control would give.
        """
        alarms, n = self.answers["alarm"].sum(), len(self.order)
        changes = sum(own.settled is not None for own in self.found_events)
        lasting = f", of which {changes:,} {'is a lasting change' if changes == 1 else 'are lasting changes'}" * bool(
            changes
        )
        return (
            f"{counted(len(self.events), 'event')}{lasting}: {alarms:,} of {counted(n, 'row')} alarmed, where a "
            f"process in "
            f"control would give about {self.settings['alpha'] * n:,.0f}."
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
        return "\n".join(
            [self.headline(), *self.findings, *([self.events.to_string(max_rows=20)] if self.found_events else [])]
        )

    def _repr_html_(self) -> str:
        return fragment([self.headline(), *self.findings, events_grid(self.events, 20)])
