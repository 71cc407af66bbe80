"""An assessment by site, patient or any other column: each level's probability, and its reason in words."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.checks.levels import LevelComparison, LevelEvidence, Sign
from bayesad.display.formatting import figures, percent
from bayesad.errors import InputError, counted, listing
from bayesad.explain.clauses import in_another_unit
from bayesad.explain.rows import NOTABLE_PROBABILITY, is_notable
from bayesad.files.frames import row_names
from bayesad.files.parsing.dates import DAY, Dates, as_seconds, read_times
from bayesad.files.parsing.names import is_birth_date
from bayesad.files.parsing.numbers import as_text
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.rows import ScoredRows
from bayesad.randomness import sample_rows
from bayesad.stats.robust.scale import winsorised_scale
from bayesad.stats.units import find_rescaling
from bayesad.tables.panel.entities import key_codes

MAX_COLUMNS = 100
MAX_NAMED = 3
MAX_COPIES = 8
MAX_SAMPLED_ROWS = 20_000
# A sign is not named beside another of its family, which would say the same thing twice.
FAMILIES = {"centre given others": "centre", "last digit": "round numbers"}
# The signs that a map of the levels shows beside the columns, and their headings.
MAPPED = {"common spread": "spread", "correlation": "columns unrelated", "round numbers": "round numbers"}
MAPPED |= {"copies": "copied rows", "missing": "empty cells", "weekends": "weekend dates", "even dates": "even dates"}


class Measurements(NamedTuple):
    """The rows or specimens to compare.

    `values` are their (n, d) numbers, `adjusted` has any context taken out, and `positions` are in the table.
    """

    labels: list[str]
    values: np.ndarray
    adjusted: np.ndarray
    positions: np.ndarray

    @classmethod
    def of_rows(cls, fitted: FittedDetector, rows: ScoredRows, column: Hashable) -> Self:
        layout = fitted.layout
        adjusted = fitted.explainer.adjusted(rows.cells)[0].values
        kept = [j for j, owner in enumerate(layout.judged.owners) if owner.name != column]
        kept = sorted(kept, key=lambda j: np.isnan(rows.values[:MAX_SAMPLED_ROWS, j]).mean())[:MAX_COLUMNS]
        labels = [layout.label(layout.judged.coordinates[j]) for j in kept]
        return cls(labels, rows.values[:, kept], adjusted[:, kept], np.arange(len(rows.table)))

    @classmethod
    def of_lines(cls, fitted: FittedDetector, rows: ScoredRows, level: np.ndarray) -> Self:
        """Pivot a long table to specimens by its commonest tests. A specimen that spans several levels is split."""
        assert rows.judged and fitted.results
        is_used = (rows.judged.line < len(level)) & ~np.isnan(rows.judged.entries.value)
        entries = rows.judged.entries[is_used]
        line = rows.judged.line[is_used]
        counts = np.bincount(entries.series, minlength=entries.n_series)
        kept = np.argsort(-counts, kind="stable")[: min(MAX_COLUMNS, np.count_nonzero(counts))]
        place = pd.Index(kept).get_indexer(entries.series)
        _, first, row = np.unique(entries.row * (level.max() + 2) + level[line], return_index=True, return_inverse=True)
        numbers = np.full((2, len(first), len(kept) + 1), np.nan)
        numbers[:, row, place] = entries.value, entries.standard
        labels = [fitted.results.catalogue.series[series].label for series in kept]
        return cls(labels, numbers[0, :, :-1], numbers[1, :, :-1], line[first])


def _days(fitted: FittedDetector, rows: ScoredRows) -> np.ndarray | None:
    """Return each row's date in days from 1970, or None if the table has no dates of visits."""
    layout = fitted.layout
    entities = layout.structure.entities
    name = entities.time if entities and entities.time is not None else layout.time_column
    if name is None or name not in rows.table or is_birth_date(name):
        return None
    column = rows.table[name]
    # The command line carries a date as it was written, so it is read again by the file's own format.
    form = layout.conventions.format_of(name) if column.dtype.kind == "O" else None
    try:
        dates = Dates(as_text(column), name).strictly(form) if form else read_times(column)
    except InputError:
        return None
    return as_seconds(dates.dt.tz_localize(None)) // DAY if dates.dtype.kind == "M" else None


