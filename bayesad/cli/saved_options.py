"""Options that a saved model has settled already. One that agrees with it is harmless, and any other is refused."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bayesad.errors import InputError, listing

# These parameters have an option whose name is not simply theirs.
OPTIONS = {"random_state": "--seed", "prior_rate": "--prior-rate", "roles": "--role", "rules": "--rule"}


def _names(given: Any) -> set[str]:
    """Return a set of column names that can be compared, whatever their case and however commas join them."""
    from bayesad.files.frames import loose_name

    if not given:
        return set()
    names = given if isinstance(given, list | tuple) else [given]
    return {loose_name(part) for name in names for part in str(name).split(",")}


def _pairs(given: Mapping[Any, Iterable[Any] | str] | None) -> set[tuple[str, Any]]:
    """Return a mapping from columns to one or more settings as a set of pairs that can be compared."""

    def normalised(text: Any) -> Any:
        try:
            return float(text)
        except ValueError:
            return text.strip().casefold()

    return {
        (name, normalised(setting))
        for key, values in (given or {}).items()
        for name in _names(key) or [""]
        for setting in ([values] if isinstance(values, str) else values)
    }


def require_agreement(model: Any, path: str, given: Mapping[str, Any], remedy: str) -> None:
    """Refuse any option that disagrees with a saved model.

    `given` has the options that were typed, under the names of the model's parameters.
    """
    from bayesad.tables.rules import rule_texts

    saved = model.get_params(deep=False)
    layout = model.fitted_.layout
    entities = layout.structure.entities
    used = [*layout.needed, *([entities.column, entities.time] if entities else [])]
    used += [getattr(getattr(model.fitted_, "clock", None), "column", None)]
    agrees: dict[str, Callable[[Any, Any], bool]] = {
        "ignore": lambda typed, _: not _names(typed) & _names([name for name in used if name is not None]),
        "context": lambda typed, fitted: _names(typed) == _names(fitted),
        "entity": lambda typed, fitted: _names(typed) == _names(fitted),
        "long": lambda typed, fitted: _names(typed) <= _names(fitted) and bool(typed) == bool(fitted),
        "roles": lambda typed, fitted: _pairs(typed) <= _pairs(fitted),
        "missing": lambda typed, fitted: _pairs(typed) <= _pairs(fitted),
        "rules": lambda typed, fitted: set(rule_texts(typed)) == set(fitted),
    }
    refused = [
        OPTIONS.get(name, f"--{name}")
        for name, value in given.items()
        if value is not None and not agrees.get(name, lambda typed, fitted: typed == fitted)(value, saved[name])
    ]
    if refused:
        raise InputError(f"{listing(refused)} cannot change {path}, which was fitted with other settings. {remedy}")
