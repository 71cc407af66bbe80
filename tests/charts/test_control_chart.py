import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesad import InputError, load
from bayesad.monitoring import ControlChart
from tests.benchmarks import charts as studies


def histories(rng):
    sizes = rng.integers(80, 120, 30)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.exponential(20, 30).cumsum().round(), "D")
    return {
        "individuals": pd.DataFrame({"width": rng.normal(10, 1, 30)}),
        "xbar": pd.DataFrame({"sample": np.repeat(range(20), 4), "width": rng.normal(10, 1, 80)}),
        "p": pd.DataFrame({"defective": rng.binomial(sizes, 0.1), "inspected": sizes}),
        "c": pd.DataFrame({"scratches": rng.poisson(8, 30)}),
        "u": pd.DataFrame({"falls": rng.poisson(sizes / 10), "bed days": sizes}),
        "g": pd.DataFrame({"cases between infections": rng.geometric(0.02, 30)}),
        "t": pd.DataFrame({"date": days}),
        "t2": pd.DataFrame(rng.normal([5, 50], 1, (30, 2)), columns=["heat", "flow"]),
    }


@pytest.mark.parametrize("kind", ["individuals", "xbar", "p", "c", "u", "g", "t", "t2"])
def test_the_shape_chooses_the_kind_and_a_saved_chart_answers_alike(kind, rng, tmp_path):
    table = histories(rng)[kind]
    chart = ControlChart().fit(table)
    assert chart.kind_ == kind and "It was chosen because" in chart.assess().findings[0]
    chart.save(tmp_path / "chart")
    new = histories(rng)[kind]
    for copy in load(tmp_path / "chart"), pickle.loads(pickle.dumps(chart)):
        pd.testing.assert_frame_equal(copy.assess(new).table, chart.assess(new).table)
        with pytest.raises(InputError, match="holds no points"):
            copy.assess()


def test_a_column_named_as_a_size_is_charted_if_no_counts_stand_beside_it(rng):
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30), "admissions": rng.poisson(40, 30)})
    assert ControlChart().fit(table).assess().table["value"].tolist() == table["admissions"].tolist()


def test_the_limits_of_counts_are_the_textbooks():
    counts = np.tile([3, 7], 6)
    expected = {"np": [5, 0, 5 + 3 * 4.5**0.5], "c": [5, 0, 5 + 3 * 5**0.5], "g": [5, 0, 5 + 3 * 30**0.5]}
    for kind, lines in expected.items():
        table = ControlChart(kind, size=50 if kind == "np" else None).fit(counts).assess().table
        assert table.loc[0, ["centre", "lower", "upper"]].tolist() == pytest.approx(lines)


def test_an_s_chart_has_the_tabulated_factors(rng):
    values = rng.normal(size=(20, 5))
    first = ControlChart("xbar", spread="sd").fit(values).assess().table.iloc[0]
    mean_sd = values.std(axis=1, ddof=1).mean()
    assert [first.upper - first.centre, first.spread_upper] == pytest.approx(
        [1.427 * mean_sd, 2.089 * mean_sd], rel=1e-3
    )


def test_a_history_of_ten_shows_its_outlier_and_the_posterior_limits_leave_it_out(rng):
    values = rng.normal(100, 1, 10)
    values[4] = 130
    chart = ControlChart().fit(values)
    first = chart.assess().table.iloc[0]
    assert chart.out_of_control_.tolist() == [4]
    assert first.centre == pytest.approx(values.mean()) and abs(first.posterior_centre - 100) < 1
    assert first.posterior_upper < 106 < first.upper


def test_twenty_monthly_figures_get_limits_that_allow_for_twenty(rng):
    beyond = []
    for _ in range(40):
        months = pd.DataFrame({"month": pd.date_range("2023-01", periods=20, freq="MS"), "cost": rng.normal(50, 4, 20)})
        table = ControlChart().fit(months).assess(pd.DataFrame({"cost": rng.normal(50, 4, 250)})).table
        outside = [~table["value"].between(table[f"{side}lower"], table[f"{side}upper"]) for side in ("", "posterior_")]
        beyond.append(np.mean(outside, axis=1))
    classical, posterior = np.mean(beyond, axis=0)
    assert posterior < 0.006 < classical


