import numpy as np
import pandas as pd
import pytest

from bayesad import InputError, reference_intervals
from tests.benchmarks.intervals import by_age_and_sex, hcv, limits, true_centile
from tests.support import shared_path

TRUTH = np.exp(3 + 0.4 * np.array([-1.96, 1.96]))


def routine(rng, n=5000):
    return np.where(rng.random(n) < 0.2, rng.lognormal(4.6, 0.45, n), rng.lognormal(3, 0.4, n))


def limits_of(table, **options):
    return reference_intervals(table, **options).table[["lower", "upper"]].to_numpy()[0]


def test_the_limits_are_the_healthy_ones_and_the_share_is_that_of_the_ill(rng):
    row = reference_intervals({"ALT": routine(rng)}).table.loc["ALT"]
    np.testing.assert_allclose(row[["lower", "upper"]], TRUTH, rtol=0.05)
    assert row["upper_low"] < TRUTH[1] < row["upper_high"] and row["pathological"] == pytest.approx(0.2, abs=0.03)


def test_a_lower_limit_is_found_below_a_detection_limit_and_through_coarse_rounding(rng):
    values = routine(rng)
    censored = np.where(values < 14, "<14", values.round(1).astype(str))
    np.testing.assert_allclose(limits_of({"ALT": censored}), TRUTH, rtol=0.08)
    np.testing.assert_allclose(limits_of({"ALT": (values / 5).round() * 5}), TRUTH, rtol=0.08)


def test_the_ill_who_are_tested_often_count_once(rng):
    values = routine(rng, 3000)
    patient = np.repeat(np.arange(3000), np.where(values > 45, 12, 1))
    found = reference_intervals(pd.DataFrame({"patient": patient, "ALT": values[patient]}))
    assert found.table.loc["ALT", "results"] == 3000 and "last result of each patient" in found.findings[0]
    np.testing.assert_allclose(found.table[["lower", "upper"]].iloc[0], TRUTH, rtol=0.07)


def test_a_long_table_gives_what_the_wide_one_does(rng):
    wide = pd.DataFrame({"ALT": routine(rng, 600).round(1), "Na": rng.normal(140, 2, 600).round()})
    long = wide.melt(var_name="test")
    pd.testing.assert_frame_equal(reference_intervals(long).table, reference_intervals(wide).table)


def test_a_context_is_used_only_where_it_matters(rng):
    found = reference_intervals(by_age_and_sex(rng, 5000), context=["Age", "Sex"])
    assert [fitted.context for fitted in found.fits.values()] == [["Age", "Sex"], ["Sex"], []]
    patients = pd.DataFrame({"Age": [30, 80], "Sex": ["f", "m"]})
    np.testing.assert_allclose(found.at("both", patients)["upper"], true_centile("both", patients, 1.96), rtol=0.08)


@pytest.mark.slow
def test_simulated_analytes_have_half_the_error_of_tukeys_fences():
    figures = limits(16, ["lognormal"])
    for side in "lower", "upper":
        assert figures[f"lognormal, {side}, median error"] < min(0.05, figures[f"lognormal, {side}, Tukey's"] / 2)
        assert figures[f"lognormal, {side}, covered"] > 0.7


def test_hcv_without_its_labels_gives_about_the_donors_percentiles():
    assert hcv(shared_path("medical").parent)["median difference"] < 0.08


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"ALT": np.arange(50.0) ** 1.5}, "needs at least 120"),
        ({"ALT": [1.0, 2.0] * 100}, "too few different values"),
        ({"ALT": ["<5"] * 150 + list(map(str, range(6, 56)))}, "detection limit"),
        ({"ward": ["a", "b"] * 100}, "no column of results"),
    ],
)
def test_bad_input_is_refused_with_its_cause(table, message):
    with pytest.raises(InputError, match=message):
        reference_intervals(table)
