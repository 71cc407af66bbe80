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
    """Return the columns that should be judged as texts, photographs or events, with those roles.

    Free text is judged only if an embedding or the method `compression` asks for it, or if nothing else is judged.
    """
    free = [name for name in table if name not in given.roles and name not in given.context and name != learning.entity]
    worded = [
        name for name in free if assigned[name][0] in ("identifier", "category") and table[name].dtype.kind == "O"
    ]
    embedding = learning.embedding
    roles: Assigned = {}
    role = "image" if embedding and embedding.takes_images else "text"
    nothing_is_judged = not any(assigned[name][0] in KINDS for name in assigned if name not in given.context)
    if role not in given.roles.values() and (embedding or compresses or nothing_is_judged):
        pictured = [name for name in worded if table[name].dropna()[:50].map(is_photograph).all()][-1:]
        if role == "image" or (pictured and nothing_is_judged and not embedding):
            role = "image"
            chosen = pictured
        else:
            chosen = [
                name
                for name in worded
                if (embedding or assigned[name][0] == "identifier") and is_free_text(table[name])
            ]
        if embedding and not chosen:
            raise InputError(
                f"The embedding is for {role}s, and no column evidently holds any. Give one the role {role}."
            )
        roles = dict.fromkeys(chosen, (role, ""))
    if compresses:
        for name in free:
            if assigned[name][0] == "category" and EventModel.fit(table, name, learning).is_sequence:
                roles[name] = "event", ""
    return roles
