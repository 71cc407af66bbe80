"""Tables of estimates as text, and tables of text as LaTeX."""

import re
from collections.abc import Sequence

import pandas as pd

from bayesad.display.formatting import figures

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
    "Δ": r"$\Delta$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "§": r"\S{}",
    "–": "--",
    "≈": r"$\approx$",
    "∞": r"$\infty$",
}


def interval_name(level: float) -> str:
    return f"{100 * level:g}% interval"


def estimate_cells(table: pd.DataFrame, level: float) -> pd.DataFrame:
    """Format a table of medians, with intervals from `lower` to `upper` at this level, as text."""
    index = table.index.name or "parameter"
    median = table.columns[0]
    return pd.DataFrame(
        {
            index: [label if isinstance(label, str) else figures(label) for label in table.index],
            median: table[median].map(figures).to_numpy(),
            interval_name(level): (table["lower"].map(figures) + " to " + table["upper"].map(figures)).to_numpy(),
        }
    )


def _escaped(text: object) -> str:
    escaped = str(text).translate(str.maketrans(_LATEX))
    with_minus = re.sub(r"(?<![^ $])-(?=\d)", "$-$", escaped)
    # After the break that ends a row, a bracket or a star would be read as that command's option.
    return "{}" + with_minus if with_minus.lstrip().startswith(("[", "*")) else with_minus


def as_latex(cells: pd.DataFrame, notes: Sequence[str] = ()) -> str:
    """Return a tabular for the booktabs package, in which every cell stays text."""
    width = cells.shape[1]
    head, *body = (" & ".join(map(_escaped, row)) + r" \\" for row in [cells.columns, *cells.to_numpy()])
    footnotes = [rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {_escaped(note)}}} \\" for note in notes]
    opening = rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}"
    lines = [opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", *footnotes, r"\end{tabular}", ""]
    return "\n".join(lines)
