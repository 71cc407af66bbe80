import numpy as np
import pytest
from scipy import stats

from bayesad import InputError
from bayesad.classical import HotellingT2, RobustDistance
from tests.support import correlated, shared_table


def test_boiler_matches_mason_and_young():
    boiler = shared_table("factory/boiler.csv")
    chart = HotellingT2(alpha=0.001).fit(boiler)
    t2 = chart.statistic(boiler)
    assert chart.phase1_limit_ == pytest.approx(17.41705, abs=1e-5)
    assert np.flatnonzero(t2 > chart.phase1_limit_).tolist() == [8]
    assert t2[8] == pytest.approx(17.575, abs=1e-3)


def test_subgroups_match_ryan():
    ryan = shared_table("factory/ryan.csv")
    chart = HotellingT2(alpha=1 - 0.9973**2).fit(ryan, subgroups="subgroup")
    t2 = chart.statistic(ryan)
    assert (chart.phase1_limit_, chart.phase2_limit_) == pytest.approx((11.03976, 12.20184), abs=1e-5)
    assert t2[t2 > chart.phase1_limit_].round(2).to_dict() == {10: 63.76, 20: 13.04}


def test_robust_distance_sees_what_t2_masks():
    hbk = shared_table("mixtures/hbk.csv")[["X1", "X2", "X3"]]
    robust = RobustDistance().fit(hbk)
    plain = HotellingT2(alpha=0.025, limit="chi2").fit(hbk)
    assert np.flatnonzero(robust.statistic(hbk) > robust.limit_).tolist() == list(range(14))
    assert np.flatnonzero(plain.statistic(hbk) > plain.phase1_limit_).tolist() == [11, 13]


def test_limits_for_twelve_rows(rng):
    rows = rng.normal(size=(12, 3))
    exact = HotellingT2().fit(rows)
    chi2 = HotellingT2(limit="chi2").fit(rows)
    assert (exact.phase2_limit_, chi2.phase2_limit_) == pytest.approx((27.77, 11.34), abs=0.01)
    assert exact.phase1_limit_ == pytest.approx(11**2 / 12 * stats.beta.ppf(0.99, 1.5, 4))


@pytest.mark.parametrize("size", [1, 3])
def test_exact_p_values_are_uniform_in_both_phases(rng, size):
    labels = None if size == 1 else np.repeat(np.arange(8), size)
    first = []
    second = []
    for _ in range(200):
        rows, new = rng.normal(size=(2, 8 * size, 3))
        chart = HotellingT2().fit(rows, subgroups=labels)
        first.append(chart.p_value(rows, labels, phase=1)[0])
        second.append(chart.p_value(new, labels)[0])
    assert min(stats.kstest(p_values, "uniform").pvalue for p_values in (first, second)) > 0.01


def test_a_row_with_an_empty_cell_is_judged_on_the_others(rng):
    rows = correlated(rng, 50, 3)
    new = correlated(rng, 5, 3)
    whole = HotellingT2().fit(rows)
    part = HotellingT2().fit(rows[["a", "c"]])
    np.testing.assert_allclose(whole.p_value(new.assign(b=np.nan)), part.p_value(new))
    np.testing.assert_allclose(whole.contributions(new)["b"], whole.statistic(new) - part.statistic(new))


def test_constant_and_copied_columns_change_nothing(rng):
    rows = correlated(rng, 40, 2)
    padded = rows.assign(copy=3 * rows["a"], gain=7.1)
    np.testing.assert_allclose(HotellingT2().fit(padded).p_value(padded), HotellingT2().fit(rows).p_value(rows))


def test_too_few_rows_and_uneven_subgroups_are_errors(rng):
    with pytest.raises(InputError, match="at least 52 rows for 50 columns"):
        HotellingT2().fit(rng.normal(size=(30, 50)))
    with pytest.raises(InputError, match="b has 2 rows and a has 4"):
        HotellingT2().fit(rng.normal(size=(6, 2)), subgroups=list("aaaabb"))
