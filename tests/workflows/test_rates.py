import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesad import InputError, compare_rates
from tests.benchmarks.rates import providers, simulated_stays
from tests.support import shared_table


def hospitals(rng, n=30):
    sizes = rng.integers(300, 2000, n)
    return pd.DataFrame({"hospital": range(n), "deaths": rng.binomial(sizes, 0.05), "stays": sizes})


def test_145_deaths_in_1500_stays_are_out_of_line_among_hospitals_at_five_percent(rng):
    table = hospitals(rng)
    table.loc[7, ["deaths", "stays"]] = 145, 1500
    rates = compare_rates(table, "deaths", "hospital", trials="stays")
    assert rates.table.loc[7, "probability"] > 0.95 and rates.table["probability"].drop(7).max() < 0.3
    assert rates.table.loc[7, "lower"] < 145 / rates.table.loc[7, "expected"] < rates.table.loc[7, "upper"]
    assert rates.verdict == "By hospital: 1 of 30 is probably out of line (7)."


def test_tripled_mortality_is_found_and_older_patients_are_not_blamed(rng):
    hospital = rng.integers(20, size=12_000)
    age = rng.normal(65 + 14 * (hospital == 3), 9)
    risk = 0.04 * np.exp((age - 65) / 14) * np.where(hospital == 11, 3, 1)
    stays = pd.DataFrame({"hospital": hospital, "age": age, "died": np.where(rng.random(12_000) < risk, "Yes", "no")})
    adjusted = compare_rates(stays, "died", "hospital", context=["age"]).table
    assert adjusted.loc[11, "probability"] > 0.95 and adjusted.loc[3, "probability"] < 0.1
    assert adjusted["expected"].sum() == pytest.approx(adjusted["observed"].sum())
    assert compare_rates(stays, "died", "hospital").table.loc[3, "probability"] > 0.8


def test_patients_rows_and_their_totals_give_one_answer(rng):
    stays, _ = simulated_stays(rng, n_units=15)
    totals = stays.groupby("hospital")["died"].agg(deaths="sum", stays="size").reset_index()
    by_patient = compare_rates(stays, "died", "hospital").table
    pd.testing.assert_frame_equal(by_patient, compare_rates(totals, "deaths", "hospital", trials="stays").table)


def test_with_no_overdispersion_the_p_values_are_poissons(rng):
    wards = pd.DataFrame({"ward": range(3000), "days": rng.uniform(200, 900, 3000)})
    wards["falls"] = rng.poisson(wards["days"] / 100)
    table = compare_rates(wards, "falls", "ward", exposure="days").table
    law = stats.poisson(table["expected"])
    mid = law.sf(table["observed"]) + law.pmf(table["observed"]) / 2
    np.testing.assert_allclose(table["p_value"], 2 * np.minimum(mid, 1 - mid), atol=0.04)


@pytest.mark.slow
def test_simulated_providers_are_calibrated_and_better_sorted_than_by_a_funnel():
    figures = providers(40)
    assert figures["ordinary units flagged"] < 0.01 and figures["gap"] < 0.1
    assert figures["intervals that cover"] == pytest.approx(0.9, abs=0.04)
    assert figures["outliers found"] > max(figures["found by the plain funnel"], figures["found by the widened funnel"])


def test_medpar_has_no_hospital_out_of_line():
    table = compare_rates(shared_table("medical/medpar.csv"), "died", "provnum", context=["age80", "type"]).table
    assert (len(table), table["observed"].sum()) == (54, 513) and table["probability"].max() < 0.5


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"deaths": 5000}, {"trials": "stays"}, "above their denominator"),
        ({}, {}, "not 0 or 1"),
        ({"hospital": "A"}, {"trials": "stays"}, "two or more units"),
        ({"deaths": -1}, {"trials": "stays"}, "negative"),
        ({"deaths": 0.3}, {"exposure": "stays"}, "not a whole number"),
        ({"deaths": "maybe"}, {}, "neither a number nor yes or no"),
        ({"deaths": 0}, {"trials": "stays"}, "same outcome"),
        ({}, {"trials": "stays", "exposure": "stays"}, "not both"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, options, message, rng):
    with pytest.raises(InputError, match=message):
        compare_rates(hospitals(rng).assign(**change), "deaths", "hospital", **options)
