"""What a saved model would hold, and the consent that some of it needs."""

from collections.abc import Hashable, Iterable

import pandas as pd

from bayesad.errors import InputError, listing
from bayesad.io.names import is_of_staff, is_personal
from bayesad.preprocessing.kinds import Categories
from bayesad.preprocessing.layout import Layout
from bayesad.preprocessing.people import evidently_people, may_name_people
from bayesad.preprocessing.results import A_NUMBER, Catalogue
from bayesad.preprocessing.scaling import LONG
from bayesad.preprocessing.semantic.oddness import Oddness


def _verbatim(layout: Layout, catalogue: Catalogue | None) -> dict[Hashable, tuple[str, ...]]:
    """By column, the cells that a model keeps as they are: levels, and a constant that could be someone's key."""
    kept = {}
    for encoding in filter(None, [layout.judged, layout.context]):
        for column in encoding.columns:
            if isinstance(column.kind, Categories):
                kept[column.name] = column.kind.levels[column.place].names
        for column, centre, is_constant in zip(
            encoding.owners, encoding.scaling.centre, encoding.scaling.is_constant, strict=True
        ):
            if is_constant and centre >= LONG and not centre % 1 and len(f"{centre:.0f}".rstrip("0")) >= 5:
                kept[column.name] = (f"{centre:.0f}",)
    if catalogue and (form := layout.structure.long):
        series = catalogue.series
        kept[form.test] = tuple(dict.fromkeys(own.test for own in series))
        kept[form.value] = tuple(
            dict.fromkeys(level for own in series for level in own.levels.names if level != A_NUMBER)
        )
        kept |= {} if form.unit is None else {form.unit: tuple(dict.fromkeys(own.unit for own in series if own.unit))}
    return kept


def _may_be_people(layout: Layout, name: Hashable, levels: tuple[str, ...]) -> bool:
    """The tests and units of a long table stand where a wide one has column names, and are seldom dictionary words."""
    if (
        (form := layout.structure.long)
        and name in (form.test, form.unit)
        and not is_personal(name)
        and not is_of_staff(name)
    ):
        return name == form.test and evidently_people(pd.Series(levels, dtype="str"))
    return may_name_people(name, levels)


def require_consent(layout: Layout, catalogue: Catalogue | None = None) -> None:
    if doubtful := [
        name for name, levels in _verbatim(layout, catalogue).items() if _may_be_people(layout, name, levels)
    ]:
        raise InputError(
            f"The model needs the levels of {listing(map(repr, doubtful))}, which might name people, and anyone with "
            "the file could read them. If they name no one, or may be shared, consent with keep_levels=True "
            "(--keep-levels). Otherwise ignore such a column, or give it the role identifier."
        )


def contents(layout: Layout, rows: str, catalogue: Catalogue | None = None, held: Iterable[Hashable] = ()) -> str:
    """What the file holds, in sentences. `rows` says which rows, and `held` names more columns whose text it has."""
    levels = [f"{layout.label(name)} ({listing(own, 6)})" for name, own in _verbatim(layout, catalogue).items() if own]
    modelled = {
        *layout.judged.names,
        *(layout.context.names if layout.context else ()),
        *_verbatim(layout, catalogue),
        *held,
    }
    carried = [layout.label(name) for name in layout.names if name not in modelled]
    text = f"The file holds the column names, summaries of the numbers, {rows}, and "
    text += f"the levels of {listing(levels)}." if levels else "no text from any cell."
    if held := [own.noun for own in layout.judged.kinds if isinstance(own, Oddness)]:
        text = (
            f"{text.replace('no text from any cell', 'no level')} It holds the normal {' and '.join(held)} themselves."
        )
    text += " It holds the rules as they were written." * bool(layout.structure.declared.rules)
    return text + f" It holds no value of {listing(carried, 12)}." * bool(carried)
