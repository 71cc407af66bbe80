"""The recording errors that would explain wrong cells: a factor, or an exchange with another cell of the row.

Bayes' rule sets each against the other errors. A logistic regression then allows for the errors and the heavy tails
that the model lacks. tests/benchmarks/proofreading.py fits its weights to real tables with planted errors.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesad.posterior.cells.model import CellModel, Measured, Verdicts
from bayesad.posterior.cells.slips import FACTORS
from bayesad.posterior.constants import fitted_constants
from bayesad.stats.two_groups import log_odds
from bayesad.tables.kinds.missing_codes import is_code
from bayesad.tables.panel.entries import Entries

# A cause is named, and a value suggested, only if it is this probable for a wrong cell.
NAMED = 0.8
# A cause is sought for a cell that is this many deviations out.
FAR = 3.0
# An exchange is sought among a row's oddest cells, and may leave each at most the second number of deviations out.
EXCHANGES = (4, 4.0)


def _candidates(
    cell: np.ndarray, suggested: np.ndarray, factor: object, partner: object, **features: object
) -> pd.DataFrame:
    described = {"cell": cell, "suggested": suggested, "factor": factor, "partner": partner, "intercept": 1.0}
    return pd.DataFrame(described | features)


def _bounded(odds: np.ndarray) -> np.ndarray:
    return np.arcsinh(np.clip(odds, -30, 30))


def _digits_agree(entries: Entries, factors: np.ndarray) -> np.ndarray:
    """Return 1 where a value's digits are those of a slipped decimal point, -1 where they are not, and otherwise 0.

    Ten times a rounded value is rounder than its column, and a tenth of one is mostly finer.
    """
    scaling = entries.scaling
    steps = (scaling.step * scaling.unit * scaling.bent_scale * ~scaling.is_constant)[entries.series]
    grids = 10 ** np.floor(np.log10(np.where(steps > 0, steps, 1)) + 0.3)
    multiples = np.array([entries.value, entries.value / factors]) / grids
    is_written_on_grid, is_meant_on_grid = np.abs(multiples - multiples.round()) < 1e-4
    is_told = (steps > 0) & (np.log10(factors).round(6) % 1 == 0) & ((factors > 1) | ~is_written_on_grid)
    return is_told * np.where(is_meant_on_grid, 1.0, -1.0)


def factor_candidates(model: CellModel, entries: Entries, verdicts: Verdicts) -> pd.DataFrame:
    """Return the likeliest factor for each far cell, with the regression's features."""
    departures = (entries.standard - verdicts.centre) / verdicts.deviation
    cells = np.flatnonzero((np.abs(departures) > FAR) & (entries.value != 0))
    far = entries[cells]
    centre, deviation = model.moments[:, far.series]
    wild = model.slips.wild_density((far.standard - centre) / deviation) / deviation
    chances = model.slips.factor_chances(far, verdicts.centre[cells], verdicts.deviation[cells], wild)
    factors = FACTORS[chances.argmax(axis=0)]
    if_corrected = (far.forward(far.value / factors) - verdicts.centre[cells]) / verdicts.deviation[cells]
    # A match says more where the expected range is narrow beside the value itself.
    suggested = far.value / factors
    width = verdicts.deviation[cells] * far.stretch * np.exp(-far.log_jacobian(suggested)) / np.abs(suggested)
    n_far = entries.sum_by_row(verdicts.by_itself > 0)[far.row] - (verdicts.by_itself[cells] > 0)
    return _candidates(
        cells,
        suggested,
        factors,
        partner=-1,
        by_bayes=_bounded(log_odds(chances.max(axis=0))),
        is_wrong=_bounded(verdicts.by_itself[cells]),
        departure=np.log(np.minimum(np.abs(departures[cells]), 100)),
        misfit=np.minimum(np.abs(if_corrected), 6),
        log_width=np.log(np.clip(width, 0.01, 1)),
        digits_agree=_digits_agree(far, factors),
        other_wrong_cells=np.minimum(n_far, 2),
        is_code=1.0 * is_code(far.value),
    )


