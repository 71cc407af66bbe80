"""A separate group may be a fault or a rare normal state. It is reported, and one label settles it."""

import numpy as np
import pandas as pd
import pytest

from bayesad import Detector, load
from tests.support import contaminated, measurements, run, shared_table


@pytest.fixture(scope="module")
def with_wrong_unit():
    visits = shared_table("medical/cdisc_wide.csv.gz")
    wrong = visits["GLUC"].dropna().sample(50, random_state=0).index
    visits.loc[wrong, "GLUC"] /= 18
    return Detector().fit(visits).assess(), wrong


def test_a_wrong_unit_is_one_group_with_its_factor(with_wrong_unit):
    found, wrong = with_wrong_unit
    group = found.groups[found.groups["columns"].str[0] == "GLUC"].iloc[0]
    assert set(group["rows"]) == set(wrong)
    assert "GLUC is about 18 times too small" in repr(found)


def test_every_row_in_a_wrong_unit_is_flagged(with_wrong_unit):
    found, wrong = with_wrong_unit
    assert found.table["flag"][wrong].all()


def test_zeros_that_stand_for_missing_values_are_reported():
    found = Detector().fit(shared_table("medical/pima.csv").iloc[:, :8]).assess()
    for column in "glucose", "bp", "bmi":
        assert f"{column} is 0 in all of them" in repr(found)


def test_the_dinosaurs_rank_first_and_are_a_group():
    animals = shared_table("regression/animals.csv")
    found = Detector().fit(np.log(animals.set_index(animals.columns[0]))).assess()
    dinosaurs = {"Dipliodocus", "Triceratops", "Brachiosaurus"}
    assert set(found.table["score"].nlargest(3).index) == dinosaurs == set(found.groups["rows"][1])


def with_large_group(rng):
    table = measurements(rng, 2000)
    table.loc[:299, "b"] += 8
    return Detector().fit(table).assess()


def test_a_large_group_is_reported_and_may_be_normal(rng):
    found = with_large_group(rng)
    assert found.groups["columns"].tolist() == [["b"]] and abs(found.groups["size"][1] - 300) <= 2
    assert np.quantile(found.contamination, 0.05) < 0.02


@pytest.mark.xfail(strict=True, reason="the interval for p ends short of the group's 15%")
def test_a_large_group_may_be_anomalous(rng):
    assert np.quantile(with_large_group(rng).contamination, 0.95) >= 0.15


def test_the_interval_for_p_covers_a_group_that_overlaps_the_rest(rng):
    intervals = []
    for _ in range(5):
        table = measurements(rng, 2000)
        table.loc[:99, "a"] += 3
        intervals.append(np.quantile(Detector().fit(table).assess().contamination, [0.05, 0.95]))
    assert sum(low <= 0.05 <= high for low, high in intervals) >= 4


def test_sound_tables_seldom_have_a_group(rng):
    tables = [law(size=(500, 3)) for law in (rng.normal, rng.lognormal, rng.uniform, rng.exponential) for _ in range(2)]
    groups = [probability for table in tables for probability in Detector().fit(table).assess().groups["probability"]]
    assert len(groups) <= 1 and sum(groups) < 0.5


def with_exchanged_columns(rng, n=500, count=10):
    table = measurements(rng, n).assign(b=lambda rows: rows["b"] + 10)
    table.loc[: count - 1, ["a", "b"]] = table.loc[: count - 1, ["b", "a"]].to_numpy()
    return table


def test_a_group_is_near_the_top_of_every_output(rng, tmp_path):
    with_exchanged_columns(rng).to_csv(tmp_path / "t.csv", index=False)
    printed = run("detect", tmp_path / "t.csv", "--report", tmp_path / "r.html").stdout.splitlines()
    assert printed[1].startswith("Group 1: 10 rows") and "seem to be exchanged" in printed[1]
    assert "seem to be exchanged" in (tmp_path / "r.html").read_text("utf-8").partition("</header>")[0]


def test_labels_elsewhere_leave_a_group_alone_and_it_is_offered_for_review(rng):
    table = with_exchanged_columns(rng)
    cleared = Detector().fit(table).assess().table["score"][10:].nlargest(20).index
    found = Detector().fit(table, labels=pd.Series(0, cleared)).assess()
    assert found.table["flag"][:10].all() and found.to_review(1).item() < 10


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("count", [10, 100])
def test_one_label_settles_a_group(label, count, rng, tmp_path):
    table = with_exchanged_columns(rng, count=count)
    detector = Detector().fit(table, labels={Detector().fit(table).assess().to_review(1).item(): label})
    flags = detector.assess().table["flag"]
    assert (flags[:count] == label).all() and not flags[count:].any()
    detector.save(tmp_path / "a")
    new = load(tmp_path / "a").anomaly_probability(with_exchanged_columns(rng, 20, 20))
    assert np.mean((new >= 0.5) == label) >= 0.9


def test_one_label_settles_a_group_in_a_batch(rng):
    detector = Detector(clean=True).fit(with_exchanged_columns(rng, count=0))
    batch = with_exchanged_columns(rng, count=30)
    batch.loc[499, "c"] = 25
    assert detector.assess(batch).groups["size"].tolist() == [30]
    assert np.flatnonzero(detector.assess(batch, labels={0: 0}).table["flag"]).tolist() == [499]


def test_a_batch_full_of_anomalies_does_not_condemn_its_ordinary_rows(rng):
    detector = Detector().fit(contaminated(rng, 1000, 3, 0.05)[0])
    table = detector.assess(contaminated(rng, 1000, 3, 0.7)[0]).table
    assert table["probability"][table["p_value"] > 0.1].max() < 0.3


@pytest.mark.parametrize("clean", [False, True])
@pytest.mark.parametrize("shift", [1.5, 12])
def test_the_headline_of_a_batch_that_has_drifted(clean, shift, rng, tmp_path):
    detector = Detector(clean=clean).fit(measurements(rng, 500))
    batch = measurements(rng, 300)
    assert detector.assess(batch).headline().startswith("Estimated share")
    found = detector.assess(batch.assign(b=batch["b"] + shift))
    found.report(tmp_path / "r.html")
    assert found.headline().startswith("The batch as a whole has changed: b is higher")
    opening = (tmp_path / "r.html").read_text("utf-8").partition("</header>")[0]
    assert "false alarms" not in opening + found._repr_html_()
