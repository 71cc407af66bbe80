"""From a reference table to a fitted monitor: its shape, its order in time, and a process for each set of sensors."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesad.errors import InputError, counted, listing, warn
from bayesad.io import names
from bayesad.io.formatting import cell_words
from bayesad.io.numbers import as_text, read_numbers
from bayesad.monitoring.charts import Charts
from bayesad.monitoring.clock import Clock, Moments, time_order, times_of
from bayesad.monitoring.fitted import FittedMonitor, keys_of
from bayesad.monitoring.fitting import Fitted, ProcessFitting
from bayesad.monitoring.ranking import usual_surprise
from bayesad.monitoring.recipe import Recipe
from bayesad.monitoring.screening import Episode, mask_of
from bayesad.preprocessing.entities import repeating_keys
from bayesad.preprocessing.layout import Layout
from bayesad.preprocessing.levels import Levels
from bayesad.preprocessing.long import LongForm
from bayesad.preprocessing.structure import Shaping

MIN_ROWS, MAX_ROWS, MAX_SENSORS, MAX_SAID = 50, 50_000, 500, 6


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
    long, entity = shaping.long, shaping.entity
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
            entity = name if Recipe.is_evident(batches) else entity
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
    def entities(self) -> tuple[np.ndarray, list[str]]:
        entities = self.layout.structure.entities
        return keys_of(self.table, entities and entities.column)

    def _in_order(self, is_used: np.ndarray) -> np.ndarray:
        """The last rows in time, entity after entity."""
        order = time_order(self.times, len(self.table))
        order = order[is_used[order]]
        if (
            len(order) > MAX_ROWS
            and self.layout.structure.entities
            and len(order) / len(self.entities[1]) < MAX_ROWS / 20
        ):
            # Many short entities are kept whole.
            order = order[np.argsort(self.entities[0][order], kind="stable")]
        return order[-MAX_ROWS:][np.argsort(self.entities[0][order[-MAX_ROWS:]], kind="stable")]

    def _clock(self, rows: np.ndarray) -> tuple[Clock, Moments]:
        times, entity = None if self.times is None else self.times.iloc[rows], self.entities[0][rows]
        clock = Clock.fit(stream_time(self.layout), times, entity)
        if not clock.step:
            ticks = pd.Series(entity).groupby(entity).cumcount().to_numpy(float)
            return clock, Moments(ticks, ticks)
        return clock, clock.moments(times, clock.local_offsets(self.table, self.times)[rows]).after(np.nan, 0)[0]

    def _sentence(self, episodes: list[Episode], rows: np.ndarray, sensors: list[Hashable]) -> list[str]:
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

    def run(self, rng: np.random.Generator) -> FittedMonitor:
        layout, form, (entity, keys) = self.layout, self.layout.structure.long, self.entities
        cells, values = layout.encode(self.table)
        is_valid = ~layout.without_breaches(self.table, values)[0].any(axis=1) & ~np.isnan(values).all(axis=1)
        tag, tags = keys_of(self.table, form and form.test)
        counts = np.bincount(tag, is_valid, len(tags))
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
        spelt = as_text(self.table[form.test].iloc[np.unique(tag, return_index=True)[1]]).tolist() if form else []
        if form and len(used) < len(tags):
            warn(
                f"These tags have fewer than {MIN_ROWS} numbers, and are not watched: "
                f"{listing(np.delete(spelt, used))}."
            )
        fits: list[Fitted] = []
        baselines: dict[tuple[int, str], np.ndarray] = {}
        set_aside, surprises, n_rows = [], [], 0
        for process, own in enumerate(used):
            rows = self._in_order(is_valid & (tag == own))
            numbers, in_use = pd.factorize(entity[rows])
            parts = values[rows], None if cells.context is None else cells.context[rows], numbers, *self._clock(rows)
            fits.append(
                fit := ProcessFitting(*parts, bool(layout.structure.entities), self.is_adaptive, self.prior_rate).run(
                    rng
                )
            )
            baselines |= {(process, keys[key]): learnt for key, learnt in zip(in_use, fit.baselines, strict=False)}
            set_aside += self._sentence(
                fit.set_aside, rows, [spelt[own]] if form else [each.name for each in layout.judged.owners]
            )
            surprises.append((fit.p_values, numbers))
            n_rows += len(rows)
        charts = (
            None
            if form
            else Charts.fit(
                values[rows][~mask_of(fit.set_aside, values[rows].shape).any(axis=1)]
                if len(rows) > 500
                else values[rows]
            )
        )
        fitted = FittedMonitor(
            layout,
            fits[0].process.clock,
            tuple(own.process for own in fits),
            Levels(tuple(spelt[own] for own in used), 0) if form else None,
            baselines,
            charts,
            n_rows,
            (*set_aside[:MAX_SAID], *[f"{len(set_aside) - MAX_SAID:,} shorter ones"] * (len(set_aside) > MAX_SAID)),
            usual_surprise(surprises),
        )
        if set_aside:
            warn(f"Set aside from the reference: {'; '.join(fitted.set_aside)}.")
        return fitted
