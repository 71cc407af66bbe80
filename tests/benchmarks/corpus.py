"""Draws from the prior as examples for the network. The held-out third of each collection is never read."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesad import InputError
from bayesad.pipeline.calibration import MIN_ROWS
from bayesad.pipeline.expectations import Explainer
from bayesad.posterior.amortised.axes import Rows
from bayesad.posterior.amortised.curves import N_COVARIATES, Curves
from bayesad.posterior.amortised.evidence import ScoreTail, gather_evidence
from bayesad.posterior.amortised.simulator import draw_real, draw_simulated
from bayesad.scorers.crossfit import CrossFittedScorer
from bayesad.scorers.methods import resolve
from bayesad.scorers.mixtures import fit_mixture_ensemble
from bayesad.tables.layout import Layout
from bayesad.tables.roles import GivenRoles
from bayesad.tables.structure import Shaping
from tests.benchmarks.trials import labelled_table, tables_in

N_DRAWS = 34_000
# Two kinds of large table are too rare among those draws to be learnt well, so these seeds simulate more of each.
RARE_KINDS = {
    range(39_700, 40_400): lambda drawn: drawn.law == "one irregular" and 2 < drawn.table["x0"].nunique() < 8,
    range(40_550, 41_050): lambda drawn: drawn.fault == "error" and drawn.is_anomaly.sum() < 4,
}
RARE_ROWS = {(200, 2500): 1}
# Where F0 comes from.
SOURCES = {"simulated": 0.72, "named": 0.155, "oddbench": 0.115, "tabular": 0.01}
# This share of tables is also judged by one method's score alone.
ALONE = 0.3
METHODS = ["hotelling", "mahalanobis", "knn", "knn", "pca", "kde"]
N_NORMAL_ROWS = 24
N_ANOMALIES = 10
MAX_VISITS = 600


@cache
def _paths(data, source):
    return tables_in(data / source, "fitting")


def draw(data, seed):
    """The name of the table that F0 is from, and the draw."""
    rng = np.random.default_rng([0, seed])
    if seed >= N_DRAWS:
        is_of_kind = next(test for seeds, test in RARE_KINDS.items() if seed in seeds)
        while not is_of_kind(drawn := draw_simulated(rng, RARE_ROWS)):
            pass
        return "simulated", drawn
    source = rng.choice(list(SOURCES), p=list(SOURCES.values()))
    if source == "simulated":
        return source, draw_simulated(rng)
    path = rng.choice(_paths(data, source))
    table = (pd.read_parquet(path),) if source == "named" else labelled_table(path, rng)
    return f"{source}/{path.stem}", draw_real(rng, *table)


class Judged(NamedTuple):
    """A table's evidence, and its scores by the default method and perhaps by another."""

    evidence: object
    scores: np.ndarray
    other_scores: np.ndarray | None
    is_kept: np.ndarray
    columns: tuple


def judge(table, context, rng, alone=ALONE):
    layout = Layout.shaped(table, Shaping(GivenRoles.read(table.columns, context, (), None)), True, find_codes=True)
    cells, values = layout.encode(table)
    is_kept = ~cells.is_blank()
    if is_kept.sum() < MIN_ROWS:
        raise InputError("Too few rows have a cell.")
    cells = cells[is_kept]
    values = values[is_kept]
    adjusted = Explainer.fit(cells, values, False, rng).adjusted(cells)[0] if context else cells
    evidence = gather_evidence(Rows(cells, adjusted, values), layout.judged.one_sided, rng)

    def cross_fitted(method):
        return CrossFittedScorer.fit(resolve(method), layout.judged, cells, False, rng, 1)[1]

    # Beside the mixtures, a score counts little more than by its rank, so one fit can stand for the five folds.
    scores = fit_mixture_ensemble(adjusted, False, rng).score(adjusted) if evidence.mixtures else cross_fitted("auto")
    other_scores = None
    if rng.random() < alone:
        other_scores = scores if rng.random() < 0.6 or len(cells) > 1000 else cross_fitted(rng.choice(METHODS))
    return Judged(evidence, scores, other_scores, is_kept, layout.judged.coordinates)


def judged_draw(data, seed):
    """A draw's source, the draw and its evidence, or None if a Detector would refuse the table."""
    with warnings.catch_warnings(action="ignore"):
        source, drawn = draw(data, seed)
        try:
            return source, drawn, judge(drawn.table, drawn.context, np.random.default_rng([1, seed]))
        except InputError:
            return None


def _visits(evidence, score_tail, scores):
    """The row, tail, nearest knot and covariates of each time that a row is in a tail."""
    tails = evidence.tails
    listed = evidence.listed
    is_knot = evidence.is_tail & (np.diff(tails.knots, axis=1, prepend=np.inf) < 0)
    used = np.flatnonzero(is_knot.sum(axis=1) > 1)
    places = [np.flatnonzero(is_knot[tail])[::-1] for tail in used]
    knots = [tails.knots[tail, place] for tail, place in zip(used, places, strict=True)]
    for rising in knots:
        rising[0] = np.nextafter(rising[0], -np.inf)
    curves = Curves(
        *(part[used] for part in (listed.axes, listed.sides, listed.columns, listed.steps)),
        np.cumsum([0, *map(len, places)]),
        np.concatenate([[], *knots]),
        np.arange(sum(map(len, places)), dtype=float),
        np.zeros((len(used), N_COVARIATES)),
    )
    ranks = np.interp(scores, score_tail.grid, score_tail.ranks)
    rows, visited, heights, explained, covariates = curves.visits(evidence.coordinates, ranks, keeps_covariates=True)
    nearest = np.concatenate([[], *places]).astype(int)[np.round(heights).astype(int)]
    return rows, used[visited], nearest, np.c_[covariates, explained]


