"""The conversion of format 2's `boundaries` to format 3's `row_odds`.

Format 2 gave a row a hazard for each gap that it lay beyond, from a formula. Here each formula is tabulated once, as a
curve along its axis, so that the model keeps its scores and nothing of that formula runs again.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesad.store.tagged import Fields, Tagged

N_COVARIATES = 11
# The positions of format 2's features among a curve's covariates.
RANK = 0
COMPANY = 1
CODE = 7
ZERO = 8
FRACTION = 9
# Log odds that stand for no hazard at all.
NOTHING = -40.0
# The curves of one model share about this many knots.
TOTAL_KNOTS = 400_000


class Curve(NamedTuple):
    """One of the curves of `row_odds`, before they are concatenated."""

    axis: int
    side: float
    column: int
    step: float
    knots: np.ndarray
    heights: np.ndarray
    weights: np.ndarray


def _log_odds(hazards: np.ndarray) -> np.ndarray:
    hazards = np.maximum(hazards, np.exp(NOTHING))
    return hazards + np.log(-np.expm1(-hazards))


def _curve(axis: int, side: float, d: int, knots: np.ndarray, heights: np.ndarray) -> Curve:
    """Build a curve on an axis of format 2. Format 3 has 2 d more axes between the d columns and the relations."""
    weights = np.zeros(N_COVARIATES)
    is_column = axis < d
    return Curve(
        axis=axis if is_column else axis + 2 * d,
        side=side,
        column=axis if is_column else -1,
        step=0.0,
        knots=knots,
        heights=heights,
        weights=weights,
    )


def _across_gaps(boundaries: Fields, axis: int, side: float, d: int, n_knots: int) -> Curve:
    """Tabulate the hazard within the fitted range, which grew linearly across each gap between the fitted values."""
    gaps = boundaries["gaps"].fields
    on_tail = (gaps["axis"] == axis) & (gaps["side"] == side)
    inner = gaps["inner"][on_tail, None]
    outer = gaps["outer"][on_tail, None]
    knots = np.unique(inner + (outer - inner) * np.linspace(0, 1, n_knots) ** 3)
    hazards = np.logaddexp(0, boundaries["gap_odds"][on_tail]) @ np.clip((knots - inner) / (outer - inner), 0, 1)
    return _curve(axis, side, d, knots, _log_odds(hazards))


def _past_end(boundaries: Fields, end: Fields, d: int, n_knots: int) -> Curve:
    """Tabulate the hazard beyond the last fitted value.

    A new row there opened a gap of its own, whose log odds were linear in its features.
    """
    axis = int(end["axis"])
    side = end["side"]
    inner = end["inner"]
    spacing = end["spacing"]
    is_column = axis < d
    weights = boundaries["weights"]
    skips_next = is_column and end["is_whole"] and side > 0
    steps = np.r_[
        0, np.geomspace(1e-3, 0.25, n_knots // 4), np.geomspace(0.25, 1e5, n_knots), np.geomspace(1e5, 1e30, 30)
    ]
    knots = np.r_[
        inner + spacing * steps, inner * np.geomspace(1e-9, 1, n_knots), 0, 1e-300, inner + 1 + np.r_[-1, 0, 1] * 1e-6
    ]
    knots = np.unique(knots[knots >= inner])
    log_width = np.log(np.maximum((knots - inner) / spacing, 1e-9))
    has_ratio = is_column & (np.sign(knots) * np.sign(inner) > 0)
    log_ratio = np.abs(np.log(np.abs(np.where(has_ratio, knots, 1))) - np.log(np.abs(np.where(has_ratio, inner, 1))))
    features = {
        "intercept": 1,
        "width": np.tanh(log_width / 2),
        "axes": np.log(len(boundaries["usual"])),
        "ratio": np.tanh(log_ratio / (2 + 4 * end["log_spacing"])),
        "ties": end["ties"],
        "sign": is_column & (side < 0) & (knots > 0) & (inner <= 0),
        "relation": not is_column,
        "company": -boundaries["usual"][axis] * is_column,
        "crowding": boundaries["crowding"][axis],
        "plain": boundaries["plain"],
        "plain_width": boundaries["plain"] * np.clip(log_width, -3, 10),
    }
    heights = sum(weights[name] * feature for name, feature in features.items())
    onset = np.minimum(4 * np.exp(log_width), 1) * ~(skips_next & (knots == inner + 1))
    curve = _curve(axis, side, d, knots, _log_odds(onset * np.logaddexp(0, heights)))
    curve.weights[RANK] = weights["rank"]
    curve.weights[[COMPANY, CODE, ZERO, FRACTION]] = [
        is_column * weights[name] for name in ("company", "code", "zero", "fraction")
    ]
    return curve._replace(step=float(is_column and end["is_whole"]))


def _in_minority(axis: int, log_odds: float, n_knots: int) -> Curve:
    """Tabulate the hazard of a minority cluster, which was proportional to a row's membership from 1% upwards."""
    knots = np.linspace(-np.log(99), 20, n_knots)
    heights = _log_odds(expit(knots) * np.logaddexp(0, log_odds))
    return Curve(axis, side=1.0, column=-1, step=0.0, knots=knots, heights=heights, weights=np.zeros(N_COVARIATES))


