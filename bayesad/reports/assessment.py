"""The report of an assessment, which opens with the verdict in plain words."""

from typing import Any

import numpy as np
import pandas as pd

from bayesad.detection.assessment import Assessment, Outcome
from bayesad.display.formatting import format_probability, percent
from bayesad.display.html import Block, Checks, Facts, Gallery, Grid, write_page
from bayesad.errors import InputError, counted, listing
from bayesad.explain.export import levels_verdict
from bayesad.files.atomic import PathLike
from bayesad.pipeline.totals import DRIFTED, T2_ALPHA
from bayesad.posterior.two_groups import TAILS
from bayesad.reports import clinical, figures
from bayesad.reports.page import picture, provenance
from bayesad.reports.photographs import photographs_section

MAX_ROWS = 200
OPENING_ROWS = 5


def _count(expected: float) -> str:
    return "<1" if 0 < expected < 0.5 else f"{expected:,.0f}"


def _how_many(outcome: Outcome) -> list[Block]:
    whole, rule, _, totals, *_ = outcome
    if whole.has_drifted:
        return [f"{totals.n_flagged:,} of {counted(totals.n_rows, 'row')} are flagged, at {rule}. {DRIFTED}"]
    rates = whole.contamination
    n = totals.n_rows
    low, high = np.quantile(rates, TAILS)
    facts = [
        ("Rows flagged", f"{totals.n_flagged:,}"),
        ("Expected to be false alarms", _count(totals.false_alarms)),
        ("Expected to be missed", _count(totals.missed)),
        ("Share of anomalies", percent(rates.mean())),
    ]
    doubt = f" More data could change the decision on {counted(totals.n_in_doubt, 'row')}."
    return [
        Facts(facts),
        f"About {n * rates.mean():,.0f} of the rows are anomalies, and we are 90% sure that the number lies between "
        f"{n * low:,.0f} and {n * high:,.0f}. Rows are flagged at {rule}."
        + doubt
        * bool(totals.n_in_doubt and not (rule.alpha or rule.fdr)),
    ]


def _opening(outcome: Outcome, decided: pd.DataFrame, flagged: np.ndarray, by: list) -> list[Block]:
    whole = outcome.whole
    top = outcome.top
    blocks = [*_how_many(outcome), *whole.findings, *(levels_verdict(outcome.sample.by(own)) for own in by)]
    if len(flagged):
        first = top.top_rows(decided, OPENING_ROWS, top._leading(OPENING_ROWS, flagged)).cells
        blocks += ["Look at these first:", Grid(first.drop(columns=["flag", "90% interval", "T²", "T² p"]), ["reason"])]
    else:
        blocks.append(outcome.why_empty)
    failed = [check.name for check in whole.diagnostics.failed]
    blocks.append(
        f"Checks that failed: {listing(failed)}. See the diagnostics below." if failed else "No check failed."
    )
    return blocks + whole.notes


def _flagged_section(found: Assessment, decided: pd.DataFrame, flagged: np.ndarray, count: int) -> list[Block]:
    if not len(flagged):
        return ["No row is flagged. These come closest.", found.top_rows(decided, 10)]
    return [
        "Each reason gives the value that was seen, and the range of 95% of normal rows with the same other values. "
        + "A usual range is what the entity's other rows predict. " * bool(found.fitted.layout.structure.entities)
        + (f"These are the first {MAX_ROWS} of {count:,}." * (count > MAX_ROWS)),
        found.top_rows(decided, MAX_ROWS, flagged),
    ]


def _groups_section(found: Assessment) -> list[Block]:
    groups = found.groups
    is_counted = found.table.index.equals(pd.RangeIndex(len(found.table)))
    cells = {
        "group": groups.index,
        "size": groups["size"],
        "probability": groups["probability"].map(format_probability),
        "evident cause": groups["cause"],
        "typical reason": groups["typical_reason"],
        "rows": [listing(np.add(rows, 1) if is_counted else rows, 12) for rows in groups["rows"]],
    }
    return [
        "The rows of a group stand apart in the same way. It may be a fault or a rare normal state, and the table "
        "alone often cannot say which. A label for one of its rows speaks for the others.",
        Grid(pd.DataFrame(cells), ["evident cause", "typical reason", "rows"]),
    ]


def _clinical_sections(outcome: Outcome, decided: pd.DataFrame, flagged: np.ndarray) -> dict[str, list[Block]]:
    found = outcome.top
    layout = outcome.top.fitted.layout
    sections = {}
    if len(flagged) and (entities := layout.structure.entities) and entities.column in found.rows.table:
        partly = [f"This section is about the {entities.noun}s of the highest rows alone."] * (
            found is not outcome.whole
        )
        sections[f"Flagged rows by {entities.noun}"] = [*partly, *clinical.entities_section(found, decided, flagged)]
    if len(flagged) and not layout.image_shape and (len(layout.judged.names) > 1 or layout.structure.long):
        sections["Which cells"] = clinical.cells_section(found, flagged)
    return sections