def _deviation(values: np.ndarray) -> str:
    return figures(float(f"{winsorised_scale(values):.2g}"))


@dataclass(frozen=True)
class ByLevel:
    """The comparison of the levels of one column.

    `names` are the levels as written, and `level` numbers each row's, with -1 for an empty cell. `compared` has the
    numbers of those that have measurements, and `labels` name the measured columns. The compared rows are at
    `positions` in the table's `index`.
    """

    names: pd.Index
    level: np.ndarray
    labels: list[str]
    comparison: LevelComparison
    compared: np.ndarray
    evidence: LevelEvidence
    is_entity: bool
    has_context: bool
    positions: np.ndarray
    index: pd.Index

    @classmethod
    def of(cls, fitted: FittedDetector, rows: ScoredRows, column: Hashable) -> Self:
        level = key_codes(rows.table[column])
        entities = fitted.layout.structure.entities
        if fitted.results:
            measured = Measurements.of_lines(fitted, rows, level)
        else:
            measured = Measurements.of_rows(fitted, rows, column)
        is_used = level[measured.positions] >= 0
        if not is_used.any() or not measured.labels:
            raise InputError(
                f"There is nothing to compare by {column!r}: it needs values, and a numeric column beside it."
            )
        positions = measured.positions[is_used]
        codes, first = np.unique(level, return_index=True)
        within, compared = pd.factorize(level[positions], sort=True)
        entity = entities.codes(rows.table)[positions] if entities else np.arange(len(positions))
        unit = pd.factorize(entity * len(compared) + within)[0]
        # Where each level is one entity, its rows are what can be compared.
        is_entity = bool(entities) and unit.max() + 1 == len(compared)
        values = measured.values[is_used]
        if is_entity:
            unit = np.arange(len(unit))
        days = None if is_entity else _days(fitted, rows)
        comparison = LevelComparison(
            values,
            measured.adjusted[is_used],
            np.isnan(values),
            within,
            unit,
            None if days is None else days[positions],
        )
        evidence = LevelEvidence.of(comparison, fitted.summary.rate_prior)
        names = pd.Index(rows.table[column].iloc[first[codes >= 0]], name=column)
        return cls(
            names=names,
            level=level,
            labels=measured.labels,
            comparison=comparison,
            compared=compared,
            evidence=evidence,
            is_entity=is_entity,
            has_context=fitted.layout.context is not None,
            positions=positions,
            index=rows.table.index,
        )

    @cached_property
    def _members(self) -> tuple[np.ndarray, np.ndarray]:
        """The order that sorts the compared rows by level, and where each level starts in it."""
        order = np.argsort(self.comparison.level, kind="stable")
        return order, np.searchsorted(self.comparison.level[order], np.arange(self.comparison.n_levels + 1))

    @cached_property
    def _sample(self) -> np.ndarray:
        return sample_rows(len(self.comparison.level), MAX_SAMPLED_ROWS)

    def _beside_others(self, column: np.ndarray, level: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a column's filled values in one level, and in a sample of the other levels."""
        order, starts = self._members
        inside = column[order[starts[level] : starts[level + 1]]]
        outside = column[self._sample][self.comparison.level[self._sample] != level]
        return inside[~np.isnan(inside)], outside[~np.isnan(outside)]

    def _of_centre(self, j: int, level: int, way: str, is_relative: bool) -> str:
        inside, outside = self._beside_others(self.comparison.values[:, j], level)
        median = np.median(inside)
        usual = np.median(outside)
        medians = f"median {figures(median)}, elsewhere {figures(usual)}"
        if median == usual:
            means = f"mean {figures(inside.mean())}, elsewhere {figures(outside.mean())}"
            return f"{self.labels[j]} is shifted {way}: {means}"
        # Ordinary sites differ by some percent, so the allowance grows with the ratio and is far wider than a group's.
        log_ratio = abs(np.log(median / usual)) if median * usual > 0 else 0.0
        rescaling = find_rescaling(
            np.abs(inside[inside * usual > 0]), outside * np.sign(usual), allowance=0.15 * min(log_ratio, 1.5)
        )
        # One patient's values may well be a few times the others'.
        if log_ratio and rescaling and rescaling.is_unit and (not self.is_entity or log_ratio > 2):
            return f"{in_another_unit(self.labels[j], rescaling.factor)}: {medians}"
        condition = " for the other values" if is_relative else " for its context" if self.has_context else ""
        return f"{self.labels[j]} is shifted {way}{condition}: {medians}"

    def _copies(self, level: int) -> str:
        """Name the first rows that were copied in a level, or from it."""
        originals = self.comparison.originals
        is_in_level = self.comparison.level == level
        copies = np.flatnonzero((originals != np.arange(len(originals))) & (is_in_level | is_in_level[originals]))
        names = (row_names(self.index, self.positions[rows]) for rows in (copies, originals[copies]))
        return listing((f"{copy} repeats {original}" for copy, original in zip(*names, strict=True)), MAX_COPIES)

    def z_scores(self, most: int) -> pd.DataFrame:
        """Return the most doubtful levels' z-scores: of each column's centre, and of the signs in whole rows."""
        first = np.argsort(-self.evidence.log_odds, kind="stable")[:most]
        scores: list[pd.DataFrame] = []
        for sign in self.evidence.signs:
            z = sign.contrasts.z[first]
            if sign.name == "centre":
                scores.insert(0, pd.DataFrame(z, columns=[self.labels[j] for j in sign.columns]))
            elif sign.name in MAPPED:
                furthest = np.abs(np.nan_to_num(z)).argmax(axis=1)
                scores.append(pd.DataFrame({MAPPED[sign.name]: z[np.arange(len(z)), furthest]}))
        return pd.concat([pd.DataFrame(index=range(len(first))), *scores], axis=1).set_axis(
            self.names[self.compared[first]]
        )

    def _clause(self, sign: Sign, level: int) -> str:
        place = int(sign.log_bayes_factors[level].argmax())
        j = sign.columns[place]
        is_up = sign.contrasts.difference[level, place] > 0
        way = "up" if is_up else "down"
        amount = "much" if is_up else "little"
        shares = ""
        if sign.raw is not None:
            inside, outside = self._beside_others(sign.raw[:, place], level)
            shares = f"{percent(inside.mean())}, elsewhere {percent(outside.mean())}"
        match sign.name:
            case "centre" | "centre given others":
                return self._of_centre(j, level, way, sign.name != "centre")
            case "common centre":
                return f"most columns are shifted {way}"
            case "spread":
                inside, outside = self._beside_others(self.comparison.values[:, j], level)
                deviations = f"about ±{_deviation(inside)}, elsewhere ±{_deviation(outside)}"
                return f"too {amount} spread in {self.labels[j]}: {deviations}"
            case "common spread":
                return f"too {amount} spread in most columns"
            case "stability" | "common stability":
                where = self.labels[j] if j >= 0 else "most columns"
                return f"too {amount} spread between an entity's own rows, in {where}"
            case "correlation":
                return "the columns do not go together as they do elsewhere"
            case "round numbers":
                return f"digit preference in {self.labels[j]}: the last digit is 0 or 5 in {shares}"
            case "last digit":
                return f"digit preference: the last digit is {j} in {shares}"
            case "copies":
                return f"copied rows: {shares} ({self._copies(level)})"
            case "weekends":
                return f"dates at weekends: {shares}"
            case "even dates":
                return f"dates that are too evenly spaced: a gap equals the one before in {shares}"
        return f"{self.labels[j]} is missing in {shares}" if j >= 0 else f"missing cells: {shares}"

    def leading_signs(self, level: int) -> list[Sign]:
        """Return the strongest sign, and any of another family that would flag the level by itself."""
        evidence = self.evidence.evidence[:, level]
        by_family: dict[str, Sign] = {}
        # A plain shift is a simpler account than its variant in `FAMILIES`, so it wins where it is nearly as good.
        is_variant = np.array([sign.name in FAMILIES for sign in self.evidence.signs])
        second_strongest = np.sort(evidence)[-2:][0]
        penalty = 3 if second_strongest > 3 else 0
        for place in np.argsort(-evidence + penalty * is_variant):
            sign = self.evidence.signs[place]
            if not by_family or evidence[place] > 5:
                by_family.setdefault(FAMILIES.get(sign.name, sign.name.removeprefix("common ")), sign)
        return list(by_family.values())[:MAX_NAMED]

    def leading_contrast(self, level: int) -> tuple[str, np.ndarray]:
        """Name what most sets a level apart, and return all the levels' (3, levels) `Contrasts` in that."""
        sign = self.leading_signs(level)[0]
        place = int(sign.log_bayes_factors[level].argmax())
        j = sign.columns[place]
        if sign.name == "last digit":
            title = f"last digit {j}"
        elif j >= 0:
            title = f"{self.labels[j]}: {sign.name}"
        else:
            title = sign.name
        title = (
            title.replace("correlation", "columns unrelated")
            .replace("common ", "all columns: ")
            .replace("stability", "spread within entities")
        )
        return title, np.array(sign.contrasts)[:, :, place]

    def table(self, answers: pd.DataFrame) -> pd.DataFrame:
        """Build `Assessment.by`, given the rows' `answers`. An entity is also anomalous if one of its rows is."""
        evidence = self.evidence
        known = self.level >= 0
        table = pd.DataFrame(
            {"probability": evidence.probabilities, "p_value": evidence.p_values, "reason": ""}, self.compared
        )
        needs_reason = is_notable(evidence.probabilities, evidence.p_values)
        table.loc[needs_reason, "reason"] = [
            "; ".join(self._clause(sign, level) for sign in self.leading_signs(level))
            for level in np.flatnonzero(needs_reason).tolist()
        ]
        table = table.reindex(range(len(self.names))).fillna({"reason": ""})
        table.insert(0, "rows", np.bincount(self.level[known]))
        if self.is_entity:
            table = _with_rows(table, answers[known].set_axis(self.level[known]))
        return table.set_axis(self.names).sort_values(
            ["probability", "p_value"], ascending=[False, True], kind="stable"
        )


def _with_rows(table: pd.DataFrame, answers: pd.DataFrame) -> pd.DataFrame:
    """Combine each entity's verdict as a whole with that of its worst row."""
    worst = answers.sort_values(["probability", "score"], ascending=False, kind="stable")
    worst = worst[~worst.index.duplicated()].sort_index()
    n_flagged = answers["flag"].groupby(level=0).sum()
    as_whole = table["probability"].fillna(0)
    p_value = np.fmin(table["p_value"], answers["p_value"].groupby(level=0).min() * table["rows"])
    reasons = table["reason"].copy()
    is_by_row = (worst["probability"] >= NOTABLE_PROBABILITY) & (worst["probability"] >= as_whole - 0.01)
    for entity in np.flatnonzero(is_by_row):
        start = f"{counted(n_flagged[entity], 'row')} flagged: " if n_flagged[entity] else ""
        reasons[entity] = start + worst["reason"][entity]
    probability = (1 - (1 - as_whole) * (1 - worst["probability"])).fillna(table["probability"])
    return table.assign(probability=probability, p_value=-np.expm1(-2 * p_value), reason=reasons)