def _log_densities(model: CellModel, entries: Entries, usual: np.ndarray, has_history: np.ndarray) -> np.ndarray:
    """Return each row's log density in its own units, given the (2, N) centres and deviations of its cells."""
    densities = entries.sum_by_row(entries.log_jacobian(entries.value))
    for view, is_used in (model.population, ~has_history), (model.within, has_history):
        if view and is_used.any():
            numbers = Measured.of(entries[is_used], model.moments, model.slips)
            terms = view.log_densities(numbers.residuals(*usual[:, is_used][:, numbers.places]))
            densities += numbers.entries.sum_by_row(terms)
    return densities


def exchange_candidates(model: CellModel, entries: Entries, verdicts: Verdicts) -> pd.DataFrame:
    """Return the pairs of cells that may be exchanged, with the regression's features.

    Each cell of such a pair misleads what is expected of the rest of its row, so the whole row is judged both ways.
    """
    most, reach = EXCHANGES
    has_history = entries.sum_by_row(verdicts.n_others * ~np.isnan(entries.value))[entries.row] > 0
    usual = np.where(has_history, [verdicts.usual_centre, verdicts.usual_deviation], model.moments[:, entries.series])
    sizes = np.fmax(
        np.abs(entries.standard - usual[0]) / usual[1], np.abs(entries.standard - verdicts.centre) / verdicts.deviation
    )
    numbers = pd.DataFrame({"row": entries.row, "cell": np.arange(len(entries)), "size": sizes}).dropna()
    oddest = numbers[numbers["size"] > FAR / 2].sort_values("size").groupby("row").tail(most)
    pairs = oddest[oddest["size"] > FAR].merge(oddest, on="row").query("size_x > size_y")
    cells, others = pairs[["cell_x", "cell_y"]].to_numpy(int).T

    def misfits(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        return np.abs(entries[target].forward(entries.value[source]) - usual[0, target]) / usual[1, target]

    misfit = np.maximum(misfits(cells, others), misfits(others, cells))
    is_possible = (misfit < reach) & (entries.value[cells] != entries.value[others])
    cells, others, misfit = (part[is_possible] for part in (cells, others, misfit))
    members = pd.DataFrame({"row": entries.row[cells], "pair": np.arange(len(cells))}).merge(numbers, on="row")
    pair, member = members[["pair", "cell"]].to_numpy(int).T
    source = np.select([member == cells[pair], member == others[pair]], [others[pair], cells[pair]], member)
    occasions = entries.occasions.of_rows(entries.row[cells])
    exchanged = replace(entries[member], row=pair, value=entries.value[source], occasions=occasions)
    after = _log_densities(model, exchanged, usual[:, member], has_history[member])
    # A row with several such pairs is judged only once as it was written.
    once = np.unique(member)
    before = _log_densities(model, entries[once], usual[:, once], has_history[once])[entries.row[cells]]
    return _candidates(
        cells,
        entries.value[others],
        factor=1.0,
        partner=others,
        by_bayes=np.clip(np.nan_to_num(after - before), 0, 25) / 10,
        misfit=misfit,
        lesser_departure=np.log(np.minimum(sizes[others], 30)),
        log_cells=np.log(np.bincount(pair, minlength=len(cells))),
    )


def likely_causes(model: CellModel, entries: Entries, verdicts: Verdicts) -> pd.DataFrame:
    """Return the causes that are probably right, indexed by the cell's position among the entries.

    Each has its `probability`, the `suggested` value, and the `factor`, or the `partner` of an exchange.
    """
    found = []
    for kind, candidates_of in ("factor", factor_candidates), ("exchange", exchange_candidates):
        candidates = candidates_of(model, entries, verdicts)
        weights = pd.Series(fitted_constants("cells/causes")[kind])
        found.append(candidates.assign(probability=expit(candidates[weights.index].to_numpy(float) @ weights)))
    factors, exchanges = found
    exchanges = exchanges.sort_values("probability", ascending=False)
    exchanges = exchanges[~pd.Index(entries.row[exchanges["cell"]]).duplicated()]
    cells = exchanges["cell"].to_numpy()
    mirrored = exchanges.assign(cell=exchanges["partner"], partner=cells, suggested=entries.value[cells])
    exchanges = pd.concat([exchanges, mirrored])
    # A factor and an exchange cannot both be the cause.
    factors["probability"] *= (
        1 - exchanges.set_index("cell")["probability"].reindex(factors["cell"], fill_value=0).to_numpy()
    )
    causes = pd.concat([exchanges, factors])[["cell", "probability", "suggested", "factor", "partner"]]
    return causes[causes["probability"] > NAMED].set_index("cell")
