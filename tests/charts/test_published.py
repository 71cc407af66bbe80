"""The results that Montgomery, Ryan, and Mason and Young publish, as the R package qcc computes them."""

import pytest

from bayesad.monitoring import ControlChart, capability
from tests.support import shared_table


def phases(name):
    table = shared_table(f"factory/{name}.csv")
    is_trial = table["trial"].astype(str).str.lower() == "true"
    return table[is_trial], table[~is_trial]


def lines(table):
    return table[["centre", "lower", "upper"]].iloc[0].tolist()


def beyond(table):
    return table.index[table["rule"].str.contains("beyond the limits")].tolist()


def test_piston_rings():
    history, new = phases("pistonrings")
    chart = ControlChart().fit(history)
    assert chart.kind_ == "xbar" and not len(chart.out_of_control_)
    assert lines(chart.assess().table) == pytest.approx([74.00118, 73.98805, 74.01430], abs=6e-6)
    charted = chart.assess(new)
    assert beyond(charted.table) == [37, 38, 39]
    (shift,) = charted.shifts.itertuples()
    assert shift.start_lower <= 35 <= shift.start_upper and shift.size_lower > 0
    assert charted.verdict.startswith("The process has probably changed")


def test_the_capability_of_the_piston_rings():
    history, _ = phases("pistonrings")
    study = capability(history["diameter"], lower=73.95, upper=74.05, subgroup=history["sample"])
    assert study.table.loc[["cp", "cpk"], "estimate"].tolist() == pytest.approx([1.703, 1.663], abs=6e-4)
    assert study.stable and study.probability > 0.95
    rings = shared_table("factory/pistonrings.csv")
    assert not capability(rings["diameter"], 73.95, 74.05, subgroup=rings["sample"]).stable


def test_orange_juice():
    history, new = phases("orangejuice")
    chart = ControlChart("p", value="D", size="size").fit(history)
    assert lines(chart.assess().table) == pytest.approx([0.2313, 0.0524, 0.4102], abs=6e-5)
    assert beyond(chart.assess().table) == [14, 22]
    # The machine was adjusted after the history, and fewer cans were defective.
    assert chart.assess(new).shifts["size_upper"].item() < 0
    revised = ControlChart("p", value="D", size="size", revise=True).fit(history)
    assert revised.assess().table["centre"].iloc[0] == pytest.approx(history["D"].drop([14, 22]).mean() / 50)


def test_circuit_boards():
    table = ControlChart("c", value="x").fit(phases("circuit")[0]).assess().table
    assert lines(table) == pytest.approx([19.85, 6.48, 33.21], abs=6e-3)
    assert beyond(table) == table["probability"].nlargest(2).index.sort_values().tolist() == [5, 19]


def test_dyed_cloth():
    cloth = shared_table("factory/dyedcloth.csv")
    table = ControlChart().fit(cloth).assess().table
    assert table["centre"].tolist() == pytest.approx([1.423] * 10, abs=6e-4)
    assert table["upper"].tolist() == pytest.approx((1.42326 + 3 * (1.42326 / cloth["size"]) ** 0.5).tolist(), abs=1e-4)


def test_the_boiler():
    table = ControlChart("t2", alpha=0.001).fit(shared_table("factory/boiler.csv")).assess().table
    assert table["upper"][0] == pytest.approx(17.41705) and beyond(table) == [8]
    assert table["value"][8] == pytest.approx(17.575, abs=1e-3)


def test_ryans_subgroups():
    ryan = shared_table("factory/ryan.csv")
    chart = ControlChart().fit(ryan)
    table = chart.assess().table
    assert table["upper"].iloc[0] == pytest.approx(11.03976, abs=1e-5) and beyond(table) == [10, 20]
    assert table["value"][[10, 20]].tolist() == pytest.approx([63.76, 13.04], abs=6e-3)
    assert chart.assess(ryan).table["upper"].iloc[0] == pytest.approx(12.20184, abs=1e-5)
