"""From a reference table to a fitted monitor: its shape, its order in time, and a process for each set of sensors."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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
from bayesad.stats.cells import Cells
from bayesad.stats.two_groups import PRIOR_RATE
from bayesad.streams.adjustment.recipe import follow_a_recipe
from bayesad.streams.clock import fit_clock, time_order, times_of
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
MAX_LISTED_EPISODES = 6
MAX_CELLS = 2_500_000
MIN_SERIES_ROWS = 20


def fit_monitor(
    table: pd.DataFrame, shaping: Shaping, is_adaptive: bool, prior_rate: float, rng: np.random.Generator
) -> FittedMonitor:
    """Fit a monitor to a reference: one process for a wide table, or one for each tag of a long one."""
    layout = stream_layout(table, shaping)
    reference = _read_reference(table, layout)
    tag_codes, tag_names = _watched_tags(reference)
    is_long = bool(layout.structure.long)
    network = network_for(prior_rate)

    fits = []
    for k, tag_code in enumerate(tag_codes):
        rows = _rows_to_fit(reference, tag_code)
        sensors = [tag_names[k]] if is_long else [column.name for column in layout.judged.owners]
        fits.append(_fit_rows(reference, rows, sensors, network, is_adaptive, rng))
    processes = tuple(fit.process for fit in fits)

    fitted = FittedMonitor(
        layout=layout,
        clock=processes[0].sensing.clock,
        network=network,
        processes=processes,
        tags=Levels(tuple(tag_names), 0) if is_long else None,
        patience=_fit_patience(reference, tag_codes, processes) if is_long else None,
        series=reference.series,
        baselines={(k, key): learnt for k, fit in enumerate(fits) for key, learnt in fit.baselines.items()},
        charts=None if is_long else Charts.fit(reference.values[fits[0].chart_rows]),
        n_rows=sum(len(fit.p_values) for fit in fits),
        set_aside=_shortened([phrase for fit in fits for phrase in fit.set_aside]),
        usual=usual_surprise([(fit.p_values, fit.entity) for fit in fits]),
    )
    if fitted.set_aside:
        warn(f"Set aside from the reference: {'; '.join(fitted.set_aside)}.")
    return fitted


def _shares_times(table: pd.DataFrame, codes: np.ndarray, times: list[Hashable]) -> bool:
    """Whether times repeat from key to key, but not within one."""
    return any(
        table[name].duplicated().mean() > 0.3
        and pd.DataFrame({"key": codes, "time": table[name].array}).duplicated().mean() < 0.02
        for name in times
    )


def _evident_long_form(table: pd.DataFrame, free: list[Hashable], numbers: list[Hashable], entity: Any) -> Any:
    """Return the columns of a historian's export, if the table's only numbers are the values of tags that recur."""
    long = None
    for form in LongForm.possible(free):
        has_tags = set(numbers) <= {form.value, form.test} and 1 < table[form.test].nunique() < len(table) / MIN_ROWS
        if has_tags and form.test != entity:
            long = form.columns
    return long


def _evident_entity(
    table: pd.DataFrame, keys: dict[Hashable, np.ndarray], times: list[Hashable], numbers: list[Hashable], is_long: bool
) -> Hashable | None:
    """Return the last of the `keys` whose levels share times, follow a recipe, or are named like machines."""
    entity = None
    for name, codes in keys.items():
        if not is_long and _shares_times(table, codes, times):
            entity = name
        elif names.is_group(name) and not is_long:
            values = read_numbers(table[[sensor for sensor in numbers if sensor != name]], quietly=True)[0]
            batches = [values[rows] for rows in pd.Series(codes).groupby(codes).indices.values()]
            if follow_a_recipe(batches):
                entity = name
        elif names.is_entity(name) and not names.is_group(name) and (not is_long or not names.is_unit(name)):
            entity = name
    return entity


def _evident_shape(table: pd.DataFrame, shaping: Shaping) -> Shaping:
    """Decide the long form and the entity, where the user left them open.

    In a stream, times that repeat or a common path show the shape better than the values' likeness does.
    """
    roles = {name: role for name, (role, _) in shaping.given.of(table).items() if name not in shaping.given.context}
    free = [
        name
        for name, role in roles.items()
        if role != "ignored" and shaping.given.roles.get(name) in (None, "identifier", "timestamp")
    ]
    times = [name for name in free if roles[name] == "timestamp" or names.is_occasion(name)]
    numbers = [name for name, role in roles.items() if role == "number" and name not in times]
    long = shaping.long
    if long is None:
        long = _evident_long_form(table, free, numbers, shaping.entity)
    entity = shaping.entity
    if entity is None:
        candidates = [name for name in free if name not in times and (not long or name not in long)]
        key_roles = {name: "identifier" if roles[name] == "category" else roles[name] for name in free}
        entity = _evident_entity(table, repeating_keys(table[candidates], key_roles), times, numbers, bool(long))
    return replace(shaping, long=long or False, entity=False if entity is None else entity)


def stream_layout(table: pd.DataFrame, shaping: Shaping) -> Layout:
    """Work out the roles of a reference's columns and its shape, and refuse what a monitor cannot watch."""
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
    """Return the column that holds a stream's times, or None."""
    entities = layout.structure.entities
    return entities.time if entities and entities.time is not None else layout.time_column


