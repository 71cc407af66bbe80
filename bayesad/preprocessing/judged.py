"""The roles whose columns are judged, and the kind of each."""

from bayesad.preprocessing.angles import Angles
from bayesad.preprocessing.kinds import Categories, ColumnKind, Numbers
from bayesad.preprocessing.semantic.events import Events
from bayesad.preprocessing.semantic.photographs import Photographs
from bayesad.preprocessing.semantic.texts import Texts

KINDS: dict[str, type[ColumnKind]] = {
    kind.role: kind for kind in (Numbers, Angles, Texts, Events, Photographs, Categories)
}
