"""What a saved model holds. Without consent, that is no text from a cell, no entity and no identifier."""

from collections.abc import Hashable, Iterable

from bayesad.errors import InputError, listing
from bayesad.tables.kinds.base import Categories
from bayesad.tables.kinds.oddness import Oddness
from bayesad.tables.layout import Layout
from bayesad.tables.scaling import LONG

# A whole number with fewer significant digits than this is not taken for an identifier.
KEY_DIGITS = 5


def _constant_keys(layout: Layout) -> list[Hashable]:
    """Return the constant columns whose value, which is saved exactly, is long enough to be an identifier."""
    return [
        column.name
        for encoding in filter(None, [layout.judged, layout.context])
        for column, centre, is_constant in zip(
            encoding.owners, encoding.scaling.centre, encoding.scaling.is_constant, strict=True
        )
        if is_constant and centre >= LONG and not centre % 1 and len(f"{centre:.0f}".rstrip("0")) >= KEY_DIGITS
    ]


def sealed(layout: Layout) -> Layout:
    """Return the layout as it is saved without consent, with fingerprints in place of the levels' text."""
    if keys := _constant_keys(layout):
        raise InputError(
            f"The model needs the one long number in {listing(map(repr, keys))}, which could be an identifier, and "
            "anyone with the file could read it. Consent with keep_levels=True (--keep-levels), or ignore the column."
        )
    return layout.with_levels(lambda _, levels: levels.sealed())


def contents(layout: Layout, rows: str, keeps_levels: bool, entity: Hashable | None = None) -> str:
    """Describe in sentences what a saved file holds.

    `rows` is a phrase for the rows that it holds, and `entity` is the column, if any, whose names it holds.
    """
    columns = layout.judged.columns + (layout.context.columns if layout.context else [])
    with_levels = [column.name for column in columns if isinstance(column.kind, Categories)]
    with_levels += layout.structure.long.columns if layout.structure.long else ()
    text = f"The file holds the column names, summaries of the numbers, and {rows}."
    if with_levels and keeps_levels:
        text += f" It holds the levels of {_listed(layout, with_levels)} as text."
    elif with_levels:
        text += (
            f" It holds the levels of {_listed(layout, with_levels)} as salted fingerprints, which cannot be read but "
            "would confirm a guess."
        )
    if entity is not None:
        text += f" It holds every name in {layout.label(entity)} as text."
    if held_nouns := [kind.noun for kind in layout.judged.kinds if isinstance(kind, Oddness)]:
        text += f" It holds the normal {' and '.join(held_nouns)} themselves."
    if layout.structure.declared:
        text += " It holds any rules and missing codes as they were written."
    used = {entity, *with_levels, *(column.name for column in columns)}
    if carried := [name for name in layout.names if name not in used]:
        text += f" It holds no value of {_listed(layout, carried)}."
    return text


def _listed(layout: Layout, names: Iterable[Hashable]) -> str:
    return listing(map(layout.label, names), 12)
