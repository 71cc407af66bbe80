"""Options that a saved model has settled already. One that agrees with it is harmless, and any other is refused."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bayesad.errors import InputError, listing

OPTIONS = {"random_state": "--seed", "prior_rate": "--prior-rate", "roles": "--role", "rules": "--rule"}


def _names(given: Any) -> set[str]:
    """Columns as they may be typed, with commas between and in any case."""
    from bayesad.files.frames import loose_name

    names = given if isinstance(given, list | tuple) else [given] * bool(given)
    return {loose_name(part) for name in names for part in str(name).split(",")}


def _pairs(given: Mapping[Any, Iterable[Any] | str] | None) -> set[tuple[str, Any]]:
    def value(text: Any) -> Any:
        try:
            return float(text)
        except ValueError:
            return text.strip().casefold()

    return {
        (name, value(own))
        for key, values in (given or {}).items()
        for name in _names(key) or [""]
        for own in ([values] if isinstance(values, str) else values)
    }


def require_agreement(model: Any, path: str, given: Mapping[str, Any], remedy: str) -> None:
    """`given` has the options that were typed, under the names of the model's parameters."""
    from bayesad.tables.rules import rule_texts

    saved = model.get_params(deep=False)
    layout = model.fitted_.layout
    entities = layout.structure.entities
    used = [*layout.needed, *([entities.column, entities.time] if entities else [])]
    used += [getattr(getattr(model.fitted_, "clock", None), "column", None)]
    agrees: dict[str, Callable[[Any, Any], bool]] = {
        "ignore": lambda ours, _: not _names(ours) & _names([name for name in used if name is not None]),
        "context": lambda ours, theirs: _names(ours) == _names(theirs),
        "entity": lambda ours, theirs: _names(ours) == _names(theirs),
        "long": lambda ours, theirs: _names(ours) <= _names(theirs) and bool(ours) == bool(theirs),
        "roles": lambda ours, theirs: _pairs(ours) <= _pairs(theirs),
        "missing": lambda ours, theirs: _pairs(ours) <= _pairs(theirs),
        "rules": lambda ours, theirs: set(rule_texts(ours)) == set(theirs),
    }
    refused = [
        OPTIONS.get(name, f"--{name}")
        for name, value in given.items()
        if value is not None and not agrees.get(name, lambda ours, theirs: ours == theirs)(value, saved[name])
    ]
    if refused:
        raise InputError(f"{listing(refused)} cannot change {path}, which was fitted with other settings. {remedy}")
