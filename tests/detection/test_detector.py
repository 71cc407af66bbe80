import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from bayesad import Detector, InputError
from bayesad.posterior.decisions import fdr_threshold
from tests.support import contaminated, correlated

QUOTA = "It demands that some of 300 clean rows are flagged. A calibrated detector flags none."


@parametrize_with_checks(
    [Detector()], expected_failed_checks=lambda _: {"check_outliers_train": QUOTA, "check_outliers_fit_predict": QUOTA}
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def dirty():
    return contaminated(np.random.default_rng(1), 600, 3, 0.05, spread=6)


@pytest.fixture(scope="module")
def found(dirty):
    return Detector().fit(dirty[0]).assess()


def test_scikit_learn_signs_hold_in_a_pipeline(dirty):
    rows, is_anomaly = dirty
    pipeline = make_pipeline(StandardScaler(), Detector()).fit(rows)
    labels = pipeline.predict(rows)
    decisions = pipeline.decision_function(rows)
    assert set(labels) == {-1, 1} and is_anomaly[labels == -1].mean() > 0.9
    np.testing.assert_array_equal(labels == -1, decisions < 0)
    np.testing.assert_array_equal(labels == -1, pipeline[-1].anomaly_probability(pipeline[0].transform(rows)) >= 0.5)
    np.testing.assert_allclose(decisions, pipeline.score_samples(rows) - pipeline[-1].offset_)


def test_the_table_has_its_columns_and_is_coherent(found):
    table = found.table
    assert (
        " ".join(table) == "probability lower upper score p_value model_probability t2 t2_p_chi2 t2_p_exact flag reason"
    )
    assert (
        (table["lower"] >= 0) & (table["lower"] <= table["probability"]) & (table["probability"] <= table["upper"])
    ).all()
    assert (table["flag"] == (table["probability"] >= 0.5)).all() and (table["reason"][table["flag"]] != "").all()
    by_score = table.sort_values("score")
    assert by_score["probability"].is_monotonic_increasing and by_score["p_value"].is_monotonic_decreasing
    assert table["probability"].mean() == pytest.approx(found.contamination.mean(), abs=0.005)


def test_each_rule_flags_what_it_says(found):
    probability = found.table["probability"]
    p_value = found.table["p_value"]
    assert found.flag().equals(found.table["flag"])
    assert (found.flag(0.9) == (probability >= 0.9)).all()
    assert (found.flag(alpha=0.05) == (p_value <= 0.05)).all()
    assert (found.flag(costs=(19, 1)) == (probability >= 0.05)).all()
    assert 0 < 1 - probability[found.flag(fdr=0.1)].mean() <= 0.1


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.floats(0.01, 0.5))
def test_an_fdr_list_keeps_its_expected_false_share(probabilities, fdr):
    probabilities = np.array(probabilities)
    listed = probabilities >= fdr_threshold(probabilities, fdr)
    assert (1 - probabilities[listed]).sum() <= fdr * listed.sum() + 1e-12
    assert listed[probabilities > 1 - fdr + 1e-9].all()


@pytest.mark.parametrize(
    ("rule", "cause"),
    [({"fdr": 10}, "between 0 and 1"), ({"fdr": 0.1, "alpha": 0.1}, "one rule"), ({"costs": [1]}, "two")],
)
def test_a_bad_rule_gets_its_cause(found, rule, cause):
    with pytest.raises(InputError, match=cause):
        found.flag(**rule)


def test_arrays_pandas_and_polars_agree_on_any_number_of_threads(dirty, found):
    frame = pd.DataFrame(dirty[0], columns=list("abc"), index=np.arange(600)[::-1] * 2)
    for table, n_jobs in (frame, 1), (pl.from_pandas(frame), 4):
        answers = Detector(n_jobs=n_jobs).fit(table).assess().table
        np.testing.assert_array_equal(answers["probability"], found.table["probability"])
        assert answers.index.equals(frame.index) == (table is frame)


def test_one_job_starts_no_thread_for_any_answer(rng, monkeypatch):
    rows = rng.normal(size=(9000, 3))
    rows[:1200] += 12 * rng.normal(size=(1200, 3))
    monkeypatch.setattr("bayesad.workers.effective_n_jobs", lambda n_jobs: 2)
    monkeypatch.setattr("bayesad.workers.ThreadPoolExecutor", None)
    detector = Detector(n_jobs=1).fit(rows)
    for found in detector.assess(), detector.assess(rows):
        assert found.table["flag"].sum() > 1000 and len(found.cells) == 9000 and repr(found) and found.diagnostics


