"""From a reference table to a fitted monitor: its shape, its order in time, and a process for each set of sensors."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import logit

from bayesad.display.formatting import cell_words
from bayesad.errors import InputError, counted, listing, warn
from bayesad.files.parsing import names
from bayesad.files.parsing.dates import as_seconds
from bayesad.files.parsing.numbers import as_text, read_numbers
from bayesad.monitoring.charts import Charts
from bayesad.monitoring.fitted import FittedMonitor, entities_of, entity_column, keys_of
from bayesad.monitoring.ranking import usual_surprise
from bayesad.stats.prior_rate import PRIOR_RATE
from bayesad.streams.adjustment.recipe import follow_a_recipe
from bayesad.streams.clock import Clock, Moments, time_order, times_of
from bayesad.streams.evidence.network import Network, trained_weights
from bayesad.streams.fitting import fit_process
from bayesad.streams.process import Process
from bayesad.streams.reference import ProcessReference
from bayesad.streams.screening import Episode, mask_of
from bayesad.streams.silence import Patience
from bayesad.tables.kinds.fingerprints import new_salt
from bayesad.tables.kinds.levels import Levels
from bayesad.tables.layout import Layout
from bayesad.tables.panel.entities import repeating_keys
from bayesad.tables.panel.long import LongForm
from bayesad.tables.structure import Shaping

MIN_ROWS = 50
MAX_ROWS = 50_000
MAX_SENSORS = 500
MAX_SAID = 6
MAX_CELLS = 2_500_000
MIN_SERIES_ROWS = 20


def _shares_times(table: pd.DataFrame, codes: np.ndarray, times: list[Hashable]) -> bool:
    """Whether times repeat from key to key, but not within one."""
    return any(
        table[name].duplicated().mean() > 0.3
        and pd.DataFrame({"key": codes, "time": table[name].array}).duplicated().mean() < 0.02
        for name in times
    )


def _evident_shape(table: pd.DataFrame, shaping: Shaping) -> Shaping:
    """In a stream, times that repeat or a common path show the shape better than the values' likeness does."""
    roles = {name: role for name, (role, _) in shaping.given.of(table).items() if name not in shaping.given.context}
    free = [
        name
        for name, role in roles.items()
        if role != "ignored" and shaping.given.roles.get(name) in (None, "identifier", "timestamp")
    ]
    times = [name for name in free if roles[name] == "timestamp" or names.is_occasion(name)]
    numbers = [name for name, role in roles.items() if role == "number" and name not in times]
    long = shaping.long
    entity = shaping.entity
    for form in LongForm.possible(free) if long is None else ():
        if (
            set(numbers) <= {form.value, form.test}
            and 1 < table[form.test].nunique() < len(table) / MIN_ROWS
            and form.test != entity
        ):
            long = form.columns
    is_category = {name: "identifier" if roles[name] == "category" else roles[name] for name in free}
    keys = (
        repeating_keys(
            table[[name for name in free if name not in times and (not long or name not in long)]], is_category
        )
        if entity is None
        else {}
    )
    for name, codes in keys.items():
        if not long and _shares_times(table, codes, times):
            entity = name
        elif names.is_group(name) and not long:
            values = read_numbers(table[[own for own in numbers if own != name]], quietly=True)[0]
            batches = [values[rows] for rows in pd.Series(codes).groupby(codes).indices.values()]
            entity = name if follow_a_recipe(batches) else entity
        elif names.is_entity(name) and not names.is_group(name) and (not long or not names.is_unit(name)):
            entity = name
    return replace(shaping, long=long or False, entity=False if entity is None else entity)


def stream_layout(table: pd.DataFrame, shaping: Shaping) -> Layout:
    is_open = shaping.entity is None or shaping.long is None
    layout = Layout.shaped(table, _evident_shape(table, shaping) if is_open else shaping, transform=False)
    structure = layout.structure
    if structure.entities and shaping.entity is None:
        layout = replace(layout, structure=replace(structure, entities=replace(structure.entities, is_given=False)))
    if (count := len(layout.judged.coordinates)) > MAX_SENSORS:
        raise InputError(f"Monitor takes up to {MAX_SENSORS} numeric columns, and there are {count:,}. Ignore some.")
    if layout.judged.one_sided.any():
        raise InputError("Monitor takes no texts, events or photographs. Ignore that column, or use Detector.")
    return layout.require_numbers("Monitor", "A mode belongs in context, and a machine in entity.").without_categories()


