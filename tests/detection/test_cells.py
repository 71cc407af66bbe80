import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from bayesad import Detector
from tests.support import correlated, measurements, with_wrong_cells


def f1(flags, truth):
    return 2 * np.sum(flags & truth) / (flags.sum() + truth.sum())


@pytest.mark.parametrize("kind", ["gaussian", "correlated", "log-normal"])
def test_wrong_cells_are_found_about_as_well_as_by_the_true_marginals(kind, rng):
    values, truth = with_wrong_cells(rng, 600, 8, kind, "shifted")
    cells = Detector().fit(values).assess().cells.to_numpy()
    z = 2 * (np.log(values) - 3) if kind == "log-normal" else values
    assert f1(cells >= 0.5, truth) >= f1(z**2 > chi2.ppf(0.99, 1), truth)
    assert cells.sum() == pytest.approx(truth.sum(), rel=0.2)


def test_cells_mean_what_they_say_when_a_third_of_the_rows_have_a_wrong_one(rng):
    tables = [with_wrong_cells(rng, 400, 10, "gaussian", error) for error in ["replaced", "shifted", "wide"] * 2]
    stated = np.concatenate([Detector().fit(values).assess().cells.to_numpy() for values, _ in tables])
    truth = np.concatenate([truth for _, truth in tables])
    is_doubtful = (stated > 0.2) & (stated < 0.8)
    assert truth[is_doubtful].mean() == pytest.approx(stated[is_doubtful].mean(), abs=0.2)


def test_a_huge_value_among_tiny_ones_leaves_every_cell_a_probability(rng):
    table = pd.DataFrame({"tiny": rng.lognormal(size=300) * 1e-200, "other": rng.normal(size=300)})
    table.loc[0, "tiny"] = 1e140
    cells = Detector(clean=True).fit(table[1:]).assess(table).cells
    assert cells.notna().all().all() and cells.loc[0, "tiny"] > 0.5


def test_a_batch_has_its_own_rate_of_wrong_cells(rng):
    values, truth = with_wrong_cells(rng, 1500, 6, "correlated", "replaced")
    is_good = ~truth[:800].any(axis=1)
    cells = Detector(clean=True).fit(values[:800][is_good]).assess(values[800:]).cells
    assert f1(cells.to_numpy() >= 0.5, truth[800:]) > 0.95


def test_spikes_and_heavy_tails_are_not_wrong_cells(rng):
    table = pd.DataFrame(rng.standard_t(3, (1000, 3))).add_prefix("t")
    table = table.assign(count=rng.poisson(0.1, 1000), claim=(rng.random(1000) < 0.1) * rng.lognormal(size=1000))
    assert (Detector().fit(table).assess().cells >= 0.5).sum().sum() <= 3


def test_two_cells_that_disagree_share_the_blame(rng):
    table = correlated(rng, 500, 2, r=0.98)
    table.loc[0] = [1.2, -1.2]
    first = Detector().fit(table).assess().cells.loc[0]
    assert first.between(0.3, 0.7).all()


def test_cells_are_laid_out_like_the_input_and_slips_are_named(rng):
    table = (measurements(rng, 300, 4) * [1, 3, 9, 2]).round(1)[list("dbca")].set_axis(range(1000, 1300))
    table.insert(0, "id", [f"r{row}" for row in range(300)])
    table.loc[1000, "a"] *= 10
    table.loc[1001, "c"] /= 18
    table.loc[1002, ["b", "c"]] = table.loc[1002, ["c", "b"]].tolist()
    table.loc[1003, "d"] = np.nan
    found = Detector().fit(table).assess()
    cells = found.cells
    reasons = found.table["reason"]
    assert cells.index.equals(table.index) and cells.columns.tolist() == list("dbca") and np.isnan(cells.loc[1003, "d"])
    wrong = cells.stack()[lambda chances: chances >= 0.5]
    assert set(wrong.index) == {(1000, "a"), (1001, "c"), (1002, "b"), (1002, "c")}
    assert "a may be 10 times too large, as from a slipped decimal point" in reasons[1000]
    assert "c may be 18 times too small, as from another unit" in reasons[1001]
    assert "b and c may be exchanged" in reasons[1002]
