"""The report of an assessment, which opens with the verdict in plain words."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesad.detection.assessment import Assessment, Outcome
from bayesad.display.formatting import percent
from bayesad.display.html import Block, Checks, Facts, Gallery, Grid, Heading, write_page
from bayesad.errors import InputError, counted, listing
from bayesad.explain.totals import DRIFTED, T2_ALPHA
from bayesad.files.atomic import PathLike
from bayesad.posterior.probabilities import CREDIBLE_QUANTILES
from bayesad.reports import clinical, figures
from bayesad.reports.page import digest_of, picture, provenance
from bayesad.reports.photographs import photographs_section
from bayesad.reports.review import review_section


def _expected_count(expected: float) -> str:
    return "<1" if 0 < expected < 0.5 else f"{max(expected, 0):,.0f}"


def _how_many(outcome: Outcome) -> list[Block]:
    """Return the blocks that say how many rows are flagged, and how many are likely to be anomalies."""
    whole = outcome.whole
    rule = outcome.rule
    totals = outcome.totals
    if whole.has_drifted:
        return [f"Rows are flagged at {rule}. {DRIFTED}"]
    rates = whole.contamination
    n = totals.n_rows
    low, high = np.quantile(rates, CREDIBLE_QUANTILES)
    facts = [
        ("Expected to be false alarms", _expected_count(totals.false_alarms)),
        ("Expected to be missed", _expected_count(totals.missed)),
        ("Share of anomalies", percent(rates.mean())),
    ]
    text = (
        f"About {n * rates.mean():,.0f} of the rows are anomalies, and we are 90% sure that the number lies between "
        f"{n * low:,.0f} and {n * high:,.0f}. Rows are flagged at {rule}."
    )
    if totals.n_in_doubt and not (rule.alpha or rule.fdr):
        text += f" More data could change the decision on {counted(totals.n_in_doubt, 'row')}."
    return [Facts(facts), text]


def _opening(outcome: Outcome, verdicts: list[str]) -> list[Block]:
    """Return what follows the headline: the other verdicts, the counts, the findings, and any failed checks."""
    whole = outcome.whole
    blocks: list[Block] = [*verdicts, *([] if outcome.totals.n_flagged else [outcome.why_empty]), *_how_many(outcome)]
    blocks += whole.findings
    for check in whole.diagnostics.failed:
        cause = "" if whole.has_drifted and check.name == "drift" else f"A check failed. {check.finding}"
        blocks.append(" ".join(filter(None, [cause, check.rows_text, check.remedy])))
    # The section on T² says why that is undefined.
    return blocks + [note for note in whole.notes if not note.startswith("T²")]


def _groups_section(assessment: Assessment) -> list[Block]:
    groups = assessment.groups
    has_default_index = assessment.table.index.equals(pd.RangeIndex(len(assessment.table)))
    cells = {
        "group": groups.index,
        "size": groups["size"],
        "typical reason": groups["typical_reason"],
        "rows": [listing(np.add(rows, 1) if has_default_index else rows, 12) for rows in groups["rows"]],
    }
    return [
        "The rows of a group stand apart in the same way. It may be a fault or a rare normal state, and the table "
        "alone often cannot say which. A label for one of its rows speaks for the others.",
        Grid(pd.DataFrame(cells), ["typical reason", "rows"]),
    ]


def _clinical_sections(outcome: Outcome, decided: pd.DataFrame, flagged: np.ndarray) -> dict[str, list[Block]]:
    """Return the sections on entities and on cells, where they apply."""
    assessment = outcome.top
    layout = outcome.top.fitted.layout
    sections = {}
    entities = layout.structure.entities
    if len(flagged) and entities and entities.column in assessment.rows.table:
        blocks = clinical.entities_section(assessment, decided, flagged)
        if assessment is not outcome.whole:
            blocks.insert(0, f"This section is about the {entities.noun}s of the highest rows alone.")
        sections[f"Flagged rows by {entities.noun}"] = blocks
    if len(flagged) and not layout.image_shape and (len(layout.judged.names) > 1 or layout.structure.long):
        sections["Which cells"] = clinical.cells_section(assessment, flagged)
    return sections


def _t2_section(outcome: Outcome, decided: pd.DataFrame, order: np.ndarray, sample_flags: pd.Series) -> list[Block]:
    assessment = outcome.top
    totals = outcome.totals
    if assessment.fitted.t2_test.moments is None:
        return [f"T² is undefined: {assessment.fitted.t2_test.note}."]
    blocks: list[Block] = [
        f"At a 1% false alarm rate the classical T² test flags {counted(totals.n_by_t2, 'row')}. The two agree on "
        f"{totals.n_by_both:,}; {totals.n_by_t2 - totals.n_by_both:,} are flagged by T² alone and "
        f"{totals.n_flagged - totals.n_by_both:,} by the probability alone. T² assumes one Gaussian cloud of numbers, "
        "and anomalies among the fitted rows can mask each other.",
        Gallery([picture("Each dot is a row.", figures.plot_against_t2, outcome.sample, sample_flags)]),
    ]
    is_disputed = (decided["flag"] != (decided["t2_p_exact"] <= T2_ALPHA)).to_numpy()
    disputed = order[is_disputed[order]]
    if len(disputed):
        cells = assessment.top_rows(decided, 10, disputed).cells.drop(columns="reason")
        blocks += ["The highest-scoring rows on which they disagree:", Grid(cells)]
    return blocks


def _model_sentences(sample: Assessment) -> list[Block]:
    """Explain why `probability` and `model_probability` differ, if they would flag different rows."""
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
    if sample.rows.is_batch:
        pictures.append(picture("The p-values of normal rows are level.", figures.plot_p_values, sample))
    return Gallery(pictures)


def _reproduction_section(outcome: Outcome, digest: str) -> list[Block]:
    by_role = outcome.top.columns.groupby(["role", "note"], sort=False)
    roles = by_role.apply(lambda columns: listing(columns.index, 60)).rename("columns").reset_index()
    settings = outcome.top.settings | {"rule": str(outcome.rule)}
    if outcome.sample is not outcome.whole:
        settings["data"] = f"a sample of the {outcome.totals.n_rows:,} rows"
    return [Grid(roles, list(roles.columns)), provenance(outcome.sample.rows.table, settings, digest)]


def _methods_section(outcome: Outcome, decided: pd.DataFrame, order: np.ndarray, digest: str) -> list[Block]:
    sample_flags = outcome.sample.flag_by(outcome.applied)
    blocks: list[Block] = [Heading("How many, and how sure"), _overview(outcome, decided["flag"], sample_flags)]
    blocks += _model_sentences(outcome.sample)
    is_one_sided = outcome.top.fitted.layout.judged.one_sided
    if not (is_one_sided.any() and is_one_sided.all()):
        blocks += [Heading("Beside the T² test"), *_t2_section(outcome, decided, order, sample_flags)]
    checks = [
        replace(check, finding="The top of this page says why.", rows_text="", remedy="") if check.failed else check
        for check in outcome.whole.diagnostics
    ]
    return [
        *blocks,
        Heading("Diagnostics"),
        Checks(checks),
        Heading("To reproduce"),
        *_reproduction_section(outcome, digest),
    ]


def write_report(outcome: Outcome, path: PathLike, by: Any, to_review: np.ndarray | None = None) -> None:
    """Write the page. `to_review` has the positions in `outcome.top` of further rows to offer for review."""
    top = outcome.top
    sample = outcome.sample
    decided = top.decided(outcome.applied)
    order = top.ranking(len(top.table))
    if not len(order):
        raise InputError("There is nothing to report: no row has a cell to judge.")
    flagged = order[decided["flag"].to_numpy()[order]]
    digest = digest_of(sample.rows.table)
    compared = {name: (sample.by(name)["probability"] >= 0.5).any() for name in sample.compared_columns(by)}
    of_levels = {name: clinical.levels_section(sample, name) for name in compared}

    sections = {f"By {name}": blocks for name, blocks in of_levels.items() if compared[name]}
    if "image" in top.fitted.layout.roles:
        sections["Photographs"] = photographs_section(top, order, len(flagged))
    if top.fitted.layout.image_shape:
        pictures = [picture(f"Row {row + 1}.", figures.plot_explanation, top, row) for row in top.ranking(4)]
        sections["The oddest images"] = [Gallery(pictures)]
    if len(sample.groups):
        sections["Groups"] = _groups_section(sample)
    sections["Rows to review"] = review_section(outcome, decided, order, to_review, digest)
    sections |= _clinical_sections(outcome, decided, flagged)
    sections |= {f"By {name}": blocks for name, blocks in of_levels.items() if not compared[name]}
    sections["Methods"] = _methods_section(outcome, decided, order, digest)
    headline, *verdicts = outcome.verdicts(by)
    opening = _opening(outcome, verdicts)
    write_page(path, "bayesad: anomaly report", headline.removesuffix("."), opening, sections)