def stream_time(layout: Layout) -> Hashable | None:
    entities = layout.structure.entities
    return entities.time if entities and entities.time is not None else layout.time_column


def earliest_rows(table: pd.DataFrame, layout: Layout, count: int) -> np.ndarray:
    """The positions of the first rows in time. Batches that each have their own clock are taken whole, as they come."""
    times = times_of(table, stream_time(layout))
    entities = layout.structure.entities
    order = time_order(times, len(table))
    if not entities or times is None or times.dtype.kind == "M":
        return order[:count]
    entity = keys_of(table, entities.column)[0]
    values = layout.encode(table, quietly=True)[1]
    if not follow_a_recipe(
        [values[order[places]] for places in pd.Series(order).groupby(entity[order]).indices.values()]
    ):
        return order[:count]
    return np.flatnonzero(entity <= np.sort(entity)[count - 1])


def network_for(prior_rate: float) -> Network:
    return Network.of(trained_weights(), float(logit(prior_rate) - logit(PRIOR_RATE)))


@dataclass(frozen=True)
class MonitorFitting:
    table: pd.DataFrame
    layout: Layout
    is_adaptive: bool
    prior_rate: float

    @cached_property
    def times(self) -> pd.Series | None:
        return times_of(self.table, stream_time(self.layout))

    @cached_property
    def series(self) -> tuple[Hashable, str] | None:
        """A column of the context whose levels were read side by side is as good as an entity."""
        layout = self.layout
        if layout.structure.entities or layout.structure.long or not layout.context:
            return None
        for column in layout.context.columns:
            codes, keys = keys_of(self.table, column.name)
            if 1 < len(keys) <= len(codes) / MIN_SERIES_ROWS and self._are_side_by_side(codes):
                return column.name, new_salt()
        return None

    def _are_side_by_side(self, codes: np.ndarray) -> bool:
        return self.times is not None and _shares_times(pd.DataFrame({"time": self.times.array}), codes, ["time"])

    @property
    def entity(self) -> Hashable | None:
        return entity_column(self.layout, self.series)

    @cached_property
    def entities(self) -> tuple[np.ndarray, list[str]]:
        return entities_of(self.table, self.entity, self.series)

    def _in_order(self, is_used: np.ndarray) -> np.ndarray:
        """The last rows in time, entity after entity."""
        order = time_order(self.times, len(self.table))
        order = order[is_used[order]]
        most = min(MAX_ROWS, MAX_CELLS // len(self.layout.judged.coordinates))
        if len(order) > most and self.entity is not None and len(order) / len(self.entities[1]) < most / 20:
            # Many short entities are kept whole.
            order = order[np.argsort(self.entities[0][order], kind="stable")]
        return order[-most:][np.argsort(self.entities[0][order[-most:]], kind="stable")]

    def _clock(self, rows: np.ndarray) -> tuple[Clock, Moments]:
        times = None if self.times is None else self.times.iloc[rows]
        entity = self.entities[0][rows]
        clock = Clock.fit(stream_time(self.layout), times, entity)
        if not clock.step:
            ticks = pd.Series(entity).groupby(entity).cumcount().to_numpy(float)
            return clock, Moments(ticks, ticks)
        return clock, clock.moments(times, clock.local_offsets(self.table, self.times)[rows]).after(np.nan, 0)[0]

    def _sentence(self, episodes: list[Episode], rows: np.ndarray, sensors: Sequence[Hashable]) -> list[str]:
        """Sensors that fail together, as in a shutdown, are one episode."""
        merged: list[tuple[int, int, dict[Hashable, None], str]] = []
        for sensor, first, last, cause in sorted(episodes, key=lambda own: own.first):
            if merged and first <= merged[-1][1]:
                start, end, named, why = merged.pop()
                merged.append((start, max(end, last), named | {sensors[sensor]: None}, why))
            else:
                merged.append((first, last, {sensors[sensor]: None}, cause))

        def moment(place: int) -> str:
            return f"row {rows[place] + 1}" if self.times is None else cell_words(self.times.iloc[rows[place]])

        return [
            f"{listing(map(self.layout.label, named), 4)} ({cause}) "
            + (
                f"at {moment(first)}"
                if first == last
                else f"for {counted(last + 1 - first, 'row')} from {moment(first)}"
            )
            for first, last, named, cause in sorted(merged, key=lambda own: own[0] - own[1])
        ]

    def _watched_tags(self, tag: np.ndarray, is_valid: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The codes and spellings of the tags that have enough numbers. A wide table has the one code 0."""
        form = self.layout.structure.long
        counts = np.bincount(tag, is_valid, minlength=1)
        if counts.max() < MIN_ROWS:
            what = "rows for a tag" if form else "rows"
            raise InputError(
                f"Monitor needs a reference of at least {MIN_ROWS} {what}, and has {counts.max():.0f}. Several "
                f"hundred are better."
            )
        if len(used := np.flatnonzero(counts >= MIN_ROWS)) > MAX_SENSORS:
            raise InputError(
                f"Monitor takes up to {MAX_SENSORS} tags, and there are {len(used):,}. Keep the lines of fewer."
            )
        if not form:
            return used, []
        spelt = as_text(self.table[form.test].iloc[np.unique(tag, return_index=True)[1]]).tolist()
        if len(used) < len(spelt):
            warn(
                f"These tags have fewer than {MIN_ROWS} numbers, and are not watched: "
                f"{listing(np.delete(spelt, used))}."
            )
        return used, [spelt[code] for code in used]

    def _patience(self, tag: np.ndarray, used: np.ndarray, processes: list[Process]) -> Patience:
        order = time_order(self.times, len(self.table))
        seconds = np.full(len(order), np.nan) if self.times is None else as_seconds(self.times)
        steps = np.array([process.sensing.clock.step for process in processes])
        return Patience.fit(pd.Index(used).get_indexer(tag[order]), self.entities[0][order], seconds[order], steps)

    def run(self, rng: np.random.Generator) -> FittedMonitor:
        layout = self.layout
        form = self.layout.structure.long
        entity, keys = self.entities
        cells, values = layout.encode(self.table)
        is_valid = ~layout.without_breaches(self.table, values)[0].any(axis=1) & ~np.isnan(values).all(axis=1)
        tag = keys_of(self.table, form and form.test)[0]
        used, tags = self._watched_tags(tag, is_valid)
        network = network_for(self.prior_rate)

        processes = []
        set_aside = []
        surprises = []
        n_rows = 0
        baselines: dict[tuple[int, str], np.ndarray] = {}
        for place, code in enumerate(used):
            rows = self._in_order(is_valid & (tag == code))
            numbers, in_use = pd.factorize(entity[rows])
            context = None if cells.context is None else cells.context[rows]
            settings = self.entity is not None, self.is_adaptive
            sensed = ProcessReference(values[rows], context, numbers, *self._clock(rows), *settings).fit(rng)
            process, p_values = fit_process(trained_weights(), network, sensed)
            processes.append(process)
            baselines |= {(place, keys[key]): learnt for key, learnt in zip(in_use, sensed.baselines, strict=False)}
            sensors = [tags[place]] if form else [column.name for column in layout.judged.owners]
            set_aside += self._sentence(sensed.set_aside, rows, sensors)
            surprises.append((p_values, numbers))
            n_rows += len(rows)

        is_kept = ~mask_of(sensed.set_aside, values[rows].shape).any(axis=1) | (len(rows) <= 500)
        fitted = FittedMonitor(
            layout,
            processes[0].sensing.clock,
            network,
            tuple(processes),
            Levels(tuple(tags), 0) if form else None,
            self._patience(tag, used, processes) if form else None,
            self.series,
            baselines,
            None if form else Charts.fit(values[rows][is_kept]),
            n_rows,
            (*set_aside[:MAX_SAID], *[f"{len(set_aside) - MAX_SAID:,} shorter ones"] * (len(set_aside) > MAX_SAID)),
            usual_surprise(surprises),
        )
        if set_aside:
            warn(f"Set aside from the reference: {'; '.join(fitted.set_aside)}.")
        return fitted
