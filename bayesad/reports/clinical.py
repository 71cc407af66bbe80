"""Figures and sections for entities, the levels of a column, and cells."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from bayesad.detection.assessment import Assessment
from bayesad.display.formatting import cell_words, format_probability, shortened
from bayesad.display.html import Block, Gallery, Grid
from bayesad.errors import InputError, counted
from bayesad.explain.clauses import RANGE_Z
from bayesad.explain.export import levels_grid
from bayesad.explain.histories import surroundings
from bayesad.reports.page import picture
from bayesad.reports.style import BAND, NORMAL, ODD, PALE, QUIET, Axes, dots, legend, literal, prepared, some_of

MAX_MAPPED_ROWS = 20
MAX_MAPPED_COLUMNS = 30
MAX_ENTITIES = 50
MAX_LEVELS = 25


def plot_funnel(found: Assessment, by: Hashable, ax: Axes = None) -> Axes:
    """Plot the levels of a column against their sizes, in the sign that most sets the first of them apart.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`.
    by : column name
        As for `Assessment.by`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    References
    ----------
    .. [1] Spiegelhalter, D. J. (2005). Funnel plots for comparing institutional performance. Statistics in Medicine
       24, 1185-1202.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_funnel
    >>> rows = pd.DataFrame({"site": list("abcde") * 20, "x": np.random.default_rng(0).normal(size=100)})
    >>> ax = plot_funnel(Detector().fit(rows).assess(), "site")
    """
    levels = found._by_level(by)
    if not levels.evidence.signs:
        raise InputError(f"A funnel needs two or more levels of {by!r} that can be compared.")
    first = int(np.argmax(levels.evidence.log_odds))
    entities = found.fitted.layout.structure.entities
    title, (difference, error, between_variance) = levels.leading_contrast(first)
    sizes = 1 / (error**2 - between_variance)
    flags = levels.evidence.log_odds >= 0
    ax = prepared(ax, f"{entities.noun}s" if entities and not levels.is_entity else "rows", "distance from the others")
    grid = np.geomspace(np.nanmin(sizes) * 0.8, np.nanmax(sizes) * 1.2, 60)
    for z, label in (3.09, "99.8% of ordinary ones"), (RANGE_Z, "95%"):
        half_width = z * np.sqrt(1 / grid + np.nanmedian(between_variance))
        ax.fill_between(grid, -half_width, half_width, color=NORMAL, alpha=0.07 if z > 3 else 0.2, lw=0, label=label)
    for rows, colour in (some_of(np.flatnonzero(~flags)), QUIET), (np.flatnonzero(flags), ODD):
        dots(ax, sizes[rows], difference[rows], colour, size=28 if len(flags) < 100 else 9)
    for level in np.argsort(-np.nan_to_num(np.abs(difference / error)))[:5]:
        if flags[level] or abs(difference[level]) > RANGE_Z * error[level]:
            name = literal(cell_words(levels.names[levels.compared[level]]))
            ax.annotate(name, (sizes[level], difference[level]), (4, 3), textcoords="offset points", size="small")
    ax.set_title(literal(title), size="medium", pad=20)
    legend(ax)
    return ax


def _draw_map(ax: Axes, table: pd.DataFrame, colours: list[str], limits: tuple[float, float], label: str) -> None:
    """Draw a table of numbers as coloured cells, under its own labels. An empty cell is white."""
    from matplotlib.colors import LinearSegmentedColormap

    palette = LinearSegmentedColormap.from_list("", colours)
    mesh = ax.pcolormesh(table.to_numpy(), cmap=palette, clim=limits, edgecolors="white", linewidth=1)
    n_columns = table.shape[1]
    labels = [literal(shortened(str(name), 20)) for name in table]
    ax.set_xticks(np.arange(n_columns) + 0.5, labels, rotation=90 if n_columns > 6 else 0)
    ax.set_yticks(np.arange(len(table)) + 0.5, list(map(literal, table.index)))
    ax.invert_yaxis()
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0, labelsize="small")
    ax.figure.colorbar(mesh, ax=ax, label=label, aspect=30).outline.set_visible(False)


def plot_levels(found: Assessment, by: Hashable, ax: Axes = None) -> Axes:
    """Map the most doubtful levels of a column, such as sites, against the variables and the other signs of trouble.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`.
    by : column name
        As for `Assessment.by`.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on. A cell's colour is its z-score among the levels.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_levels
    >>> rows = pd.DataFrame({"site": list("abcde") * 20, "x": np.random.default_rng(0).normal(size=100)})
    >>> ax = plot_levels(Detector().fit(rows).assess(), "site")
    """
    levels = found._by_level(by)
    if not levels.evidence.signs:
        raise InputError(f"A map needs two or more levels of {by!r} that can be compared.")
    scores = levels.z_scores(MAX_MAPPED_ROWS)
    scores = scores.iloc[:, np.sort(np.argsort(-scores.abs().max().to_numpy(), kind="stable")[:MAX_MAPPED_COLUMNS])]
    ax = prepared(ax, "what is compared", by)
    _draw_map(ax, scores.rename(index=cell_words), [NORMAL, PALE, PALE, ODD], (-5, 5), "difference")
    return ax


def _row_labels(assessment: Assessment, positions: np.ndarray) -> list[str]:
    """Return a label for each row, made of the first cells that identify it in the table of top rows."""
    cells = assessment.top_rows(assessment.table, len(positions), positions).cells
    names = cells.loc[:, :"flag"].iloc[:, :-1]
    n_shown = 3 if assessment.rows.judged is None else 4
    return ["  ".join(map(str, row[:n_shown])) for row in names.itertuples(index=False)]


def _specimen_map(assessment: Assessment, positions: np.ndarray) -> pd.DataFrame:
    """Return the probabilities in these lines' specimens, with a column for each test.

    Each specimen has a row, indexed by the first of `positions` that belongs to it.
    """
    form = assessment.fitted.layout.structure.long
    table = assessment.rows.table
    assert form
    specimens = form.specimens(table)
    firsts = pd.Series(positions, specimens[positions]).groupby(level=0, sort=False).first()[:MAX_MAPPED_ROWS]
    lines = np.flatnonzero(np.isin(specimens, firsts.index))
    tests = table[form.test].iloc[lines].map(cell_words).to_numpy()
    probabilities = assessment.table["probability"].iloc[lines].groupby([specimens[lines], tests]).max().unstack()
    return probabilities.loc[firsts.index].set_axis(firsts.to_numpy())


def plot_cells(found: Assessment, positions: np.ndarray | None = None, ax: Axes = None) -> Axes:
    """Map the probability that each cell is wrong, for the most anomalous rows or, in a long table, specimens.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`.
    positions : ndarray of int, default=None
        Rows to show instead of the highest-scoring ones.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_cells
    >>> ax = plot_cells(Detector().fit(np.random.default_rng(0).normal(size=(50, 4))).assess())
    """
    if found.fitted.results:
        probabilities = _specimen_map(found, found.ranking(1000) if positions is None else positions)
    else:
        positions = (found.ranking(MAX_MAPPED_ROWS) if positions is None else positions)[:MAX_MAPPED_ROWS]
        probabilities = found._cells(positions).set_axis(positions)
    most_suspect = np.argsort(-probabilities.sum().to_numpy(), kind="stable")[:MAX_MAPPED_COLUMNS]
    probabilities = probabilities.iloc[:, np.sort(most_suspect)]
    ax = prepared(ax, "test" if found.fitted.results else "column", "row")
    labelled = probabilities.set_axis(_row_labels(found, probabilities.index.to_numpy()))
    _draw_map(ax, labelled, [PALE, ODD], (0, 1), "probability")
    return ax


def plot_history(found: Assessment, row: Hashable, ax: Axes = None) -> Axes:
    """Plot a row's most doubtful number among its entity's others, with their usual range and that of all rows.

    Parameters
    ----------
    found : Assessment
        A result of `Detector.assess`, with an entity.
    row : hashable
        A label that is once in the index of ``found.table``.
    ax : Axes, default=None
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from bayesad import Detector
    >>> from bayesad.reports import plot_history
    >>> rng, patient = np.random.default_rng(0), np.arange(100) // 5
    >>> visits = pd.DataFrame({"patient": patient, "x": rng.normal(size=20)[patient] + rng.normal(0, 0.3, 100)})
    >>> ax = plot_history(Detector(entity="patient").fit(visits).assess(), 7)
    """
    entities = found.fitted.layout.structure.entities
    around = next(surroundings(found._reasons, np.array([found.position_of(row)]))) if found.rows.judged else None
    if not (entities and around):
        raise InputError("A history needs a detector with an entity, and a row with a number.")
    ax = prepared(ax, around.time_label, around.label)
    ax.axhspan(*around.quantiles[[0, -1]], color=QUIET, alpha=0.13, lw=0, label="95% of all")
    if len(around.values) > 1:
        ax.axhspan(*around.expected, color=BAND, lw=0, label=literal(f"this {entities.noun}'s usual"))
    ax.plot(around.times, around.values, "o-", color=NORMAL, lw=1, ms=3.5)
    ax.plot(around.times[around.place], around.values[around.place], "o", color=ODD, ms=7, label="flagged")
    legend(ax)
    return ax


def cells_section(found: Assessment, flagged: np.ndarray) -> list[Block]:
    what = "specimens" if found.fitted.results else "rows"
    caption = f"The probability that each cell is wrong, in the first flagged {what}. An empty cell is white."
    height = 1.1 + 0.18 * min(len(flagged), MAX_MAPPED_ROWS)
    return [Gallery([picture(caption, plot_cells, found, flagged, wide=True, height=height)])]


def entities_section(found: Assessment, decided: pd.DataFrame, flagged: np.ndarray) -> list[Block]:
    """Return a table of the flagged rows by entity."""
    entities = found.fitted.layout.structure.entities
    table = found.rows.table
    assert entities
    codes = entities.codes(table)
    firsts = pd.Series(flagged).groupby(codes[flagged], sort=False).first().to_numpy()
    shown = firsts[:MAX_ENTITIES]
    names = table[entities.column].iloc[shown].map(cell_words).to_numpy()
    cells = {
        f"{entities.column} ": names,
        "rows": np.bincount(codes)[codes[shown]],
        "flagged": np.bincount(codes[flagged])[codes[shown]],
        "highest probability": decided["probability"].iloc[shown].map(format_probability).to_numpy(),
    }
    text = f"The flagged rows belong to {len(firsts):,} of {counted(codes.max() + 1, entities.noun)}."
    if len(firsts) > MAX_ENTITIES:
        text += f" These are the first {MAX_ENTITIES}."
    return [text, Grid(pd.DataFrame(cells), [f"{entities.column} "])]


def levels_section(found: Assessment, by: Hashable) -> list[Block]:
    table = found.by(by)
    if table["probability"].isna().all() or not found._by_level(by).evidence.signs:
        return [f"{by} has too few levels to compare."]
    caption = f"Each dot is one {by}. The bands allow for its size, and for the ordinary differences between them."
    text = (
        f"Each {by} is compared with the others as a whole: its typical values, their spread, how they go together, "
        "last digits, copied rows, dates and empty cells."
    )
    if len(table) > MAX_LEVELS:
        text += f" These are the first {MAX_LEVELS} of {len(table):,}."
    height = 1.9 + 0.18 * min(len(table), MAX_MAPPED_ROWS)
    pictures = [
        picture(
            f"Where each {by} differs. Orange is more than elsewhere, and blue less.",
            plot_levels,
            found,
            by,
            wide=True,
            height=height,
        ),
        picture(caption, plot_funnel, found, by),
    ]
    return [text, levels_grid(table, MAX_LEVELS), Gallery(pictures)]