def _t2_section(outcome: Outcome, decided: pd.DataFrame, order: np.ndarray, sample_flags: pd.Series) -> list[Block]:
    found = outcome.top
    totals = outcome.totals
    if found.fitted.t2_test.moments is None:
        return [f"T² is undefined: {found.fitted.t2_test.note}."]
    blocks: list[Block] = [
        f"At a 1% false alarm rate the classical T² test flags {counted(totals.n_by_t2, 'row')}. The two agree on "
        f"{totals.n_by_both:,}; {totals.n_by_t2 - totals.n_by_both:,} are flagged by T² alone and "
        f"{totals.n_flagged - totals.n_by_both:,} by the probability alone. T² assumes one Gaussian cloud of numbers, "
        "and anomalies among the fitted rows can mask each other.",
        Gallery([picture("Each dot is a row.", figures.plot_against_t2, outcome.sample, sample_flags)]),
    ]
    if len(disputed := order[(decided["flag"] != (decided["t2_p_exact"] <= T2_ALPHA)).to_numpy()[order]]):
        blocks += ["The highest-scoring rows on which they disagree:", found.top_rows(decided, 10, disputed)]
    return blocks


def _model_sentences(sample: Assessment) -> list[Block]:
    """Why `probability` and `model_probability` differ, if they would flag different rows."""
    table = sample._figures
    fitted = sample.fitted
    model_alone = int(((table["model_probability"] >= 0.5) & ~table["flag"]).sum())
    flagged_alone = int(((table["model_probability"] < 0.5) & table["flag"]).sum())
    doubt = (
        "it rests on ranks among the reference's rows, which hold whatever their shape"
        if fitted.is_reference
        else "it allows that normal rows may have heavier tails or more clusters than that model's"
    )
    sentences: list[Block] = []
    if model_alone:
        sentences.append(
            "The contamination mixture alone (model_probability), which takes the normal rows to be Gaussian clusters, "
            f"would flag {counted(model_alone, 'more row')}: the probability is lower there because {doubt}."
        )
    if flagged_alone:
        sentences.append(
            f"The contamination mixture alone (model_probability) would pass {counted(flagged_alone, 'flagged row')}: "
            "the probability is higher there because it also uses evidence that the mixture lacks, such as gaps in a "
            "column, relations, histories, rules and labels."
        )
    return sentences


def _overview(outcome: Outcome, flags: pd.Series, sample_flags: pd.Series) -> Gallery:
    top = outcome.top
    sample = outcome.sample
    layout = outcome.top.fitted.layout
    caption = "How common anomalies are. A wide curve means that the data leave this open."
    pictures = [
        picture(caption, figures.plot_contamination, top),
        picture("Rows from the most anomalous down.", figures.plot_probabilities, top, flags),
    ]
    if sample.rows.judged is None and figures.can_plot_decision(sample):
        caption = (
            "Shading is for these two columns alone, so a row may be flagged for others."
            if len(layout.needed) > 2
            else "Where rows would be flagged."
        )
        pictures.append(picture(caption, figures.plot_decision, sample, None, sample_flags))
    if layout.image_shape:
        pictures += [picture(f"Row {own + 1}.", figures.plot_explanation, top, own) for own in top.ranking(4)]
    if sample.rows.is_batch:
        pictures.append(picture("The p-values of normal rows are level.", figures.plot_p_values, sample))
    return Gallery(pictures)


def _headline(outcome: Outcome) -> str:
    if outcome.whole.has_drifted:
        return outcome.whole.headline()
    count = outcome.totals.n_flagged
    rows = counted(outcome.totals.n_rows, "row")
    return f"{count:,} of {rows} {'is' if count == 1 else 'are'} flagged" if count else f"None of the {rows} is flagged"


def write_report(outcome: Outcome, path: PathLike, by: Any) -> None:
    whole, rule, applied, totals, top, sample = outcome
    by = sample.compared_columns(by)
    layout = top.fitted.layout
    decided = top.decided(applied)
    order = top.ranking(len(top.table))
    sample_flags = sample.flag_by(applied)
    if not len(order):
        raise InputError("There is nothing to report: no row has a cell to judge.")
    flagged = order[decided["flag"].to_numpy()[order]]
    is_one_sided = layout.judged.one_sided
    roles = top.columns.groupby(["role", "note"], sort=False).apply(lambda own: listing(own.index, 60))
    roles = roles.rename("columns").reset_index()
    sections: dict[str, list[Block]] = {
        **({"Photographs": photographs_section(top, order, len(flagged))} if "image" in layout.roles else {}),
        "How many, and how sure": [_overview(outcome, decided["flag"], sample_flags), *_model_sentences(sample)],
        **({"Groups": _groups_section(sample)} if len(sample.groups) else {}),
        **{f"By {name}": clinical.levels_section(sample, name) for name in by},
        **_clinical_sections(outcome, decided, flagged),
        "Flagged rows": _flagged_section(top, decided, flagged, totals.n_flagged),
    }
    if not (is_one_sided.any() and is_one_sided.all()):
        sections["Beside the T² test"] = _t2_section(outcome, decided, order, sample_flags)
    hashed = {} if sample is whole else {"data": f"a sample of the {totals.n_rows:,} rows"}
    sections["Diagnostics"] = [Checks(whole.diagnostics)]
    sections["To reproduce"] = [
        Grid(roles, list(roles.columns)),
        provenance(sample.rows.table, top.settings | {"rule": str(rule)} | hashed),
    ]
    write_page(path, "bayesad: anomaly report", _headline(outcome), _opening(outcome, decided, flagged, by), sections)
