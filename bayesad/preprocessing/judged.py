"""The roles whose columns are judged, and the kind of each."""

from bayesad.preprocessing.angles import Angles
from bayesad.preprocessing.kinds import Categories, ColumnKind, Numbers

KINDS: dict[str, type[ColumnKind]] = {kind.role: kind for kind in (Numbers, Angles, Categories)}