def test_the_intervals_of_a_shift_cover_its_start_and_size(rng):
    covered = []
    for _ in range(40):
        chart = ControlChart("individuals").fit(rng.normal(size=60))
        shift = chart.assess(rng.normal(np.repeat([0, 2], [20, 15]))).shifts.iloc[-1]
        covered.append([shift.start_lower <= 20 <= shift.start_upper, shift.size_lower < 2 < shift.size_upper])
    assert (np.mean(covered, axis=0) >= 0.8).all()


def test_a_wider_spread_within_subgroups_is_found(rng):
    chart = ControlChart("xbar").fit(rng.normal(size=(25, 5)))
    wide = rng.normal(0, 4, (4, 5))
    charted = chart.assess(wide - wide.mean(axis=1, keepdims=True))
    assert charted.table["probability"].iloc[-1] > 0.9 and "spread within" in " ".join(charted.findings)


@given(st.integers(1, 29), st.floats(1e-6, 1e6), st.floats(-100, 100))
def test_neither_later_points_nor_the_unit_change_a_probability(n_seen, unit, origin):
    values = np.random.default_rng(n_seen).normal(np.repeat([0, 2], [35, 15]))
    whole = ControlChart("individuals").fit(values[:20]).assess(values[20:]).table
    converted = (values + origin) * unit
    part = ControlChart("individuals").fit(converted[:20]).assess(converted[20:][:n_seen]).table
    np.testing.assert_allclose(part["probability"], whole["probability"][:n_seen], atol=1e-3)


def test_empty_cells_keep_their_rows_and_dates_set_the_order(rng):
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=15), "mass": rng.normal(size=15)})
    table.loc[3, "mass"] = np.nan
    charted = ControlChart().fit(table[::-1]).assess()
    assert charted.table.index.tolist() == list(range(15)) and charted.table["probability"].isna().sum() == 1
    assert "Not judged: 1 point with no value." in charted.findings


def test_a_history_with_no_defect_still_judges_new_ones():
    probabilities = ControlChart("p", size=100).fit(np.zeros(20)).assess([0, 12]).table["probability"]
    assert probabilities[0] < 0.1 and probabilities[1] > 0.9


@pytest.mark.parametrize(
    ("settings", "values", "message"),
    [
        ({"kind": "p", "size": 10}, [1] * 11 + [11], "above its size in row 12"),
        ({"kind": "c"}, [1] * 11 + [-1], "negative in row 12"),
        ({"kind": "c"}, [1] * 11 + [0.5], "not a whole number"),
        ({"kind": "p"}, range(12), "size"),
        ({"kind": "xbar", "subgroup": 1, "spread": "range"}, range(12), "subgroups of two or more"),
        ({}, [1.5, 2.5, 2.0], "at least 10"),
        ({"kind": "individuals"}, [5.0] * 12, "do not vary"),
        ({"kind": "x"}, range(12), "kind"),
        ({"kind": "c", "alpha": 0.01}, range(12), "alpha is for"),
    ],
)
def test_bad_input_is_refused_with_its_cause(settings, values, message):
    with pytest.raises(InputError, match=message):
        ControlChart(**settings).fit(list(values))


@pytest.mark.slow
def test_run_lengths_are_the_tabulated_ones():
    assert list(studies.run_lengths(1000).values()) == pytest.approx([1] * 9, abs=0.12)


def test_a_fivefold_rate_of_rare_events_is_noticed_after_about_eight():
    figures = studies.rare_events(40)
    assert figures["median events"] <= 10 and figures["flagged before"] < 0.02


@pytest.mark.slow
def test_shifts_are_found_almost_as_soon_as_by_the_best_cusum():
    figures = studies.delays(600)
    for lead in 0, 30:
        assert figures[f"after {lead}, mean over Shewhart's"] < 0.5
        assert figures[f"after {lead}, worst over the best CUSUM's"] < 1.3


@pytest.mark.slow
def test_the_probabilities_are_calibrated_and_allow_for_overdispersion():
    gaps = [gap for name, gap in studies.calibration(12_000, ["individuals"], [10, 100]).items() if "gap" in name]
    assert max(gaps) < 0.1
    for name, share in studies.overdispersion(15).items():
        assert share < 0.01 if name.endswith("flagged") else share > 0.05
