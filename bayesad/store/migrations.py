"""The objects of formats 1 and 2, brought to the fields that format 3 has.

Format 1 named the classes of the code that wrote it, and left its settings in that code. The numbers here are those
settings or, for the update by a batch, those that took their place in format 2. They never follow a change of default.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bayesad.files.parsing.numbers import NOT_AVAILABLE
from bayesad.store.format2 import row_odds_of
from bayesad.store.tagged import Fields, Tagged

_LABEL_PRIOR = Tagged(
    "label_prior",
    {
        "variances": (1.0, 0.1, 1.0, 0.5, 1.0, 0.5),
        "group_variance": 60.0,
        "rank_centres": tuple(map(float, range(-10, 1))),
        "rank_width": 1.3,
        "n_waves": 120,
        "max_levels": 30,
        "max_log_odds": 7.0,
        "n_draws": 64,
        "max_labels": 10_000,
        "worth": 3.0,
        "rounds": 7,
    },
)
_ALTERNATIVE = Tagged(
    "alternative",
    {
        "edge_mean": 2.6,
        "edge_sd": 1.6,
        "log_width_mean": -0.6,
        "log_width_sd": 0.7,
        "balance_sd": 6.0,
        "edges": tuple(step / 2.5 for step in range(-1, 15)),
        "softness": 0.15,
    },
)
_CONVENTIONS = Tagged("conventions", {"separator": None, "decimal": None, "encoding": None, "dates": {}})
_STRUCTURE = Tagged(
    "structure",
    {"declared": Tagged("declared", {"missing": {}, "rules": ()}), "entities": None, "long": None, "hints": ()},
)
_SMC = Tagged("smc", {"particles": 1000, "moves": 6, "ess_share": 0.6})

# Each class of format 1 maps to its tag in format 2, and to the settings that it did not store.
_CLASSES: dict[str, tuple[str, Fields]] = {
    "Adjustment": ("location_scale", {"min_deviation": 0.01, "unknown_spread": 0.0, "spread_doubt": 0.0}),
    "Autoencoder": ("autoencoder", {}),
    "Baseline": ("t2_test", {}),
    "Basis": ("basis", {"degree": 1, "max_scaled": 8.0, "max_interaction": 60, "max_columns": 400}),
    "Charts": ("charts", {"smoothing": 0.1}),
    "Checks": ("check_scales", {}),
    "Clock": ("clock", {"zone": None}),
    "Committee": ("mixture_ensemble", {"ranked": (), "normal_scores": None}),
    "Components": ("mixture", {}),
    "ContaminatedCalibration": ("contaminated_calibration", {"remarkable": 0.015}),
    "Convergence": ("convergence", {}),
    "Encoding": ("encoding", {}),
    "Ensemble": ("ensemble", {}),
    "Evidence": ("two_groups_posterior", {"ess": np.nan}),
    "Explainer": ("explainer", {"max_named": 3, "ordinary_within": 3.0, "far_beyond": 3.5, "rare_level": 0.02}),
    "Flow": (
        "fitted_detector",
        {"label_prior": _LABEL_PRIOR, "boundaries": None, "cell_model": None, "blend": None, "results": None},
    ),
    "Folds": ("folds", {}),
    "Forecaster": ("forecaster", {"phase_stride": 4}),
    "History": ("history", {}),
    "Hopfield": ("hopfield", {"recalls": 3}),
    "Hotelling": ("hotelling", {}),
    "InContext": ("in_context", {}),
    "Kernels": ("kernels", {"same_row": 1e-5}),
    "Layout": ("layout", {"conventions": _CONVENTIONS, "structure": _STRUCTURE}),
    "Lessons": ("label_correction", {"prior": _LABEL_PRIOR, "choice": None, "boxes": None}),
    "Levelling": ("score_standardiser", {}),
    "Levels": ("levels", {}),
    "LocalOutliers": ("local_outlier_factor", {}),
    "Moments": ("moments", {}),
    "NearestCluster": ("nearest_cluster", {}),
    "Neighbours": ("nearest_neighbours", {"same_row": 1e-5}),
    "Normal": ("cross_fitted_scorer", {}),
    "Null": ("null_distribution", {}),
    "OnPoints": ("on_points", {}),
    "PrincipalComponents": ("principal_components", {}),
    "Record": ("training_summary", {"suspects": np.empty(0, int)}),
    "ReferenceCalibration": ("reference_calibration", {"alternative": _ALTERNATIVE, "sampler": _SMC}),
    "Running": ("running_means", {}),
    "Sampled": ("posterior_predictive", {}),
    "Scaling": ("scaling", {"max_scaled": 1e9, "same_value": 1e-14, "constant_broken": 10.0}),
    "State": ("monitor_state", {"last_time": None, "rows_at_last_time": 0}),
    "Subspace": ("subspace", {"held_out": ()}),
    "T2Law": ("t2_distribution", {"effective_d": (), "effective_m": ()}),
    "Verdicts": ("stream_calibration", {}),
    "Watch": ("fitted_monitor", {"max_named": 3, "max_lull": 10}),
}
# The fields of format 1 that have another name in format 2.
_RENAMED_FIELDS = {
    "baseline": "t2_test",
    "evidence": "posterior",
    "flow": "fitted",
    "law": "distribution",
    "lessons": "correction",
    "levelling": "standardiser",
    "longest_still": "max_still",
    "normal": "scorer",
    "portrait": "surrogate",
    "record": "summary",
    "settings": "parameters",
    "surprise": "log_square",
    "verdicts": "calibration",
    "watch": "fitted",
}


# The fields that format 3 adds to each tag, with the values that keep an older model's behaviour.
_NEW_IN_FORMAT_3: dict[str, Fields] = {
    "fitted_detector": {"model": None},
    "label_correction": {"max_reach": np.inf},
    "levels": {"fingerprints": None},
    "test_catalogue": {"fingerprints": None},
    "conventions": {"per_cent": ()},
    "photograph_model": {"white": None},
    "convergence": {"sample_stats": {}},
    "mixture_model": {"tied": False, "spherical": False},
    "monitor": {"keeps_levels": False},
    "monitor_state": {"salt": "", "n_listed": 0, "unlisted": None},
}


def _restructure(tag: str, fields: Fields) -> None:
    """Make, in place, the changes from format 1 to format 2 that are more than a new name."""
    match tag:
        case "mixture":
            fields["dofs"] = np.full(len(fields["weights"]), np.inf)
        case "scaling":
            fields["grain"] = np.zeros(len(fields["centre"]))
        case "basis":
            fields["limits"] = np.tile([-np.inf, np.inf], (len(fields["knots"]), 1))
            fields["steps"] = np.empty((0, 3))
        case "location_scale":
            fields["spread_limits"] = np.tile([-3.0, 3.0], (len(fields["centres"]), 1))
        case "on_points":
            fields["imputer"] = Tagged(
                "imputer", {"mixture": fields.pop("filler"), "level_distance": 2.0, "max_levels": 30}
            )
        case "encoding":
            numbers = Tagged("number_columns", {"names": fields.pop("numbers"), "codes": {}})
            categories = Tagged("category_columns", {"names": fields.pop("categories"), "levels": fields.pop("levels")})
            fields["kinds"] = tuple(kind for kind in (numbers, categories) if kind.fields["names"])
        case "mixture_ensemble":
            second_share = fields.pop("second_share")
            del fields["misfit"]
            fields["shares"] = (1 - second_share, second_share) if len(fields["members"]) > 1 else (1.0,)
        case "explainer" if fields["surrogate"].tag == "in_context":
            fields["surrogate"].fields["inner"] = fields["surrogate"].fields["inner"].fields["members"][0]
        case "explainer":
            fields["surrogate"] = fields["surrogate"].fields["members"][0]
        case "fitted_monitor":
            parts = {name: fields.pop(name) for name in ("context", "forecaster", "checks", "calibration", "next_tick")}
            parts |= {"scaling": fields["layout"].fields["judged"].fields["scaling"], "clock": fields["clock"]}
            fields |= {"processes": (Tagged("format_1_process", parts),), "tags": (), "baselines": {}, "set_aside": ()}
        case "monitor_state":
            track = Tagged("format_1_track", {name: fields.pop(name) for name in ("history", "running", "calibration")})
            fields |= {"tracks": {(0, ""): track}, "events": {}}
        case "training_summary":
            fields["n_set_aside"] = fields["n_suspects"]
            fields["plain"] = float(not fields.pop("misfit"))
            del fields["in_nats"]
    if "prior_rate" in fields and tag in ("training_summary", "reference_calibration"):
        fields["rate_prior"] = Tagged("rate_prior", {"a": 1.0, "b": 1 / fields.pop("prior_rate") - 1})


def _from_format_1(value: Any, decode: Callable[[Any], Any]) -> Any:
    """Decode a value of format 1 as the tagged objects of format 2."""
    if isinstance(value, list):
        return tuple(_from_format_1(element, decode) for element in value)
    if not isinstance(value, dict) or "class" not in value:
        return decode(value)
    tag, settings = _CLASSES[value["class"]]
    fields = _renamed(value["fields"], decode) | settings
    _restructure(tag, fields)
    return Tagged(tag, fields)


def _renamed(fields: Fields, decode: Callable[[Any], Any]) -> Fields:
    return {_RENAMED_FIELDS.get(name, name): _from_format_1(part, decode) for name, part in fields.items()}


def _declare_words_as_missing(layout: Fields) -> None:
    """Declare NA and its like as missing-value codes of each category.

    Format 2 read those words as empty cells, and format 3 reads them as levels unless they are declared.
    """
    declared = layout["structure"].fields["declared"].fields
    kinds = [
        kind for encoding in (layout["judged"], layout["context"]) if encoding for kind in encoding.fields["kinds"]
    ]
    names = [name for kind in kinds if kind.tag == "category_columns" for name in kind.fields["names"]]
    codes = {name: (*declared["missing"].get(name, ()), *sorted(NOT_AVAILABLE)) for name in names}
    declared = Tagged("declared", declared | {"missing": declared["missing"] | codes})
    layout["structure"] = Tagged("structure", layout["structure"].fields | {"declared": declared})


def _children(value: Any) -> Iterable[Any]:
    if isinstance(value, Tagged):
        return value.fields.values()
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, tuple) else ()


def _from_format_2[T](value: T) -> T:
    """Give every tagged object within the value the fields of format 3, in place, and return the value."""
    for child in _children(value):
        _from_format_2(child)
    if not isinstance(value, Tagged):
        return value
    fields = value.fields
    fields |= _NEW_IN_FORMAT_3.get(value.tag, {})
    match value.tag:
        case "fitted_detector":
            boundaries = fields.pop("boundaries")
            fields["row_odds"] = boundaries and row_odds_of(boundaries.fields)
        case "fitted_monitor":
            tags = {"names": fields["tags"], "n_single": 0, "fingerprints": None}
            fields["tags"] = Tagged("levels", tags) if fields["tags"] else None
        case "generalized_linear_model":
            fields["prior_sd"] = np.full(len(fields["prior_means"]), fields["prior_sd"])
        case "covariates_of_extremes":
            fields["is_time"] = np.ones(len(fields["names"]), bool)
        case "partners":
            fields["residual_variances"] = np.ones(len(fields["series"]))
        case "layout":
            _declare_words_as_missing(fields)
    return value


def migrated(description: Fields, decode: Callable[[Any], Any]) -> Tagged:
    """Return the model in a file of format 1 or 2, with every field that format 3 needs.

    `decode` reads the arrays, mappings and tagged objects of the description.
    """
    if description["format"] == 1:
        return _from_format_2(Tagged(description["kind"].lower(), _renamed(description["content"], decode)))
    return _from_format_2(decode(description["model"]))