def earliest_rows(table: pd.DataFrame, layout: Layout, count: int) -> np.ndarray:
    """Return the positions of the first rows in time. Batches with their own clocks are taken whole, as they come."""
    times = times_of(table, stream_time(layout))
    entities = layout.structure.entities
    order = time_order(times, len(table))
    if not entities or times is None or times.dtype.kind == "M":
        return order[:count]
    entity = keys_of(table, entities.column)[0]
    values = layout.encode(table, quietly=True)[1]
    batches = [values[order[positions]] for positions in pd.Series(order).groupby(entity[order]).indices.values()]
    if not follow_a_recipe(batches):
        return order[:count]
    return np.flatnonzero(entity <= np.sort(entity)[count - 1])


def network_for(prior_rate: float) -> Network:
    return Network.of(trained_weights(), float(logit(prior_rate) - logit(PRIOR_RATE)))


@dataclass(frozen=True)
class _ReferenceTable:
    """A reference as it has been read. The arrays have a row for each row of `table`.

    Attributes
    ----------
    is_valid : whether a row has a value and breaks no rule
    series : as in `FittedMonitor`
    entity, entity_keys : each row's entity, as an index into the keys
    tag : each row's code among the tags of a long table, or 0 in a wide one
    """

    table: pd.DataFrame
    layout: Layout
    values: np.ndarray
    context: Cells | None
    is_valid: np.ndarray
    times: pd.Series | None
    series: tuple[Hashable, str] | None
    entity: np.ndarray
    entity_keys: list[str]
    tag: np.ndarray

    @property
    def has_entities(self) -> bool:
        return entity_column(self.layout, self.series) is not None


def _series_in_context(table: pd.DataFrame, layout: Layout, times: pd.Series | None) -> tuple[Hashable, str] | None:
    """Find a column of the context whose levels were read side by side, which then serves as the entity.

    Returns it with a new salt for the fingerprints of its levels.
    """
    if layout.structure.entities or layout.structure.long or not layout.context or times is None:
        return None
    time_table = pd.DataFrame({"time": times.array})
    for column in layout.context.columns:
        codes, keys = keys_of(table, column.name)
        if 1 < len(keys) <= len(codes) / MIN_SERIES_ROWS and _shares_times(time_table, codes, ["time"]):
            return column.name, new_salt()
    return None


def _read_reference(table: pd.DataFrame, layout: Layout) -> _ReferenceTable:
    cells, values = layout.encode(table)
    breaches, _ = layout.without_breaches(table, values)
    times = times_of(table, stream_time(layout))
    series = _series_in_context(table, layout, times)
    entity, entity_keys = entities_of(table, entity_column(layout, series), series)
    form = layout.structure.long
    return _ReferenceTable(
        table=table,
        layout=layout,
        values=values,
        context=cells.context,
        is_valid=~breaches.any(axis=1) & ~np.isnan(values).all(axis=1),
        times=times,
        series=series,
        entity=entity,
        entity_keys=entity_keys,
        tag=keys_of(table, form.test if form else None)[0],
    )


def _watched_tags(reference: _ReferenceTable) -> tuple[np.ndarray, list[str]]:
    """Return the codes and names of the tags that have enough numbers. A wide table has the code 0, and no name."""
    form = reference.layout.structure.long
    counts = np.bincount(reference.tag, reference.is_valid, minlength=1)
    if counts.max() < MIN_ROWS:
        what = "rows for a tag" if form else "rows"
        raise InputError(
            f"Monitor needs a reference of at least {MIN_ROWS} {what}, and has {counts.max():.0f}. Several "
            "hundred are better. For a short record, use ControlChart or `bayesad chart`."
        )
    codes = np.flatnonzero(counts >= MIN_ROWS)
    if len(codes) > MAX_SENSORS:
        raise InputError(
            f"Monitor takes up to {MAX_SENSORS} tags, and there are {len(codes):,}. Keep the lines of fewer."
        )
    if not form:
        return codes, []
    first_lines = np.unique(reference.tag, return_index=True)[1]
    tag_names = as_text(reference.table[form.test].iloc[first_lines]).tolist()
    if len(codes) < len(tag_names):
        unwatched = listing(np.delete(tag_names, codes))
        warn(f"These tags have fewer than {MIN_ROWS} numbers, and are not watched: {unwatched}.")
    return codes, [tag_names[code] for code in codes]


