"""Which columns are judged as texts, events or photographs without being given that role."""

import pandas as pd

from bayesad.errors import InputError
from bayesad.files.photographs import is_photograph
from bayesad.tables.kinds.base import Learning
from bayesad.tables.kinds.events import EventModel
from bayesad.tables.kinds.registry import KINDS
from bayesad.tables.kinds.texts import is_free_text
from bayesad.tables.roles import Assigned, GivenRoles


def semantic_roles(
    table: pd.DataFrame, assigned: Assigned, given: GivenRoles, learning: Learning, compresses: bool
) -> Assigned:
    """Free text counts only if an embedding or the method `compression` asks for it, or nothing else is judged."""
    free = [name for name in table if name not in given.roles and name not in given.context and name != learning.entity]
    worded = [
        name for name in free if assigned[name][0] in ("identifier", "category") and table[name].dtype.kind == "O"
    ]
    embedding = learning.embedding
    found = {}
    wanted = "image" if embedding and embedding.takes_images else "text"
    is_bare = not any(role in KINDS for name, (role, _) in assigned.items() if name not in given.context)
    if wanted not in given.roles.values() and (embedding or compresses or is_bare):
        pictured = [name for name in worded if table[name].dropna()[:50].map(is_photograph).all()][-1:]
        if wanted == "image" or (pictured and is_bare and not embedding):
            wanted = "image"
            chosen = pictured
        else:
            chosen = [
                name
                for name in worded
                if (embedding or assigned[name][0] == "identifier") and is_free_text(table[name])
            ]
        if embedding and not chosen:
            raise InputError(
                f"The embedding is for {wanted}s, and no column evidently holds any. Give one the role {wanted}."
            )
        found = dict.fromkeys(chosen, (wanted, ""))
    for name in free if compresses else ():
        if assigned[name][0] == "category" and EventModel.fit(table, name, learning).is_sequence:
            found[name] = "event", ""
    return found
