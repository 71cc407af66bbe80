"""The regression on context, judged by held-out standardised residuals, scores and p-values."""

import numpy as np
import pandas as pd
import pytest

from bayesad import Detector, load
from bayesad.scorers.context import in_context
from bayesad.tables.layout import Layout
from tests.support import false_alarms, shared_table


def held_out(table, context, seed=0):
    """The size of each row's standardised residual, from five folds that did not see it."""
    cells, _ = Layout.fit(table, context).encode(table)
    folds = np.random.default_rng(seed).permutation(len(table)) % 5
    sizes = np.empty(len(table))
    for fold in range(5):
        model = in_context(lambda *_: None)(cells[folds != fold], False, None)
        rows = cells[folds == fold]
        sizes[folds == fold] = np.abs(model.columns.apply(*model.basis.design(rows.context), rows).values[:, 0])
    return sizes


def is_bent(table, context):
    return Layout.fit(table, context).judged.scaling.bend.any()


@pytest.mark.parametrize("seed", range(5))
def test_knock_hill_is_the_top_outlier(seed):
    hills = shared_table("regression/hills.csv")
    scores = Detector(context=["dist", "climb"], random_state=seed).fit(hills).assess().table["score"]
    assert hills["name"][scores.idxmax()] == "Knock Hill"
    assert held_out(hills, ["dist", "climb"], seed)[scores.argmax()] > 5


@pytest.mark.parametrize("seed", range(5))
def test_the_years_when_minutes_were_counted_as_calls_stand_out(seed):
    phones = shared_table("regression/phones.csv")
    is_wrong = phones["year"].between(64, 69)
    is_early = phones["year"] < 63
    sizes = held_out(phones, ["year"], seed)
    assert sizes[is_wrong].min() > 5 and sizes[is_early].max() < 5
    scores = Detector(context=["year"], random_state=seed).fit(phones).assess().table["score"]
    assert scores[is_wrong].min() > scores[is_early].max()


@pytest.mark.parametrize("first", [0, 8, 20])
def test_a_run_of_outliers_in_25_rows_is_not_chased(first, rng):
    x = np.arange(25.0)
    is_wrong = (x >= first) & (x < first + 5)
    tables = [pd.DataFrame({"x": x, "y": x + rng.normal(size=25) + 30 * is_wrong}) for _ in range(10)]
    sizes = np.array([held_out(table, ["x"]) for table in tables])
    assert (sizes[:, is_wrong] > 5).mean() > 0.9 and (sizes[:, ~is_wrong] > 3.5).mean() < 0.03


SHAPES = {
    "step": lambda hour: 30.0 * ((hour >= 6) & (hour < 22)),
    "sine": lambda hour: 20 * np.sin(hour * np.pi / 12),
    "quadratic": lambda hour: (hour - 10) ** 2 / 4,
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n", [200, 2000])
@pytest.mark.parametrize("whole", [False, True])
def test_steps_and_curves_are_followed_and_an_error_on_them_is_found(shape, n, whole, rng):
    hour = np.r_[12, rng.integers(24, size=n - 1) if whole else rng.uniform(0, 24, n - 1)]
    noise = np.r_[-10, rng.normal(size=n - 1)]
    sizes = held_out(pd.DataFrame({"hour": hour, "load": 50 + SHAPES[shape](hour) + noise}), ["hour"])
    assert sizes[0] > 7 and sizes[1:].max() < 5 and (sizes[1:] > 3.5).mean() <= 0.011


def test_a_column_that_is_zero_half_the_time_keeps_its_other_rows(rng):
    hour = rng.uniform(0, 24, 150)
    sun = np.maximum(np.sin((hour - 6) * np.pi / 12), 0) * rng.normal(10, 1, 150)
    assert (held_out(pd.DataFrame({"hour": hour, "sun": sun}), ["hour"]) > 5).mean() < 0.03


def in_groups(rng, n):
    group = rng.integers(3, size=n)
    values = np.array([5, 100, 3000])[group] + np.array([0.01, 1, 1000])[group] * rng.normal(size=n)
    return pd.DataFrame({"group": np.array(list("abc"))[group], "y": values})


def test_groups_of_very_different_spread_have_the_same_false_alarm_rate(rng):
    rates = []
    for _ in range(3):
        detector = Detector(clean=True, context=["group"]).fit(in_groups(rng, 2000))
        new = in_groups(rng, 20_000)
        rates.append(pd.Series(false_alarms(detector, new)).groupby(new["group"]).mean())
    assert pd.Series(np.mean(rates, axis=0)).between(0.005, 0.02).all()
    rows = pd.DataFrame({"group": ["a", "unseen"], "y": [5.1, 3000]})
    assert false_alarms(detector, rows).tolist() == [True, False]


@pytest.mark.parametrize("n", [60, 600])
def test_an_error_in_the_narrowest_group_is_found(n, rng):
    table = in_groups(rng, n)
    table.loc[0] = "a", 5.1
    sizes = held_out(table, ["group"])
    assert sizes.argmax() == 0 and sizes[0] > 5 and not is_bent(table, ["group"])


def test_skew_chooses_a_logarithm_and_errors_do_not(rng):
    x = rng.uniform(0, 24, 300)
    assert is_bent(pd.DataFrame({"x": x, "y": np.exp(x / 12 + 0.5 * rng.normal(size=300))}), ["x"])
    errors = (rng.random(300) < 0.15) * rng.uniform(10, 200, 300)
    assert not is_bent(pd.DataFrame({"x": x, "y": x + rng.normal(size=300) + errors}), ["x"])


@pytest.mark.parametrize("n", [25, 400])
def test_an_impossible_context_is_named_and_not_held_against_the_row(n, rng, tmp_path):
    age = np.r_[50, rng.integers(20, 81, n - 1)]
    table = pd.DataFrame({"age": np.r_[600, age[1:]], "y": age / 2 + rng.normal(size=n)})
    detector = Detector(context=["age"]).fit(table)
    detector.save(tmp_path / "model")
    batch = pd.DataFrame({"age": [600, 85, 50], "y": [25, 42.5, 35]})
    for found in detector.assess(), load(tmp_path / "model").assess(batch):
        assert found.table["reason"].iloc[0] == "age 600, far outside the fitted range"
        assert found.table["p_value"].iloc[0] > 0.2
        assert any("far outside the fitted range: 1." in note for note in found.notes)
    assert found.table["score"].argmax() == 2


def test_the_long_tail_of_a_skewed_context_is_not_far(rng):
    dose = rng.lognormal(size=500)
    found = Detector(context=["dose"]).fit(pd.DataFrame({"dose": dose, "y": dose + rng.normal(size=500)})).assess()
    assert not found.table["reason"].str.contains("far outside").any()