def _rows_to_fit(reference: _ReferenceTable, tag_code: int) -> np.ndarray:
    """Return the positions of a tag's latest valid rows, entity after entity, each in time order."""
    is_used = reference.is_valid & (reference.tag == tag_code)
    order = time_order(reference.times, len(reference.table))
    order = order[is_used[order]]
    most = min(MAX_ROWS, MAX_CELLS // len(reference.layout.judged.coordinates))
    if len(order) > most and reference.has_entities and len(order) / len(reference.entity_keys) < most / 20:
        # Many short entities are kept whole.
        order = order[np.argsort(reference.entity[order], kind="stable")]
    latest = order[-most:]
    return latest[np.argsort(reference.entity[latest], kind="stable")]


class _ProcessFit(NamedTuple):
    """A fitted process, with what the monitor as a whole needs of its fit.

    Attributes
    ----------
    baselines : by entity's key, the `Fleet` state of each machine
    set_aside : in words, the episodes that were left out
    p_values, entity : each fitted row's held-out p-value, and its entity's number
    chart_rows : the positions in the table of the rows to fit the classical charts to
    """

    process: Process
    baselines: dict[str, np.ndarray]
    set_aside: list[str]
    p_values: np.ndarray
    entity: np.ndarray
    chart_rows: np.ndarray


def _fit_rows(
    reference: _ReferenceTable,
    rows: np.ndarray,
    sensors: Sequence[Hashable],
    network: Network,
    is_adaptive: bool,
    rng: np.random.Generator,
) -> _ProcessFit:
    """Fit one process to some rows of the reference: its clock, then its sensor model, and then its limit."""
    values = reference.values[rows]
    entity, entity_codes = pd.factorize(reference.entity[rows])
    clock, row_times = fit_clock(reference.table, stream_time(reference.layout), reference.times, rows, entity)
    fitted = ProcessReference(
        values=values,
        context=None if reference.context is None else reference.context[rows],
        entity=entity,
        clock=clock,
        row_times=row_times,
        has_entities=reference.has_entities,
        is_adaptive=is_adaptive,
    ).fit(rng)
    process, p_values = fit_process(trained_weights(), network, fitted)

    keys = [reference.entity_keys[code] for code in entity_codes]
    is_set_aside = mask_of(fitted.set_aside, values.shape).any(axis=1)
    return _ProcessFit(
        process=process,
        # Without a fleet there are no baselines.
        baselines=dict(zip(keys, fitted.baselines, strict=False)),
        set_aside=_episodes_in_words(reference, fitted.set_aside, rows, sensors),
        p_values=p_values,
        entity=entity,
        chart_rows=rows if len(rows) <= 500 else rows[~is_set_aside],
    )


def _episodes_in_words(
    reference: _ReferenceTable, episodes: list[Episode], rows: np.ndarray, sensors: Sequence[Hashable]
) -> list[str]:
    """Return a phrase for each episode, the longest first. Those that overlap, as in a shutdown, are merged."""
    merged: list[tuple[int, int, dict[Hashable, None], str]] = []
    for sensor, first, last, cause in sorted(episodes, key=lambda episode: episode.first):
        if merged and first <= merged[-1][1]:
            start, end, named, first_cause = merged.pop()
            merged.append((start, max(end, last), named | {sensors[sensor]: None}, first_cause))
        else:
            merged.append((first, last, {sensors[sensor]: None}, cause))

    phrases = []
    for first, last, named, cause in sorted(merged, key=lambda span: span[0] - span[1]):
        row = rows[first]
        since = f"row {row + 1}" if reference.times is None else cell_words(reference.times.iloc[row])
        when = f"at {since}" if first == last else f"for {counted(last + 1 - first, 'row')} from {since}"
        phrases.append(f"{listing(map(reference.layout.label, named), 4)} ({cause}) {when}")
    return phrases


def _shortened(phrases: list[str]) -> tuple[str, ...]:
    n_unlisted = len(phrases) - MAX_LISTED_EPISODES
    if n_unlisted <= 0:
        return tuple(phrases)
    return *phrases[:MAX_LISTED_EPISODES], f"{n_unlisted:,} shorter ones"


def _fit_patience(reference: _ReferenceTable, tag_codes: np.ndarray, processes: Sequence[Process]) -> Patience:
    """Learn how long each watched tag may stay silent."""
    order = time_order(reference.times, len(reference.table))
    seconds = np.full(len(order), np.nan) if reference.times is None else as_seconds(reference.times)
    return Patience.fit(
        tags=pd.Index(tag_codes).get_indexer(reference.tag[order]),
        entity=reference.entity[order],
        seconds=seconds[order],
        steps=np.array([process.sensing.clock.step for process in processes]),
    )
