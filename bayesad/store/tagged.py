"""The tagged objects of format 2, and their flattening into the records of format 3."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bayesad.records import Entries, Record, declared_type, from_entries

type Fields = dict[str, Any]

# The tags that are records of their own in format 3. An object with any other tag is a part of the record around it.
_RECORDS = (
    *("detector", "bayesian_model", "prior", "layout", "levels", "scaling", "basis", "location_scale"),
    *("normal_scores", "t2_test", "convergence"),
)
_SCORERS = (
    *("mixture_ensemble", "in_context", "with_oddness", "ensemble", "on_points", "posterior_predictive"),
    *("nearest_cluster", "classical_distance", "chow_liu_tree", "hotelling", "nearest_neighbours"),
    *("local_outlier_factor", "kernels", "principal_components", "autoencoder", "hopfield", "adversarial_forest"),
    "registered",
)
_KINDS = {
    **{tag: tag for tag in _RECORDS},
    **{tag: f"scorer/{tag}" for tag in _SCORERS},
    "mixture": "mixture/dense",
    "factor_model": "mixture/factors",
    "contaminated_calibration": "calibration/contaminated",
    "reference_calibration": "calibration/reference",
    "linear_relation": "relation/linear",
    "category_relation": "relation/category",
    "fitted_density": "fit/density",
    "fitted_regression": "fit/regression",
    "fitted_extremes": "fit/extremes",
    "number_columns": "columns/numbers",
    "category_columns": "columns/categories",
    "angle_columns": "columns/angles",
    "text_columns": "columns/texts",
    "event_columns": "columns/events",
    "photograph_columns": "columns/photographs",
}


@dataclass
class Tagged:
    """One object of format 2, which gave every class of the code a tag."""

    tag: str
    fields: Fields


def _is_part(value: Any) -> bool:
    return isinstance(value, Tagged) and value.tag not in _KINDS


def _flattened(fields: Fields, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if _is_part(value):
            yield from _flattened(value.fields, f"{prefix}{name}.")
        elif isinstance(value, tuple) and any(map(_is_part, value)):
            for position, part in enumerate(value):
                yield from _flattened(part.fields, f"{prefix}{name}.{position}.")
        else:
            yield prefix + name, as_records(value)


def _is_absent_part(kind: str, name: str, value: Any) -> bool:
    """Format 2 wrote null or an empty list for a part that an object lacks, and format 3 writes nothing."""
    is_empty = value is None or (isinstance(value, tuple) and not value)
    return is_empty and declared_type(kind, name) is None


def as_records(value: Any) -> Any:
    """Return the value with records of format 3 in place of its tagged objects."""
    if isinstance(value, tuple):
        return tuple(map(as_records, value))
    if isinstance(value, dict):
        return {key: as_records(item) for key, item in value.items()}
    if not isinstance(value, Tagged):
        return value
    kind = _KINDS[value.tag]
    entries: Entries = {}
    for name, entry in _flattened(value.fields):
        name = name.removeprefix("fitted.") if kind == "detector" else name
        if not _is_absent_part(kind, name, entry):
            entries[name] = entry
    return Record(kind, entries)


def as_part(part_class: type, old: Tagged | None) -> Any:
    """Build an object that is no record of its own from a tagged one with the same fields, or return None for None."""
    return None if old is None else from_entries(part_class, dict(_flattened(old.fields)))