def _joined(curves: list[Curve]) -> Tagged:
    fields = {
        "axes": np.array([curve.axis for curve in curves], int),
        "sides": np.array([curve.side for curve in curves], float),
        "columns": np.array([curve.column for curve in curves], int),
        "steps": np.array([curve.step for curve in curves], float),
        "starts": np.cumsum([0, *(len(curve.knots) for curve in curves)]),
        "knots": np.concatenate([[], *(curve.knots for curve in curves)]),
        "heights": np.concatenate([[], *(curve.heights for curve in curves)]),
        "weights": np.reshape([curve.weights for curve in curves], (-1, N_COVARIATES)),
    }
    return Tagged("curves", fields)


def row_odds_of(boundaries: Fields) -> Tagged:
    """Return the `row_odds` that gives the scores of these `boundaries`."""
    d = len(boundaries["normal_scores"].fields["knots"])
    n_relations = len(boundaries["relations"])
    gaps = boundaries["gaps"].fields
    ends = boundaries["ends"].fields
    minorities = boundaries["minorities"] and boundaries["minorities"].fields
    n_knots = int(np.clip(TOTAL_KNOTS // (3 * len(ends["axis"]) + 1), 24, 8000))
    curves = [
        _across_gaps(boundaries, int(axis), side, d, n_knots)
        for axis, side in np.unique(np.c_[gaps["axis"], gaps["side"]], axis=0)
    ]
    curves += [
        _past_end(boundaries, {name: part[k] for name, part in ends.items()}, d, n_knots)
        for k in range(len(ends["axis"]))
    ]
    if minorities:
        curves += [
            _in_minority(3 * d + n_relations + m, odds, n_knots) for m, odds in enumerate(minorities["log_odds"])
        ]
    axes = {
        "normal_scores": boundaries["normal_scores"],
        "partners": np.full(d, -1),
        "signs": np.zeros(d),
        "relations": boundaries["relations"],
        "modelled": np.arange(d if minorities else 0),
        "mixture": minorities and minorities["mixture"],
        "contrasts": np.where(minorities["members"].T, 1, -1) if minorities else np.empty((0, 0), int),
    }
    # Format 2 took the log of a row's rank after reading it off the grid, so a finer grid keeps that.
    coarse = boundaries["grid"]
    grid = np.interp(np.arange(0, len(coarse) - 0.99, 1 / 64), np.arange(len(coarse)), coarse)
    first_odds = boundaries["odds"] + 0.02 * np.arcsinh((coarse - coarse[0]) / boundaries["unit"])
    fields = {
        "grid": grid,
        "odds": np.interp(grid, coarse, boundaries["odds"]),
        "ranks": -np.log(1.02 - np.interp(grid, coarse, boundaries["ranks"])),
        "unit": boundaries["unit"],
        "axes": Tagged("axes", axes),
        "curves": _joined(curves),
        "cell_curves": None,
        "scale": np.array([first_odds, coarse] if boundaries["keeps_scale"] else [[-1e3, 1e9]] * 2),
        "keeps_scale": boundaries["keeps_scale"],
    }
    return Tagged("row_odds", fields)
