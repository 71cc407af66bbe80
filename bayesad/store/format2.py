"""The `boundaries` record of format 2 as today's `row_odds`.

Format 2 gave a row a hazard for each gap that it lay beyond, from a formula. Here each formula is tabulated once, as a
curve along its axis, so that the model keeps its scores and nothing of that formula runs again.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bayesad.store.tagged import Fields, Tagged

# The places of format 2's features among a curve's covariates.
N_COVARIATES = 11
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
    weights = np.zeros(N_COVARIATES)
    is_column = axis < d
    return Curve(axis if is_column else axis + 2 * d, side, axis if is_column else -1, 0.0, knots, heights, weights)


def _across_gaps(old: Fields, axis: int, side: float, d: int, size: int) -> Curve:
    """The hazard grew in a line across each gap of the fitted table."""
    gaps = old["gaps"].fields
    on_tail = (gaps["axis"] == axis) & (gaps["side"] == side)
    inner = gaps["inner"][on_tail, None]
    outer = gaps["outer"][on_tail, None]
    knots = np.unique(inner + (outer - inner) * np.linspace(0, 1, size) ** 3)
    hazards = np.logaddexp(0, old["gap_odds"][on_tail]) @ np.clip((knots - inner) / (outer - inner), 0, 1)
    return _curve(axis, side, d, knots, _log_odds(hazards))


def _past_end(old: Fields, end: Fields, d: int, size: int) -> Curve:
    """A new row past the last value opened a gap of its own, whose log odds were linear in its features."""
    axis = int(end["axis"])
    side = end["side"]
    inner = end["inner"]
    spacing = end["spacing"]
    is_column = axis < d
    weights = old["weights"]
    skips_next = is_column and end["is_whole"] and side > 0
    steps = np.r_[0, np.geomspace(1e-3, 0.25, size // 4), np.geomspace(0.25, 1e5, size), np.geomspace(1e5, 1e30, 30)]
    knots = np.r_[
        inner + spacing * steps, inner * np.geomspace(1e-9, 1, size), 0, 1e-300, inner + 1 + np.r_[-1, 0, 1] * 1e-6
    ]
    knots = np.unique(knots[knots >= inner])
    log_width = np.log(np.maximum((knots - inner) / spacing, 1e-9))
    has_ratio = is_column & (np.sign(knots) * np.sign(inner) > 0)
    log_ratio = np.abs(np.log(np.abs(np.where(has_ratio, knots, 1))) - np.log(np.abs(np.where(has_ratio, inner, 1))))
    features = {
        "intercept": 1,
        "width": np.tanh(log_width / 2),
        "axes": np.log(len(old["usual"])),
        "ratio": np.tanh(log_ratio / (2 + 4 * end["log_spacing"])),
        "ties": end["ties"],
        "sign": is_column & (side < 0) & (knots > 0) & (inner <= 0),
        "relation": not is_column,
        "company": -old["usual"][axis] * is_column,
        "crowding": old["crowding"][axis],
        "plain": old["plain"],
        "plain_width": old["plain"] * np.clip(log_width, -3, 10),
    }
    heights = sum(weights[name] * feature for name, feature in features.items())
    onset = np.minimum(4 * np.exp(log_width), 1) * ~(skips_next & (knots == inner + 1))
    curve = _curve(axis, side, d, knots, _log_odds(onset * np.logaddexp(0, heights)))
    curve.weights[RANK] = weights["rank"]
    curve.weights[[COMPANY, CODE, ZERO, FRACTION]] = [
        is_column * weights[name] for name in ("company", "code", "zero", "fraction")
    ]
    return curve._replace(step=float(is_column and end["is_whole"]))


def _in_minority(axis: int, log_odds: float, size: int) -> Curve:
    """The hazard was in proportion to the row's membership, from 1% on."""
    knots = np.linspace(-np.log(99), 20, size)
    return Curve(axis, 1.0, -1, 0.0, knots, _log_odds(expit(knots) * np.logaddexp(0, log_odds)), np.zeros(N_COVARIATES))


def row_odds_of(old: Fields) -> Tagged:
    d = len(old["normal_scores"].fields["knots"])
    n_relations = len(old["relations"])
    gaps = old["gaps"].fields
    ends = old["ends"].fields
    minorities = old["minorities"] and old["minorities"].fields
    size = int(np.clip(TOTAL_KNOTS // (3 * len(ends["axis"]) + 1), 24, 8000))
    curves = [
        _across_gaps(old, int(axis), side, d, size)
        for axis, side in np.unique(np.c_[gaps["axis"], gaps["side"]], axis=0)
    ]
    curves += [
        _past_end(old, {name: part[k] for name, part in ends.items()}, d, size) for k in range(len(ends["axis"]))
    ]
    if minorities:
        curves += [_in_minority(3 * d + n_relations + m, odds, size) for m, odds in enumerate(minorities["log_odds"])]
    axes = {
        "normal_scores": old["normal_scores"],
        "partners": np.full(d, -1),
        "signs": np.zeros(d),
        "relations": old["relations"],
        "modelled": np.arange(d if minorities else 0),
        "mixture": minorities and minorities["mixture"],
        "contrasts": np.where(minorities["members"].T, 1, -1) if minorities else np.empty((0, 0), int),
    }
    joined = {
        "axes": np.array([curve.axis for curve in curves], int),
        "sides": np.array([curve.side for curve in curves], float),
        "columns": np.array([curve.column for curve in curves], int),
        "steps": np.array([curve.step for curve in curves], float),
        "starts": np.cumsum([0, *(len(curve.knots) for curve in curves)]),
        "knots": np.concatenate([[], *(curve.knots for curve in curves)]),
        "heights": np.concatenate([[], *(curve.heights for curve in curves)]),
        "weights": np.reshape([curve.weights for curve in curves], (-1, N_COVARIATES)),
    }
    # Format 2 took the log of a row's rank after reading it off the grid, so a finer grid keeps that.
    coarse = old["grid"]
    grid = np.interp(np.arange(0, len(coarse) - 0.99, 1 / 64), np.arange(len(coarse)), coarse)
    first_odds = old["odds"] + 0.02 * np.arcsinh((coarse - coarse[0]) / old["unit"])
    fields = {
        "grid": grid,
        "odds": np.interp(grid, coarse, old["odds"]),
        "ranks": -np.log(1.02 - np.interp(grid, coarse, old["ranks"])),
        "unit": old["unit"],
        "axes": Tagged("axes", axes),
        "curves": Tagged("curves", joined),
        "cell_curves": None,
        "scale": np.array([first_odds, coarse] if old["keeps_scale"] else [[-1e3, 1e9]] * 2),
        "keeps_scale": old["keeps_scale"],
    }
    return Tagged("row_odds", fields)
