"""Entries that were written wrongly get a probability, a cause and a suggested value."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesad import Detector, load
from bayesad.tables.quantities import read_typed
from tests.support import shared_table, simulated_visits

pytestmark = pytest.mark.filterwarnings("ignore::bayesad.DataWarning")


def people(rng, n=400):
    sex = rng.choice(["Female", "Male"], n)
    height = rng.normal(np.where(sex == "Male", 177, 164), 7)
    weight = 24 * (height / 100) ** 2 * rng.lognormal(0, 0.12, n)
    return pd.DataFrame({"sex": sex, "height": height.round(), "weight": weight.round(1)})


def visits(rng):
    table = simulated_visits(rng, 150, 8, 3)
    days = np.repeat(rng.integers(500, size=150), 8) + np.tile(16 * np.arange(8), 150) + rng.integers(-4, 5, 1200)
    return table.assign(date=table["date"] + pd.to_timedelta(days, "D"), visit=np.tile(np.arange(8), 150))


def test_reported_heights_are_flagged_with_their_units():
    table = shared_table("medical/reported_heights.csv")
    found = Detector().fit(table).assess()
    answers = found.table
    numbers = pd.to_numeric(table["height"], errors="coerce")
    text = table["height"].astype(str)
    kinds = {"in cm": numbers.between(150, 200), "in feet": numbers.between(5, 7), "typed in cm": text == "165cm"}
    for unit, rows in (kinds | {"feet and inches (perhaps 67)": text == "5'7"}).items():
        assert (
            rows.any() and answers["flag"][rows].all() and answers["reason"][rows].str.contains(unit, regex=False).all()
        )
    assert answers["flag"][numbers.between(57, 80)].sum() == 0
    assert (found.cells["height"][kinds["in cm"]] > 0.9).all()
    assert found.contamination.mean() == pytest.approx(answers["probability"].mean(), abs=0.02)


@pytest.mark.parametrize(("name", "factor", "unit"), [("weight", 2.2046, "lb"), ("height", 0.01, "metres")])
def test_a_fifth_of_a_column_in_another_unit_is_converted(name, factor, unit, rng, tmp_path):
    table = people(rng)
    written = table.assign(**{name: (table[name] * np.where(table.index < 80, factor, 1)).round(2)})
    detector = Detector().fit(written)
    found = detector.assess()
    suggestions = found.suggestions.query("probability > 0.5 and index < 80")
    assert len(suggestions) > 72 and found.table["flag"][80:].sum() <= 4
    assert (suggestions["cause"] == f"seems to be in {unit}").all()
    np.testing.assert_allclose(suggestions["suggested"].astype(float), table[name][suggestions.index], rtol=0.01)
    detector.save(tmp_path / "model")
    numbers = load(tmp_path / "model").anomaly_probability(written[:80])
    np.testing.assert_allclose(numbers, found.table["probability"][:80], atol=0.1)


def test_infants_among_adults_are_not_taken_for_inches(rng):
    heights = np.r_[rng.normal(170, 8, 300), rng.uniform(48, 90, 80)].round()
    assert not Detector().fit(pd.DataFrame({"height": heights})).assess().rows.misentries


def test_a_typed_unit_is_flagged_unless_it_is_the_columns_custom(rng):
    table = people(rng).astype({"weight": object})
    table.loc[:3, "weight"] = ["11 st 4", "70kg", "pending", "7o.5"]
    found = Detector().fit(table).assess()
    assert found.table["flag"][:4].tolist() == [True, True, False, True]
    assert found.suggestions["suggested"][[0, 1, 3]].tolist() == [71.67, 70, None]
    table.loc[100:199, "weight"] = table["weight"][100:200].map("{}kg".format)
    found = Detector().fit(table).assess()
    assert not found.table["flag"][100:200].any() and found.cells["weight"][100:200].notna().all()


@given(
    st.integers(4, 7),
    st.integers(0, 11),
    st.sampled_from(["{}'{}", "{}' {}\"", "{} ft {} in", "{} Feet and {} inches"]),
)
def test_feet_and_inches_are_read_in_the_unit_of_the_header(feet, inches, form):
    assert read_typed(form.format(feet, inches), "Height (cm)", 1).values == [
        pytest.approx(2.54 * (12 * feet + inches))
    ]


def test_a_misspelt_level_is_flagged_and_a_rare_real_one_is_not(rng, tmp_path):
    table = people(rng).assign(stage=rng.choice(["Stage A", "Stage B"], 400), pain="Atypical angina")
    table.loc[:2, "sex"] = ["Femal", "Mael", "Intersex"]
    table.loc[3, "stage"] = "Stage C"
    table.loc[300:, "pain"] = "Typical angina"
    detector = Detector().fit(table)
    suggested = detector.assess().suggestions.query("probability > 0.5")["suggested"]
    assert suggested.to_dict() == {0: "Female", 1: "Male"}
    # The file holds only fingerprints of the levels.
    detector.save(tmp_path / "model")
    assert (
        load(tmp_path / "model").assess(table).table["reason"][0] == "sex Femal seems to be misspelt (perhaps Female)"
    )


@pytest.mark.parametrize("shape", ["in order", "sorted by date", "long"])
def test_mistyped_dates_are_flagged_with_the_date_that_was_meant(shape, rng):
    table = visits(rng)
    dates = table["date"]
    exchanged = table.index[(dates.dt.day <= 12) & ((dates.dt.day - dates.dt.month).abs() > 3)][::40][:4]
    wrong = dates.copy()
    wrong[exchanged] = [date.replace(month=date.day, day=date.month) for date in dates[exchanged]]
    wrong[[17, 203, 460, 801, 1100]] += pd.DateOffset(years=-1)
    written = table.assign(date=wrong, meant=dates.astype(str))
    if shape == "long":
        written = written.assign(b=written["b"] * 9).melt(["patient", "date", "meant"], ["a", "b"], "test")
    written = (
        written.sort_values("date") if shape == "sorted by date" else written.drop(columns="visit", errors="ignore")
    )
    found = Detector(entity="patient", ignore=["meant"]).fit(written).assess()
    is_wrong = written["date"] != pd.to_datetime(written["meant"])
    assert found.table["flag"][is_wrong].all() and found.table["flag"][~is_wrong].sum() <= 1
    suggested = pd.to_datetime(found.suggestions["suggested"][written.index[is_wrong]]).dropna()
    assert (
        len(suggested) >= 0.75 * is_wrong.sum()
        and (suggested == pd.to_datetime(written["meant"])[suggested.index]).all()
    )


def test_dates_are_not_blamed_for_a_shuffled_batch(rng):
    table = visits(rng).drop(columns="visit")
    assert not Detector(entity="patient").fit(table).assess(table.sample(frac=1, random_state=0)).rows.misentries


def test_the_exchange_in_davis_is_named():
    found = Detector().fit(shared_table("medical/davis.csv")).assess()
    assert found.table["reason"][11].endswith("height and weight may be exchanged")
    assert found.suggestions.set_index("column")["suggested"].to_dict() == {"height": 166, "weight": 57}


def test_a_quantity_that_is_given_twice_flags_nothing_and_is_noted(rng):
    table = simulated_visits(rng, 300, 8, 3, within=0.1)
    height = np.repeat(rng.normal(1.7, 0.09, 300), 8)
    found = Detector(entity="patient").fit(table.assign(lb=(table["a"] * 2.2046).round(1))).assess()
    assert not found.table["flag"].any() and any(" repeats " in note for note in found.notes)
    assert not Detector(entity="patient").fit(table.assign(bmi=table["a"] / height**2)).assess().table["flag"].any()


def test_a_long_table_with_days_is_recognised(rng):
    wide = simulated_visits(rng, 40).assign(
        id=lambda rows: rows["patient"], days=np.tile([0, 30, 61, 88, 120, 150], 40)
    )
    long = wide.assign(b=wide["b"] * 9, c=wide["c"] / 7).melt(["id", "days"], ["a", "b", "c"], "test")
    structure = Detector().fit(long).fitted_.layout.structure
    assert structure.long.test == "test" and (structure.entities.column, structure.entities.time) == ("id", "days")


def test_a_site_with_older_patients_is_not_flagged_given_their_age():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        site = rng.choice(list("ABCDEFGHIJ"), 1500)
        age = rng.normal(np.where(site == "C", 78, 52), 8)
        table = pd.DataFrame({"site": site, "age": age, "egfr": rng.normal(135 - age, 9)})
        table["sbp"] = rng.normal(100 + age**2 / 120, 10)
        assert Detector(context=["age"]).fit(table).assess().by("site")["probability"].max() < 0.3
    assert Detector(ignore=["age"]).fit(table).assess().by("site").loc["C", "probability"] > 0.9


def test_a_sites_invented_dates_and_copied_rows_are_named_and_come_first(rng):
    table = visits(rng).assign(**{name: rng.normal(50, 9, 1200).round(1) for name in "efg"})
    table["date"] += pd.to_timedelta(2 * (table["date"].dt.day_of_week > 4), "D")
    at_b = table["site"] == "B"
    table.loc[at_b, "date"] = table.groupby("patient")["date"].transform("first") + pd.to_timedelta(
        30 * table["visit"], "D"
    )
    at_d = np.flatnonzero(table["site"] == "D")
    table.loc[at_d[1::4], list("abcefg")] = table.loc[at_d[::4], list("abcefg")].to_numpy()
    found = Detector(entity="patient").fit(table).assess()
    reasons = found.by("site")["reason"]
    assert "too evenly spaced" in reasons["B"] and "at weekends" in reasons["B"]
    assert f"row {at_d[1] + 1} repeats row {at_d[0] + 1}" in reasons["D"]
    assert repr(found).startswith("By site: 2 of 8 stand out")
