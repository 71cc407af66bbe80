"""The report of an assessment, which opens with the verdict in plain words."""

from typing import Any

import numpy as np
import pandas as pd

from bayesad.calibration.decisions import Rule
from bayesad.calibration.posterior import TAILS
from bayesad.detection.assessment import Assessment
from bayesad.detection.export import DRIFTED, levels_verdict
from bayesad.errors import InputError, counted, listing
from bayesad.io.files import PathLike
from bayesad.io.formatting import format_probability, percent
from bayesad.io.html import Block, Checks, Facts, Gallery, Grid, write_page
from bayesad.reports import clinical, figures
from bayesad.reports.page import picture, provenance
from bayesad.reports.photographs import photographs_section

MAX_ROWS, OPENING_ROWS, T2_ALPHA = 200, 5, 0.01


def _count(expected: float) -> str:
    return "<1" if 0 < expected < 0.5 else f"{expected:,.0f}"


def _how_many(found: Assessment, decided: pd.DataFrame, rule: Rule, flagged: np.ndarray) -> list[Block]:
    if found.has_drifted:
        return [f"{len(flagged):,} of {counted(len(decided), 'row')} are flagged, at {rule}. {DRIFTED}"]
    probability, rates, n = decided["probability"], found.contamination, len(decided)
    low, high = np.quantile(rates, TAILS)
    facts = [
        ("Rows flagged", f"{len(flagged):,}"),
        ("Expected to be false alarms", _count((1 - probability.iloc[flagged]).sum())),
        ("Expected to be missed", _count(probability[~decided["flag"]].sum())),
        ("Share of anomalies", percent(rates.mean())),
    ]
    doubtful = np.count_nonzero((decided["lower"] < rule.threshold) & (decided["upper"] >= rule.threshold))
    return [
        Facts(facts),
        f"About {n * rates.mean():,.0f} of the rows are anomalies, and we are 90% sure that the number lies between "
        f"{n * low:,.0f} and {n * high:,.0f}. Rows are flagged at {rule}."
        + (
            f" More data could change the decision on {counted(doubtful, 'row')}."
            if doubtful and not (rule.alpha or rule.fdr)
            else ""
        ),
    ]


def _opening(found: Assessment, decided: pd.DataFrame, rule: Rule, flagged: np.ndarray, by: list) -> list[Block]:
    blocks = [
        *_how_many(found, decided, rule, flagged),
        *found.findings,
        *(levels_verdict(found.by(own)) for own in by),
    ]
    if len(flagged):
        first = found.top_rows(decided, OPENING_ROWS, found._leading(OPENING_ROWS, flagged)).cells.drop(
            columns=["flag", "90% interval", "T²", "T² p"]
        )
        blocks += ["Look at these first:", Grid(first, ["reason"])]
    else:
        blocks.append(found.flag_by(rule).attrs["why_empty"])
    failed = [check.name for check in found.diagnostics.failed]
    blocks.append(
        f"Checks that failed: {listing(failed)}. See the diagnostics below." if failed else "No check failed."
    )
    return blocks + found.notes


def _flagged_section(found: Assessment, decided: pd.DataFrame, flagged: np.ndarray) -> list[Block]:
    if not len(flagged):
        return ["No row is flagged. These come closest.", found.top_rows(decided, 10)]
    return [
        "Each reason gives the value that was seen, and the range of 95% of normal rows with the same other values. "
        + "A usual range is what the entity's other rows predict. " * bool(found.fitted.layout.structure.entities)
        + (f"These are the first {MAX_ROWS} of {len(flagged):,}." * (len(flagged) > MAX_ROWS)),
        found.top_rows(decided, MAX_ROWS, flagged),
    ]


def _groups_section(found: Assessment) -> list[Block]:
    groups, is_counted = found.groups, found.table.index.equals(pd.RangeIndex(len(found.table)))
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