def _sampled_rows(importance, truth, most, rng):
    """Some rows and their weights. Those that might be taken for anomalies are the likeliest to be drawn."""
    chances = np.zeros(len(truth))
    for is_part, count in (~truth, N_NORMAL_ROWS), (truth, N_ANOMALIES):
        part = importance[is_part] if count == N_NORMAL_ROWS else np.ones(is_part.sum())
        scale = most * count / max(part.sum(), 1e-9)
        for _ in range(5):
            scale *= most * count / max(np.minimum(scale * part, 1).sum(), 1e-9)
        chances[is_part] = np.minimum(scale * part, 1)
    rows = np.flatnonzero(rng.random(len(truth)) < chances)
    return rows, 1 / chances[rows]


def example(evidence, scores, is_alone, truth, is_wrong, rng):
    """What training needs of one table: some rows, their visits to tails, and the statistics of those."""
    score_tail = ScoreTail.of(scores, evidence, is_alone)
    n = len(truth)
    n_tails = len(evidence.is_tail)
    nearest = np.round(np.interp(scores, score_tail.grid, np.arange(len(score_tail.grid)))).astype(int)
    visits = np.arange(n), np.full(n, n_tails), score_tail.distinct[nearest], np.zeros((n, N_COVARIATES + 1))
    if not is_alone:
        visits = [np.concatenate(pair) for pair in zip(visits, _visits(evidence, score_tail, scores), strict=True)]
    rows, tails, knots, covariates = visits

    def at_knots(of_others, of_score, tails, knots):
        is_score = tails == n_tails
        found = np.empty(len(tails), np.float32)
        found[is_score] = of_score[0, knots[is_score]]
        found[~is_score] = of_others[tails[~is_score], knots[~is_score]]
        return found

    counts, widths = (
        at_knots(getattr(evidence.tails, name), getattr(score_tail.tails, name), tails, knots)
        for name in ("counts", "widths")
    )
    importance = np.full(n, 1 / n)
    np.maximum.at(importance, rows, np.exp(1.5 * widths.clip(0, 2)) / np.maximum(counts, 1))
    chosen, weights = _sampled_rows(importance, truth, min(1, MAX_VISITS / 50 / (len(rows) / n)), rng)
    is_chosen = np.isin(rows, chosen)
    rows, tails, knots, covariates = (part[is_chosen] for part in visits)
    pairs, knot_of_visit = np.unique(np.c_[tails, knots], axis=0, return_inverse=True)
    used, tail_of_knot = np.unique(pairs[:, 0], return_inverse=True)
    columns = np.r_[evidence.listed.columns, -1][tails]
    is_cell = (columns >= 0) & truth[rows] & (is_wrong is not None)
    cells, cell_of_visit = np.unique(np.c_[rows, columns][is_cell], axis=0, return_inverse=True)
    cell_numbers = np.full(len(rows), -1)
    cell_numbers[is_cell] = cell_of_visit
    by_knot = {
        name: at_knots(part, score_tail.tails.by_knot[name], *pairs.T) for name, part in evidence.tails.by_knot.items()
    }
    by_tail = {
        name: np.r_[evidence.tails.by_tail.get(name, np.zeros((n_tails, 1)))[:, 0], part[0]][used]
        for name, part in score_tail.tails.by_tail.items()
    }
    return {
        "by_table": evidence.by_table,
        "by_tail": np.array(list(by_tail.values()), np.float32).T,
        "by_knot": np.array(list(by_knot.values()), np.float16).T,
        "names": (tuple(by_tail), tuple(by_knot)),
        "tail_of_knot": tail_of_knot,
        "knot_of_visit": knot_of_visit,
        "row_of_visit": np.searchsorted(chosen, rows),
        "cell_of_visit": cell_numbers,
        "covariates": covariates.astype(np.float16),
        "truth": truth[chosen],
        "weights": weights / n,
        "row_of_cell": np.searchsorted(chosen, cells[:, 0]),
        "is_wrong": is_wrong[tuple(cells.T)] if len(cells) else np.zeros(0, bool),
        "n_rows": n,
        "is_alone": is_alone,
    }


def examples_of(data, seed):
    if not (found := judged_draw(data, seed)):
        return []
    source, drawn, judged = found
    rng = np.random.default_rng([2, seed])
    truth = drawn.is_anomaly[judged.is_kept]
    is_wrong = drawn.is_wrong
    if is_wrong is not None:
        is_wrong = is_wrong.reindex(columns=judged.columns, fill_value=False).to_numpy(bool)[judged.is_kept]
    both = (judged.scores, False), (judged.other_scores, True)
    return [
        example(judged.evidence, scores, is_alone, truth, is_wrong, rng)
        | {"source": source, "law": drawn.law, "fault": drawn.fault}
        for scores, is_alone in both
        if scores is not None
    ]
