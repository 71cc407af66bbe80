"""The roles whose columns are judged, and the kind of each."""

from bayesad.tables.kinds.angles import Angles
from bayesad.tables.kinds.base import Categories, ColumnKind, Numbers
from bayesad.tables.kinds.events import Events
from bayesad.tables.kinds.photographs import Photographs
from bayesad.tables.kinds.texts import Texts

KINDS: dict[str, type[ColumnKind]] = {
    kind.role: kind for kind in (Numbers, Angles, Texts, Events, Photographs, Categories)
}