def _clinical_sections(found: Assessment, decided: pd.DataFrame, flagged: np.ndarray) -> dict[str, list[Block]]:
    layout, sections = found.fitted.layout, {}
    if len(flagged) and (entities := layout.structure.entities) and entities.column in found.rows.table:
        sections[f"Flagged rows by {entities.noun}"] = clinical.entities_section(found, decided, flagged)
    if len(flagged) and not layout.image_shape and (len(layout.judged.names) > 1 or layout.structure.long):
        sections["Which cells"] = clinical.cells_section(found, flagged)
    return sections


def _t2_section(found: Assessment, decided: pd.DataFrame, order: np.ndarray) -> list[Block]:
    if found.fitted.t2_test.moments is None:
        return [f"T² is undefined: {found.fitted.t2_test.note}."]
    ours, theirs = decided["flag"].to_numpy(), (decided["t2_p_exact"] <= T2_ALPHA).to_numpy()
    blocks: list[Block] = [
        f"At a 1% false alarm rate the classical T² test flags {counted(theirs.sum(), 'row')}. The two agree on "
        f"{np.sum(ours & theirs):,}; {np.sum(theirs & ~ours):,} are flagged by T² alone and "
        f"{np.sum(ours & ~theirs):,} by "
        "the probability alone. T² assumes one Gaussian cloud of numbers, and anomalies among the fitted rows can "
        "mask each other.",
        Gallery([picture("Each dot is a row.", figures.plot_against_t2, found, decided["flag"])]),
    ]
    if len(disputed := order[(ours != theirs)[order]]):
        blocks += ["The highest-scoring rows on which they disagree:", found.top_rows(decided, 10, disputed)]
    return blocks


def write_report(found: Assessment, path: PathLike, rule: Rule, by: Any) -> None:
    by = found.compared_columns(by)
    decided, order = found.decided(rule), found.ranking(len(found.table))
    if not len(order):
        raise InputError("There is nothing to report: no row has a cell to judge.")
    flags = decided["flag"]
    flagged = order[flags.to_numpy()[order]]
    overview = [
        picture(
            "How common anomalies are. A wide curve means that the data leave this open.",
            figures.plot_contamination,
            found,
        ),
        picture("Rows from the most anomalous down.", figures.plot_probabilities, found, flags),
    ]
    layout = found.fitted.layout
    if found.rows.judged is None and figures.can_plot_decision(found):
        caption = (
            "Shading is for these two columns alone, so a row may be flagged for others."
            if len(layout.needed) > 2
            else "Where rows would be flagged."
        )
        overview.append(picture(caption, figures.plot_decision, found, None, flags))
    if layout.image_shape:
        overview += [
            picture(f"Row {position + 1}.", figures.plot_explanation, found, position) for position in order[:4]
        ]
    if found.rows.is_batch:
        overview.append(picture("The p-values of normal rows are level.", figures.plot_p_values, found))
    roles = (
        found.columns.groupby(["role", "note"], sort=False)
        .apply(lambda own: listing(own.index, 60))
        .rename("columns")
        .reset_index()
    )
    sections: dict[str, list[Block]] = {
        **({"Photographs": photographs_section(found, order, len(flagged))} if "image" in layout.roles else {}),
        "How many, and how sure": [Gallery(overview)],
        **({"Groups": _groups_section(found)} if len(found.groups) else {}),
        **{f"By {name}": clinical.levels_section(found, name) for name in by},
        **_clinical_sections(found, decided, flagged),
        "Flagged rows": _flagged_section(found, decided, flagged),
        **(
            {}
            if layout.judged.one_sided.any() and layout.judged.one_sided.all()
            else {"Beside the T² test": _t2_section(found, decided, order)}
        ),
        "Diagnostics": [Checks(found.diagnostics)],
        "To reproduce": [
            Grid(roles, list(roles.columns)),
            provenance(found.rows.table, found.settings | {"rule": str(rule)}),
        ],
    }
    verb = "is" if len(flagged) == 1 else "are"
    headline = (
        f"{len(flagged):,} of {counted(len(decided), 'row')} {verb} flagged"
        if len(flagged)
        else f"None of the {counted(len(decided), 'row')} is flagged"
    )
    headline = found.headline() if found.has_drifted else headline
    write_page(path, "bayesad: anomaly report", headline, _opening(found, decided, rule, flagged, by), sections)
