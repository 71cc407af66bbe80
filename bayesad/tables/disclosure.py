"""What a saved model holds. Without consent, that is no text from a cell, no entity and no identifier."""

from collections.abc import Hashable, Iterable

from bayesad.errors import InputError, listing
from bayesad.tables.kinds.base import Categories
from bayesad.tables.kinds.oddness import Oddness
from bayesad.tables.layout import Layout
from bayesad.tables.scaling import LONG

# A whole number with fewer significant digits than this is no one's key.
KEY_DIGITS = 5


def _constant_keys(layout: Layout) -> list[Hashable]:
    """A constant must be kept exactly, and a long whole one could be an identifier."""
    return [
        column.name
        for encoding in filter(None, [layout.judged, layout.context])
        for column, centre, is_constant in zip(
            encoding.owners, encoding.scaling.centre, encoding.scaling.is_constant, strict=True
        )
        if is_constant and centre >= LONG and not centre % 1 and len(f"{centre:.0f}".rstrip("0")) >= KEY_DIGITS
    ]


def sealed(layout: Layout) -> Layout:
    """The layout as it is saved without consent."""
    if keys := _constant_keys(layout):
        raise InputError(
            f"The model needs the one long number in {listing(map(repr, keys))}, which could be an identifier, and "
            "anyone with the file could read it. Consent with keep_levels=True (--keep-levels), or ignore the column."
        )
    return layout.with_levels(lambda _, levels: levels.sealed())


def contents(layout: Layout, rows: str, keeps_levels: bool, entity: Hashable | None = None) -> str:
    """What the file holds, in sentences. `rows` says which rows, and `entity` is a column whose names it holds."""
    columns = layout.judged.columns + (layout.context.columns if layout.context else [])
    worded = [column.name for column in columns if isinstance(column.kind, Categories)]
    worded += layout.structure.long.columns if layout.structure.long else ()
    text = f"The file holds the column names, summaries of the numbers, and {rows}."
    if worded and keeps_levels:
        text += f" It holds the levels of {_listed(layout, worded)} as text."
    elif worded:
        text += (
            f" It holds the levels of {_listed(layout, worded)} as salted fingerprints, which cannot be read but would "
            "confirm a guess."
        )
    if entity is not None:
        text += f" It holds every name in {layout.label(entity)} as text."
    if held := [own.noun for own in layout.judged.kinds if isinstance(own, Oddness)]:
        text += f" It holds the normal {' and '.join(held)} themselves."
    if layout.structure.declared:
        text += " It holds any rules and missing codes as they were written."
    used = {entity, *worded, *(column.name for column in columns)}
    if carried := [name for name in layout.names if name not in used]:
        text += f" It holds no value of {_listed(layout, carried)}."
    return text


def _listed(layout: Layout, names: Iterable[Hashable]) -> str:
    return listing(map(layout.label, names), 12)
