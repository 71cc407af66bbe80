"""Real columns have spikes, counts, long tails and exact relations. Errors in them are found, and they are not."""

import numpy as np
import pandas as pd
import pytest

from bayesad import Detector
from tests.support import measurements, shared_table


def flagged(found):
    return np.flatnonzero(found.table["flag"]).tolist()


TWOS_ARE_FLAGGED = pytest.mark.xfail(strict=True, reason="the six counts of 2 are just above even odds")


@pytest.mark.parametrize("others", [0, pytest.param(3, marks=TWOS_ARE_FLAGGED)])
def test_sparse_counts_are_normal_and_a_large_one_is_not(others, rng):
    table = measurements(rng, 1000, others).assign(count=rng.poisson(0.1, 1000))
    assert len(flagged(Detector().fit(table).assess())) <= 2
    table.loc[7, "count"] = 12
    assert flagged(Detector().fit(table).assess()) == [7]


def test_the_p_value_of_a_count_is_its_tail_probability(rng):
    found = Detector().fit(rng.poisson(0.1, (1000, 1))).assess([[1]])
    assert found.table["p_value"].item() == pytest.approx(1 - np.exp(-0.1), abs=0.025)


def test_a_spike_beside_a_spread_is_normal(rng):
    table = measurements(rng, 1000, 2).assign(dose=np.where(rng.random(1000) < 0.9, 0, rng.gamma(4, 10, 1000)))
    assert len(flagged(Detector().fit(table).assess())) <= 2


def test_heavy_tails_in_small_tables_are_seldom_flagged(rng):
    tables = [rng.normal(size=(300, 3)) / np.sqrt(rng.chisquare(4, (300, 1)) / 4) for _ in range(12)]
    assert np.mean([Detector().fit(table).assess().table["flag"] for table in tables]) < 0.005


@pytest.mark.parametrize(("n", "usual", "odd", "count"), [(200, 5, 9999, 2), (200, 5, 9999, 3), (100, 4, 90, 5)])
@pytest.mark.parametrize("others", [0, 2])
def test_the_exceptions_of_an_almost_constant_column_are_flagged_together(n, usual, odd, count, others, rng):
    table = measurements(rng, n, others).assign(setting=np.where(np.arange(n) < count, odd, usual))
    assert flagged(Detector().fit(table).assess()) == list(range(count))


def test_a_common_code_is_named_and_set_aside(rng):
    table = measurements(rng)
    table.loc[:29, "b"] = -999
    table.loc[50, "b"] = 100
    found = Detector().fit(table).assess()
    assert flagged(found) == [50] and "b is -999 in 30 rows" in repr(found)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_broken_sum_is_flagged_and_named(noise, rng):
    table = measurements(rng)
    table["total"] = table.sum(axis=1) + noise * rng.normal(size=200) + (table.index == 9)
    found = Detector().fit(table).assess()
    assert flagged(found) == [9] and found.table["reason"][9].endswith("as total = a + b + c")


def test_a_broken_product_is_named(rng):
    table = pd.DataFrame({"height": rng.normal(1.7, 0.1, 300), "weight": rng.lognormal(4.3, 0.2, 300)})
    table["bmi"] = (table["weight"] / table["height"] ** 2).round(1) + 2 * (table.index == 9)
    found = Detector().fit(table).assess()
    assert flagged(found) == [9] and "height^2" in found.table["reason"][9]


def test_a_broken_relation_between_categories_is_named(rng):
    city = pd.Series(rng.choice(["Lyon", "Nice", "Graz", "Linz"], 300))
    table = measurements(rng, 300).assign(city=city, land=np.where(city.isin(["Lyon", "Nice"]), "France", "Austria"))
    table.loc[9, ["city", "land"]] = "Lyon", "Austria"
    found = Detector().fit(table).assess()
    assert (
        found.table["probability"][9] > 0.9
        and found.table["reason"][9] == "land Austria, expected France given city Lyon"
    )


def test_a_gross_error_among_five_rows(rng):
    assert flagged(Detector().fit(np.r_[rng.normal(10, 1, 4), 1000][:, None]).assess()) == [4]


def test_one_wild_value_moves_no_other_row(rng):
    table = measurements(rng)
    table.loc[3, "a"] = 1e20
    assert flagged(Detector().fit(table).assess()) == [3]


@pytest.mark.parametrize("seed", range(3))
def test_errors_in_a_small_regression_do_not_hide(seed):
    hills = shared_table("regression/hills.csv")
    phones = shared_table("regression/phones.csv")
    races = Detector(context=["dist", "climb"], random_state=seed).fit(hills).assess().table
    years = phones["year"][Detector(context=["year"], random_state=seed).fit(phones).assess().table["flag"]]
    assert hills.iloc[races["probability"].idxmax(), 0] == "Knock Hill" and races["probability"].max() >= 0.5
    assert set(range(64, 70)) <= set(years) and years.min() >= 63


@pytest.mark.parametrize("seed", range(3))
def test_the_lowest_value_of_a_skewed_count_is_no_cluster_of_anomalies(seed):
    stays = 1 + np.random.default_rng(seed).negative_binomial(1.5, 0.23, 1500)
    probabilities = Detector().fit(pd.DataFrame({"days": stays})).assess().table["probability"]
    assert probabilities[stays == 1].max() < 0.1
