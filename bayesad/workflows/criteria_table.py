"""A selection's table as text and Markdown, with a note for each mark."""

import numpy as np
import pandas as pd

from bayesad.stats.sampling.criteria import MAX_P_WAIC, MAX_PARETO_K

NOT_ELIGIBLE = "†"
NOT_CONVERGED = "‡"
NOT_PRECISE = "§"
NONE = "–"
MARKS = {
    NOT_ELIGIBLE: "Not eligible: a normal component is small enough to be the anomalies.",
    NOT_CONVERGED: "Not converged, so not ranked. Its WAIC is only good to its MCSE, and played no part in the choice.",
    NOT_PRECISE: "Not ranked, and no part of the choice: its MCSE is too large beside the SE of its difference.",
}
KEY = [
    "Criteria are on the deviance scale, and lower is better. Δ is the difference from the lowest unmarked model.",
    "Par.: parameters. p: effective parameters. MCSE: Monte Carlo standard error. ESS: least effective sample size.",
    f"Odd rows: those with a variance above {MAX_P_WAIC} for WAIC / a Pareto k above {MAX_PARETO_K} for LOO.",
    "Models share a rank if Monte Carlo error could reorder them.",
]


def cells_of(table: pd.DataFrame, most: int | None) -> pd.DataFrame:
    """Format the first `most` models and the chosen one as text, leaving out figures that cannot be trusted."""
    table = table[(np.arange(len(table)) < (most or len(table))) | table["chosen"]]
    is_converged = table["converged"]

    def text(column: str, digits: int = 1) -> pd.Series:
        return table[column].map(lambda value: NONE if np.isnan(value) else f"{value:.{digits}f}")

    marks = np.where(table["eligible"], "", f" {NOT_ELIGIBLE}") + np.where(is_converged, "", f" {NOT_CONVERGED}")
    marks = marks + np.where(table["eligible"] & is_converged & table["rank"].isna(), f" {NOT_PRECISE}", "")
    cells = {"Model": table.index + np.where(table["chosen"], " (chosen)", "") + marks, "Par.": text("parameters", 0)}
    for name, label in ("waic", "WAIC"), ("loo", "LOO"):
        cells[label] = text(name).where(is_converged, "≈" + text(name, 0) if name == "waic" else NONE)
        if name == "waic":
            cells["MCSE"] = text("mcse_waic")
        cells[f"p {label}"] = text(f"p_{name}").where(is_converged, NONE)
        cells[f"Δ{label} (SE)"] = (text(f"d_{name}") + " (" + text(f"se_d_{name}") + ")").where(is_converged, NONE)
    n_unreliable = table["waic_unreliable"].map(len).astype(str) + "/" + table["loo_unreliable"].map(len).astype(str)
    cells |= {"BIC": text("bic").where(is_converged, NONE), "R-hat": text("r_hat", 3), "ESS": text("ess", 0)}
    cells |= {"Odd rows": n_unreliable.where(is_converged, NONE), "Rank": text("rank", 0)}
    return pd.DataFrame(cells).reset_index(drop=True)


def marks_of(cells: pd.DataFrame) -> list[str]:
    """Return the note for each mark that appears in the table."""
    return [f"{mark} {note}" for mark, note in MARKS.items() if cells["Model"].str.contains(mark).any()]


def notes_beside(notes: list[str], cells: pd.DataFrame) -> list[str]:
    """Leave out of a selection's notes those for marks that this part of its table does not show."""
    return [note for note in notes if note[0] not in MARKS or note in marks_of(cells)]


def as_markdown(cells: pd.DataFrame) -> str:
    rows = [cells.columns, [":--", *["--:"] * (cells.shape[1] - 1)], *cells.to_numpy()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + "".join(f"\n{note}\n" for note in marks_of(cells))