@pytest.mark.parametrize("clean", [False, True])
def test_fitted_rows_get_out_of_sample_scores(clean, rng):
    detector = Detector(clean=clean).fit(rng.normal(size=(150, 15)))
    new = -detector.score_samples(rng.normal(size=(1000, 15)))
    assert np.mean(detector.assess().table["score"].to_numpy()[:, None] > new) == pytest.approx(0.5, abs=0.08)


def test_p_values_of_new_normal_rows_are_uniform_whatever_their_law(rng):
    def ring(n):
        angle = rng.uniform(0, 2 * np.pi, n)
        return np.c_[np.cos(angle), np.sin(angle), rng.exponential(size=n)] + 0.1 * rng.standard_t(4, (n, 3))

    p_values = Detector(clean=True).fit(ring(3000)).assess(ring(300)).table["p_value"]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_a_batch_updates_p_unless_it_is_held_fixed(rng):
    detector = Detector(clean=True).fit(rng.normal(size=(1000, 3)))
    good = rng.normal(size=(400, 3))
    bad = np.r_[good[:320], rng.normal(size=(80, 3)) + 4]
    assert detector.assess(good).contamination.mean() < 0.02
    assert detector.assess(bad).contamination.mean() == pytest.approx(0.2, abs=0.03)
    fixed = [detector.assess(batch, rate=0.02) for batch in (good, bad)]
    assert_frame_equal(fixed[0].table[:320], fixed[1].table[:320])
    assert (fixed[1].contamination == 0.02).all()


@settings(max_examples=6)
@given(
    st.integers(0, 99), st.permutations(range(4)), st.lists(st.sampled_from([1e12, 1e-4, 3.7]), min_size=4, max_size=4)
)
def test_the_order_and_units_of_columns_change_no_flag(seed, order, factors):
    rng = np.random.default_rng(seed)
    rows = contaminated(rng, 200, 4, 0.05)[0]
    rows[:, 0], rows[:, 1] = np.exp(rows[:, 0] / 2), rows[:, 1].round()
    first, second = (Detector().fit(table).assess().table for table in (rows, (rows * factors)[:, order]))
    assert first["flag"].equals(second["flag"])
    np.testing.assert_allclose(first["probability"], second["probability"], atol=1e-6)


def test_a_pickle_holds_no_training_row(rng):
    table = correlated(rng, 200, 3)
    detector = Detector().fit(table)
    content = pickle.dumps(detector)
    assert not any(value.tobytes() in content for value in table.to_numpy().ravel())
    with pytest.raises(InputError, match="holds no rows"):
        pickle.loads(content).assess()


def test_changing_the_table_after_fitting_changes_no_answer(dirty, found):
    rows = dirty[0].copy()
    detector = Detector().fit(rows)
    rows[:] = 0
    assert_frame_equal(detector.assess().table, found.table)


def test_the_default_path_does_not_import_pymc():
    program = (
        "import sys, numpy, bayesad; bayesad.Detector().fit(numpy.eye(20)[:, :3]).assess().table; print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "bayesad.pipeline.fitted" in modules and not {"pymc", "pytensor", "arviz", "matplotlib"} & set(modules)


@pytest.mark.parametrize(
    ("settings", "table", "cause"),
    [
        ({}, "labs.csv", "read_table"),
        ({}, [[1, 2], [3, 4]], "At least 5 rows"),
        ({}, {"name": list("abcdef")}, "No column is left to judge: 'name' is identifier"),
        ({"ignore": ["Catgory"]}, {"Category": range(9)}, "Did you mean 'Category'"),
        ({"model": "gausian"}, {"x": range(9)}, "Did you mean 'gaussian'"),
        ({"prior_rate": 5}, {"x": range(9)}, "0.05 for 5%"),
        ({"context": "x", "ignore": "x"}, {"x": range(9), "y": range(9)}, "Choose one"),
    ],
)
def test_bad_input_gets_its_cause(settings, table, cause):
    with pytest.raises(InputError, match=cause):
        Detector(**settings).fit(table)


def test_odd_but_valid_tables_are_judged(rng):
    table = correlated(rng, 60, 2)
    detector = Detector().fit(table.set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]), axis=1))
    assert list(detector.columns_.index) == [("a", 1), ("a", 2)]
    assert Detector().fit(table).assess(table[:0]).table.empty
    assert not Detector().fit(np.ones((30, 2))).assess().table["flag"].any()
